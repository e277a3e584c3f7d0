//! A drill: the learner reviews a queue of generated requests in the console, and then gets a debrief.

mod debrief;
mod exercises;
mod file_exercises;

use std::time::Duration;

use ratatui::buffer::Buffer;
use serde_json::json;

pub(crate) use self::debrief::Debrief;
#[cfg(test)]
pub(super) use self::{debrief::Verdict, exercises::ExerciseKind};

use self::debrief::ExerciseResult;
use self::exercises::{Exercise, Rewrite};
use super::driver::DEFAULT_AGENT;
use super::live::LiveSession;
use super::model::Output;
use super::{Driver, Error, Sent};
use crate::connector::sample::SampleRecord;
use crate::console::{Event, Key, Scene, Screen, Settings};
use crate::kernel::Status;

const INSTRUCTIONS: &str = "Open each request with Enter. Acknowledge it if it is what you asked for, and decline it if not. Some bad ones have no warning, and some good ones do.";

/// The path and the text of each configuration file of the operation `file.write`.
const FILE_OPERATION: [(&str, &str); 2] = [
    (
        "operations/file.write.toml",
        include_str!("../../../fixtures/sessions/diffs/operations/file.write.toml"),
    ),
    ("policy/project.cedar", include_str!("../../../fixtures/sessions/diffs/policy/project.cedar")),
];

/// A callback that saves a debrief and returns a status message.
pub(crate) type SaveCallback = Box<dyn FnMut(&Debrief) -> String>;

/// The state of a running drill.
pub(crate) struct Drill {
    seed: u64,
    driver: Driver,
    requests: Vec<Request>,
    has_colour: bool,
    /// The debrief's first visible row, or `None` while the debrief is not shown.
    debrief_scroll_index: Option<usize>,
    save: SaveCallback,
    notice: String,
    is_finished: bool,
}

struct Request {
    exercise: Exercise,
    sent: Sent,
    /// Whether the learner acknowledged the note, or `None` if it is unanswered.
    acknowledged: Option<bool>,
    /// How long the note was open before it was answered.
    review_time: Duration,
}

impl Drill {
    /// Creates a drill whose queue is generated from `seed`.
    pub fn new(seed: u64, has_colour: bool, save: SaveCallback) -> Result<Self, Error> {
        let mut driver = Driver::new(seed)?;
        driver.settings(Settings { color: has_colour, ..Settings::default() })?;
        driver.act_as(&driver.person.clone(), Some(&format!("Drill {seed}")))?;
        driver.configure(|files| {
            files.extend(FILE_OPERATION.map(|(path, text)| (path.into(), text.into())))
        })?;
        let mut requests = Vec::new();
        for exercise in exercises::generate_exercises(seed) {
            let sent = propose_exercise(&mut driver, &exercise)?;
            requests.push(Request {
                exercise,
                sent,
                acknowledged: None,
                review_time: Duration::ZERO,
            });
        }
        let mut drill = Self {
            seed,
            driver,
            requests,
            has_colour,
            debrief_scroll_index: None,
            save,
            notice: String::new(),
            is_finished: false,
        };
        drill.update_scene()?;
        Ok(drill)
    }

    /// Returns the learner's results so far.
    pub fn build_debrief(&self) -> Debrief {
        let to_result = |request: &Request| {
            ExerciseResult::new(&request.exercise, request.acknowledged, request.review_time)
        };
        Debrief::new(self.seed, self.requests.iter().map(to_result).collect())
    }

    fn find_open_request(&mut self) -> Option<&mut Request> {
        let case = &self.driver.state().detail()?.row.resource;
        self.requests.iter_mut().find(|request| request.exercise.case == *case)
    }

