//! What is particular to the HTTP connector.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::Arc;

use countersign::gateway::Client;
use countersign::kernel::{ManualResolution, Status};
use serde_json::json;
use tokio_rustls::rustls;

use crate::bindings::{NOTE, bind_to_mock, build_http_binding, build_note};
use crate::gateway::{ChildGuard, GatewayFixture, build_proposal, wait_for_logged_cause};
use crate::mock::{Fault, MockServer, build_response};
use crate::support::{ASSISTANT, CommandOutput, TestWorkspace, to_json_lines, wait_until};

const TOOL: &str = "case.add-note";

/// A workspace whose notes go to `url`.
pub fn create_http_workspace(url: &str, settings: &str) -> TestWorkspace {
    let workspace = TestWorkspace::new();
    std::fs::create_dir(workspace.directory().join("connectors")).unwrap();
    workspace
        .write_file("connectors/mock.toml", format!("kind = 'http'\nurl = '{url}'\n{settings}"));
    workspace
        .write_file(NOTE, bind_to_mock(&workspace.read_file(NOTE), &build_http_binding(false)));
    workspace
}

fn remove_id_pattern(workspace: &TestWorkspace) {
    workspace.replace_in_file(NOTE, "pattern = \"^case-[a-z0-9-]{1,60}$\", ", "");
}

#[test]
fn arguments_stay_data_in_the_path_the_query_a_header_and_the_body() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    remove_id_pattern(&workspace);
    workspace.replace_in_file(
        NOTE,
        "headers = { ",
        "query.about = 'a {noteText}'\nheaders = { X-Case = '{caseId}', ",
    );
    let (case, text) = ("a b?c=d#e@f:%2e{noteText}", "x&admin=1#\",\"admin\":\"{caseId}");
    let outcome = GatewayFixture::new(&workspace).propose(TOOL, build_note(case, text));
    assert_eq!(outcome.status, Status::Executed, "{outcome:?}");
    let sent = mock.state().requests.pop().unwrap();
    let url = url::Url::parse(&format!("{}{}", mock.url, sent.target)).unwrap();
    assert_eq!(url.path(), "/cases/a%20b%3Fc%3Dd%23e%40f%3A%252e%7BnoteText%7D/notes");
    assert_eq!(
        url.query_pairs().collect::<Vec<_>>(),
        [("about".into(), format!("a {text}").into())]
    );
    assert_eq!((&*sent.headers["x-case"], sent.body), (case, json!({"text": text})));
}

#[test]
fn an_argument_that_could_change_the_route_is_denied_before_anything_is_sent() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    remove_id_pattern(&workspace);
    workspace.replace_in_file(NOTE, "headers = { ", "headers = { X-Note = '{noteText}', ");
    let gateway = GatewayFixture::new(&workspace);
    let in_the_path = ["", ".", "..", "..;x", "../executions", "a/b", "a\\b", "a\0", "a\r\nb"];
    let in_a_header = ["a\nX-Admin: 1", " padded", "Zoë"];
    let calls = in_the_path
        .map(|case| build_note(case, "x"))
        .into_iter()
        .chain(in_a_header.map(|text| build_note("c", text)));
    for arguments in calls {
        let outcome = gateway.propose(TOOL, arguments.clone());
        assert_eq!(
            (outcome.status, &*outcome.reason_code),
            (Status::Denied, "ARGUMENT_NOT_SENDABLE"),
            "{arguments}"
        );
    }
    assert_eq!(mock.state().connection_count, 0);
}

