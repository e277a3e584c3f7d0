//! Presents a script interactively. Playback stops at each caption, and the trainer can step,
//! pause, go back, inject a fault or use the console. Going back replays the script from its start
//! without delays.

use std::time::Duration;

use super::LiveSession;
use super::faults::{self, FaultItem};
use super::scene::Overlay;
use crate::console::{Command, Event, HostEvent, Key, Screen};
use crate::training::player::{Player, TerminalProperties, estimate_reading_time};
use crate::training::script::{Action, CaptionMode};
use crate::training::simulator::is_final;
use crate::training::{Driver, Error, LESSONS, Script};

/// The delay before the fake model re-plans, if the script has no `replan` step for it.
const REPLAN_DELAY: Duration = Duration::from_millis(2500);
const MAX_PROPOSAL_BYTES: usize = 1 << 20;

const DIVERGED_CAPTION: &str = "That went another way than the script, and this is the real result. Space shows the script's way, and b goes back.";
const ENDED_DIFFERENTLY_CAPTION: &str = "This request has ended another way than the script's, and this is the real result. Space shows the script's way, and b lets you try again.";
const CUSTOM_PROPOSAL_CAPTION: &str = "The model has sent your proposal. Press 1 for the Queue or 2 for the History, to see what became of it. Space returns to the script.";

/// Plays the demo, a lesson or a custom script, with the trainer's controls.
pub(crate) struct Presenter {
    pub(super) player: Player,
    /// The step index of the caption at which playback last stopped.
    stop_index: Option<usize>,
    /// Whether playback is advancing towards the next stop.
    pub(super) is_running: bool,
    pub(super) playback_mode: PlaybackMode,
    /// The time remaining until the next script step or gateway stage.
    delay: Duration,
    pub(super) divergence: ScriptDivergence,
    /// A message that replaces the script's caption.
    pub(super) caption_override: Option<String>,
    pub(super) overlay: Option<Overlay>,
    /// The state at the last stop, used to detect what the viewer has changed since.
    pub(super) stop_state: StopState,
    terminal: TerminalProperties,
    is_finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlaybackMode {
    /// Waits for a key at each stop.
    Stepping,
    Playing,
    /// Neither the script nor the gateway advances.
    Paused,
}

/// How the session has diverged from the script since the last stop.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ScriptDivergence {
    /// The viewer has sent input to the console.
    pub has_user_input: bool,
    /// A fault was injected. The script continues for as long as its `expect` steps pass.
    pub has_fault: bool,
    /// The script cannot continue, because its next caption would be false.
    pub is_abandoned: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct StopState {
    pub screen: Screen,
    has_request_ended: bool,
    will_replan: bool,
}

impl Presenter {
    /// Creates a presenter and plays `script` up to its first caption.
    pub fn new(script: Script, has_colour: bool) -> Result<Self, Error> {
        let mut presenter = Self {
            player: Player::new(script)?,
            stop_index: None,
            is_running: false,
            playback_mode: PlaybackMode::Stepping,
            delay: Duration::ZERO,
            divergence: ScriptDivergence::default(),
            caption_override: None,
            overlay: None,
            stop_state: StopState {
                screen: Screen::Queue,
                has_request_ended: false,
                will_replan: false,
            },
            terminal: TerminalProperties { size: (80, 24), has_colour, is_reordering_off: false },
            is_finished: false,
        };
        presenter.replay_to(None)?;
        presenter.update_scene()?;
        Ok(presenter)
    }

    /// Creates a presenter that shows the menu of built-in lessons.
    pub fn with_lesson_menu(has_colour: bool) -> Result<Self, Error> {
        let mut presenter = Self::new(Script::default(), has_colour)?;
        presenter.overlay = Some(Overlay::Lessons);
        presenter.update_scene()?;
        Ok(presenter)
    }

    /// Replays the script from its start up to the caption at index `stop`, or up to the first
    /// caption if `stop` is `None`.
    fn replay_to(&mut self, stop: Option<usize>) -> Result<(), Error> {
        self.player = Player::new(self.player.script.clone())?;
        self.player.attach_terminal(self.terminal)?;
        (self.stop_index, self.divergence, self.caption_override, self.delay) = Default::default();
        let steps = &self.player.script.steps;
        let first = steps.iter().position(|step| matches!(step.action, Action::Caption(..)));
        self.is_running = first.is_some();
        while stop.or(first).is_some_and(|index| self.player.next_index <= index)
            && !self.divergence.is_abandoned
        {
            self.is_running = true;
            self.delay = self.run_next_step()?;
        }
        Ok(())
    }

