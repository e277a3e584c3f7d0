//! The demo, a lesson and a drill on a real pseudo-terminal.

use portable_pty::CommandBuilder;

use crate::support::pty::{ENTER, Pty};
use crate::support::{BINARY, TestWorkspace};

fn start_binary(workspace: &TestWorkspace, arguments: &[&str]) -> Pty {
    let mut command = CommandBuilder::new(BINARY);
    command.args(arguments);
    command.env("COUNTERSIGN_DIR", workspace.directory());
    command.cwd(workspace.scratch_directory());
    Pty::start(command, (80, 24))
}

#[test]
fn the_default_command_runs_the_demo_and_leaves_no_files() {
    let workspace = TestWorkspace::empty();
    let mut demo = start_binary(&workspace, &[]);
    demo.wait_for_text("Press Enter");
    let code = demo.open_review_prompt();
    demo.enter_code(&code);
    demo.wait_for_text("executor calls 1");
    demo.wait_for_text("Executed");
    demo.quit();
    assert_eq!(workspace.scratch_directory().read_dir().unwrap().count(), 0);
}

#[test]
fn a_trainers_own_file_runs_as_a_lesson() {
    let workspace = TestWorkspace::empty();
    let script = "caption \"One of mine.\"\ntask case-311 \"Late.\"\ncaption \"It was closed.\"";
    std::fs::write(workspace.scratch_directory().join("mine.play"), script).unwrap();
    let mut lesson = start_binary(&workspace, &["learn", "mine.play"]);
    lesson.wait_for_text("One of mine.");
    lesson.press_and_wait(" ", "It was closed.");
    lesson.wait_for_text("policy calls 1");
    lesson.send("\x03");
    assert!(lesson.wait_for_exit().success());
}

#[test]
fn a_drill_saves_its_debrief_and_overwrites_no_earlier_one() {
    let workspace = TestWorkspace::empty();
    std::fs::write(workspace.scratch_directory().join("drill-4.json"), "earlier").unwrap();
    let mut drill = start_binary(&workspace, &["drill", "--seed", "4"]);
    drill.wait_for_text("Queue (16)");
    drill.press_and_wait(ENTER, "You asked for");
    drill.press_and_wait("f", "Debrief of drill 4");
    drill.press_and_wait("s", "Saved as drill-4-2.json");
    drill.quit();
    let read = |name| std::fs::read_to_string(workspace.scratch_directory().join(name)).unwrap();
    let saved: serde_json::Value = serde_json::from_str(&read("drill-4-2.json")).unwrap();
    assert_eq!((saved["unanswered"].as_u64(), &*read("drill-4.json")), (Some(16), "earlier"));
}
