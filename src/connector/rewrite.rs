//! Transforms the text of an unparsed JSON node piece by piece, without building its whole tree.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde_json::Value;
use serde_json::value::RawValue;

use super::decode::{MAX_DEPTH, parse_raw_value};
use crate::kernel::lazy_json::{self, MAX_PARSED_BYTES, visit_members};
use crate::runtime::run_cpu_bound;

pub(super) struct Rewriter<'a> {
    /// Whether the members of large objects are written in the order of their keys.
    pub sorts_keys: bool,
    /// Gets each scalar, each small container and each key of a large object, with its depth.
    /// Its argument and its result are plain JSON, in which no object is a node.
    pub transform: &'a dyn Fn(Value, usize) -> Value,
}

impl Rewriter<'_> {
    /// Returns the transformed node, or `None` if `value` is not a valid unparsed node. `depth` is
    /// the depth of `value` in its document.
    pub fn rewrite_node(&self, value: &Value, depth: usize) -> Option<Value> {
        let text = lazy_json::get_node_text(value).filter(|_| depth < MAX_DEPTH)?;
        run_cpu_bound(|| {
            let mut output = Vec::with_capacity(text.len());
            self.write_value(lazy_json::validate_node_text(text)?, depth, &mut output);
            String::from_utf8(output).ok().map(lazy_json::create_node)
        })
    }

    fn write_value(&self, raw: &RawValue, depth: usize, output: &mut Vec<u8>) {
        let (text, is_object) = (raw.get(), raw.get().starts_with('{'));
        if text.len() <= MAX_PARSED_BYTES || !(is_object || text.starts_with('[')) {
            return self.write_transformed(parse_raw_value(raw), depth, output);
        }
        if depth >= MAX_DEPTH {
            return self.write_transformed(text.into(), depth, output);
        }
        output.push(if is_object { b'{' } else { b'[' });
        let start = output.len();
        let mut write_member = |key: Option<String>, member: &RawValue| {
            output.extend((output.len() > start).then_some(b','));
            if let Some(key) = key {
                self.write_transformed(key.into(), depth, output);
                output.push(b':');
            }
            self.write_value(member, depth + 1, output);
        };
        let mut sorted = BTreeMap::new();
        visit_members(raw, |key, member| {
            match key {
                Some(key) if self.sorts_keys => _ = sorted.insert(key, member),
                key => write_member(key, member),
            }
            ControlFlow::Continue(())
        });
        sorted.into_iter().for_each(|(key, member)| write_member(Some(key), member));
        output.push(if is_object { b'}' } else { b']' });
    }

    fn write_transformed(&self, value: Value, depth: usize, output: &mut Vec<u8>) {
        // Serializing a `Value` into a vector cannot fail.
        drop(serde_json::to_writer(output, &(self.transform)(value, depth)));
    }
}
