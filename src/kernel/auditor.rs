//! The built-in role `auditor`, and what the receipts of an auditor's reads name.

use serde::{Deserialize, Serialize};

use super::{Directory, Person, Timestamp};

const AUDITOR_ROLE: &str = "auditor";

/// The kind of data that an auditor has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditView {
    /// Rows of the tenant's history.
    History,
    /// One request's content and timeline.
    Request,
    /// One request's certificate.
    Certificate,
    /// The report of a period, with content.
    Report,
    /// The report of a period, without content.
    Summary,
}

impl Person {
    /// Whether the person has the role `auditor`, which excludes them from acting on the requests
    /// of others.
    pub fn is_auditor(&self) -> bool {
        self.roles.iter().any(|role| role == AUDITOR_ROLE)
    }
}

impl Directory {
    /// Whether `principal_id` is an auditor whose scope is valid at `now`. An agent never is.
    pub fn may_audit(&self, principal_id: &str, now: Timestamp) -> bool {
        let person = self.people.get(principal_id);
        person.is_some_and(|person| person.is_auditor() && person.scope.is_valid_at(now))
    }
}
