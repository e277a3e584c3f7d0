//! A workspace whose store is in PostgreSQL. Each copy of its directory is a host of one gateway.

mod gateway;
mod migration;
mod publication;
mod recovery;
mod settings;
mod tokens;
mod transfer;

pub(crate) use migration::UrlSource;
pub(super) use publication::list_warnings;
pub(super) use settings::{SharedStore, StoreSettings, copy_store_table};
pub(super) use transfer::ExportedStore;
