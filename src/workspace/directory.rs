//! File system helpers: listing a workspace's files, and writing files that only their owner can
//! read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::config::{ConfigError, PRINCIPALS, SETTINGS};
use super::{DATABASES, keys, tokens};

/// Each configuration subdirectory: its name, its file suffixes, and whether it must exist.
pub(super) const CONFIG_DIRECTORIES: [(&str, &[&str], bool); 3] = [
    ("operations", &[".toml"], true),
    ("policy", &[".cedar", EXAMPLES_SUFFIX], true),
    ("connectors", &[".toml", ".lock"], false),
];

/// The suffix of a policy's examples file. Only `check` reads those files.
pub(super) const EXAMPLES_SUFFIX: &str = ".examples.toml";

/// The sorted paths of the configuration files, relative to `directory`.
pub(super) fn list_config_files(directory: &Path) -> Result<Vec<String>, ConfigError> {
    let mut names = vec![SETTINGS.to_owned(), PRINCIPALS.to_owned(), keys::FILE.to_owned()];
    for (subdirectory, suffixes, is_required) in CONFIG_DIRECTORIES {
        match list_directory(directory, subdirectory, suffixes) {
            Err(error) if !is_required && error.kind() == io::ErrorKind::NotFound => {}
            result => names.extend(result.map_err(|error| {
                ConfigError::new(subdirectory, format!("the directory cannot be read: {error}"))
            })?),
        }
    }
    names.sort();
    Ok(names)
}

/// The files in `subdirectory` that have one of `suffixes`, by their paths from `directory`.
fn list_directory(
    directory: &Path,
    subdirectory: &str,
    suffixes: &[&str],
) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory.join(subdirectory))? {
        let name = entry?.file_name();
        // Editors and file managers leave hidden files beside the real ones.
        let included = name.to_str().filter(|name| {
            suffixes.iter().any(|suffix| name.ends_with(suffix)) && !name.starts_with('.')
        });
        names.extend(included.map(|name| format!("{subdirectory}/{name}")));
    }
    Ok(names)
}

/// The names of the databases and of the files that SQLite keeps beside them.
pub(super) fn list_database_files() -> Vec<String> {
    let with_suffixes =
        |name| ["", "-wal", "-shm", "-journal"].map(|suffix| format!("{name}{suffix}"));
    DATABASES.into_iter().flat_map(with_suffixes).collect()
}

/// The configuration, token and database files that exist in `directory`, however incomplete it is.
pub(super) fn list_workspace_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = list_database_files();
    names.extend([SETTINGS, PRINCIPALS, keys::FILE, tokens::FILE].map(String::from));
    names.retain(|name| directory.join(name).symlink_metadata().is_ok());
    for (subdirectory, suffixes, _) in CONFIG_DIRECTORIES {
        match list_directory(directory, subdirectory, suffixes) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => names.extend(result?),
        }
    }
    Ok(names)
}

/// Creates the subdirectories that a workspace in `directory` needs even if they are empty.
pub(super) fn create_required_directories(directory: &Path) -> io::Result<()> {
    let mut required = CONFIG_DIRECTORIES.iter().filter(|(_, _, is_required)| *is_required);
    required.try_for_each(|(name, ..)| create_private_directory(&directory.join(name)))
}

/// Creates `directory` for a workspace. One that exists is made private only if it is empty.
pub(super) fn create_workspace_directory(directory: &Path) -> io::Result<()> {
    create_private_directory(directory)?;
    match fs::read_dir(directory)?.next() {
        None => fs::set_permissions(directory, Permissions::from_mode(0o700)),
        Some(_) => Ok(()),
    }
}

/// Creates `directory` and its missing ancestors with mode 0700.
pub(crate) fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Creates the private directory `path` unless it exists. Its parent must exist.
pub(super) fn create_private_subdirectory(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

/// Removes the file or the directory tree at `path`, if there is one.
pub(super) fn remove_if_exists(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(file) if file.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Takes an exclusive `flock` on `directory`. It is held until the result is dropped.
pub(super) fn lock_directory(directory: &Path) -> io::Result<File> {
    let file = File::open(directory)?;
    file.lock()?;
    Ok(file)
}

/// Renames `name` from the directory `source` to `destination`, and syncs both.
pub(super) fn move_file(name: &str, source: &Path, destination: &Path) -> io::Result<()> {
    let (from, to) = (source.join(name), destination.join(name));
    create_private_directory(to.parent().unwrap_or(destination))?;
    fs::rename(&from, &to)?;
    let mut parents = [to.parent(), from.parent()].into_iter().flatten();
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Writes `path` atomically with mode 0600, and syncs it. It fails if `path` exists, unless
/// `replace` is true.
pub(crate) fn write_private(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    create_private_directory(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    if replace {
        file.persist(path)?
    } else {
        file.persist_noclobber(path)?
    };
    File::open(directory)?.sync_all()
}

/// Replaces the private file `path` atomically, without syncing it.
pub(super) fn write_cache_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    create_private_subdirectory(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// Copies a file to a new private one, durably.
pub(super) fn copy_file(source: &Path, destination: &Path) -> io::Result<()> {
    if !fs::metadata(source)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    create_private_directory(destination.parent().unwrap_or(destination))?;
    let mut copy = File::options().write(true).create_new(true).mode(0o600).open(destination)?;
    io::copy(&mut File::open(source)?, &mut copy)?;
    copy.sync_all()
}
