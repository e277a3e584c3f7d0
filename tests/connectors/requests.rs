//! `form`, `{$person}`, several facts requests, and settle requests without an execution id.

use countersign::gateway::Client;
use countersign::kernel::{Channel, Proposal, Status};
use serde_json::json;

use crate::gateway::{GatewayFixture, wait_for_logged_cause};
use crate::mock::{MockServer, build_response};
use crate::short_files::{FILE, assert_load_errors, create_note_workspace};
use crate::support::{ANALYST, MANAGER};

const PERMIT: &str = "permit (principal, action, resource);";
const ARGUMENTS: &str = "[arguments]
resource = 'id'
text = 'text'
schema.properties = { id.type = 'string', text.type = 'string' }";

#[test]
fn a_form_has_nested_fields_in_bracket_notation_and_omits_absent_ones() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(
        &mock,
        "[arguments.schema]
required = ['text', 'items']
properties = { text.type = 'string', order.type = 'string', items = { type = 'array', items = { type = 'object', additionalProperties = true } } }
[http.call]
method = 'POST'
path = '/charges'
form = { text = '{text}', items = '{items}', metadata.ids.order = '{order}', expand = ['{order}'], capture = true }",
    );
    workspace.write_file("policy/note.cedar", PERMIT);
    let connector = workspace.read_file("connectors/mock.toml");
    workspace.write_file(
        "connectors/mock.toml",
        connector + "headers.Content-Type = 'application/json'",
    );
    let gateway = GatewayFixture::new(&workspace);
    let send = |arguments| {
        mock.script_reply("POST", true, build_response(200, &[], ""));
        assert_eq!(gateway.propose("note", arguments).status, Status::Executed);
        let request = mock.state().requests.pop().unwrap();
        assert_eq!(request.headers["content-type"], "application/x-www-form-urlencoded");
        request.text.replace("%5B", "[").replace("%5D", "]")
    };
    assert_eq!(
        send(json!({"text": "a&b=é", "items": [{"price": "p", "quantity": 2}]})),
        "text=a%26b%3D%C3%A9&items[0][price]=p&items[0][quantity]=2&capture=true"
    );
    assert_eq!(
        send(json!({"text": "", "items": [], "order": "7"})),
        "text=&items=&metadata[ids][order]=7&expand[0]=7&capture=true"
    );
    let injected = gateway.propose("note", json!({"text": "", "items": [{"a][b": 1}]}));
    assert_eq!(injected.reason_code, "ARGUMENT_NOT_SENDABLE");
    assert_load_errors(
        &workspace,
        &[
            ("form =", "body = 1\nform =", "replaces `body`"),
            ("form =", "form = '{text}' #", "must be a table"),
            (
                "form =",
                "headers.content-type = 'application/json'\nform =",
                "sets the Content-Type",
            ),
            ("'{items}'", "'{item}'", "did you mean `items`?"),
        ],
    );
}

#[test]
fn the_person_placeholder_is_the_person_for_whom_a_request_was_made() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(
        &mock,
        &format!(
            "{ARGUMENTS}
[http]
facts.path = '/cases/{{$person}}'
call = {{ method = 'POST', path = '/cases/{{id}}/notes', body.text = '{{text}} by {{$person}}' }}"
        ),
    );
    let gateway = GatewayFixture::new(&workspace);
    let pending = gateway.propose("note", json!({"id": "c", "text": "stored"}));
    // Another gateway restores the request from the store.
    let other = GatewayFixture::new(&workspace);
    other.acknowledge(&other.open(&pending));
    let pending = gateway.propose("note", json!({"id": "c", "text": "draft"}));
    let edited = gateway.person.edit(pending.request_id, "edited".into()).wait().unwrap();
    gateway.acknowledge(&gateway.open(&edited));
    workspace.write_file("policy/note.cedar", PERMIT);
    let manager = gateway.gateway.client(MANAGER, Channel::Library).unwrap();
    manager.submit(Proposal::new("note", json!({"id": "c", "text": "own"}))).wait().unwrap();
    let expected = [("stored", ANALYST), ("edited", ANALYST), ("own", MANAGER)];
    assert_eq!(mock.list_notes(), expected.map(|(text, person)| format!("{text} by {person}")));
    assert_eq!(mock.state().requests[0].target, format!("/cases/{ANALYST}"));
}