    /// Runs one script step or gateway stage, and returns how long to display the result.
    fn run_next_step(&mut self) -> Result<Duration, Error> {
        let upcoming = self
            .player
            .script
            .steps
            .get(self.player.next_index)
            .filter(|_| self.player.pending_stage().is_none());
        // Ignore a failed `expect` unless a fault was injected: on a terminal of another size, the
        // expected text may simply be off screen.
        let ignores_failure = upcoming.is_some_and(|step| matches!(step.action, Action::Expect(_)))
            && !self.divergence.has_fault;
        let step = match self.player.advance() {
            Ok(step) => step,
            Err(_) if ignores_failure => None,
            Err(error) => {
                self.abandon_script(match self.divergence.has_fault {
                    true => DIVERGED_CAPTION.into(),
                    false => format!("The script stopped at {error}"),
                });
                None
            }
        };
        let has_recovered = self.divergence.has_fault && self.player.pending_stage().is_none();
        if let Some(fault) = self.player.driver.simulator.triggered_fault.take_if(|_| has_recovered)
        {
            self.caption_override = faults::describe_recovery(fault).map(Into::into);
        }
        if let Some(Action::Caption(mode, _)) = &step {
            self.caption_override = None;
            if *mode != CaptionMode::Continue {
                (self.stop_index, self.is_running) = (Some(self.player.next_index - 1), false);
                self.update_scene()?;
                let (screen, will_replan) =
                    (self.player.driver.state().screen(), self.player.model.will_replan());
                self.stop_state = StopState {
                    screen,
                    has_request_ended: self.has_last_request_ended(),
                    will_replan,
                };
            }
        }
        self.is_running &= !self.player.is_finished();
        self.update_scene()?;
        Ok(self.player.compute_delay_after(step.as_ref()))
    }

    fn abandon_script(&mut self, caption: String) {
        (self.divergence.is_abandoned, self.is_running, self.playback_mode) =
            (true, false, PlaybackMode::Stepping);
        (self.caption_override, self.player.is_gateway_paused) = (Some(caption), false);
    }

    fn has_last_request_ended(&mut self) -> bool {
        let sent = self.player.driver.simulator.last_sent();
        sent.and_then(|sent| self.player.driver.outcome(sent))
            .is_some_and(|outcome| is_final(&outcome))
    }

    pub(super) fn is_advancing(&self) -> bool {
        self.is_running || self.player.pending_stage().is_some()
    }

    /// Whether the model has a re-plan pending that the viewer or a fault caused, and that the
    /// script will therefore not run.
    fn has_unscripted_replan(&self) -> bool {
        self.player.model.will_replan()
            && !self.stop_state.will_replan
            && (self.divergence.has_user_input || self.divergence.has_fault)
    }

    /// Returns the step index of the current `invite` caption, if the viewer has not yet completed
    /// it.
    pub(super) fn pending_invitation(&self) -> Option<usize> {
        let caption = self.player.caption.as_ref().filter(|(index, mode, _)| {
            *mode == CaptionMode::Invite && self.player.next_index == index + 1
        });
        caption
            .map(|(index, ..)| *index)
            .filter(|_| !self.is_running && !self.divergence.is_abandoned)
    }

    /// Resumes the script if the viewer has met the invitation's expectations, or abandons it if
    /// the request has ended without meeting them.
    fn check_invitation(&mut self) {
        let Some(index) = self
            .pending_invitation()
            .filter(|_| self.divergence.has_user_input && !self.is_advancing())
        else {
            return;
        };
        let script = self.player.script.clone();
        let expectations = script.list_expectations_after(index);
        if expectations
            .iter()
            .all(|(_, expectation)| self.player.check_expectation(expectation).is_ok())
        {
            self.player.next_index = expectations.last().map_or(index, |(last, _)| *last) + 1;
            (self.is_running, self.divergence.has_user_input, self.delay) =
                (true, false, Duration::ZERO);
        } else if self.has_last_request_ended() && !self.stop_state.has_request_ended {
            self.abandon_script(ENDED_DIFFERENTLY_CAPTION.into());
        }
    }

    fn resume_script(&mut self) -> Result<(), Error> {
        if self.divergence.is_abandoned
            || (self.divergence.has_user_input
                && !self.divergence.has_fault
                && !self.player.is_finished())
        {
            self.replay_to(self.stop_index)?;
        }
        if self.player.is_finished() {
            (self.overlay, self.playback_mode) = (Some(Overlay::Lessons), PlaybackMode::Stepping);
        } else {
            (self.is_running, self.divergence.has_user_input, self.delay) =
                (true, false, Duration::ZERO);
        }
        Ok(())
    }

