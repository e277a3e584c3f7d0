//! Policies that test `context.approver_roles`, and the policy edits that approvals survive.

use countersign::gateway::{AcknowledgmentStatus, Client, Detail};
use countersign::kernel::{NeededApprovals, RequestId, Status};
use serde_json::json;

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture};
use crate::support::{ANALYST, ASSISTANT, build_note};

const FINANCE_AND_LEAD: &str =
    r#"context.approvers >= 2 && context.approver_roles.containsAll(["finance", "lead"])"#;
const REVIEWERS: [(&str, &[&str]); 4] = [
    ("finance-1", &["finance"]),
    ("finance-2", &["finance"]),
    ("lead-1", &["lead"]),
    ("both-1", &["finance", "lead"]),
];

/// Submits a note that is escalated to `REVIEWERS` until `condition` holds.
fn submit_escalation(condition: &str) -> (SandboxFixture, RequestId) {
    let mut fixture = SandboxFixture::new();
    for (id, roles) in REVIEWERS {
        let person = format!("[people.{id}]\ntenant = \"tenant-a\"\nroles = {roles:?}");
        fixture.append_to_file(PRINCIPALS, &person);
    }
    fixture.replace_in_file(
        NOTE_POLICY,
        r#"principal.roles.contains("supervisor")"#,
        r#"principal.roles.containsAny(["finance", "lead"])"#,
    );
    fixture.replace_in_file(
        NOTE_POLICY,
        "{ context.approvers > 0 }",
        &format!("{{ {condition} }}"),
    );
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-612", "Hello.")).request_id;
    (fixture, id)
}

fn list_offered(fixture: &mut SandboxFixture) -> Vec<&'static str> {
    let ids = REVIEWERS.map(|(id, _)| id).into_iter();
    ids.filter(|id| fixture.count_answerable(id) > 0).collect()
}

fn get_detail(fixture: &mut SandboxFixture, id: RequestId) -> Detail {
    fixture.call(ANALYST, |client| client.detail(id)).unwrap()
}

fn describe_needed(fixture: &mut SandboxFixture, id: RequestId) -> String {
    NeededApprovals::describe_alternatives(&get_detail(fixture, id).needed)
}

#[test]
fn after_one_role_has_approved_only_the_other_is_asked() {
    let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
    assert_eq!(list_offered(&mut fixture), ["finance-1", "finance-2", "lead-1", "both-1"]);
    assert_eq!(fixture.approve("finance-1", id).status, Status::Pending);
    assert_eq!(list_offered(&mut fixture), ["lead-1", "both-1"]);
    let detail = json!(get_detail(&mut fixture, id));
    assert_eq!(detail["approvers"], json!([{"person": "finance-1", "roles": ["finance"]}]));
    assert_eq!(detail["needed"], json!([{"count": 1, "roles": ["lead"]}]));
    assert_eq!(detail["approvals"], json!({"recorded": 1, "required": 2}));
    // The sweeper computes the same queues after a change of the configuration.
    fixture.append_to_file(PRINCIPALS, "# Edited.");
    fixture.sandbox.run();
    assert_eq!(list_offered(&mut fixture), ["lead-1", "both-1"]);
    assert_eq!(fixture.approve("lead-1", id).status, Status::Executed);
    assert_eq!(describe_needed(&mut fixture, id), "");
    fixture.assert_chain_verifies();
}

