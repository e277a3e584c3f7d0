//! Cedar policies, with the precedence that turns allow and deny into five outcomes.
//!
//! 1. Without a matching `permit`, the request is not permitted, whatever else matches.
//! 2. Otherwise the first matching `forbid` in the file decides.
//! 3. A matching denial overrides a `forbid` that requires a review.
//! 4. Any evaluation error denies. Cedar alone would skip the rule, even a `forbid`.

mod attributes;
mod clock;
mod decision_cache;
mod input;
mod input_value;
mod load;
mod parse_cache;
mod principal_usage;
mod references;
mod role_usage;
mod schema;
mod simple_command;
mod tokens;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use cedar_policy::{Authorizer, Decision, Entities, PolicyId, PolicySet, Request};

pub(super) use self::clock::PolicyTime;
pub(super) use self::input::PolicyRequest;
pub(super) use self::principal_usage::{PersonAttribute, PrincipalUsage};
pub(crate) use self::simple_command::quote_shell_word;
use self::values::InexactValue;
use super::signature::SignatureRequirement;
use super::{ConfirmationMethod, Declaration, Digest, OperationError, Verdict};

#[cfg(test)]
thread_local! {
    /// The number of `review` evaluations on this thread.
    pub(super) static REVIEW_EVALUATION_COUNT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
    /// The number of `propose` evaluations on this thread that missed the cache.
    static PROPOSAL_EVALUATION_COUNT: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// An operation's Cedar policy. Until [`Policy::compile`] succeeds, it denies everything.
pub(super) struct Policy {
    /// The hash of `text`.
    pub hash: Digest,
    text: String,
    rules_hash: OnceLock<Digest>,
    compiled: OnceLock<CompiledPolicy>,
}

/// A policy that has been parsed and validated.
struct CompiledPolicy {
    propose_rules: ActionRules,
    review_rules: ActionRules,
    /// What `review_rules` can observe of a candidate reviewer.
    reviewer_usage: PrincipalUsage,
    /// What `propose_rules` can observe of the approvers' roles.
    role_usage: role_usage::ApproverRoleUsage,
    /// The index in the file and the annotations of each `forbid`.
    forbid_rules: HashMap<PolicyId, (usize, Rule)>,
    argument_fields: Vec<schema::Field>,
    decision_cache: decision_cache::DecisionCache,
}

/// The rules whose scope includes one action.
struct ActionRules {
    permits: PolicySet,
    forbids: PolicySet,
    input_builder: input::InputBuilder,
}

/// The outcome that a `forbid` declares in its annotations, or one that the host gives.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub verdict: Verdict,
    pub reason: String,
    pub explanation: Option<String>,
    pub continuation: Option<String>,
    pub shows_facts: bool,
    /// How a reviewer confirms, if `verdict` requires an approval.
    pub confirmation: ConfirmationMethod,
    /// Which answers need a signature. For a decision, it covers every matching rule.
    pub signatures: SignatureRequirement,
    /// The rule's line in the policy file. `None` for an outcome that the host gives.
    pub line: Option<usize>,
}

impl Rule {
    pub fn from_host(verdict: Verdict, reason: &str) -> Self {
        let shows_facts = !matches!(verdict, Verdict::Denied | Verdict::Deferred);
        Self {
            verdict,
            reason: reason.to_owned(),
            explanation: None,
            continuation: None,
            shows_facts,
            confirmation: ConfirmationMethod::Code,
            signatures: SignatureRequirement::default(),
            line: None,
        }
    }

    pub fn deferred(reason: &str, continuation: &str) -> Self {
        Self {
            continuation: Some(continuation.to_owned()),
            ..Self::from_host(Verdict::Deferred, reason)
        }
    }

    /// The denial for the value `name`, which has no exact Cedar value.
    pub fn deny_inexact(reason: &str, name: &str) -> Self {
        let explanation = format!("`{name}` is out of range, or has too many digits.");
        Self { explanation: Some(explanation), ..Self::from_host(Verdict::Denied, reason) }
    }

    /// Whether the rule requires an approval that is confirmed with the code.
    pub fn requires_code(&self) -> bool {
        self.verdict.approval_kind().is_some() && self.confirmation == ConfirmationMethod::Code
    }

