//! Stops a gateway whose engine or sweeper has panicked, so that it fails visibly.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::inbox::Inbox;

static FATAL_ERROR_HANDLER: OnceLock<fn()> = OnceLock::new();

/// Sets the function that runs after a panic has stopped any gateway in this process. Only the first
/// call has an effect. If no handler is set, that gateway's calls and health checks fail from then on.
pub fn set_fatal_error_handler(handler: fn()) {
    _ = FATAL_ERROR_HANDLER.set(handler);
}

/// Runs `work`. If it panics, closes `inbox` and calls the fatal error handler.
pub(super) fn run_supervised(component: &str, inbox: &Inbox, work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        tracing::error!(event = "gateway-panicked", component);
        FATAL_ERROR_HANDLER.get().into_iter().for_each(|handler| handler());
        inbox.close();
    }
}
