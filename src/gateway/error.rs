//! The errors that callers get, and the internal ones that separate a refusal from a failed batch.

use serde::{Deserialize, Serialize};

use crate::kernel::{InvalidTransition, Rejection};
use crate::store::{CommitError, StoreError};

/// Why a call has no result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "error", content = "cause", rename_all = "kebab-case")]
pub enum Error {
    /// There is no such request, or the caller may not know of it.
    #[error(
        "There is no such request for this caller. Nothing changed. Check the id and who you are acting as."
    )]
    NotFound,
    /// The directory has no such caller, an agent's person or parent was removed, or a token is
    /// invalid.
    #[error(
        "This caller is not, or no longer, in the workspace, or its token is missing, wrong, expired or revoked. Nothing ran. Ask the administrator."
    )]
    UnknownCaller,
    /// An agent asked for something that only people may do.
    #[error("Only a person may see or answer reviews, never an agent. Nothing changed.")]
    NotAPerson,
    /// The caller asked for something that only an auditor may read.
    #[error(
        "Only a person with the role `auditor` may read this, while their scope is valid. Nothing was read. Ask the administrator."
    )]
    NotAnAuditor,
    /// The person may see the request, but not do this to it.
    #[error("You may see this request, but you may not do that to it. Nothing changed.")]
    NotAllowed,
    /// The request has begun to execute, or has ended.
    #[error("The request has already been settled, so it cannot be changed. Nothing changed.")]
    TooLate,
    /// The request was not claimed under the report's execution id, or has another outcome.
    #[error(
        "The request was not claimed with this `executionId`, or already has another outcome. Nothing changed. Check its status."
    )]
    ReportConflict,
    /// A person's text did not pass validation.
    #[error("{0} Nothing changed.")]
    Rejected(Rejection),
    /// The resource cannot be read, or not by this person.
    #[error("The resource cannot be shown: it is unavailable, or you may not see it.")]
    ResourceHidden,
    /// The request's content has been erased, or its evidence does not verify.
    #[error("No certificate can be issued: {0}.")]
    NoCertificate(String),
    /// The reviewer's own client could not sign their answer.
    #[error("Your answer was not sent, and nothing ran: {0}.")]
    NotSigned(String),
    /// The workspace's files do not load.
    #[error("The configuration does not load, so nothing is allowed until it is fixed: {0}")]
    Configuration(String),
    /// This host's files or keys differ from those that were published to its shared store.
    #[error(
        "This host does not have the configuration in force: {0}. Nothing ran. Use another host, or have the administrator update this one or run `countersign config publish`."
    )]
    NotInForce(String),
    /// The governance store could not be read or written.
    #[error(
        "The governance store failed: {0}. Work that was under way may still run, once. Fix the cause, then send the same proposal or ask for its status."
    )]
    Store(String),
    /// The gateway stopped before it responded.
    #[error(
        "The gateway stopped before it answered. The request may still run, once. Send the same proposal again, or ask for its status."
    )]
    Stopped,
    /// A remote gateway cannot be reached, or its answer did not arrive.
    #[error(
        "No answer from the server: {0}. Whatever was sent may still run, once; look at its status when the server is back."
    )]
    Disconnected(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error.to_string())
    }
}

/// An error that fails a whole batch. The engine then resets its worker, as after a crash.
#[derive(Debug, thiserror::Error)]
pub(super) enum BatchError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error("the engine attempted an invalid transition: {0}")]
    Transition(#[from] InvalidTransition),
}

impl From<&BatchError> for Error {
    fn from(error: &BatchError) -> Self {
        Self::Store(match error {
            // The request may be another tenant's, so only the log names it.
            BatchError::Store(StoreError::CorruptRequest { .. } | StoreError::Conflict(_))
            | BatchError::Commit(CommitError::NotCommitted(StoreError::Conflict(_))) => {
                "a row of `requests` is corrupt or was changed concurrently; the gateway's log names it".into()
            }
            error => error.to_string(),
        })
    }
}

/// Why one caller's job has no result.
#[derive(Debug)]
pub(super) enum JobError {
    /// Only this job fails, and its caller gets the error.
    Refused(Error),
    /// The whole batch fails.
    Fatal(BatchError),
}

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<InvalidTransition> for JobError {
    fn from(_: InvalidTransition) -> Self {
        Self::Refused(Error::TooLate)
    }
}

impl From<BatchError> for JobError {
    fn from(error: BatchError) -> Self {
        Self::Fatal(error)
    }
}

impl From<StoreError> for JobError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::CorruptRequest { .. } => Self::Refused(error.into()),
            error => Self::Fatal(error.into()),
        }
    }
}

impl From<JobError> for Error {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Refused(error) => error,
            JobError::Fatal(error) => Self::from(&error),
        }
    }
}
