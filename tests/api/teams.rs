//! Teams and cover over HTTP and on the command line.

use serde_json::json;

use crate::events::EventStream;
use crate::fixture::{ServerFixture, get_request_id};
use crate::support::{ANALYST, MANAGER, SUPERVISOR, TestWorkspace, build_note};

pub const TEAM_AGENT: &str = "team-agent";

pub fn add_team(workspace: &TestWorkspace, members: &[&str]) {
    let team = format!(
        "[teams.support]\ntenant = 'tenant-a'\nroles = ['analyst']\nmembers = {members:?}\n\
         [agents.{TEAM_AGENT}]\nacts_for = 'team:support'\n"
    );
    workspace.write_file("principals.toml", workspace.read_file("principals.toml") + &team);
}

#[test]
fn an_event_stream_follows_changes_of_membership_and_cover() {
    let workspace = TestWorkspace::new();
    add_team(&workspace, &[]);
    let server = ServerFixture::with_workspace(workspace, &[]);
    let mut stream = EventStream::open(&server, MANAGER, "");
    let (workspace, header) = (&server.workspace, format!("[people.{ANALYST}]"));
    workspace.replace_in_file(
        "principals.toml",
        "members = []",
        &format!("members = ['{MANAGER}']"),
    );
    let cover = format!("{header}\ncovered_by = [{{ person = '{MANAGER}', until = 2999-01-01 }}]");
    workspace.replace_in_file("principals.toml", &header, &cover);
    let ids = [TEAM_AGENT, ANALYST].map(|caller| {
        let result = server.post(caller, "/proposals", &build_note(caller, "case-509", "Hello."));
        let event = stream.read_event();
        assert_eq!(
            [&event["requestId"], &event["answerable"]],
            [&result.body["requestId"], &json!(true)]
        );
        get_request_id(&event)
    });
    assert_eq!(server.list_reviews(MANAGER), ids);
    server.post_review_action(TEAM_AGENT, &ids[0], "open", &json!({})).assert_problem(403);
    server.approve(MANAGER, &ids[0]);
    let trace = workspace.run_successfully(&["audit", "trace", &ids[0]]).parse_json_lines();
    let answer = trace.iter().find(|receipt| receipt["event"] == "answered").unwrap();
    assert_eq!([&answer["reviewer"], &answer["onBehalfOf"]], [MANAGER, "team:support"]);
}

#[test]
fn commands_accept_a_teams_agent_and_refuse_the_team() {
    let workspace = TestWorkspace::new();
    add_team(&workspace, &[SUPERVISOR, "analyst-42", "misspelt", TEAM_AGENT]);
    let report = workspace.run_successfully(&["check"]);
    for cause in ["in another tenant", "no such person", "it is an agent"] {
        assert_eq!((report.stdout.clone() + &report.stderr).matches(cause).count(), 1, "{cause}");
    }
    let proposal = build_note("key", "case-204", "Hello.").to_string();
    let dry_run = workspace.run(&["dry-run", "--as", TEAM_AGENT], &proposal);
    assert!(dry_run.stdout.contains("Allowed"), "{}", dry_run.stdout);
    workspace
        .run(&["token", "create", "team:support"], "")
        .assert_failure(2, "A team has no token");
    workspace.run(&["submit", "--as", "team:support"], &proposal).assert_failure(2, "is a team");
    workspace.replace_in_file("principals.toml", "[teams.support]", "[teams.suport]");
    let report = workspace.run(&["check"], "");
    assert!((report.stdout + &report.stderr).contains("`team:suport`"));
}

#[test]
fn check_warns_of_a_team_without_members_and_of_expired_cover() {
    let workspace = TestWorkspace::new();
    add_team(&workspace, &[]);
    let header = format!("[people.{ANALYST}]");
    let cover = format!("{header}\ncovered_by = [{{ person = '{MANAGER}', until = 2020-01-01 }}]");
    workspace.replace_in_file("principals.toml", &header, &cover);
    let count_warnings = || {
        let report = workspace.run_successfully(&["check"]);
        let text = report.stdout + &report.stderr;
        ["the team support has no members", "has no effect: `until` has passed"]
            .map(|warning| text.matches(warning).count())
    };
    assert_eq!(count_warnings(), [1, 1]);
    workspace.replace_in_file("principals.toml", "2020-01-01", "2999-01-01");
    workspace.replace_in_file(
        "principals.toml",
        "members = []",
        &format!("members = ['{MANAGER}']"),
    );
    assert_eq!(count_warnings(), [0, 0]);
}
