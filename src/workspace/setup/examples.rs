//! Runs a policy's examples: test cases with a caller, facts, arguments and an expected outcome.

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::totals::{assume_totals, check_total_names, list_totals};
use crate::gateway::Config;
use crate::kernel::{
    ApprovalState, AssumedTotals, Channel, ConfirmationMethod, Decimal, DecisionContext,
    Declaration, Directory, Lookup, Operation, Proposal, Record, Timestamp, decide_dry_run,
};
use crate::workspace::config::{self, ConfigError, Files};
use crate::workspace::error::format_expected_names;
use crate::workspace::policies;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExamplesFile {
    #[serde(default)]
    defaults: Example,
    example: Vec<Spanned<Example>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Example {
    name: Option<String>,
    /// Needed only where several operations share the policy.
    tool: Option<String>,
    #[serde(rename = "as")]
    caller: Option<String>,
    arguments: Map<String, Value>,
    found: Option<bool>,
    version: Option<String>,
    facts: Map<String, Value>,
    /// The names of facts to remove from the defaults.
    without: Vec<String>,
    budget: Option<i64>,
    /// The totals before this request. The default is zero.
    totals: AssumedTotals,
    acknowledged: Option<bool>,
    approvers: Option<usize>,
    approver_roles: Option<Vec<String>>,
    /// A TOML date and time, or a string with one.
    now: Option<toml::Value>,
    outcome: Option<ExpectedOutcome>,
    reason: Option<String>,
    /// The expected confirmation method. If it is `None`, the method is not checked.
    confirm: Option<ConfirmationMethod>,
}

/// The result of an example's proposal.
struct ActualResult {
    outcome: String,
    reason: String,
    confirmation: Option<ConfirmationMethod>,
    /// A suffix for error messages, which names the deciding rule or the rejection.
    source: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum ExpectedOutcome {
    Allowed,
    Denied,
    Deferred,
    AcknowledgmentRequired,
    EscalationRecommended,
    /// The arguments do not pass validation.
    Rejected,
}

/// Runs one file's examples against the operations that use its policy. Returns each one's result.
pub(super) fn run_examples(
    files: &Files,
    file: &str,
    operations: &[&Declaration],
    config: &Config,
) -> Result<Vec<Result<(), ConfigError>>, ConfigError> {
    let (ExamplesFile { defaults, example }, text) =
        (config::parse(files, file)?, config::get_text(files, file)?);
    let run = |example: Spanned<Example>| {
        let (offset, example) =
            (example.span().start, example.into_inner().with_defaults(&defaults));
        example.run(operations, config).map_err(|error| {
            let name =
                example.name.as_ref().map_or("this example".into(), |name| format!("\"{name}\""));
            ConfigError::at_offset(file, text, Some(offset), &format!("{name} {error}"))
        })
    };
    Ok(example.into_iter().map(run).collect())
}

/// The caller of an example without `as`: the first agent by name, or else the first person.
pub(super) fn find_default_caller(directory: &Directory) -> Option<&String> {
    directory.agents.keys().chain(directory.people.keys()).next()
}

fn merge_objects(base: &mut Map<String, Value>, overrides: Map<String, Value>) {
    for (name, value) in overrides {
        match (base.entry(name).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(overrides)) => merge_objects(base, overrides),
            (slot, value) => *slot = value,
        }
    }
}

impl Example {
    fn with_defaults(self, defaults: &Self) -> Self {
        let mut merged = defaults.clone();
        merge_objects(&mut merged.arguments, self.arguments);
        merge_objects(&mut merged.facts, self.facts);
        merged.totals.0.extend(self.totals.0);
        merged.without.extend(self.without);
        let outcome = self.outcome.or(merged.outcome);
        let requires_approval = matches!(
            outcome,
            Some(ExpectedOutcome::AcknowledgmentRequired | ExpectedOutcome::EscalationRecommended)
        );
        Self {
            name: self.name,
            tool: self.tool.or(merged.tool),
            caller: self.caller.or(merged.caller),
            found: self.found.or(merged.found),
            version: self.version.or(merged.version),
            budget: self.budget.or(merged.budget),
            acknowledged: self.acknowledged.or(merged.acknowledged),
            approvers: self.approvers.or(merged.approvers),
            approver_roles: self.approver_roles.or(merged.approver_roles),
            now: self.now.or(merged.now),
            outcome,
            confirm: self.confirm.or(merged.confirm.filter(|_| requires_approval)),
            reason: self.reason.or(merged.reason),
            ..merged
        }
    }

    fn run(&self, operations: &[&Declaration], config: &Config) -> Result<(), String> {
        let (Some(outcome), Some(reason)) = (self.outcome, &self.reason) else {
            return Err("expects nothing; give it an `outcome` and a `reason`".into());
        };
        let ActualResult { outcome: actual, reason: actual_reason, confirmation, source } =
            self.decide(self.select_operation(operations)?, config)?;
        if actual != format!("{outcome:?}") || actual_reason != *reason {
            return Err(format!(
                "expects {outcome:?} {reason}, but gets {actual} {actual_reason}{source}; correct the policy or the example"
            ));
        }
        match (self.confirm, confirmation) {
            (Some(_), None) => {
                Err(format!("has a `confirm`, but {actual} requires no approval; remove it"))
            }
            (Some(expected), Some(actual)) if expected != actual => Err(format!(
                "expects confirm = {:?}, but gets {:?}{source}; the method is \"key\" only if the arguments have no warning, and every matching rule that requires an approval has `@confirm(\"key\")`",
                expected.name(),
                actual.name()
            )),
            _ => Ok(()),
        }
    }

    fn select_operation<'a>(
        &self,
        operations: &[&'a Declaration],
    ) -> Result<&'a Declaration, String> {
        let known =
            || format_expected_names(operations.iter().map(|declaration| &declaration.tool));
        match (&self.tool, operations) {
            (None, [only]) => Ok(only),
            (None, _) => Err(format!("needs a `tool`, {}", known())),
            (Some(tool), _) => {
                let named = operations.iter().find(|declaration| declaration.tool == *tool);
                named.copied().ok_or_else(|| format!("has the unknown tool `{tool}`, {}", known()))
            }
        }
    }

    fn build_lookup(&self, declaration: &Declaration) -> Result<Lookup, String> {
        let mut named = self.facts.keys().chain(&self.without);
        if let Some(name) = named.find(|name| !declaration.facts.contains_key(*name)) {
            return Err(format!(
                "has the unknown fact `{name}`, {}",
                format_expected_names(declaration.facts.keys())
            ));
        }
        let mut facts = self.facts.clone();
        facts.retain(|name, _| !self.without.contains(name));
        let version = self.version.clone().unwrap_or_else(|| "1".into());
        let record = Record { version, facts, ..Record::default() };
        Ok(if self.found == Some(false) { Lookup::NotFound } else { Lookup::Found(record) })
    }

    fn resolve_time(&self, operation: &Operation, config: &Config) -> Result<Timestamp, String> {
        let text = match &self.now {
            Some(toml::Value::String(text)) => text.clone(),
            Some(toml::Value::Datetime(datetime)) => datetime.to_string(),
            Some(other) => other.to_string(),
            None if operation.decides_by_time() => {
                return Err("needs `now`, because the policy reads the time; write `now = 2030-01-15T09:00:00`, here or under `[defaults]`".into());
            }
            None => return Ok(jiff::Timestamp::now().into()),
        };
        let time = config.directory.time_zone.parse_time(&text);
        time.map_err(|error| format!("has an invalid `now`: {error}"))
    }

    fn decide(&self, declaration: &Declaration, config: &Config) -> Result<ActualResult, String> {
        let directory = &config.directory;
        let caller = (self.caller.as_ref().or_else(|| find_default_caller(directory)))
            .ok_or("needs `as`, its caller")?;
        let actor = directory.resolve_actor(caller, Channel::Library).ok_or_else(|| {
            let known =
                format_expected_names(directory.people.keys().chain(directory.agents.keys()));
            format!("has the unknown caller `{caller}`, {known}")
        })?;
        let lookup = self.build_lookup(declaration)?;
        check_total_names(&self.totals, declaration.totals.keys().collect())?;
        let proposal = Proposal::new(&declaration.tool, self.arguments.clone().into());
        let intent = match config.registry.validate(&proposal) {
            Ok(intent) => intent,
            Err(rejection) => {
                return Ok(ActualResult {
                    outcome: "Rejected".into(),
                    reason: rejection.reason,
                    confirmation: None,
                    source: format!(" ({})", rejection.message),
                });
            }
        };
        let approvals = ApprovalState::from_assumptions(
            self.acknowledged.unwrap_or_default(),
            self.approvers,
            self.approver_roles.as_deref().unwrap_or_default(),
        )
        .ok_or("has `approver_roles` and `approvers = 0`; change one")?;
        let mut totals = list_totals(config, &actor, &intent);
        totals.iter_mut().for_each(|total| total.set_prior(Some(Decimal::ZERO)));
        assume_totals(&mut totals, &self.totals);
        let context = DecisionContext {
            directory,
            keys: &config.keys,
            lookup: &lookup,
            budget: self.budget.unwrap_or(config.limits.ai_mutations_per_hour),
            totals: &totals,
            has_unsettled_execution: false,
            write: Default::default(),
            now: self.resolve_time(intent.operation(), config)?,
        };
        let decision = decide_dry_run(&actor, &intent, &approvals, &context);
        let rule = decision
            .line
            .map(|line| format!(" from {}, line {line}", policies::describe_source(declaration)));
        Ok(ActualResult {
            outcome: format!("{:?}", decision.verdict),
            reason: decision.reason,
            confirmation: decision.confirmation,
            source: rule.unwrap_or_default(),
        })
    }
}
