use serde_json::{Value, json};

use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::support::{
    ANALYST, ASSISTANT, PROPOSER, TestWorkspace, build_case, build_fee_reversal, build_note,
    wait_until,
};

#[test]
fn each_outcome_has_its_http_status() {
    let fixture = ServerFixture::new();
    for (case, http, status) in [
        ("case-204", 200, "executed"),
        ("case-509", 202, "pending"),
        ("case-730", 202, "deferred"),
        ("case-311", 403, "denied"),
        ("not a case", 422, "rejected"),
    ] {
        let answer = fixture.post(ASSISTANT, "/proposals", &build_note(case, case, "A note."));
        let found = if http < 400 {
            &answer.body["status"]
        } else {
            &answer.assert_problem(http)["requestStatus"]
        };
        assert_eq!((answer.status, found), (http, &json!(status)));
        let again = fixture.get(ASSISTANT, &format!("/requests/{}", get_request_id(&answer.body)));
        assert_eq!((again.status, &again.body["status"]), (200, &json!(status)));
    }
    let reversed =
        fixture.post(PROPOSER, "/proposals", &build_fee_reversal("reversal-1", "FEE-9", 75, 12));
    assert_eq!(reversed.body["reasonCode"], "POLICY_SATISFIED");
    assert_eq!(fixture.workspace.list_all_effects().len(), 2);
}

#[test]
fn an_operations_route_is_for_people_and_takes_its_resource_from_the_path() {
    let fixture = ServerFixture::new();
    let body = json!({"noteKind": "status-update", "noteText": "By hand."});
    fixture.post(ASSISTANT, "/cases/case-204/notes", &body).assert_problem(403);
    let smuggled = json!({"caseId": "case-509", "noteKind": "status-update", "noteText": "x"});
    let refused = fixture.post(ANALYST, "/cases/case-204/notes", &smuggled);
    assert_eq!(refused.assert_problem(422)["reasonCode"], "proposal.schema.unknown-argument");
    let wrong = fixture.get(ANALYST, "/cases/case-204/notes");
    assert_eq!(
        (&wrong.assert_problem(405)["error"], &*wrong.headers["allow"]),
        (&json!("wrong-method"), "POST")
    );
    assert!(fixture.workspace.list_all_effects().is_empty());
    assert_eq!(fixture.post(ANALYST, "/cases/case%2D204/notes", &body).body["status"], "executed");
    assert_eq!(fixture.workspace.list_effects("case-204")[0]["arguments"]["noteText"], "By hand.");
}

#[test]
fn a_route_is_added_and_removed_with_its_operations_file() {
    let fixture = ServerFixture::new();
    let body = json!({"noteKind": "status-update", "noteText": "By hand."});
    fixture.workspace.replace_in_file(
        "operations/case.add-note.toml",
        "/cases/{caseId}/notes",
        "/tickets/{caseId}",
    );
    assert_eq!(fixture.post(ANALYST, "/tickets/case-204", &body).body["status"], "executed");
    let paths = fixture.get("", "/openapi.json").body["paths"].take();
    assert!(paths["/tickets/{caseId}"].is_object() && paths["/cases/{caseId}/notes"].is_null());
    wait_until("the old route to go", || {
        (fixture.get(ANALYST, "/cases/case-204/notes").status == 404).then_some(())
    });
}

#[test]
fn an_idempotency_key_replays_and_refuses_other_content() {
    let fixture = ServerFixture::new();
    let send = |text: &str| {
        let body = json!({"noteKind": "status-update", "noteText": text}).to_string();
        fixture
            .send_request(ANALYST, "POST /cases/case-204/notes", &["Idempotency-Key: k-1"], &body)
            .read_response()
    };
    let (first, second) = (send("Once.").body, send("Once.").body);
    assert_eq!(
        (get_request_id(&first), &second["replayed"]),
        (get_request_id(&second), &json!(true))
    );
    assert_eq!(send("Other.").assert_problem(409)["reasonCode"], "IDEMPOTENCY_KEY_REUSE_MISMATCH");
    assert_eq!(fixture.workspace.list_all_effects().len(), 1);
}

#[test]
fn another_callers_request_answers_like_a_missing_one() {
    let fixture = ServerFixture::new();
    let real = fixture.create_pending("case-509", "one");
    for (principal, method) in
        [(ANALYST, "GET"), (ANALYST, "DELETE"), (OUTSIDER, "GET"), (PROPOSER, "DELETE")]
    {
        let ask = |id: &str| {
            fixture
                .send_request(principal, &format!("{method} /requests/{id}?wait=30"), &[], "")
                .read_response()
        };
        let missing = ask("req-0000000000000001");
        assert_eq!(ask(&real).assert_problem(404), missing.assert_problem(404));
        assert_eq!(ask("%ff").assert_problem(404), missing.assert_problem(404));
    }
    let withdrawn = fixture
        .send_request(ASSISTANT, &format!("DELETE /requests/{real}"), &[], "")
        .read_response();
    assert_eq!(withdrawn.body["status"], "withdrawn");
}

