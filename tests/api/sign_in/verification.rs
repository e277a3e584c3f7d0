//! Which tokens the server accepts.

use serde_json::json;

use super::mock_provider::{CLIENT_ID, generate_key, merge_objects, read_seconds};
use super::{FIRST_PERSON, SignInFixture, build_claims};
use crate::support::{ANALYST, TestWorkspace, wait_until};

#[test]
fn only_a_persons_current_id_token_for_this_client_is_accepted() {
    let (fixture, now) = (SignInFixture::new(), read_seconds());
    let sign = |overrides| {
        let claims = build_claims("first", &["analysts"]).as_object().unwrap().clone();
        let overrides: serde_json::Map<_, _> = serde_json::from_value(overrides).unwrap();
        fixture.provider.lock_state().sign_token(&claims.into_iter().chain(overrides).collect())
    };
    let not_a_person = "not a person's ID token";
    for (overrides, expected_detail) in [
        (json!({"iss": "https://other.example"}), "`iss`"),
        (json!({"iss": null}), "`iss`"),
        (json!({"aud": "other"}), "`aud`"),
        (json!({"aud": null}), "`aud`"),
        (json!({"aud": [CLIENT_ID, "other"]}), not_a_person),
        (json!({"azp": "other"}), not_a_person),
        (json!({"exp": now - 1}), "expired"),
        (json!({"iat": now - 3601}), "expired"),
        (json!({"exp": null}), "`exp`"),
        (json!({"exp": 1e300}), "`exp`"),
        (json!({"iat": null}), "`iat`"),
        (json!({"sub": ""}), "`sub`"),
        (json!({"nbf": now + 300}), "not valid yet"),
        (json!({"iat": now + 300}), "not valid yet"),
        (json!({"sub": CLIENT_ID}), not_a_person),
        (json!({"typ": "Bearer"}), not_a_person),
        (json!({"gty": "client-credentials"}), not_a_person),
        (json!({"idtyp": "app"}), not_a_person),
        (json!({"scope": "openid"}), not_a_person),
        (json!({"preferred_username": "service-account-countersign"}), not_a_person),
        (json!({"act": {"sub": "agent"}}), not_a_person),
        (json!({"email_verified": false}), "`email_verified`"),
        (json!({"email_verified": null}), "`email_verified`"),
        (json!({"email": null}), "lacks the claim `email`"),
        (json!({"email": "a/b@example.com"}), "slash"),
        (json!({"groups": ["visitors"]}), "no role and no team"),
        (json!({"groups": null, "_claim_names": {"groups": "src1"}}), "too many"),
    ] {
        fixture.assert_refused(&sign(overrides), expected_detail);
    }
    for (header, expected_detail) in [
        (json!({"typ": "at+jwt"}), not_a_person),
        (json!({"alg": "none"}), "supported public-key signature"),
        (json!({"alg": "HS256"}), "supported public-key signature"),
        (json!({"alg": "RS256"}), "none of the provider's keys"),
    ] {
        let claims = build_claims("first", &["analysts"]);
        let token = fixture.provider.lock_state().sign_with_header(&header, &claims);
        fixture.assert_refused(&token, expected_detail);
    }
    let [own_token, other_token] = ["first", "second"].map(|name| fixture.sign_analyst_token(name));
    let (message, signature) =
        (other_token.rsplit_once('.').unwrap().0, own_token.rsplit('.').next().unwrap());
    fixture.assert_refused(&format!("{message}.{signature}"), "none of the provider's keys");
    assert_eq!(fixture.host.workspace.run_successfully(&["token", "list"]).stdout, "");

    let accepted = json!({"aud": [CLIENT_ID, "other"], "azp": CLIENT_ID, "typ": "ID", "email": "First@Example.com", "email_verified": "true"});
    assert_eq!(fixture.get(&sign(accepted), "/me").body["id"], FIRST_PERSON);
}

#[test]
fn a_new_key_is_fetched_a_withdrawn_one_ends_its_sessions_and_fetches_are_rate_limited() {
    let fixture = SignInFixture::new();
    let old_token = fixture.sign_analyst_token("first");
    for _ in 0..3 {
        assert_eq!(fixture.get(&old_token, "/me").status, 200);
    }
    assert_eq!(fixture.provider.lock_state().key_fetch_count, 1);
    fixture.provider.lock_state().keys = vec![generate_key("second")];
    assert_eq!(fixture.get(&fixture.sign_analyst_token("first"), "/me").status, 200);
    wait_until("the old token's end", || {
        (fixture.get(&old_token, "/me").status == 401).then_some(())
    });
    for index in 0..30 {
        let (header, claims) =
            (json!({"kid": format!("unknown-{index}")}), build_claims("first", &[]));
        let token = fixture.provider.lock_state().sign_with_header(&header, &claims);
        fixture.assert_refused(&token, "none of the provider's keys");
    }
    assert!(fixture.provider.lock_state().key_fetch_count <= 5);
}

