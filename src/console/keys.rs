//! The key binding table. Dispatch, the footer, the help page, user overrides and the guide's key
//! reference all use it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Key::{self, Char, Ctrl};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Open,
    Acknowledge,
    Decline,
    Edit,
    EditExternally,
    Resource,
    Exact,
    Warning,
    NextChange,
    Folds,
    Search,
    NextMatch,
    PreviousMatch,
    Timeline,
    Next,
    Previous,
    Settle,
    Withdraw,
    New,
    Filter,
    Sort,
    Reads,
    Mark,
    Up,
    Down,
    PageUp,
    PageDown,
    Top,
    Bottom,
    Queue,
    History,
    Evidence,
    Summary,
    Period,
    NextTab,
    PreviousTab,
    Send,
    Editor,
    Help,
    Back,
    Quit,
    Repaint,
    Suspend,
}

impl Action {
    /// Whether the help page lists the action under navigation rather than under request actions.
    pub fn is_navigation(self) -> bool {
        use Action as A;
        matches!(self, A::Up | A::Down | A::PageUp | A::PageDown | A::Top | A::Bottom)
            || matches!(self, A::Queue | A::History | A::Evidence | A::NextTab | A::PreviousTab)
            || self == A::Summary
            || matches!(self, A::Help | A::Back | A::Quit | A::Repaint | A::Suspend)
    }
}

/// A bit set of the kinds of screen on which a binding is active.
pub(super) type Scope = u8;
pub(super) const LIST: Scope = 1;
pub(super) const REQUEST: Scope = 2;
/// Help, resource, menu and code prompt screens, where only scrolling and leaving are bound.
pub(super) const PAGE: Scope = 4;
pub(super) const TEXT: Scope = 8;
/// A review with a search query. Its bindings take precedence over those of `REQUEST`.
pub(super) const SEARCH: Scope = 16;
pub(super) const SUMMARY: Scope = 32;
const MAIN: Scope = LIST | REQUEST | SUMMARY;
const NON_TEXT: Scope = MAIN | PAGE;
const ANYWHERE: Scope = NON_TEXT | TEXT;

pub(super) struct Binding {
    pub action: Action,
    /// The action's name in the settings file and in the footer.
    pub name: &'static str,
    pub scope: Scope,
    keys: &'static [Key],
    pub help: &'static str,
}

const fn bind(
    action: Action,
    name: &'static str,
    scope: Scope,
    keys: &'static [Key],
    help: &'static str,
) -> Binding {
    Binding { action, name, scope, keys, help }
}

