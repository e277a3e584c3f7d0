//! A sandbox with helpers that submit proposals, answer challenges and inspect the results.

use countersign::connector::sample::RecordsError;
use countersign::gateway::{
    Answered, Call, CallKind, Client, Detail, Error, Local, Pending, audit,
};
use countersign::kernel::{
    Digest, Event, Outcome, Proposal, Receipt, Reply, RequestId, Status, codec,
};
use countersign::store::StoreError;
use countersign::workspace::{Sandbox, sample};
use serde_json::{Value, json};

use crate::spy::Spy;
use crate::support::with_limit;

pub const NOTE_POLICY: &str = "policy/case.add-note.cedar";
pub const PRINCIPALS: &str = "principals.toml";

pub struct SandboxFixture {
    pub sandbox: Sandbox,
    pub spy: Spy,
}

pub fn parse_proposal(value: &Value) -> Proposal {
    Proposal::parse(value.to_string().as_bytes())
}

/// Builds the correct reply to the challenge in `review`.
pub fn build_reply(review: &Detail) -> Reply {
    let challenge = review.challenge.as_ref().expect("the review has no challenge");
    Reply {
        acknowledgment_id: challenge.acknowledgment_id,
        digest: review.content.as_ref().unwrap().digest(),
        code: challenge.code.clone(),
    }
}

#[track_caller]
pub fn assert_outcome(outcome: &Outcome, status: Status, reason: &str) {
    assert_eq!((outcome.status, outcome.reason_code.as_str()), (status, reason), "{outcome:?}");
}

impl SandboxFixture {
    pub fn new() -> Self {
        Self::seeded(1)
    }

    pub fn seeded(seed: u64) -> Self {
        let spy = Spy::default();
        let location = countersign::store::testing::create_postgres_location();
        let sandbox =
            Sandbox::with_store(location, seed, sample::files(), |inner| spy.wrap(inner)).unwrap();
        Self { sandbox, spy }
    }

    pub fn client(&self, caller: &str) -> Local {
        self.sandbox.client(caller).unwrap()
    }

    /// Calls `call` with a client for `caller`, and steps until the gateway is idle.
    #[track_caller]
    pub fn call<T>(
        &mut self,
        caller: &str,
        call: impl FnOnce(&Local) -> Pending<T>,
    ) -> Result<T, Error> {
        let pending = call(&self.client(caller));
        self.finish(pending)
    }

    /// Steps until the gateway is idle, and returns the result of `pending`.
    #[track_caller]
    pub fn finish<T>(&mut self, mut pending: Pending<T>) -> Result<T, Error> {
        self.sandbox.gateway.run();
        pending.take().expect("the call was never answered")
    }

    /// Submits the proposal `value` without stepping the gateway.
    pub fn start(&self, caller: &str, value: &Value) -> Pending<Outcome> {
        self.client(caller).submit(parse_proposal(value))
    }

    #[track_caller]
    pub fn submit(&mut self, caller: &str, value: &Value) -> Outcome {
        self.finish(self.start(caller, value)).unwrap()
    }

    /// Steps until the gateway starts an `Apply` call, and returns that call without running it.
    pub fn intercept_command(&mut self) -> Call {
        loop {
            let calls = &mut self.sandbox.gateway.calls;
            if let Some(index) = calls.iter().position(|call| call.kind() == CallKind::Apply) {
                return calls.remove(index).unwrap();
            }
            assert!(self.sandbox.step(), "no command was sent");
        }
    }

    /// Applies `command`, but reports a timeout to the gateway.
    pub fn lose_reply(&mut self, command: Call) {
        let delayed = self.time_out(command);
        drop(delayed.run(self.sandbox.now()));
    }

    /// Reports a timeout of `command` to the gateway, and returns the call, which can still be run.
    pub fn time_out(&mut self, command: Call) -> Call {
        let (timeout_result, delayed) = command.time_out();
        self.sandbox.gateway.deliver(timeout_result);
        delayed.unwrap()
    }

    /// Kills the gateway and starts another.
    pub fn crash(&mut self) {
        self.sandbox.gateway = self.sandbox.start_gateway().unwrap();
    }

    /// Runs a sweep, and returns the outcome of request `id`.
    #[track_caller]
    pub fn get_status(&mut self, caller: &str, id: RequestId) -> Outcome {
        self.sandbox.run();
        self.call(caller, |client| client.status(id)).unwrap()
    }

    #[track_caller]
    pub fn open(&mut self, person: &str, id: RequestId) -> Detail {
        self.call(person, |client| client.open(id)).unwrap()
    }

