//! `[oauth]`: client credentials for HTTP and remote MCP connectors.

use std::time::Duration;

use countersign::kernel::{Outcome, Status};
use serde_json::json;

use crate::bindings::{NOTE, build_note};
use crate::gateway::{GatewayFixture, wait_for_logged_cause};
use crate::http::create_http_workspace;
use crate::mock::{Fault, MockServer, RecordedRequest, build_response};
use crate::support::{TestWorkspace, wait_until};

const CONNECTOR: &str = "connectors/mock.toml";
const SECRET: &str = "client:secret+42";
/// `the gateway` and `SECRET`, each form-encoded, in Base64.
const BASIC_LOGIN: &str = "dGhlK2dhdGV3YXk6Y2xpZW50JTNBc2VjcmV0JTJCNDI=";

struct OAuthFixture {
    mock: MockServer,
    workspace: TestWorkspace,
    gateway: GatewayFixture,
    tool: &'static str,
}

impl OAuthFixture {
    /// `extra_keys` are added to `[oauth]`.
    fn new(is_mcp: bool, extra_keys: &str) -> Self {
        let mock = MockServer::start();
        mock.state().oauth.is_required = true;
        let oauth = format!(
            "[headers]\nX-Team = 'blue'\n[oauth]\ntoken_url = '{}/token'\nclient_id = 'the gateway'\n\
             client_secret.file = 'secret'\nscopes = ['read', 'write']\n{extra_keys}",
            mock.url
        );
        let workspace = create_http_workspace(&mock.url, &oauth);
        workspace.write_file("secret", SECRET);
        if is_mcp {
            let settings = format!("kind = 'mcp'\nurl = '{}/mcp'\n{oauth}", mock.url);
            workspace.write_file("connectors/remote.toml", settings);
            workspace.run_successfully(&["operations", "import", "--mcp", "--name", "remote"]);
            workspace.write_file("policy/add_note.cedar", "permit (principal, action, resource);");
            mock.state().requests.clear();
        }
        let (gateway, tool) =
            (GatewayFixture::new(&workspace), if is_mcp { "add_note" } else { "case.add-note" });
        Self { mock, workspace, gateway, tool }
    }

    fn add_note(&self, text: &str) -> Outcome {
        self.gateway.propose(self.tool, build_note("case-1", text))
    }

    fn list_token_requests(&self) -> Vec<RecordedRequest> {
        let requests = self.mock.state().requests.clone();
        requests.into_iter().filter(|request| request.target == "/token").collect()
    }

    fn count_requests(&self, text: &str) -> usize {
        self.mock.state().requests.iter().filter(|request| request.text.contains(text)).count()
    }
}

#[test]
fn concurrent_calls_share_one_token_request() {
    let fixture = OAuthFixture::new(false, "parameters.audience = 'cases'");
    fixture.mock.state().oauth.delay = Duration::from_millis(300);
    let submit =
        |index| fixture.gateway.submit(fixture.tool, build_note(&format!("case-{index}"), "x"));
    for pending in (0..8).map(submit).collect::<Vec<_>>() {
        assert_eq!(pending.wait().unwrap().status, Status::Executed);
    }
    let [request] = fixture.list_token_requests().try_into().unwrap();
    assert_eq!(request.text, "grant_type=client_credentials&scope=read+write&audience=cases");
    assert_eq!(request.headers["authorization"], format!("Basic {BASIC_LOGIN}"));
    assert!(!request.headers.contains_key("x-team"));
}

#[test]
fn a_token_is_renewed_before_it_expires_and_is_kept_if_the_renewal_fails() {
    let fixture = OAuthFixture::new(false, "");
    fixture.workspace.raise_limits();
    // Its renewal is due after half of its lifetime. The mock server never expires it.
    fixture.mock.state().oauth.expires_in = "10".into();
    fixture.add_note("first");
    fixture.mock.state().oauth.refuses_client = true;
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(fixture.add_note("second").status, Status::Executed);
    assert!(fixture.list_token_requests().len() > 1);
    fixture.mock.state().oauth.refuses_client = false;
    wait_until("a second token", || {
        fixture.add_note(&fastrand::u64(..).to_string());
        (fixture.mock.state().oauth.issued_count == 2).then_some(())
    });
}

