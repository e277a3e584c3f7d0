//! Compiles the text of a workspace's files into a `Config`. It performs no I/O and builds no
//! connector, so a sandbox that uses it cannot reach an external system.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};
use toml::de::DeTable;

pub(super) use super::error::ConfigError;

use super::error::format_expected_names;
use super::operation_cache::OperationCache;
use super::policies;
use crate::connector::webhook::Webhooks;
use crate::connector::{Connectors, http, mcp};
use crate::gateway::{Config, DisabledOperation};
use crate::kernel::oidc::OidcSettings;
use crate::kernel::{
    Declaration, Digest, Directory, Keyring, Limits, Operation, OperationError, OperationSummary,
    Registry, WorkspaceTimeZone,
};

pub(super) const SETTINGS: &str = "countersign.toml";
pub(super) const PRINCIPALS: &str = "principals.toml";
/// The default for `retention.read_output_seconds`.
const READ_OUTPUT_SECONDS: i64 = 3600;

/// The text of each configuration file, by its path within the workspace.
pub type Files = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    time_zone: Option<WorkspaceTimeZone>,
    #[serde(default)]
    limits: Limits,
    #[serde(default)]
    retention: Retention,
    #[serde(default)]
    webhooks: Webhooks,
    /// Read by `Workspace::find_shared_store`.
    #[serde(default, rename = "store")]
    _store: super::shared_store::StoreSettings,
    /// Parsed by `Workspace::load_console_settings`.
    #[serde(default, rename = "console")]
    _console: toml::Table,
    oidc: Option<OidcSettings>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Retention {
    content_seconds: Option<NonZeroU32>,
    read_output_seconds: Option<NonZeroU32>,
}

/// An operation's `[http]` and `[mcp]` tables. Parsing them from the file's text gives errors with
/// a line number.
#[derive(Deserialize)]
struct Bindings {
    #[serde(rename = "http")]
    _http: Option<http::Binding>,
    #[serde(rename = "mcp")]
    _mcp: Option<mcp::Binding>,
}

/// Builds the [`Files`] entry for an existing file that cannot be read: U+0000, which starts no
/// valid file, and then `cause`. [`get_text`] turns it into an error.
pub(super) fn mark_unreadable(cause: impl std::fmt::Display) -> String {
    format!("\0the file cannot be read: {cause}")
}

pub(super) fn get_text<'a>(files: &'a Files, file: &str) -> Result<&'a str, ConfigError> {
    let text =
        files.get(file).ok_or_else(|| ConfigError::new(file, "the file is missing; restore it"))?;
    match text.strip_prefix('\0') {
        Some(cause) => Err(ConfigError::new(file, cause)),
        None => Ok(text.trim_start_matches('\u{feff}')),
    }
}

pub(super) fn parse<T: DeserializeOwned>(files: &Files, file: &str) -> Result<T, ConfigError> {
    let text = get_text(files, file)?;
    // Use only `message()`: the full error quotes the source line, which may contain a secret key.
    toml::from_str(text).map_err(|error| {
        ConfigError::at_offset(file, text, error.span().map(|span| span.start), error.message())
    })
}

/// Creates an error in `file`, at the line of the first backticked term in `message`.
pub(super) fn create_config_error(files: &Files, file: &str, message: &str) -> ConfigError {
    ConfigError::at_quoted_term(file, get_text(files, file).unwrap_or_default(), message)
}

pub(super) fn list_operation_files(files: &Files) -> impl Iterator<Item = &String> {
    files.keys().filter(|file| file.starts_with("operations/") && file.ends_with(".toml"))
}

/// The inputs of [`compile`].
pub(super) struct CompileInputs<'a> {
    pub files: &'a Files,
    /// The last valid text of each file.
    pub previous: &'a Files,
    /// The error of each connector that does not load, by the connector's name.
    pub connector_errors: BTreeMap<String, ConfigError>,
}

