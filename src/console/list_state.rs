//! The loaded page and the selection of the queue or the history. The selection is stored as a
//! request id, so new rows cannot move it to another request.

use crate::gateway::{Anchor, List, Listing, Page, Row, Scan};
use crate::kernel::RequestId;

/// The maximum number of rows that a client returns on each side of an anchor.
const MAX_RADIUS: usize = 500;

#[derive(Debug)]
pub(super) struct ListState {
    pub kind: List,
    pub filter: String,
    pub hides_reads: bool,
    pub page: Option<Page>,
    pub selected_id: Option<RequestId>,
    /// The selection's row in the viewport. It stays fixed when rows are added or removed above it.
    pub viewport_row: usize,
    /// The end of the list to select when the next page arrives.
    pending_jump: Option<Anchor>,
    is_query_pending: bool,
    needs_refresh: bool,
    /// Whether `page` has the matches of the current `filter` and `hides_reads`.
    is_page_current: bool,
}

impl ListState {
    pub fn new(list: List) -> Self {
        Self {
            kind: list,
            filter: String::new(),
            hides_reads: list == List::History,
            page: None,
            selected_id: None,
            viewport_row: 0,
            pending_jump: Some(Anchor::Start),
            is_query_pending: false,
            needs_refresh: true,
            is_page_current: false,
        }
    }

    pub fn rows(&self) -> &[Row] {
        self.page.as_ref().map_or(&[], |page| &page.rows)
    }

    pub fn index_of(&self, id: RequestId) -> Option<usize> {
        self.rows().iter().position(|row| row.request_id == id)
    }

    pub fn selected_index(&self) -> Option<usize> {
        self.index_of(self.selected_id?)
    }

    pub fn selected_row(&self) -> Option<&Row> {
        self.rows().get(self.selected_index()?)
    }

    pub fn invalidate(&mut self) {
        self.needs_refresh = true;
    }

    pub fn jump_to(&mut self, end: Anchor) {
        self.pending_jump = Some(end);
        (self.needs_refresh, self.is_page_current) = (true, false);
    }

    /// Shows or hides reads. A selection that has moved from the first row is kept.
    pub fn toggle_reads(&mut self) {
        self.hides_reads = !self.hides_reads;
        (self.needs_refresh, self.is_page_current) = (true, false);
        if self.selected_index().is_none_or(|index| index == 0) {
            self.jump_to(Anchor::Start);
        }
    }

    /// Returns the direction and the anchor with which an unfinished search continues.
    pub fn resume_point(&self) -> Option<(Scan, RequestId)> {
        let page = self.page.as_ref().filter(|_| self.is_page_current)?;
        let older = page.resume_older.map(|id| (Scan::Older, id));
        older.or(page.resume_newer.map(|id| (Scan::Newer, id)))
    }

    /// Moves the selection by `delta` rows, and schedules a prefetch if it is near an edge of the
    /// loaded page.
    pub fn move_selection(&mut self, delta: isize, height: usize) {
        let Some(from) = self.selected_index() else { return };
        let to = from.saturating_add_signed(delta).min(self.rows().len() - 1);
        self.selected_id = self.rows().get(to).map(|row| row.request_id);
        self.viewport_row =
            (self.viewport_row + to).saturating_sub(from).min(height.saturating_sub(1));
        self.needs_refresh |= self.is_near_page_edge(height + height / 2);
    }

    pub fn select(&mut self, id: RequestId, height: usize) {
        if let (Some(from), Some(to)) = (self.selected_index(), self.index_of(id)) {
            self.move_selection(to.cast_signed() - from.cast_signed(), height);
        }
    }

    /// Whether the page in flight could change the effect of the next key.
    pub fn is_loading(&self, height: usize) -> bool {
        self.is_query_pending
            && self.resume_point().is_none()
            && (!self.is_page_current || self.is_near_page_edge(height))
    }

    fn is_near_page_edge(&self, margin: usize) -> bool {
        let (Some(page), Some(index)) = (&self.page, self.selected_index()) else { return false };
        (page.more_before && index < margin)
            || (page.more_after && index + margin >= page.rows.len())
    }

    fn anchor(&self) -> Anchor {
        self.pending_jump.or(self.selected_id.map(Anchor::Request)).unwrap_or_default()
    }

