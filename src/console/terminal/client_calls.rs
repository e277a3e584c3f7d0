//! Tracks a client's calls in flight and its change notifications.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::watch::Receiver;

use crate::console::{Call, Event, InFlight, Signer};
use crate::gateway::Client;

/// The minimum interval between change events, so that a busy store is not reloaded continuously.
const MIN_CHANGE_INTERVAL: Duration = Duration::from_millis(50);

/// A future that returns the receiver after a change, or `None` if the gateway has been dropped.
type ChangeFuture = Pin<Box<dyn Future<Output = Option<Receiver<u64>>>>>;

pub(super) struct ClientCalls {
    client: Arc<dyn Client>,
    signer: Arc<Signer>,
    calls: Vec<InFlight>,
    change: Option<ChangeFuture>,
    throttled_until: Option<Instant>,
}

fn wait_for_change(mut changes: Receiver<u64>) -> ChangeFuture {
    Box::pin(async move { changes.changed().await.ok().map(|()| changes) })
}

impl ClientCalls {
    pub fn new(client: Arc<dyn Client>, signer: Signer) -> Self {
        let mut changes = client.changes();
        changes.mark_unchanged();
        Self {
            client,
            signer: signer.into(),
            calls: Vec::new(),
            change: Some(wait_for_change(changes)),
            throttled_until: None,
        }
    }

    pub fn start_call(&mut self, call: Call) {
        self.calls.push(call.start_with_signer(&self.client, &self.signer));
    }

    pub fn has_pending_write(&self) -> bool {
        self.calls.iter().any(|call| call.is_write)
    }

    /// Returns when change notifications resume, if they are being throttled.
    pub fn throttle_deadline(&self) -> Option<Instant> {
        self.throttled_until
    }

    /// Returns the next response or change event. If none is ready, `waker` is woken when one is.
    pub fn poll_event(&mut self, waker: &Waker) -> Option<Event> {
        let mut calls = self.calls.iter_mut().enumerate();
        if let Some((index, event)) =
            calls.find_map(|(index, call)| Some((index, call.poll_event(waker)?)))
        {
            drop(self.calls.remove(index));
            return Some(event);
        }
        self.throttled_until.take_if(|until| *until <= Instant::now());
        let change = self.change.as_mut().filter(|_| self.throttled_until.is_none())?;
        let Poll::Ready(changes) = change.as_mut().poll(&mut Context::from_waker(waker)) else {
            return None;
        };
        (self.change, self.throttled_until) =
            (changes.map(wait_for_change), Some(Instant::now() + MIN_CHANGE_INTERVAL));
        Some(Event::Changed)
    }
}
