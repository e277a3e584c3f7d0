//! Several hosts on one PostgreSQL database. These tests need `COUNTERSIGN_TEST_POSTGRES`.

mod moving;
mod publication;
mod sharing;

use serde_json::Value;

use crate::fixture::{ServerFixture, get_request_id};
use crate::mock_tickets::{TicketSystem, create_comment};
use crate::support::files::copy_tree;
use crate::support::postgres::{TestDatabase, run_sql};
use crate::support::{ASSISTANT, TestWorkspace};

fn create_database() -> TestDatabase {
    TestDatabase::create().expect("COUNTERSIGN_TEST_POSTGRES is not set")
}

fn move_store(workspace: &mut TestWorkspace) {
    let database = create_database();
    workspace.run_successfully(&["store", "migrate", "--to", &database.url]);
    workspace.database = Some(database.into());
}

/// Makes a workspace on a shared store, whose `ticket.comment` needs a person unless `is_allowed`.
fn create_shared_workspace(is_allowed: bool) -> (TicketSystem, TestWorkspace) {
    let (system, mut workspace) = TicketSystem::start(is_allowed);
    move_store(&mut workspace);
    (system, workspace)
}

fn copy_workspace(workspace: &TestWorkspace) -> TestWorkspace {
    let mut copy = TestWorkspace::empty();
    copy_tree(&workspace.directory(), &copy.directory());
    copy.database.clone_from(&workspace.database);
    copy
}

fn start_hosts<const N: usize>(workspace: &TestWorkspace) -> [ServerFixture; N] {
    std::array::from_fn(|_| ServerFixture::start(copy_workspace(workspace), &[]))
}

/// Writes a file without publishing it.
fn write_unpublished(workspace: &TestWorkspace, file: &str, text: &str) {
    std::fs::write(workspace.directory().join(file), text).unwrap();
}

#[track_caller]
fn query_store(workspace: &TestWorkspace, sql: &str) -> Vec<String> {
    run_sql(&workspace.database.as_ref().unwrap().url, sql).unwrap()
}

/// Proposes a comment as the agent, and returns the result.
fn propose(host: &ServerFixture, text: &str) -> Value {
    host.post(ASSISTANT, "/proposals", &create_comment(text)).body
}

#[track_caller]
fn create_pending(host: &ServerFixture, text: &str) -> String {
    let result = propose(host, text);
    assert_eq!(result["status"], "pending", "{result}");
    get_request_id(&result)
}

/// Returns the HTTP status of a request with the bearer token `token`.
fn check_token(host: &ServerFixture, token: &str) -> u16 {
    let header = format!("Authorization: Bearer {}", token.trim());
    host.send_request("", "GET /reviews", &[&header], "").read_response().status
}
