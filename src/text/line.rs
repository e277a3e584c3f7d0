//! Escaping of any string for display on a single line.

use super::segment::{Role, Segment, push_segment};
use super::token::{self, TRUNCATION_MARKER, View};
use super::unit::{Renderer, Unit, UnitKind};
use super::warning::ScanResult;

/// How many bytes past the truncation point are still scanned, so that the last visible word is
/// checked as a whole.
const LOOKAHEAD_BYTES: usize = 256;

/// Escapes an untrusted string for printing on one line. Hidden or misleading characters and line
/// ends become tokens, and leading and trailing spaces become markers.
///
/// ```
/// assert_eq!(countersign::text::show("ap\u{200B}proved\n"), "ap⟦ZWSP⟧proved⟦LF⟧");
/// ```
pub fn show(text: &str) -> String {
    show_line(text, usize::MAX).into_iter().map(|segment| segment.text).collect()
}

/// Like [`show`], but returns segments of at most `max_cells` in total. A longer line is truncated
/// at a grapheme boundary, and ends in a truncation marker.
///
/// The run time depends on `max_cells`, not on the length of `text`. Only a prefix is scanned, so a
/// warning that depends on much later text may differ from that of a [`super::Preview`].
pub fn show_line(text: &str, max_cells: usize) -> Vec<Segment> {
    render_ascii_line(text, max_cells).unwrap_or_else(|| render_line(text, max_cells))
}

fn render_line(text: &str, max_cells: usize) -> Vec<Segment> {
    let text = take_visible_prefix(text, max_cells);
    let scan_result = ScanResult::from_text(text);
    let renderer = Renderer { text, scan_result: &scan_result, view: View::Readable };
    let mut total_width = 0;
    let is_truncated = max_cells < usize::MAX
        && split_into_units(renderer).any(|unit| {
            total_width += unit.width;
            total_width > max_cells
        });
    let content_width = if is_truncated { max_cells.saturating_sub(1) } else { max_cells };
    let trimmed_range =
        text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let (mut segments, mut used_width) = (Vec::new(), 0);
    for unit in split_into_units(renderer) {
        used_width += unit.width;
        if used_width > content_width {
            break;
        }
        let (text, role) = renderer.render(unit, !trimmed_range.contains(&unit.start));
        push_segment(&mut segments, &text, unit.width, role);
    }
    if is_truncated && max_cells > 0 {
        push_segment(&mut segments, TRUNCATION_MARKER, 1, Role::Marker);
    }
    segments
}

/// The fast path for printable ASCII with only single, interior spaces, which needs no token,
/// marker or warning. Returns `None` for any other text.
fn render_ascii_line(text: &str, max_cells: usize) -> Option<Vec<Segment>> {
    let scanned = text.get(..max_cells.saturating_add(LOOKAHEAD_BYTES).min(text.len()))?;
    let is_printable =
        scanned.bytes().fold(true, |is_printable, byte| is_printable & matches!(byte, b' '..=b'~'));
    if !is_printable || scanned.contains("  ") || text.starts_with(' ') || text.ends_with(' ') {
        return None;
    }
    let is_truncated = text.len() > max_cells;
    let visible = if is_truncated { text.get(..max_cells.checked_sub(1)?)? } else { text };
    let mut segments = Vec::new();
    if !visible.is_empty() {
        push_segment(&mut segments, visible, visible.len(), Role::Plain);
    }
    if is_truncated {
        push_segment(&mut segments, TRUNCATION_MARKER, 1, Role::Marker);
    }
    Some(segments)
}

fn split_into_units(renderer: Renderer) -> impl Iterator<Item = Unit> {
    renderer.units(0).filter(|unit| unit.form != UnitKind::End).map(|unit| match unit.form {
        UnitKind::LineEnd => Unit {
            form: UnitKind::Token,
            width: token::measure_token('\n', View::Readable),
            ..unit
        },
        _ => unit,
    })
}

/// Returns a prefix of `text` that is wider than `max_cells`, or all of `text`. Warnings only widen
/// units, so the prefix can be measured without a scan.
fn take_visible_prefix(text: &str, max_cells: usize) -> &str {
    if text.len() <= max_cells {
        return text;
    }
    let renderer = Renderer { text, scan_result: &ScanResult::default(), view: View::Readable };
    let mut used_width = 0;
    let overflow = split_into_units(renderer).find(|unit| {
        used_width += unit.width;
        used_width > max_cells
    });
    let end = overflow.map_or(text.len(), |unit| unit.end + LOOKAHEAD_BYTES);
    (end..text.len()).find_map(|end| text.get(..end)).unwrap_or(text)
}
