//! An operation: a declaration, a JSON Schema and a Cedar policy, which are validated together.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::arguments::ArgumentSchema;
use super::facts::FactDeclaration;
use super::policy::Policy;
use super::totals::TotalDeclaration;
use super::{Canonicalization, Digest, Presentation, Preset, Rejection, Stage, naming};
use super::{defaults, parse_placeholder};

/// The contents of an operation's TOML file. Keys whose defaults depend on other keys get their
/// values when the operation is loaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    /// The name that models call.
    pub tool: String,
    /// The name that evidence and grants use.
    #[serde(default = "defaults::create_unset_marker")]
    pub name: String,
    /// The description in a model's list of tools.
    pub description: String,
    /// One sentence that tells the reviewer what the call will do.
    #[serde(default = "defaults::create_unset_marker")]
    pub consequence: String,
    /// Whether the operation modifies its system. A read is subject to policy and gets a receipt,
    /// but needs no grant and uses no budget.
    #[serde(default = "defaults::get_writes")]
    pub writes: bool,
    /// The name of the connector that executes it. Empty if `executor` is set.
    #[serde(default)]
    pub connector: String,
    /// Who executes it in place of a connector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<super::Executor>,
    /// The audience of its grants.
    #[serde(default = "defaults::create_unset_marker")]
    pub execution_audience: String,
    /// The audience of its challenges.
    #[serde(default = "defaults::create_unset_marker")]
    pub acknowledgment_audience: String,
    /// The `schemaVersion` values that it accepts.
    #[serde(default = "defaults::list_schema_versions")]
    pub schema_versions: Vec<i64>,
    /// Its own HTTP route, such as `POST /things/{id}`.
    pub route: Option<String>,
    /// The prefix with which a resource's version is displayed.
    #[serde(default)]
    pub version_prefix: String,
    /// How to handle a resource that changed after the proposal. The default is `deny` for an
    /// operation that overwrites, and otherwise `review`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) on_change: Option<super::OnChange>,
    /// How long an identical keyless MCP call is suppressed after its result was delivered. The
    /// default is 300 for an operation that appends, and otherwise 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_window_seconds: Option<u32>,
    /// The canonicalization rule from which the digest is computed.
    #[serde(default = "defaults::get_canonicalization")]
    pub canonicalization: Canonicalization,
    /// The `[policy]` table.
    #[serde(default)]
    pub(crate) policy: PolicyDeclaration,
    /// The `[arguments]` table.
    #[serde(default)]
    pub(crate) arguments: ArgumentsDeclaration,
    /// The facts that its policy may use.
    #[serde(default)]
    pub(crate) facts: BTreeMap<String, FactDeclaration>,
    /// The running totals that its requests add to, and that its policy may use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) totals: BTreeMap<String, TotalDeclaration>,
    /// The reason codes for outcomes that no `forbid` decides.
    #[serde(default)]
    pub(crate) reasons: Reasons,
    /// The messages for callers, by external reason code.
    #[serde(default)]
    pub(crate) external: BTreeMap<String, ExternalDeclaration>,
    /// The `[review]` table.
    #[serde(default, skip_serializing_if = "Presentation::is_empty")]
    pub review: Presentation,
    /// The `[preset]` table, until [`Self::apply_defaults`] has consumed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) preset: Option<Preset>,
    /// The `[http]` table, which only the HTTP connector parses.
    pub http: Option<Arc<Value>>,
    /// The `[mcp]` table, which only the MCP connector parses.
    pub mcp: Option<Arc<Value>>,
}

/// The file of an operation's policy, and the id and version that decisions record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyDeclaration {
    /// The Cedar file, within the workspace's `policy` directory. If the key is omitted, the loader
    /// selects the file. It stays empty for the built-in policy.
    pub file: String,
    /// The Cedar file to use if `file` is omitted and no policy is named after the operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<String>,
    /// The policy's name.
    pub id: String,
    /// Its declared version. Decisions also record a hash of its text.
    pub version: String,
}

