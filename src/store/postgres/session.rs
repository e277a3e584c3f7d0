//! One network connection to a primary server, with its prepared statements.

use std::collections::HashMap;
use std::error::Error;
use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};
use tokio_postgres::config::Host;
use tokio_postgres::error::Severity;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::clock::read_uptime;
use super::dialect::{Parameter, check_types, translate, translate_for_arrays};
use super::socket::Socket;
use super::target::Target;
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};

const MIN_SERVER_VERSION: u32 = 15;

/// Every statement is an index lookup, and a plan that was chosen for an empty table must not scan a
/// full one. A commit must be durable, even if the server's default says otherwise.
const SESSION_SETTINGS: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_memoize = off; SET jit = off;
    SET max_parallel_workers_per_gather = 0; SET client_min_messages = error;
    SET lock_timeout = '900ms'; SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10min';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

const SELECT_IDENTITY: &str = "
    SELECT current_setting('server_version_num')::int / 10000,
           (SELECT system_identifier FROM pg_control_system()) || '/' || oid,
           CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END
    FROM pg_database WHERE datname = current_database()";

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

/// Adjacent executions of one statement.
pub(super) struct StatementGroup {
    pub sql: String,
    /// The parameters of each execution.
    pub executions: Vec<Vec<Parameter>>,
}

/// What distinguishes a database from a restored copy of it.
#[derive(Clone, Default)]
pub(super) struct ServerIdentity {
    /// The cluster's system identifier and the database's OID.
    pub id: String,
    pub timeline: String,
}

pub(super) struct Session {
    client: Client,
    driver: Driver,
    statements: HashMap<String, Statement>,
    /// `None` for a statement that has no form for arrays.
    array_statements: HashMap<String, Option<Statement>>,
    pub server: ServerIdentity,
    /// The uptime at which the last statements were sent.
    pub last_send_time: Duration,
}

struct Driver {
    socket: Socket,
    connection: tokio_postgres::Connection<Socket, Stream>,
    notifications: Vec<String>,
}

impl Session {
    /// Connects to the first server in `url` that is a primary.
    pub fn connect(url: &str, directory: &Path) -> Result<Self> {
        let target = Target::parse(url).map_err(|cause| StoreError::Unreachable(cause.into()))?;
        let mut causes = Vec::new();
        for (host, port) in target.list_servers() {
            let name = match host {
                Host::Tcp(name) => name.clone(),
                Host::Unix(directory) => directory.display().to_string(),
            };
            match Self::connect_to_server(&target, (host, &name, port), directory) {
                Ok(session) => return Ok(session),
                Err(cause) => {
                    causes.push(format!("PostgreSQL at {name}:{port} cannot be used: {cause}"))
                }
            }
        }
        Err(StoreError::Unreachable(causes.join("; ")))
    }

    fn connect_to_server(
        target: &Target,
        (host, name, port): (&Host, &str, u16),
        directory: &Path,
    ) -> std::result::Result<Self, Box<dyn Error>> {
        let (descriptor, mode) = target.open_socket(host, port)?;
        let (socket, timeout) = (Socket::new(descriptor)?, target.connect_timeout());
        let mut factory = MakeRustlsConnect::new(target.build_tls_config(mode, directory)?);
        let tls = MakeTlsConnect::<Socket>::make_tls_connect(&mut factory, name)?;
        let mut config = target.config.clone();
        let handshake = config.ssl_mode(mode).connect_raw(socket.clone(), tls);
        let (client, connection) =
            (socket.block_on(timeout, handshake).ok_or("it did not respond")?)
                .map_err(|error| describe_error(&error))?;
        let mut driver = Driver { socket, connection, notifications: Vec::new() };
        let setup =
            try_join(client.batch_execute(SESSION_SETTINGS), client.simple_query(SELECT_IDENTITY));
        let ((), messages) = driver.run(timeout, setup)?;
        let get_column = |index: usize| {
            messages.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.try_get(index).ok()?.map(str::to_owned),
                _ => None,
            })
        };
        let version: u32 = get_column(0).unwrap_or_default().parse()?;
        if version < MIN_SERVER_VERSION {
            return Err(
                format!("its version is {version}; use {MIN_SERVER_VERSION} or later").into()
            );
        }
        let timeline = get_column(2).ok_or("it is a standby, and not the primary")?;
        let server = ServerIdentity { id: get_column(1).unwrap_or_default(), timeline };
        let (statements, array_statements, last_send_time) = Default::default();
        Ok(Self { client, driver, statements, array_statements, server, last_send_time })
    }

    /// Sends `groups` in one round trip, and returns the rows of each execution in order.
    pub fn run(
        &mut self,
        groups: &[StatementGroup],
        timeout: Duration,
    ) -> Result<Vec<Vec<tokio_postgres::Row>>> {
        self.prepare(groups, timeout)?;
        // Each call has its statement, and the executions that it covers.
        let mut calls = Vec::new();
        for StatementGroup { sql, executions } in groups {
            // Check the types before sending anything. After an encoding error, the server would
            // still get the later statements, and commit without this one.
            let types = self.statements.get(sql).map_or_default(Statement::params);
            executions.iter().try_for_each(|parameters| check_types(parameters, types))?;
            match self.array_statements.get(sql) {
                Some(Some(statement)) if executions.len() > 1 => {
                    calls.push((statement, &**executions))
                }
                _ => calls.extend(
                    (executions.chunks(1)).filter_map(|one| Some((self.statements.get(sql)?, one))),
                ),
            }
        }
        self.last_send_time = read_uptime();
        let queries =
            calls.iter().map(|(statement, executions)| query(&self.client, statement, executions));
        // A future sends its statement when it is first polled, and they are first polled in order.
        Ok(self.driver.run(timeout, try_join_all(queries))?.into_iter().flatten().collect())
    }

    /// Prepares the statements of `groups` that are new to this session.
    fn prepare(&mut self, groups: &[StatementGroup], timeout: Duration) -> Result<()> {
        let client = &self.client;
        let missing: HashMap<_, _> = (groups.iter())
            .filter(|group| !self.statements.contains_key(&group.sql))
            .map(|group| (&group.sql, translate(&group.sql)))
            .collect();
        let prepared = try_join_all(missing.values().map(|sql| client.prepare(sql)));
        let prepared = self.driver.run(timeout, prepared)?;
        self.statements.extend(missing.into_keys().cloned().zip(prepared));

        let missing = groups.iter().filter(|group| {
            group.executions.len() > 1 && !self.array_statements.contains_key(&group.sql)
        });
        let prepare_for_arrays = async |group: &StatementGroup| {
            let types = self.statements.get(&group.sql).map_or_default(Statement::params);
            let statement = match translate_for_arrays(&group.sql, types) {
                Some(sql) => Some(client.prepare(&sql).await?),
                None => None,
            };
            Ok((group.sql.clone(), statement))
        };
        let prepared = self.driver.run(timeout, try_join_all(missing.map(prepare_for_arrays)))?;
        self.array_statements.extend(prepared);
        Ok(())
    }

    /// Runs several statements that have no parameters.
    pub fn run_script(&mut self, sql: &str, timeout: Duration) -> Result<()> {
        self.driver.run(timeout, self.client.batch_execute(sql))
    }

    /// Sends a rollback, and does not wait for its result.
    pub fn send_rollback(&mut self) {
        // A lost connection has rolled back too, and the next statement finds that out.
        drop(self.driver.run(Duration::ZERO, self.client.batch_execute("ROLLBACK")));
    }

    /// Returns the payloads of the notifications so far. If there are none, it waits up to `timeout`.
    pub fn take_notifications(&mut self, timeout: Duration) -> Result<Vec<String>> {
        let driver = &mut self.driver;
        let socket = driver.socket.clone();
        let receive = poll_fn(|context| match driver.poll_messages(context) {
            Poll::Pending if driver.notifications.is_empty() => Poll::Pending,
            Poll::Pending => Poll::Ready(Ok(())),
            Poll::Ready(error) => Poll::Ready(Err(error)),
        });
        socket.block_on(timeout, receive).transpose()?;
        Ok(std::mem::take(&mut self.driver.notifications))
    }
}

