//! The notice for a key that has no binding on the current screen.

use crate::console::Key;
use crate::console::keys::{Action, TEXT};
use crate::console::state::{Screen, State};

impl State {
    /// Shows a one-row hint for the unbound `key`. A notice that is still visible is not replaced.
    pub(super) fn show_unbound_key_hint(&mut self, key: Key) {
        if self.notice.is_some() {
            return;
        }
        let (screen, keys) = (self.screen(), &self.settings.keys);
        let advice = match key {
            _ if screen == Screen::Code => {
                format!("Type the digits, or cancel with {}.", keys.label(Action::Back))
            }
            _ if screen.scope() == TEXT => format!("{} cancels.", keys.label(Action::Back)),
            Key::Char(c) if c.is_alphabetic() && !c.is_ascii() => {
                "Switch to a Latin keyboard layout.".into()
            }
            _ => format!("{} lists the keys.", keys.label(Action::Help)),
        };
        self.show_notice(format!("`{key}` does nothing here. {advice}"));
    }
}
