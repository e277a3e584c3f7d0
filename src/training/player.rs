//! Executes a script one step at a time, running the gateway's stages between steps. It never
//! sleeps: it reports how long to display each screen, and the caller sleeps, records the delay or
//! ignores it.

use std::time::Duration;

use super::config_edit::{self, ConfigEdit};
use super::driver::DEFAULT_AGENT;
use super::model::Model;
use super::script::{Action, CaptionMode, Expectation};
use super::{Counters, Driver, Error, Fault, Script, ScriptError};
use crate::console::{Event, Key, Scene, Screen, Settings};
use crate::gateway::CallKind;
use crate::kernel::Status;
use crate::text::show;

const KEY_DELAY: Duration = Duration::from_millis(700);
const TYPING_DELAY: Duration = Duration::from_millis(45);
const DIGIT_DELAY: Duration = Duration::from_millis(180);
const MODEL_OUTPUT_DELAY: Duration = Duration::from_millis(1200);

pub(super) struct Player {
    pub script: Script,
    pub driver: Driver,
    pub model: Model,
    /// The index of the next step.
    pub next_index: usize,
    /// Whether the script has paused the gateway with `gateway hold`.
    pub is_gateway_paused: bool,
    /// The latest caption, as `(step index, mode, text)`.
    pub caption: Option<(usize, CaptionMode, String)>,
    /// The driver's counters at the last reset. Displayed counts are relative to these.
    counter_baseline: Counters,
    current_scene: Scene,
    request_count: u64,
    terminal: Option<TerminalProperties>,
}

/// The properties of a real terminal. They override the script's size and colour settings.
#[derive(Clone, Copy)]
pub(super) struct TerminalProperties {
    pub size: (u16, u16),
    pub has_colour: bool,
    /// Whether the terminal has reported that it does not reorder right-to-left text.
    pub is_reordering_off: bool,
}

impl Player {
    pub fn new(script: Script) -> Result<Self, Error> {
        let mut driver = Driver::new(script.seed)?;
        driver.set_paused(true)?;
        let (model, counter_baseline) = (Model::new(script.seed, DEFAULT_AGENT), driver.counters());
        Ok(Self {
            script,
            driver,
            model,
            next_index: 0,
            is_gateway_paused: false,
            caption: None,
            counter_baseline,
            current_scene: Scene::default(),
            request_count: 0,
            terminal: None,
        })
    }

    /// Returns the gateway's next stage, or `None` if it is idle or paused.
    pub fn pending_stage(&self) -> Option<CallKind> {
        self.driver.simulator.next_stage().filter(|_| !self.is_gateway_paused)
    }

    pub fn is_finished(&self) -> bool {
        self.pending_stage().is_none() && self.next_index >= self.script.steps.len()
    }

    /// Returns how long to display the screen before the pending stage runs, if there is one.
    pub fn stage_delay(&self) -> Option<Duration> {
        self.pending_stage()
            .map(|stage| Duration::from_millis(if stage == CallKind::Settle { 3000 } else { 1200 }))
    }

    /// Runs the pending gateway stage, or else the next script step. Returns the action if a step
    /// ran.
    pub fn advance(&mut self) -> Result<Option<Action>, ScriptError> {
        if self.pending_stage().is_some() {
            return self.driver.step().map(|()| None).map_err(|error| self.locate_error(error));
        }
        let Some(step) = self.script.steps.get(self.next_index).cloned() else { return Ok(None) };
        self.next_index += 1;
        let next_action = self.script.steps.get(self.next_index).map(|step| &step.action);
        // An operation and its policy are written by consecutive steps and are only valid together,
        // so ignore a configuration error between them.
        let is_config_incomplete = matches!(next_action, Some(Action::Configure(_)));
        match self.perform_action(&step.action) {
            Ok(()) => Ok(Some(step.action)),
            Err(Error::Config(_)) if is_config_incomplete => Ok(Some(step.action)),
            Err(error) => Err(self.locate_error(error)),
        }
    }

