//! Tests of the recorded sessions, and of the training commands in the built binary.

#![cfg(test)]

#[path = "../support/mod.rs"]
mod support;

mod fixtures;
mod isolation;
mod play;
mod terminal;
