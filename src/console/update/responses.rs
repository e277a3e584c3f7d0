//! The handlers for client responses. A response never opens a request that the user did not ask
//! for.

use super::to_command;
use crate::console::Command;
use crate::console::command::{ClientRequest, ClientResponse};
use crate::console::document::format_count;
use crate::console::keys::Action;
use crate::console::open_request::{OpenRequest, Phase, RETRY_SECONDS};
use crate::console::state::{CodeInput, Modal, Outage, QueueSummary, Screen, State};
use crate::gateway::{AcknowledgmentStatus, Answered, Detail, Error, List, Listing, Page};
use crate::kernel::{
    AcknowledgmentError, ConfirmationMethod, ExternalReason, Outcome, RequestId, Status,
};

fn describe_unsent_answer(confirmation: ConfirmationMethod) -> &'static str {
    match confirmation {
        ConfirmationMethod::Code => "Your code was not sent.",
        ConfirmationMethod::Key => "Nothing was sent.",
    }
}

impl State {
    pub(super) fn handle_response(&mut self, response: ClientResponse) -> Vec<Command> {
        match response {
            // Ignore an error here: the list query sent at the same time reports the outage.
            ClientResponse::Identity(result) => {
                let is_at_start = self.identity.is_none() && self.screen() == Screen::Queue;
                self.identity = result.ok().or(self.identity.take());
                // An auditor's queue has only their own requests.
                self.is_history_active |= is_at_start && self.is_auditor();
            }
            ClientResponse::ReportPage(query_id, result) => {
                if let Some(tab) = &mut self.summary_tab {
                    tab.apply_page(query_id, result);
                }
            }
            ClientResponse::Page(listing, result) => return self.handle_page(&listing, result),
            ClientResponse::Detail(query_id, result) => self.handle_detail(query_id, result),
            ClientResponse::Resource(id, result) => {
                if let Some(Modal::Resource(expected_id, slot)) = &mut self.modal
                    && *expected_id == id
                {
                    *slot = Some(result);
                }
            }
            ClientResponse::Answered(id, result) => self.handle_answered(id, result),
            ClientResponse::Closed(id, result) => self.handle_closed(id, result),
            ClientResponse::Submitted(result) => self.handle_submitted(result),
        }
        Vec::new()
    }

