//! The status of each kind of HTTP reply, checked against the effects on the server.

use std::io::Write;

use countersign::gateway::Client;
use countersign::kernel::{Outcome, Status};
use serde_json::{Value, json};

use crate::bindings::{NOTE, build_http_binding, build_note};
use crate::gateway::{GatewayFixture, build_proposal, wait_for_logged_cause};
use crate::http::create_http_workspace;
use crate::mock::{MockServer, RecordedRequest, build_response};
use crate::support::{ASSISTANT, TestWorkspace};

const JSON: &str = "content-type: application/json";
const HTML: &str = "content-type: text/html; charset=utf-8";
const FORM: &str = "application/x-www-form-urlencoded";

struct HttpFixture {
    server: MockServer,
    workspace: TestWorkspace,
    gateway: GatewayFixture,
}

impl HttpFixture {
    /// `edits` are replacements in the operation's file.
    fn new(settings: &str, edits: &[(&str, &str)]) -> Self {
        let server = MockServer::start();
        let workspace = create_http_workspace(&server.url, settings);
        edits.iter().for_each(|(old, new)| workspace.replace_in_file(NOTE, old, new));
        workspace.run_successfully(&["check"]);
        Self { gateway: GatewayFixture::new(&workspace), server, workspace }
    }

    /// Writes to a new resource, so that an earlier unknown outcome does not defer it.
    fn add_note(&self, text: &str) -> Outcome {
        self.gateway
            .propose("case.add-note", build_note(&format!("case-x{}", fastrand::u64(..)), text))
    }

    fn list_requests(&self, method: &str) -> Vec<RecordedRequest> {
        let requests = &self.server.state().requests;
        requests.iter().filter(|request| request.method == method).cloned().collect()
    }

