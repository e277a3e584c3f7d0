//! One interface to SQLite and PostgreSQL, so that each statement is written once.
//!
//! Statements use the SQL that both accept, with SQLite's `?` parameters and `INDEXED BY` hints.
//! Values have SQLite's types on both.

use rusqlite::types::{FromSql, ValueRef};

use super::error::{Result, StoreError};
use super::postgres;
use super::value::{Parameters, to_sqlite_parameters};
use crate::kernel::RequestId;

/// One row of a query's result.
pub(super) trait Row {
    /// A column that does not exist reads as NULL.
    fn get_value(&self, column: usize) -> ValueRef<'_>;
}

impl Row for rusqlite::Row<'_> {
    fn get_value(&self, column: usize) -> ValueRef<'_> {
        self.get_ref(column).unwrap_or(ValueRef::Null)
    }
}

impl dyn Row + '_ {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.get_value(column)).map_err(|_| StoreError::InvalidColumn(column))
    }

    /// Lists the values of its first `column_count` columns.
    pub fn list_values(&self, column_count: usize) -> Vec<ValueRef<'_>> {
        (0..column_count).map(|column| self.get_value(column)).collect()
    }

    /// Returns `None` unless the column has bytes or text.
    pub fn get_bytes(&self, column: usize) -> Option<&[u8]> {
        self.get_value(column).as_bytes().ok()
    }

    /// Returns `None` unless the column has UTF-8. PostgreSQL stores text as bytes.
    pub fn get_str(&self, column: usize) -> Option<&str> {
        str::from_utf8(self.get_bytes(column)?).ok()
    }

    pub fn get_string(&self, column: usize) -> Result<String> {
        self.get_str(column).map(str::to_owned).ok_or(StoreError::InvalidColumn(column))
    }
}

pub(super) enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Connection>),
}

impl Connection {
    /// Fails on PostgreSQL. It is for work that only ever runs on a file.
    pub fn as_sqlite(&self) -> Result<&rusqlite::Connection> {
        match self {
            Self::Sqlite(connection) => Ok(connection),
            Self::Postgres(_) => Err(StoreError::WrongBackend),
        }
    }

    /// Fails on SQLite. It is for work that only ever runs on a shared store.
    pub fn as_postgres(&self) -> Result<&postgres::Connection> {
        match self {
            Self::Sqlite(_) => Err(StoreError::WrongBackend),
            Self::Postgres(connection) => Ok(connection),
        }
    }

    /// Whether each query costs a round trip over a network.
    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Runs a statement. PostgreSQL gets it with the next query or commit, which reports its error.
    pub fn execute(&self, sql: &str, parameters: Parameters<'_>) -> Result<()> {
        match self {
            Self::Sqlite(connection) => {
                _ = connection.prepare_cached(sql)?.execute(to_sqlite_parameters(parameters))?
            }
            Self::Postgres(connection) => connection.execute(sql, parameters)?,
        }
        Ok(())
    }

    /// Calls `visit` with each row of a query, until it returns false. PostgreSQL sends every row
    /// first, so a query that can have many needs a `LIMIT`.
    pub fn visit_rows<E: From<StoreError>>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut visit: impl FnMut(&dyn Row) -> std::result::Result<bool, E>,
    ) -> std::result::Result<(), E> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql).map_err(StoreError::from)?;
                let mut rows =
                    statement.query(to_sqlite_parameters(parameters)).map_err(StoreError::from)?;
                while let Some(row) = rows.next().map_err(StoreError::from)?
                    && visit(row)?
                {}
            }
            Self::Postgres(connection) => {
                let mut rows = connection.query(sql, parameters)?.into_iter();
                while let Some(row) = rows.next()
                    && visit(&row)?
                {}
            }
        }
        Ok(())
    }

    /// Runs a query once for each of `executions`, and calls `visit` with the index of the execution
    /// and each of its rows. On PostgreSQL all of them take one round trip.
    pub fn visit_rows_of_each<const N: usize>(
        &self,
        sql: &str,
        executions: &[[ValueRef<'_>; N]],
        mut visit: impl FnMut(usize, &dyn Row) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                for (index, values) in executions.iter().enumerate() {
                    let mut rows = statement.query(rusqlite::params_from_iter(values))?;
                    while let Some(row) = rows.next()? {
                        visit(index, row)?;
                    }
                }
            }
            Self::Postgres(connection) => {
                for values in executions {
                    connection.enqueue(sql, &super::value::to_parameters(values));
                }
                let results = connection.flush()?;
                let earlier_count = results.len().saturating_sub(executions.len());
                for (index, rows) in results.iter().skip(earlier_count).enumerate() {
                    rows.iter().try_for_each(|row| visit(index, row))?;
                }
            }
        }
        Ok(())
    }

    /// Maps the first row of a query with `read`, if there is a row.
    pub fn query_optional<T>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        read: impl FnOnce(&dyn Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let (mut read, mut value) = (Some(read), None);
        self.visit_rows(sql, parameters, |row| {
            value = read.take().map(|read| read(row)).transpose()?;
            Ok::<_, StoreError>(false)
        })?;
        Ok(value)
    }

    /// Maps every row of a query with `read`.
    pub fn query_all<T>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
        mut read: impl FnMut(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.visit_rows(sql, parameters, |row| {
            values.push(read(row)?);
            Ok::<_, StoreError>(true)
        })?;
        Ok(values)
    }

    /// Returns the first column of the first row, if there is a row.
    pub fn query_scalar<T: FromSql>(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<T>> {
        self.query_optional(sql, parameters, |row| row.get(0))
    }

    /// Returns the first column of every row as a request id.
    pub fn query_ids(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<RequestId>> {
        self.query_all(sql, parameters, |row| row.get(0).map(RequestId))
    }

    /// Starts a transaction whose queries all see the state at the first of them.
    pub fn begin_read(&self) -> Result<()> {
        match self {
            Self::Sqlite(_) => self.execute("BEGIN", &[])?,
            Self::Postgres(connection) => connection.begin_read(),
        }
        Ok(())
    }

    /// Rolls back the open transaction, if there is one.
    pub fn roll_back(&self) {
        match self {
            Self::Sqlite(connection) if connection.is_autocommit() => {}
            // If the rollback fails, the next `BEGIN` reports the error.
            Self::Sqlite(_) => drop(self.execute("ROLLBACK", &[])),
            Self::Postgres(connection) => connection.roll_back(),
        }
    }
}

/// Converts a row count to a value for `LIMIT`.
pub(super) fn to_limit(row_count: usize) -> i64 {
    i64::try_from(row_count).unwrap_or(i64::MAX)
}