    /// Wraps `error` with the line number of the most recent step.
    pub fn locate_error(&self, error: impl ToString) -> ScriptError {
        let step = self.next_index.checked_sub(1).and_then(|index| self.script.steps.get(index));
        ScriptError { line: step.map(|step| step.line), message: error.to_string() }
    }

    /// Returns how long to display the screen after [`Self::advance`] returned `step`.
    pub fn compute_delay_after(&self, step: Option<&Action>) -> Duration {
        self.stage_delay().unwrap_or(match step {
            _ if self.caption.is_none() && self.script.stop_indices().next().is_some() => {
                Duration::ZERO
            }
            Some(Action::Caption(_, text)) => estimate_reading_time(text),
            Some(Action::Type(_)) => TYPING_DELAY,
            Some(Action::CodeDigit(_)) => DIGIT_DELAY,
            Some(
                Action::Press(_) | Action::Paste(_) | Action::Open(_) | Action::SwitchUser { .. },
            ) => KEY_DELAY,
            Some(
                Action::Goal(_)
                | Action::Task(_)
                | Action::Replan
                | Action::Propose(_)
                | Action::Rewrite(..)
                | Action::Submit(_),
            ) => MODEL_OUTPUT_DELAY,
            _ => Duration::ZERO,
        })
    }

    pub fn perform_action(&mut self, action: &Action) -> Result<(), Error> {
        let (driver, model) = (&mut self.driver, &mut self.model);
        match action {
            Action::Size(..) if self.terminal.is_some() => {}
            Action::Size(columns, rows) => driver.resize(*columns, *rows)?,
            Action::SwitchUser { person, role } => driver.act_as(person, role.as_deref())?,
            Action::Agent(id) if driver.sandbox().config()?.directory.agents.contains_key(id) => {
                model.agent.clone_from(id)
            }
            Action::Agent(id) => return Err(Error::unknown("agent", id)),
            Action::Configure(edit) => self.apply_config_edit(edit)?,
            Action::Record(record) => driver.put_record((**record).clone())?,
            Action::SetFacts(id, changes) => driver.set_record(id, changes.clone())?,
            Action::SetText(id, text) => driver.set_text(id, text)?,
            Action::ReplaceText(replacement) => {
                driver.set_text(&replacement.record, &driver.build_text(replacement)?)?
            }
            Action::Rewrite(tool, replacement) => {
                model.propose(driver.build_rewrite(tool, replacement)?, driver)?
            }
            Action::Goal(goal) => model.set_goal(goal),
            Action::Model(behavior) => model.behavior = behavior.clone(),
            Action::Task(task) => model.start_task(task, driver)?,
            Action::Replan => model.replan(driver)?,
            Action::Propose(output) => model.propose(output.clone(), driver)?,
            Action::Submit(output) => {
                self.request_count += 1;
                let request =
                    output.clone().into_proposal(&format!("request-{}", self.request_count));
                driver.propose(&driver.person.clone(), request)?;
            }
            Action::Open(filter) => driver.open(filter)?,
            Action::Press(key) | Action::Type(key) => driver.key(*key)?,
            Action::Paste(text) => driver.send(Event::Paste(text.clone()))?,
            Action::CodeDigit(index) => driver
                .require_code()?
                .chars()
                .skip(*index)
                .take(1)
                .try_for_each(|digit| driver.key(Key::Char(digit)))?,
            Action::RequireDeclinePrompt if driver.state().screen() == Screen::Decline => {}
            Action::RequireDeclinePrompt => {
                return Err(Error::expected(
                    "the field for a decline's reason",
                    "it is not on screen",
                ));
            }
            Action::ScrollToEnd => driver.scroll_to_end()?,
            Action::Wait(duration) => driver.advance(*duration)?,
            Action::Fault(fault) => driver.set_fault(*fault)?,
            Action::PauseGateway(is_paused) => self.is_gateway_paused = *is_paused,
            Action::StepGateway if driver.simulator.next_stage().is_some() => driver.step()?,
            Action::StepGateway => {
                return Err(Error::expected("a stage for the gateway to take", "it is idle"));
            }
            Action::Caption(mode, text) => {
                // Reset the counters at the first caption, so that they exclude the lesson's setup.
                if self.caption.replace((self.next_index - 1, *mode, text.clone())).is_none() {
                    self.counter_baseline = driver.counters();
                }
            }
            Action::ResetCounters => self.counter_baseline = driver.counters(),
            Action::Expect(expectation) => self.check_expectation(expectation)?,
            Action::Snapshot(_) => {}
        }
        Ok(())
    }

