//! The migration of a stored request to schema version 3.

use super::Request;
use crate::kernel::Directory;
use crate::kernel::baseline::Baseline;

impl Request {
    /// Sets the fields that schema version 3 added. The tenant is that of its person in
    /// `directory`, or else that of someone who answered it.
    pub fn upgrade_to_version_3(&mut self, directory: &Directory, has_named_resource: bool) {
        let people = std::iter::once(&self.actor.person).chain(&self.answered_by);
        self.tenant = people.filter_map(|id| directory.find_tenant(id)).map(str::to_owned).next();
        if !self.status().is_open() {
            return;
        }
        if !has_named_resource {
            self.set_unnamed_resource();
        }
        self.order.has_waited = self.decision.is_some();
        self.baseline = match &self.decision {
            None => Baseline::Unset,
            Some(decision) if decision.shows_facts => {
                Baseline::from_snapshot(self.fact_snapshot.as_ref(), true)
            }
            Some(_) => Baseline::Unavailable,
        };
    }
}
