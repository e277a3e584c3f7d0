//! Erasure: what is removed from an ended request when its retention period is over.

use super::{Request, State};
use crate::kernel::{Blinding, Effect, Event, is_counter};

impl Request {
    /// Erases all stored data that came from the proposal, the resource or a reviewer's free text,
    /// and every value that would confirm a guess at them.
    pub fn erase(&mut self) {
        match &mut self.state {
            State::Executed(effect) => {
                *effect = Effect {
                    version: effect.version.take().filter(|version| is_counter(version)),
                    ..Effect::new(effect.execution_id, effect.observed)
                }
            }
            State::Declined { reason } => *reason = None,
            State::Rejected(rejection) => {
                rejection.message = "The details have been erased.".into()
            }
            _ => {}
        }
        if let Some(action) = &mut self.action {
            (action.digest, action.resource) = Default::default();
        }
        (self.fact_snapshot, self.stale, self.refusal, self.texts) = (None, None, None, None);
        (self.dedup_key, self.attempts.seed, self.blinding) = (None, None, Blinding::Erased);
        self.changes_since_proposal.clear();
        self.attempts.totals = None;
        self.events.push(Event::Erased);
    }

    /// Erases the external system's response to a read. Returns whether there was one.
    pub fn erase_output(&mut self) -> bool {
        if !self.has_read_output() {
            return false;
        }
        if let State::Executed(effect) = &mut self.state {
            effect.output = serde_json::Value::Null;
        }
        (self.refusal, self.is_output_erased) = (None, true);
        self.events.push(Event::OutputErased);
        true
    }

    /// How its receipts hide its content.
    pub fn blinding(&self) -> &Blinding {
        &self.blinding
    }

    /// Whether [`Self::erase`] has removed its salt.
    pub fn is_erased(&self) -> bool {
        self.blinding == Blinding::Erased
    }
}
