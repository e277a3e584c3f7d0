//! Blocks until there is terminal input, a signal, a client response or a timeout.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::{SigId, flag, low_level};

/// The poll timeout while input latency is being measured.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Poller {
    pub waker: Waker,
    wake_receiver: UnixStream,
    is_terminating: Arc<AtomicBool>,
    /// Separate from `is_terminating`, because Ctrl-C in the external editor also sends SIGINT to
    /// the console.
    is_interrupted: Arc<AtomicBool>,
    is_continued: Arc<AtomicBool>,
    is_resized: Arc<AtomicBool>,
    handlers: Vec<SigId>,
    /// When stdin was last polled. Any unread input arrived after this.
    last_poll_at: Instant,
}

struct SocketWaker(UnixStream);

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        // If the socket is full, a wake-up is already pending.
        let _ = (&self.0).write(&[0]);
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let (wake_receiver, wake_sender) = UnixStream::pair()?;
        wake_receiver.set_nonblocking(true)?;
        wake_sender.set_nonblocking(true)?;
        let (is_terminating, is_interrupted, is_continued) = Default::default();
        let is_resized = Arc::new(AtomicBool::new(true));
        let mut handlers = vec![
            flag::register(SIGWINCH, Arc::clone(&is_resized))?,
            flag::register(SIGINT, Arc::clone(&is_interrupted))?,
            flag::register(SIGCONT, Arc::clone(&is_continued))?,
        ];
        for signal in [SIGTERM, SIGHUP, SIGQUIT] {
            handlers.push(flag::register(signal, Arc::clone(&is_terminating))?);
        }
        for signal in [SIGTERM, SIGHUP, SIGQUIT, SIGINT, SIGCONT, SIGWINCH, SIGCHLD] {
            handlers.push(low_level::pipe::register(signal, wake_sender.try_clone()?)?);
        }
        Ok(Self {
            waker: Arc::new(SocketWaker(wake_sender)).into(),
            wake_receiver,
            is_terminating,
            is_interrupted,
            is_continued,
            is_resized,
            handlers,
            last_poll_at: Instant::now(),
        })
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating.load(Ordering::SeqCst)
    }

    pub fn take_interrupt(&self) -> bool {
        self.is_interrupted.swap(false, Ordering::SeqCst)
    }

    pub fn take_continue(&self) -> bool {
        self.is_continued.swap(false, Ordering::SeqCst)
    }

    /// Whether the terminal may have been resized since the last call. The first call returns true.
    pub fn take_resize(&self) -> bool {
        self.is_resized.swap(false, Ordering::SeqCst)
    }

    /// Records a possible resize, because a background process gets no SIGWINCH.
    pub fn mark_resized(&self) {
        self.is_resized.store(true, Ordering::SeqCst);
    }

    /// Blocks until a wake-up, a signal or `timeout`, without reading stdin.
    pub fn wait_for_wake(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.poll(&mut [PollFd::new(&self.wake_receiver, PollFlags::IN)], timeout).map(drop)
    }

    /// Like [`Self::wait_for_wake`], but also waits for stdin. Returns the bytes read and an upper
    /// bound on how long they were buffered, or `None` after a hang-up. Input that arrives with a
    /// hang-up is not read.
    ///
    /// If `measure_latency` is true, polls every `POLL_INTERVAL` (10 ms), so that the returned
    /// duration measures scheduling delay and not idle time.
    pub fn read_input<'a>(
        &mut self,
        bytes: &'a mut [u8],
        timeout: Option<Duration>,
        measure_latency: bool,
    ) -> io::Result<Option<(&'a [u8], Duration)>> {
        let (stdin, started) = (io::stdin(), Instant::now());
        let (input, previous_poll_at) = loop {
            let now = Instant::now();
            let previous_poll_at = std::mem::replace(&mut self.last_poll_at, now);
            let remaining = timeout.map(|timeout| timeout.saturating_sub(now - started));
            let poll_timeout =
                remaining.into_iter().chain(measure_latency.then_some(POLL_INTERVAL)).min();
            let mut sources = [
                PollFd::new(&stdin, PollFlags::IN),
                PollFd::new(&self.wake_receiver, PollFlags::IN),
            ];
            if self.poll(&mut sources, poll_timeout)? || poll_timeout == remaining {
                let [input, _] = sources.map(|source| source.revents());
                break (input, previous_poll_at);
            }
        };
        let read: Option<&[u8]> = if input == PollFlags::IN {
            match rustix::io::read(&stdin, &mut *bytes) {
                Ok(length @ 1..) => bytes.get(..length),
                Err(Errno::INTR | Errno::AGAIN) => Some(&[]),
                Ok(0) | Err(_) => None,
            }
        } else {
            input.is_empty().then_some(&[])
        };
        Ok(read.map(|read| (read, previous_poll_at.elapsed())))
    }

    /// Returns whether any source is ready. The last of `sources` is the wake socket.
    fn poll(&self, sources: &mut [PollFd], timeout: Option<Duration>) -> io::Result<bool> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // Every handled signal also writes to the wake socket, so the retry after EINTR returns at
        // once.
        let ready = retry_on_intr(|| poll(sources, timeout.as_ref()))?;
        if sources.last().is_some_and(|wake_socket| !wake_socket.revents().is_empty()) {
            // Drain the wake socket. The bytes have no meaning.
            let _ = (&self.wake_receiver).read(&mut [0; 1024]);
        }
        Ok(ready > 0)
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        for handler in self.handlers.drain(..) {
            low_level::unregister(handler);
        }
    }
}
