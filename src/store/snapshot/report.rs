//! Reads the requests, contents and receipts for one page of a report. On PostgreSQL the number of
//! round trips does not depend on the number of rows.

use std::ops::RangeInclusive;

use rusqlite::types::ValueRef;

use super::transaction::Snapshot;
use crate::kernel::{Request, RequestId, codec};
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};

/// A larger entry is read by a second query, once its size is known to fit in the page.
const MAX_INLINE_BYTES: usize = 4096;
/// A page ends with the entry that reaches this size.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// One range query reads two receipts if at most this many others are between them.
const MAX_SEQUENCE_GAP: i64 = 4;

/// A request with its stored content.
pub struct ReportEntry {
    pub request: Request,
    /// The resource, and the arguments as JSON. `None` after erasure. Both are empty if they were
    /// not asked for, or if the proposal failed validation.
    pub content: Option<(String, String)>,
}

impl ReportEntry {
    /// Reads a row of the query that [`build_entry_query`] builds. Returns `None` if the row has
    /// only its size.
    fn from_row(id: RequestId, row: &dyn Row) -> Result<Option<Self>> {
        let Some(body) = row.get_bytes(2) else { return Ok(None) };
        let to_error = |column| StoreError::CorruptRequest { id, column };
        let request = codec::decode(body).map_err(|_| to_error("body"))?;
        let get_text = |column| match row.get_value(column) {
            ValueRef::Null => Ok(String::new()),
            _ => row.get_string(column).map_err(|_| to_error("arguments")),
        };
        let content = match row.get::<Option<i64>>(1)? {
            Some(_) => Some((get_text(3)?, get_text(4)?)),
            None => None,
        };
        Ok(Some(Self { request, content }))
    }
}

/// Builds the query for one entry. If the entry exceeds `max_bytes`, only its size is returned.
fn build_entry_query(includes_content: bool, max_bytes: Option<usize>) -> String {
    let (size, columns): (_, &[&str]) = match includes_content {
        true => (
            "octet_length(body) + coalesce(octet_length(contents.resource) + octet_length(arguments), 0)",
            &["body", "contents.resource", "arguments"],
        ),
        false => ("octet_length(body)", &["body"]),
    };
    let format_column = |column: &&str| match max_bytes {
        Some(max_bytes) => format!("CASE WHEN {size} <= {max_bytes} THEN {column} END"),
        None => (*column).to_owned(),
    };
    let mut columns: Vec<String> = columns.iter().map(format_column).collect();
    // On PostgreSQL a query over arrays has one more column, so the count must be fixed.
    columns.resize(3, "NULL".into());
    format!(
        "SELECT {size}, contents.id, {} FROM requests LEFT JOIN contents ON contents.id = requests.id
         WHERE requests.id = ?",
        columns.join(", ")
    )
}

impl Snapshot<'_> {
    /// Lists the first `limit` requests of all tenants that are in `ids`, in ascending order.
    pub fn list_requests_in(
        &self,
        ids: &RangeInclusive<RequestId>,
        limit: usize,
    ) -> Result<Vec<RequestId>> {
        let mut listed =
            self.list_request_ids(RequestId(ids.start().0.saturating_sub(1)), limit)?;
        listed.retain(|id| ids.contains(id));
        Ok(listed)
    }

    /// Reads the entries of a prefix of `ids`, in order: all of them, or as many as reach
    /// `MAX_PAGE_BYTES`. Fails if one is missing or corrupt.
    pub fn read_report_entries(
        &self,
        ids: &[RequestId],
        includes_content: bool,
    ) -> Result<Vec<ReportEntry>> {
        let mut slots: Vec<(RequestId, usize, Option<ReportEntry>)> =
            ids.iter().map(|id| (*id, 0, None)).collect();
        for max_bytes in [Some(MAX_INLINE_BYTES), None] {
            let mut unread: Vec<_> = slots.iter_mut().filter(|slot| slot.2.is_none()).collect();
            let executions: Vec<_> =
                unread.iter().map(|(id, ..)| [ValueRef::Integer(id.0)]).collect();
            let sql = build_entry_query(includes_content, max_bytes);
            self.connection.visit_rows_of_each(&sql, &executions, |index, row| {
                if let Some((id, byte_count, entry)) = unread.get_mut(index) {
                    *byte_count = row.get::<i64>(0)?.try_into().unwrap_or(0);
                    *entry = ReportEntry::from_row(*id, row)?;
                }
                Ok(())
            })?;
            let mut page_bytes = 0;
            slots.retain(|(_, byte_count, _)| {
                let has_capacity = page_bytes < MAX_PAGE_BYTES;
                page_bytes += byte_count;
                has_capacity
            });
        }
        (slots.into_iter())
            .map(|(id, _, entry)| entry.ok_or(StoreError::CorruptRequest { id, column: "id" }))
            .collect()
    }

    /// Calls `visit` with the body of each receipt in `sequences` and the value that is paired with
    /// it, in the order of the chain. `sequences` must be sorted. Fails if a receipt is missing.
    pub fn visit_receipt_bodies<T>(
        &self,
        sequences: &[(i64, T)],
        mut visit: impl FnMut(&T, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let runs = sequences.chunk_by(|left, right| right.0 - left.0 <= MAX_SEQUENCE_GAP + 1);
        let ranges: Vec<_> = runs
            .filter_map(|run| Some([run.first()?.0, run.last()?.0].map(ValueRef::Integer)))
            .collect();
        let sql =
            "SELECT sequence, body FROM receipts WHERE sequence BETWEEN ? AND ? ORDER BY sequence";
        let mut remaining = sequences.iter().peekable();
        self.connection.visit_rows_of_each(sql, &ranges, |_, row| {
            let sequence: i64 = row.get(0)?;
            while let Some((_, value)) = remaining.next_if(|(expected, _)| *expected == sequence) {
                visit(value, row.get_bytes(1).unwrap_or_default())?;
            }
            Ok(())
        })?;
        remaining.next().map_or(Ok(()), |_| Err(StoreError::CorruptRow { table: "receipts" }))
    }
}