    /// Returns the next list query, if one is due. At most one query is in flight. An unfinished
    /// search continues before any refresh, or it would never finish on a busy store.
    pub fn next_query(&mut self, height: usize) -> Option<Listing> {
        let resume_point = self.resume_point();
        if self.is_query_pending || !(self.needs_refresh || resume_point.is_some()) {
            return None;
        }
        self.is_query_pending = true;
        // After a jump the user is waiting, so load only one screen; `move_selection` prefetches
        // more.
        let screen_count = if self.pending_jump.is_some() { 1 } else { 2 };
        let radius = (screen_count * height).clamp(8, MAX_RADIUS);
        let (scan, anchor, radius) = match resume_point {
            Some((scan, id)) => {
                (scan, Anchor::Request(id), self.count_missing_rows(scan, id, radius))
            }
            None => {
                self.needs_refresh = false;
                (Scan::Bounded, self.anchor(), radius)
            }
        };
        let (list, filter, hides_reads) = (self.kind, self.filter.clone(), self.hides_reads);
        Some(Listing { list, filter, anchor, radius, hides_reads, scan, ..Listing::default() })
    }

    /// Returns how many rows beyond `resume_id` would make `radius` on that side of the selection.
    fn count_missing_rows(&self, scan: Scan, resume_id: RequestId, radius: usize) -> usize {
        let searched_count = self.rows().partition_point(|row| row.request_id > resume_id);
        let index = self.selected_index().unwrap_or(0);
        let found_count = match scan {
            Scan::Older => searched_count.saturating_sub(index),
            _ => index.saturating_sub(searched_count),
        };
        radius.saturating_sub(found_count)
    }

    /// Adds the loaded rows that `query` did not search to its `page`.
    fn merge_loaded_rows(&self, query: &Listing, page: &mut Page) {
        let Some(loaded) = self.page.as_ref().filter(|_| self.is_page_current) else { return };
        let (mut newer_bound, mut older_bound) = (page.resume_newer, page.resume_older);
        match (query.scan, query.anchor) {
            (Scan::Older, Anchor::Request(id)) => {
                (page.more_before, page.resume_newer) = (loaded.more_before, loaded.resume_newer);
                newer_bound = Some(id);
            }
            (Scan::Newer, Anchor::Request(id)) => {
                (page.more_after, page.resume_older) = (loaded.more_after, loaded.resume_older);
                older_bound = Some(id);
            }
            _ => {}
        }
        let is_newer = |row: &&Row| newer_bound.is_some_and(|id| row.request_id > id);
        let is_older = |row: &&Row| older_bound.is_some_and(|id| row.request_id <= id);
        page.rows.splice(..0, loaded.rows.iter().filter(is_newer).cloned());
        page.rows.extend(loaded.rows.iter().filter(is_older).cloned());
    }

    /// Applies the response to `query`. It is discarded, and a reload scheduled, if the sort order,
    /// filter or anchor has changed since.
    pub fn apply_page(&mut self, query: &Listing, page: Option<Page>) {
        self.is_query_pending = false;
        let Some(mut page) = page else {
            // A search does not continue after an error. The retry starts it again.
            self.is_page_current = false;
            return;
        };
        self.merge_loaded_rows(query, &mut page);
        let is_in_page = |id: &RequestId| page.rows.iter().any(|row| row.request_id == *id);
        let retained_selection =
            self.selected_id.filter(|id| self.pending_jump.is_none() && is_in_page(id));
        let is_same_list = query.list == self.kind
            && query.filter == self.filter
            && query.hides_reads == self.hides_reads;
        let is_expected = match query.scan {
            Scan::Older | Scan::Newer => self.is_page_current,
            _ => query.anchor == self.anchor() || retained_selection.is_some(),
        };
        if !(is_same_list && is_expected) {
            self.needs_refresh = true;
            return;
        }
        let ids = |rows: &[Row]| rows.iter().map(|row| row.request_id).collect::<Vec<_>>();
        let (old, new) = (ids(self.rows()), ids(&page.rows));
        let (before, after) = old.split_at(self.selected_index().unwrap_or(0));
        let nearest_remaining_id =
            after.iter().chain(before.iter().rev()).copied().find(is_in_page);
        (self.selected_id, self.viewport_row) = match self.pending_jump.take() {
            Some(Anchor::End) => (new.last().copied(), MAX_RADIUS),
            Some(_) => (new.first().copied(), 0),
            None if old.is_empty() && query.scan == Scan::Newer => {
                (new.last().copied(), MAX_RADIUS)
            }
            None => (nearest_remaining_id.or(new.first().copied()), self.viewport_row),
        };
        (self.page, self.is_page_current) = (Some(page), true);
    }
}
