//! Test support: runs the built binary on a temporary workspace, and builds sample proposals.
#![allow(dead_code, reason = "each test binary uses a part of this")]

mod common;
mod emulator;
pub mod files;
pub mod postgres;
pub mod pty;

use std::cell::Cell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;

pub use self::common::*;
use self::postgres::TestDatabase;

pub const BINARY: &str = env!("CARGO_BIN_EXE_countersign");

/// The exit code and the output of a finished command. The code is -1 if a signal ended it.
#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion with `input` on its stdin.
    pub fn capture(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        let output = std::thread::scope(|scope| {
            // The write fails if the command exits without reading its input.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap()
        });
        Self {
            exit_code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Parses each line of stdout as JSON.
    #[track_caller]
    pub fn parse_json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Parses stdout as JSON, and asserts that it has exactly one line.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        let mut values = self.parse_json_lines();
        assert_eq!(values.len(), 1, "{self:?}");
        values.remove(0)
    }

    /// Asserts that the exit code is `code` and that stderr contains `expected`.
    #[track_caller]
    pub fn assert_failure(&self, code: i32, expected: &str) {
        assert!(self.exit_code == code && self.stderr.contains(expected), "{self:?}");
    }
}

thread_local! {
    static IS_PINNED_TO_SQLITE: Cell<bool> = const { Cell::new(false) };
}

/// Keeps this test's workspaces on SQLite. It is for a test of SQLite's files and locks, or of
/// configuration files that do not load, which a shared store never has in force.
pub fn pin_to_sqlite() {
    IS_PINNED_TO_SQLITE.set(true);
}

/// Whether this thread has called [`pin_to_sqlite`].
pub fn is_pinned_to_sqlite() -> bool {
    IS_PINNED_TO_SQLITE.get()
}

/// A sample workspace in a temporary directory, which is removed on drop.
pub struct TestWorkspace {
    root: tempfile::TempDir,
    /// The database that its store was moved to.
    pub database: Option<Arc<TestDatabase>>,
}

impl TestWorkspace {
    pub fn new() -> Self {
        let workspace = Self::empty();
        workspace.run_successfully(&["init"]);
        workspace
    }

    /// Creates the temporary directory without initializing a workspace.
    pub fn empty() -> Self {
        Self { root: tempfile::tempdir().unwrap(), database: None }
    }

    /// Moves the store to PostgreSQL if the tests have a server. The sample systems stay available.
    pub fn into_backend_under_test(mut self) -> Self {
        if self.database.is_none()
            && !is_pinned_to_sqlite()
            && let Some(database) = TestDatabase::create()
        {
            let settings = self.read_file("countersign.toml");
            self.write_file("countersign.toml", settings + "\n[store]\nsample_systems = true\n");
            self.run_successfully(&["store", "migrate", "--to", &database.url]);
            self.database = Some(database.into());
        }
        self
    }

    /// Runs `sql` on the store, and returns the first column of its first row as a number.
    #[track_caller]
    pub fn query_number(&self, sql: &str) -> i64 {
        match &self.database {
            Some(database) => postgres::run_sql(&database.url, sql).unwrap()[0].parse().unwrap(),
            None => self.connect_to_file().query_row(sql, [], |row| row.get(0)).unwrap(),
        }
    }

    /// Runs the statements `sql` on the store in one transaction, as another program would.
    #[track_caller]
    pub fn execute_sql(&self, sql: &str) {
        match &self.database {
            Some(database) => {
                let sql = format!(
                    "UPDATE head SET version = version + 1; {sql};
                     UPDATE head SET last_request = (SELECT max(id) FROM requests)"
                );
                postgres::run_sql(&database.url, &sql).unwrap();
            }
            None => self
                .connect_to_file()
                .execute_batch(&format!("BEGIN IMMEDIATE; {sql}; COMMIT"))
                .unwrap(),
        }
    }

    fn connect_to_file(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.directory().join("governance.db")).unwrap()
    }

    /// On a shared store, publishes the files if they load.
    pub fn publish(&self) {
        if self.database.is_some() {
            self.run(&["config", "publish"], "");
        }
    }

    /// The path of the workspace directory.
    pub fn directory(&self) -> PathBuf {
        self.root.path().join("workspace")
    }

    /// The parent directory of the workspace, for other temporary files.
    pub fn scratch_directory(&self) -> &Path {
        self.root.path()
    }

    /// Builds a command that runs the binary with `arguments` on this workspace.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("--dir").arg(self.directory()).args(arguments).env_remove("COUNTERSIGN_TOKEN");
        command
    }

    pub fn run(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(arguments), input)
    }

    /// Runs the binary with `arguments`, and asserts that it exits with 0.
    #[track_caller]
    pub fn run_successfully(&self, arguments: &[&str]) -> CommandOutput {
        let output = self.run(arguments, "");
        assert_eq!(output.exit_code, 0, "{output:?}");
        output
    }

    /// Submits `proposal` as `caller`, and returns its result.
    #[track_caller]
    pub fn submit(&self, caller: &str, proposal: &Value) -> Value {
        self.run(&["submit", "--as", caller], to_json_lines([proposal])).parse_json()
    }

    /// Returns the current result of the request that `result` names.
    #[track_caller]
    pub fn get_status(&self, result: &Value) -> Value {
        self.run(&["status", result["requestId"].as_str().unwrap()], "").parse_json()
    }

    #[track_caller]
    pub fn import_records<'a>(&self, records: impl IntoIterator<Item = &'a Value>) {
        let output = self.run(&["records", "import", "-"], to_json_lines(records));
        assert_eq!(output.exit_code, 0, "{output:?}");
    }

    /// Returns the effects that the sample system has recorded for the record `id`.
    pub fn list_effects(&self, id: &str) -> Vec<Value> {
        self.run_successfully(&["records", "show", id]).parse_json()["effects"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Returns the effects of all records in the sample system.
    pub fn list_all_effects(&self) -> Vec<Value> {
        let records = self.run_successfully(&["records", "list"]).parse_json_lines();
        records.iter().flat_map(|record| record["effects"].as_array().unwrap().clone()).collect()
    }

    pub fn read_file(&self, file: &str) -> String {
        std::fs::read_to_string(self.directory().join(file)).unwrap()
    }

    /// Replaces the workspace file `file` atomically, and publishes it.
    pub fn write_file(&self, file: &str, text: impl AsRef<[u8]>) {
        let new = self.scratch_directory().join("new");
        std::fs::write(&new, text).unwrap();
        std::fs::rename(new, self.directory().join(file)).unwrap();
        self.publish();
    }

    /// Replaces the first occurrence of `old` in `file` with `new`. Panics if there is none.
    #[track_caller]
    pub fn replace_in_file(&self, file: &str, old: &str, new: &str) {
        let text = self.read_file(file);
        assert!(text.contains(old), "{file} does not contain {old:?}");
        self.write_file(file, text.replacen(old, new, 1));
    }

    pub fn set_limit(&self, name: &str, value: i64) {
        self.write_file(
            "countersign.toml",
            with_limit(&self.read_file("countersign.toml"), name, value),
        );
    }

    /// Sets the agents' rate, budget and pending limits to their maximum.
    pub fn raise_limits(&self) {
        for name in [
            "proposals_per_minute",
            "refusals_per_minute",
            "mutations_per_hour",
            "pending_requests",
        ] {
            self.set_limit(&format!("ai_{name}"), 1_000_000_000);
        }
    }
}
