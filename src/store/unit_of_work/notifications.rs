//! Adds notifications and reminders to the commit of the transition that causes them.

use super::state::UnitOfWork;
use crate::kernel::notification::Notification;
use crate::kernel::{Request, RequestId};
use crate::store::error::{Result, StoreError};
use crate::store::outbox::Reminder;
use crate::store::rows::ListWrite;

impl UnitOfWork<'_> {
    /// Appends `notification` to the outbox of `webhook`.
    pub fn add_notification(&mut self, webhook: &str, notification: &Notification) -> Result<()> {
        let body = serde_json::to_string(notification)
            .map_err(|_| StoreError::CorruptRow { table: "outbox" })?;
        let notifications = self.writes.outbox.notifications.entry(webhook.to_owned()).or_default();
        notifications.push((notification.timestamp, body));
        Ok(())
    }

    /// Schedules `reminder`. Its request's earlier reminders must have been cancelled.
    pub fn add_reminder(&mut self, reminder: Reminder) {
        self.writes.outbox.new_reminders.entry(reminder.request).or_default().push(reminder);
    }

    /// Deletes every reminder of request `id`.
    pub fn cancel_reminders(&mut self, id: RequestId) {
        self.writes.outbox.new_reminders.remove(&id);
        self.writes.outbox.cancelled_reminders.insert(id);
    }

    /// Lists the people for whom this unit has last made `request` answerable. It is `None` if the
    /// unit has not changed the request's rows in the review queues.
    pub fn find_written_reviewers(&self, request: &Request) -> Option<Vec<String>> {
        let tenant = request.tenant();
        self.writes.lists.iter().rev().find_map(|write| match write {
            ListWrite::SetReviewers(row, people) if row.request == request.id => {
                Some(people.iter().filter_map(|owner| owner.find_person(tenant)).collect())
            }
            ListWrite::Enqueue { person, row, is_answerable } if row.request == request.id => {
                Some(Vec::from_iter(person.find_person(tenant).filter(|_| *is_answerable)))
            }
            _ => None,
        })
    }
}
