//! Creates and migrates the tables.

use super::connection::Connection;
use super::head::detect_missing_store;
use crate::store::Store;
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};

/// Applied in order. A released migration never changes, and none removes a column of `head`.
pub(super) const MIGRATIONS: [&str; 2] = [
    include_str!("../migrations/postgres_001.sql"),
    concat!(
        include_str!("../migrations/postgres_002_releases.sql"),
        include_str!("../migrations/postgres_002_totals.sql"),
        include_str!("../migrations/postgres_002_teams.sql"),
        include_str!("../migrations/postgres_002_outbox.sql")
    ),
];

/// Begins a transaction, and creates the tables in it. The database must have none.
pub(in crate::store) fn create_schema(connection: &Connection) -> Result<()> {
    connection.begin_write();
    let sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() LIMIT 1";
    if !connection.query(sql, &[])?.is_empty() {
        return Err(StoreError::NotEmpty);
    }
    apply_migrations(connection, 0)
}

/// Applies the migrations that `store` lacks. It fails if the store has a later schema version.
pub(super) fn migrate(store: &mut Store) -> Result<()> {
    let connection = store.connection.as_postgres()?;
    if read_schema_version(connection, "SELECT schema_version FROM head")? < MIGRATIONS.len() {
        connection.begin_write();
        // Another host may have migrated it while this one waited for the lock.
        let version =
            read_schema_version(connection, "SELECT schema_version FROM head FOR UPDATE")?;
        apply_migrations(connection, version)?;
        connection.commit()?;
    }
    Ok(())
}

fn apply_migrations(connection: &Connection, applied_count: usize) -> Result<()> {
    MIGRATIONS.iter().skip(applied_count).try_for_each(|sql| connection.run_script(sql))?;
    connection.run_script(&format!("UPDATE head SET schema_version = {}", MIGRATIONS.len()))
}

fn read_schema_version(connection: &Connection, sql: &str) -> Result<usize> {
    let rows = connection.query(sql, &[]).map_err(detect_missing_store)?;
    let found: i64 = (rows.first().ok_or(StoreError::NoStore)? as &dyn Row).get(0)?;
    let version = usize::try_from(found).ok().filter(|found| *found <= MIGRATIONS.len());
    version.ok_or(StoreError::UnsupportedSchemaVersion { found, known: MIGRATIONS.len() })
}
