//! File access for scripts. A script can read only its own source and configuration files outside a
//! real workspace.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::quote_token;
use crate::text::transcode_to_utf8;
use crate::workspace::Files;

const MAX_BYTES: u64 = 4 << 20;
const CONFIG_FILES: [&str; 2] = ["countersign.toml", "principals.toml"];
const CONFIG_DIRECTORIES: [(&str, &str); 2] = [("operations", ".toml"), ("policy", ".cedar")];
/// A directory that contains one of these files is a real workspace.
const WORKSPACE_MARKERS: [&str; 2] = ["keys.toml", "governance.db"];

pub(super) fn read_text_file(path: &Path) -> Result<String, String> {
    if path.is_dir() {
        return Err(
            "Expected a script, but this is a directory. Name its scripts: DIRECTORY/*.play."
                .into(),
        );
    }
    let mut bytes = Vec::new();
    let read = File::open(path)
        .map(transcode_to_utf8)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("The file cannot be read: {error}."))? as u64 > MAX_BYTES {
        return Err("Expected a file of at most 4 MiB.".into());
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
        let line = 1 + valid.filter(|byte| **byte == b'\n').count();
        format!("Expected UTF-8, but line {line} is not. Save the file as UTF-8.")
    })
}

/// Whether `name`, a path relative to the workspace, is a configuration file that a script may
/// write in its sandbox.
pub(super) fn is_config_path(name: &str) -> bool {
    let is_in_directory = |(directory, extension): &(&str, &str)| {
        name.split_once('/').is_some_and(|(first, file)| {
            first == *directory && file.ends_with(extension) && !file.starts_with('.')
        })
    };
    CONFIG_FILES.contains(&name) || CONFIG_DIRECTORIES.iter().any(is_in_directory)
}

/// Reads the settings, principals, operations and policies in the directory `relative` under
/// `script_directory`. No other file is opened.
pub(super) fn read_config_directory(
    script_directory: Option<&Path>,
    relative: &str,
) -> Result<Files, String> {
    let directory = script_directory
        .filter(|_| Path::new(relative).is_relative())
        .map(|script_directory| script_directory.join(relative));
    let directory = directory.filter(|directory| directory.is_dir()).ok_or_else(|| {
        format!(
            "Expected a directory path relative to the script's directory, but {} is not one.",
            quote_token(relative)
        )
    })?;
    if let Some(marker) = WORKSPACE_MARKERS.iter().find(|name| directory.join(name).exists()) {
        return Err(format!(
            "Expected a configuration directory, but it has {marker}, and a script never reads a real workspace. Copy its operations and policies to another directory."
        ));
    }
    let names = list_config_files(&directory)
        .map_err(|error| format!("The directory cannot be read: {error}."))?;
    if names.is_empty() {
        return Err(
            "Expected operations/, policy/, principals.toml or countersign.toml in the directory."
                .into(),
        );
    }
    let file = |name: String| match read_config_file(&directory.join(&name)) {
        Ok(text) => Ok((name, text)),
        Err(message) => Err(format!("{}: {message}", quote_token(&name))),
    };
    names.into_iter().map(file).collect()
}

/// Reads `path`, unless it is a symbolic link to a file with a different name. This allows a link
/// to a shared policy, but not to a key or another private file.
fn read_config_file(path: &Path) -> Result<String, String> {
    if fs::canonicalize(path).is_ok_and(|target| target.file_name() != path.file_name()) {
        return Err("Expected a file, but it is a link to a file of another name.".into());
    }
    read_text_file(path)
}

fn list_config_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut names: Vec<String> = CONFIG_FILES.map(Into::into).into();
    for (subdirectory, _) in
        CONFIG_DIRECTORIES.iter().filter(|(subdirectory, _)| directory.join(subdirectory).exists())
    {
        for entry in fs::read_dir(directory.join(subdirectory))? {
            names.push(format!("{subdirectory}/{}", entry?.file_name().to_string_lossy()));
        }
    }
    names.retain(|name| is_config_path(name) && directory.join(name).is_file());
    Ok(names)
}