    /// Adds the signatures that each of `rules` requires.
    pub fn require_signatures_of<'a>(self, rules: impl Iterator<Item = &'a Self>) -> Self {
        let signatures = rules.fold(self.signatures, |all, rule| all.union(rule.signatures));
        Self { signatures, ..self }
    }

    /// Overrides `confirmation` with `Code` if `condition` is true.
    pub fn require_code_if(self, condition: bool) -> Self {
        if condition { Self { confirmation: ConfirmationMethod::Code, ..self } } else { self }
    }
}

impl Policy {
    pub fn new(text: &str) -> Self {
        Self {
            hash: Digest::from_parts(&[text.as_bytes()]),
            text: text.into(),
            rules_hash: OnceLock::new(),
            compiled: OnceLock::new(),
        }
    }

    /// Parses the policy, and validates it against the arguments and facts of `declaration`.
    pub fn compile(&self, declaration: &Declaration) -> Result<(), OperationError> {
        let compiled = CompiledPolicy::compile(&self.text, declaration)?;
        self.compiled.get_or_init(|| compiled);
        Ok(())
    }

    /// The rule that decides the proposal in `request`.
    pub fn decide(&self, request: &PolicyRequest<'_>) -> Rule {
        let evaluate = |policy: &CompiledPolicy| match policy.evaluate_proposal(request) {
            // Deny if a `review` rule reads an inexact value, since no reviewer would be eligible.
            Some(rule) if rule.verdict.approval_kind().is_some() => {
                policy.deny_inexact_value(&policy.review_rules, request).or(Some(rule))
            }
            rule => rule.or_else(|| policy.deny_inexact_value(&policy.propose_rules, request)),
        };
        (self.compiled.get().and_then(evaluate))
            .unwrap_or_else(|| Rule::from_host(Verdict::Denied, "POLICY_EVALUATION_ERROR"))
    }

    /// Whether `request.principal` may review the proposal.
    pub fn permits_review(&self, request: &PolicyRequest<'_>) -> bool {
        #[cfg(test)]
        REVIEW_EVALUATION_COUNT.with(|count| count.update(|count| count + 1));
        self.compiled.get().and_then(|policy| policy.evaluate_review(request)).unwrap_or(false)
    }

    /// The hash of the rules and their annotations. Comments and whitespace do not affect it.
    pub fn rules_hash(&self) -> Digest {
        *self.rules_hash.get_or_init(|| tokens::hash_tokens(&self.text))
    }

    /// Whether the text names an attribute that changes with time alone. It needs no compilation.
    pub fn mentions_time(&self) -> bool {
        tokens::contains_name(&self.text, &clock::TIME_ATTRIBUTES)
            || tokens::contains_name(&self.text, &["totals"])
    }

    /// Whether any rule has `@requires_signature`.
    pub fn has_signature_rules(&self) -> bool {
        let mut rules =
            self.compiled.get().into_iter().flat_map(|policy| policy.forbid_rules.values());
        rules.any(|(_, rule)| rule.signatures != SignatureRequirement::default())
    }

    /// Whether a `propose` rule can observe the time.
    pub fn decides_by_time(&self) -> bool {
        self.compiled.get().is_some_and(|policy| policy.propose_rules.reads_time())
    }

    /// Whether a `review` rule can observe the time, or a total over a sliding window.
    pub fn selects_reviewers_by_time(&self) -> bool {
        self.compiled.get().map(|policy| &policy.review_rules).is_some_and(|rules| {
            rules.reads_time()
                || rules.input_builder.references.includes_any_context_attribute(&["totals"])
        })
    }

    /// Whether a `propose` rule can observe `context.approvers`.
    pub fn counts_approvers(&self) -> bool {
        let rules = self.compiled.get().map(|policy| &policy.propose_rules);
        rules.is_some_and(|rules| rules.input_builder.references.includes_attribute("approvers"))
    }

    /// The roles that the rules look for in `context.approver_roles`. `None` if there are none, or
    /// if they are not all literals.
    pub fn tested_approver_roles(&self) -> Option<&BTreeSet<String>> {
        let usage = &self.compiled.get()?.role_usage;
        (!usage.has_other_use && !usage.literals.is_empty()).then_some(&usage.literals)
    }

