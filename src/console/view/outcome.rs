//! The outcome screen: a request's result, its first and latest decisions, and its timeline.

use serde_json::Value;

use super::canvas::Canvas;
use super::frame::Frame;
use super::line::{
    Line, add_hanging_label, pack_items, truncate_rows, trusted_line, untrusted_line,
};
use super::summary::{self, LABEL_WIDTH, MAX_TEXT_CELLS, MAX_VALUE_WIDTH, add_label};
use super::theme::Tone;
use super::{content_rows, evidence, stages};
use crate::console::document::format_count;
use crate::console::keys::Action;
use crate::console::open_request::{OpenRequest, Phase};
use crate::console::state::State;
use crate::gateway::{Detail, Step, StepKind};
use crate::kernel::{
    ApprovalKind, ApprovalProgress, Change, Decision, ExternalReason, Observed, Outcome,
    StaleCause, Status, lazy_json,
};

/// The number of most recent steps that are shown even if the page must then scroll.
const MIN_VISIBLE_STEPS: usize = 2;

pub(super) fn draw(canvas: &mut Canvas, request: &OpenRequest, detail: &Detail) {
    let (state, width) = (canvas.state, canvas.inner_width());
    let (_, tone, _) = describe_status(state, request, detail);
    let frame = canvas.frame(if tone == Tone::Plain { Tone::Dim } else { tone });
    let banner = render_banner(state, request, detail, width - LABEL_WIDTH, 4);
    let mut details =
        render_details(state, request, detail, width, if canvas.is_tall() { 4 } else { 1 });
    details.extend(super::totals::render_totals(detail, width));
    let text_changes = content_rows::render_resource_changes(state, request, frame);
    let (decisions_title, decisions) = render_decisions(detail, frame);
    let mut steps = render_timeline(detail, &canvas.state.time_zone);

    // If rows are short, drop the blank spacers first, and then the oldest timeline steps.
    let borders = 3 + usize::from(!decisions.is_empty()) + text_changes.len();
    let available_rows =
        canvas.free_rows().saturating_sub(borders + banner.len() + details.len() + decisions.len());
    let spacer = |min_free_rows| {
        (steps.len() + min_free_rows <= available_rows).then(|| frame.render_row(Line::default()))
    };
    let mut lines: Vec<Line> =
        spacer(2).into_iter().chain(frame.render_rows(banner)).chain(spacer(1)).collect();
    lines.extend(frame.render_rows(details));
    lines.extend(text_changes);
    if !decisions.is_empty() {
        lines.extend(
            spacer(4).into_iter().chain([frame.render_divider(decisions_title, Line::default())]),
        );
        lines.extend(frame.render_rows(decisions));
    }
    lines.extend(spacer(4));
    let omitted_count =
        steps.drain(..steps.len().saturating_sub(available_rows.max(MIN_VISIBLE_STEPS))).len();
    let mut remark = super::time::format_timeline_start(detail, &canvas.state.time_zone);
    if omitted_count > 0 {
        remark = format!("{omitted_count} earlier; see Evidence · {remark}");
    }
    lines.push(
        frame.render_divider(
            trusted_line("Timeline", Tone::Strong),
            trusted_line(remark, Tone::Dim),
        ),
    );
    lines.extend(frame.render_rows(steps));

    let id = trusted_line(detail.row.request_id.to_string(), Tone::Dim);
    canvas.draw_line(summary::render_title(frame, detail, frame.max_title_width(), id));
    canvas.draw_at_bottom(vec![stages::render_stage_border(frame, detail, request)]);
    canvas.draw_scrolled(frame, lines);
}

/// Renders one row for each receipt. Of the `Challenged` receipts, only the latest is included.
pub(super) fn render_timeline(detail: &Detail, time_zone: &jiff::tz::TimeZone) -> Vec<Line> {
    let is_challenge = |step: &Step| matches!(step.kind, StepKind::Challenged { .. });
    let latest = detail.timeline.iter().rposition(is_challenge);
    let steps = detail.timeline.iter().enumerate();
    let visible_steps = steps.filter(|(index, step)| !is_challenge(step) || Some(*index) == latest);
    visible_steps
        .map(|(_, step)| {
            let time = super::time::format_step_time(step.at, detail.row.created, time_zone);
            evidence::render_step(step, time)
        })
        .collect()
}

