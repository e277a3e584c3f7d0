//! The review screen. From the top: the title, the summary, the facts and claims, the content, its
//! warnings and digest, the prompt, and then the timeline and the model pane if rows remain.

use std::ops::RangeInclusive;

use super::canvas::{Canvas, add_margin};
use super::content_area::{BORDER_ROWS, ContentArea};
use super::line::{Line, trusted_line};
use super::review_plan::{RowRequirements, Spacer};
use super::review_sections::Review;
use super::summary::{self, MAX_OPTIONAL_ROWS, Section};
use super::theme::Tone;
use super::{TooSmall, content, facts, outcome, scene, stages};
use crate::console::document::{Document, MAX_CAPTION_LENGTH};
use crate::console::open_request::OpenRequest;
use crate::gateway::Detail;
use crate::kernel::ConfirmationMethod;

/// The facts are a table if the canvas is this wide, and has this many rows besides the content.
const MIN_WIDTH_FOR_FACT_TABLE: usize = 100;
const MIN_SPARE_ROWS_FOR_FACT_TABLE: usize = 32;
/// The height of the model pane, including the blank row above it.
const MODEL_PANE_ROWS: RangeInclusive<usize> = scene::MIN_MODEL_PANE_ROWS + 1..=7;
/// The timeline's heading, and the blank rows above and below the timeline.
const TIMELINE_EXTRA_ROWS: usize = 3;
/// The timeline is shown only if this many of its steps fit.
const MIN_TIMELINE_STEPS: usize = 3;

/// Draws the review. The prompt, notice and menu are already in the rows from `canvas.bottom` to
/// `end`, and are moved up to the digest.
pub(super) fn draw(
    canvas: &mut Canvas,
    request: &OpenRequest,
    detail: &Detail,
    document: &Document,
    end: usize,
) -> Result<(), TooSmall> {
    let (state, width) = (canvas.state, canvas.inner_width());
    let (row_count, prompt_rows) = (end.saturating_sub(canvas.top), end - canvas.bottom);
    let review = Review { state, request, detail, document, width };
    let has_fact_table = canvas.width >= MIN_WIDTH_FOR_FACT_TABLE
        && row_count >= document.row_count() + MIN_SPARE_ROWS_FOR_FACT_TABLE;
    let summary = review.render_summary();
    let facts = if has_fact_table {
        facts::render_table(detail, width)
    } else {
        facts::render_sections(detail, width)
    };
    let verification = review.render_verification();
    let warning_count = document.warnings.len();
    let warning_rows = warning_count.min(1)..=warning_count.min(MAX_OPTIONAL_ROWS);
    let sections = summary.iter().chain(&facts).chain(&verification).map(Section::row_range);
    let is_tall = canvas.is_tall();
    let demand = RowRequirements {
        fixed_rows: 1 + BORDER_ROWS,
        sections: [warning_rows].into_iter().chain(sections).collect(),
        content_rows: document.row_count(),
        model_pane_rows: if is_tall && state.scene.model.is_some() {
            MODEL_PANE_ROWS
        } else {
            0..=0
        },
        timeline_rows: if is_tall { TIMELINE_EXTRA_ROWS + MIN_TIMELINE_STEPS } else { 0 },
    };
    let title = render_title(canvas, request, detail);
    let Some(plan) = demand.plan_rows(row_count, prompt_rows) else {
        // A menu or the decline prompt is drawn even so. Show which request it is for.
        canvas.draw_line(title);
        let rows = summary.into_iter().flat_map(|section| section.into_rows(usize::MAX, width));
        canvas.draw_lines(rows.map(add_margin));
        return Err(TooSmall);
    };

    if plan.borrows_row {
        canvas.borrow_row();
    }
    let mut section_rows = plan.section_rows.iter().copied();
    let warnings = review.render_warnings(section_rows.next().unwrap_or(0));
    let mut draw_sections = |canvas: &mut Canvas, sections: Vec<Section>| {
        for (section, row_count) in sections.into_iter().zip(&mut section_rows) {
            canvas.draw_lines(section.into_rows(row_count, width).into_iter().map(add_margin));
        }
    };
    canvas.skip_rows(plan.spacer_rows(Spacer::Title));
    canvas.draw_line(title);
    draw_sections(canvas, summary);
    if facts.iter().any(|section| *section.row_range().end() > 0) {
        canvas.skip_rows(plan.spacer_rows(Spacer::Facts));
    }
    draw_sections(canvas, facts);
    canvas.skip_rows(plan.spacer_rows(Spacer::Content));
    let area =
        ContentArea::new(state.request_geometry(), Tone::Focus, plan.content_rows, plan.padding);
    content::draw_content(canvas, request, document, area);
    canvas.draw_lines(warnings.into_iter().map(add_margin));
    draw_sections(canvas, verification);
    canvas.skip_rows(plan.spacer_rows(Spacer::Prompt));
    canvas.close_gap(end);
    if prompt_rows == 0 {
        canvas.draw_line(add_margin(stages::render_stages(detail, request, width, Tone::Dim)));
    }

    scene::draw_model_pane(canvas, plan.model_pane_rows.min(canvas.free_rows()).saturating_sub(1));
    if is_tall {
        draw_timeline(canvas, detail);
    }
    canvas.skip_rows(canvas.free_rows());
    Ok(())
}

/// Renders the title, with the time that remains to answer or else the status.
fn render_title(canvas: &mut Canvas, request: &OpenRequest, detail: &Detail) -> Line {
    let remark = match &request.challenge {
        Some(challenge) => {
            let remaining = canvas.format_countdown(challenge.expires.min(detail.row.deadline));
            let has_code = canvas.state.confirmation() == ConfirmationMethod::Code;
            let prefix =
                if has_code && challenge.expires < detail.row.deadline { "code: " } else { "" };
            trusted_line(prefix, Tone::Dim).append_trusted(format!("{remaining} left"), Tone::Plain)
        }
        None => trusted_line(detail.row.status.name(), Tone::from_status(detail.row.status)),
    };
    // A long resource id is also shown in the content rows, so here it is truncated to fit the tool
    // name and the time.
    let frame = canvas.frame(Tone::Dim);
    let available_width =
        frame.max_title_width().saturating_sub(detail.row.tool.len() + remark.width() + 6);
    let max_resource_width = available_width.max(MAX_CAPTION_LENGTH);
    frame.render_rule(summary::render_name(frame, detail, max_resource_width, &remark), remark)
}

/// Draws the most recent steps that fit, on the last free rows.
fn draw_timeline(canvas: &mut Canvas, detail: &Detail) {
    let max_step_count = canvas.free_rows().saturating_sub(TIMELINE_EXTRA_ROWS);
    if max_step_count < MIN_TIMELINE_STEPS {
        return;
    }
    let mut steps = outcome::render_timeline(detail, &canvas.state.time_zone);
    steps.drain(..steps.len().saturating_sub(max_step_count));
    let start = super::time::format_timeline_start(detail, &canvas.state.time_zone);
    let (title, remark) = (trusted_line("Timeline", Tone::Dim), trusted_line(start, Tone::Dim));
    let mut lines = vec![canvas.frame(Tone::Dim).render_rule(title, remark)];
    lines.extend(steps.into_iter().map(add_margin));
    lines.push(Line::default());
    canvas.draw_at_bottom(lines);
}
