//! The console's state.

use std::collections::BTreeMap;
use std::time::Duration;

use super::document::LayoutOptions;
use super::field::Field;
use super::form::Form;
use super::keys::{self, Scope};
use super::list_state::ListState;
use super::open_request::OpenRequest;
use super::summary_tab::SummaryTab;
use super::{Bidi, Key, Menu, RenderResult, Scene, Settings};
use crate::gateway::{Detail, Error, Identity, List, OperationView, Resource, Row, StepKind};
use crate::kernel::{ConfirmationMethod, ManualResolution, RequestId, Timestamp};
use crate::text::{CellOrder, View};

/// The console's state. `update` changes it and `view` draws it.
#[derive(Debug)]
pub struct State {
    pub(super) settings: Settings,
    pub(super) has_started: bool,
    pub(super) now: Timestamp,
    pub(super) width: usize,
    /// The zone in which times are shown. It is UTC until the driver sets another.
    pub(super) time_zone: jiff::tz::TimeZone,
    pub(super) height: usize,
    /// How the open request is laid out. Its `width` is the content width, not the terminal's.
    pub(super) layout_options: LayoutOptions,
    pub(super) scene: Scene,
    pub(super) role: Option<String>,
    pub(super) identity: Option<Identity>,
    pub(super) queue: ListState,
    pub(super) history: ListState,
    /// Whether the active list is the history rather than the queue.
    pub(super) is_history_active: bool,
    /// The requests marked for a bulk decline, with their resource ids.
    pub(super) marked: BTreeMap<RequestId, String>,
    pub(super) open_request: Option<OpenRequest>,
    /// The most recently opened request. The Evidence tab shows it if no row is selected.
    pub(super) last_opened_id: Option<RequestId>,
    /// While the Evidence tab is shown, the screen to return to.
    pub(super) evidence_return_screen: Option<Screen>,
    /// `Some` while the Summary tab is active.
    pub(super) summary_tab: Option<Box<SummaryTab>>,
    pub(super) modal: Option<Modal>,
    /// When the modal was first displayed.
    pub(super) modal_shown_at: Option<Timestamp>,
    /// The timestamp and the duration of the last [`Event::Stalled`](super::Event::Stalled).
    pub(super) last_stall: Option<(Timestamp, Duration)>,
    /// The first visible row of a scrolling page, or the selected index of a menu.
    pub(super) scroll_index: usize,
    pub(super) notice: Option<Notice>,
    pub(super) queue_summary: Option<QueueSummary>,
    pub(super) outage: Option<Outage>,
    /// The reason for a decline, kept until the gateway accepts it so that a failed call does not
    /// lose it.
    pub(super) unsent_reason: String,
    /// How many requests the latest bulk decline has declined so far.
    pub(super) declined_count: usize,
    pub(super) last_query_id: u64,
    pub(super) last_frame: RenderResult,
}

/// The screen or modal that has the keyboard focus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screen {
    /// The list of waiting requests.
    Queue,
    /// The list of all of the user's requests.
    History,
    /// One request's receipts.
    Evidence,
    /// An auditor's figures and charts.
    Summary,
    /// One request's content.
    Review,
    /// One request's result, decisions and timeline.
    Outcome,
    /// The acknowledgment prompt, which asks for the code or only for Enter.
    Code,
    /// The input for a decline's reason.
    Decline,
    /// The input for a list's filter.
    Filter,
    /// The form for an edit or a new request.
    Form,
    /// A resource with its recent notes.
    Resource,
    /// The input for a search in a request's content.
    Search,
    /// A menu of the console or of the embedding application.
    Menu,
    /// The key bindings.
    Help,
}

#[derive(Debug)]
pub(super) enum Modal {
    Code(CodeInput),
    Decline {
        targets: BTreeMap<RequestId, String>,
        reason: Field,
    },
    Filter(Field),
    Form(Box<Form>),
    Resource(RequestId, Option<Result<Resource, Error>>),
    /// The search query, and the scroll offset at which the search began.
    Search {
        field: Field,
        start_offset: usize,
    },
    Menu(Menu, Vec<MenuAction>),
    Help,
}

/// The input typed at the code prompt.
#[derive(Debug, Default)]
pub(super) struct CodeInput {
    /// The digits typed so far.
    pub digits: Vec<TypedDigit>,
    /// Whether a digit was discarded because it arrived before the user could have read the prompt.
    pub has_early_digit: bool,
}

/// One digit of a [`CodeInput`].
#[derive(Debug)]
pub(super) struct TypedDigit {
    /// The digit's value as an ASCII character.
    pub ascii: char,
    /// Whether it was typed in ASCII, and not in another script.
    pub was_ascii: bool,
    pub typed_at: Timestamp,
}

/// The action that a built-in menu item runs.
#[derive(Clone, Copy, Debug)]
pub(super) enum MenuAction {
    Cancel,
    Withdraw,
    Settle(Option<ManualResolution>),
}

