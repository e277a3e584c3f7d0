//! Encrypts an event stream's position. A plain sequence number would tell a person how much other
//! tenants have done.

use aes_siv::{KeyInit, siv::Aes128Siv};

use crate::kernel::Keyring;

fn create_cipher(keys: &Keyring) -> Option<Aes128Siv> {
    let key = ["cursor mac", "cursor cipher"].map(|label| keys.fingerprint(label, &[]).0);
    Aes128Siv::new_from_slice(key.as_flattened()).ok()
}

/// Encodes `sequence` as a cursor that only `person` can use. Equal arguments give equal cursors.
pub(super) fn encode_cursor(keys: &Keyring, person: &str, sequence: i64, salt: u64) -> String {
    let plaintext = [sequence.to_be_bytes(), salt.to_be_bytes()];
    let ciphertext = create_cipher(keys)
        .and_then(|mut cipher| cipher.encrypt([person], plaintext.as_flattened()).ok());
    hex::encode(ciphertext.unwrap_or_default())
}

/// Returns the sequence number in `cursor`, if it was encoded for `person` with these keys.
pub(super) fn decode_cursor(keys: &Keyring, person: &str, cursor: &str) -> Option<i64> {
    let plaintext = create_cipher(keys)?.decrypt([person], &hex::decode(cursor).ok()?).ok()?;
    plaintext.first_chunk().copied().map(i64::from_be_bytes)
}
