//! A session with an MCP server: the handshake, and the requests that follow it.

mod request;

use std::collections::HashSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientCapabilities, ClientConfig, ErrorData,
    Implementation, ListToolsRequest, PaginatedRequestParams, ProtocolVersion,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Map, Value};

use super::Tool;
use super::child::Child;
use super::lenient::LenientTransport;
use super::stdio::StdioTransport;
use super::streamable::{ErrorReply, HttpError, StreamableClient};
use crate::connector::Settings;
use crate::connector::client::TransportError;
use crate::connector::endpoint::{Credentials, Endpoint};
use crate::connector::gate::SendGate;
use crate::connector::mapping::compute_digest;
use crate::connector::net::{self, describe_timeout};
use crate::connector::redaction::Secrets;
use crate::kernel::SendGuard;
use crate::runtime::run_blocking;

/// The maximum number of tools, and of pages, in a server's tool list.
const MAX_TOOLS: usize = 2000;
/// Matches the gateway's limit on concurrent calls to one connector.
const MAX_CONCURRENT_CALLS: usize = 64;

/// The settings for connecting to a server, by URL or as a child process.
pub(super) struct ServerAddress {
    settings: Settings,
    workspace: PathBuf,
    endpoint: Option<Endpoint>,
}

pub(super) struct Session {
    service: RunningService<RoleClient, ToolChangeHandler>,
    child: Option<Arc<Child>>,
    pub(super) secrets: Arc<Secrets>,
    timeout: Duration,
    /// Whether the server declares `tools.listChanged`, and the transport delivers its
    /// notifications.
    pub announces_changes: bool,
    tools_changed: Arc<AtomicBool>,
    /// If set, the session accepts no new requests, and closes when `in_flight_count` reaches zero.
    is_retired: AtomicBool,
    in_flight_count: AtomicUsize,
}

/// Why a request has no result.
pub(super) enum McpError {
    /// The server answered with a protocol error.
    JsonRpc(ErrorData),
    /// The `mcp.facts` tool returned this error text.
    FactsTool(String),
    /// The request may have been executed, but no readable response arrived.
    Lost(String),
    /// The request never left the gateway.
    NotSent(String),
    /// The server answered with an HTTP error in place of a JSON-RPC response.
    HttpStatus(ErrorReply),
    /// The read was not sent. The value is the remaining time of the server's `Retry-After`.
    Throttled(Duration),
}

/// Why a handshake failed. `was_refused` is true if the server may support a revision without
/// `initialize`.
struct HandshakeError {
    cause: String,
    was_refused: bool,
}

/// A client with no capabilities (roots, sampling or elicitation). It sets its flag when the
/// server's tool list changes.
struct ToolChangeHandler(Arc<AtomicBool>);

impl ClientHandler for ToolChangeHandler {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn get_info(&self) -> ClientConfig {
        let name = Implementation::new("countersign", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), name)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }
}

impl ServerAddress {
    pub fn is_child_process(&self) -> bool {
        self.endpoint.is_none()
    }

    pub fn new(settings: &Settings, workspace: &Path) -> Result<Self, String> {
        settings.check()?;
        let endpoint = settings.url.as_ref().map(|url| Endpoint::new(url, settings, workspace));
        let (settings, workspace) = (settings.clone(), workspace.to_owned());
        Ok(Self { settings, workspace, endpoint: endpoint.transpose()? })
    }

    /// Tries `initialize` first and then `server/discover`, because older servers crash or hang on
    /// the latter.
    pub async fn connect(&self) -> Result<Session, String> {
        match self.open(ClientLifecycleMode::Initialize).await {
            Err(HandshakeError { cause, was_refused: true }) => {
                let preferred_versions = vec![ProtocolVersion::LATEST];
                self.open(ClientLifecycleMode::Discover { preferred_versions }).await.or(Err(cause))
            }
            result => result.map_err(|error| error.cause),
        }
    }