#[rustfmt::skip]
const BINDINGS: [Binding; 43] = {
    use Action as A;
    [
        bind(A::Open, "open", LIST, &[Key::Enter], "Open the selected request"),
        bind(A::Acknowledge, "acknowledge", REQUEST, &[Char('a')], "Acknowledge, once you have seen every row"),
        bind(A::Decline, "decline", MAIN, &[Char('d')], "Decline with a reason; in a list, all that are marked"),
        bind(A::Edit, "edit", REQUEST, &[Char('e')], "Edit the text, which makes a new request"),
        bind(A::EditExternally, "edit-outside", REQUEST, &[Char('E')], "Edit the text in $EDITOR"),
        bind(A::Resource, "context", MAIN, &[Char('c')], "Show the resource with its recent notes"),
        bind(A::Exact, "exact", REQUEST, &[Char('x')], "Switch the exact view: pure ASCII, in stored order"),
        bind(A::Warning, "warning", REQUEST, &[Char('w')], "Jump to the next warning"),
        bind(A::NextChange, "changes", REQUEST, &[Char('v')], "Jump to the next change of a diff or an edit"),
        bind(A::Folds, "expand", REQUEST, &[Char('z')], "Expand unchanged lines and base64, or fold them again"),
        bind(A::Search, "search", REQUEST, &[Char('/')], "Search the content, folded or not"),
        bind(A::NextMatch, "next-match", SEARCH, &[Char('n')], "Jump to the next match"),
        bind(A::PreviousMatch, "previous-match", SEARCH, &[Char('N')], "Jump to the previous match"),
        bind(A::Timeline, "timeline", REQUEST, &[Char('t')], "Switch between the content and the timeline"),
        bind(A::Next, "next", REQUEST, &[Key::Right, Char('l')], "Open the next request"),
        bind(A::Previous, "previous", REQUEST, &[Key::Left, Char('h')], "Open the previous request"),
        bind(A::Settle, "settle", REQUEST, &[Char('s')], "Settle a request whose outcome is unknown"),
        bind(A::Withdraw, "withdraw", REQUEST, &[Char('u')], "Take back a request made by or for you"),
        bind(A::New, "new", MAIN, &[Char('n')], "Write a new note, or any other request, yourself"),
        bind(A::Filter, "filter", LIST, &[Char('/')], "Filter as you type"),
        bind(A::Sort, "sort", LIST, &[Char('s')], "Change the order of the queue"),
        bind(A::Reads, "reads", LIST, &[Char('r')], "Show or hide reads in the History"),
        bind(A::Mark, "mark", LIST, &[Char(' ')], "Mark a request, to decline several at once"),
        bind(A::Up, "up", NON_TEXT, &[Key::Up, Char('k')], "Move or scroll up"),
        bind(A::Down, "down", NON_TEXT, &[Key::Down, Char('j')], "Move or scroll down"),
        bind(A::PageUp, "page-up", NON_TEXT, &[Key::PageUp], "Go up a page"),
        bind(A::PageDown, "page-down", NON_TEXT, &[Key::PageDown], "Go down a page, skipping no row"),
        bind(A::Top, "top", NON_TEXT, &[Key::Home, Char('g')], "Jump to the start"),
        bind(A::Bottom, "bottom", NON_TEXT, &[Key::End, Char('G')], "Jump to the end; skipped rows stay unread"),
        bind(A::Queue, "queue", MAIN, &[Char('1')], "Go to the Queue"),
        bind(A::History, "history", MAIN, &[Char('2')], "Go to the History"),
        bind(A::Evidence, "evidence", MAIN, &[Char('3')], "Go to the Evidence of the request at hand"),
        bind(A::Summary, "summary", MAIN, &[Char('4')], "Go to the Summary, as an auditor"),
        bind(A::Period, "period", SUMMARY, &[Char('p')], "Change the period: 30, 90, 365 or 7 days"),
        bind(A::NextTab, "next-tab", MAIN, &[Key::Tab], "Go to the next tab"),
        bind(A::PreviousTab, "previous-tab", MAIN, &[Key::BackTab], "Go to the previous tab"),
        bind(A::Send, "send", TEXT, &[Ctrl('s')], "Send the edit or the new request"),
        bind(A::Editor, "editor", TEXT, &[Ctrl('g')], "Go on writing in $EDITOR"),
        bind(A::Help, "help", NON_TEXT, &[Char('?')], "Show the keys of this screen"),
        bind(A::Back, "back", ANYWHERE, &[Key::Esc], "Go back one level, or clear the filter and marks"),
        bind(A::Quit, "quit", NON_TEXT, &[Char('q')], "Quit; Ctrl-C does so anywhere"),
        bind(A::Repaint, "repaint", ANYWHERE, &[Ctrl('l')], "Draw the screen again"),
        bind(A::Suspend, "suspend", ANYWHERE, &[Ctrl('z')], "Suspend to the shell"),
    ]
};

/// The keys bound to each action: the defaults, with the user's overrides applied.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "BTreeMap<String, Vec<Key>>")]
pub struct Keymap(Vec<Vec<Key>>);

impl Default for Keymap {
    fn default() -> Self {
        Self(BINDINGS.iter().map(|binding| binding.keys.to_vec()).collect())
    }
}

impl Keymap {
    pub(super) fn bindings(&self) -> impl Iterator<Item = (&'static Binding, &[Key])> {
        BINDINGS.iter().zip(self.0.iter().map(Vec::as_slice))
    }

    pub(super) fn find_action(&self, scope: Scope, key: Key) -> Option<Action> {
        let found = self
            .bindings()
            .find(|(binding, keys)| binding.scope & scope != 0 && keys.contains(&key));
        found.map(|(binding, _)| binding.action)
    }

    pub(super) fn primary_key(&self, action: Action) -> Option<Key> {
        self.bindings().find(|(binding, _)| binding.action == action)?.1.first().copied()
    }

    /// Returns the label of the first key bound to `action`, and the action's name.
    pub(super) fn hint(&self, action: Action) -> (String, &'static str) {
        let found = self.bindings().find(|(binding, _)| binding.action == action);
        let hint = found.and_then(|(binding, keys)| Some((keys.first()?.label(), binding.name)));
        hint.unwrap_or_default()
    }

