//! Swaps the staged files for a workspace's own, such that an interruption can be rolled back.
//!
//! While files are being moved, a journal exists, and no other command uses the workspace. The next
//! `restore` first moves the replaced files back, and so starts from the same state as this one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::workspace::config::SETTINGS;
use crate::workspace::history::History;
use crate::workspace::session::SessionLock;
use crate::workspace::{GOVERNANCE, WorkspaceError, directory};

const STAGING_DIRECTORY: &str = ".restore-staging";
const JOURNAL_FILE: &str = "restore-in-progress.json";

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The name of the subdirectory for the replaced files.
    replaced_directory: String,
    /// The staged files. It is empty until every replaced file has been moved away.
    installed_files: Vec<String>,
}

/// Fails if a restore of the workspace in `directory` is moving files, or was interrupted at that.
pub(in crate::workspace) fn require_complete(directory: &Path) -> Result<(), WorkspaceError> {
    match directory.join(JOURNAL_FILE).exists() {
        true => Err(WorkspaceError::IncompleteRestore(directory.to_owned())),
        false => Ok(()),
    }
}

/// A staging directory in a workspace. It is deleted with this value.
pub(super) struct Installation {
    directory: PathBuf,
}

impl Installation {
    /// Rolls back an interrupted restore of `directory`, and deletes what that had staged.
    pub fn begin(directory: &Path) -> io::Result<Self> {
        let installation = Self { directory: directory.to_owned() };
        installation.roll_back()?;
        directory::remove_if_exists(&directory.join(STAGING_DIRECTORY))?;
        Ok(installation)
    }

    /// Where the files to install are prepared.
    pub fn staged_directory(&self) -> PathBuf {
        self.directory.join(STAGING_DIRECTORY).join("workspace")
    }

    /// The directory for temporary files.
    pub fn scratch_directory(&self) -> PathBuf {
        self.directory.join(STAGING_DIRECTORY).join("scratch")
    }

    /// Replaces only the governance store with the staged one, by one rename.
    pub fn replace_store(self) -> io::Result<()> {
        directory::move_file(GOVERNANCE, &self.staged_directory(), &self.directory)
    }

    /// Installs the staged files. Returns the directory with those that it replaced, if there were any.
    pub fn commit(self, session_lock: &SessionLock) -> io::Result<Option<PathBuf>> {
        let (directory, staged_directory) = (&self.directory, self.staged_directory());
        let mut journal = Journal {
            replaced_directory: self.choose_directory_name(),
            installed_files: Vec::new(),
        };
        let replaced_directory = directory.join(&journal.replaced_directory);
        let replaced_files = directory::list_workspace_files(directory)?;
        self.write_journal(&journal)?;
        // Earlier releases ignore the journal but refuse to start without the settings file, so
        // that file is removed first and installed last.
        for name in order_settings_last(&replaced_files).rev() {
            directory::move_file(name, directory, &replaced_directory)?;
        }
        journal.installed_files = directory::list_workspace_files(&staged_directory)?;
        self.write_journal(&journal)?;
        directory::create_required_directories(directory)?;
        for name in order_settings_last(&journal.installed_files) {
            directory::move_file(name, &staged_directory, directory)?;
        }
        History::delete_all(directory)?;
        self.delete_journal()?;
        // Delete the session records last: a rollback needs `session.open` to detect a stale
        // write-ahead log.
        session_lock.delete_records()?;
        Ok((!replaced_files.is_empty()).then_some(replaced_directory))
    }

    fn roll_back(&self) -> io::Result<()> {
        let mut journal: Journal = match fs::read(self.directory.join(JOURNAL_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        let installed_files = std::mem::take(&mut journal.installed_files);
        for name in order_settings_last(&installed_files).rev() {
            directory::remove_if_exists(&self.directory.join(name))?;
        }
        self.write_journal(&journal)?;
        let replaced_directory = self.directory.join(&journal.replaced_directory);
        for name in order_settings_last(&directory::list_workspace_files(&replaced_directory)?) {
            directory::move_file(name, &replaced_directory, &self.directory)?;
        }
        // These calls remove only empty directories.
        for (name, ..) in directory::CONFIG_DIRECTORIES {
            drop(fs::remove_dir(replaced_directory.join(name)));
        }
        drop(fs::remove_dir(replaced_directory));
        self.delete_journal()
    }

    fn choose_directory_name(&self) -> String {
        let base = format!("replaced-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let numbered = (2..).map(|number: u32| format!("{base}-{number}"));
        let mut names = std::iter::once(base.clone()).chain(numbered);
        names.find(|name| !self.directory.join(name).exists()).unwrap_or_default()
    }

    fn write_journal(&self, journal: &Journal) -> io::Result<()> {
        directory::write_private(
            &self.directory.join(JOURNAL_FILE),
            &serde_json::to_vec(journal)?,
            true,
        )
    }

    fn delete_journal(&self) -> io::Result<()> {
        fs::remove_file(self.directory.join(JOURNAL_FILE))?;
        File::open(&self.directory)?.sync_all()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        // The next restore deletes whatever is left.
        drop(directory::remove_if_exists(&self.directory.join(STAGING_DIRECTORY)));
    }
}

fn order_settings_last(names: &[String]) -> impl DoubleEndedIterator<Item = &String> {
    let others = names.iter().filter(|name| *name != SETTINGS);
    others.chain(names.iter().filter(|name| *name == SETTINGS))
}
