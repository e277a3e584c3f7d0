//! The `[mcp]` table of an operation: its tool, and the read tool that gives its facts.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::outcome::is_error;
use super::session::McpError;
use super::{FACTS_REFUSED, Pins};
use crate::connector::binding_cache::ParsedBinding;
use crate::connector::decode::parse_json;
use crate::connector::mapping::{Mapping, compute_digest, format_context_text};
use crate::connector::template::{JsonTemplate, Values, check_placeholders};
use crate::connector::text_reader::{TextReader, hash_with_defect};
use crate::kernel::lazy_json;
use crate::kernel::{ContextEntry, Declaration, FactsText, Intent, Lookup, TextDefect};
use crate::runtime::run_cpu_bound;

/// An operation's `[mcp]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// The server's name for the tool.
    pub(super) tool: String,
    /// Prefixes of the tool's error messages that mean that nothing was written.
    #[serde(default)]
    refusals: Vec<String>,
    pub(super) facts: Option<FactsSource>,
}

/// `[mcp.facts]`: the read-only tool that returns a resource's facts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FactsSource {
    pub tool: String,
    arguments: Option<JsonTemplate>,
    /// Substrings of the tool's error message that mean that the resource does not exist.
    #[serde(default)]
    missing: Vec<String>,
    /// Substrings of the tool's error message that mean that a read with these arguments always
    /// fails.
    #[serde(default)]
    refusals: Vec<String>,
    #[serde(default)]
    reply: Mapping,
}

impl ParsedBinding for Binding {
    const KEY: &str = "mcp";

    fn get_table(operation: &Declaration) -> Result<&std::sync::Arc<Value>, String> {
        operation.mcp.as_ref().filter(|_| operation.http.is_none()).ok_or_else(|| {
            "`connector` is an MCP connector, so the operation needs `[mcp]` and no `[http]`".into()
        })
    }
}

impl Binding {
    pub(super) fn list_tools(&self) -> Vec<&str> {
        self.facts.iter().map(|source| &*source.tool).chain([&*self.tool]).collect()
    }

    pub(super) fn is_refusal(&self, output: &Value) -> bool {
        let text = join_text_blocks(output);
        self.refusals.iter().any(|prefix| text.starts_with(prefix))
    }

    pub(super) fn check(&self, operation: &Declaration, pins: &Pins) -> Result<(), String> {
        let reads = |key: &str, tool: &str| {
            pins.get(tool).map(|pin| pin.reads).ok_or_else(|| {
                let known: Vec<&str> = pins.keys().map(String::as_str).collect();
                format!(
                    "`{key}`: no imported tool `{tool}`, expected one of `{}`",
                    known.join("`, `")
                )
            })
        };
        if !reads("mcp.tool", &self.tool)? && !operation.writes {
            return Err("`writes` is false, but the server does not declare this tool read-only; \
                        set it to true, and let the policy say whether a person is needed"
                .into());
        }
        let facts_errors =
            self.facts.iter().flat_map(|source| source.missing.iter().chain(&source.refusals));
        if self.refusals.iter().chain(facts_errors).any(String::is_empty) {
            return Err(
                "`mcp` lists an empty text, which every error would match; remove it".into()
            );
        }
        let mappings = Vec::from_iter(self.facts.iter().map(|source| &source.reply));
        Mapping::check(&mappings, "mcp.facts", operation)?;
        let Some(source) = &self.facts else { return Ok(()) };
        if !reads("mcp.facts.tool", &source.tool)? {
            return Err("`mcp.facts.tool` runs unreviewed; name a tool that only reads".into());
        }
        if source.reply.version.as_ref().is_some_and(|pointer| !pointer.starts_with('/')) {
            return Err("`mcp.facts.reply.version` must be a pointer, such as /version".into());
        }
        let uses: Vec<_> =
            source.arguments.iter().flat_map(JsonTemplate::list_placeholders).collect();
        check_placeholders(&uses, "mcp.facts.arguments", &[], operation)
    }
}

impl FactsSource {
    pub fn render_arguments(&self, intent: &Intent) -> Map<String, Value> {
        match self
            .arguments
            .as_ref()
            .and_then(|template| template.render(Values::from_intent(intent)))
        {
            Some(Value::Object(arguments)) => arguments,
            _ => Map::new(),
        }
    }

    pub fn parse_lookup(
        &self,
        output: &Value,
        operation: &Declaration,
        with_context: bool,
        text_reader: Option<TextReader<'_>>,
    ) -> Result<Lookup, McpError> {
        let text = join_text_blocks(output);
        if is_error(output) {
            let is_listed = |list: &[String]| list.iter().any(|substring| text.contains(substring));
            return match (is_listed(&self.missing), is_listed(&self.refusals)) {
                (true, _) => Ok(Lookup::NotFound),
                (_, true) => Ok(Lookup::Refused(FACTS_REFUSED)),
                _ => Err(McpError::FactsTool(text)),
            };
        }
        // Older servers put their JSON in the text.
        let parsed = || parse_json(&text);
        let reply = output.get("structuredContent").cloned().or_else(parsed).unwrap_or_default();
        let mut record = self.reply.extract_record((&reply, output), |_| None, with_context)?;
        self.reply.restore_number_literals(&mut record, operation, &text);
        record.text = text_reader.map(|reader| {
            (self.reply.extract_text(&reply, reader))
                .unwrap_or_else(|| read_whole_text(output, &text, reader))
        });
        if with_context && record.context.fields.is_empty() {
            let entry =
                ContextEntry { label: self.tool.clone(), text: format_context_text(&text.into()) };
            record.context.recent.push(entry);
        }
        Ok(Lookup::Found(record))
    }
}

/// Reads `text`, the joined text blocks of `output`, unless `output` has other blocks or none.
fn read_whole_text(output: &Value, text: &str, reader: TextReader<'_>) -> FactsText {
    let mut defect = Some(TextDefect::Missing);
    lazy_json::visit_items(&output["content"], |block| {
        let is_text = block.get("text").is_some_and(Value::is_string);
        defect = (!is_text).then_some(TextDefect::NotText);
        if is_text { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    match defect {
        Some(defect) => hash_with_defect(defect, &compute_digest(output).0),
        None => reader.read_json_string(text),
    }
}

/// The text of each content block in `output`, separated by newlines.
fn join_text_blocks(output: &Value) -> String {
    let Some(blocks) = output.get("content") else { return String::new() };
    let join = || {
        let mut texts = Vec::new();
        lazy_json::visit_items(blocks, |block| {
            texts.extend(block.get("text").and_then(Value::as_str).map(str::to_owned));
            ControlFlow::Continue(())
        });
        texts.join("\n")
    };
    if lazy_json::contains_node(blocks) { run_cpu_bound(join) } else { join() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_text_of_thousands_of_blocks_is_joined() {
        for block_count in [1, 9000, 20_000] {
            let blocks = vec![json!({"type": "text", "text": "not found"}); block_count];
            let output = parse_json(&json!({"content": blocks}).to_string()).unwrap();
            assert!(join_text_blocks(&output) == vec!["not found"; block_count].join("\n"));
        }
    }
}
