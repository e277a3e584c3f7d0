//! Reads files that an editor or `cp` may be saving at the same time.
//!
//! A save in place passes through states in which the file is missing, empty or incomplete. A file
//! in such a state is polled until it changes or is [`SAVE_TIMEOUT`] old. Other files cost no wait.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::config::{self, ConfigError, Files};
use super::directory::{self, CONFIG_DIRECTORIES};

/// How long after its last change a file is taken to be completely saved.
const SAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// The timeout for a file that keeps changing. It is below the store's lock timeout, because a
/// gateway may load its configuration while it holds the write lock.
const MAX_WAIT: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Within this interval a file can change again and keep its ctime.
const CTIME_GRANULARITY: Duration = Duration::from_millis(50);
/// The kernel and buffered writers extend a file by multiples of this.
const BLOCK_BYTES: u64 = 4096;
const MIN_FILES_FOR_RELATIVE_STAT: usize = 3;

/// The metadata that changes whenever a file or a directory does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileMetadata {
    inode: u64,
    size: u64,
    ctime: Duration,
    /// Whether its last change was a write, and not a rename.
    is_written_in_place: bool,
}

impl FileMetadata {
    /// Returns `None` if `path` does not exist or cannot be reached.
    pub fn read(path: &Path) -> Option<Self> {
        Self::read_at(CWD, path)
    }

    /// As [`Self::read`], with `path` relative to the open `directory`.
    #[allow(clippy::useless_conversion, reason = "the types in `Stat` differ between platforms")]
    fn read_at(directory: impl AsFd, path: &Path) -> Option<Self> {
        let stat = rustix::fs::statat(directory, path, AtFlags::empty()).ok()?;
        let seconds = Duration::from_secs(stat.st_ctime.unsigned_abs());
        Some(Self {
            inode: stat.st_ino,
            size: stat.st_size.unsigned_abs(),
            ctime: seconds + Duration::from_nanos(stat.st_ctime_nsec.try_into().ok()?),
            is_written_in_place: (stat.st_mtime, stat.st_mtime_nsec)
                == (stat.st_ctime, stat.st_ctime_nsec),
        })
    }

    fn changed_within(&self, interval: Duration) -> bool {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().abs_diff(self.ctime) < interval
    }
}

/// The texts of some files of a workspace, and the metadata that they had before they were read.
pub(super) struct Snapshot {
    directory: PathBuf,
    /// The files that exist. See [`config::mark_unreadable`] for those that cannot be read.
    pub files: Files,
    /// By the path within `directory`. `None` is a missing file.
    metadata: BTreeMap<String, Option<FileMetadata>>,
    /// Whether a file was so new that it could change again and keep its metadata.
    is_racy: bool,
}

impl Snapshot {
    fn new(directory: &Path) -> Self {
        let (files, metadata) = Default::default();
        Self { directory: directory.to_owned(), files, metadata, is_racy: false }
    }

    /// Reads the file `name`. `previous` has its last valid text, if that is known.
    pub fn read_one(directory: &Path, name: &str, previous: &Files) -> Self {
        let mut snapshot = Self::new(directory);
        snapshot.add_file(name, previous.get(name));
        snapshot
    }

    /// Reads each configuration file that `is_included` accepts, also those that only `previous` has.
    pub fn read_configuration(
        directory: &Path,
        previous: &Files,
        is_included: impl Fn(&str) -> bool,
    ) -> Result<Self, ConfigError> {
        let started = Instant::now();
        let (mut snapshot, mut names) = loop {
            let mut snapshot = Self::new(directory);
            for (name, ..) in CONFIG_DIRECTORIES {
                snapshot.record_metadata(FileMetadata::read(&directory.join(name)), name);
            }
            match directory::list_config_files(directory) {
                Ok(names) => break (snapshot, names),
                Err(error) if snapshot.wait_for_change([error.file.as_str()], started) => {}
                Err(error) => return Err(error),
            }
        };
        names.extend(previous.keys().cloned());
        names.sort_unstable();
        names.dedup();
        for name in names.iter().filter(|name| is_included(name)) {
            snapshot.add_file(name, previous.get(name));
        }
        Ok(snapshot)
    }

    fn record_metadata(&mut self, metadata: Option<FileMetadata>, name: &str) {
        self.is_racy |= metadata.is_some_and(|file| file.changed_within(CTIME_GRANULARITY));
        self.metadata.insert(name.to_owned(), metadata);
    }

    fn add_file(&mut self, name: &str, previous: Option<&String>) {
        let (path, started) = (self.directory.join(name), Instant::now());
        let (metadata, text) = loop {
            let metadata = FileMetadata::read(&path);
            let text = read_text(&path);
            let is_incomplete = match &text {
                None => previous.is_some(),
                Some(text) => is_possibly_incomplete(text, previous, metadata),
            };
            let is_being_saved = FileMetadata::read(&path) != metadata
                || is_incomplete && is_recently_changed(&path, metadata, started);
            if !is_being_saved {
                break (metadata, text);
            }
            if started.elapsed() > MAX_WAIT {
                self.is_racy = true;
                break (metadata, Some(config::mark_unreadable("it is still being written")));
            }
            std::thread::sleep(POLL_INTERVAL);
        };
        self.record_metadata(metadata, name);
        self.files.extend(text.map(|text| (name.to_owned(), text)));
    }

