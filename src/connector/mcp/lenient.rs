//! A transport wrapper that accepts a handshake without the server's name or version. The
//! specification requires both, but the gateway needs neither, and hand-written servers often omit
//! them.

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, CustomResult, ServerJsonRpcMessage, ServerResult};
use rmcp::transport::Transport;
use serde_json::json;

pub(super) struct LenientTransport<T>(pub T);

impl<T: Transport<RoleClient>> Transport<RoleClient> for LenientTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let mut message = self.0.receive().await?;
        if let ServerJsonRpcMessage::Response(response) = &mut message
            && let Some(handshake) = repair_handshake(&response.result)
        {
            response.result = handshake;
        }
        Some(message)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.0.close().await
    }
}

fn repair_handshake(result: &ServerResult) -> Option<ServerResult> {
    let ServerResult::CustomResult(CustomResult(sent)) = result else { return None };
    let name = sent.pointer("/serverInfo/name").and_then(|name| name.as_str());
    let whole = json!({
        "protocolVersion": sent.get("protocolVersion")?, "capabilities": sent.get("capabilities")?,
        "serverInfo": {"name": name.unwrap_or_default(), "version": ""},
        "instructions": sent.get("instructions").filter(|text| text.is_string()),
    });
    serde_json::from_value(whole).ok().map(ServerResult::InitializeResult)
}