#[test]
fn a_wait_ends_when_another_process_changes_the_status() {
    let fixture = ServerFixture::new();
    let id = get_request_id(
        &fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-730", "Later.")).body,
    );
    assert_eq!(
        fixture.get(ASSISTANT, &format!("/requests/{id}?wait=0.05")).body["status"],
        "deferred"
    );
    fixture.get(ASSISTANT, &format!("/requests/{id}?wait=-1")).assert_problem(400);
    let mut wait =
        fixture.send_request(ASSISTANT, &format!("GET /requests/{id}?wait=300"), &[], "");
    fixture.wait_for_open_waits(1);
    fixture.workspace.run_successfully(&["records", "set", "case-730", "sensitivity=Standard"]);
    assert_eq!(wait.read_response().body["status"], "executed");
}

#[test]
fn a_waiting_agent_is_notified_of_expiry() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("request_seconds", 1);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let id = fixture.create_pending("case-509", "one");
    assert_eq!(
        fixture.get(ASSISTANT, &format!("/requests/{id}?wait=300")).body["status"],
        "expired"
    );
}

#[test]
fn an_agent_over_its_rate_limit_gets_retry_after() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("ai_proposals_per_minute", 1);
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let id = fixture.create_pending("case-509", "one");
    let limited = fixture.post(ASSISTANT, "/proposals", &build_note("two", "case-204", "Two."));
    assert_eq!(limited.assert_problem(429)["reasonCode"], "ai.ingress.rate-limited");
    assert_eq!(limited.headers["retry-after"], "60");
    fixture.approve(ANALYST, &id);
}

#[test]
fn metrics_show_a_tenant_nothing_of_another() {
    let fixture = ServerFixture::new();
    fixture.create_pending("case-509", "one");
    let counted = "countersign_results_total{status=\"pending\"} 1";
    assert!(fixture.get(ANALYST, "/metrics").text.contains(counted));
    let others = fixture.get(OUTSIDER, "/metrics").text;
    assert!(!others.contains("pending") && !others.contains("/proposals"), "{others}");
    let totals = fixture.get("", "/metrics").text;
    assert!(totals.contains(counted) && !totals.contains("tenant") && !totals.contains("case-"));
    fixture
        .send_request("", "GET /metrics", &["X-Forwarded-For: 192.0.2.1"], "")
        .read_response()
        .assert_problem(401);
    ServerFixture::with_workspace(TestWorkspace::new(), &["--behind-proxy"])
        .get("", "/metrics")
        .assert_problem(401);
}

#[test]
fn the_log_has_ids_and_codes_and_nothing_that_a_caller_wrote() {
    let fixture = ServerFixture::new();
    let body = json!({"noteKind": "status-update", "noteText": "secret-text"}).to_string();
    fixture.get(ANALYST, "/secret-path?secret-query");
    fixture.post(ANALYST, "/proposals", &json!({"secret-field": 1}));
    fixture.send_request(ANALYST, "SECRET /me", &[], "").read_response();
    let output = fixture
        .send_request(
            ANALYST,
            "POST /cases/case-204/notes",
            &["Idempotency-Key: secret-key"],
            &body,
        )
        .read_response();
    let log = wait_until("the log", || {
        Some(fixture.read_log()).filter(|log| log.contains(&get_request_id(&output.body)))
    });
    assert!(!log.to_lowercase().contains("secret") && !log.contains("case-204"), "{log}");
    let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert_eq!((&last["caller"], &last["code"]), (&json!(ANALYST), &json!("CASE_NOTE_ALLOWED")));
}

#[test]
fn a_broken_workspace_is_unhealthy_and_its_cause_stays_on_the_server() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    fixture.get_token(ANALYST);
    assert_eq!(fixture.get("", "/healthz").status, 200);
    fixture.workspace.write_file("countersign.toml", "[limits");
    let answers = [
        fixture.get("", "/healthz"),
        fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x")),
        fixture.post_review_action(ANALYST, &id, "open", &json!({})),
    ];
    for answer in answers {
        assert!(!answer.assert_problem(503).to_string().contains(".toml"), "{answer:?}");
    }
    let page = fixture.get(ANALYST, "/requests");
    assert!(page.body["problem"].is_string() && !page.text.contains(".toml"));
}

