//! Identifiers that the gateway generates. Request ids increase with time, so inserts append to the
//! store's indexes. No id is a secret.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Digest, Salt, Timestamp, codec};

/// The error for text that is not an id of the expected type. It holds the expected prefix.
#[derive(Debug, thiserror::Error)]
#[error("expected an id that starts with `{0}`")]
pub struct ParseIdError(&'static str);

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty), $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $number);

        impl $name {
            fn with_text<T>(self, consume: impl FnOnce(&str) -> T) -> T {
                let mut text = [0; $prefix.len() + 2 * size_of::<$number>()];
                let (prefix, digits) = text.split_at_mut($prefix.len());
                prefix.copy_from_slice($prefix.as_bytes());
                // Encoding fails only for a buffer of the wrong length, and this one is exact.
                let _ = hex::encode_to_slice(self.0.to_be_bytes(), digits);
                consume(str::from_utf8(&text).unwrap_or_default())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.with_text(|text| f.pad(text))
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                let mut bytes = [0; size_of::<$number>()];
                let digits = text.strip_prefix($prefix).ok_or(ParseIdError($prefix))?;
                hex::decode_to_slice(digits, &mut bytes).map_err(|_| ParseIdError($prefix))?;
                Ok(Self(<$number>::from_be_bytes(bytes)))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match serializer.is_human_readable() {
                    true => self.with_text(|text| serializer.serialize_str(text)),
                    false => serializer.serialize_bytes(&self.0.to_be_bytes()),
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                codec::deserialize_text_or_bytes(deserializer, |bytes| Self(<$number>::from_be_bytes(bytes)))
            }
        }
    };
}

id!(
    /// Identifies a request. Within a workspace, a later request has a greater id.
    RequestId(i64),
    "req-"
);
id!(
    /// Shared by a request and the edits that replace it.
    CorrelationId(i64),
    "cor-"
);
id!(
    /// Identifies one policy decision.
    DecisionId(i64),
    "dec-"
);
id!(
    /// Identifies a challenge, and the answer to it.
    AcknowledgmentId(i64),
    "ack-"
);
id!(
    /// Identifies one grant.
    GrantId(i64),
    "grant-"
);
id!(
    /// Identifies one running gateway as the owner of unfinished requests.
    WorkerId(i64),
    "worker-"
);
id!(
    /// Identifies one execution attempt. External systems use it as their idempotency key, so it is
    /// also unique across workspaces.
    ExecutionId(i128),
    "exec-"
);

impl RequestId {
    /// Returns a lower bound on the ids of requests that arrive at `time` or later.
    pub(crate) fn floor_at(time: Timestamp) -> Self {
        Self(time.0.saturating_mul(1 << 20))
    }

    /// The timestamp in the id's high bits: the request's arrival time, or slightly later.
    pub(crate) fn time(self) -> Timestamp {
        Timestamp(self.0 >> 20)
    }
}

/// Generates ids from the current time and a seeded random number generator.
#[derive(Clone, Debug)]
pub struct IdGenerator {
    last: i64,
    random: fastrand::Rng,
    /// The secret from which the next salt is derived. Each salt replaces it.
    salt_secret: Salt,
}

impl IdGenerator {
    /// Creates a generator. The same `seed` and the same times produce the same ids. Ids reveal
    /// `seed`, so `salt_secret` must be independent of it.
    pub(crate) fn new(seed: u64, salt_secret: Salt) -> Self {
        Self { last: 0, random: fastrand::Rng::with_seed(seed), salt_secret }
    }

    /// Generates a request's salt. It reveals no other salt, and the generator then cannot
    /// recompute it.
    pub(crate) fn next_salt(&mut self) -> Salt {
        let derive = |label| {
            let digest = Digest::from_fields(label, &[&self.salt_secret.0]);
            Salt::from(digest.0.first_chunk().copied().unwrap_or_default())
        };
        let salt;
        (salt, self.salt_secret) = (derive("salt"), derive("next secret"));
        salt
    }

    /// Ensures that the next request id is later than `now`, and greater than `newest`, the
    /// greatest id that any process has stored.
    pub(crate) fn advance(&mut self, now: Timestamp, newest: Option<RequestId>) {
        let time_based_id = RequestId::floor_at(now).0.saturating_add(self.random.i64(0..1 << 19));
        self.last = self.last.max(time_based_id).max(newest.map_or(0, |id| id.0));
    }

    /// Makes every later request id greater than `newest`.
    pub(crate) fn skip_past(&mut self, newest: Option<RequestId>) {
        self.last = self.last.max(newest.map_or(0, |id| id.0));
    }

    /// Returns an independent generator, seeded from this one.
    pub(crate) fn fork(&mut self) -> Self {
        Self::new(self.random.u64(..), self.next_salt())
    }

    /// Generates a request id. The increment is random, so that a caller cannot infer the number of
    /// other callers' requests from its own ids.
    pub(crate) fn next_request_id(&mut self) -> RequestId {
        self.last = self.last.saturating_add(self.random.i64(1..=256));
        RequestId(self.last)
    }

    /// Generates an unordered id of the type that `kind` constructs. It is random because
    /// sequential ids would collide between gateways, which all continue from the same newest
    /// request id.
    pub(crate) fn random_id<T>(&mut self, kind: fn(i64) -> T) -> T {
        kind(self.random.i64(1..))
    }

    /// Generates the execution id of a read. A write's id is derived instead, so that it can be
    /// recomputed after a restore.
    pub(super) fn next_read_execution_id(&mut self) -> ExecutionId {
        ExecutionId(i128::from(self.next_request_id().0) << 64 | i128::from(self.random.u64(..)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn gateways_whose_clock_is_behind_the_newest_request_share_no_id() {
        let mut issued_ids = BTreeSet::new();
        for seed in 0..100 {
            let mut ids = IdGenerator::new(seed, Salt::default());
            ids.advance(Timestamp(1000), Some(RequestId::floor_at(Timestamp(2000))));
            assert!(issued_ids.insert(ids.random_id(AcknowledgmentId)));
        }
    }
}
