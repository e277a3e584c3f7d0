//! Deduplication of MCP calls, which have no idempotency key, on a manual clock.

use crate::gateway::{Client, Pending};
use crate::kernel::{Channel, Outcome, Proposal, Reply, RequestId, Status};
use crate::workspace::Sandbox;
use serde_json::json;

use crate::tests::support::{ANALYST, ASSISTANT};

struct SandboxFixture(Sandbox);

impl SandboxFixture {
    fn new() -> Self {
        Self(Sandbox::new(1).unwrap())
    }

    fn run_to_completion<T>(&mut self, mut pending: Pending<T>) -> T {
        self.0.run();
        pending.take().unwrap().unwrap()
    }

    fn submit_note(&self, channel: Channel, case: &str, text: &str) -> Pending<Outcome> {
        let arguments = json!({"caseId": case, "noteKind": "status-update", "noteText": text});
        self.0
            .gateway
            .client(ASSISTANT, channel)
            .unwrap()
            .submit(Proposal::new("case_add_note", arguments))
    }

    fn call_over_mcp(&mut self, case: &str, text: &str) -> Outcome {
        self.run_to_completion(self.submit_note(Channel::Mcp, case, text))
    }

    fn approve(&mut self, id: RequestId) {
        let person = self.0.client(ANALYST).unwrap();
        let detail = self.run_to_completion(person.open(id));
        let (prompt, digest) = (detail.challenge.unwrap(), detail.outcome.digest.unwrap());
        let reply =
            Reply { acknowledgment_id: prompt.acknowledgment_id, digest, code: prompt.code };
        assert_eq!(
            self.run_to_completion(person.acknowledge(id, reply)).outcome.status,
            Status::Executed
        );
    }
}

#[test]
fn an_identical_write_replays_for_five_minutes_after_it_ran_in_any_process() {
    let mut sandbox = SandboxFixture::new();
    let first = sandbox.call_over_mcp("case-204", "A");
    sandbox.0.gateway = sandbox.0.start_gateway().unwrap();
    sandbox.0.advance_clock(299);
    let again = sandbox.call_over_mcp("case-204", "A");
    assert_eq!((again.request_id, again.replayed), (first.request_id, true));
    sandbox.0.advance_clock(1);
    let later = sandbox.call_over_mcp("case-204", "A");
    assert_eq!((later.status, later.replayed), (Status::Executed, false));
    assert_eq!(sandbox.call_over_mcp("case-204", "A").request_id, later.request_id);
}

#[test]
fn an_identical_write_replays_while_the_first_runs_or_is_deferred() {
    let mut sandbox = SandboxFixture::new();
    for case in ["case-204", "case-730"] {
        let both = [(); 2].map(|()| sandbox.submit_note(Channel::Mcp, case, "A"));
        let [first, second] = both.map(|pending| sandbox.run_to_completion(pending));
        assert_eq!((second.request_id, second.replayed), (first.request_id, true));
    }
    sandbox.0.advance_clock(3600);
    assert!(sandbox.call_over_mcp("case-730", "A").replayed);
}

#[test]
fn writing_something_else_to_the_resource_ends_the_replay_through_any_channel() {
    for channel in [Channel::Mcp, Channel::Http] {
        let mut sandbox = SandboxFixture::new();
        sandbox.call_over_mcp("case-204", "A");
        sandbox.run_to_completion(sandbox.submit_note(channel, "case-204", "B"));
        assert!(!sandbox.call_over_mcp("case-204", "A").replayed);
    }
}

#[test]
fn a_write_elsewhere_ends_the_replay_and_leaves_the_repeat_window() {
    let mut sandbox = SandboxFixture::new();
    sandbox.call_over_mcp("case-204", "A");
    let elsewhere = sandbox.call_over_mcp("case-509", "B");
    sandbox.approve(elsewhere.request_id);
    assert!(sandbox.call_over_mcp("case-204", "A").suppressed);
}

#[test]
fn the_repeat_window_starts_at_the_delivery_and_can_be_set() {
    for (setting, window) in [("", 300), ("repeat_window_seconds = 7\n", 7)] {
        let mut sandbox = SandboxFixture::new();
        let prepend = |text: &mut String| text.insert_str(0, setting);
        let file = "operations/case.add-note.toml";
        sandbox.0.configure(|files| prepend(files.get_mut(file).unwrap())).unwrap();
        let first = sandbox.call_over_mcp("case-204", "A").request_id;
        sandbox.0.advance_clock(100);
        assert!(!sandbox.call_over_mcp("case-204", "A").suppressed);
        sandbox.run_to_completion(sandbox.0.client(ASSISTANT).unwrap().confirm_delivery(first));
        sandbox.0.advance_clock(window - 1);
        let suppressed = sandbox.call_over_mcp("case-204", "A");
        assert_eq!((suppressed.suppressed, suppressed.retry_after), (true, Some(1)));
        assert_eq!(sandbox.0.count_effects(None).unwrap(), 1);
        sandbox.0.advance_clock(1);
        assert!(!sandbox.call_over_mcp("case-204", "A").replayed);
        assert_eq!(sandbox.0.count_effects(None).unwrap(), 2);
    }
}

#[test]
fn the_order_that_counts_is_that_of_the_effects() {
    let mut sandbox = SandboxFixture::new();
    let [first, second] = ["A", "B"].map(|text| sandbox.call_over_mcp("case-509", text).request_id);
    sandbox.approve(second);
    sandbox.approve(first);
    assert_eq!(sandbox.call_over_mcp("case-509", "A").request_id, first);
    assert_eq!(sandbox.call_over_mcp("case-509", "B").status, Status::Pending);
}

#[test]
fn after_an_edit_ran_the_original_gets_what_ran() {
    let mut sandbox = SandboxFixture::new();
    let original = sandbox.call_over_mcp("case-509", "A").request_id;
    let edited = sandbox
        .run_to_completion(sandbox.0.client(ANALYST).unwrap().edit(original, "Edited".into()));
    sandbox.approve(edited.request_id);
    let again = sandbox.call_over_mcp("case-509", "A");
    assert_eq!((again.request_id, again.status), (edited.request_id, Status::Executed));
    assert_eq!(again.edited_arguments.unwrap()["noteText"], "Edited");
}

#[test]
fn what_did_not_run_can_be_called_again_and_other_channels_never_replay() {
    let mut sandbox = SandboxFixture::new();
    assert!([(); 2].iter().all(|()| !sandbox.call_over_mcp("case-311", "A").replayed));
    let first = sandbox.call_over_mcp("case-509", "A").request_id;
    sandbox.run_to_completion(sandbox.0.client(ASSISTANT).unwrap().withdraw(first));
    assert_ne!(sandbox.call_over_mcp("case-509", "A").request_id, first);
    sandbox.call_over_mcp("case-204", "A");
    assert!(
        !sandbox.run_to_completion(sandbox.submit_note(Channel::Http, "case-204", "A")).replayed
    );
}
