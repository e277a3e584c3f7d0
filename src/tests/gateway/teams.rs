//! Teams and cover: who shares a request, and whose answer counts.

use countersign::gateway::{
    AcknowledgmentStatus, Anchor, Client, Error, List, Listing, Page, Scan,
};
use countersign::kernel::notification::{EventType, Notification};
use countersign::kernel::{ApprovalKind, Channel, ManualResolution, RequestId, Status};
use serde_json::{Value, json};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture, build_reply};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

const TEAM: &str = "team:support";
const AGENT: &str = "team-agent";
/// A member with no roles.
const MEMBER: &str = "member";
/// A supervisor who is not a member.
const LEAD: &str = "lead";
const OUTSIDER: &str = "analyst-42";
const MEMBERS: &str = "members = ['member', 'supervisor-3', 'analyst-42', 'not-signed-in']";

/// Creates a fixture with a team. Notes on `case-612` need a second person and an acknowledgment.
fn create_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    let principals = format!(
        "[people.member]\ntenant = 'tenant-a'
         [people.lead]\ntenant = 'tenant-a'\nroles = ['supervisor']
         [teams.support]\ntenant = 'tenant-a'\nroles = ['analyst']\n{MEMBERS}
         [agents.{AGENT}]\nacts_for = '{TEAM}'"
    );
    fixture.append_to_file(PRINCIPALS, &principals);
    fixture.set_fact("case-612", "requiresAcknowledgment", true);
    fixture
}

fn require_acknowledgment_first(fixture: &mut SandboxFixture) {
    let condition = "unless { context.approvers > 0 || !context.acknowledged }";
    fixture.replace_in_file(NOTE_POLICY, "unless { context.approvers > 0 }", condition);
}

fn set_person_key(fixture: &mut SandboxFixture, person: &str, line: &str) {
    let header = format!("[people.{person}]");
    fixture.replace_in_file(PRINCIPALS, &header, &format!("{header}\n{line}"));
}

/// Makes `cover` cover `person`, between the offsets in `seconds` from now.
fn add_cover(fixture: &mut SandboxFixture, person: &str, cover: &str, seconds: [i64; 2]) {
    let [from, until] = seconds.map(|offset| fixture.sandbox.now().plus_seconds(offset));
    let line = format!("covered_by = [{{ person = '{cover}', from = {from}, until = {until} }}]");
    set_person_key(fixture, person, &line);
}

fn propose(fixture: &mut SandboxFixture, caller: &str, case: &str) -> RequestId {
    let key = format!("note-{}", fixture.list_receipts().len());
    fixture.submit(caller, &build_note(&key, case, &key)).request_id
}

fn get_page(fixture: &mut SandboxFixture, person: &str, list: List, filter: &str) -> Page {
    let listing = Listing { list, filter: filter.into(), radius: 50, ..Listing::default() };
    fixture.call(person, |client| client.list(listing)).unwrap()
}

fn get_queue(fixture: &mut SandboxFixture, person: &str) -> Page {
    get_page(fixture, person, List::default(), "")
}

fn list_ids(page: &Page) -> Vec<RequestId> {
    page.rows.iter().map(|row| row.request_id).collect()
}

/// Lists the event, the person and the requester of each receipt that has `onBehalfOf`.
fn list_represented_actions(fixture: &mut SandboxFixture) -> Value {
    let describe = |receipt: countersign::kernel::Receipt| {
        let event = json!(receipt.event);
        let person = event.get("by").or(event.get("reviewer"))?;
        Some(json!([event["event"], person, event.get("onBehalfOf")?]))
    };
    fixture.list_receipts().into_iter().filter_map(describe).collect()
}

#[track_caller]
fn assert_hidden(fixture: &mut SandboxFixture, person: &str, id: RequestId) {
    let errors = [
        fixture.call(person, |client| client.open(id)).err(),
        fixture.call(person, |client| client.edit(id, "Edited.".into())).err(),
        fixture.call(person, |client| client.withdraw(id)).err(),
        fixture.call(person, |client| client.decline(id, String::new())).err(),
    ];
    assert!(errors.iter().all(|error| *error == Some(Error::NotFound)), "{person}: {errors:?}");
    assert!(!list_ids(&get_queue(fixture, person)).contains(&id));
}

