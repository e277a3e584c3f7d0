//! The server, MCP and the remote client, driven through the built binary on loopback.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "these are tests")]

mod caller_execution;
mod certificates;
mod clean_start;
mod clients;
mod configuration;
mod events;
mod fixture;
mod guards;
mod hook;
mod hosts;
mod isolation;
mod keep_alive;
mod lists;
mod mcp;
mod mcp_writes;
mod mock_mcp;
mod mock_receiver;
mod mock_tickets;
mod providers;
mod remote;
mod replay;
mod reports;
mod restarts;
mod reviews;
mod routes;
mod session;
mod sign_in;
mod submit_wait;
#[path = "../support/mod.rs"]
mod support;
mod teams;
mod tenants;
mod tickets;
mod tokens;
mod webhooks;
