//! Runs the production console and gateway deterministically, one step at a time.

use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde_json::Value;
use tokio::sync::watch;

use super::model::Output;
use super::simulator::GatewaySimulator;
use super::{Counters, Error, Fault, Sent, screen};
use crate::connector::sample::{RecordsError, SampleRecord};
use crate::console::{Command, Event, InFlight, Input, Key, Screen, Settings, State, update, view};
use crate::gateway::{Client, List, Listing, Local};
use crate::kernel::{Channel, Outcome, Proposal, Timestamp};
use crate::text::show;
use crate::workspace::{Files, Sandbox};

const DEFAULT_PERSON: &str = "analyst-17";
pub(super) const DEFAULT_AGENT: &str = "case-assistant";
/// The simulated time before each key press. It exceeds the console's type-ahead guard.
const KEY_INTERVAL: Duration = Duration::from_millis(200);
/// The simulated duration of one gateway stage.
const STAGE_DURATION: Duration = Duration::from_millis(100);
const NO_EDITOR_MESSAGE: &str =
    "A scripted session starts no editor. Your text is unchanged; write here.";

/// A console and a gateway in an in-memory sandbox. Each method runs both until they are idle,
/// unless a script has paused the gateway, and then redraws the screen.
///
/// ```
/// # fn main() -> Result<(), countersign::training::Error> {
/// let mut driver = countersign::training::Driver::new(1)?;
/// driver.note("case-509", "The courier confirmed the damage.")?;
/// driver.press("Enter a")?;
/// driver.type_code()?;
/// driver.press("Enter")?;
/// assert!(driver.text().contains("Executed"));
/// # Ok(()) }
/// ```
pub struct Driver {
    pub(super) simulator: GatewaySimulator,
    state: State,
    frame: Buffer,
    pub(super) person: String,
    role: Option<String>,
    client: Local,
    changes: watch::Receiver<u64>,
    calls: Vec<InFlight>,
    pub(super) commands: Vec<Command>,
    is_paused: bool,
    note_count: u64,
}

impl Driver {
    /// Creates the sample workspace, with `analyst-17` at an 80x24 console. Ids and keys are
    /// derived from `seed`.
    pub fn new(seed: u64) -> Result<Self, Error> {
        let simulator = GatewaySimulator::new(seed)?;
        let client = simulator.client(DEFAULT_PERSON, Channel::Console)?;
        let mut driver = Self {
            simulator,
            state: State::new(Settings::default()),
            frame: Buffer::empty(Rect::new(0, 0, 80, 24)),
            person: DEFAULT_PERSON.into(),
            role: None,
            changes: client.changes(),
            client,
            calls: Vec::new(),
            commands: Vec::new(),
            is_paused: false,
            note_count: 0,
        };
        driver.restart_console()?;
        Ok(driver)
    }

    /// Restarts the console with `settings`.
    pub(crate) fn settings(&mut self, settings: Settings) -> Result<(), Error> {
        self.state = State::new(settings);
        self.restart_console()
    }

    /// Restarts the console as `person`. `role` is a label to show next to their id.
    pub(crate) fn act_as(&mut self, person: &str, role: Option<&str>) -> Result<(), Error> {
        if !self.sandbox().config()?.directory.people.contains_key(person) {
            return Err(Error::unknown("person", person));
        }
        (self.person, self.role) = (person.into(), role.map(Into::into));
        self.reconnect()?;
        self.restart_console()
    }

    /// Resizes the screen.
    pub(crate) fn resize(&mut self, columns: u16, rows: u16) -> Result<(), Error> {
        self.send(Event::Resize(columns, rows))
    }

    /// Submits `proposal` as `caller`, the id of a person or an agent.
    pub(crate) fn propose(&mut self, caller: &str, proposal: Proposal) -> Result<Sent, Error> {
        let sent = self.simulator.submit(caller, proposal)?;
        self.run_until_idle()?;
        Ok(sent)
    }

    /// Proposes a status note with `text` on `case`, as the agent `case-assistant`.
    pub fn note(&mut self, case: &str, text: &str) -> Result<Sent, Error> {
        self.note_count += 1;
        self.propose(
            DEFAULT_AGENT,
            Output::note(case, text).into_proposal(&format!("note-{}", self.note_count)),
        )
    }

    /// Returns the current outcome of a proposal as its caller sees it, or `None` if the call is
    /// still in progress.
    pub(crate) fn outcome(&mut self, sent: Sent) -> Option<Outcome> {
        self.simulator.outcome(sent)
    }

