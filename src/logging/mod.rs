//! Writes this crate's `tracing` events as JSON lines.
//!
//! The access log and each workspace's `connectors.log` have a [`Logger`] of their own, so they work
//! with any global subscriber or none. Other events, such as the engine's, go to the global
//! subscriber. The one that [`install`] sets forwards them to the process's default logger.

mod format;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::format::JsonLayer;
use self::writer::{Destination, LogWriter};

/// The target of the engine's events, which also get a `level` field.
pub const GATEWAY_TARGET: &str = "countersign::gateway";

/// Where the global subscriber writes. Until it is set, events are discarded.
static DEFAULT_WRITER: RwLock<Option<Arc<LogWriter>>> = RwLock::new(None);

/// A subscriber that writes to one destination, and never blocks the thread that emits an event.
#[derive(Clone)]
pub struct Logger {
    dispatch: Dispatch,
    writer: Arc<LogWriter>,
}

impl Logger {
    pub fn to_stderr() -> Self {
        Self::new(Destination::Stderr)
    }

    /// The file is created when the first line is written, and rotated at 1 MiB.
    pub fn to_file(path: PathBuf) -> Self {
        Self::new(Destination::File(path))
    }

    fn new(destination: Destination) -> Self {
        let writer = LogWriter::new(destination);
        let target = writer.clone();
        Self { dispatch: build_dispatch(move |line| target.write_line(line)), writer }
    }

    /// Calls `emit`, and writes the events that it emits to this logger's destination.
    pub fn in_scope(&self, emit: impl FnOnce()) {
        tracing::dispatcher::with_default(&self.dispatch, emit);
    }

    /// Makes this the process's default logger.
    pub fn set_default(&self) {
        *DEFAULT_WRITER.write() = Some(self.writer.clone());
    }

    /// Makes this the process's default logger, unless there is one already.
    pub fn set_default_if_unset(&self) {
        let mut default = DEFAULT_WRITER.write();
        default.get_or_insert_with(|| self.writer.clone());
    }
}

/// Blocks until every logger's lines are written, or for one second for each that is blocked.
pub fn flush() {
    writer::flush_all();
}

/// Flushes every logger when it is dropped.
#[must_use]
pub struct FlushGuard(());

impl Drop for FlushGuard {
    fn drop(&mut self) {
        flush();
    }
}

/// Sets the global subscriber, unless the process has one. Only the command line calls this.
pub fn install() -> FlushGuard {
    drop(tracing::dispatcher::set_global_default(build_dispatch(|line| {
        if let Some(writer) = &*DEFAULT_WRITER.read() {
            writer.write_line(line);
        }
    })));
    FlushGuard(())
}

fn build_dispatch(write_line: impl Fn(&[u8]) + Send + Sync + 'static) -> Dispatch {
    // Libraries' events may contain arguments or replies.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    Dispatch::new(tracing_subscriber::registry().with(JsonLayer(write_line)).with(filter))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read_lines(path: &std::path::Path) -> Vec<Value> {
        let parse_line = |line| {
            let mut line: Value = serde_json::from_str(line).unwrap();
            assert!(line.as_object_mut().unwrap().shift_remove("at").is_some());
            line
        };
        std::fs::read_to_string(path).unwrap().lines().map(parse_line).collect()
    }

    #[test]
    fn engine_events_reach_the_default_logger_and_library_events_do_not() {
        let directory = tempfile::tempdir().unwrap();
        let [default_path, other_path] =
            ["default", "other"].map(|name| directory.path().join(name));
        let guard = install();
        Logger::to_file(default_path.clone()).set_default();
        let other = Logger::to_file(other_path.clone());
        other.set_default_if_unset();
        tracing::error!(target: "rmcp::service", content = "private");
        tracing::warn!(
            target: "countersign::gateway::engine",
            event = "test-event", request_id = %"req-1", error = %"a\n\u{1b}", row_count = 2,
        );
        other.in_scope(|| tracing::info!(step = "call"));
        drop(guard);
        let expected = json!({
            "level": "warn", "event": "test-event", "requestId": "req-1", "error": "a\n\u{1b}",
            "rowCount": 2,
        });
        // Gateways of other tests in this process may add lines.
        let lines = read_lines(&default_path);
        assert!(
            lines.contains(&expected) && lines.iter().all(|line| line.get("content").is_none())
        );
        assert_eq!(read_lines(&other_path), [json!({"step": "call"})]);
    }
}
