use serde_json::json;

use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::support::{ANALYST, ASSISTANT, MANAGER, SUPERVISOR, TestWorkspace, wait_until};

#[test]
fn only_the_right_person_can_answer() {
    let fixture = ServerFixture::new();
    for (case, right, own) in [("case-509", ANALYST, SUPERVISOR), ("case-612", SUPERVISOR, ANALYST)]
    {
        let id = fixture.create_pending(case, case);
        let reply = fixture.open_review(right, &id);
        for wrong in [ASSISTANT, OUTSIDER, MANAGER, own] {
            let tries = [
                ("open", json!({})),
                ("acknowledge", reply.clone()),
                ("decline", json!({"reason": "no"})),
            ];
            for (verb, body) in tries {
                let answer = fixture.post_review_action(wrong, &id, verb, &body);
                assert!([403, 404].contains(&answer.status), "{wrong} {verb}: {answer:?}");
            }
            assert!(wrong == ASSISTANT || !fixture.list_reviews(wrong).contains(&id));
        }
        assert_eq!(
            (fixture.list_reviews(right), fixture.workspace.list_effects(case)),
            (vec![id.clone()], vec![])
        );
        assert_eq!(
            fixture.post_review_action(right, &id, "acknowledge", &reply).body["status"],
            "executed"
        );
    }
}

#[test]
fn an_agent_is_refused_on_every_route_for_people() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    for path in ["/reviews", "/requests", "/events", "/reviews/ID", "/reviews/ID/resource"] {
        fixture.get(ASSISTANT, &path.replace("ID", &id)).assert_problem(403);
    }
    for verb in ["open", "acknowledge", "decline", "edit", "withdraw", "settle"] {
        fixture.post_review_action(ASSISTANT, &id, verb, &json!({})).assert_problem(403);
    }
}

#[test]
fn eight_answers_at_once_run_one_effect() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    let replies = [(); 8].map(|()| fixture.open_review(ANALYST, &id).to_string());
    let line = format!("POST /reviews/{id}/acknowledge");
    let answers = replies
        .map(|reply| fixture.send_request(ANALYST, &line, &[], &reply))
        .map(|mut sent| sent.read_response().body);
    let effects = fixture.workspace.list_effects("case-509");
    assert_eq!(effects.len(), 1);
    assert!(
        answers.iter().all(|answer| answer["effect"]["executionId"] == effects[0]["executionId"])
    );
    assert_eq!(answers.iter().filter(|answer| answer["reception"] == "accepted").count(), 1);
}

#[test]
fn a_wrong_answer_runs_nothing_and_the_request_can_be_opened_again() {
    let fixture = ServerFixture::new();
    let (id, other) =
        (fixture.create_pending("case-509", "one"), fixture.create_pending("case-509", "two"));
    let (right, others) = (fixture.open_review(ANALYST, &id), fixture.open_review(ANALYST, &other));
    for (field, value, status) in [
        ("code", json!("none"), 422),
        ("digest", others["digest"].clone(), 422),
        ("acknowledgmentId", others["acknowledgmentId"].clone(), 409),
    ] {
        let mut reply = right.clone();
        reply[field] = value;
        let answer = fixture.post_review_action(ANALYST, &id, "acknowledge", &reply);
        assert_eq!(answer.assert_problem(status)["requestStatus"], "pending");
    }
    fixture.post_review_action(ANALYST, &id, "acknowledge", &json!({})).assert_problem(422);
    assert!(fixture.workspace.list_all_effects().is_empty());
    fixture.approve(ANALYST, &id);
}

#[test]
fn a_stale_answer_runs_nothing_and_says_what_changed() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    let reply = fixture.open_review(ANALYST, &id);
    fixture.workspace.run_successfully(&["records", "set", "case-509", "state=Open"]);
    let answer = fixture.post_review_action(ANALYST, &id, "acknowledge", &reply);
    assert_eq!(answer.assert_problem(409)["reception"]["stale"]["changes"][0]["name"], "version");
    assert!(fixture.workspace.list_all_effects().is_empty());
    fixture.approve(ANALYST, &id);
}

#[test]
fn an_expired_acknowledgment_runs_nothing() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("challenge_seconds", 1);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let id = fixture.create_pending("case-509", "one");
    let reply = fixture.open_review(ANALYST, &id);
    let lapsed = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    wait_until("the lapse", || (jiff::Timestamp::now() > lapsed).then_some(()));
    let answer = fixture.post_review_action(ANALYST, &id, "acknowledge", &reply);
    assert_eq!(answer.assert_problem(409)["reception"], json!({"wrong": "lapsed"}));
    assert_eq!(
        (fixture.list_reviews(ANALYST), fixture.workspace.list_all_effects()),
        (vec![id], vec![])
    );
}

