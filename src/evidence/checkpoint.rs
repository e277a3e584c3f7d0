//! The log's key, its C2SP checkpoints, and the proof that one checkpoint extends another.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ed25519_dalek::{Signature, Signer, SigningKey};
use secrecy::ExposeSecret;

use super::merkle;
use super::note::{NoteError, VerifierKey};
use crate::kernel::{Digest, Keyring};

/// The key that signs a workspace's checkpoints and certificates.
pub struct LogKey {
    secret: SigningKey,
    /// Its name is the log's origin.
    pub verifier: VerifierKey,
}

impl LogKey {
    /// Derives the key from `keys`, so that every host and every backup of a workspace has the same
    /// one.
    pub fn derive(keys: &Keyring) -> Self {
        let secret = SigningKey::from_bytes(keys.derive_log_secret().expose_secret());
        let name = format!("countersign/{:.16}", keys.fingerprint("log origin", &[]));
        Self { verifier: VerifierKey { name, key: secret.verifying_key() }, secret }
    }

    /// Returns `checkpoint` as a signed note.
    pub fn sign_checkpoint(&self, LogCheckpoint { size, root }: LogCheckpoint) -> String {
        let text = format!("{}\n{size}\n{}\n", self.verifier.name, BASE64_STANDARD.encode(root.0));
        self.verifier.format_note(&text, &self.sign(text.as_bytes()))
    }

    pub(super) fn sign(&self, message: &[u8]) -> Signature {
        self.secret.sign(message)
    }
}

/// The number of receipts in the log, and the root hash of their tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogCheckpoint {
    pub size: u64,
    pub root: Digest,
}

impl LogCheckpoint {
    /// Reads the signed `note`, if it is a checkpoint of the log of `key`.
    pub fn verify(note: &str, key: &VerifierKey) -> Result<Self, NoteError> {
        let mut lines = key.verify_note(note)?.split('\n');
        let mut parse = || {
            lines.next().filter(|origin| *origin == key.name)?;
            let digits = lines.next()?;
            let size = digits.parse().ok().filter(|size: &u64| size.to_string() == digits)?;
            Some(Self { size, root: decode_hash(lines.next()?)? })
        };
        parse().ok_or(NoteError::NotACheckpoint)
    }
}

fn decode_hash(text: &str) -> Option<Digest> {
    <[u8; 32]>::try_from(BASE64_STANDARD.decode(text).ok()?).ok().map(Digest::from)
}

/// An RFC 6962 consistency proof. As text it has one base64 hash on each line.
pub struct ConsistencyProof(pub(super) Vec<Digest>);

impl ConsistencyProof {
    pub fn parse(text: &str) -> Option<Self> {
        text.split_whitespace().map(decode_hash).collect::<Option<_>>().map(Self)
    }

    /// Whether it proves that the log at `new` starts with the log at `old`.
    pub fn verify(&self, old: LogCheckpoint, new: LogCheckpoint) -> bool {
        merkle::verify_consistency((old.size, old.root), (new.size, new.root), &self.0)
    }
}

impl fmt::Display for ConsistencyProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|hash| writeln!(f, "{}", BASE64_STANDARD.encode(hash.0)))
    }
}
