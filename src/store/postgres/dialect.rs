//! Translates the store's statements and values for PostgreSQL.

use std::error::Error;
use std::sync::LazyLock;

use bytes::BytesMut;
use regex::{Captures, Regex};
use rusqlite::types::{Value, ValueRef};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::connection::Row;
use crate::store::error::StoreError;

type BoxError = Box<dyn Error + Send + Sync>;

/// Matches an index hint, or a parameter with its optional number.
static TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"INDEXED BY [a-z_]+|\?([0-9]*)").ok());

/// Removes the index hints from `sql`, and replaces its parameter `n` with `prefix` and `n`.
fn replace_parameters(sql: &str, prefix: &str) -> String {
    let mut count = 0;
    let replace = |token: &Captures<'_>| match token.get(1) {
        Some(number) => {
            count = number.as_str().parse().unwrap_or(count + 1);
            format!("{prefix}{count}")
        }
        None => String::new(),
    };
    TOKEN.as_ref().map_or_default(|token| token.replace_all(sql, replace).into_owned())
}

pub(super) fn translate(sql: &str) -> String {
    replace_parameters(sql, "$")
}

/// Builds a statement that runs `sql` once for each element of its parameters, which are arrays of
/// `types`. A query gets the element's one-based index as its last column. It is `None` if `sql` has
/// no such form.
pub(super) fn translate_for_arrays(sql: &str, types: &[Type]) -> Option<String> {
    let join = |format: &dyn Fn(usize, &Type) -> String| {
        (1..).zip(types).map(|(number, kind)| format(number, kind)).collect::<Vec<_>>().join(", ")
    };
    let arrays = join(&|number, kind| format!("${number}::{}[]", kind.name()));
    let names = join(&|number, _| format!("p{number}"));
    let source = format!("unnest({arrays}) WITH ORDINALITY AS batch({names}, ordinal)");
    let body = replace_parameters(sql, "batch.p");
    types.first()?;
    if body.starts_with("SELECT") {
        // `OFFSET 0` keeps it one index lookup for each element, whatever the table's statistics say.
        return Some(format!(
            "SELECT found.*, batch.ordinal FROM {source},
             LATERAL (SELECT * FROM ({body}) AS query OFFSET 0) AS found"
        ));
    }
    if let Some(update) = body.strip_suffix(" WHERE id = batch.p1") {
        // `ANY` bounds the scan of the table, if the planner puts that in the outer loop.
        let sql = format!("{update} FROM {source} WHERE id = batch.p1 AND id = ANY($1)");
        return body.starts_with("UPDATE").then_some(sql);
    }
    let (insert, rest) = body.split_once("VALUES (")?;
    let (values, conflict_clause) = rest.split_once(')')?;
    Some(format!("{insert}SELECT {values} FROM {source}{conflict_clause}"))
}

/// An integer, bytes or NULL. Its encoding follows the type that the server has inferred.
#[derive(Debug)]
pub(super) struct Parameter(pub Value);

/// Fails unless each of `parameters` can be encoded as its element of `types`.
pub(super) fn check_types(parameters: &[Parameter], types: &[Type]) -> Result<(), StoreError> {
    let is_valid = |index: &usize| {
        matches!(
            (parameters.get(*index).map(|parameter| &parameter.0), types.get(*index)),
            (Some(Value::Null), Some(_))
                | (Some(Value::Integer(_)), Some(&Type::INT8 | &Type::BOOL))
                | (Some(Value::Blob(_)), Some(&Type::BYTEA | &Type::TEXT))
        )
    };
    let invalid_index = (0..parameters.len().max(types.len())).find(|index| !is_valid(index));
    invalid_index.map_or(Ok(()), |index| Err(StoreError::InvalidColumn(index)))
}

impl ToSql for Parameter {
    fn to_sql(&self, kind: &Type, output: &mut BytesMut) -> Result<IsNull, BoxError> {
        match &self.0 {
            Value::Integer(value) if *kind == Type::BOOL => (*value != 0).to_sql(kind, output),
            Value::Integer(value) => value.to_sql(kind, output),
            Value::Blob(bytes) => bytes.to_sql(kind, output),
            _ => Ok(IsNull::Yes),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

struct Column<'a>(ValueRef<'a>);

impl<'a> FromSql<'a> for Column<'a> {
    fn from_sql(kind: &Type, bytes: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(match *kind {
            Type::INT8 => ValueRef::Integer(i64::from_sql(kind, bytes)?),
            Type::INT4 => ValueRef::Integer(i32::from_sql(kind, bytes)?.into()),
            Type::BOOL => ValueRef::Integer(bool::from_sql(kind, bytes)?.into()),
            _ => ValueRef::Blob(bytes),
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Row for tokio_postgres::Row {
    fn get_value(&self, column: usize) -> ValueRef<'_> {
        match self.try_get(column) {
            Ok(Some(Column(value))) => value,
            _ => ValueRef::Null,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_numbered_and_hints_removed() {
        let sql = "SELECT a FROM t INDEXED BY t_by_a WHERE a = ? AND b = ?";
        assert_eq!(translate(sql), "SELECT a FROM t  WHERE a = $1 AND b = $2");
        assert_eq!(translate("SELECT ?2, ?1, ?11"), "SELECT $2, $1, $11");
    }

    #[test]
    fn only_a_query_a_plain_insert_and_an_update_by_id_take_arrays() {
        let translate = |sql| translate_for_arrays(sql, &[Type::INT8]);
        assert_eq!(
            translate("INSERT INTO t (a) VALUES (?) ON CONFLICT DO NOTHING").unwrap(),
            "INSERT INTO t (a) SELECT batch.p1 FROM unnest($1::int8[]) WITH ORDINALITY AS batch(p1, ordinal) ON CONFLICT DO NOTHING"
        );
        assert!(translate("UPDATE t SET a = 1 WHERE id = ?").is_some());
        assert_eq!(translate("UPDATE t SET a = 1 WHERE b = ?"), None);
        assert_eq!(translate("DELETE FROM t WHERE id = ?"), None);
        assert_eq!(translate("INSERT INTO t (a) SELECT ? FROM u"), None);
    }
}
