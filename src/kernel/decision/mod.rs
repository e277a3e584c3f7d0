//! Decides a request: checks its delegation chain, invalidates stale answers, evaluates policy, and
//! applies the built-in rules.

mod answers;
mod dry_run;
mod eligibility;
mod progress;
mod quorum;
mod record;
mod signatures;

use std::sync::Arc;

pub use self::answers::ApprovalState;
use self::answers::{describe_stale_answer, partition_answers};
pub use self::dry_run::{DryRunResult, decide_dry_run};
pub use self::eligibility::may_review;
pub use self::progress::{ApprovalProgress, count_approvals};
pub use self::quorum::{Approver, NeededApprovals, list_approvers, should_offer_review};
pub use self::record::{Decision, DecisionBasis, Verdict};
use super::baseline::{Baseline, Comparison, ReviewCause};
use super::challenge::compute_subject_digest;
use super::delegation::{self, DelegationExpiry};
use super::policy::{PolicyRequest, PolicyTime, Rule};
use super::principal::DelegationChain;
use super::request::EvaluatedTexts;
use super::signature::SignatureRequirement;
use super::totals::deny_inexact_total;
use super::write_rules::{WriteContext, WriteRules};
use super::{
    Answer, Change, ConfirmationMethod, DecisionId, Digest, Directory, ExternalReason,
    FactSnapshot, IdGenerator, Intent, Keyring, Lookup, Record, Request, RequestId, StaleAnswer,
    StaleCause, TextState, Timestamp, TotalUsage,
};

/// The inputs of a decision other than the request and its intent.
pub struct DecisionContext<'a> {
    /// The current principals.
    pub directory: &'a Directory,
    /// The keys that verify the MACs of answers.
    pub keys: &'a Keyring,
    /// The result of the fact read for this decision.
    pub lookup: &'a Lookup,
    /// The remaining hourly budget of the person's agents.
    pub budget: i64,
    /// The operation's running totals, including this request.
    pub totals: &'a [TotalUsage],
    /// Whether the resource has an execution whose outcome is unknown.
    pub has_unsettled_execution: bool,
    /// The inputs of the built-in rules for writes.
    pub write: WriteContext,
    /// The time of the decision.
    pub now: Timestamp,
}

impl DecisionContext<'_> {
    fn found_record(&self) -> Option<&Record> {
        if let Lookup::Found(record) = self.lookup { Some(record) } else { None }
    }
}

/// The result of [`decide`], for [`Request::apply_evaluation`] to apply.
#[must_use]
pub struct Evaluation {
    pub(super) decision: Decision,
    pub(super) basis: DecisionBasis,
    pub(super) explanation: Option<String>,
    pub(super) fact_snapshot: Option<FactSnapshot>,
    pub(super) totals: Vec<TotalUsage>,
    pub(super) subject: Option<Digest>,
    pub(super) stale: Vec<StaleAnswer>,
    pub(super) permit: Option<Permit>,
    /// The request's baseline after this decision.
    pub(super) baseline: Baseline,
    pub(super) changes_since_proposal: Vec<Change>,
    pub(super) review_cause: Option<ReviewCause>,
    /// The caller's own earlier request that this one waits behind.
    pub(super) waits_for: Option<RequestId>,
    /// `None` unless the operation reads the resource's text.
    pub(super) texts: Option<EvaluatedTexts>,
    confirmation: ConfirmationMethod,
    signatures: SignatureRequirement,
}

impl Evaluation {
    /// The decision record.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// How a reviewer confirms a challenge that is issued on this evaluation.
    pub fn confirmation(&self) -> ConfirmationMethod {
        self.confirmation
    }

    /// Whether the answer that it asks for needs a signature.
    pub fn requires_signature(&self) -> bool {
        self.signatures.applies_to(self.decision.verdict)
    }

    /// The totals that the decision used.
    pub fn totals(&self) -> &[TotalUsage] {
        &self.totals
    }

    /// Whether the evaluation found a stale answer.
    pub fn has_stale_answers(&self) -> bool {
        !self.stale.is_empty()
    }