/// Renders a status badge and its explanation, in at most `rows` rows of `width` cells.
pub(super) fn render_banner(
    state: &State,
    request: &OpenRequest,
    detail: &Detail,
    width: usize,
    rows: usize,
) -> Vec<Line> {
    let (label, tone, text) = describe_status(state, request, detail);
    let prefix = trusted_line(
        if request.is_resolved_elsewhere { "Already settled elsewhere. " } else { "" },
        Tone::Caution,
    );
    let badge = trusted_line(format!(" {label} "), tone.to_badge()).fit_to_width(LABEL_WIDTH);
    add_hanging_label(badge, prefix.append(text).wrap(width, rows)).collect()
}

fn describe_status(state: &State, request: &OpenRequest, detail: &Detail) -> (String, Tone, Line) {
    let status = detail.row.status;
    if let Some(text) = explain_caller_execution(detail) {
        let label =
            if status == Status::Running { "Claimed".into() } else { format_status(status) };
        return (label, Tone::from_status(status), trusted_line(text, Tone::Plain));
    }
    let is_in_progress =
        status == Status::Running || (request.phase != Phase::Reading && status.is_open());
    let (label, tone, text) = match request.stale_answer() {
        _ if is_in_progress && state.outage.is_some() => (
            "Not known",
            Tone::Caution,
            "Your answer may have arrived. Its result shows here once the gateway is back.",
        ),
        // The acknowledgment's response is held until the gateway has tried to settle the unknown
        // outcome.
        _ if is_in_progress
            && status == Status::Unknown
            && request.answered_challenge_id.is_some() =>
        {
            ("Unknown", Tone::Caution, "It may or may not have run. The host is asking the system.")
        }
        _ if is_in_progress => {
            ("Working", Tone::Accent, "The host is checking the request as it stands now.")
        }
        _ if detail.outcome.reason_code == Decision::RESOURCE_CHANGED
            && status == Status::Denied =>
        {
            (
                "Stale",
                Tone::Caution,
                "The resource changed after this was proposed, so it is denied. Nothing ran.",
            )
        }
        Some(stale) => ("Stale", Tone::Caution, explain_stale_cause(stale.cause)),
        None => {
            return (
                format_status(status),
                Tone::from_status(status),
                explain_status(state, detail),
            );
        }
    };
    (label.into(), tone, trusted_line(text, Tone::Plain))
}

fn format_status(status: Status) -> String {
    let (initial, rest) = status.name().split_at(1);
    initial.to_uppercase() + rest
}

/// Explains the states that only a request with `executor = "caller"` has.
fn explain_caller_execution(detail: &Detail) -> Option<&'static str> {
    Some(match (detail.row.status, detail.outcome.reason_code.as_str()) {
        (Status::Granted, _) => "It waits for its caller to claim it. Nothing has run.",
        (Status::Running, ExternalReason::ALREADY_CLAIMED) => {
            "Its caller has the grant, and has not reported yet."
        }
        (Status::Expired, ExternalReason::NOT_CLAIMED) => {
            "Its caller did not claim it in time. Nothing ran."
        }
        (Status::Unknown, ExternalReason::NOT_REPORTED) if !is_restored(detail) => {
            "Its caller claimed it and has not reported. It may or may not have run."
        }
        (Status::Executed, _) if get_observed(detail) == Some(Observed::Reported) => {
            "It ran, on the caller's word. The host cannot verify that."
        }
        (Status::Errored, ExternalReason::CALLER_ERROR) => {
            "It ended with an error, on the caller's word. It may have done part of the work."
        }
        (Status::Failed, ExternalReason::CALLER_FAILURE) => {
            "It did not run, on the caller's word. The host cannot verify that."
        }
        _ => return None,
    })
}

fn get_observed(detail: &Detail) -> Option<Observed> {
    detail.outcome.effect.as_ref().map(|effect| effect.observed)
}

