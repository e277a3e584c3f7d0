//! A dry run: what policy would decide for a proposal now, and by which rule. It reads the facts,
//! and stores and executes nothing.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::json;

use super::replay::{Replay, replay_requests};
use super::totals::{assume_totals, check_total_names, list_totals};
use crate::gateway::Config;
use crate::kernel::{
    Actor, ApprovalState, AssumedTotals, Content, DecisionContext, Declaration, DryRunResult,
    FactSnapshot, Lookup, Proposal, Record, Rejection, Timestamp, TotalUsage, decide_dry_run,
    json::to_plain_text,
};
use crate::store::StoreError;
use crate::workspace::config::{ConfigError, Files};
use crate::workspace::policies;
use crate::workspace::{GOVERNANCE, Workspace, WorkspaceError};

/// A workspace that is set up for dry runs.
pub struct DryRun {
    workspace: Workspace,
    config: Config,
    files: Files,
    /// The errors that disable operations.
    errors: Vec<ConfigError>,
    supposed_totals: AssumedTotals,
}

/// The result of a dry run for a valid proposal.
pub struct Explanation {
    /// The proposal's canonical content.
    pub content: Content,
    /// The decision.
    pub decision: DryRunResult,
    /// The time of the decision in the workspace's time zone, if the policy reads it.
    pub local_time: Option<jiff::ZonedDateTime>,
    /// Each total that policy saw, including this request.
    pub totals: Vec<(String, String)>,
    /// The message that the caller would receive.
    pub message: String,
    /// The policy's path, or a description of the built-in policy.
    pub policy: String,
    /// The lines of the deciding rule, if a `forbid` decides.
    pub rule: Vec<String>,
    /// Whether it is denied because no `permit` matches.
    pub lacks_permit: bool,
    /// Why the facts were not read, if they were not.
    pub unread_cause: Option<String>,
    /// Each declared fact that policy did not see, and each that was given and is not declared.
    pub absent_facts: Vec<AbsentFact>,
}

/// A fact that policy did not see.
#[derive(Serialize)]
pub struct AbsentFact {
    /// The fact's name.
    pub name: String,
    /// Why the policy did not see the fact, with its value if it had one.
    #[serde(rename = "why")]
    pub cause: String,
}

impl DryRun {
    /// Loads a workspace.
    pub fn new(workspace: Workspace) -> Result<Self, WorkspaceError> {
        let (files, compilation) = workspace.try_all_files()?;
        let errors = compilation.errors.clone();
        Ok(Self {
            workspace,
            config: compilation.into_config()?,
            files,
            errors,
            supposed_totals: AssumedTotals::default(),
        })
    }

    /// Uses `assumed` in place of the stored totals with those names. It fails if no operation
    /// declares one of them.
    pub fn assume_totals(&mut self, assumed: AssumedTotals) -> Result<(), String> {
        if assumed.0.is_empty() {
            return Ok(());
        }
        let operations = self.config.registry.iter();
        let declared: BTreeSet<_> =
            operations.flat_map(|it| it.declaration().totals.keys()).collect();
        check_total_names(&assumed, declared)?;
        self.supposed_totals = assumed;
        Ok(())
    }

    /// The loaded configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Evaluates `proposal` on `assumed_record`, or on the connector's facts if that is `None`.
    /// Policy sees `assumed_time`, or else the current time.
    pub fn explain(
        &self,
        actor: &Actor,
        proposal: Proposal,
        approvals: &ApprovalState,
        assumed_time: Option<Timestamp>,
        assumed_record: Option<Record>,
    ) -> Result<Result<Explanation, Rejection>, WorkspaceError> {
        let (config, now) = (&self.config, jiff::Timestamp::now().into());
        let intent = match config.registry.validate(&proposal) {
            Ok(intent) => intent,
            Err(rejection) => {
                return match proposal.tool().and_then(|tool| self.find_error(tool)) {
                    Some(error) => Err(error.clone().into()),
                    None => Ok(Err(rejection)),
                };
            }
        };
        intent.bind_actor(actor);
        let declaration = intent.declaration();
        let lookup = match (assumed_record, config.connectors.get(&declaration.connector)) {
            (None, _) if declaration.is_caller_executed() => Ok(Lookup::without_facts()),
            (None, Some(connector)) => {
                crate::runtime::block_on(connector.try_read_facts(&intent, false))
                    .map_err(|error| error.to_string())
            }
            (assumed_record, _) => Ok(assumed_record.map_or(Lookup::Unavailable, Lookup::Found)),
        };
        let mut totals = list_totals(config, actor, &intent);
        let budget = self.read_usage(&actor.person, &mut totals, now)?;
        assume_totals(&mut totals, &self.supposed_totals);
        let context = DecisionContext {
            directory: &config.directory,
            keys: &config.keys,
            lookup: lookup.as_ref().unwrap_or(&Lookup::Unavailable),
            budget,
            totals: &totals,
            has_unsettled_execution: false,
            write: Default::default(),
            now: assumed_time.unwrap_or(now),
        };
        let decision = decide_dry_run(actor, &intent, approvals, &context);
        let policy = policies::describe_source(declaration);
        let text = policies::get_text(&self.files, declaration)?;
        Ok(Ok(Explanation {
            content: intent.content().clone(),
            local_time: (intent.operation().decides_by_time())
                .then(|| config.directory.time_zone.convert(context.now)),
            totals: (totals.iter())
                .filter_map(|total| Some((total.name.clone(), total.value?.to_string())))
                .collect(),
            message: decision.external.message(Some(declaration)),
            rule: decision.line.map_or_default(|line| extract_rule_lines(text, line)),
            lacks_permit: decision.line.is_none()
                && decision.reason == declaration.reasons.not_permitted,
            absent_facts: match (&lookup, &decision.fact_snapshot) {
                (Ok(Lookup::Found(record)), Some(fact_snapshot)) => {
                    list_absent_facts(declaration, record, fact_snapshot)
                }
                _ => Vec::new(),
            },
            unread_cause: match lookup {
                Ok(Lookup::Found(_) | Lookup::NotFound) => None,
                Ok(Lookup::Unavailable) => Some("the system is unavailable".into()),
                Ok(Lookup::Refused(_)) => Some("the connector refuses this call".into()),
                Err(cause) => Some(cause),
            },
            policy,
            decision,
        }))
    }