    /// The facts that the decision used, unless policy hides them.
    pub fn fact_snapshot(&self) -> Option<&FactSnapshot> {
        self.fact_snapshot.as_ref()
    }
}

/// Proof that a decision has just allowed one request. [`Grant::issue`](super::Grant::issue)
/// consumes it.
#[must_use]
pub struct Permit {
    pub(super) request: RequestId,
    pub(super) decision: DecisionId,
    pub(super) person: String,
    pub(super) intent: Arc<Intent>,
    pub(super) fact_snapshot: Option<FactSnapshot>,
    pub(super) now: Timestamp,
    pub(super) delegation_expiry: Option<Timestamp>,
}

/// Decides `request` on the facts in `context`. The same inputs always give the same verdict.
pub fn decide(
    request: &Request,
    intent: &Arc<Intent>,
    context: &DecisionContext<'_>,
    ids: &mut IdGenerator,
) -> Evaluation {
    let (operation, declared) = (intent.operation(), intent.declaration());
    let fact_snapshot =
        context.found_record().map(|record| FactSnapshot::from_record(record, &declared.facts));
    let chain = context.directory.resolve_request_chain(request);
    let delegation = check_delegation(chain.as_ref(), intent, context);
    let (mut valid_answers, mut stale) =
        partition_answers(request, intent, fact_snapshot.as_ref(), context);
    let write_rules = declared.writes.then(|| WriteRules {
        declared,
        context: context.write,
        lookup: context.lookup,
        comparison: request.baseline().compare(context.lookup),
        recorded_cause: request.review_cause(),
    });

    let evaluate = |valid_answers: &[&Answer]| match &delegation {
        Ok((chain, _)) => {
            let (rule, parents) = evaluate_policy(
                intent,
                chain,
                fact_snapshot.as_ref(),
                &ApprovalState::from_answers(request, valid_answers, context.directory),
                context,
            );
            match &write_rules {
                Some(write_rules) => {
                    let signatures = rule.signatures;
                    (
                        Rule { signatures, ..write_rules.apply(rule, !valid_answers.is_empty()) },
                        parents,
                    )
                }
                None => (rule, parents),
            }
        }
        Err(reason) => (Rule::from_host(Verdict::Denied, reason), Vec::new()),
    };
    if operation.policy.has_signature_rules() {
        let find_requirement = |answers: &[&Answer]| evaluate(answers).0.signatures;
        let unsigned =
            signatures::remove_unsigned(&mut valid_answers, context.directory, find_requirement);
        stale.extend(unsigned.into_iter().map(|answer| (answer, StaleCause::Ineligible)));
    }
    let (mut rule, mut parents) = evaluate(&valid_answers);
    while rule.verdict == Verdict::Allowed
        && let Some(last) = valid_answers.pop_if(|last| context.now >= last.challenge.expires)
    {
        stale.push((last, StaleCause::Expired));
        (rule, parents) = evaluate(&valid_answers);
    }

    let mut record_decision = |rule: &Rule| Decision {
        id: ids.random_id(DecisionId),
        verdict: rule.verdict,
        reason: rule.reason.clone(),
        external: ExternalReason::for_decision(declared, rule.verdict, &rule.reason),
        continuation: rule.continuation.clone(),
        shows_facts: rule.shows_facts,
        needed: Vec::new(),
    };
    let parents = parents.iter().map(&mut record_decision).collect();
    let mut decision = record_decision(&rule);
    if let (Verdict::EscalationRecommended, Some(chain)) = (rule.verdict, &chain) {
        let approvals = ApprovalState::from_answers(request, &valid_answers, context.directory);
        decision.needed =
            list_needed_approvals(intent, chain, fact_snapshot.as_ref(), &approvals, context);
    }
    let basis = DecisionBasis {
        policy_id: declared.policy.id.clone(),
        policy_version: declared.policy.version.clone(),
        policy_hash: operation.policy.hash,
        digest: intent.digest(),
        version: fact_snapshot.as_ref().map(|snapshot| snapshot.version.clone()),
        facts: fact_snapshot
            .as_ref()
            .map(|snapshot| context.keys.fingerprint("facts", &[&snapshot.facts_digest().0])),
        chain: chain.as_ref().map_or_default(DelegationChain::list_principal_ids),
        parents,
        answers: valid_answers.iter().map(|answer| answer.challenge.id).collect(),
    };
    let permit = delegation.ok().filter(|_| rule.verdict == Verdict::Allowed).map(
        |(_, DelegationExpiry(delegation_expiry))| Permit {
            request: request.id,
            decision: decision.id,
            person: request.actor.person.clone(),
            intent: intent.clone(),
            fact_snapshot: fact_snapshot.clone(),
            now: context.now,
            delegation_expiry,
        },
    );
    let subject = rule
        .verdict
        .approval_kind()
        .map(|_| compute_subject_digest(intent, fact_snapshot.as_ref()));
    let comparison = write_rules.as_ref().map(|rules| rules.comparison);
    let baseline = match (comparison, request.baseline()) {
        (Some(Comparison::NoFacts), Baseline::Unset) => Baseline::Unavailable,
        (Some(Comparison::First | Comparison::NoBaseline), _) => {
            Baseline::from_snapshot(fact_snapshot.as_ref(), rule.shows_facts)
        }
        (_, baseline) => baseline.clone(),
    };
    let changes_since_proposal = if comparison == Some(Comparison::Changed) && rule.shows_facts {
        baseline.list_changes(fact_snapshot.as_ref(), &declared.version_prefix)
    } else {
        Vec::new()
    };
    let texts = declared.reads_text().then(|| EvaluatedTexts {
        current: TextState::from_snapshot(fact_snapshot.as_ref()).filter(|_| rule.shows_facts),
        when_proposed: baseline.text().filter(|_| !changes_since_proposal.is_empty()),
        read: context.found_record().and_then(|record| record.text.clone()),
    });
    // `Changed` is not recorded, because each decision compares the versions again.
    let review_cause = write_rules
        .and_then(|rules| rules.review_cause())
        .filter(|cause| *cause != ReviewCause::Changed);
    let blocker = context.write.blocker.filter(|_| rule.reason == Decision::BLOCKED);
    let waits_for = blocker.and_then(|blocker| blocker.own_request);
    let fact_snapshot = fact_snapshot.filter(|_| rule.shows_facts);
    let stale = stale
        .into_iter()
        .map(|(answer, cause)| describe_stale_answer(answer, cause, intent, fact_snapshot.as_ref()))
        .collect();
    // Hide the explanation if the external reason code masks the internal one, which it would
    // reveal.
    let explanation = rule
        .explanation
        .filter(|_| rule.shows_facts || decision.external.code() == decision.reason);
    Evaluation {
        decision,
        basis,
        explanation,
        fact_snapshot,
        totals: context.totals.to_vec(),
        subject,
        stale,
        permit,
        baseline,
        changes_since_proposal,
        review_cause,
        waits_for,
        texts,
        confirmation: rule.confirmation,
        signatures: rule.signatures,
    }
}

