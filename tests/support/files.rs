//! Copies and compares directory trees, and crashes a process that has a workspace open.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{ANALYST, TestWorkspace, build_note};

/// Runs `cp -a source/. destination`.
pub fn copy_tree(source: &Path, destination: &Path) {
    let status = Command::new("cp").arg("-a").arg(source.join(".")).arg(destination).status();
    assert!(status.unwrap().success());
}

/// Reads every file below `directory`, by path. A subdirectory maps to an empty vector.
pub fn read_tree(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(read_tree(&path));
        }
        files.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    files
}

/// Backs `workspace` up, and returns the backup.
pub fn create_backup(workspace: &TestWorkspace) -> TestWorkspace {
    let backup = TestWorkspace::empty();
    workspace.run_successfully(&["backup", backup.directory().to_str().unwrap()]);
    backup
}

/// Copies the fixture workspace that the release with schema `version` wrote.
pub fn copy_released_workspace(version: &str) -> TestWorkspace {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released");
    let workspace = TestWorkspace::empty();
    copy_tree(&fixtures.join(version).join("workspace"), &workspace.directory());
    workspace
}

/// Adds `count` notes to `case-204`, and then kills the process, which leaves write-ahead logs.
pub fn crash_after_notes(workspace: &TestWorkspace, count: usize) {
    let mut command = workspace.build_command(&["submit", "--as", ANALYST]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut results = BufReader::new(child.stdout.take().unwrap()).lines();
    for _ in 0..count {
        let key = fastrand::u64(..).to_string();
        writeln!(child.stdin.as_mut().unwrap(), "{}", build_note(&key, "case-204", &key)).unwrap();
        assert!(results.next().unwrap().unwrap().contains("\"executed\""));
    }
    child.kill().unwrap();
    child.wait().unwrap();
}
