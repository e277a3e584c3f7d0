//! [`Preview`]: content that is scanned once, and can then be laid out at any width.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::direction::{self, CellOrder, DirectionRun};
use super::layout::Layout;
use super::token::View;
use super::unit::{Renderer, UnitKind};
use super::warning::{ScanResult, Warning};

/// A text and the result of scanning it. Clones share both.
#[derive(Clone, Debug)]
pub struct Preview(Arc<ScannedText>);

#[derive(Debug)]
struct ScannedText {
    text: String,
    scan_result: ScanResult,
    warnings: Vec<Warning>,
    mixes_directions: OnceLock<bool>,
}

impl Preview {
    /// Scans `text`, which may also contain characters that a note may not.
    pub fn new(text: &str) -> Self {
        let scan_result = ScanResult::from_text(text);
        let warnings = scan_result.to_warnings(text);
        let mixes_directions = OnceLock::new();
        Self(Arc::new(ScannedText {
            text: text.to_owned(),
            scan_result,
            warnings,
            mixes_directions,
        }))
    }

    /// The original content, which is not safe to print.
    pub fn content(&self) -> &str {
        &self.0.text
    }

    /// The warnings in order, up to [`super::MAX_LISTED`] of them.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    /// The total number of warnings, including those that are not listed.
    pub fn warning_count(&self) -> usize {
        self.0.scan_result.count
    }

    /// Whether the content has any right-to-left character.
    pub fn has_right_to_left(&self) -> bool {
        direction::has_right_to_left(self.content())
    }

    /// An informational message, if some line could appear in a different order in another
    /// terminal.
    pub fn direction_notice(&self) -> Option<&'static str> {
        let has_mixed_line = || direction::find_mixed_lines(self.content()).next().is_some();
        self.0
            .mixes_directions
            .get_or_init(has_mixed_line)
            .then_some("Text runs in both directions; the exact view shows the stored order.")
    }

    /// The direction runs, in stored order, of the lines that mix directions, up to
    /// [`super::MAX_LISTED`] of them.
    pub fn direction_runs(&self) -> Vec<DirectionRun> {
        direction::find_runs(self.content())
    }

    /// The readable view, unwrapped and in stored order, with a newline after each line-end marker.
    pub fn to_plain_text(&self) -> String {
        let renderer = self.renderer(View::Readable);
        let mut plain = String::with_capacity(renderer.text.len());
        let mut start = 0;
        for line in renderer.text.split('\n') {
            let indent = line.len() - line.trim_start_matches(' ').len();
            let trimmed_range = start + indent..start + line.trim_end_matches(' ').len();
            for unit in renderer.units(start) {
                plain.push_str(&renderer.render(unit, !trimmed_range.contains(&unit.start)).0);
                if unit.form == UnitKind::LineEnd {
                    plain.push('\n');
                    break;
                }
            }
            start += line.len() + 1;
        }
        plain
    }

    /// Wraps the content into rows of at most `width` cells. A width of 0 is taken as 1, and the
    /// exact view is always in stored order.
    pub fn layout(&self, width: usize, view: View, order: CellOrder) -> Layout {
        self.layout_range(0..self.content().len() + 1, width, view, order)
    }

    /// Like [`Self::layout`], for the non-empty byte `range`. The end-of-text marker counts as one
    /// byte after the content. A range that ends inside a line ends with the wrap marker.
    pub fn layout_range(
        &self,
        range: Range<usize>,
        width: usize,
        view: View,
        order: CellOrder,
    ) -> Layout {
        Layout::new(self.clone(), range, width, view, order)
    }

    pub(super) fn renderer(&self, view: View) -> Renderer<'_> {
        Renderer { text: &self.0.text, scan_result: &self.0.scan_result, view }
    }
}