#[test]
fn acknowledging_a_resolved_request_runs_nothing() {
    let fixture = ServerFixture::new();
    for (verb, body, status) in [
        ("withdraw", json!({}), "withdrawn"),
        ("decline", json!({"reason": "No."}), "declined"),
        ("edit", json!({"text": "Mine."}), "replaced"),
    ] {
        let id = fixture.create_pending("case-509", verb);
        let reply = fixture.open_review(ANALYST, &id);
        assert_eq!(fixture.post_review_action(ANALYST, &id, verb, &body).status, 200);
        let late = fixture.post_review_action(ANALYST, &id, "acknowledge", &reply).body;
        assert_eq!((&late["status"], &late["reception"]), (&json!(status), &json!("overtaken")));
        assert_eq!(
            fixture.post_review_action(ANALYST, &id, "open", &json!({})).assert_problem(409)["requestStatus"],
            status
        );
    }
    assert!(fixture.workspace.list_all_effects().is_empty());
}

#[test]
fn pages_hold_every_review_once_even_as_they_are_answered() {
    let fixture = ServerFixture::new();
    let all: Vec<String> =
        (0..5).map(|number| fixture.create_pending("case-509", &number.to_string())).collect();
    let (mut listed_ids, mut next) = (Vec::new(), json!("/reviews?limit=2"));
    while let Some(path) = next.as_str() {
        let page = fixture.get(ANALYST, path).body;
        listed_ids.extend(page["items"].as_array().unwrap().iter().map(get_request_id));
        fixture.post_review_action(ANALYST, listed_ids.last().unwrap(), "decline", &json!({}));
        next = page["next"].clone();
    }
    assert_eq!(listed_ids, all);
}

#[test]
fn a_decline_that_comes_too_late_does_not_look_like_success() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    fixture.approve(ANALYST, &id);
    let late = fixture.post_review_action(ANALYST, &id, "decline", &json!({"reason": "No."}));
    assert_eq!(late.assert_problem(409)["requestStatus"], "executed");
}

#[test]
fn an_error_describes_the_expected_input() {
    let fixture = ServerFixture::new();
    let (own, escalated) =
        (fixture.create_pending("case-509", "one"), fixture.create_pending("case-612", "two"));
    let mut numbered = fixture.open_review(ANALYST, &own);
    numbered["code"] = 1234.into();
    for (answer, status, expected_text) in [
        (
            fixture.post_review_action(ANALYST, &own, "acknowledge", &numbered),
            422,
            "`code`, each as a string",
        ),
        (
            fixture.post_review_action(ANALYST, &escalated, "open", &json!({})),
            403,
            "another person",
        ),
        (fixture.get(ANALYST, "/reviews?limit=many"), 400, "`limit` a whole number"),
        (fixture.get(ASSISTANT, &format!("/requests/{own}?wait=long")), 400, "number of seconds"),
        (fixture.post(ASSISTANT, "/cases/case-204/notes", &json!({})), 403, "POST /proposals"),
    ] {
        assert!(
            answer.assert_problem(status)["detail"].as_str().unwrap().contains(expected_text),
            "{answer:?}"
        );
    }
}

#[test]
fn a_reply_may_omit_the_code_only_if_the_challenge_has_the_key_method() {
    let fixture = ServerFixture::new();
    let rule = "@says(\"Notes on this case";
    let annotated = format!("@confirm(\"key\") {rule}");
    fixture.workspace.replace_in_file("policy/case.add-note.cedar", rule, &annotated);
    for (case, person, method, expected_status) in
        [("case-509", ANALYST, "key", 200), ("case-612", SUPERVISOR, "code", 422)]
    {
        let id = fixture.create_pending(case, case);
        let opened = fixture.post_review_action(person, &id, "open", &json!({})).body;
        assert_eq!(opened["confirm"], method);
        let reply =
            json!({"acknowledgmentId": opened["acknowledgmentId"], "digest": opened["digest"]});
        let response = fixture.post_review_action(person, &id, "acknowledge", &reply);
        assert_eq!(response.status, expected_status, "{response:?}");
    }
    fixture.approve(ANALYST, &fixture.create_pending("case-509", "with-code"));
    let receipts = fixture.workspace.run_successfully(&["audit", "export"]).parse_json_lines();
    let methods: Vec<_> = receipts.iter().filter_map(|receipt| receipt.get("confirm")).collect();
    assert_eq!(methods, ["key", "code"]);
}
