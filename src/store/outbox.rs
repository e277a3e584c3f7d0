//! The outbox: each webhook's undelivered notifications, and the timers of pending requests.
//!
//! A notification is inserted in the commit of its transition. That commit also enforces the bound,
//! without reading a row first, so the bound holds while no server is running.

use std::collections::{BTreeMap, BTreeSet};

use super::connection::{Connection, Row, to_limit};
use super::error::Result;
use super::maintenance::MaintenanceTransaction;
use super::snapshot::Snapshot;
use super::value::params;
use crate::kernel::notification::{DroppedRange, EventType};
use crate::kernel::{Request, RequestId, Timestamp};

/// An undelivered notification is dropped when its webhook has had this many newer ones.
pub const OUTBOX_CAPACITY: i64 = 10_000;

/// A row of `outbox_heads`.
#[derive(Clone, Debug)]
pub struct OutboxHead {
    pub webhook: String,
    pub last_number: i64,
    /// The time of the oldest undelivered notification, if there is one.
    pub oldest_time: Option<Timestamp>,
    /// How many notifications were ever dropped.
    pub dropped_count: i64,
    /// The dropped notifications that have not been reported to the receiver.
    pub unreported: Option<DroppedRange>,
}

/// A row of `reminders`.
#[derive(Clone, Debug)]
pub struct Reminder {
    pub request: RequestId,
    pub webhook: String,
    /// An event for which [`EventType::is_reminder`] is true.
    pub event: EventType,
    pub due: Timestamp,
}

/// The row of `outbox_lease`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutboxLease {
    pub holder: i64,
    pub until: Timestamp,
}

/// The outbox's part of a [`WriteSet`](super::WriteSet).
#[derive(Debug, Default)]
pub(super) struct OutboxWrites {
    /// The time and the body of each new notification, by webhook.
    pub notifications: BTreeMap<String, Vec<(Timestamp, String)>>,
    /// The requests whose stored reminders are deleted.
    pub cancelled_reminders: BTreeSet<RequestId>,
    pub new_reminders: BTreeMap<RequestId, Vec<Reminder>>,
}

impl OutboxWrites {
    pub fn write(&self, connection: &Connection) -> Result<()> {
        for id in &self.cancelled_reminders {
            connection.execute("DELETE FROM reminders WHERE request = ?", params![id.0])?;
        }
        for Reminder { request, webhook, event, due } in self.new_reminders.values().flatten() {
            connection.execute(
                "INSERT INTO reminders (request, webhook, is_expiring, due) VALUES (?, ?, ?, ?)
                 ON CONFLICT (request, webhook, is_expiring) DO UPDATE SET due = excluded.due",
                params![request.0, webhook, *event == EventType::Expiring, due.0],
            )?;
        }
        for (webhook, notifications) in &self.notifications {
            connection.execute(
                "INSERT INTO outbox_heads (webhook, last_number) VALUES (?, ?) ON CONFLICT (webhook)
                 DO UPDATE SET last_number = outbox_heads.last_number + excluded.last_number",
                params![webhook, to_limit(notifications.len())],
            )?;
            for (newer_count, (created, body)) in (0_i64..).zip(notifications.iter().rev()) {
                connection.execute(
                    "INSERT INTO outbox (webhook, number, created, body)
                     SELECT webhook, last_number - ?, ?, ? FROM outbox_heads WHERE webhook = ?",
                    params![newer_count, created.0, body, webhook],
                )?;
            }
            drop_oldest(connection, webhook, OUTBOX_CAPACITY)?;
        }
        Ok(())
    }
}

/// Deletes and counts the notifications of `webhook` that have `kept_count` or more newer ones.
fn drop_oldest(connection: &Connection, webhook: &str, kept_count: i64) -> Result<()> {
    connection.execute(
        "UPDATE outbox_heads SET (dropped_count, unreported_count, dropped_from, dropped_until) = (
             SELECT dropped_count + count(*), unreported_count + count(*),
                    coalesce(dropped_from, min(created)), max(created)
             FROM outbox WHERE outbox.webhook = ?1 AND number <= last_number - ?2)
         WHERE webhook = ?1
           AND EXISTS (SELECT 1 FROM outbox WHERE outbox.webhook = ?1 AND number <= last_number - ?2)",
        params![webhook, kept_count],
    )?;
    connection.execute(
        "DELETE FROM outbox WHERE webhook = ?1
         AND number <= (SELECT last_number - ?2 FROM outbox_heads WHERE webhook = ?1)",
        params![webhook, kept_count],
    )
}

fn list_heads(connection: &Connection) -> Result<Vec<OutboxHead>> {
    let sql = "SELECT webhook, last_number, dropped_count, unreported_count, dropped_from, dropped_until,
                      (SELECT created FROM outbox WHERE outbox.webhook = outbox_heads.webhook ORDER BY number LIMIT 1)
               FROM outbox_heads";
    connection.query_all(sql, &[], |row| {
        let (count, times) = (row.get(3)?, read_time(row, 4)?.zip(read_time(row, 5)?));
        Ok(OutboxHead {
            webhook: row.get_string(0)?,
            last_number: row.get(1)?,
            dropped_count: row.get(2)?,
            unreported: times.map(|(from, until)| DroppedRange { count, from, until }),
            oldest_time: read_time(row, 6)?,
        })
    })
}

