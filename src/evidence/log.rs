//! The receipts as the leaves of a Merkle tree. The tree is built on demand and takes no lock. A
//! cache has one hash for each tile of receipts, so a proof reads only the tiles that it touches.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::checkpoint::{ConsistencyProof, LogCheckpoint};
use super::merkle::{self, Subtree};
use crate::gateway::audit::AuditError;
use crate::kernel::{Chain, ChainError, Digest, Fingerprint, Keyring, SignedReceipt, codec};
use crate::store::{Snapshot, StoreError};

/// A tile is a subtree of this height.
const TILE_HEIGHT: u32 = 8;
const TILE_SIZE: u64 = 1 << TILE_HEIGHT;
/// The size of a leaf's sequence number, key id and MAC, which precede the receipt's body.
pub(super) const LEAF_HEADER_BYTES: usize = 44;

/// The hashes of the complete tiles, whose receipts have been verified.
#[derive(Default, Serialize, Deserialize)]
pub struct TreeCache {
    /// The chain at the end of the last tile.
    chain: Chain,
    tile_hashes: Vec<Digest>,
}

impl TreeCache {
    /// Reads the result of [`Self::encode`]. Any other bytes give an empty cache.
    pub fn decode(bytes: &[u8], keys: &Keyring) -> Self {
        let is_authentic =
            |(mac, body): &(&[u8; 16], &[u8])| compute_mac(body, keys).0.ct_eq(*mac).into();
        let parts = bytes.split_first_chunk().filter(is_authentic);
        parts.and_then(|(_, body)| codec::decode(body).ok()).unwrap_or_default()
    }

    pub fn encode(&self, keys: &Keyring) -> Vec<u8> {
        let mut body = Vec::new();
        // A failure leaves bytes that do not decode.
        let _ = codec::encode(self, &mut body);
        [&compute_mac(&body, keys).0, &body[..]].concat()
    }

    /// Changes whenever a tile is added or replaced.
    pub fn end(&self) -> Chain {
        self.chain
    }

    /// Whether `snapshot` has the receipts that the cache was built from. A restore can replace
    /// them.
    fn is_prefix_of(&self, snapshot: &Snapshot<'_>) -> Result<bool, StoreError> {
        let mut is_prefix = false;
        snapshot.visit_receipt(self.chain.length, |receipt| {
            is_prefix = receipt.mac_tag.mac == self.chain.head;
            Ok(())
        })?;
        Ok(is_prefix)
    }
}

fn compute_mac(body: &[u8], keys: &Keyring) -> Fingerprint {
    keys.fingerprint("tree cache", &[body])
}

/// The tree of every receipt in a snapshot.
pub struct Log<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    size: u64,
    /// Element `n` has the hash of each complete subtree of 2^`n` tiles.
    levels: Vec<Vec<Digest>>,
    /// The leaf hashes of the tiles that have been read, by tile index.
    tiles: BTreeMap<u64, Vec<Digest>>,
}

impl<'a> Log<'a> {
    /// Verifies the receipts that `cache` lacks, and adds their complete tiles to it.
    pub fn load(
        snapshot: &'a Snapshot<'a>,
        keys: &Keyring,
        cache: &mut TreeCache,
    ) -> Result<Self, AuditError> {
        if !cache.is_prefix_of(snapshot)? {
            *cache = TreeCache::default();
        }
        let (mut chain, mut leaves) = (cache.chain, Vec::new());
        let first_sequence = if chain.length == 0 { i64::MIN } else { chain.length + 1 };
        snapshot.visit_receipts(first_sequence..=i64::MAX, |receipt| {
            chain.verify_next(receipt, keys, None)?;
            leaves.push(hash_receipt(receipt));
            if leaves.len() as u64 == TILE_SIZE {
                cache.tile_hashes.push(merkle::compute_root(&leaves));
                cache.chain = chain;
                leaves.clear();
            }
            Ok::<_, AuditError>(())
        })?;
        let hash_pairs = |level: &Vec<Digest>| {
            let pairs = level.as_chunks().0.iter();
            (level.len() > 1)
                .then(|| pairs.map(|[left, right]| merkle::hash_node(*left, *right)).collect())
        };
        Ok(Self {
            snapshot,
            size: chain.length.unsigned_abs(),
            levels: std::iter::successors(Some(cache.tile_hashes.clone()), hash_pairs).collect(),
            tiles: BTreeMap::from([(cache.tile_hashes.len() as u64, leaves)]),
        })
    }

