//! The last check before the bytes of a write leave the process.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::kernel::SendGuard;

pub(super) const AUTHORITY_ENDED: &str =
    "the call was not sent, because its grant or its gateway's lease had ended";

/// Shared by a caller and the transport that sends its request. The state changes atomically from
/// `Pending` to either `Sent` or `Withdrawn`, so a request that was reported as not sent cannot be
/// sent later.
#[derive(Clone)]
pub(super) struct SendGate {
    guard: SendGuard,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Pending,
    Sent,
    Withdrawn,
}

impl SendGate {
    pub fn new(guard: SendGuard) -> Self {
        Self { guard, state: Arc::new(Mutex::new(State::Pending)) }
    }

    /// A gate for a request that changes nothing.
    pub fn unguarded() -> Self {
        Self::new(Arc::new(|| true))
    }

    /// Returns whether the request may be sent now, and if so records that it was. It returns
    /// true at most once.
    pub fn try_pass(&self) -> bool {
        let mut state = self.state.lock();
        let may_send = *state == State::Pending && (self.guard)();
        if may_send {
            *state = State::Sent;
        }
        may_send
    }

    /// Records that the transport failed before the whole request was written.
    pub fn mark_undelivered(&self) {
        *self.state.lock() = State::Withdrawn;
    }

    /// Prevents the request from being sent. Returns false if it has been sent already.
    pub fn try_withdraw(&self) -> bool {
        let mut state = self.state.lock();
        if *state == State::Pending {
            *state = State::Withdrawn;
        }
        *state == State::Withdrawn
    }
}
