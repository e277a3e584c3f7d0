//! Terminal I/O, and the event loop that runs the console on it.

mod client_calls;
mod decode;
mod encode;
mod poller;
mod programs;
mod sequence;
mod session;
mod tty;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;

use self::decode::{Decoded, Decoder};
use self::poller::Poller;
pub(crate) use self::session::run;
use self::tty::Tty;
use super::{Event, Key, Screen, Settings};

/// A read delayed by this much is reported as [`Event::Stalled`]. It is just under the 150 ms that
/// four digits take at the fastest speed that must count as typing.
const STALL_THRESHOLD: Duration = Duration::from_millis(140);

/// Why the console could not run.
#[derive(Debug, thiserror::Error)]
pub enum TerminalError {
    /// Standard input or output is not a terminal.
    #[error(
        "The console needs a terminal, and its input or output is not one. Nothing ran. Run it in a terminal, or use `countersign submit` and `countersign status` in a script."
    )]
    NotATerminal,
    /// The terminal could not be set up or written to.
    #[error(
        "The terminal failed: {0}. Whatever you had not answered still waits. Start the console again."
    )]
    Io(#[from] io::Error),
    /// Another thread panicked, and its message has been printed.
    #[error(
        "The console stopped after an internal error. Whatever you had not answered still waits. Start it again."
    )]
    Panicked,
}

/// Checks that stdin and stdout are terminals, so that a caller can fail before any setup.
pub(crate) fn require_terminal() -> Result<(), TerminalError> {
    let is_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    if is_terminal { Ok(()) } else { Err(TerminalError::NotATerminal) }
}

/// The terminal in raw mode, on its alternate screen. It is restored when this is dropped, and
/// before a panic on any thread is reported.
pub struct Terminal {
    tty: Tty,
    poller: Poller,
    decoder: Decoder,
    last_read_at: Instant,
}

impl Terminal {
    /// Enters raw mode, and installs handlers for the signals that would otherwise end the process
    /// without restoring the terminal.
    pub fn open(settings: &Settings) -> Result<Self, TerminalError> {
        require_terminal()?;
        let (poller, mut tty) = (Poller::new()?, Tty::new(settings));
        tty.enter()?;
        Ok(Self { tty, poller, decoder: Decoder::default(), last_read_at: Instant::now() })
    }

    /// Returns the size as `(columns, rows)`.
    pub(crate) fn size(&self) -> (u16, u16) {
        self.tty.size()
    }

    /// Returns the size if it may have changed since the last call. This makes no system call
    /// otherwise.
    fn poll_size(&self) -> Option<(u16, u16)> {
        (self.poller.take_resize() || !self.tty.is_controlling_terminal).then(|| self.size())
    }

    /// Writes the cells that differ from the previous frame, and nothing if none do. `frame` is
    /// swapped with the previous buffer, which the caller can reuse.
    pub(crate) fn draw_frame(&mut self, frame: &mut Buffer, title: String) -> io::Result<()> {
        self.tty.draw_frame(frame, title)
    }

    /// Forces the next frame to be written in full.
    pub(crate) fn force_repaint(&mut self) {
        self.tty.force_repaint();
    }

    /// Blocks until there is input, a signal or `timeout` elapses, and returns the events, if any.
    /// Returns `None` if the console must exit: after Ctrl-C, a termination signal or a hang-up.
    /// `screen` is the focused screen; stalls are only measured at the code prompt.
    pub fn wait_for_events(
        &mut self,
        screen: Screen,
        timeout: Option<Duration>,
    ) -> Result<Option<Vec<Event>>, TerminalError> {
        let decoder_timeout = self
            .decoder
            .timeout()
            .map(|timeout| timeout.saturating_sub(self.last_read_at.elapsed()));
        let (mut bytes, measure_latency) = ([0; 4096], screen == Screen::Code);
        let timeout = timeout.into_iter().chain(decoder_timeout).min();
        let poll_started_at = Instant::now();
        let read = self.poller.read_input(&mut bytes, timeout, measure_latency)?;
        if !self.tty.is_active() {
            return Err(TerminalError::Panicked);
        }
        let Some((read, latency)) =
            read.filter(|_| !(self.poller.is_terminating() || self.poller.take_interrupt()))
        else {
            return Ok(None);
        };
        let mut events = Vec::new();
        if self.poller.take_continue() {
            self.poller.mark_resized();
            self.tty.enter()?;
            events.push(Event::Changed);
        }
        if measure_latency && latency >= STALL_THRESHOLD && !read.is_empty() {
            events.push(Event::Stalled(latency));
        }
        events.extend(self.decode_input(read, poll_started_at));
        // Ctrl-C bypasses the input queue, so that the user can exit while a client call hangs.
        let should_exit = events.iter().any(|event| matches!(event, Event::Key(Key::Ctrl('c'))));
        Ok((!should_exit).then_some(events))
    }

    /// Decodes `bytes`, which a poll that began at `poll_started_at` returned.
    fn decode_input(&mut self, bytes: &[u8], poll_started_at: Instant) -> Vec<Event> {
        if bytes.is_empty() {
            // Only a poll that began after the timeout proves that no input arrived before it.
            let idle_time = poll_started_at.saturating_duration_since(self.last_read_at);
            let is_timed_out = self.decoder.timeout().is_some_and(|timeout| idle_time >= timeout);
            let keys = if is_timed_out { self.decoder.handle_timeout() } else { Vec::new() };
            return keys.into_iter().map(Event::Key).collect();
        }
        self.last_read_at = Instant::now();
        let event = |decoded| match decoded {
            Decoded::Key(key) => Some(Event::Key(key)),
            Decoded::Mouse(mouse) => Some(Event::Mouse(mouse)),
            Decoded::Paste(text) => Some(Event::Paste(text)),
            Decoded::BidiMode(mode) => {
                self.tty.handle_bidi_report(mode).then_some(Event::ReorderingOff)
            }
        };
        self.decoder.feed(bytes).into_iter().filter_map(event).collect()
    }

    /// Restores the terminal and sends SIGTSTP. Returns after the process is continued.
    pub(crate) fn suspend(&mut self) -> io::Result<()> {
        self.with_terminal_released(|_| crate::store::suspend::suspend_process_group())?
    }

    /// Restores the terminal, calls `action`, and enters raw mode again.
    fn with_terminal_released<T>(&mut self, action: impl FnOnce(&Poller) -> T) -> io::Result<T> {
        tty::restore();
        let result = action(&self.poller);
        self.poller.take_continue();
        self.poller.mark_resized();
        self.decoder = Decoder::default();
        self.tty.enter().map(|()| result)
    }
}
