//! Compares the argument in `review.updates` or `review.replaces` with the resource's current JSON.

use std::rc::Rc;

use serde_json::Value;

use super::context::{build_section_heading, read_resource_text};
use super::{Builder, is_plain};
use crate::console::document::json::{has_too_many_values, write_json};
use crate::console::document::part::Heading;
use crate::console::document::path::{Step, format_pointer};
use crate::console::document::source::Source;

/// An unchanged string of at most this length is shown in its heading, and a longer one is folded.
const MAX_INLINE_LENGTH: usize = 24;

/// The argument that is compared, and the value that it is compared with.
#[derive(Clone)]
pub(super) struct Comparison<'a> {
    /// The argument's dotted path.
    path: &'a str,
    /// Whether the argument replaces the resource, so that an omitted member may be removed.
    is_replacement: bool,
    /// The resource, or why it cannot be compared.
    resource: Rc<Result<Value, String>>,
}

impl<'a> Comparison<'a> {
    pub fn from_source(source: Source<'a>) -> Option<Self> {
        let review = source.review?;
        let path = review.compared_argument()?.strip_circumfix('{', '}')?;
        let resource = read_resource_text(source.texts.current.as_ref()).and_then(|text| {
            serde_json::from_str(text.ok_or("the resource does not exist")?)
                .map_err(|_| "the resource's text is not JSON".into())
        });
        Some(Self { path, is_replacement: review.replaces.is_some(), resource: Rc::new(resource) })
    }