/// A status message that is shown until the next key press.
#[derive(Debug)]
pub(super) struct Notice {
    pub text: String,
    pub is_error: bool,
}

/// The queue's counts, taken from the latest page of either list.
#[derive(Debug)]
pub(super) struct QueueSummary {
    /// The user's teams, and the people whom they cover.
    pub acts_for: Vec<String>,
    /// When to query again although nothing has been committed.
    pub refresh_at: Option<Timestamp>,
    pub queued_count: usize,
    pub answerable_count: usize,
    pub latest_ids: Vec<RequestId>,
    pub config_error: Option<String>,
    pub disabled_tools: Vec<Option<String>>,
}

/// A failure to read from the gateway. The screen may be out of date, so answers are blocked.
#[derive(Debug)]
pub(super) struct Outage {
    pub cause: Error,
    /// When to retry, or `None` while a retry is in flight.
    pub retry_at: Option<Timestamp>,
}

impl Outage {
    /// Describes the cause. The standard `Disconnected` message is replaced, because its advice
    /// about writes does not apply to a failed read.
    pub fn describe_cause(&self) -> String {
        match &self.cause {
            Error::Disconnected(cause) => format!("No answer from the server: {cause}."),
            other => other.to_string(),
        }
    }
}

impl State {
    /// Creates the initial state, before the first `Resize` and `Start` events.
    pub(crate) fn new(settings: Settings) -> Self {
        let order =
            if settings.bidi == Bidi::Visual { CellOrder::Visual } else { CellOrder::Stored };
        Self {
            settings,
            has_started: false,
            now: Timestamp::default(),
            width: 0,
            time_zone: jiff::tz::TimeZone::UTC,
            height: 0,
            layout_options: LayoutOptions { width: 0, height: 0, view: View::Readable, order },
            scene: Scene::default(),
            role: None,
            identity: None,
            queue: ListState::new(List::default()),
            history: ListState::new(List::History),
            is_history_active: false,
            marked: BTreeMap::new(),
            open_request: None,
            last_opened_id: None,
            evidence_return_screen: None,
            summary_tab: None,
            modal: None,
            modal_shown_at: None,
            last_stall: None,
            scroll_index: 0,
            notice: None,
            queue_summary: None,
            outage: None,
            unsent_reason: String::new(),
            declined_count: 0,
            last_query_id: 0,
            last_frame: RenderResult::default(),
        }
    }

    /// Returns the screen or modal that has the keyboard focus.
    pub fn screen(&self) -> Screen {
        match &self.modal {
            _ if self.scene.menu.is_some() => Screen::Menu,
            Some(Modal::Code(_)) => Screen::Code,
            Some(Modal::Decline { .. }) => Screen::Decline,
            Some(Modal::Filter(_)) => Screen::Filter,
            Some(Modal::Form(_)) => Screen::Form,
            Some(Modal::Resource(..)) => Screen::Resource,
            Some(Modal::Search { .. }) => Screen::Search,
            Some(Modal::Menu(..)) => Screen::Menu,
            Some(Modal::Help) => Screen::Help,
            None => self.main_screen(),
        }
    }

    /// Returns the open request's detail, once it has loaded.
    pub fn detail(&self) -> Option<&Detail> {
        self.open_request.as_ref()?.detail.as_deref()
    }

    /// Returns the open request's row, or the selected row if no request is open.
    pub(crate) fn current_row(&self) -> Option<&Row> {
        match self.open_request {
            Some(_) => self.detail().map(|detail| &detail.row),
            None if self.summary_tab.is_some() => None,
            None => self.active_list().selected_row(),
        }
    }

