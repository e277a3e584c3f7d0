//! Console tests that run in memory, on a `Driver`.

mod caller_execution;
mod changes;
mod confirmation;
mod diff_properties;
mod diffs;
mod helpers;
mod keyboard;
mod layout;
mod list_rows;
mod lists_and_forms;
mod properties;
mod review;
mod status_messages;
mod terminal;
