//! The console's single-threaded event loop. It blocks while there are no events.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::client_calls::ClientCalls;
use super::programs::{self, Notifier};
use super::{Terminal, TerminalError, tty};
use crate::console::keys::TEXT;
use crate::console::{Command, Event, Input, Settings, Signer, State, next_deadline, update, view};
use crate::gateway::Client;
use crate::kernel::Timestamp;

/// How long the first frame waits for the queue and the identity to load.
const INITIAL_LOAD_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a key is buffered while `State::is_loading` is true.
const KEY_BUFFER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait on exit for writes in flight.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the console until the user quits, a termination signal arrives or the terminal hangs up.
/// Exiting never answers a request.
pub(crate) fn run(
    client: Arc<dyn Client>,
    settings: Settings,
    signer: Signer,
) -> Result<(), TerminalError> {
    let mut session = Session {
        terminal: Terminal::open(&settings)?,
        state: State::new(settings.with_environment()),
        calls: ClientCalls::new(client, signer),
        frame: Buffer::default(),
        size: (0, 0),
        input_queue: VecDeque::new(),
        notifier: Notifier::default(),
        is_dirty: true,
        should_exit: false,
    };
    let result = session.run_event_loop();
    tty::restore();
    session
        .handle_responses_while(|session| session.calls.has_pending_write(), SHUTDOWN_TIMEOUT)?;
    result
}

struct Session {
    terminal: Terminal,
    state: State,
    calls: ClientCalls,
    frame: Buffer,
    size: (u16, u16),
    /// Input that has not been applied yet, with the time at which each event was read.
    input_queue: VecDeque<(Instant, Input)>,
    notifier: Notifier,
    is_dirty: bool,
    should_exit: bool,
}

fn get_current_time() -> Timestamp {
    jiff::Timestamp::now().into()
}

impl Session {
    fn run_event_loop(&mut self) -> Result<(), TerminalError> {
        self.update_size()?;
        self.send_event(Event::Start { role: None })?;
        self.handle_responses_while(
            |Self { state, .. }| {
                (state.queue_summary.is_none() || state.identity.is_none())
                    && state.outage.is_none()
            },
            INITIAL_LOAD_TIMEOUT,
        )?;
        // The queue shows no time of day, so the first frame need not wait for the zone's files.
        self.draw_if_dirty()?;
        let time_zone = jiff::tz::TimeZone::try_system().unwrap_or(jiff::tz::TimeZone::UTC);
        self.send_event(Event::TimeZone(time_zone))?;
        loop {
            self.update_size()?;
            if next_deadline(&self.state).is_some_and(|due| due <= get_current_time()) {
                self.send_event(Event::Tick)?;
            }
            self.handle_responses()?;
            self.apply_queued_input()?;
            if self.should_exit {
                return Ok(());
            }
            if let Err(message) = self.notifier.notify_pending(&self.state.settings.notify) {
                self.send_event(Event::Error(message))?;
            }
            self.draw_if_dirty()?;
            let Some(events) =
                self.terminal.wait_for_events(self.state.screen(), self.next_timeout())?
            else {
                return Ok(());
            };
            let (read_at, at) = (Instant::now(), get_current_time());
            self.input_queue.extend(events.into_iter().map(|event| (read_at, Input { at, event })));
        }
    }

    fn update_size(&mut self) -> io::Result<()> {
        if let Some(size) = self.terminal.poll_size()
            && size != std::mem::replace(&mut self.size, size)
        {
            self.send_event(Event::Resize(size.0, size.1))?;
        }
        Ok(())
    }

    fn handle_responses(&mut self) -> io::Result<()> {
        while let Some(event) = self.calls.poll_event(&self.terminal.poller.waker) {
            self.send_event(event)?;
        }
        Ok(())
    }

