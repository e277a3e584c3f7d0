//! Detects a proposal that repeats an earlier request: by an idempotency key, by a provider's call
//! id, as a keyless MCP call, or as an agent's copy under a new key.

use super::batch::{Batch, Result};
use crate::gateway::error::JobError;
use crate::gateway::submission::ValidProposal;
use crate::kernel::{
    Actor, Channel, Decision, Declaration, Fingerprint, Intent, Limit, Proposal, Rejection,
    Request, RequestId, Stage, State, Status,
};
use crate::store::StoredRequest;

/// How long a copy of a declined request gets the same decline.
const DECLINE_SECONDS: i64 = 600;
/// How long an identical keyless call gets a result that was not delivered.
const UNDELIVERED_SECONDS: i64 = 300;
/// The default `repeat_window_seconds` of an operation that appends.
const APPEND_WINDOW_SECONDS: u32 = 300;

/// A valid proposal, with its caller, that may repeat an earlier request.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub actor: &'a Actor,
    pub tenant: &'a str,
    pub proposal: &'a Proposal,
    pub intent: &'a Intent,
    /// A fingerprint of the tool, the resource and the content.
    pub payload: Fingerprint,
}

impl<'a> Candidate<'a> {
    pub fn new(
        actor: &'a Actor,
        tenant: &'a str,
        proposal: &'a Proposal,
        valid: &'a ValidProposal,
    ) -> Self {
        Self { actor, tenant, proposal, intent: &valid.intent, payload: valid.payload_fingerprint }
    }

    /// Iterates over its idempotency keys, each with whether it is strict. Reusing a strict key with
    /// other content is an error. A provider's call id is not strict: it then counts as another key.
    fn keys(&self) -> impl Iterator<Item = (&str, bool)> {
        let call_id = self.proposal.call_id.as_deref().filter(|_| self.intent.declaration().writes);
        let strict = self.proposal.keys.iter().map(|key| (key.as_str(), true));
        strict.chain(call_id.map(|id| (id, false)))
    }

    /// MCP has no keys, and its clients retry, so a write is identified by its payload.
    fn is_keyless_write(&self) -> bool {
        self.actor.channel == Channel::Mcp
            && self.intent.declaration().writes
            && self.keys().next().is_none()
    }
}

/// How a proposal relates to earlier requests.
pub(super) enum Repeat {
    /// The proposal is a new action.
    New(NewAction),
    /// The proposal gets the result of this request.
    Replay(StoredRequest),
    /// The proposal is identical to this request, whose repeat window ends in that many seconds.
    Suppressed(StoredRequest, u32),
    /// The proposal is a duplicate with a new key, and its agent has reached this limit.
    Throttled(Limit),
    /// One of its keys names a different action.
    Mismatch(Rejection),
}

/// What to record when a new action becomes a request.
#[derive(Default)]
pub(super) struct NewAction {
    /// The names under which its keys are stored.
    key_names: Vec<String>,
    /// The first attempt number that no earlier holder of these keys has used.
    first_attempt_number: u32,
    /// An identical keyless call that has run.
    repeat_of: Option<RequestId>,
}

