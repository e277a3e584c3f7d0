//! Takes a tool call through the gateway: propose, wait and claim before it runs, and report after.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use tokio::time::{timeout, timeout_at};

use super::event::Event;
use super::host::{Host, ToolKind};
use super::state::{ClaimRecord, SessionState};
use super::tool_call::ToolCall;
use super::{HookError, Response};
use crate::api::GatewayClient;
use crate::gateway::{Gateway, Pending};
use crate::kernel::{Claim, ClaimResult, Outcome, Report, ReportedOutcome, Status};
use crate::runtime;

/// The timeout for one call to the gateway that does not wait for a person.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// An agent's client, with the gateway behind it if that runs in this process.
pub struct Connection {
    pub client: GatewayClient,
    pub _gateway: Option<Gateway>,
}

/// Decides the call of a before-event, and waits for a person until `wait_deadline`. `connect` is
/// not called for a read-only tool.
pub fn decide_call(
    event: &Event,
    wait_deadline: Instant,
    connect: impl FnOnce() -> Result<Connection, HookError>,
) -> Result<Response, HookError> {
    let Some(kind) = event.tool_kind() else { return Ok(Response::NoDecision) };
    let (call, state) = (ToolCall::from_event(event, kind)?, SessionState::open(event)?);
    let connection = connect()?;
    let identity = json!([call.operation, call.arguments]);
    let flow = CallFlow { event, kind, call, identity, state, client: &connection.client };
    run_to_completion(flow.decide(wait_deadline))
}

/// Reports the outcome in an after-event. `connect` is not called if the call has no claim.
pub fn report_call(
    event: &Event,
    connect: impl FnOnce() -> Result<Connection, HookError>,
) -> Result<Response, HookError> {
    if event.tool_kind().is_none() {
        return Ok(Response::NoDecision);
    }
    let state = SessionState::open(event)?;
    let mut records = Vec::from_iter(state.take_claim(&build_call_id(event, None)?)?);
    // Codex sends no after-event for a shell call in which it has intercepted a patch.
    if let Some(parent_id) = &event.fields.parent_tool_use_id {
        records.extend(state.take_claim(&json!(parent_id))?);
    }
    if records.is_empty() {
        return Ok(Response::NoDecision);
    }
    let outcome =
        if event.reports_error() { ReportedOutcome::Errored } else { ReportedOutcome::Executed };
    let connection = connect()?;
    for ClaimRecord { request_id, execution_id, .. } in &records {
        let report = Report::new(*execution_id, outcome);
        run_to_completion(await_call(connection.client.client().report(*request_id, report)))?;
    }
    let notice = records.into_iter().find_map(|record| record.notice);
    Ok(notice.map_or(Response::NoDecision, Response::Context))
}

/// The value that a call's two events share: its id, or else its tool and the input that runs.
fn build_call_id(event: &Event, new_input: Option<&Value>) -> Result<Value, HookError> {
    Ok(match (&event.fields.tool_use_id, new_input) {
        (Some(id), _) => json!(id),
        (None, Some(input)) => json!([event.tool_name(), input]),
        (None, None) => json!([event.tool_name(), event.parse_tool_input()?]),
    })
}

fn run_to_completion<T>(work: impl Future<Output = Result<T, HookError>>) -> Result<T, HookError> {
    runtime::block_on(runtime::run_in_context(work))
        .map_err(|error| HookError(error.to_string()))?
}

async fn await_call<T>(pending: Pending<T>) -> Result<T, HookError> {
    let result = timeout(CALL_TIMEOUT, pending).await.map_err(|_| {
        HookError(format!("The gateway did not respond within {} seconds.", CALL_TIMEOUT.as_secs()))
    })?;
    Ok(result?)
}

struct CallFlow<'a> {
    event: &'a Event,
    kind: ToolKind,
    call: ToolCall,
    /// The value that the call shares with its retries.
    identity: Value,
    state: SessionState<'a>,
    client: &'a GatewayClient,
}

