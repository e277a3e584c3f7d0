//! Parses a server's response without building a tree for a large output.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::kernel::lazy_json::{self, Expanded, MAX_PARSED_BYTES, NODE_KEY};
use crate::runtime::run_cpu_bound;

/// Where a result, or the `outcome` of a request's detail, has a system's output.
const OUTPUT_POINTERS: [&str; 8] = [
    "/output",
    "/effect/output",
    "/replacement/output",
    "/replacement/effect/output",
    "/outcome/output",
    "/outcome/effect/output",
    "/outcome/replacement/output",
    "/outcome/replacement/effect/output",
];

/// Parses `body`. Only outputs keep unparsed nodes, so the content under review is always exact.
pub(super) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    // An output that contains an object with the shape of a node must be escaped.
    if body.len() <= MAX_PARSED_BYTES && memchr::memmem::find(body, NODE_KEY.as_bytes()).is_none() {
        return serde_json::from_slice(body).ok();
    }
    run_cpu_bound(|| {
        let mut lazy = lazy_json::parse(serde_json::from_slice(body).ok()?, |raw| {
            serde_json::from_str(raw.get()).unwrap_or_default()
        });
        let outputs = OUTPUT_POINTERS.map(|pointer| lazy.pointer_mut(pointer).map(Value::take));
        if outputs.iter().all(Option::is_none) {
            return serde_json::from_slice(body).ok();
        }
        let mut parsed = serde_json::to_value(Expanded(&lazy)).ok()?;
        for (pointer, output) in OUTPUT_POINTERS.into_iter().zip(outputs) {
            if let Some(output) = output {
                *parsed.pointer_mut(pointer)? = output;
            }
        }
        serde_json::from_value(parsed).ok()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_output_stays_unparsed() {
        let rows = json!(vec![json!({"id": 1}); 40_000]);
        let body = json!({"content": {"output": rows}, "effect": {"output": rows}}).to_string();
        let parsed: Value = parse_body(body.as_bytes()).unwrap();
        assert!(parsed["content"]["output"] == rows && lazy_json::contains_node(&parsed["effect"]));
        assert!(lazy_json::to_plain_text(&parsed) == body);

        let imitation = json!({NODE_KEY: "[1]"});
        let body = json!({"content": imitation, "output": imitation}).to_string();
        let parsed: Value = parse_body(body.as_bytes()).unwrap();
        assert_eq!(parsed["content"], imitation);
        assert_eq!(lazy_json::to_plain_text(&parsed["output"]), imitation.to_string());
    }
}
