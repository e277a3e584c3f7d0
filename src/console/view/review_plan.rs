//! Divides the review's rows among its parts, in order of priority. It only counts rows, so that
//! each part is rendered once for a frame.

use std::ops::RangeInclusive;

/// The rows that long content gets before any optional row is shown.
const MIN_CONTENT_ROWS: usize = 12;
/// The minimum height of scrolling content, below which no rows are used for spacing.
const MIN_CONTENT_ROWS_WITH_SPACING: usize = 24;
/// The maximum number of blank rows above short content, and also below it.
const MAX_PADDING: usize = 6;

/// An optional blank row, named after the part below it. The variants are in order of priority.
#[derive(Clone, Copy)]
pub(super) enum Spacer {
    Content,
    Title,
    Prompt,
    Facts,
}

const SPACER_COUNT: usize = 4;

/// The rows that the parts of a review could use.
pub(super) struct RowRequirements {
    /// The rows that are always shown, such as borders.
    pub fixed_rows: usize,
    /// The minimum and maximum row count of each section.
    pub sections: Vec<RangeInclusive<usize>>,
    pub content_rows: usize,
    pub model_pane_rows: RangeInclusive<usize>,
    pub timeline_rows: usize,
}

#[derive(Debug)]
pub(super) struct Plan {
    /// The row count of each of `RowRequirements::sections`.
    pub section_rows: Vec<usize>,
    pub content_rows: usize,
    /// The number of blank rows above the content, and also below it.
    pub padding: usize,
    /// How many of the [`Spacer`]s are shown.
    spacer_count: usize,
    pub model_pane_rows: usize,
    /// Whether the prompt replaces the row below the review, which is the footer or the counters.
    pub borrows_row: bool,
    /// The rows that remain for the prompt, the model pane and the timeline.
    remaining_rows: usize,
}

impl Plan {
    /// The height of `spacer`: 0 or 1.
    pub fn spacer_rows(&self, spacer: Spacer) -> usize {
        usize::from((spacer as usize) < self.spacer_count)
    }
}

/// A number of rows that are not yet allocated.
struct RowBudget(usize);

impl RowBudget {
    /// Allocates `row_count` rows if there are that many, and returns whether it did.
    fn try_allocate(&mut self, row_count: usize) -> bool {
        self.0.checked_sub(row_count).map(|remaining| self.0 = remaining).is_some()
    }

    /// Allocates at most `row_count` rows, and returns how many.
    fn allocate_up_to(&mut self, row_count: usize) -> usize {
        let allocated = row_count.min(self.0);
        self.0 -= allocated;
        allocated
    }
}

impl RowRequirements {
    /// Plans a review of `row_count` rows, of which the prompt, notice and menu take `prompt_rows`.
    /// Returns `None` if no content row fits.
    pub fn plan_rows(&self, row_count: usize, prompt_rows: usize) -> Option<Plan> {
        // Keep the plan for no prompt if the prompt fits in it, so that the content does not move.
        let plan = self.allocate_rows(row_count, 1)?;
        if plan.remaining_rows >= prompt_rows {
            return Some(plan);
        }
        if prompt_rows == 1 {
            return Some(Plan { borrows_row: true, ..plan });
        }
        self.allocate_rows(row_count.checked_sub(prompt_rows)?, 0)
    }

    /// Divides `row_count` rows, and reserves `status_rows` of them if the content can spare them.
    fn allocate_rows(&self, row_count: usize, status_rows: usize) -> Option<Plan> {
        let mut section_rows: Vec<usize> = self.sections.iter().map(|rows| *rows.start()).collect();
        let required_rows = self.fixed_rows + section_rows.iter().sum::<usize>();
        let mut budget = RowBudget(row_count.checked_sub(required_rows).filter(|rows| *rows > 0)?);
        let must_scroll = self.content_rows > budget.0;
        let mut content_rows =
            budget.allocate_up_to(if must_scroll { MIN_CONTENT_ROWS } else { self.content_rows });
        let mut remaining_rows = budget.allocate_up_to(status_rows);
        self.grow_sections(&mut section_rows, &mut budget);

        let (mut padding, mut spacer_count, mut model_pane_rows) = (0, 0, 0);
        if must_scroll {
            let surplus = (content_rows + budget.0).saturating_sub(MIN_CONTENT_ROWS_WITH_SPACING);
            spacer_count = budget.allocate_up_to(surplus.min(SPACER_COUNT));
            content_rows += budget.allocate_up_to(self.content_rows - content_rows);
        } else {
            padding += usize::from(budget.try_allocate(2));
            spacer_count += budget.allocate_up_to(SPACER_COUNT / 2);
            if budget.try_allocate(*self.model_pane_rows.start()) {
                model_pane_rows = *self.model_pane_rows.start();
            }
            padding += usize::from(budget.try_allocate(2));
            spacer_count += budget.allocate_up_to(SPACER_COUNT / 2);
            if budget.try_allocate(self.timeline_rows) {
                remaining_rows += self.timeline_rows;
            }
            if model_pane_rows > 0 {
                model_pane_rows +=
                    budget.allocate_up_to(self.model_pane_rows.end() - model_pane_rows);
            }
            while padding < MAX_PADDING && budget.try_allocate(2) {
                padding += 1;
            }
        }
        remaining_rows += model_pane_rows + budget.0;
        Some(Plan {
            section_rows,
            content_rows,
            padding,
            spacer_count,
            model_pane_rows,
            borrows_row: false,
            remaining_rows,
        })
    }

    /// Adds rows to the truncated sections in round-robin order.
    fn grow_sections(&self, section_rows: &mut [usize], budget: &mut RowBudget) {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (row_count, range) in section_rows.iter_mut().zip(&self.sections) {
                if *row_count < *range.end() && budget.try_allocate(1) {
                    *row_count += 1;
                    has_grown = true;
                }
            }
        }
    }
}
