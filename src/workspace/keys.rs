//! `keys.toml`: the fingerprint key, and every signing key that has ever signed a receipt.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, ExposeSecretMut, SecretBox, SecretString};
use serde::Deserialize;

use super::config::{self, ConfigError, Files};
use crate::kernel::{Digest, Keyring};
use crate::store::KeyCheckValues;

pub(super) const FILE: &str = "keys.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    fingerprint: String,
    signing: BTreeMap<String, String>,
}

/// The parsed contents of `keys.toml`.
pub(super) struct Keys {
    pub keyring: Keyring,
    /// Identifies each key without revealing it.
    pub check_values: KeyCheckValues,
    /// The signing keys as hex, by id.
    signing: BTreeMap<u32, SecretString>,
    /// The file's text, which new keys are appended to.
    text: SecretString,
}

pub(super) fn parse(files: &Files) -> Result<Keys, ConfigError> {
    // A parser's message could quote a key, so every error uses one fixed message.
    let to_invalid_keys_error = |line| ConfigError {
        line,
        ..ConfigError::new(FILE, "the keys are missing or damaged; restore this file from a backup")
    };
    let text = config::get_text(files, FILE)?;
    let file: KeyFile =
        config::parse(files, FILE).map_err(|error| to_invalid_keys_error(error.line))?;
    let build_keys = || {
        let signing: BTreeMap<u32, SecretString> = (file.signing.into_iter())
            .map(|(id, key)| Some((id.parse().ok()?, key.into())))
            .collect::<Option<_>>()?;
        let fingerprint_key = decode_key(&file.fingerprint.into())?;
        let signing_keys: BTreeMap<u32, _> =
            signing.iter().map(|(id, key)| Some((*id, decode_key(key)?))).collect::<Option<_>>()?;
        let check_values = KeyCheckValues {
            fingerprint: compute_check_value(&fingerprint_key),
            signing: signing_keys.iter().map(|(id, key)| (*id, compute_check_value(key))).collect(),
        };
        let keyring = Keyring::new(&fingerprint_key, &signing_keys)?;
        Some(Keys { keyring, check_values, signing, text: text.into() })
    };
    build_keys().ok_or_else(|| to_invalid_keys_error(None))
}

fn decode_key(text: &SecretString) -> Option<SecretBox<[u8; 32]>> {
    let mut key = SecretBox::<[u8; 32]>::default();
    hex::decode_to_slice(text.expose_secret(), key.expose_secret_mut()).ok()?;
    Some(key)
}

/// A key is 256 random bits, so its hash does not reveal it.
fn compute_check_value(key: &SecretBox<[u8; 32]>) -> Digest {
    Digest::from_fields("key-check-v1", &[key.expose_secret()])
}

impl Keys {
    /// The id of the active signing key.
    pub fn newest_id(&self) -> u32 {
        self.signing.keys().last().copied().unwrap_or_default()
    }

    /// Returns the keyring that signs with the newest key in `published`. It is `None` if that key is
    /// missing, or if any key differs from a published one.
    pub fn select_keyring(&self, published: &KeyCheckValues) -> Option<Keyring> {
        let id = published.signing.keys().last().filter(|id| self.signing.contains_key(id))?;
        let mut keyring = self.keyring.clone();
        keyring.select_signing_key(*id);
        (!self.check_values.conflicts_with(published)).then_some(keyring)
    }

    /// The file's text.
    pub fn text(&self) -> &str {
        self.text.expose_secret()
    }

    /// These keys with `lines` appended to their `[signing]` table.
    pub fn append(&self, lines: &str) -> Result<Self, ConfigError> {
        parse(&Files::from([(FILE.into(), format!("{}\n{lines}", self.text().trim_end()))]))
    }

    /// The lines for the signing keys of `other` that these lack. There are none if the two files
    /// disagree on any key, since they then belong to different workspaces.
    pub fn list_missing_lines(&self, other: &Self) -> Vec<String> {
        if self.check_values.conflicts_with(&other.check_values) {
            return Vec::new();
        }
        let missing = other.signing.iter().filter(|(id, _)| !self.signing.contains_key(id));
        missing.map(|(id, key)| format!("{id} = \"{}\"\n", key.expose_secret())).collect()
    }
}

/// Generates the text of a new `keys.toml`.
pub(super) fn generate() -> std::io::Result<String> {
    Ok(format!(
        "# Secret. Whoever reads this can forge evidence; without it, none can be verified. Back it up.\n\
         fingerprint = \"{}\"\n\n\
         # The highest number signs. `countersign keys rotate` adds one. Keep the old ones: they verify.\n\
         [signing]\n{}",
        generate_hex_key()?,
        generate_signing_line(1)?
    ))
}

/// Generates the `[signing]` line for a new key with `id`.
pub(super) fn generate_signing_line(id: u32) -> std::io::Result<String> {
    Ok(format!("{id} = \"{}\"\n", generate_hex_key()?))
}

fn generate_hex_key() -> std::io::Result<String> {
    let mut key = SecretBox::<[u8; 32]>::default();
    getrandom::fill(key.expose_secret_mut()).map_err(std::io::Error::other)?;
    Ok(hex::encode(key.expose_secret()))
}
