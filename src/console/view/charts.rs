//! Small charts of block characters. A value above zero is always visible.

use super::line::Line;
use super::theme::Tone;

/// The blocks that are zero to eight eighths of a cell high.
const COLUMN_BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Returns how many of `step_count` steps `value` fills, if `max_value` fills all.
fn scale_value(value: u64, max_value: u64, step_count: usize) -> usize {
    let steps = (value as f64 / max_value.max(1) as f64 * step_count as f64).round() as usize;
    steps.max(usize::from(value > 0)).min(step_count)
}

/// Renders a horizontal bar that is `width` cells wide with its track.
pub(super) fn render_bar(value: u64, max_value: u64, width: usize, tone: Tone) -> Line {
    let length = scale_value(value, max_value, width);
    Line::default().append_repeated('■', length, tone).append_repeated(
        '·',
        width - length,
        Tone::Dim,
    )
}

/// Renders one column for each of `values`, top row first. Each takes `pitch` cells, of which the last
/// is a gap if there are several.
pub(super) fn render_columns(values: &[u64], pitch: usize, height: usize) -> Vec<Line> {
    let max_value = values.iter().copied().max().unwrap_or(0);
    let gap = usize::from(pitch > 1);
    let render_row = |row_index: usize| {
        values.iter().fold(Line::default(), |line, value| {
            let eighths = scale_value(*value, max_value, height * 8).saturating_sub(row_index * 8);
            let (block, tone) = match COLUMN_BLOCKS.get(eighths) {
                _ if *value == 0 && row_index == 0 => ('·', Tone::Dim),
                block => (block.copied().unwrap_or('█'), Tone::Focus),
            };
            line.append_repeated(block, pitch - gap, tone).append_spaces(gap)
        })
    };
    (0..height).rev().map(render_row).collect()
}
