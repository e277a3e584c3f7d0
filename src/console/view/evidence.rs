//! The Evidence tab: one request's receipts, from the proposal to the effect.

use jiff::tz::TimeZone;

use super::canvas::Canvas;
use super::line::{Line, pack_items, trusted_line, untrusted_line};
use super::summary::{self, LABEL_WIDTH, add_label};
use super::theme::Tone;
use super::time::{format_date, format_date_time, format_time, format_zone_names};
use super::{facts, outcome};
use crate::console::document::format_count;
use crate::gateway::{Detail, Step, StepKind};
use crate::kernel::{
    AcknowledgmentError, Channel, ConfirmationMethod, Digest, Executor, ManualResolution, Observed,
    StaleCause, Timestamp, Verdict,
};

/// The width before a step's name: its time, its bullet and the padding.
const TIME_COLUMN_WIDTH: usize = 16;

pub(super) fn draw_placeholder(canvas: &mut Canvas) {
    let text = match canvas.state.open_request {
        Some(_) => "Reading the request.",
        None => "Select a request in the Queue or the History to follow it here.",
    };
    canvas
        .draw_message(Line::default(), trusted_line(text, Tone::Dim).wrap(canvas.inner_width(), 2));
}

pub(super) fn draw(canvas: &mut Canvas, detail: &Detail) {
    let (frame, width, row) = (canvas.frame(Tone::Focus), canvas.inner_width(), &detail.row);
    let time_zone = &canvas.state.time_zone;
    let created = format_date_time(row.created, time_zone);
    let ids = [row.request_id.to_string(), detail.correlation_id.to_string(), created];
    let mut header = add_label(
        "Request",
        Tone::Dim,
        pack_items(ids.map(|id| trusted_line(id, Tone::Plain)), width - LABEL_WIDTH),
    );
    header.extend(
        detail.outcome.digest.into_iter().flat_map(|digest| summary::render_digest(digest, width)),
    );
    let mut lines: Vec<Line> = frame.render_rows(header).collect();

    let receipts = trusted_line(format_count(detail.timeline.len(), "receipt"), Tone::Strong);
    let zone_names = format_zone_names(detail.timeline.iter().map(|step| step.at), time_zone);
    let remark = trusted_line(format!("each sealed to the chain; {zone_names}"), Tone::Dim);
    lines.push(frame.render_divider(receipts, remark));
    let mut day = format_date(row.created, time_zone);
    for (index, step) in detail.timeline.iter().enumerate() {
        if std::mem::replace(&mut day, format_date(step.at, time_zone)) != day {
            lines.push(frame.render_row(trusted_line(&day, Tone::Strong)));
        }
        let connector_bar =
            trusted_line(if index + 1 < detail.timeline.len() { "│ " } else { "" }, Tone::Dim);
        let seal = trusted_line(format!("seal {}", abbreviate_digest(step.seal)), Tone::Dim);
        let rows = pack_items(
            render_references(&step.kind, time_zone).into_iter().chain([seal]),
            width - TIME_COLUMN_WIDTH,
        );
        lines.extend(
            frame.render_rows(render_step(step, format_time(step.at, time_zone)).wrap(width, 2)),
        );
        lines.extend(rows.into_iter().map(|row| {
            frame.render_row(connector_bar.clone().align_right(TIME_COLUMN_WIDTH).append(row))
        }));
    }

    let mut sections = facts::render_host_facts(detail, width, usize::MAX);
    sections.extend(super::totals::render_totals(detail, width));
    sections.extend(facts::render_all_model_claims(detail, width));
    sections.extend(outcome::render_system_report(&detail.outcome, width, usize::MAX));
    if !sections.is_empty() {
        lines.push(frame.render_divider(Line::default(), Line::default()));
        lines.extend(frame.render_rows(sections));
    }
    let status = trusted_line(row.status.name(), Tone::from_status(row.status));
    canvas.draw_page(
        frame,
        summary::render_title(frame, detail, frame.max_title_width(), status),
        lines,
    );
}

fn abbreviate_digest(digest: Digest) -> String {
    digest.to_string().chars().take(8).collect()
}

pub(super) fn render_verdict(verdict: Verdict) -> Line {
    match verdict {
        Verdict::Allowed => trusted_line("Allowed", Tone::Success),
        Verdict::Denied => trusted_line("Denied", Tone::Error),
        Verdict::AcknowledgmentRequired => trusted_line("Acknowledgment required", Tone::Strong),
        Verdict::EscalationRecommended => trusted_line("Second person required", Tone::Strong),
        Verdict::Deferred => trusted_line("Deferred", Tone::Caution),
    }
}

