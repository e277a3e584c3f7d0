//! Backup and restore of a sandbox's store.

use std::time::Duration;

use countersign::gateway::restore::{RestoreReport, quarantine_requests};
use countersign::store::testing::{create_memory_location, replace_rows};
use countersign::store::{Location, Store};
use rusqlite::{Connection, OpenFlags};

use crate::fixture::SandboxFixture;

/// A copy of the store in memory.
pub struct Backup {
    location: Location,
    connection: Connection,
}

fn connect(location: &Location) -> Connection {
    let Location::Memory(name) = location else { panic!("{location:?} is not in memory") };
    Connection::open_with_flags_and_vfs(format!("/{name}"), OpenFlags::default(), "memdb").unwrap()
}

fn copy_pages(source: &Connection, destination: &mut Connection) {
    let backup = rusqlite::backup::Backup::new(source, destination).unwrap();
    backup.run_to_completion(i32::MAX, Duration::ZERO, None).unwrap();
}

impl SandboxFixture {
    fn get_location(&mut self) -> Location {
        self.sandbox.store_and_keys().0.location().clone()
    }

    pub fn connect_to_store(&mut self) -> Store {
        Store::open(&self.get_location()).unwrap()
    }

    pub fn create_backup(&mut self) -> Backup {
        let location = create_memory_location();
        let mut connection = connect(&location);
        match self.get_location() {
            Location::Postgres(_) => {
                let mut copy = Store::open(&location).unwrap();
                self.connect_to_store().read().unwrap().export_to(&mut copy).unwrap();
            }
            source => copy_pages(&connect(&source), &mut connection),
        }
        Backup { location, connection }
    }

    /// Replaces the store's rows without quarantining them, and restarts the gateway.
    pub fn copy_into_place(&mut self, backup: &Backup) {
        match self.get_location() {
            target @ Location::Postgres(_) => replace_rows(&target, &backup.location),
            target => copy_pages(&backup.connection, &mut connect(&target)),
        }
        self.crash();
    }

    /// Restores `backup`. If `carries_over` is true, the replaced store is readable.
    pub fn restore(&mut self, backup: &Backup, carries_over: bool) -> RestoreReport {
        self.restore_version(backup, carries_over, 3)
    }

    pub fn restore_version(
        &mut self,
        backup: &Backup,
        carries_over: bool,
        schema_version: i64,
    ) -> RestoreReport {
        let replaced = self.create_backup();
        let mut replaced = carries_over.then(|| Store::open(&replaced.location).unwrap());
        // As `restore` does, it quarantines a copy in SQLite and then installs that.
        let location = create_memory_location();
        let mut staged = Backup { connection: connect(&location), location };
        copy_pages(&backup.connection, &mut staged.connection);
        let (now, mut store) = (self.sandbox.now(), Store::open(&staged.location).unwrap());
        let keys = self.sandbox.store_and_keys().1;
        let report = quarantine_requests(&mut store, replaced.as_mut(), keys, schema_version, now);
        self.copy_into_place(&staged);
        report.unwrap()
    }
}