    fn ok_or_show_error<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        // The standard messages for these errors tell an API caller to resubmit, which is wrong
        // advice for a reviewer.
        let advice = "What you sent may have counted, once: see the request's timeline.";
        let format_error = |error| match error {
            Error::Stopped => format!("The gateway stopped before it replied. {advice}"),
            Error::Store(cause) => format!("The governance store failed: {cause}. {advice}"),
            other => other.to_string(),
        };
        result.map_err(|error| self.show_error(format_error(error))).ok()
    }

    fn handle_page(&mut self, listing: &Listing, result: Result<Page, Error>) -> Vec<Command> {
        let mut commands = Vec::new();
        let page = result.map_err(|cause| self.enter_outage(cause)).ok();
        if let Some(page) = &page {
            if self.outage.take().is_some() {
                self.invalidate_all();
                self.show_notice("The gateway is back, and the screen is up to date.");
                commands.push(to_command(ClientRequest::Identity));
            }
            let arrived = self.update_queue_summary(page);
            commands.extend((!arrived.is_empty()).then_some(Command::Arrived(arrived)));
        }
        let list = if listing.list == List::History { &mut self.history } else { &mut self.queue };
        list.apply_page(listing, page);
        commands
    }

    /// Enters the outage state, which blocks answers until a list query succeeds. Text in a form is
    /// kept.
    fn enter_outage(&mut self, cause: Error) {
        // Remove requests from the screen if the user has lost access.
        if matches!(cause, Error::UnknownCaller | Error::NotAPerson) {
            self.close_request_keeping_form();
            self.summary_tab = None;
            (self.queue.page, self.history.page, self.queue_summary) = (None, None, None);
        }
        if self.modal.take_if(|modal| matches!(modal, Modal::Code(_))).is_some() {
            let unsent = describe_unsent_answer(self.confirmation());
            self.show_error(format!("The connection was lost before you answered. {unsent}"));
        }
        if let Some(request) = &mut self.open_request {
            request.is_prompt_pending = false;
        }
        self.outage = Some(Outage { cause, retry_at: Some(self.now.plus_seconds(RETRY_SECONDS)) });
    }

    fn close_request_keeping_form(&mut self) {
        let form = self.modal.take_if(|modal| matches!(modal, Modal::Form(_)));
        self.close_request();
        self.modal = form;
    }

    /// Updates the queue summary from `page`, and returns the ids of new requests other than the
    /// open one.
    fn update_queue_summary(&mut self, page: &Page) -> Vec<RequestId> {
        let Page { queued, answerable, .. } = *page;
        let (latest_ids, config_error) = (page.latest.clone(), page.config_error.clone());
        let Some(previous) = self.queue_summary.replace(QueueSummary {
            acts_for: page.acts_for.clone(),
            // The lower bound prevents a tight loop if the local clock is ahead of the gateway's.
            refresh_at: page.refresh_at.map(|due| due.max(self.now.plus_seconds(1))),
            queued_count: queued,
            answerable_count: answerable,
            latest_ids,
            config_error,
            disabled_tools: page.disabled_tools.clone(),
        }) else {
            return Vec::new();
        };
        let open_id = self.open_request.as_ref().map(|request| request.id);
        let new = page.latest.iter().copied().take_while(|id| !previous.latest_ids.contains(id));
        new.filter(|id| Some(*id) != open_id).collect()
    }

    fn handle_detail(&mut self, query_id: u64, result: Result<Box<Detail>, Error>) {
        let confirmation = self.confirmation();
        let is_expected = |request: &&mut OpenRequest| {
            request.pending_query.is_some_and(|query| query.query_id == query_id)
        };
        let Some(request) = self.open_request.as_mut().filter(is_expected) else { return };
        request.pending_query = None;
        let challenge = request.challenge.clone();
        let (changes, build_index) = (
            request.fact_changes.clone(),
            request.document.as_ref().map(|document| document.revision.build_index),
        );
        match result {
            Ok(detail) => request.apply_detail(detail, self.layout_options, self.now),
            // Close a request that the user may no longer view.
            Err(error @ (Error::NotFound | Error::UnknownCaller)) => {
                self.close_request_keeping_form();
                return self.show_error(error.to_string());
            }
            Err(error @ Error::Configuration(_)) => {
                request.is_prompt_pending = false;
                if request.detail.is_none() {
                    self.close_request_keeping_form();
                }
                return self.show_error(error.to_string());
            }
            Err(error) => return self.enter_outage(error),
        }
        let is_same = changes == request.fact_changes
            && build_index
                == request.document.as_ref().map(|document| document.revision.build_index);

        match &self.modal {
            Some(Modal::Code(_)) if request.challenge.is_none() || !is_same => {
                self.modal = None;
                let unsent = describe_unsent_answer(confirmation);
                self.show_error(format!("The request changed before you answered. {unsent}"));
            }
            Some(Modal::Code(_)) if request.challenge != challenge => {
                match self.confirmation() {
                    ConfirmationMethod::Code => {
                        self.show_modal(Modal::Code(CodeInput::default()));
                        self.show_notice("The code lapsed and was renewed. Type the new one.");
                    }
                    // An unattended prompt would let one Enter acknowledge at any later time.
                    ConfirmationMethod::Key => self.cancel_key_prompt("The prompt lapsed"),
                }
            }
            // The request was replaced by this console's own edit, whose response is still in
            // flight.
            Some(Modal::Form(form)) if form.is_submitting => request.is_resolved_elsewhere = false,
            // Keep the text field open, or the rest of the user's typing would be dispatched as
            // commands.
            Some(Modal::Decline { .. } | Modal::Form(_)) if request.is_resolved_elsewhere => {
                self.show_error("This request has been settled elsewhere in the meantime.");
            }
            None => self.show_prompt_if_ready(),
            Some(_) => {}
        }
    }

    /// If `id` is the open request and has an answer in flight, records that the response arrived
    /// and returns the request.
    fn complete_answer(&mut self, id: RequestId) -> Option<&mut OpenRequest> {
        self.invalidate_all();
        let request = self
            .open_request
            .as_mut()
            .filter(|request| request.id == id && request.phase == Phase::Sending)?;
        request.handle_answer_response();
        Some(request)
    }

    fn handle_answered(&mut self, id: RequestId, result: Result<Answered, Error>) {
        // If the request is open, `Stopped` needs no message: its screen will show the result once
        // another gateway takes over.
        let is_on_screen = self.open_request.as_ref().is_some_and(|request| request.id == id);
        let result = match result {
            Err(Error::Stopped) if is_on_screen => None,
            Err(Error::Disconnected(_)) if is_on_screen => {
                let key = self.settings.keys.label(Action::Acknowledge);
                self.show_error(format!("No reply came to your answer. If the request still waits for you, the answer was lost: press {key} to give it again."));
                None
            }
            other => self.ok_or_show_error(other),
        };
        match (self.complete_answer(id), result) {
            (_, None) => {}
            (None, Some(Answered { reception: AcknowledgmentStatus::Stale(_), outcome }))
                if !outcome.status.has_run() =>
            {
                self.show_error(format!(
                    "Stale: your answer to {id} is void. Nothing ran. Open it again."
                ));
            }
            (None, Some(answered)) => self.report_outcome(&answered.outcome),
            (Some(request), Some(answered)) => match answered.reception {
                AcknowledgmentStatus::Accepted | AcknowledgmentStatus::Stale(_) => {}
                AcknowledgmentStatus::AlreadyResolved => request.is_resolved_elsewhere = true,
                AcknowledgmentStatus::Wrong(cause) => {
                    request.shows_outcome = false;
                    let reason = match cause {
                        AcknowledgmentError::Expired | AcknowledgmentError::UnknownChallenge => {
                            "The prompt had lapsed"
                        }
                        AcknowledgmentError::DigestMismatch => {
                            "What was on screen is not the request's content"
                        }
                        AcknowledgmentError::CodeMismatch => "The gateway did not accept the code",
                        AcknowledgmentError::SignatureMissing => {
                            "Policy requires your SSH signature"
                        }
                        AcknowledgmentError::SignatureInvalid => {
                            "The gateway did not accept your signature"
                        }
                    };
                    let key = self.settings.keys.label(Action::Acknowledge);
                    self.show_error(format!(
                        "{reason}. Nothing ran. Check the facts, then press {key} again."
                    ));
                }
            },
        }
    }

    fn handle_closed(&mut self, id: RequestId, result: Result<Outcome, Error>) {
        if result.is_ok() {
            self.unsent_reason.clear();
        }
        let result = self.ok_or_show_error(result);
        match (self.complete_answer(id), result) {
            (None, Some(outcome)) => self.report_outcome(&outcome),
            (Some(_), Some(outcome)) if outcome.status == Status::Unknown => {
                self.show_notice(match outcome.reason_code.as_str() {
                    ExternalReason::NOT_REPORTED => {
                        "The caller has still not reported. Check, then record what you find."
                    }
                    _ => "The system still cannot say. Look there, then record what you find.",
                });
            }
            _ => {}
        }
    }

    /// Shows the outcome of an answer to a request that is not open. An error notice is not
    /// overwritten.
    fn report_outcome(&mut self, outcome: &Outcome) {
        if self.notice.as_ref().is_some_and(|notice| notice.is_error) {
            return;
        }
        match outcome.status {
            Status::Declined => {
                self.declined_count += 1;
                let has_reason =
                    outcome.decline_reason.as_ref().is_some_and(|reason| !reason.is_empty());
                let reason = if has_reason { " The caller gets your reason." } else { "" };
                let requests = format_count(self.declined_count, "request");
                self.show_notice(format!("Declined {requests}. Nothing ran.{reason}"));
            }
            Status::Executed => {
                self.show_notice(format!("{} has run. It is in the History.", outcome.request_id))
            }
            Status::Granted => self.show_notice(format!(
                "{} is granted, for its caller to execute. It is in the History.",
                outcome.request_id
            )),
            status => self.show_error(format!(
                "{} is {}. {}",
                outcome.request_id,
                status.name(),
                outcome.message
            )),
        }
    }

    /// Handles the response to a form. If the request was rejected or denied, the form stays open
    /// with its text.
    fn handle_submitted(&mut self, result: Result<Outcome, Error>) {
        self.invalidate_all();
        let form = match &mut self.modal {
            Some(Modal::Form(form)) if form.is_submitting => Some(form),
            _ => None,
        };
        let is_expected = form.map(|form| form.is_submitting = false).is_some();
        match self.ok_or_show_error(result) {
            None => {}
            Some(outcome) if !is_expected => self.report_outcome(&outcome),
            Some(outcome) if matches!(outcome.status, Status::Rejected | Status::Denied) => {
                self.show_error(outcome.message);
            }
            Some(outcome) => self.show_request(outcome.request_id),
        }
    }
}
