//! The sample systems' database, and direct access to it that bypasses the gateway.

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::store::{Location, StoreError, file, sqlite};

const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// The largest integer that a JSON number represents exactly as a double.
const MAX_VERSION: i64 = (1 << 53) - 1;

/// A case or an account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SampleRecord {
    /// The record's id, such as `case-204`.
    pub id: String,
    /// The record's version. An import without one increments the stored version, or starts at 1.
    pub version: Option<i64>,
    /// The record's facts, by name.
    pub facts: Map<String, Value>,
    /// A short name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The writes that the gateway has applied to the record, oldest first. An import does not
    /// change them.
    #[serde(default)]
    pub effects: Vec<SampleEffect>,
}

impl SampleRecord {
    /// Checks that `id` is not empty and that `version` is in range.
    pub fn check(&self) -> Result<(), RecordsError> {
        let in_range = self.version.is_none_or(|version| (0..=MAX_VERSION).contains(&version));
        if in_range && !self.id.is_empty() { Ok(()) } else { Err(RecordsError::Invalid) }
    }
}

/// One note or reversal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SampleEffect {
    /// The id of the execution that applied this effect.
    pub execution_id: String,
    /// The execution's canonical arguments.
    pub arguments: Value,
}

/// Why the records could not be read or changed. Nothing was changed.
#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    /// The database failed.
    #[error("the sample systems' database failed: {0}")]
    Store(#[from] StoreError),
    /// There is no record of that id.
    #[error("there is no such record; `records list` shows them all")]
    NotFound,
    /// An id or a version is out of range.
    #[error("a record needs an `id`, and its `version` must be from 0 to {MAX_VERSION}")]
    Invalid,
}

impl From<rusqlite::Error> for RecordsError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(error.into())
    }
}

/// The sample case system and fee ledger. They share a database, but never a transaction with
/// the governance store.
pub struct Records {
    /// A separate connection, so that reading facts never waits for the writer's sync.
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    is_in_memory: bool,
}

impl Records {
    /// Opens the database.
    pub fn open(location: &Location) -> Result<Self, StoreError> {
        let connect = || sqlite::open(location, &MIGRATIONS).map(Mutex::new);
        let is_in_memory = matches!(location, Location::Memory(_));
        Ok(Self { writer: connect()?, reader: connect()?, is_in_memory })
    }

    pub(super) fn is_in_memory(&self) -> bool {
        self.is_in_memory
    }

    /// Reads the record `id` with its effects.
    pub fn get_record(&self, id: &str) -> Result<SampleRecord, RecordsError> {
        let mut reader = self.reader.lock();
        let reader = reader.transaction()?;
        let (mut record, last) = find_record(&reader, id)?.ok_or(RecordsError::NotFound)?;
        record.effects = read_effects(&reader, last, usize::MAX)?;
        Ok(record)
    }

    /// Calls `visit` with each record and its effects, in the order of their ids.
    pub fn for_each_record<E: From<RecordsError>>(
        &self,
        mut visit: impl FnMut(SampleRecord) -> Result<(), E>,
    ) -> Result<(), E> {
        let reader = self.reader.lock();
        let mut statement = reader
            .prepare("SELECT id, version, facts, title, last_effect FROM records ORDER BY id")
            .map_err(RecordsError::from)?;
        for row in statement.query_map([], read_record).map_err(RecordsError::from)? {
            let (mut record, last) = row.map_err(RecordsError::from)?;
            record.effects = read_effects(&reader, last, usize::MAX).map_err(RecordsError::from)?;
            visit(record)?;
        }
        Ok(())
    }

    /// Inserts or replaces `records` in one transaction, and returns their count.
    pub fn import<E: From<RecordsError>>(
        &self,
        records: impl IntoIterator<Item = Result<SampleRecord, E>>,
    ) -> Result<usize, E> {
        let mut writer = self.lock_writer();
        let transaction = writer
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(RecordsError::from)?;
        let mut count = 0;
        for record in records {
            upsert_record(&transaction, &record?)?;
            count += 1;
        }
        transaction.commit().map_err(RecordsError::from)?;
        Ok(count)
    }

