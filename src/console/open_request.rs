//! The state of the open request, and the scheduling of queries for its detail and challenge.

use super::command::ClientRequest;
use super::document::{Document, LayoutOptions, Source};
use crate::gateway::{Detail, Facts, Prompt};
use crate::kernel::{AcknowledgmentId, Change, RequestId, StaleAnswer, Status, Timestamp};

/// The delay before retrying a failed query.
pub(super) const RETRY_SECONDS: i64 = 3;

#[derive(Debug)]
pub(super) struct OpenRequest {
    pub id: RequestId,
    pub detail: Option<Box<Detail>>,
    pub document: Option<Document>,
    /// How the resource's text has changed, laid out for the outcome screen.
    pub resource_changes: Option<Document>,
    pub challenge: Option<Prompt>,
    /// Whether the outcome screen is shown instead of the content.
    pub shows_outcome: bool,
    pub phase: Phase,
    /// The document offset of the first visible row.
    pub scroll_offset: usize,
    /// The index of the warning that the user last jumped to.
    pub warning_index: Option<usize>,
    /// The index of the change that the user last jumped to.
    pub change_index: Option<usize>,
    /// The id of the challenge that this console last answered.
    pub answered_challenge_id: Option<AcknowledgmentId>,
    /// The user pressed the acknowledge key before the challenge arrived, and no key since.
    pub is_prompt_pending: bool,
    /// The user has requested the code prompt, so digit keys may be meant as a code.
    pub expects_code: bool,
    /// The fact changes found when the challenge was last renewed.
    pub fact_changes: Vec<Change>,
    /// Whether someone else resolved the request while it was open here.
    pub is_resolved_elsewhere: bool,
    pub needs_refresh: bool,
    /// The detail query in flight.
    pub pending_query: Option<DetailQuery>,
    challenge_not_before: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DetailQuery {
    /// Matches a response to its query, so that responses to superseded queries are ignored.
    pub query_id: u64,
    pub needs_challenge: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Reading,
    /// An answer has been sent, and its response has not arrived.
    Sending,
    /// The response has arrived, and the detail has not yet been reloaded.
    Confirming,
}

impl OpenRequest {
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            detail: None,
            document: None,
            resource_changes: None,
            challenge: None,
            shows_outcome: false,
            phase: Phase::Reading,
            scroll_offset: 0,
            warning_index: None,
            change_index: None,
            answered_challenge_id: None,
            is_prompt_pending: false,
            expects_code: false,
            fact_changes: Vec::new(),
            is_resolved_elsewhere: false,
            needs_refresh: true,
            pending_query: None,
            challenge_not_before: Timestamp(i64::MIN),
        }
    }

    /// Returns the name and value of the editable text argument.
    pub fn editable_text(&self) -> Option<(&str, &str)> {
        let detail = self.detail.as_ref()?;
        let name = detail.operation.as_ref()?.text_argument.as_deref()?;
        Some((name, detail.content.as_ref()?.string(name)))
    }

    /// Returns why this console's last answer went stale, if it did. This is read from the
    /// request's detail, because the response to the answer can be lost with the connection.
    pub fn stale_answer(&self) -> Option<&StaleAnswer> {
        let detail = self.detail.as_ref().filter(|detail| !detail.row.status.has_run())?;
        detail
            .stale
            .as_ref()
            .filter(|stale| Some(stale.acknowledgment_id) == self.answered_challenge_id)
    }

    /// Whether the query in flight must complete before the review can be used.
    pub fn is_loading(&self) -> bool {
        let is_needed = |query: DetailQuery| {
            self.detail.is_none() || (query.needs_challenge && self.challenge.is_none())
        };
        self.pending_query.is_some_and(is_needed)
    }

    /// Returns when to request the next challenge, or `None` if none is needed or a query is in
    /// flight.
    pub fn challenge_due_at(&self) -> Option<Timestamp> {
        let is_answerable =
            self.detail.as_ref().is_none_or(|detail| detail.row.permissions.acknowledge);
        let expires = self.challenge.as_ref().map_or(Timestamp(i64::MIN), |prompt| prompt.expires);
        (is_answerable && self.phase == Phase::Reading && self.pending_query.is_none())
            .then_some(expires.max(self.challenge_not_before))
    }

    pub fn drop_challenge(&mut self) {
        (self.challenge, self.challenge_not_before) = (None, Timestamp(i64::MIN));
    }

    /// Returns the next detail query, if one is due. A change notification alone never renews the
    /// challenge, because that would bind the answer to facts that the user has not read.
    pub fn next_query(
        &mut self,
        is_reviewing: bool,
        query_id: u64,
        now: Timestamp,
    ) -> Option<ClientRequest> {
        let needs_challenge = is_reviewing && self.challenge_due_at().is_some_and(|due| due <= now);
        if self.pending_query.is_some() || !(needs_challenge || self.needs_refresh) {
            return None;
        }
        if needs_challenge {
            self.challenge_not_before = now.plus_seconds(RETRY_SECONDS);
        }
        let query = DetailQuery { query_id, needs_challenge };
        (self.pending_query, self.needs_refresh) = (Some(query), false);
        Some(ClientRequest::Detail(self.id, query))
    }

    /// Handles the response to an answer: discards the query in flight, which is now outdated, and
    /// schedules a reload.
    pub fn handle_answer_response(&mut self) {
        (self.phase, self.pending_query, self.needs_refresh) = (Phase::Confirming, None, true);
        self.drop_challenge();
    }

    pub fn apply_detail(
        &mut self,
        mut detail: Box<Detail>,
        options: LayoutOptions,
        now: Timestamp,
    ) {
        let old = self.detail.take();
        let is_open = detail.row.status.is_open();
        // Someone else's acknowledgment first appears as `Running`, before any final status.
        let was_pending = old.as_ref().is_some_and(|old| old.row.status == Status::Pending);
        let is_resolved_by_person = matches!(
            detail.row.status,
            Status::Running
                | Status::Granted
                | Status::Executed
                | Status::Errored
                | Status::Declined
                | Status::Withdrawn
                | Status::Replaced
        );
        self.is_resolved_elsewhere |=
            was_pending && is_resolved_by_person && self.phase == Phase::Reading;
        self.is_resolved_elsewhere &=
            !matches!(detail.row.status, Status::Pending | Status::Deferred);
        if !is_open && old.as_ref().is_none_or(|old| old.row.status.is_open()) {
            self.shows_outcome = true;
        }
        if self.phase == Phase::Confirming {
            self.phase = Phase::Reading;
        }
        if let Some(old) = &old {
            self.merge_previous_detail(old, &mut detail);
        }
        let is_same_source =
            old.is_some_and(|old| Source::from_detail(&old) == Source::from_detail(&detail));
        if let Some(challenge) = detail.challenge.take() {
            self.challenge = Some(challenge);
            // Prevents a tight renewal loop if the local clock is ahead of the gateway's.
            self.challenge_not_before = now.plus_seconds(1);
        } else if !detail.row.permissions.acknowledge {
            self.drop_challenge();
        }
        self.detail = Some(detail);
        if !is_same_source {
            self.rebuild_document(options);
        }
    }

    /// Copies data from the previous detail into `new`. While a challenge is valid, the screen
    /// keeps showing the facts and the text that it was issued for.
    fn merge_previous_detail(&mut self, old: &Detail, new: &mut Detail) {
        new.context = new.context.take().or_else(|| old.context.clone());
        if self.challenge.is_none() || !new.row.permissions.acknowledge {
            return;
        }
        if new.challenge.is_none() {
            (new.facts, new.hints) = (old.facts.clone(), old.hints.clone());
            new.changed_since_proposed.clone_from(&old.changed_since_proposed);
            new.texts.clone_from(&old.texts);
        } else if let (Some(old), Some(new)) = (&old.facts, &new.facts)
            && old != new
        {
            self.fact_changes = diff_facts(old, new);
        }
    }

    /// Builds the documents again, with every row unread.
    fn rebuild_document(&mut self, options: LayoutOptions) {
        let source = self.detail.as_deref().and_then(Source::from_detail);
        let build_index =
            self.document.as_ref().map_or(0, |document| document.revision.build_index + 1);
        self.document = source.map(|source| Document::new(source, options, build_index));
        self.resource_changes =
            source.zip(self.document.as_ref()).and_then(|(source, document)| {
                Document::from_resource_changes(
                    source,
                    document.digest,
                    to_outcome_options(options),
                )
            });
        self.shows_outcome |= self.document.is_none();
        (self.scroll_offset, self.warning_index, self.change_index) = (0, None, None);
    }

    pub fn update_layout(&mut self, options: LayoutOptions) {
        if let Some(document) = &mut self.document {
            document.update_layout(options);
        }
        if let Some(document) = &mut self.resource_changes {
            document.update_layout(to_outcome_options(options));
        }
    }
}

/// Returns the layout of a diff inside the outcome screen's frame.
fn to_outcome_options(options: LayoutOptions) -> LayoutOptions {
    const FRAME_WIDTH: usize = 4;
    LayoutOptions { width: options.width.saturating_sub(FRAME_WIDTH), ..options }
}

fn diff_facts(old: &Facts, new: &Facts) -> Vec<Change> {
    let version = |facts: &Facts| Some(facts.version.clone());
    let versions = Change { name: "version".into(), old: version(old), new: version(new) };
    let facts = new.values.iter().map(|(name, value)| {
        let old_value = old.values.iter().find(|(other, _)| other == name);
        Change {
            name: name.clone(),
            old: old_value.and_then(|(_, old_value)| old_value.clone()),
            new: value.clone(),
        }
    });
    [versions].into_iter().chain(facts).filter(|change| change.old != change.new).collect()
}