    /// Waits while one of `names`, which did not load, may still be being saved. Returns whether one
    /// has changed, so that loading again can give another result. `started` bounds repeated waits.
    pub fn wait_for_change<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        started: Instant,
    ) -> bool {
        let find = |name: &str| Some((self.directory.join(name), self.metadata.get(name)?));
        let watched: Vec<_> = names.into_iter().filter_map(find).collect();
        while started.elapsed() < MAX_WAIT {
            // Check the age before the metadata, so that a change just before the timeout is
            // detected.
            let is_recent =
                watched.iter().any(|(path, old)| is_recently_changed(path, **old, started));
            if watched.iter().any(|(path, old)| FileMetadata::read(path) != **old) {
                return true;
            }
            if !is_recent {
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        false
    }

    /// Whether reading again could give other texts. It costs one `stat` for each path.
    pub fn is_outdated(&self) -> bool {
        self.has_changes(self.metadata.iter())
    }

    /// Like [`Self::is_outdated`], but checks only the paths `names`. A name that was not read is
    /// skipped; its creation changes its directory.
    pub fn is_any_outdated<'a>(&self, names: impl Iterator<Item = &'a str>) -> bool {
        let entries: Vec<_> = names.filter_map(|name| self.metadata.get_key_value(name)).collect();
        self.has_changes(entries.into_iter())
    }

    fn has_changes<'a>(
        &self,
        mut entries: impl ExactSizeIterator<Item = (&'a String, &'a Option<FileMetadata>)>,
    ) -> bool {
        // A relative `stat` resolves a shorter path, which offsets the cost of the `open` if there
        // are several files.
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptor = (entries.len() >= MIN_FILES_FOR_RELATIVE_STAT)
            .then(|| rustix::fs::open(&self.directory, flags, Mode::empty()).ok())
            .flatten();
        self.is_racy
            || entries.any(|(name, old)| match &descriptor {
                Some(descriptor) => FileMetadata::read_at(descriptor, Path::new(name)) != *old,
                None => FileMetadata::read(&self.directory.join(name)) != *old,
            })
    }
}

/// Reads the file `name` and applies `parse`, again if it fails on a file that is being saved.
pub(super) fn load_file<T>(
    directory: &Path,
    name: &str,
    previous: &Files,
    parse: impl Fn(&Files) -> Result<T, ConfigError>,
) -> (Snapshot, Result<T, ConfigError>) {
    let started = Instant::now();
    loop {
        let snapshot = Snapshot::read_one(directory, name, previous);
        let result = parse(&snapshot.files);
        if result.is_ok() || !snapshot.wait_for_change([name], started) {
            return (snapshot, result);
        }
    }
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is removed.
pub(super) fn decode_text(bytes: &[u8]) -> Option<String> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (!has_errors && !text.starts_with('\0')).then(|| text.into_owned())
}

/// Returns `None` if there is no such file.
fn read_text(path: &Path) -> Option<String> {
    // Opening a FIFO would block.
    let bytes = fs::metadata(path).and_then(|file| match file.is_file() {
        true => fs::read(path),
        false => Err(io::Error::other("it is not a regular file")),
    });
    match bytes {
        Ok(bytes) => decode_text(&bytes)
            .or_else(|| Some(config::mark_unreadable("it is not text; save it as UTF-8"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => None,
        Err(error) => Some(config::mark_unreadable(error)),
    }
}

fn is_possibly_incomplete(
    text: &str,
    previous: Option<&String>,
    metadata: Option<FileMetadata>,
) -> bool {
    let ends_at_block = metadata.is_some_and(|file| file.size.is_multiple_of(BLOCK_BYTES));
    let is_written_in_place = metadata.is_some_and(|file| file.is_written_in_place);
    match previous {
        Some(previous) if previous == text => false,
        Some(previous) if previous.starts_with(text) => true,
        Some(previous) if is_written_in_place && text.len() < previous.len() => true,
        _ => ends_at_block || text.trim().is_empty(),
    }
}

/// Whether `path` changed within `SAVE_TIMEOUT`. A missing file uses its directory's ctime, for at
/// most `SAVE_TIMEOUT` after `started`, because other files change that too.
fn is_recently_changed(path: &Path, metadata: Option<FileMetadata>, started: Instant) -> bool {
    let read_parent = || {
        let parent = path.ancestors().skip(1).find_map(FileMetadata::read);
        parent.filter(|_| started.elapsed() < SAVE_TIMEOUT)
    };
    metadata.or_else(read_parent).is_some_and(|file| file.changed_within(SAVE_TIMEOUT))
}
