//! Digests, MACs and fingerprints. Hash inputs start with a domain-separation label, and every
//! field is length-prefixed, so no two different inputs have the same encoding.

use std::{collections::BTreeMap, fmt, str::FromStr};

use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretBox};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

/// An array of `N` bytes that is displayed, and serialized to JSON, as hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hex<const N: usize>(pub [u8; N]);

/// A SHA-256 value.
pub type Digest = Hex<32>;

/// A truncated HMAC that replaces a sensitive value in receipts and indexes. Equal values have
/// equal fingerprints, and testing a guess requires the fingerprint key.
pub type Fingerprint = Hex<16>;

impl<const N: usize> Hex<N> {
    fn with_text<T>(&self, consume: impl FnOnce(&str) -> T) -> T {
        let mut pairs = [[0; 2]; N];
        // Encoding fails only for a buffer of the wrong length, and this one is exact.
        let _ = hex::encode_to_slice(self.0, pairs.as_flattened_mut());
        consume(str::from_utf8(pairs.as_flattened()).unwrap_or_default())
    }
}

impl Digest {
    /// Computes the SHA-256 of the concatenation of `parts`.
    pub(crate) fn from_parts(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        parts.iter().for_each(|part| hash.update(part));
        Self(hash.finalize().into())
    }

    /// Computes the SHA-256 of the length-prefixed `label` and `fields`.
    pub(crate) fn from_fields(label: &str, fields: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        encode_fields(label, fields, |bytes| hash.update(bytes));
        Self(hash.finalize().into())
    }
}

fn encode_fields(label: &str, fields: &[&[u8]], mut write: impl FnMut(&[u8])) {
    for field in [label.as_bytes()].iter().chain(fields) {
        write(&(field.len() as u64).to_be_bytes());
        write(field);
    }
}

impl<const N: usize> Default for Hex<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.pad(text))
    }
}

impl<const N: usize> fmt::Debug for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> FromStr for Hex<N> {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; N];
        hex::decode_to_slice(text, &mut bytes)?;
        Ok(Self(bytes))
    }
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => self.with_text(|text| serializer.serialize_str(text)),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::codec::deserialize_text_or_bytes(deserializer, Self)
    }
}

/// An HMAC-SHA-256 tag, with the id of its signing key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MacTag {
    /// The id of the signing key.
    pub key: u32,
    /// The HMAC value.
    pub mac: Digest,
}

/// The workspace's secret keys: one for fingerprints, and one or more for signing.
#[derive(Clone)]
pub struct Keyring {
    /// Never rotated, because stored fingerprints must continue to match.
    fingerprint: Hmac<Sha256>,
    signing: (u32, Hmac<Sha256>),
    others: BTreeMap<u32, Hmac<Sha256>>,
}

impl Keyring {
    /// Creates a keyring. The key in `signing` with the greatest id signs, and all of them verify.
    /// Returns `None` if `signing` is empty.
    pub(crate) fn new(
        fingerprint: &SecretBox<[u8; 32]>,
        signing: &BTreeMap<u32, SecretBox<[u8; 32]>>,
    ) -> Option<Self> {
        let create_hmac =
            |key: &SecretBox<[u8; 32]>| Hmac::new_from_slice(key.expose_secret()).ok();
        let mut others: BTreeMap<_, _> = signing
            .iter()
            .map(|(id, key)| Some((*id, create_hmac(key)?)))
            .collect::<Option<_>>()?;
        Some(Self { fingerprint: create_hmac(fingerprint)?, signing: others.pop_last()?, others })
    }

    /// Makes the key `id` sign in place of the newest one. It does nothing if there is no such key.
    pub(crate) fn select_signing_key(&mut self, id: u32) {
        if let Some(selected) = self.others.remove_entry(&id) {
            self.others.extend([std::mem::replace(&mut self.signing, selected)]);
        }
    }

    /// Computes the fingerprint of `fields`. `label` separates different kinds of value.
    pub(crate) fn fingerprint(&self, label: &str, fields: &[&[u8]]) -> Fingerprint {
        Hex(compute_mac(&self.fingerprint, label, fields)
            .0
            .first_chunk()
            .copied()
            .unwrap_or_default())
    }

    /// Derives the secret of the public log's key. Like the fingerprint key, it never changes.
    pub(crate) fn derive_log_secret(&self) -> SecretBox<[u8; 32]> {
        SecretBox::new(compute_mac(&self.fingerprint, "log key", &[]).0.into())
    }

    pub(super) fn sign(&self, label: &str, fields: &[&[u8]]) -> MacTag {
        MacTag { key: self.signing.0, mac: compute_mac(&self.signing.1, label, fields) }
    }

    pub(super) fn verify(&self, seal: &MacTag, label: &str, fields: &[&[u8]]) -> bool {
        self.find_key(seal.key)
            .is_some_and(|key| compute_mac(key, label, fields).0.ct_eq(&seal.mac.0).into())
    }

    pub(super) fn contains_key(&self, id: u32) -> bool {
        self.find_key(id).is_some()
    }

    fn find_key(&self, id: u32) -> Option<&Hmac<Sha256>> {
        if id == self.signing.0 { Some(&self.signing.1) } else { self.others.get(&id) }
    }
}

fn compute_mac(key: &Hmac<Sha256>, label: &str, fields: &[&[u8]]) -> Digest {
    let mut mac = key.clone();
    encode_fields(label, fields, |bytes| mac.update(bytes));
    Hex(mac.finalize().into_bytes().into())
}

impl<const N: usize> From<[u8; N]> for Hex<N> {
    fn from(bytes: [u8; N]) -> Self {
        Self(bytes)
    }
}