    pub(super) fn is_auditor(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.is_auditor)
    }

    /// Returns the acknowledgment code while the code prompt is shown.
    pub fn code(&self) -> Option<&str> {
        let challenge = self.open_request.as_ref()?.challenge.as_ref()?;
        (self.screen() == Screen::Code && self.confirmation() == ConfirmationMethod::Code)
            .then_some(&challenge.code)
    }

    /// How the open request is confirmed. The console can only make the gateway's method stricter.
    pub(super) fn confirmation(&self) -> ConfirmationMethod {
        // If Enter also opened the prompt, a held Enter would acknowledge.
        let is_enter_bound = self.settings.keys.find_action(keys::REQUEST, Key::Enter).is_some();
        match &self.open_request {
            Some(OpenRequest { challenge: Some(challenge), document: Some(document), .. })
                if document.warning_count == 0
                    && !document.is_patch_unavailable
                    && !is_enter_bound =>
            {
                challenge.confirmation
            }
            _ => ConfirmationMethod::Code,
        }
    }

    /// Returns the id of the request that replaced the open one.
    pub(super) fn replacement_id(&self) -> Option<RequestId> {
        self.detail()?.timeline.iter().rev().find_map(|step| match step.kind {
            StepKind::Replaced { replacement, .. } => Some(replacement),
            _ => None,
        })
    }

    /// Returns the window title, which includes the number of requests that the user can answer.
    pub fn title(&self) -> String {
        match self.queue_summary.as_ref().map_or(0, |summary| summary.answerable_count) {
            0 => "Countersign".into(),
            count => format!("({count}) Countersign"),
        }
    }

    /// Whether a response in flight determines the effect of the next key. The terminal loop
    /// buffers keys meanwhile, so that the result does not depend on typing speed.
    pub(super) fn is_loading(&self) -> bool {
        match (self.screen(), &self.open_request) {
            _ if self.outage.is_some() => false,
            (Screen::Queue | Screen::History, _) => {
                self.active_list().is_loading(self.last_frame.viewport_height)
            }
            (Screen::Review | Screen::Evidence, Some(request)) => request.is_loading(),
            _ => false,
        }
    }

    /// Returns the screen beneath any modal.
    pub(super) fn main_screen(&self) -> Screen {
        match &self.open_request {
            _ if self.evidence_return_screen.is_some() => Screen::Evidence,
            Some(request) if request.shows_outcome => Screen::Outcome,
            Some(_) => Screen::Review,
            None if self.summary_tab.is_some() => Screen::Summary,
            None if self.is_history_active => Screen::History,
            None => Screen::Queue,
        }
    }

    pub(super) fn active_list(&self) -> &ListState {
        if self.is_history_active { &self.history } else { &self.queue }
    }

    pub(super) fn active_list_mut(&mut self) -> &mut ListState {
        if self.is_history_active { &mut self.history } else { &mut self.queue }
    }

    pub(super) fn menu(&self) -> Option<&Menu> {
        match &self.modal {
            Some(Modal::Menu(menu, _)) => self.scene.menu.as_ref().or(Some(menu)),
            _ => self.scene.menu.as_ref(),
        }
    }

    /// Returns the write operations, which the new-request form offers.
    pub(super) fn write_operations(&self) -> impl Iterator<Item = &OperationView> {
        self.identity
            .iter()
            .flat_map(|identity| &identity.operations)
            // The console cannot execute an operation that it has claimed.
            .filter(|operation| operation.executor.is_none())
            .filter(|operation| operation.writes)
    }

    /// Returns the request after (`delta` = 1) or before (-1) the open one. If the open request has
    /// left the list, the selection is already on its successor.
    pub(super) fn find_adjacent_request(&self, delta: isize) -> Option<RequestId> {
        let list = self.active_list();
        let index = match list.index_of(self.open_request.as_ref()?.id) {
            Some(index) => index.checked_add_signed(delta)?,
            None => list.selected_index()?.checked_add_signed(delta.min(0))?,
        };
        let remaining_rows = list.rows().get(index..)?;
        // From the outcome screen, skip requests that the user cannot acknowledge.
        let should_skip =
            delta > 0 && !self.is_history_active && self.main_screen() == Screen::Outcome;
        let answerable =
            remaining_rows.iter().find(|row| should_skip && row.permissions.acknowledge);
        answerable.or(remaining_rows.first()).map(|row| row.request_id)
    }

    /// Whether the embedding application handles `key` instead of the console.
    pub(super) fn is_scene_key(&self, key: Key) -> bool {
        self.screen().scope() != keys::TEXT
            && self.scene.keys.iter().any(|(scene_key, _)| *scene_key == key)
    }

    pub(super) fn show_modal(&mut self, modal: Modal) {
        (self.modal, self.modal_shown_at, self.scroll_index) = (Some(modal), None, 0);
    }

    pub(super) fn show_notice(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), is_error: false });
    }

    pub(super) fn show_error(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), is_error: true });
    }
}

impl Screen {
    pub(super) fn scope(self) -> Scope {
        match self {
            Self::Queue | Self::History => keys::LIST,
            Self::Summary => keys::SUMMARY,
            Self::Evidence | Self::Review | Self::Outcome => keys::REQUEST,
            Self::Decline | Self::Filter | Self::Search | Self::Form => keys::TEXT,
            Self::Code | Self::Resource | Self::Menu | Self::Help => keys::PAGE,
        }
    }
}

/// Returns the next time at which a displayed time changes or a query is due.
pub(crate) fn next_deadline(state: &State) -> Option<Timestamp> {
    let reviewed_request =
        state.open_request.as_ref().filter(|_| state.main_screen() == Screen::Review);
    let query_due_at = match &state.outage {
        Some(outage) => outage.retry_at,
        None => {
            let refresh_at = state.queue_summary.as_ref().and_then(|summary| summary.refresh_at);
            reviewed_request
                .and_then(OpenRequest::challenge_due_at)
                .into_iter()
                .chain(refresh_at)
                .min()
        }
    };
    query_due_at.into_iter().chain(state.last_frame.redraw_at).min()
}
