//! What one process knows about a shared database: its time, its version and its documents.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use super::clock::{ServerClock, read_uptime};
use super::connection::Connection;
use super::documents::Documents;
use super::head::{self, Witness};
use super::schema;
use super::session::Session;
use crate::kernel::Timestamp;
use crate::store::Store;
use crate::store::error::{Result, StoreError};

/// How long after the last contact with the database its documents count as current.
pub(super) const MAX_DOCUMENTS_AGE: Duration = Duration::from_secs(3);
const MAX_IDLE_SESSIONS: usize = 2;

/// What a shared database needs from the host that uses it.
pub trait HostEnvironment: Send + Sync {
    /// Reads the database's URL. It is called for each new connection.
    fn read_url(&self) -> std::result::Result<SecretString, String>;

    /// The directory against which the URL's `sslrootcert` is resolved.
    fn directory(&self) -> &Path;

    /// Returns the bytes of the last [`Self::save_witness`] on this host.
    fn load_witness(&self) -> Option<Vec<u8>>;

    /// Stores the latest state of the store that this process has seen.
    fn save_witness(&self, bytes: &[u8]);
}

/// A PostgreSQL database that holds a store.
pub struct SharedDatabase {
    environment: Box<dyn HostEnvironment>,
    idle_sessions: Mutex<Vec<Session>>,
    is_migrated: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    witness: Option<Witness>,
    saved_witness: Option<Witness>,
    /// The greatest version that a query or a notification has reported.
    version: i64,
    clock: ServerClock,
    documents: Option<Arc<Documents>>,
    /// The uptime as of which `documents` are known to be current.
    confirmed_at: Duration,
    /// While there is a monitor, `version` and `documents` stay current without a query.
    monitor_count: usize,
}

impl fmt::Debug for SharedDatabase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedDatabase").finish_non_exhaustive()
    }
}

impl SharedDatabase {
    /// Creates the handle without connecting.
    pub fn new(environment: impl HostEnvironment + 'static) -> Arc<Self> {
        let witness =
            environment.load_witness().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Arc::new(Self {
            environment: Box::new(environment),
            idle_sessions: Mutex::default(),
            is_migrated: false.into(),
            state: State { witness, saved_witness: witness, ..State::default() }.into(),
        })
    }

    /// The server's time. Before the first query it is this host's.
    pub fn now(&self) -> Timestamp {
        let estimate = self.state.lock().clock.estimate_time(read_uptime());
        estimate.unwrap_or_else(|| jiff::Timestamp::now().into())
    }

    /// Returns the documents: those that a monitor has last seen, or else after a query.
    pub fn get_documents(self: &Arc<Self>) -> Result<Arc<Documents>> {
        if self.get_notified_version().is_none() {
            self.refresh()?;
        }
        self.state.lock().documents.clone().ok_or(StoreError::NoStore)
    }

    /// Whether another host may have changed the documents without this one's knowledge.
    pub fn is_out_of_contact(&self) -> bool {
        read_uptime().saturating_sub(self.state.lock().confirmed_at) > MAX_DOCUMENTS_AGE
    }

    /// Queries the version, the time and the documents, and returns the store's epoch. It fails if
    /// the database may have lost commits.
    pub fn refresh(self: &Arc<Self>) -> Result<i64> {
        Ok(head::read_head(&Connection::new(self))?.epoch)
    }

    /// A number that grows with each change of the store, or `None` if no monitor keeps it current.
    pub fn get_notified_version(&self) -> Option<i64> {
        let state = self.state.lock();
        (state.monitor_count > 0).then_some(state.version)
    }

    /// Stores the witness, so that a later process on this host detects a rollback too.
    pub fn save_witness(&self) {
        let mut state = self.state.lock();
        let witness = state.witness;
        let is_new = std::mem::replace(&mut state.saved_witness, witness) != witness;
        drop(state);
        if is_new && let Ok(bytes) = serde_json::to_vec(&witness) {
            self.environment.save_witness(&bytes);
        }
    }

    pub(in crate::store) fn migrate_once(&self, store: &mut Store) -> Result<()> {
        if !self.is_migrated.load(SeqCst) {
            schema::migrate(store)?;
            self.is_migrated.store(true, SeqCst);
        }
        Ok(())
    }

    pub(super) fn connect(&self) -> Result<Session> {
        let url = self.environment.read_url().map_err(StoreError::Unreachable)?;
        Session::connect(url.expose_secret(), self.environment.directory())
    }

    pub(super) fn take_idle_session(&self) -> Option<Session> {
        self.idle_sessions.lock().pop()
    }

    pub(super) fn add_idle_session(&self, session: Session) {
        let mut sessions = self.idle_sessions.lock();
        if sessions.len() < MAX_IDLE_SESSIONS {
            sessions.push(session);
        }
    }

    pub(super) fn get_witness(&self) -> Option<Witness> {
        self.state.lock().witness
    }

    pub(super) fn record_witness(&self, witness: Witness) {
        self.record_version(witness.version);
        let recorded = &mut self.state.lock().witness;
        *recorded = recorded.filter(|old| old.version >= witness.version).or(Some(witness));
    }

    pub(super) fn record_version(&self, version: i64) {
        let recorded = &mut self.state.lock().version;
        *recorded = version.max(*recorded);
    }

    pub(super) fn record_time(&self, time: Timestamp, send_time: Duration) {
        self.state.lock().clock.add_sample(time, send_time, read_uptime());
    }

    pub(super) fn get_documents_version(&self) -> i64 {
        self.state.lock().documents.as_ref().map_or(-1, |documents| documents.version)
    }

    /// Reads the documents unless they have `version`, which was current at the uptime `send_time`.
    pub(super) fn refresh_documents(
        &self,
        connection: &Connection,
        version: i64,
        send_time: Duration,
    ) -> Result<()> {
        let is_outdated = self.get_documents_version() < version;
        let documents = is_outdated.then(|| Documents::read(connection, version)).transpose()?;
        let mut state = self.state.lock();
        if state.documents.as_ref().is_none_or(|cached| cached.version < version) {
            state.documents = documents.map(Arc::new);
        }
        state.confirmed_at = state.confirmed_at.max(send_time);
        Ok(())
    }

    pub(super) fn change_monitor_count(&self, change: isize) {
        let count = &mut self.state.lock().monitor_count;
        *count = count.saturating_add_signed(change);
    }
}