    /// Handles responses while `is_busy` returns true, for at most `timeout`.
    fn handle_responses_while(
        &mut self,
        is_busy: fn(&Self) -> bool,
        timeout: Duration,
    ) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        loop {
            self.handle_responses()?;
            match deadline.checked_duration_since(Instant::now()) {
                Some(remaining) if is_busy(self) => {
                    self.terminal.poller.wait_for_wake(Some(remaining))?
                }
                _ => return Ok(()),
            }
        }
    }

    /// Returns the earliest time at which the next queued input may be applied.
    fn next_input_due_at(&self) -> Option<Instant> {
        let (read_at, _) = self.input_queue.front()?;
        Some(if self.state.is_loading() { *read_at + KEY_BUFFER_TIMEOUT } else { *read_at })
    }

    /// Applies one queued input, with a frame drawn before and after it so that no row scrolls past
    /// undisplayed. In a text field, applies all queued input.
    fn apply_queued_input(&mut self) -> io::Result<()> {
        if !self.input_queue.is_empty() {
            self.draw_if_dirty()?;
        }
        while self.next_input_due_at().is_some_and(|due| due <= Instant::now())
            && let Some((_, input)) = self.input_queue.pop_front()
        {
            self.apply_input(input)?;
            if self.state.screen().scope() != TEXT {
                break;
            }
        }
        Ok(())
    }

    fn draw_if_dirty(&mut self) -> io::Result<()> {
        if !self.is_dirty {
            return Ok(());
        }
        self.send_event(Event::Tick)?;
        self.frame.resize(Rect::new(0, 0, self.size.0, self.size.1));
        let drawn = view(&self.state, &mut self.frame);
        // Take the timestamp before writing, because the user may see the frame before this thread
        // is scheduled again.
        let drawn_input = Input { at: get_current_time(), event: Event::Drawn(drawn) };
        self.terminal.draw_frame(&mut self.frame, self.state.title())?;
        self.apply_input(drawn_input)?;
        self.is_dirty = false;
        Ok(())
    }

    fn next_timeout(&self) -> Option<Duration> {
        let instants =
            [self.next_input_due_at(), self.calls.throttle_deadline()].into_iter().flatten();
        let timeouts = instants.map(|due| due.saturating_duration_since(Instant::now()));
        let state_timeout_millis =
            next_deadline(&self.state).map(|due| due.0.saturating_sub(get_current_time().0).max(0));
        timeouts
            .chain(state_timeout_millis.map(|millis| Duration::from_millis(millis.cast_unsigned())))
            .min()
    }

    fn send_event(&mut self, event: Event) -> io::Result<()> {
        self.apply_input(Input { at: get_current_time(), event })
    }

    fn apply_input(&mut self, input: Input) -> io::Result<()> {
        self.is_dirty = true;
        update(&mut self.state, input)
            .into_iter()
            .try_for_each(|command| self.execute_command(command))
    }

    fn execute_command(&mut self, command: Command) -> io::Result<()> {
        match command {
            Command::Call(call) => {
                self.calls.start_call(call);
                // The call registers no waker until it is polled, so force another iteration of the
                // loop.
                self.terminal.poller.waker.wake_by_ref();
            }
            Command::Arrived(ids) => {
                if self.state.settings.bell {
                    self.terminal.tty.ring_bell();
                }
                self.notifier.pending_ids.extend(ids);
            }
            Command::Edit(text) => {
                let edited = self
                    .terminal
                    .with_terminal_released(|poller| programs::edit_text(&text, poller))?;
                self.resume()?;
                self.send_event(Event::Edited(edited))?;
            }
            Command::Suspend => {
                self.terminal.suspend()?;
                self.resume()?;
            }
            Command::Repaint => self.terminal.force_repaint(),
            Command::Quit => self.should_exit = true,
            // Only an embedding application's menu produces this command, and this loop has none.
            Command::Host(_) => {}
        }
        Ok(())
    }

    /// Resumes after a suspension or the external editor. Input queued before that is discarded.
    fn resume(&mut self) -> io::Result<()> {
        self.input_queue.clear();
        self.should_exit |= self.terminal.poller.is_terminating();
        self.update_size()?;
        self.send_event(Event::Changed)
    }
}
