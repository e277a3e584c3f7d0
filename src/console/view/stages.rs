//! The progress indicator: the state of each workflow stage, derived from a request's receipts.

use super::frame::Frame;
use super::line::{Line, trusted_line};
use super::theme::Tone;
use crate::console::open_request::OpenRequest;
use crate::gateway::{Detail, StepKind};
use crate::kernel::{ApprovalKind, Observed, Status, Verdict};

#[derive(Clone, Copy, PartialEq)]
enum StageState {
    NotStarted,
    Current,
    Passed,
    Skipped,
    Failed,
}

/// Returns the state of each stage: validation, first decision, review, fresh decision, grant and
/// execution.
fn compute_stage_states(detail: &Detail) -> [StageState; 6] {
    use StageState::{Current, Failed, NotStarted, Passed, Skipped};
    let [mut validation, mut policy, mut review, mut recheck, mut grant, mut execution] =
        [NotStarted; 6];
    for step in &detail.timeline {
        match &step.kind {
            StepKind::Proposed { .. } => (validation, policy) = (Passed, Current),
            StepKind::Rejected { .. } => validation = Failed,
            StepKind::Decided { verdict, .. } => {
                let state = match verdict {
                    Verdict::Denied => Failed,
                    Verdict::Deferred => Current,
                    _ => Passed,
                };
                match (verdict.approval_kind(), review) {
                    (Some(_), _) => {
                        (policy, review, recheck, grant, execution) =
                            (Passed, Current, NotStarted, NotStarted, NotStarted)
                    }
                    (None, Passed) if recheck == Failed && state != Passed => {}
                    (None, Passed) => recheck = state,
                    (None, _) if state == Passed => {
                        (policy, review, recheck) = (Passed, Skipped, Skipped)
                    }
                    (None, _) => (policy, review) = (state, NotStarted),
                }
            }
            StepKind::Answered { .. } => (review, recheck) = (Passed, Current),
            StepKind::Stale { .. } => recheck = Failed,
            StepKind::Granted { .. } => grant = Passed,
            StepKind::Claimed { .. } | StepKind::Ambiguous { .. } => execution = Current,
            StepKind::Completed { observed: Observed::Errored, .. } => execution = Failed,
            StepKind::Completed { .. } => execution = Passed,
            StepKind::FailedNoWrite { .. } => execution = Failed,
            _ => {}
        }
    }
    if detail.row.status == Status::Granted {
        grant = Current;
    }
    let current_state = match detail.row.status {
        Status::Executed => Passed,
        status if status.is_open() => Current,
        _ => Failed,
    };
    [validation, policy, review, recheck, grant, execution]
        .map(|state| if state == Current { current_state } else { state })
}

/// Renders the stages as the bottom border of `frame`.
pub(super) fn render_stage_border(frame: Frame, detail: &Detail, request: &OpenRequest) -> Line {
    let stages = render_stages(detail, request, frame.max_title_width(), frame.tone);
    frame.render_bottom(stages, Line::default())
}

/// Renders the stages in `width` cells, joined by lines in `line_tone`.
pub(super) fn render_stages(
    detail: &Detail,
    request: &OpenRequest,
    width: usize,
    line_tone: Tone,
) -> Line {
    let shows_stale_answer = request.stale_answer().is_some() && request.shows_outcome;
    let review = match (detail.row.permissions.acknowledge, detail.row.need) {
        (true, _) => "your review",
        (false, Some(ApprovalKind::SecondPerson)) if !shows_stale_answer => "second person",
        (false, _) => "review",
    };
    let mut states = compute_stage_states(detail);
    // The request is pending again, but this screen reports the stale answer, so show the re-check
    // as failed.
    if shows_stale_answer && detail.row.status == Status::Pending {
        let [validation, policy, _, _, grant, execution] = states;
        states = [validation, policy, StageState::Passed, StageState::Failed, grant, execution];
    }
    let names = ["validate", "policy", review, "re-check", "grant", "execute"];
    let stage = |(name, state)| match state {
        StageState::Passed => trusted_line("✓ ", Tone::Success).append_trusted(name, Tone::Plain),
        StageState::Current => trusted_line("● ", Tone::Accent).append_trusted(name, Tone::Accent),
        StageState::Failed => trusted_line("✗ ", Tone::Error).append_trusted(name, Tone::Error),
        StageState::NotStarted => trusted_line("○ ", Tone::Dim).append_trusted(name, Tone::Dim),
        StageState::Skipped => trusted_line("– ", Tone::Dim).append_trusted(name, Tone::Dim),
    };
    let mut stages: Vec<Line> = names.into_iter().zip(states).map(stage).collect();
    // On a narrow screen, omit the first stage if it passed.
    if stages.iter().map(|stage| stage.width() + 1).sum::<usize>() > width
        && states.starts_with(&[StageState::Passed])
    {
        stages.remove(0);
    }
    let gap = width.saturating_sub(stages.iter().map(Line::width).sum()) / (stages.len() - 1);
    let join_stages = |line: Line, stage| match gap {
        ..=2 => line.append_spaces(gap.max(1)).append(stage),
        _ => line
            .append_spaces(1)
            .append_repeated('─', (gap - 2).min(4), line_tone)
            .append_spaces(1)
            .append(stage),
    };
    stages.into_iter().reduce(join_stages).unwrap_or_default()
}