impl CallFlow<'_> {
    async fn decide(&self, wait_deadline: Instant) -> Result<Response, HookError> {
        let (key, mut outcome) = self.propose().await?;
        let response = loop {
            let id = outcome.latest().request_id;
            match outcome.latest().status {
                Status::Pending | Status::Deferred => {
                    self.state.save_key(&self.identity, &key)?;
                    let change = self.client.wait_for_status_change(&outcome);
                    match timeout_at(wait_deadline.into(), change).await {
                        Ok(changed) => outcome = changed?,
                        Err(_) => return Ok(Response::Deny(describe_refusal(outcome.latest()))),
                    }
                    if outcome.latest().status == Status::Granted && self.has_target_changed() {
                        await_call(self.client.client().withdraw(outcome.latest().request_id))
                            .await?;
                        break Response::Deny(STALE_MESSAGE.into());
                    }
                }
                Status::Granted => match await_call(self.client.client().claim(id)).await? {
                    ClaimResult::Claimed(claim) => break self.release_claim(&claim).await?,
                    ClaimResult::Refused(refused) => outcome = *refused,
                },
                _ => break Response::Deny(describe_refusal(outcome.latest())),
            }
        };
        self.state.delete_key(&self.identity);
        Ok(response)
    }

    /// Submits the call, and returns its idempotency key and its outcome. A retry reuses the key,
    /// and so gets an answer or an edit that was made while no hook was waiting.
    async fn propose(&self) -> Result<(String, Outcome), HookError> {
        let submit = |proposal| await_call(self.client.client().submit(proposal));
        if let Some(key) = self.state.load_key(&self.identity) {
            let outcome = submit(self.call.build_proposal(&key)).await?;
            let status = outcome.latest().status;
            if status != Status::Expired && !is_claimed(status) {
                return Ok((key, outcome));
            }
        }
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|error| HookError(format!("No random key can be generated: {error}.")))?;
        let key = format!("hook-{}", hex::encode(bytes));
        let outcome = submit(self.call.build_proposal(&key)).await?;
        Ok((key, outcome))
    }

    /// Whether a path now resolves differently, or a file to overwrite differs from the review's.
    fn has_target_changed(&self) -> bool {
        !ToolCall::from_event(self.event, self.kind)
            .is_ok_and(|current| current.arguments == self.call.arguments)
    }

    /// Returns the response that lets the host run `claim`. If there is none, it reports `failed`.
    async fn release_claim(&self, claim: &Claim) -> Result<Response, HookError> {
        let response = self.record_claim(claim);
        if response.is_err() {
            let report = Report::new(claim.execution_id, ReportedOutcome::Failed);
            await_call(self.client.client().report(claim.request_id, report)).await?;
        }
        response
    }

    fn record_claim(&self, claim: &Claim) -> Result<Response, HookError> {
        let Claim { request_id, execution_id, .. } = *claim;
        let edit = self.find_edit(&claim.arguments)?;
        let notice = edit.map(|(name, text)| {
            format!("A person edited this call before it ran. Its `{name}` became {text}. Do not repeat the original.")
        });
        let pinned_path = self.call.pinned_path.as_deref().map(Value::from);
        let overrides = Vec::from_iter(
            edit.into_iter().chain(pinned_path.iter().map(|path| ("file_path", path))),
        );
        let mut tool_input = None;
        if !overrides.is_empty()
            && let Value::Object(mut fields) = self.event.parse_tool_input()?
        {
            fields.extend(overrides.into_iter().map(|(name, value)| (name.into(), value.clone())));
            tool_input = Some(Value::Object(fields));
        }
        let after_notice = notice.clone().filter(|_| self.event.host == Host::Gemini);
        let record = ClaimRecord { request_id, execution_id, notice: after_notice };
        self.state.save_claim(&build_call_id(self.event, tool_input.as_ref())?, &record)?;
        Ok(tool_input
            .map_or(Response::Allow, |tool_input| Response::AllowWithInput { tool_input, notice }))
    }

    /// Returns the name and the new value of the argument that a reviewer has edited. It fails if
    /// `granted` differs from the call in any other argument.
    fn find_edit<'a>(
        &self,
        granted: &'a Map<String, Value>,
    ) -> Result<Option<(&'static str, &'a Value)>, HookError> {
        let mut expected = self.call.arguments.clone();
        let edit = (self.kind.editable_argument())
            .and_then(|name| Some((name, granted.get(name)?)))
            .filter(|(name, text)| expected.get(*name) != Some(text));
        expected.extend(edit.map(|(name, text)| (name.to_owned(), text.clone())));
        let canonicalize = |arguments| serde_json_canonicalizer::to_vec(arguments).ok();
        match canonicalize(&expected).is_some_and(|bytes| Some(bytes) == canonicalize(granted)) {
            true => Ok(edit),
            false => Err(HookError(
                "The grant has arguments that the hook cannot pass to the host. Correct `arguments.text` in the operation.".into(),
            )),
        }
    }
}

const STALE_MESSAGE: &str = "Not run: the file or directory changed while a person reviewed this call. Read it again before you retry.";

/// Whether a request with `status` has already been claimed.
fn is_claimed(status: Status) -> bool {
    status.has_run() || matches!(status, Status::Running | Status::Unknown | Status::Failed)
}

/// Tells the model why the call did not run, and what to do next.
fn describe_refusal(outcome: &Outcome) -> String {
    let Outcome { request_id, message, .. } = outcome;
    let description = match outcome.status {
        Status::Pending | Status::Deferred => format!(
            "Still waiting for {}, so this call has not run. Try again with the same call, which joins the same request. Do not work around it.",
            if outcome.status == Status::Pending { "a person's review" } else { "a condition of the policy" },
        ),
        Status::Declined => format!(
            "Declined by a person, so this call did not run. Do not repeat it or work around it.{}",
            (outcome.decline_reason.as_deref())
                .map_or_default(|reason| format!(" Their reason: {}", Value::from(reason))),
        ),
        Status::Rejected if outcome.reason_code == "proposal.operation.unknown" => {
            "Not run: the workspace has no operation for this tool. Ask the user to run `countersign operations import --hook HOST`.".into()
        }
        Status::Rejected => format!("Rejected, so this call did not run. {message}"),
        Status::Denied => format!("Denied by policy. {message}"),
        Status::Withdrawn => "Withdrawn, so this call did not run.".into(),
        status if is_claimed(status) => {
            "Not run: an identical call has used this permission. Try again only if it must run twice.".into()
        }
        _ => "Expired, so this call did not run. Try again if it is still needed.".into(),
    };
    format!("{description} (Countersign request {request_id})")
}
