//! The MCP connector. MCP has no versions, idempotency keys or way to query a call's outcome. So a
//! write is sent at most once, and only while the tool's definition matches the one pinned at
//! import.

mod binding;
mod child;
mod lenient;
mod lines;
mod message;
mod outcome;
mod pins;
pub mod schema;
mod schema_report;
mod session;
mod sse;
mod stdio;
mod streamable;
mod tool;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

pub use self::binding::Binding;
pub use self::pins::{Pin, Pins};
pub use self::schema_report::SchemaReport;
pub use self::tool::{Tool, sort_schema_sets};

use self::outcome::{classify_call_result, extract_output};
use self::session::{McpError, ServerAddress, Session};
use super::binding_cache::ParsedBinding;
use super::failure_log::{CallFailure, FailureLog};
use super::resend::{SendResult, send_with_resends};
use super::text_reader::TextReader;
use super::{Behavior, BindingCache, BoxFuture, Connector, ConnectorError, Settings};
use crate::kernel::{
    Command, Declaration, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup, Record,
};
use crate::runtime::{self, run_in_context};

const FACTS_REFUSED: &str = "FACTS_REFUSED";
const DEFINITION_CHANGED: &str = "TOOL_DEFINITION_CHANGED";
/// The maximum age of the tool list for a call. Each facts read fetches the list, and the call that
/// follows reuses it.
const CALL_TOOL_LIST_MAX_AGE: Duration = Duration::from_millis(50);
/// The maximum age of the tool list for read operations, if the server sends `tools/list_changed`
/// notifications.
const READ_TOOL_LIST_MAX_AGE: Duration = Duration::from_secs(1);
/// The initial and the maximum delay before reconnecting after a failure. The delay doubles each
/// time.
const RECONNECT_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

/// The connector to one MCP server.
pub struct Mcp {
    address: ServerAddress,
    pins: Pins,
    bindings: BindingCache<Binding>,
    state: Mutex<SessionState>,
    log: FailureLog,
}

#[derive(Default)]
enum SessionState {
    #[default]
    Closed,
    /// The session, whether each pinned tool matches its pin, and when the tool list was requested.
    Open(Arc<Session>, BTreeMap<String, bool>, Instant),
    /// The cause, the time of the failure, and the delay before the next attempt.
    Failed(String, Instant, Duration),
}

/// The tools and metadata that [`discover`] found on a server.
pub struct DiscoveredTools {
    /// The server's self-reported name.
    pub name: Option<String>,
    /// The server's tools.
    pub tools: Vec<Tool>,
    /// The server's instructions for models.
    pub instructions: Option<String>,
    /// The server's capabilities other than tools, such as `resources`.
    pub other_features: Vec<&'static str>,
}

/// Connects to a server just to list its tools.
pub fn discover(settings: &Settings, workspace: &Path) -> Result<DiscoveredTools, String> {
    let address = ServerAddress::new(settings, workspace)?;
    let runtime = runtime::get_handle().map_err(|error| error.to_string())?;
    let session = runtime.block_on(address.connect())?;
    let tools = runtime.block_on(session.list_tools());
    session.close();
    let (instructions, other_features) = (session.instructions(), session.other_features());
    Ok(DiscoveredTools { name: session.server_name(), tools: tools?, instructions, other_features })
}

/// Finds a tool that `operation` uses and that the server no longer listed at the latest import.
pub fn find_dropped_tool(operation: &Declaration, pins: &Pins) -> Option<String> {
    let binding = Binding::parse(operation).ok()?;
    let is_dropped = |tool: &&str| pins.get(*tool).is_some_and(|pin| pin.dropped);
    binding.list_tools().into_iter().find(is_dropped).map(str::to_owned)
}

impl Mcp {
    /// Validates `settings`. No process or connection is started before the first call.
    pub fn new(
        settings: &Settings,
        pins: Pins,
        workspace: &Path,
        log: FailureLog,
    ) -> Result<Self, String> {
        Ok(Self {
            address: ServerAddress::new(settings, workspace)?,
            pins,
            bindings: BindingCache::default(),
            state: Mutex::default(),
            log,
        })
    }