    async fn open(&self, mode: ClientLifecycleMode) -> Result<Session, HandshakeError> {
        let timeout = self.settings.timeout();
        let (limit, tools_changed) = (self.settings.max_reply_bytes(), Arc::default());
        let listener = ToolChangeHandler(Arc::clone(&tools_changed));
        let receives_notifications =
            self.endpoint.is_none() && matches!(mode, ClientLifecycleMode::Initialize);
        let (opened, child, secrets) = match &self.endpoint {
            Some(endpoint) => {
                let Credentials { headers, secrets } = endpoint.read_credentials().await?;
                let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
                let config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.as_str())
                    .custom_headers(headers.collect())
                    .max_concurrent_requests(MAX_CONCURRENT_CALLS)
                    // Otherwise rmcp would resend a call after any 404, on a new session whose
                    // tools were not compared with the pins.
                    .reinit_on_expired_session(false);
                let (client, url) = (endpoint.get_client().await?.clone(), endpoint.url.clone());
                let token_source = endpoint.token_source.clone();
                let client = StreamableClient { client, url, token_source, max_reply_bytes: limit };
                let transport = StreamableHttpClientTransport::with_client(client, config);
                let opening =
                    serve_client_with_lifecycle(listener, LenientTransport(transport), mode);
                (tokio::time::timeout(timeout, opening).await, None, secrets)
            }
            None => {
                let (settings, workspace) = (self.settings.clone(), self.workspace.clone());
                let started = run_blocking(move || {
                    let secrets = Secrets::read(&settings.env, &workspace)?;
                    let started = Child::start(&settings, &workspace, &secrets)
                        .map_err(|error| format!("its command does not start: {error}"))?;
                    Ok::<_, String>((started, Arc::new(secrets)))
                });
                let ((child, stdout, stdin), secrets) =
                    started.await.map_err(|error| error.to_string())??;
                let transport = StdioTransport::new(stdout, stdin, limit);
                let opening =
                    serve_client_with_lifecycle(listener, LenientTransport(transport), mode);
                (tokio::time::timeout(timeout, opening).await, Some(child), secrets)
            }
        };
        let service = match opened {
            Ok(Ok(service)) => service,
            Ok(Err(error)) => {
                return Err(HandshakeError::from_rmcp(&error, child.is_some())
                    .with_stderr(child, &secrets)
                    .await);
            }
            Err(_) => {
                return Err(HandshakeError::from(describe_timeout(timeout))
                    .with_stderr(child, &secrets)
                    .await);
            }
        };
        let list_changed =
            service.peer_info().and_then(|info| info.capabilities.tools.as_ref()?.list_changed);
        let announces_changes = receives_notifications && list_changed == Some(true);
        Ok(Session {
            service,
            child: child.map(Arc::new),
            secrets,
            timeout,
            announces_changes,
            tools_changed,
            is_retired: AtomicBool::new(false),
            in_flight_count: AtomicUsize::new(0),
        })
    }
}

impl HandshakeError {
    fn from_rmcp(error: &ClientInitializeError, is_child: bool) -> Self {
        use ClientInitializeError::*;
        let cause = match error {
            JsonRpcError(error) => format!("it refused the handshake: {}", error.message),
            ConnectionClosed(_) | TransportError { .. } if is_child => {
                "its process ended before the MCP handshake on its stdout".into()
            }
            TransportError { error, .. } => match find_http_error(&*error.error) {
                Some(error @ HttpError::Status(reply)) if reply.is_json_rpc => {
                    format!("{error} to the handshake: {}", reply.message)
                }
                Some(error) => error.to_string(),
                None => net::describe_root_cause(&*error.error),
            },
            ExpectedInitResponse(_) | ExpectedInitResult(_) | ResponseDecode { .. } => {
                "its handshake response is not valid MCP".into()
            }
            _ => net::describe_root_cause(error),
        };
        Self { cause, was_refused: !is_child || matches!(error, JsonRpcError(_)) }
    }

    /// Appends the tail of the child's stderr to the cause, and redacts credentials.
    async fn with_stderr(self, child: Option<Child>, secrets: &Secrets) -> Self {
        let stderr = run_blocking(|| child.map(|child| child.kill_and_read_stderr())).await;
        let cause = match stderr.ok().flatten().filter(|text| !text.is_empty()) {
            Some(text) => format!("{}; it wrote: {text}", self.cause),
            None => self.cause,
        };
        Self { cause: secrets.redact(cause), ..self }
    }
}

impl From<String> for HandshakeError {
    fn from(cause: String) -> Self {
        Self { cause, was_refused: false }
    }
}

fn find_http_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a HttpError> {
    match error.downcast_ref()? {
        StreamableHttpError::Client(error) => Some(error),
        _ => None,
    }
}

