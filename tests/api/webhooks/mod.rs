//! Notifications, from a commit to a receiver on loopback.

mod delivery;
mod events;
mod settings;

use crate::fixture::ServerFixture;
use crate::mock_receiver::{Attempt, Receiver};
use crate::support::TestWorkspace;

/// Starts a server on `workspace` with one webhook, whose receiver gives `response`.
fn start_server(
    workspace: TestWorkspace,
    response: &'static str,
    settings: &str,
) -> (ServerFixture, Receiver) {
    let receiver = Receiver::start(response);
    receiver.add_to(&workspace, settings);
    (ServerFixture::with_workspace(workspace, &[]), receiver)
}

/// Lists the `type` of each of `attempts` that is about the request `id`.
fn list_types<'a>(attempts: &'a [Attempt], id: &str) -> Vec<&'a str> {
    let matching = attempts.iter().filter(|attempt| attempt.body["data"]["requestId"] == id);
    matching.map(|attempt| attempt.body["type"].as_str().unwrap()).collect()
}
