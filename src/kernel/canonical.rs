//! Canonical content and its digest. The same canonical value is displayed, hashed and executed.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::Digest;
use super::rejection::{Rejection, Stage};
use crate::text;

const NOTE_MAX_BYTES: usize = 8 * 1024;
const NOTE_MAX_SCALARS: usize = 2000;
/// The initial capacity of a buffer for canonical JSON.
const INITIAL_JSON_BYTES: usize = 512;

/// A versioned rule that turns arguments into the bytes that a digest covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "rule", deny_unknown_fields)]
pub enum Canonicalization {
    /// A kind and a text, with normalized line endings, in NFC.
    #[serde(rename = "case-note-v1")]
    CaseNoteV1 {
        /// The argument that holds the note's kind.
        kind: String,
        /// The argument that holds the note's text.
        text: String,
    },
    /// RFC 8785 over every argument and the tool's name. Strings and integers stay as they are.
    #[serde(rename = "json-v1")]
    #[default]
    JsonV1,
}

impl Canonicalization {
    /// The rule's serialized name, such as `json-v1`.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::CaseNoteV1 { .. } => "case-note-v1",
            Self::JsonV1 => "json-v1",
        }
    }
}

/// How canonicalization changed a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Normalized {
    /// CRLF or CR became LF.
    pub line_endings: bool,
    /// Characters were composed or reordered into NFC.
    pub nfc: bool,
}

/// The tool, resource and arguments of a request, in canonical form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// The tool's registered name.
    pub tool: String,
    /// The rule that produced `arguments` and defines the digest.
    pub canonicalization: Canonicalization,
    /// The id of the target resource. Empty if the operation declares no resource argument.
    pub resource: String,
    /// All arguments, by name.
    pub arguments: Map<String, Value>,
}

impl Content {
    /// Computes the digest of the content as it is, without normalizing it again.
    pub fn digest(&self) -> Digest {
        match &self.canonicalization {
            Canonicalization::CaseNoteV1 { kind, text } => {
                compute_note_digest(self.string(kind), self.string(text))
            }
            Canonicalization::JsonV1 => {
                // The tool name is hashed under the key `action`. If an argument has that name too,
                // both are hashed as an array, which cannot collide with a bare tool name.
                let action = match self.arguments.get("action") {
                    Some(argument) => vec![self.tool.as_str().into(), argument.clone()].into(),
                    None => Value::from(self.tool.as_str()),
                };
                let others = iterate_fields(&self.arguments).filter(|(name, _)| *name != "action");
                let mut bytes = Vec::with_capacity(INITIAL_JSON_BYTES);
                write_canonical_object(others.chain([("action", &action)]), &mut bytes);
                Digest::from_parts(&[&bytes])
            }
        }
    }

