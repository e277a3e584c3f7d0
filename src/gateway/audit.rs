//! Reads and verifies receipts, with their internal reason codes, for the workspace's administrator.
//! A [`Client`](super::Client) has no access to them.

use crate::kernel::{Chain, ChainError, Checkpoint, Keyring, RequestId, SignedReceipt, State};
use crate::store::{Snapshot, Store, StoreError};

const ALL_SEQUENCES: std::ops::RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// Why evidence could not be verified.
#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    /// The chain was read, and is not intact.
    #[error(transparent)]
    Broken(#[from] ChainError),
    /// The store could not be read.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Verifies the whole chain in constant memory, and stops at the first invalid receipt.
pub fn verify(
    store: &mut Store,
    keys: &Keyring,
    checkpoint: Option<&Checkpoint>,
) -> Result<Chain, AuditError> {
    let mut chain = Chain::default();
    checkpoint.map_or(Ok(()), |checkpoint| checkpoint.verify(keys))?;
    store.read()?.visit_receipts(ALL_SEQUENCES, |signed| {
        chain.verify_next(signed, keys, checkpoint).map_err(AuditError::from)
    })?;
    checkpoint.map_or(Ok(()), |checkpoint| chain.verify_length(checkpoint))?;
    Ok(chain)
}

/// Calls `visit` with every receipt, in order.
pub fn export<E: From<StoreError>>(
    snapshot: &Snapshot<'_>,
    visit: impl FnMut(SignedReceipt<'_>) -> Result<(), E>,
) -> Result<(), E> {
    snapshot.visit_receipts(ALL_SEQUENCES, visit)
}

/// Calls `visit` with the receipts of request `id`, of those that it replaces and of those that replace
/// it, in order. Returns whether request `id` exists.
pub fn trace<E: From<StoreError>>(
    snapshot: &Snapshot<'_>,
    id: RequestId,
    mut visit: impl FnMut(SignedReceipt<'_>) -> Result<(), E>,
) -> Result<bool, E> {
    let mut rows = snapshot.rows();
    let Some(request) = rows.get_request(id)? else { return Ok(false) };
    let (mut next, mut sequences) = (Some(RequestId(request.correlation.0)), Vec::new());
    while let Some(id) = next {
        let request = rows.require_request(id)?;
        sequences.extend(request.list_all_receipts());
        next = if let State::Replaced(replacement) = request.state() {
            Some(*replacement)
        } else {
            None
        };
    }
    sequences.sort_unstable();
    sequences
        .into_iter()
        .try_for_each(|sequence: i64| snapshot.visit_receipts(sequence..=sequence, &mut visit))?;
    Ok(true)
}
