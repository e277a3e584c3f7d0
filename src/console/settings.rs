//! The `[console]` table of a workspace's configuration.

use serde::Deserialize;

use super::Keymap;

/// The console's appearance and behaviour.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether to use colours.
    pub color: bool,
    /// Whether to draw borders and symbols in ASCII.
    pub ascii: bool,
    /// Whether the wheel scrolls and a click selects. This disables the terminal's own text
    /// selection.
    pub mouse: bool,
    /// Whether a new request rings the terminal's bell.
    pub bell: bool,
    /// A program and its arguments to run for new requests. Their ids are appended as arguments.
    pub notify: Vec<String>,
    /// Whether the console or the terminal reorders right-to-left text.
    pub bidi: Bidi,
    /// The key bindings.
    pub keys: Keymap,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            color: true,
            ascii: false,
            mouse: false,
            bell: true,
            notify: Vec::new(),
            bidi: Bidi::Auto,
            keys: Keymap::default(),
        }
    }
}

impl Settings {
    /// Returns the settings with `color` turned off if `NO_COLOR` is set and not empty.
    #[must_use]
    pub(crate) fn with_environment(mut self) -> Self {
        self.color &= std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        self
    }
}

/// Whether the console or the terminal reorders right-to-left text for display.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bidi {
    /// The console reorders if the terminal reports that its own reordering can be turned off.
    Auto,
    /// The console always reorders.
    Visual,
    /// The console sends text in stored order, and the terminal may reorder it.
    Stored,
}