#[test]
fn a_second_approval_from_the_same_role_is_recorded_and_the_other_role_is_still_needed() {
    let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
    let review = fixture.open("finance-2", id);
    fixture.approve("finance-1", id);
    assert_eq!(fixture.answer("finance-2", &review).outcome.status, Status::Pending);
    assert_eq!(describe_needed(&mut fixture, id), "one lead");
    assert_eq!(list_offered(&mut fixture), ["lead-1", "both-1"]);
    fixture.sandbox.advance_clock(86_400);
    fixture.sandbox.run();
    fixture.assert_nothing_ran();
    assert_eq!(fixture.approve("lead-1", id).status, Status::Executed);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_person_with_both_roles_is_one_approver() {
    for second_approver in ["finance-1", "lead-1"] {
        let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
        assert_eq!(fixture.approve("both-1", id).status, Status::Pending);
        assert_eq!(describe_needed(&mut fixture, id), "1 more reviewer");
        assert_eq!(list_offered(&mut fixture), ["finance-1", "finance-2", "lead-1"]);
        assert_eq!(fixture.approve(second_approver, id).status, Status::Executed);
    }
}

#[test]
fn a_role_that_was_revoked_after_the_approval_is_needed_again() {
    let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
    fixture.approve("finance-1", id);
    fixture.replace_in_file(PRINCIPALS, r#"["finance"]"#, r#"["lead"]"#);
    // One scan decides again, and the next assigns the reviewers.
    (0..2).for_each(|_| fixture.sandbox.run());
    assert_eq!(list_offered(&mut fixture), ["finance-2", "both-1"]);
    assert_eq!(fixture.approve("lead-1", id).status, Status::Pending);
    assert_eq!(describe_needed(&mut fixture, id), "one finance");
    fixture.assert_nothing_ran();
}

#[test]
fn the_needed_approvals_are_the_minimal_alternatives() {
    let has = |role: &str| format!("context.approver_roles.contains({role:?})");
    let (finance, lead, director) = (has("finance"), has("lead"), has("director"));
    let many_alternatives: Vec<_> = (0..12)
        .map(|n| format!("{} && {}", has(&format!("a{n}")), has(&format!("b{n}"))))
        .collect();
    for (condition, expected, offered_count) in [
        (FINANCE_AND_LEAD.into(), "one finance and one lead", 4),
        (lead.clone(), "one lead", 2),
        (
            format!("{finance} && {lead} || {director}"),
            "one director, or one finance and one lead",
            4,
        ),
        (format!("{lead} && context.approvers >= 3"), "one lead and 2 more reviewers", 4),
        (format!("{lead} || context.approvers >= 3"), "one lead, or 3 more reviewers", 4),
        ("context.approvers >= 2".into(), "2 more reviewers", 4),
        // Nobody has the role, so everyone is asked, and can decline.
        (director.clone(), "one director", 4),
        // The search finds no result, so everyone is asked.
        (format!("{lead} && !{finance}"), "", 4),
        (many_alternatives.join(" || "), "", 4),
    ] {
        let (mut fixture, id) = submit_escalation(&condition);
        assert_eq!(describe_needed(&mut fixture, id), expected, "{condition}");
        assert_eq!(list_offered(&mut fixture).len(), offered_count, "{condition}");
    }
}

#[test]
fn a_role_from_the_request_is_enforced_and_is_not_stored_as_needed() {
    let (mut fixture, id) = submit_escalation("context.approver_roles.contains(resource.id)");
    assert_eq!(get_detail(&mut fixture, id).needed, []);
    assert_eq!(fixture.approve("both-1", id).status, Status::Pending);
    fixture.replace_in_file(PRINCIPALS, r#"["lead"]"#, r#"["lead", "case-612"]"#);
    assert_eq!(fixture.approve("lead-1", id).status, Status::Executed);
}

#[test]
fn an_edit_of_comments_or_whitespace_voids_no_approval_and_no_challenge() {
    let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
    fixture.approve("finance-1", id);
    let review = fixture.open("lead-1", id);
    fixture.change_file(NOTE_POLICY, |text| text.replace('\n', " // Edited.\n\n\t"));
    assert_eq!(fixture.answer("lead-1", &review).outcome.status, Status::Executed);
}

#[test]
fn an_edit_of_a_rule_or_an_annotation_voids_every_approval() {
    for (old, new) in [(">= 2", "> 1"), ("@says(\"", "@says(\" ")] {
        let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
        fixture.approve("finance-1", id);
        let review = fixture.open("lead-1", id);
        fixture.replace_in_file(NOTE_POLICY, old, new);
        let AcknowledgmentStatus::Stale(stale) = fixture.answer("lead-1", &review).reception else {
            panic!("the answer is not stale after {new}");
        };
        assert_eq!(stale.changes[0].name, "policy");
        assert_eq!(describe_needed(&mut fixture, id), "one finance and one lead");
        assert_eq!(list_offered(&mut fixture).len(), REVIEWERS.len());
        fixture.assert_nothing_ran();
    }
}

#[test]
fn a_changed_fact_is_not_reported_as_a_changed_policy_after_an_edit_of_comments() {
    let (mut fixture, id) = submit_escalation(FINANCE_AND_LEAD);
    fixture.approve("finance-1", id);
    fixture.append_to_file(NOTE_POLICY, "// Edited.");
    fixture.set_fact("case-612", "state", "Open");
    let changes = fixture.open("lead-1", id).stale.unwrap().changes;
    assert_eq!(changes.iter().map(|change| &change.name).collect::<Vec<_>>(), ["version"]);
}
