//! Checks whether a set of keys belongs to a store, at any schema version and without writing.

use std::collections::BTreeMap;

use super::connection::Connection;
use super::database::{MIGRATIONS, Store};
use super::error::{Result, StoreError};
use super::location::Location;
use super::maintenance::MaintenanceTransaction;
use super::snapshot::read_sealed_receipt;
use super::sqlite;
use super::value::params;
use crate::kernel::{Chain, Digest, Keyring, Request, codec};

const FINGERPRINT_KEY_ID: i64 = -1;
/// How many of the latest rows are tested against a key that has no check value. One match is
/// sufficient, so an altered row is reported by `audit verify` and not as a wrong key.
const SAMPLE_ROW_COUNT: i64 = 4;

/// A hash of each key.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyCheckValues {
    /// The hash of the fingerprint key.
    pub fingerprint: Digest,
    /// The hash of each signing key, by its id.
    pub signing: BTreeMap<u32, Digest>,
}

impl KeyCheckValues {
    /// Whether `self` and `other` have different hashes for the same key.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let differs = |(id, value)| other.signing.get(id).is_some_and(|other| other != value);
        self.fingerprint != other.fingerprint || self.signing.iter().any(differs)
    }

    fn to_rows(&self) -> BTreeMap<i64, Digest> {
        let signing = self.signing.iter().map(|(id, value)| (i64::from(*id), *value));
        signing.chain([(FINGERPRINT_KEY_ID, self.fingerprint)]).collect()
    }
}

/// How a keyring differs from the keys that a store was written with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyMismatch {
    /// The fingerprint key differs.
    #[error("its fingerprint key is not the one that the store was written with")]
    Fingerprint,
    /// The signing key with this id differs.
    #[error("its signing key {0} is not the one that the store was written with")]
    Signing(u32),
    /// The keyring has none of the store's signing keys.
    #[error("it has none of the signing keys that the store was written with")]
    NoSigningKey,
    /// The key that sealed the latest receipt is missing. `sequence` is its first receipt.
    #[error("receipt {sequence} names signing key {id}, which it does not have")]
    Missing {
        /// The receipt's sequence number.
        sequence: i64,
        /// The key's id.
        id: u32,
    },
}

/// A snapshot of a store, with the check values of its keys.
pub struct StoreIdentity {
    connection: Connection,
    recorded: BTreeMap<i64, Digest>,
}

impl StoreIdentity {
    /// Opens a snapshot of the store. It migrates nothing.
    pub fn open(location: &Location) -> Result<Self> {
        let connection = Store::open_unmigrated(location)?.connection;
        connection.begin_read()?;
        let has_table = match &connection {
            Connection::Sqlite(connection) => {
                sqlite::version(connection, &MIGRATIONS)?;
                connection.table_exists(None, "key_checks")?
            }
            Connection::Postgres(_) => true,
        };
        let recorded = if has_table { read_check_values(&connection)? } else { BTreeMap::new() };
        Ok(Self { connection, recorded })
    }

    /// Returns the first difference between the store's keys and `keyring`, whose hashes are `values`.
    pub fn find_mismatch(
        &self,
        keyring: &Keyring,
        values: &KeyCheckValues,
    ) -> Result<Option<KeyMismatch>> {
        if self.matches_fingerprint_key(keyring, values)? == Some(false) {
            return Ok(Some(KeyMismatch::Fingerprint));
        }
        let get_recorded = |id: u32| self.recorded.get(&id.into());
        let differs =
            |(id, value): &(&u32, &Digest)| get_recorded(**id).is_some_and(|old| old != *value);
        if let Some((id, _)) = values.signing.iter().find(differs) {
            return Ok(Some(KeyMismatch::Signing(*id)));
        }
        let is_any_recorded = values.signing.keys().any(|id| get_recorded(*id).is_some());
        if !self.recorded.is_empty() && !is_any_recorded {
            return Ok(Some(KeyMismatch::NoSigningKey));
        }
        let sql = "SELECT key FROM receipts ORDER BY sequence DESC LIMIT 1";
        let last_id = self.connection.query_optional(sql, &[], |row| Ok(row.get(0).ok()))?;
        let Some(id) = last_id.flatten() else { return Ok(None) };
        if !values.signing.contains_key(&id) {
            let sql = "SELECT sequence FROM receipts WHERE key = ? ORDER BY sequence LIMIT 1";
            let sequence = self.connection.query_scalar(sql, params![id])?.unwrap_or_default();
            return Ok(Some(KeyMismatch::Missing { sequence, id }));
        }
        let is_verified =
            get_recorded(id).is_some() || self.verifies_recent_receipt(keyring, id)?;
        Ok((!is_verified).then_some(KeyMismatch::Signing(id)))
    }

