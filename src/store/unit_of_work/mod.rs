//! Holds loaded rows and pending writes, and keeps every derived row consistent with its request.

mod backlog;
mod contents;
mod counters;
mod notifications;
mod releases;
mod repeats;
mod requests;
mod state;
mod totals;

pub use backlog::{Backlog, ResourceQueueHead};
pub use requests::StoredRequest;
pub use state::UnitOfWork;
