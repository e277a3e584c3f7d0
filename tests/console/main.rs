//! Console tests that run the built binary on a pseudo-terminal.

#![cfg(test)]

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod remote;
mod signatures;
mod terminal;
