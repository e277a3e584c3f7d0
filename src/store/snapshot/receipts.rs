//! Reads the chain of receipts.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::transaction::Snapshot;
use crate::kernel::{Digest, MacTag, RequestId, SignedReceipt};
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};
use crate::store::load::read_chain;
use crate::store::value::params;

/// How many receipts one query reads.
const PAGE_SIZE: i64 = 8192;

impl Snapshot<'_> {
    /// Returns the sequence number of the last receipt.
    pub fn get_chain_length(&self) -> Result<i64> {
        Ok(read_chain(self.connection)?.length)
    }

    /// Lists the requests that have a receipt in `sequences`, each with its last sequence number there.
    pub fn list_changed_requests(
        &self,
        sequences: RangeInclusive<i64>,
    ) -> Result<BTreeMap<RequestId, i64>> {
        let mut changed = BTreeMap::new();
        self.visit_receipts(sequences, |sealed| {
            // A receipt that counts throttled proposals has no request.
            let id = sealed.decode().ok().and_then(|receipt| receipt.request_id);
            changed.extend(id.map(|id| (id, sealed.sequence)));
            Ok::<_, StoreError>(())
        })?;
        Ok(changed)
    }

    /// Calls `visit` with the receipt that has the number `sequence`, if there is one.
    pub fn visit_receipt(
        &self,
        sequence: i64,
        mut visit: impl FnMut(SignedReceipt<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.uncommitted_receipts.0.iter().find(|row| row.sequence == sequence) {
            Some(row) => visit(SignedReceipt {
                sequence,
                reason: row.reason.as_bytes(),
                body: &row.body,
                mac_tag: row.seal,
            }),
            None => self.visit_receipts(sequence..=sequence, visit),
        }
    }

    /// Calls `visit` with each receipt in `sequences`, in order and in constant memory.
    pub fn visit_receipts<E: From<StoreError>>(
        &self,
        sequences: RangeInclusive<i64>,
        mut visit: impl FnMut(SignedReceipt<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let sql = "SELECT sequence, key, mac, reason, body FROM receipts
                   WHERE sequence BETWEEN ? AND ? ORDER BY sequence LIMIT ?";
        let mut next_start = Some(*sequences.start());
        while let Some(start) = next_start.take() {
            let mut row_count = 0;
            self.connection.visit_rows(sql, params![start, sequences.end(), PAGE_SIZE], |row| {
                let receipt = read_sealed_receipt(row);
                row_count += 1;
                next_start = receipt.sequence.checked_add(1).filter(|_| row_count == PAGE_SIZE);
                visit(receipt).map(|()| true)
            })?;
        }
        Ok(())
    }
}

/// Reads a row of `receipts`. A column of the wrong type reads as empty, so that verification fails
/// and names the receipt.
pub(in crate::store) fn read_sealed_receipt(row: &dyn Row) -> SignedReceipt<'_> {
    let get_bytes = |column| row.get_bytes(column).unwrap_or_default();
    let mac = Digest::from(row.get::<[u8; 32]>(2).unwrap_or_default());
    SignedReceipt {
        sequence: row.get(0).unwrap_or_default(),
        mac_tag: MacTag { key: row.get(1).unwrap_or_default(), mac },
        reason: get_bytes(3),
        body: get_bytes(4),
    }
}
