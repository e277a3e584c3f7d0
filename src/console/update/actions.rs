//! The handlers for the actions in the key binding table.

use super::to_command;
use crate::console::command::ClientRequest;
use crate::console::document::LayoutOptions;
use crate::console::field::Field;
use crate::console::form::wrap_index;
use crate::console::keys::Action;
use crate::console::open_request::{OpenRequest, Phase};
use crate::console::state::{MenuAction, Modal, Screen, State};
use crate::console::summary_tab::SummaryTab;
use crate::console::{Command, HostEvent, Menu};
use crate::gateway::{Anchor, List, Sort};
use crate::kernel::{ManualResolution, RequestId};
use crate::text::View;

/// Only an auditor has the last tab.
const TABS: [Screen; 4] = [Screen::Queue, Screen::History, Screen::Evidence, Screen::Summary];

impl State {
    pub(super) fn perform_action(&mut self, action: Action) -> Option<Command> {
        if let Err(reason) = self.check_action(action) {
            self.show_error(reason);
            return None;
        }
        let page_height = self.last_frame.viewport_height.max(1).cast_signed();
        match action {
            Action::Open => self.show_request(self.active_list().selected_id?),
            Action::Acknowledge => self.request_code_prompt(),
            Action::Decline => self.show_decline_prompt(),
            Action::Edit => self.show_edit_form(),
            Action::EditExternally => {
                self.show_edit_form();
                return self.request_external_editor();
            }
            Action::Resource => {
                let id = self.current_row()?.request_id;
                self.show_modal(Modal::Resource(id, None));
                return Some(to_command(ClientRequest::Resource(id)));
            }
            Action::Exact => self.toggle_exact_view(),
            Action::Warning => self.jump_to_next_warning(),
            Action::NextChange => self.jump_to_next_change(),
            Action::Folds => self.toggle_folds(),
            Action::Search => self.show_search_prompt(),
            Action::NextMatch => self.jump_to_match(1),
            Action::PreviousMatch => self.jump_to_match(-1),
            Action::Timeline => self.show_pane(self.main_screen() != Screen::Outcome),
            Action::Next => self.open_adjacent_request(1),
            Action::Previous => self.open_adjacent_request(-1),
            Action::Settle => self.show_settle_menu(),
            Action::Withdraw => self.show_menu(
                "Take this request back?",
                &[
                    ("No, leave it waiting", MenuAction::Cancel),
                    ("Yes, withdraw it: it will never run", MenuAction::Withdraw),
                ],
            ),
            Action::New => self.show_new_request_form(),
            Action::Filter => {
                self.show_modal(Modal::Filter(Field::new(&self.active_list().filter)))
            }
            Action::Sort => self.cycle_sort_order(),
            Action::Reads => self.history.toggle_reads(),
            Action::Mark => self.toggle_mark(),
            Action::Up => self.scroll_by(-1),
            Action::Down => self.scroll_by(1),
            Action::PageUp => self.scroll_by(-page_height),
            Action::PageDown => self.scroll_by(page_height),
            Action::Top => self.jump_to_edge(Anchor::Start, isize::MIN),
            Action::Bottom => self.jump_to_edge(Anchor::End, isize::MAX),
            Action::Queue => self.switch_tab(Screen::Queue),
            Action::History => self.switch_tab(Screen::History),
            Action::Evidence => self.switch_tab(Screen::Evidence),
            Action::Summary => self.switch_tab(Screen::Summary),
            Action::Period => self.load_summary(self.summary_tab.as_ref()?.period_index + 1),
            Action::NextTab => self.switch_tab(self.find_adjacent_tab(1)?),
            Action::PreviousTab => self.switch_tab(self.find_adjacent_tab(-1)?),
            Action::Send => return self.submit_form(),
            Action::Editor => return self.request_external_editor(),
            Action::Help if self.screen() == Screen::Help => return self.go_back(),
            Action::Help => self.show_modal(Modal::Help),
            Action::Back => return self.go_back(),
            Action::Quit => return Some(Command::Quit),
            Action::Repaint => return Some(Command::Repaint),
            Action::Suspend => return Some(Command::Suspend),
        }
        None
    }