#[test]
fn members_share_a_queue_and_the_first_answer_executes_once() {
    let mut fixture = create_fixture();
    let id = propose(&mut fixture, AGENT, "case-509");
    for person in [ANALYST, LEAD, OUTSIDER] {
        assert_hidden(&mut fixture, person, id);
    }
    let reviews = [MEMBER, SUPERVISOR].map(|person| fixture.open(person, id));
    for (person, other) in [(MEMBER, SUPERVISOR), (SUPERVISOR, MEMBER)] {
        let page = get_queue(&mut fixture, person);
        assert_eq!((list_ids(&page), page.answerable, &page.latest), (vec![id], 1, &vec![id]));
        assert_eq!(page.acts_for, [TEAM]);
        let openers = page.rows[0].opened_by.iter().map(|opener| &opener.person);
        assert_eq!(openers.collect::<Vec<_>>(), [other]);
    }
    assert_eq!(fixture.answer(MEMBER, &reviews[0]).outcome.status, Status::Executed);
    let late = fixture.answer(SUPERVISOR, &reviews[1]);
    assert_eq!(late.reception, AcknowledgmentStatus::AlreadyResolved);
    assert_eq!(fixture.count_applied_commands(), 1);
    assert_eq!(list_represented_actions(&mut fixture), json!([["answered", MEMBER, TEAM]]));
}

#[test]
fn an_opener_is_listed_until_their_challenge_expires() {
    let mut fixture = create_fixture();
    let id = propose(&mut fixture, AGENT, "case-509");
    let expires = fixture.open(MEMBER, id).challenge.unwrap().expires;
    assert_eq!(get_queue(&mut fixture, SUPERVISOR).refresh_at, Some(expires));
    fixture.sandbox.advance_to(expires);
    assert_eq!(get_queue(&mut fixture, SUPERVISOR).rows[0].opened_by, []);
}

#[test]
fn policy_sees_the_teams_roles_and_members_gain_none() {
    let mut fixture = create_fixture();
    let proposal = build_note("key", "case-204", "Hello.");
    assert_eq!(fixture.submit(AGENT, &proposal).status, Status::Executed);
    assert_eq!(fixture.submit(MEMBER, &proposal).status, Status::Denied);
    let id = propose(&mut fixture, AGENT, "case-509");
    let review = fixture.open(SUPERVISOR, id);
    fixture.replace_in_file(PRINCIPALS, "roles = ['analyst']", "");
    assert_eq!(fixture.answer(SUPERVISOR, &review).outcome.status, Status::Denied);
}

#[test]
fn the_scopes_of_a_team_and_of_a_member_both_apply() {
    let mut fixture = create_fixture();
    fixture.replace_in_file(
        PRINCIPALS,
        MEMBERS,
        &format!("{MEMBERS}\nscope.resources = ['case-5*']"),
    );
    let denied = fixture.submit(AGENT, &build_note("key", "case-204", "Hello."));
    assert_eq!(denied.status, Status::Denied);
    let id = propose(&mut fixture, AGENT, "case-509");
    set_person_key(&mut fixture, MEMBER, "scope.resources = ['case-204']");
    assert_hidden(&mut fixture, MEMBER, id);
    assert_eq!(get_page(&mut fixture, MEMBER, List::default(), "note").position, Some((0, 0)));
    fixture.replace_in_file(PRINCIPALS, "['case-204']", "['case-509']");
    assert_eq!(list_ids(&get_queue(&mut fixture, MEMBER)), [id]);
    assert_eq!(fixture.approve(MEMBER, id).status, Status::Executed);
}

