//! Turns a request's content, and the texts that it is compared with, into parts.

mod context;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use self::context::{build_section_heading, read_resource_text};
use self::update::Comparison;
use super::amount::format_amount;
use super::encoded::decode_base64;
use super::json::{has_too_many_values, write_json};
use super::part::{Body, Heading, HeadingKind, Part};
use super::path::{Step, find_argument, find_field_name, format_pointer, strip_path};
use super::source::Source;
use super::{LocatedWarning, MAX_CAPTION_LENGTH, format_count, format_indent, to_offset};
use crate::console::diff::{Chunk, ChunkKind, Diff, Differ, Pair, Side, count_lines};
use crate::kernel::{Canonicalization, FieldDeclaration, OldText, parse_placeholder};
use crate::text::{MAX_LISTED, Preview};

/// The maximum length of a field name that is shown in a heading.
const MAX_NAME_LENGTH: usize = 22;
/// The maximum width of a heading row: the space between the margins of the narrowest screen.
const MAX_HEADING_WIDTH: usize = 58;

pub(super) struct Builder<'a> {
    pub parts: Vec<Part>,
    pub summary: Vec<String>,
    pub warnings: Vec<LocatedWarning>,
    pub warning_count: usize,
    pub is_patch_unavailable: bool,
    source: Source<'a>,
    /// The old text of each argument that is shown as a diff, by JSON pointer.
    diffs: BTreeMap<String, OldText>,
    /// The JSON pointers of the arguments that are shown only as the old text of a diff.
    old_pointers: BTreeSet<String>,
    /// The `old_pointers` whose warnings have been counted. One may be the old text of several diffs.
    counted_pointers: BTreeSet<String>,
    /// Compares all arguments, so that the work does not grow with the number of their diffs.
    argument_differ: Differ,
    path: Vec<Step<'a>>,
    comparison: Option<Comparison<'a>>,
}

