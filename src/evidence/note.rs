//! C2SP signed notes with Ed25519 keys.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ed25519_dalek::{Signature, VerifyingKey};

use crate::kernel::Digest;

/// The signature type of Ed25519, which precedes the key in its encoding.
const ED25519: u8 = 1;
const SIGNATURE_PREFIX: &str = "\u{2014} ";
/// The specification lets a verifier limit the number of signatures, to at least 16.
const MAX_SIGNATURE_COUNT: usize = 100;

/// A public key with its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    pub(super) name: String,
    pub(super) key: VerifyingKey,
}

/// Why a note was refused. The message continues a sentence whose subject is the note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    #[error("is not a signed note: text, an empty line, and signature lines")]
    Malformed,
    #[error("has no signature by this public key")]
    UnknownKey,
    #[error("does not match its signature")]
    InvalidSignature,
    #[error("does not have the log's origin, size and root hash on its first three lines")]
    NotACheckpoint,
}

/// The error for text that is not a [`VerifierKey`].
#[derive(Debug, thiserror::Error)]
#[error("expected NAME+ID+KEY, as `countersign audit public-key` prints it")]
pub struct ParseKeyError;

impl VerifierKey {
    fn compute_id(&self) -> [u8; 4] {
        let hash =
            Digest::from_parts(&[self.name.as_bytes(), b"\n", &[ED25519], self.key.as_bytes()]);
        hash.0.first_chunk().copied().unwrap_or_default()
    }

    /// Returns the note of `text`, which ends with a line break, and of its `signature` by this key.
    pub(super) fn format_note(&self, text: &str, signature: &Signature) -> String {
        let encoded =
            BASE64_STANDARD.encode([&self.compute_id()[..], &signature.to_bytes()].concat());
        format!("{text}\n{SIGNATURE_PREFIX}{} {encoded}\n", self.name)
    }

    /// Returns the text of `note`, if this key has signed it. Other keys' signatures are ignored.
    pub(super) fn verify_note<'a>(&self, note: &'a str) -> Result<&'a str, NoteError> {
        let has_control = note.chars().any(|character| character < ' ' && character != '\n');
        let separator = note.rfind("\n\n").filter(|_| !has_control).ok_or(NoteError::Malformed)?;
        let (text, lines) = note.split_at(separator + 1);
        let lines = lines
            .strip_prefix('\n')
            .and_then(|lines| lines.strip_suffix('\n'))
            .ok_or(NoteError::Malformed)?;
        let mut result = Err(NoteError::UnknownKey);
        for (index, line) in lines.split('\n').enumerate() {
            let (name, bytes) = parse_signature_line(line)
                .filter(|_| index < MAX_SIGNATURE_COUNT)
                .ok_or(NoteError::Malformed)?;
            if let Some(signature) =
                bytes.strip_prefix(&self.compute_id()).filter(|_| name == self.name)
            {
                if !self.is_signed(text.as_bytes(), signature) {
                    return Err(NoteError::InvalidSignature);
                }
                result = Ok(text);
            }
        }
        result
    }

    /// Whether `signature` is this key's signature of `message`.
    pub(super) fn is_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.key.verify_strict(message, &signature).is_ok())
    }
}

fn parse_signature_line(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
    Some((name, BASE64_STANDARD.decode(encoded).ok()?))
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = BASE64_STANDARD.encode([&[ED25519][..], self.key.as_bytes()].concat());
        write!(f, "{}+{}+{key}", self.name, hex::encode(self.compute_id()))
    }
}

impl FromStr for VerifierKey {
    type Err = ParseKeyError;

    fn from_str(text: &str) -> Result<Self, ParseKeyError> {
        let parse = || {
            let (name, rest) = text.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(rest.split_once('+')?.1).ok()?;
            let key = VerifyingKey::try_from(bytes.strip_prefix(&[ED25519])?).ok()?;
            Some(Self { name: name.to_owned(), key })
        };
        parse().filter(|key| key.to_string() == text).ok_or(ParseKeyError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k";
    const NOTE: &str = "This is an example message.\n\n\u{2014} example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";

    #[test]
    fn the_vector_of_the_specification_verifies() {
        let key: VerifierKey = KEY.parse().unwrap();
        assert_eq!(key.verify_note(NOTE), Ok("This is an example message.\n"));
        let cosigned = format!("{NOTE}\u{2014} witness AAAAAAAA\n");
        assert!(key.verify_note(&cosigned).is_ok());
    }

    #[test]
    fn a_changed_note_or_key_is_refused() {
        let key: VerifierKey = KEY.parse().unwrap();
        assert_eq!(
            key.verify_note(&NOTE.replace("This", "That")),
            Err(NoteError::InvalidSignature)
        );
        assert_eq!(key.verify_note(&NOTE.replace("foo", "bar")), Err(NoteError::UnknownKey));
        assert_eq!(key.verify_note(NOTE.trim_end()), Err(NoteError::Malformed));
        assert!(KEY.replace("530d", "530e").parse::<VerifierKey>().is_err());
    }
}