    /// What the `review` rules can observe of a candidate reviewer.
    pub fn reviewer_usage(&self) -> Option<&PrincipalUsage> {
        self.compiled.get().map(|policy| &policy.reviewer_usage)
    }
}

impl CompiledPolicy {
    /// Returns `None` on an evaluation error.
    fn evaluate_review(&self, request: &PolicyRequest<'_>) -> Option<bool> {
        let rules = &self.review_rules;
        let input = rules.input_builder.select_input(request, &self.argument_fields)?;
        let input = rules.input_builder.convert_input(input)?;
        Some(rules.is_permitted(&input)? && self.list_matching_forbids(rules, &input)?.is_empty())
    }

    /// Returns `None` on an evaluation error.
    fn evaluate_proposal(&self, request: &PolicyRequest<'_>) -> Option<Rule> {
        let (builder, declaration) =
            (&self.propose_rules.input_builder, request.intent.declaration());
        let input = builder.select_input(request, &self.argument_fields)?;
        self.decision_cache.get_or_evaluate(input, &builder.references, |input| {
            self.find_deciding_rule(&builder.convert_input(input)?, declaration)
        })
    }

    fn find_deciding_rule(
        &self,
        input: &(Request, Entities),
        declaration: &Declaration,
    ) -> Option<Rule> {
        #[cfg(test)]
        PROPOSAL_EVALUATION_COUNT.with(|count| count.update(|count| count + 1));
        let (rules, reasons) = (&self.propose_rules, &declaration.reasons);
        if !rules.is_permitted(input)? {
            return Some(Rule::from_host(Verdict::Denied, &reasons.not_permitted));
        }
        let matching = self.list_matching_forbids(rules, input)?;
        let find_denial = || matching.iter().find(|rule| rule.verdict == Verdict::Denied);
        Some(match matching.first() {
            None => Rule::from_host(Verdict::Allowed, &reasons.allowed),
            Some(first) if first.verdict.approval_kind().is_some() => {
                let requires_code = matching.iter().any(|rule| rule.requires_code());
                let rule = (*find_denial().unwrap_or(first)).clone();
                rule.require_code_if(requires_code).require_signatures_of(matching.iter().copied())
            }
            Some(first) => (*first).clone().require_signatures_of(matching.iter().copied()),
        })
    }

    /// The denial for an argument or a fact that one of `rules` reads and that has no exact Cedar value.
    fn deny_inexact_value(&self, rules: &ActionRules, request: &PolicyRequest<'_>) -> Option<Rule> {
        let builder = &rules.input_builder;
        let (reason, InexactValue(path)) =
            match builder.convert_arguments(request, &self.argument_fields) {
                Err(argument) => (super::Decision::ARGUMENT_NOT_EXACT, argument),
                Ok(_) => ("FACT_NOT_EXACT", builder.convert_facts(request).err()?),
            };
        Some(Rule::deny_inexact(reason, &path))
    }

    /// The matching `forbid`s of `rules` in file order, or `None` on an evaluation error.
    fn list_matching_forbids(
        &self,
        rules: &ActionRules,
        (request, entities): &(Request, Entities),
    ) -> Option<Vec<&Rule>> {
        if rules.forbids.is_empty() {
            return Some(Vec::new());
        }
        let response = Authorizer::new().is_authorized(request, &rules.forbids, entities);
        if response.diagnostics().errors().next().is_some() {
            return None;
        }
        let ids = response.diagnostics().reason();
        let mut matching: Vec<_> =
            ids.map(|id| self.forbid_rules.get(id)).collect::<Option<_>>()?;
        matching.sort_by_key(|(index, _)| *index);
        Some(matching.into_iter().map(|(_, rule)| rule).collect())
    }
}

impl ActionRules {
    fn reads_time(&self) -> bool {
        self.input_builder.references.includes_any_context_attribute(&clock::TIME_ATTRIBUTES)
    }

    /// Whether a `permit` matches, or `None` on an evaluation error.
    fn is_permitted(&self, (request, entities): &(Request, Entities)) -> Option<bool> {
        let response = Authorizer::new().is_authorized(request, &self.permits, entities);
        let has_errors = response.diagnostics().errors().next().is_some();
        (!has_errors).then(|| response.decision() == Decision::Allow)
    }
}
