//! Row I/O for a restore: copies rows from the replaced store into the restored one.

use super::error::{Result, StoreError};
use super::load::has_content;
use super::maintenance::MaintenanceTransaction;
use super::snapshot::Snapshot;
use super::value::{params, to_parameters};
use crate::kernel::{RequestId, Timestamp, UsageCounters};

impl MaintenanceTransaction<'_> {
    /// Lists the requests that have not ended, oldest first.
    pub fn list_open_requests(&self) -> Result<Vec<RequestId>> {
        self.connection.query_ids(
            "SELECT id FROM requests INDEXED BY requests_in_line WHERE place IS NOT NULL
             UNION SELECT id FROM requests INDEXED BY requests_waiting WHERE waits_until IS NOT NULL ORDER BY 1",
            &[],
        )
    }

    /// Makes every copy of an open request that a running gateway holds in memory out of date. After a
    /// rollback, a revision could otherwise be reached a second time with another content.
    pub fn skip_revisions(&self) -> Result<()> {
        let sql = "UPDATE requests SET revision = revision + 1000000 WHERE id = ?";
        let ids = self.list_open_requests()?;
        ids.into_iter().try_for_each(|id| self.connection.execute(sql, params![id.0]))
    }

    /// Whether there is a request with this id.
    pub fn has_request(&self, id: RequestId) -> Result<bool> {
        Ok(self
            .connection
            .query_scalar::<i64>("SELECT 1 FROM requests WHERE id = ?", params![id.0])?
            .is_some())
    }

    /// Whether request `id` has content that is not erased.
    pub fn has_content(&self, id: RequestId) -> Result<bool> {
        has_content(self.connection, id)
    }

    /// Copies from `replaced` each idempotency key whose request exists in this store, unless the key
    /// is already bound to a greater request id.
    pub fn carry_over_keys(&self, replaced: &Snapshot<'_>) -> Result<()> {
        // A store that was opened read-only may still have keys in `new_keys`.
        let sql = "SELECT name, request, purpose FROM filed_keys
                   UNION ALL SELECT name, request, purpose FROM new_keys";
        replaced.connection.visit_rows(sql, &[], |row| {
            let (name, request, payload): ([u8; 16], i64, [u8; 16]) =
                (row.get(0)?, row.get(1)?, row.get(2)?);
            self.connection.execute(
                "INSERT INTO filed_keys (name, request, purpose) SELECT ?, id, ? FROM requests WHERE id = ?
                 ON CONFLICT DO UPDATE SET request = excluded.request, purpose = excluded.purpose
                 WHERE request < excluded.request",
                params![name, payload, request],
            )?;
            Ok(true)
        })
    }

    /// Copies the keyless calls of `replaced` whose request this store has.
    pub fn carry_over_calls(&self, replaced: &Snapshot<'_>) -> Result<()> {
        let sql = "SELECT caller, payload, resource, request, has_waited, ended, is_undelivered, window_start
                   FROM keyless_calls";
        replaced.connection.visit_rows(sql, &[], |row| {
            self.connection.execute(
                "INSERT OR REPLACE INTO keyless_calls (caller, payload, resource, request, has_waited, ended, is_undelivered, window_start)
                 SELECT ?1, ?2, ?3, ?4, ?5, iif(ended IS NULL, NULL, ?6), ?7 AND ended IS NOT NULL, iif(ended IS NULL, NULL, ?8)
                 FROM requests WHERE id = ?4",
                &to_parameters(&row.list_values(8)),
            )?;
            Ok(true)
        })
    }

    /// Copies each principal's usage counters from `replaced`.
    pub fn carry_over_usage_counters(&self, replaced: &Snapshot<'_>, now: Timestamp) -> Result<()> {
        let rows: Vec<(String, String)> =
            replaced.connection.query_all("SELECT principal, body FROM meters", &[], |row| {
                Ok((row.get_string(0)?, row.get_string(1)?))
            })?;
        rows.into_iter().try_for_each(|(principal, body)| {
            let newer: UsageCounters = serde_json::from_str(&body)
                .map_err(|_| StoreError::CorruptRow { table: "meters" })?;
            self.apply(|unit| {
                let _: () = unit.get_usage_counters(&principal, now)?.carry_over(newer);
                Ok(())
            })
        })
    }

    /// Copies each running total from `replaced`, unless this store has a later revision of it.
    pub fn carry_over_totals(&self, replaced: &Snapshot<'_>, now: Timestamp) -> Result<()> {
        replaced.connection.visit_rows("SELECT fingerprint, body FROM totals", &[], |row| {
            let (key, body) = (row.get::<[u8; 16]>(0)?, row.get_bytes(1).unwrap_or_default());
            self.apply(|unit| unit.carry_over_total(key.into(), body, now)).map(|()| true)
        })
    }

    /// Deletes every lease. The workers in a backup never ran on this copy.
    pub fn delete_leases(&self) -> Result<()> {
        self.connection.execute("DELETE FROM leases", &[])
    }
}
