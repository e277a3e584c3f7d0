//! What identifies a repeat: idempotency keys, and the payload fingerprints of keyless MCP writes.

use super::state::UnitOfWork;
use crate::kernel::{Fingerprint, Request, RequestId, State, Timestamp};
use crate::store::error::Result;
use crate::store::index::CallQuery;
use crate::store::rows::{CallKey, KeyBinding, KeyHash, KeylessCall};

impl UnitOfWork<'_> {
    /// Returns the request that `caller`'s `key` names, and the fingerprint of its payload.
    pub fn find_by_idempotency_key(
        &mut self,
        caller: &str,
        key: &str,
    ) -> Result<Option<KeyBinding>> {
        let hash = KeyHash::new(caller.as_bytes(), key.as_bytes());
        if let Some(binding) = self.writes.idempotency_keys.get(&hash) {
            return Ok(Some(*binding));
        }
        if !self.rows.idempotency_keys.contains_key(&hash) {
            self.load(|keys| _ = keys.idempotency_keys.insert(hash))?;
        }
        Ok(self.rows.idempotency_keys.get(&hash).copied().flatten())
    }

    /// Makes `key` of the caller of `request` name that request, with this payload fingerprint.
    pub fn insert_idempotency_key(&mut self, request: &Request, key: &str, payload: Fingerprint) {
        let hash = KeyHash::new(request.actor.caller().as_bytes(), key.as_bytes());
        let binding = (request.id, request.blinding().blind_payload(payload));
        self.writes.idempotency_keys.insert(hash, binding);
    }

    /// Returns the latest keyless call of `caller` with this payload.
    pub fn find_keyless_call(
        &mut self,
        caller: &str,
        payload: Fingerprint,
    ) -> Result<Option<KeylessCall>> {
        let query = CallQuery::Key((caller.to_owned(), payload));
        Ok(self.query_calls(query)?.pop().map(|(_, call)| call))
    }

    /// Lists the requests of `caller`'s keyless calls that are open, or that ended after `cutoff`
    /// and are undelivered.
    pub fn list_undelivered_calls(
        &mut self,
        caller: &str,
        cutoff: Timestamp,
    ) -> Result<Vec<RequestId>> {
        let mut calls = self.query_calls(CallQuery::Undelivered(caller.to_owned()))?;
        calls.retain(|(_, call)| call.ended > Some(cutoff));
        calls.extend(self.query_calls(CallQuery::Open(caller.to_owned()))?);
        Ok(calls.into_iter().map(|(_, call)| call.request).collect())
    }

    /// Makes keyless calls with this payload lead to `request`.
    pub fn insert_keyless_call(&mut self, request: &Request, payload: Fingerprint) {
        let call = KeylessCall {
            resource: request.action().map_or_default(|action| action.resource),
            request: request.id,
            has_waited: false,
            ended: request.ended_at(),
            is_undelivered: false,
            window_start: request.ended_at(),
        };
        self.writes.calls.insert((request.actor.caller().to_owned(), payload), Some(call));
    }

    /// Records that `caller` has received the final result of its request `id`.
    pub fn mark_delivered(&mut self, caller: &str, id: RequestId, now: Timestamp) -> Result<()> {
        self.update_calls(CallQuery::Request(id), |(call_owner, _), call| {
            if call_owner == caller && call.is_undelivered {
                (call.is_undelivered, call.window_start) = (false, Some(now));
            }
        })
    }

    /// Records that an agent has proposed a new write. That ends the replay of its undelivered
    /// results, and its repeat windows on that resource.
    pub fn end_replays(&mut self, write: &Request) -> Result<()> {
        self.end_replays_where(write, |_| true)
    }

    /// Deletes the keyless call with the primary key `key`, if its request ended by `cutoff`.
    pub fn delete_keyless_call(&mut self, key: CallKey, cutoff: Timestamp) -> Result<()> {
        for (key, call) in self.query_calls(CallQuery::Key(key))? {
            if call.ended.is_some_and(|ended| ended <= cutoff) {
                self.writes.calls.insert(key, None);
            }
        }
        Ok(())
    }

    /// Deletes the keyless calls that created or joined request `id`.
    pub(super) fn delete_calls_of_request(&mut self, id: RequestId) -> Result<()> {
        let calls = self.query_calls(CallQuery::Request(id))?;
        self.writes.calls.extend(calls.into_iter().map(|(key, _)| (key, None)));
        Ok(())
    }

    /// Updates the keyless calls of `request`, if it is an agent's write that has ended.
    pub(super) fn end_keyless_calls(&mut self, request: &Request) -> Result<()> {
        let (Some(_), Some(_), Some(ended)) =
            (&request.actor.agent, request.order_key(), request.ended_at())
        else {
            return Ok(());
        };
        let query = CallQuery::Request(request.id);
        if let State::Replaced(next) | State::Joined(next) = request.state() {
            return self.update_calls(query, |_, call| call.request = *next);
        }
        if request.status().has_run() {
            // This is the next different write for calls that waited with it. Calls that never
            // waited are exempt: they may have been sent in parallel with it, and be retried with it.
            self.end_replays_where(request, |call| call.has_waited)?;
        }
        self.update_calls(query, |_, call| {
            (call.ended, call.window_start) = (Some(ended), Some(ended));
            (call.is_undelivered, call.has_waited) = (true, request.has_waited());
        })
    }

    fn end_replays_where(
        &mut self,
        write: &Request,
        predicate: fn(&KeylessCall) -> bool,
    ) -> Result<()> {
        let (Some(agent), Some(action)) = (&write.actor.agent, write.action()) else {
            return Ok(());
        };
        self.update_calls(CallQuery::Undelivered(agent.clone()), |_, call| {
            call.is_undelivered &= !predicate(call);
        })?;
        self.update_calls(CallQuery::InRepeatWindow(agent.clone(), action.resource), |_, call| {
            call.window_start = call.window_start.filter(|_| !predicate(call));
        })
    }

    fn update_calls(
        &mut self,
        query: CallQuery,
        update: impl Fn(&CallKey, &mut KeylessCall),
    ) -> Result<()> {
        for (key, original) in self.query_calls(query)? {
            let mut call = original;
            update(&key, &mut call);
            if call != original {
                self.writes.calls.insert(key, Some(call));
            }
        }
        Ok(())
    }

    /// Returns the results of `query`, with the pending writes applied.
    fn query_calls(&mut self, query: CallQuery) -> Result<Vec<(CallKey, KeylessCall)>> {
        if !self.rows.call_queries.contains(&query) {
            self.load(|keys| _ = keys.calls.insert(query.clone()))?;
        }
        let stored = self.rows.calls.iter().filter(|(key, _)| !self.writes.calls.contains_key(key));
        let written =
            self.writes.calls.iter().filter_map(|(key, call)| Some((key, call.as_ref()?)));
        let matching = stored.chain(written).filter(|(key, call)| query.matches(key, call));
        Ok(matching.map(|(key, call)| (key.clone(), *call)).collect())
    }
}
