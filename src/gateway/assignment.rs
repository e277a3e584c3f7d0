//! Waits until the reviewers of waiting requests reflect the current directory.

use std::time::Duration;

use super::Local;
use super::readers::ReadKind;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Local {
    /// Completes when the sweeper has assigned reviewers under the configuration that loaded last, or
    /// when the store cannot be read. The caller must apply a timeout.
    pub(crate) async fn wait_for_reviewer_assignment(&self) {
        loop {
            let is_assigned = self.handle.query(ReadKind::Lookup, |handle, store| {
                let hash = handle.context.config.get_last().config.hash;
                Ok(store.read()?.get_reviewers_as_of()? == Some(hash))
            });
            if is_assigned.await != Ok(false) {
                return;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