#[test]
fn a_representative_who_acknowledged_or_edited_is_not_the_second_person() {
    for (caller, is_edit) in [(AGENT, false), (AGENT, true), (ASSISTANT, false), (ASSISTANT, true)]
    {
        let mut fixture = create_fixture();
        require_acknowledgment_first(&mut fixture);
        add_cover(&mut fixture, ANALYST, SUPERVISOR, [0, 600]);
        let mut id = propose(&mut fixture, caller, "case-612");
        let other = if caller == AGENT { MEMBER } else { ANALYST };
        if is_edit {
            // A later edit by another person does not clear the first editor.
            for editor in [SUPERVISOR, other] {
                let edit = fixture.call(editor, |client| client.edit(id, format!("By {editor}.")));
                id = edit.unwrap().request_id;
                assert_eq!(fixture.open(other, id).row.edited_by.as_deref(), Some(editor));
            }
        }
        fixture.approve(if is_edit { other } else { SUPERVISOR }, id);
        let review = fixture.open(SUPERVISOR, id);
        assert_eq!((review.row.need, review.challenge), (Some(ApprovalKind::SecondPerson), None));
        assert_eq!(get_queue(&mut fixture, SUPERVISOR).answerable, 0);
        assert_eq!(get_page(&mut fixture, SUPERVISOR, List::default(), "needs").rows, []);
        assert_eq!(fixture.approve(LEAD, id).status, Status::Executed);
    }
}

#[test]
fn a_member_who_approved_cannot_also_acknowledge() {
    let mut fixture = create_fixture();
    let id = propose(&mut fixture, AGENT, "case-612");
    let page = get_queue(&mut fixture, SUPERVISOR);
    assert_eq!((list_ids(&page), page.queued, page.answerable), (vec![id], 1, 1));
    assert_eq!(fixture.open(MEMBER, id).challenge, None);
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Pending);
    assert_eq!(fixture.open(SUPERVISOR, id).challenge, None);
    let page = get_queue(&mut fixture, SUPERVISOR);
    assert_eq!((page.queued, page.answerable), (1, 0));
    assert_eq!(fixture.approve(MEMBER, id).status, Status::Executed);
}

#[test]
fn a_late_acknowledgment_is_not_recorded_and_its_member_can_still_approve() {
    let mut fixture = create_fixture();
    require_acknowledgment_first(&mut fixture);
    let id = propose(&mut fixture, AGENT, "case-612");
    let review = fixture.open(SUPERVISOR, id);
    fixture.approve(MEMBER, id);
    let late = fixture.answer(SUPERVISOR, &review);
    assert_eq!(late.reception, AcknowledgmentStatus::AlreadyResolved);
    fixture.assert_nothing_ran();
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Executed);
}

#[test]
fn a_removed_members_answer_goes_stale() {
    let mut fixture = create_fixture();
    require_acknowledgment_first(&mut fixture);
    let id = propose(&mut fixture, AGENT, "case-612");
    fixture.approve(MEMBER, id);
    let review = fixture.open(LEAD, id);
    fixture.replace_in_file(PRINCIPALS, "['member', ", "[");
    assert_eq!(fixture.answer(LEAD, &review).outcome.status, Status::Pending);
    assert_eq!(fixture.open(MEMBER, id).challenge, None);
    assert_eq!(fixture.call(MEMBER, |client| client.withdraw(id)).err(), Some(Error::NotFound));
    fixture.assert_nothing_ran();
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Executed);
}

#[test]
fn receipts_name_the_representative_and_the_requester() {
    for (caller, requester) in [(AGENT, TEAM), (ASSISTANT, ANALYST)] {
        let mut fixture = create_fixture();
        add_cover(&mut fixture, ANALYST, MEMBER, [0, 600]);
        let id = propose(&mut fixture, caller, "case-509");
        let edit = fixture.call(MEMBER, |client| client.edit(id, "Edited.".into())).unwrap();
        fixture.call(MEMBER, |client| client.decline(edit.request_id, String::new())).unwrap();
        let id = propose(&mut fixture, caller, "case-509");
        fixture.call(MEMBER, |client| client.withdraw(id)).unwrap();
        fixture.spy.log().has_no_guarantees = true;
        let pending = fixture.start(caller, &build_note("key", "case-204", "Hello."));
        let command = fixture.intercept_command();
        drop(fixture.time_out(command));
        let id = fixture.finish(pending).unwrap().request_id;
        assert_eq!(get_queue(&mut fixture, MEMBER).unsettled, 1);
        fixture.call(MEMBER, |client| client.settle(id, Some(ManualResolution::Written))).unwrap();
        let expected = ["replaced", "declined", "withdrawn", "found"]
            .map(|event| json!([event, MEMBER, requester]));
        assert_eq!(list_represented_actions(&mut fixture), json!(expected));
        fixture.assert_chain_verifies();
    }
}

