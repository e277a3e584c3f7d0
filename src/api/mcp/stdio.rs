//! MCP over stdin and stdout, one message a line.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, GetExtensions, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer, ServiceExt};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{AgentHandler, GatewayClient, Message, message};
use crate::kernel::{json, lazy_json};
use crate::runtime;

/// The maximum line length. It exceeds the proposal limit, so that an oversized proposal gets a
/// normal rejection.
const MAX_LINE_BYTES: usize = 16 * json::MAX_BYTES;
/// The maximum number of requests in flight.
const MAX_OPEN_REQUESTS: usize = 1024;

type Outbox = mpsc::Sender<ServerJsonRpcMessage>;

/// Serves an agent until stdin ends, or SIGTERM or SIGINT arrives. Waiting calls then return their
/// current status.
pub fn serve_stdio(gateway: GatewayClient) -> io::Result<()> {
    // Running as a runtime task lets the loop wake the request handlers without a thread switch.
    runtime::block_on(runtime::get_handle()?.spawn(serve(gateway)))?
}

async fn serve(gateway: GatewayClient) -> io::Result<()> {
    let ((incoming, inbox), (outbox, mut outgoing)) = (mpsc::channel(1), mpsc::channel(16));
    let (cancel_token, error_sender) = (CancellationToken::new(), outbox.downgrade());
    std::thread::Builder::new()
        .name("input".into())
        .spawn(move || read_messages(&incoming, &error_sender))?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = cancel_token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => stop.cancel(),
            _ = interrupt.recv() => stop.cancel(),
        }
    });
    let agent = AgentHandler { gateway, cancel_token: cancel_token.clone(), observer: None };
    let session = async {
        // An error here means that the client disconnected before its first request.
        if let Ok(session) = agent.serve(ChannelTransport { inbox, outbox, cancel_token }).await {
            drop(session.waiting().await);
        }
        Ok(())
    };
    let write = async {
        let mut out = tokio::io::stdout();
        while let Some(message) = outgoing.recv().await {
            let line = serde_json::to_vec(&message)?;
            drop(message);
            let mut line = lazy_json::expand(&line).unwrap_or(line);
            line.push(b'\n');
            out.write_all(&line).await?;
            out.flush().await?;
        }
        Ok(())
    };
    tokio::try_join!(session, write).map(drop)
}

fn read_messages(
    incoming: &mpsc::Sender<ClientJsonRpcMessage>,
    error_sender: &mpsc::WeakSender<ServerJsonRpcMessage>,
) -> Option<()> {
    let (mut input, request_slots) =
        (io::stdin().lock(), Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)));
    loop {
        let mut line = Vec::new();
        let length = (&mut input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line).ok()?;
        let message = if length == 0 {
            return None;
        } else if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n').ok()?;
            let error =
                ErrorData::invalid_request("The message is larger than 16 MiB. Nothing ran.", None);
            Err(ServerJsonRpcMessage::error(error, None).into())
        } else if line.trim_ascii().is_empty() {
            continue;
        } else {
            admit_message(&line, &request_slots)
        };
        match message {
            Ok(Some(message)) => incoming.blocking_send(message).ok()?,
            Ok(None) => {}
            Err(refusal) => error_sender.upgrade()?.blocking_send(*refusal).ok()?,
        }
    }
}

/// Parses `line` and takes a permit from `request_slots` for a request. Returns `None` for a
/// malformed notification.
fn admit_message(
    line: &[u8],
    request_slots: &Arc<Semaphore>,
) -> Result<Option<ClientJsonRpcMessage>, Box<ServerJsonRpcMessage>> {
    let Message { bytes, id, is_notification, .. } = Message::parse(line)?;
    let mut message = match serde_json::from_slice(&bytes) {
        Ok(message) => message,
        Err(_) if is_notification => return Ok(None),
        Err(error) => return Err(message::build_parse_error(&error, id)),
    };
    if let ClientJsonRpcMessage::Request(request) = &mut message {
        let permit = request_slots.clone().try_acquire_owned().map_err(|_| {
            let message = "Too many requests are open. Nothing ran. Wait for their answers.";
            ServerJsonRpcMessage::error(ErrorData::internal_error(message, None), id)
        })?;
        // The permit is released when rmcp drops the request's context.
        request.request.extensions_mut().insert(Arc::new(permit));
    }
    Ok(Some(message))
}

struct ChannelTransport {
    inbox: mpsc::Receiver<ClientJsonRpcMessage>,
    outbox: Outbox,
    cancel_token: CancellationToken,
}

impl Transport<RoleServer> for ChannelTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let outbox = self.outbox.clone();
        async move { outbox.send(message).await.map_err(|_| io::ErrorKind::BrokenPipe.into()) }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.cancel_token.run_until_cancelled(self.inbox.recv()).await.flatten();
        if message.is_none() {
            self.cancel_token.cancel();
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
