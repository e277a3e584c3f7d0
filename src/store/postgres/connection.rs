//! A connection that queues statements and sends them in one round trip. It reconnects between
//! transactions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::Value;
use tokio_postgres::Row;

use super::dialect::Parameter;
use super::session::{ServerIdentity, Session, StatementGroup};
use super::shared::SharedDatabase;
use crate::runtime::run_cpu_bound;
use crate::store::error::{Result, StoreError};
use crate::store::value::Parameters;

/// The timeout for a response from the server. It exceeds the session's `lock_timeout`.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The size of queued parameters at which they are sent without waiting for a query.
const MAX_QUEUED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum TransactionState {
    #[default]
    None,
    /// Its `BEGIN` has not been sent, so it can still move to a new session.
    Queued,
    Open,
    /// It was lost with its session. Every statement fails until the rollback.
    Failed,
}

pub(in crate::store) struct Connection {
    pub database: Arc<SharedDatabase>,
    pub response_timeout: Cell<Duration>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    /// The number of sessions that this connection has opened.
    session_count: u64,
    transaction: TransactionState,
    queue: Vec<StatementGroup>,
    queued_bytes: usize,
}

impl Connection {
    /// Creates a connection, which connects lazily when the first statement is sent.
    pub fn new(database: &Arc<SharedDatabase>) -> Self {
        let (response_timeout, state) = (RESPONSE_TIMEOUT.into(), RefCell::default());
        Self { database: database.clone(), response_timeout, state }
    }

    pub fn begin_read(&self) {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    }

    /// Each statement sees every commit before it, and so those that the write lock waited for.
    pub fn begin_write(&self) {
        self.begin("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE");
    }

    /// Begins a transaction with `sql`, unless one is already open.
    fn begin(&self, sql: &str) {
        if self.state.borrow().transaction == TransactionState::None {
            self.state.borrow_mut().transaction = TransactionState::Queued;
            self.enqueue(sql, &[]);
        }
    }

    /// Adds a statement to the next round trip.
    pub fn enqueue(&self, sql: &str, parameters: Parameters<'_>) {
        let state = &mut *self.state.borrow_mut();
        let mut values = Vec::with_capacity(parameters.len());
        for parameter in parameters {
            let value = parameter.to_value();
            state.queued_bytes += size_of::<Value>() + value.as_bytes().map_or(0, <[u8]>::len);
            let value = match value.as_bytes() {
                Ok(bytes) => Value::Blob(bytes.to_vec()),
                Err(_) => value.as_i64().map_or(Value::Null, Value::Integer),
            };
            values.push(Parameter(value));
        }
        match state.queue.last_mut().filter(|group| group.sql == sql) {
            Some(group) => group.executions.push(values),
            None => state.queue.push(StatementGroup { sql: sql.into(), executions: vec![values] }),
        }
    }

    /// Like [`Self::enqueue`], but it sends the queue if that has grown large.
    pub fn execute(&self, sql: &str, parameters: Parameters<'_>) -> Result<()> {
        self.enqueue(sql, parameters);
        let is_full = self.state.borrow().queued_bytes > MAX_QUEUED_BYTES;
        if is_full { self.flush().map(drop) } else { Ok(()) }
    }

    /// Sends the queue with one more statement, and returns the rows of that.
    pub fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        self.enqueue(sql, parameters);
        Ok(self.flush()?.pop().unwrap_or_default())
    }

    /// Sends the queue, and returns the rows of each of its statements.
    pub fn flush(&self) -> Result<Vec<Vec<Row>>> {
        let groups = std::mem::take(&mut self.state.borrow_mut().queue);
        self.state.borrow_mut().queued_bytes = 0;
        match groups.is_empty() {
            true => Ok(Vec::new()),
            false => self.use_session(|session| session.run(&groups, self.response_timeout.get())),
        }
    }

    /// Sends the queue, and then several statements that have no parameters.
    pub fn run_script(&self, sql: &str) -> Result<()> {
        self.flush()?;
        self.use_session(|session| session.run_script(sql, self.response_timeout.get()))
    }

    /// Sends the queue with a `COMMIT`. The transaction must have sent a statement before.
    pub fn commit(&self) -> Result<()> {
        self.query("COMMIT", &[])?;
        self.state.borrow_mut().transaction = TransactionState::None;
        Ok(())
    }

    pub fn roll_back(&self) {
        let state = &mut *self.state.borrow_mut();
        (state.queue, state.queued_bytes) = Default::default();
        if std::mem::take(&mut state.transaction) == TransactionState::Open {
            state.session.iter_mut().for_each(Session::send_rollback);
        }
    }

    /// Calls `exchange` with a session. An error closes the session, which ends its transaction.
    fn use_session<T>(&self, mut exchange: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.borrow_mut();
        let transaction = state.transaction;
        if transaction == TransactionState::Failed {
            return Err(StoreError::Unreachable("the transaction was lost after an error".into()));
        }
        // This thread may be one of the runtime's workers.
        let result = run_cpu_bound(|| {
            let idle_session = state.session.take().or_else(|| {
                state.session_count += 1;
                self.database.take_idle_session()
            });
            if let Some(mut session) = idle_session {
                match exchange(&mut session) {
                    // The server may have been restarted since the session was last used.
                    Err(StoreError::Unreachable(_)) if transaction != TransactionState::Open => {
                        state.session_count += 1;
                    }
                    result => return result.map(|value| (session, value)),
                }
            }
            let mut session = self.database.connect()?;
            exchange(&mut session).map(|value| (session, value))
        });
        state.transaction = match (transaction, &result) {
            (TransactionState::None, _) => TransactionState::None,
            (_, Ok(_)) => TransactionState::Open,
            (_, Err(_)) => TransactionState::Failed,
        };
        let (session, value) = result?;
        state.session = Some(session);
        Ok(value)
    }

    /// The server of the last round trip, and the uptime at which that began.
    pub(super) fn last_exchange(&self) -> (ServerIdentity, Duration) {
        let state = self.state.borrow();
        state
            .session
            .as_ref()
            .map_or_default(|session| (session.server.clone(), session.last_send_time))
    }

    /// Changes whenever the session does, and with it the session's settings.
    pub(super) fn session_number(&self) -> u64 {
        self.state.borrow().session_count
    }

    /// See [`Session::take_notifications`].
    pub(super) fn take_notifications(&self, timeout: Duration) -> Result<Vec<String>> {
        let session = &mut self.state.borrow_mut().session;
        let result = session.as_mut().map(|session| session.take_notifications(timeout));
        result.unwrap_or(Ok(Vec::new())).inspect_err(|_| *session = None)
    }

    /// Closes its session, so that no other connection inherits that session's settings.
    pub(super) fn close(&self) {
        self.state.borrow_mut().session = None;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.roll_back();
        if let Some(session) = self.state.get_mut().session.take() {
            self.database.add_idle_session(session);
        }
    }
}
