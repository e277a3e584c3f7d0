//! The tokens that a person issues for their own agents.

use serde_json::json;

use super::mock_provider::read_seconds;
use super::{FIRST_PERSON, GROUP_SETTINGS, SignInFixture, send_request};
use crate::fixture::ServerFixture;
use crate::support::{ANALYST, ASSISTANT, PROPOSER, wait_until};

#[test]
fn a_person_manages_only_their_own_agents_tokens_and_an_agent_manages_none() {
    let mut fixture = SignInFixture::new();
    let [token, other_token] = ["first", "second"].map(|name| fixture.sign_analyst_token(name));
    let agent_token = fixture.create_agent_token(&token, "helper");
    fixture.host.restart();
    let identity = fixture.get(&agent_token, "/me").body;
    assert_eq!([&identity["id"], &identity["actsFor"]], ["first@example.com/helper", FIRST_PERSON]);
    for path in ["/me/tokens", "/reviews"] {
        fixture.get(&agent_token, path).assert_problem(403);
    }
    for (path, body) in [
        ("/me/tokens", json!({"agent": "helper"})),
        ("/me/tokens/revoke", json!({"id": "helper"})),
        ("/me/login", json!({})),
    ] {
        fixture.post(&agent_token, path, &body).assert_problem(403);
    }
    for agent in ["second@example.com", "first@example.com/helper", PROPOSER, "", "a b"] {
        fixture.post(&other_token, "/me/tokens", &json!({"agent": agent})).assert_problem(403);
    }
    for seconds in [0, 91 * 86_400, i64::MAX] {
        fixture
            .post(&token, "/me/tokens", &json!({"agent": "helper", "expiresInSeconds": seconds}))
            .assert_problem(403);
    }
    // The name of another person's agent creates a personal agent, and gives no access to that one.
    let namesake = fixture.get(&fixture.create_agent_token(&other_token, ASSISTANT), "/me").body;
    assert_eq!(namesake["id"], "second@example.com/case-assistant");

    let listed = fixture.get(&token, "/me/tokens").body["items"].clone();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    for id in
        [listed[0]["id"].as_str().unwrap(), &agent_token, "first@example.com/helper", FIRST_PERSON]
    {
        assert_eq!(
            fixture.post(&other_token, "/me/tokens/revoke", &json!({"id": id})).body["items"],
            json!([])
        );
    }
    assert_eq!(fixture.get(&agent_token, "/me").status, 200);
    let revoked = fixture.post(&token, "/me/tokens/revoke", &json!({"id": "helper"})).body;
    assert_eq!(revoked["items"][0]["state"], "revoked");
    fixture.get(&agent_token, "/me").assert_problem(401);
}

#[test]
fn a_static_token_issues_a_bounded_number_of_tokens_for_declared_agents_only() {
    let host = ServerFixture::new();
    host.get("", "/me/login").assert_problem(404);
    for agent in ["new", ANALYST, PROPOSER] {
        host.post(ANALYST, "/me/tokens", &json!({"agent": agent})).assert_problem(403);
    }
    let responses: Vec<_> =
        (0..51).map(|_| host.post(ANALYST, "/me/tokens", &json!({"agent": ASSISTANT}))).collect();
    assert_eq!(responses.iter().position(|response| response.status != 200), Some(50));
    let agent_token = responses[0].body["token"].as_str().unwrap();
    assert_eq!(send_request(&host, agent_token, "GET /me", "").body["id"], ASSISTANT);
    host.workspace.run_successfully(&["token", "revoke", ANALYST]);
    let is_revoked = || send_request(&host, agent_token, "GET /me", "").status == 401;
    wait_until("the revocation", || is_revoked().then_some(()));
}

#[test]
fn an_agent_is_suspended_while_its_person_does_not_sign_in() {
    let fixture =
        SignInFixture::with_settings(&format!("agent_grace_seconds = 1\n{GROUP_SETTINGS}"));
    let token = fixture.sign_token("first", &["analysts"], json!({"exp": read_seconds() + 5}));
    let agent_token = fixture.create_agent_token(&token, "helper");
    assert_eq!(fixture.get(&agent_token, "/me").status, 200);
    wait_until("the suspension", || (fixture.get(&agent_token, "/me").status == 401).then_some(()));
    fixture.assert_refused(&agent_token, "suspended");
    let listed = fixture.host.workspace.run_successfully(&["token", "list"]).parse_json_lines();
    assert_eq!([&listed[0]["kind"], &listed[1]["state"]], ["account", "suspended"]);
    assert_eq!(fixture.get(&fixture.sign_analyst_token("first"), "/me").status, 200);
    assert_eq!(fixture.get(&agent_token, "/me").status, 200);
}

#[test]
fn a_typo_in_the_issuer_suspends_an_agent_until_it_is_corrected() {
    let fixture = SignInFixture::new();
    let agent_token = fixture.create_agent_token(&fixture.sign_analyst_token("first"), "helper");
    let workspace = &fixture.host.workspace;
    let settings = workspace.read_file("countersign.toml");
    let with_typo = settings.replace("\"\nclient_id", "/typo\"\nclient_id");
    for (text, state, status) in [(with_typo, "suspended", 401), (settings, "active", 200)] {
        workspace.write_file("countersign.toml", text);
        let has_status = || fixture.get(&agent_token, "/me").status == status;
        wait_until("the reload", || has_status().then_some(()));
        let listed = workspace.run_successfully(&["token", "list"]).parse_json_lines();
        assert_eq!(listed[1]["state"], state);
    }
}