impl<'a> Builder<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self {
            parts: Vec::new(),
            summary: Vec::new(),
            warnings: Vec::new(),
            warning_count: 0,
            is_patch_unavailable: false,
            source,
            diffs: BTreeMap::new(),
            old_pointers: BTreeSet::new(),
            counted_pointers: BTreeSet::new(),
            argument_differ: Differ::default(),
            path: Vec::new(),
            comparison: Comparison::from_source(source),
        }
    }

    /// Adds what has changed in the resource, the arguments, and the patch.
    pub fn add_review(&mut self) {
        let content = self.source.content;
        self.select_diffs();
        self.add_fact_changes();
        self.add_resource_changes();
        if let Some((name, old)) = self.source.edit {
            // The argument's own rows show its declared diff, so the edit needs a section.
            let pointer = format_pointer(&[Step::Name(name)]);
            if self.diffs.contains_key(&pointer) || self.old_pointers.contains(&pointer) {
                let heading = build_section_heading("(the edit, not sent)");
                self.add_diff(heading, Some(old), content.string(name), true);
            }
        }
        match &content.canonicalization {
            Canonicalization::CaseNoteV1 { kind, text } => self.add_note(kind, text),
            Canonicalization::JsonV1 => self.add_arguments(),
        }
        if self.source.review.is_some_and(|review| review.patch.is_some()) {
            self.add_patch();
        }
        self.warnings.sort_by_key(|warning| warning.offset);
    }

    /// Selects the declared diffs whose arguments have rows of their own.
    fn select_diffs(&mut self) {
        let arguments = &self.source.content.arguments;
        let declared = self.source.review.map_or_default(|review| review.resolve_diffs(arguments));
        if declared.is_empty() {
            return;
        }
        let json_blocks = arguments.iter().filter(|(_, value)| has_too_many_values(value));
        let prefixes: Vec<_> =
            json_blocks.map(|(name, _)| format_pointer(&[Step::Name(name)]) + "/").collect();
        let is_in_json_block =
            |pointer: &str| prefixes.iter().any(|prefix| pointer.starts_with(prefix));
        for diff in declared {
            let is_self_diff = matches!(&diff.old, OldText::Argument(old) if *old == diff.new);
            if !is_self_diff && !is_in_json_block(&diff.new) {
                self.diffs.entry(diff.new).or_insert(diff.old);
            }
        }
        // A note's new text may be in the frame's title, where it has no diff.
        if self.is_note() {
            return;
        }
        for old in self.diffs.values() {
            if let OldText::Argument(pointer) = old
                && !self.diffs.contains_key(pointer)
                && !is_in_json_block(pointer)
                && find_field_name(self.source.content, pointer).is_some_and(is_valid_name)
            {
                self.old_pointers.insert(pointer.clone());
            }
        }
    }

    fn add_arguments(&mut self) {
        let content = self.source.content;
        self.summary =
            vec!["Exact arguments".into(), format_count(content.arguments.len(), "field")];
        self.add_fields(&content.arguments);
        // A string inside a JSON block can produce fewer warnings than it does alone. Never show
        // fewer than the policy counted.
        if content.arguments.values().any(has_too_many_values) {
            self.warning_count = self.warning_count.max(content.count_warnings());
        }
        if content.arguments.is_empty() {
            let description = "object of 0 fields".into();
            self.push_part(
                Some(Heading { name: "arguments".into(), description, ..Heading::default() }),
                None,
            );
        }
    }

    /// Adds a case note. Its resource and kind are shown in the frame if they fit untruncated, and
    /// as rows otherwise.
    fn add_note(&mut self, kind: &str, text: &'a str) {
        let content = self.source.content;
        self.summary.push("Exact note".into());
        for (name, value) in content.arguments.iter().filter(|(name, _)| *name != text) {
            match value.as_str().filter(|value| is_plain(value, MAX_CAPTION_LENGTH)) {
                Some(value) if name == kind => self.summary.push(value.into()),
                Some(value) if value == content.resource => {}
                _ => self.add_field(name, value),
            }
        }
        let note = content.string(text);
        self.summary.push(format_count(note.chars().count(), "character"));
        let needs_heading =
            !self.parts.is_empty() || !self.diffs.is_empty() || self.source.edit.is_some();
        match content.arguments.get(text).filter(|_| needs_heading) {
            Some(value) => self.add_field(text, value),
            None => self.add_text(None, note),
        }
    }

    /// Adds the fields of an object, starting with the declared ones in their declared order.
    fn add_fields(&mut self, fields: &'a Map<String, Value>) {
        let mut fields: Vec<_> = fields.iter().collect();
        fields.sort_by_cached_key(|(name, _)| {
            let is_declared = |field: &FieldDeclaration| {
                strip_path(&field.argument, &self.path)
                    .is_some_and(|mut rest| rest.next() == Some(name))
            };
            self.declared_fields().iter().position(is_declared).unwrap_or(usize::MAX)
        });
        fields.into_iter().for_each(|(name, value)| self.add_field(name, value));
    }

    fn is_note(&self) -> bool {
        matches!(self.source.content.canonicalization, Canonicalization::CaseNoteV1 { .. })
    }

    fn declared_fields(&self) -> &'a [FieldDeclaration] {
        self.source.review.map_or(&[], |review| &review.fields)
    }

    fn add_field(&mut self, name: &'a str, value: &'a Value) {
        let depth = self.path.len();
        self.path.push(Step::Name(name));
        if !is_valid_name(name) {
            let heading = Heading { depth, name: "(a field's name)".into(), ..Heading::default() };
            self.add_text(Some(heading), name);
            self.add_compared_value("(its value)".into(), value);
        } else if self.old_pointers.is_empty()
            || !self.old_pointers.contains(&format_pointer(&self.path))
        {
            self.add_compared_value(name.into(), value);
        }
        self.path.pop();
    }

    /// Adds the value at `self.path`.
    fn add_value(&mut self, name: String, value: &'a Value) {
        let is_declared = |field: &&FieldDeclaration| {
            strip_path(&field.argument, &self.path).is_some_and(|mut rest| rest.next().is_none())
        };
        let declared = self.declared_fields().iter().find(is_declared);
        let mut heading = Heading {
            depth: self.path.len().saturating_sub(1),
            name,
            label: declared.and_then(|field| field.label.clone()),
            amount: declared.and_then(|field| {
                format_amount(value, self.find_currency(field)?, field.minor_units)
            }),
            ..Heading::default()
        };
        heading.description = match value {
            Value::Array(items) => format!("list of {}", format_count(items.len(), "item")),
            Value::Object(fields) => format!("object of {}", format_count(fields.len(), "field")),
            Value::String(text) => return self.add_string(heading, text, value),
            _ => return self.add_scalar(heading, value),
        };
        if heading.depth == 0 && has_too_many_values(value) {
            let mut json = String::new();
            write_json(&mut json, value);
            heading.description += ", as JSON";
            return self.add_text(Some(heading), &json);
        }
        self.push_part(Some(heading), None);
        if let Value::Object(fields) = value {
            self.add_fields(fields);
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.path.push(Step::Index(index));
            self.add_value(format!("[{index}]"), item);
            self.path.pop();
        }
    }

    /// Returns the currency code of `field`. Each `*` of a placeholder takes the next index of
    /// `self.path`.
    fn find_currency(&self, field: &'a FieldDeclaration) -> Option<&'a str> {
        let currency = field.currency.as_deref()?;
        let Some(placeholder) = parse_placeholder(currency) else { return Some(currency) };
        let mut indices = self.path.iter().filter_map(|step| match step {
            Step::Index(index) => Some(*index),
            Step::Name(_) => None,
        });
        let mut segments = placeholder.split('.');
        let root = self.source.content.arguments.get(segments.next()?)?;
        let find_child = |value: &'a Value, segment| match segment {
            "*" => value.get(indices.next()?),
            name => value.get(name),
        };
        segments.try_fold(root, find_child)?.as_str()
    }

    /// Adds the string argument `value`, whose text is `text`, as a diff if it has an old text.
    fn add_string(&mut self, mut heading: Heading, text: &str, value: &Value) {
        let depth = heading.depth;
        let old =
            (!self.diffs.is_empty()).then(|| self.diffs.get(&format_pointer(&self.path)).cloned());
        match (old.flatten(), self.source.edit, &self.path[..]) {
            (Some(OldText::Argument(pointer)), ..) => {
                let content = self.source.content;
                let old = find_argument(content, &pointer).and_then(Value::as_str);
                let old_name =
                    find_field_name(content, &pointer).filter(|name| is_valid_name(name));
                heading.description =
                    format!("replaces {}", old_name.unwrap_or("another argument"));
                self.add_diff(heading, old, text, true);
                self.count_warnings(Side::New);
                if self.old_pointers.contains(&pointer) && self.counted_pointers.insert(pointer) {
                    self.count_warnings(Side::Old);
                }
            }
            (Some(OldText::Current), ..) => {
                match read_resource_text(self.source.texts.current.as_ref()) {
                    Ok(old) => {
                        self.add_diff(heading, old, text, true);
                        self.count_warnings(Side::New);
                    }
                    Err(reason) => {
                        self.add_notice(
                            depth,
                            format!("No diff, so the whole new text follows: {reason}."),
                        );
                        self.add_scalar(heading, value);
                    }
                }
            }
            // The text before an edit was only proposed, so its unchanged rows must be read too.
            (None, Some((edited_name, old)), [Step::Name(name)]) if edited_name == *name => {
                heading.description = "as edited".into();
                self.add_diff(heading, Some(old), text, false);
                self.count_warnings(Side::New);
            }
            _ => match self.find_replaced_string(text) {
                Some(old) => {
                    self.add_diff(heading, Some(&old), text, true);
                    self.count_warnings(Side::New);
                }
                None => self.add_whole_string(heading, text, value),
            },
        }
    }

    fn add_whole_string(&mut self, mut heading: Heading, text: &str, value: &Value) {
        let may_be_data = !self.is_note() && text != self.source.content.resource;
        let Some(encoded) = decode_base64(text).filter(|_| may_be_data) else {
            return self.add_scalar(heading, value);
        };
        let depth = heading.depth + 1;
        heading.description =
            format!("base64 of {}", format_count(text.chars().count(), "character"));
        self.push_part(Some(heading), None);
        let mut chunks = vec![
            Chunk::from_new_range(ChunkKind::Plain, 0..encoded.prefix_length),
            Chunk::from_new_range(ChunkKind::Encoded, encoded.prefix_length..text.len() + 1),
        ];
        chunks.retain(|chunk| !chunk.ranges.new.is_empty());
        let heading =
            Heading { kind: HeadingKind::Encoded(encoded.summary), depth, ..Heading::default() };
        self.push_part(Some(heading), Some(Body { chunks, ..Body::from_text(text) }));
        self.count_warnings(Side::New);
        if let Some(decoded) = encoded.text {
            self.add_text(
                Some(Heading { depth, name: "(decoded)".into(), ..Heading::default() }),
                &decoded,
            );
        }
    }

    /// Adds `value` in its heading if it is short and plain, and as a text otherwise.
    fn add_scalar(&mut self, mut heading: Heading, value: &Value) {
        let used_width = format_indent(heading.depth).len() + heading.name.len() + r#" """#.len();
        match value {
            Value::String(text)
                if !is_plain(text, MAX_HEADING_WIDTH.saturating_sub(used_width)) =>
            {
                heading.description =
                    format!("text of {}", format_count(text.chars().count(), "character"));
                self.add_text(Some(heading), text);
            }
            _ => self.push_part(Some(Heading { inline_value: value.to_string(), ..heading }), None),
        }
    }

    fn add_text(&mut self, heading: Option<Heading>, text: &str) {
        self.push_part(heading, Some(Body::from_text(text)));
        self.count_warnings(Side::New);
    }

    /// Adds `message`, wrapped into rows that fit the narrowest screen.
    fn add_notice(&mut self, depth: usize, message: String) {
        const MAX_ROW_COUNT: usize = 4;
        let width = MAX_HEADING_WIDTH - format_indent(depth).len();
        let mut rows = Vec::<String>::new();
        for word in message.split(' ') {
            match rows.last_mut().filter(|row| row.len() + word.len() < width) {
                Some(row) => row.extend([" ", word]),
                None => rows.push(word.into()),
            }
        }
        for description in rows.into_iter().take(MAX_ROW_COUNT) {
            let heading =
                Heading { kind: HeadingKind::Notice, depth, description, ..Heading::default() };
            self.push_part(Some(heading), None);
        }
    }

    /// Adds the diff from `old` to `new`. If `old` is `None`, every line is added.
    fn add_diff(
        &mut self,
        mut heading: Heading,
        old: Option<&str>,
        new: &str,
        folds_unchanged: bool,
    ) {
        let line_count = count_lines(new.as_bytes());
        let diff = match old {
            Some(old) if self.path.is_empty() => Differ::default().diff_texts(Pair { old, new }),
            Some(old) => self.argument_differ.diff_texts(Pair { old, new }),
            None => Diff {
                chunks: vec![Chunk::from_new_range(ChunkKind::Changed, 0..new.len() + 1)],
                changed_line_counts: Pair { old: 0, new: line_count },
                is_approximate: false,
            },
        };
        let remark = match old {
            None => "new, it did not exist".into(),
            Some(old) if old == new => "no change: the texts are identical".into(),
            Some(_) if heading.description.is_empty() => {
                format!("in {}", format_count(line_count, "line"))
            }
            Some(_) => String::new(),
        };
        if !remark.is_empty() {
            let separator = if heading.description.is_empty() { "" } else { ", " };
            heading.description = [&heading.description, separator, &remark].concat();
        }
        if diff.is_approximate {
            let message = "Too many differences to align them all: some equal lines are shown as removed and added.";
            self.add_notice(heading.depth, message.into());
        }
        self.push_diff(heading, old, new, diff, folds_unchanged);
    }

    fn push_diff(
        &mut self,
        mut heading: Heading,
        old: Option<&str>,
        new: &str,
        diff: Diff,
        folds_unchanged: bool,
    ) {
        heading.changed_line_counts =
            Some(diff.changed_line_counts).filter(|counts| *counts != Pair::default());
        let (old, new) = (old.map(Preview::new), Preview::new(new));
        let body = Body { old, new, chunks: diff.chunks, is_diff: true, folds_unchanged };
        self.push_part(Some(heading), Some(body));
    }

    fn push_part(&mut self, heading: Option<Heading>, body: Option<Body>) {
        let start = self.parts.last().map_or(0, Part::end_position);
        let parent = heading.as_ref().and_then(|heading| self.find_parent(heading.depth));
        self.parts.push(Part { heading, body: body.map(Box::new), start, parent });
    }

    /// Returns the index of the most recent part whose depth is less than `depth`.
    fn find_parent(&self, depth: usize) -> Option<usize> {
        let last = self.parts.len().checked_sub(1);
        let heading = |index: usize| self.parts.get(index)?.heading.as_ref();
        let mut ancestors = std::iter::successors(last, |index| self.parts.get(*index)?.parent);
        ancestors.find(|index| heading(*index).is_some_and(|heading| heading.depth < depth))
    }

    /// Counts and lists the warnings in the text of `side` of the last part, folded or not.
    fn count_warnings(&mut self, side: Side) {
        let Some(part) = self.parts.last() else { return };
        let Some(preview) = part.body.as_ref().and_then(|body| body.preview(side)) else { return };
        let capacity = MAX_LISTED.saturating_sub(self.warnings.len());
        let prefix = if side == Side::Old { "old " } else { "" };
        self.warnings.extend(preview.warnings().iter().take(capacity).map(|warning| {
            LocatedWarning {
                offset: to_offset(part.find_position(side, warning.offset).unwrap_or(part.start)),
                position: format!("{prefix}{}:{}", warning.line, warning.column),
                message: warning.message.clone(),
            }
        }));
        self.warning_count += preview.warning_count();
    }
}

/// Whether `text` has at most `max_length` bytes, looks the same in every view, and needs no
/// markers.
pub(super) fn is_plain(text: &str, max_length: usize) -> bool {
    text.len() <= max_length
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\<~".contains(&byte))
        && text.trim() == text
        && !text.contains("  ")
}

fn is_valid_name(text: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.$@".contains(&byte))
}
