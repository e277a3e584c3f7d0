//! A result that arrives later, for both blocking and async callers.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use super::error::Error;

/// A result that has not arrived yet. Await it, [`wait`](Self::wait) for it, or
/// [`take`](Self::take) it once it has arrived.
#[derive(Debug)]
#[must_use]
pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

/// Delivers the result of a [`Pending`].
pub type Responder<T> = oneshot::Sender<Result<T, Error>>;

impl<T> Pending<T> {
    /// Creates a pending result, and the sender that completes it.
    pub fn new() -> (Responder<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// Blocks until the result arrives. Async code awaits instead.
    pub fn wait(self) -> Result<T, Error> {
        self.0.blocking_recv().unwrap_or(Err(Error::Stopped))
    }

    /// Returns the result, if it has arrived. It can be taken once.
    pub fn take(&mut self) -> Option<Result<T, Error>> {
        match self.0.try_recv() {
            Ok(result) => Some(result),
            Err(oneshot::error::TryRecvError::Empty) => None,
            Err(oneshot::error::TryRecvError::Closed) => Some(Err(Error::Stopped)),
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|result| result.unwrap_or(Err(Error::Stopped)))
    }
}