    pub(super) fn label(&self, action: Action) -> String {
        self.hint(action).0
    }

    /// Unbinds each default key of an optional action that `overrides` gives to another action on
    /// the same screen.
    fn release_optional_keys(&mut self, overrides: &BTreeMap<String, Vec<Key>>) {
        for (binding, keys) in BINDINGS.iter().zip(&mut self.0) {
            let is_optional =
                matches!(binding.action, Action::Reads | Action::Folds | Action::Search)
                    || matches!(binding.action, Action::Summary | Action::Period);
            if is_optional && !overrides.contains_key(binding.name) {
                let others = BINDINGS.iter().filter(|other| other.scope & binding.scope != 0);
                let taken_keys = others.filter_map(|other| overrides.get(other.name)).flatten();
                keys.retain(|key| !taken_keys.clone().any(|taken| taken == key));
            }
        }
    }

    fn validate_binding(&self, binding: &Binding, key: Key) -> Result<(), String> {
        let name = binding.name;
        let is_text_input_key = !matches!(key, Key::Ctrl(_) | Key::Esc);
        let conflict = self.bindings().find(|(other, keys)| {
            other.name != name && other.scope & binding.scope != 0 && keys.contains(&key)
        });
        let reason = match conflict {
            _ if key == Ctrl('c') => "it always quits".into(),
            _ if binding.scope & TEXT != 0 && is_text_input_key => "text fields need it".into(),
            Some((other, _)) => format!("`{}` has it on the same screen", other.name),
            None => return Ok(()),
        };
        Err(format!("`{name}` cannot have the key {}: {reason}. Choose another.", key.label()))
    }
}

impl TryFrom<BTreeMap<String, Vec<Key>>> for Keymap {
    type Error = String;

    fn try_from(overrides: BTreeMap<String, Vec<Key>>) -> Result<Self, String> {
        let mut keymap = Self::default();
        for (name, keys) in &overrides {
            let slot = BINDINGS.iter().zip(&mut keymap.0).find(|(binding, _)| binding.name == name);
            let Some((_, slot)) = slot else {
                let names = BINDINGS.map(|binding| binding.name).join(", ");
                return Err(format!("`{}` is not an action. They are: {names}.", text::show(name)));
            };
            if keys.is_empty() {
                return Err(format!("`{name}` has no key. Give it at least one."));
            }
            slot.clone_from(keys);
        }
        keymap.release_optional_keys(&overrides);
        for (binding, keys) in
            keymap.bindings().filter(|(binding, _)| overrides.contains_key(binding.name))
        {
            keys.iter().try_for_each(|key| keymap.validate_binding(binding, *key))?;
        }
        Ok(keymap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Formats the default key bindings as a Markdown table.
    fn format_key_reference() -> String {
        let row = |binding: &Binding| {
            let keys: Vec<String> = binding.keys.iter().map(|key| format!("`{key}`")).collect();
            let scope_label = match binding.scope {
                LIST => "Lists",
                REQUEST => "Requests",
                MAIN => "Lists, requests",
                SEARCH => "After a search",
                SUMMARY => "Summary",
                TEXT => "Forms",
                NON_TEXT => "Outside text fields",
                _ => "Anywhere",
            };
            format!(
                "| {} | {} | {scope_label} | `{}` |\n",
                keys.join(" "),
                binding.help,
                binding.name
            )
        };
        let rows: String = BINDINGS.iter().map(row).collect();
        format!("| Key | Does | Where | Name |\n|---|---|---|---|\n{rows}")
    }

    #[test]
    fn an_override_may_take_the_default_key_of_an_optional_action() {
        for (key, action) in [('r', Action::Reads), ('z', Action::Folds)] {
            let overrides = BTreeMap::from([("decline".to_owned(), vec![Char(key)])]);
            let keymap = Keymap::try_from(overrides).unwrap();
            assert_eq!(keymap.find_action(MAIN, Char(key)), Some(Action::Decline));
            assert_eq!(keymap.primary_key(action), None);
        }
    }

    #[test]
    fn the_guide_has_the_key_table_that_the_console_uses() {
        let table = format_key_reference();
        assert!(
            include_str!("../../docs/analysts.md").contains(&table),
            "put this in docs/analysts.md:\n{table}"
        );
    }
}