    fn apply_config_edit(&mut self, edit: &ConfigEdit) -> Result<(), Error> {
        let mut files = self.driver.sandbox().files().clone();
        edit.apply(&mut files)?;
        if let Some(settings) =
            config_edit::find_changed_console_settings(self.driver.sandbox().files(), &files)?
        {
            self.apply_settings(settings)?;
        }
        self.driver.configure(|old| *old = files)
    }

    pub fn check_expectation(&mut self, expectation: &Expectation) -> Result<(), Error> {
        let (is_met, expected, found) = match expectation {
            Expectation::Text { text, is_present } => {
                let (negation, found) = if *is_present {
                    ("", "it is not there")
                } else {
                    ("not to see ", "it is there")
                };
                let is_met = self.driver.text().contains(text) == *is_present;
                // Format with `{:?}`, because `show` would escape a token such as `⟦TAB⟧` a second
                // time.
                (is_met, format!("{negation}{text:?} on the screen"), found.into())
            }
            Expectation::Status(status, reason) => {
                let sent = self
                    .driver
                    .simulator
                    .last_sent()
                    .ok_or_else(|| Error::expected("a status", "nothing has been proposed"))?;
                let outcome = self.driver.outcome(sent);
                let (actual, code) = outcome.map_or((Status::Running, String::new()), |outcome| {
                    (outcome.status, outcome.reason_code)
                });
                let format_status = |status: &Status, reason: &str| {
                    show(format!("{} {reason}", status.name()).trim_end())
                };
                let is_met =
                    actual == *status && reason.as_ref().is_none_or(|reason| *reason == code);
                let expected = format!(
                    "the status `{}`",
                    format_status(status, reason.as_deref().unwrap_or_default())
                );
                (is_met, expected, format!("it is `{}`", format_status(&actual, &code)))
            }
            Expectation::Effects(resource, count) => {
                let sandbox = self.driver.sandbox();
                let effects = sandbox.count_effects(resource.as_deref())?;
                // A misspelt id also has zero effects, so check that the record exists.
                if let Some(id) = resource.as_ref().filter(|_| effects == 0) {
                    sandbox.records().get_record(id).map_err(|_| Error::unknown("record", id))?;
                }
                (
                    effects == *count,
                    format!("the count of effects to be {count}"),
                    format!("it is {effects}"),
                )
            }
            Expectation::Counter(index, count) => {
                let (name, actual_count) =
                    self.list_relative_counters().into_iter().nth(*index).unwrap_or_default();
                (
                    actual_count == *count,
                    format!("the count of {name} to be {count}"),
                    format!("it is {actual_count}"),
                )
            }
        };
        if is_met { Ok(()) } else { Err(Error::expected(expected, found)) }
    }

    fn list_relative_counters(&self) -> Vec<(String, u64)> {
        let counts =
            self.driver.counters().to_array().into_iter().zip(self.counter_baseline.to_array());
        Counters::NAMES
            .into_iter()
            .zip(counts)
            .map(|(name, (actual, counter_baseline))| (name.into(), actual - counter_baseline))
            .collect()
    }

