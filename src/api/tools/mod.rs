//! Operations as tool declarations, in each provider's shape.

mod schema;

use serde_json::{Map, Value, json};

use self::schema::{append_description, to_declared_schema};
use crate::gateway::OperationView;
use crate::kernel::Declaration;

pub(super) const REQUEST_STATUS: &str = Declaration::RESERVED_TOOLS[0];
pub(super) const WITHDRAW_REQUEST: &str = Declaration::RESERVED_TOOLS[1];
/// The maximum number of characters that Chat Completions accepts in a function's description.
const MAX_CHAT_DESCRIPTION_LENGTH: usize = 1024;
const CONTINUATION_NOTICE: &str = "… (continued in the description of the parameters)";

/// The provider format of tool declarations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// OpenAI Chat Completions
    Openai,
    /// OpenAI Responses
    Responses,
    /// Anthropic Messages
    Anthropic,
    /// MCP's `tools/list`, with `request_status` and `withdraw_request`
    Mcp,
}

/// One declaration for each operation.
pub fn build_declarations(operations: &[OperationView], format: Format) -> Vec<Value> {
    let mut tools: Vec<Value> =
        operations.iter().map(|operation| build_declaration(operation, format)).collect();
    if format == Format::Mcp {
        tools.extend(build_gateway_tools());
    }
    tools
}

fn build_declaration(operation: &OperationView, format: Format) -> Value {
    let OperationView { description, writes, metadata, .. } = operation;
    // An MCP host may pass the declaration on to any provider.
    let uses_aliases = matches!(format, Format::Anthropic | Format::Mcp);
    let mut schema = to_declared_schema(&operation.schema, uses_aliases);
    let name = Declaration::to_provider_name(&operation.tool);
    match format {
        Format::Openai => {
            let description = fit_chat_description(description, &mut schema);
            json!({
                "type": "function",
                "function": {"name": name, "description": description, "parameters": schema},
            })
        }
        // Strict mode takes only part of JSON Schema, and the gateway validates every call anyway.
        Format::Responses => json!({
            "type": "function", "name": name, "description": description, "parameters": schema,
            "strict": false,
        }),
        Format::Anthropic => {
            json!({"name": name, "description": description, "input_schema": schema})
        }
        Format::Mcp => {
            // The operation decides whether the tool writes, whatever its server declares.
            let mut annotations = metadata.annotations.clone();
            annotations.insert("readOnlyHint".into(), (!writes).into());
            let title = metadata.title.as_deref().map(|title| ("title", title.into()));
            let fields = [
                ("name", name.into()),
                ("description", description.as_str().into()),
                ("inputSchema", schema.into()),
                ("annotations", Value::from(annotations)),
            ];
            fields.into_iter().chain(title).collect()
        }
    }
}

/// Truncates `description` to the limit of Chat Completions. The remainder is added to `schema`.
fn fit_chat_description(description: &str, schema: &mut Map<String, Value>) -> String {
    if description.chars().count() <= MAX_CHAT_DESCRIPTION_LENGTH {
        return description.to_owned();
    }
    let limit =
        description.floor_char_boundary(MAX_CHAT_DESCRIPTION_LENGTH - CONTINUATION_NOTICE.len());
    let word_end = description.get(..limit).and_then(|start| start.rfind([' ', '\n']));
    let (start, rest) = description.split_at(word_end.unwrap_or(limit));
    append_description(schema, &format!("…{rest}"));
    format!("{start}{CONTINUATION_NOTICE}")
}

fn build_gateway_tools() -> [Value; 2] {
    let id = json!({"type": "string", "description": "The `requestId` of an earlier result."});
    let wait = json!({"type": "boolean", "description": "If it is still open, wait a while for it to move."});
    let schema = |properties: Value| {
        json!({
            "type": "object", "additionalProperties": false, "required": ["requestId"],
            "properties": properties,
        })
    };
    [
        json!({
            "name": REQUEST_STATUS,
            "description": "Find out whether one of your requests has run. It starts nothing.",
            "inputSchema": schema(json!({"requestId": id, "wait": wait})),
            "annotations": {"readOnlyHint": true},
        }),
        json!({
            "name": WITHDRAW_REQUEST,
            "description": "Take back one of your requests that is still waiting, so that it never runs.",
            "inputSchema": schema(json!({"requestId": id})),
            "annotations": {"readOnlyHint": false, "destructiveHint": false, "idempotentHint": true},
        }),
    ]
}
