//! The sweeper finds the work that no caller triggers: it expires overdue requests, takes over from
//! stopped gateways, settles unknown executions, resumes deferred requests, reassigns reviewers and
//! erases old content.
//!
//! It reads snapshots, and sends the engine only the work that it finds, in bounded slices. So an
//! idle gateway never takes the write lock.

mod backoff;
mod erasure;
mod indexing;
mod pass;
mod probes;
mod recovery;
mod reviewers;
mod scope;
mod sweeper;

pub(super) use erasure::CALL_RETENTION_SECONDS;
pub(super) use scope::{SweepRequest, SweepScope};
pub(super) use sweeper::Sweeper;