    /// Runs to the next stop without delays.
    fn skip_to_next_stop(&mut self) -> Result<(), Error> {
        while self.is_advancing() {
            self.delay = self.run_next_step()?;
        }
        Ok(())
    }

    /// Handles a playback control key. Returns false if `key` is not one.
    fn handle_control_key(&mut self, key: Key) -> Result<bool, Error> {
        match key {
            Key::Ctrl('f') => match faults::build_fault_menu(&self.player) {
                Ok(items) => self.overlay = Some(Overlay::Faults(items)),
                Err(error) => self.caption_override = Some(error.to_string()),
            },
            _ if self.is_typing() => return Ok(false),
            Key::Char('f') => return self.handle_control_key(Key::Ctrl('f')),
            Key::Char('m') => self.overlay = Some(Overlay::Lessons),
            Key::Char(' ') if self.playback_mode == PlaybackMode::Paused => {
                self.playback_mode = PlaybackMode::Stepping
            }
            Key::Char(' ') if self.is_advancing() => self.skip_to_next_stop()?,
            Key::Char(' ') => self.resume_script()?,
            Key::Char('p') if self.playback_mode != PlaybackMode::Paused && self.is_advancing() => {
                self.playback_mode = PlaybackMode::Paused
            }
            Key::Char('p') if self.playback_mode == PlaybackMode::Playing => {
                self.playback_mode = PlaybackMode::Stepping
            }
            Key::Char('p') => {
                (self.playback_mode, self.delay) = (PlaybackMode::Playing, Duration::ZERO)
            }
            Key::Char('b') => {
                let is_at_stop =
                    self.stop_index.is_some_and(|stop| self.player.next_index == stop + 1);
                let has_diverged = !is_at_stop
                    || self.divergence.has_user_input
                    || self.divergence.is_abandoned
                    || self.caption_override.is_some();
                let previous_stop =
                    self.player.script.stop_indices().rfind(|index| Some(*index) < self.stop_index);
                self.playback_mode = PlaybackMode::Stepping;
                self.replay_to(if has_diverged { self.stop_index } else { previous_stop })?;
            }
            Key::Char('r') => {
                self.playback_mode = PlaybackMode::Stepping;
                self.replay_to(None)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether the viewer is typing in a text field, in which case letters are not control keys.
    pub(super) fn is_typing(&self) -> bool {
        let is_field = matches!(
            self.player.driver.state().screen(),
            Screen::Decline | Screen::Filter | Screen::Search | Screen::Form
        );
        is_field && (self.divergence.has_user_input || self.pending_invitation().is_some())
    }

    /// Forwards `event` to the console and stops playback. Running playback first skips to its next
    /// stop, unless it is paused.
    fn forward_to_console(&mut self, event: Event) -> Result<(), Error> {
        if self.is_running && self.playback_mode != PlaybackMode::Paused {
            self.skip_to_next_stop()?;
        }
        (self.is_running, self.playback_mode, self.divergence.has_user_input) =
            (false, PlaybackMode::Stepping, true);
        self.run_unscripted(|player| player.driver.send(event))
    }

    /// Runs `action` outside the script. If the script has paused the gateway and `action` adds a
    /// connector call, the gateway resumes.
    fn run_unscripted(
        &mut self,
        action: impl FnOnce(&mut Player) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let count_calls = |player: &Player| player.driver.sandbox().gateway.calls.len();
        let (previous_call_count, was_advancing) =
            (count_calls(&self.player), self.is_advancing() || self.has_unscripted_replan());
        action(&mut self.player)?;
        self.player.is_gateway_paused &= count_calls(&self.player) <= previous_call_count;
        if !was_advancing {
            self.delay = self.player.stage_delay().unwrap_or(REPLAN_DELAY);
        }
        Ok(())
    }

    fn inject_fault(&mut self, actions: &[Action], caption: String) {
        let result = self.run_unscripted(|player| {
            actions.iter().try_for_each(|action| player.perform_action(action))
        });
        self.divergence.has_fault = true;
        self.caption_override = Some(result.map_or_else(|error| error.to_string(), |()| caption));
        if self.playback_mode == PlaybackMode::Playing {
            self.delay = self
                .delay
                .max(self.caption_override.as_deref().map_or_default(estimate_reading_time));
        }
    }

    /// Forwards `event` to the open menu, and handles the selection or dismissal that the console
    /// reports.
    fn handle_menu_event(&mut self, event: Event) -> Result<(), Error> {
        self.player.driver.send(event)?;
        let commands = &mut self.player.driver.commands;
        let Some(answer) =
            commands.extract_if(.., |command| matches!(command, Command::Host(_))).last()
        else {
            return Ok(());
        };
        match (self.overlay.take(), answer) {
            (Some(Overlay::Faults(items)), Command::Host(HostEvent::Chose(index))) => {
                match items.into_iter().nth(index) {
                    Some((_, FaultItem::Perform(actions, caption))) => {
                        self.inject_fault(&actions, caption)
                    }
                    _ => self.overlay = Some(Overlay::Proposal(String::new())),
                }
            }
            (Some(Overlay::Lessons), Command::Host(HostEvent::Chose(index))) => {
                let script = LESSONS.get(index).and_then(|lesson| lesson.parse_script().ok());
                (self.player.script, self.playback_mode) =
                    (script.unwrap_or_default(), PlaybackMode::Stepping);
                self.replay_to(None)?;
            }
            _ => self.is_finished = self.player.script.steps.is_empty(),
        }
        Ok(())
    }

    /// Submits the trainer's proposal and abandons the script, whose `expect` steps refer to its
    /// own latest proposal.
    fn submit_custom_proposal(&mut self, input: &str) {
        match faults::parse_custom_proposal(&self.player, input) {
            Ok(actions) => {
                self.inject_fault(&actions, CUSTOM_PROPOSAL_CAPTION.into());
                (self.divergence.is_abandoned, self.is_running, self.playback_mode) =
                    (true, false, PlaybackMode::Stepping);
            }
            Err(message) => self.caption_override = Some(message),
        }
    }

    fn handle_proposal_input(&mut self, mut input: String, event: Event) {
        match event {
            Event::Key(Key::Esc) => return,
            Event::Key(Key::Enter) if !input.trim().is_empty() => {
                return self.submit_custom_proposal(&input);
            }
            Event::Key(Key::Backspace) => _ = input.pop(),
            Event::Key(Key::Char(character)) => input.push(character),
            Event::Paste(text) if input.len() + text.len() <= MAX_PROPOSAL_BYTES => {
                input += &text.replace("\r\n", "\n").replace('\r', "\n")
            }
            _ => {}
        }
        self.overlay = Some(Overlay::Proposal(input));
    }

    /// Runs every step that is due, and updates the scene.
    fn run_due_steps(&mut self) -> Result<(), Error> {
        self.update_scene()?;
        self.check_invitation();
        while self.time_until_next_step() == Some(Duration::ZERO) {
            if self.is_advancing() {
                self.delay = self.run_next_step()?;
                if self.has_unscripted_replan() && !self.is_advancing() {
                    self.delay = REPLAN_DELAY;
                }
            } else if self.has_unscripted_replan() {
                self.player.perform_action(&Action::Replan)?;
                self.delay = self.player.stage_delay().unwrap_or(REPLAN_DELAY);
            } else {
                self.resume_script()?;
            }
            self.update_scene()?;
            self.check_invitation();
        }
        self.update_scene()
    }
}

impl LiveSession for Presenter {
    fn driver(&mut self) -> &mut Driver {
        &mut self.player.driver
    }

    fn handle_event(&mut self, event: Event) -> Result<(), Error> {
        match (self.overlay.take(), event) {
            (overlay, Event::Resize(columns, rows)) => {
                (self.overlay, self.terminal.size) = (overlay, (columns, rows));
                self.player.driver.resize(columns, rows)?;
            }
            (overlay, event @ (Event::ReorderingOff | Event::Changed | Event::Stalled(_))) => {
                self.overlay = overlay;
                self.terminal.is_reordering_off |= matches!(event, Event::ReorderingOff);
                self.player.driver.send(event)?;
            }
            (Some(Overlay::Proposal(input)), event) => self.handle_proposal_input(input, event),
            (Some(menu), event) => {
                self.overlay = Some(menu);
                self.handle_menu_event(event)?;
            }
            (None, Event::Key(key)) if self.handle_control_key(key)? => {}
            (None, event) => self.forward_to_console(event)?,
        }
        self.run_due_steps()
    }

    fn advance_time(&mut self, elapsed: Duration) -> Result<(), Error> {
        let was_due = self.time_until_next_step().is_some();
        if was_due {
            self.delay = self.delay.saturating_sub(elapsed);
        }
        self.player.driver.advance(elapsed)?;
        if !was_due && self.time_until_next_step().is_some() {
            self.delay = self.player.stage_delay().unwrap_or(REPLAN_DELAY);
        }
        self.run_due_steps()
    }

    fn time_until_next_step(&self) -> Option<Duration> {
        let is_autoplaying =
            self.playback_mode == PlaybackMode::Playing && !self.player.is_finished();
        let has_work = self.is_advancing() || self.has_unscripted_replan() || is_autoplaying;
        (has_work && self.overlay.is_none() && self.playback_mode != PlaybackMode::Paused)
            .then_some(self.delay)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