/// Runs `statement` for `executions`, and returns the rows of each. For several executions it must be
/// the form for arrays.
async fn query(
    client: &Client,
    statement: &Statement,
    executions: &[Vec<Parameter>],
) -> std::result::Result<Vec<Vec<tokio_postgres::Row>>, tokio_postgres::Error> {
    if let [parameters] = executions {
        return Ok(vec![client.query(statement, &to_references(parameters)).await?]);
    }
    let arrays: Vec<Vec<&Parameter>> = (0..statement.params().len())
        .map(|index| executions.iter().filter_map(|parameters| parameters.get(index)).collect())
        .collect();
    let mut results = vec![Vec::new(); executions.len()];
    for row in client.query(statement, &to_references(&arrays)).await? {
        let ordinal = (&row as &dyn Row).get::<i64>(row.len().saturating_sub(1)).unwrap_or(0);
        if let Some(rows) =
            usize::try_from(ordinal - 1).ok().and_then(|index| results.get_mut(index))
        {
            rows.push(row);
        }
    }
    Ok(results)
}

fn to_references(values: &[impl ToSql + Sync]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}

impl Driver {
    /// Runs `future` on the client of this connection.
    fn run<T>(
        &mut self,
        timeout: Duration,
        future: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let (socket, mut future) = (self.socket.clone(), pin!(future));
        let both = poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(result) => Poll::Ready(result.map_err(to_store_error)),
            Poll::Pending => self.poll_messages(context).map(Err),
        });
        socket.block_on(timeout, both).unwrap_or_else(|| {
            let seconds = timeout.as_secs();
            Err(StoreError::Unreachable(format!(
                "PostgreSQL did not respond within {seconds} seconds"
            )))
        })
    }

    /// Exchanges messages with the server. It is ready only once the connection has ended.
    fn poll_messages(&mut self, context: &mut Context<'_>) -> Poll<StoreError> {
        loop {
            match std::task::ready!(self.connection.poll_message(context)) {
                Some(Ok(AsyncMessage::Notification(notification))) => {
                    self.notifications.push(notification.payload().to_owned())
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => return Poll::Ready(to_lost_error(&describe_error(&error))),
                None => return Poll::Ready(to_lost_error("it was closed")),
            }
        }
    }
}

fn to_lost_error(cause: &str) -> StoreError {
    StoreError::Unreachable(format!("the connection to PostgreSQL was lost: {cause}"))
}

fn to_store_error(error: tokio_postgres::Error) -> StoreError {
    match error.as_db_error() {
        Some(reported) if reported.parsed_severity() == Some(Severity::Error) => {
            let code = reported.code().code().to_owned();
            StoreError::Postgres { code, message: describe_error(&error) }
        }
        _ => to_lost_error(&describe_error(&error)),
    }
}

/// Omits a server error's detail, which may quote a row.
fn describe_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(reported), _) => reported.message().to_owned(),
        (None, Some(source)) if source.to_string().contains("UnknownIssuer") => {
            "its certificate's authority is not trusted; name that with `sslrootcert=FILE` in the URL".into()
        }
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}