    /// Builds the scene to show around the console. It is empty if the script has had no caption
    /// and no goal.
    pub fn build_scene(&mut self) -> Scene {
        self.model.poll_outcome(&mut self.driver);
        let Some((_, mode, text)) = &self.caption else {
            return Scene {
                model: self.model.pane().filter(|_| self.model.has_goal).cloned(),
                ..Scene::default()
            };
        };
        let narration = self.describe_stage().filter(|_| *mode != CaptionMode::Continue);
        Scene {
            caption: Some(narration.unwrap_or(text).into()),
            model: self.model.pane().cloned(),
            counters: self.list_relative_counters(),
            keys: self.build_key_hints(None, false),
            has_keyboard: false,
            menu: None,
        }
    }

    /// Returns a caption that describes the pending gateway stage.
    pub fn describe_stage(&self) -> Option<&'static str> {
        Some(match (self.pending_stage()?, self.driver.simulator.triggered_fault) {
            (CallKind::Facts | CallKind::Inspect, _) => {
                "The host reads the facts as they are now, and policy decides…"
            }
            (CallKind::Apply, _) => {
                "Policy allows it. A one-use grant is claimed, and the executor is called…"
            }
            (CallKind::Settle, Some(Fault::CrashBeforeWrite | Fault::CrashAfterWrite)) => {
                "The gateway has crashed. Another finds its claim, and never retries blindly: it asks the system what became of that execution…"
            }
            (CallKind::Settle, _) => {
                "No response came, so the write may or may not have happened. The gateway never retries blindly: it asks the system what became of it…"
            }
        })
    }

    /// Returns the hints for the playback keys. Recordings include them too, so that their layout
    /// matches a live lesson.
    pub fn build_key_hints(
        &self,
        space_label: Option<&str>,
        can_pause: bool,
    ) -> Vec<(Key, String)> {
        let (passed_count, stop_count) = (
            self.script.stop_indices().filter(|stop| *stop < self.next_index).count(),
            self.script.stop_indices().count(),
        );
        let space_label = space_label.unwrap_or(match &self.caption {
            Some((index, CaptionMode::Invite, _))
                if self
                    .script
                    .list_expectations_after(*index)
                    .iter()
                    .all(|(step, _)| *step >= self.next_index) =>
            {
                "show me"
            }
            _ if self.is_finished() => "lessons",
            _ => "next",
        });
        let space_label = if passed_count == 0 {
            space_label.into()
        } else {
            format!("{space_label} ({passed_count}/{stop_count})")
        };
        let play = if can_pause { "pause" } else { "play" };
        let keys = [
            (' ', &*space_label),
            ('b', "back"),
            ('p', play),
            ('r', "restart"),
            ('f', "faults"),
            ('m', "menu"),
        ];
        keys.map(|(key, label)| (Key::Char(key), label.to_owned())).into()
    }

    pub fn attach_terminal(&mut self, terminal: TerminalProperties) -> Result<(), Error> {
        self.terminal = Some(terminal);
        self.driver.resize(terminal.size.0, terminal.size.1)?;
        self.apply_settings(Settings::default())
    }

    fn apply_settings(&mut self, mut settings: Settings) -> Result<(), Error> {
        settings.color &= self.terminal.is_none_or(|terminal| terminal.has_colour);
        self.current_scene = Scene::default();
        self.driver.settings(settings)?;
        if self.terminal.is_some_and(|terminal| terminal.is_reordering_off) {
            self.driver.send(Event::ReorderingOff)?;
        }
        Ok(())
    }

    pub fn set_scene(&mut self, scene: Scene) -> Result<(), Error> {
        if scene != self.current_scene {
            self.current_scene = scene.clone();
            self.driver.send(Event::Scene(scene))?;
        }
        Ok(())
    }
}

pub(super) fn estimate_reading_time(text: &str) -> Duration {
    Duration::from_millis(800 + 40 * text.chars().count() as u64)
}
