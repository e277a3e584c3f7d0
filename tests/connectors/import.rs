//! `operations import` and `operations new`.

use countersign::kernel::Status;
use serde_json::json;

use crate::gateway::{GatewayFixture, build_proposal, run_import};
use crate::mock::{MockServer, build_read_tool, build_tool};
use crate::support::{ASSISTANT, TestWorkspace};

const PERMIT: &str = r#"permit (principal, action == Action::"propose", resource);"#;

fn find_tool_line<'a>(stdout: &'a str, tool: &str) -> &'a str {
    stdout.lines().find(|line| line.starts_with(&format!("{tool} "))).unwrap_or(stdout)
}

#[test]
fn a_tool_is_a_read_only_if_its_annotations_are_unambiguous() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    let hints = [
        json!({}),
        json!({"readOnlyHint": "true"}),
        json!({"readOnlyHint": true, "destructiveHint": true}),
    ];
    mock.state().tools.extend(
        hints
            .into_iter()
            .zip(["read_a", "read_b", "read_c"])
            .map(|(hints, name)| json!({"name": name, "annotations": hints})),
    );
    let output = run_import(&workspace, &mock, &[]);
    assert!(
        find_tool_line(&output.stdout, "get_case").contains("read   added: passes"),
        "{output:?}"
    );
    let gateway = GatewayFixture::new(&workspace);
    for name in ["read_a", "read_b", "read_c"] {
        assert!(
            find_tool_line(&output.stdout, name).contains("write  added: waits for a person"),
            "{output:?}"
        );
        assert_eq!(gateway.propose(name, json!({})).status, Status::Pending);
    }
    workspace.replace_in_file("operations/read_a.toml", "writes = true", "writes = false");
    workspace.run(&["check"], "").assert_failure(1, "read_a.toml, line 6: `writes` is false");
}

#[test]
fn odd_names_stay_callable_and_cannot_escape_or_displace_anything() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    let long = "n".repeat(300);
    let own = [
        "../../up",
        "a.b",
        "Get_Case",
        "with space",
        "q\"\nwrites = false\u{1b}[2J",
        "读取",
        "写入",
        &long,
    ];
    let taken = ["a-b", "reverse_fee", "request_status"];
    mock.state()
        .tools
        .extend(own.iter().chain(&taken).map(|name| build_read_tool(name, json!({}))));
    let before = workspace.read_file("operations/reverse_fee.toml");
    let output = run_import(&workspace, &mock, &[]);
    assert!(output.exit_code == 0 && !output.stdout.contains('\u{1b}'), "{output:?}");
    assert_eq!(workspace.read_file("operations/reverse_fee.toml"), before);
    assert_eq!(std::fs::read_dir(workspace.scratch_directory()).unwrap().count(), 1);
    let gateway = GatewayFixture::new(&workspace);
    let prefixed = taken.map(|name| (format!("mock-server_{name}"), name));
    for (called, upstream) in own.map(|name| (name.to_owned(), name)).into_iter().chain(prefixed) {
        assert_eq!(gateway.propose(&called, json!({})).status, Status::Executed, "{called}");
        assert_eq!(mock.state().calls.last().unwrap()["name"], upstream);
    }
    assert_eq!(run_import(&workspace, &mock, &[]).stdout.matches("unchanged").count(), 13);
}

#[test]
fn importing_again_keeps_edits_and_removals() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    mock.state().tools.extend(["spare", "plain"].map(|name| build_tool(name, json!({}))));
    run_import(&workspace, &mock, &[]);
    let edited =
        ["operations/add_note.toml", "policy/get_case.cedar", "connectors/mock-server.toml"];
    workspace.replace_in_file(edited[0], "Does it.", "Adds a note.");
    workspace.write_file(edited[1], PERMIT);
    workspace.replace_in_file(edited[2], "= 30", "= 31");
    std::fs::remove_file(workspace.directory().join("operations/spare.toml")).unwrap();
    let before = edited.map(|file| workspace.read_file(file));
    assert_eq!(run_import(&workspace, &mock, &[]).stdout.matches("your edits are kept").count(), 2);

    for tool in &mut mock.state().tools {
        tool["inputSchema"]["properties"]["extra"] = json!({"type": "string"});
    }
    let output =
        workspace.run_successfully(&["operations", "import", "--mcp", "--name", "mock-server"]);
    assert_eq!(edited.map(|file| workspace.read_file(file)), before);
    assert!(
        find_tool_line(&output.stdout, "spare").contains("removed")
            && !workspace.directory().join("operations/spare.toml").exists()
    );
    for file in ["add_note.toml.new", "get_case.toml", "plain.toml"] {
        assert!(workspace.read_file(&format!("operations/{file}")).contains("extra"), "{file}");
    }
    assert_eq!(
        workspace.submit(ASSISTANT, &build_proposal("add_note", json!({})))["status"],
        "pending"
    );

    assert_eq!(
        run_import(&workspace, &mock, &["--reset", "spare", "--reset", "add_note"]).exit_code,
        0
    );
    assert!(
        [edited[0], "operations/spare.toml"]
            .iter()
            .all(|file| workspace.read_file(file).contains("extra"))
    );
}

