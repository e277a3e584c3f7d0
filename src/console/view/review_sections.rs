//! The sections above and below a review's content.

use super::line::{Line, pack_items, trusted_line, untrusted_line};
use super::outcome;
use super::summary::{self, LABEL_WIDTH, MAX_OPTIONAL_ROWS, Section};
use super::theme::Tone;
use super::totals::render_totals;
use crate::console::document::{Document, LocatedWarning, format_count};
use crate::console::open_request::OpenRequest;
use crate::console::state::State;
use crate::gateway::{Detail, OperationView};
use crate::text::{CellOrder, View};

/// The maximum width of a field's path.
const MAX_PATH_WIDTH: usize = 28;

#[derive(Clone, Copy)]
pub(super) struct Review<'a> {
    pub state: &'a State,
    pub request: &'a OpenRequest,
    pub detail: &'a Detail,
    pub document: &'a Document,
    /// The width between the margins.
    pub width: usize,
}

impl Review<'_> {
    /// Renders the effect, why the request needs review, its proposer, and the facts that have
    /// changed.
    pub fn render_summary(&self) -> Vec<Section> {
        let (Self { state, request, detail, .. }, width) = (*self, self.width - LABEL_WIDTH);
        let wrap = |line: Line| line.wrap(width, 2 + MAX_OPTIONAL_ROWS);
        let mut sections = Vec::new();
        if !detail.row.permissions.acknowledge {
            sections
                .push(Section::from_rows(outcome::render_banner(state, request, detail, width, 2)));
        }
        if let Some(operation) = &detail.operation {
            let rows = wrap(untrusted_line(&operation.consequence, 600, Tone::Strong));
            sections.push(Section::new("Effect", Tone::Dim, rows, 2));
            let rows = render_guarantee(operation).wrap(width, 2);
            sections.push(Section::new("Guarantee", Tone::Dim, rows, 2));
        }
        if let Some(explanation) =
            detail.explanation.as_ref().filter(|_| detail.row.permissions.acknowledge)
        {
            let rows = wrap(untrusted_line(explanation, 600, Tone::Plain));
            sections.push(Section::new("Why you", Tone::Dim, rows, 2));
        }
        sections.push(Section::from_rows(render_totals(detail, self.width)).with_min_rows(4));
        let edited = detail.outcome.replaces.map(|_| trusted_line("then edited", Tone::Caution));
        let answers = (detail.row.answered_by.iter())
            .filter(|person| detail.approvers.iter().all(|approver| approver.person != **person))
            .map(|person| summary::render_answerer(person));
        let origin = pack_items(
            [summary::render_proposer(&detail.row)].into_iter().chain(edited).chain(answers),
            width,
        );
        sections.push(Section::new("Proposer", Tone::Dim, origin, usize::MAX));
        sections.extend(super::approvals::render_sections(detail, width));
        if let Some(earlier) = detail.ran_before {
            let age = state.now.seconds_since(earlier.ended);
            let line = trusted_line(
                format!("An identical call ran {} ago.", format_age(age)),
                Tone::Caution,
            );
            sections.push(Section::new("Repeat", Tone::Caution, line.wrap(width, 2), 2));
        }
        let since_answer = detail.stale.as_ref().map_or(&[][..], |stale| &stale.changes);
        let recent =
            if request.fact_changes.is_empty() { since_answer } else { &request.fact_changes };
        let since_proposal = &detail.changed_since_proposed;
        let other =
            recent.iter().filter(|new| since_proposal.iter().all(|old| old.name != new.name));
        let changes = since_proposal.iter().chain(other);
        let changes = pack_items(changes.map(|change| summary::render_change(change, 0)), width);
        sections.push(Section::new("Changed", Tone::Caution, changes, 3));
        sections
    }

    /// Renders the sections below the warnings. The last is the digest.
    pub fn render_verification(&self) -> Vec<Section> {
        let Self { state, detail, document, width, .. } = *self;
        let mut sections = Vec::new();
        if state.layout_options.view == View::Exact && !document.bidi_runs().is_empty() {
            let runs = trusted_line(document.bidi_runs(), Tone::Plain);
            let rows = runs.wrap(width - LABEL_WIDTH, 1 + MAX_OPTIONAL_ROWS);
            sections.push(Section::new("Runs", Tone::Dim, rows, 1));
        }
        let remarks = self.collect_remarks().into_iter();
        let mut lines = pack_items(remarks.map(|remark| trusted_line(remark, Tone::Plain)), width);
        if Some(document.digest) != detail.outcome.digest {
            lines.push(trusted_line(
                "✗ This content does not match the request's digest.",
                Tone::Error,
            ));
        }
        lines.extend(summary::render_digest(document.digest, width));
        sections.push(Section::from_rows(lines));
        sections
    }

    fn collect_remarks(&self) -> Vec<String> {
        let Self { state, detail, document, .. } = *self;
        let mut remarks = Vec::new();
        let normalized = match (detail.normalized.line_endings, detail.normalized.nfc) {
            (true, true) => {
                Some("Line endings were changed to LF, and the text normalized to NFC.")
            }
            (true, false) => Some("Line endings were changed to LF."),
            (false, true) => Some("The text was normalized to NFC."),
            (false, false) => None,
        };
        remarks.extend(normalized.map(String::from));
        if state.layout_options.view == View::Readable {
            remarks.extend(document.mixed_direction_notice.map(String::from));
            if document.has_right_to_left && state.layout_options.order == CellOrder::Stored {
                remarks.push(
                    "Right-to-left text is sent in stored order; the terminal may reorder it."
                        .into(),
                );
            }
        }
        remarks
    }

    /// Renders up to `rows` warnings, starting at the one that the user last jumped to.
    pub fn render_warnings(&self, rows: usize) -> Vec<Line> {
        let Self { state, request, document, width, .. } = *self;
        let view = state.layout_options.view;
        let first =
            request.warning_index.unwrap_or(0).min(document.warnings.len().saturating_sub(rows));
        let line = |(index, warning): (usize, &LocatedWarning)| {
            let tone =
                if request.warning_index == Some(index) { Tone::Strong } else { Tone::Plain };
            let path = document.field_path(warning.offset);
            let location = trusted_line(" ! ", Tone::Warning)
                .append_spaces(1)
                .append(trusted_line(&path, Tone::Token).truncate(MAX_PATH_WIDTH));
            let location = location
                .append_spaces(usize::from(!path.is_empty()))
                .append_trusted(&warning.position, Tone::Strong);
            // A message can quote a character next to its code point. The exact view is ASCII only,
            // so drop such words.
            let words =
                warning.message.split(' ').filter(|word| view != View::Exact || word.is_ascii());
            let line = location
                .append_spaces(1)
                .pad_to_width(LABEL_WIDTH)
                .append_trusted(words.collect::<Vec<_>>().join(" "), tone);
            if document.warning_count <= rows {
                return line;
            }
            let position =
                trusted_line(format!("{} of {}", index + 1, document.warning_count), Tone::Dim);
            line.truncate(width - position.width() - 1).append_right_aligned(position, width)
        };
        document.warnings.iter().enumerate().skip(first).take(rows).map(line).collect()
    }
}

fn format_age(seconds: i64) -> String {
    let seconds = usize::try_from(seconds).unwrap_or(0);
    match seconds {
        ..120 => format_count(seconds, "second"),
        120..7200 => format_count(seconds / 60, "minute"),
        _ => format_count(seconds / 3600, "hour"),
    }
}

fn render_guarantee(operation: &OperationView) -> Line {
    match (operation.writes, operation.guarantees.is_exactly_once()) {
        _ if operation.executor.is_some() => trusted_line(
            "One permission for one digest; the outcome is the caller's word.",
            Tone::Caution,
        ),
        (false, _) => trusted_line("It only reads.", Tone::Plain),
        (true, true) => trusted_line("Runs exactly once, on the state shown here.", Tone::Plain),
        (true, false) => {
            trusted_line("Runs at most once; an unknown outcome is shown as such.", Tone::Caution)
        }
    }
}