fn is_restored(detail: &Detail) -> bool {
    detail.timeline.last().is_some_and(|step| {
        matches!(&step.kind, StepKind::Ambiguous { reason_code, .. } if reason_code == Decision::RESTORED)
    })
}

fn explain_status(state: &State, detail: &Detail) -> Line {
    let (row, plain) = (&detail.row, |content: &str| trusted_line(content, Tone::Plain));
    match row.status {
        Status::Executed if get_observed(detail) == Some(Observed::Attested) => {
            plain("The system could not say. A person found that it ran.")
        }
        Status::Executed => plain("The host decided on fresh facts, and it ran once."),
        Status::Errored => {
            plain("The system reported an error. It may have done part of the work.")
        }
        Status::Pending if let Some(progress) = detail.approvals => {
            explain_approval_progress(detail, progress)
        }
        Status::Pending if row.permissions.acknowledge => {
            plain("It waits for your answer. Nothing has run.")
        }
        Status::Pending if row.need == Some(ApprovalKind::SecondPerson) => {
            plain("It waits for a second person, so you cannot answer it.")
        }
        Status::Pending => plain("It waits for ")
            .append_untrusted(&row.actor.person, 40, Tone::Plain)
            .append(plain(". Nothing has run.")),
        Status::Deferred => {
            let continuation = summary::render_continuation(
                row.continuation.as_deref().unwrap_or("that"),
                60,
                Tone::Strong,
            );
            explain_deferral(detail)
                .append(plain(" It goes on by itself after "))
                .append(continuation)
                .append(plain("."))
        }
        Status::Declined => plain("Nothing ran, and nothing will. The caller is told so."),
        Status::Expired => plain("Nobody answered in time. Nothing ran."),
        Status::Replaced => plain("It will not run. It was replaced by ")
            .append_trusted(
                state.replacement_id().map_or("another request".into(), |id| id.to_string()),
                Tone::Strong,
            )
            .append(plain(". "))
            .append_trusted("Enter", Tone::Accent)
            .append(plain(" opens that one.")),
        Status::Unknown if is_restored(detail) => plain(
            "It was restored from a backup, and may have run since. It is held until that is settled.",
        ),
        Status::Unknown => plain("It may or may not have run. It is held until that is settled."),
        Status::Denied if detail.explanation.is_some() => {
            render_explanation(detail).append(plain(" Nothing ran."))
        }
        Status::Denied | Status::Failed => render_message(detail),
        _ => untrusted_line(&detail.outcome.message, 600, Tone::Plain),
    }
}

/// Renders how many approvals a pending request has, and whose answer it waits for.
fn explain_approval_progress(
    Detail { row, needed, .. }: &Detail,
    progress: ApprovalProgress,
) -> Line {
    let ApprovalProgress { recorded, required } = progress;
    let count = match required {
        Some(required) => format!("Recorded: {recorded} of {required}."),
        None if !needed.is_empty() => format!("Recorded: {recorded} so far."),
        None => format!("Recorded: {recorded} so far; the total is not known."),
    };
    let line = trusted_line(count, Tone::Strong).append_trusted(" It waits for ", Tone::Plain);
    match row.need {
        _ if row.permissions.acknowledge => line.append_trusted("your answer", Tone::Plain),
        Some(ApprovalKind::SecondPerson) => line.append_trusted("another person", Tone::Plain),
        _ => line.append_untrusted(&row.actor.person, 40, Tone::Plain),
    }
    .append_trusted(". Nothing has run.", Tone::Plain)
}

/// Renders why a request is deferred. The outcome's message is not used, because it also tells the
/// caller when the request resumes.
fn explain_deferral(detail: &Detail) -> Line {
    let cause = match (&detail.explanation, detail.row.continuation.as_deref()) {
        (Some(_), _) => return render_explanation(detail),
        (_, Some(Decision::AWAIT_SETTLEMENT)) => "An earlier action here has an unknown outcome.",
        (_, Some(Decision::AWAIT_EARLIER_WRITE)) => "An earlier write here is deferred.",
        (_, Some(Decision::AWAIT_CONFIGURATION)) => "Its configuration does not load.",
        (_, Some(Decision::AWAIT_CONNECTOR)) => "The facts needed to decide are not available.",
        _ => "Policy cannot decide yet.",
    };
    trusted_line(cause, Tone::Plain)
}