    /// The checkpoint of the whole log.
    pub fn compute_checkpoint(&mut self) -> Result<LogCheckpoint, AuditError> {
        Ok(LogCheckpoint { size: self.size, root: self.hash_subtree(0..self.size)? })
    }

    /// Fails unless the log starts with the receipts that `checkpoint` covers.
    pub fn verify_prefix(&mut self, checkpoint: LogCheckpoint) -> Result<(), AuditError> {
        let [size, expected_size] = [self.size, checkpoint.size].map(to_sequence);
        if checkpoint.size > self.size {
            Err(ChainError::Truncated(size + 1, expected_size).into())
        } else if self.hash_subtree(0..checkpoint.size)? != checkpoint.root {
            Err(ChainError::OtherRoot(expected_size).into())
        } else {
            Ok(())
        }
    }

    /// Proves that the log at `new` starts with the log at `old`, which must not be longer.
    pub fn prove_consistency(
        &mut self,
        old: LogCheckpoint,
        new: LogCheckpoint,
    ) -> Result<ConsistencyProof, AuditError> {
        [old, new].into_iter().try_for_each(|checkpoint| self.verify_prefix(checkpoint))?;
        let subtrees = merkle::list_consistency_subtrees(old.size, new.size);
        self.hash_subtrees(subtrees).map(ConsistencyProof)
    }

    /// Proves that the receipt with the number `sequence` is in the whole log.
    pub(super) fn prove_inclusion(&mut self, sequence: i64) -> Result<Vec<Digest>, AuditError> {
        let index = sequence.unsigned_abs().saturating_sub(1);
        self.hash_subtrees(merkle::list_inclusion_subtrees(index, self.size))
    }

    fn hash_subtrees(&mut self, subtrees: Vec<Subtree>) -> Result<Vec<Digest>, AuditError> {
        subtrees.into_iter().map(|subtree| self.hash_subtree(subtree)).collect()
    }

    fn hash_subtree(&mut self, subtree: Subtree) -> Result<Digest, AuditError> {
        let leaf_count = subtree.end - subtree.start;
        if leaf_count.is_power_of_two()
            && let Some(level) = leaf_count.ilog2().checked_sub(TILE_HEIGHT)
            && let Some(hash) = self.find_hash(level, subtree.start / leaf_count)
        {
            return Ok(hash);
        }
        if let Some((left, right)) = merkle::split(&subtree).filter(|_| leaf_count > TILE_SIZE) {
            return Ok(merkle::hash_node(self.hash_subtree(left)?, self.hash_subtree(right)?));
        }
        let start = (subtree.start % TILE_SIZE) as usize;
        let leaves =
            self.load_tile(subtree.start / TILE_SIZE)?.get(start..start + leaf_count as usize);
        Ok(merkle::compute_root(leaves.ok_or(ChainError::Missing(to_sequence(subtree.end)))?))
    }

    fn find_hash(&self, level: u32, index: u64) -> Option<Digest> {
        self.levels.get(level as usize)?.get(usize::try_from(index).ok()?).copied()
    }

    /// Returns the leaf hashes of tile `index`. It fails if a receipt has changed since it was verified.
    fn load_tile(&mut self, index: u64) -> Result<&[Digest], AuditError> {
        let expected = self.find_hash(0, index);
        let entry = match self.tiles.entry(index) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let [first, last] = [index * TILE_SIZE + 1, (index + 1) * TILE_SIZE].map(to_sequence);
        let mut leaves = Vec::new();
        self.snapshot.visit_receipts(first..=last, |receipt| {
            leaves.push(hash_receipt(receipt));
            Ok::<_, StoreError>(())
        })?;
        if expected != Some(merkle::compute_root(&leaves)) {
            return Err(ChainError::ChangedWithin(first, last).into());
        }
        Ok(entry.insert(leaves))
    }
}

/// The sequence number of the last of `count` receipts.
fn to_sequence(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// The MAC makes a leaf's hash useless for testing a guess at the receipt.
pub(super) fn encode_leaf_header(receipt: SignedReceipt<'_>) -> Vec<u8> {
    let SignedReceipt { sequence, mac_tag, .. } = receipt;
    [&sequence.to_be_bytes()[..], &mac_tag.key.to_be_bytes(), &mac_tag.mac.0].concat()
}

fn hash_receipt(receipt: SignedReceipt<'_>) -> Digest {
    merkle::hash_leaf([&encode_leaf_header(receipt), receipt.body])
}