    #[track_caller]
    pub fn answer(&mut self, person: &str, review: &Detail) -> Answered {
        self.call(person, |client| client.acknowledge(review.row.request_id, build_reply(review)))
            .unwrap()
    }

    /// Opens a request and acknowledges it.
    #[track_caller]
    pub fn approve(&mut self, person: &str, id: RequestId) -> Outcome {
        let review = self.open(person, id);
        self.answer(person, &review).outcome
    }

    /// Adds or replaces a record, keeping its `version`.
    pub fn import(&self, record: &impl serde::Serialize) {
        let record = serde_json::from_value(json!(record)).unwrap();
        self.sandbox.records().import([Ok::<_, RecordsError>(record)]).unwrap();
    }

    pub fn set_fact(&self, record: &str, fact: &str, value: impl Into<Value>) {
        self.sandbox.records().set_facts(record, [(fact.to_owned(), value.into())]).unwrap();
    }

    pub fn change_file(&mut self, file: &str, change: impl FnOnce(&str) -> String) {
        let text = change(&self.sandbox.files()[file]);
        assert_ne!(text, self.sandbox.files()[file]);
        self.sandbox.configure(|files| drop(files.insert(file.into(), text))).unwrap();
    }

    pub fn replace_in_file(&mut self, file: &str, old: &str, new: &str) {
        self.change_file(file, |text| text.replacen(old, new, 1));
    }

    pub fn append_to_file(&mut self, file: &str, suffix: &str) {
        self.change_file(file, |text| format!("{text}\n{suffix}\n"));
    }

    pub fn set_limit(&mut self, name: &str, value: i64) {
        self.change_file("countersign.toml", |text| with_limit(text, name, value));
    }

    /// Turns retention on, and lets it erase the content of every request that has ended.
    pub fn erase_ended_requests(&mut self) {
        let setting = "# content_seconds = 7776000";
        self.replace_in_file("countersign.toml", setting, "content_seconds = 1");
        self.sandbox.advance_clock(2);
        self.sandbox.run();
    }

    /// Returns the digest of request `id`'s stored content, which `commitment` must commit to.
    #[track_caller]
    pub fn open_commitment(&mut self, id: RequestId, commitment: Digest) -> Digest {
        let snapshot = self.sandbox.store_and_keys().0.read().unwrap();
        let request = snapshot.rows().require_request(id).unwrap();
        let content = snapshot.rows().get_content(&request).unwrap().unwrap();
        let salt = request.blinding().salt().unwrap();
        assert_eq!(commitment, salt.commit_to_content(content.compute_hash()), "another content");
        content.digest()
    }

    /// The canonical arguments of each effect on a record.
    pub fn list_effects(&self, record: &str) -> Vec<Value> {
        let effects = self.sandbox.records().get_record(record).unwrap().effects;
        effects.into_iter().map(|effect| effect.arguments).collect()
    }

    /// How many commands reached a system.
    pub fn count_applied_commands(&self) -> usize {
        self.spy.log().applied.len()
    }

    /// The encoded body of each receipt, in order.
    pub fn list_encoded_receipts(&mut self) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        audit::export(&self.sandbox.store_and_keys().0.read().unwrap(), |signed| {
            bodies.push(signed.body.to_vec());
            Ok::<_, StoreError>(())
        })
        .unwrap();
        bodies
    }

    pub fn list_receipts(&mut self) -> Vec<Receipt> {
        self.list_encoded_receipts().iter().map(|body| codec::decode(body).unwrap()).collect()
    }

    /// The event name of each receipt, separated by spaces.
    pub fn event_names(&mut self) -> String {
        let get_name =
            |receipt: &Receipt| json!(receipt.event)["event"].as_str().unwrap().to_owned();
        self.list_receipts().iter().map(get_name).collect::<Vec<_>>().join(" ")
    }

    /// The internal reason code of each decision.
    pub fn list_decision_reasons(&mut self) -> Vec<String> {
        let get_reason = |receipt: Receipt| match receipt.event {
            Event::Decided { decision, .. } => Some(decision.reason),
            _ => None,
        };
        self.list_receipts().into_iter().filter_map(get_reason).collect()
    }

    /// Asserts that no grant was issued and no command sent.
    #[track_caller]
    pub fn assert_nothing_ran(&mut self) {
        assert_eq!(self.count_applied_commands(), 0);
        assert!(!self.event_names().contains("granted"), "{}", self.event_names());
    }

    #[track_caller]
    pub fn assert_chain_verifies(&mut self) {
        let (store, keys) = self.sandbox.store_and_keys();
        audit::verify(store, keys, None).unwrap();
    }
}
