//! `http.settle`: the request that asks whether a write was applied, after its reply was lost.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::call::get_observed;
use super::reply::Reply;
use super::step::Step;
use super::{Binding, Http, SendMode};
use crate::connector::failure_log::CallFailure;
use crate::connector::mapping::Pointer;
use crate::connector::template::{
    JsonTemplate, Placeholder, PlaceholderUse, Values, check_placeholders,
};
use crate::kernel::{Declaration, Effect, ExecutionId, ExecutionResult, Intent};

const FOUND_BY_STATE: &str = "the call's own reply was lost or was an error. This is the reply to \
    `http.settle`, which shows the expected state but does not name the execution";

/// `http.settle.reply`: how to interpret the reply. By default a 2xx means that the write was applied.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SettleReplyRules {
    pub absent: Vec<u16>,
    /// Statuses that mean that the write was applied, in place of 2xx, such as 404 after a DELETE.
    written: Vec<u16>,
    /// A value that a 2xx reply must contain, for a search that returns 200 when it finds nothing.
    proof: Option<Pointer>,
    /// The value that a 2xx reply must have at each pointer.
    equals: BTreeMap<Pointer, JsonTemplate>,
}

impl Default for SettleReplyRules {
    fn default() -> Self {
        Self { absent: vec![404, 410], written: Vec::new(), proof: None, equals: BTreeMap::new() }
    }
}

/// What a settle reply shows.
enum SettleResult {
    Written,
    /// The write has not been applied so far. The value is the cause for the log.
    Absent(String),
}

impl SettleReplyRules {
    fn checks_body(&self) -> bool {
        self.proof.is_some() || !self.equals.is_empty()
    }

    /// The placeholders in `equals`. None may be absent, since it would then match nothing.
    fn list_placeholders(&self) -> Vec<PlaceholderUse<'_>> {
        let uses = self.equals.values().flat_map(JsonTemplate::list_placeholders);
        uses.map(|(placeholder, _)| (placeholder, false)).collect()
    }

    /// Fails if `reply` shows neither that the write was applied nor that it is absent.
    fn classify(&self, reply: &Reply, values: Values<'_>) -> Result<SettleResult, String> {
        let (code, status) = (reply.status.as_u16(), reply.describe_status());
        // A site that serves a page for every path would otherwise confirm any write.
        let confirm_unless_page = || match reply.html_page() {
            Some(_) => Err(format!("{status}, but the reply is a web page")),
            None => Ok(SettleResult::Written),
        };
        if self.written.contains(&code) {
            return confirm_unless_page();
        }
        let is_equal = |(pointer, expected): (&Pointer, &JsonTemplate)| {
            let actual = pointer.find(&reply.body);
            actual.as_deref().unwrap_or_default() == &expected.render(values).unwrap_or_default()
        };
        match reply.check_success(self.proof.as_ref()) {
            Err(cause) if self.absent.contains(&code) => Ok(SettleResult::Absent(cause)),
            Err(cause) => Err(cause),
            Ok(()) if !self.written.is_empty() => Ok(SettleResult::Absent(status)),
            Ok(()) if !self.equals.iter().all(is_equal) => {
                Ok(SettleResult::Absent(format!("{status} with values other than `reply.equals`")))
            }
            Ok(()) if self.proof.is_some() => Ok(SettleResult::Written),
            Ok(()) => confirm_unless_page(),
        }
    }
}

impl Step<SettleReplyRules> {
    /// Whether the request itself sends the execution's id.
    pub fn names_execution(&self) -> bool {
        self.has_placeholder(&Placeholder::Execution)
    }

    /// Whether the request or `reply.equals` uses the execution's id.
    fn identifies_execution(&self) -> bool {
        let is_execution = |(used, _): &PlaceholderUse<'_>| **used == Placeholder::Execution;
        self.names_execution() || self.reply.list_placeholders().iter().any(is_execution)
    }

    /// Validates the request against the other requests of `binding`.
    pub fn check_settle(
        &self,
        binding: &Binding,
        content_type: Option<&str>,
        operation: &Declaration,
    ) -> Result<(), String> {
        let (rules, available) = (&self.reply, [Placeholder::Execution]);
        self.check("http.settle", &available, content_type, operation)?;
        let compared = rules.list_placeholders();
        check_placeholders(&compared, "http.settle.reply.equals", &available, operation)?;
        let is_facts_request = binding.facts.iter().any(|facts| self.has_same_target(facts));
        let message = if rules.written.iter().any(|status| !matches!(status, 200..300 | 404 | 410))
        {
            "`http.settle.reply.written` takes only 2xx, 404 and 410; remove the other statuses"
        } else if !rules.written.is_empty() && rules.checks_body() {
            "`http.settle.reply.written` decides by the status alone; remove it, or `proof` and `equals`"
        } else if self.identifies_execution()
            && !binding.call.has_placeholder(&Placeholder::Execution)
        {
            "`http.settle` uses {$execution}, which the call does not send; send it there too"
        } else if !self.names_execution() && !self.method.can_be_read_only() {
            "`http.settle.method` is a write method, and would run unreviewed; use GET or POST, or send {$execution}"
        } else if !self.names_execution() && self.has_same_target(&binding.call) && operation.writes
        {
            "`http.settle` repeats `http.call`, so it would send the write twice; use a request that only reads"
        } else if (self.list_placeholders().iter().chain(&compared))
            .all(|(used, _)| **used == Placeholder::Person)
        {
            "`http.settle` is the same for every write, so it could take another write for this one; use {$execution} or an argument"
        } else if is_facts_request && !rules.checks_body() && rules.written.is_empty() {
            "`http.settle` repeats `http.facts`, so it could also succeed before the write; add `reply.equals`, `reply.proof` or `reply.written`"
        } else {
            return Ok(());
        };
        Err(message.into())
    }
}

impl Http {
    /// Sends the `http.settle` request for `execution`. Returns `None` if the operation has no such
    /// request, or if the write is absent and no fence stops it from applying later.
    pub(super) async fn look_up_execution(
        &self,
        binding: &Binding,
        execution: ExecutionId,
        intent: &Intent,
    ) -> Result<Option<ExecutionResult>, String> {
        let Some(step) = &binding.settle else { return Ok(None) };
        let values = Values { execution: Some(execution), ..Values::from_intent(intent) };
        let request = self.build_request(step, values, intent.declaration());
        let request = request.ok_or("an argument cannot be sent as plain data")?;
        let reply = self.send(request, SendMode::Read).await.map_err(|error| error.to_string())?;
        match step.reply.classify(&reply, values)? {
            SettleResult::Written => {
                let mut effect = Effect::new(execution, get_observed(&reply));
                let note = (!step.identifies_execution()).then_some(FOUND_BY_STATE);
                effect.output = reply.into_output(note);
                Ok(Some(ExecutionResult::Completed(effect.into())))
            }
            // Only a status in `absent` confirms that the system has fenced the execution id.
            SettleResult::Absent(_)
                if binding.guarantees().fences
                    && step.reply.absent.contains(&reply.status.as_u16()) =>
            {
                Ok(Some(ExecutionResult::NotWritten))
            }
            SettleResult::Absent(cause) => {
                let cause = format!("{cause}, but without a fence the write may still be applied");
                (self.log)(&CallFailure::for_settle(intent.declaration(), execution, &cause));
                Ok(None)
            }
        }
    }
}
