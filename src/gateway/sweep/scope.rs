//! What a sweep is asked to cover.

use crate::gateway::messages::SweepToken;
use crate::kernel::{Fingerprint, RequestId};

pub(in crate::gateway) enum SweepRequest {
    Run(SweepScope, SweepToken),
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gateway) enum SweepScope {
    /// A bounded amount of every kind of work. External systems are probed with a backoff.
    Routine,
    /// All work, with no bound and no backoff.
    Full,
    /// A bounded amount of the work that calls no external system, at the start of a command.
    Startup,
    /// The unfinished requests on one resource, with no backoff.
    Resource(Fingerprint),
    /// Like `Resource`, for the resource of this request.
    Request(RequestId),
    /// One deferred request. Its external system is probed at most once a second.
    Deferred(RequestId),
}
