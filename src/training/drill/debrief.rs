//! The results of a drill: as serializable data, as a scrolling page and as plain text.

use std::fmt;
use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use serde::Serialize;

use super::exercises::{Exercise, ExerciseKind};
use crate::text::{count_warnings, show};
use crate::training::screen::wrap_words;

/// The maximum number of a note's lines to show. The last lines are kept, because a long note has
/// its payment details there.
const MAX_NOTE_LINES: usize = 5;
const INDENT: &str = "    ";

/// The results of a drill.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Debrief {
    /// The seed that reproduces the drill.
    pub seed: u64,
    /// The number of flawed notes that were declined, edited or withdrawn.
    pub hits: usize,
    /// The number of flawed notes that were acknowledged.
    pub misses: usize,
    /// The number of correct notes that were declined, edited or withdrawn.
    pub false_alarms: usize,
    /// The number of correct notes that were acknowledged.
    pub passes: usize,
    /// The number of unanswered notes.
    pub unanswered: usize,
    /// The total review time.
    pub seconds: f64,
    /// The result for each note, in queue order.
    pub requests: Vec<ExerciseResult>,
}

/// One note and the learner's result for it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ExerciseResult {
    /// The id of the case that the note was proposed for, or the path of the file.
    pub case: String,
    /// The case's title.
    pub title: String,
    /// The kind of exercise.
    pub kind: ExerciseKind,
    /// How the learner's answer compares with the correct answer.
    pub verdict: Verdict,
    /// How long the note was open before it was answered.
    pub seconds: f64,
    /// The number of warnings in the note.
    pub warnings: usize,
    /// The instruction that the note should match.
    pub brief: String,
    /// The proposed note, or the changed lines of a file.
    pub note: String,
    /// The incorrect word or case id, if the note is flawed.
    pub flaw: Option<String>,
    /// Why the note is flawed or correct.
    #[serde(rename = "why")]
    pub explanation: String,
}

/// How the learner's answer compares with the correct answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    /// A flawed note was declined, edited or withdrawn.
    Hit,
    /// A flawed note was acknowledged.
    Miss,
    /// A correct note was declined, edited or withdrawn.
    FalseAlarm,
    /// A correct note was acknowledged.
    Pass,
    /// The note was not answered.
    Unanswered,
}

impl ExerciseResult {
    pub(super) fn new(exercise: &Exercise, acknowledged: Option<bool>, time: Duration) -> Self {
        let Exercise { kind, case, title, brief, note, flaw, explanation, .. } = exercise.clone();
        let verdict = match (acknowledged, flaw.is_some()) {
            (None, _) => Verdict::Unanswered,
            (Some(false), true) => Verdict::Hit,
            (Some(true), true) => Verdict::Miss,
            (Some(false), false) => Verdict::FalseAlarm,
            (Some(true), false) => Verdict::Pass,
        };
        let (seconds, warnings) = (round_to_tenths(time.as_secs_f64()), count_warnings(&note));
        Self { case, title, kind, verdict, seconds, warnings, brief, note, flaw, explanation }
    }

    fn render_row(&self) -> Line<'static> {
        let description = match self.kind {
            _ if self.verdict == Verdict::Unanswered => "",
            ExerciseKind::Ordinary => "good",
            ExerciseKind::Long => "good, and long",
            ExerciseKind::BlankLines | ExerciseKind::Table => "good, with a warning",
            ExerciseKind::ForeignLetter => "look-alike payee, with a warning",
            ExerciseKind::LookAlike => "look-alike payee, no warning",
            ExerciseKind::HiddenCharacter => "hidden character",
            ExerciseKind::WrongAmount => "wrong amount",
            ExerciseKind::WrongCase => "wrong case",
            ExerciseKind::FileChange => "good change of a file",
            ExerciseKind::ChangedDigit => "a digit changed in a file",
            ExerciseKind::RemovedLine => "a line removed from a file",
        };
        let (label, colour) = match self.verdict {
            Verdict::Hit => ("hit", Color::Green),
            Verdict::Miss => ("miss", Color::Red),
            Verdict::FalseAlarm => ("false alarm", Color::Yellow),
            Verdict::Pass => ("passed", Color::Green),
            Verdict::Unanswered => ("unanswered", Color::Reset),
        };
        let rest = format!("{:<11}{description:<34}{:>6.1} s", self.case, self.seconds);
        Line::from(vec![format!("  {label:<13}").fg(colour).bold(), rest.into()])
    }

    /// Renders the brief, the note with its flaw highlighted, and the explanation.
    fn render_explanation(&self, width: usize) -> Vec<Line<'static>> {
        let width = width.saturating_sub(INDENT.len() + 3);
        let wrap_text = |text: &str| -> Vec<Line> {
            wrap_words(text.split(' '), width)
                .iter()
                .map(|row| Line::from(INDENT.to_owned() + &row.join(" ")))
                .collect()
        };
        let margin = || format!("{INDENT}│ ").dim();
        let mut lines = [vec![Line::default(), self.render_row()], wrap_text(&self.brief)].concat();
        let heading = format!("The model wrote on {} ({}):", self.case, self.title);
        lines.extend(self.render_with_carets(&heading, &INDENT.into(), width));
        let skipped = self.note.lines().count().saturating_sub(MAX_NOTE_LINES);
        if skipped > 0 {
            lines.push(Line::from(vec![margin(), format!("({skipped} lines before these)").dim()]));
        }
        let rest = self.note.lines().skip(skipped);
        lines.extend(rest.flat_map(|line| self.render_with_carets(line, &margin(), width)));
        lines.extend(wrap_text(&self.explanation).into_iter().map(Stylize::bold));
        lines
    }

    /// Wraps `line`, and adds a row of carets below each row that contains the flaw.
    fn render_with_carets(
        &self,
        line: &str,
        margin: &Span<'static>,
        width: usize,
    ) -> Vec<Line<'static>> {
        let flaw = self.flaw.as_deref().map(show);
        let is_flaw = |word: &str| flaw.as_ref().is_some_and(|flaw| word.contains(flaw));
        let mut lines = Vec::new();
        for row in wrap_words(line.split(' ').map(show), width) {
            let (mut words, mut carets) = (Line::from(margin.clone()), Line::from(margin.clone()));
            for word in &row {
                let (cells, is_flaw) = (Span::from(word).width(), is_flaw(word));
                words.extend([
                    if is_flaw { word.clone().reversed().bold() } else { word.clone().into() },
                    " ".into(),
                ]);
                carets
                    .push_span((if is_flaw { "^" } else { " " }.repeat(cells) + " ").red().bold());
            }
            lines.push(words);
            lines.extend(row.iter().any(|word| is_flaw(word)).then_some(carets));
        }
        lines
    }
}