    /// Whether the store was written with this fingerprint key, or `None` if no row depends on the key.
    pub fn matches_fingerprint_key(
        &self,
        keyring: &Keyring,
        values: &KeyCheckValues,
    ) -> Result<Option<bool>> {
        if let Some(recorded) = self.recorded.get(&FINGERPRINT_KEY_ID) {
            return Ok(Some(*recorded == values.fingerprint));
        }
        // Schema versions 1 and 2 have no check values, but have the fingerprint of each resource.
        let rows: Vec<(Vec<u8>, Vec<u8>, String)> = self.connection.query_all(
            "SELECT body, requests.resource, contents.resource FROM contents CROSS JOIN requests
             WHERE requests.id = contents.id AND requests.resource IS NOT NULL ORDER BY contents.id DESC LIMIT ?",
            params![SAMPLE_ROW_COUNT],
            |row| Ok((row.get(0)?, row.get(1)?, row.get_string(2)?)),
        )?;
        let matches = rows.iter().filter_map(|(body, stored, resource)| {
            let request: Request = codec::decode(body).ok()?;
            let fields = [request.action()?.connector.as_bytes(), resource.as_bytes()];
            Some(keyring.fingerprint("resource", &fields).0 == **stored)
        });
        Ok(matches.max())
    }

    fn verifies_recent_receipt(&self, keyring: &Keyring, id: u32) -> Result<bool> {
        let sql = "SELECT sequence, key, mac, reason, body,
                          (SELECT mac FROM receipts WHERE sequence = latest.sequence - 1)
                   FROM receipts AS latest ORDER BY sequence DESC LIMIT ?";
        let mut is_verified = false;
        self.connection.visit_rows(sql, params![SAMPLE_ROW_COUNT], |row| {
            let receipt = read_sealed_receipt(row);
            let head = Digest::from(row.get::<[u8; 32]>(5).unwrap_or_default());
            let mut chain = Chain { length: receipt.sequence.saturating_sub(1), head };
            is_verified =
                receipt.mac_tag.key == id && chain.verify_next(receipt, keyring, None).is_ok();
            Ok::<_, StoreError>(!is_verified)
        })?;
        Ok(is_verified)
    }
}

impl Store {
    /// Records the check values of keys that are new to the store. They must have been verified.
    pub fn record_key_check_values(&mut self, values: &KeyCheckValues) -> Result<()> {
        let recorded = read_check_values(self.read()?.connection)?;
        if values.to_rows().keys().all(|id| recorded.contains_key(id)) {
            return Ok(());
        }
        let transaction = self.begin_maintenance()?;
        transaction.record_key_check_values(values)?;
        transaction.commit()
    }
}

impl MaintenanceTransaction<'_> {
    /// As [`Store::record_key_check_values`], in this transaction.
    pub fn record_key_check_values(&self, values: &KeyCheckValues) -> Result<()> {
        let sql = "INSERT INTO key_checks (id, value) VALUES (?, ?) ON CONFLICT DO NOTHING";
        let mut rows = values.to_rows().into_iter();
        rows.try_for_each(|(id, value)| self.connection.execute(sql, params![id, value.0]))
    }
}

fn read_check_values(connection: &Connection) -> Result<BTreeMap<i64, Digest>> {
    let rows = connection.query_all("SELECT id, value FROM key_checks", &[], |row| {
        Ok((row.get(0)?, row.get::<[u8; 32]>(1)?.into()))
    })?;
    Ok(rows.into_iter().collect())
}
