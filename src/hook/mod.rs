//! Governs a coding agent's own tools. Its host runs `countersign hook` before and after each tool
//! call. The hook proposes the call, claims the grant, and later reports the outcome.

mod event;
mod files;
mod flow;
mod host;
mod operations;
mod patch;
mod response;
mod settings;
mod state;
mod tool_call;

pub use self::event::{Event, EventError, Phase};
pub use self::flow::{Connection, decide_call, report_call};
pub use self::host::Host;
pub use self::operations::generate_files;
pub use self::response::Response;
pub use self::settings::build_settings;

/// Why an event could not be handled, as whole sentences. A tool call that has not run is denied.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HookError(pub String);

impl From<crate::gateway::Error> for HookError {
    fn from(error: crate::gateway::Error) -> Self {
        Self(error.to_string())
    }
}
