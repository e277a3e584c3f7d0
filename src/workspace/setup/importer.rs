//! Writes the files of imported tools, from an MCP server or an OpenAPI document. Files that were
//! edited or removed are left unchanged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::generated::{GeneratedFiles, PolicyLayout, ToolNames, hash_text};
use super::presets::PresetStatus;
use super::{ConfigDraft, SetupError, parse_declarations};
use crate::connector::Connector;
use crate::connector::mcp::{Pin, Pins, SchemaReport};
use crate::kernel::{Declaration, Digest, Operation};
use crate::workspace::config::{self, ConfigError, Files};
use crate::workspace::connectors;
use crate::workspace::policies::SharedPolicy;

/// The result of importing one tool.
#[derive(Debug)]
pub struct ImportedTool {
    /// The tool's name on the server.
    pub upstream_name: String,
    /// The name that callers use.
    pub tool: String,
    /// Whether the tool is treated as read-only.
    pub reads: bool,
    /// What the import did with the tool's files.
    pub action: ImportAction,
    /// The path of the operation file, relative to the workspace.
    pub operation_path: String,
    /// How the schema in that file differs from the server's. Empty if the file has edits and
    /// the definition is unchanged.
    pub schema_report: SchemaReport,
    /// Maps an argument's name to the alias that some providers see.
    pub argument_aliases: BTreeMap<String, String>,
    /// The fields of the tool's definition that are not passed on to agents.
    pub omitted_fields: Vec<String>,
    /// `None` if there is no preset for the tool.
    pub preset_status: Option<PresetStatus>,
    /// Further clauses for the tool's line in the report.
    pub notes: Vec<String>,
}

/// What an import did with a tool's operation file and policy.
#[derive(Debug, PartialEq, Eq)]
pub enum ImportAction {
    /// Both files were created.
    Added,
    /// Both files were already up to date.
    Unchanged,
    /// Both files were regenerated.
    Updated,
    /// The operation file was regenerated, and the edited policy was kept.
    Merged,
    /// The files were edited and the tool's definition is unchanged, so they were kept.
    Kept,
    /// The edited files were kept and the new definition was pinned. The generated operation is at
    /// this path.
    Repinned(String),
    /// The operation file was deleted, and is not recreated.
    Removed,
    /// The server no longer lists the tool, so calls are refused.
    Dropped,
    /// The tool was not imported, for this reason. Calls to it are refused.
    Refused(String),
}