    /// Computes the SHA-256 of its canonical JSON. Unlike a digest, this covers every field.
    pub(crate) fn compute_hash(&self) -> Digest {
        let Self { tool, canonicalization, resource, arguments } = self;
        let mut bytes = Vec::with_capacity(INITIAL_JSON_BYTES);
        bytes.extend(br#"{"arguments":"#);
        write_canonical_object(iterate_fields(arguments), &mut bytes);
        bytes.extend(br#","canonicalization":"#);
        // An enum with string fields always serializes.
        write_canonical_json(
            &serde_json::to_value(canonicalization).unwrap_or_default(),
            &mut bytes,
        );
        bytes.extend(br#","resource":"#);
        write_canonical_string(resource, &mut bytes);
        bytes.extend(br#","tool":"#);
        write_canonical_string(tool, &mut bytes);
        bytes.push(b'}');
        Digest::from_parts(&[&bytes])
    }

    /// Returns the string argument `name`, or `""` if it is absent or not a string.
    pub fn string(&self, name: &str) -> &str {
        self.arguments.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// Counts the [`text::Warning`]s in all argument names and string values.
    pub(crate) fn count_warnings(&self) -> usize {
        match &self.canonicalization {
            Canonicalization::CaseNoteV1 { kind, text } => {
                [&self.resource, self.string(kind), self.string(text)]
                    .into_iter()
                    .map(count_text_warnings)
                    .sum()
            }
            Canonicalization::JsonV1 => count_object_warnings(&self.arguments),
        }
    }
}

/// Appends the RFC 8785 form of `value`, except that an integer keeps all of its digits. The two
/// differ only beyond ±2^53, where RFC 8785 would give neighbouring integers one form.
pub fn write_canonical_json(value: &Value, bytes: &mut Vec<u8>) {
    match value {
        Value::Number(number) if !number.is_f64() => bytes.extend(number.to_string().bytes()),
        Value::Array(items) => {
            bytes.push(b'[');
            for (index, item) in items.iter().enumerate() {
                bytes.extend((index > 0).then_some(b','));
                write_canonical_json(item, bytes);
            }
            bytes.push(b']');
        }
        Value::Object(fields) => write_canonical_object(iterate_fields(fields), bytes),
        Value::String(text) => write_canonical_string(text, bytes),
        // Only a number that is not finite can fail, and `Value` holds none.
        scalar => bytes.extend(serde_json_canonicalizer::to_vec(scalar).unwrap_or_default()),
    }
}

fn iterate_fields(fields: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> {
    fields.iter().map(|(name, value)| (name.as_str(), value))
}

fn write_canonical_object<'a>(
    fields: impl Iterator<Item = (&'a str, &'a Value)>,
    bytes: &mut Vec<u8>,
) {
    let mut fields: Vec<_> = fields.collect();
    fields.sort_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
    bytes.push(b'{');
    for (index, (name, field)) in fields.into_iter().enumerate() {
        bytes.extend((index > 0).then_some(b','));
        write_canonical_string(name, bytes);
        bytes.push(b':');
        write_canonical_json(field, bytes);
    }
    bytes.push(b'}');
}

/// RFC 8785 escapes a string as serde_json does, which is several times faster.
fn write_canonical_string(text: &str, bytes: &mut Vec<u8>) {
    drop(serde_json::to_writer(bytes, text));
}

fn count_text_warnings(string: &str) -> usize {
    if string.is_empty() { 0 } else { text::count_warnings(string) }
}

fn count_object_warnings(fields: &Map<String, Value>) -> usize {
    fields.iter().map(|(name, value)| count_text_warnings(name) + count_value_warnings(value)).sum()
}

fn count_value_warnings(value: &Value) -> usize {
    match value {
        Value::String(string) => count_text_warnings(string),
        Value::Array(items) => items.iter().map(count_value_warnings).sum(),
        Value::Object(fields) => count_object_warnings(fields),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    }
}

/// A note after canonicalization by `case-note-v1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CanonicalNote {
    /// The canonical text.
    pub text: String,
    /// The digest of the kind and the text.
    pub digest: Digest,
    /// Which normalizations changed the text.
    pub normalized: Normalized,
}

/// Applies `case-note-v1` to `raw`, without trimming or repairing it. `field` is the argument name
/// to use in a rejection message.
pub fn canonicalize_note(kind: &str, raw: &str, field: &str) -> Result<CanonicalNote, Rejection> {
    let reject = |reason: &str, cause: String| {
        Err(Rejection::new(Stage::SemanticValidation, reason, format!("{field} {cause}")))
    };
    let too_large = |size: usize, unit: &str, maximum: usize| {
        let cause = format!("has {size} {unit}, and the most is {maximum}. Shorten it.");
        reject("proposal.semantic.note-too-large", cause)
    };
    if raw.len() > NOTE_MAX_BYTES {
        return too_large(raw.len(), "bytes", NOTE_MAX_BYTES);
    }
    let line_endings = raw.contains('\r');
    let mut note =
        if line_endings { raw.replace("\r\n", "\n").replace('\r', "\n") } else { raw.to_owned() };
    if let Some(disallowed) = text::find_disallowed_character(&note) {
        let cause = format!("has a character that a note may not have: {disallowed}. Remove it.");
        return reject("proposal.semantic.note-character-disallowed", cause);
    }
    let nfc = !note.is_ascii() && !is_nfc(&note);
    if nfc {
        note = note.nfc().collect();
    }
    match note.chars().count() {
        0 => reject("proposal.semantic.note-empty", "is empty. Write the note.".into()),
        scalar_count if scalar_count > NOTE_MAX_SCALARS => {
            too_large(scalar_count, "characters", NOTE_MAX_SCALARS)
        }
        _ => Ok(CanonicalNote {
            digest: compute_note_digest(kind, &note),
            text: note,
            normalized: Normalized { line_endings, nfc },
        }),
    }
}

fn compute_note_digest(kind: &str, text: &str) -> Digest {
    Digest::from_parts(&[b"case-note-v1\n", kind.as_bytes(), b"\n", text.as_bytes()])
}