fn read_time(row: &dyn Row, column: usize) -> Result<Option<Timestamp>> {
    Ok(row.get::<Option<i64>>(column)?.map(Timestamp))
}

/// Returns the lease, and when the next reminder is due.
fn read_schedule(connection: &Connection) -> Result<(Option<OutboxLease>, Option<Timestamp>)> {
    let sql = "SELECT (SELECT holder FROM outbox_lease), (SELECT until FROM outbox_lease),
                      (SELECT min(due) FROM reminders)";
    let schedule = connection.query_optional(sql, &[], |row| {
        let lease = row.get::<Option<i64>>(0)?.zip(read_time(row, 1)?);
        Ok((lease.map(|(holder, until)| OutboxLease { holder, until }), read_time(row, 2)?))
    })?;
    Ok(schedule.unwrap_or_default())
}

impl Snapshot<'_> {
    /// Lists the state of each webhook that has had a notification.
    pub fn list_outbox_heads(&self) -> Result<Vec<OutboxHead>> {
        list_heads(self.connection)
    }

    /// Returns the outbox's lease, and when the next reminder is due.
    pub fn read_outbox_schedule(&self) -> Result<(Option<OutboxLease>, Option<Timestamp>)> {
        read_schedule(self.connection)
    }

    /// Lists the number and the body of each undelivered notification of `webhook` after `number`
    /// that was created after `cutoff`. A body that is not text is empty.
    pub fn list_notifications(
        &self,
        webhook: &str,
        number: i64,
        cutoff: Timestamp,
    ) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT number, body FROM outbox WHERE webhook = ? AND number > ? AND created > ? ORDER BY number";
        self.connection.query_all(sql, params![webhook, number, cutoff.0], |row| {
            Ok((row.get(0)?, row.get_string(1).unwrap_or_default()))
        })
    }

    /// Lists the first `limit` reminders that are due at `now`.
    pub fn list_due_reminders(&self, now: Timestamp, limit: usize) -> Result<Vec<Reminder>> {
        let sql = "SELECT request, webhook, is_expiring, due FROM reminders WHERE due <= ? ORDER BY due LIMIT ?";
        self.connection.query_all(sql, params![now.0, to_limit(limit)], |row| {
            Ok(Reminder {
                request: RequestId(row.get(0)?),
                webhook: row.get_string(1)?,
                event: if row.get(2)? { EventType::Expiring } else { EventType::Reminder },
                due: Timestamp(row.get(3)?),
            })
        })
    }

    /// Lists the ids of the people who have `request` in their review queue as answerable.
    pub fn list_reviewer_ids(&self, request: &Request) -> Result<Vec<String>> {
        let reviewers = self.list_reviewers(request.id)?;
        Ok(reviewers.iter().filter_map(|owner| owner.find_person(request.tenant())).collect())
    }
}

impl MaintenanceTransaction<'_> {
    /// See [`Snapshot::list_outbox_heads`].
    pub fn list_outbox_heads(&self) -> Result<Vec<OutboxHead>> {
        list_heads(self.connection)
    }

    /// Returns the outbox's lease, which may have ended.
    pub fn read_outbox_lease(&self) -> Result<Option<OutboxLease>> {
        Ok(read_schedule(self.connection)?.0)
    }

    /// Replaces the outbox's lease.
    pub fn set_outbox_lease(&self, lease: Option<OutboxLease>) -> Result<()> {
        self.connection.execute("DELETE FROM outbox_lease", &[])?;
        lease.map_or(Ok(()), |OutboxLease { holder, until }| {
            let sql = "INSERT INTO outbox_lease (holder, until) VALUES (?, ?)";
            self.connection.execute(sql, params![holder, until.0])
        })
    }

    /// Deletes a notification that was delivered, or is obsolete.
    pub fn delete_notification(&self, webhook: &str, number: i64) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE webhook = ? AND number = ?";
        self.connection.execute(sql, params![webhook, number])
    }

    /// Deletes `reminder`, unless it has been rescheduled.
    pub fn delete_reminder(&self, reminder: &Reminder) -> Result<()> {
        let Reminder { request, webhook, event, due } = reminder;
        self.connection.execute(
            "DELETE FROM reminders WHERE request = ? AND webhook = ? AND is_expiring = ? AND due = ?",
            params![request.0, webhook, *event == EventType::Expiring, due.0],
        )
    }

    /// Drops the notifications of `head` up to the last one that was created by `cutoff`.
    pub fn drop_notifications(&self, head: &OutboxHead, cutoff: Timestamp) -> Result<()> {
        let sql = "SELECT number FROM outbox WHERE webhook = ? AND created <= ? ORDER BY number DESC LIMIT 1";
        let number = self.connection.query_scalar::<i64>(sql, params![head.webhook, cutoff.0])?;
        number.map_or(Ok(()), |number| {
            drop_oldest(self.connection, &head.webhook, head.last_number - number)
        })
    }

    /// Clears the [`OutboxHead::unreported`] of `webhook`.
    pub fn mark_drops_reported(&self, webhook: &str) -> Result<()> {
        let sql = "UPDATE outbox_heads SET unreported_count = 0, dropped_from = NULL, dropped_until = NULL
                   WHERE webhook = ?";
        self.connection.execute(sql, params![webhook])
    }
}
