//! The permits of one connector, which the engine and early reads share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub(super) struct ConnectorPermits {
    semaphore: Arc<Semaphore>,
    /// Whether admitted requests wait for a permit. They then get every one that is released.
    has_waiters: watch::Sender<bool>,
}

impl ConnectorPermits {
    pub fn new(capacity: usize) -> Self {
        Self { semaphore: Semaphore::new(capacity).into(), has_waiters: watch::Sender::new(false) }
    }

    pub fn has_available_permit(&self) -> bool {
        self.semaphore.available_permits() > 0
    }

    pub fn set_has_waiters(&self, has_waiters: bool) {
        self.has_waiters.send_if_modified(|old| std::mem::replace(old, has_waiters) != has_waiters);
    }

    /// Takes a permit for a request that has been waiting.
    pub fn try_acquire(&self) -> Option<OwnedSemaphorePermit> {
        self.semaphore.clone().try_acquire_owned().ok()
    }

    /// Takes a permit that no admitted request is waiting for.
    pub fn try_acquire_uncontended(&self) -> Option<OwnedSemaphorePermit> {
        let has_waiters = *self.has_waiters.borrow();
        if has_waiters { None } else { self.try_acquire() }
    }

    /// Waits until [`Self::try_acquire_uncontended`] would succeed. It keeps no permit.
    pub async fn wait_until_uncontended(&self) {
        let mut has_waiters = self.has_waiters.subscribe();
        loop {
            drop(has_waiters.wait_for(|has_waiters| !has_waiters).await);
            tokio::select! {
                biased;
                _ = has_waiters.changed() => {}
                _ = self.semaphore.acquire() => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_available_permit_is_kept_for_the_requests_that_wait() {
        let permits = ConnectorPermits::new(1);
        let (taken, mut wait) =
            (permits.try_acquire_uncontended().unwrap(), pin!(permits.wait_until_uncontended()));
        assert!(wait.as_mut().now_or_never().is_none());
        permits.set_has_waiters(true);
        drop(taken);
        assert!(wait.as_mut().now_or_never().is_none());
        assert!(permits.try_acquire_uncontended().is_none() && permits.try_acquire().is_some());
        permits.set_has_waiters(false);
        assert!(wait.now_or_never().is_some() && permits.try_acquire_uncontended().is_some());
    }
}