#[test]
fn later_facts_requests_add_facts_and_context() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(
        &mock,
        &format!(
            "facts = {{ state.type = 'string', flagged.type = 'boolean' }}
{ARGUMENTS}
[http]
checks_versions = true
call = {{ method = 'POST', path = '/cases/{{id}}/notes', headers.If-Match = '{{$version}}', body.text = 'x' }}
[[http.facts]]
path = '/cases/{{id}}'
reply = {{ version = 'ETag', facts.state = '/state' }}
[[http.facts]]
path = '/cases/{{text}}'
reply = {{ facts.flagged = '/requiresAcknowledgment', show.Tenant = '/tenant' }}
[[http.facts]]
path = '/broken'
reply.show.Other = '/other'"
        ),
    );
    let rules = r#"
        @outcome("Denied") @reason("ABSENT") @says("It is absent.")
        forbid (principal, action, resource) unless { resource.facts has flagged && resource.facts has state };
        @outcome("AcknowledgmentRequired") @reason("FLAGGED") @says("It is flagged.")
        forbid (principal, action == Action::"propose", resource)
        when { resource.facts has flagged && resource.facts.flagged && !context.acknowledged };"#;
    workspace.write_file("policy/note.cedar", format!("{PERMIT}{rules}"));
    let gateway = GatewayFixture::new(&workspace);
    let propose = |id, other| gateway.propose("note", json!({"id": id, "text": other}));
    assert_eq!(propose("a", "case-1").status, Status::Executed);
    assert_eq!(propose("b", "case-404").status, Status::Denied);
    assert_eq!(propose("case-404", "case-1").status, Status::Denied);
    assert!(mock.state().requests.iter().all(|request| request.target != "/broken"));
    let opened = gateway.open(&propose("c", "case-509"));
    let detail = serde_json::to_string(&opened).unwrap();
    assert!(detail.contains(r#"{"label":"Tenant","text":"tenant-a"}"#), "{detail}");
    assert_eq!(gateway.acknowledge(&opened).outcome.status, Status::Executed);
    assert_eq!(mock.list_notes().len(), 2);

    let report = workspace.run_successfully(&["check"]).stdout;
    assert!(
        report.lines().any(|line| line.starts_with("note") && line.contains("no version check"))
    );
    assert_load_errors(
        &workspace,
        &[
            ("show.Tenant", "version", "only in its first request"),
            ("show.Tenant", "facts.state", "in two requests"),
            ("path = '/broken'", "method = 'PUT'\npath = '/'", "would run unreviewed"),
            ("path = '/broken'", "pth = '/'", "line 19: unknown field `pth`"),
        ],
    );
    workspace.replace_in_file(FILE, "/cases/{text}", "/moved/{text}");
    assert_eq!(propose("d", "case-1").status, Status::Deferred);
    wait_for_logged_cause(&workspace, "request 2 of `http.facts`: the server answered 405");
}

#[test]
fn a_settle_request_can_find_a_write_by_its_arguments() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(
        &mock,
        &format!(
            "{ARGUMENTS}
[http]
facts.path = '/cases/{{id}}'
call = {{ method = 'POST', path = '/cases/{{id}}/notes' }}
[http.settle]
path = '/cases/{{id}}'
reply.equals.'/title' = '{{text}}'"
        ),
    );
    workspace.write_file("policy/note.cedar", PERMIT);
    let gateway = GatewayFixture::new(&workspace);
    let lose_and_settle = |id: &str, text: &str| {
        mock.script_reply("POST", true, build_response(502, &[], ""));
        let lost = gateway.propose("note", json!({"id": id, "text": text}));
        gateway.person.settle(lost.request_id, None).wait().unwrap()
    };
    let found = lose_and_settle("a", "Replacement order");
    assert_eq!(found.status, Status::Executed);
    assert!(found.output().unwrap()["note"].as_str().unwrap().contains("not name the execution"));
    assert_eq!(lose_and_settle("b", "Another title").status, Status::Unknown);

    let equals = "reply.equals.'/title' = '{text}'";
    assert_load_errors(
        &workspace,
        &[
            (equals, "", "could also succeed before the write"),
            (&format!("{{id}}'\n{equals}"), "all'", "is the same for every write"),
            ("= '{text}'", "= '{$execution}'", "which the call does not send"),
            (equals, "method = 'PUT'", "would run unreviewed"),
            (&format!("'\n{equals}"), "/notes'\nmethod = 'POST'", "would send the write twice"),
            (&format!("{{id}}'\n{equals}"), "{$person}'", "is the same for every write"),
            (equals, "reply.written = [500]", "takes only 2xx, 404 and 410"),
            ("[http]", "[http]\nfences = true", "that sends {$execution}"),
        ],
    );
    workspace.replace_in_file(FILE, equals, "reply.written = [404]");
    assert_eq!(lose_and_settle("case-404", "x").status, Status::Executed);
    assert_eq!(lose_and_settle("c", "x").status, Status::Unknown);
    assert_eq!(mock.list_notes().len(), 4);
}
