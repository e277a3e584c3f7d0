//! The execution ids of a write. They are derived from its caller, key and attempt number, so a
//! restored workspace can ask a system about attempts that its backup has no record of.

use serde::{Deserialize, Serialize};

use super::Request;
use super::totals::RequestTotals;
use crate::kernel::{ExecutionId, Fingerprint, Keyring, Timestamp};

/// The number of executions that may end without a write before the request fails.
pub(super) const MAX_ATTEMPTS: u32 = 3;

/// The state from which a write's execution ids are derived, and its retry state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attempts {
    /// A fingerprint of the tenant, caller, key and payload. Without a key, ids are derived from
    /// the correlation id.
    pub seed: Option<Fingerprint>,
    /// The attempt number of the next execution.
    pub next_number: u32,
    /// The number of executions before the last restore. They do not count towards `MAX_ATTEMPTS`.
    pub count_before_restore: usize,
    /// The delay in seconds that the system asked for, and when it ends.
    pub retry_delay: Option<(u32, Timestamp)>,
    /// Set from a restore until the outcome is known.
    pub restored: Option<RestoreProbeState>,
    /// What the attempts add to running totals. `None` if the operation has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Box<RequestTotals>>,
}

/// The executions to check for a request that was open in a restored backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RestoreProbeState {
    pub probe: ExecutionProbe,
    /// The first attempt number that is not in `probe`.
    pub next_number_if_fenced: u32,
}

/// The execution ids to look up in the external system, to determine whether a request ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutionProbe {
    /// The ids, the most likely first.
    pub executions: Vec<ExecutionId>,
    /// Whether the request may also have run under an id that is not in `executions`.
    pub coverage: ProbeCoverage,
}

/// How completely an [`ExecutionProbe`] covers a request's possible executions, in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ProbeCoverage {
    /// An older release, which used random execution ids, may have run the request.
    Partial,
    /// An earlier restore of the same backup may have run the request under its next attempt's id.
    ExceptNextAttempt,
    /// The request cannot have run under any other id.
    Complete,
}

impl Request {
    /// Makes the execution ids a function of the idempotency `key` and the `payload` fingerprint.
    /// Attempt numbers start at `first_number`, because an earlier request that released the key
    /// may have used lower ones.
    pub fn derive_executions_from_key(
        &mut self,
        key: &str,
        payload: Fingerprint,
        first_number: u32,
        keys: &Keyring,
    ) {
        let (tenant, caller) = (self.tenant.as_deref().unwrap_or_default(), self.actor.caller());
        let fields = [tenant.as_bytes(), caller.as_bytes(), key.as_bytes(), &payload.0];
        self.attempts.seed = Some(keys.fingerprint("execution seed", &fields));
        self.attempts.next_number = first_number;
    }

    /// The attempt number of the next execution.
    pub fn next_attempt_number(&self) -> u32 {
        self.attempts.next_number
    }

    /// The retry delay in seconds that the external system asked for, and the time when it ends.
    pub fn retry_delay(&self) -> Option<(u32, Timestamp)> {
        self.attempts.retry_delay
    }

    /// Whether the retry delay that the external system asked for is still running at `now`.
    pub fn is_retry_delayed(&self, now: Timestamp) -> bool {
        self.retry_delay().is_some_and(|(_, end)| now < end)
    }

    /// The executions to look up in the external system while the outcome is unknown.
    pub fn execution_probe(&self) -> ExecutionProbe {
        match &self.attempts.restored {
            Some(restored) => restored.probe.clone(),
            None => ExecutionProbe {
                executions: self.execution_id().into_iter().collect(),
                coverage: ProbeCoverage::Complete,
            },
        }
    }

    pub(super) fn derive_execution_id(&self, number: u32, keys: &Keyring) -> ExecutionId {
        let correlation = self.correlation.0.to_be_bytes();
        let seed = self.attempts.seed.as_ref().map_or(&correlation[..], |seed| &seed.0);
        let id = keys.fingerprint("execution", &[seed, &number.to_be_bytes()]);
        ExecutionId(i128::from_be_bytes(id.0))
    }

    pub(super) fn has_attempts_left(&self) -> bool {
        let count = self.executions.len().saturating_sub(self.attempts.count_before_restore);
        count < MAX_ATTEMPTS as usize
    }
}
