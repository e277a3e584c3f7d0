//! Builds the presenter's [`Scene`]: the script's scene with the presenter's captions, keys and
//! overlays.

use super::faults::{self, FaultItem};
use super::presenter::{PlaybackMode, Presenter};
use crate::console::{Key, Menu, Scene, Screen};
use crate::training::lessons::Lesson;
use crate::training::{Error, LESSONS};

/// The number of trailing characters of the trainer's proposal that are displayed.
const MAX_VISIBLE_INPUT_CHARS: usize = 70;

/// A menu or prompt that takes the keyboard focus from the console. The gateway is paused
/// meanwhile.
pub(super) enum Overlay {
    Lessons,
    Faults(Vec<(String, FaultItem)>),
    /// The text of the proposal that the trainer is typing.
    Proposal(String),
}

impl Presenter {
    pub(super) fn update_scene(&mut self) -> Result<(), Error> {
        let mut scene = self.player.build_scene();
        let is_in_list =
            matches!(self.player.driver.state().screen(), Screen::Queue | Screen::History);
        let has_left_review = self.pending_invitation().is_some()
            && self.stop_state.screen == Screen::Review
            && is_in_list;
        let caption = match (&self.caption_override, self.player.describe_stage()) {
            (_, Some(narration)) if self.divergence.has_user_input || self.divergence.has_fault => {
                Some(narration)
            }
            (Some(caption), _) => Some(caption.as_str()),
            _ if has_left_review => Some(
                "You have left the request. Enter opens it again from the Queue, and Space does this step for you.",
            ),
            _ if scene.caption.is_some() => None,
            _ => Some("This script has no caption here. Space plays on."),
        };
        scene.caption = caption.map(Into::into).or(scene.caption);
        scene.keys = self.build_key_hints();
        self.apply_overlay(&mut scene);
        self.player.set_scene(scene)
    }

    fn build_key_hints(&self) -> Vec<(Key, String)> {
        if self.is_typing() {
            return vec![(Key::Ctrl('f'), "faults (letters go into the field)".into())];
        }
        let is_advancing = self.is_advancing();
        let space_label = match self.playback_mode {
            PlaybackMode::Paused => Some("go on"),
            _ if is_advancing => Some("skip"),
            _ if self.divergence.is_abandoned => Some("the script's way"),
            _ => None,
        };
        self.player.build_key_hints(
            space_label,
            self.playback_mode == PlaybackMode::Playing
                || (is_advancing && self.playback_mode != PlaybackMode::Paused),
        )
    }

    fn apply_overlay(&self, scene: &mut Scene) {
        let (caption, menu) = match &self.overlay {
            None => return,
            Some(Overlay::Lessons) => {
                scene.model = None;
                scene.counters.clear();
                let items = LESSONS.iter().map(Lesson::format_list_entry).collect();
                let caption = "Each lesson takes a minute or two, on the real gateway in a throw-away workspace. Choose one with ↑ ↓ and Enter.";
                (caption.into(), Some(Menu { title: "Lessons".into(), items }))
            }
            Some(Overlay::Faults(items)) => {
                let items = items.iter().map(|(label, _)| label.clone()).collect();
                let caption = "Make something go wrong, and watch the real gateway deal with it. It waits while you choose.";
                (caption.into(), Some(Menu { title: "Faults".into(), items }))
            }
            Some(Overlay::Proposal(input)) => {
                let tail: String = input
                    .chars()
                    .skip(input.chars().count().saturating_sub(MAX_VISIBLE_INPUT_CHARS))
                    .collect();
                scene.keys = vec![
                    (Key::Enter, "send it as the model's own proposal".into()),
                    (Key::Esc, "cancel".into()),
                ];
                scene.has_keyboard = true;
                let case = faults::find_default_case(&self.player);
                return scene.caption =
                    Some(format!("A note for {case}, `case-204 NOTE`, or JSON: {tail}_"));
            }
        };
        (scene.caption, scene.menu) = (Some(caption), menu);
        scene.keys = vec![(Key::Char('q'), "quit".into())];
    }
}
