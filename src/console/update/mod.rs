//! The console's state transitions.

mod actions;
mod content;
mod hints;
mod prompt;
mod responses;
mod text_input;

use super::command::{Call, ClientRequest};
use super::document::LayoutOptions;
use super::keys::{Action, REQUEST, TEXT};
use super::state::{Modal, Screen, State};
use super::{Bidi, Command, Event, Input, Key, Mouse, RenderResult, Scene};
use crate::kernel::{ConfirmationMethod, Timestamp};
use crate::text::CellOrder;

/// A key that arrives within this time of a prompt being displayed is type-ahead, not a reply.
const TYPE_AHEAD_GUARD_MILLIS: i64 = 150;

/// The number of rows that one wheel step scrolls.
const WHEEL_SCROLL_ROWS: isize = 3;

/// Applies `input` to `state`, and returns the commands that the driver must perform.
pub(crate) fn update(state: &mut State, input: Input) -> Vec<Command> {
    state.now = input.at;
    let mut commands = Vec::new();
    match input.event {
        Event::Start { role } => commands.push(state.restart(role)),
        Event::Key(key) => commands = state.handle_key(key),
        Event::Stalled(duration) => state.last_stall = Some((input.at, duration)),
        Event::Paste(text) => state.handle_paste(&text),
        Event::Mouse(mouse) => state.handle_mouse(mouse),
        Event::Resize(width, height) => {
            (state.width, state.height) = (width.into(), height.into());
            state.active_list_mut().invalidate();
        }
        Event::Tick => {}
        Event::TimeZone(time_zone) => state.time_zone = time_zone,
        Event::Changed => state.invalidate_all(),
        Event::Response(response) => commands.extend(state.handle_response(*response.0)),
        Event::Drawn(drawn) => state.record_frame(drawn),
        Event::Edited(result) => state.handle_editor_result(result),
        Event::ReorderingOff if state.settings.bidi == Bidi::Stored => {}
        Event::ReorderingOff => state
            .set_layout_options(LayoutOptions { order: CellOrder::Visual, ..state.layout_options }),
        Event::Error(text) => state.show_error(text),
        Event::Scene(scene) => state.set_scene(scene),
        Event::Open(id) => state.show_request(id),
    }
    // The content width depends on both the terminal and the open document.
    let width = state.request_geometry().content_width;
    state.set_layout_options(LayoutOptions { width, ..state.layout_options });
    if state.has_started {
        commands.extend(state.collect_due_queries());
    }
    commands
}

fn to_command(request: ClientRequest) -> Command {
    Command::Call(Call(request))
}

impl State {
    fn restart(&mut self, role: Option<String>) -> Command {
        let (scene, fresh) = (std::mem::take(&mut self.scene), Self::new(self.settings.clone()));
        *self = Self {
            has_started: true,
            role,
            scene,
            now: self.now,
            width: self.width,
            time_zone: self.time_zone.clone(),
            height: self.height,
            layout_options: self.layout_options,
            ..fresh
        };
        to_command(ClientRequest::Identity)
    }

    fn set_scene(&mut self, scene: Scene) {
        if scene.menu.is_some() != self.scene.menu.is_some() {
            self.scroll_index = 0;
        }
        self.scene = scene;
    }

    fn invalidate_all(&mut self) {
        self.queue.invalidate();
        self.history.invalidate();
        if let Some(request) = &mut self.open_request {
            request.needs_refresh = true;
        }
    }

    fn set_layout_options(&mut self, options: LayoutOptions) {
        let options = LayoutOptions { height: self.height, ..options };
        if let Some(request) = self.open_request.as_mut().filter(|_| options != self.layout_options)
        {
            request.update_layout(options);
        }
        self.layout_options = options;
    }

    /// Returns queries for the displayed data that is out of date. During an outage, only the list
    /// is queried.
    fn collect_due_queries(&mut self) -> impl Iterator<Item = Command> + use<> {
        let (height, now) = (self.height, self.now);
        let is_reviewing = self.main_screen() == Screen::Review;
        if self
            .outage
            .as_mut()
            .and_then(|outage| outage.retry_at.take_if(|due| *due <= now))
            .is_some()
        {
            self.invalidate_all();
        }
        if let Some(summary) = &mut self.queue_summary
            && summary.refresh_at.take_if(|due| *due <= now).is_some()
        {
            self.invalidate_all();
        }
        self.last_query_id += 1;
        let request = self.open_request.as_mut().filter(|_| self.outage.is_none());
        let detail =
            request.and_then(|request| request.next_query(is_reviewing, self.last_query_id, now));
        let mut listing = self.active_list_mut().next_query(height);
        if let Some(listing) = listing.as_mut().filter(|listing| !listing.filter.is_empty()) {
            listing.time_zone = self.time_zone.iana_name().map(str::to_owned);
            listing.utc_offset = Some(now.to_zoned(&self.time_zone).offset().seconds());
        }
        let query_id = self.last_query_id;
        let report = self.summary_tab.as_mut().and_then(|tab| tab.take_due_query(query_id));
        let report = report.map(|query| ClientRequest::ReportPage(query_id, query));
        detail.into_iter().chain(listing.map(ClientRequest::List)).chain(report).map(to_command)
    }

