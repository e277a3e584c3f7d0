//! A gateway on a test workspace, and helpers that run commands on it.

use std::process::Child;

use countersign::gateway::{Answered, Client, Detail, Gateway, Local, Pending};
use countersign::kernel::{Channel, Outcome, Proposal};
use countersign::workspace::Workspace;
use serde_json::{Value, json};

use crate::bindings::build_reply;
use crate::mock::MockServer;
use crate::support::{ANALYST, ASSISTANT, CommandOutput, TestWorkspace, wait_until};

/// Runs `operations import` on the mock server's stdio command.
pub fn run_import(workspace: &TestWorkspace, mock: &MockServer, options: &[&str]) -> CommandOutput {
    let mut command = workspace.build_command(&["operations", "import", "--mcp"]);
    CommandOutput::capture(command.args(options).arg("--").args(mock.command()), "")
}

/// A proposal for `submit`, under a key of its own.
pub fn build_proposal(tool: &str, arguments: Value) -> Value {
    let key = fastrand::u64(..).to_string();
    json!({"schemaVersion": 1, "proposalId": key, "modelId": "m", "toolName": tool, "arguments": arguments})
}

pub struct GatewayFixture {
    pub agent: Local,
    pub person: Local,
    pub gateway: Gateway,
}

impl GatewayFixture {
    pub fn new(workspace: &TestWorkspace) -> Self {
        let gateway = Workspace::open(&workspace.directory()).unwrap().gateway().unwrap();
        let [agent, person] =
            [ASSISTANT, ANALYST].map(|id| gateway.client(id, Channel::Library).unwrap());
        Self { agent, person, gateway }
    }

    /// Sweeps every request, and waits until the work that this starts has finished.
    pub fn sweep(&self) {
        countersign::internal::sweep_gateway(&self.gateway).unwrap();
    }

    pub fn submit(&self, tool: &str, arguments: Value) -> Pending<Outcome> {
        self.agent.submit(Proposal::new(tool, arguments))
    }

    pub fn propose(&self, tool: &str, arguments: Value) -> Outcome {
        self.submit(tool, arguments).wait().unwrap()
    }

    pub fn open(&self, pending: &Outcome) -> Detail {
        self.person.open(pending.request_id).wait().unwrap()
    }

    pub fn acknowledge(&self, opened: &Detail) -> Answered {
        self.person.acknowledge(opened.outcome.request_id, build_reply(opened)).wait().unwrap()
    }

    /// Proposes a write, and acknowledges it.
    pub fn propose_and_acknowledge(&self, tool: &str, arguments: Value) -> Outcome {
        self.acknowledge(&self.open(&self.propose(tool, arguments))).outcome
    }
}

/// Waits until a line of `connectors.log` contains `expected`, and returns the step and the cause of
/// every line.
pub fn wait_for_logged_cause(workspace: &TestWorkspace, expected: &str) -> Vec<String> {
    let summarize = |line: &str| {
        let line: Value = serde_json::from_str(line).ok()?;
        Some(format!("{}: {}", line["step"].as_str()?, line["cause"].as_str()?))
    };
    wait_until(expected, || {
        let log = std::fs::read_to_string(workspace.directory().join("connectors.log")).ok()?;
        let causes: Vec<_> = log.lines().filter_map(summarize).collect();
        causes.iter().any(|cause| cause.contains(expected)).then_some(causes)
    })
}

/// Kills its process when it is dropped.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}