#[test]
fn a_read_that_becomes_a_write_never_keeps_passing() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    mock.state().tools = ["edited", "plain"].map(|name| build_read_tool(name, json!({}))).into();
    run_import(&workspace, &mock, &[]);
    workspace.write_file("policy/edited.cedar", PERMIT);
    mock.state().tools = ["edited", "plain"].map(|name| build_tool(name, json!({}))).into();
    let output = run_import(&workspace, &mock, &[]);
    assert!(
        output.exit_code == 1
            && find_tool_line(&output.stdout, "edited").contains("no longer read-only"),
        "{output:?}"
    );
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(
        ["edited", "plain"].map(|name| gateway.propose(name, json!({})).status),
        [Status::Denied, Status::Pending]
    );
    workspace.replace_in_file("operations/edited.toml", "writes = false", "writes = true");
    std::fs::remove_file(workspace.directory().join("policy/edited.cedar")).unwrap();
    // The operation still names the read policy, which asks nobody.
    let output = run_import(&workspace, &mock, &[]);
    assert!(output.exit_code == 1 && output.stdout.contains("server.writes.cedar"), "{output:?}");
    workspace.replace_in_file("operations/edited.toml", "policy.shared", "policy.file");
    assert_eq!(run_import(&workspace, &mock, &[]).exit_code, 1);
    workspace.replace_in_file("operations/edited.toml", ".reads.cedar", ".writes.cedar");
    assert_eq!(run_import(&workspace, &mock, &[]).exit_code, 0);
    assert_eq!(gateway.propose("edited", json!({})).status, Status::Pending);
    assert!(mock.state().calls.is_empty());
}

#[test]
fn a_second_server_gets_a_connector_and_names_of_its_own() {
    let (first, second, workspace) =
        (MockServer::start(), MockServer::start(), TestWorkspace::new());
    run_import(&workspace, &first, &[]);
    run_import(&workspace, &second, &["--name", "mock-server"])
        .assert_failure(1, "is for another server");
    assert!(run_import(&workspace, &second, &[]).stdout.contains("called mock-server-2_get_case"));
    workspace.submit(ASSISTANT, &build_proposal("mock_server_2_get_case", json!({"id": "c"})));
    assert_eq!([first.state().calls.len(), second.state().calls.len()], [0, 1]);
}

#[test]
fn a_server_that_cannot_be_used_leaves_no_file() {
    let workspace = TestWorkspace::new();
    let run =
        |words: &[&str]| workspace.run(&[&["operations", "import", "--mcp"], words].concat(), "");
    run(&["--", "/no/such/program"]).assert_failure(2, "does not start");
    run(&["--", "sh", "-c", "printf 'no \\033[2Jroot' >&2"])
        .assert_failure(2, "it wrote: no ⟦ESC⟧[2Jroot");
    run(&["--timeout", "1", "--", "sleep", "600"]).assert_failure(2, "did not answer within");
    run(&["--name", "../up", "--", "true"]).assert_failure(1, "is not a valid name");
    assert!(!workspace.directory().join("connectors").exists());
}

#[test]
fn a_new_operation_loads_passes_its_examples_and_overwrites_nothing() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    let new = |words: &[&str]| workspace.run(&[&["operations", "new"], words].concat(), "");
    new(&["ticket.comment"]).assert_failure(1, "--url");
    assert_eq!(new(&["ticket.comment", "--url", &mock.url]).stdout.lines().count(), 4);
    assert_eq!(new(&["ticket.reply"]).stdout.lines().count(), 3);
    assert!(
        workspace
            .run_successfully(&["check"])
            .stderr
            .contains("4 operations loaded, 29 examples passed")
    );
    new(&["ticket.reply"]).assert_failure(1, "already exists");
    new(&["reverse-fee", "--connector", "ticket"]).assert_failure(1, "is taken");
    assert_eq!(mock.state().connection_count, 0);
}

#[test]
fn an_import_shares_two_policies_and_an_operation_can_have_its_own() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    let count_policies =
        || std::fs::read_dir(workspace.directory().join("policy")).unwrap().count();
    let sample_count = count_policies();
    // The first two names must not select the policy of the same name.
    let writes = ["mock-server.reads", "open", "banned", "own"];
    mock.state().tools.extend(writes.map(|name| build_tool(name, json!({}))));
    workspace.write_file("policy/open.cedar", PERMIT);
    run_import(&workspace, &mock, &[]);
    assert_eq!(count_policies(), sample_count + 3);

    let shared = "policy/mock-server.writes.cedar";
    let edited = workspace.read_file(shared)
        + r#"@outcome("Denied") @reason("BANNED") @says("It is banned.")
        forbid (principal, action, resource) when { context.tool == "banned" };"#;
    workspace.write_file(shared, &edited);
    workspace.write_file("policy/own.cedar", PERMIT);
    mock.state().tools.push(build_tool("later", json!({})));
    assert_eq!(run_import(&workspace, &mock, &["--reset", "banned"]).exit_code, 0);
    assert_eq!(workspace.read_file(shared), edited);
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(
        writes.map(|name| gateway.propose(name, json!({})).status),
        [Status::Pending, Status::Pending, Status::Denied, Status::Executed]
    );

    std::fs::remove_file(workspace.directory().join(shared)).unwrap();
    workspace.run(&["check"], "").assert_failure(1, "`policy.shared`: the policy");
}

#[test]
fn importing_again_keeps_an_operation_that_names_its_own_policy() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    run_import(&workspace, &mock, &[]);
    let (file, policy) = ("operations/add_note.toml", "policy/add_note.cedar");
    let shared_key = r#"policy.shared = "mock-server.writes.cedar""#;
    workspace.replace_in_file(file, shared_key, "policy.file = 'add_note.cedar'");
    workspace.write_file(policy, PERMIT);
    run_import(&workspace, &mock, &["--reset", "add_note"]);
    assert!(workspace.read_file(file).contains(r#"file = "add_note.cedar""#));
    assert!(workspace.read_file(policy).contains("AcknowledgmentRequired"));
    assert_eq!(run_import(&workspace, &mock, &[]).stdout.matches("unchanged").count(), 2);
}
