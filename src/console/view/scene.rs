//! Renders a [`Scene`](crate::console::Scene): its caption, keys, counters and model pane.

use super::canvas::{Canvas, add_margin};
use super::footer::render_key_hint;
use super::line::{Line, add_hanging_label, trusted_line, untrusted_line};
use super::theme::Tone;

/// The heading, and one row each for the goal, the output and the latest result.
pub(super) const MIN_MODEL_PANE_ROWS: usize = 4;
/// The width of the model pane's label column.
const LABEL_WIDTH: usize = 8;

pub(super) fn draw_caption(canvas: &mut Canvas) {
    let scene = &canvas.state.scene;
    let mut lines = Vec::new();
    if let Some(caption) = &scene.caption {
        // Always use two rows, so that the layout does not shift when the caption changes.
        lines = untrusted_line(caption, 2 * canvas.width, Tone::Strong)
            .wrap(canvas.inner_width() + 1, 2);
        lines.resize(2, Line::default());
    }
    let keys =
        scene.keys.iter().map(|(key, label)| render_key_hint(&key.label(), label).append_spaces(2));
    let keys = keys.fold(Line::default(), Line::append);
    lines.extend(Some(keys).filter(|keys| !keys.is_empty()));
    canvas.draw_lines(lines.into_iter().map(|line| trusted_line("▌ ", Tone::Accent).append(line)));
}

/// Draws the scene's counters on the last free row, right-aligned.
pub(super) fn draw_counters(canvas: &mut Canvas) {
    let counter = |(name, count): &(String, u64)| {
        untrusted_line(name, 24, Tone::Dim).append_trusted(format!(" {count}"), Tone::Strong)
    };
    let counters = canvas.state.scene.counters.iter().map(counter).reduce(Line::append_with_dot);
    let row = counters.map(|counters| add_margin(counters.align_right(canvas.inner_width())));
    canvas.draw_at_bottom(row.into_iter().collect());
}

/// Draws the model pane in at most `max_rows` rows at the bottom of the free area. It draws nothing
/// if the scene has no pane, or if `max_rows` is less than `MIN_MODEL_PANE_ROWS`.
pub(super) fn draw_model_pane(canvas: &mut Canvas, max_rows: usize) {
    let Some(pane) = canvas.state.scene.model.as_ref().filter(|_| max_rows >= MIN_MODEL_PANE_ROWS)
    else {
        return;
    };
    let (body_rows, width) = (max_rows - 1, canvas.inner_width() - LABEL_WIDTH);
    let render_section = |label: &str, text: &str, tone, row_count: usize| -> Vec<Line> {
        let rows = untrusted_line(text, width * row_count, tone).wrap(width, row_count);
        let label = trusted_line(label, Tone::Dim).fit_to_width(LABEL_WIDTH);
        add_hanging_label(label, rows)
            .map(|row| trusted_line("┆ ", Tone::ModelBorder).append(row))
            .collect()
    };
    let goal_rows = if body_rows > 5 { 2 } else { 1 };
    let mut lines = render_section("Goal", &pane.goal, Tone::Plain, goal_rows);
    let result_count = pane.results.len().min(body_rows - 1 - lines.len()).min(max_rows / 3);
    let output_rows = body_rows - lines.len() - result_count;
    lines.extend(render_section("Output", &pane.output, Tone::Model, output_rows));
    for result in pane.results.iter().skip(pane.results.len() - result_count) {
        lines.extend(render_section("Result", result, Tone::Plain, 1));
    }
    let (title, remark) =
        (untrusted_line(&pane.title, 40, Tone::Model), trusted_line("not trusted", Tone::Model));
    lines.insert(0, canvas.frame(Tone::Dim).render_rule(title, remark));
    canvas.draw_at_bottom(lines);
}