    /// Records what a frame displayed: marks its content as read, and starts or resets the
    /// type-ahead guard.
    fn record_frame(&mut self, drawn: RenderResult) {
        if let (Some(request), Some((id, revision, rows))) =
            (&mut self.open_request, &drawn.content)
            && let Some(document) = &mut request.document
            && (request.id, document.revision) == (*id, *revision)
        {
            document.mark_read(rows);
        }
        if drawn.screen == Some(self.screen()) {
            self.modal_shown_at.get_or_insert(self.now);
        } else {
            self.modal_shown_at = None;
        }
        if let Some((_, first_index)) = drawn.list_origin
            && let Some(index) = self.active_list().selected_index()
        {
            self.active_list_mut().viewport_row = index.saturating_sub(first_index);
        }
        self.last_frame = drawn;
    }

    /// Whether the modal has been displayed for at least `TYPE_AHEAD_GUARD_MILLIS`.
    fn is_type_ahead_guard_over(&self) -> bool {
        self.was_type_ahead_guard_over_at(self.now)
    }

    fn was_type_ahead_guard_over_at(&self, time: Timestamp) -> bool {
        self.modal_shown_at
            .is_some_and(|shown_at| time.0.saturating_sub(shown_at.0) >= TYPE_AHEAD_GUARD_MILLIS)
    }

    fn handle_key(&mut self, key: Key) -> Vec<Command> {
        if key == Key::Ctrl('c') {
            return vec![Command::Quit];
        }
        let screen = self.screen();
        // Outside text fields, a digit of any script also has the binding of its ASCII digit.
        let digit = key.to_ascii_digit().filter(|_| screen.scope() != TEXT);
        let find_action = |key| self.settings.keys.find_action(screen.scope(), key);
        let action = find_action(key).or_else(|| find_action(Key::Char(digit?)));
        let action = self.find_search_action(key).or(action);
        let action = action.filter(|action| self.is_offered(*action));
        // Keep an error visible while a held Enter key repeats.
        if key != Key::Enter || action.is_some() {
            self.notice = None;
        }
        if let Some(Modal::Form(form)) = &mut self.modal {
            form.is_confirming_discard &= action == Some(Action::Back);
        }
        let expects_code = self.open_request.as_mut().is_some_and(|request| {
            request.is_prompt_pending = false;
            request.expects_code && request.challenge.is_some()
        }) && self.confirmation() == ConfirmationMethod::Code;
        match (screen, key, action) {
            (Screen::Code, _, _)
                if self.confirmation() == ConfirmationMethod::Key
                    && (action.is_none() || key == Key::Enter) =>
            {
                self.handle_key_prompt_input(key).into_iter().collect()
            }
            (Screen::Code, _, _)
                if digit.is_some() || matches!(key, Key::Backspace | Key::Enter) =>
            {
                self.handle_code_key(key).into_iter().collect()
            }
            (Screen::Menu, Key::Enter, _) => self.activate_menu_item().into_iter().collect(),
            // Digits meant as a code must not switch tabs, where the following Enter would open a
            // request.
            (Screen::Review, _, _) if digit.is_some() && expects_code => {
                let key_label = self.settings.keys.label(Action::Acknowledge);
                self.show_notice(format!(
                    "A code counts only at its prompt, which {key_label} brings up."
                ));
                Vec::new()
            }
            (_, _, Some(action)) => self.perform_action(action).into_iter().collect(),
            _ if screen.scope() == TEXT => self.handle_text_key(key),
            (_, Key::Enter, None)
                if screen.scope() == REQUEST
                    && let Some(id) = self.replacement_id() =>
            {
                self.show_request(id);
                Vec::new()
            }
            _ => {
                self.show_unbound_key_hint(key);
                Vec::new()
            }
        }
    }

    fn handle_mouse(&mut self, mouse: Mouse) {
        match mouse {
            _ if self.screen().scope() == TEXT => {}
            Mouse::WheelUp => self.scroll_by(-WHEEL_SCROLL_ROWS),
            Mouse::WheelDown => self.scroll_by(WHEEL_SCROLL_ROWS),
            Mouse::Click(x, y) if matches!(self.screen(), Screen::Review | Screen::Outcome) => {
                let open_id = self.open_request.as_ref().map(|request| request.id);
                let clicked_id = self.last_frame.find_queue_entry(x, y);
                if let Some(id) = clicked_id.filter(|id| Some(*id) != open_id) {
                    self.notice = None;
                    self.show_request(id);
                }
            }
            Mouse::Click(_, y) => {
                let Some((first_screen_row, first_index)) =
                    self.last_frame.list_origin.filter(|_| self.menu().is_none())
                else {
                    return;
                };
                let height = self.last_frame.viewport_height;
                let viewport_row = usize::from(y)
                    .checked_sub(first_screen_row)
                    .filter(|viewport_row| *viewport_row < height);
                if let Some(row) = viewport_row.and_then(|viewport_row| {
                    self.active_list().rows().get(first_index + viewport_row)
                }) {
                    let id = row.request_id;
                    self.active_list_mut().select(id, height);
                }
            }
        }
    }
}
