//! A command's exit status and error message.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::connector::sample::RecordsError;
use crate::gateway::Error;
use crate::kernel::{Outcome, Status};
use crate::store::StoreError;
use crate::workspace::WorkspaceError;

/// A command's exit status, ordered by severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ExitStatus {
    /// The command succeeded, or its request is still open.
    Done = 0,
    /// Something was refused, or a check failed.
    Refused = 1,
    /// The command could not run.
    CannotRun = 2,
    /// A request was still open after `submit --wait`.
    StillOpen = 3,
}

impl ExitStatus {
    /// The exit status for `outcome` after `submit --wait`. An edit is followed to its replacement.
    pub fn after_wait(outcome: &Outcome) -> Self {
        match outcome.latest().status {
            Status::Executed => Self::Done,
            status if status.is_open() => Self::StillOpen,
            _ => Self::Refused,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(exit_status: ExitStatus) -> Self {
        Self::from(exit_status as u8)
    }
}

impl From<&Outcome> for ExitStatus {
    fn from(Outcome { status, .. }: &Outcome) -> Self {
        if status.is_open() || matches!(status, Status::Executed | Status::Replaced) {
            Self::Done
        } else {
            Self::Refused
        }
    }
}

/// A command's error. Untrusted parts of `message` have been escaped by [`crate::text::show`].
#[derive(Debug)]
pub(super) struct Failure {
    exit_status: ExitStatus,
    message: String,
}

impl Failure {
    pub fn refused(message: impl ToString) -> Self {
        Self { exit_status: ExitStatus::Refused, message: message.to_string() }
    }

    pub fn cannot_run(message: impl ToString) -> Self {
        Self { exit_status: ExitStatus::CannotRun, message: message.to_string() }
    }

    pub fn into_message(self) -> String {
        self.message
    }

    pub fn report(self) -> ExitStatus {
        if !self.message.is_empty() {
            print_message(&format!("countersign: {}", self.message));
        }
        self.exit_status
    }
}

/// Writes `message` to stderr, ignoring write errors.
pub(super) fn print_message(message: &str) {
    drop(writeln!(io::stderr(), "{message}"));
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound
            | Error::NotAllowed
            | Error::NotAnAuditor
            | Error::TooLate
            | Error::ReportConflict
            | Error::NoCertificate(_)
            | Error::Rejected(_)
            | Error::ResourceHidden => Self::refused(error),
            _ => Self::cannot_run(error),
        }
    }
}

impl From<WorkspaceError> for Failure {
    fn from(error: WorkspaceError) -> Self {
        if matches!(error, WorkspaceError::Exists(_)) {
            Self::refused(error)
        } else {
            Self::cannot_run(error)
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::cannot_run(format!("The governance store cannot be read: {error}."))
    }
}

impl From<RecordsError> for Failure {
    fn from(error: RecordsError) -> Self {
        let message = format!("Nothing was changed: {error}.");
        if matches!(error, RecordsError::Store(_)) {
            Self::cannot_run(message)
        } else {
            Self::refused(message)
        }
    }
}

/// A failure to write the command's own output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader closed the pipe, as `head` does, so print no message.
            io::ErrorKind::BrokenPipe => Self::cannot_run(""),
            _ => Self::cannot_run(format!("The output cannot be written: {error}.")),
        }
    }
}
