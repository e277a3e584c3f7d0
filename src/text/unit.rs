//! Splits content into units, the smallest items that are drawn, and renders each.
//!
//! A unit does not depend on the text before it, so a row can be built from its start offset alone.

use std::borrow::Cow;
use std::sync::LazyLock;

use icu_properties::props::{GraphemeClusterBreak as Cluster, Script};

use super::class::{AsciiConfusability, CharClass, CharKind};
use super::scan::MAX_TOTAL_MARKS;
use super::segment::Role;
use super::split_at_offset;
use super::token::{self, View};
use super::warning::ScanResult;

/// The maximum number of characters in a grapheme, which bounds the work for one cell. Real
/// conjuncts are shorter.
const MAX_GRAPHEME_LENGTH: usize = 2 * MAX_TOTAL_MARKS;

/// The result of [`token::is_literal_in_exact_view`] for each byte.
static IS_LITERAL_BYTE: LazyLock<[bool; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| token::is_literal_in_exact_view(char::from(byte as u8)))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UnitKind {
    /// A grapheme that is drawn literally.
    Glyph,
    /// One character that is drawn as a token.
    Token,
    Space,
    LineEnd,
    /// The end of the text, which covers no bytes.
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Unit {
    pub start: usize,
    pub end: usize,
    pub first: char,
    pub form: UnitKind,
    pub width: usize,
}

impl Unit {
    pub(super) fn is_line_terminator(self) -> bool {
        matches!(self.form, UnitKind::LineEnd | UnitKind::End)
    }
}

/// A text with its scan result, and the view to render it in.
#[derive(Clone, Copy)]
pub(super) struct Renderer<'a> {
    pub text: &'a str,
    pub scan_result: &'a ScanResult,
    pub view: View,
}

impl<'a> Renderer<'a> {
    /// The units from `start` on. The last is always [`Form::End`].
    pub(super) fn units(self, start: usize) -> impl Iterator<Item = Unit> {
        let next = move |unit: &Unit| (unit.form != UnitKind::End).then(|| self.unit_at(unit.end));
        std::iter::successors(Some(self.unit_at(start)), next)
    }

    #[inline(always)]
    pub(super) fn unit_at(self, start: usize) -> Unit {
        let markers = self.view.markers();
        let mut chars = self.text.get(start..).unwrap_or_default().chars();
        let Some(first) = chars.next() else {
            let width = markers.end.chars().count();
            return Unit { start, end: start, first: '\n', form: UnitKind::End, width };
        };
        let unit = |form, width| Unit { start, end: start + first.len_utf8(), first, form, width };
        let class = CharClass::from_char(first);
        let is_literal = match self.view {
            View::Exact => token::is_literal_in_exact_view(first),
            View::Readable => {
                matches!(class.kind, CharKind::Letter | CharKind::Digit | CharKind::Symbol)
                    && class.width > 0
                    && !self.scan_result.warning_offsets.contains(start)
            }
        };
        match class.kind {
            CharKind::Space => unit(UnitKind::Space, 1),
            CharKind::LineEnd => unit(UnitKind::LineEnd, markers.line_end.chars().count()),
            _ if !is_literal => unit(UnitKind::Token, token::measure_token(first, self.view)),
            _ => {
                let base = unit(UnitKind::Glyph, usize::from(class.width));
                let is_continuation =
                    |c: char| !c.is_ascii() && continues_grapheme(class, CharClass::from_char(c));
                if self.view == View::Readable && chars.next().is_some_and(is_continuation) {
                    self.extend_grapheme(base, class)
                } else {
                    base
                }
            }
        }
    }

