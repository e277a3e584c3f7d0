//! Terminal modes, signals, the external editor and the notify command, tested on a
//! pseudo-terminal.

use std::fs;
use std::time::Duration;

use vt100::Color;

use crate::answers::create_pending_note;
use crate::support::pty::{DOWN, ENTER, Pty, build_console_command};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note, wait_until};

fn add_console_settings(workspace: &TestWorkspace, settings: &str) {
    let text = workspace.read_file("countersign.toml");
    let text = if text.contains("\n[console]\n") { text } else { text + "\n[console]\n" };
    workspace.write_file(
        "countersign.toml",
        text.replace("\n[console]\n", &format!("\n[console]\n{settings}\n")),
    );
}

#[test]
fn quitting_restores_the_terminal_with_its_mouse_and_bidi_modes() {
    let workspace = TestWorkspace::new();
    add_console_settings(&workspace, "mouse = true");
    let mut pty = Pty::start_console(&workspace);
    assert!(pty.output().emulator.screen().alternate_screen() && !pty.is_restored());
    let has_sent = |pty: &Pty, bytes| String::from_utf8_lossy(&pty.output().bytes).contains(bytes);
    assert!(has_sent(&pty, "\x1B[8$p"));
    pty.send("\x1B[8;1$y");
    wait_until("reordering to be turned off", || has_sent(&pty, "\x1B[8l").then_some(()));
    pty.quit();
    assert!(has_sent(&pty, "\x1B[8h"));
    assert_eq!(pty.text().trim(), "");
}

#[test]
fn ctrl_c_exits_during_an_unterminated_paste() {
    let workspace = TestWorkspace::new();
    let mut pty = Pty::start_console(&workspace);
    pty.press_and_wait("n\x1B[200~Half a pa", "New request");
    pty.send("\x03");
    assert!(pty.wait_for_exit().success());
}

#[test]
fn a_startup_error_is_printed_on_a_restored_terminal() {
    let workspace = TestWorkspace::new();
    add_console_settings(&workspace, "keys = { acknowledge = [\"d\"] }");
    let mut pty = Pty::start(build_console_command(&workspace, &[]), (200, 24));
    assert_eq!(pty.wait_for_exit().exit_code(), 2);
    assert!(pty.text().contains("`decline` has it on the same screen"), "{}", pty.text());
}

#[test]
fn without_a_terminal_the_console_fails_with_advice() {
    TestWorkspace::new()
        .run(&["console", "--as", ANALYST], "a\r")
        .assert_failure(2, "Run it in a terminal");
}

