//! Tests of the workflow's guarantees, on the real gateway, store, policies and sample systems in a sandbox.

mod auditors;
mod batches;
mod caller_execution;
mod confirmation;
mod decimals;
mod delegation;
mod early_reads;
mod evidence;
pub(crate) mod fixture;
mod grants;
mod limits;
mod model;
mod order;
pub(crate) mod payouts;
mod quorums;
mod recovery;
mod release_gate;
mod repeats;
mod review;
mod reviewers;
pub(crate) mod simulation;
pub(crate) mod spy;
mod supervision;
pub(crate) mod texts;
mod time;
mod totals;
mod traces;
