//! The HTTP and MCP interfaces, and the remote client. They authenticate a caller and forward to a
//! [`Client`](crate::gateway::Client). The gateway makes every decision.

mod mcp;
pub(crate) mod oidc;
mod protocol;
mod remote;
mod server;
mod tools;

pub(crate) use mcp::{AGENTS_ONLY_MESSAGE, GatewayClient, serve_stdio};
pub(crate) use protocol::{IssuedToken, TokenRequest};
pub(crate) use remote::{Credential, LoginEndpoint};
pub use remote::{Remote, RemoteError};
pub use server::{Server, TransportSecurity};
pub use tools::{Format, build_declarations};