/// A configuration without the files that do not load, and the first error of each such file.
pub(super) struct Compilation {
    pub config: Config,
    pub errors: Vec<ConfigError>,
    pub operation_files: OperationFiles,
}

/// The paths of each registered operation's own files, by its tool: its declaration, its policy, and
/// its connector's settings and pins.
pub(super) type OperationFiles = BTreeMap<String, [String; 4]>;

impl Compilation {
    /// The configuration, unless a file that every operation depends on does not load.
    pub fn into_config(self) -> Result<Config, ConfigError> {
        let is_global = |error: &ConfigError| [SETTINGS, PRINCIPALS].contains(&error.file.as_str());
        self.errors.into_iter().find(is_global).map_or(Ok(self.config), Err)
    }
}

/// An operation and the hash of its source, or why it is disabled.
type OperationResult = Result<(Arc<Operation>, Digest), ConfigError>;

pub(super) fn compile(
    inputs: CompileInputs<'_>,
    keys: Keyring,
    connectors: Connectors,
    operation_cache: &OperationCache,
) -> Compilation {
    let CompileInputs { files, previous, connector_errors } = inputs;
    let mut errors: Vec<_> = connector_errors.values().cloned().collect();
    let Settings { limits, retention, time_zone, oidc, webhooks, .. } =
        parse(files, SETTINGS).map_err(|error| errors.push(error)).unwrap_or_default();
    let mut directory =
        parse_directory(files).map_err(|error| errors.push(error)).unwrap_or_default();
    let oidc = validate_oidc_settings(files, oidc).map_err(|error| errors.push(error));
    let names: Vec<&String> = list_operation_files(files).collect();
    let dependencies_hash = hash_dependencies(files);
    let fallback_errors = policies::find_fallback_errors(files, previous);
    // Parsing and compiling the operations dominates the start of a command.
    let mut results = map_on_two_threads(&names, |file| {
        if let Some(error) = fallback_errors.get(file.as_str()) {
            return Err(error.clone());
        }
        let text = get_text(files, file)?;
        let key =
            Digest::from_parts(&[&dependencies_hash.0, file.as_bytes(), &[0], text.as_bytes()]);
        let known = operation_cache.find_checked(key, text, files);
        let is_checked = known.is_some();
        let loaded = known.map_or_else(|| load_operation(files, file, operation_cache), Ok)?;
        if let Some(error) = connector_errors.get(&loaded.0.summary().connector) {
            return Err(error.clone());
        }
        if !is_checked {
            check_connector(files, file, loaded.0.declaration(), &connectors)?;
        }
        operation_cache.record_checked(key, &loaded);
        Ok(loaded)
    });
    let registry = build_registry(files, &names, &mut results);
    let mut hash =
        Digest::from_parts(&[get_text(files, PRINCIPALS).unwrap_or_default().as_bytes()]);
    if let Some(time_zone) = time_zone {
        hash = Digest::from_parts(&[&hash.0, time_zone.name().as_bytes()]);
        directory.time_zone = time_zone;
    }
    let (mut disabled, mut operation_files) = (Vec::new(), OperationFiles::new());
    for (file, result) in names.into_iter().zip(results) {
        match result {
            Ok((operation, source_hash)) => {
                hash = Digest::from_parts(&[&hash.0, &source_hash.0]);
                let OperationSummary { tool, policy_file, connector, .. } = operation.summary();
                let paths = [
                    file.clone(),
                    policies::format_path(policy_file),
                    format!("connectors/{connector}.toml"),
                    format!("connectors/{connector}.lock"),
                ];
                operation_files.insert(tool.clone(), paths);
            }
            Err(error) => {
                hash = Digest::from_parts(&[&hash.0, file.as_bytes()]);
                let [tool, route] =
                    ["tool", "route"].map(|key| find_string(files, previous, file, key));
                disabled.push(DisabledOperation { tool, route, cause: error.to_string() });
                if !errors.contains(&error) {
                    errors.push(error);
                }
            }
        }
    }
    let retention_seconds = retention.content_seconds.map(|seconds| seconds.get().into());
    let read_output_seconds =
        retention.read_output_seconds.map_or(READ_OUTPUT_SECONDS, |seconds| seconds.get().into());
    let config = Config {
        registry,
        directory,
        oidc: oidc.unwrap_or_default().map(Arc::new),
        limits,
        retention_seconds,
        read_output_seconds,
        disabled,
        keys,
        connectors,
        webhooks: webhooks.0,
        hash,
    };
    Compilation { config, errors, operation_files }
}