/// Lists the alternative additions to `approvals` with which policy would stop escalating.
fn list_needed_approvals(
    intent: &Intent,
    chain: &DelegationChain<'_>,
    fact_snapshot: Option<&FactSnapshot>,
    approvals: &ApprovalState,
    context: &DecisionContext<'_>,
) -> Vec<NeededApprovals> {
    quorum::find_needed_approvals(intent, approvals, |approvals| {
        let (rule, _) = evaluate_policy(intent, chain, fact_snapshot, approvals, context);
        matches!(rule.verdict, Verdict::Allowed | Verdict::Deferred)
    })
}

/// Returns `chain` and its expiry if the chain covers `intent`, or else the internal reason code
/// for the denial.
fn check_delegation<'a>(
    chain: Option<&'a DelegationChain<'a>>,
    intent: &Intent,
    context: &DecisionContext<'_>,
) -> Result<(&'a DelegationChain<'a>, DelegationExpiry), &'static str> {
    let chain = chain.ok_or("PRINCIPAL_UNKNOWN")?;
    Ok((chain, delegation::check_chain(chain, intent, context.now)?))
}

/// Evaluates policy for the caller and for each of its parent agents. Returns the deciding rule,
/// and the rule for each parent agent.
fn evaluate_policy(
    intent: &Intent,
    chain: &DelegationChain<'_>,
    fact_snapshot: Option<&FactSnapshot>,
    approvals: &ApprovalState,
    context: &DecisionContext<'_>,
) -> (Rule, Vec<Rule>) {
    let ApprovalState { acknowledged, approver_count, ref approver_roles, edited } = *approvals;
    let declared = intent.declaration();
    if *context.lookup == Lookup::Unavailable {
        let reason = declared.reasons.unavailable.as_deref().unwrap_or("CONTEXT_UNAVAILABLE");
        return (Rule::deferred(reason, Decision::AWAIT_CONNECTOR), Vec::new());
    }
    if let Lookup::Refused(reason) = context.lookup {
        return (Rule::from_host(Verdict::Denied, reason), Vec::new());
    }
    if let Some(denial) = deny_inexact_total(declared, context.totals) {
        return (denial, Vec::new());
    }
    let budget = (!chain.agents.is_empty() && declared.writes).then_some(context.budget);
    let evaluate_for_agent = |agent| {
        intent.operation().policy.decide(&PolicyRequest {
            principal: chain.person,
            requester: chain.person,
            agent,
            intent,
            fact_snapshot,
            budget,
            totals: context.totals,
            acknowledged,
            approver_count,
            approver_roles,
            time: PolicyTime::new(context.now, context.directory),
        })
    };
    // A sub-agent is allowed only what every one of its parent agents would be allowed.
    let parent_agents =
        chain.agents.split_last().map_or(&[][..], |(_, parent_agents)| parent_agents);
    let parents: Vec<Rule> =
        parent_agents.iter().map(|agent| evaluate_for_agent(Some(*agent))).collect();
    let caller_rule = evaluate_for_agent(chain.agents.last().copied());
    let iter_rules = || parents.iter().chain([&caller_rule]);
    let requires_code =
        intent.warning_count() > 0 || edited || iter_rules().any(Rule::requires_code);
    let signatures =
        iter_rules().fold(caller_rule.signatures, |all, rule| all.union(rule.signatures));
    // A denial takes precedence over every other verdict, and a parent's rule over the caller's.
    let parent_rule = parents.iter().find(|rule| rule.verdict == Verdict::Denied).or_else(|| {
        let is_caller_denied = caller_rule.verdict == Verdict::Denied;
        parents.iter().find(|rule| rule.verdict != Verdict::Allowed && !is_caller_denied)
    });
    let rule = Rule { signatures, ..parent_rule.cloned().unwrap_or(caller_rule) }
        .require_code_if(requires_code);

    let with_facts = |rule| Rule { shows_facts: true, ..rule };
    let rule = match rule.verdict {
        Verdict::Denied | Verdict::Deferred => rule,
        _ if budget == Some(0) => with_facts(Rule::from_host(Verdict::Denied, Decision::NO_BUDGET)),
        Verdict::Allowed if edited && !acknowledged => {
            let reason = declared.reasons.confirm.as_deref().unwrap_or("CONFIRMATION_REQUIRED");
            let explanation = Some(match chain.has_representatives() {
                true => "This request was edited. Confirm the new text before it runs.".into(),
                false => "You edited this request. Confirm the new text before it runs.".into(),
            });
            with_facts(Rule {
                explanation,
                ..Rule::from_host(Verdict::AcknowledgmentRequired, reason)
            })
        }
        Verdict::Allowed if context.has_unsettled_execution && declared.writes => {
            with_facts(Rule::deferred("EARLIER_OUTCOME_UNKNOWN", Decision::AWAIT_SETTLEMENT))
        }
        _ => rule,
    };
    (rule, parents)
}

impl DelegationChain<'_> {
    fn list_principal_ids(&self) -> Vec<String> {
        [self.person.0]
            .into_iter()
            .chain(self.agents.iter().map(|(id, _)| *id))
            .map(str::to_owned)
            .collect()
    }
}