    /// Sets facts of the record `id` and increments its version. A dotted name addresses a field of
    /// an existing object.
    pub fn set_facts(
        &self,
        id: &str,
        changes: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<(), RecordsError> {
        let mut writer = self.lock_writer();
        let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let (mut record, _) = find_record(&transaction, id)?.ok_or(RecordsError::NotFound)?;
        changes.into_iter().for_each(|(name, value)| set_fact(&mut record.facts, &name, value));
        upsert_record(&transaction, &SampleRecord { version: None, ..record })?;
        Ok(transaction.commit()?)
    }

    /// Opens a consistent snapshot of the database, for a backup.
    pub fn open_snapshot(
        location: &Location,
    ) -> Result<crate::store::backup::DatabaseSnapshot, StoreError> {
        crate::store::backup::DatabaseSnapshot::new(location, &MIGRATIONS)
    }

    /// Reads every page, and describes the first corruption.
    pub fn find_corruption(location: &Location) -> Result<Option<String>, StoreError> {
        // JSON text never has a zero byte.
        let row_check = "SELECT 'a row of `records` has zero bytes' FROM records
            WHERE instr(CAST(facts AS BLOB), x'00')
            UNION ALL SELECT 'the row ' || number || ' of `executions` has zero bytes' FROM executions
            WHERE instr(CAST(arguments AS BLOB), x'00') OR instr(CAST(receipt AS BLOB), x'00')";
        file::find_corruption(location, &MIGRATIONS, row_check)
    }

    /// Locks the writer's connection, unless it is in use.
    fn try_lock_writer(&self) -> Option<MutexGuard<'_, Connection>> {
        self.writer.try_lock().filter(|writer| writer.is_autocommit())
    }

    /// Locks a connection for a short read. It prefers the writer's, because each commit
    /// invalidates the page cache of other connections.
    pub(super) fn lock_for_read(&self) -> MutexGuard<'_, Connection> {
        self.try_lock_writer().unwrap_or_else(|| self.reader.lock())
    }

    pub(super) fn lock_writer(&self) -> MutexGuard<'_, Connection> {
        self.writer.lock()
    }
}

fn set_fact(facts: &mut Map<String, Value>, name: &str, value: Value) {
    if let Some((outer, inner)) = name.split_once('.')
        && let Some(Value::Object(nested)) = facts.get_mut(outer)
    {
        return set_fact(nested, inner, value);
    }
    facts.insert(name.to_owned(), value);
}

fn upsert_record(connection: &Connection, record: &SampleRecord) -> Result<(), RecordsError> {
    record.check()?;
    let sql = "INSERT INTO records (id, version, facts, title) VALUES (?1, coalesce(?2, 1), ?3, ?4)
               ON CONFLICT DO UPDATE SET version = coalesce(?2, version + 1), facts = ?3, title = ?4";
    connection.prepare_cached(sql)?.execute(params![
        record.id,
        record.version,
        to_json(&record.facts)?,
        record.title
    ])?;
    Ok(())
}

/// A record without its effects, and the row number of its latest effect.
pub(super) type RecordRow = (SampleRecord, Option<i64>);

pub(super) fn find_record(
    connection: &Connection,
    id: &str,
) -> rusqlite::Result<Option<RecordRow>> {
    connection
        .prepare_cached("SELECT id, version, facts, title, last_effect FROM records WHERE id = ?")?
        .query_row([id], read_record)
        .optional()
}

fn read_record(row: &Row<'_>) -> rusqlite::Result<RecordRow> {
    let record = SampleRecord {
        id: row.get(0)?,
        version: row.get(1)?,
        facts: from_json(row, 2)?,
        title: row.get(3)?,
        effects: Vec::new(),
    };
    Ok((record, row.get(4)?))
}

/// Reads up to `limit` effects, following `previous` links from the row `last`. The result is
/// oldest first.
pub(super) fn read_effects(
    connection: &Connection,
    mut last: Option<i64>,
    limit: usize,
) -> rusqlite::Result<Vec<SampleEffect>> {
    let sql = "SELECT id, arguments, previous FROM executions WHERE number = ?";
    let mut effects = Vec::new();
    while let Some(number) = last.filter(|_| effects.len() < limit) {
        connection.prepare_cached(sql)?.query_row([number], |row| {
            effects.push(SampleEffect { execution_id: row.get(0)?, arguments: from_json(row, 1)? });
            // Follow only links to a lower row number, so that a corrupt link cannot cause a loop.
            last = row.get::<_, Option<i64>>(2)?.filter(|previous| *previous < number);
            Ok(())
        })?;
    }
    effects.reverse();
    Ok(effects)
}

pub(super) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub(super) fn from_json<T: serde::de::DeserializeOwned>(
    row: &Row<'_>,
    column: usize,
) -> rusqlite::Result<T> {
    serde_json::from_slice(row.get_ref(column)?.as_bytes()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