    /// Returns the ASCII prefix at `start`, up to `limit` bytes, in which each byte is a one-cell
    /// unit. It is the fast path for wrapping English text.
    #[inline]
    pub(super) fn ascii_prefix(self, start: usize, limit: usize) -> &'a [u8] {
        let rest = self.text.as_bytes().get(start..).unwrap_or_default();
        let table = &*IS_LITERAL_BYTE;
        let is_literal = |byte: &&u8| table.get(usize::from(**byte)) == Some(&true);
        let mut length = rest.iter().take(limit).take_while(is_literal).count();
        if self.scan_result.count > 0 {
            let has_warning =
                |index: &usize| self.scan_result.warning_offsets.contains(start + index);
            length = (0..length).find(has_warning).unwrap_or(length);
        }
        // Exclude the last byte if it may be the base of a combining mark.
        let may_be_base = rest.get(length).is_some_and(|byte| !byte.is_ascii());
        rest.get(..length.saturating_sub(usize::from(may_be_base))).unwrap_or_default()
    }

    /// Extends the base character in `unit` to its whole grapheme. A repeated mark would be drawn
    /// over the first and be invisible, so it ends the grapheme and becomes a token.
    fn extend_grapheme(self, mut unit: Unit, mut previous: CharClass) -> Unit {
        let mut marks_on_base = ['\0'; MAX_GRAPHEME_LENGTH];
        let mut count = 0;
        for c in split_at_offset(self.text, unit.end).1.chars().take(MAX_GRAPHEME_LENGTH) {
            let class = CharClass::from_char(c);
            if !continues_grapheme(previous, class)
                || self.scan_result.warning_offsets.contains(unit.end)
            {
                break;
            }
            if !class.extends_grapheme && class.width > 0 {
                count = 0;
            } else if marks_on_base.iter().take(count).any(|earlier| *earlier == c) {
                break;
            } else if let Some(slot) = marks_on_base.get_mut(count) {
                *slot = c;
                count += 1;
            }
            unit.end += c.len_utf8();
            unit.width += usize::from(class.width);
            previous = class;
        }
        unit
    }

    /// Returns the text and the role of `unit`. A space is a marker if `at_edge`.
    pub(super) fn render(self, unit: Unit, at_edge: bool) -> (Cow<'a, str>, Role) {
        let markers = self.view.markers();
        let warning_offsets = self.scan_result.warning_offsets.contains(unit.start);
        let (text, role) = match unit.form {
            UnitKind::Glyph if self.is_confusable(unit) => {
                (self.content(unit).into(), Role::Confusable)
            }
            UnitKind::Glyph => (self.content(unit).into(), Role::Plain),
            UnitKind::Token => {
                (token::format_token(unit.first, self.view, true).into(), Role::Token)
            }
            UnitKind::Space if at_edge || warning_offsets => (markers.space.into(), Role::Marker),
            UnitKind::Space => (" ".into(), Role::Plain),
            UnitKind::LineEnd => (markers.line_end.into(), Role::Marker),
            UnitKind::End => (markers.end.into(), Role::Marker),
        };
        (text, if warning_offsets { Role::Warning } else { role })
    }

    /// Renders `unit` with one-cell characters only, so that it can be split across rows.
    pub(super) fn render_single_width(self, unit: Unit) -> (Cow<'a, str>, Role) {
        let (text, role) = self.render(unit, true);
        let tokens = self.content(unit).chars().map(|c| token::format_token(c, self.view, false));
        match unit.form {
            UnitKind::Glyph => (tokens.collect(), Role::Token),
            UnitKind::Token => (tokens.collect(), role),
            _ => (text, role),
        }
    }

    fn content(self, unit: Unit) -> &'a str {
        self.text.get(unit.start..unit.end).unwrap_or_default()
    }

    /// Whether `unit` is underlined as confusable. A non-Latin letter is only if the scan found its
    /// word ambiguous; otherwise half of every Russian word would be underlined.
    fn is_confusable(self, unit: Unit) -> bool {
        let class = CharClass::from_char(unit.first);
        let is_non_latin_letter = class.kind.is_word_character()
            && class.specific_script().is_some_and(|own| own != Script::Latin);
        self.scan_result.confusable_offsets.contains(unit.start)
            || (!is_non_latin_letter
                && matches!(
                    class.confusability,
                    AsciiConfusability::Punctuation | AsciiConfusability::Alphanumeric
                ))
    }
}

/// Whether `next` is in the same grapheme as `previous`, when both are drawn literally.
#[inline]
fn continues_grapheme(previous: CharClass, next: CharClass) -> bool {
    next.extends_grapheme
        || match next.cluster {
            Cluster::V => matches!(previous.cluster, Cluster::L | Cluster::LV | Cluster::V),
            Cluster::T => {
                matches!(previous.cluster, Cluster::LV | Cluster::V | Cluster::LVT | Cluster::T)
            }
            _ => {
                previous.is_conjunct_linker
                    && next.kind == CharKind::Letter
                    && next.script == previous.script
                    && next.width > 0
            }
        }
}
