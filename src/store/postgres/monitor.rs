//! A gateway's connection that listens for other hosts' commits, and shows that it is running.
//!
//! It queries the head once a second. Its `application_name` has the version of the documents that
//! the host uses and the host's worker, which other hosts read from `pg_stat_activity`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::head::read_head;
use super::shared::{MAX_DOCUMENTS_AGE, SharedDatabase};
use crate::kernel::WorkerId;
use crate::logging::GATEWAY_TARGET;
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};
use crate::store::value::params;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const NAME_PREFIX: &str = "countersign host ";
/// The server ends the session of a host that is hung or unreachable for longer than a lease.
const SESSION_SETTINGS: &str = "LISTEN countersign; SET idle_session_timeout = '5s'; SET application_name = 'countersign host 0 0'";

/// Runs until it is dropped.
pub struct Monitor {
    database: Arc<SharedDatabase>,
    control: Arc<Control>,
}

#[derive(Default)]
struct Control {
    is_stopped: AtomicBool,
    worker: AtomicI64,
}

impl Monitor {
    /// Starts its thread, which calls `recover` while the database may have lost commits, and
    /// `on_documents` for each version of the documents.
    pub fn start(
        database: &Arc<SharedDatabase>,
        recover: impl Fn() -> std::result::Result<(), String> + Send + 'static,
        on_documents: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        database.change_monitor_count(1);
        let monitor = Self { database: database.clone(), control: Arc::default() };
        let (connection, control) = (Connection::new(database), monitor.control.clone());
        let run = move || run_monitor(&connection, &control, recover, &on_documents);
        std::thread::Builder::new().name("monitor".into()).spawn(run).map(|_| monitor)
    }

    /// Publishes `worker` as running within a second. Until then, other hosts rely on its lease.
    pub fn set_worker(&self, worker: WorkerId) {
        self.control.worker.store(worker.0, SeqCst);
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.control.is_stopped.store(true, SeqCst);
        self.database.change_monitor_count(-1);
        self.database.save_witness();
    }
}

fn run_monitor(
    connection: &Connection,
    control: &Control,
    recover: impl Fn() -> std::result::Result<(), String>,
    on_documents: &dyn Fn(),
) {
    let mut last_error = None;
    while !control.is_stopped.load(SeqCst) {
        let result = match watch_session(connection, control, on_documents, &mut last_error) {
            Err(StoreError::RolledBack(_)) => {
                // Its server may be a former primary, which another host has replaced.
                connection.close();
                recover()
            }
            result => result.map_err(|error| error.to_string()),
        };
        if let Err(error) = result {
            if last_error.as_ref() != Some(&error) {
                tracing::error!(target: GATEWAY_TARGET, event = "store-unavailable", error = %error);
            }
            last_error = Some(error);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
    connection.close();
}

/// Follows the store until the session is replaced, the monitor stops or there is an error.
fn watch_session(
    connection: &Connection,
    control: &Control,
    on_documents: &dyn Fn(),
    last_error: &mut Option<String>,
) -> Result<()> {
    let (database, mut shown_name) = (&connection.database, String::new());
    connection.run_script(SESSION_SETTINGS)?;
    let session_number = connection.session_number();
    while connection.session_number() == session_number && !control.is_stopped.load(SeqCst) {
        let next_poll = Instant::now() + POLL_INTERVAL;
        read_head(connection)?;
        if last_error.take().is_some() {
            tracing::warn!(target: GATEWAY_TARGET, event = "store-available");
        }
        let (mut documents_version, worker) =
            (database.get_documents_version(), control.worker.load(SeqCst));
        let name = format!("{NAME_PREFIX}{documents_version} {worker}");
        if name != shown_name {
            on_documents();
            connection.query("SELECT set_config('application_name', ?, false)", params![name])?;
            shown_name = name;
        }
        database.save_witness();
        let shown_version = documents_version;
        while documents_version <= shown_version
            && connection.session_number() == session_number
            && let Some(timeout) = next_poll.checked_duration_since(Instant::now())
        {
            for payload in connection.take_notifications(timeout)? {
                let mut numbers = payload.split(' ').map(|text| text.parse().unwrap_or(0));
                database.record_version(numbers.next().unwrap_or(0));
                documents_version = documents_version.max(numbers.next().unwrap_or(0));
            }
        }
    }
    Ok(())
}

impl SharedDatabase {
    /// Lists the documents version and the worker of each running gateway.
    fn list_hosts(connection: &Connection) -> Result<Vec<(i64, WorkerId)>> {
        let sql =
            "SELECT application_name FROM pg_stat_activity WHERE datname = current_database()";
        let parse = |row: &dyn Row| {
            let (version, worker) = row.get_str(0)?.strip_prefix(NAME_PREFIX)?.split_once(' ')?;
            Some((version.parse().ok()?, WorkerId(worker.parse().ok()?)))
        };
        Ok(connection.query(sql, &[])?.iter().filter_map(|row| parse(row)).collect())
    }

    /// Counts the servers, consoles and commands that run a gateway on the database.
    pub fn count_hosts(self: &Arc<Self>) -> Result<usize> {
        Ok(Self::list_hosts(&Connection::new(self))?.len())
    }

    /// Whether `worker` has a valid lease or a connected host.
    pub fn is_worker_running(self: &Arc<Self>, worker: WorkerId) -> Result<bool> {
        let (connection, sql) =
            (Connection::new(self), "SELECT 1 FROM leases WHERE worker = ? AND until > ?");
        Ok(Self::list_hosts(&connection)?.iter().any(|(_, running)| *running == worker)
            || !connection.query(sql, params![worker.0, self.now().0])?.is_empty())
    }

    /// Waits until each connected host uses the current documents, or has been out of contact for so
    /// long that it refuses callers.
    pub fn wait_for_hosts(self: &Arc<Self>) -> Result<()> {
        let (connection, started) = (Connection::new(self), Instant::now());
        let current_version = read_head(&connection)?.documents_version;
        while started.elapsed() < MAX_DOCUMENTS_AGE
            && Self::list_hosts(&connection)?.iter().any(|(version, _)| *version < current_version)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}
