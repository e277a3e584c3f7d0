//! Runs a program on a real pseudo-terminal, and emulates its screen.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, ExitStatus, MasterPty, PtySize, native_pty_system};
use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

pub const UP: &str = "\x1B[A";
pub const DOWN: &str = "\x1B[B";
pub const ENTER: &str = "\r";
pub const ESC: &str = "\x1B";

/// The delays that the console's protection against pasted input may require: between keys, and
/// before the first key on a new screen.
const KEY_INTERVAL: Duration = Duration::from_millis(50);
const FIRST_KEY_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct TerminalEvents {
    pub bell_count: usize,
    pub title: String,
}

impl vt100::Callbacks for TerminalEvents {
    fn audible_bell(&mut self, _: &mut vt100::Screen) {
        self.bell_count += 1;
    }

    fn set_window_title(&mut self, _: &mut vt100::Screen, title: &[u8]) {
        self.title = String::from_utf8_lossy(title).into();
    }
}

/// Everything that the program has written, raw and emulated.
pub struct Output {
    pub emulator: vt100::Parser<TerminalEvents>,
    pub bytes: Vec<u8>,
    is_closing: bool,
}

/// Kills the child process on drop, so that a failed test does not leave it running.
struct ChildGuard(Box<dyn Child + Send + Sync>);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            drop(self.0.kill());
        }
    }
}

impl ChildGuard {
    fn wait(&mut self) -> ExitStatus {
        wait_until("the program to end", || self.0.try_wait().unwrap())
    }
}

pub struct Pty {
    child: ChildGuard,
    master: Box<dyn MasterPty + Send>,
    writer: Box<dyn Write + Send>,
    output: Arc<Mutex<Output>>,
    reader: JoinHandle<()>,
    /// The terminal's modes before the program started.
    initial_modes: String,
}

fn to_pty_size((cols, rows): (u16, u16)) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

fn to_non_zero(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).unwrap()
}

impl Pty {
    pub fn start_and_wait_for_queue(command: CommandBuilder, size: (u16, u16)) -> Self {
        let pty = Self::start(command, size);
        pty.wait_for_text("your answer");
        pty
    }

    pub fn start(command: CommandBuilder, (cols, rows): (u16, u16)) -> Self {
        let pair = native_pty_system().openpty(to_pty_size((cols, rows))).unwrap();
        let initial_modes = format!("{:?}", pair.master.get_termios().unwrap());
        let child = ChildGuard(pair.slave.spawn_command(command).unwrap());
        let emulator = vt100::Parser::new_with_callbacks(
            to_non_zero(rows),
            to_non_zero(cols),
            0,
            TerminalEvents::default(),
        );
        let output =
            Arc::new(Mutex::new(Output { emulator, bytes: Vec::new(), is_closing: false }));
        let (mut source, sink) = (pair.master.try_clone_reader().unwrap(), output.clone());
        let reader = std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut bytes) {
                let mut output = sink.lock().unwrap();
                output.emulator.process(&bytes[..length]);
                output.bytes.extend(&bytes[..length]);
                if output.is_closing {
                    break;
                }
            }
        });
        let writer = pair.master.take_writer().unwrap();
        Self { child, master: pair.master, writer, output, reader, initial_modes }
    }

    pub fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().unwrap()
    }

    pub fn text(&self) -> String {
        self.output().emulator.screen().contents()
    }

    /// Polls the screen's text until `predicate` accepts it, and returns that text.
    #[track_caller]
    pub fn wait_for_screen(&self, description: &str, predicate: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let text = self.text();
            if predicate(&text) {
                return text;
            }
            assert!(
                started.elapsed() < Duration::from_secs(40),
                "timed out waiting for {description}:\n{text}"
            );
            sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn wait_for_text(&self, expected: &str) -> String {
        self.wait_for_screen(expected, |text| text.contains(expected))
    }

    /// Sends `bytes` in one write, as a paste would.
    pub fn send(&mut self, bytes: &str) {
        self.writer.write_all(bytes.as_bytes()).unwrap();
    }

    /// Sends `key`, and waits until the screen contains `expected`.
    #[track_caller]
    pub fn press_and_wait(&mut self, key: &str, expected: &str) -> String {
        self.send(key);
        self.wait_for_text(expected)
    }

    /// Types `text` slowly enough that the console does not treat it as pasted input.
    pub fn type_slowly(&mut self, text: &str) {
        sleep(FIRST_KEY_DELAY);
        for key in text.chars() {
            self.send(&key.to_string());
            sleep(KEY_INTERVAL);
        }
    }

    /// Opens the selected request and its acknowledgment prompt, and returns the confirmation code.
    #[track_caller]
    pub fn open_review_prompt(&mut self) -> String {
        self.press_and_wait(ENTER, "a acknowledge");
        self.open_prompt()
    }

    #[track_caller]
    pub fn open_prompt(&mut self) -> String {
        let text = self.press_and_wait("a", " to acknowledge");
        let before = text.split(" to acknowledge").next().unwrap();
        before.rsplit_once("Type ").unwrap().1.to_owned()
    }

    /// Types `code` and Enter, and waits until the prompt closes.
    #[track_caller]
    pub fn enter_code(&mut self, code: &str) {
        let typed = format!("{code}  then Enter");
        self.type_slowly(code);
        self.wait_for_text(&typed);
        self.send(ENTER);
        self.wait_for_screen("an answer", |text| !text.contains(&typed));
    }

    pub fn resize(&mut self, (cols, rows): (u16, u16)) {
        self.output().emulator.screen_mut().set_size(to_non_zero(rows), to_non_zero(cols));
        self.master.resize(to_pty_size((cols, rows))).unwrap();
    }

    pub fn send_signal(&self, signal: Signal) {
        let id = self.child.0.process_id().unwrap().cast_signed();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    /// Whether the terminal's modes are as they were before the program started.
    pub fn is_restored(&self) -> bool {
        let output = self.output();
        let screen = output.emulator.screen();
        format!("{:?}", self.master.get_termios().unwrap()) == self.initial_modes
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }

    /// Waits until the program has exited and its output is read, and asserts that the terminal is
    /// restored.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = self.child.wait();
        wait_until("the last output", || self.reader.is_finished().then_some(()));
        assert!(self.is_restored(), "the terminal was not restored:\n{}", self.text());
        status
    }

    /// Quits with `q`, and asserts success. Keys are handled in order, so all earlier keys have
    /// taken effect when this returns.
    #[track_caller]
    pub fn quit(&mut self) {
        self.send("q");
        assert!(self.wait_for_exit().success());
    }

    /// Closes the terminal as closing a window does, which sends a newline and end-of-file, and
    /// waits for the program to exit.
    pub fn hang_up(mut self) -> ExitStatus {
        self.output().is_closing = true;
        // The reader thread holds the terminal open until its next read, so force a redraw.
        self.resize((81, 24));
        self.reader.join().unwrap();
        drop((self.writer, self.master));
        self.child.wait()
    }
}
