//! Runs concurrent writes to the sample database in one transaction, so that they share a sync.

use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::Records;
use crate::kernel::ExecutionResult;
use crate::runtime;

type Write = Box<dyn FnOnce(&Connection) -> rusqlite::Result<ExecutionResult> + Send>;
type QueuedWrite = (Write, oneshot::Sender<ExecutionResult>);

pub(super) struct GroupCommitter {
    records: Arc<Records>,
    /// While it is not empty, a call of `commit_queued_writes` is scheduled.
    queue: Mutex<Vec<QueuedWrite>>,
}

impl GroupCommitter {
    pub fn new(records: Arc<Records>) -> Self {
        Self { records, queue: Mutex::default() }
    }

    /// Runs `write` in a transaction, and returns its result after the commit. The result is
    /// `Unknown` if the transaction fails, since a failed commit may still have reached the disk.
    pub async fn commit(self: &Arc<Self>, write: Write) -> ExecutionResult {
        // An in-memory database is written inline, which keeps a sandbox free of threads.
        let Ok(runtime) = (!self.records.is_in_memory()).then(runtime::get_handle).transpose()
        else {
            return ExecutionResult::Unknown;
        };
        let (sender, receiver) = oneshot::channel();
        let is_first = {
            let mut queue = self.queue.lock();
            queue.push((write, sender));
            queue.len() == 1
        };
        match runtime {
            Some(runtime) if is_first => {
                let committer = self.clone();
                runtime.spawn_blocking(move || committer.commit_queued_writes());
            }
            Some(_) => {}
            None => self.commit_queued_writes(),
        }
        receiver.await.unwrap_or(ExecutionResult::Unknown)
    }

    fn commit_queued_writes(self: &Arc<Self>) {
        // Writes accumulate in the queue while the previous transaction holds the connection.
        let writer = self.records.lock_writer();
        let (writes, senders): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *self.queue.lock()).into_iter().unzip();
        let execution_results = run_transaction(&writer, writes);
        drop(writer);
        for (sender, execution_result) in
            senders.into_iter().zip(execution_results.unwrap_or_default())
        {
            drop(sender.send(execution_result));
        }
    }
}

fn run_transaction(
    writer: &Connection,
    writes: Vec<Write>,
) -> rusqlite::Result<Vec<ExecutionResult>> {
    let _permit = crate::store::suspend::WritePermit::acquire();
    let transaction = Transaction::new_unchecked(writer, TransactionBehavior::Immediate)?;
    let execution_results =
        writes.into_iter().map(|write| write(&transaction)).collect::<rusqlite::Result<_>>()?;
    transaction.commit()?;
    Ok(execution_results)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;
    use crate::store::{Location, sqlite};

    #[test]
    fn concurrent_writes_share_one_commit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("records.db");
        sqlite::create(&path).unwrap();
        let records = Arc::new(Records::open(&Location::File(path)).unwrap());
        let committer = Arc::new(GroupCommitter::new(records.clone()));
        let (mut writer, commit_count) = (records.lock_writer(), Arc::new(AtomicUsize::new(0)));
        let counter = commit_count.clone();
        writer
            .commit_hook(Some(move || counter.fetch_add(1, Ordering::SeqCst) == usize::MAX))
            .unwrap();
        let mut results = join_all((0..20).map(|index| {
            committer.commit(Box::new(move |connection| {
                connection
                    .execute("INSERT INTO executions (id) VALUES (?)", [index.to_string()])?;
                Ok(ExecutionResult::RetryAfter(index))
            }))
        }));
        assert!((&mut results).now_or_never().is_none());
        drop(writer);
        let expected: Vec<_> = (0..20).map(ExecutionResult::RetryAfter).collect();
        assert_eq!(runtime::block_on(results), expected);
        assert_eq!(commit_count.load(Ordering::SeqCst), 1);
    }
}