#[test]
fn only_a_reply_that_is_certain_settles_a_write() {
    let (mock, elsewhere) = (MockServer::start(), MockServer::start());
    let gateway_workspace = create_http_workspace(&mock.url, "max_reply_bytes = 1000");
    let gateway = GatewayFixture::new(&gateway_workspace);
    let reply = |status: u16, header: &str, body: &str| {
        format!("HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    };
    let (json, away) =
        ("content-type: application/json", format!("location: {}/cases/c/notes", elsewhere.url));
    let replies = [
        (reply(204, json, ""), Status::Executed),
        (reply(200, "content-type: text/plain", "OK"), Status::Executed),
        (reply(403, json, "{}"), Status::Failed),
        (reply(429, json, "{"), Status::Failed),
        (reply(307, &away, ""), Status::Failed),
        (reply(303, &away, ""), Status::Executed),
        (reply(302, &away, ""), Status::Unknown),
        (reply(503, json, "{}"), Status::Unknown),
        (reply(200, "content-type: text/html", "<h1>Sign in</h1>"), Status::Unknown),
    ];
    for (index, (raw, status)) in replies.iter().enumerate() {
        mock.state().raw_reply = Some(raw.clone());
        assert_eq!(
            gateway.propose(TOOL, build_note(&format!("case-{index}"), "x")).status,
            *status,
            "{raw}"
        );
    }
    gateway.sweep();
    let posts = mock.state().requests.iter().filter(|request| request.method == "POST").count();
    assert_eq!((posts, elsewhere.state().connection_count), (replies.len(), 0));
}

#[test]
fn a_success_without_its_proof_stays_unknown_until_a_person_settles_it() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    workspace.replace_in_file(NOTE, "body = ", "reply.proof = '/added'\nbody = ");
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(gateway.propose(TOOL, build_note("case-1", "x")).status, Status::Executed);
    mock.script_reply("POST", false, build_response(200, &[], r#"{"added":false}"#));
    assert_eq!(gateway.propose(TOOL, build_note("case-1", "z")).status, Status::Errored);
    mock.script_reply("POST", false, build_response(200, &[], "{}"));
    let outcome = gateway.propose(TOOL, build_note("case-1", "y"));
    assert_eq!(outcome.status, Status::Unknown);
    let settled = gateway
        .person
        .settle(outcome.request_id, Some(ManualResolution::NotWritten))
        .wait()
        .unwrap();
    assert_eq!((settled.status, mock.list_notes()), (Status::Failed, vec!["x".to_owned()]));
}

#[test]
fn a_version_can_travel_as_a_field_and_an_absent_resource_must_stay_absent() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    workspace.replace_in_file(NOTE, "\"ETag\"", "'/version'");
    workspace.replace_in_file(NOTE, "body = { ", "body = { expected = '{$serial}', ");
    workspace.replace_in_file(NOTE, "headers = { ", "headers = { If-Match = '\"{$version}\"', ");
    workspace.write_file("policy/case.add-note.cedar", "permit (principal, action, resource);");
    mock.change_cases(false);
    let gateway = GatewayFixture::new(&workspace);
    gateway.propose(TOOL, build_note("case-1", "x"));
    assert_eq!(mock.state().requests.pop().unwrap().body, json!({"expected": 1, "text": "x"}));
    gateway.propose(TOOL, build_note("case-404", "x"));
    let sent = mock.state().requests.pop().unwrap();
    assert_eq!((&*sent.headers["if-none-match"], sent.headers.get("if-match")), ("*", None));
}

#[test]
fn credentials_reach_the_server_and_nothing_else() {
    let mock = MockServer::start();
    let headers = "[headers]\nAuthorization = { prefix = 'Bearer ', env = 'FAR_TOKEN' }\nX-Key = { file = 'key' }";
    let workspace = create_http_workspace(&mock.url, headers);
    let secrets = ["token-from-the-environment", "key-from-a-file"];
    workspace.write_file("key", format!("\u{feff}{}\r\n", secrets[1]));
    let run = |arguments: &[&str]| {
        let input = to_json_lines([&build_proposal(TOOL, build_note("case-1", "x"))]);
        CommandOutput::capture(
            workspace.build_command(arguments).env("FAR_TOKEN", secrets[0]),
            input,
        )
    };
    let added = run(&["submit", "--as", ASSISTANT]);
    assert_eq!(
        added.parse_json()["effect"]["output"]["body"]["headers"]["authorization"],
        "Bearer [redacted]"
    );
    let sent = mock.state().requests.pop().unwrap().headers;
    assert_eq!(
        [&sent["authorization"], &sent["x-key"]],
        [&format!("Bearer {}", secrets[0]), secrets[1]]
    );
    mock.inject_fault(Fault::Refusal);
    let refused = run(&["submit", "--as", ASSISTANT]);
    assert_eq!(refused.parse_json()["output"]["body"]["error"], "No.");

    let others = [
        run(&["audit", "export"]),
        run(&["check", "--connect"]),
        run(&["dry-run", "--as", ASSISTANT]),
    ];
    let mut everything = format!("{added:?} {refused:?} {others:?}");
    for file in std::fs::read_dir(workspace.directory())
        .unwrap()
        .flatten()
        .filter(|file| file.file_name() != "key")
    {
        everything += &String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default());
    }
    assert!(
        everything.contains("[redacted]")
            && secrets.iter().all(|secret| !everything.contains(secret))
    );

    let connections = mock.state().connection_count;
    assert_eq!(
        workspace.submit(ASSISTANT, &build_proposal(TOOL, build_note("case-2", "x")))["status"],
        "deferred"
    );
    workspace.run(&["check", "--connect"], "").assert_failure(1, "`FAR_TOKEN` is not set");
    assert_eq!(mock.state().connection_count, connections);
}

#[test]
fn the_connection_for_reads_is_made_when_needed_and_outlives_a_reload() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    let gateway = GatewayFixture::new(&workspace);
    workspace.run_successfully(&["check"]);
    assert_eq!(mock.state().connection_count, 0);
    for limit in 1..=3 {
        workspace.set_limit("ai_replans_per_goal", limit);
        assert_eq!(gateway.propose(TOOL, build_note("case-1", "x")).status, Status::Executed);
    }
    // Each of the three writes has a connection of its own, and all reads share one.
    assert_eq!(mock.state().connection_count, 4);
}

