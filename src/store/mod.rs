//! The governance database. All of its SQL is in this module.
//!
//! Writers use a [`UnitOfWork`] over a [`Backend`]: rows are loaded once, changed in memory and
//! committed together under the database's write lock. Readers use a [`Snapshot`], which takes no
//! lock. Any number of processes can share an SQLite store, and any number of hosts one in PostgreSQL.

mod backend;
pub mod backup;
mod carry_over;
mod connection;
mod content;
mod database;
mod error;
pub mod file;
mod history_blocks;
mod identity;
mod index;
mod load;
mod location;
mod maintenance;
pub mod outbox;
pub mod postgres;
mod release_log;
mod rows;
mod snapshot;
pub mod sqlite;
pub mod suspend;
#[cfg(test)]
pub mod testing;
pub mod transfer;
mod unit_of_work;
mod upgrade;
mod value;
mod wal;
mod write;

pub use backend::{
    Backend, CommitError, Head, ReadSet, RowSource, Rows, UncommittedReceipts, WriteSet,
};
pub use content::{PREVIEW_CHARACTERS, truncate_preview};
pub use database::Store;
pub use error::StoreError;
pub use history_blocks::{BlockIndex, BlockWrite, HistoryBlock};
pub use identity::{KeyCheckValues, StoreIdentity};
pub use location::Location;
pub use maintenance::MaintenanceTransaction;
pub use release_log::ReleasePosition;
pub use rows::{CallKey, ContentRow, ListOwner, QueueOwners};
pub use snapshot::{Direction, EntryContent, ListEntry, ReportEntry, Snapshot, Sort};
pub use unit_of_work::{Backlog, ResourceQueueHead, StoredRequest, UnitOfWork};
