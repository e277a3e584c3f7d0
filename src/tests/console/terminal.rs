//! The panic hook of `Terminal`, tested on a pseudo-terminal.

use std::assert_matches;

use portable_pty::CommandBuilder;

use crate::console::{Screen, Settings, Terminal, TerminalError};
use crate::tests::emulator::Pty;

/// The binary cannot be made to panic, so this test runs its own executable on the pseudo-terminal.
#[test]
fn a_panic_on_any_thread_restores_the_terminal_before_it_is_reported() {
    const NAME: &str = "tests::console::terminal::a_panic_on_any_thread_restores_the_terminal_before_it_is_reported";
    if let Ok(thread) = std::env::var("PANIC_ON") {
        let mut terminal = Terminal::open(&Settings::default()).unwrap();
        assert!(thread != "own", "the planned panic");
        std::thread::spawn(|| panic!("the planned panic"));
        let error = std::iter::repeat_with(|| terminal.wait_for_events(Screen::Queue, None))
            .find_map(Result::err);
        return assert_matches!(error, Some(TerminalError::Panicked));
    }
    for (thread, exit_code) in [("own", 101), ("another", 0)] {
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--exact", NAME, "--nocapture"]);
        command.env("PANIC_ON", thread);
        command.env("RUST_BACKTRACE", "0");
        let mut pty = Pty::start(command, (200, 60));
        assert_eq!(pty.wait_for_exit().exit_code(), exit_code);
        assert!(pty.text().contains("the planned panic"), "{}", pty.text());
    }
}
