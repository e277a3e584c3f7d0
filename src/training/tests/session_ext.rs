//! Simulates a user of a live session, without a terminal or real delays.

use std::time::Duration;

use crate::console::{Event, Key};
use crate::training::live::LiveSession;

pub(super) trait SessionExt: LiveSession {
    /// Presses keys, 200 ms apart.
    fn press(&mut self, keys: &str) {
        keys.split_whitespace().for_each(|key| self.press_key(key.parse().unwrap()));
    }

    fn press_key(&mut self, key: Key) {
        self.advance_time(Duration::from_millis(200)).unwrap();
        self.handle_event(Event::Key(key)).unwrap();
    }

    fn type_text(&mut self, text: &str) {
        text.chars().for_each(|character| self.press_key(Key::Char(character)));
    }

    /// Advances the clock until no automatic step is scheduled, and returns the elapsed time.
    fn run_until_idle(&mut self) -> Duration {
        let mut elapsed = Duration::ZERO;
        while let Some(due) = self.time_until_next_step() {
            self.advance_time(due).unwrap();
            elapsed += due;
            assert!(
                elapsed < Duration::from_mins(10),
                "the session is not idle after ten minutes:\n{}",
                self.screen_text()
            );
        }
        elapsed
    }

    /// Presses `keys`, and then runs until idle.
    fn press_and_wait(&mut self, keys: &str) {
        self.press(keys);
        self.run_until_idle();
    }

    #[track_caller]
    fn acknowledge(&mut self) {
        self.press("PgDn PgDn PgDn PgDn PgDn a");
        let code = self.driver().state().code().map(str::to_owned);
        let code = code.unwrap_or_else(|| panic!("no prompt:\n{}", self.screen_text()));
        self.type_text(&code);
        self.press("Enter");
    }

    fn screen_text(&mut self) -> String {
        let frame = self.render_frame();
        let rows = frame.content.chunks(frame.area.width.into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>() + "\n").collect()
    }

    /// Whether the screen contains `expected`, ignoring line wraps in a caption.
    fn contains_text(&mut self, expected: &str) -> bool {
        self.screen_text()
            .replace('▌', "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(expected)
    }

    #[track_caller]
    fn assert_contains(&mut self, expected: &str) {
        assert!(self.contains_text(expected), "no {expected:?} in:\n{}", self.screen_text());
    }

    fn effect_count(&mut self) -> usize {
        self.driver().sandbox().count_effects(None).unwrap()
    }
}

impl<T: LiveSession> SessionExt for T {}
