//! Validates a whole workspace. Unless `connect` is true, it starts no server and sends no request.

use super::{examples, parse_declarations, team_checks};
use crate::connector::mcp;
use crate::gateway::Config;
use crate::kernel::{Declaration, Directory, Guarantees, RequestId, TEAM_PREFIX};
use crate::store::{Store, StoreError};
use crate::workspace::accounts;
use crate::workspace::config::{self, Compilation, ConfigError, Files, PRINCIPALS};
use crate::workspace::databases::to_governance_error;
use crate::workspace::directory::EXAMPLES_SUFFIX;
use crate::workspace::error::format_expected_names;
use crate::workspace::{GOVERNANCE, Workspace, WorkspaceError, connectors, suggest_remedy};
use crate::workspace::{policies, shared_store};

/// The result of [`check`].
#[derive(Debug, Default)]
pub struct CheckReport {
    /// The operations that load.
    pub operations: Vec<OperationSummary>,
    /// The number of policy examples that passed.
    pub examples_passed: usize,
    /// The errors, which make the check fail.
    pub errors: Vec<ConfigError>,
    /// Probable mistakes that do not make the check fail.
    pub warnings: Vec<ConfigError>,
}

/// One operation that loads.
#[derive(Debug)]
pub struct OperationSummary {
    /// The tool name.
    pub tool: String,
    /// The connector name, or a label for the caller.
    pub connector: String,
    /// Whether the operation has `executor = "caller"`.
    pub is_caller_executed: bool,
    /// The connector's guarantees for a write, or `None` for a read.
    pub guarantees: Option<Guarantees>,
}

/// Checks every file and runs every example. With `connect`, it also tests the connection to each
/// external system.
pub fn check(workspace: &Workspace, connect: bool) -> Result<CheckReport, WorkspaceError> {
    let loaded = workspace.verify_integrity().and_then(|()| workspace.compile_all_files());
    let (files, Compilation { config, errors, .. }) = match loaded {
        Err(error) => {
            return Ok(CheckReport {
                errors: vec![into_config_error(error)?],
                ..CheckReport::default()
            });
        }
        Ok(loaded) => loaded,
    };
    let declarations: Vec<_> =
        config.registry.iter().map(|operation| operation.declaration()).collect();
    let summarize = |declaration: &&Declaration| OperationSummary {
        tool: declaration.tool.clone(),
        connector: declaration.executor_label().to_owned(),
        is_caller_executed: declaration.is_caller_executed(),
        guarantees: config
            .connectors
            .get(&declaration.connector)
            .filter(|_| declaration.writes)
            .map(|connector| connector.guarantees(declaration)),
    };
    let mut report = CheckReport {
        operations: declarations.iter().map(summarize).collect(),
        errors,
        ..CheckReport::default()
    };
    if report.errors.is_empty() {
        report.warnings.extend(find_unused_files(&files, &declarations));
        report.warnings.extend(find_unknown_scope_tools(&files, &config));
        report.warnings.extend(find_dropped_tools(&files));
        let now = jiff::Timestamp::now().into();
        report.warnings.extend(team_checks::list_warnings(&files, &config, now));
        report.warnings.extend(find_single_person_quorums(&config));
    }
    // With `[oidc]`, an agent's person may not have signed in yet.
    let findings = if config.oidc.is_some() { &mut report.warnings } else { &mut report.errors };
    findings.extend(find_broken_agent_links(&files, &config));
    report.warnings.extend(accounts::list_undeclared_teams(&files, &config));
    report.check_webhooks(workspace, &config);
    if report.errors.iter().all(|error| error.file != PRINCIPALS) {
        if examples::find_default_caller(&config.directory).is_some() {
            report.run_examples(&files, &declarations, &config);
        } else {
            let message = "there is no person or agent yet, so the policies' examples were not run";
            report.warnings.push(ConfigError::new(PRINCIPALS, message));
        }
    }
    let store = match workspace.open_store() {
        Ok(store) => Some(store),
        Err(error) => {
            report.errors.push(into_config_error(error)?);
            None
        }
    };
    let shared = workspace.find_shared_store()?;
    match shared.map(|shared| shared_store::list_warnings(shared, &files, &declarations)) {
        Some(Err(error)) => report.errors.push(into_config_error(error.into())?),
        warnings => {
            report.warnings.extend(warnings.into_iter().flatten().flatten());
            report.errors.extend(workspace.tokens().get_current().err());
        }
    }
    for name in connectors::list_names(&files).filter(|_| connect) {
        let Some(connector) = config.connectors.get(name) else { continue };
        let error = |cause| {
            ConfigError::new(
                &connectors::format_settings_path(name),
                format!("the system cannot be used: {cause}"),
            )
        };
        report
            .errors
            .extend(crate::runtime::block_on(connector.check_connectivity()).err().map(error));
        connector.close();
    }
    if let Some(mut store) = store.filter(|_| report.errors.is_empty()) {
        report.errors.extend(list_corrupt_requests(&mut store).map_err(to_governance_error)?);
        if report.errors.is_empty() {
            let warnings = list_orphan_warnings(&mut store, &config.directory);
            report.warnings.extend(warnings.map_err(to_governance_error)?);
            report.check_outbox(&mut store, &config).map_err(to_governance_error)?;
        }
    }
    Ok(report)
}

