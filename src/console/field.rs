//! An editable text field. Its text is rendered as untrusted, so pasted hidden characters are
//! visible.

use unicode_segmentation::UnicodeSegmentation;

use super::Key;
use crate::text::{CellOrder, Layout, Preview, Segment, View};

#[derive(Clone, Debug, Default)]
pub(super) struct Field {
    pub text: String,
    /// A byte offset on a character boundary.
    pub cursor: usize,
    /// The text that the last word or line deletion removed, which Ctrl-Y inserts.
    kill_buffer: String,
}

/// The effect of an editing key.
enum Edit {
    Insert(char),
    Move(Target),
    Delete(Target),
    /// Deletes into the kill buffer.
    Kill(Target),
    /// Inserts the kill buffer.
    Yank,
}

/// A position relative to the cursor.
enum Target {
    PreviousChar,
    NextChar,
    WordStart,
    WordEnd,
    /// The start of the previous whitespace-delimited word.
    TokenStart,
    LineStart,
    LineEnd,
}

impl Edit {
    /// The bindings are those of readline.
    fn from_key(key: Key) -> Option<Self> {
        Some(match key {
            Key::Char(c) => Self::Insert(c),
            Key::Left | Key::Ctrl('b') => Self::Move(Target::PreviousChar),
            Key::Right | Key::Ctrl('f') => Self::Move(Target::NextChar),
            Key::WordLeft | Key::Alt('b' | 'B') => Self::Move(Target::WordStart),
            Key::WordRight | Key::Alt('f' | 'F') => Self::Move(Target::WordEnd),
            Key::Home | Key::Ctrl('a') => Self::Move(Target::LineStart),
            Key::End | Key::Ctrl('e') => Self::Move(Target::LineEnd),
            Key::Backspace => Self::Delete(Target::PreviousChar),
            Key::Delete | Key::Ctrl('d') => Self::Delete(Target::NextChar),
            Key::WordBackspace => Self::Kill(Target::WordStart),
            Key::WordDelete | Key::Alt('d' | 'D') => Self::Kill(Target::WordEnd),
            Key::Ctrl('w') => Self::Kill(Target::TokenStart),
            Key::Ctrl('u') => Self::Kill(Target::LineStart),
            Key::Ctrl('k') => Self::Kill(Target::LineEnd),
            Key::Ctrl('y') => Self::Yank,
            _ => return None,
        })
    }
}

impl Field {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), cursor: text.len(), ..Self::default() }
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.cursor, text);
        self.cursor += text.len();
    }

    pub fn is_editing_key(key: Key) -> bool {
        Edit::from_key(key).is_some()
    }

    /// Applies an editing key, and ignores any other. Keys act on code points, not grapheme
    /// clusters, so a hidden character can be deleted by itself.
    pub fn handle_key(&mut self, key: Key) {
        match Edit::from_key(key) {
            Some(Edit::Insert(c)) => self.insert(c.encode_utf8(&mut [0; 4])),
            Some(Edit::Move(target)) => self.cursor = self.find_offset(target),
            Some(Edit::Delete(target)) => drop(self.remove_to(target)),
            Some(Edit::Kill(target)) => {
                let removed = self.remove_to(target);
                if !removed.is_empty() {
                    self.kill_buffer = removed;
                }
            }
            Some(Edit::Yank) => self.insert(&self.kill_buffer.clone()),
            None => {}
        }
    }

    fn find_offset(&self, target: Target) -> usize {
        let (before, after) = self.text.split_at_checked(self.cursor).unwrap_or_default();
        match target {
            Target::PreviousChar => before.char_indices().next_back().map_or(0, |(start, _)| start),
            Target::NextChar => self.cursor + after.chars().next().map_or(0, char::len_utf8),
            Target::WordStart => {
                before.unicode_word_indices().next_back().map_or(0, |(start, _)| start)
            }
            Target::WordEnd => {
                let next_word = after.unicode_word_indices().next();
                self.cursor + next_word.map_or(after.len(), |(start, word)| start + word.len())
            }
            Target::TokenStart => {
                before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len()
            }
            Target::LineStart => before.rfind('\n').map_or(0, |offset| offset + 1),
            Target::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }

    /// Removes and returns the text between the cursor and `target`.
    fn remove_to(&mut self, target: Target) -> String {
        let offset = self.find_offset(target);
        let range = offset.min(self.cursor)..offset.max(self.cursor);
        self.cursor = range.start;
        self.text.drain(range).collect()
    }

    pub fn layout(&self, width: usize) -> Layout {
        Preview::new(&self.text).layout(width, View::Readable, CellOrder::Stored)
    }

    /// Returns the cursor's row and column in `layout`.
    pub fn cursor_position(&self, layout: &Layout) -> (usize, usize) {
        let row = layout.find_row_index(self.cursor);
        let last_stop = self
            .list_cursor_stops(layout, row)
            .into_iter()
            .rfind(|(offset, _)| *offset <= self.cursor);
        (row, last_stop.map_or(0, |(_, column)| column))
    }

    /// Moves the cursor by `delta` rows. Returns false if it is already on the first or last row.
    pub fn move_rows(&mut self, delta: isize, width: usize) -> bool {
        let layout = self.layout(width);
        let (from, column) = self.cursor_position(&layout);
        let to = from.saturating_add_signed(delta).min(layout.len() - 1);
        let is_on_row = |offset: usize| layout.find_row_index(offset) == to;
        let stop = self
            .list_cursor_stops(&layout, to)
            .into_iter()
            .rfind(|(offset, x)| *x <= column && is_on_row(*offset));
        self.cursor = stop.map_or(self.cursor, |(offset, _)| offset);
        to != from
    }

    fn list_cursor_stops(&self, layout: &Layout, row: usize) -> Vec<(usize, usize)> {
        let row = layout.row(row);
        let row_text = self.text.get(row.range.clone()).unwrap_or_default();
        find_cursor_stops(&row.segments, row_text)
            .into_iter()
            .map(|(offset, x)| (row.range.start + offset, x))
            .collect()
    }
}

/// Returns the byte offset and screen column of each character of `text`, in stored order. `pieces`
/// is the rendering of `text`.
pub(super) fn find_cursor_stops(pieces: &[Segment], text: &str) -> Vec<(usize, usize)> {
    let (mut stops, mut rest, mut column, mut in_token) = (Vec::new(), text, 0, false);
    for (symbol, width) in pieces.iter().flat_map(Segment::cells) {
        if !in_token {
            stops.push((text.len() - rest.len(), column));
            // A token or marker represents one source character; any other symbol is the source
            // text itself.
            let mut chars = rest.chars();
            chars.next();
            rest = rest.strip_prefix(symbol).unwrap_or(chars.as_str());
        }
        in_token = symbol == "⟦" || (in_token && symbol != "⟧");
        column += width;
    }
    stops
}
