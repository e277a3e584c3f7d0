//! Tests that call connector code directly. They share the mock server of `tests/connectors`.

#[path = "../../../tests/connectors/bindings.rs"]
mod bindings;
#[allow(dead_code, unused_imports, reason = "the integration tests use the rest")]
#[path = "../../../tests/connectors/mock/mod.rs"]
mod mock;
mod payouts;
mod schemas;
mod suite;