#[test]
fn every_documented_route_is_served_and_every_reference_resolves() {
    let fixture = ServerFixture::new();
    let answer = fixture.get("", "/openapi.json");
    for reference in answer.text.split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(answer.body.pointer(pointer).is_some(), "{pointer}");
    }
    let id = fixture.create_pending("case-509", "one");
    for (path, methods) in answer.body["paths"].as_object().unwrap() {
        for (method, described) in methods.as_object().unwrap() {
            let path = path.replace("{id}", &id).replace("{requestId}", &id);
            let line =
                format!("{} {}", method.to_uppercase(), path.replace("{caseId}", "case-204"));
            let answer = fixture.send_request(ANALYST, &line, &[], "").read_response();
            assert_ne!(answer.body["error"], "no-route", "{line}");
            assert!(
                described["responses"][answer.status.to_string()].is_object(),
                "{line}: {answer:?}"
            );
        }
    }
}

#[test]
fn the_example_proposal_is_given_only_where_it_would_run() {
    let fixture = ServerFixture::new();
    let examples = || {
        fixture.get("", "/openapi.json").body["components"]["schemas"]["Proposal"]["anyOf"][0]["examples"].clone()
    };
    assert_eq!(fixture.post(ASSISTANT, "/proposals", &examples()[0]).body["status"], "executed");
    std::fs::remove_file(fixture.workspace.directory().join("operations/case.add-note.toml"))
        .unwrap();
    fixture.workspace.publish();
    assert_eq!(examples(), json!([]));
}

#[test]
fn get_responses_are_not_cacheable() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    for path in ["/reviews", &format!("/reviews/{id}"), "/requests/none", "/events", "/metrics"] {
        assert_eq!(fixture.get(ANALYST, path).headers["cache-control"], "no-store", "{path}");
    }
}

#[test]
fn a_route_that_could_not_be_served_does_not_load() {
    let workspace = TestWorkspace::new();
    let (file, good) = ("operations/case.add-note.toml", "POST /cases/{caseId}/notes");
    let text = workspace.read_file(file);
    for route in ["/cases/{caseId}", "POST cases", "POST /cases/{id}", "GET /cases/{caseId}"] {
        workspace.write_file(file, text.replace(good, route));
        workspace.run(&["check"], "").assert_failure(1, "`route` must be");
    }
}

#[test]
fn a_route_that_overlaps_another_does_not_load() {
    let workspace = TestWorkspace::new();
    let (file, good) = ("operations/case.add-note.toml", "POST /cases/{caseId}/notes");
    let text = workspace.read_file(file);
    let check = |route: &str| {
        let copy = text.replace("case.add-note\"", "remark\"").replace("case.note.add", "remark");
        workspace.write_file("operations/remark.toml", copy.replace(good, route));
        workspace.run(&["check"], "")
    };
    for route in [good, "POST /cases/{noteKind}/notes", "POST /cases/{caseId}/{noteKind}"] {
        check(route).assert_failure(1, "overlaps the route of the operation `case.add-note`");
    }
    for route in ["POST /proposals", "POST /reviews/{caseId}/open", "POST /{caseId}"] {
        check(route).assert_failure(1, "built-in route");
    }
    for route in ["PUT /cases/{caseId}/notes", "POST /cases/{caseId}/remarks"] {
        assert!(check(route).stderr.contains("3 operations loaded"), "{route}");
    }
}

#[test]
fn a_deferred_request_is_decided_again_before_its_result_is_given() {
    let fixture = ServerFixture::new();
    for round in 0..8 {
        let name = format!("case-{round}");
        let mut record = build_case(&name, false);
        record["facts"].as_object_mut().unwrap().remove("sensitivity");
        fixture.workspace.import_records([&record]);
        let propose =
            || fixture.post(ASSISTANT, "/proposals", &build_note(&name, &name, "Later.")).body;
        let deferred = propose();
        assert_eq!(deferred["status"], "deferred");
        fixture.workspace.run_successfully(&["records", "set", &name, "sensitivity=Standard"]);
        let replays = round % 2 == 1;
        let ask =
            || fixture.get(ASSISTANT, &format!("/requests/{}", get_request_id(&deferred))).body;
        let result = if replays { propose() } else { ask() };
        assert_eq!((&result["status"], &result["replayed"]), (&json!("executed"), &json!(replays)));
    }
}

#[test]
fn a_batch_gives_each_line_its_result_and_one_that_is_refused_runs_nothing() {
    let fixture = ServerFixture::new();
    let send = |headers: &[&str], body: &str| {
        fixture.send_request(ASSISTANT, "POST /proposals/batch", headers, body).read_response()
    };
    let line = format!("{}\r\n", build_note("one", "case-204", "x"));
    send(&["Idempotency-Key: all"], &line).assert_problem(400);
    send(&[], &line.repeat(129)).assert_problem(400);
    assert!(fixture.workspace.list_all_effects().is_empty());
    let results = send(&[], &format!("{line}{{broken\n\n{line}")).body;
    let brief = |result: &Value| json!([result["status"], result["replayed"]]);
    assert_eq!(
        results.as_array().unwrap().iter().map(brief).collect::<Value>(),
        json!([["executed", false], ["rejected", false], ["executed", true]])
    );
}