/// Hashes every file that can affect whether an operation loads, except the operation's own.
fn hash_dependencies(files: &Files) -> Digest {
    let is_dependency = |path: &str| path.starts_with("connectors/") || path.ends_with(".cedar");
    let dependencies = files.iter().filter(|(path, _)| is_dependency(path));
    let fields = dependencies.flat_map(|(path, text)| [path.as_bytes(), text.as_bytes()]);
    Digest::from_fields("operation dependencies", &fields.collect::<Vec<_>>())
}

/// `files`, with the text from `previous` in place of each file that has an error. If that is an
/// operation, its implicit policy is kept too, for [`policies::find_fallback_errors`].
pub(super) fn select_valid_files(files: &Files, previous: &Files, errors: &[ConfigError]) -> Files {
    let mut valid_files = files.clone();
    for ConfigError { file, .. } in errors {
        let policy_path = policies::find_implicit_policy(previous, file).map(|(_, path)| path);
        for path in policy_path.iter().filter(|path| !files.contains_key(*path)).chain([file]) {
            valid_files.remove(path);
            valid_files.extend(previous.get(path).map(|text| (path.clone(), text.clone())));
        }
    }
    valid_files
}

/// Registers the operations that compiled. Two that share a tool name or a route are both set to
/// an error in `results`: otherwise their file names would choose which policy applies.
fn build_registry(files: &Files, names: &[&String], results: &mut [OperationResult]) -> Registry {
    let (mut registry, mut conflicts) = (Registry::default(), Vec::new());
    for (file, result) in names.iter().zip(results.iter_mut()) {
        let Ok((operation, _)) = result else { continue };
        let added = super::routes::check_route(operation, &registry).and_then(|()| {
            registry.add(operation.clone()).map_err(|other| {
                let tool = &other.declaration().tool;
                (format!("`tool` is taken by the operation `{tool}`; rename one"), Some(other))
            })
        });
        if let Err((message, other)) = added {
            let error = create_config_error(files, file, &message);
            conflicts.extend(other.map(|other| (other, error.clone())));
            *result = Err(error);
        }
    }
    if conflicts.is_empty() {
        return registry;
    }
    let mut registry = Registry::default();
    for result in results {
        let Ok((operation, _)) = result else { continue };
        match conflicts.iter().find(|(other, _)| Arc::ptr_eq(other, operation)) {
            Some((_, error)) => *result = Err(error.clone()),
            None => drop(registry.add(operation.clone())),
        }
    }
    registry
}

/// The string value of `key` in the invalid operation file `file`. The last valid text in
/// `previous` takes precedence, because callers know that value.
fn find_string(files: &Files, previous: &Files, file: &str, key: &str) -> Option<String> {
    [previous, files].into_iter().find_map(|files| {
        let (table, _) = DeTable::parse_recoverable(get_text(files, file).ok()?);
        Some(table.get_ref().get(key)?.get_ref().as_str()?.to_owned())
    })
}

/// Applies `map` to `items` in order, the second half on another thread if one can be spawned.
fn map_on_two_threads<T: Sync, U: Send>(items: &[T], map: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let (first, second) = items.split_at(items.len().div_ceil(2));
    let map_all = |items: &[T]| items.iter().map(&map).collect::<Vec<_>>();
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, || map_all(second));
        let mut mapped = map_all(first);
        mapped.extend(
            thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| map_all(second)),
        );
        mapped
    })
}