#[test]
fn a_request_from_another_process_updates_the_list_bell_and_title_and_notifies_with_only_its_id() {
    let (workspace, _) = create_pending_note("The first note.");
    let log = workspace.scratch_directory().join("notified");
    add_console_settings(
        &workspace,
        &format!(r#"notify = ["sh", "-c", 'echo "$@" >> "$0"', {log:?}]"#),
    );
    let mut pty = Pty::start_console(&workspace);
    let get_bells_and_title = |pty: &Pty| {
        let output = pty.output();
        (output.emulator.callbacks().bell_count, output.emulator.callbacks().title.clone())
    };
    wait_until("the title", || {
        (get_bells_and_title(&pty) == (0, "(1) Countersign".into())).then_some(())
    });
    let result = workspace.submit(ASSISTANT, &build_note("second", "case-509", "The second note."));
    pty.wait_for_text("The second note.");
    wait_until("the bell", || {
        (get_bells_and_title(&pty) == (1, "(2) Countersign".into())).then_some(())
    });
    let line = wait_until("the notifier", || {
        fs::read_to_string(&log).ok().filter(|text| text.ends_with('\n'))
    });
    assert_eq!(line.trim_end(), result["requestId"]);
    pty.press_and_wait(ENTER, "The first note.∎");
}

#[test]
fn an_idle_console_writes_only_when_a_time_on_screen_changes() {
    let (workspace, _) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let count_written_bytes = |pty: &Pty| pty.output().bytes.len();
    pty.wait_for_text("q quit");
    wait_until("the title", || (!pty.output().emulator.callbacks().title.is_empty()).then_some(()));
    let (bytes, text) = (count_written_bytes(&pty), pty.text());
    // Another tenant's request changes the store, but nothing on this user's screen.
    workspace.submit("analyst-42", &build_note("other", "case-808", "Another tenant's note."));
    std::thread::sleep(Duration::from_millis(1100));
    assert!(
        count_written_bytes(&pty) == bytes || pty.text() != text,
        "it wrote, and nothing changed"
    );

    pty.press_and_wait(ENTER, "a acknowledge");
    let text = pty.wait_for_text("Esc back");
    let bytes = count_written_bytes(&pty);
    let is_title = |row: &&str| row.contains(" left");
    let later = pty.wait_for_screen("the countdown to move", |later| {
        later.lines().find(is_title) != text.lines().find(is_title)
    });
    let rows =
        [&text, &later].map(|text| Vec::from_iter(text.lines().filter(|row| !is_title(row))));
    assert_eq!(rows[0], rows[1]);
    assert!(count_written_bytes(&pty) - bytes < 400, "it wrote more than the countdown");
}

#[test]
fn ctrl_z_restores_the_terminal_and_fg_reloads_the_queue() {
    let (workspace, _) = create_pending_note("The first note.");
    let shell = ["sh", "-c", r#"set -m; "$@"; echo at the shell; read line; fg"#, "sh"];
    let mut pty =
        Pty::start_and_wait_for_queue(build_console_command(&workspace, &shell), (80, 24));
    pty.press_and_wait("\x1A", "at the shell");
    assert!(pty.is_restored());
    workspace.submit(ASSISTANT, &build_note("second", "case-509", "The second note."));
    pty.press_and_wait(ENTER, "The second note.");
    pty.quit();
}

#[test]
fn the_editor_gets_the_terminal_and_its_text_is_reviewed_before_it_runs() {
    let (workspace, _) = create_pending_note("Refund 100 pounds.");
    let script = workspace.scratch_directory().join("editor");
    let body =
        r#"echo "$2" > "$0.path"; echo "editing: $(cat "$2")"; read line; echo "$line" > "$2""#;
    fs::write(&script, body).unwrap();
    let mut command = build_console_command(&workspace, &[]);
    command.env("EDITOR", format!("sh {} --wait", script.display()));
    let mut pty = Pty::start_and_wait_for_queue(command, (80, 24));
    pty.press_and_wait(ENTER, "a acknowledge");
    pty.press_and_wait("E", "editing: Refund 100 pounds.");
    assert!(pty.is_restored());
    pty.press_and_wait("Refund 50 pounds.\r", "Ctrl-S");
    let review = pty.press_and_wait("\x13", "a acknowledge");
    assert!(review.contains("- │ Refund 100") && review.contains("+ │ Refund 50"), "{review}");
    assert!(workspace.list_all_effects().is_empty());
    let code = pty.open_prompt();
    pty.enter_code(&code);
    pty.wait_for_text("Executed");
    let effects = workspace.list_effects("case-509");
    assert_eq!(
        (effects.len(), &effects[0]["arguments"]["noteText"]),
        (1, &"Refund 50 pounds.".into())
    );
    let edited = fs::read_to_string(script.with_extension("path")).unwrap();
    assert!(!fs::exists(edited.trim_end()).unwrap(), "the note was left on disk");
}

#[test]
fn a_failed_editor_leaves_the_text_unchanged() {
    let (workspace, _) = create_pending_note("Refund 100 pounds.");
    let mut command = build_console_command(&workspace, &[]);
    command.env("EDITOR", "false");
    let mut pty = Pty::start_and_wait_for_queue(command, (80, 24));
    pty.press_and_wait(ENTER, "a acknowledge");
    assert!(pty.press_and_wait("E", "The editor `false` failed").contains("Refund 100 pounds.∎"));
}

#[test]
fn under_no_color_nothing_has_a_colour_and_the_selection_and_warnings_still_stand_out() {
    let (workspace, _) = create_pending_note("Plain.");
    workspace.submit(ASSISTANT, &build_note("second", "case-509", "Hidden\u{200B} here."));
    for (no_color, has_colours) in [("1", false), ("", true)] {
        let mut command = build_console_command(&workspace, &[]);
        command.env("NO_COLOR", no_color);
        let mut pty = Pty::start_and_wait_for_queue(command, (80, 24));
        pty.wait_for_text("q quit");
        let cells = |pty: &Pty| -> Vec<vt100::Cell> {
            let output = pty.output();
            let positions = (0..24).flat_map(|row| (0..80).map(move |column| (row, column)));
            positions
                .map(|(row, column)| output.emulator.screen().cell(row, column).unwrap().clone())
                .collect()
        };
        let first = |pty: &Pty, symbol| {
            cells(pty).into_iter().find(|cell| cell.contents() == symbol).unwrap()
        };
        assert!(first(&pty, "›").inverse());
        pty.press_and_wait(&format!("{DOWN}{ENTER}"), "a acknowledge");
        let is_coloured = |cell: &vt100::Cell| {
            (cell.fgcolor(), cell.bgcolor()) != (Color::Default, Color::Default)
        };
        assert_eq!(cells(&pty).iter().any(is_coloured), has_colours);
        assert!(has_colours || first(&pty, "⟦").inverse());
    }
}

#[test]
fn a_resize_redraws_and_a_too_small_terminal_shows_a_message() {
    let (workspace, _) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    pty.press_and_wait(ENTER, "a acknowledge");
    pty.resize((40, 10));
    pty.wait_for_text("too small");
    pty.resize((120, 40));
    assert!(pty.wait_for_text("Timeline").contains("Refund approved.∎"));
}

#[test]
fn escape_sequences_edit_words_or_are_ignored_and_never_run_as_commands() {
    let (workspace, _) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    pty.press_and_wait(ENTER, "a acknowledge");
    // F5 on the Linux console, an X10 mouse report, a color report and a focus event.
    let ignored = "\x1B[[E\x1B[M q!\x1B]11;rgb:dada/eeee/0000\x1B\\\x1B[I";
    pty.press_and_wait(&format!("{ignored}d{ignored}wrong case"), "wrong case");
    pty.press_and_wait("\x1B\x7Fnote\x1Bb\x1B[1;3Dthe ", "caller: the wrong note");
    pty.press_and_wait("\x1B", "a acknowledge");
    pty.quit();
}
