//! Creation of a request from a proposal, and the keys that detect duplicates.

use super::{Action, Attempts, Request, State};
use crate::kernel::{
    Actor, Blinding, CorrelationId, Digest, Event, Fingerprint, Intent, Keyring, Proposal,
    Rejection, RequestId, Salt, Timestamp, WorkerId,
};

/// Once a request lists this many receipts, the receipts of further duplicates are not listed in
/// it.
const MAX_LISTED_RECEIPTS: usize = 32;

/// The fields of a new request that the gateway supplies.
#[derive(Clone, Debug)]
pub struct NewRequest {
    /// The id of the request.
    pub id: RequestId,
    /// The principal that makes the request.
    pub actor: Actor,
    /// The tenant of the actor's person.
    pub tenant: String,
    /// The arrival time.
    pub now: Timestamp,
    /// When the request expires if it is still waiting.
    pub deadline: Timestamp,
    /// The worker that initially owns the request.
    pub worker: WorkerId,
    /// The secret of the request's commitments.
    pub salt: Salt,
}

impl Request {
    /// Creates the request for a valid proposal. For an edit, `replaces` is the original request,
    /// whose answers are not inherited.
    pub fn accept(
        new_request: NewRequest,
        proposal: &Proposal,
        intent: &Intent,
        replaces: Option<&Self>,
        keys: &Keyring,
    ) -> Self {
        let (declared, content) = (intent.declaration(), intent.content());
        let action = Action {
            tool: declared.tool.clone(),
            connector: declared.connector.clone(),
            writes: declared.writes,
            canonicalization: content.canonicalization.clone(),
            digest: intent.digest(),
            resource: super::resource::fingerprint_resource(intent, keys),
            warning_count: intent.warning_count(),
            normalized: intent.normalized(),
            is_caller_executed: declared.is_caller_executed(),
        };
        let mut request = Self::new(new_request, proposal, Some(intent.content_hash()), keys);
        if let Some(original) = replaces {
            (request.replaces, request.correlation, request.goal) =
                (Some(original.id), original.correlation, original.goal);
            // The edit inherits the baseline, the execution ids and the origin process.
            (request.baseline, request.review_cause) =
                (original.baseline.clone(), original.review_cause);
            request.attempts =
                Attempts { count_before_restore: 0, totals: None, ..original.attempts.clone() };
            request.origin_worker = original.origin_worker;
            request.texts = original.texts.as_ref().map(|_| Box::default());
        }
        request.events.push(Event::Proposed {
            actor: request.actor.clone(),
            ingress: request.actor.ingress(),
            operation: declared.name.clone(),
            resource: action.resource,
            digest: action.digest,
            canonicalization: action.canonicalization.name().to_owned(),
            warnings: action.warning_count,
            keys: fingerprint_idempotency_keys(proposal, keys),
            model: proposal
                .claims
                .model_id
                .as_ref()
                .map(|model| keys.fingerprint("model", &[model.as_bytes()])),
            replaces: request.replaces,
        });
        request.action = Some(action);
        request.set_totals(request.list_totals(intent, keys));
        if content.resource.is_empty() {
            request.set_unnamed_resource();
        }
        request
    }

    /// Creates a request in the final state `Rejected`, as the record of an invalid proposal.
    pub fn reject(
        new_request: NewRequest,
        proposal: &Proposal,
        rejection: Rejection,
        keys: &Keyring,
    ) -> Self {
        let now = new_request.now;
        let mut request = Self::new(new_request, proposal, None, keys);
        let event =
            request.create_rejected_event(&rejection, fingerprint_idempotency_keys(proposal, keys));
        request.end(State::Rejected(rejection), event, now);
        request
    }

    fn new(
        new_request: NewRequest,
        proposal: &Proposal,
        content_hash: Option<Digest>,
        keys: &Keyring,
    ) -> Self {
        let NewRequest { id, actor, tenant, now, deadline, worker, salt } = new_request;
        Self {
            id,
            correlation: CorrelationId(id.0),
            goal: Self::compute_goal_key(&actor, proposal, keys),
            actor,
            created_at: now,
            deadline,
            replaces: None,
            dedup_key: None,
            receipt_sequences: Vec::new(),
            action: None,
            state: State::Accepted,
            owner: Some(worker),
            ended_at: None,
            decision: None,
            explanation: None,
            fact_snapshot: None,
            subject: None,
            challenges: Vec::new(),
            answers: Vec::new(),
            stale: None,
            answered_by: Vec::new(),
            executions: Vec::new(),
            refusal: None,
            invalidated_reviewers: Vec::new(),
            tenant: Some(tenant),
            order: Default::default(),
            attempts: Default::default(),
            baseline: Default::default(),
            changes_since_proposal: Vec::new(),
            review_cause: None,
            facts_key: None,
            missing_since: None,
            origin_worker: None,
            is_refreshing: false,
            repeat_of: None,
            is_output_erased: false,
            overflow_receipts: Vec::new(),
            texts: None,
            blinding: Blinding::new(salt, content_hash),
            representatives: None,
            events: Vec::new(),
        }
    }

    /// Computes the fingerprint of the agent and the proposal's `goalId`. `None` unless both exist.
    pub fn compute_goal_key(
        actor: &Actor,
        proposal: &Proposal,
        keys: &Keyring,
    ) -> Option<Fingerprint> {
        let (agent, goal) = actor.agent.as_ref().zip(proposal.goal.as_ref())?;
        Some(keys.fingerprint("goal", &[agent.as_bytes(), goal.as_bytes()]))
    }

    /// Computes a key that is equal for one agent's proposals of the same content, whatever their
    /// idempotency keys. `None` for a person, whose requests are never deduplicated.
    pub fn compute_dedup_key(
        actor: &Actor,
        intent: &Intent,
        keys: &Keyring,
    ) -> Option<Fingerprint> {
        let content = intent.content();
        let agent = actor.agent.as_ref()?.as_bytes();
        Some(keys.fingerprint(
            "likeness",
            &[
                agent,
                actor.person.as_bytes(),
                content.tool.as_bytes(),
                content.resource.as_bytes(),
                &intent.digest_without_key().0,
            ],
        ))
    }

    /// Records that the idempotency keys of the duplicate `copy` now refer to this request. Beyond
    /// `MAX_LISTED_RECEIPTS` the event is returned for the caller to append to the chain
    /// separately, so that an agent's retries cannot grow the request without bound.
    pub fn record_duplicate(&mut self, copy: &Proposal, keys: &Keyring) -> Option<Event> {
        let event = Event::Copied { keys: fingerprint_idempotency_keys(copy, keys) };
        if self.receipt_sequences.len() >= MAX_LISTED_RECEIPTS {
            return Some(event);
        }
        self.events.push(event);
        None
    }
}

fn fingerprint_idempotency_keys(proposal: &Proposal, keys: &Keyring) -> Vec<Fingerprint> {
    let idempotency_keys = proposal.keys.iter().chain(&proposal.call_id);
    idempotency_keys.map(|key| keys.fingerprint("key", &[key.as_bytes()])).collect()
}
