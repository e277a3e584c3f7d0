//! Navigation in a request's content: warnings, changes, folds and search. A jump marks nothing as
//! read; only a displayed frame does.

use crate::console::Key;
use crate::console::document::Document;
use crate::console::field::Field;
use crate::console::form::wrap_index;
use crate::console::keys::{Action, SEARCH, Scope};
use crate::console::open_request::OpenRequest;
use crate::console::state::{Modal, Screen, State};

impl State {
    pub(in crate::console) fn document(&self) -> Option<&Document> {
        self.open_request.as_ref()?.document.as_ref()
    }

    fn document_mut(&mut self) -> Option<&mut Document> {
        self.open_request.as_mut()?.document.as_mut()
    }

    /// Returns `SEARCH` if a review with a search query is shown, and the empty scope otherwise.
    pub(in crate::console) fn search_scope(&self) -> Scope {
        let has_query = self.document().is_some_and(|document| document.search.is_some());
        if has_query && self.main_screen() == Screen::Review { SEARCH } else { 0 }
    }

    pub(super) fn find_search_action(&self, key: Key) -> Option<Action> {
        self.settings
            .keys
            .find_action(self.search_scope(), key)
            .filter(|_| self.screen() == Screen::Review)
    }

    pub(super) fn jump_to_next_warning(&mut self) {
        self.show_pane(false);
        let Some(OpenRequest { document: Some(document), warning_index, .. }) =
            &mut self.open_request
        else {
            return;
        };
        let index = warning_index.map_or(0, |index| wrap_index(index, 1, document.warnings.len()));
        *warning_index = Some(index);
        let offset = document.warnings.get(index).map_or(0, |warning| warning.offset);
        self.scroll_to_offset(offset);
    }

    pub(super) fn jump_to_next_change(&mut self) {
        self.show_pane(false);
        let Some(OpenRequest { document: Some(document), change_index, scroll_offset, .. }) =
            &mut self.open_request
        else {
            return;
        };
        let count = document.change_rows().count();
        let index = change_index.map_or(0, |index| wrap_index(index, 1, count));
        *change_index = Some(index);
        let row = document.change_rows().nth(index).unwrap_or(0);
        *scroll_offset = document.row_to_offset(row.saturating_sub(1));
        self.show_notice(format!("Change {} of {count}.", index + 1));
    }

    /// Expands or restores the folds. The first visible change stays on its screen row.
    pub(super) fn toggle_folds(&mut self) {
        self.show_pane(false);
        let height = self.last_frame.viewport_height;
        let Some(OpenRequest { document: Some(document), scroll_offset, .. }) =
            &mut self.open_request
        else {
            return;
        };
        let first = find_first_visible_row(document, *scroll_offset, height);
        let anchor_row = document
            .change_rows()
            .find(|row| (first..first + height).contains(row))
            .unwrap_or(first);
        let anchor_offset = document.row_to_offset(anchor_row);
        document.toggle_folds();
        *scroll_offset = document.row_to_offset(
            document.offset_to_row(anchor_offset).saturating_sub(anchor_row - first),
        );
    }

    pub(super) fn show_search_prompt(&mut self) {
        self.show_pane(false);
        self.end_search();
        let start_offset = self.open_request.as_ref().map_or(0, |request| request.scroll_offset);
        self.show_modal(Modal::Search { field: Field::default(), start_offset });
    }

    pub(super) fn end_search(&mut self) {
        if let Some(document) = self.document_mut() {
            document.search = None;
        }
    }

    /// Scrolls to the first match of `query` from `start_offset` on, or to `start_offset` if there
    /// is none.
    pub(super) fn set_search_query(&mut self, query: &str, start_offset: usize) {
        let Some(OpenRequest { document: Some(document), scroll_offset, .. }) =
            &mut self.open_request
        else {
            return;
        };
        document.set_search_query(query, start_offset);
        *scroll_offset = start_offset;
        self.jump_to_match(0);
    }

    pub(super) fn jump_to_match(&mut self, delta: isize) {
        let search = self.document_mut().and_then(|document| document.search.as_mut());
        let Some(search) = search.filter(|search| search.match_count() > 0) else { return };
        search.index = wrap_index(search.index, delta, search.match_count());
        if let Some(offset) = search.selected_offset() {
            self.scroll_to_offset(offset);
        }
    }

    /// Reveals `offset` if it is folded, and scrolls to it unless it is visible.
    fn scroll_to_offset(&mut self, offset: usize) {
        let height = self.last_frame.viewport_height;
        let Some(OpenRequest { document: Some(document), scroll_offset, .. }) =
            &mut self.open_request
        else {
            return;
        };
        document.reveal_offset(offset);
        let (row, first) = (
            document.offset_to_row(offset),
            find_first_visible_row(document, *scroll_offset, height),
        );
        if !(first..first + height).contains(&row) {
            *scroll_offset = document.row_to_offset(row.saturating_sub(height / 3));
        }
    }
}

fn find_first_visible_row(document: &Document, scroll_offset: usize, height: usize) -> usize {
    document.offset_to_row(scroll_offset).min(document.row_count().saturating_sub(height))
}
