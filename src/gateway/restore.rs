//! Makes a restored store safe to run: no request in it runs a second time.

use crate::connector::sample::CONNECTOR_NAMES;
use crate::kernel::notification::{EventType, Notification, Phase};
use crate::kernel::{FactsText, Keyring, Request, RequestId, State, Status, Timestamp};
use crate::store::{MaintenanceTransaction, Snapshot, Store, StoreError};

/// The first schema version in which execution ids are derived instead of random.
const DERIVED_IDS_VERSION: i64 = 3;
/// How many request ids are held in memory at a time.
const PAGE_SIZE: usize = 4096;

/// The changes that [`quarantine_requests`] made.
#[derive(Clone, Debug, Default)]
pub struct RestoreReport {
    /// The writes that are now `unknown`, each with its status in the replaced store.
    pub unknown: Vec<(RequestId, Option<Status>)>,
    /// The requests that took their final status from the replaced store, each with that status.
    pub ended: Vec<(RequestId, Status)>,
    /// How many writes were copied from the replaced store, with their keys.
    pub carried_count: usize,
    /// Whether a part of the replaced store could not be read.
    pub is_incomplete: bool,
}

/// Copies from `replaced` the later writes, the final states, the idempotency keys, the erasures, the
/// usage counters and the totals, and makes every write that is still open unknown. It is one
/// transaction.
pub fn quarantine_requests(
    store: &mut Store,
    replaced: Option<&mut Store>,
    keys: &Keyring,
    backup_schema_version: i64,
    now: Timestamp,
) -> Result<RestoreReport, StoreError> {
    let transaction = store.begin_maintenance()?;
    let report =
        quarantine_in_transaction(&transaction, replaced, keys, backup_schema_version, now)?;
    transaction.commit().map(|()| report)
}

/// Makes every open write unknown, in a shared store that has lost its latest commits.
pub fn quarantine_after_rollback(
    transaction: &MaintenanceTransaction<'_>,
    keys: &Keyring,
    now: Timestamp,
) -> Result<RestoreReport, StoreError> {
    transaction.skip_revisions()?;
    quarantine_in_transaction(transaction, None, keys, DERIVED_IDS_VERSION, now)
}

fn quarantine_in_transaction(
    store: &MaintenanceTransaction<'_>,
    replaced: Option<&mut Store>,
    keys: &Keyring,
    backup_schema_version: i64,
    now: Timestamp,
) -> Result<RestoreReport, StoreError> {
    let mut restore =
        Restore { store, keys, now, report: RestoreReport::default(), events: Vec::new() };
    let replaced = replaced.and_then(|replaced| restore.record_read_error(replaced.read()));
    if let Some(replaced) = &replaced {
        // A final state may name a later request, so those are copied first.
        restore.visit_request_ids(replaced, Restore::carry_over_write)?;
        restore.visit_request_ids(replaced, Restore::carry_over_final_state)?;
    }
    for id in restore.store.list_open_requests()? {
        let newer =
            replaced.as_ref().and_then(|replaced| replaced.rows().get_request(id).ok().flatten());
        restore.mark_restored(
            id,
            newer.as_deref(),
            backup_schema_version >= DERIVED_IDS_VERSION,
        )?;
    }
    if let Some(replaced) = &replaced {
        // A failed write to the restored store fails its commit as well.
        let results = [
            restore.store.carry_over_keys(replaced),
            restore.store.carry_over_calls(replaced),
            restore.store.carry_over_usage_counters(replaced, now),
            restore.store.carry_over_totals(replaced, now),
        ];
        restore.report.is_incomplete |= results.iter().any(Result::is_err);
    }
    restore.add_notifications()?;
    restore.store.delete_leases()?;
    restore.store.delete_history_blocks()?;
    Ok(restore.report)
}

struct Restore<'a> {
    store: &'a MaintenanceTransaction<'a>,
    keys: &'a Keyring,
    now: Timestamp,
    report: RestoreReport,
    /// The transitions that webhooks are notified of.
    events: Vec<(RequestId, EventType)>,
}

/// Whether `request` writes to a sample system, whose data a restore resets to that of the backup.
fn is_sample_write(request: &Request) -> bool {
    request
        .action()
        .is_some_and(|action| action.writes && CONNECTOR_NAMES.contains(&&*action.connector))
}

