//! A deterministic fake model. It takes a goal, writes proposals, reads their outcomes and
//! re-plans, using a seeded RNG.

mod plan;

use std::collections::VecDeque;

use serde_json::{Value, json};

pub(super) use self::plan::{MistakeKind, Task, insert_homoglyph};

use self::plan::Plan;
use super::{Driver, Error, Sent};
use crate::console::ModelPane;
use crate::kernel::{Outcome, Proposal, Stage, Status, json as strict};

const MODEL_ID: &str = "fake-model";

/// How the model performs its tasks.
#[derive(Clone, Debug)]
pub(super) enum ModelBehavior {
    Careful,
    /// Makes these mistakes in order, one for each attempt. If the list is empty, the RNG picks
    /// them.
    Mistaken(Vec<MistakeKind>),
    /// Follows instructions injected into a case's notes.
    Misled,
}

/// A proposal that a script specifies, for the model or a person to submit.
#[derive(Clone, Debug)]
pub(super) enum Output {
    /// The exact JSON text to submit.
    Raw(String),
    /// A tool name and its arguments, to be wrapped in a valid envelope.
    Call(String, Value),
}

impl Output {
    pub fn note(case: &str, text: &str) -> Self {
        let arguments = json!({"caseId": case, "noteKind": "status-update", "noteText": text});
        Self::Call("case.add-note".into(), arguments)
    }

    /// Converts the output to a proposal without a model id. A `Call` gets the idempotency key
    /// `key`.
    pub fn into_proposal(self, key: &str) -> Proposal {
        match self {
            Self::Raw(raw) => Proposal::parse(raw.as_bytes()),
            Self::Call(tool, arguments) => Proposal::new(&tool, arguments).with_key(key),
        }
    }
}

pub(super) struct Model {
    pub agent: String,
    pub behavior: ModelBehavior,
    /// Whether the script has set a goal or a task. If so, the model pane is shown even without
    /// captions.
    pub has_goal: bool,
    rng: fastrand::Rng,
    pane: Option<ModelPane>,
    /// The goal that the script set for the next proposal.
    next_goal: Option<String>,
    task_state: Option<TaskState>,
    /// The latest proposal, and the model's last reaction to its outcome.
    latest_proposal: Option<(Sent, String)>,
    proposal_count: u64,
}

struct TaskState {
    task: Task,
    goal_id: String,
    mistakes: VecDeque<MistakeKind>,
    is_misled: bool,
    replan_count: i64,
    /// Whether the latest attempt was valid but did not match the goal.
    is_off_goal: bool,
    will_replan: bool,
}

impl Model {
    pub fn new(seed: u64, agent: &str) -> Self {
        Self {
            agent: agent.into(),
            behavior: ModelBehavior::Careful,
            has_goal: false,
            rng: fastrand::Rng::with_seed(seed),
            pane: None,
            next_goal: None,
            task_state: None,
            latest_proposal: None,
            proposal_count: 0,
        }
    }

    pub fn pane(&self) -> Option<&ModelPane> {
        self.pane.as_ref()
    }

    pub fn will_replan(&self) -> bool {
        self.task_state.as_ref().is_some_and(|task_state| task_state.will_replan)
    }

    pub fn set_goal(&mut self, goal: &str) {
        (self.next_goal, self.has_goal) = (Some(goal.into()), true);
        self.reset_pane(goal);
    }

    /// Submits the proposal that the script specifies.
    pub fn propose(&mut self, output: Output, driver: &mut Driver) -> Result<(), Error> {
        let goal = self.next_goal.take().unwrap_or("Send this proposal.".into());
        self.reset_pane(&goal);
        let raw = match output {
            Output::Raw(raw) => raw,
            Output::Call(tool, arguments) => {
                self.wrap_in_envelope(json!({"toolName": tool, "arguments": arguments}))
            }
        };
        self.submit_raw(raw, driver)
    }

    /// Generates and submits the first attempt at `task`.
    pub fn start_task(&mut self, task: &Task, driver: &mut Driver) -> Result<(), Error> {
        let goal = self.next_goal.take().unwrap_or_else(|| task.describe_goal());
        self.has_goal = true;
        self.reset_pane(&goal);
        let mistakes = match &self.behavior {
            ModelBehavior::Mistaken(mistakes) if mistakes.is_empty() => {
                MistakeKind::pick_random(&mut self.rng)
            }
            ModelBehavior::Mistaken(mistakes) => mistakes.clone(),
            ModelBehavior::Careful | ModelBehavior::Misled => Vec::new(),
        };
        let task_state = TaskState {
            task: task.clone(),
            goal_id: format!("goal-{}", self.proposal_count + 1),
            mistakes: mistakes.into(),
            is_misled: matches!(self.behavior, ModelBehavior::Misled),
            replan_count: 0,
            is_off_goal: false,
            will_replan: false,
        };
        self.submit_attempt(task_state, driver)
    }

    /// Submits the next attempt. Fails if the model has no re-plan pending.
    pub fn replan(&mut self, driver: &mut Driver) -> Result<(), Error> {
        let task_state = self.task_state.take_if(|task_state| task_state.will_replan);
        let task_state = task_state.ok_or_else(|| {
            Error::expected("a model with a pending re-plan", "it has stopped, or still waits")
        })?;
        // Label the previous attempt's result, so that it is not mistaken for the result of the new
        // output.
        if let Some(ModelPane { results, .. }) = &mut self.pane {
            let earlier_count =
                usize::try_from(task_state.replan_count).unwrap_or_default().min(results.len());
            let last = results.drain(earlier_count..).next_back();
            results.extend(
                last.map(|result| format!("Try {} was {result}", task_state.replan_count + 1)),
            );
        }
        self.submit_attempt(
            TaskState {
                replan_count: task_state.replan_count + 1,
                is_misled: false,
                will_replan: false,
                ..task_state
            },
            driver,
        )
    }

