//! Strict JSON: bounded in size and depth, with no repeated key at any depth, and with no number
//! silently truncated.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use super::number::{NumberLiterals, read_float_literal};
use super::rejection::{Rejection, Stage, quote};

/// The maximum size of a proposal in bytes.
pub const MAX_BYTES: usize = 1 << 20;
/// The maximum nesting depth of objects and arrays in a proposal.
pub const MAX_DEPTH: usize = 32;

const TOO_LARGE: &str = "proposal.parse.too-large";

/// Parses one untrusted JSON value of at most [`MAX_BYTES`], ignoring a leading byte-order mark.
pub fn parse(bytes: &[u8]) -> Result<Value, Rejection> {
    if bytes.len() > MAX_BYTES {
        return Err(create_too_large_rejection());
    }
    parse_any_size(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// The rejection for an input that exceeds [`MAX_BYTES`].
pub fn create_too_large_rejection() -> Rejection {
    Rejection::new(Stage::Parsing, TOO_LARGE, "The JSON is larger than 1 MiB. Send less.")
}

/// Like [`parse`] without the size limit, for JSON whose size was checked on arrival and that may
/// have grown when it was serialized again.
pub fn parse_any_size(bytes: &[u8]) -> Result<Value, Rejection> {
    parse_wrapped(bytes, 0)
}

/// Like [`parse_any_size`], for a document that has arguments inside `wrapper_depth` more levels.
pub fn parse_wrapped(bytes: &[u8], wrapper_depth: usize) -> Result<Value, Rejection> {
    let invalid = |cause: &dyn fmt::Display| {
        let message =
            format!("The input is not valid JSON: {cause}. Correct it and send it again.");
        Rejection::new(Stage::Parsing, "proposal.parse.invalid-json", message)
    };
    // Valid UTF-8 JSON never contains a zero byte, while UTF-16 JSON always does.
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| invalid(&"it is not encoded as UTF-8, or has a zero byte"))?;
    let rejection = Cell::new(None);
    let mut reader = serde_json::Deserializer::from_str(text);
    let numbers = RefCell::new(NumberCursor { literals: NumberLiterals(text), skipped_count: 0 });
    StrictVisitor {
        remaining_depth: MAX_DEPTH + wrapper_depth,
        rejection: &rejection,
        numbers: &numbers,
    }
    .deserialize(&mut reader)
    .and_then(|value| reader.end().map(|()| value))
    .map_err(|error| rejection.take().unwrap_or_else(|| invalid(&error)))
}

/// Finds the source text of a float, which serde does not provide. A text without floats is never
/// scanned.
struct NumberCursor<'t> {
    literals: NumberLiterals<'t>,
    /// How many integers were parsed since `literals` last advanced.
    skipped_count: usize,
}

/// A serde visitor that builds a `Value`, and rejects duplicate keys, excessive depth and inexact
/// numbers.
#[derive(Clone, Copy)]
struct StrictVisitor<'a, 't> {
    remaining_depth: usize,
    /// Passes a typed rejection out of the visitor, because serde errors carry only text.
    rejection: &'a Cell<Option<Rejection>>,
    numbers: &'a RefCell<NumberCursor<'t>>,
}

impl StrictVisitor<'_, '_> {
    fn reject<E: de::Error>(self, reason: &str, message: String) -> E {
        self.rejection.set(Some(Rejection::new(Stage::Parsing, reason, message)));
        E::custom("refused")
    }

    fn descend<E: de::Error>(self) -> Result<Self, E> {
        if self.remaining_depth == 0 {
            let message = format!("The JSON is nested deeper than {MAX_DEPTH} levels. Flatten it.");
            return Err(self.reject(TOO_LARGE, message));
        }
        Ok(Self { remaining_depth: self.remaining_depth - 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for StrictVisitor<'_, '_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StrictVisitor<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.numbers.borrow_mut().skipped_count += 1;
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.numbers.borrow_mut().skipped_count += 1;
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        let NumberCursor { literals, skipped_count } = &mut *self.numbers.borrow_mut();
        let literal = literals.nth(std::mem::take(skipped_count)).unwrap_or_default();
        read_float_literal(literal, value).map(Value::Number).ok_or_else(|| {
            let message = format!(
                "The number {} cannot be kept exactly, and would become {value}. Send fewer digits.",
                quote(literal)
            );
            let reason = "proposal.semantic.invalid-value";
            self.rejection.set(Some(Rejection::new(Stage::SemanticValidation, reason, message)));
            E::custom("refused")
        })
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.descend()?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let inner = self.descend()?;
        let mut object = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            match object.entry(key) {
                Entry::Vacant(slot) => slot.insert(fields.next_value_seed(inner)?),
                Entry::Occupied(occupied) => {
                    let message =
                        format!("The key {} is repeated. Give it once.", quote(occupied.key()));
                    return Err(self.reject("proposal.parse.duplicate-key", message));
                }
            };
        }
        Ok(object.into())
    }
}

/// The value at the dotted `path` in `object`.
pub fn find_by_path<'a>(object: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    let mut names = path.split('.');
    let root = object.get(names.next()?)?;
    names.try_fold(root, |value, name| value.get(name))
}

/// Returns a string value without quotes, and any other value as JSON text.
pub fn to_plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
