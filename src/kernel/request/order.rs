//! A write's position among the other writes to its resource.

use serde::{Deserialize, Serialize};

use super::{EvaluatedTexts, Request, State};
use crate::kernel::baseline::{Baseline, Comparison};
use crate::kernel::{Declaration, Digest, FactSnapshot, Fingerprint, Lookup, RequestId, TextState};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    /// The operation declares no resource argument.
    is_unnamed: bool,
    /// The request has been pending, deferred or unknown.
    pub has_waited: bool,
    /// The agent has since proposed a different write to the resource.
    is_superseded: bool,
    /// The caller's own deferred request that it waits behind.
    pub waits_for: Option<RequestId>,
}

/// Derives a fingerprint of `resource` that is specific to one tenant or person.
pub(super) fn narrow_fingerprint(resource: Fingerprint, principal: &str) -> Fingerprint {
    let digest = Digest::from_fields("scope", &[&resource.0, principal.as_bytes()]);
    digest.0.first_chunk().copied().unwrap_or_default().into()
}

impl Request {
    /// Marks a request that names no resource. Such writes are serialized for each connector and
    /// tenant, and ordered for each person.
    pub(super) fn set_unnamed_resource(&mut self) {
        self.order.is_unnamed = true;
        if let Some(action) = &mut self.action {
            action.resource =
                narrow_fingerprint(action.resource, self.tenant.as_deref().unwrap_or_default());
        }
    }

    /// The key shared by the writes that are blocked if this one is deferred or has an unknown
    /// outcome. `None` unless the request is a write.
    pub fn order_key(&self) -> Option<Fingerprint> {
        let resource = self.action().filter(|action| action.writes)?.resource;
        Some(match self.order.is_unnamed {
            true => narrow_fingerprint(resource, &self.actor.person),
            false => resource,
        })
    }

    /// Whether the request has ever been pending, deferred or unknown.
    pub fn has_waited(&self) -> bool {
        self.order.has_waited
    }

    /// Whether the agent has since proposed a different write to the resource.
    pub fn is_superseded(&self) -> bool {
        self.order.is_superseded
    }

    /// Records that the agent has proposed a different write to the resource, so that later
    /// duplicates are no longer merged into this request.
    pub fn supersede(&mut self) {
        self.order.is_superseded = true;
    }

    /// The caller's own deferred request that it waits behind.
    pub fn waits_for(&self) -> Option<RequestId> {
        self.order.waits_for
    }

    /// Whether the request is waiting with a baseline that an earlier write of its caller can
    /// advance.
    pub fn has_baseline(&self) -> bool {
        self.baseline.is_comparable()
            && matches!(self.state, State::Accepted | State::Pending(_) | State::Deferred)
    }

    /// Whether the resource version in `lookup` differs from the baseline.
    pub fn differs_from_baseline(&self, lookup: &Lookup) -> bool {
        self.baseline.compare(lookup) == Comparison::Changed
    }

    /// Whether `other`, which is another revision of this request, has the same baseline.
    pub fn has_same_baseline(&self, other: &Self) -> bool {
        self.baseline == other.baseline
    }

    /// Advances the baseline past an earlier write of the same caller, given the facts from
    /// `before` and `after` that write. If the baseline differs from `before`, someone else changed
    /// the resource, and it is kept. Returns whether the baseline changed.
    pub fn advance_baseline(
        &mut self,
        before: &Lookup,
        after: &Lookup,
        declared: &Declaration,
    ) -> bool {
        if !self.has_baseline()
            || self.baseline.compare(before) != Comparison::Unchanged
            || self.baseline.compare(after) != Comparison::Changed
        {
            return false;
        }
        let record = if let Lookup::Found(record) = after { Some(record) } else { None };
        let snapshot = record.map(|record| FactSnapshot::from_record(record, &declared.facts));
        let shows_facts = self.decision().is_some_and(|decision| decision.shows_facts);
        self.baseline = Baseline::from_snapshot(snapshot.as_ref(), shows_facts);
        let texts = EvaluatedTexts {
            current: TextState::from_snapshot(snapshot.as_ref()).filter(|_| shows_facts),
            when_proposed: None,
            read: record.and_then(|record| record.text.clone()),
        };
        self.record_texts(Some(texts), false);
        self.fact_snapshot = snapshot.filter(|_| shows_facts);
        self.changes_since_proposal.clear();
        true
    }
}