    /// Decides every stored request again, and calls `visit` with each result. It fails if any
    /// operation does not load, since all of its requests would seem to be rejected.
    pub fn replay_history<E: From<WorkspaceError> + From<StoreError>>(
        &self,
        visit: impl FnMut(Replay) -> Result<(), E>,
    ) -> Result<(), E> {
        if let Some(error) = self.errors.first() {
            return Err(WorkspaceError::from(error.clone()).into());
        }
        replay_requests(&self.config, &self.workspace.open_store_for_dry_run()?.read()?, visit)
    }

    /// The error that disables the operation `tool`, or one whose name is unknown.
    fn find_error(&self, tool: &str) -> Option<&ConfigError> {
        let matches_tool = |name: &String| {
            Declaration::to_provider_name(name) == Declaration::to_provider_name(tool)
        };
        let mut disabled = self.config.disabled.iter();
        let operation = disabled.find(|operation| operation.tool.as_ref().is_none_or(matches_tool));
        let cause = &operation.filter(|_| self.config.registry.get(tool).is_none())?.cause;
        self.errors.iter().find(|error| error.to_string() == *cause)
    }

    /// Reads the value of each of `totals`, and returns the remaining budget of `person`.
    fn read_usage(
        &self,
        person: &str,
        totals: &mut [TotalUsage],
        now: Timestamp,
    ) -> Result<i64, WorkspaceError> {
        let to_database_error = |error| WorkspaceError::Database(GOVERNANCE, error);
        let mut store = self.workspace.open_store_for_dry_run()?;
        let transaction = store.read().map_err(to_database_error)?;
        let mut rows = transaction.rows();
        rows.read_totals(totals, now).map_err(to_database_error)?;
        Ok(rows
            .get_usage_counters(person, now)
            .map_err(to_database_error)?
            .remaining_budget(&self.config.limits, now))
    }
}

impl Drop for DryRun {
    fn drop(&mut self) {
        self.config.connectors.values().for_each(|connector| connector.close());
    }
}

fn list_absent_facts(
    declaration: &Declaration,
    record: &Record,
    fact_snapshot: &FactSnapshot,
) -> Vec<AbsentFact> {
    let undeclared = record.facts.keys().filter(|name| !declaration.facts.contains_key(*name));
    let missing = declaration.facts.keys().filter(|name| !fact_snapshot.facts.contains_key(*name));
    let explain = |name: &String| {
        let cause = match (declaration.facts.get(name), record.facts.get(name)) {
            (None, _) => "it is not in [facts]".into(),
            (_, None) => "it has no value".into(),
            (Some(fact), Some(value)) if fact.values.is_empty() => {
                format!(
                    "{:.200} is not of the type {}",
                    value.to_string(),
                    to_plain_text(&json!(fact.kind))
                )
            }
            (Some(fact), Some(value)) => {
                format!("{:.200} is not one of {}", value.to_string(), json!(fact.values))
            }
        };
        AbsentFact { name: name.clone(), cause }
    };
    missing.chain(undeclared).map(explain).collect()
}

/// The lines of `text` from the 1-based `line` through the next one that ends with `;`.
fn extract_rule_lines(text: &str, line: usize) -> Vec<String> {
    let lines: Vec<_> = text.lines().skip(line.saturating_sub(1)).collect();
    let rule = lines.split_inclusive(|line| line.trim_end().ends_with(';')).next();
    rule.into_iter().flatten().map(|line| (*line).to_owned()).collect()
}
