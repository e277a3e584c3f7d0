//! The workflow, as a state machine that processes inputs in batches.
//!
//! Everything durable is in the store. [`WorkerState`](state::WorkerState) holds only who waits for
//! what, so after a failed batch the engine resets it and recovers as it would after a crash.

mod admission;
mod affinity;
mod availability;
mod baselines;
mod batch;
mod caller_execution;
mod capacity;
mod decision;
mod early_reads;
mod editing;
mod execution;
mod inputs;
mod lease;
mod lease_renewal;
mod maintenance;
mod notifications;
mod opening;
mod order;
mod queues;
mod repeats;
mod responses;
mod review;
mod state;
mod throttle;
mod transaction;
mod waiters;

pub(super) use batch::{BatchOutput, ConcurrentRead};
pub(super) use transaction::Engine;
