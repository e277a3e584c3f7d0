//! The values of a request that a filter is compared with, and that the index stores.

use serde_json::Value;

use super::filter::Filter;
use super::normalize::fold_case;
use crate::gateway::row_summary::{parse_arguments, summarize_arguments};
use crate::kernel::{ApprovalKind, Declaration, Request, State, Status};
use crate::store::EntryContent;

/// Every word that [`SearchFields::build_text`] can add besides statuses and the summary.
pub(super) const GENERATED_WORDS: &str = "awaits erased";

/// Returns the label of a status in a list. `is_answerable` is whether the viewer may acknowledge
/// it.
pub fn select_status_label(
    status: Status,
    need: Option<ApprovalKind>,
    is_answerable: bool,
) -> &'static str {
    match (status, need) {
        (Status::Pending, _) if is_answerable => Filter::NEEDS_YOU,
        (Status::Pending, Some(ApprovalKind::SecondPerson)) => Filter::ESCALATED,
        _ => status.name(),
    }
}

/// Returns the last of `reviewers` if their answer executed or declined the request.
pub fn select_answerer<'a>(
    status: Status,
    reviewers: impl Iterator<Item = &'a String>,
) -> Option<&'a str> {
    use Status::{Declined, Errored, Executed, Failed, Granted, Running, Unknown};
    let has_effect =
        matches!(status, Declined | Executed | Errored | Failed | Granted | Running | Unknown);
    reviewers.last().filter(|_| has_effect).map(String::as_str)
}

pub(super) struct SearchFields<'a> {
    pub request: &'a Request,
    pub content: Option<EntryContent<'a>>,
    /// Whether the viewer may acknowledge it. False for the index, which has no pending requests.
    pub is_answerable: bool,
}

impl SearchFields<'_> {
    pub fn is_read(&self) -> bool {
        self.request.action().is_some_and(|action| !action.writes)
    }

    pub fn tool(&self) -> &str {
        self.request.action().map_or("", |action| &action.tool)
    }

    /// The caller, and the answerer or an empty string.
    pub fn principals(&self) -> [&str; 2] {
        let answerer = select_answerer(self.request.status(), self.request.valid_reviewers());
        [self.request.actor.caller(), answerer.unwrap_or_default()]
    }

    /// The status's name and its label.
    pub fn status_words(&self) -> [&'static str; 2] {
        let (request, status) = (self.request, self.request.status());
        let need = if let State::Pending(need) = request.state() { Some(*need) } else { None };
        [status.name(), select_status_label(status, need, self.is_answerable)]
    }

    /// Returns everything that the row shows, except its time, and every argument value. It is
    /// case-folded, with a NUL after each value so that no phrase spans two.
    pub fn build_text(&self, declared: Option<&Declaration>) -> String {
        let mut text = String::new();
        let mut append = |value: &str| text.extend([value, "\0"]);
        append(self.tool());
        self.principals().into_iter().chain(self.status_words()).for_each(&mut append);
        let decision = self.request.decision().filter(|_| *self.request.state() == State::Deferred);
        if let Some(continuation) = decision.and_then(|decision| decision.continuation.as_ref()) {
            let name = continuation.strip_prefix("await.").unwrap_or(continuation);
            append(&format!("awaits {}", name.replace(['-', '_'], " ")));
        }
        let content =
            self.content.unwrap_or(EntryContent { preview: "erased", ..Default::default() });
        append(content.resource);
        match parse_arguments(content) {
            Some(arguments) => {
                append(&summarize_arguments(&arguments, content.resource, declared));
                arguments.values().for_each(|value| visit_scalars(value, &mut append));
            }
            None => append(content.preview),
        }
        fold_case(&text)
    }
}

fn visit_scalars(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::Object(members) => members.values().for_each(|member| visit_scalars(member, visit)),
        Value::Array(items) => items.iter().for_each(|item| visit_scalars(item, visit)),
        Value::String(text) => visit(text),
        scalar => visit(&scalar.to_string()),
    }
}