impl Batch<'_> {
    /// Finds the request that a proposal repeats, and binds the proposal's new keys to it.
    pub(super) fn find_repeat(&mut self, candidate: Candidate<'_>) -> Result<Repeat, JobError> {
        if candidate.is_keyless_write() {
            return self.find_keyless_repeat(candidate);
        }
        let Candidate { actor, proposal, payload, .. } = candidate;
        let (mut earlier, mut new) = (None, NewAction::default());
        for (key, is_strict) in candidate.keys() {
            let (name, binding) = self.resolve_key(candidate, key, is_strict)?;
            if let Some((id, is_same_payload)) = binding {
                let holder = self.resolve_replacement(id)?;
                if is_key_bound(&holder, is_same_payload) {
                    if !is_same_payload {
                        return Ok(Repeat::Mismatch(create_mismatch_rejection()));
                    }
                    if !is_strict && holder.is_erased() {
                        return Ok(Repeat::Mismatch(create_erased_call_rejection()));
                    }
                    earlier = earlier.or(Some(id));
                    continue;
                }
                new.first_attempt_number =
                    new.first_attempt_number.max(holder.next_attempt_number());
            }
            new.key_names.push(name);
        }
        let earlier = match earlier {
            Some(id) => Some(self.load_and_expire(id)?),
            None => self.find_original_at_admission(candidate)?,
        };
        let Some(mut request) = earlier else { return Ok(Repeat::New(new)) };
        if !new.key_names.is_empty() {
            // Binding a new key writes a receipt, so it counts against the agent's rate.
            if let Some(limit) = self.count_proposal(actor, proposal)? {
                return Ok(Repeat::Throttled(limit));
            }
            for name in &new.key_names {
                self.store.insert_idempotency_key(&request, name, payload);
            }
            match request.record_duplicate(proposal, &self.config.keys) {
                Some(event) => {
                    self.store.append_receipt(
                        &request.create_receipt(event, self.now),
                        &self.config.keys,
                    )?;
                }
                None => self.save(&mut request)?,
            }
        }
        Ok(Repeat::Replay(request))
    }

    /// Returns the name under which `key` is stored, and the request that it is bound to, with
    /// whether that has the same payload. The name is the key itself, unless that is bound in another tenant or is a call id with
    /// other content; then it is qualified by the tenant, and for a call id by the payload.
    fn resolve_key(
        &mut self,
        Candidate { actor, tenant, intent, payload, .. }: Candidate<'_>,
        key: &str,
        is_strict: bool,
    ) -> Result<(String, Option<(RequestId, bool)>), JobError> {
        let mut name = key.to_owned();
        for is_qualified in [false, true] {
            if is_qualified {
                let payload = if is_strict { String::new() } else { payload.to_string() };
                name = format!("\0{tenant}\0{payload}\0{key}");
            }
            let Some((id, bound_payload)) =
                self.store.find_by_idempotency_key(actor.caller(), &name)?
            else {
                break;
            };
            let mut request = self.store.require_request(id)?;
            self.store.complete_earlier_erasure(&mut request, &self.config.keys, self.now)?;
            let is_same_payload = request.blinding().matches_payload(bound_payload, payload)
                && request.action().is_some_and(|action| action.tool == intent.content().tool);
            if (is_strict || is_same_payload) && request.belongs_to(tenant) {
                return Ok((name, Some((id, is_same_payload))));
            }
        }
        Ok((name, None))
    }

    fn find_keyless_repeat(&mut self, candidate: Candidate<'_>) -> Result<Repeat, JobError> {
        let Candidate { actor, tenant, intent, payload, .. } = candidate;
        let mut new = NewAction::default();
        if let Some(call) = self.store.find_keyless_call(actor.caller(), payload)? {
            let mut request = self.store.require_request(call.request)?;
            let is_undelivered = self.expire_if_due(&mut request)? || call.is_undelivered;
            let age = request.ended_at().map(|ended| self.now.seconds_since(ended));
            let is_replayed = match request.status() {
                status if status.is_open() => true,
                Status::Declined => age < Some(DECLINE_SECONDS),
                // A refusal at the first decision is simply decided again.
                Status::Denied if request.execution_id().is_none() && !request.has_waited() => {
                    false
                }
                Status::Rejected => false,
                _ => is_undelivered && age < Some(UNDELIVERED_SECONDS),
            };
            if request.belongs_to(tenant) {
                if is_replayed {
                    return Ok(Repeat::Replay(request));
                }
                let window = i64::from(self.get_repeat_window(intent.declaration()));
                let remaining_seconds = (call.window_start)
                    .filter(|_| request.status() == Status::Executed)
                    .map_or(0, |start| window - self.now.seconds_since(start).max(0));
                if let Ok(remaining_seconds @ 1..) = u32::try_from(remaining_seconds) {
                    return Ok(Repeat::Suppressed(request, remaining_seconds));
                }
                new.repeat_of =
                    if request.status().has_run() { Some(request.id) } else { request.repeat_of };
            }
        }
        let Some(original) = self.find_original_at_admission(candidate)? else {
            return Ok(Repeat::New(new));
        };
        self.store.insert_keyless_call(&original, payload);
        Ok(Repeat::Replay(original))
    }

    fn get_repeat_window(&self, declared: &Declaration) -> u32 {
        let default = || match self.config.get_behavior(declared).appends {
            true => APPEND_WINDOW_SECONDS,
            false => 0,
        };
        declared.repeat_window_seconds.unwrap_or_else(default)
    }

    /// Binds the keys of a new action to its request.
    pub(super) fn record_new_action(
        &mut self,
        request: &mut Request,
        candidate: Candidate<'_>,
        new: NewAction,
    ) -> Result<()> {
        let (payload, keys) = (candidate.payload, &self.config.keys);
        for name in &new.key_names {
            self.store.insert_idempotency_key(request, name, payload);
        }
        if !candidate.intent.declaration().writes {
            return Ok(());
        }
        if let Some((key, _)) = candidate.keys().next() {
            request.derive_executions_from_key(key, payload, new.first_attempt_number, keys);
        }
        self.store.end_replays(request)?;
        if candidate.is_keyless_write() {
            request.repeat_of = new.repeat_of;
            self.store.insert_keyless_call(request, payload);
        }
        Ok(())
    }

    /// Finds the request that a proposal's key or keyless call names, if it has the same tool and
    /// arguments. It needs no validation, so a repeat gets its result while its operation is disabled.
    pub(super) fn find_unvalidated_repeat(
        &mut self,
        (actor, tenant): (&Actor, &str),
        proposal: &Proposal,
    ) -> Result<Option<StoredRequest>, JobError> {
        let tool = proposal.tool().map(Declaration::to_provider_name);
        let mut ids = Vec::new();
        for key in proposal.keys.iter().chain(&proposal.call_id) {
            ids.extend(self.store.find_by_idempotency_key(actor.caller(), key)?.map(|(id, _)| id));
        }
        let load_error = proposal.tool().and_then(|tool| self.config.get_load_error(tool));
        if actor.channel == Channel::Mcp && load_error.is_some() {
            let cutoff = self.now.plus_seconds(-UNDELIVERED_SECONDS);
            ids.extend(self.store.list_undelivered_calls(actor.caller(), cutoff)?);
        }
        for id in ids {
            let mut request = self.store.require_request(id)?;
            self.expire_if_due(&mut request)?;
            let is_identical = self.store.get_content(&request)?.is_some_and(|content| {
                tool == Some(Declaration::to_provider_name(&content.tool))
                    && proposal.arguments().and_then(|sent| sent.as_object())
                        == Some(&content.arguments)
            });
            let writes = request.order_key().is_some();
            if is_identical && is_key_bound(&request, true) && writes && request.belongs_to(tenant)
            {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }

    /// [`Self::find_original`], unless the agent has a later write that is not yet decided. The
    /// proposal then becomes a request, which can still join at its own first decision.
    fn find_original_at_admission(
        &mut self,
        Candidate { actor, tenant, intent, .. }: Candidate<'_>,
    ) -> Result<Option<StoredRequest>> {
        match self.find_original(actor, Some(tenant), intent)? {
            Some(original)
                if original.status().is_open()
                    && original.order_key().is_some()
                    && self.store.has_later_write_in_progress(&original)? =>
            {
                Ok(None)
            }
            original => Ok(original),
        }
    }

    /// Finds the request that an agent's proposal is a copy of: one that has been pending and is
    /// open and still the agent's latest write to the resource, or that was declined recently.
    pub(super) fn find_original(
        &mut self,
        actor: &Actor,
        tenant: Option<&str>,
        intent: &Intent,
    ) -> Result<Option<StoredRequest>> {
        let Some(dedup_key) = Request::compute_dedup_key(actor, intent, &self.config.keys) else {
            return Ok(None);
        };
        let Some(mut request) = self.store.find_duplicate(dedup_key)? else { return Ok(None) };
        self.expire_if_due(&mut request)?;
        let is_original = match request.ended_at() {
            None => !request.is_superseded(),
            Some(ended) => {
                request.status() == Status::Declined
                    && self.now < ended.plus_seconds(DECLINE_SECONDS)
            }
        };
        Ok((is_original && request.tenant() == tenant).then_some(request))
    }
}

/// Whether a key stays bound to `request`. A rejection or a denial frees it. After `RESOURCE_CHANGED`
/// it is free only for another payload, since a retry would get a new baseline and overwrite the change.
fn is_key_bound(request: &Request, is_same_payload: bool) -> bool {
    match (request.state(), request.decision()) {
        (State::Denied, Some(decision)) if decision.reason == Decision::RESOURCE_CHANGED => {
            is_same_payload
        }
        (State::Rejected(_) | State::Denied, _) => false,
        _ => true,
    }
}

fn create_mismatch_rejection() -> Rejection {
    let message = "This key already names a request with another tool, resource or content. Use a new key for a new action.";
    Rejection::new(Stage::Ingress, "IDEMPOTENCY_KEY_REUSE_MISMATCH", message)
}

fn create_erased_call_rejection() -> Rejection {
    let message = "This call id names an earlier request whose content has been erased, so it is unknown whether this repeats that one. Use a new id for a new action.";
    Rejection::new(Stage::Ingress, "IDEMPOTENCY_KEY_REUSE_MISMATCH", message)
}
