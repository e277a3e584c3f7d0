//! Temporary databases on the server that `COUNTERSIGN_TEST_POSTGRES` names.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio_postgres::{NoTls, SimpleQueryMessage};

/// An empty database, which is dropped with this value.
pub struct TestDatabase {
    pub url: String,
    name: String,
}

fn get_server_url() -> Option<String> {
    std::env::var("COUNTERSIGN_TEST_POSTGRES").ok()
}

/// Runs `sql` on the database at `url`, and returns the first column of each row as text.
pub fn run_sql(url: &str, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
    let run = async {
        let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(connection);
        let rows =
            client.simple_query(sql).await?.into_iter().filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
                _ => None,
            });
        Ok(rows.collect())
    };
    // The calling thread may belong to another runtime.
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(run)).join().unwrap())
}

impl TestDatabase {
    /// Returns `None` if the tests have no server.
    pub fn create() -> Option<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let server_url = get_server_url()?;
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        run_sql(&server_url, &format!("CREATE DATABASE {name}")).unwrap();
        Some(Self { url: format!("{}/{name}", server_url.rsplit_once('/').unwrap().0), name })
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        drop(get_server_url().map(|url| run_sql(&url, &sql)));
    }
}
