//! An auditor's rights, the receipts of their reads, and the rows of a report.

use countersign::gateway::report::SummaryBuilder;
use countersign::gateway::{
    Anchor, Client, CommitFault, Error, List, Listing, Permissions, ReportQuery, ReportRow,
};
use countersign::kernel::{AuditView, Event, RequestId, Status, Timestamp};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::fixture::{PRINCIPALS, SandboxFixture, build_reply};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

const AUDITOR: &str = "auditor-1";
const ALL_TIME: ReportQuery =
    ReportQuery { since: None, until: None, after: None, includes_content: true };

/// Creates a fixture with an auditor whom the policy would also permit to propose and to review.
fn create_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    fixture.append_to_file(
        PRINCIPALS,
        "\n[people.auditor-1]\ntenant = 'tenant-a'\nroles = ['auditor', 'analyst', 'supervisor']\n\
         [agents.audit-agent]\nacts_for = 'auditor-1'\n",
    );
    fixture
}

fn propose_note(fixture: &mut SandboxFixture, case: &str, text: &str) -> RequestId {
    fixture.submit(ASSISTANT, &build_note(text, case, text)).request_id
}

fn build_history_listing(anchor: Anchor, radius: usize, filter: &str) -> Listing {
    Listing { list: List::History, anchor, radius, filter: filter.into(), ..Listing::default() }
}

fn read_report(fixture: &mut SandboxFixture, query: ReportQuery) -> Vec<ReportRow> {
    let page = fixture.call(AUDITOR, |client| client.read_report_page(query)).unwrap();
    assert_eq!(page.next, None);
    page.rows
}

fn list_recorded_views(fixture: &mut SandboxFixture) -> Vec<(AuditView, Option<RequestId>)> {
    let events = fixture.list_receipts().into_iter().map(|receipt| receipt.event);
    events
        .filter_map(|event| match event {
            Event::AuditorRead { by, view, request, .. } if by == AUDITOR => Some((view, request)),
            _ => None,
        })
        .collect()
}

#[test]
fn an_auditor_sees_another_persons_request_and_cannot_act_on_it() {
    let mut fixture = create_fixture();
    for (case, reviewer) in [("case-509", ANALYST), ("case-612", SUPERVISOR)] {
        let id = propose_note(&mut fixture, case, case);
        let reply = build_reply(&fixture.open(reviewer, id));
        let detail = fixture.open(AUDITOR, id);
        assert!(detail.content.is_some() && detail.challenge.is_none());
        assert_eq!(detail.row.permissions, Permissions::default());
        let errors = [
            fixture.call(AUDITOR, |client| client.acknowledge(id, reply)).err(),
            fixture.call(AUDITOR, |client| client.decline(id, String::new())).err(),
            fixture.call(AUDITOR, |client| client.edit(id, "Other.".into())).err(),
            fixture.call(AUDITOR, |client| client.settle(id, None)).err(),
            fixture.call(AUDITOR, |client| client.resource(id)).err(),
        ];
        assert!(errors.iter().all(|error| *error == Some(Error::NotAllowed)), "{errors:?}");
        assert!(fixture.call(AUDITOR, |client| client.withdraw(id)).is_err());
        assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Pending);
    }
    assert_eq!(fixture.call(AUDITOR, |client| client.list(Listing::default())).unwrap().queued, 0);
    fixture.assert_nothing_ran();

    let own_id = fixture.submit(AUDITOR, &build_note("own", "case-509", "Own.")).request_id;
    assert_eq!(fixture.approve(AUDITOR, own_id).status, Status::Executed);
}

#[test]
fn a_reviewer_who_becomes_an_auditor_cannot_use_an_earlier_challenge() {
    let mut fixture = create_fixture();
    let id = propose_note(&mut fixture, "case-612", "Restricted.");
    let reply = build_reply(&fixture.open(SUPERVISOR, id));
    fixture.replace_in_file(PRINCIPALS, "\"supervisor\"]", "\"supervisor\", \"auditor\"]");
    let result = fixture.call(SUPERVISOR, |client| client.acknowledge(id, reply));
    assert_eq!(result.err(), Some(Error::NotAllowed));
    fixture.assert_nothing_ran();
}

#[test]
fn only_an_auditor_in_scope_reads_a_report() {
    let mut fixture = create_fixture();
    let id = propose_note(&mut fixture, "case-204", "Done.");
    let read = |fixture: &mut SandboxFixture, caller| {
        let report = fixture.call(caller, |client| client.read_report_page(ALL_TIME)).err();
        (report, fixture.call(caller, |client| client.detail(id)).err())
    };
    let refused = (Some(Error::NotAnAuditor), Some(Error::NotFound));
    assert_eq!(read(&mut fixture, SUPERVISOR), refused);
    assert_eq!(
        read(&mut fixture, "audit-agent"),
        (Some(Error::NotAPerson), Some(Error::NotAPerson))
    );
    assert!(list_recorded_views(&mut fixture).is_empty());
    assert_eq!(read(&mut fixture, AUDITOR), (None, None));
    let scope = "[people.auditor-1.scope]\nnot_after = '2000-01-01T00:00:00Z'\n";
    fixture.append_to_file(PRINCIPALS, scope);
    assert_eq!(read(&mut fixture, AUDITOR), refused);
}