pub(super) fn choose_connector_name(
    files: &Files,
    reported_name: Option<&str>,
    default: &str,
) -> String {
    let words = reported_name
        .unwrap_or_default()
        .split(|character: char| !character.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let name = match format!("{:.48}", words.join("-").to_lowercase()) {
        name if name.is_empty() => default.to_owned(),
        // The prefix `sample-` is reserved for the sample connectors.
        name if name.starts_with("sample-") => format!("{default}-{name}"),
        name => name,
    };
    find_unused_name(&name, "-", |name| {
        !files.contains_key(&connectors::format_settings_path(name))
    })
}

/// Returns `name`, with `separator` and the lowest number appended if `is_unused` rejects it.
pub(super) fn find_unused_name(
    name: &str,
    separator: &str,
    is_unused: impl Fn(&str) -> bool,
) -> String {
    let numbered = (2_u32..).map(|number| format!("{name}{separator}{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| is_unused(name)).unwrap_or_default()
}

/// A tool as its source defines it.
#[derive(Clone, Copy)]
pub(super) struct UpstreamTool<'a> {
    pub name: &'a str,
    pub reads: bool,
    /// Whether a pinned digest is that of the current definition.
    pub matches_digest: &'a dyn Fn(Digest) -> bool,
}

pub(super) struct Importer<'a, 'w> {
    draft: &'a mut ConfigDraft<'w>,
    connector: &'a str,
    /// If set, an operation that this connector cannot execute is refused.
    pub validator: Option<Arc<dyn Connector>>,
    /// The paths in use, in lower case, because some file systems are case-insensitive.
    used_paths: BTreeSet<String>,
    pub pins: Pins,
    /// The names in use, as providers spell them.
    used_names: BTreeSet<String>,
    /// This connector's operations, by the server's name for their tool.
    existing: BTreeMap<String, ToolNames>,
}

impl<'a, 'w> Importer<'a, 'w> {
    pub fn new(draft: &'a mut ConfigDraft<'w>, connector: &'a str) -> Result<Self, SetupError> {
        let pins = connectors::load_pins(&draft.files, connector)?;
        let mut used_names: BTreeSet<_> = Declaration::RESERVED_TOOLS.map(str::to_owned).into();
        used_names.extend(pins.values().map(|pin| Declaration::to_provider_name(&pin.tool)));
        let mut existing = BTreeMap::new();
        for (path, declaration) in parse_declarations(&draft.files) {
            used_names.insert(declaration.provider_name());
            let upstream_name = declaration
                .mcp
                .as_ref()
                .map_or(Some(declaration.tool.as_str()), |table| table.get("tool")?.as_str());
            let file = path.trim_start_matches("operations/").trim_end_matches(".toml").to_owned();
            if let Some(upstream_name) =
                upstream_name.filter(|_| declaration.connector == connector)
            {
                existing.insert(
                    upstream_name.to_owned(),
                    ToolNames { tool: declaration.tool.clone(), file },
                );
            }
        }
        let used_paths = draft.files.keys().map(|path| path.to_ascii_lowercase()).collect();
        Ok(Self { draft, connector, validator: None, used_paths, pins, used_names, existing })
    }

    /// Stages the files that `generate` returns for `tool`, except those that were edited.
    pub fn import_tool(
        &mut self,
        tool: UpstreamTool<'_>,
        reset: bool,
        generate: impl FnOnce(&ToolNames, PolicyLayout) -> Result<GeneratedFiles, String>,
    ) -> ImportedTool {
        let old = self.pins.get(tool.name).cloned();
        let pinned = old.as_ref().map(ToolNames::from);
        let known = pinned.or_else(|| self.existing.remove(tool.name));
        let is_new = known.is_none();
        let names = known.unwrap_or_else(|| self.choose_names(tool.name));
        let result = match tool.name {
            Pins::INSTRUCTIONS_KEY => Err("its name is reserved".into()),
            _ => generate(&names, PolicyLayout::detect(&self.draft.files, &names)),
        };
        let result = result.and_then(|mut new| {
            let action = if is_new || reset {
                self.stage_files(&new, [true; 2]).map(|()| ImportAction::Added)?
            } else {
                self.update_files(tool, old.as_ref(), &mut new)?
            };
            let [operation_path, _] = names.paths();
            let is_edited = self.draft.files.get(&operation_path) != Some(&new.texts[0]);
            let is_reported = !is_edited || matches!(action, ImportAction::Repinned(_));
            let lacks_preset = || {
                config::parse(&self.draft.files, &operation_path)
                    .is_ok_and(|declaration: Declaration| declaration.preset.is_none())
            };
            let preset_status = new.preset_status.map(|status| match status {
                PresetStatus::Applied { .. } if lacks_preset() => PresetStatus::NotInEditedFile,
                status => status,
            });
            let imported = ImportedTool {
                preset_status,
                schema_report: if is_reported { new.schema_report } else { Default::default() },
                argument_aliases: new.argument_aliases,
                ..ImportedTool::new(tool.name, &names, new.pin.reads, action)
            };
            self.pins.tools.insert(tool.name.to_owned(), new.pin);
            Ok(imported)
        });
        result.unwrap_or_else(|reason| {
            ImportedTool::new(tool.name, &names, tool.reads, ImportAction::Refused(reason))
        })
    }

    /// Marks each pinned tool whose name `is_listed` rejects as dropped, and returns those tools.
    pub fn mark_dropped_tools(&mut self, is_listed: impl Fn(&str) -> bool) -> Vec<ImportedTool> {
        let mut dropped = Vec::new();
        for (name, pin) in &mut self.pins.tools {
            pin.dropped = !is_listed(name);
            dropped.extend(pin.dropped.then(|| {
                ImportedTool::new(name, &ToolNames::from(&*pin), pin.reads, ImportAction::Dropped)
            }));
        }
        dropped
    }

    /// Adds the lock file to the draft.
    pub fn stage_pins(self) -> Result<(), SetupError> {
        let pins =
            toml::to_string(&self.pins).map_err(|error| SetupError::Refused(error.to_string()))?;
        let heading = "# Each tool's definition as it was imported. Only `operations import` changes this file.";
        let path = connectors::format_pins_path(self.connector);
        self.draft.files.insert(path, format!("{heading}\n\n{pins}"));
        Ok(())
    }

    /// Chooses unique names for `upstream_name`, prefixed with the connector's name on a conflict.
    fn choose_names(&mut self, upstream_name: &str) -> ToolNames {
        let is_unused =
            |name: &str| !self.used_names.contains(&Declaration::to_provider_name(name));
        let tool = match is_unused(upstream_name) {
            true => upstream_name.to_owned(),
            false => {
                find_unused_name(&format!("{}_{upstream_name}", self.connector), "_", is_unused)
            }
        };
        let spelling = Declaration::to_provider_name(&tool);
        let list_paths =
            |file: &str| ToolNames { tool: String::new(), file: file.to_ascii_lowercase() }.paths();
        let file = find_unused_name(&format!("{spelling:.100}"), "_", |file| {
            !list_paths(file).iter().any(|path| self.used_paths.contains(path))
        });
        self.used_paths.extend(list_paths(&file));
        self.used_names.insert(spelling);
        ToolNames { tool, file }
    }

    /// Regenerates those files of a previously imported tool that have not been edited.
    fn update_files(
        &mut self,
        tool: UpstreamTool<'_>,
        old: Option<&Pin>,
        new: &mut GeneratedFiles,
    ) -> Result<ImportAction, String> {
        let ([operation, mut policy], old) = (new.paths.clone(), old.unwrap_or(&new.pin).clone());
        let is_shared = new.layout == PolicyLayout::Shared;
        if is_shared {
            policy = SharedPolicy::new(self.connector, !old.reads).path();
        }
        let files = &self.draft.files;
        if !files.contains_key(&operation) {
            return Ok(ImportAction::Removed);
        }
        let is_unedited =
            |path, written| files.get(path).map(|text| hash_text(text)) == Some(written);
        // After an interrupted import, the operation can be newer than its pin.
        let is_current = is_unedited(&operation, new.pin.written[0]);
        let unedited = [
            is_unedited(&operation, old.written[0]) || is_current,
            is_unedited(&policy, old.written[1]),
        ];
        let is_changed = !(tool.matches_digest)(old.definition);
        if let Some(existing) =
            files.get(&operation).filter(|_| unedited[0] && !is_changed && !is_current)
        {
            new.reuse_equivalent_operation(existing);
        }
        if unedited == [true; 2] {
            let action = if is_changed || old.written != new.pin.written {
                ImportAction::Updated
            } else {
                ImportAction::Unchanged
            };
            return self.stage_files(new, unedited).map(|()| action);
        }
        // A policy for a read requires no review, so it must not be reused for a write.
        let read_policy = SharedPolicy::new(self.connector, false).file;
        let counts_as_read = || {
            config::parse(files, &operation).is_ok_and(|Declaration { writes, policy, .. }| {
                !writes
                    || policy.file == read_policy
                    || is_shared && policy.file.is_empty() && policy.shared == Some(read_policy)
            })
        };
        if !new.pin.reads && counts_as_read() {
            let remedy = match is_shared {
                true => format!("use {}", SharedPolicy::new(self.connector, true).path()),
                false => "give its policy a review".into(),
            };
            return Err(format!(
                "it is no longer read-only, and its files have edits; set `writes = true` \
                 and {remedy}, or use --reset"
            ));
        }
        let rewrites = unedited[0] && old.reads == new.pin.reads;
        let gains_review = (unedited[1] || is_shared) && old.reads && !new.pin.reads;
        self.stage_files(new, [rewrites, gains_review])?;
        if !rewrites {
            new.pin.written[0] = old.written[0];
        }
        if !gains_review {
            new.pin.written[1] = old.written[1];
        }
        Ok(match (is_changed, rewrites) {
            (false, _) => ImportAction::Kept,
            (true, true) => ImportAction::Merged,
            (true, false) => {
                let new_path = format!("{operation}.new");
                self.draft.files.insert(new_path.clone(), new.texts[0].clone());
                ImportAction::Repinned(new_path)
            }
        })
    }

    /// Adds the `selected` files (operation, policy) of `new` to the draft, if the operation then
    /// loads. An existing shared policy is never replaced.
    fn stage_files(&mut self, new: &GeneratedFiles, mut selected: [bool; 2]) -> Result<(), String> {
        let files = &mut self.draft.files;
        selected[1] &= new.layout != PolicyLayout::Shared || !files.contains_key(&new.paths[1]);
        if selected == [false; 2] {
            return Ok(());
        }
        let mut replaced = Vec::new();
        for ((path, text), is_selected) in new.paths.iter().zip(&new.texts).zip(selected) {
            replaced.extend(is_selected.then(|| (path, files.insert(path.clone(), text.clone()))));
        }
        let check = |(operation, _): (Arc<Operation>, _)| {
            let result = self.validator.iter().try_for_each(|it| it.check(operation.declaration()));
            result.map_err(|error| ConfigError::new(&new.paths[0], error.to_string()))
        };
        let loaded = config::load_operation(files, &new.paths[0], &self.draft.operation_cache);
        let Err(error) = loaded.and_then(check) else { return Ok(()) };
        for (path, old_text) in replaced {
            files.remove(path);
            files.extend(old_text.map(|text| (path.clone(), text)));
        }
        Err(format!("{} would not load: {}", error.file, error.message))
    }
}

impl ImportedTool {
    pub(super) fn new(
        upstream_name: &str,
        names: &ToolNames,
        reads: bool,
        action: ImportAction,
    ) -> Self {
        let [operation_path, _] = names.paths();
        Self {
            upstream_name: upstream_name.to_owned(),
            tool: names.tool.clone(),
            reads,
            action,
            operation_path,
            schema_report: SchemaReport::default(),
            argument_aliases: BTreeMap::new(),
            omitted_fields: Vec::new(),
            preset_status: None,
            notes: Vec::new(),
        }
    }
}
