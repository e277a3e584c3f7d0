//! Tests of `close_schema`.

use serde_json::{Value, json};

use crate::connector::mcp::schema::close_schema;

#[test]
fn references_that_double_at_each_level_do_not_grow_exponentially() {
    let level = |depth: usize| {
        let next = json!({"$ref": format!("#/$defs/{}", depth + 1)});
        (depth.to_string(), json!({"properties": {"left": next, "right": next}}))
    };
    let definitions: Value = (0..30).map(level).collect();
    let closed = close_schema(&json!({"$ref": "#/$defs/0", "$defs": definitions})).unwrap();
    assert!(closed.schema.to_string().len() < 200_000);
}
