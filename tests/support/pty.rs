//! Runs the built binary's console on a pseudo-terminal.

use portable_pty::CommandBuilder;

pub use super::emulator::*;
use super::{ANALYST, BINARY, TestWorkspace};

/// Builds the command line of the analyst's console. `wrapper` is an optional command that runs it.
pub fn build_console_command(workspace: &TestWorkspace, wrapper: &[&str]) -> CommandBuilder {
    let dir = workspace.directory();
    let arguments = [BINARY, "console", "--as", ANALYST, "--dir", dir.to_str().unwrap()];
    let mut command =
        CommandBuilder::from_argv(wrapper.iter().chain(&arguments).map(Into::into).collect());
    for name in ["NO_COLOR", "VISUAL", "EDITOR"] {
        command.env_remove(name);
    }
    command
}

impl Pty {
    /// Starts the analyst's console at 80x24, and waits for its first screen.
    pub fn start_console(workspace: &TestWorkspace) -> Self {
        Self::start_and_wait_for_queue(build_console_command(workspace, &[]), (80, 24))
    }
}
