//! `play` and `learn --list`, through the built binary.

use std::fs;
use std::num::NonZeroU16;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::fixtures::list_files;
use crate::support::{BINARY, CommandOutput};

const SCRIPT: &str =
    "propose case-509 \"<b>Tom & Jerry</b> 日本\"\npress Enter\nsnapshot review\nacknowledge\n";

pub fn run_binary(directory: &Path, arguments: &str) -> CommandOutput {
    CommandOutput::capture(
        Command::new(BINARY).current_dir(directory).args(arguments.split(' ')),
        "",
    )
}

fn create_script_directory() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("note.play"), SCRIPT).unwrap();
    directory
}

#[test]
fn check_fails_on_a_missing_or_changed_snapshot_and_update_rewrites_it() {
    let directory = create_script_directory();
    let (directory, snapshot) = (directory.path(), directory.path().join("note.snap"));
    run_binary(directory, "play note.play --check").assert_failure(1, "`--update` writes it");
    assert!(!snapshot.exists());
    assert_eq!(run_binary(directory, "play note.play --update").exit_code, 0);
    assert_eq!(run_binary(directory, "play note.play --check").exit_code, 0);
    let expected = fs::read_to_string(&snapshot).unwrap();
    assert_eq!(run_binary(directory, "play note.play").stdout, expected);

    fs::write(&snapshot, expected.replace("Host facts", "Most facts")).unwrap();
    let output = run_binary(directory, "play note.play --check");
    output.assert_failure(1, "differ from note.snap");
    let has_diff_line = |prefix, text| {
        output.stdout.lines().any(|line| line.starts_with(prefix) && line.contains(text))
    };
    assert!(
        has_diff_line('-', "Most facts")
            && has_diff_line('+', "Host facts")
            && has_diff_line('@', "80x24 review"),
        "{output:?}"
    );
    assert_eq!(run_binary(directory, "play note.play --update").exit_code, 0);
    assert_eq!(fs::read_to_string(&snapshot).unwrap(), expected);
}

#[test]
fn an_invalid_script_does_not_affect_other_scripts() {
    let directory = create_script_directory();
    let directory = directory.path();
    fs::write(directory.join("typo.play"), "\n\nprss a").unwrap();
    fs::write(directory.join("wrong.play"), "expect \"Executed\"").unwrap();
    fs::write(directory.join("latin.play"), b"read\ncaption \"caf\xE9\"").unwrap();
    run_binary(directory, "play typo.play note.play --update")
        .assert_failure(2, "typo.play, line 3: Expected a command");
    assert!(directory.join("note.snap").exists());
    run_binary(directory, "play wrong.play --update").assert_failure(1, "The queue is empty");
    assert!(!directory.join("wrong.snap").exists());
    run_binary(directory, "play latin.play").assert_failure(2, "line 2 is not");
    run_binary(directory, "play absent.play")
        .assert_failure(2, "absent.play: The file cannot be read");
    run_binary(directory, "learn wrong.play").assert_failure(2, "wrong.play, line 1");
}

#[test]
fn a_copy_of_the_fixtures_gives_the_same_bytes_in_another_zone_and_locale() {
    let scripts = list_files("fixtures/sessions", "play");
    let copy = tempfile::tempdir().unwrap();
    for (source, target) in [("fixtures", "é x"), ("examples", "examples")] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let status =
            Command::new("cp").arg("-R").arg(source).arg(copy.path().join(target)).status();
        assert!(status.unwrap().success());
    }
    let record = |directory: &Path, environment: &[(&str, &str)], name: &str| {
        let cast = copy.path().join(name);
        let mut command = Command::new(BINARY);
        command.current_dir(directory).env_clear().envs(environment.iter().copied());
        command.args(["play", "--check", "--cast"]).arg(&cast);
        let output = CommandOutput::capture(
            command.args(scripts.iter().map(|path| path.file_name().unwrap())),
            "",
        );
        assert_eq!(output.exit_code, 0, "{output:?}");
        fs::read(cast).unwrap()
    };
    let other_environment = [
        ("TZ", "Asia/Kathmandu"),
        ("LC_ALL", "tr_TR.ISO-8859-9"),
        ("NO_COLOR", "1"),
        ("COLUMNS", "33"),
    ];
    let reference_cast = record(scripts[0].parent().unwrap(), &[("TZ", "UTC")], "here.cast");
    assert!(
        reference_cast
            == record(&copy.path().join("é x/sessions"), &other_environment, "there.cast")
    );
}

#[test]
fn a_cast_replays_to_the_screens_of_its_script_at_a_viewers_pace() {
    let directory = create_script_directory();
    assert_eq!(run_binary(directory.path(), "play note.play --cast new/note.cast").exit_code, 0);
    let cast = fs::read_to_string(directory.path().join("new/note.cast")).unwrap();
    let mut lines = cast.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(lines.next().unwrap(), serde_json::json!({"version": 2, "width": 80, "height": 24}));
    let mut terminal =
        vt100::Parser::new(NonZeroU16::new(24).unwrap(), NonZeroU16::new(80).unwrap(), 0);
    let (mut times, mut screens) = (Vec::new(), Vec::new());
    for event in lines {
        terminal.process(event[2].as_str().unwrap().as_bytes());
        times.push(event[0].as_f64().unwrap());
        screens.push(
            terminal
                .screen()
                .rows(0, 80.try_into().unwrap())
                .map(|row| row.trim_end().to_owned() + "\n")
                .collect::<String>(),
        );
    }
    assert!(times.is_sorted() && (5.0..30.0).contains(times.last().unwrap()), "{times:?}");
    let snapshot = run_binary(directory.path(), "play note.play").stdout;
    assert!(
        screens.iter().any(|screen| screen.contains("Jerry</b> 日本") && snapshot.contains(screen))
    );
    assert!(screens.last().unwrap().contains("Executed"));
}

#[test]
fn a_picture_keeps_content_as_text_and_every_script_has_one() {
    let directory = create_script_directory();
    fs::write(directory.path().join("bare.play"), "title \"</title><script>\"\nread").unwrap();
    assert_eq!(
        run_binary(directory.path(), "play note.play bare.play --svg new/pictures").exit_code,
        0
    );
    let picture =
        |name| fs::read_to_string(directory.path().join("new/pictures").join(name)).unwrap();
    assert!(picture("note-review.svg").contains("&lt;b&gt;Tom &amp; Jerry&lt;/b&gt;"));
    assert!(!picture("bare.svg").contains("<script"));
    run_binary(directory.path(), "play note.play ./note.play --svg new")
        .assert_failure(2, "would both write");
}

#[test]
fn the_list_has_one_lesson_a_line_with_its_name_first() {
    let listed = run_binary(Path::new("."), "learn --list").stdout;
    let mut names: Vec<_> = listed.lines().map(|line| line.split_once("  ").unwrap().0).collect();
    let scripts = list_files("fixtures/sessions", "play");
    let stems =
        scripts.iter().filter_map(|path| path.file_stem()?.to_str()?.strip_prefix("lesson-"));
    let mut expected: Vec<_> = stems.collect();
    assert_eq!(names[..2], ["human-request", "model-proposal"]);
    names.sort_unstable();
    expected.sort_unstable();
    assert_eq!(names, expected);
    run_binary(Path::new("."), "learn nonsense").assert_failure(2, "learn --list");
}

#[test]
fn without_a_terminal_the_live_commands_fail_with_advice() {
    for arguments in ["--dir x", "demo", "learn", "learn stale", "drill --seed 1"] {
        run_binary(Path::new("."), arguments).assert_failure(2, "Run it in a terminal");
    }
}
