//! Chooses the backend that tests run on: PostgreSQL if `COUNTERSIGN_TEST_POSTGRES` is set.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use secrecy::SecretString;

use super::postgres::{HostEnvironment, SharedDatabase};
use super::transfer::ImportTarget;
use super::{Location, Store};
use crate::tests::postgres::TestDatabase;

impl HostEnvironment for TestDatabase {
    fn read_url(&self) -> Result<SecretString, String> {
        Ok(self.url.clone().into())
    }

    fn directory(&self) -> &Path {
        Path::new(".")
    }

    fn load_witness(&self) -> Option<Vec<u8>> {
        None
    }

    fn save_witness(&self, _: &[u8]) {}
}

/// Creates the location of an empty store in memory.
pub fn create_memory_location() -> Location {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    Location::Memory(format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed)))
}

/// Creates an empty store in PostgreSQL, if the tests have a server.
pub fn create_postgres_location() -> Option<Location> {
    let location = Location::Postgres(SharedDatabase::new(TestDatabase::create()?));
    replace_rows(&location, &create_memory_location());
    Some(location)
}

/// Creates an empty store on the backend under test.
pub fn create_test_location() -> Location {
    create_postgres_location().unwrap_or_else(create_memory_location)
}

/// Replaces the rows of the PostgreSQL store `target` with those of the SQLite store `source`.
pub fn replace_rows(target: &Location, source: &Location) {
    let (mut source, mut target) =
        (Store::open(source).unwrap(), Store::open_unmigrated(target).unwrap());
    let version = target.read().unwrap().get_shared_version();
    let expected = version.map_or(ImportTarget::Empty, ImportTarget::Store);
    let transaction = target.begin_import(&source.read().unwrap(), expected).unwrap();
    transaction.start_epoch().unwrap();
    transaction.commit().unwrap();
}

impl Store {
    /// Runs a statement that both backends accept, as a program other than Countersign would.
    pub fn execute_sql(&mut self, sql: &str) {
        let transaction = self.begin_maintenance().unwrap();
        transaction.connection.execute(sql, &[]).unwrap();
        transaction.commit().unwrap();
    }
}
