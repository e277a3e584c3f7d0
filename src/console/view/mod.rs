//! Renders the state. Cells are written individually, because ratatui's text widgets drop or pass
//! through the hidden characters that a reviewer must see.

mod approvals;
mod canvas;
mod charts;
mod chrome;
mod content;
mod content_area;
mod content_rows;
mod disabled;
mod evidence;
mod facts;
mod footer;
mod form;
mod frame;
mod line;
mod line_cache;
mod list;
mod list_columns;
mod outcome;
mod pages;
mod prompt;
mod queue_pane;
mod review;
mod review_plan;
mod review_sections;
mod scene;
mod stages;
mod summary;
mod summary_tab;
mod theme;
mod time;
mod totals;

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use self::canvas::Canvas;
use self::line::{Line, trusted_line};
use self::theme::Tone;
use super::document::Revision;
use super::state::{Modal, Screen, State};
use crate::kernel::{RequestId, Timestamp};

const MIN_WIDTH: usize = 60;
const MIN_HEIGHT: usize = 16;

/// A record of what a frame displayed. The driver sends it back as
/// [`Event::Drawn`](super::Event::Drawn) once the frame is on screen.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RenderResult {
    /// The screen that was drawn, or `None` if the terminal was too small for it.
    pub(super) screen: Option<Screen>,
    /// The request, its document's revision, and the rows of it that were visible.
    pub(super) content: Option<(RequestId, Revision, Range<usize>)>,
    /// The screen row of the first visible list item, and that item's index in the page.
    pub(super) list_origin: Option<(usize, usize)>,
    /// The area and the request of each entry in the queue pane.
    queue_entries: Vec<(Rect, RequestId)>,
    /// The number of rows in the scrolling area.
    pub(super) viewport_height: usize,
    /// The maximum value of `State::scroll_index`.
    pub(super) max_scroll_index: usize,
    /// The next time at which a displayed age or countdown changes.
    pub(super) redraw_at: Option<Timestamp>,
}

impl RenderResult {
    /// Returns the request whose entry in the queue pane was drawn at column `x` and row `y`.
    pub(super) fn find_queue_entry(&self, x: u16, y: u16) -> Option<RequestId> {
        let entry = self.queue_entries.iter().find(|(area, _)| area.contains(Position { x, y }));
        entry.map(|(_, id)| *id)
    }
}

/// The terminal is too small for the parts that must not be truncated.
struct TooSmall;

/// Draws `state` into `buffer`, whose width must match the last `Resize` event.
pub(crate) fn view(state: &State, buffer: &mut Buffer) -> RenderResult {
    let mut canvas = Canvas::new(state, buffer);
    if draw(&mut canvas).is_ok() {
        return RenderResult { screen: Some(state.screen()), ..canvas.drawn };
    }
    let mut canvas = Canvas::new(state, buffer);
    let notice = trusted_line("The terminal is too small. ", Tone::Strong)
        .append_trusted("Make it larger; 80x24 is enough. Ctrl-C quits.", Tone::Plain);
    canvas.draw_lines(notice.wrap(canvas.width, canvas.free_rows()));
    canvas.drawn
}

fn draw(canvas: &mut Canvas) -> Result<(), TooSmall> {
    let state = canvas.state;
    if canvas.width < MIN_WIDTH || canvas.free_rows() < MIN_HEIGHT || canvas.width != state.width {
        return Err(TooSmall);
    }
    chrome::draw_header(canvas);
    disabled::draw_banner(canvas);
    scene::draw_caption(canvas);
    // Reserve the footer's row and draw it last, because its keys depend on what this frame shows.
    canvas.bottom -= 1;
    let footer = canvas.bottom;
    scene::draw_counters(canvas);

    let is_page = matches!(state.modal, Some(Modal::Help | Modal::Resource(..) | Modal::Form(_)));
    let is_request = !is_page && matches!(state.main_screen(), Screen::Review | Screen::Outcome);
    let pane_width = if is_request { state.request_geometry().queue_pane_width } else { 0 };
    let body_rows = canvas.top..canvas.bottom;
    canvas.set_columns(pane_width..state.width);
    draw_body(canvas, is_request && state.main_screen() == Screen::Review)?;
    // The pane is drawn after the body, because `Canvas::close_gap` moves whole rows.
    if pane_width > 0 {
        canvas.set_columns(0..pane_width);
        (canvas.top, canvas.bottom) = (body_rows.start, body_rows.end);
        queue_pane::draw(canvas);
    }
    canvas.set_columns(0..state.width);
    if canvas.borrowed_row != Some(footer) {
        let keys = footer::render_footer(canvas);
        canvas.draw_line_at(footer, keys);
    }
    Ok(())
}

/// Draws the current screen with its prompt, notice and menu.
fn draw_body(canvas: &mut Canvas, is_review: bool) -> Result<(), TooSmall> {
    let (state, end) = (canvas.state, canvas.bottom);
    chrome::draw_status_rows(canvas);
    // Reserve a row for notices, so that one does not shift the layout. A review reserves its own,
    // and a scene with counters cannot spare one.
    if canvas.bottom == end && !is_review && state.scene.counters.is_empty() {
        canvas.draw_at_bottom(vec![Line::default()]);
    }
    if let Some(menu) = state.menu() {
        pages::draw_menu(canvas, menu);
    }
    match (&state.modal, state.main_screen()) {
        (Some(Modal::Help), _) => pages::draw_help(canvas),
        (Some(Modal::Resource(_, resource)), _) => pages::draw_resource(canvas, resource.as_ref()),
        (Some(Modal::Form(form)), _) => form::draw(canvas, form),
        (_, Screen::Queue | Screen::History) => list::draw(canvas),
        (_, Screen::Summary) => summary_tab::draw(canvas),
        (_, screen) => draw_request(canvas, screen, end)?,
    }
    canvas.close_gap(end);
    Ok(())
}

/// Draws the open request. The rows from `canvas.bottom` to `end` hold the prompt, notice and menu.
fn draw_request(canvas: &mut Canvas, screen: Screen, end: usize) -> Result<(), TooSmall> {
    let state = canvas.state;
    let Some((request, detail)) = state.open_request.as_ref().zip(state.detail()) else {
        evidence::draw_placeholder(canvas);
        return Ok(());
    };
    match (screen, &request.document) {
        (Screen::Evidence, _) => evidence::draw(canvas, detail),
        // With a menu or the decline prompt open, the review may not fit. Show the prompt anyway.
        (Screen::Review, Some(document)) => {
            let drawn = review::draw(canvas, request, detail, document, end);
            return if matches!(state.screen(), Screen::Menu | Screen::Decline) {
                Ok(())
            } else {
                drawn
            };
        }
        _ => {
            if canvas.is_tall() {
                scene::draw_model_pane(canvas, canvas.free_rows() / 4 + 1);
            }
            outcome::draw(canvas, request, detail);
        }
    }
    Ok(())
}