#[test]
fn repeated_reads_leave_one_receipt_an_hour_and_do_not_change_the_request() {
    let mut fixture = create_fixture();
    let id = propose_note(&mut fixture, "case-204", "Done.");
    let expected_detail = fixture.call(ANALYST, |client| client.detail(id)).unwrap();
    for hour in 1..=2 {
        for _ in 0..3 {
            let listing = build_history_listing(Anchor::Start, 10, "");
            fixture.call(AUDITOR, |client| client.list(listing)).unwrap();
            let detail = fixture.call(AUDITOR, |client| client.detail(id)).unwrap();
            assert_eq!(detail.timeline, expected_detail.timeline);
        }
        let expected = [(AuditView::History, None), (AuditView::Request, Some(id))].repeat(hour);
        assert_eq!(list_recorded_views(&mut fixture), expected);
        fixture.sandbox.advance_clock(3600);
    }
    for after in [None, Some(id), None, Some(id)] {
        read_report(&mut fixture, ReportQuery { after, ..ALL_TIME });
    }
    assert_eq!(list_recorded_views(&mut fixture)[4..], [(AuditView::Report, None); 4]);
    fixture.assert_chain_verifies();
}

#[test]
fn a_read_whose_receipt_is_not_committed_returns_no_data() {
    let mut fixture = create_fixture();
    let id = propose_note(&mut fixture, "case-204", "Done.");
    for _ in 0..2 {
        let mut pending = fixture.client(AUDITOR).detail(id);
        fixture.sandbox.gateway.process_batch(CommitFault::None);
        assert!(pending.take().is_none());
        fixture.sandbox.gateway.process_batch(CommitFault::Fail);
        assert!(matches!(pending.take(), Some(Err(Error::Store(_)))));
    }
    assert!(list_recorded_views(&mut fixture).is_empty());
}

#[test]
fn the_history_merges_every_person_of_the_tenant_and_nobody_else() {
    let mut fixture = create_fixture();
    // A tenant's name may extend another's.
    for (id, tenant) in [("near-1", "tenant-a/"), ("near-2", "tenant-a0"), ("former", "tenant-a")] {
        let person = format!("[people.{id}]\ntenant = '{tenant}'\nroles = ['analyst']\n");
        fixture.append_to_file(PRINCIPALS, &person);
    }
    let callers = [ANALYST, ANALYST, SUPERVISOR, "former", "analyst-42", "near-1", "near-2"];
    let (mut random, mut expected_ids) = (fastrand::Rng::with_seed(1), Vec::new());
    for index in 0..60 {
        let (caller_index, case) =
            (random.usize(..callers.len()), ["case-204", "case-612"][index % 2]);
        let outcome =
            fixture.submit(callers[caller_index], &build_note(&index.to_string(), case, "Text."));
        match caller_index {
            ..4 => expected_ids.push(outcome.request_id),
            _ => {
                let result = fixture.call(AUDITOR, |client| client.detail(outcome.request_id));
                assert_eq!(result.err(), Some(Error::NotFound));
            }
        }
    }
    fixture.replace_in_file(PRINCIPALS, "[people.former]", "[people.renamed]");
    let rows = read_report(&mut fixture, ALL_TIME);
    assert_eq!(rows.iter().map(|row| row.request_id).collect::<Vec<_>>(), expected_ids);
    for (index, id) in expected_ids.iter().enumerate() {
        let listing = build_history_listing(Anchor::Request(*id), 3, ["", "text"][index % 2]);
        let page = fixture.call(AUDITOR, |client| client.list(listing)).unwrap();
        let (start, end) = (index.saturating_sub(3), expected_ids.len().min(index + 4));
        let ids: Vec<_> = page.rows.iter().rev().map(|row| row.request_id).collect();
        assert_eq!(ids, expected_ids[start..end]);
        assert_eq!((page.more_after, page.more_before), (start > 0, end < expected_ids.len()));

        let (snapshot, range) =
            (fixture.sandbox.store_and_keys().0.read().unwrap(), *id..=RequestId(i64::MAX));
        let ids = snapshot.list_tenant_requests("tenant-a", &range, index + 1).unwrap();
        assert_eq!(ids, expected_ids[index..expected_ids.len().min(2 * index + 1)]);
    }
}

