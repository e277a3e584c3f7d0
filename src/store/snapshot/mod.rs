//! Reads that take no lock: people's lists, receipts, and the candidates for a sweep.

mod candidates;
mod lists;
mod receipts;
mod report;
mod tenants;
mod transaction;

pub use lists::{Direction, EntryContent, ListEntry, Sort};
pub(super) use receipts::read_sealed_receipt;
pub use report::ReportEntry;
pub use transaction::Snapshot;
