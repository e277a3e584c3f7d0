//! Divides the terminal's columns among the queue pane, the content and the content's margins.
//! `update` wraps the content and `view` draws it with the same [`Geometry`].

use super::field::Field;
use super::state::State;
use crate::text::has_right_to_left;

/// The minimum terminal width at which the queue pane is shown.
const MIN_WIDTH_FOR_QUEUE_PANE: usize = 140;
const MIN_QUEUE_PANE_WIDTH: usize = 30;
const MAX_QUEUE_PANE_WIDTH: usize = 44;
/// The queue pane exceeds its minimum width only if the content keeps this many columns.
const PREFERRED_CONTENT_WIDTH: usize = 120;
/// The margin on a wide terminal: a side border and two spaces.
const WIDE_MARGIN: usize = 3;

/// The widths of a request's screen, in columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    /// The width of the queue pane, or 0 if it is hidden.
    pub queue_pane_width: usize,
    /// The columns on each side of the content, including the side border. If it is 0, the content
    /// has no side borders.
    pub margin: usize,
    pub content_width: usize,
}

impl Geometry {
    fn new(terminal_width: usize, queue_pane_width: usize, is_full_width: bool) -> Self {
        let (queue_pane_width, margin) = match terminal_width {
            _ if is_full_width => (0, 0),
            // A field's heading does not wrap, and needs a content width of 60.
            ..64 => (0, 0),
            64..MIN_WIDTH_FOR_QUEUE_PANE => (0, 2),
            _ => (queue_pane_width, WIDE_MARGIN),
        };
        let content_width = terminal_width - queue_pane_width - 2 * margin;
        Self { queue_pane_width, margin, content_width }
    }
}

impl State {
    /// Returns the geometry of the review and outcome screens. A terminal may reorder a whole row
    /// that contains right-to-left text, so such content gets no margin and no queue pane.
    pub(super) fn request_geometry(&self) -> Geometry {
        let queue_pane_width = match self.width {
            ..MIN_WIDTH_FOR_QUEUE_PANE => 0,
            width => (width - PREFERRED_CONTENT_WIDTH - 2 * WIDE_MARGIN)
                .clamp(MIN_QUEUE_PANE_WIDTH, MAX_QUEUE_PANE_WIDTH),
        };
        let is_full_width = self.open_request.as_ref().is_some_and(|request| {
            let mut documents = request.document.iter().chain(&request.resource_changes);
            documents.any(|document| document.has_right_to_left)
        });
        Geometry::new(self.width, queue_pane_width, is_full_width)
    }
}

/// Returns the geometry of the form's text area that edits `field`.
pub(super) fn compute_text_area_geometry(terminal_width: usize, field: &Field) -> Geometry {
    Geometry::new(terminal_width, 0, has_right_to_left(&field.text))
}
