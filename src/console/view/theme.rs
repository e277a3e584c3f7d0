//! Semantic styles. They use the terminal's default foreground and background, with ANSI accent
//! colours.

use ratatui::style::{Color, Modifier, Style};

use crate::kernel::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Strong,
    Dim,
    /// Key hints, and items that need the user's attention.
    Accent,
    /// A non-bold accent, for the focused border and for labels that repeat on many rows.
    Focus,
    Success,
    Error,
    Caution,
    /// Text from the model. No other tone is italic, so it is distinguishable without colour.
    Model,
    /// The bar or border next to text from the model. It is not italic, because slanted box-drawing
    /// characters do not join.
    ModelBorder,
    Token,
    Confusable,
    Marker,
    Warning,
    Selected,
    AccentBadge,
    SuccessBadge,
    ErrorBadge,
    RemovedLine,
    AddedLine,
    RemovedWord,
    AddedWord,
    /// A confusable character in a removed or added word.
    ChangedConfusable,
    Match,
    CurrentMatch,
}

impl Tone {
    /// Returns the tone's style. If `color` is false no colour is set, because under `NO_COLOR`
    /// crossterm writes a colour change as a reset that also clears the modifiers.
    pub fn to_style(self, color: bool) -> Style {
        let (none, bold, reversed) = (Modifier::empty(), Modifier::BOLD, Modifier::REVERSED);
        let (foreground, modifier) = match self {
            Self::Plain => (None, none),
            Self::Strong => (None, bold),
            Self::Dim => (None, Modifier::DIM),
            Self::Accent => (Some(Color::Cyan), bold),
            Self::Focus => (Some(Color::Cyan), none),
            Self::Success => (Some(Color::Green), bold),
            Self::Error => (Some(Color::Red), bold),
            Self::Caution => (Some(Color::Yellow), bold),
            Self::Model => (Some(Color::Magenta), Modifier::ITALIC),
            Self::Token => (Some(Color::Cyan), if color { none } else { bold }),
            Self::ModelBorder => (Some(Color::Magenta), none),
            Self::Confusable => (None, Modifier::UNDERLINED),
            Self::Marker => (Some(Color::Cyan), Modifier::DIM),
            // Black on gold from the 256-colour palette, which themes do not change. The ANSI
            // yellow of a light theme is nearly brown.
            Self::Warning if color => {
                return Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(220));
            }
            Self::Warning | Self::Selected => (None, bold | reversed),
            Self::AccentBadge => (Some(Color::Cyan), bold | reversed),
            Self::SuccessBadge => (Some(Color::Green), bold | reversed),
            Self::ErrorBadge => (Some(Color::Red), bold | reversed),
            Self::RemovedLine => (Some(Color::Red), none),
            Self::AddedLine => (Some(Color::Green), none),
            Self::RemovedWord => (Some(Color::Red), reversed),
            Self::AddedWord => (Some(Color::Green), reversed),
            Self::ChangedConfusable => (None, reversed | Modifier::UNDERLINED),
            Self::Match => (Some(Color::Cyan), bold | Modifier::UNDERLINED),
            Self::CurrentMatch => (Some(Color::Cyan), bold | reversed | Modifier::UNDERLINED),
        };
        let style = Style::new().add_modifier(modifier);
        foreground.filter(|_| color).map_or(style, |foreground| style.fg(foreground))
    }

    pub fn from_status(status: Status) -> Self {
        match status {
            Status::Executed => Self::Success,
            Status::Rejected | Status::Denied | Status::Failed => Self::Error,
            Status::Deferred | Status::Unknown | Status::Errored => Self::Caution,
            Status::Pending | Status::Running | Status::Granted => Self::Accent,
            Status::Declined | Status::Expired | Status::Withdrawn | Status::Replaced => {
                Self::Plain
            }
        }
    }

    pub fn to_badge(self) -> Self {
        match self {
            Self::Success => Self::SuccessBadge,
            Self::Error => Self::ErrorBadge,
            Self::Caution => Self::Warning,
            Self::Accent => Self::AccentBadge,
            _ => Self::Selected,
        }
    }
}

/// Returns the ASCII replacement for a UI symbol.
pub(super) fn to_ascii(symbol: char) -> char {
    match symbol {
        '─' | '–' | '·' => '-',
        '━' => '=',
        '│' | '▌' => '|',
        '┆' => ':',
        '┃' | '▅'..='█' | '■' => '#',
        '▁'..='▄' => '_',
        '╭' | '╮' | '╰' | '╯' | '├' | '┤' | '┕' | '┙' | '┍' | '┑' | '✓' => {
            '+'
        }
        '✗' => 'x',
        '●' => '*',
        '○' => 'o',
        '›' | '→' => '>',
        '‹' | '←' => '<',
        '↑' => '^',
        '↓' => 'v',
        '⋯' => '~',
        other => other,
    }
}
