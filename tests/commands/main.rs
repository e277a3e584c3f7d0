//! The built binary, on real files and as real processes.

#![cfg(test)]

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod backup;
mod certificates;
mod configuration;
mod input;
mod inspect;
mod integrity;
mod processes;
mod records;
mod release;
mod storage;
mod submit_process;
mod workspace;
