//! An MCP server's child process. Its whole process group is killed when the [`Child`] is dropped,
//! and also if the gateway is killed.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStdin, ChildStdout};

use crate::connector::Settings;
use crate::connector::redaction::Secrets;

/// How long a server may take to exit after its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const STDERR_TAIL_LINES: usize = 8;
const MAX_LINE_BYTES: u64 = 8192;

pub(super) struct Child {
    process: Mutex<process::Child>,
    group: ProcessGroup,
    /// The last lines of the server's stderr. They are untrusted, and must be escaped before
    /// display.
    stderr_tail: Arc<Mutex<VecDeque<String>>>,
    stderr_reader: JoinHandle<()>,
}

/// A process group for the server, so that a launcher such as `npx` is killed together with it, and
/// a Ctrl-C for the gateway does not interrupt a write.
///
/// The group's leader is a shell that reads a pipe from the gateway. When the gateway exits for any
/// reason, the pipe closes; the shell then sleeps for `kill_timeout` and kills the group.
struct ProcessGroup(process::Child);

impl ProcessGroup {
    fn start(kill_timeout: Duration) -> io::Result<Self> {
        let script = format!("read _; sleep {}; kill -s KILL 0", kill_timeout.as_secs());
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", &script]).env_clear().env("PATH", "/usr/bin:/bin").process_group(0);
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// The leader is reaped only in `drop`, so the group id cannot have been reused.
    fn kill(&self) {
        // This fails only if every process in the group has exited.
        let _ = kill_process_group(self.id(), Signal::KILL);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
        drop(self.0.wait());
    }
}

impl Child {
    /// Starts the server. It must be called in the runtime's context, where the pipes are
    /// registered.
    pub fn start(
        settings: &Settings,
        workspace: &Path,
        environment: &Secrets,
    ) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        let missing = || io::Error::from(io::ErrorKind::NotFound);
        let directory = workspace.join(settings.directory.as_deref().unwrap_or(".".as_ref()));
        let (program, arguments) = settings.command.split_first().ok_or_else(missing)?;
        let (stderr, stderr_end) = io::pipe()?;
        let stderr_tail = Arc::default();
        let tail = Arc::clone(&stderr_tail);
        let stderr_reader = thread::Builder::new()
            .name("stderr".into())
            .spawn(move || read_stderr(stderr, &tail))?;
        let mut command = if program.contains('/') {
            Command::new(std::path::absolute(directory.join(program))?)
        } else {
            Command::new(program)
        };
        command.args(arguments).current_dir(directory).env_clear().envs(environment.expose());
        let group = ProcessGroup::start(settings.timeout())?;
        command.process_group(group.id().as_raw_nonzero().get());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr_end);
        let mut process = command.spawn()?;
        let (stdout, stdin) =
            process.stdout.take().zip(process.stdin.take()).ok_or_else(missing)?;
        let child = Self { process: process.into(), group, stderr_tail, stderr_reader };
        Ok((child, ChildStdout::from_std(stdout)?, ChildStdin::from_std(stdin)?))
    }

    pub fn has_exited(&self) -> bool {
        !matches!(self.process.lock().try_wait(), Ok(None))
    }

    pub fn kill(&self) {
        self.group.kill();
        // The server may have moved to another process group.
        drop(self.process.lock().kill());
    }

    /// Waits up to `EXIT_TIMEOUT` for the server to exit after its stdin was closed, and then kills
    /// it.
    pub fn shut_down(&self) {
        wait_until(|| self.has_exited());
        self.kill();
    }

    /// Kills the server, and returns the last lines of its stderr.
    pub fn kill_and_read_stderr(&self) -> String {
        self.kill();
        wait_until(|| self.stderr_reader.is_finished());
        let mut lines = self.stderr_tail.lock();
        lines.make_contiguous().join(" | ")
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        drop(self.process.lock().wait());
    }
}

fn wait_until(is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < EXIT_TIMEOUT {
        thread::sleep(Duration::from_millis(1));
    }
}

fn read_stderr(stderr: io::PipeReader, tail: &Mutex<VecDeque<String>>) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while stderr.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
        let mut tail = tail.lock();
        tail.extend(
            Some(String::from_utf8_lossy(&line).trim().to_owned()).filter(|l| !l.is_empty()),
        );
        if tail.len() > STDERR_TAIL_LINES {
            tail.pop_front();
        }
        line.clear();
    }
}
