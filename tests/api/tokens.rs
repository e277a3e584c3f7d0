use serde_json::json;

use crate::fixture::ServerFixture;
use crate::support::files::{copy_released_workspace, copy_tree, create_backup};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_note, wait_until};

#[test]
fn a_token_is_printed_once_and_stored_nowhere() {
    let fixture = ServerFixture::new();
    let token = fixture.get_token(ANALYST);
    assert_eq!(fixture.get(ANALYST, "/me").body["id"], ANALYST);
    let listed = fixture.workspace.run_successfully(&["token", "list"]);
    assert_eq!(
        (&listed.parse_json()["principal"], &listed.parse_json()["state"]),
        (&json!(ANALYST), &json!("active"))
    );
    wait_until("the log", || fixture.read_log().contains("/me").then_some(()));
    let files =
        std::fs::read_dir(fixture.workspace.directory()).unwrap().map(|file| file.unwrap().path());
    let files = files.filter_map(|path| std::fs::read(path).ok());
    let secret = token.strip_prefix("cs_").unwrap();
    for text in files.chain([listed.stdout.into(), fixture.read_log().into()]) {
        assert!(!String::from_utf8_lossy(&text).contains(secret));
    }
}

#[test]
fn a_missing_or_wrong_token_is_401_on_every_route_that_needs_one() {
    let fixture = ServerFixture::new();
    let wrong = format!("Authorization: Bearer {}0", fixture.get_token(ANALYST));
    let id = fixture.create_pending("case-509", "one");
    let routes = [
        "POST /proposals".into(),
        "POST /cases/case-204/notes".into(),
        "POST /mcp".into(),
        "GET /events".into(),
        "GET /reviews".into(),
        format!("DELETE /requests/{id}"),
        format!("POST /reviews/{id}/open"),
    ];
    for line in routes {
        for headers in
            [&[][..], &[&*wrong], &["Authorization: Bearer "], &["Authorization: Basic eDp5"]]
        {
            let answer = fixture
                .send_request("", &line, headers, &build_note("k", "case-204", "x").to_string())
                .read_response();
            answer.assert_problem(401);
            assert_eq!(answer.headers["www-authenticate"], "Bearer");
        }
    }
    assert_eq!(
        (fixture.list_reviews(ANALYST), fixture.workspace.list_all_effects()),
        (vec![id], vec![])
    );
}

#[test]
fn revoking_by_id_token_or_principal_applies_to_the_next_request() {
    let fixture = ServerFixture::new();
    for by in ["id", "token", "principal"] {
        let token = fixture
            .workspace
            .run_successfully(&["token", "create", ANALYST])
            .stdout
            .trim()
            .to_owned();
        let header = format!("Authorization: Bearer {token}");
        let status =
            || fixture.send_request("", "GET /reviews", &[&header], "").read_response().status;
        assert_eq!(status(), 200);
        let newest = fixture
            .workspace
            .run_successfully(&["token", "list"])
            .parse_json_lines()
            .pop()
            .unwrap();
        fixture.workspace.run_successfully(&[
            "token",
            "revoke",
            newest[by].as_str().unwrap_or(&token),
        ]);
        assert_eq!(status(), 401, "by {by}");
    }
    fixture
        .workspace
        .run(&["token", "revoke", "tok-000000000000"], "")
        .assert_failure(1, "Nothing was revoked");
}

#[test]
fn revoking_ends_open_streams_and_waits() {
    let fixture = ServerFixture::new();
    let id = fixture.create_pending("case-509", "one");
    let mut events = fixture.send_request(ANALYST, "GET /events", &[], "");
    assert_eq!(events.read_response().status, 200);
    let mut wait =
        fixture.send_request(ASSISTANT, &format!("GET /requests/{id}?wait=300"), &[], "");
    fixture.wait_for_open_waits(1);
    fixture.workspace.run_successfully(&["token", "revoke", ANALYST]);
    let later = fixture.create_pending("case-509", "two");
    while let Some(chunk) = events.read_chunk() {
        assert!(!chunk.contains(&later));
    }
    fixture.workspace.run_successfully(&["token", "revoke", ASSISTANT]);
    wait.read_response().assert_problem(401);
}

