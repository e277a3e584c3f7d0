//! A stdio MCP server with files on disk and a cart in memory. It is this test binary, and appends
//! each effect to a log.

use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{TestWorkspace, wait_until};

const DIRECTORY_ARGUMENT: &str = "directory=";

#[test]
#[ignore = "the entry point of the mock server's process"]
fn run_server() {
    let mut arguments = std::env::args();
    let directory =
        arguments.find_map(|word| word.strip_prefix(DIRECTORY_ARGUMENT).map(PathBuf::from));
    let Some(directory) = directory else { return };
    let (mut cart, mut output) = (Vec::new(), io::stdout());
    writeln!(output).unwrap();
    for line in io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let mut response = match request["method"].as_str().unwrap_or_default() {
            _ if request["id"].is_null() => continue,
            "initialize" => json!({"result": {
                "protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            }}),
            "tools/list" => json!({"result": {"tools": list_tools()}}),
            "tools/call" if request["params"]["arguments"]["path"] == "large" => {
                json!({"result": {"content": [], "structuredContent": build_large_content()}})
            }
            "tools/call" => {
                let result = call_tool(&directory, &mut cart, &request["params"]);
                let text = result
                    .as_ref()
                    .map_or_else(|error| format!("{:?}", error.kind()), Clone::clone);
                json!({"result": {"content": [{"type": "text", "text": text}], "isError": result.is_err()}})
            }
            _ => json!({"error": {"code": -32601, "message": "No such method."}}),
        };
        (response["jsonrpc"], response["id"]) = ("2.0".into(), request["id"].clone());
        writeln!(output, "{response}").unwrap();
    }
    std::process::exit(0);
}

/// What any tool returns as `structuredContent` for the path `large`.
pub fn build_large_content() -> Value {
    json!({"rows": (0..30_000).map(|id| json!({"id": id})).collect::<Value>()})
}

fn list_tools() -> Vec<Value> {
    let names = ["read_file", "write_file", "stage", "add_item", "checkout", "crash", "run_slowly"];
    let describe = |name: &str| {
        let properties = json!({"path": {"type": "string"}, "content": {"type": "string"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["path"]});
        let annotations = json!({"readOnlyHint": name == "read_file"});
        json!({"name": name, "description": name, "inputSchema": schema, "annotations": annotations})
    };
    names.map(describe).into()
}

fn call_tool(directory: &Path, cart: &mut Vec<String>, call: &Value) -> io::Result<String> {
    let get_argument = |name: &str| call["arguments"][name].as_str().unwrap_or_default();
    let path = directory.join(get_argument("path"));
    let log_effect = |effect: String| {
        let mut log = File::options().create(true).append(true).open(directory.join("effects"))?;
        log.write_all(format!("{effect}\n").as_bytes()).map(|()| effect)
    };
    match call["name"].as_str().unwrap() {
        "read_file" => fs::read_to_string(path),
        "write_file" => {
            fs::write(path, get_argument("content"))?;
            log_effect(format!("wrote {}", get_argument("content")))
        }
        "stage" => log_effect(format!("staged {}", fs::read_to_string(path)?)),
        "add_item" => {
            cart.push(get_argument("content").into());
            Ok("Added.".into())
        }
        "checkout" => log_effect(format!("bought {cart:?}")),
        "run_slowly" => {
            let effect = log_effect("started".into());
            wait_until("the gate file", || path.exists().then_some(()));
            effect
        }
        _ => std::process::exit(1),
    }
}

/// A workspace with the mock server's tools. `write_file` has facts, and the tools in `allowed`
/// need no person.
pub fn create_workspace(allowed: &[&str]) -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let program = std::env::current_exe().unwrap().display().to_string();
    let directory = format!("{DIRECTORY_ARGUMENT}{}", workspace.scratch_directory().display());
    let server =
        [&program, "--exact", "mock_mcp::run_server", "--ignored", "--nocapture", &directory];
    workspace.run_successfully(&[&["operations", "import", "--mcp", "--"][..], &server].concat());
    let facts =
        "[mcp.facts]\ntool = \"read_file\"\narguments.path = \"{path}\"\nmissing = [\"NotFound\"]";
    let file = "operations/write_file.toml";
    workspace.write_file(file, format!("{}\n{facts}\n", workspace.read_file(file)));
    for tool in allowed {
        workspace.write_file(
            &format!("policy/{tool}.cedar"),
            r#"permit (principal, action == Action::"propose", resource);"#,
        );
    }
    workspace
}

pub fn list_effects(workspace: &TestWorkspace) -> Vec<String> {
    let log = fs::read_to_string(workspace.scratch_directory().join("effects")).unwrap_or_default();
    log.lines().map(str::to_owned).collect()
}

/// The parameters of a `tools/call`.
pub fn create_call(tool: &str, path: &str, content: &str) -> Value {
    json!({"name": tool, "arguments": {"path": path, "content": content}})
}

/// A proposal in the plain shape, with a key of its own.
pub fn create_proposal(tool: &str, path: &str, content: &str) -> Value {
    let mut proposal = create_call(tool, path, content);
    (proposal["type"], proposal["id"]) = ("call".into(), fastrand::u64(..).to_string().into());
    proposal
}