    /// Returns the steps of `path` below the compared argument, if `path` is within that.
    fn strip_argument<'p>(&self, path: &'p [Step<'p>]) -> Option<&'p [Step<'p>]> {
        let (head, rest) = path.split_at_checked(self.path.split('.').count())?;
        let is_segment = |(step, segment)| matches!(step, &Step::Name(name) if name == segment);
        head.iter().zip(self.path.split('.')).all(is_segment).then_some(rest)
    }

    /// Returns the current value for the argument at `path`. The inner option is `None` if the
    /// resource lacks that member, and the outer one if `path` is not compared. A list is compared as
    /// a whole.
    fn find_current(&self, path: &[Step<'_>]) -> Option<Option<&Value>> {
        let root = (*self.resource).as_ref().ok()?;
        self.strip_argument(path)?.iter().try_fold(Some(root), |parent, step| match step {
            Step::Name(name) => Some(parent?.as_object()?.get(*name)),
            Step::Index(_) => None,
        })
    }
}

impl<'a> Builder<'a> {
    /// Adds the value at `self.path`, and how it differs from the resource's if it is compared.
    pub(super) fn add_compared_value(&mut self, name: String, value: &'a Value) {
        let Some(comparison) = self.comparison.clone() else { return self.add_value(name, value) };
        let depth = self.path.len().saturating_sub(1);
        let is_json_block = depth == 0 && has_too_many_values(value);
        let is_root = comparison.strip_argument(&self.path).is_some_and(<[_]>::is_empty);
        let contains_root = || comparison.path.split('.').next() == Some(&name);
        match &*comparison.resource {
            Err(reason) if is_root => self.add_notice(depth, format!("No diff: {reason}.")),
            Ok(_) if is_json_block && contains_root() => {
                self.add_notice(depth, "No diff: the argument has too many values.".into());
                return self.add_value(name, value);
            }
            _ => {}
        }
        let index = self.parts.len();
        self.add_value(name, value);
        let Some(current) = comparison.find_current(&self.path) else { return };
        match (current, value) {
            (None, _) => self.append_remark(index, "no current value"),
            (Some(Value::Object(current)), Value::Object(new)) => {
                let omitted = current.iter().filter(|(name, value)| {
                    comparison.is_replacement && !value.is_null() && !new.contains_key(*name)
                });
                let omitted: Value = omitted.map(|(key, it)| (key.clone(), it.clone())).collect();
                if omitted.as_object().is_some_and(|members| !members.is_empty()) {
                    self.add_current_value(depth + 1, "(omitted, so it may be removed)", &omitted);
                }
            }
            (Some(Value::String(old)), Value::String(new)) if needs_diff(old, new) => {}
            (Some(current), _) if current == value => self.append_remark(index, "no change"),
            (Some(current), Value::Array(_) | Value::Object(_)) => {
                self.add_current_value(depth + 1, "(the whole value was)", current);
            }
            (Some(current), _) => self.add_current_value(depth + 1, "(was)", current),
        }
    }

    /// Returns the resource's string at `self.path`, if `new` is shown as a diff from it.
    pub(super) fn find_replaced_string(&self, new: &str) -> Option<String> {
        let old = self.comparison.as_ref()?.find_current(&self.path)??.as_str()?;
        let has_declared_diff = self.diffs.contains_key(&format_pointer(&self.path));
        (needs_diff(old, new) && !has_declared_diff).then(|| old.to_owned())
    }

    fn append_remark(&mut self, part_index: usize, remark: &str) {
        if let Some(heading) = self.parts.get_mut(part_index).and_then(|it| it.heading.as_mut()) {
            let separator = if heading.description.is_empty() { "  " } else { ", " };
            heading.description.extend([separator, remark]);
        }
    }

    /// Adds a value of the resource, as JSON.
    fn add_current_value(&mut self, depth: usize, name: &str, value: &Value) {
        let heading = Heading { depth, ..build_section_heading(name) };
        if value.is_array() || value.is_object() {
            let mut json = String::new();
            write_json(&mut json, value);
            self.add_text(Some(heading), &json);
        } else {
            self.add_scalar(heading, value);
        }
    }
}

fn needs_diff(old: &str, new: &str) -> bool {
    old != new || !is_plain(new, MAX_INLINE_LENGTH)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::gateway::{ResourceText, ResourceTexts};
    use crate::kernel::{Canonicalization, Content, Presentation};

    /// Returns one line for each part of the review of `body`: its heading, then its old and new text.
    fn list_parts(key: &str, current: ResourceText, body: Value) -> Vec<String> {
        let content = Content {
            tool: "update".into(),
            canonicalization: Canonicalization::JsonV1,
            resource: String::new(),
            arguments: from_value(json!({"id": 7, "body": body})).unwrap(),
        };
        let review: Presentation = from_value(json!({key: "{body}"})).unwrap();
        let texts = ResourceTexts { current: Some(current), ..ResourceTexts::default() };
        let source = Source {
            content: &content,
            review: Some(&review),
            texts: &texts,
            changes: &[],
            edit: None,
        };
        let mut builder = Builder::new(source);
        builder.add_review();
        let format_part = |part: &crate::console::document::part::Part| {
            let heading = part.heading.as_ref().unwrap();
            let old = part.body.iter().flat_map(|body| &body.old).map(|text| text.content());
            let new = part.body.iter().map(|body| body.new.content());
            let words = [&*heading.name, &heading.inline_value, heading.description.trim()];
            let words = words.into_iter().chain(old).chain(new).filter(|word| !word.is_empty());
            words.collect::<Vec<_>>().join("|")
        };
        builder.parts.iter().skip(1).map(format_part).collect()
    }

    fn build_text(resource: Value) -> ResourceText {
        ResourceText::Present { text: resource.to_string() }
    }

    #[test]
    fn each_member_is_compared_with_its_current_value() {
        let current = json!({"text": "a", "state": "open", "size": 3, "tags": ["x"], "id": 1, "owner": {"name": "Ann", "age": 5}});
        let body = json!({"text": "b", "state": "open", "size": "3", "tags": ["y"], "due": true, "owner": {"age": 5}});
        let mut expected = vec![
            "body|object of 6 fields",
            "text|in 1 line|a|b",
            "state|\"open\"|no change",
            "size|\"3\"",
            "(was)|3",
            "tags|list of 1 item",
            "[0]|\"y\"",
            "(the whole value was)|[\"x\"]",
            "due|true|no current value",
            "owner|object of 1 field",
            "age|5|no change",
        ];
        assert_eq!(list_parts("updates", build_text(current.clone()), body.clone()), expected);
        expected.push("(omitted, so it may be removed)|{\"name\": \"Ann\"}");
        expected.push("(omitted, so it may be removed)|{\"id\": 1}");
        assert_eq!(list_parts("replaces", build_text(current), body), expected);
    }

    #[test]
    fn a_missing_comparison_is_explained() {
        for (current, body, reason) in [
            (ResourceText::Absent, json!({"a": 1}), "the resource does not exist"),
            (ResourceText::Present { text: "<p>".into() }, json!({"a": 1}), "is not JSON"),
            (build_text(json!({})), json!({"a": vec![1; 3000]}), "too many values"),
        ] {
            let parts = list_parts("updates", current, body);
            assert!(parts[0].starts_with("No diff") && parts[0].contains(reason), "{parts:?}");
            assert!(parts[1].starts_with("body|object of 1 field"), "{parts:?}");
        }
    }
}
