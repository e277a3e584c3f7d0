//! `connectors.log`: why calls to external systems failed. It is a file, because nobody reads the
//! stderr of a console or of an MCP host's child process.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::display;

use crate::connector::failure_log::{CallFailure, FailureLog};
use crate::logging::Logger;

const FILE_NAME: &str = "connectors.log";
/// Sweeps retry an unavailable system continually, so an identical line is written at most once in
/// this interval.
const REPEAT_INTERVAL: Duration = Duration::from_mins(1);

/// Creates the logger for the workspace in `directory`. Outside a server, it also gets the engine's
/// events.
pub(super) fn create_logger(directory: &Path) -> Logger {
    let logger = Logger::to_file(directory.join(FILE_NAME));
    logger.set_default_if_unset();
    logger
}

/// Creates the callback with which the connector named `connector` reports failures to `logger`.
pub(super) fn create_failure_log(logger: Logger, connector: String) -> FailureLog {
    let recent = Mutex::new((Instant::now(), HashSet::new()));
    Box::new(move |&CallFailure { tool, step, execution_id, cause }| {
        let (interval_start, logged) = &mut *recent.lock();
        if interval_start.elapsed() > REPEAT_INTERVAL {
            (*interval_start, *logged) = (Instant::now(), HashSet::new());
        }
        if logged.insert((tool.to_owned(), step, execution_id, cause.to_owned())) {
            let execution_id = execution_id.map(display);
            logger.in_scope(|| tracing::warn!(connector, tool, step, execution_id, cause));
        }
    })
}
