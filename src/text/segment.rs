//! The output of rendering: segments of text that is safe to draw, each with a role.

use super::class::CharClass;

/// The meaning of a [`Segment`], from which the console chooses a style.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Literal content.
    Plain,
    /// Literal content that is confusable with other characters, such as a curly quote. It is
    /// underlined.
    Confusable,
    /// The token for a character that is legitimate in its context.
    Token,
    /// Text or a token that a warning refers to.
    Warning,
    /// A marker for a line end, a soft wrap, the end of the text, truncation, or an edge space.
    Marker,
}

/// A part of a row that has one role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The text to draw. It contains no control, format or default-ignorable character.
    pub text: String,
    /// The width in terminal cells.
    pub width: usize,
    /// The meaning of the text.
    pub role: Role,
}

impl Segment {
    /// Splits the text into terminal cells: each character that advances the cursor, together with
    /// its combining marks, and its width. The widths add up to `self.width`.
    pub fn cells(&self) -> impl Iterator<Item = (&str, usize)> {
        let mut rest = self.text.as_str();
        std::iter::from_fn(move || {
            let mut chars = rest.char_indices();
            let width = CharClass::from_char(chars.next()?.1).width;
            let next = chars.find(|(_, c)| CharClass::from_char(*c).width > 0);
            let cell;
            (cell, rest) = rest.split_at_checked(next.map_or(rest.len(), |(offset, _)| offset))?;
            Some((cell, usize::from(width)))
        })
    }
}

/// Adds text to a row, extending its last segment if the role is the same.
pub(super) fn push_segment(segments: &mut Vec<Segment>, text: &str, width: usize, role: Role) {
    match segments.last_mut() {
        Some(last) if last.role == role => {
            last.text.push_str(text);
            last.width += width;
        }
        _ => segments.push(Segment { text: text.to_owned(), width, role }),
    }
}
