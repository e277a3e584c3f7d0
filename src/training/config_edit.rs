//! Changes to a sandbox's configuration files.

use serde_json::Value;
use toml::Table;

use super::Error;
use crate::console::Settings;
use crate::text::show;
use crate::workspace::Files;

const SETTINGS_FILE: &str = "countersign.toml";
const PRINCIPALS_FILE: &str = "principals.toml";

#[derive(Clone, Debug)]
pub(super) enum ConfigEdit {
    /// Copies these files over the sandbox's. If they include an operation, all existing operations
    /// are removed first.
    Use(Files),
    Write(String, String),
    Append(String, String),
    Replace {
        path: String,
        old: String,
        new: String,
    },
    Limit(String, i64),
    Person(String, Vec<(String, Value)>),
    /// Removes all of a person's roles and entitlements.
    Revoke(String),
}

impl ConfigEdit {
    pub fn apply(&self, files: &mut Files) -> Result<(), Error> {
        match self {
            Self::Use(new_files) => {
                let is_operation = |name: &String| name.starts_with("operations/");
                if new_files.keys().any(is_operation) {
                    files.retain(|name, _| !is_operation(name));
                }
                files.extend(
                    new_files.iter().map(|(name, text)| (name.clone(), text.replace("\r\n", "\n"))),
                );
            }
            Self::Write(path, text) => _ = files.insert(path.clone(), text.clone()),
            Self::Append(path, text) => *get_file_mut(files, path)? += &format!("\n{text}\n"),
            Self::Replace { path, old, new } => {
                let text = get_file_mut(files, path)?;
                match text.matches(old.as_str()).count() {
                    1 => *text = text.replace(old, new),
                    count => {
                        return Err(Error::expected(
                            "the old text once",
                            format!("it is there {count} times"),
                        ));
                    }
                }
            }
            Self::Limit(name, number) => set_toml_values(
                files,
                SETTINGS_FILE,
                &["limits"],
                &[(name.clone(), (*number).into())],
            )?,
            Self::Person(id, changes) => {
                set_toml_values(files, PRINCIPALS_FILE, &["people", id], changes)?
            }
            Self::Revoke(id) => {
                let principals = parse_toml_file(files, PRINCIPALS_FILE)?;
                principals
                    .get("people")
                    .and_then(|people| people.get(id))
                    .ok_or_else(|| Error::unknown("person", id))?;
                let empty_lists =
                    ["roles", "entitlements"].map(|key| (key.into(), Value::Array(Vec::new())));
                set_toml_values(files, PRINCIPALS_FILE, &["people", id], &empty_lists)?;
            }
        }
        Ok(())
    }
}

/// Returns the `[console]` settings of `after`, if they differ from those of `before`.
pub(super) fn find_changed_console_settings(
    before: &Files,
    after: &Files,
) -> Result<Option<Settings>, Error> {
    let console = |files| {
        Ok::<_, Error>(
            parse_toml_file(files, SETTINGS_FILE)?.remove("console").unwrap_or(Table::new().into()),
        )
    };
    let new = console(after)?;
    let settings = (console(before)? != new).then(|| new.try_into()).transpose();
    settings.map_err(|error: toml::de::Error| {
        Error::expected("valid [console] settings", show(error.message()))
    })
}

fn get_file_mut<'a>(files: &'a mut Files, path: &str) -> Result<&'a mut String, Error> {
    files.get_mut(path).ok_or_else(|| Error::unknown("configuration file", path))
}

fn parse_toml_file(files: &Files, path: &str) -> Result<Table, Error> {
    let text = files.get(path).map_or("", |text| text.trim_start_matches('\u{feff}'));
    toml::from_str(text)
        .map_err(|error| Error::expected(format!("TOML in {path}"), show(error.message())))
}

fn set_toml_values(
    files: &mut Files,
    path: &str,
    table_path: &[&str],
    changes: &[(String, Value)],
) -> Result<(), Error> {
    let mut root = parse_toml_file(files, path)?;
    let inner = table_path.iter().try_fold(&mut root, |outer, name| {
        outer
            .entry(*name)
            .or_insert(Table::new().into())
            .as_table_mut()
            .ok_or_else(|| Error::unknown("table", name))
    })?;
    for (key, value) in changes {
        let value =
            toml::Value::try_from(value).map_err(|_| Error::expected("a value", "found null"))?;
        inner.insert(key.clone(), value);
    }
    files.insert(path.into(), root.to_string());
    Ok(())
}
