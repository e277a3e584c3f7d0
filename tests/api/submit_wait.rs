//! `submit --wait`. Each test runs locally and with `--server`.

use serde_json::{Value, json};

use crate::caller_execution::create_email_workspace;
use crate::fixture::ServerFixture;
use crate::remote::run_remote_command;
use crate::support::{
    ANALYST, ASSISTANT, TestWorkspace, build_email, build_note, to_json_lines, wait_until,
};

/// Runs `submit --wait` on `proposals`, while `review` gets the id of the first pending request.
/// Asserts the exit code, and the status of each result after any edit.
fn assert_wait(
    seconds: &str,
    proposals: &[Value],
    review: impl Fn(&ServerFixture, &str),
    (expected_code, expected_statuses): (i32, &[&str]),
) {
    for is_remote in [false, true] {
        let fixture = ServerFixture::with_workspace(create_email_workspace(), &[]);
        let (arguments, input) =
            (["submit", "--wait", seconds, "--as", ASSISTANT], to_json_lines(proposals));
        let output = std::thread::scope(|scope| {
            let command = scope.spawn(|| match is_remote {
                true => run_remote_command(&fixture, ASSISTANT, &arguments, &input),
                false => fixture.workspace.run(&arguments, &input),
            });
            let id = wait_until("a review", || fixture.list_reviews(ANALYST).into_iter().next());
            review(&fixture, &id);
            command.join().unwrap()
        });
        let results = output.parse_json_lines();
        let statuses: Vec<&str> = (results.iter())
            .map(|result| result.get("replacement").unwrap_or(result)["status"].as_str().unwrap())
            .collect();
        assert_eq!(
            (output.exit_code, &*statuses),
            (expected_code, expected_statuses),
            "{output:?}"
        );
    }
}

#[test]
fn the_exit_status_is_0_once_all_are_executed() {
    let proposals = [build_note("k1", "case-509", "One"), build_note("k2", "case-204", "Two")];
    let review = |fixture: &ServerFixture, id: &str| fixture.approve(ANALYST, id);
    assert_wait("600", &proposals, review, (0, &["executed", "executed"]));
}

#[test]
fn an_edit_is_followed_to_its_replacement() {
    let review = |fixture: &ServerFixture, id: &str| {
        let edit = fixture.post(ANALYST, &format!("/reviews/{id}/edit"), &json!({"text": "Two"}));
        fixture.approve(ANALYST, edit.body["requestId"].as_str().unwrap());
    };
    assert_wait("600", &[build_note("k", "case-509", "One")], review, (0, &["executed"]));
}

#[test]
fn the_exit_status_is_1_after_a_decline() {
    let review = |fixture: &ServerFixture, id: &str| {
        fixture.post(ANALYST, &format!("/reviews/{id}/decline"), &json!({}));
    };
    assert_wait("600", &[build_note("k", "case-509", "One")], review, (1, &["declined"]));
}

#[test]
fn the_exit_status_is_3_if_any_request_is_open_after_the_timeout() {
    let proposals = [build_note("k1", "case-509", "One"), build_note("k2", "case-311", "Two")];
    for seconds in ["0", "0.2"] {
        assert_wait(seconds, &proposals, |_, _| {}, (3, &["pending", "denied"]));
    }
}

#[test]
fn the_wait_ends_when_a_request_is_granted() {
    let review = |fixture: &ServerFixture, id: &str| fixture.approve_as(ANALYST, id, "granted");
    assert_wait("1e18", &[build_email("k", "sales@example.org")], review, (3, &["granted"]));
}

#[test]
fn an_invalid_timeout_is_refused() {
    let workspace = TestWorkspace::empty();
    for argument in ["--wait=-1", "--wait=nan", "--wait=inf", "--wait=1m"] {
        workspace.run(&["submit", argument], "").assert_failure(2, "a number of seconds");
    }
}
