//! The single-pass scanner that finds the warnings in a text.

use super::analysis::TextAnalysis;
use super::class::{CharClass, CharKind};
use super::confusables::{self, WordSummary};
use super::warning::{ScanResult, WarningKind};
use super::{char_indices_in, hidden, split_at_offset};

pub(super) const MAX_BLANK_LINES: usize = 2;
pub(super) const MAX_SPACES: usize = 19;
/// The maximum number of zero-width marks on one base character.
pub(super) const MAX_ZERO_WIDTH_MARKS: usize = 4;
/// The maximum number of marks of any width on one base character. Spacing marks hide nothing, and
/// Burmese needs five or more.
pub(super) const MAX_TOTAL_MARKS: usize = 2 * MAX_ZERO_WIDTH_MARKS;

pub(super) fn scan(text: &str, scan_result: &mut ScanResult) {
    let mut scanner = Scanner {
        text,
        scan_result,
        analysis: TextAnalysis::new(text),
        word: None,
        whitespace: WhitespaceRun::default(),
        marks: MarkCounts::default(),
        has_seen_visible: false,
    };
    let mut offset = 0;
    while offset < text.len() {
        offset = scanner.skip_plain_words(offset);
        offset = scanner.scan_to_next_whitespace(offset);
    }
    scanner.end_word(text.len());
    scanner.end_whitespace(text.len());
    if !scanner.has_seen_visible && !text.is_empty() {
        scanner.scan_result.add_warning(0, WarningKind::NothingVisible);
    }
}

struct Scanner<'a> {
    text: &'a str,
    scan_result: &'a mut ScanResult,
    analysis: TextAnalysis<'a>,
    word: Option<WordSummary>,
    whitespace: WhitespaceRun,
    marks: MarkCounts,
    has_seen_visible: bool,
}

/// The whitespace since the last visible character. Other invisible characters do not reset it.
#[derive(Default)]
struct WhitespaceRun {
    space_count: usize,
    first_space: usize,
    line_end_count: usize,
    blank_line_count: usize,
    first_blank_line: usize,
}

/// Counts of the combining marks on the current base character.
#[derive(Default)]
struct MarkCounts {
    total_count: usize,
    zero_width_count: usize,
    is_reported: bool,
}