    /// Opens the user's newest request that matches `filter`, such as a resource id.
    pub(crate) fn open(&mut self, filter: &str) -> Result<(), Error> {
        let listing =
            Listing { list: List::History, filter: filter.into(), radius: 1, ..Listing::default() };
        let page = self.simulator.resolve_call(self.client.list(listing))?;
        let row = page.rows.first().ok_or_else(|| {
            Error::expected("a request to open", "this person has no such request")
        })?;
        self.send(Event::Open(row.request_id))
    }

    /// Presses keys by name, such as `"Enter a Ctrl-S"`.
    pub fn press(&mut self, keys: &str) -> Result<(), Error> {
        keys.split_whitespace().try_for_each(|name| self.key(name.parse().map_err(Error::Key)?))
    }

    /// Advances the clock by 200 ms and presses `key`.
    pub(crate) fn key(&mut self, key: Key) -> Result<(), Error> {
        self.advance_clock(KEY_INTERVAL);
        self.send(Event::Key(key))
    }

    /// Types `text`, one key at a time.
    pub(crate) fn type_text(&mut self, text: &str) -> Result<(), Error> {
        text.chars().try_for_each(|character| self.key(char_to_key(character)))
    }

    /// Types the code that the prompt shows, if it shows one, without pressing Enter.
    pub fn type_code(&mut self) -> Result<(), Error> {
        self.type_text(&self.require_code()?)
    }

    /// Pages down until the last row of the content has been displayed.
    pub(crate) fn scroll_to_end(&mut self) -> Result<(), Error> {
        loop {
            let before = self.frame.clone();
            self.send(Event::Key(Key::PageDown))?;
            if self.frame == before {
                return Ok(());
            }
        }
    }

    /// Scrolls through the open request, opens the code prompt, types the code and presses Enter.
    #[cfg(test)]
    pub(crate) fn acknowledge(&mut self) -> Result<(), Error> {
        self.scroll_to_end()?;
        self.key(Key::Char('a'))?;
        self.type_code()?;
        self.key(Key::Enter)
    }

    /// Sends `event` to the console without advancing the clock.
    pub(crate) fn send(&mut self, event: Event) -> Result<(), Error> {
        self.apply_event(event);
        self.run_until_idle()
    }

    /// Advances the clock by `duration`.
    pub(crate) fn advance(&mut self, duration: Duration) -> Result<(), Error> {
        self.advance_clock(duration);
        self.refresh()
    }

    /// Adds or replaces a record.
    pub(super) fn put_record(&mut self, record: SampleRecord) -> Result<(), Error> {
        self.sandbox().records().import([Ok::<_, RecordsError>(record)])?;
        self.refresh()
    }

    /// Applies `changes` to the facts of record `id`, bypassing the gateway. This increments the
    /// record's version.
    pub(crate) fn set_record(
        &mut self,
        id: &str,
        changes: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<(), Error> {
        let record =
            self.sandbox().records().get_record(id).map_err(|_| Error::unknown("record", id))?;
        let changes: Vec<_> = changes.into_iter().collect();
        let config = self.sandbox().config().ok();
        let operations = config.iter().flat_map(|config| config.registry.iter());
        let declared = operations.flat_map(|operation| operation.declaration().facts.keys());
        let known_facts: Vec<&str> =
            record.facts.keys().chain(declared).map(String::as_str).collect();
        changes.iter().try_for_each(|(path, _)| check_spelling(path, &known_facts))?;
        self.sandbox().records().set_facts(id, changes)?;
        self.refresh()
    }

    /// Applies `change` to the configuration files. If the result is invalid, the change is kept,
    /// the error is returned, and the gateway allows nothing.
    pub(crate) fn configure(&mut self, change: impl FnOnce(&mut Files)) -> Result<(), Error> {
        let result = self.simulator.sandbox.configure(change);
        self.refresh()?;
        Ok(result?)
    }

    /// Sets the fault to inject, or clears it with `None`.
    pub(crate) fn set_fault(&mut self, fault: Option<Fault>) -> Result<(), Error> {
        self.simulator.fault = fault;
        self.refresh()
    }

    /// Pauses or resumes the gateway. While `is_paused` is true, it reads facts, executes and settles
    /// only in [`Self::step`].
    pub(crate) fn set_paused(&mut self, is_paused: bool) -> Result<(), Error> {
        self.is_paused = is_paused;
        self.run_until_idle()
    }

    /// Advances every request by one stage: a fact read, an execution or a settlement.
    pub(crate) fn step(&mut self) -> Result<(), Error> {
        self.advance_clock(STAGE_DURATION);
        if self.simulator.step()? {
            self.reconnect()?;
            self.apply_event(Event::Changed);
        }
        self.redraw();
        Ok(())
    }

    /// Returns the screen's text, one line for each row.
    pub fn text(&self) -> String {
        screen::to_plain_text(&self.frame)
    }

    /// Returns the screen's text followed by its styles, in the snapshot format.
    pub fn styled(&self) -> String {
        screen::to_styled_text(&self.frame)
    }

    /// Returns the screen's cells.
    pub(crate) fn buffer(&self) -> &Buffer {
        &self.frame
    }

    /// Returns the console's state.
    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// Returns the gateway's totals so far.
    pub(crate) fn counters(&self) -> Counters {
        self.simulator.counters
    }

    /// Returns the sandbox, which provides the clock, the records and more clients. After a call on
    /// such a client, [`Self::refresh`] processes it.
    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.simulator.sandbox
    }

