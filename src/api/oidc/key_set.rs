//! The provider's signing keys. They are fetched on first use, for a token that none of them
//! verifies, and periodically while someone is signed in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::provider::ProviderClient;
use crate::logging::GATEWAY_TARGET;

/// The rate limit: a burst of fetches, and then one in each interval.
const FETCH_BURST: u32 = 3;
const FETCH_INTERVAL: Duration = Duration::from_secs(10);
/// After this long the keys are fetched again, so that a withdrawn key stops working.
const MAX_KEY_AGE: Duration = Duration::from_mins(5);
const MAX_KEY_COUNT: usize = 100;

/// A public key, and the exact `issuer` in the discovery document that named it.
#[derive(PartialEq)]
pub(in crate::api) struct SigningKey {
    pub(super) jwk: Jwk,
    pub(super) issuer: String,
}

pub(in crate::api) struct KeySet {
    issuer: String,
    state: Mutex<State>,
    /// Held during a fetch. The `Instant` is when the rate limit's burst is fully available again.
    fetch_lock: Arc<tokio::sync::Mutex<Instant>>,
}

#[derive(Default)]
struct State {
    keys: Vec<Arc<SigningKey>>,
    /// When the last fetch ended, and its error.
    last_fetch: Option<(Instant, Option<String>)>,
}

impl KeySet {
    pub fn new(issuer: &str) -> Arc<Self> {
        let fetch_lock = Arc::new(Instant::now().into());
        Arc::new(Self { issuer: issuer.into(), state: Mutex::default(), fetch_lock })
    }

    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// Whether the provider still published `key` at the last successful fetch.
    pub fn contains(&self, key: &Arc<SigningKey>) -> bool {
        self.state.lock().keys.contains(key)
    }

    /// The keys with the id `key_id`, or every key if that is `None`.
    pub(super) fn list_candidates(&self, key_id: Option<&str>) -> Vec<Arc<SigningKey>> {
        let mut keys = self.state.lock().keys.clone();
        keys.retain(|key| key_id.is_none() || key.jwk.common.key_id.as_deref() == key_id);
        keys
    }

    pub fn is_stale(&self) -> bool {
        self.state.lock().last_fetch.as_ref().is_none_or(|(time, _)| time.elapsed() > MAX_KEY_AGE)
    }

    /// Fetches the keys, unless a concurrent call does or the rate limit forbids it. Returns the error
    /// of the last fetch, after which the earlier keys stay in use.
    pub async fn refresh(self: &Arc<Self>) -> Result<(), String> {
        let started = Instant::now();
        let mut replenished = self.fetch_lock.clone().lock_owned().await;
        let is_fetched =
            self.state.lock().last_fetch.as_ref().is_some_and(|(time, _)| *time > started);
        let now = Instant::now();
        if !is_fetched && *replenished <= now + FETCH_INTERVAL * (FETCH_BURST - 1) {
            *replenished = now.max(*replenished) + FETCH_INTERVAL;
            // The task outlives a caller that disconnects, so the fetch is not wasted.
            let key_set = self.clone();
            let task = tokio::spawn(async move {
                key_set.store_result(key_set.fetch_keys().await);
                drop(replenished);
            });
            drop(task.await);
        }
        self.state.lock().last_fetch.clone().and_then(|(_, error)| error).map_or(Ok(()), Err)
    }

    fn store_result(&self, result: Result<Vec<Arc<SigningKey>>, String>) {
        let mut state = self.state.lock();
        let error = result.map(|keys| state.keys = keys).err();
        if let Some(error) = &error {
            tracing::error!(target: GATEWAY_TARGET, event = "provider-unavailable", error = %error);
        }
        state.last_fetch = Some((Instant::now(), error));
    }

    async fn fetch_keys(&self) -> Result<Vec<Arc<SigningKey>>, String> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        let client = ProviderClient::new(&self.issuer)?;
        let metadata = client.discover(&self.issuer).await?;
        let document: Document = client.fetch_json(&metadata.jwks_uri).await?;
        // A key of an unsupported type does not invalidate the others (RFC 7517, section 5).
        let keys = (document.keys.into_iter())
            .filter_map(|key| serde_json::from_value::<Jwk>(key).ok())
            .filter(|jwk| matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)))
            .map(|jwk| Arc::new(SigningKey { jwk, issuer: metadata.issuer.clone() }));
        Ok(keys.take(MAX_KEY_COUNT).collect())
    }
}
