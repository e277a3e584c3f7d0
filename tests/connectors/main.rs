//! The connectors against servers on loopback, and the commands that set operations up.

#![cfg(test)]

mod arguments;
#[allow(dead_code, reason = "the suite in `src/tests/connectors` uses the rest")]
mod bindings;
mod check;
mod declarations;
mod gateway;
mod http;
mod import;
mod large_replies;
mod mcp;
#[allow(dead_code, reason = "the suite in `src/tests/connectors` uses the rest")]
mod mock;
mod oauth;
mod openapi;
mod payouts;
mod pins;
mod presets;
mod replies_http;
mod replies_mcp;
mod requests;
mod restore;
mod schemas;
mod short_files;
#[path = "../support/mod.rs"]
mod support;
mod texts;
mod totals;
mod training;