/// Renders a receipt as one row.
pub(super) fn render_step(step: &Step, time: String) -> Line {
    let plain = |text: &str| trusted_line(text, Tone::Plain);
    let name = |name: &str| untrusted_line(name, 48, Tone::Plain);
    let requester = step.on_behalf_of.as_deref();
    let requester =
        requester.map_or_default(|id| trusted_line(" for ", Tone::Dim).append(name(id)));
    let by = |person: &str| {
        trusted_line("by ", Tone::Dim).append(name(person)).append(requester.clone())
    };
    let render_version = |text, version: &Option<String>| match version.as_deref() {
        None | Some("") => Line::default(),
        Some(version) => {
            trusted_line(text, Tone::Dim).append(summary::render_version(version, 48, Tone::Plain))
        }
    };
    let (tone, label, details) = match &step.kind {
        StepKind::Proposed { actor, .. } => (Tone::Plain, "Proposed", by(actor.caller())),
        StepKind::Rejected { stage, reason_code } => {
            (Tone::Error, "Rejected", plain(stage.name()).append_with_dot(name(reason_code)))
        }
        StepKind::Copied => (Tone::Plain, "Sent again", plain("the copy joined this request")),
        StepKind::Decided { verdict, version, .. } => {
            let facts = render_version(" on ", version);
            (Tone::Plain, "Decided", render_verdict(*verdict).append(facts))
        }
        StepKind::Challenged { reviewer, .. } => (Tone::Plain, "Opened", by(reviewer)),
        StepKind::Answered { reviewer, .. } => (Tone::Success, "Acknowledged", by(reviewer)),
        StepKind::AnswerRefused { reviewer, cause } => (
            Tone::Error,
            "Reply refused",
            plain(describe_acknowledgment_error(*cause)).append_with_dot(name(reviewer)),
        ),
        StepKind::Stale { cause } => {
            (Tone::Caution, "Answer void", plain(describe_stale_cause(*cause)))
        }
        StepKind::Granted { audience, .. } => (
            Tone::Success,
            "Granted",
            trusted_line("one use, for ", Tone::Dim).append(name(audience)),
        ),
        StepKind::Claimed { connector, .. } if connector == Executor::CALLER_LABEL => {
            (Tone::Plain, "Claimed", plain("for the caller to execute"))
        }
        StepKind::CallerReported { by: caller, .. } => {
            (Tone::Caution, "Reported", plain("the caller's word").append_with_dot(name(caller)))
        }
        StepKind::Claimed { connector, .. } => (
            Tone::Plain,
            "Claimed",
            trusted_line("for connector ", Tone::Dim).append(name(connector)),
        ),
        StepKind::Completed { observed, version, .. } => {
            let new_version = render_version(", now ", version);
            let tone = if *observed == Observed::Errored { Tone::Caution } else { Tone::Success };
            (tone, "Completed", plain(describe_observed(*observed)).append(new_version))
        }
        StepKind::FailedNoWrite { reason_code, retried, .. } => (
            Tone::Error,
            "Not written",
            name(reason_code).append_with_dot(plain(if *retried { "decided again" } else { "" })),
        ),
        StepKind::Ambiguous { reason_code, .. } => (Tone::Caution, "Unknown", name(reason_code)),
        StepKind::Found { by: person, finding: ManualResolution::Written } => {
            (Tone::Success, "Found", plain("written, ").append(by(person)))
        }
        StepKind::Found { by: person, .. } => {
            (Tone::Error, "Found", plain("not written, ").append(by(person)))
        }
        StepKind::Declined { by: person } => (Tone::Error, "Declined", by(person)),
        StepKind::Withdrawn { by: person } => (Tone::Error, "Withdrawn", by(person)),
        StepKind::Expired => (Tone::Error, "Expired", plain("nobody answered in time")),
        StepKind::Replaced { by: person, .. } => {
            (Tone::Plain, "Replaced", person.as_deref().map_or_default(by))
        }
        StepKind::Erased => (Tone::Plain, "Erased", plain("its content is no longer kept")),
        StepKind::OutputErased => (Tone::Plain, "Erased", plain("its output is no longer kept")),
        StepKind::CarriedOver { status } => {
            (Tone::Plain, "Carried over", plain("by a restore, as ").append(plain(status.name())))
        }
    };
    let time = trusted_line(time, Tone::Dim).fit_to_width(TIME_COLUMN_WIDTH - 2);
    time.append_trusted("● ", tone)
        .append(trusted_line(label, Tone::Strong).fit_to_width(14))
        .append(details)
}

