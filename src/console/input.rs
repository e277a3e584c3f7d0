//! The console's input events and key names.

use std::{fmt, str::FromStr, time::Duration};

use icu_properties::props::{EnumeratedProperty, GeneralCategory};

use super::{RenderResult, Response, Scene};
use crate::kernel::{RequestId, Timestamp};

/// An event with its timestamp.
#[derive(Debug)]
pub(crate) struct Input {
    /// The time on the gateway's clock. For a key, this is when it was read.
    pub at: Timestamp,
    /// The event.
    pub event: Event,
}

/// An input to the console's state machine.
#[derive(Debug)]
pub enum Event {
    /// Resets the state for a new client. The driver must first drop the previous client's calls.
    Start {
        /// A label for the user's role, shown next to their id.
        role: Option<String>,
    },
    /// A key was pressed.
    Key(Key),
    /// The driver could not read input for this long, at least about as long as typing a code takes.
    /// Keys with this event's timestamp may have been typed separately, and that much earlier.
    Stalled(Duration),
    /// Text was pasted.
    Paste(String),
    /// The mouse was used.
    Mouse(Mouse),
    /// The screen was resized to this many columns and rows.
    Resize(u16, u16),
    /// The driver has looked up the user's time zone.
    TimeZone(jiff::tz::TimeZone),
    /// The clock advanced.
    Tick,
    /// The gateway's data may have changed and must be reloaded.
    Changed,
    /// A client call completed.
    Response(Response),
    /// A frame was displayed.
    Drawn(RenderResult),
    /// The external editor exited, with the edited text or an error message.
    Edited(Result<String, String>),
    /// The terminal does not reorder right-to-left text, so the console may do so.
    ReorderingOff,
    /// The driver has an error message to show the user.
    Error(String),
    /// The embedding application replaced its [`Scene`].
    Scene(Scene),
    /// The embedding application, such as a lesson, opens this request.
    Open(RequestId),
}

/// A mouse event. No mouse event can answer a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mouse {
    /// The wheel scrolled up.
    WheelUp,
    /// The wheel scrolled down.
    WheelDown,
    /// The left button was pressed at this zero-based column and row.
    Click(u16, u16),
}

/// A key. It is written as a character, or as a name such as `Enter`, `Space` or `Ctrl-S`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum Key {
    Char(char),
    /// Control with a lower-case letter.
    Ctrl(char),
    /// Alt or Option with a character.
    Alt(char),
    Enter,
    Esc,
    Tab,
    BackTab,
    Backspace,
    Delete,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    /// Left with Ctrl or Alt.
    WordLeft,
    /// Right with Ctrl or Alt.
    WordRight,
    /// Backspace with Ctrl or Alt.
    WordBackspace,
    /// Delete with Ctrl or Alt.
    WordDelete,
}

const KEY_NAMES: [(Key, &str); 19] = [
    (Key::Char(' '), "Space"),
    (Key::Enter, "Enter"),
    (Key::Esc, "Esc"),
    (Key::Tab, "Tab"),
    (Key::BackTab, "Shift-Tab"),
    (Key::Backspace, "Backspace"),
    (Key::Delete, "Delete"),
    (Key::Up, "Up"),
    (Key::Down, "Down"),
    (Key::Left, "Left"),
    (Key::Right, "Right"),
    (Key::Home, "Home"),
    (Key::End, "End"),
    (Key::PageUp, "PgUp"),
    (Key::PageDown, "PgDn"),
    (Key::WordLeft, "Ctrl-Left"),
    (Key::WordRight, "Ctrl-Right"),
    (Key::WordBackspace, "Alt-Backspace"),
    (Key::WordDelete, "Ctrl-Delete"),
];

impl Key {
    /// Returns the ASCII digit with the same value, if the key is a decimal digit of any script.
    pub(super) fn to_ascii_digit(self) -> Option<char> {
        let Self::Char(c) = self else { return None };
        let is_digit = |c: &char| GeneralCategory::for_char(*c) == GeneralCategory::DecimalNumber;
        // Unicode encodes each set of decimal digits as ten consecutive code points, from 0 to 9.
        let run_length = ('0'..=c).rev().take_while(is_digit).count();
        ('0'..='9').nth(run_length.checked_sub(1)? % 10)
    }

    /// The key's label on screen, with symbols for the arrow keys.
    pub(super) fn label(self) -> String {
        match self {
            Self::Up => "↑".into(),
            Self::Down => "↓".into(),
            Self::Left => "←".into(),
            Self::Right => "→".into(),
            _ => self.name(),
        }
    }

    /// The key's name in the settings file, escaped for printing.
    pub(super) fn name(self) -> String {
        crate::text::show(&self.to_string())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (KEY_NAMES.iter().find(|(key, _)| key == self), self) {
            (Some((_, name)), _) => f.write_str(name),
            (None, Self::Ctrl(letter)) => write!(f, "Ctrl-{}", letter.to_ascii_uppercase()),
            (None, Self::Alt(c)) => write!(f, "Alt-{}", Self::Char(*c)),
            (None, Self::Char(c)) => write!(f, "{c}"),
            (None, other) => write!(f, "{other:?}"),
        }
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse_char = |text: &str| text.parse::<char>().ok().filter(|c| !c.is_control());
        let named = KEY_NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        // A terminal sends Ctrl-H, Ctrl-I and Ctrl-M as Backspace, Tab and Enter.
        let control =
            parse_char(text.to_ascii_lowercase().strip_prefix("ctrl-").unwrap_or_default())
                .filter(|c| c.is_ascii_lowercase() && !"him".contains(*c));
        let alt = (text.split_once('-'))
            .filter(|(modifier, _)| modifier.eq_ignore_ascii_case("alt"))
            .and_then(|(_, character)| parse_char(character));
        let key = named.map(|(key, _)| *key).or(control.map(Self::Ctrl)).or(alt.map(Self::Alt));
        key.or(parse_char(text).map(Self::Char)).ok_or_else(|| {
            format!(
                "`{}` is not a key. Write one character, Alt- and a character, Ctrl- and a letter other than H, I or M, or one of {}.",
                crate::text::show(text),
                KEY_NAMES.map(|(_, name)| name).join(", ")
            )
        })
    }
}

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