    /// Returns the index of the active tab in `TABS`.
    pub(in crate::console) fn active_tab_index(&self) -> usize {
        match (&self.evidence_return_screen, &self.summary_tab) {
            (Some(_), _) => 2,
            (None, Some(_)) => 3,
            (None, None) => usize::from(self.is_history_active),
        }
    }

    fn find_adjacent_tab(&self, delta: isize) -> Option<Screen> {
        let tab_count = TABS.len() - usize::from(!self.is_auditor());
        TABS.get(wrap_index(self.active_tab_index(), delta, tab_count)).copied()
    }

    fn load_summary(&mut self, period_index: usize) {
        self.summary_tab = Some(SummaryTab::new(period_index, self.now, &self.time_zone).into());
    }

    pub(super) fn show_request(&mut self, id: RequestId) {
        self.close_request();
        let height = self.height;
        self.active_list_mut().select(id, height);
        (self.open_request, self.last_opened_id) = (Some(OpenRequest::new(id)), Some(id));
    }

    pub(super) fn close_request(&mut self) {
        if let Some(request) = self.open_request.take() {
            let height = self.height;
            self.active_list_mut().select(request.id, height);
        }
        (self.modal, self.evidence_return_screen, self.scroll_index) = (None, None, 0);
        self.layout_options.view = View::Readable;
    }

    fn switch_tab(&mut self, tab: Screen) {
        if tab == Screen::Summary {
            self.close_request();
            self.load_summary(self.summary_tab.as_ref().map_or(0, |tab| tab.period_index));
        } else if tab != Screen::Evidence {
            self.close_request();
            self.summary_tab = None;
            self.is_history_active = tab == Screen::History;
        } else if self.evidence_return_screen.is_none() {
            let from = self.main_screen();
            if let (None, Some(id)) =
                (&self.open_request, self.active_list().selected_id.or(self.last_opened_id))
            {
                self.show_request(id);
            }
            (self.evidence_return_screen, self.scroll_index) = (Some(from), 0);
        }
    }

    fn open_adjacent_request(&mut self, delta: isize) {
        let Some(id) = self.find_adjacent_request(delta) else { return };
        let evidence_return_screen = self.evidence_return_screen;
        self.show_request(id);
        self.evidence_return_screen = evidence_return_screen;
    }

    /// Shows the open request's outcome screen if `shows_outcome` is true, and its content
    /// otherwise.
    pub(super) fn show_pane(&mut self, shows_outcome: bool) {
        (self.evidence_return_screen, self.scroll_index) = (None, 0);
        if let Some(request) = &mut self.open_request {
            request.shows_outcome = shows_outcome;
        }
    }

    fn go_back(&mut self) -> Option<Command> {
        self.scroll_index = 0;
        if self.scene.menu.take().is_some() {
            return Some(Command::Host(HostEvent::Dismissed));
        }
        match self.modal.take() {
            Some(Modal::Form(mut form)) if form.is_modified && !form.is_confirming_discard => {
                form.is_confirming_discard = true;
                self.modal = Some(Modal::Form(form));
                let key = self.settings.keys.label(Action::Back);
                self.show_error(format!("Press {key} again to discard what you wrote."));
            }
            Some(Modal::Filter(_)) => self.set_filter(""),
            Some(Modal::Search { start_offset, .. }) => self.set_search_query("", start_offset),
            Some(_) => {}
            None if self.search_scope() != 0 => self.end_search(),
            None => match self.evidence_return_screen.take() {
                Some(Screen::Review | Screen::Outcome) => {}
                Some(_) => self.close_request(),
                None if self.open_request.is_some() => self.close_request(),
                None if self.summary_tab.is_some() => self.summary_tab = None,
                None if !self.marked.is_empty() => self.marked.clear(),
                None => self.set_filter(""),
            },
        }
        None
    }

    pub(super) fn scroll_by(&mut self, delta: isize) {
        let height = self.last_frame.viewport_height;
        match (self.screen(), &mut self.open_request) {
            (Screen::Queue | Screen::History | Screen::Filter, _) => {
                self.active_list_mut().move_selection(delta, height)
            }
            (
                Screen::Review | Screen::Code,
                Some(OpenRequest { document: Some(document), scroll_offset, .. }),
            ) => {
                let last = document.row_count().saturating_sub(height.max(1));
                let row =
                    document.offset_to_row(*scroll_offset).min(last).saturating_add_signed(delta);
                *scroll_offset = document.row_to_offset(row.min(last));
            }
            _ => {
                let last = self.menu().map_or(self.last_frame.max_scroll_index, |menu| {
                    menu.items.len().saturating_sub(1)
                });
                self.scroll_index =
                    self.scroll_index.min(last).saturating_add_signed(delta).min(last);
            }
        }
    }