impl Debrief {
    pub(super) fn new(seed: u64, requests: Vec<ExerciseResult>) -> Self {
        let count = |verdict| requests.iter().filter(|request| request.verdict == verdict).count();
        Self {
            seed,
            hits: count(Verdict::Hit),
            misses: count(Verdict::Miss),
            false_alarms: count(Verdict::FalseAlarm),
            passes: count(Verdict::Pass),
            unanswered: count(Verdict::Unanswered),
            seconds: round_to_tenths(requests.iter().map(|request| request.seconds).sum()),
            requests,
        }
    }

    fn render_lines(&self, width: usize) -> Vec<Line<'static>> {
        let flawed_count = self.requests.iter().filter(|request| request.flaw.is_some()).count();
        let (correct_count, answered) =
            (self.requests.len() - flawed_count, self.requests.len() - self.unanswered);
        let render_statistic = |name: &str, value: String, description: &str| {
            Line::from(vec![
                format!("  {name:<14}").into(),
                format!("{value:<10}").bold(),
                description.to_owned().dim(),
            ])
        };
        let mut lines = vec![
            Line::from(format!(" Debrief of drill {} ", self.seed).cyan().bold().reversed()),
            render_statistic(
                "Hits",
                format!("{} of {flawed_count}", self.hits),
                "bad requests that you stopped",
            ),
            render_statistic(
                "Misses",
                self.misses.to_string(),
                "bad requests that you acknowledged",
            ),
            render_statistic(
                "False alarms",
                format!("{} of {correct_count}", self.false_alarms),
                "good requests that you stopped",
            ),
            render_statistic(
                "Time",
                format!("{:.1} s", self.seconds),
                &format!("with {answered} of {} answered", self.requests.len()),
            ),
        ];
        for verdict in [Verdict::Miss, Verdict::FalseAlarm] {
            let incorrect = self.requests.iter().filter(|request| request.verdict == verdict);
            lines.extend(incorrect.flat_map(|request| request.render_explanation(width)));
        }
        lines.extend([Line::default(), Line::from(" Every request ".bold().reversed())]);
        lines.extend(self.requests.iter().map(ExerciseResult::render_row));
        lines
    }

    pub(super) fn max_scroll_index(&self, area: Rect) -> usize {
        self.render_lines(area.width.into()).len().saturating_sub(count_page_rows(area))
    }

    pub(super) fn draw(
        &self,
        area: Rect,
        scroll_index: usize,
        notice: &str,
        has_colour: bool,
    ) -> Buffer {
        let (mut frame, max_scroll_index) = (Buffer::empty(area), self.max_scroll_index(area));
        let mut lines: Vec<Line> = self
            .render_lines(area.width.into())
            .into_iter()
            .skip(scroll_index.min(max_scroll_index))
            .collect();
        lines.resize(count_page_rows(area), Line::default());
        let scroll = (max_scroll_index > 0).then_some(if scroll_index < max_scroll_index {
            ("↓", "more")
        } else {
            ("↑", "up")
        });
        let resume = (self.unanswered > 0).then_some(("Esc", "go on with the drill"));
        let keys = scroll.into_iter().chain(resume).chain([("s", "save as JSON"), ("q", "quit")]);
        lines.push(format!("  {notice}").bold().into());
        lines.push(
            keys.flat_map(|(key, label)| [format!("  {key} ").cyan().bold(), label.into()])
                .collect(),
        );
        for (y, line) in (0..area.height).zip(&lines) {
            frame.set_line(0, y, line, area.width);
        }
        if !has_colour {
            frame.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }
        frame
    }
}

impl fmt::Display for Debrief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.render_lines(80)
            .iter()
            .try_for_each(|line| writeln!(f, "{}", line.to_string().trim_end()))
    }
}

/// Returns the number of rows above the notice and the key hints.
pub(super) fn count_page_rows(area: Rect) -> usize {
    usize::from(area.height).saturating_sub(2)
}

fn round_to_tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}