#[test]
fn history_merges_own_and_team_requests_also_for_a_new_member() {
    let mut fixture = create_fixture();
    let mut expected: Vec<_> = [AGENT, ANALYST, AGENT, AGENT, ANALYST, AGENT, ANALYST]
        .map(|caller| propose(&mut fixture, caller, "case-509"))
        .into();
    fixture.replace_in_file(PRINCIPALS, "'not-signed-in'", &format!("'{ANALYST}'"));
    // This puts the request in both histories.
    fixture.approve(ANALYST, expected[2]);
    expected.reverse();
    for (index, id) in expected.iter().enumerate() {
        let (list, anchor) = (List::History, Anchor::Request(*id));
        let listing = Listing { list, anchor, radius: 2, ..Listing::default() };
        let page = fixture.call(ANALYST, |client| client.list(listing)).unwrap();
        assert_eq!(list_ids(&page), expected[index.saturating_sub(2)..(index + 3).min(7)]);
        assert_eq!((page.more_before, page.more_after), (index > 2, index < 4));
    }
    assert_eq!(get_page(&mut fixture, ANALYST, List::History, "by:team-agent").rows.len(), 4);
}

#[test]
fn a_bounded_search_of_merged_histories_finds_each_match_once() {
    let mut fixture = create_fixture();
    // Each further team reduces the budget of a scan.
    let teams = (0..40).map(|index| format!("[teams.t{index}]\ntenant = 'tenant-a'\n{MEMBERS}\n"));
    fixture.append_to_file(PRINCIPALS, &teams.collect::<String>());
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), Vec::new());
    for index in 0..160 {
        fixture.sandbox.advance_clock(60);
        let (caller, key) =
            (if random.bool() { AGENT } else { SUPERVISOR }, format!("key-{index}"));
        let note = build_note(&key, "case-509", &format!("{key}{}", " word".repeat(390)));
        let id = fixture.submit(caller, &note).request_id;
        if random.u8(..8) == 0 {
            fixture.call(SUPERVISOR, |client| client.decline(id, String::new())).unwrap();
            expected.push(id);
        } else {
            fixture.call(caller, |client| client.withdraw(id)).unwrap();
        }
    }
    for (scan, mut anchor) in [(Scan::Older, Anchor::Start), (Scan::Newer, Anchor::End)] {
        let (mut found, mut resume_count) = (Vec::new(), 0);
        loop {
            let (list, filter) = (List::History, "status:declined".into());
            let listing = Listing { list, filter, anchor, scan, radius: 50, ..Listing::default() };
            let page = fixture.call(SUPERVISOR, |client| client.list(listing)).unwrap();
            found.extend(list_ids(&page));
            let Some(id) = page.resume_older.or(page.resume_newer) else { break };
            (anchor, resume_count) = (Anchor::Request(id), resume_count + 1);
        }
        found.sort();
        assert_eq!(found, expected);
        assert!(resume_count > 0, "the scan was not bounded");
    }
}

#[test]
fn cover_begins_and_ends_on_time_for_requests_that_already_wait() {
    let mut fixture = create_fixture();
    let ended = propose(&mut fixture, ASSISTANT, "case-204");
    fixture.sandbox.advance_clock(3600);
    let ids = [(); 2].map(|()| propose(&mut fixture, ASSISTANT, "case-509"));
    add_cover(&mut fixture, ANALYST, MEMBER, [60, 120]);
    assert_hidden(&mut fixture, MEMBER, ids[0]);
    let start = get_queue(&mut fixture, MEMBER).refresh_at.unwrap();
    fixture.sandbox.advance_to(start);
    let page = get_queue(&mut fixture, MEMBER);
    assert_eq!((list_ids(&page), page.refresh_at), (ids.into(), Some(start.plus_seconds(60))));
    assert_hidden(&mut fixture, MEMBER, ended);
    assert_eq!(fixture.approve(MEMBER, ids[0]).status, Status::Executed);
    let reply = build_reply(&fixture.open(MEMBER, ids[1]));
    fixture.sandbox.advance_clock(60);
    let result = fixture.call(MEMBER, |client| client.acknowledge(ids[1], reply));
    assert_eq!(result.err(), Some(Error::NotFound));
    assert_eq!(get_queue(&mut fixture, MEMBER).queued, 0);
    assert_eq!(list_ids(&get_page(&mut fixture, MEMBER, List::History, "")), [ids[0]]);
}

