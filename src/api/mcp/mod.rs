//! The MCP server, for agents only. Each operation is a tool. No tool can acknowledge a review.
//!
//! A call that needs a review waits for `mcp_wait_seconds` and then returns `pending`. Cancellation
//! or a disconnect ends only the wait, and not the request, because clients cancel on their own
//! timeouts while a person may be reviewing. `withdraw_request` and `tasks/cancel` withdraw the
//! request.

mod message;
mod results;
mod stdio;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, CreateTaskResult,
    GetTaskParams, GetTaskResult, Implementation, InitializeRequestParams, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig,
    SubscriptionFilter, UpdateTaskParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub(super) use self::message::Message;
pub use self::stdio::serve_stdio;
use super::protocol::redact_error;
use super::tools::{Format, REQUEST_STATUS, WITHDRAW_REQUEST, build_declarations};
use crate::api::Remote;
use crate::gateway::{Client, Error, Local};
use crate::kernel::{Outcome, Proposal, Rejection, RequestId, Stage, Status, json};

/// The error message for a person who connects over MCP.
pub const AGENTS_ONLY_MESSAGE: &str = "MCP is for agents only: as a person, a model would escape the limits on agents. Nothing ran. Use an agent's id or token.";

const INSTRUCTIONS: &str = "Every tool here proposes an action. Policy decides, and a person may have to approve it first. Each result says whether the action ran. If it is pending, it has not run: do not work around it; call request_status later. A denial or a decline is final.";
/// The interval between progress notifications, and between polls of the tool list.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// The timeout for reading a request's status after the wait has ended, and for confirming
/// delivery.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// An agent's client of a local or a remote gateway.
#[derive(Clone)]
pub enum GatewayClient {
    /// The gateway runs in this process.
    Local(Local),
    /// The gateway runs behind `countersign serve`.
    Remote(Arc<Remote>),
}

impl GatewayClient {
    pub(crate) fn client(&self) -> &dyn Client {
        match self {
            Self::Local(client) => client,
            Self::Remote(client) => &**client,
        }
    }

    async fn confirm_delivery(&self, id: RequestId) -> Result<(), Error> {
        match self {
            Self::Local(client) => client.confirm_delivery(id).await,
            Self::Remote(client) => client.confirm_delivery(id).await,
        }
    }

    pub(crate) async fn wait_for_status_change(
        &self,
        previous: &Outcome,
    ) -> Result<Outcome, Error> {
        match self {
            Self::Local(client) => client.wait_for_status_change(previous).await,
            Self::Remote(client) => client.wait_for_status_change(previous).await,
        }
    }
}

type Observer = Arc<dyn Fn(&Outcome) + Send + Sync>;

/// The MCP server for one agent.
#[derive(Clone)]
pub(super) struct AgentHandler {
    gateway: GatewayClient,
    /// When it is cancelled, waiting calls return their request's current status.
    cancel_token: CancellationToken,
    /// Called with each result, for the access log and metrics. It is set only over HTTP.
    observer: Option<Observer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RequestToolArguments {
    request_id: String,
    wait: Option<bool>,
}

impl AgentHandler {
    /// Creates the handler for one message over HTTP.
    pub fn for_http(
        gateway: GatewayClient,
        cancel_token: CancellationToken,
        observer: impl Fn(&Outcome) + Send + Sync + 'static,
    ) -> Self {
        Self { gateway, cancel_token, observer: Some(Arc::new(observer)) }
    }

