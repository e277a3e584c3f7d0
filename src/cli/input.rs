//! A command's input: a file, or stdin.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Failure;
use super::split::{Item, Splitter};
use crate::text;

/// How long to wait for more input before a value that could still continue is ended.
const INPUT_IDLE_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

/// A file or stdin, read as UTF-8.
pub(super) struct Input {
    /// The source of `reader`, for polling.
    file: Arc<File>,
    reader: text::Utf8Reader<Arc<File>>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

/// Opens a file, or stdin for none or `-`.
pub(super) fn open(path: Option<&Path>) -> Result<Input, Failure> {
    let file = Arc::new(open_file(path)?);
    Ok(Input { reader: text::transcode_to_utf8(file.clone()), file })
}

fn open_file(path: Option<&Path>) -> Result<File, Failure> {
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) => File::open(path).map_err(|error| {
            Failure::cannot_run(format!(
                "{} cannot be read: {error}. Nothing ran.",
                text::show(&path.to_string_lossy())
            ))
        }),
        None => io::stdin().as_fd().try_clone_to_owned().map(File::from).map_err(to_input_error),
    }
}

pub(super) fn to_input_error(error: io::Error) -> Failure {
    Failure::cannot_run(format!("The input cannot be read: {error}."))
}

/// Yields each JSON value of an input as soon as it has arrived, using bounded memory.
pub(super) struct ItemReader {
    input: Input,
    splitter: Splitter,
    /// Larger than the transcoder's buffer, so that a read leaves nothing there for `poll` to miss.
    buffer: Vec<u8>,
    is_at_end: bool,
}

impl ItemReader {
    pub fn new(input: Input) -> Self {
        Self { input, splitter: Splitter::default(), buffer: vec![0; 1 << 16], is_at_end: false }
    }

    fn read_more(&mut self) -> io::Result<()> {
        // A sender whose line is truncated is waiting for a result, and will send no more.
        if self.splitter.needs_idle_timeout()
            && poll(&mut [PollFd::new(&self.input.file, PollFlags::IN)], Some(&INPUT_IDLE_TIMEOUT))?
                == 0
        {
            self.splitter.flush();
            return Ok(());
        }
        match self.input.read(&mut self.buffer)? {
            0 => {
                self.is_at_end = true;
                self.splitter.finish();
            }
            length => self.splitter.push_bytes(self.buffer.get(..length).unwrap_or_default()),
        }
        Ok(())
    }
}

impl Iterator for ItemReader {
    type Item = Result<Item, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.splitter.pop_item() {
                Some(item) => return Some(Ok(item)),
                None if self.is_at_end => return None,
                None => {}
            }
            if let Err(error) = self.read_more()
                && error.kind() != io::ErrorKind::Interrupted
            {
                self.is_at_end = true;
                return Some(Err(to_input_error(error)));
            }
        }
    }
}