impl Scanner<'_> {
    /// Skips printable ASCII words separated by whitespace runs that are too short for any rule.
    /// Returns the offset of the whitespace before the first other word, so that the rules see
    /// whole words and whole whitespace runs.
    fn skip_plain_words(&mut self, from: usize) -> usize {
        let rest = self.text.as_bytes().get(from..).unwrap_or_default();
        let (mut skipped_length, mut index) = (0, 0);
        loop {
            let run = rest.get(index..).unwrap_or_default().iter().take(MAX_SPACES + 1);
            let run = run.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n'));
            let (run_length, line_end_count) = run.fold((0, 0), |(length, count), byte| {
                (length + 1, count + usize::from(*byte == b'\n'))
            });
            skipped_length = if run_length > 0 { index } else { skipped_length };
            let word = rest.get(index + run_length..).unwrap_or_default();
            let word_length = word.iter().take_while(|byte| byte.is_ascii_graphic()).count();
            if run_length > MAX_SPACES || line_end_count > MAX_BLANK_LINES || word_length == 0 {
                break;
            }
            index += run_length + word_length;
        }
        self.has_seen_visible |= skipped_length > 0;
        from + skipped_length
    }

    /// Scans up to the first space or line end after a visible character, and returns its offset.
    /// No word or whitespace run is in progress there.
    fn scan_to_next_whitespace(&mut self, from: usize) -> usize {
        let mut after_visible = false;
        for (offset, c) in char_indices_in(self.text, from..self.text.len()) {
            if after_visible && matches!(c, ' ' | '\n') {
                self.end_word(offset);
                return offset;
            }
            let class = CharClass::from_char(c);
            after_visible = class.kind.is_visible();
            if after_visible {
                self.handle_visible(offset, c, class);
            } else {
                self.handle_invisible(offset, c, class.kind);
            }
        }
        self.text.len()
    }

    #[inline]
    fn handle_visible(&mut self, offset: usize, c: char, class: CharClass) {
        if self.whitespace.space_count > 0 || self.whitespace.line_end_count > 0 {
            self.end_whitespace(offset);
        }
        self.has_seen_visible = true;
        if class.kind == CharKind::Mark {
            self.count_mark(offset, class);
        } else {
            self.marks = MarkCounts::default();
        }
        if class.kind.is_word_character() {
            self.word.get_or_insert(WordSummary::starting_at(offset)).add(c, class);
        } else if !self.separates_digits(offset, c) {
            self.end_word(offset);
        }
    }

    /// Whether `c` is a separator between digits. `1,000.50` is scanned as one word, so that a
    /// separator cannot hide a change of digit system.
    fn separates_digits(&self, offset: usize, c: char) -> bool {
        let is_digit = |c| CharClass::from_char(c).kind == CharKind::Digit;
        matches!(c, '.' | ',')
            && split_at_offset(self.text, offset).0.ends_with(is_digit)
            && split_at_offset(self.text, offset + 1).1.starts_with(is_digit)
    }

    fn count_mark(&mut self, offset: usize, class: CharClass) {
        self.marks.total_count += 1;
        self.marks.zero_width_count += usize::from(class.width == 0);
        if self.marks.zero_width_count > MAX_ZERO_WIDTH_MARKS
            || self.marks.total_count > MAX_TOTAL_MARKS
        {
            self.scan_result.highlight(offset);
            if !std::mem::replace(&mut self.marks.is_reported, true) {
                self.scan_result.add_warning(offset, WarningKind::StackedMarks);
            }
        }
    }

    fn handle_invisible(&mut self, offset: usize, c: char, kind: CharKind) {
        match kind {
            CharKind::Space | CharKind::OtherSpace => {
                self.end_word(offset);
                self.marks = MarkCounts::default();
                if self.whitespace.space_count == 0 {
                    self.whitespace.first_space = offset;
                }
                self.whitespace.space_count += 1;
            }
            CharKind::LineEnd => {
                self.end_word(offset);
                self.marks = MarkCounts::default();
                self.end_spaces(offset);
                if self.whitespace.line_end_count > 0 || !self.has_seen_visible {
                    if self.whitespace.blank_line_count == 0 {
                        self.whitespace.first_blank_line = offset;
                    }
                    self.whitespace.blank_line_count += 1;
                }
                self.whitespace.line_end_count += 1;
            }
            _ if hidden::is_disallowed(self.text, offset, c) => {
                self.scan_result.highlight(offset);
                self.scan_result.add_warning(offset, WarningKind::Disallowed);
            }
            _ if hidden::is_legitimate(self.text, offset, c, &mut self.analysis) => {}
            _ => {
                self.scan_result.highlight(offset);
                self.scan_result.add_warning(offset, WarningKind::Hidden);
            }
        }
    }

    fn end_word(&mut self, end: usize) {
        if let Some(word) = self.word.take().filter(WordSummary::needs_check) {
            confusables::check_word(
                self.text,
                word.start..end,
                &mut self.analysis,
                self.scan_result,
            );
        }
    }

    fn end_spaces(&mut self, end: usize) {
        if std::mem::take(&mut self.whitespace.space_count) > MAX_SPACES {
            self.scan_result.highlight_range(self.whitespace.first_space..end);
            self.scan_result.add_warning(self.whitespace.first_space, WarningKind::SpaceRun);
        }
    }

    fn end_whitespace(&mut self, end: usize) {
        self.end_spaces(end);
        let WhitespaceRun { blank_line_count, first_blank_line, .. } =
            std::mem::take(&mut self.whitespace);
        if blank_line_count > MAX_BLANK_LINES {
            self.scan_result.highlight_range(first_blank_line..end);
            self.scan_result.add_warning(first_blank_line, WarningKind::BlankLines);
        }
    }
}