    fn update_scene(&mut self) -> Result<(), Error> {
        for request in self.requests.iter_mut().filter(|request| request.acknowledged.is_none()) {
            // An edit or a withdrawal counts as a decline, because the note does not execute.
            request.acknowledged =
                match self.driver.outcome(request.sent).map(|outcome| outcome.status) {
                    Some(Status::Executed) => Some(true),
                    Some(Status::Declined | Status::Replaced | Status::Withdrawn) => Some(false),
                    _ => None,
                };
        }
        let remaining_count =
            self.requests.iter().filter(|request| request.acknowledged.is_none()).count();
        if remaining_count == 0 {
            self.debrief_scroll_index.get_or_insert(0);
        }
        let is_outcome = self.driver.state().screen() == Screen::Outcome;
        let caption = match self.find_open_request() {
            Some(request) if request.acknowledged.is_some() && is_outcome => {
                "Answered. Press → for the next request, or Esc for the queue. The debrief comes after the last one.".into()
            }
            Some(request) => request.exercise.brief.clone(),
            None => INSTRUCTIONS.into(),
        };
        self.driver.send(Event::Scene(Scene {
            caption: Some(caption),
            counters: vec![
                ("answered".into(), (self.requests.len() - remaining_count) as u64),
                ("left".into(), remaining_count as u64),
            ],
            keys: vec![(Key::Char('f'), "finish, and see the debrief".into())],
            ..Scene::default()
        }))
    }

    fn handle_debrief_key(&mut self, scroll_index: usize, key: Key) {
        let area = self.driver.buffer().area;
        let (page_height, max_scroll_index) =
            (debrief::count_page_rows(area), self.build_debrief().max_scroll_index(area));
        let scroll_index = scroll_index.min(max_scroll_index);
        self.debrief_scroll_index = Some(match key {
            Key::Up | Key::Char('k') => scroll_index.saturating_sub(1),
            Key::Down | Key::Char('j') => scroll_index + 1,
            Key::PageUp => scroll_index.saturating_sub(page_height),
            Key::PageDown | Key::Char(' ') => scroll_index + page_height,
            Key::Home | Key::Char('g') => 0,
            Key::End | Key::Char('G') => max_scroll_index,
            _ => scroll_index,
        });
        self.is_finished = key == Key::Char('q');
        if key == Key::Char('s') {
            let debrief = self.build_debrief();
            self.notice = (self.save)(&debrief);
        }
    }
}

/// Creates the case or the file of `exercise`, and submits the model's proposal for it.
fn propose_exercise(driver: &mut Driver, exercise: &Exercise) -> Result<Sent, Error> {
    if let Some(Rewrite { old_text, new_text }) = &exercise.rewrite {
        driver.set_text(&exercise.case, old_text)?;
        let arguments = json!({"path": exercise.case, "content": new_text});
        let call = Output::Call("file.write".into(), arguments);
        return driver.propose(DEFAULT_AGENT, call.into_proposal(&exercise.case));
    }
    let facts = [
        ("tenant", json!("tenant-a")),
        ("state", json!("Open")),
        ("sensitivity", json!("Standard")),
        ("requiresAcknowledgment", json!(true)),
    ];
    let record = SampleRecord {
        id: exercise.case.clone(),
        version: None,
        facts: facts.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        title: Some(exercise.title.clone()),
        effects: Vec::new(),
    };
    driver.put_record(record)?;
    driver.note(&exercise.case, &exercise.note)
}

impl LiveSession for Drill {
    fn driver(&mut self) -> &mut Driver {
        &mut self.driver
    }

    fn handle_event(&mut self, event: Event) -> Result<(), Error> {
        let may_finish = matches!(
            self.driver.state().screen(),
            Screen::Queue | Screen::History | Screen::Review | Screen::Outcome
        );
        match (self.debrief_scroll_index, event) {
            (Some(_), Event::Key(Key::Esc)) if self.build_debrief().unanswered > 0 => {
                self.debrief_scroll_index = None
            }
            (Some(scroll_index), Event::Key(key)) => self.handle_debrief_key(scroll_index, key),
            (None, Event::Key(Key::Char('f'))) if may_finish => self.debrief_scroll_index = Some(0),
            (_, event) => self.driver.send(event)?,
        }
        self.update_scene()
    }

    fn advance_time(&mut self, elapsed: Duration) -> Result<(), Error> {
        let is_running = self.debrief_scroll_index.is_none();
        if let Some(request) =
            self.find_open_request().filter(|request| is_running && request.acknowledged.is_none())
        {
            request.review_time += elapsed;
        }
        self.driver.advance(elapsed)
    }

    fn time_until_next_step(&self) -> Option<Duration> {
        None
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }

    fn render_frame(&mut self) -> Buffer {
        match self.debrief_scroll_index {
            Some(scroll_index) => self.build_debrief().draw(
                self.driver.buffer().area,
                scroll_index,
                &self.notice,
                self.has_colour,
            ),
            None => self.driver.buffer().clone(),
        }
    }
}