#[test]
fn rows_and_the_summary_have_the_people_and_the_times() {
    let mut fixture = create_fixture();
    let [fast, careful, declined, edited, pending] =
        ["fast", "careful", "no", "edit", "open"].map(|text| {
            propose_note(
                &mut fixture,
                if text == "careful" { "case-612" } else { "case-509" },
                text,
            )
        });
    fixture.sandbox.advance_clock(100);
    fixture.open(SUPERVISOR, careful);
    fixture.call(ANALYST, |client| client.decline(declined, "Wrong.".into())).unwrap();
    let edit = fixture.call(ANALYST, |client| client.edit(edited, "Edited.".into())).unwrap();
    let review = fixture.open(ANALYST, fast);
    fixture.sandbox.advance_clock(2);
    fixture.answer(ANALYST, &review);
    fixture.sandbox.advance_clock(40);
    // Opening it again does not restart the review time.
    fixture.approve(SUPERVISOR, careful);
    fixture.call(ASSISTANT, |client| client.withdraw(edit.request_id)).unwrap();
    propose_note(&mut fixture, "case-808", "Another tenant's case.");

    let rows = read_report(&mut fixture, ALL_TIME);
    let describe = |row: &ReportRow| {
        let actions =
            row.actions.iter().map(|done| json!([done.action, done.by, done.review_seconds]));
        json!([row.status, row.wait_seconds, actions.collect::<Value>(), row.edited_by])
    };
    assert_eq!(
        rows.iter().map(describe).collect::<Value>(),
        json!([
            ["executed", 102.0, [["acknowledged", ANALYST, 2.0]], null],
            ["executed", 142.0, [["approved", SUPERVISOR, 42.0]], null],
            ["declined", 100.0, [["declined", ANALYST, null]], null],
            ["replaced", 100.0, [["edited", ANALYST, null]], null],
            ["pending", null, [], null],
            ["withdrawn", 42.0, [["withdrew", ASSISTANT, null]], ANALYST],
            ["denied", null, [], null],
        ])
    );
    assert_eq!((rows[4].request_id, rows[3].replaced_by), (pending, Some(edit.request_id)));
    assert_eq!(rows[2].decline_reason.as_deref(), Some("Wrong."));
    assert_ne!(rows[6].reason_code, "CASE_TENANT_MISMATCH");

    let mut builder = SummaryBuilder::new(TimeZone::UTC);
    rows.iter().for_each(|row| builder.add_row(row));
    let summary = json!(builder.build());
    assert_eq!(
        summary["total"],
        json!({"requests": 7, "asked": 6, "answered": 3, "declined": 1, "declineRate": 0.3333, "fastAnswers": 1})
    );
    assert_eq!(summary["rules"][0]["name"], "CASE_NOTE_REQUIRES_ACK");
    assert_eq!(summary["reviewers"][0]["declineRate"], 0.5);
    assert_eq!(summary["waiting"]["medianSeconds"], 100.0);
    assert_eq!(summary["fastestAnswers"][0]["requestId"], json!(fast));
}

#[test]
fn adjacent_periods_have_each_request_once() {
    let mut fixture = create_fixture();
    let start = fixture.sandbox.now();
    for index in 0..4 {
        propose_note(&mut fixture, "case-204", &format!("Note {index}."));
        fixture.sandbox.advance_clock(50);
    }
    for (offset_millis, expected_count) in [(0, 0), (1, 1), (50_000, 1), (50_001, 2), (900_000, 4)]
    {
        let bound = Some(Timestamp(start.0 + offset_millis));
        let earlier = read_report(&mut fixture, ReportQuery { until: bound, ..ALL_TIME });
        let later = read_report(&mut fixture, ReportQuery { since: bound, ..ALL_TIME });
        assert_eq!((earlier.len(), later.len()), (expected_count, 4 - expected_count));
    }
}

#[test]
fn a_row_has_no_content_in_a_summary_or_after_erasure() {
    let mut fixture = create_fixture();
    fixture.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 9",
    );
    let id = propose_note(&mut fixture, "case-509", "Secret.");
    fixture.call(ANALYST, |client| client.decline(id, "Private.".into())).unwrap();
    let list_content = |fixture: &mut SandboxFixture, includes_content| {
        let row = json!(read_report(fixture, ReportQuery { includes_content, ..ALL_TIME })[0]);
        assert_eq!(row["answeredBy"], json!([ANALYST]));
        let names = ["resource", "arguments", "digest", "declineReason"];
        (row["erased"] == true, names.map(|name| !row[name].is_null()))
    };
    assert_eq!(list_content(&mut fixture, true), (false, [true; 4]));
    assert_eq!(list_content(&mut fixture, false), (false, [false; 4]));
    fixture.sandbox.advance_clock(10);
    fixture.sandbox.run();
    assert_eq!(list_content(&mut fixture, true), (true, [false; 4]));
}
