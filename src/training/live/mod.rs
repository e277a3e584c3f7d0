//! Runs a [`Driver`] on a real terminal, advancing its clock in real time.

mod faults;
mod presenter;
mod scene;

use std::time::{Duration, Instant};

use ratatui::buffer::Buffer;

pub(crate) use self::presenter::Presenter;

use super::{Driver, Error};
use crate::console::{Command, Event, Settings, Terminal, TerminalError, next_deadline};

/// An interactive session: a lesson, the demo or a drill. It reads neither the clock nor the
/// keyboard, so tests can drive it in the same way as [`run`].
pub(crate) trait LiveSession {
    /// Returns the session's driver.
    fn driver(&mut self) -> &mut Driver;

    /// Handles a terminal event, such as a key, a paste or a resize.
    fn handle_event(&mut self, event: Event) -> Result<(), Error>;

    /// Advances the session's clock by `elapsed`.
    fn advance_time(&mut self, elapsed: Duration) -> Result<(), Error>;

    /// Returns the time until the next automatic step, if one is scheduled.
    fn time_until_next_step(&self) -> Option<Duration>;

    /// Whether the session has ended.
    fn is_finished(&self) -> bool;

    /// Renders the current frame.
    fn render_frame(&mut self) -> Buffer {
        self.driver().buffer().clone()
    }
}

/// The reason that a live session failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LiveError {
    /// There is no terminal, or terminal I/O failed.
    #[error(transparent)]
    Terminal(#[from] TerminalError),
    /// The sandbox failed.
    #[error(transparent)]
    Sandbox(#[from] Error),
}

/// Runs `session` on the terminal until the user quits. It blocks while there is no input and
/// nothing is due.
pub(crate) fn run(session: &mut dyn LiveSession) -> Result<(), LiveError> {
    let mut terminal = Terminal::open(&Settings::default())?;
    let (mut size, mut last_tick) = ((0, 0), Instant::now());
    loop {
        if size != terminal.size() {
            size = terminal.size();
            session.handle_event(Event::Resize(size.0, size.1))?;
        }
        draw_frame(session, &mut terminal)?;
        let Some(events) =
            terminal.wait_for_events(session.driver().state().screen(), next_timeout(session))?
        else {
            return Ok(());
        };
        // The gateway's clock counts whole milliseconds, so carry the remainder over to the next
        // iteration.
        let elapsed = Duration::from_millis(
            u64::try_from(last_tick.elapsed().as_millis()).unwrap_or_default(),
        );
        last_tick += elapsed;
        session.advance_time(elapsed)?;
        for event in events {
            session.handle_event(event)?;
            // The console marks rows as read once they are drawn, so display the frame after every
            // event.
            draw_frame(session, &mut terminal)?;
            for command in session.driver().take_commands() {
                match command {
                    Command::Quit => return Ok(()),
                    Command::Repaint => terminal.force_repaint(),
                    Command::Suspend => terminal.suspend().map_err(TerminalError::from)?,
                    _ => {}
                }
            }
            if session.is_finished() {
                return Ok(());
            }
        }
    }
}

fn draw_frame(session: &mut dyn LiveSession, terminal: &mut Terminal) -> Result<(), TerminalError> {
    let title = session.driver().state().title();
    Ok(terminal.draw_frame(&mut session.render_frame(), title)?)
}

fn next_timeout(session: &mut dyn LiveSession) -> Option<Duration> {
    let driver = session.driver();
    let millis =
        next_deadline(driver.state()).map(|due| due.0.saturating_sub(driver.sandbox().now().0));
    let console_timeout = millis.map(|millis| Duration::from_millis(millis.max(1).unsigned_abs()));
    console_timeout.into_iter().chain(session.time_until_next_step()).min()
}
