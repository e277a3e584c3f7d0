//! Schemas as real servers write them: after an import, what they declare passes and nothing else.

use countersign::kernel::Status;
use serde_json::{Value, json};

use crate::gateway::{GatewayFixture, run_import};
use crate::mock::MockServer;
use crate::support::TestWorkspace;

/// A schema, arguments that it must accept, and arguments that it must reject.
fn load_cases() -> Vec<Value> {
    serde_json::from_str(include_str!("schemas.json")).unwrap()
}

#[test]
fn declared_arguments_pass_and_undeclared_ones_are_rejected_at_every_depth() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    let tool = |case: &Value| json!({"name": case["name"], "inputSchema": case["schema"], "annotations": {"readOnlyHint": true}});
    mock.state().tools = load_cases().iter().map(tool).collect();
    let output = run_import(&workspace, &mock, &[]);
    assert!(
        output.exit_code == 0 && output.stdout.contains("takes any JSON in dict, list, untyped"),
        "{output:?}"
    );
    workspace.raise_limits();
    let gateway = GatewayFixture::new(&workspace);
    for case in load_cases() {
        let each = |key: &str| case[key].as_array().cloned().unwrap_or_default();
        let call =
            |arguments: &Value| gateway.propose(case["name"].as_str().unwrap(), arguments.clone());
        for arguments in each("accepts") {
            let outcome = call(&arguments);
            assert_eq!(
                outcome.status,
                Status::Executed,
                "{} {arguments} {outcome:?}",
                case["name"]
            );
            assert_eq!(mock.state().calls.pop().unwrap()["arguments"], arguments);
        }
        for arguments in each("unknown") {
            assert_eq!(
                call(&arguments).reason_code,
                "proposal.schema.unknown-argument",
                "{} {arguments}",
                case["name"]
            );
        }
        for arguments in each("rejects") {
            assert_eq!(call(&arguments).status, Status::Rejected, "{} {arguments}", case["name"]);
        }
    }
    assert!(mock.state().calls.is_empty());
}
