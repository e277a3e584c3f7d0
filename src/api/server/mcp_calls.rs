//! Tracks MCP calls in flight, so that they can be cancelled.

use parking_lot::Mutex;

use rmcp::model::RequestId;
use tokio_util::sync::CancellationToken;

use crate::api::mcp::Message;

/// One token's MCP calls in flight, in which `notifications/cancelled` looks up its request id. If
/// two clients of a token use the same id, both calls stop waiting.
#[derive(Default)]
pub(super) struct OpenCalls(Mutex<Vec<(RequestId, CancellationToken)>>);

impl OpenCalls {
    pub fn track_message(&self, message: &Message, cancel_token: &CancellationToken) {
        let mut calls = self.0.lock();
        let cancelled = calls.iter().filter(|(id, _)| message.cancelled_id.as_ref() == Some(id));
        cancelled.for_each(|(_, cancel_token)| cancel_token.cancel());
        calls.retain(|(_, cancel_token)| !cancel_token.is_cancelled());
        calls.extend(message.id.clone().map(|id| (id, cancel_token.clone())));
    }
}