    /// Asserts the outcome of a write that gets `reply`, and that it is sent only once.
    #[track_caller]
    fn assert_reply(&self, reply: Vec<u8>, expected: Status) -> Outcome {
        let count_effects = || (self.list_requests("POST").len(), self.server.list_notes().len());
        let (post_count, effect_count) = count_effects();
        let (is_applied, text) = (expected != Status::Failed, reply.escape_ascii().to_string());
        self.server.script_reply("POST", is_applied, reply);
        let outcome = self.add_note("x");
        assert_eq!(
            (outcome.status, count_effects()),
            (expected, (post_count + 1, effect_count + usize::from(is_applied))),
            "{text}"
        );
        outcome
    }
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_number_fact_reaches_policy_with_the_digits_of_the_reply() {
    let edits = [
        ("reply.facts = { ", "reply.facts = { balance = \"/balance\", "),
        ("[facts]\n", "[facts]\nbalance.type = \"number\"\n"),
    ];
    let fixture = HttpFixture::new("", &edits);
    let policy = r#"permit (principal, action, resource)
        when { resource.facts has balance && resource.facts.balance.greaterThanOrEqual(decimal("1.0")) };"#;
    fixture.workspace.write_file("policy/case.add-note.cedar", policy);
    for (literal, expected) in [
        ("1.00", "CASE_NOTE_ALLOWED"),
        ("1.000000000000000000", "CASE_NOTE_ALLOWED"),
        ("922337203685477.5807", "CASE_NOTE_ALLOWED"),
        ("0.9999", "CASE_OPERATION_NOT_PERMITTED"),
        ("0.999999999999999999", "FACT_NOT_EXACT"),
        ("1000000000000000001e-18", "FACT_NOT_EXACT"),
    ] {
        let body = format!(r#"{{"version": 1, "title": "1e5", "balance": {literal}}}"#);
        fixture.server.script_reply(
            "GET",
            false,
            build_response(200, &[JSON, "etag: \"1\""], body),
        );
        let proposal = build_proposal("case.add-note", build_note("case-1", "x")).to_string();
        let output = fixture.workspace.run(&["dry-run", "--as", ASSISTANT, "--json"], proposal);
        assert_eq!(output.parse_json()["reason"], expected, "{literal}");
    }
}

#[test]
fn each_status_code_claims_only_what_it_proves() {
    let fixture = HttpFixture::new("", &[]);
    let table: [(Status, &[u16]); 4] = [
        (Status::Executed, &[200, 201, 202, 204, 207, 299, 303]),
        (Status::Failed, &[307, 308, 400, 402, 407, 409, 417, 423, 429, 451, 471, 501, 505, 511]),
        (Status::Errored, &[406, 424, 500, 507]),
        (Status::Unknown, &[301, 302, 304, 499, 502, 503, 504, 524]),
    ];
    for (expected, codes) in table {
        for code in codes {
            fixture.assert_reply(build_response(*code, &["location: /notes/1"], ""), expected);
        }
    }
    fixture.assert_reply(build_response(503, &["retry-after: 0"], ""), Status::Unknown);
    for (header, expected) in [
        ("location: /user/login", Status::Unknown),
        ("location: /idp?client_id=7", Status::Unknown),
        ("location: /issues/7-fix-login-form", Status::Executed),
    ] {
        fixture.assert_reply(build_response(303, &[header], ""), expected);
    }
    let page = "<h1>Saved</h1><a href=/login>Sign in</a>";
    fixture.assert_reply(build_response(200, &["content-type: text/html"], page), Status::Executed);
    assert!(fixture.list_requests("GET").iter().all(|request| request.target != "/notes/1"));
}

#[test]
fn an_operation_overrides_what_a_status_code_proves() {
    let edit = ("body = ", "reply = { refused = [503], unknown = [408, 500] }\nbody = ");
    let fixture = HttpFixture::new("", &[edit]);
    for (code, expected) in [
        (503, Status::Failed),
        (400, Status::Errored),
        (408, Status::Unknown),
        (500, Status::Unknown),
    ] {
        fixture.assert_reply(build_response(code, &[], ""), expected);
    }
}

#[test]
fn a_server_error_is_executed_if_the_settle_request_finds_the_write() {
    let fixture = HttpFixture::new("", &[]);
    fixture.server.script_reply("POST", true, build_response(500, &[], ""));
    fixture.workspace.replace_in_file(NOTE, "method = \"GET\"", "method = \"PUT\"");
    fixture.server.script_reply("PUT", false, build_response(200, &[], ""));
    assert_eq!(
        (fixture.add_note("x").status, fixture.server.list_notes().len()),
        (Status::Executed, 1)
    );
}

#[test]
fn a_successful_reply_is_decoded_whatever_its_encoding() {
    let fixture = HttpFixture::new("max_reply_bytes = 2000", &[]);
    let utf16: Vec<u8> = "\u{feff}[\"é\"]".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gzip = [JSON, "content-encoding: gzip"];
    let replies: [(&[&str], Vec<u8>, Value); 13] = [
        (&[HTML], "ok".into(), json!("ok")),
        (&[HTML], "<p>Saved</p>".into(), json!("<p>Saved</p>")),
        (&gzip, compress_gzip(b"{\"id\":1}"), json!({"id": 1})),
        (&gzip, compress_gzip(&[b' '; 100_000]), Value::Null),
        (&["content-type: application/x-ndjson"], "1\r\n\n[2]\n".into(), json!([1, [2]])),
        (&[JSON], "{}\n{}\n".into(), json!([{}, {}])),
        (
            &[JSON],
            r#"["\ud83d","\ud83d\ude00","\\ud83d"]"#.into(),
            json!(["\u{fffd}", "😀", r"\ud83d"]),
        ),
        (&[JSON], r#"[NaN,"NaN",1e999]"#.into(), json!([null, "NaN", "1e999"])),
        (&[JSON], b"[\"\xff\"]".into(), json!(["\u{fffd}"])),
        (&[JSON], utf16, json!(["é"])),
        (&["content-type: application/json;charset=ISO-8859-1"], "[\"é\"]".into(), json!(["é"])),
        (&["content-type: text/plain; charset=Shift_JIS"], b"\x93\xfa".into(), json!("日")),
        (&[JSON], "{\"cut".into(), json!("{\"cut")),
    ];
    for (headers, body, expected) in replies {
        let outcome = fixture.assert_reply(build_response(200, headers, body), Status::Executed);
        assert_eq!(outcome.output().unwrap()["body"], expected);
    }
    let nested = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let outcome = fixture.assert_reply(build_response(200, &[JSON], nested), Status::Executed);
    assert!(outcome.output().unwrap()["body"].is_array());
    let truncated = build_response(201, &[JSON, "content-length: 99"], "{");
    assert!(
        fixture.assert_reply(truncated, Status::Executed).output().unwrap()["note"].is_string()
    );
    fixture.assert_reply(build_response(200, &[HTML], "<input type=password>"), Status::Unknown);
}

#[test]
fn facts_are_read_from_a_compressed_reply_with_a_lone_surrogate() {
    let fixture = HttpFixture::new("", &[]);
    let case = r#"{"title":"\ud83d","tenant":"tenant-a","state":"Closed","sensitivity":"Standard","requiresAcknowledgment":false}"#;
    let headers = [JSON, "content-encoding: gzip", "etag: \"0\""];
    let reply = build_response(200, &headers, compress_gzip(case.as_bytes()));
    fixture.server.script_reply("GET", false, reply);
    assert_eq!(
        (&*fixture.add_note("x").reason_code, fixture.server.list_notes().len()),
        ("CASE_CLOSED", 0)
    );
    assert_eq!(fixture.list_requests("GET")[0].headers["accept-encoding"], "identity");
}

#[test]
fn an_unprocessed_write_is_sent_again_without_a_second_acknowledgment() {
    let past_date = "retry-after: Sun, 06 Nov 1994 08:49:37 GMT";
    let replies: [(u16, &[&str]); 5] =
        [(408, &[]), (421, &[]), (425, &[]), (429, &["retry-after: 1"]), (403, &[past_date])];
    let fixture = HttpFixture::new("", &[]);
    for (index, (code, headers)) in replies.into_iter().enumerate() {
        fixture.server.script_reply("POST", false, build_response(code, headers, ""));
        let outcome = fixture
            .gateway
            .propose_and_acknowledge("case.add-note", build_note("case-509", &code.to_string()));
        assert_eq!(
            (outcome.status, fixture.server.list_notes().len()),
            (Status::Executed, index + 1)
        );
    }
}

#[test]
fn a_write_is_not_sent_again_to_a_resource_that_has_changed() {
    let fixture = HttpFixture::new("", &[]);
    let opened = fixture
        .gateway
        .open(&fixture.gateway.propose("case.add-note", build_note("case-509", "x")));
    fixture.server.script_reply("POST", false, build_response(429, &["retry-after: 0"], ""));
    fixture.server.state().changes_on_scripted_reply = true;
    assert_ne!(fixture.gateway.acknowledge(&opened).outcome.status, Status::Executed);
    assert_eq!((fixture.list_requests("POST").len(), fixture.server.list_notes().len()), (1, 0));
}

#[test]
fn a_facts_read_honours_retry_after() {
    let fixture = HttpFixture::new("", &[]);
    fixture.server.script_reply("GET", false, build_response(503, &["retry-after: 0"], ""));
    assert_eq!(fixture.add_note("first").status, Status::Executed);

    fixture.server.script_reply("GET", false, build_response(429, &["retry-after: 3600"], ""));
    let deferred = fixture.add_note("second");
    let read_count = fixture.list_requests("GET").len();
    fixture.gateway.sweep();
    let status = fixture.gateway.agent.status(deferred.request_id).wait().unwrap().status;
    assert_eq!((status, fixture.list_requests("GET").len()), (Status::Deferred, read_count));
    assert_eq!(fixture.add_note("third").status, Status::Executed);
    assert_eq!(fixture.server.list_notes(), ["first", "third"]);
}

#[test]
fn a_pooled_connection_that_the_server_closes_loses_no_request() {
    let fixture = HttpFixture::new("", &[]);
    fixture.server.state().closes_reused_connections = true;
    for text in ["a", "b", "c"] {
        assert_eq!(fixture.add_note(text).status, Status::Executed);
    }
    assert_eq!(fixture.server.list_notes(), ["a", "b", "c"]);
}

#[test]
fn a_fenced_write_does_not_use_the_connection_of_its_fact_read() {
    let server = MockServer::start();
    let workspace = create_http_workspace(&server.url, "");
    let operation = workspace.read_file(NOTE);
    workspace
        .write_file(NOTE, operation.replace(&build_http_binding(false), &build_http_binding(true)));
    assert!(workspace.read_file(NOTE).contains("fences = true"));
    server.state().closes_reused_connections = true;
    let outcome =
        GatewayFixture::new(&workspace).propose("case.add-note", build_note("case-1", "x"));
    assert_eq!((outcome.status, server.state().connection_count), (Status::Executed, 2));
}

#[test]
fn a_put_without_a_body_has_a_content_length() {
    let edits = [("\"POST\"", "'PUT'"), ("body = { text = \"{noteText}\" }", "")];
    let fixture = HttpFixture::new("", &edits);
    fixture.server.script_reply("PUT", true, build_response(204, &[], ""));
    assert_eq!(
        (fixture.add_note("x").status, fixture.server.list_notes().len()),
        (Status::Executed, 1)
    );
    assert_eq!(fixture.list_requests("PUT")[0].headers["content-length"], "0");
}

#[test]
fn a_precondition_that_fails_on_a_weak_etag_names_the_cause() {
    let fixture =
        HttpFixture::new("", &[("headers = { ", "headers = { If-Match = '{$version}', ")]);
    fixture.server.state().has_weak_etags = true;
    let outcome = fixture.add_note("x");
    assert_eq!((outcome.status, fixture.server.list_notes().len()), (Status::Failed, 0));
    assert!(outcome.output().unwrap()["note"].as_str().unwrap().contains("weak ETag"));
    wait_for_logged_cause(&fixture.workspace, "weak ETag");
}

#[test]
fn the_new_version_comes_only_from_a_reply_about_the_same_resource() {
    let checked = [
        ("checks_versions = false", "checks_versions = true"),
        ("headers = { ", "headers = { If-Match = '{$version}', "),
    ];
    let created = build_response(201, &["etag: \"note-1\""], "");
    let outcome = HttpFixture::new("", &checked).assert_reply(created, Status::Executed);
    assert_eq!(outcome.effect.unwrap().version, None);

    let fixture = HttpFixture::new(
        "",
        &[("\"POST\"", "'PUT'"), ("path = \"/cases/{caseId}/notes", "path = \"/cases/{caseId}")],
    );
    let table: [(u16, &[&str], Option<&str>); 3] = [
        (200, &["etag: \"7\""], Some("\"7\"")),
        (202, &["etag: \"7\""], None),
        (201, &["etag: \"7\"", "location: /revisions/1"], None),
    ];
    for (code, headers, expected) in table {
        fixture.server.script_reply("PUT", true, build_response(code, headers, ""));
        assert_eq!(fixture.add_note("x").effect.unwrap().version.as_deref(), expected);
    }
    assert_eq!(fixture.server.list_notes().len(), 3);
}

#[test]
fn a_body_is_encoded_as_its_content_type_says() {
    let table_body = "{ text = '{noteText}', meta = { tags = ['a', 2], on = true } }";
    let form =
        "text=a+b%26c%3D%C3%A9&meta%5Btags%5D%5B0%5D=a&meta%5Btags%5D%5B1%5D=2&meta%5Bon%5D=true";
    let table = [
        (Some(FORM), None, table_body, form),
        (None, Some(FORM), table_body, form),
        (Some("application/json"), Some(FORM), table_body, form),
        (None, Some("text/plain"), "'Note: {noteText}'", "Note: a b&c=é"),
        (None, Some("application/x-ndjson"), "[1, '{noteText}']", "1\n\"a b&c=é\"\n"),
        (None, Some("application/merge-patch+json"), "['{noteText}']", "[\"a b&c=é\"]"),
    ];
    for (connector_type, call_type, body, expected) in table {
        let settings =
            connector_type.map_or_default(|name| format!("headers.content-type = '{name}'"));
        let header = call_type.map_or_default(|name| format!("Content-Type = '{name}', "));
        let edits = [
            ("headers = { ", &*format!("headers = {{ {header}")),
            ("{ text = \"{noteText}\" }", body),
        ];
        let fixture = HttpFixture::new(&settings, &edits);
        fixture.server.script_reply("POST", true, build_response(204, &[], ""));
        assert_eq!(fixture.add_note("a b&c=é").status, Status::Executed);
        let [request] = &fixture.list_requests("POST")[..] else { panic!("expected one POST") };
        assert_eq!(request.text, expected);
        assert_eq!(Some(&*request.headers["content-type"]), call_type.or(connector_type));
    }
}

#[test]
fn check_refuses_a_content_type_that_the_body_cannot_honour() {
    let table = [
        ("text/xml", "{ text = '{noteText}' }", "is not a string"),
        ("text/xml", "'<a>{noteText}</a>'", "would not be escaped"),
        ("multipart/form-data", "{ text = '{noteText}' }", "not supported"),
        (FORM, "'text={noteText}'", "a form needs"),
        (FORM, "'{noteText}'", "a form needs"),
        ("application/json; charset=utf-16", "{}", "always UTF-8"),
        ("{noteKind}", "{}", "cannot have a placeholder"),
    ];
    for (content_type, body, expected) in table {
        let workspace = create_http_workspace("http://127.0.0.1:1", "");
        workspace.replace_in_file(
            NOTE,
            "headers = { ",
            &format!("headers = {{ Content-Type = '{content_type}', "),
        );
        workspace.replace_in_file(NOTE, "{ text = \"{noteText}\" }", body);
        workspace.run(&["check"], "").assert_failure(1, expected);
    }
    let workspace =
        create_http_workspace("http://127.0.0.1:1", "headers.Content-Type = 'text/xml'");
    workspace.run(&["check"], "").assert_failure(1, "its connector's Content-Type");
}

#[test]
fn a_long_retry_after_defers_the_write() {
    let fixture = HttpFixture::new("", &[]);
    fixture.server.script_reply("POST", false, build_response(429, &["retry-after: 3600"], ""));
    let request_id = fixture.add_note("x").request_id;
    fixture.gateway.sweep();
    let status = fixture.gateway.agent.status(request_id).wait().unwrap().status;
    assert_eq!(status, Status::Deferred);
    assert_eq!((fixture.list_requests("POST").len(), fixture.server.list_notes().len()), (1, 0));
}