/// Renders the policy's explanation, or the outcome's message if there is none.
fn render_explanation(detail: &Detail) -> Line {
    detail.explanation.as_ref().map_or_else(
        || render_message(detail),
        |explanation| untrusted_line(explanation, 600, Tone::Plain),
    )
}

/// Renders the outcome's message. For an agent's request it is prefixed, because it is advice to
/// the model and not to the reviewer.
fn render_message(Detail { row, outcome, .. }: &Detail) -> Line {
    let prefix = if row.actor.agent.is_some() { "The model is told: " } else { "" };
    trusted_line(prefix, Tone::Dim).append_untrusted(&outcome.message, 600, Tone::Plain)
}

fn explain_stale_cause(cause: StaleCause) -> &'static str {
    match cause {
        StaleCause::Changed => "Something changed as you read: your answer is void. Nothing ran.",
        StaleCause::Ineligible => {
            "You may no longer answer this: your answer is void. Nothing ran."
        }
        StaleCause::Expired => "Your answer lapsed before the grant. Nothing ran.",
    }
}

fn render_details(
    state: &State,
    request: &OpenRequest,
    detail: &Detail,
    width: usize,
    content_rows: usize,
) -> Vec<Line> {
    let (text_width, outcome) = (width - LABEL_WIDTH, &detail.outcome);
    let mut lines = Vec::new();
    let changed =
        detail.stale.as_ref().map_or(&detail.changed_since_proposed, |stale| &stale.changes);
    lines.extend(add_label("Changed", Tone::Caution, render_changes(changed, text_width)));
    if request.stale_answer().is_some() {
        let current_status = if detail.row.permissions.acknowledge {
            trusted_line("It needs your answer again. Press ", Tone::Plain)
                .append_trusted(state.settings.keys.label(Action::Acknowledge), Tone::Accent)
                .append_trusted(" to review it afresh.", Tone::Plain)
        } else {
            trusted_line(outcome.status.name(), Tone::from_status(outcome.status))
                .append_with_dot(render_explanation(detail))
        };
        lines.extend(add_label("Now", Tone::Dim, current_status.wrap(text_width, 3)));
    }
    let approvals = super::approvals::render_sections(detail, text_width);
    lines.extend(approvals.into_iter().flat_map(|section| section.into_rows(usize::MAX, width)));
    if let Some(reason) = &outcome.decline_reason {
        let rows = untrusted_line(reason, MAX_TEXT_CELLS, Tone::Plain).wrap(text_width, usize::MAX);
        lines.extend(add_label("Reason", Tone::Dim, rows));
    }
    if let Some(original) = outcome.replaces {
        let prefix =
            trusted_line(original.to_string(), Tone::Plain).append_trusted(", made by ", Tone::Dim);
        let line = prefix.append_untrusted(&detail.row.actor.person, 40, Tone::Plain);
        lines.extend(add_label("An edit of", Tone::Dim, vec![line]));
    }
    if detail.content.is_some() {
        let preview = summary::render_preview(&detail.row, text_width * content_rows);
        lines.extend(add_label("Content", Tone::Dim, preview.wrap(text_width, content_rows)));
    }
    lines.extend(
        outcome.digest.into_iter().flat_map(|digest| summary::render_digest(digest, width)),
    );
    lines.extend(render_system_report(outcome, width, 3));
    lines
}

/// Renders one fact change for each row, with the old values aligned.
fn render_changes(changes: &[Change], width: usize) -> Vec<Line> {
    let names = changes
        .iter()
        .map(|change| untrusted_line(&change.name, MAX_VALUE_WIDTH, Tone::Plain).width())
        .max();
    let rows = |change| summary::render_change(change, names.unwrap_or(0) + 2).wrap(width, 2);
    changes.iter().flat_map(rows).collect()
}

