//! Compiles a policy. Anything that Cedar would accept with a warning, or ignore, is an error here.

use std::collections::HashMap;

use cedar_policy::{ActionConstraint, Effect, PolicySet, Schema, ValidationMode, Validator};
use miette::Diagnostic;
use serde_json::Value;

use super::attributes::AttributeChecker;
use super::decision_cache::DecisionCache;
use super::input::InputBuilder;
use super::parse_cache::{ParsedRule, parse_policy};
use super::role_usage::ApproverRoleUsage;
use super::{ActionRules, CompiledPolicy, PrincipalUsage, Rule, schema};
use crate::kernel::signature::SignatureRequirement;
use crate::kernel::{ConfirmationMethod, Declaration, OperationError, Verdict};

const ANNOTATIONS: [&str; 7] =
    ["outcome", "reason", "says", "continuation", "shows_facts", "confirm", "requires_signature"];

const DECIMAL_ADVICE: &str = "a `number` is a decimal and an `integer` is a Long: compare a decimal \
    as in `x.greaterThan(decimal(\"1000.00\"))`, and a Long as in `x > 1000`";

impl CompiledPolicy {
    /// Parses `text`, and validates it against the arguments and facts of `declaration`.
    pub fn compile(text: &str, declaration: &Declaration) -> Result<Self, OperationError> {
        let to_schema_error = |cause: &dyn std::fmt::Display| {
            OperationError::Declaration(format!(
                "its arguments and facts give no Cedar schema: {cause}"
            ))
        };
        let arguments = schema::Type::from_json_schema(&declaration.arguments.schema)
            .ok_or_else(|| to_schema_error(&"`arguments.schema` does not describe an object"))?;
        let schema_json = schema::generate_schema(declaration, &arguments);
        let schema::Type::Record(argument_fields) = arguments else {
            return Err(to_schema_error(&"`arguments.schema` does not describe an object"));
        };
        let schema = Schema::from_json_value(schema_json.clone())
            .map_err(|error| to_schema_error(&error))?;
        let parsed = parse_policy(text).map_err(|error| to_policy_error(text, &*error))?;
        let policy_set = &parsed.policy_set;
        let checker = AttributeChecker {
            cedar_schema: &schema_json,
            arguments: &declaration.arguments.schema,
        };

        let create_rules = |action| {
            ActionRules::new(action, declaration)
                .ok_or_else(|| to_schema_error(&"invalid type name"))
        };
        let mut policy = Self {
            propose_rules: create_rules("propose")?,
            review_rules: create_rules("review")?,
            reviewer_usage: PrincipalUsage::default(),
            role_usage: ApproverRoleUsage::default(),
            forbid_rules: HashMap::new(),
            argument_fields,
            decision_cache: DecisionCache::default(),
        };
        for ParsedRule { index, rule, json } in &parsed.rules {
            let line = text.find(&rule.to_string()).map(|offset| get_line_number(text, offset));
            policy.add_rule((rule, json), *index, line, &checker).map_err(|message| {
                let message = format!("rule {} {message}", index.saturating_add(1));
                OperationError::Policy { line, message }
            })?;
        }
        if policy_set.templates().next().is_some() {
            return Err(OperationError::Policy {
                line: None,
                message: "templates are not supported; name the principal or resource".into(),
            });
        }
        let result = Validator::new(schema).validate(policy_set, ValidationMode::Strict);
        let errors = result.validation_errors().map(|error| to_policy_error(text, error));
        let warnings = result.validation_warnings().map(|warning| to_policy_error(text, warning));
        let get_line = |error: &OperationError| {
            if let OperationError::Policy { line, .. } = error { *line } else { None }
        };
        errors
            .min_by_key(get_line)
            .or_else(|| warnings.min_by_key(get_line))
            .map_or(Ok(policy), Err)
    }

    /// Checks `rule` and adds it to the rules of each action in its scope. The error message
    /// continues "rule N …".
    fn add_rule(
        &mut self,
        (rule, rule_json): (&cedar_policy::Policy, &Result<Value, String>),
        index: usize,
        line: Option<usize>,
        checker: &AttributeChecker<'_>,
    ) -> Result<(), String> {
        let is_forbid = rule.effect() == Effect::Forbid;
        if let Some((unknown, _)) =
            rule.annotations().find(|(name, _)| !is_forbid || !ANNOTATIONS.contains(name))
        {
            return Err(format!(
                "has the annotation `@{unknown}`; a `permit` takes none, and a `forbid` takes @{}",
                ANNOTATIONS.join(", @")
            ));
        }
        let rule_json = rule_json.as_ref()?;
        checker.check_expression(rule_json)?;
        if is_forbid {
            let outcome = Rule { line, ..parse_annotations(rule)? };
            self.forbid_rules.insert(rule.id().clone(), (index, outcome));
        }
        let is_for_proposals = self.propose_rules.add_if_in_scope(rule, rule_json)?;
        let misplaced = ["confirm", "requires_signature"]
            .into_iter()
            .find(|name| rule.annotation(name).is_some());
        if let Some(name) = misplaced.filter(|_| !is_for_proposals) {
            return Err(format!(
                "has a `@{name}`, but does not apply to `Action::\"propose\"`; write it on the `forbid` that requires the approval"
            ));
        }
        if is_for_proposals {
            self.role_usage.collect(rule_json);
        } else if ApproverRoleUsage::is_used_in(rule_json) {
            return Err(
                "reads `context.approver_roles`, which is always empty for `Action::\"review\"`; test it in the `forbid` that requires the approval".into(),
            );
        }
        if self.review_rules.add_if_in_scope(rule, rule_json)? {
            self.reviewer_usage.collect(rule_json);
        }
        Ok(())
    }
}

