//! Handles requests whose operation or principal does not load, has been removed or has changed.

use std::sync::Arc;

use super::batch::{Batch, Result};
use crate::gateway::config::Availability;
use crate::gateway::messages::ValidatedRequest;
use crate::kernel::{DecisionId, Intent, Lookup, State};
use crate::store::{Backlog, StoredRequest};

impl Batch<'_> {
    /// Returns the flow if the configuration can decide the waiting request `request`. Otherwise it
    /// is deferred while a file does not load or a removal is recent, and denied after that.
    pub(super) fn require_configuration(
        &mut self,
        mut request: StoredRequest,
        intent: Option<Arc<Intent>>,
    ) -> Result<Option<ValidatedRequest>> {
        let (availability, now) = (self.loaded.get_availability(&request), self.now);
        let (is_broken, is_missing) =
            (availability == Availability::Broken, availability == Availability::Missing);
        let is_modified = request.set_missing(is_missing, now);
        let is_deferred = *request.state() == State::Deferred;
        if is_broken || is_missing && !request.is_removal_final(now) {
            if !is_deferred {
                request.defer_for_configuration(self.ids.random_id(DecisionId), now)?;
            }
            if is_modified || !is_deferred {
                self.save(&mut request)?;
            }
            return Ok(None);
        }
        let Some(intent) = intent else {
            return self.deny_operation_changed(request).map(|()| None);
        };
        let mut flow = ValidatedRequest { request, intent };
        if is_missing {
            // A request without its principal is denied before any fact is used.
            let evaluation =
                self.evaluator().evaluate(&flow, &Lookup::Unavailable, Backlog::default())?;
            drop(flow.request.apply_evaluation(evaluation, now)?);
            return self.save(&mut flow.request).map(|()| None);
        }
        if is_modified {
            self.save(&mut flow.request)?;
        }
        Ok(Some(flow))
    }

    pub(super) fn deny_operation_changed(&mut self, mut request: StoredRequest) -> Result<()> {
        request.deny_operation_changed(self.ids.random_id(DecisionId), self.now)?;
        self.save(&mut request)
    }
}
