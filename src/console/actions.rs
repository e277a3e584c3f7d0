//! Decides whether each action is available. Key dispatch, the footer and the help page share these
//! checks.

use super::keys::Action;
use super::open_request::{OpenRequest, Phase};
use super::state::{Modal, State};
use crate::gateway::{Detail, List};
use crate::kernel::{ApprovalKind, Status};

fn require(condition: bool, message: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.into()) }
}

impl State {
    /// Whether this user has `action` at all. If not, its key is unbound and the help omits it.
    pub(super) fn is_offered(&self, action: Action) -> bool {
        action != Action::Summary || self.is_auditor()
    }

    /// Returns `Ok` if `action` is available now, or the reason to show the user.
    pub(super) fn check_action(&self, action: Action) -> Result<(), String> {
        self.check_not_blocked(action)?;
        let row = self.current_row().ok_or("No request is selected.");
        let opened = self.open_request.as_ref().ok_or("No request is open.");
        let document = || opened?.document.as_ref().ok_or("This request has no content to show.");
        match action {
            Action::Open => row.map(drop).map_err(Into::into),
            Action::Acknowledge => self.check_can_acknowledge(opened?),
            Action::Decline if self.open_request.is_none() && !self.marked.is_empty() => Ok(()),
            Action::Decline | Action::Mark => {
                require(row?.permissions.decline, "This request is not yours to decline now.")
            }
            Action::Edit | Action::EditExternally => {
                let has_text = opened?.editable_text().is_some();
                require(has_text, "This request has no text that can be edited.")?;
                require(
                    row?.permissions.edit,
                    "Only its own person may edit a request, while it waits.",
                )
            }
            Action::Resource if self.is_auditing_other_person() => {
                Err("An auditor sees the recorded facts, and not the resource as it is now.".into())
            }
            Action::Resource => {
                // An operation can have context entries without naming a resource.
                let has_context = self.detail().and_then(|detail| detail.context.as_ref());
                let has_notes = has_context.is_some_and(|context| {
                    !(context.recent.is_empty() && context.fields.is_empty())
                });
                require(!row?.resource.is_empty() || has_notes, "This request names no resource.")
            }
            Action::Exact | Action::Timeline | Action::Search => {
                document().map(drop).map_err(Into::into)
            }
            Action::Warning => require(document()?.warning_count > 0, "There are no warnings."),
            Action::NextChange => require(
                document()?.change_rows().next().is_some(),
                "This request has no diff with a change.",
            ),
            Action::Folds => {
                require(document()?.has_folds() || document()?.is_expanded(), "Nothing is folded.")
            }
            Action::NextMatch | Action::PreviousMatch => {
                let search = document()?.search.as_ref();
                require(search.is_some_and(|search| search.match_count() > 0), "There is no match.")
            }
            Action::Next => {
                require(self.find_adjacent_request(1).is_some(), "There is no next request.")
            }
            Action::Previous => {
                require(self.find_adjacent_request(-1).is_some(), "There is no previous request.")
            }
            Action::Settle => require(
                row?.permissions.settle,
                "Only your own request with an unknown outcome can be settled.",
            ),
            Action::Withdraw => {
                require(row?.permissions.withdraw, "This request is not yours to take back now.")
            }
            Action::New => require(
                self.write_operations().next().is_some(),
                "There is no operation to ask for.",
            ),
            Action::Editor => {
                let has_text =
                    matches!(&self.modal, Some(Modal::Form(form)) if form.has_text_field());
                require(has_text, "There is no long text here to edit.")
            }
            Action::Sort => require(
                self.active_list().kind != List::History,
                "The history is always newest first.",
            ),
            Action::Reads => require(self.is_history_active, "Only the History hides reads."),
            _ => Ok(()),
        }
    }

    /// Checks the temporary conditions that block `action` for any request: an outage, a
    /// configuration error, or an answer in flight.
    pub(super) fn check_not_blocked(&self, action: Action) -> Result<(), String> {
        use Action::{Acknowledge, Decline, Edit, EditExternally, Send, Settle, Withdraw};
        let is_answer = matches!(action, Acknowledge | Decline | Settle | Withdraw);
        let has_config_error =
            self.queue_summary.as_ref().is_some_and(|queue| queue.config_error.is_some());
        let is_sending =
            self.open_request.as_ref().is_some_and(|opened| opened.phase != Phase::Reading);
        if self.outage.is_some() && (is_answer || action == Send) {
            Err("The gateway cannot be reached. Nothing was sent. Wait until it is back.".into())
        } else if has_config_error && action == Acknowledge {
            Err("No answer counts until the configuration loads again.".into())
        } else if is_sending && (is_answer || matches!(action, Edit | EditExternally)) {
            Err("Your last answer is still being sent.".into())
        } else {
            Ok(())
        }
    }

    fn is_auditing_other_person(&self) -> bool {
        let pair = self.identity.as_ref().zip(self.current_row());
        pair.is_some_and(|(identity, row)| identity.is_auditor && row.actor.person != identity.id)
    }

    fn check_can_acknowledge(&self, opened: &OpenRequest) -> Result<(), String> {
        let detail = opened.detail.as_ref().ok_or("The request is still being read.")?;
        require(detail.row.permissions.acknowledge, explain_not_answerable(detail))?;
        let document = opened.document.as_ref().ok_or("This request has no content to show.")?;
        require(
            Some(document.digest) == detail.outcome.digest,
            "This content does not match the request's digest, so it cannot be acknowledged. Tell your administrator.",
        )
    }
}

fn explain_not_answerable(detail: &Detail) -> &'static str {
    match (detail.row.status, detail.row.need) {
        (Status::Pending, Some(ApprovalKind::SecondPerson)) if detail.approvals.is_some() => {
            "This request waits for another person."
        }
        (Status::Pending, Some(ApprovalKind::SecondPerson)) => {
            "This request waits for a second person."
        }
        (Status::Pending, _) => "This request waits for its own person.",
        (Status::Deferred, _) => "This request is deferred, so it takes no answer now.",
        _ => "This request no longer waits for an answer.",
    }
}
