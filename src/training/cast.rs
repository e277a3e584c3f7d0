//! Writes asciicast version 2 files. They contain only output events and no wall-clock timestamp.

use std::fmt::Write;
use std::time::Duration;

use ratatui::buffer::Buffer;
use serde_json::json;

use super::screen::{self, ATTRIBUTES, Run};

/// How long a script's last frame is displayed.
const FINAL_FRAME_DURATION: Duration = Duration::from_secs(3);

/// An asciicast recording of one or more scripts, timed for a human viewer.
#[derive(Default)]
pub struct Cast {
    /// The largest frame size, because asciicast players may ignore resize events.
    size: (u16, u16),
    elapsed: Duration,
    previous_frame: Buffer,
    events: String,
}

impl Cast {
    /// Ends the recording and returns the file's contents.
    pub fn finish(mut self) -> String {
        self.append_output("\x1B[0m\x1B[?25h\r\n");
        let (width, height) = self.size;
        format!("{}\n{}", json!({"version": 2, "width": width, "height": height}), self.events)
    }

    /// Appends `frame`, displayed for `duration`. A frame with a zero duration is skipped.
    pub(super) fn append_frame(&mut self, frame: &Buffer, duration: Duration) {
        if duration.is_zero() {
            return;
        }
        let mut out = String::new();
        if frame.area != self.previous_frame.area {
            self.size = (self.size.0.max(frame.area.width), self.size.1.max(frame.area.height));
            self.previous_frame = Buffer::empty(frame.area);
            out += "\x1B[?25l\x1B[0m\x1B[2J";
        }
        let rows =
            screen::split_rows(frame).zip(screen::split_rows(&self.previous_frame)).enumerate();
        for (index, (row, _)) in rows.filter(|(_, (row, old))| row != old) {
            let _ = write!(out, "\x1B[{};1H", index + 1);
            row.iter().for_each(|run| {
                _ = write!(out, "\x1B[{}m{}", format_sgr_parameters(run), run.text())
            });
        }
        if !out.is_empty() {
            self.append_output(&out);
        }
        self.previous_frame.clone_from(frame);
        self.elapsed += duration;
    }

    pub(super) fn append_final_frame(&mut self, frame: &Buffer) {
        self.append_frame(frame, FINAL_FRAME_DURATION);
    }

    fn append_output(&mut self, data: &str) {
        let (seconds, millis) = (self.elapsed.as_secs(), self.elapsed.subsec_millis());
        let _ = writeln!(self.events, "[{seconds}.{millis:03}, \"o\", {}]", json!(data));
    }
}

/// Returns the SGR parameters for the style of `run`.
fn format_sgr_parameters(run: &Run) -> String {
    let attributes = ATTRIBUTES.iter().filter(|(flag, ..)| run.style.attributes.contains(*flag));
    let code = |colour, base_code: u8| {
        screen::to_palette_index(colour).map(|number| match number {
            0..8 => (base_code + number).to_string(),
            8..16 => (base_code + 52 + number).to_string(),
            _ => format!("{};5;{number}", base_code + 8),
        })
    };
    let colours = code(run.style.foreground, 30).into_iter().chain(code(run.style.background, 40));
    attributes
        .map(|(.., code)| code.to_string())
        .chain(colours)
        .fold("0".into(), |parameters, code| format!("{parameters};{code}"))
}
