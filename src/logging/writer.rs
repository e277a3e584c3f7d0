//! Buffers log lines, and writes them on a background thread. If the destination blocks, lines are
//! dropped and counted. `tracing-appender` neither rotates by size nor logs that count.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The pause after each write, during which a busy server's lines accumulate into one write.
const BATCH_INTERVAL: Duration = Duration::from_millis(50);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BUFFER_BYTES: usize = 2 << 20;
/// Above this size, `NAME.log` is renamed to `NAME.log.1`.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Every writer of the process, for [`flush_all`].
static WRITERS: Mutex<Vec<Weak<LogWriter>>> = Mutex::new(Vec::new());

pub(super) enum Destination {
    Stderr,
    File(PathBuf),
}

impl Destination {
    fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = match self {
            // A duplicate descriptor, so that a blocked write does not hold std's stderr lock.
            Self::Stderr => File::from(io::stderr().as_fd().try_clone_to_owned()?),
            Self::File(path) => {
                if fs::metadata(path).is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
                    fs::rename(path, path.with_extension("log.1"))?;
                }
                OpenOptions::new().append(true).create(true).mode(0o600).open(path)?
            }
        };
        file.write_all(bytes)
    }
}

pub(super) struct LogWriter {
    destination: Destination,
    state: Mutex<WriterState>,
    /// Notified when `is_flushing` is set, and when `has_thread` is cleared.
    state_changed: Condvar,
}

#[derive(Default)]
struct WriterState {
    buffer: Vec<u8>,
    dropped_line_count: u64,
    /// Whether a thread is running `drain_buffer`. It exits when the buffer is empty.
    has_thread: bool,
    is_flushing: bool,
}

impl LogWriter {
    pub fn new(destination: Destination) -> Arc<Self> {
        let writer =
            Arc::new(Self { destination, state: Mutex::default(), state_changed: Condvar::new() });
        let mut writers = WRITERS.lock();
        writers.retain(|writer| writer.strong_count() > 0);
        writers.push(Arc::downgrade(&writer));
        writer
    }

    pub fn write_line(self: &Arc<Self>, line: &[u8]) {
        let mut state = self.state.lock();
        if state.buffer.len() < MAX_BUFFER_BYTES {
            state.buffer.extend_from_slice(line);
        } else {
            state.dropped_line_count += 1;
        }
        if !state.has_thread {
            let writer = self.clone();
            let thread = thread::Builder::new().name("log".into());
            state.has_thread = thread.spawn(move || writer.drain_buffer()).is_ok();
        }
    }

    /// Blocks until the buffer has been written, or for `FLUSH_TIMEOUT`.
    fn flush(&self) {
        let mut state = self.state.lock();
        state.is_flushing = state.has_thread;
        self.state_changed.notify_all();
        self.state_changed.wait_while_for(&mut state, |state| state.has_thread, FLUSH_TIMEOUT);
    }

    fn drain_buffer(&self) {
        let (mut batch, mut state) = (Vec::new(), self.state.lock());
        while !state.buffer.is_empty() {
            std::mem::swap(&mut state.buffer, &mut batch);
            let dropped_line_count = std::mem::take(&mut state.dropped_line_count);
            drop(state);
            if dropped_line_count > 0 {
                drop(writeln!(batch, r#"{{"droppedLines":{dropped_line_count}}}"#));
            }
            // A failure to log has nowhere to be reported, and must not fail a request.
            drop(self.destination.write_all(&batch));
            batch.clear();
            state = self.state.lock();
            self.state_changed.wait_while_for(
                &mut state,
                |state| !state.is_flushing,
                BATCH_INTERVAL,
            );
        }
        (state.has_thread, state.is_flushing) = (false, false);
        self.state_changed.notify_all();
    }
}

pub(super) fn flush_all() {
    let writers = WRITERS.lock().clone();
    writers.iter().filter_map(Weak::upgrade).for_each(|writer| writer.flush());
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_blocked_destination_drops_and_counts_lines_without_blocking_the_caller() {
        const LINE_COUNT: usize = 10_000;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("fifo");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let writer = LogWriter::new(Destination::File(path.clone()));
        (0..LINE_COUNT).for_each(|_| writer.write_line(format!("{:1000}\n", 0).as_bytes()));

        let fifo = OpenOptions::new().read(true).write(true).open(path).unwrap();
        let mut lines = BufReader::new(fifo).lines();
        let (mut written_count, mut dropped_count) = (0, 0);
        while written_count + dropped_count < LINE_COUNT {
            let line = lines.next().unwrap().unwrap();
            match line.strip_circumfix(r#"{"droppedLines":"#, "}") {
                Some(count) => dropped_count += count.parse::<usize>().unwrap(),
                None => written_count += 1,
            }
        }
        assert_eq!((written_count + dropped_count, dropped_count > 0), (LINE_COUNT, true));
    }
}