fn describe_acknowledgment_error(cause: AcknowledgmentError) -> &'static str {
    match cause {
        AcknowledgmentError::UnknownChallenge => "no such challenge",
        AcknowledgmentError::Expired => "the challenge had lapsed",
        AcknowledgmentError::DigestMismatch => "another digest",
        AcknowledgmentError::CodeMismatch => "wrong code",
        AcknowledgmentError::SignatureMissing => "no signature",
        AcknowledgmentError::SignatureInvalid => "invalid signature",
    }
}

fn describe_stale_cause(cause: StaleCause) -> &'static str {
    match cause {
        StaleCause::Changed => "the facts or the policy changed",
        StaleCause::Ineligible => "its author may no longer answer",
        StaleCause::Expired => "it lapsed before the grant",
    }
}

fn describe_channel(channel: Channel) -> &'static str {
    match channel {
        Channel::Cli => "the command line",
        Channel::Console => "the console",
        Channel::Http => "HTTP",
        Channel::Mcp => "MCP",
        Channel::Library => "the library",
    }
}

fn describe_observed(observed: Observed) -> &'static str {
    match observed {
        Observed::Accepted => "accepted by the system",
        Observed::Queued => "queued by the system",
        Observed::Applied => "applied",
        Observed::Settled => "settled",
        Observed::Errored => "ran, and ended with an error",
        Observed::Attested => "attested by a person",
        Observed::Reported => "reported by the caller",
    }
}

/// Returns the ids, codes and digests that link a receipt to the others.
fn render_references(kind: &StepKind, time_zone: &TimeZone) -> Vec<Line> {
    let until = |expires: &Timestamp| format!("until {}", format_time(*expires, time_zone));
    let references: Vec<String> = match kind {
        StepKind::Proposed { actor, operation, canonicalization, .. } => {
            let route = format!("through {}", describe_channel(actor.channel));
            vec![operation.clone(), canonicalization.clone(), route]
        }
        StepKind::Decided {
            decision_id,
            reason_code,
            continuation,
            policy,
            policy_hash,
            chain,
            answers,
            ..
        } => {
            let hash = policy_hash.map(|hash| format!("policy hash {}", abbreviate_digest(hash)));
            let answers = (*answers > 0).then(|| format_count(*answers, "answer"));
            let optional =
                [continuation.clone(), policy.clone(), hash, answers].into_iter().flatten();
            [decision_id.to_string(), reason_code.clone()]
                .into_iter()
                .chain(optional)
                .chain([chain.join(" > ")])
                .collect()
        }
        StepKind::Challenged { acknowledgment_id, expires, .. } => {
            vec![acknowledgment_id.to_string(), until(expires)]
        }
        StepKind::Answered { acknowledgment_id, digest, confirm, signed, .. } => {
            let method = match confirm {
                ConfirmationMethod::Code => "confirmed by code",
                ConfirmationMethod::Key => "confirmed by key",
            };
            let digest =
                digest.map_or_default(|digest| format!("digest {}", abbreviate_digest(digest)));
            vec![
                acknowledgment_id.to_string(),
                digest,
                method.into(),
                if *signed { "signed" } else { "" }.into(),
            ]
        }
        StepKind::Granted { grant_id, expires, budget_claimed, .. } => {
            vec![
                grant_id.to_string(),
                until(expires),
                if *budget_claimed { "AI budget claimed" } else { "" }.into(),
            ]
        }
        StepKind::Claimed { execution_id, .. }
        | StepKind::Completed { execution_id, .. }
        | StepKind::FailedNoWrite { execution_id, .. }
        | StepKind::Ambiguous { execution_id, .. } => vec![execution_id.to_string()],
        StepKind::Replaced { replacement, .. } => vec![replacement.to_string()],
        _ => Vec::new(),
    };
    references
        .iter()
        .filter(|reference| !reference.is_empty())
        .map(|reference| untrusted_line(reference, 200, Tone::Dim))
        .collect()
}