#[test]
fn cover_passes_on_no_cover_membership_or_role_and_stays_in_its_tenant() {
    let mut fixture = create_fixture();
    add_cover(&mut fixture, ANALYST, MEMBER, [0, 600]);
    add_cover(&mut fixture, MEMBER, LEAD, [0, 600]);
    add_cover(&mut fixture, SUPERVISOR, OUTSIDER, [0, 600]);
    for caller in [ASSISTANT, AGENT] {
        let id = propose(&mut fixture, caller, "case-509");
        assert_hidden(&mut fixture, LEAD, id);
    }
    let id = propose(&mut fixture, SUPERVISOR, "case-509");
    assert_hidden(&mut fixture, OUTSIDER, id);
    add_cover(&mut fixture, LEAD, MEMBER, [0, 600]);
    let id = propose(&mut fixture, SUPERVISOR, "case-612");
    assert_eq!(list_ids(&get_queue(&mut fixture, LEAD)), [id]);
    assert_hidden(&mut fixture, MEMBER, id);
    assert_eq!(get_queue(&mut fixture, MEMBER).queued, 2);
}

#[test]
fn notifications_name_the_members_and_the_cover_in_force() {
    let mut fixture = create_fixture();
    add_cover(&mut fixture, ANALYST, LEAD, [0, 600]);
    let ids = [AGENT, ASSISTANT].map(|caller| propose(&mut fixture, caller, "case-509"));
    let (config, now) = (fixture.sandbox.config().unwrap(), fixture.sandbox.now());
    let snapshot = fixture.sandbox.store_and_keys().0.read().unwrap();
    let list_reviewers = |id, time| {
        let request = snapshot.rows().require_request(id).unwrap();
        let notification = Notification::for_request(
            EventType::Pending,
            &request,
            Vec::new(),
            &config.directory,
            time,
        );
        notification.request().unwrap().reviewers.clone()
    };
    assert_eq!(list_reviewers(ids[0], now), [MEMBER, SUPERVISOR]);
    assert_eq!(list_reviewers(ids[1], now), [ANALYST, LEAD]);
    assert_eq!(list_reviewers(ids[1], now.plus_seconds(600)), [ANALYST]);
}

#[test]
fn a_cover_is_one_approver() {
    let mut fixture = create_fixture();
    fixture.replace_in_file(NOTE_POLICY, "context.approvers > 0 }", "context.approvers > 1 }");
    fixture.set_fact("case-612", "requiresAcknowledgment", false);
    add_cover(&mut fixture, LEAD, SUPERVISOR, [0, 600]);
    let id = propose(&mut fixture, ASSISTANT, "case-612");
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Pending);
    assert_eq!(fixture.open(SUPERVISOR, id).challenge, None);
    assert_eq!(fixture.approve(LEAD, id).status, Status::Executed);
}

#[test]
fn a_team_is_not_a_caller_and_its_prefix_is_reserved() {
    let mut fixture = create_fixture();
    assert!(fixture.sandbox.gateway.client(TEAM, Channel::Cli).is_err());
    let mut load = |text: &str| {
        fixture.sandbox.configure(|files| drop(files.insert(PRINCIPALS.into(), text.into())))
    };
    load("[teams.empty]\ntenant = 'a'\n[agents.agent]\nacts_for = 'team:empty'").unwrap();
    for text in ["[people.'team:a']\ntenant = 'a'", "[agents.'team:a']\nacts_for = 'a'"] {
        assert!(load(text).unwrap_err().to_string().contains("`team:a` has the prefix"));
    }
}
