//! The symmetric signatures of Standard Webhooks.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const SECRET_PREFIX: &str = "whsec_";
const KEY_BYTES: RangeInclusive<usize> = 24..=64;

/// The keys of one webhook. There are several while its secret is being rotated.
pub(super) struct SigningKeys(Vec<Hmac<Sha256>>);

impl SigningKeys {
    /// Parses one or more secrets that are separated by whitespace.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parse_key = |secret: &str| {
            let encoded = secret.strip_prefix(SECRET_PREFIX)?.trim_end_matches('=');
            let key = STANDARD_NO_PAD.decode(encoded).ok()?;
            Hmac::new_from_slice(&key).ok().filter(|_| KEY_BYTES.contains(&key.len()))
        };
        let keys: Option<Vec<_>> = text.split_whitespace().map(parse_key).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or_else(|| {
            "`secret` is not whsec_ followed by 24 to 64 bytes in Base64; generate one with `echo whsec_$(openssl rand -base64 32)`".into()
        })
    }

    /// Returns the value of the `webhook-signature` header.
    pub fn sign(&self, message_id: &str, unix_seconds: i64, body: &str) -> String {
        let content = format!("{message_id}.{unix_seconds}.{body}");
        let sign_with = |key: &Hmac<Sha256>| {
            let tag = key.clone().chain_update(&content).finalize().into_bytes();
            format!("v1,{}", STANDARD.encode(tag))
        };
        self.0.iter().map(sign_with).collect::<Vec<_>>().join(" ")
    }
}