    /// Returns an open session, or `None` if one of `tools` no longer matches its pin. The tool
    /// list is fetched again if it is older than `max_age`. Calls that queue for the lock share one
    /// fetch.
    async fn get_session(
        &self,
        tools: &[&str],
        max_age: impl Fn(&Session) -> Duration,
    ) -> Result<Option<Arc<Session>>, String> {
        let (requested_at, mut state) = (Instant::now(), self.state.lock().await);
        let is_current = match &*state {
            SessionState::Closed => false,
            SessionState::Open(session, _, listed_at) => {
                session.is_usable()
                    && !session.take_tools_changed()
                    && requested_at < *listed_at + max_age(session)
            }
            SessionState::Failed(_, failed_at, delay) => failed_at.elapsed() < *delay,
        };
        if !is_current {
            *state = Box::pin(self.refresh_session(std::mem::take(&mut *state))).await;
        }
        match &*state {
            SessionState::Open(session, unchanged, _) => {
                let matches_pin = |tool: &&str| unchanged.get(*tool) == Some(&true);
                Ok(tools.iter().all(matches_pin).then(|| session.clone()))
            }
            SessionState::Failed(cause, ..) => Err(cause.clone()),
            SessionState::Closed => Err("it is closed".into()),
        }
    }

    async fn refresh_session(&self, old: SessionState) -> SessionState {
        let [min_delay, max_delay] = RECONNECT_DELAYS;
        let delay = match old {
            // If listing fails on the old session, try once more on a new one.
            SessionState::Open(session, ..) if session.is_usable() => {
                match self.compare_with_pins(session).await {
                    Ok(state) => return state,
                    Err(_) => min_delay,
                }
            }
            SessionState::Failed(_, _, delay) => max_delay.min(delay * 2),
            _ => min_delay,
        };
        let opened =
            async { self.compare_with_pins(Arc::new(self.address.connect().await?)).await };
        opened.await.unwrap_or_else(|cause| SessionState::Failed(cause, Instant::now(), delay))
    }

    async fn compare_with_pins(&self, session: Arc<Session>) -> Result<SessionState, String> {
        let (mut unchanged, listed_at) = (BTreeMap::new(), Instant::now());
        for tool in session.list_tools().await? {
            if let Some(pin) = self.pins.get(&tool.name) {
                // If a name is listed twice, both definitions must match the pin.
                *unchanged.entry(tool.name.clone()).or_insert(true) &=
                    tool.matches_digest(pin.definition);
            }
        }
        Ok(SessionState::Open(session, unchanged, listed_at))
    }

    async fn get_session_for(
        &self,
        binding: &Binding,
        operation: &Declaration,
        max_age: Duration,
    ) -> Result<Option<Arc<Session>>, String> {
        self.get_session(&binding.list_tools(), |session| {
            if session.announces_changes && !operation.writes {
                READ_TOOL_LIST_MAX_AGE
            } else {
                max_age
            }
        })
        .await
    }

    async fn fetch_facts(&self, intent: &Intent, with_context: bool) -> Result<Lookup, McpError> {
        let binding = self.bindings.get_or_parse(intent.declaration())?;
        let Some(session) =
            self.get_session_for(&binding, intent.declaration(), Duration::ZERO).await?
        else {
            return Ok(Lookup::Refused(DEFINITION_CHANGED));
        };
        let Some(source) = &binding.facts else { return Ok(Lookup::Found(Record::default())) };
        let arguments = source.render_arguments(intent);
        let output = extract_output(session.call_tool(&source.tool, arguments, None).await?)?;
        let text_reader = TextReader::new(intent.declaration(), &session.secrets);
        match source.parse_lookup(&output, intent.declaration(), with_context, text_reader) {
            // Deny, and do not defer: the error is permanent, and a deferred request would block
            // the later write that fixes its cause.
            Err(McpError::FactsTool(_)) if binding.is_refusal(&output) => {
                Ok(Lookup::Refused(FACTS_REFUSED))
            }
            lookup => lookup,
        }
    }