/// An operation's argument schema, and the arguments that have special roles.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ArgumentsDeclaration {
    /// The string argument that names the resource, or a template of several arguments.
    pub resource: Option<String>,
    /// The string argument that is the idempotency key.
    pub key: Option<String>,
    /// The string argument that a person may edit.
    pub text: Option<String>,
    /// The string argument that is a shell command line, which policy sees as
    /// `context.simple_command`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell_command: Option<String>,
    /// One reason code for every rejection of the arguments.
    pub rejection: Option<String>,
    /// Reason codes for bad values, by the argument's dotted path.
    pub reasons: BTreeMap<String, String>,
    /// A JSON Schema, closed at every depth.
    #[serde(deserialize_with = "deserialize_schema")]
    pub schema: Value,
}

/// TOML has no null, so a schema may also be given as JSON text.
fn deserialize_schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|error| de::Error::custom(format!("the schema is not JSON: {error}"))),
        table => Ok(table),
    }
}

/// Internal reason codes for the outcomes that the host itself gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reasons {
    /// The code for a request that the policy allows.
    pub allowed: String,
    /// The code for a request that no `permit` matches. It is also reported for any denial without
    /// an external reason.
    pub not_permitted: String,
    /// The code for a request whose facts could not be read.
    pub unavailable: Option<String>,
    /// The code for an edit that awaits its author's confirmation.
    pub confirm: Option<String>,
}

/// An external reason code's entry in the `[external]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExternalDeclaration {
    /// The whole message for this reason.
    pub message: String,
    /// The internal reason codes that are reported as this one, besides the code of the same name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<String>,
}

/// Why an operation does not load.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OperationError {
    /// An error in the operation's TOML file.
    #[error("{0}")]
    Declaration(String),
    /// An error in the operation's Cedar policy.
    #[error("{message}")]
    Policy {
        /// The line of the policy's text, if known.
        line: Option<usize>,
        /// The description of the error.
        message: String,
    },
}

/// A declaration with its argument schema and its policy.
pub struct Operation {
    summary: OperationSummary,
    declaration: LazyLock<Declaration, Box<dyn FnOnce() -> Declaration + Send>>,
    /// The argument schema, once it and `policy` have been compiled.
    compilation: OnceLock<Result<ArgumentSchema, OperationError>>,
    pub(super) policy: Policy,
    hash: OnceLock<Digest>,
}

/// The keys of a declaration that a workspace needs when it loads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OperationSummary {
    pub tool: String,
    pub connector: String,
    pub policy_file: String,
    pub has_route: bool,
}

impl Operation {
    /// Validates and compiles `declaration` and the Cedar text `policy`.
    pub fn compile(declaration: Declaration, policy: &str) -> Result<Self, OperationError> {
        let operation = Self::new_lazy(declaration, policy);
        operation.get_or_compile().map_err(Clone::clone)?;
        Ok(operation)
    }

    /// An operation that is compiled when a call to it is first validated. Use it for sources that
    /// [`Self::compile`] has accepted before. If compilation does fail, every call is rejected.
    pub(crate) fn new_lazy(declaration: Declaration, policy: &str) -> Self {
        let summary = OperationSummary {
            tool: declaration.tool.clone(),
            connector: declaration.connector.clone(),
            policy_file: declaration.policy.file.clone(),
            has_route: declaration.route.is_some(),
        };
        Self::new_unparsed(summary, move || Some(declaration), policy)
    }

    /// Like [`Self::new_lazy`], but `parse` also runs on first use. If it fails, or its result does
    /// not match `summary`, the declaration is empty, does not compile, and so rejects every call.
    pub(crate) fn new_unparsed(
        summary: OperationSummary,
        parse: impl FnOnce() -> Option<Declaration> + Send + 'static,
        policy: &str,
    ) -> Self {
        let (tool, policy_file) = (summary.tool.clone(), summary.policy_file.clone());
        let load = move || {
            let mut declaration = parse().filter(|parsed| parsed.tool == tool).unwrap_or_default();
            declaration.policy.file = policy_file;
            declaration.apply_defaults();
            declaration
        };
        Self {
            summary,
            declaration: LazyLock::new(Box::new(load)),
            compilation: OnceLock::new(),
            policy: Policy::new(policy),
            hash: OnceLock::new(),
        }
    }

