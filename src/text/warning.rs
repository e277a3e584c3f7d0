//! Text warnings: their kinds, their collection during a scan, and their messages.

use std::ops::Range;

use icu_properties::PropertyNamesLong;
use icu_properties::props::Script;
use serde::Serialize;

use super::class::CharClass;
use super::position::PositionCursor;
use super::scan::{MAX_BLANK_LINES, MAX_SPACES, MAX_ZERO_WIDTH_MARKS, scan};
use super::{MAX_LISTED, split_at_offset, token};

/// A part of a text that could mislead a reader about the text's real content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    /// The line, from 1.
    pub line: usize,
    /// The column in Unicode scalars, from 1.
    pub column: usize,
    /// The offset in bytes.
    pub offset: usize,
    /// The rule that raised the warning.
    pub kind: WarningKind,
    /// A description for the reviewer. Safe to print.
    pub message: String,
}

/// The rule behind a [`Warning`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    /// A character that `case-note-v1` does not accept.
    Disallowed,
    /// An invisible character outside a context where it is legitimate.
    Hidden,
    /// A word that mixes scripts, but appears to be in a single script.
    MixedScript,
    /// A word in another script that looks like the ASCII around it.
    LookAlike,
    /// A mathematical letter in an ASCII word.
    MathematicalLetter,
    /// Digits of two systems in one word.
    MixedDigits,
    /// Too many marks on one base.
    StackedMarks,
    /// Enough consecutive blank lines to move the following text off screen.
    BlankLines,
    /// Enough consecutive spaces to move the following text off screen.
    SpaceRun,
    /// A non-empty text with no visible character.
    NothingVisible,
}

/// Lists the warnings of `text` in order of offset, up to [`MAX_LISTED`] of them.
#[cfg(test)]
pub fn list_warnings(text: &str) -> Vec<Warning> {
    ScanResult::from_text(text).to_warnings(text)
}

/// Counts all warnings of `text`, without a limit.
pub fn count_warnings(text: &str) -> usize {
    let mut scan_result = ScanResult { count_only: true, ..ScanResult::default() };
    scan(text, &mut scan_result);
    scan_result.count
}

/// The result of a scan. Its memory is two bits for each byte, plus a bounded list.
#[derive(Debug, Default)]
pub(super) struct ScanResult {
    count_only: bool,
    pub count: usize,
    listed: Vec<RawWarning>,
    /// The offsets of the characters that a warning refers to.
    pub warning_offsets: OffsetSet,
    /// The offsets of confusable letters in words that raise no warning.
    pub confusable_offsets: OffsetSet,
}

#[derive(Clone, Copy, Debug)]
struct RawWarning {
    offset: usize,
    kind: WarningKind,
    /// The script that a mixed word appears to be in.
    apparent_script: Script,
}

impl ScanResult {
    pub(super) fn from_text(text: &str) -> Self {
        let mut scan_result = Self::default();
        scan(text, &mut scan_result);
        scan_result.sort_and_truncate();
        scan_result
    }

    pub(super) fn add_warning(&mut self, offset: usize, kind: WarningKind) {
        self.add_word_warning(offset, kind, Script::Common);
    }

    pub(super) fn add_word_warning(
        &mut self,
        offset: usize,
        kind: WarningKind,
        apparent_script: Script,
    ) {
        self.count += 1;
        if !self.count_only {
            self.listed.push(RawWarning { offset, kind, apparent_script });
            // A word is checked at its end, after the characters inside it, so the list is
            // unsorted.
            if self.listed.len() == 2 * MAX_LISTED {
                self.sort_and_truncate();
            }
        }
    }

    pub(super) fn highlight(&mut self, offset: usize) {
        if !self.count_only {
            self.warning_offsets.insert(offset);
        }
    }

    pub(super) fn highlight_range(&mut self, offsets: Range<usize>) {
        offsets.for_each(|offset| self.highlight(offset));
    }

    pub(super) fn underline(&mut self, offset: usize) {
        if !self.count_only {
            self.confusable_offsets.insert(offset);
        }
    }

    fn sort_and_truncate(&mut self) {
        self.listed.sort_by_key(|warning| warning.offset);
        self.listed.truncate(MAX_LISTED);
    }

    pub(super) fn to_warnings(&self, text: &str) -> Vec<Warning> {
        let mut positions = PositionCursor::new(text);
        let to_warnings = |&RawWarning { offset, kind, apparent_script }| {
            let (line, column) = positions.advance_to(offset);
            let c = split_at_offset(text, offset).1.chars().next().unwrap_or_default();
            Warning {
                line,
                column,
                offset,
                kind,
                message: format_message(kind, c, apparent_script),
            }
        };
        self.listed.iter().map(to_warnings).collect()
    }
}

fn format_message(kind: WarningKind, c: char, apparent_script: Script) -> String {
    let code = token::format_code_point(c);
    let quoted = if token::is_safe_to_embed(c) { format!("{c} ({code})") } else { code.clone() };
    let script = get_script_name(CharClass::from_char(c).script);
    match kind {
        WarningKind::Disallowed => {
            format!("{} ({code}), which has no place in plain text", token::describe_character(c))
        }
        WarningKind::Hidden => {
            format!("{} ({code}) hidden in the text", token::describe_character(c))
        }
        WarningKind::MixedScript => {
            format!(
                "{script} {quoted} inside a word that looks {}",
                get_script_name(apparent_script)
            )
        }
        WarningKind::LookAlike => format!("word that looks like ASCII but is {script}"),
        WarningKind::MathematicalLetter => format!("mathematical {quoted} inside an ASCII word"),
        WarningKind::MixedDigits => format!("digit {quoted} among digits of another system"),
        WarningKind::StackedMarks => {
            format!("more than {MAX_ZERO_WIDTH_MARKS} marks on one character")
        }
        WarningKind::BlankLines => format!("{} or more blank lines in a row", MAX_BLANK_LINES + 1),
        WarningKind::SpaceRun => format!("{} or more spaces in a row", MAX_SPACES + 1),
        WarningKind::NothingVisible => "no visible text".to_owned(),
    }
}

fn get_script_name(script: Script) -> String {
    PropertyNamesLong::<Script>::new().get(script).unwrap_or("Unknown").replace('_', " ")
}

/// A bit set of byte offsets.
#[derive(Debug, Default)]
pub(super) struct OffsetSet(Vec<u64>);

impl OffsetSet {
    fn insert(&mut self, offset: usize) {
        if self.0.len() <= offset / 64 {
            self.0.resize(offset / 64 + 1, 0);
        }
        if let Some(bits) = self.0.get_mut(offset / 64) {
            *bits |= 1 << (offset % 64);
        }
    }

    #[inline]
    pub(super) fn contains(&self, offset: usize) -> bool {
        self.0.get(offset / 64).is_some_and(|bits| bits >> (offset % 64) & 1 == 1)
    }
}
