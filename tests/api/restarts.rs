use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::ServerFixture;
use crate::support::{ANALYST, ASSISTANT, build_case, build_note};

fn import_cases(fixture: &ServerFixture, name: &str, waits: bool) -> Vec<String> {
    let ids: Vec<String> = (0..6).map(|number| format!("case-{name}-{number}")).collect();
    fixture
        .workspace
        .import_records(&ids.iter().map(|id| build_case(id, waits)).collect::<Vec<_>>());
    ids
}

/// Takes the write lock of `records.db`, which keeps executions claimed and unfinished.
fn lock_records(fixture: &ServerFixture) -> rusqlite::Connection {
    let records =
        rusqlite::Connection::open(fixture.workspace.directory().join("records.db")).unwrap();
    records.execute_batch("BEGIN IMMEDIATE").unwrap();
    records
}

fn assert_each_once(fixture: &ServerFixture, count: usize) {
    let effects = fixture.workspace.list_all_effects();
    let mut cases: Vec<_> =
        effects.iter().map(|effect| effect["arguments"]["caseId"].to_string()).collect();
    cases.dedup();
    assert_eq!((effects.len(), cases.len()), (count, count));
    fixture.workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn killing_the_server_at_any_point_loses_no_request_and_repeats_no_effect() {
    let mut fixture = ServerFixture::new();
    let (waiting, mut random) =
        (fixture.create_pending("case-509", "waits"), fastrand::Rng::with_seed(6));
    const ROUNDS: usize = 8;
    for round in 0..ROUNDS {
        let direct = import_cases(&fixture, &format!("d{round}"), false);
        let proposals: Vec<Value> =
            direct.iter().map(|case| build_note(case, case, "Once.")).collect();
        let reviewed = import_cases(&fixture, &format!("r{round}"), true);
        let reviewed: Vec<String> =
            reviewed.iter().map(|case| fixture.create_pending(case, case)).collect();
        let replies: Vec<Value> =
            reviewed.iter().map(|id| fixture.open_review(ANALYST, id)).collect();
        let mut sent = Vec::new();
        for ((proposal, id), reply) in proposals.iter().zip(&reviewed).zip(&replies) {
            sent.push(fixture.send_request(
                ASSISTANT,
                "POST /proposals",
                &[],
                &proposal.to_string(),
            ));
            sent.push(fixture.send_request(
                ANALYST,
                &format!("POST /reviews/{id}/acknowledge"),
                &[],
                &reply.to_string(),
            ));
        }
        // The delay varies the point at which the server is killed. The result must not depend on
        // it.
        std::thread::sleep(Duration::from_micros(random.u64(..200 << round)));
        fixture.restart();
        for ((proposal, id), reply) in proposals.iter().zip(&reviewed).zip(&replies) {
            assert_eq!(fixture.post(ASSISTANT, "/proposals", proposal).body["status"], "executed");
            // A grant consumes its acknowledgment, so after a crash the person may have to
            // acknowledge again.
            if fixture.post_review_action(ANALYST, id, "acknowledge", reply).body["status"]
                != "executed"
            {
                fixture.approve(ANALYST, id);
            }
        }
    }
    assert_eq!(fixture.list_reviews(ANALYST), [waiting]);
    assert_each_once(&fixture, ROUNDS * 12);
}

#[test]
fn on_sigterm_the_server_finishes_what_it_has_claimed_and_answers_those_who_wait() {
    let mut fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "waits");
    let mut wait =
        fixture.send_request(ASSISTANT, &format!("GET /requests/{id}?wait=300"), &[], "");
    let mut events = fixture.send_request(ANALYST, "GET /events", &[], "");
    events.read_response();
    fixture.wait_for_open_waits(1);
    let records = lock_records(&fixture);
    let mut claimed = fixture.send_request(
        ASSISTANT,
        "POST /proposals",
        &[],
        &build_note("k", "case-204", "x").to_string(),
    );
    while !events.read_chunk().unwrap().contains("running") {}
    fixture.server.signal(Signal::TERM);
    while events.read_chunk().is_some() {}
    drop(records);
    assert_eq!(wait.read_response().body["status"], json!("pending"));
    assert_eq!(claimed.read_response().body["status"], "executed");
    assert!(fixture.server.child.wait().unwrap().success());
    assert_each_once(&fixture, 1);
}

#[test]
fn a_kill_between_the_claim_and_the_write_ends_in_one_effect() {
    let mut fixture = ServerFixture::new();
    let mut events = fixture.send_request(ANALYST, "GET /events", &[], "");
    events.read_response();
    let (records, proposal) = (lock_records(&fixture), build_note("k", "case-204", "x"));
    let _lost = fixture.send_request(ASSISTANT, "POST /proposals", &[], &proposal.to_string());
    while !events.read_chunk().unwrap().contains("running") {}
    fixture.server.kill();
    drop(records);
    fixture.restart();
    let again = fixture.post(ASSISTANT, "/proposals", &proposal).body;
    assert_eq!((&again["status"], &again["replayed"]), (&json!("executed"), &json!(true)));
    assert_each_once(&fixture, 1);
}