    /// Unlike [`Self::declaration`], it never parses the operation's file.
    pub(crate) fn summary(&self) -> &OperationSummary {
        &self.summary
    }

    /// The hash of the declaration. An answer that was given under another hash is stale.
    pub(super) fn hash(&self) -> &Digest {
        let serialize = || serde_json::to_vec(self.declaration()).unwrap_or_default();
        self.hash.get_or_init(|| Digest::from_parts(&[&serialize()]))
    }

    /// Whether a rule has `@requires_signature`. The operation must have been compiled.
    pub(crate) fn has_signature_rules(&self) -> bool {
        self.policy.has_signature_rules()
    }

    /// Whether time alone can change a decision. The operation must have been compiled.
    pub(crate) fn decides_by_time(&self) -> bool {
        self.policy.decides_by_time()
    }

    /// Whether time alone can change who may review a request. It compiles the operation only if
    /// the policy's text mentions the time.
    pub(crate) fn selects_reviewers_by_time(&self) -> bool {
        self.policy.mentions_time()
            && self.get_or_compile().is_ok()
            && self.policy.selects_reviewers_by_time()
    }

    /// The roles that the policy requires of approvers, if it never counts the approvers. One
    /// person can then supply all of them. The operation must have been compiled.
    pub(crate) fn uncounted_approver_roles(&self) -> Option<&std::collections::BTreeSet<String>> {
        self.policy.tested_approver_roles().filter(|_| !self.policy.counts_approvers())
    }

    /// The method and the path template of the operation's own route.
    pub(crate) fn route(&self) -> Option<(&str, &str)> {
        self.summary.has_route.then(|| self.declaration().method_and_path()).flatten()
    }

    #[cfg(test)]
    pub(crate) fn is_parsed(&self) -> bool {
        LazyLock::get(&self.declaration).is_some()
    }

    #[cfg(test)]
    pub(crate) fn is_compiled(&self) -> bool {
        self.compilation.get().is_some()
    }

    /// The argument schema. The first call compiles it and the policy.
    pub(super) fn require_schema(&self) -> Result<&ArgumentSchema, Rejection> {
        self.get_or_compile().map_err(|_| {
            let message = "The tool's schema or policy does not compile. Tell the administrator.";
            Rejection::new(Stage::Registry, "gateway.configuration.invalid", message)
        })
    }

    fn get_or_compile(&self) -> Result<&ArgumentSchema, &OperationError> {
        let compile = || {
            let declaration = self.declaration();
            let schema =
                ArgumentSchema::compile(declaration).map_err(OperationError::Declaration)?;
            declaration.check().map_err(OperationError::Declaration)?;
            self.policy.compile(declaration).map(|()| schema)
        };
        self.compilation.get_or_init(compile).as_ref()
    }

    /// The parsed contents of the operation's file.
    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }
}

impl Declaration {
    /// The limit of `repeat_window_seconds`.
    pub const MAX_REPEAT_WINDOW_SECONDS: u32 = 86_400;

    /// The names of the gateway's own tools.
    pub const RESERVED_TOOLS: [&str; 2] = ["request_status", "withdraw_request"];

    /// The tool's name as model providers allow it.
    pub fn provider_name(&self) -> String {
        Self::to_provider_name(&self.tool)
    }

    /// The name under which providers see `tool`: at most 64 ASCII letters, digits and underscores.
    pub fn to_provider_name(tool: &str) -> String {
        naming::to_provider_name(tool)
    }

    /// Whether its facts call must return the resource's text: `[review]` uses `{$current}`, or the
    /// call has a `reply.text`.
    pub fn reads_text(&self) -> bool {
        self.review.uses_current_text()
            || (self.facts_tables().iter())
                .any(|table| table.get("reply").is_some_and(|reply| reply.get("text").is_some()))
    }

    /// The table of each facts call in `[http]` or `[mcp]`.
    pub(crate) fn facts_tables(&self) -> &[Value] {
        match self.http.as_ref().or(self.mcp.as_ref()).and_then(|binding| binding.get("facts")) {
            Some(Value::Array(tables)) => tables,
            Some(table) => std::slice::from_ref(table),
            None => &[],
        }
    }