/// Decodes every request with its content, and returns an error for each of the first corrupt ones.
fn list_corrupt_requests(store: &mut Store) -> Result<Vec<ConfigError>, StoreError> {
    const PAGE_SIZE: usize = 4096;
    const MAX_ERROR_COUNT: usize = 20;
    let (snapshot, mut errors, mut after) = (store.read()?, Vec::new(), RequestId(i64::MIN));
    while errors.len() < MAX_ERROR_COUNT {
        let ids = snapshot.list_request_ids(after, PAGE_SIZE)?;
        let Some(last) = ids.last() else { break };
        after = *last;
        for id in snapshot.prefetch_each(&ids) {
            let mut rows = snapshot.rows();
            match rows.require_request(id).and_then(|request| rows.get_content(&request)) {
                Err(error @ StoreError::CorruptRequest { .. }) => {
                    errors.push(ConfigError::new(GOVERNANCE, error.to_string()));
                }
                result => drop(result?),
            }
        }
    }
    errors.truncate(MAX_ERROR_COUNT);
    Ok(errors)
}

/// One warning for each `unknown` request whose person has left its tenant, since no console lists it.
fn list_orphan_warnings(
    store: &mut Store,
    directory: &Directory,
) -> Result<Vec<ConfigError>, StoreError> {
    let (snapshot, mut warnings) = (store.read()?, Vec::new());
    for (_, id) in snapshot.list_unsettled()? {
        let request = snapshot.rows().require_request(id)?;
        if !directory.has_responsible_person(&request, jiff::Timestamp::now().into()) {
            let message = format!(
                "the person of {id}, which is `unknown`, has left its tenant; run `countersign settle {id}`"
            );
            warnings.push(ConfigError::new(PRINCIPALS, message));
        }
    }
    Ok(warnings)
}

/// Converts an `error` about one file into a `ConfigError`, and returns any other as `Err`.
fn into_config_error(error: WorkspaceError) -> Result<ConfigError, WorkspaceError> {
    match error {
        WorkspaceError::Config(error) | WorkspaceError::Integrity(error) => Ok(error),
        WorkspaceError::SharedStore(error) => Ok(ConfigError::new("the shared store", error)),
        WorkspaceError::Database(file, error) => {
            let remedy = suggest_remedy(&error);
            Ok(ConfigError::new(file, format!("the database cannot be used: {error}{remedy}")))
        }
        error => Err(error),
    }
}

fn find_dropped_tools(files: &Files) -> Vec<ConfigError> {
    let pins: std::collections::BTreeMap<_, _> = connectors::list_names(files)
        .filter_map(|name| Some((name, connectors::load_pins(files, name).ok()?)))
        .collect();
    let warning = |(file, declaration): (&String, Declaration)| {
        let tool = mcp::find_dropped_tool(&declaration, pins.get(declaration.connector.as_str())?)?;
        let message = format!(
            "the server has dropped `{tool}`, so every call is refused; remove this operation and its policy"
        );
        Some(ConfigError::new(file, message))
    };
    parse_declarations(files).filter_map(warning).collect()
}

