//! The `[http]` table of an operation: its requests, and what their replies mean.

use http::StatusCode;
use serde::Deserialize;

use super::facts::deserialize_steps;
use super::settle::SettleReplyRules;
use super::step::{Method, Step};
use crate::connector::Behavior;
use crate::connector::binding_cache::ParsedBinding;
use crate::connector::mapping::{Mapping, Pointer};
use crate::connector::status::{StatusClass, classify_status};
use crate::connector::template::Placeholder;
use crate::kernel::{Declaration, Guarantees};

/// An operation's `[http]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// The first request reads the resource. The others add facts and context.
    #[serde(default, deserialize_with = "deserialize_steps")]
    pub(super) facts: Vec<Step<Mapping>>,
    pub(super) call: Step<CallReplyRules>,
    pub(super) settle: Option<Step<SettleReplyRules>>,
    #[serde(default)]
    checks_versions: bool,
    #[serde(default)]
    deduplicates: bool,
    #[serde(default)]
    fences: bool,
}

/// `http.call.reply`: overrides the meaning of status codes where the system differs from RFC 9110.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct CallReplyRules {
    /// Statuses that mean a version conflict. It replaces the default list.
    conflict: Option<Vec<u16>>,
    /// Statuses that mean that nothing was written. It replaces the default list.
    refused: Option<Vec<u16>>,
    /// Statuses after which the outcome is unknown on this system.
    unknown: Vec<u16>,
    /// A value that a 2xx reply must contain, for a server that reports errors with status 200.
    pub proof: Option<Pointer>,
}

impl CallReplyRules {
    pub fn classify(&self, status: StatusCode) -> StatusClass {
        let code = status.as_u16();
        let has_code = |list: &Option<Vec<u16>>| list.iter().flatten().any(|item| *item == code);
        match classify_status(status) {
            _ if self.unknown.contains(&code) => StatusClass::Unknown,
            _ if has_code(&self.conflict) => StatusClass::Conflict,
            StatusClass::Conflict if self.conflict.is_none() => StatusClass::Conflict,
            _ if has_code(&self.refused) => StatusClass::Refused,
            // The operation's own list omits this status, so the write may have been applied.
            StatusClass::Conflict => StatusClass::Errored,
            StatusClass::Refused if self.refused.is_some() => StatusClass::Errored,
            class => class,
        }
    }
}

impl ParsedBinding for Binding {
    const KEY: &str = "http";

    fn get_table(operation: &Declaration) -> Result<&std::sync::Arc<serde_json::Value>, String> {
        operation.http.as_ref().filter(|_| operation.mcp.is_none()).ok_or_else(|| {
            "`connector` is an HTTP connector, so the operation needs `[http.call]` and no `[mcp]`".into()
        })
    }
}

impl Binding {
    pub(crate) fn guarantees(&self) -> Guarantees {
        let Self { checks_versions, deduplicates, fences, .. } = *self;
        // The system compares only the first request's version, which covers no later one's facts.
        let checks_versions =
            checks_versions && !self.facts.iter().skip(1).any(|step| step.reply.has_facts());
        Guarantees { checks_versions, deduplicates, fences }
    }

    pub(crate) fn behavior(&self) -> Behavior {
        let replaces = matches!(self.call.method, Method::Put | Method::Patch | Method::Delete);
        let has_unique_path = self
            .call
            .path
            .list_placeholders()
            .any(|(placeholder, _)| *placeholder == Placeholder::Execution);
        Behavior {
            overwrites: replaces && !has_unique_path,
            appends: self.call.method == Method::Post,
            is_per_process: false,
        }
    }

    /// Validates the binding against `operation`. `content_type` is the default from the
    /// connector's `headers`.
    pub(super) fn check(
        &self,
        operation: &Declaration,
        content_type: Option<&str>,
    ) -> Result<(), String> {
        let Self { facts, call, settle, .. } = self;
        facts.iter().try_for_each(|step| step.check("http.facts", &[], content_type, operation))?;
        let mappings = Vec::from_iter(facts.iter().map(|step| &step.reply));
        Mapping::check(&mappings, "http.facts", operation)?;
        let versioned = [Placeholder::Execution, Placeholder::Version, Placeholder::Serial];
        let has_version = facts.first().is_some_and(|step| step.reply.version.is_some());
        call.check(
            "http.call",
            if has_version { &versioned } else { &[Placeholder::Execution] },
            content_type,
            operation,
        )?;
        settle.iter().try_for_each(|step| step.check_settle(self, content_type, operation))?;

        let names_execution = call.has_placeholder(&Placeholder::Execution);
        let absent = settle.iter().flat_map(|step| &step.reply.absent);
        let mut statuses =
            call.reply.conflict.iter().chain(&call.reply.refused).flatten().chain(absent);
        let checks = [
            (
                operation.writes && call.method == Method::Get,
                "`http.call` writes, so it needs a `method` other than GET; for a read, set `writes = false`",
            ),
            (
                !operation.writes && !call.method.can_be_read_only(),
                "`writes` is false, but the call's method is a write method; set it to true",
            ),
            (
                facts.iter().any(|step| !step.method.can_be_read_only()),
                "`http.facts.method` is a write method, and would run unreviewed; use GET or POST",
            ),
            (
                statuses.any(|status| !(300..600).contains(status)),
                "`http` lists a status outside 300 to 599 as not written; remove it",
            ),
            (
                call.reply.unknown.iter().any(|status| !(200..600).contains(status)),
                "`http.call.reply.unknown` lists a status outside 200 to 599; remove it",
            ),
            (
                self.checks_versions
                    && !call.has_placeholder(&Placeholder::Version)
                    && !call.has_placeholder(&Placeholder::Serial),
                "`http.checks_versions` needs the call to send {$version} or {$serial}",
            ),
            (
                self.deduplicates && !names_execution,
                "`http.deduplicates` needs the call to send {$execution}",
            ),
            (
                self.fences && !settle.as_ref().is_some_and(Step::names_execution),
                "`http.fences` needs an `[http.settle]` request that sends {$execution}",
            ),
        ];
        checks
            .into_iter()
            .find(|(found, _)| *found)
            .map_or(Ok(()), |(_, message)| Err(message.into()))
    }
}