pub(super) fn parse_directory(files: &Files) -> Result<Directory, ConfigError> {
    let directory: Directory = parse(files, PRINCIPALS)?;
    // A truncated file must not revoke every token. `[people]` shows that none is intended.
    if directory.people.is_empty()
        && directory.agents.is_empty()
        && parse::<toml::Table>(files, PRINCIPALS)?.is_empty()
    {
        let message = "the file is empty; restore it, add a person, or write `[people]` for none";
        return Err(ConfigError::new(PRINCIPALS, message));
    }
    directory.validate().map_err(|message| create_config_error(files, PRINCIPALS, &message))?;
    Ok(directory)
}

pub(super) fn parse_oidc_settings(files: &Files) -> Result<Option<OidcSettings>, ConfigError> {
    validate_oidc_settings(files, parse::<Settings>(files, SETTINGS)?.oidc)
}

fn validate_oidc_settings(
    files: &Files,
    settings: Option<OidcSettings>,
) -> Result<Option<OidcSettings>, ConfigError> {
    let result = settings.as_ref().map_or(Ok(()), OidcSettings::validate);
    result.map(|()| settings).map_err(|message| create_config_error(files, SETTINGS, &message))
}

fn check_connector(
    files: &Files,
    file: &str,
    declaration: &Declaration,
    connectors: &Connectors,
) -> Result<(), ConfigError> {
    if declaration.is_caller_executed() {
        return Ok(());
    }
    let name = &declaration.connector;
    let connector = connectors.get(name).ok_or_else(|| {
        let known_names = format_expected_names(connectors.keys());
        create_config_error(
            files,
            file,
            &format!("`connector`: there is no connector `{name}`, {known_names}"),
        )
    })?;
    connector.check(declaration).map_err(|error| {
        parse::<Bindings>(files, file)
            .err()
            .unwrap_or_else(|| create_config_error(files, file, &error.to_string()))
    })
}

/// Loads the operation in `file`. Returns it with the hash of that file and its policy.
pub(super) fn load_operation(
    files: &Files,
    file: &str,
    operation_cache: &OperationCache,
) -> OperationResult {
    let mut declaration: Declaration = parse(files, file)?;
    let is_file_omitted = declaration.policy.file.is_empty();
    if is_file_omitted {
        declaration.policy.file =
            policies::select_default_file(files, file, &declaration).unwrap_or_default();
    }
    let policy_file = policies::describe_source(&declaration);
    if !declaration.policy.file.is_empty() && !files.contains_key(&policy_file) {
        let known_names =
            format_expected_names(files.keys().filter(|file| file.ends_with(".cedar")));
        let key = if is_file_omitted { "shared" } else { "file" };
        let message =
            format!("`policy.{key}`: the policy `{policy_file}` is missing, {known_names}");
        return Err(create_config_error(files, file, &message));
    }
    let policy = policies::get_text(files, &declaration)?;
    if policy.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with("//")) {
        return Err(ConfigError::new(&policy_file, "the file is empty; restore it, or add a rule"));
    }
    // Line endings must not affect the policy's hash.
    let policy = policy.replace("\r\n", "\n");
    let mut sources = vec![get_text(files, file)?.as_bytes(), policy.as_bytes()];
    sources.extend(is_file_omitted.then_some(policy_file.as_bytes()));
    let source_hash = Digest::from_fields("operation", &sources);
    let operation = operation_cache.get_or_compile(source_hash, declaration, &policy);
    operation.map(|operation| (operation, source_hash)).map_err(|error| match error {
        OperationError::Declaration(message) => create_config_error(files, file, &message),
        OperationError::Policy { line, message } => {
            ConfigError { file: policy_file, line, message }
        }
    })
}
