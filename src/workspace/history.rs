//! The last valid text of each file, stored under `run/`. With it a new process recognizes a
//! half-saved file and a removed policy, and finds the tool name of an operation whose file no longer
//! parses.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{Files, RUN_DIRECTORY, directory};

/// Which files a history has.
#[derive(Clone, Copy)]
pub(super) enum HistoryKind {
    /// Every configuration file but `keys.toml`.
    Configuration,
    /// `tokens.toml`.
    Tokens,
}

pub(super) struct History {
    path: PathBuf,
    pub files: Files,
}

impl History {
    /// A missing or corrupt history is an empty one.
    pub fn load(directory: &Path, kind: HistoryKind) -> Self {
        let path = build_path(directory, kind);
        let files = fs::read(&path).ok().and_then(|bytes| rmp_serde::from_slice(&bytes).ok());
        Self { path, files: files.unwrap_or_default() }
    }

    /// Replaces the texts, and stores them if they differ. A failure to store them is ignored: it
    /// only leaves later processes with an older history.
    pub fn save(&mut self, files: Files) {
        if files != self.files {
            self.files = files;
            drop(self.write());
        }
    }

    /// Deletes both histories of the workspace in `directory`.
    pub fn delete_all(directory: &Path) -> io::Result<()> {
        [HistoryKind::Configuration, HistoryKind::Tokens]
            .into_iter()
            .try_for_each(|kind| directory::remove_if_exists(&build_path(directory, kind)))
    }

    fn write(&self) -> io::Result<()> {
        let bytes = rmp_serde::to_vec(&self.files).map_err(io::Error::other)?;
        directory::write_cache_file(&self.path, &bytes)
    }
}

fn build_path(directory: &Path, kind: HistoryKind) -> PathBuf {
    directory.join(RUN_DIRECTORY).join(match kind {
        HistoryKind::Configuration => "configuration.history",
        HistoryKind::Tokens => "tokens.history",
    })
}
