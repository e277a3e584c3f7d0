//! Turns a request's transitions into rows of the outbox.

use super::batch::{Batch, Result};
use crate::kernel::notification::{Notification, Phase};
use crate::store::StoredRequest;
use crate::store::outbox::Reminder;

impl Batch<'_> {
    /// Adds the notifications and reminders for `request`, which has just been saved and assigned.
    pub(super) fn add_notifications(
        &mut self,
        request: &StoredRequest,
        previous_phase: Phase,
    ) -> Result<()> {
        let (webhooks, phase) = (&self.config.webhooks, request.saved_phase());
        if webhooks.is_empty() || phase == previous_phase {
            return Ok(());
        }
        if previous_phase.is_pending() {
            self.store.cancel_reminders(request.id);
        }
        let Some(event) = phase.select_event(previous_phase, request) else { return Ok(()) };
        let mut reviewers = Vec::new();
        if phase.is_pending() {
            // A request can need another person without a change of its status.
            if self.store.find_written_reviewers(request).is_none() {
                self.assign_reviewers(request, None)?;
            }
            reviewers = (self.store.find_written_reviewers(request))
                .unwrap_or_else(|| vec![request.actor.person.clone()]);
        }
        let notification = Notification::for_request(event, request, reviewers, self.now);
        for webhook in webhooks.iter().filter(|webhook| webhook.includes_tenant(request.tenant())) {
            if webhook.includes_event(event) {
                self.store.add_notification(webhook.name(), &notification)?;
            }
            if phase.is_pending() {
                for (event, due) in webhook.schedule_reminders(request, self.now) {
                    let webhook = webhook.name().to_owned();
                    self.store.add_reminder(Reminder { request: request.id, webhook, event, due });
                }
            }
        }
        Ok(())
    }
}