    fn jump_to_edge(&mut self, anchor: Anchor, delta: isize) {
        match self.screen() {
            Screen::Queue | Screen::History => self.active_list_mut().jump_to(anchor),
            _ => self.scroll_by(delta),
        }
    }

    /// Toggles the exact view. From the outcome or evidence screen, it shows the content in the
    /// exact view.
    fn toggle_exact_view(&mut self) {
        let was_exact =
            self.layout_options.view == View::Exact && self.main_screen() == Screen::Review;
        self.show_pane(false);
        self.set_layout_options(LayoutOptions {
            view: if was_exact { View::Readable } else { View::Exact },
            ..self.layout_options
        });
    }

    fn cycle_sort_order(&mut self) {
        self.queue.kind = List::Queue(match self.queue.kind {
            List::Queue(Sort::Oldest) => Sort::Newest,
            List::Queue(Sort::Newest) => Sort::Deadline,
            List::Queue(Sort::Deadline) => Sort::Warnings,
            List::Queue(Sort::Warnings) => Sort::Resource,
            List::Queue(Sort::Resource) | List::History => Sort::Oldest,
        });
        self.queue.jump_to(Anchor::Start);
    }

    fn toggle_mark(&mut self) {
        let Some(row) = self.active_list().selected_row() else { return };
        let (id, resource) = (row.request_id, row.resource.clone());
        if self.marked.remove(&id).is_none() {
            self.marked.insert(id, resource);
        }
        self.scroll_by(1);
    }

    fn show_settle_menu(&mut self) {
        self.show_menu(
            "What became of this request?",
            &[
                ("Ask the system again", MenuAction::Settle(None)),
                (
                    "I checked the system, and the effect is there",
                    MenuAction::Settle(Some(ManualResolution::Written)),
                ),
                (
                    "I checked the system, and the effect is not there",
                    MenuAction::Settle(Some(ManualResolution::NotWritten)),
                ),
            ],
        );
    }

    fn show_menu(&mut self, title: &str, choices: &[(&str, MenuAction)]) {
        let (items, choices) =
            choices.iter().map(|&(item, choice)| (item.to_owned(), choice)).unzip();
        self.show_modal(Modal::Menu(Menu { title: title.into(), items }, choices));
    }

    pub(super) fn activate_menu_item(&mut self) -> Option<Command> {
        let index = self.scroll_index;
        if let Some(menu) = self.scene.menu.take() {
            self.scroll_index = 0;
            let is_item = index < menu.items.len();
            return Some(Command::Host(if is_item {
                HostEvent::Chose(index)
            } else {
                HostEvent::Dismissed
            }));
        }
        let Some(Modal::Menu(_, choices)) = &self.modal else { return None };
        let choice = *choices.get(index).filter(|_| self.is_type_ahead_guard_over())?;
        (self.modal, self.scroll_index) = (None, 0);
        let id = self.open_request.as_ref()?.id;
        let client_request = match choice {
            MenuAction::Cancel => return None,
            MenuAction::Withdraw => ClientRequest::Withdraw(id),
            MenuAction::Settle(finding) => ClientRequest::Settle(id, finding),
        };
        Some(self.send_answer(client_request))
    }

    /// Returns the command that sends an answer for the open request, and blocks further answers
    /// until the response arrives.
    pub(super) fn send_answer(&mut self, client_request: ClientRequest) -> Command {
        self.modal = None;
        self.show_pane(true);
        if let Some(request) = &mut self.open_request {
            request.phase = Phase::Sending;
            request.answered_challenge_id = match &client_request {
                ClientRequest::Acknowledge(_, reply, _) => Some(reply.acknowledgment_id),
                _ => None,
            };
            request.fact_changes.clear();
            request.drop_challenge();
        }
        to_command(client_request)
    }
}
