//! A socket that the calling thread drives.
//!
//! The store is synchronous, and is also called from the runtime's workers. A socket that depended on
//! the runtime would cost a thread hand-off under the write lock, and could deadlock with them.

use std::io;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The maximum number of bytes in one read. A buffer is zeroed before it is read into.
const MAX_READ_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(super) struct Socket(Arc<State>);

struct State {
    descriptor: OwnedFd,
    is_write_blocked: AtomicBool,
    is_woken: AtomicBool,
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let (is_write_blocked, is_woken) = Default::default();
        Ok(Self(Arc::new(State { descriptor, is_write_blocked, is_woken })))
    }

    /// Polls `future`, which must wait only for this socket. Returns `None` if the socket makes no
    /// progress for `timeout`.
    pub fn block_on<T>(&self, timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
        let (state, waker, mut future) = (&self.0, Waker::from(self.0.clone()), pin!(future));
        let timeout = Timespec::try_from(timeout).ok();
        loop {
            state.is_write_blocked.store(false, Relaxed);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            if state.is_woken.swap(false, Relaxed) {
                continue;
            }
            let mut events = PollFlags::IN;
            events.set(PollFlags::OUT, state.is_write_blocked.load(Relaxed));
            let descriptors = &mut [PollFd::new(&state.descriptor, events)];
            if !matches!(
                rustix::event::poll(descriptors, timeout.as_ref()),
                Ok(1..) | Err(Errno::INTR)
            ) {
                return None;
            }
        }
    }
}

fn to_poll(result: rustix::io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Poll::Pending,
        result => Poll::Ready(result.map_err(io::Error::from)),
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let unfilled = buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ_BYTES));
        to_poll(rustix::io::read(&self.0.descriptor, unfilled))
            .map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = to_poll(rustix::io::write(&self.0.descriptor, bytes));
        self.0.is_write_blocked.fetch_or(result.is_pending(), Relaxed);
        result
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