#[test]
fn a_slow_call_delays_neither_other_resources_nor_other_systems() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "timeout_seconds = 600");
    let gateway = GatewayFixture::new(&workspace);
    mock.inject_fault(Fault::Held);
    let slow = gateway.submit(TOOL, build_note("case-1", "slow"));
    wait_until("the held write", || (mock.state().held_write_count == 1).then_some(()));
    assert_eq!(gateway.propose(TOOL, build_note("case-2", "quick")).status, Status::Executed);
    let fee = crate::support::build_fee_reversal("reversal-1", "FEE-9", 75, 12);
    let ledger = gateway
        .gateway
        .client(crate::support::PROPOSER, countersign::kernel::Channel::Library)
        .unwrap();
    let reversed = ledger.submit(countersign::kernel::Proposal::from_json(fee)).wait().unwrap();
    mock.release();
    assert_eq!([reversed.status, slow.wait().unwrap().status], [Status::Executed; 2]);
    assert_eq!(mock.list_notes(), ["quick", "slow"]);
}

#[test]
fn submit_admits_later_proposals_while_a_system_that_hangs_has_every_permit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let workspace = create_http_workspace(&url, "timeout_seconds = 600");
    workspace.raise_limits();
    let mut command = workspace.build_command(&["submit", "--as", ASSISTANT]);
    let mut child =
        ChildGuard(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    // The first part gives the caller early reads, so the second waits for capacity.
    for indexes in [0..70, 70..200] {
        let expected_count = indexes.end;
        let proposals: Vec<_> = indexes
            .map(|index| build_proposal(TOOL, build_note(&format!("case-{index}"), "x")))
            .collect();
        child.0.stdin.as_mut().unwrap().write_all(to_json_lines(&proposals).as_bytes()).unwrap();
        wait_until("every proposal to be stored", || {
            (workspace.query_number("SELECT count(*) FROM requests") == expected_count)
                .then_some(())
        });
    }
}

#[test]
fn https_trusts_only_the_configured_certificates() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring is the provider that the product uses")]
    let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut tls = rustls::StreamOwned::new(
                rustls::ServerConnection::new(config.clone()).unwrap(),
                stream,
            );
            drop(tls.read(&mut [0; 4096]).and_then(|_| tls.write_all(b"HTTP/1.1 204 X\r\n\r\n")));
        }
    });
    create_http_workspace(&url, "")
        .run(&["check", "--connect"], "")
        .assert_failure(1, "certificate");
    let workspace = create_http_workspace(&url, "ca_file = 'ca.pem'");
    workspace.write_file("ca.pem", made.cert.pem());
    workspace.run_successfully(&["check", "--connect"]);
}

#[test]
fn the_log_says_why_a_call_went_wrong_once_and_with_no_content() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    let gateway = GatewayFixture::new(&workspace);
    mock.state().raw_reply = Some("HTTP/1.1 302 X\r\ncontent-length: 7\r\n\r\nprivate".into());
    let lost = gateway.propose(TOOL, build_note("case-private", "private"));
    (0..3).for_each(|_| drop(gateway.person.settle(lost.request_id, None).wait().unwrap()));
    workspace.replace_in_file(NOTE, "\"/cases/{caseId}\"", "'/moved/{caseId}'");
    assert_eq!(gateway.propose(TOOL, build_note("case-2", "private")).status, Status::Deferred);
    assert_eq!(
        wait_for_logged_cause(&workspace, "405"),
        [
            "call: the server answered 302 Found, and redirects are not followed",
            "settle: the server answered 404 Not Found, but without a fence the write may still be applied",
            "facts: the server answered 405 Method Not Allowed",
        ]
    );
    let (log, execution) =
        (workspace.read_file("connectors.log"), &mock.state().requests[2].headers);
    assert!(log.contains(&execution["idempotency-key"]) && !log.contains("private"), "{log}");
}

#[test]
fn a_conflict_on_an_unchanged_resource_fails_with_the_reply_and_needs_no_new_review() {
    let mock = MockServer::start();
    let workspace = create_http_workspace(&mock.url, "");
    let gateway = GatewayFixture::new(&workspace);
    mock.state().raw_reply = Some("HTTP/1.1 409 X\r\ncontent-length: 7\r\n\r\nLocked.".into());
    let outcome = gateway.propose_and_acknowledge(TOOL, build_note("case-509", "x"));
    assert_eq!(
        (outcome.status, outcome.output()),
        (Status::Failed, Some(&json!({"status": 409, "body": "Locked."})))
    );
    assert!(mock.list_notes().is_empty());
}