/// Reports each policy that tests approvers' roles without counting the approvers, if one person
/// has several of those roles.
fn find_single_person_quorums(Config { directory, registry, .. }: &Config) -> Vec<ConfigError> {
    let mut warnings = Vec::new();
    for operation in registry.iter() {
        let Some(tested_roles) = operation.uncounted_approver_roles() else { continue };
        let warning = directory.people.iter().find_map(|(id, person)| {
            let mut roles = tested_roles.iter().filter(|role| person.roles.contains(role));
            let message = format!(
                "{id} has the roles `{}` and `{}`, so one approval supplies both; to require two people, also test `context.approvers >= 2`",
                roles.next()?,
                roles.next()?
            );
            Some(ConfigError::new(&policies::describe_source(operation.declaration()), message))
        });
        warnings.extend(warning.filter(|warning| !warnings.contains(warning)));
    }
    warnings
}

/// The name of the Cedar file that `file` is, or contains the examples for.
fn get_policy_name(file: &str) -> Option<String> {
    let name = file.strip_prefix("policy/")?;
    Some(name.strip_suffix(EXAMPLES_SUFFIX).map_or(name.to_owned(), |stem| format!("{stem}.cedar")))
}

impl CheckReport {
    fn run_examples(&mut self, files: &Files, declarations: &[&Declaration], config: &Config) {
        for file in files.keys().filter(|file| file.ends_with(EXAMPLES_SUFFIX)) {
            let (policy, mut operations) = (get_policy_name(file), declarations.to_vec());
            operations.retain(|declaration| Some(&declaration.policy.file) == policy.as_ref());
            if operations.is_empty() {
                continue;
            }
            for result in examples::run_examples(files, file, &operations, config)
                .unwrap_or_else(|error| vec![Err(error)])
            {
                match result {
                    Ok(()) => self.examples_passed += 1,
                    Err(error) => self.errors.push(error),
                }
            }
        }
    }
}

fn find_unused_files(files: &Files, declarations: &[&Declaration]) -> Vec<ConfigError> {
    let check_file = |file: &String| {
        let policy = get_policy_name(file)
            .filter(|policy| declarations.iter().all(|other| other.policy.file != *policy))?;
        Some(ConfigError::new(
            file,
            format!("no operation uses the policy {policy}, so this has no effect"),
        ))
    };
    files.keys().filter_map(check_file).collect()
}

/// Reports each agent whose `acts_for` or `parent` does not exist. A gateway only denies such an
/// agent, which would hide a misspelt id.
fn find_broken_agent_links(files: &Files, Config { directory, .. }: &Config) -> Vec<ConfigError> {
    let (people, agents) = (&directory.people, &directory.agents);
    let mut errors = Vec::new();
    for (id, agent) in agents {
        let mut error = |key: &str, missing: &str, known: String| {
            let message =
                format!("the agent {id} can do nothing, since there is no `{missing}`, {known}");
            let text = config::get_text(files, PRINCIPALS).unwrap_or_default();
            errors.push(ConfigError::at_key(PRINCIPALS, text, &["agents", id, key], &message));
        };
        if directory.find_tenant(&agent.acts_for).is_none() {
            let team_ids: Vec<_> =
                directory.teams.keys().map(|name| format!("{TEAM_PREFIX}{name}")).collect();
            error(
                "acts_for",
                &agent.acts_for,
                format_expected_names(team_ids.iter().chain(people.keys())),
            );
        }
        if let Some(parent) = agent.parent.as_ref().filter(|parent| !agents.contains_key(*parent)) {
            error("parent", parent, format_expected_names(agents.keys()));
        }
    }
    errors
}

/// Reports each tool name in a scope that matches no operation, since its limits have no effect.
fn find_unknown_scope_tools(
    files: &Files,
    Config { directory, registry, .. }: &Config,
) -> Vec<ConfigError> {
    let tools: Vec<_> = registry.iter().map(|operation| &operation.declaration().tool).collect();
    let person_scopes = directory.people.values().map(|person| &person.scope);
    let scopes = person_scopes
        .chain(directory.teams.values().map(|team| &team.scope))
        .chain(directory.agents.values().map(|agent| &agent.scope));
    let tool_names =
        scopes.flat_map(|scope| scope.actions.iter().flatten().chain(scope.parameters.keys()));
    let error = |tool| {
        let message = format!(
            "a scope names the unknown tool `{tool}`, {}",
            format_expected_names(tools.iter().copied())
        );
        config::create_config_error(files, PRINCIPALS, &message)
    };
    tool_names.filter(|tool| !tools.contains(tool)).map(error).collect()
}