    /// Splits `route` into the method and the path template.
    pub fn method_and_path(&self) -> Option<(&str, &str)> {
        self.route.as_ref()?.split_once(' ')
    }

    fn has_valid_route(&self) -> bool {
        let Some((method, path)) = self.method_and_path() else { return self.route.is_none() };
        let is_valid_segment = |segment: &str| match parse_placeholder(segment) {
            Some(name) => self.arguments.schema.pointer(&format!("/properties/{name}")).is_some(),
            None => !segment.contains([' ', '{', '}', '?', '#']),
        };
        (["POST", "PUT", "PATCH", "DELETE"].contains(&method) || method == "GET" && !self.writes)
            && path.starts_with('/')
            && path.split('/').all(is_valid_segment)
    }

    /// Checks the keys against each other and against the argument schema.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.check_executor()?;
        if !self.has_valid_route() {
            return Err("`route` must be a method and a path, such as `POST /things/{id}`, with only arguments in braces; GET is for reads".into());
        }
        if self.tool.is_empty() || Self::RESERVED_TOOLS.contains(&&*self.provider_name()) {
            return Err("`tool` is empty, or is the name of a built-in tool; rename it".into());
        }
        if self.repeat_window_seconds > Some(Self::MAX_REPEAT_WINDOW_SECONDS) {
            return Err("`repeat_window_seconds` must be from 0 to 86400".into());
        }
        self.arguments.check_resource_template()?;
        let ArgumentsDeclaration { key, text, schema, .. } = &self.arguments;
        let resource = self.arguments.resource_argument();
        let properties = schema.get("properties").and_then(Value::as_object);
        let require_string_argument = |name: &str| {
            let kind = properties.and_then(|all| all.get(name)?.get("type"));
            let required = schema.get("required").and_then(Value::as_array);
            if kind.is_some_and(|kind| kind == "string")
                && required.is_some_and(|all| all.contains(&name.into()))
            {
                return Ok(());
            }
            Err(format!(
                "`{name}` must be a required string in `arguments.schema`; correct the name or the schema"
            ))
        };
        [resource, key.as_ref(), text.as_ref()]
            .into_iter()
            .flatten()
            .try_for_each(|name| require_string_argument(name))?;
        self.arguments.shell_command.iter().try_for_each(|name| require_string_argument(name))?;
        if let Canonicalization::CaseNoteV1 { kind, text } = &self.canonicalization {
            require_string_argument(kind)?;
            require_string_argument(text)?;
            let covered = [Some(kind), Some(text), resource, key.as_ref()];
            let mut names = properties.into_iter().flat_map(|all| all.keys());
            if let Some(name) = names.find(|name| !covered.contains(&Some(name))) {
                return Err(format!(
                    "`case-note-v1` would leave `{name}` out of the digest; use `json-v1`"
                ));
            }
            if schema.get("additionalProperties") != Some(&false.into())
                || schema.get("patternProperties").is_some()
            {
                return Err("`case-note-v1` covers named arguments only; use `json-v1`".into());
            }
        }
        self.review.check(schema)?;
        self.check_totals()?;
        for (name, fact) in &self.facts {
            if let Some(value) = fact.values.iter().find(|value| !fact.accepts_value(value)) {
                return Err(format!(
                    "`facts.{name}.values` has {value}, which is not of its `type`; change one"
                ));
            }
        }
        for reason in [&self.reasons.allowed, &self.reasons.not_permitted] {
            if !self.external.contains_key(reason) {
                return Err(format!(
                    "`{reason}` has no message; add `[external.{reason}]` with the `message` that callers get"
                ));
            }
        }
        let mut covered: Vec<_> = self
            .external
            .values()
            .flat_map(|reason| &reason.covers)
            .chain(self.external.keys())
            .collect();
        covered.sort();
        match covered.array_windows().find(|[first, second]| first == second) {
            Some([duplicate, _]) => {
                Err(format!("`{duplicate}` has two external reasons; keep one"))
            }
            None => Ok(()),
        }
    }
}