#[test]
fn a_refused_token_is_replaced_and_each_write_is_applied_once() {
    for is_mcp in [false, true] {
        let fixture = OAuthFixture::new(is_mcp, "");
        assert_eq!(fixture.add_note("first").status, Status::Executed);
        // A read finds that the token was revoked.
        fixture.mock.state().oauth.valid_tokens.clear();
        assert_eq!(fixture.add_note("second").status, Status::Executed);
        // The write itself does.
        fixture.mock.state().oauth.revoking_write_count = 1;
        assert_eq!(fixture.add_note("third").status, Status::Executed);
        assert_eq!(fixture.mock.list_notes(), ["first", "second", "third"]);
        assert_eq!(["second", "third"].map(|text| fixture.count_requests(text)), [1, 2]);
        assert_eq!(fixture.list_token_requests().len(), 3);
        assert_eq!(fixture.count_requests(r#""initialize""#), usize::from(is_mcp));

        fixture.mock.state().oauth.revoking_write_count = usize::MAX;
        let refused = fixture.add_note("fourth");
        assert_eq!((refused.status, fixture.count_requests("fourth")), (Status::Failed, 3));
        let output = refused.output().unwrap().to_string();
        assert!(output.contains("Bearer [redacted]"), "{output}");
    }
}

#[test]
fn a_write_is_not_sent_again_unless_the_reply_proves_that_it_was_not_applied() {
    let fixture = OAuthFixture::new(false, "");
    fixture.workspace.replace_in_file(NOTE, "body = ", "reply.unknown = [401]\nbody = ");
    fixture.mock.state().oauth.revoking_write_count = 1;
    assert_eq!(fixture.add_note("doubted").status, Status::Unknown);
    assert_eq!(fixture.count_requests("doubted"), 1);

    let fixture = OAuthFixture::new(true, "");
    fixture.mock.inject_fault(Fault::LostReply);
    assert_eq!(fixture.add_note("dropped").status, Status::Unknown);
    assert_eq!(fixture.count_requests("dropped"), 1);
}

#[test]
fn the_secret_and_replaced_tokens_are_redacted() {
    let fixture = OAuthFixture::new(false, "");
    fixture.add_note("first");
    fixture.mock.state().oauth.valid_tokens.clear();
    fixture.add_note("second");
    let echoed = json!([SECRET, BASIC_LOGIN, "access-token-0001", "access-token-0002"]);
    fixture.mock.script_reply("POST", true, build_response(201, &[], echoed.to_string()));
    assert_eq!(fixture.add_note("third").output().unwrap()["body"], json!(vec!["[redacted]"; 4]));
}

#[test]
fn a_refused_client_defers_the_request_and_logs_no_secret() {
    let fixture = OAuthFixture::new(false, "client_authentication = 'post'");
    fixture.mock.state().oauth.refuses_client = true;
    assert_eq!(fixture.add_note("waiting").status, Status::Deferred);
    let causes = wait_for_logged_cause(&fixture.workspace, "invalid_client");
    let expected = "`oauth.token_url` gave no token: the server answered 401 Unauthorized with the error invalid_client";
    assert_eq!(causes, [format!("facts: {expected}")]);
    fixture.workspace.run(&["check", "--connect"], "").assert_failure(1, expected);
    let request = fixture.list_token_requests().remove(0);
    assert!(request.text.ends_with("&client_id=the+gateway&client_secret=client%3Asecret%2B42"));
    assert!(!request.headers.contains_key("authorization"));
    assert!(fixture.mock.state().requests.iter().all(|request| request.target == "/token"));

    fixture.mock.state().oauth.refuses_client = false;
    wait_until("the deferred write", || {
        fixture.gateway.sweep();
        (fixture.mock.list_notes() == ["waiting"]).then_some(())
    });
}

#[test]
fn an_invalid_oauth_table_does_not_load() {
    let OAuthFixture { workspace, .. } = &OAuthFixture::new(false, "");
    let valid = workspace.read_file(CONNECTOR);
    for (old, new, expected) in [
        ("client_secret.file = 'secret'", "client_secret = 'hunter2'", "holds a credential"),
        ("X-Team = 'blue'", "authorization.env = 'TOKEN'", "is set by `[oauth]`"),
        ("token_url = 'http://", "token_url = 'http://me:hunter2@", "`oauth.token_url` has a name"),
        ("token_url = 'http:", "token_url = 'ftp:", "`oauth.token_url` is not a URL"),
        ("scopes", "parameters.scope = 'all'\nscopes", "is set by the gateway"),
        ("scopes", "scope", "did you mean `scopes`?"),
    ] {
        workspace.write_file(CONNECTOR, valid.replace(old, new));
        let output = workspace.run(&["check"], "");
        output.assert_failure(1, expected);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}