impl Session {
    /// The server's self-reported name.
    pub fn server_name(&self) -> Option<String> {
        Some(self.service.peer_info()?.server_info.as_ref()?.name.clone())
    }

    /// The server's instructions for models, unless they are blank.
    pub fn instructions(&self) -> Option<String> {
        let text = self.service.peer_info()?.instructions.clone()?;
        (!text.trim().is_empty()).then(|| self.secrets.redact(text))
    }

    /// The server's capabilities that the gateway does not serve.
    pub fn other_features(&self) -> Vec<&'static str> {
        let capabilities =
            self.service.peer_info().map_or_default(|info| serde_json::json!(info.capabilities));
        let features = ["resources", "prompts", "completions", "logging"];
        features.into_iter().filter(|feature| capabilities.get(feature).is_some()).collect()
    }

    pub fn is_usable(&self) -> bool {
        !self.is_retired.load(Ordering::SeqCst)
            && !self.service.is_transport_closed()
            && !self.child.as_ref().is_some_and(|child| child.has_exited())
    }

    /// Returns and clears the flag that `tools/list_changed` sets.
    pub fn take_tools_changed(&self) -> bool {
        self.tools_changed.swap(false, Ordering::Relaxed)
    }

    pub async fn list_tools(&self) -> Result<Vec<Tool>, String> {
        let (mut tools, mut cursor, mut page_digests) = (Vec::new(), None, HashSet::new());
        for _ in 0..MAX_TOOLS {
            // An empty cursor is valid. Older servers send one on their last page, and then
            // reject it or start again.
            let is_empty_cursor = cursor.as_deref() == Some("");
            let from = PaginatedRequestParams::default().with_cursor(cursor);
            let mut page =
                match self.send_request(ListToolsRequest::with_param(from).into(), None).await {
                    Err(McpError::JsonRpc(_)) if is_empty_cursor => return Ok(tools),
                    page => page?,
                };
            cursor = page.get("nextCursor").and_then(Value::as_str).map(str::to_owned);
            let listed = page.get_mut("tools").map(Value::take).unwrap_or_default();
            let is_repeated = cursor.is_some() && !page_digests.insert(compute_digest(&listed));
            let Value::Array(listed) = listed else {
                return Err("its `tools/list` result has no `tools` array".into());
            };
            if is_empty_cursor && is_repeated {
                return Ok(tools);
            }
            tools.extend(listed.into_iter().filter_map(Tool::from_definition));
            if tools.len() > MAX_TOOLS {
                break;
            } else if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(format!("it lists more than {MAX_TOOLS} tools or pages"))
    }

    /// Calls a tool. A write has a `guard`, and is sent once, if the guard still allows it.
    pub async fn call_tool(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        guard: Option<SendGuard>,
    ) -> Result<Value, McpError> {
        let call = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        self.send_request(CallToolRequest::new(call).into(), guard.map(SendGate::new)).await
    }

    /// Like [`Self::close`], without blocking the calling thread.
    async fn close_async(&self) {
        self.service.cancellation_token().cancel();
        if let Some(child) = self.child.clone() {
            drop(run_blocking(move || child.shut_down()).await);
        }
    }

    /// Closes the connection, and blocks until any child process has exited or been killed.
    pub fn close(&self) {
        self.service.cancellation_token().cancel();
        self.child.iter().for_each(|child| child.shut_down());
    }
}

impl McpError {
    /// The cause for the log. It omits the server's error text, which may contain an argument.
    pub fn to_log_message(&self) -> String {
        match self {
            Self::JsonRpc(error) => format!("it answered with the error {}", error.code.0),
            Self::FactsTool(_) => {
                "the tool in `mcp.facts` reported an error; `dry-run` shows it".into()
            }
            Self::Lost(cause) | Self::NotSent(cause) => cause.clone(),
            Self::HttpStatus(reply) => format!("the server answered {}", reply.status.as_u16()),
            Self::Throttled(delay) => TransportError::Throttled(*delay).to_string(),
        }
    }
}

impl From<String> for McpError {
    fn from(cause: String) -> Self {
        Self::Lost(cause)
    }
}

impl From<McpError> for String {
    fn from(error: McpError) -> Self {
        match error {
            McpError::JsonRpc(error) => format!("it answered: {}", error.message),
            McpError::FactsTool(text) => format!("it answered: {text}"),
            other => other.to_log_message(),
        }
    }
}
