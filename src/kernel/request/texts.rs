//! The resource texts that a request's review shows. The request holds their ids, and the store
//! holds each text for as long as [`Request::list_text_digests`] of any request includes it.

use serde::{Deserialize, Serialize};

use super::Request;
use crate::kernel::{Digest, FactsText, TextState};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ReviewTexts {
    /// The text at the latest decision.
    pub current: Option<TextState>,
    /// The text of the baseline, if the latest decision found that the resource had changed.
    pub when_proposed: Option<TextState>,
    /// The text to which the answer in `Request::stale` was bound.
    pub when_answered: Option<TextState>,
    /// Texts that have been read since the request was loaded.
    #[serde(skip)]
    pub unsaved: Vec<FactsText>,
}

/// The texts of one decision. They are `None` if policy hides the facts.
pub(in crate::kernel) struct EvaluatedTexts {
    pub current: Option<TextState>,
    pub when_proposed: Option<TextState>,
    /// The text that was read for the decision.
    pub read: Option<FactsText>,
}

impl Request {
    /// Records the texts of a decision, if the request has waited for a person or `is_pending` now.
    /// `evaluated` is `None` if the operation reads no text.
    pub(super) fn record_texts(&mut self, evaluated: Option<EvaluatedTexts>, is_pending: bool) {
        let Some(evaluated) = evaluated.filter(|_| is_pending || self.texts.is_some()) else {
            self.texts = None;
            return;
        };
        let texts = self.texts.get_or_insert_default();
        (texts.current, texts.when_proposed) = (evaluated.current, evaluated.when_proposed);
        texts.unsaved.extend(evaluated.read);
    }

    /// Returns the current text, and the texts when the request was proposed and when its stale
    /// answer was given, if they differ from it. All are `None` if policy hides the facts.
    pub fn visible_texts(&self) -> [Option<TextState>; 3] {
        let shows_facts = self.decision().is_some_and(|decision| decision.shows_facts);
        match self.texts.as_deref() {
            Some(ReviewTexts { current: Some(current), when_proposed, when_answered, .. })
                if shows_facts =>
            {
                let when_answered = when_answered.filter(|_| self.stale.is_some());
                let if_changed = |text: Option<TextState>| text.filter(|text| text != current);
                [Some(*current), if_changed(*when_proposed), if_changed(when_answered)]
            }
            _ => [None; 3],
        }
    }

    /// Lists the digest of each text that a review shows now, or may show after a later decision.
    pub fn list_text_digests(&self) -> Vec<Digest> {
        let Some(texts) = &self.texts else { return Vec::new() };
        let answered = self.answers.iter().map(|answer| &answer.challenge);
        let challenged = (self.challenges.iter().chain(answered))
            .map(|challenge| TextState::from_snapshot(challenge.fact_snapshot.as_ref()));
        let when_answered = texts.when_answered.filter(|_| self.stale.is_some());
        let states = [texts.current, texts.when_proposed, when_answered, self.baseline.text()];
        let mut digests: Vec<Digest> =
            states.into_iter().chain(challenged).filter_map(|text| text?.stored_digest()).collect();
        digests.sort_unstable();
        digests.dedup();
        digests
    }

    /// Gives the request `text` to store, if [`Self::list_text_digests`] includes its digest.
    pub fn attach_text(&mut self, text: FactsText) {
        if let Some(texts) = &mut self.texts {
            texts.unsaved.push(text);
        }
    }

    /// Removes and returns the texts that have been read since the request was loaded or saved.
    pub fn take_unsaved_texts(&mut self) -> Vec<FactsText> {
        self.texts.as_mut().map_or_default(|texts| std::mem::take(&mut texts.unsaved))
    }
}
