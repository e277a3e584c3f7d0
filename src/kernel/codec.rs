//! The storage encoding of requests and receipts: MessagePack, with each struct as an array. It is
//! a third of the size of JSON, and the number of bytes written limits batch throughput.
//!
//! Fields are identified by position. In a stored type, append a new field with
//! `#[serde(default)]`, and skip or flatten no field but the last. A type whose last field is
//! skipped when empty, such as `Actor`, must stop skipping it before another is appended.
//! `request/format_tests.rs` pins the encoded bytes.

use std::{fmt, str::FromStr};

use serde::{Deserializer, Serialize, de};

/// A value could not be encoded, or stored bytes are not a valid encoding of the expected type.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the value could not be encoded as, or decoded from, MessagePack")]
pub struct CodecError;

/// Appends the encoding of `value` to `bytes`.
pub fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<(), CodecError> {
    rmp_serde::encode::write(bytes, value).map_err(|_| CodecError)
}

/// Decodes `bytes`. The decoder's error message is dropped, because it may quote request content.
pub fn decode<T: de::DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    rmp_serde::from_slice(bytes).map_err(|_| CodecError)
}

/// Deserializes a value that is a string in JSON and `N` bytes in MessagePack.
pub(super) fn deserialize_text_or_bytes<'de, D: Deserializer<'de>, T, const N: usize>(
    deserializer: D,
    from_bytes: fn([u8; N]) -> T,
) -> Result<T, D::Error>
where
    T: FromStr<Err: fmt::Display>,
{
    deserializer.deserialize_any(TextOrBytesVisitor(from_bytes))
}

struct TextOrBytesVisitor<T, const N: usize>(fn([u8; N]) -> T);

impl<T: FromStr<Err: fmt::Display>, const N: usize> de::Visitor<'_> for TextOrBytesVisitor<T, N> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        bytes.try_into().map(self.0).map_err(E::custom)
    }
}