#[test]
fn a_token_expires_by_itself() {
    let fixture = ServerFixture::new();
    let token = fixture
        .workspace
        .run_successfully(&["token", "create", ANALYST, "--expires-in", "1s"])
        .stdout;
    let header = format!("Authorization: Bearer {}", token.trim());
    let status = || fixture.send_request("", "GET /me", &[&header], "").read_response().status;
    wait_until("expiry", || (status() == 401).then_some(()));
    assert_eq!(
        fixture.workspace.run_successfully(&["token", "list"]).parse_json()["state"],
        "expired"
    );
}

#[test]
fn an_agents_token_never_becomes_a_persons() {
    let fixture = ServerFixture::new();
    assert_eq!(fixture.get(ASSISTANT, "/me").status, 200);
    let person = "[people.case-assistant]\ntenant = \"tenant-a\"\n[agents.renamed]";
    fixture.workspace.replace_in_file("principals.toml", "[agents.case-assistant]", person);
    // A person is not bound by the limits on agents, so not even one proposal may pass as theirs.
    fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x")).assert_problem(401);
    assert!([401, 403].contains(&fixture.get(ASSISTANT, "/reviews").status));
    assert!(fixture.workspace.list_all_effects().is_empty());
}

#[test]
fn a_corrupt_token_file_authenticates_nobody() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    assert_eq!(fixture.get(ANALYST, "/me").status, 200);
    let good = fixture.workspace.read_file("tokens.toml");
    fixture.workspace.write_file("tokens.toml", "[[token");
    fixture.get(ANALYST, "/me").assert_problem(503);
    fixture.workspace.run(&["token", "create", ANALYST], "").assert_failure(2, "tokens.toml");
    fixture.workspace.write_file("tokens.toml", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    assert_eq!(fixture.get(ANALYST, "/me").status, 200);
}

#[test]
fn tokens_made_at_once_are_all_kept_and_backed_up() {
    let workspace = TestWorkspace::new();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| workspace.run_successfully(&["token", "create", ANALYST]));
        }
    });
    assert_eq!(workspace.run_successfully(&["token", "list"]).parse_json_lines().len(), 8);
    let copy = workspace.scratch_directory().join("copy");
    workspace.run_successfully(&["backup", copy.to_str().unwrap()]);
    assert_eq!(
        std::fs::read_to_string(copy.join("tokens.toml")).unwrap(),
        workspace.read_file("tokens.toml")
    );
    workspace.run(&["token", "create", "nobody"], "").assert_failure(2, "No token was made");
}

#[test]
fn a_revocation_does_not_wait_for_an_import() {
    let workspace = crate::support::TestWorkspace::new();
    workspace.run_successfully(&["token", "create", ASSISTANT]);
    let started = workspace.scratch_directory().join("started");
    // This server ends with its input, and never answers.
    let server = ["sh", "-c", "touch \"$0\"; cat > /dev/null; true", started.to_str().unwrap()];
    let mut import =
        workspace.build_command(&["operations", "import", "--mcp", "--timeout", "20", "--"]);
    let mut import = import.args(server).spawn().unwrap();
    crate::support::wait_until("the server", || started.exists().then_some(()));
    workspace.run_successfully(&["token", "revoke", ASSISTANT]);
    let is_importing = import.try_wait().unwrap().is_none();
    import.kill().and_then(|()| import.wait()).unwrap();
    assert!(is_importing);
}

/// Edits of `principals.toml` that end the tokens of `analyst-17` and of their agent.
const REMOVALS: [(&str, &str); 2] = [
    ("[people.analyst-17]", "[people.former-17]"),
    ("analyst-17]\ntenant = \"tenant-a\"", "analyst-17]\ntenant = \"tenant-b\""),
];

