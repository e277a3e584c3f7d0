//! The HTTP connector. It sends a write again only after a reply that proves that the write was
//! not applied.

mod binding;
mod body;
mod call;
mod facts;
mod reply;
mod settle;
mod step;
mod style;

use std::path::Path;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Method, StatusCode};
use tokio::time::Instant;

pub use self::binding::Binding;

use self::call::Call;
use self::reply::Reply;
use self::step::Step;
use super::client::{HttpClient, ThrottleKey, TransportError};
use super::endpoint::{Credentials, Endpoint};
use super::failure_log::{CallFailure, FailureLog};
use super::gate::SendGate;
use super::net::{self, await_until};
use super::oauth;
use super::resend::send_with_resends;
use super::template::Values;
use super::{Behavior, BindingCache, BoxFuture, Connector, ConnectorError, Settings};
use crate::connector::transport::{Request, Response};
use crate::kernel::{
    Command, Declaration, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup,
};
use crate::runtime::run_in_context;

const NOT_SENDABLE: &str = "ARGUMENT_NOT_SENDABLE";

#[derive(Clone, Copy)]
enum SendMode<'a> {
    /// The request is safe to repeat.
    Read,
    /// A read whose reply keeps its exact bytes.
    ReadText,
    Write(&'a SendGate),
    /// A write whose outcome `http.settle` can determine, and which that request stops from
    /// applying later.
    FencedWrite(&'a SendGate),
}

/// The connector to one HTTP server.
pub struct Http {
    endpoint: Endpoint,
    bindings: BindingCache<Binding>,
    /// The `Content-Type` in the connector's `headers`, for requests that set none.
    content_type: Option<String>,
    timeout: Duration,
    max_reply_bytes: usize,
    log: FailureLog,
}

impl Http {
    /// Validates `settings`. No request is sent and no credential is read before the first call.
    pub fn new(settings: &Settings, workspace: &Path, log: FailureLog) -> Result<Self, String> {
        settings.check()?;
        Ok(Self {
            endpoint: Endpoint::new(
                settings.url.as_deref().unwrap_or_default(),
                settings,
                workspace,
            )?,
            bindings: BindingCache::default(),
            content_type: settings.content_type()?,
            timeout: settings.timeout(),
            max_reply_bytes: settings.max_reply_bytes(),
            log,
        })
    }

    /// Returns `None` if a value cannot be sent as plain data.
    fn build_request<R>(
        &self,
        step: &Step<R>,
        values: Values<'_>,
        operation: &Declaration,
    ) -> Option<Request> {
        step.build_request(&self.endpoint.url, values, self.content_type.as_deref(), operation)
    }

    async fn send(
        &self,
        mut request: Request,
        mode: SendMode<'_>,
    ) -> Result<Reply, TransportError> {
        let client = self.endpoint.get_client().await.map_err(TransportError::NotSent)?;
        let Credentials { mut headers, secrets } =
            self.endpoint.read_credentials().await.map_err(TransportError::NotSent)?;
        if request.headers.contains_key(CONTENT_TYPE) {
            headers.remove(CONTENT_TYPE);
        }
        request.headers.extend(headers);
        request.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        // Each send has the whole timeout, which excludes a token request before it.
        let deadline = parking_lot::Mutex::new(Instant::now());
        let send = |request| {
            let own_deadline = Instant::now() + self.timeout;
            *deadline.lock() = own_deadline;
            // Boxed, because the callers' futures would otherwise contain several copies of it.
            Box::pin(self.send_until(client, request, mode, own_deadline))
        };
        let token_source = self.endpoint.token_source.as_deref();
        let mut response = match mode {
            SendMode::Read | SendMode::ReadText => {
                oauth::send_read(token_source, request, send).await?
            }
            _ => oauth::send_once(token_source, request, send).await?,
        };
        let deadline = deadline.into_inner();
        let bytes = await_until(deadline, response.read_body(self.max_reply_bytes)).await;
        let bytes = bytes.unwrap_or_else(|| Err("the reply's body timed out".into()));
        Ok(Reply::new(response, bytes, secrets, matches!(mode, SendMode::ReadText)))
    }

    async fn send_until(
        &self,
        client: &HttpClient,
        request: Request,
        mode: SendMode<'_>,
        deadline: Instant,
    ) -> Result<Response, TransportError> {
        let response = async {
            match mode {
                SendMode::Write(gate) => client.send_once(request, gate).await,
                SendMode::FencedWrite(gate) => client.send_fenced(request, gate).await,
                SendMode::Read | SendMode::ReadText => {
                    let key = ThrottleKey::new((&request.url, &request.body));
                    client.send_read(request, key).await
                }
            }
        };
        await_until(deadline, response).await.ok_or_else(|| {
            if matches!(mode, SendMode::Write(gate) | SendMode::FencedWrite(gate) if gate.try_withdraw()) {
                TransportError::NotSent(net::describe_timeout(self.timeout))
            } else {
                TransportError::Lost(net::describe_timeout(self.timeout))
            }
        })?
    }
}

impl Connector for Http {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        self.bindings
            .get_or_parse(operation)
            .and_then(|binding| binding.check(operation, self.content_type.as_deref()))
            .map_err(ConnectorError::InvalidOperation)
    }

    fn guarantees(&self, operation: &Declaration) -> Guarantees {
        self.bindings.get_or_parse(operation).map_or_default(|binding| binding.guarantees())
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        self.bindings.get_or_parse(operation).map_or_default(|binding| binding.behavior())
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            self.try_read_facts(intent, with_context).await.unwrap_or_else(|error| {
                (self.log)(&CallFailure::for_facts_read(intent.declaration(), &error.to_string()));
                Lookup::Unavailable
            })
        })
    }

    fn try_read_facts<'a>(
        &'a self,
        intent: &'a Intent,
        with_context: bool,
    ) -> BoxFuture<'a, Result<Lookup, ConnectorError>> {
        Box::pin(async move {
            let lookup = run_in_context(self.fetch_facts(intent, with_context)).await?;
            lookup.map_err(ConnectorError::Unavailable)
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let Ok(binding) = self.bindings.get_or_parse(command.declaration()) else {
                return ExecutionResult::NotWritten;
            };
            let call = Call { http: self, binding: &binding, command: &command };
            let execution_result =
                run_in_context(send_with_resends(self, &command, || call.send()));
            execution_result.await.unwrap_or(ExecutionResult::NotWritten)
        })
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        intent: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async move {
            let Some(intent) = intent else { return ExecutionResult::Unknown };
            let lookup = run_in_context(async {
                let binding = self.bindings.get_or_parse(intent.declaration())?;
                self.look_up_execution(&binding, execution, intent).await
            });
            let result = lookup.await.unwrap_or_else(|error| Err(error.to_string()));
            let result = result.inspect_err(|cause| {
                (self.log)(&CallFailure::for_settle(intent.declaration(), execution, cause));
            });
            result.ok().flatten().unwrap_or(ExecutionResult::Unknown)
        })
    }

    fn check_connectivity(&self) -> BoxFuture<'_, Result<(), ConnectorError>> {
        Box::pin(async {
            let request = Request::new(Method::HEAD, self.endpoint.url.clone());
            let cause = match run_in_context(self.send(request, SendMode::Read)).await? {
                Ok(reply) if reply.status != StatusCode::UNAUTHORIZED => return Ok(()),
                Ok(_) => "the server refuses the credentials".into(),
                Err(error) => error.to_string(),
            };
            Err(ConnectorError::Unavailable(cause))
        })
    }
}