    async fn propose(
        &self,
        call: &CallToolRequestParams,
        supports_tasks: bool,
    ) -> Result<Result<CallToolResponse, ErrorData>, Error> {
        let (name, arguments) = (Value::from(&*call.name), message::get_raw_arguments(call));
        let proposal = format!(r#"{{"type":"call","name":{name},"arguments":{arguments}}}"#);
        let started = Instant::now();
        let outcome = self.gateway.client().submit(Proposal::parse(proposal.as_bytes())).await?;
        Ok(if outcome.stage == Some(Stage::Registry) {
            self.observe(&outcome);
            Err(ErrorData::invalid_params(outcome.message.clone(), Some(json!(outcome))))
        } else if supports_tasks && outcome.latest().status.is_open() {
            self.observe(&outcome);
            Ok(CallToolResponse::Task(CreateTaskResult::new(results::build_task(&outcome).task)))
        } else {
            let waits = outcome.latest().status == Status::Pending;
            Ok(self
                .report_outcome(outcome, waits.then_some(started), results::build_call_result)
                .await?
                .into())
        })
    }

    async fn handle_request_tool(
        &self,
        call: &CallToolRequestParams,
    ) -> Result<CallToolResult, Error> {
        let arguments =
            json::parse(message::get_raw_arguments(call).as_bytes()).map_err(Error::Rejected)?;
        let RequestToolArguments { request_id, wait } =
            serde_json::from_value(arguments).map_err(|_| {
                let message =
                    "Give `requestId`, as a string, and no argument that the tool does not have.";
                Error::Rejected(Rejection::new(
                    Stage::ArgumentShape,
                    "request.body.invalid",
                    message,
                ))
            })?;
        let (client, id) = (self.gateway.client(), parse_request_id(&request_id)?);
        if call.name == WITHDRAW_REQUEST {
            return self
                .report_outcome(client.withdraw(id).await?, None, results::build_withdrawal_result)
                .await;
        }
        let (started, outcome) = (Instant::now(), client.status(id).await?);
        let waits = wait == Some(true) && outcome.latest().status.is_open();
        self.report_outcome(outcome, waits.then_some(started), results::build_status_result).await
    }

    /// Converts `outcome` with `report`. If `waits_from` is set, it first waits for a status change
    /// until `mcp_wait_seconds` after that instant. Measuring from the start of the call, as the
    /// client's timeout does, keeps a slow system from extending the wait.
    async fn report_outcome(
        &self,
        mut outcome: Outcome,
        waits_from: Option<Instant>,
        report: fn(&Outcome) -> CallToolResult,
    ) -> Result<CallToolResult, Error> {
        if let Some(started) = waits_from {
            let (client, id, replayed) =
                (self.gateway.client(), outcome.request_id, outcome.replayed);
            let wait_timeout =
                Duration::from_secs(client.identity().await?.mcp_wait_seconds.unsigned_abs());
            let moved =
                timeout_at(started + wait_timeout, self.gateway.wait_for_status_change(&outcome));
            outcome = match self.cancel_token.run_until_cancelled(moved).await {
                Some(Ok(moved)) => moved?,
                _ => match timeout(STATUS_TIMEOUT, client.status(id)).await {
                    Ok(outcome) => outcome?,
                    Err(_) => return Ok(results::build_running_result(id)),
                },
            };
            outcome.replayed = replayed;
        }
        self.observe(&outcome);
        self.confirm_delivery(&outcome).await;
        Ok(report(&outcome))
    }

    /// Records that a final result is about to be sent to a client that is still listening. This
    /// precedes the response, so it also precedes the client's next call through any process.
    async fn confirm_delivery(&self, outcome: &Outcome) {
        let latest = outcome.latest();
        let is_final = !latest.status.is_open() && latest.status != Status::Rejected;
        if is_final && !outcome.suppressed && !self.cancel_token.is_cancelled() {
            // After a failure the result counts as undelivered, so a retry still cannot run twice.
            drop(timeout(STATUS_TIMEOUT, self.gateway.confirm_delivery(latest.request_id)).await);
        }
    }

    fn observe(&self, outcome: &Outcome) {
        self.observer.iter().for_each(|observe| observe(outcome));
    }

    async fn list_declarations(&self) -> Result<Vec<Value>, Error> {
        let mut operations = self.gateway.client().identity().await?.operations;
        // An MCP client cannot claim a grant and execute the operation itself.
        operations.retain(|operation| operation.executor.is_none());
        Ok(build_declarations(&operations, Format::Mcp))
    }

    /// The gateway's instructions, then those of each imported server.
    async fn get_instructions(&self) -> String {
        let upstream =
            self.gateway.client().identity().await.map_or_default(|own| own.instructions);
        upstream.iter().fold(INSTRUCTIONS.to_owned(), |all, (connector, text)| {
            format!("{all}\n\nThe server {connector} says this about its own tools:\n{text}")
        })
    }

    /// Polls the tool list and calls `notify` after each change, until `notify` returns false or
    /// the server stops.
    async fn watch_tools<F: Future<Output = bool>>(&self, notify: impl Fn() -> F) {
        let watch = async {
            let mut known = self.list_declarations().await.ok();
            loop {
                sleep(PROGRESS_INTERVAL).await;
                let Ok(tools) = self.list_declarations().await else { continue };
                if known.as_ref() != Some(&tools) && !notify().await {
                    return;
                }
                known = Some(tools);
            }
        };
        self.cancel_token.run_until_cancelled(watch).await;
    }

    async fn get_task_outcome(&self, id: &str) -> Result<Outcome, ErrorData> {
        self.gateway
            .client()
            .status(parse_request_id(id).map_err(to_protocol_error)?)
            .await
            .map_err(to_protocol_error)
    }
}

fn parse_request_id(id: &str) -> Result<RequestId, Error> {
    id.parse().map_err(|_| Error::NotFound)
}

fn to_protocol_error(error: Error) -> ErrorData {
    match redact_error(error) {
        error @ Error::NotFound => ErrorData::invalid_params(error.to_string(), None),
        error => ErrorData::internal_error(error.to_string(), None),
    }
}

/// Sends progress notifications if the client supplied a progress token. It never returns.
async fn report_progress(context: &RequestContext<RoleServer>) {
    if let Some(token) = context.meta.get_progress_token() {
        // A call that needs no review normally completes before the first notification.
        sleep(PROGRESS_INTERVAL / 4).await;
        for count in 1..u32::MAX {
            let notification = ProgressNotificationParam::new(token.clone(), count.into())
                .with_message("Waiting for a person's answer, or for the system.");
            drop(context.peer.notify_progress(notification).await);
            sleep(PROGRESS_INTERVAL).await;
        }
    }
    std::future::pending().await
}

impl ServerHandler for AgentHandler {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().enable_tasks();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("countersign", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ServerConfig, ErrorData> {
        let mut info = self.negotiate_initialize(&request)?;
        context.peer.set_peer_info(request);
        info.instructions = Some(self.get_instructions().await);
        // Over HTTP the server has no sessions, and so no stream for `tools/list_changed`.
        if let Some(tools) = info.capabilities.tools.as_mut().filter(|_| self.observer.is_some()) {
            tools.list_changed = Some(false);
        }
        Ok(info)
    }

    async fn discover(
        &self,
        _: RequestContext<RoleServer>,
    ) -> Result<rmcp::model::DiscoverResult, ErrorData> {
        let info = self.get_info().with_instructions(self.get_instructions().await);
        let versions = self.supported_protocol_versions().into_owned();
        Ok(rmcp::model::DiscoverResult::from_server_info(versions, info))
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("The list has one page, and no cursor.", None));
        }
        let declarations = self.list_declarations().await.map_err(to_protocol_error)?;
        // The transports expand unparsed nodes in every message.
        serde_json::from_value(crate::kernel::lazy_json::escape(declarations.into()))
            .map(ListToolsResult::with_all_items)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let supports_tasks =
            context.client_capabilities().is_some_and(|client| client.supports_tasks());
        let work = async {
            let response = match &*call.name {
                REQUEST_STATUS | WITHDRAW_REQUEST => {
                    self.handle_request_tool(&call).await.map(|result| Ok(result.into()))
                }
                _ => self.propose(&call, supports_tasks).await,
            };
            response.unwrap_or_else(|error| {
                Ok(results::build_error_result(&redact_error(error)).into())
            })
        };
        let cancelled = async {
            tokio::select! {
                () = context.ct.cancelled() => {}
                () = report_progress(&context) => {}
            }
        };
        // Poll `work` once, so that the proposal is submitted even if the call is already
        // cancelled. After that, cancellation has priority, so that a cancelled call's result is
        // not marked as delivered.
        let mut work = std::pin::pin!(work);
        if let Some(response) = work.as_mut().now_or_never() {
            return response;
        }
        tokio::select! {
            biased;
            // The client has stopped listening, and rmcp sends it nothing.
            () = cancelled => Err(ErrorData::internal_error("The call was cancelled.", None)),
            response = work => response,
        }
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        let outcome = self.get_task_outcome(&request.task_id).await?;
        self.confirm_delivery(&outcome).await;
        Ok(GetTaskResult::new(results::build_task(&outcome)))
    }

    /// Only checks that the task exists. Tasks never request input from the client.
    async fn update_task(
        &self,
        request: UpdateTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.get_task_outcome(&request.task_id).await.map(drop)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        let id = parse_request_id(&request.task_id).map_err(to_protocol_error)?;
        self.gateway.client().withdraw(id).await.map(drop).map_err(to_protocol_error)
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let is_subscribed = context.accepted().tools_list_changed == Some(true);
        let notify =
            || async { !is_subscribed || context.sink().notify_tool_list_changed().await.is_ok() };
        tokio::select! {
            () = self.watch_tools(notify) => {}
            () = context.cancelled() => {}
        }
        Ok(())
    }

    /// Over stdio, a client that sent `initialize` gets `tools/list_changed` without subscribing.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let agent = self.clone();
        tokio::spawn(async move {
            agent
                .watch_tools(|| async { context.peer.notify_tool_list_changed().await.is_ok() })
                .await;
        });
    }
}