#[test]
fn an_unavailable_provider_stops_neither_the_server_nor_static_tokens_nor_known_keys() {
    let mut fixture = SignInFixture::new();
    fixture.provider.lock_state().is_unavailable = true;
    fixture.host.restart();
    let token = fixture.sign_analyst_token("first");
    assert_eq!(fixture.get(&token, "/me").assert_problem(503)["error"], "provider-unavailable");
    assert_eq!(
        [fixture.host.get(ANALYST, "/me").status, fixture.host.get("", "/healthz").status],
        [200, 200]
    );
    wait_until("the log", || fixture.host.read_log().contains("answered 503").then_some(()));
    fixture.provider.lock_state().is_unavailable = false;
    wait_until("the keys", || (fixture.get(&token, "/me").status == 200).then_some(()));
    fixture.provider.lock_state().is_unavailable = true;
    assert_eq!(fixture.get(&fixture.sign_analyst_token("second"), "/me").status, 200);
}

#[test]
fn streams_and_waits_end_with_their_id_token() {
    let fixture = SignInFixture::new();
    let result = fixture.propose_note(&fixture.sign_analyst_token("first"), "note");
    let token = fixture.sign_token("first", &["analysts"], json!({"exp": read_seconds() + 3}));
    let header = format!("Authorization: Bearer {token}");
    let wait_line = format!("GET /requests/{}?wait=120", result["requestId"].as_str().unwrap());
    let [mut stream, mut wait] =
        ["GET /events", &wait_line].map(|line| fixture.host.send_request("", line, &[&header], ""));
    assert_eq!(stream.read_response().status, 200);
    wait.read_response().assert_problem(401);
    wait_until("the stream's end", || stream.read_chunk().is_none().then_some(()));
    fixture.assert_refused(&token, "expired");
}

#[test]
fn nested_and_namespaced_claims_give_the_tenant_roles_and_teams() {
    let fixture = SignInFixture::with_settings(
        r#"id_claim = "preferred_username"
tenant_claim = "https://example.com/organization"
roles_claim = "resource_access.console.example.roles"
teams_claim = "teams"
required_claims = { hd = "example.com" }
"#,
    );
    let workspace = &fixture.host.workspace;
    workspace.write_file(
        "principals.toml",
        workspace.read_file("principals.toml") + "\n[teams.support]\ntenant = \"tenant-a\"\n",
    );
    let claims = json!({
        "sub": "1", "preferred_username": "first", "hd": "example.com",
        "https://example.com/organization": "tenant-a",
        "resource_access": {"console.example": {"roles": ["analyst"]}},
    });
    let sign =
        |overrides| fixture.provider.lock_state().sign_token(&merge_objects(&claims, &overrides));
    for (overrides, expected_detail) in [
        (json!({"hd": "other.example"}), "`required_claims`"),
        (json!({"https://example.com/organization": ["tenant-a", "tenant-b"]}), "exactly one"),
        (json!({"resource_access": null, "teams": ["undeclared"]}), "no role and no team"),
        (
            json!({"resource_access": null, "teams": "support", "https://example.com/organization": "tenant-b"}),
            "no role and no team",
        ),
    ] {
        fixture.assert_refused(&sign(overrides), expected_detail);
    }
    assert_eq!(fixture.propose_note(&sign(json!({})), "note")["status"], "pending");
    let member = sign(
        json!({"sub": "2", "preferred_username": "second", "resource_access": null, "teams": "support"}),
    );
    assert_eq!(fixture.get(&member, "/me").body["tenant"], "tenant-a");
}

#[test]
fn check_reports_unsafe_and_ineffective_settings() {
    let workspace = TestWorkspace::new();
    for (issuer, settings, expected_message) in [
        ("http://login.example", "tenant = 'a'", "`issuer` must be"),
        ("https://login.example", "", "`tenant_claim`"),
        ("https://login.example", "tenant = 'a'\nscopes = ['email']", "`scopes`"),
        ("https://login.example", "tenant = 'a'\nsubjects = { a = '1', b = '1' }", "two ids"),
        (
            "https://accounts.google.com/",
            "tenant = 'a'\ndefault_roles = ['a']",
            "every Google account",
        ),
        (
            "https://login.example",
            "tenant = 'a'\ngroups.a.teams = ['b']",
            "the team `b` has no effect",
        ),
    ] {
        workspace.write_file(
            "countersign.toml",
            format!("[oidc]\nissuer = '{issuer}'\nclient_id = 'a'\n{settings}\n"),
        );
        let output = workspace.run(&["check"], "");
        assert!(
            format!("{}{}", output.stdout, output.stderr).contains(expected_message),
            "{output:?}"
        );
    }
}