#[test]
fn removing_or_moving_a_person_permanently_revokes_their_and_their_agents_tokens() {
    let loaders: [&[&str]; 4] = [&[], &["check"], &["token", "list"], &["audit", "verify"]];
    for ((old, new), loader) in REMOVALS.into_iter().flat_map(|edit| loaders.map(|it| (edit, it))) {
        let mut fixture = ServerFixture::new();
        for id in [ANALYST, ASSISTANT, SUPERVISOR] {
            assert_eq!(fixture.get(id, "/me").status, 200);
        }
        if loader.is_empty() {
            fixture.workspace.replace_in_file("principals.toml", old, new);
            fixture
                .post(ASSISTANT, "/proposals", &build_note("k", "case-808", "x"))
                .assert_problem(401);
        } else {
            fixture.server.kill();
            fixture.workspace.replace_in_file("principals.toml", old, new);
            fixture.workspace.run(loader, "");
        }
        fixture.workspace.replace_in_file("principals.toml", new, old);
        fixture.restart();
        for id in [ANALYST, ASSISTANT] {
            fixture.post(id, "/proposals", &build_note("k", "case-204", "x")).assert_problem(401);
        }
        assert!(
            fixture.get(SUPERVISOR, "/me").status == 200
                && fixture.workspace.list_all_effects().is_empty()
        );
    }
}

#[test]
fn an_agents_token_ends_when_it_acts_for_another_person() {
    let fixture = ServerFixture::new();
    assert_eq!(fixture.get(ASSISTANT, "/me").status, 200);
    fixture.workspace.replace_in_file(
        "principals.toml",
        "acts_for = \"analyst-17\"",
        "acts_for = \"supervisor-3\"",
    );
    fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x")).assert_problem(401);
    assert!(fixture.workspace.list_all_effects().is_empty());
}

#[test]
fn tokens_of_an_earlier_release_get_their_tenant_on_first_use() {
    crate::support::pin_to_sqlite();
    let workspace = copy_released_workspace("2");
    let released_text = workspace.read_file("tokens.toml");
    assert_eq!(create_backup(&workspace).read_file("tokens.toml"), released_text);
    assert_eq!(workspace.read_file("tokens.toml"), released_text);
    workspace.replace_in_file("principals.toml", "[people.supervisor-3]", "[people.former-3]");
    workspace.run_successfully(&["audit", "verify"]);
    workspace.replace_in_file("principals.toml", "[people.former-3]", "[people.supervisor-3]");
    let list_states = || {
        let tokens = workspace.run_successfully(&["token", "list"]).parse_json_lines();
        tokens.iter().map(|token| token["state"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(list_states(), ["active", "revoked", "active"]);
    workspace.replace_in_file("principals.toml", REMOVALS[1].0, REMOVALS[1].1);
    assert_eq!(list_states(), ["revoked"; 3]);
}

#[test]
fn a_revoked_token_stays_revoked_after_a_restore_or_a_copy() {
    crate::support::pin_to_sqlite();
    for is_copied in [false, true] {
        let mut fixture = ServerFixture::new();
        [ANALYST, ASSISTANT].iter().for_each(|id| drop(fixture.get_token(id)));
        let backup = create_backup(&fixture.workspace);
        fixture.workspace.run_successfully(&["token", "revoke", ASSISTANT]);
        fixture.server.kill();
        if is_copied {
            std::fs::remove_dir_all(fixture.workspace.directory()).unwrap();
            copy_tree(&backup.directory(), &fixture.workspace.directory());
        } else {
            fixture.workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);
        }
        fixture.restart();
        fixture
            .post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x"))
            .assert_problem(401);
        assert_eq!(fixture.get(ANALYST, "/me").status, if is_copied { 401 } else { 200 });
        assert!(fixture.workspace.list_all_effects().is_empty());
    }
}
