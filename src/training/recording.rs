//! Plays a script without a terminal, and captures its screens.

use std::fmt::Write;

use ratatui::buffer::Buffer;
use similar::TextDiff;

use super::player::Player;
use super::script::Action;
use super::{Cast, Script, ScriptError, screen, svg};

/// The maximum total number of cells in a script's snapshots: over 2,000 screens of 80x24.
const MAX_CELLS: usize = 4_000_000;

/// The screens captured while playing a script.
pub struct Recording {
    title: Option<String>,
    /// Each screen with its snapshot name, which may be empty.
    screens: Vec<(String, Buffer)>,
}

/// A step that failed, with the screen at that moment.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct PlayError {
    /// The step's line number and error message.
    pub error: ScriptError,
    /// The screen's text.
    pub screen: String,
}

impl Script {
    /// Plays every step without delays, and appends the frames to `cast` if one is given.
    ///
    /// If the script has no `snapshot` step, a screen is captured at each caption, or at the end if
    /// it has no captions.
    pub fn play(&self, mut cast: Option<&mut Cast>) -> Result<Recording, PlayError> {
        let without_line =
            |error: super::Error| ScriptError { line: None, message: error.to_string() };
        let player = Player::new(self.clone()).map_err(without_line);
        let mut player = player.map_err(|error| PlayError { error, screen: String::new() })?;
        let has_snapshot_steps =
            self.steps.iter().any(|step| matches!(step.action, Action::Snapshot(_)));
        let mut screens: Vec<(String, Buffer)> = Vec::new();
        while !player.is_finished() {
            let step = player.advance().and_then(|step| {
                let scene = player.build_scene();
                player.set_scene(scene).map(|()| step).map_err(|error| player.locate_error(error))
            });
            let step = step.map_err(|error| PlayError { error, screen: player.driver.text() })?;
            let frame = player.driver.buffer();
            match &step {
                Some(Action::Snapshot(name)) => screens.push((name.clone(), frame.clone())),
                Some(Action::Caption(..)) if !has_snapshot_steps => {
                    screens.push(((screens.len() + 1).to_string(), frame.clone()))
                }
                _ => {}
            }
            if screens.iter().map(|(_, frame)| frame.content.len()).sum::<usize>() > MAX_CELLS {
                let message = format!(
                    "Expected snapshots of at most {MAX_CELLS} cells in all. Split the script."
                );
                return Err(PlayError {
                    error: player.locate_error(message),
                    screen: String::new(),
                });
            }
            if let Some(cast) = &mut cast {
                cast.append_frame(frame, player.compute_delay_after(step.as_ref()));
            }
        }
        if screens.is_empty() {
            screens.push((String::new(), player.driver.buffer().clone()));
        }
        cast.into_iter().for_each(|cast| cast.append_final_frame(player.driver.buffer()));
        Ok(Recording { title: self.title.clone(), screens })
    }
}

impl Recording {
    /// Formats every screen's text and styles as a snapshot file.
    pub fn snapshot(&self) -> String {
        let mut out = String::new();
        for (name, frame) in &self.screens {
            let heading = format!("=== {}x{} {name}", frame.area.width, frame.area.height);
            let gap = if out.is_empty() { "" } else { "\n" };
            let _ = write!(out, "{gap}{}\n{}", heading.trim_end(), screen::to_styled_text(frame));
        }
        out
    }

    /// Returns a unified diff from the snapshot file `stored` to this recording, or `None` if they
    /// match. Line endings are ignored.
    pub fn diff_snapshot(&self, stored: &str) -> Option<String> {
        let lines = stored.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).lines();
        // The file is untrusted and the diff is printed to a terminal, so replace control
        // characters.
        let sanitize = |line: &str| line.replace(char::is_control, "\u{FFFD}") + "\n";
        let (stored, actual) = (lines.map(sanitize).collect::<String>(), self.snapshot());
        let diff = TextDiff::from_lines(&stored, &actual);
        let mut out = String::new();
        for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
            let changed =
                hunk.iter_changes().find(|change| change.tag() != similar::ChangeTag::Equal);
            let first = hunk.ops().first().map_or(0, |op| op.new_range().start);
            let line_index = changed.and_then(|change| change.new_index()).unwrap_or(first + 2);
            let heading = actual
                .lines()
                .take(line_index + 1)
                .filter_map(|line| line.strip_prefix("=== "))
                .last();
            let _ =
                writeln!(out, "{} in the screen {}", hunk.header(), heading.unwrap_or_default());
            hunk.iter_changes().for_each(|change| _ = write!(out, "{}{change}", change.tag()));
        }
        (!out.is_empty()).then_some(out)
    }

    /// Renders each screen as SVG. Yields `(file name, contents)`, where each name starts with
    /// `stem`.
    pub fn render_svgs(&self, stem: &str) -> impl Iterator<Item = (String, String)> {
        self.screens.iter().map(move |(name, frame)| {
            let dash = if name.is_empty() { "" } else { "-" };
            (
                format!("{stem}{dash}{name}.svg"),
                svg::render_svg(frame, self.title.as_deref().unwrap_or("Countersign")),
            )
        })
    }
}
