//! Operation files that bind the sample note operation to the mock server, and inputs for it.

use countersign::gateway::Detail;
use countersign::kernel::Reply;
use serde_json::{Value, json};

pub const NOTE: &str = "operations/case.add-note.toml";

const FACTS: &str = r#"reply.facts = { tenant = "/tenant", state = "/state", sensitivity = "/sensitivity", requiresAcknowledgment = "/requiresAcknowledgment" }
reply.title = "/title""#;

/// Rewrites `operation` to use the connector `mock`, with the table `binding`.
pub fn bind_to_mock(operation: &str, binding: &str) -> String {
    format!("{}\n{binding}", operation.replace("\"sample-cases\"", "\"mock\""))
}

/// The `[http]` table. With `has_guarantees`, it declares version checks, deduplication and
/// fencing.
pub fn build_http_binding(has_guarantees: bool) -> String {
    let (check, method) =
        if has_guarantees { (r#", If-Match = "{$version}""#, "PUT") } else { ("", "GET") };
    format!(
        r#"[http]
checks_versions = {has_guarantees}
deduplicates = {has_guarantees}
fences = {has_guarantees}
[http.facts]
path = "/cases/{{caseId}}"
reply.version = "ETag"
{FACTS}
[http.call]
method = "POST"
path = "/cases/{{caseId}}/notes"
headers = {{ Idempotency-Key = "{{$execution}}"{check} }}
body = {{ text = "{{noteText}}" }}
[http.settle]
method = "{method}"
path = "/executions/{{$execution}}"
"#
    )
}

pub fn build_mcp_binding() -> String {
    let source = "tool = \"get_case\"\narguments.id = \"{caseId}\"\nmissing = [\"No such\"]";
    format!(
        "[mcp]\ntool = \"add_note\"\nrefusals = [\"Refused:\"]\n[mcp.facts]\n{source}\n{FACTS}\n"
    )
}

pub fn build_note(case: &str, text: &str) -> Value {
    json!({"caseId": case, "noteKind": "status-update", "noteText": text})
}

/// The correct reply to the challenge in `opened`.
pub fn build_reply(opened: &Detail) -> Reply {
    let prompt =
        opened.challenge.clone().unwrap_or_else(|| panic!("no challenge: {:?}", opened.outcome));
    let digest = opened.content.as_ref().unwrap().digest();
    Reply { acknowledgment_id: prompt.acknowledgment_id, digest, code: prompt.code }
}
