//! The callers that wait for a request to become unowned.

use std::collections::BTreeMap;

use crate::gateway::caller::Caller;
use crate::gateway::error::Error;
use crate::gateway::messages::{Job, SweepToken, send_error};
use crate::gateway::pending::Responder;
use crate::gateway::views::{Answered, Detail};
use crate::kernel::{AcknowledgmentId, Lookup, Outcome, RequestId};

/// What to do once no worker owns a request.
pub(super) enum Waiter {
    /// Send its result.
    Outcome(Responder<Outcome>),
    /// Send the result of its last replacement, marked as replayed.
    Replay(Responder<Outcome>),
    /// Send this result of the request that it replaced, with its own result nested in that.
    Replaced(Box<Outcome>, Responder<Outcome>),
    /// Send its result, and whether the answer with this id went stale.
    Answer(AcknowledgmentId, Responder<Answered>),
    /// Send its result to a person who answered after it had been resolved.
    AlreadyResolved(Responder<Answered>),
    /// Run this job.
    Job(Caller, Job),
    /// Continue an open that waited for a refresh. It has the facts that this gateway has read.
    Challenge(Caller, Box<Lookup>, Responder<Detail>),
    /// Let a sweep finish.
    Sweep(SweepToken),
}

impl Waiter {
    pub fn fail(self, error: &Error) {
        match self {
            Self::Outcome(responder) | Self::Replay(responder) | Self::Replaced(_, responder) => {
                send_error(responder, error)
            }
            Self::Answer(_, responder) | Self::AlreadyResolved(responder) => {
                send_error(responder, error)
            }
            Self::Challenge(_, _, responder) => send_error(responder, error),
            Self::Job(_, job) => job.fail(error),
            Self::Sweep(token) => token.fail(error),
        }
    }

    fn may_decide(&self) -> bool {
        matches!(self, Self::Job(..) | Self::Challenge(..))
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    by_request: BTreeMap<RequestId, Vec<Waiter>>,
    /// The number of waiters that make a decision when they are notified.
    deciding_count: usize,
}

impl Waiters {
    pub fn insert(&mut self, id: RequestId, waiter: Waiter) {
        self.deciding_count += usize::from(waiter.may_decide());
        self.by_request.entry(id).or_default().push(waiter);
    }

    /// Removes and returns the waiters of request `id`.
    pub fn take(&mut self, id: RequestId) -> Vec<Waiter> {
        let waiters = self.by_request.remove(&id).unwrap_or_default();
        self.deciding_count -= waiters.iter().filter(|waiter| waiter.may_decide()).count();
        waiters
    }

    pub fn list_requests(&self) -> Vec<RequestId> {
        self.by_request.keys().copied().collect()
    }

    pub fn request_count(&self) -> usize {
        self.by_request.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_request.is_empty()
    }

    /// Whether notifying a waiter can make a decision, which needs the current configuration.
    pub fn may_decide(&self) -> bool {
        self.deciding_count > 0
    }

    pub fn fail_all(&mut self, error: &Error) {
        std::mem::take(self)
            .by_request
            .into_values()
            .flatten()
            .for_each(|waiter| waiter.fail(error));
    }
}
