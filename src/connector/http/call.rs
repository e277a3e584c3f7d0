//! Sends an operation's `http.call` request, and maps the reply to an [`ExecutionResult`].

use http::StatusCode;
use http::header::IF_MATCH;

use super::reply::Reply;
use super::{Binding, Http, NOT_SENDABLE, SendMode};
use crate::connector::READ_FAILED;
use crate::connector::client::TransportError;
use crate::connector::failure_log::CallFailure;
use crate::connector::gate::SendGate;
use crate::connector::resend::{SendResult, is_resource_unchanged};
use crate::connector::status::StatusClass;
use crate::connector::template::Values;
use crate::kernel::{Command, Effect, ExecutionId, ExecutionResult, Observed, Refusal};

const WEAK_ETAG: &str = "the server answered 412 to a weak ETag (W/), which cannot satisfy \
    `If-Match`; nothing was written. Have the server send a strong ETag, or take `version` from a \
    field of the reply";

pub(super) struct Call<'a> {
    pub http: &'a Http,
    pub binding: &'a Binding,
    pub command: &'a Command,
}

impl Call<'_> {
    pub async fn send(&self) -> SendResult {
        let Self { http, binding, command } = *self;
        let values = Values {
            execution: Some(command.execution_id()),
            version: Some(command.expected_version()).filter(|version| !version.is_empty()),
            ..Values::from_intent(command.intent())
        };
        let Some(request) = http.build_request(&binding.call, values, command.declaration()) else {
            return ExecutionResult::Refused(NOT_SENDABLE.into()).into();
        };
        let has_weak_etag =
            request.headers.get(IF_MATCH).is_some_and(|tag| tag.as_bytes().starts_with(b"W/"));
        let writes = command.declaration().writes;
        let gate = SendGate::new(command.send_guard());
        let mode = match (writes, binding.guarantees().fences) {
            (false, _) => SendMode::Read,
            (true, false) => SendMode::Write(&gate),
            (true, true) => SendMode::FencedWrite(&gate),
        };
        match http.send(request, mode).await {
            Ok(reply) if writes => self.conclude_write(reply, has_weak_etag).await,
            Ok(reply) => self.conclude_read(reply),
            Err(error) => {
                self.log_failure(&error.to_string());
                match error {
                    TransportError::Throttled(delay) => SendResult::throttled(delay, command),
                    _ if !writes => ExecutionResult::Refused(READ_FAILED.into()).into(),
                    TransportError::NotSent(_) => ExecutionResult::NotWritten.into(),
                    TransportError::Lost(_) => ExecutionResult::Unknown.into(),
                }
            }
        }
    }

    fn log_failure(&self, cause: &str) {
        (self.http.log)(&CallFailure::for_call(self.command, cause));
    }

    fn conclude_read(&self, reply: Reply) -> SendResult {
        let execution = self.command.execution_id();
        match reply.check_success(self.binding.call.reply.proof.as_ref()) {
            Ok(()) => return build_completed(execution, get_observed(&reply), reply).into(),
            Err(cause) => self.log_failure(&cause),
        }
        match reply.retry_after() {
            Some(delay) => SendResult::throttled(delay, self.command),
            None => build_refused(READ_FAILED.into(), reply, None).into(),
        }
    }

    async fn conclude_write(&self, reply: Reply, has_weak_etag: bool) -> SendResult {
        let class = self.binding.call.reply.classify(reply.status);
        if class != StatusClass::Success {
            self.log_failure(&reply.describe_status());
        }
        let reason = format!("HTTP_{}", reply.status.as_u16());
        match (class, reply.retry_after()) {
            (StatusClass::Success, _) => self.conclude_success(reply).await.into(),
            (StatusClass::Refused | StatusClass::Resendable, Some(delay)) => {
                SendResult::throttled(delay, self.command)
            }
            // The refusal proves that nothing was written, and the next send has a new token.
            (StatusClass::Refused, None)
                if reply.status == StatusCode::UNAUTHORIZED && self.http.endpoint.uses_oauth() =>
            {
                SendResult::resendable(build_refused(reason, reply, None))
            }
            (StatusClass::Refused, None) => build_refused(reason, reply, None).into(),
            (StatusClass::Resendable, None) => {
                SendResult::resendable(build_refused(reason, reply, None))
            }
            // A conflict on an unchanged resource has another cause, such as a duplicate name. A
            // new review and a retry would get the same conflict, so it counts as a refusal.
            (StatusClass::Conflict, _)
                if is_resource_unchanged(self.http, self.command).await == Some(true) =>
            {
                let is_weak = has_weak_etag && reply.status == StatusCode::PRECONDITION_FAILED;
                let note = is_weak.then_some(WEAK_ETAG).inspect(|note| self.log_failure(note));
                build_refused(reason, reply, note).into()
            }
            (StatusClass::Conflict, _) => ExecutionResult::Conflict.into(),
            (StatusClass::Errored, _) => self.conclude_error(reply).await.into(),
            (StatusClass::Unknown, _) => ExecutionResult::Unknown.into(),
        }
    }

    /// Handles a 2xx or 303, which means that the write was applied, unless the reply lacks its
    /// `proof` or is a login page.
    async fn conclude_success(&self, reply: Reply) -> ExecutionResult {
        let log_problem = |problem: &str| {
            self.log_failure(&format!("{}, but {problem}", reply.describe_status()))
        };
        match self.binding.call.reply.proof.as_ref().map(|proof| proof.find(&reply.body)) {
            Some(Some(proof)) if *proof == false => {
                log_problem("the reply's `proof` is false");
                return self.conclude_error(reply).await;
            }
            Some(None) => {
                log_problem(reply.body_error.as_deref().unwrap_or("the reply lacks its `proof`"));
                return ExecutionResult::Unknown;
            }
            None if reply.is_login_response() => {
                log_problem("the reply asks for a login");
                return ExecutionResult::Unknown;
            }
            _ => reply.body_error.iter().for_each(|cause| log_problem(cause)),
        }
        let mut effect = Effect::new(self.command.execution_id(), get_observed(&reply));
        if effect.observed == Observed::Applied {
            effect.version = self.find_new_version(&reply);
        }
        effect.output = reply.into_output(None);
        ExecutionResult::Completed(effect.into())
    }

    /// Handles an error status after which the write may have been applied, by asking
    /// `http.settle`.
    async fn conclude_error(&self, reply: Reply) -> ExecutionResult {
        let (execution, intent) = (self.command.execution_id(), self.command.intent());
        match self.http.look_up_execution(self.binding, execution, intent).await {
            Ok(Some(execution_result)) => execution_result,
            Ok(None) => build_completed(execution, Observed::Errored, reply),
            // The engine retries `settle` for an unknown outcome.
            Err(_) => ExecutionResult::Unknown,
        }
    }

    /// The version in a write's reply, if the reply is about the resource that `http.facts` reads.
    fn find_new_version(&self, reply: &Reply) -> Option<String> {
        let (facts, call) = (self.binding.facts.first()?, &self.binding.call);
        let named_url = reply.resource_url();
        // The reply to a POST describes the result of the action, which may be a new resource.
        let resource_url = named_url.as_ref().or(call.updates_target().then_some(&reply.url))?;
        let values = Values::from_intent(self.command.intent());
        let facts_request = facts.build_head(&self.http.endpoint.url, values)?;
        let is_same_resource = *resource_url == facts_request.url;
        // A facts request with a body names its resource there, and not in the URL.
        (is_same_resource && facts_request.method == http::Method::GET).then_some(())?;
        facts.reply.extract_version(&reply.body, |name| reply.header(name))
    }
}

/// Whether a successful reply shows that the call was applied, or only accepted.
pub(super) fn get_observed(reply: &Reply) -> Observed {
    match reply.status {
        StatusCode::ACCEPTED | StatusCode::MULTI_STATUS | StatusCode::SEE_OTHER => {
            Observed::Accepted
        }
        _ => Observed::Applied,
    }
}

fn build_completed(execution: ExecutionId, observed: Observed, reply: Reply) -> ExecutionResult {
    let output = reply.into_output(None);
    ExecutionResult::Completed(Effect { output, ..Effect::new(execution, observed) }.into())
}

fn build_refused(reason: String, reply: Reply, note: Option<&str>) -> ExecutionResult {
    ExecutionResult::Refused(Refusal { reason, output: reply.into_output(note) })
}
