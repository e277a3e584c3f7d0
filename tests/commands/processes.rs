//! Real processes that are killed, race each other, or cannot write.
//!
//! `KILLS=1000 cargo test --release --test commands killed` is the long form.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::{
    ANALYST, ASSISTANT, BINARY, CommandOutput, TestWorkspace, build_case, build_note, to_json_lines,
};

/// A workspace, and a file of notes over a few cases. Each note's text is its number.
struct NoteBatch {
    workspace: TestWorkspace,
    file: String,
    count: usize,
}

impl NoteBatch {
    fn new(count: usize, case_count: usize) -> Self {
        let workspace = TestWorkspace::new();
        workspace.raise_limits();
        workspace.import_records(
            &(0..case_count).map(|n| build_case(&format!("case-n{n}"), false)).collect::<Vec<_>>(),
        );
        let file = workspace.scratch_directory().join("notes").to_str().unwrap().to_owned();
        let notes: Vec<_> = (0..count)
            .map(|n| {
                build_note(&format!("p-{n}"), &format!("case-n{}", n % case_count), &n.to_string())
            })
            .collect();
        std::fs::write(&file, to_json_lines(&notes)).unwrap();
        Self { workspace, file, count }
    }

    fn build_submit_command(&self) -> Command {
        self.workspace.build_command(&["submit", "--as", ASSISTANT, &self.file])
    }

    /// Submits the whole file, and checks the recorded effects against its results and
    /// `earlier_outputs`.
    fn finish_and_verify(&self, earlier_outputs: &[String]) {
        let last = CommandOutput::capture(&mut self.build_submit_command(), "");
        let (mut execution_ids, effects) = (BTreeMap::new(), self.workspace.list_all_effects());
        for effect in &effects {
            let number: usize = effect["arguments"]["noteText"].as_str().unwrap().parse().unwrap();
            assert!(
                execution_ids.insert(number, &effect["executionId"]).is_none(),
                "note {number} ran twice"
            );
        }
        assert_eq!(last.parse_json_lines().len(), self.count, "{}", last.stderr);
        for output in earlier_outputs.iter().chain([&last.stdout]) {
            // A kill may cut the last line short.
            for (number, line) in
                output.split_inclusive('\n').filter(|line| line.ends_with('\n')).enumerate()
            {
                let result: Value = serde_json::from_str(line).unwrap();
                match result["status"].as_str().unwrap() {
                    "executed" => {
                        assert_eq!(execution_ids[&number], &result["effect"]["executionId"])
                    }
                    "unknown" if *output != last.stdout => {}
                    // Three consecutive attempts were interrupted.
                    _ => assert!(
                        result["reasonCode"] == "ATTEMPTS_EXHAUSTED"
                            && !execution_ids.contains_key(&number),
                        "{result}"
                    ),
                }
            }
        }
        self.workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
fn a_submit_that_is_killed_at_any_moment_loses_nothing_and_repeats_nothing() {
    let kills: usize = std::env::var("KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (mut rng, mut interrupted_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..kills / 2 {
        let (batch, mut earlier_outputs) = (NoteBatch::new(300, 20), Vec::new());
        for _ in 0..2 {
            let mut child = batch.build_submit_command().stdout(Stdio::piped()).spawn().unwrap();
            // Waiting for a number of results makes the kill interrupt work at any machine speed.
            let (mut stdout, mut output) =
                (BufReader::new(child.stdout.take().unwrap()), String::new());
            (0..rng.usize(0..250)).for_each(|_| _ = stdout.read_line(&mut output).unwrap());
            std::thread::sleep(Duration::from_micros(rng.u64(0..3000)));
            child.kill().unwrap();
            child.wait().unwrap();
            stdout.read_to_string(&mut output).unwrap();
            earlier_outputs.push(output);
        }
        batch.finish_and_verify(&earlier_outputs);
        assert_eq!(batch.workspace.list_all_effects().len(), batch.count);
        interrupted_count += usize::from(
            batch
                .workspace
                .run_successfully(&["audit", "export"])
                .stdout
                .contains("GATEWAY_STOPPED"),
        );
    }
    eprintln!("{interrupted_count} of {} workspaces had a claim cut short", kills / 2);
    assert!(interrupted_count > 0, "no kill met work in progress");
}

fn run_concurrently(commands: impl Iterator<Item = Command>) -> Vec<CommandOutput> {
    std::thread::scope(|scope| {
        let running: Vec<_> = commands
            .map(|mut command| scope.spawn(move || CommandOutput::capture(&mut command, "")))
            .collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn four_processes_with_the_same_file_run_each_note_once() {
    let batch = NoteBatch::new(400, 25);
    let outputs: Vec<String> = run_concurrently((0..4).map(|_| batch.build_submit_command()))
        .into_iter()
        .map(|output| output.stdout)
        .collect();
    assert!(outputs.iter().all(|output| output.lines().count() == 400));
    assert_eq!(outputs.concat().matches("\"replayed\":false").count(), 400);
    batch.finish_and_verify(&outputs);
}

#[test]
fn four_processes_on_one_case_keep_their_order_and_share_one_budget() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("ai_mutations_per_hour", 30);
    let commands = [ASSISTANT, ASSISTANT, ASSISTANT, ANALYST].into_iter().enumerate().map(
        |(process, caller)| {
            let texts = (0..20).map(|number| format!("{process} {number:02}"));
            let file = workspace.scratch_directory().join(process.to_string());
            std::fs::write(
                &file,
                to_json_lines(
                    &texts.map(|text| build_note(&text, "case-204", &text)).collect::<Vec<_>>(),
                ),
            )
            .unwrap();
            workspace.build_command(&["submit", "--as", caller, file.to_str().unwrap()])
        },
    );
    let output: String =
        run_concurrently(commands).into_iter().map(|output| output.stdout).collect();
    assert_eq!(output.matches("CASE_RATE_OR_BUDGET_LIMITED").count(), 30);
    let texts: Vec<String> = workspace
        .list_effects("case-204")
        .iter()
        .map(|effect| effect["arguments"]["noteText"].as_str().unwrap().into())
        .collect();
    assert_eq!(texts.len(), 30 + 20);
    assert!(
        ['0', '1', '2', '3']
            .iter()
            .all(|process| texts.iter().filter(|text| text.starts_with(*process)).is_sorted())
    );
}

#[test]
fn writes_that_fail_lose_nothing_and_repeat_nothing() {
    // File size limits in 512-byte blocks, which allow no commit, one commit, or several.
    for blocks in [16, 300, 900, 2000] {
        let batch = NoteBatch::new(400, 10);
        let mut limited = Command::new("sh");
        limited
            .args(["-c", &format!("ulimit -f {blocks}; exec \"$@\""), "sh", BINARY])
            .args(batch.build_submit_command().get_args());
        let output = CommandOutput::capture(&mut limited, "");
        assert!(output.exit_code == 2 && output.stderr.starts_with("countersign: "), "{output:?}");
        batch.finish_and_verify(&[output.stdout]);
    }
}

#[test]
fn a_locked_database_is_waited_for() {
    let workspace = TestWorkspace::new();
    let lock = rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    std::thread::scope(|scope| {
        let waiting =
            scope.spawn(|| workspace.submit(ANALYST, &build_note("p-1", "case-204", "Hello.")));
        std::thread::sleep(Duration::from_secs(1));
        assert!(workspace.list_effects("case-204").is_empty());
        lock.execute_batch("COMMIT").unwrap();
        assert_eq!(waiting.join().unwrap()["status"], "executed");
    });
}