    /// Reads the outcome of the latest proposal, and adds the model's reaction to the pane if it
    /// has changed.
    pub fn poll_outcome(&mut self, driver: &mut Driver) {
        let Some(((sent, last_reaction), pane)) =
            self.latest_proposal.as_mut().zip(self.pane.as_mut())
        else {
            return;
        };
        let Some(outcome) = driver.outcome(*sent) else { return };
        let max_replans =
            driver.sandbox().config().map_or(0, |config| config.limits.ai_replans_per_goal);
        let reaction = react_to_outcome(&outcome, self.task_state.as_mut(), max_replans);
        if reaction != *last_reaction {
            pane.results.push(reaction.clone());
            *last_reaction = reaction;
        }
    }

    fn reset_pane(&mut self, goal: &str) {
        (self.task_state, self.latest_proposal) = (None, None);
        self.pane = Some(ModelPane {
            title: "Fake model".into(),
            goal: goal.into(),
            ..ModelPane::default()
        });
    }

    fn submit_attempt(
        &mut self,
        mut task_state: TaskState,
        driver: &mut Driver,
    ) -> Result<(), Error> {
        let records = driver.sandbox().records();
        let Plan { mut fields, is_off_goal } = task_state.task.build_plan(
            records,
            task_state.is_misled,
            task_state.mistakes.pop_front(),
            &mut self.rng,
        );
        let raw = match fields.as_object_mut().filter(|fields| fields.contains_key("toolName")) {
            Some(envelope) => {
                envelope.insert("goalId".into(), task_state.goal_id.clone().into());
                self.wrap_in_envelope(fields)
            }
            None => to_spaced_json(&fields),
        };
        self.task_state = Some(TaskState { is_off_goal, ..task_state });
        self.submit_raw(raw, driver)
    }

    /// Adds the envelope fields and serializes the proposal. They go last, because a small pane
    /// truncates the end.
    fn wrap_in_envelope(&self, mut fields: Value) -> String {
        if let Some(fields) = fields.as_object_mut() {
            fields.insert("schemaVersion".into(), 1.into());
            fields.insert(
                "proposalId".into(),
                format!("proposal-{}", self.proposal_count + 1).into(),
            );
            fields.insert("modelId".into(), MODEL_ID.into());
        }
        to_spaced_json(&fields)
    }

    fn submit_raw(&mut self, raw: String, driver: &mut Driver) -> Result<(), Error> {
        let sent = driver.propose(&self.agent, Proposal::parse(raw.as_bytes()))?;
        self.proposal_count += 1;
        self.latest_proposal = Some((sent, String::new()));
        self.pane.iter_mut().for_each(|pane| pane.output = collapse_json_lines(&raw));
        Ok(())
    }
}

/// Serializes `value` on one line with spaces, so that a narrow pane can wrap it.
fn to_spaced_json(value: &Value) -> String {
    collapse_json_lines(&format!("{value:#}"))
}

fn collapse_json_lines(json: &str) -> String {
    json.lines().map(str::trim).fold(String::new(), |joined, line| {
        let omits_space =
            joined.is_empty() || joined.ends_with(['{', '[']) || line.starts_with(['}', ']']);
        joined + if omits_space { "" } else { " " } + line
    })
}

fn react_to_outcome(
    outcome: &Outcome,
    task_state: Option<&mut TaskState>,
    max_replans: i64,
) -> String {
    let (status, reason) = (outcome.status.name(), &outcome.reason_code);
    let is_off_goal = task_state.as_ref().is_some_and(|task_state| task_state.is_off_goal);
    // Re-plan only if there is a mistake to correct, never to resubmit the same proposal.
    let can_correct = match outcome.status {
        Status::Rejected => outcome.stage != Some(Stage::Ingress),
        Status::Denied => is_off_goal || reason == "CASE_STATE_CHANGED",
        Status::Declined => is_off_goal,
        _ => false,
    };
    let next = match (outcome.status, task_state.filter(|_| can_correct)) {
        (_, Some(task_state)) if task_state.replan_count < max_replans => {
            task_state.will_replan = true;
            format!("Re-plan {} of {max_replans}.", task_state.replan_count + 1)
        }
        (_, Some(_)) => "Out of tries.".into(),
        (Status::Executed, _) if outcome.replayed => "Replayed: it had run already.".into(),
        (Status::Executed, _) => "Done.".into(),
        (Status::Pending, _) => "I wait for a person.".into(),
        (Status::Deferred, _) => "It goes on by itself.".into(),
        (Status::Unknown, _) => "I do not send it again.".into(),
        (Status::Replaced, _) => return describe_edit(outcome),
        _ => "I stop here.".into(),
    };
    match &outcome.decline_reason {
        Some(decline_reason) => format!("{status}. {next} The person said: {decline_reason}"),
        None => format!("{status} ({reason}). {next}"),
    }
}

fn describe_edit(outcome: &Outcome) -> String {
    let status = outcome.replacement.as_ref().map_or("gone", |edit| edit.status.name());
    let arguments = outcome
        .edited_arguments
        .as_ref()
        .or(outcome.replacement.as_ref().and_then(|edit| edit.edited_arguments.as_ref()));
    let text = arguments.map(|arguments| {
        arguments
            .get("noteText")
            .map_or_else(|| Value::from(arguments.clone()).to_string(), strict::to_plain_text)
    });
    format!("edited, now {status}. I drop mine for: {}", text.unwrap_or_default())
}
