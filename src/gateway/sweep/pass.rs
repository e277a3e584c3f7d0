//! One pass of the sweeper over one snapshot, and the work that it has found so far.

use std::collections::BTreeSet;

use super::scope::SweepScope;
use crate::gateway::call::Call;
use crate::gateway::config::ConfigSnapshot;
use crate::gateway::context::Context;
use crate::gateway::messages::{Maintenance, MaintenanceSlice, Prefetched, SweepToken};
use crate::kernel::{Fingerprint, Request, RequestId, Timestamp};
use crate::store::{Snapshot, StoreError, StoredRequest};

/// The maximum number of requests of each kind that one bounded pass examines.
const MAX_CANDIDATES: usize = 1024;
/// The maximum weight of a slice, which bounds its time under the write lock. Most items weigh 1.
const MAX_SLICE_WEIGHT: usize = 16;

/// The work that a pass has found.
#[derive(Default)]
pub(in crate::gateway) struct SweepPlan {
    /// For the engine, in order.
    pub slices: Vec<MaintenanceSlice>,
    /// Probes, whose results reach the engine only if they change something.
    pub calls: Vec<Call>,
    /// Whether a bound left work for the next pass.
    pub has_more: bool,
    /// The earliest time at which work can become due without a commit, if that is sooner than any
    /// deadline or erasure.
    pub(super) repeat_at: Option<Timestamp>,
    last_slice_weight: usize,
}

pub(super) struct Pass<'a> {
    pub context: &'a Context,
    pub snapshot: &'a Snapshot<'a>,
    pub loaded: ConfigSnapshot,
    pub scope: SweepScope,
    pub token: &'a SweepToken,
    pub now: Timestamp,
    pub plan: SweepPlan,
    /// The requests whose rows have been found corrupt and logged.
    pub corrupt_requests: &'a mut BTreeSet<RequestId>,
}

impl Pass<'_> {
    /// The maximum number of requests of one kind to examine.
    pub fn limit(&self) -> usize {
        if self.scope == SweepScope::Full { usize::MAX } else { MAX_CANDIDATES }
    }

    /// The number of rows to query in order to get `limit` that are not corrupt.
    pub fn query_limit(&self) -> usize {
        self.limit().saturating_add(self.corrupt_requests.len())
    }

    /// Whether requests on `resource` are within its scope.
    pub fn covers_resource(&self, resource: Fingerprint) -> bool {
        !matches!(self.scope, SweepScope::Resource(only) if only != resource)
    }

    /// Whether the pass's scope permits work that calls the connector of `request`.
    pub fn may_call_connector(&self, request: &Request) -> bool {
        self.scope != SweepScope::Startup
            || self
                .loaded
                .config
                .get_connector(request)
                .is_none_or(|connector| connector.is_in_process())
    }

    /// Asks for another pass by `time`, even if nothing is committed until then.
    pub fn repeat_by(&mut self, time: Timestamp) {
        self.plan.repeat_at = Some(self.plan.repeat_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn push(&mut self, item: Maintenance) {
        let weight = match &item {
            // An output or a text can have megabytes, which the database overwrites with zeros.
            Maintenance::EraseOutput(..) => MAX_SLICE_WEIGHT / 2,
            Maintenance::EraseContent(request) => {
                (request.list_text_digests().len() * MAX_SLICE_WEIGHT / 2).max(1)
            }
            Maintenance::WriteHistoryBlock(_) => MAX_SLICE_WEIGHT / 4,
            _ => 1,
        };
        let plan = &mut self.plan;
        plan.last_slice_weight += weight;
        match plan.slices.last_mut().filter(|_| plan.last_slice_weight <= MAX_SLICE_WEIGHT) {
            Some(slice) => slice.items.push(item),
            None => {
                plan.last_slice_weight = weight;
                plan.slices.push(MaintenanceSlice {
                    items: vec![item],
                    token: self.token.clone(),
                    on_commit: None,
                });
            }
        }
    }

    /// Loads request `id`. If its row is corrupt, it logs that once and returns `None`.
    pub fn load_request(&mut self, id: RequestId) -> Result<Option<StoredRequest>, StoreError> {
        let result = self.snapshot.rows().require_request(id);
        self.skip_if_corrupt(result)
    }

    /// Validates the content of `request`. If that is corrupt, it logs that once and gives no intent.
    pub fn validate(&mut self, request: StoredRequest) -> Result<Prefetched, StoreError> {
        let result = self.loaded.config.validate_stored(&mut self.snapshot.rows(), &request);
        Ok(Prefetched { intent: self.skip_if_corrupt(result)?.flatten(), request })
    }

    fn skip_if_corrupt<T>(
        &mut self,
        result: Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        match result {
            Err(error @ StoreError::CorruptRequest { id, .. }) => {
                if self.corrupt_requests.insert(id) {
                    tracing::error!(event = "request-set-aside", request_id = %id, error = %error);
                    self.context.metrics.corrupt_requests.inc();
                }
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}
