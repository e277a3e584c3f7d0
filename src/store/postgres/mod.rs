//! PostgreSQL: connections, the write lock, and what the hosts of one gateway share through it.

mod clock;
mod connection;
mod dialect;
mod documents;
mod head;
mod monitor;
mod schema;
mod session;
mod shared;
mod socket;
mod target;
mod writer;

pub use documents::Documents;
pub use monitor::Monitor;
pub use shared::{HostEnvironment, SharedDatabase};
pub use target::has_password;

pub(super) use connection::Connection;
pub(super) use head::{LockPurpose, TRANSFER_TIMEOUT, commit, lock};
pub(super) use schema::create_schema;
pub(super) use writer::Writer;
