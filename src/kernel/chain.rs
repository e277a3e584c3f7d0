//! The HMAC chain of receipts, and its checkpoints.

use serde::{Deserialize, Serialize};

use super::{Digest, Keyring, MacTag, Receipt, codec};

/// A receipt as it is stored: the exact bytes that were signed, and its sequence number.
#[derive(Clone, Copy, Debug)]
pub struct SignedReceipt<'a> {
    /// The position in the chain, starting at 1.
    pub sequence: i64,
    /// The reason code as plain text, for queries. Empty if the event has none.
    pub reason: &'a [u8],
    /// The [`Receipt`], in the storage encoding.
    pub body: &'a [u8],
    /// The MAC over `sequence`, the previous receipt's MAC, `reason` and `body`.
    pub mac_tag: MacTag,
}

impl SignedReceipt<'_> {
    /// Decodes `body`.
    pub fn decode(&self) -> Result<Receipt, codec::CodecError> {
        codec::decode(self.body)
    }
}

/// The length and the head of a receipt chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chain {
    /// The number of receipts.
    pub length: i64,
    /// The MAC of the last receipt.
    pub head: Digest,
}

/// The first failure in the verification of a receipt chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    /// No receipt has this sequence number.
    #[error("receipt {0} is missing: it was removed or renumbered")]
    Missing(i64),
    /// The MAC of the receipt with this sequence number is invalid.
    #[error("receipt {0} does not match its seal: it was changed, moved or forged")]
    Changed(i64),
    /// The receipt's signing key is not in the keyring.
    #[error("receipt {0} names signing key {1}, which this workspace does not have")]
    UnknownKey(i64, u32),
    /// The chain is shorter than the checkpoint.
    #[error("receipt {0} is missing: the chain was truncated, and the checkpoint has {1} receipts")]
    Truncated(i64, i64),
    /// The receipt's MAC differs from the head in the checkpoint.
    #[error("receipt {0} is not the one in the checkpoint: the chain was rewritten")]
    Rewritten(i64),
    /// The tree of this many receipts has another root hash than the checkpoint.
    #[error(
        "receipts 1 to {0} are not those in the checkpoint: the chain was rewritten or restored"
    )]
    OtherRoot(i64),
    /// A receipt in this range differs from the one that was verified earlier.
    #[error("one of receipts {0} to {1} was changed or removed; `audit verify` names it")]
    ChangedWithin(i64, i64),
    /// The checkpoint's own MAC is invalid.
    #[error("the checkpoint was changed, or was not signed by this workspace")]
    Checkpoint,
}

impl Chain {
    /// Signs `reason` and `body` as the next receipt, and advances the chain.
    pub fn append(&mut self, reason: &[u8], body: &[u8], keys: &Keyring) -> MacTag {
        self.length += 1;
        let mac_tag =
            keys.sign("receipt-v1", &[&self.length.to_be_bytes(), &self.head.0, reason, body]);
        self.head = mac_tag.mac;
        mac_tag
    }

    /// Verifies that `receipt` is the next in the chain and matches `checkpoint`, if one is given,
    /// and advances the chain.
    pub fn verify_next(
        &mut self,
        receipt: SignedReceipt<'_>,
        keys: &Keyring,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(), ChainError> {
        let (length, mac_tag) = (self.length + 1, receipt.mac_tag);
        if receipt.sequence != length {
            Err(ChainError::Missing(length))
        } else if !keys.contains_key(mac_tag.key) {
            Err(ChainError::UnknownKey(length, mac_tag.key))
        } else if !keys.verify(
            &mac_tag,
            "receipt-v1",
            &[&length.to_be_bytes(), &self.head.0, receipt.reason, receipt.body],
        ) {
            Err(ChainError::Changed(length))
        } else if checkpoint.is_some_and(|checkpoint| {
            checkpoint.chain.length == length && checkpoint.chain.head != mac_tag.mac
        }) {
            Err(ChainError::Rewritten(length))
        } else {
            *self = Self { length, head: mac_tag.mac };
            Ok(())
        }
    }

    /// Verifies that the chain, after its last receipt, is at least as long as `checkpoint`.
    pub fn verify_length(&self, checkpoint: &Checkpoint) -> Result<(), ChainError> {
        let length = checkpoint.chain.length;
        if self.length < length {
            Err(ChainError::Truncated(self.length + 1, length))
        } else {
            Ok(())
        }
    }

    /// Signs the current length and head, for storage outside the workspace.
    pub fn sign_checkpoint(self, keys: &Keyring) -> Checkpoint {
        Checkpoint {
            chain: self,
            mac_tag: keys.sign("checkpoint-v1", &[&self.length.to_be_bytes(), &self.head.0]),
        }
    }
}

/// A signed chain length and head. It detects truncation of the chain, which the chain's own MACs
/// cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    chain: Chain,
    #[serde(rename = "seal")]
    mac_tag: MacTag,
}

impl Checkpoint {
    /// Verifies the checkpoint's MAC with `keys`.
    pub fn verify(&self, keys: &Keyring) -> Result<(), ChainError> {
        let Chain { length, head } = self.chain;
        let is_valid =
            keys.verify(&self.mac_tag, "checkpoint-v1", &[&length.to_be_bytes(), &head.0]);
        if is_valid { Ok(()) } else { Err(ChainError::Checkpoint) }
    }
}
