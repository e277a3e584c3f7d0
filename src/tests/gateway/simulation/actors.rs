//! Competing agents and reviewers. They act on earlier responses, which may be long out of date.

use countersign::gateway::{Client, Detail, Local};
use countersign::kernel::{Channel, Outcome, Status};

use super::{DisplayedReview, PendingResponse, Simulation};
use crate::fixture::{build_reply, parse_proposal};
use crate::support::{
    ANALYST, ASSISTANT, MANAGER, PROPOSER, SUPERVISOR, build_fee_reversal, build_note,
};

pub const CASES: [&str; 4] = ["case-204", "case-509", "case-612", "case-730"];
pub const ACCOUNT: &str = "account:ACCT-100";
const PEOPLE: [&str; 6] = [ANALYST, ANALYST, SUPERVISOR, SUPERVISOR, MANAGER, "analyst-42"];

impl Simulation {
    pub fn create_client(&self, host_index: usize, caller: &str) -> Local {
        self.hosts[host_index].gateway.client(caller, Channel::Library).unwrap()
    }

    pub fn propose(&mut self, host_index: usize) {
        let key = format!("key-{:04}", self.proposals.len());
        let earlier = self.random.choice(&self.proposals).cloned();
        let (caller, value) = match (self.random.u8(0..10), earlier) {
            (0..2, Some(repeat)) => repeat,
            (2, Some((caller, mut copy))) if caller != PROPOSER => {
                copy["proposalId"] = key.into();
                (caller, copy)
            }
            (3, _) => {
                let (event, amount) = self.pick(&[("FEE-9", 75), ("FEE-12", 250)]);
                let version = self.fixture.sandbox.records().get_record(ACCOUNT).unwrap().version;
                (PROPOSER, build_fee_reversal(&key, event, amount, version.unwrap()))
            }
            _ => {
                let hidden = self.pick(&["", "", "", "\u{200b}"]);
                let caller = self.pick(&[ASSISTANT, ASSISTANT, "rival", ANALYST, SUPERVISOR]);
                (caller, build_note(&key, self.pick(&CASES), &format!("For{hidden} {key}")))
            }
        };
        self.pending_responses.push(PendingResponse::Outcome(
            self.create_client(host_index, caller).submit(parse_proposal(&value)),
        ));
        self.proposals.push((caller, value));
    }

    pub fn open_review(&mut self, host_index: usize) {
        let recent =
            self.announced.iter().rev().filter(|outcome| outcome.status == Status::Pending);
        let recent: Vec<&Outcome> = recent.take(6).collect();
        let Some(outcome) = self.random.choice(recent) else { return };
        let id = outcome.request_id;
        let expected_reviewer =
            if outcome.reason_code.contains("ACK") { ANALYST } else { SUPERVISOR };
        let random_person = self.pick(&PEOPLE);
        let person = self.pick(&[expected_reviewer, expected_reviewer, random_person]);
        self.pending_responses
            .push(PendingResponse::Review(person, self.create_client(host_index, person).open(id)));
    }

    /// Records what `person` was shown, and returns the outcome in `review`.
    pub fn record_review(&mut self, person: &'static str, review: Detail) -> Outcome {
        let outcome = review.outcome.clone();
        if let Some(challenge) = &review.challenge {
            let version = review.facts.as_ref().unwrap().version.trim_start_matches("cv-").into();
            let displayed =
                DisplayedReview { person, version, digest: build_reply(&review).digest };
            self.displayed_reviews.insert(challenge.acknowledgment_id, displayed);
            self.reviews.push((person, review));
        }
        outcome
    }

    pub fn answer_review(&mut self, host_index: usize) {
        let Some((mut person, review)) = self.reviews.pop() else { return };
        let (id, mut answer) = (review.row.request_id, build_reply(&review));
        if self.random.bool() {
            // The same answer is sent again at a later step.
            self.reviews.insert(self.random.usize(..=self.reviews.len()), (person, review));
        }
        match self.random.u8(0..12) {
            0 => answer.code.push('0'),
            1 => answer.digest.0[0] ^= 1,
            2 => person = if person == ANALYST { SUPERVISOR } else { ANALYST },
            _ => _ = self.answered.insert(answer.acknowledgment_id),
        }
        self.pending_responses.push(PendingResponse::Answer(
            self.create_client(host_index, person).acknowledge(id, answer),
        ));
    }

    /// Declines, withdraws, edits or settles a request, whatever its current state.
    pub fn close_request(&mut self, host_index: usize) {
        let Some(&id) = self.random.choice(&self.request_ids) else { return };
        let person = self.pick(&PEOPLE);
        let client = self.create_client(host_index, person);
        self.pending_responses.push(PendingResponse::Outcome(match self.random.u8(0..5) {
            0 => client.decline(id, "No.".into()),
            1 => client.withdraw(id),
            2 => client.settle(id, None),
            _ => client.edit(id, format!("Edit of {id}")),
        }));
    }
}