    async fn send_call(&self, binding: &Binding, command: &Command) -> SendResult {
        let log = |cause: &str| (self.log)(&CallFailure::for_call(command, cause));
        match self.get_session_for(binding, command.declaration(), CALL_TOOL_LIST_MAX_AGE).await {
            Ok(Some(session)) => {
                let guard = command.declaration().writes.then(|| command.send_guard());
                let arguments = command.content().arguments.clone();
                let answer = session.call_tool(&binding.tool, arguments, guard).await;
                let answer = answer.and_then(extract_output);
                classify_call_result(
                    answer.inspect_err(|error| log(&error.to_log_message())),
                    binding,
                    command,
                )
            }
            Ok(None) => ExecutionResult::Refused(DEFINITION_CHANGED.into()).into(),
            Err(cause) => {
                log(&cause);
                ExecutionResult::NotWritten.into()
            }
        }
    }

    /// Fails if the server's tools or instructions differ from the pinned ones.
    async fn check_pins(&self) -> Result<(), String> {
        let mut changed = Vec::new();
        for (tool, pin) in self.pins.iter() {
            if !pin.dropped
                && self.get_session(&[tool], |_| READ_TOOL_LIST_MAX_AGE).await?.is_none()
            {
                changed.push(tool.as_str());
            }
        }
        if changed.is_empty() {
            let session = self.get_session(&[], |_| READ_TOOL_LIST_MAX_AGE).await?;
            return self.pins.check_instructions(session.and_then(|open| open.instructions()));
        }
        Err(format!("it has changed or dropped `{}`; import it again", changed.join("`, `")))
    }
}

impl Connector for Mcp {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        self.bindings
            .get_or_parse(operation)
            .and_then(|binding| binding.check(operation, &self.pins))
            .map_err(ConnectorError::InvalidOperation)
    }

    fn guarantees(&self, _: &Declaration) -> Guarantees {
        Guarantees::default()
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        let binding = self.bindings.get_or_parse(operation).ok();
        let pin = binding.and_then(|binding| self.pins.get(&binding.tool));
        Behavior {
            overwrites: pin.is_none_or(|pin| !(pin.additive || pin.reads)),
            appends: false,
            is_per_process: self.address.is_child_process(),
        }
    }

    fn tool_metadata(&self, operation: &Declaration) -> super::ToolMetadata {
        let tool = operation.mcp.as_ref().and_then(|table| table.get("tool")?.as_str());
        tool.and_then(|tool| self.pins.get(tool)).map_or_default(Pin::to_metadata)
    }

    fn instructions(&self) -> Option<&str> {
        self.pins.instructions.as_deref()
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            let cause = match run_in_context(self.fetch_facts(intent, with_context)).await {
                Ok(Ok(lookup)) => return lookup,
                Ok(Err(error)) => error.to_log_message(),
                Err(error) => error.to_string(),
            };
            (self.log)(&CallFailure::for_facts_read(intent.declaration(), &cause));
            Lookup::Unavailable
        })
    }

    fn try_read_facts<'a>(
        &'a self,
        intent: &'a Intent,
        with_context: bool,
    ) -> BoxFuture<'a, Result<Lookup, ConnectorError>> {
        Box::pin(async move {
            let lookup = run_in_context(self.fetch_facts(intent, with_context)).await?;
            lookup.map_err(|error| ConnectorError::Unavailable(error.into()))
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let Ok(binding) = self.bindings.get_or_parse(command.declaration()) else {
                return ExecutionResult::NotWritten;
            };
            let execution_result =
                send_with_resends(self, &command, || self.send_call(&binding, &command));
            run_in_context(execution_result).await.unwrap_or(ExecutionResult::NotWritten)
        })
    }

    fn settle<'a>(
        &'a self,
        _: ExecutionId,
        _: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async { ExecutionResult::Unknown })
    }

    fn check_connectivity(&self) -> BoxFuture<'_, Result<(), ConnectorError>> {
        Box::pin(async {
            run_in_context(self.check_pins()).await?.map_err(ConnectorError::Unavailable)
        })
    }

    fn close(&self) {
        let state = std::mem::take(&mut *runtime::block_on(self.state.lock()));
        if let SessionState::Open(session, ..) = state {
            session.close();
        }
    }
}

impl Drop for Mcp {
    /// Closes the session in the background, because a configuration reload drops the connector on
    /// a thread that must not block.
    fn drop(&mut self) {
        if let SessionState::Open(session, ..) = std::mem::take(self.state.get_mut())
            && let Ok(runtime) = runtime::get_handle()
        {
            runtime.spawn_blocking(move || session.close());
        }
    }
}
