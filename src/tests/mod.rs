//! Test suites that need crate-private items. Tests that run the binary are in `tests/`.

mod connectors;
mod console;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../tests/support/emulator.rs"]
mod emulator;
pub(crate) mod gateway;
mod mcp_repeats;
#[path = "../../tests/support/postgres.rs"]
pub(crate) mod postgres;
mod stored_content;
#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../../tests/support/common.rs"]
pub(crate) mod support;
mod text;
mod training;

use support::wait_until;
