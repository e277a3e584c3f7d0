//! Terminal modes and output. [`restore`] undoes the modes after a quit, an error, a panic or a
//! signal.

use std::io::{self, IsTerminal, Write};
use std::sync::Once;

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{cursor, execute, queue};
use parking_lot::Mutex;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::termios::{self, QueueSelector};

use super::encode::encode_changes;
use crate::console::{Bidi, Settings};

// Crossterm has no commands for the title stack or for bidi mode (ECMA-48 BDSM).
const PUSH_TITLE: &str = "\x1B[22;0t";
const POP_TITLE: &str = "\x1B[23;0t";
const QUERY_BIDI_MODE: &str = "\x1B[8$p";
const ENABLE_BIDI_REORDERING: &str = "\x1B[8h";
const DISABLE_BIDI_REORDERING: &str = "\x1B[8l";
// Buttons and the wheel only. Crossterm's `EnableMouseCapture` also reports every pointer movement.
const ENABLE_MOUSE: &str = "\x1B[?1000h\x1B[?1006h";
const DISABLE_MOUSE: &str = "\x1B[?1006l\x1B[?1000l";

/// The optional modes that the console has changed and must undo.
struct ActiveModes {
    is_mouse_enabled: bool,
    is_reordering_disabled: bool,
}

/// `Some` while the console controls the terminal. It is a static so that the panic hook can read it.
static ACTIVE_MODES: Mutex<Option<ActiveModes>> = Mutex::new(None);

/// Restores the terminal's modes, and discards unread input so that the shell does not execute it.
pub(super) fn restore() {
    if reset_modes() {
        let _ = termios::tcdrain(io::stdin());
        let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
    }
}

/// Undoes [`Tty::enter`], and returns false if there was nothing to undo. Errors are ignored: they
/// mean that the terminal has hung up.
fn reset_modes() -> bool {
    let Some(modes) = ACTIVE_MODES.lock().take() else { return false };
    let _ = execute!(
        io::stdout().lock(),
        Print(if modes.is_reordering_disabled { ENABLE_BIDI_REORDERING } else { "" }),
        Print(if modes.is_mouse_enabled { DISABLE_MOUSE } else { "" }),
        // Clear the title too, for terminals that have no title stack.
        Print(format_title_sequence("")),
        SetAttribute(Attribute::Reset),
        DisableBracketedPaste,
        EnableLineWrap,
        cursor::Show,
        LeaveAlternateScreen,
        Print(POP_TITLE),
    );
    // If stdin has hung up, crossterm would apply its saved modes to `/dev/tty` instead.
    if io::stdin().is_terminal() {
        let _ = terminal::disable_raw_mode();
    }
    true
}

/// OSC 2 sets only the window title. Crossterm's `SetTitle` (OSC 0) also sets the icon name.
fn format_title_sequence(title: &str) -> String {
    format!("\x1B]2;{title}\x1B\\")
}

fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

/// The terminal's output state.
pub(super) struct Tty {
    /// Whether stdout is the controlling terminal. Only that one signals a resize.
    pub is_controlling_terminal: bool,
    is_mouse_enabled: bool,
    bidi: Bidi,
    previous_frame: Buffer,
    title: String,
    /// Bytes to send in the same write as the next frame.
    pending_output: Vec<u8>,
}

impl Tty {
    pub fn new(&Settings { mouse, bidi, .. }: &Settings) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous_hook = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                previous_hook(panic);
                // Wake the event loop, which then sees that the terminal was restored and exits.
                let _ = signal_hook::low_level::raise(signal_hook::consts::SIGWINCH);
            }));
        });
        Self {
            is_controlling_terminal: termios::tcgetsid(io::stdout()).is_ok(),
            is_mouse_enabled: mouse,
            bidi,
            previous_frame: Buffer::default(),
            title: String::new(),
            pending_output: Vec::new(),
        }
    }

    /// Enters raw mode and the alternate screen. It is called again after a suspension or an
    /// external editor.
    pub fn enter(&mut self) -> io::Result<()> {
        reset_modes();
        *ACTIVE_MODES.lock() = Some(ActiveModes {
            is_mouse_enabled: self.is_mouse_enabled,
            is_reordering_disabled: false,
        });
        terminal::enable_raw_mode()?;
        self.title.clear();
        self.force_repaint();
        execute!(
            io::stdout().lock(),
            Print(PUSH_TITLE),
            EnterAlternateScreen,
            cursor::Hide,
            DisableLineWrap,
            EnableBracketedPaste,
            Print(if self.is_mouse_enabled { ENABLE_MOUSE } else { "" }),
            Print(if self.bidi == Bidi::Stored { "" } else { QUERY_BIDI_MODE }),
        )
    }

    /// Whether the console's modes are set. This becomes false when a panic on any thread restores
    /// the terminal.
    pub fn is_active(&self) -> bool {
        ACTIVE_MODES.lock().is_some()
    }

    /// Handles the terminal's DECRPM report of its bidi `mode`, disabling reordering if it is on.
    /// Returns whether the terminal now leaves text in the order sent.
    pub fn handle_bidi_report(&mut self, mode: u16) -> bool {
        const SET: u16 = 1;
        const RESET: u16 = 2;
        const ALWAYS_RESET: u16 = 4;
        if mode == SET {
            if let Some(modes) = ACTIVE_MODES.lock().as_mut() {
                modes.is_reordering_disabled = true;
            }
            self.pending_output.extend(DISABLE_BIDI_REORDERING.as_bytes());
            self.force_repaint();
        }
        matches!(mode, SET | RESET | ALWAYS_RESET)
    }

    /// Returns the size as `(columns, rows)`, or 80x24 if the terminal reports none.
    pub fn size(&self) -> (u16, u16) {
        // Crossterm measures `/dev/tty`, which is only right if stdout is the controlling terminal.
        let size = if self.is_controlling_terminal {
            terminal::window_size().ok().map(|size| (size.columns, size.rows))
        } else {
            termios::tcgetwinsize(io::stdout()).ok().map(|size| (size.ws_col, size.ws_row))
        };
        size.filter(|size| *size != (0, 0)).unwrap_or((80, 24))
    }

    pub fn ring_bell(&mut self) {
        self.pending_output.push(0x07);
    }

    pub fn force_repaint(&mut self) {
        self.previous_frame.resize(Rect::ZERO);
    }

    pub fn draw_frame(&mut self, frame: &mut Buffer, title: String) -> io::Result<()> {
        // After a panic on another thread, do not overwrite its message on the main screen.
        if !self.is_active() {
            return Ok(());
        }
        if self.previous_frame.area != frame.area {
            self.previous_frame = Buffer::empty(frame.area);
            queue!(self.pending_output, Clear(ClearType::All))?;
        }
        encode_changes(&self.previous_frame, frame, &mut self.pending_output)?;
        std::mem::swap(&mut self.previous_frame, frame);
        if title != self.title {
            self.pending_output.extend(format_title_sequence(&title).as_bytes());
            self.title = title;
        }
        let bytes = std::mem::take(&mut self.pending_output);
        if bytes.is_empty() { Ok(()) } else { write_stdout(&bytes) }
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        restore();
    }
}