impl ActionRules {
    fn new(action_name: &str, declaration: &Declaration) -> Option<Self> {
        let input_builder = InputBuilder::new(action_name, schema::list_fact_fields(declaration))?;
        Some(Self { permits: PolicySet::new(), forbids: PolicySet::new(), input_builder })
    }

    /// Returns whether `rule` was added. Cedar never evaluates the conditions of a rule whose scope
    /// excludes the action, so omitting such a rule hides no error.
    fn add_if_in_scope(
        &mut self,
        rule: &cedar_policy::Policy,
        rule_json: &Value,
    ) -> Result<bool, String> {
        let is_in_scope = match rule.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(action) => action == self.input_builder.action,
            ActionConstraint::In(actions) => actions.contains(&self.input_builder.action),
        };
        if is_in_scope {
            self.input_builder.references.add_rule(rule_json);
            let is_forbid = rule.effect() == Effect::Forbid;
            let policy_set = if is_forbid { &mut self.forbids } else { &mut self.permits };
            policy_set.add(rule.clone()).map_err(|error| error.to_string())?;
        }
        Ok(is_in_scope)
    }
}

/// The outcome that the annotations of the `forbid` `rule` declare.
fn parse_annotations(rule: &cedar_policy::Policy) -> Result<Rule, String> {
    let require_annotation = |name: &str| {
        rule.annotation(name)
            .filter(|value| !value.is_empty())
            .ok_or_else(|| format!("needs `@{name}(\"…\")`"))
    };
    let verdict = match require_annotation("outcome")? {
        "Denied" => Verdict::Denied,
        "Deferred" => Verdict::Deferred,
        "AcknowledgmentRequired" => Verdict::AcknowledgmentRequired,
        "EscalationRecommended" => Verdict::EscalationRecommended,
        other => {
            return Err(format!(
                "has the outcome `{other}`; use Denied, Deferred, AcknowledgmentRequired or EscalationRecommended"
            ));
        }
    };
    let mut outcome = Rule::from_host(verdict, require_annotation("reason")?);
    outcome.explanation = Some(require_annotation("says")?.to_owned());
    match rule.annotation("shows_facts") {
        None => {}
        Some("") => outcome.shows_facts = true,
        Some(_) => {
            return Err("gives `@shows_facts` a value; write it bare, or leave it out".into());
        }
    }
    if verdict == Verdict::Deferred {
        outcome.continuation = Some(require_annotation("continuation")?.to_owned());
    } else if rule.annotation("continuation").is_some() {
        return Err("has a `@continuation`, which only a Deferred rule takes".into());
    }
    outcome.confirmation = parse_confirmation(rule, verdict)?;
    outcome.signatures = match (rule.annotation("requires_signature"), verdict.approval_kind()) {
        (None, _) => SignatureRequirement::default(),
        (Some(""), Some(kind)) => SignatureRequirement::from_kind(kind),
        (Some(_), _) => {
            return Err("has a `@requires_signature` with a value, or on a rule that requires no approval; write it bare, on an AcknowledgmentRequired or EscalationRecommended rule".into());
        }
    };
    Ok(outcome)
}

/// Parses the `@confirm` annotation of the `forbid` `rule`, whose outcome is `verdict`.
fn parse_confirmation(
    rule: &cedar_policy::Policy,
    verdict: Verdict,
) -> Result<ConfirmationMethod, String> {
    match rule.annotation("confirm") {
        Some(_) if verdict.approval_kind().is_none() => Err(format!(
            "has a `@confirm`, but its outcome is {verdict:?}; write it on an AcknowledgmentRequired or EscalationRecommended rule"
        )),
        None | Some("code") => Ok(ConfirmationMethod::Code),
        Some("key") => Ok(ConfirmationMethod::Key),
        Some(other) => Err(format!(
            "gives `@confirm` the value {other:?}; write `@confirm(\"key\")` for `a` and Enter, or `@confirm(\"code\")` for the code"
        )),
    }
}

fn to_policy_error(text: &str, diagnostic: &dyn Diagnostic) -> OperationError {
    let label = diagnostic.labels().and_then(|mut labels| labels.next());
    let advice = diagnostic
        .help()
        .map(|help| help.to_string())
        .or_else(|| Some(label.as_ref()?.label()?.to_owned()));
    let message =
        advice.map_or_else(|| diagnostic.to_string(), |advice| format!("{diagnostic}; {advice}"));
    let is_decimal_misused = message.contains("decimal") && message.contains("Long");
    let message = if is_decimal_misused { format!("{message}; {DECIMAL_ADVICE}") } else { message };
    OperationError::Policy {
        line: label.map(|label| get_line_number(text, label.offset())),
        message,
    }
}

fn get_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
