//! Sign-in through OpenID Connect, against a mock provider.

mod accounts;
mod agent_tokens;
mod mock_provider;
mod sessions;
mod verification;

use std::process::Command;

use serde_json::{Value, json};

use self::mock_provider::{CLIENT_ID, MockProvider, merge_objects};
use crate::fixture::{HttpResponse, ServerFixture};
use crate::support::{CommandOutput, TestWorkspace, build_note};

const GROUP_SETTINGS: &str = r#"tenant = "tenant-a"
groups.analysts = { roles = ["analyst"] }
groups.supervisors = { roles = ["supervisor"] }
"#;
const FIRST_PERSON: &str = "first@example.com";

struct SignInFixture {
    provider: MockProvider,
    host: ServerFixture,
}

impl SignInFixture {
    fn new() -> Self {
        Self::with_settings(GROUP_SETTINGS)
    }

    /// `settings` are the keys of `[oidc]` besides `issuer` and `client_id`.
    fn with_settings(settings: &str) -> Self {
        let (provider, workspace) = (MockProvider::start(), TestWorkspace::new());
        provider.lock_state().person = build_claims("first", &["analysts"]);
        let issuer = provider.lock_state().issuer.trim_end_matches('/').to_owned();
        let table =
            format!("\n[oidc]\nissuer = \"{issuer}\"\nclient_id = \"{CLIENT_ID}\"\n{settings}");
        workspace.write_file("countersign.toml", workspace.read_file("countersign.toml") + &table);
        Self { provider, host: ServerFixture::with_workspace(workspace, &[]) }
    }

    /// Signs an ID token for `NAME@example.com`, with the claims in `overrides`.
    fn sign_token(&self, name: &str, groups: &[&str], overrides: Value) -> String {
        self.provider
            .lock_state()
            .sign_token(&merge_objects(&build_claims(name, groups), &overrides))
    }

    fn sign_analyst_token(&self, name: &str) -> String {
        self.sign_token(name, &["analysts"], json!({}))
    }

    fn get(&self, token: &str, path: &str) -> HttpResponse {
        send_request(&self.host, token, &format!("GET {path}"), "")
    }

    fn post(&self, token: &str, path: &str, body: &Value) -> HttpResponse {
        send_request(&self.host, token, &format!("POST {path}"), &body.to_string())
    }

    #[track_caller]
    fn assert_refused(&self, token: &str, expected_detail: &str) {
        let response = self.get(token, "/me");
        let detail = response.assert_problem(401)["detail"].as_str().unwrap();
        assert!(detail.contains(expected_detail), "{detail}");
    }

    /// Proposes a note that needs the role `analyst` and an acknowledgment, and returns the result.
    fn propose_note(&self, token: &str, key: &str) -> Value {
        self.post(token, "/proposals", &build_note(key, "case-509", key)).body
    }

    #[track_caller]
    fn create_agent_token(&self, token: &str, agent: &str) -> String {
        let response = self.post(token, "/me/tokens", &json!({"agent": agent}));
        assert_eq!(response.status, 200, "{response:?}");
        response.body["token"].as_str().unwrap().into()
    }

    /// Builds a command for `--server`, whose session is kept in the scratch directory.
    fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.host.workspace.build_command(arguments);
        command.args(["--server", &self.host.server.url]);
        command.env("XDG_STATE_HOME", self.host.workspace.scratch_directory());
        command
    }

    fn run(&self, arguments: &[&str], input: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(arguments), input)
    }

    #[track_caller]
    fn run_successfully(&self, arguments: &[&str]) -> CommandOutput {
        let output = self.run(arguments, "");
        assert_eq!(output.exit_code, 0, "{output:?}");
        output
    }
}

fn build_claims(name: &str, groups: &[&str]) -> Value {
    json!({
        "sub": format!("sub-{name}"), "email": format!("{name}@example.com"),
        "email_verified": true, "groups": groups,
    })
}

fn send_request(host: &ServerFixture, token: &str, line: &str, body: &str) -> HttpResponse {
    host.send_request("", line, &[&format!("Authorization: Bearer {token}")], body).read_response()
}