    /// Runs a sweep and updates the console, to pick up changes made directly through the sandbox.
    pub(crate) fn refresh(&mut self) -> Result<(), Error> {
        self.simulator.needs_sweep = true;
        self.run_until_idle()
    }

    /// Removes and returns the terminal commands that the console has issued, such as a
    /// notification, a repaint or a quit.
    pub(crate) fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// Returns the code that the prompt shows, which is empty if the prompt asks only for Enter.
    pub(super) fn require_code(&self) -> Result<String, Error> {
        let is_prompt_shown = self.state.screen() == Screen::Code;
        let code = is_prompt_shown.then(|| self.state.code().unwrap_or_default().to_owned());
        code.ok_or_else(|| Error::expected("the prompt for the code", "it is not on screen"))
    }

    fn advance_clock(&mut self, duration: Duration) {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        self.sandbox().advance_to(Timestamp(self.sandbox().now().0.saturating_add(millis)));
    }

    fn reconnect(&mut self) -> Result<(), Error> {
        self.client = self.simulator.client(&self.person, Channel::Console)?;
        self.changes = self.client.changes();
        Ok(())
    }

    fn restart_console(&mut self) -> Result<(), Error> {
        self.calls.clear();
        self.apply_event(Event::Resize(self.frame.area.width, self.frame.area.height));
        self.send(Event::Start { role: self.role.clone() })
    }

    fn run_until_idle(&mut self) -> Result<(), Error> {
        self.redraw();
        while !self.is_paused && self.simulator.next_stage().is_some() {
            self.step()?;
        }
        Ok(())
    }

    /// Delivers every response that needs no further stage, and redraws until the console is idle.
    fn redraw(&mut self) {
        self.apply_event(Event::Tick);
        self.deliver_events();
        loop {
            let drawn = view(&self.state, &mut self.frame);
            self.apply_event(Event::Drawn(drawn));
            if !self.deliver_events() {
                return;
            }
        }
    }

    /// Delivers responses and change notifications to the console until there are none left.
    /// Returns whether any event was delivered.
    fn deliver_events(&mut self) -> bool {
        let mut has_delivered = false;
        loop {
            self.simulator.process_pending_work();
            let mut events = Vec::new();
            self.calls.retain_mut(|call| call.take().map(|event| events.push(event)).is_none());
            if self.changes.has_changed().unwrap_or(false) {
                self.changes.mark_unchanged();
                events.push(Event::Changed);
            }
            if events.is_empty() {
                return has_delivered;
            }
            has_delivered = true;
            events.into_iter().for_each(|event| self.apply_event(event));
        }
    }

    fn apply_event(&mut self, event: Event) {
        if let Event::Resize(columns, rows) = event {
            self.frame.resize(Rect::new(0, 0, columns, rows));
        }
        let at = self.sandbox().now();
        for command in update(&mut self.state, Input { at, event }) {
            match command {
                Command::Call(call) => self.calls.push(call.start(&self.client)),
                Command::Edit(_) => self.apply_event(Event::Edited(Err(NO_EDITOR_MESSAGE.into()))),
                other => self.commands.push(other),
            }
        }
    }
}

pub(super) fn char_to_key(character: char) -> Key {
    match character {
        '\n' => Key::Enter,
        '\t' => Key::Tab,
        _ => Key::Char(character),
    }
}

/// Rejects a fact name that is a near miss of one in `known_facts`. Otherwise a typo would silently
/// set a fact that no policy reads.
fn check_spelling(path: &str, known_facts: &[&str]) -> Result<(), Error> {
    let fact = path.split('.').next().unwrap_or(path);
    match similar::get_close_matches(fact, known_facts, 1, 0.8).first() {
        Some(suggestion) if *suggestion != fact => Err(Error::expected(
            format!("the fact `{}`", show(suggestion)),
            format!("found `{}`", show(fact)),
        )),
        _ => Ok(()),
    }
}