/// Renders the before state, after state and output that the external system reported, each in at
/// most `rows` rows.
pub(super) fn render_system_report(outcome: &Outcome, width: usize, rows: usize) -> Vec<Line> {
    let (width, effect) = (width - LABEL_WIDTH, outcome.effect.as_ref());
    let content = outcome.output().and_then(extract_mcp_text);
    let parts = [
        ("Before", effect.map(|effect| &effect.before)),
        ("After", effect.map(|effect| &effect.after)),
        ("Output", content.as_ref().or(outcome.output())),
    ];
    let part = |(label, value): (&str, Option<&Value>)| {
        let text = |value| {
            untrusted_line(
                &lazy_json::to_plain_text(value),
                width.saturating_mul(rows).min(MAX_TEXT_CELLS),
                Tone::Plain,
            )
        };
        let field = |(name, value): (&String, _)| {
            untrusted_line(name, MAX_VALUE_WIDTH, Tone::Dim).append_spaces(1).append(text(value))
        };
        let items: Vec<Line> = match value {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Object(fields)) => fields.iter().take(64).map(field).collect(),
            Some(other) => vec![text(other)],
        };
        add_label(label, Tone::Dim, truncate_rows(pack_items(items, width), rows, width))
    };
    parts.into_iter().flat_map(part).collect()
}

/// Returns the joined text of an MCP tool result, if all of its content blocks are text.
fn extract_mcp_text(output: &Value) -> Option<Value> {
    let blocks = output.get("content").filter(|_| output.get("isError").is_some())?.as_array()?;
    let texts: Option<Vec<&str>> = blocks.iter().map(|block| block.get("text")?.as_str()).collect();
    texts.filter(|texts| !texts.is_empty()).map(|texts| texts.join("\n").into())
}

/// Returns the section's title and rows, with the first decision next to the latest.
fn render_decisions(detail: &Detail, frame: Frame) -> (Line, Vec<Line>) {
    let column = (frame.inner_width() - LABEL_WIDTH).min(88) / 2;
    let mut decisions = detail.timeline.iter().filter_map(|step| render_decision(step, column - 1));
    let (first, fresh) = (decisions.next().unwrap_or_default(), decisions.next_back());
    let title = match fresh {
        Some(_) => {
            let append_heading = |title: Line, column: usize, content| {
                let gap = column.saturating_sub(title.width() + 3);
                title
                    .append_spaces(1)
                    .append_repeated('─', gap, frame.tone)
                    .append_spaces(1)
                    .append_trusted(content, Tone::Strong)
            };
            let first =
                append_heading(trusted_line("Policy", Tone::Strong), LABEL_WIDTH, "First decision");
            append_heading(first, LABEL_WIDTH + column, "Fresh decision")
        }
        None => trusted_line("Decision", Tone::Strong),
    };
    let rows =
        ["Outcome", "Reason", "Based on"].into_iter().zip(first).zip(fresh.unwrap_or_default());
    let rows = rows.filter(|((_, first), fresh)| !(first.is_empty() && fresh.is_empty()));
    let row = |((label, first), fresh): ((&str, Line), Line)| {
        trusted_line(label, Tone::Dim)
            .fit_to_width(LABEL_WIDTH)
            .append(first.truncate(column - 1).fit_to_width(column))
            .append(fresh)
    };
    (title, rows.map(row).collect())
}

fn render_decision(step: &Step, max_width: usize) -> Option<[Line; 3]> {
    let StepKind::Decided { verdict, reason_code, version, answers, .. } = &step.kind else {
        return None;
    };
    let version = version.as_ref().filter(|version| !version.is_empty()).map(|version| {
        trusted_line("facts at ", Tone::Plain).append(summary::render_version(
            version,
            16,
            Tone::Strong,
        ))
    });
    let answers =
        (*answers > 0).then(|| trusted_line(format_count(*answers, "answer"), Tone::Plain));
    let basis = version.unwrap_or_default().append_with_dot(answers.unwrap_or_default());
    Some([
        evidence::render_verdict(*verdict),
        untrusted_line(reason_code, max_width, Tone::Plain),
        basis,
    ])
}
