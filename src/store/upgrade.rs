//! The part of the migration to schema version 3 that needs the principals: stored requests get
//! their tenant, and the rows that are derived from them are rebuilt.

use super::connection::Connection;
use super::database::Store;
use super::error::{Result, StoreError};
use super::maintenance::MaintenanceTransaction;
use super::rows::{BacklogState, ListOwner};
use super::value::params;
use super::write::write_backlog_row;
use crate::kernel::{Directory, Request, RequestId, codec};

/// How many request ids are held in memory at a time.
const PAGE_SIZE: u32 = 4096;

impl Store {
    /// Whether [`Self::assign_tenants`] has any request to update.
    pub fn has_requests_without_tenant(&mut self) -> Result<bool> {
        Ok(find_last_request_without_tenant(self.read()?.connection)?.is_some())
    }

    /// Gives each request of an earlier schema version its tenant from `directory`, in one
    /// transaction. Once that is done it only reads one empty table.
    pub fn assign_tenants(&mut self, directory: &Directory) -> Result<()> {
        if find_last_request_without_tenant(self.read()?.connection)?.is_none() {
            return Ok(());
        }
        let transaction = self.begin_maintenance()?;
        // Another process may have done it while this one waited for the lock.
        let Some(last_id) = find_last_request_without_tenant(transaction.connection)? else {
            return Ok(());
        };
        transaction.connection.as_sqlite()?.execute_batch(
            "CREATE TEMP TABLE request_tenants (id INTEGER PRIMARY KEY, prefix TEXT NOT NULL)",
        )?;
        let mut cursor = i64::MIN;
        loop {
            let sql = "SELECT id FROM requests WHERE id > ? AND id <= ? ORDER BY id LIMIT ?";
            let ids = transaction.connection.query_ids(sql, params![cursor, last_id, PAGE_SIZE])?;
            let Some(last) = ids.last() else { break };
            cursor = last.0;
            ids.into_iter().try_for_each(|id| transaction.upgrade_request(id, directory))?;
        }
        transaction.supersede_earlier_writes()?;
        transaction.connection.as_sqlite()?.execute_batch(
            "UPDATE history SET person = prefix || person FROM request_tenants WHERE id = request;
             UPDATE queue SET person = prefix || person FROM request_tenants WHERE id = request;
             DROP TABLE request_tenants;
             DELETE FROM reviewers_as_of;
             DELETE FROM requests_without_tenant",
        )?;
        transaction.commit()
    }
}

fn find_last_request_without_tenant(connection: &Connection) -> Result<Option<i64>> {
    // Requests get their tenants before they are moved to PostgreSQL.
    if connection.is_remote() {
        return Ok(None);
    }
    connection.query_scalar("SELECT last_id FROM requests_without_tenant", &[])
}

impl MaintenanceTransaction<'_> {
    /// Marks each waiting write as superseded if its caller has a later one for the same resource.
    fn supersede_earlier_writes(&self) -> Result<()> {
        let sql = "SELECT request FROM backlog AS earlier WHERE EXISTS (SELECT 1 FROM backlog
                   WHERE order_key = earlier.order_key AND caller = earlier.caller AND request > earlier.request)";
        self.connection.query_ids(sql, &[])?.into_iter().try_for_each(|id| {
            let mut request = self.apply(|unit| unit.require_request(id))?;
            request.supersede();
            self.rewrite_request(&request)
        })
    }

    fn rewrite_request(&self, request: &Request) -> Result<()> {
        let mut body = Vec::new();
        codec::encode(request, &mut body)
            .map_err(|_| StoreError::CorruptRequest { id: request.id, column: "body" })?;
        let resource = request.action().map(|action| action.resource.0);
        self.connection.execute(
            "UPDATE requests SET revision = revision + 1, body = ?, status = ?, resource = ? WHERE id = ?",
            params![body, request.status().name(), resource, request.id.0],
        )
    }

    fn upgrade_request(&self, id: RequestId, directory: &Directory) -> Result<()> {
        let mut request = match self.apply(|unit| unit.require_request(id)) {
            // A row that cannot be decoded stays as it is, and must not block the others.
            Err(StoreError::CorruptRequest { .. }) => return Ok(()),
            request => request?,
        };
        let sql = "SELECT resource != '' FROM contents WHERE id = ?";
        let has_named_resource = !request.status().is_open()
            || self.connection.query_scalar(sql, params![id.0])? == Some(true);
        request.upgrade_to_version_3(directory, has_named_resource);
        self.rewrite_request(&request)?;
        let prefix = ListOwner::new(request.tenant(), "");
        self.connection
            .execute("INSERT INTO request_tenants VALUES (?, ?)", params![id.0, prefix.0])?;
        if let Some(state) = BacklogState::from_request(&request) {
            write_backlog_row(
                self.connection,
                (request.order_key(), request.actor.caller(), id),
                Some(state),
                request.tenant(),
            )?;
        }
        Ok(())
    }
}