impl Restore<'_> {
    /// Records a failure to read the replaced store, which may be corrupt.
    fn record_read_error<T>(&mut self, result: Result<T, StoreError>) -> Option<T> {
        self.report.is_incomplete |= result.is_err();
        result.ok()
    }

    /// Adds `events` to the outbox of every webhook, and ends the outbox's lease. The
    /// settings are not loaded here, so each webhook's `tenant` and `events` apply at delivery.
    fn add_notifications(&self) -> Result<(), StoreError> {
        let heads = self.store.list_outbox_heads()?;
        for (id, event) in self.events.iter().filter(|_| !heads.is_empty()) {
            self.store.apply(|unit| {
                let request = unit.require_request(*id)?;
                // A restore does not load the principals, so this names only the requester.
                let notification = Notification::for_request(
                    *event,
                    &request,
                    Vec::new(),
                    &Default::default(),
                    self.now,
                );
                unit.cancel_reminders(*id);
                heads
                    .iter()
                    .try_for_each(|head| unit.add_notification(&head.webhook, &notification))
            })?;
        }
        self.store.set_outbox_lease(None)
    }

    /// Calls `visit` with the id of each request in `replaced`, in ascending order.
    fn visit_request_ids(
        &mut self,
        replaced: &Snapshot<'_>,
        visit: fn(&mut Self, &Snapshot<'_>, RequestId) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut last_id = RequestId(i64::MIN);
        while let Some(ids) = self.record_read_error(replaced.list_request_ids(last_id, PAGE_SIZE))
            && let Some(&last) = ids.last()
        {
            last_id = last;
            ids.into_iter().try_for_each(|id| visit(self, replaced, id))?;
        }
        Ok(())
    }

    /// Reads request `id` from `replaced`, with the resource texts that it needs.
    fn read_replaced_request(&mut self, replaced: &Snapshot<'_>, id: RequestId) -> Option<Request> {
        let stored = self.record_read_error(replaced.rows().require_request(id))?;
        let mut request = Request::clone(&stored);
        for digest in request.list_text_digests() {
            if let Some(text) = self.record_read_error(replaced.get_text(digest)).flatten() {
                request.attach_text(FactsText::new(&text));
            }
        }
        Some(request)
    }

    /// Copies request `id` from `replaced` if the backup lacks it, and it is a write to an external
    /// system.
    fn carry_over_write(
        &mut self,
        replaced: &Snapshot<'_>,
        id: RequestId,
    ) -> Result<(), StoreError> {
        if self.store.has_request(id)? {
            return Ok(());
        }
        let is_external_write =
            |request: &Request| request.order_key().is_some() && !is_sample_write(request);
        let Some(request) = self.read_replaced_request(replaced, id).filter(is_external_write)
        else {
            return Ok(());
        };
        let content = replaced.rows().get_content_row(id).map(|row| row.cloned());
        let content = self.record_read_error(content).flatten();
        self.store.apply(|unit| {
            let mut request = unit.insert_request(request.into_carried_over(), content);
            unit.save(&mut request, self.keys, self.now)
        })?;
        self.report.carried_count += 1;
        Ok(())
    }

    /// Gives request `id` the final state that it has in `replaced`, and erases its content if
    /// `replaced` has erased it.
    fn carry_over_final_state(
        &mut self,
        replaced: &Snapshot<'_>,
        id: RequestId,
    ) -> Result<(), StoreError> {
        let mut request = match self.store.apply(|unit| unit.get_request(id)) {
            Ok(Some(request)) => request,
            Ok(None) | Err(StoreError::CorruptRequest { .. }) => return Ok(()),
            Err(error) => return Err(error),
        };
        let needs_erasure = self.record_read_error(replaced.has_content(id)) == Some(false)
            && self.store.has_content(id)?;
        if !request.status().has_run()
            && let Some(newer) = self.read_replaced_request(replaced, id)
            && request.is_superseded_by(&newer)
            && self.can_adopt(&newer, needs_erasure)?
        {
            let previous_phase = Phase::from_request(&request);
            request.adopt_final_state(newer);
            self.store.apply(|unit| unit.save(&mut request, self.keys, self.now))?;
            self.report.ended.push((id, request.status()));
            let event = Phase::Ended.select_event(previous_phase, &request);
            self.events.extend(event.map(|event| (id, event)));
        }
        if needs_erasure && !request.status().is_open() {
            self.store.apply(|unit| unit.erase_content(&mut request, self.keys, self.now))?;
        }
        Ok(())
    }

    /// Whether the final state of `newer` is valid in the restored workspace.
    fn can_adopt(&self, newer: &Request, needs_erasure: bool) -> Result<bool, StoreError> {
        match newer.state() {
            State::Replaced(next) | State::Joined(next) => self.store.has_request(*next),
            // The restore may have undone the effect, but only an ended request can be erased.
            State::Executed(_) if is_sample_write(newer) => Ok(needs_erasure),
            _ => Ok(true),
        }
    }

    /// Makes the open request `id` unknown if it is a write. `newer` is the same request in the
    /// replaced store.
    fn mark_restored(
        &mut self,
        id: RequestId,
        newer: Option<&Request>,
        has_derived_ids: bool,
    ) -> Result<(), StoreError> {
        let mut request = self.store.apply(|unit| unit.require_request(id))?;
        if !request.mark_restored(newer, has_derived_ids, self.keys) {
            return Ok(());
        }
        self.report.unknown.push((id, newer.map(Request::status)));
        self.events.push((id, EventType::Unknown));
        self.store.apply(|unit| unit.save(&mut request, self.keys, self.now))
    }
}
