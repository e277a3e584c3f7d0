//! Sends proposals to a server in order. One HTTP request is in flight at a time, and proposals
//! that queue up meanwhile are sent as the next batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::endpoint::{ApiRequest, WRITE_TIMEOUT};
use super::transport::{HttpTransport, build_protocol_error};
use crate::api::protocol::{BatchItem, CHANNEL_HEADER, IDEMPOTENCY_KEY, MAX_BATCH_SIZE};
use crate::gateway::{Error, Responder};
use crate::kernel::{Channel, Outcome, json};

/// The batch size doubles while a batch takes less than this, and otherwise halves, since its
/// results arrive together.
const BATCH_LATENCY_TARGET: Duration = Duration::from_millis(500);

pub(super) struct QueuedProposal {
    pub body: Vec<u8>,
    /// Idempotency keys that do not fit in the body, and are sent as headers.
    pub keys: Vec<String>,
    pub tool: Option<String>,
    pub responder: Responder<Outcome>,
}

impl QueuedProposal {
    /// Sends the proposal in a request of its own.
    pub async fn send(self, transport: &HttpTransport, channel: Channel) {
        let mut request = ApiRequest::post("proposals", self.body);
        request.headers.extend(self.keys.into_iter().map(|key| (IDEMPOTENCY_KEY, key)));
        if channel == Channel::Mcp {
            request.headers.push((CHANNEL_HEADER, "mcp".into()));
        }
        drop(self.responder.send(transport.send(request).await.map_err(Error::from)));
    }

    /// Whether the proposal can be one line of a batch. An unparsable one keeps its original bytes,
    /// which may be blank or span lines.
    fn is_batchable(&self) -> bool {
        self.keys.is_empty() && !self.body.contains(&b'\n') && !self.body.trim_ascii().is_empty()
    }
}

pub(super) async fn send_in_order(
    transport: Arc<HttpTransport>,
    mut waiting: mpsc::UnboundedReceiver<QueuedProposal>,
) {
    let (mut max_batch_size, mut carried_over, mut tool) = (1, None, None);
    loop {
        let first = if carried_over.is_some() { carried_over.take() } else { waiting.recv().await };
        let Some(first) = first else { return };
        // Restart at a batch size of 1 when the tool changes, since its system may be slower.
        if std::mem::replace(&mut tool, first.tool.clone()) != tool {
            max_batch_size = 1;
        }
        let (mut bytes, mut others) = (first.body.len(), Vec::new());
        while first.is_batchable()
            && others.len() + 1 < max_batch_size
            && let Ok(next) = waiting.try_recv()
        {
            bytes += 1 + next.body.len();
            if bytes > json::MAX_BYTES || !next.is_batchable() || next.tool != tool {
                carried_over = Some(next);
                break;
            }
            others.push(next);
        }
        let (started, count) = (Instant::now(), others.len() + 1);
        if others.is_empty() {
            first.send(&transport, Channel::Http).await;
        } else {
            send_batch(&transport, [first].into_iter().chain(others)).await;
        }
        max_batch_size =
            if started.elapsed() < BATCH_LATENCY_TARGET { count * 2 } else { count.div_ceil(2) };
        max_batch_size = max_batch_size.min(MAX_BATCH_SIZE);
    }
}

async fn send_batch(transport: &HttpTransport, batch: impl Iterator<Item = QueuedProposal>) {
    let (lines, responders): (Vec<_>, Vec<_>) =
        batch.map(|queued| (queued.body, queued.responder)).unzip();
    let mut request = ApiRequest::post("proposals/batch", lines.join(&b'\n'));
    // Writes to one resource run sequentially, so the timeout is the sum of their timeouts.
    request.timeout = responders.iter().map(|_| WRITE_TIMEOUT).sum();
    let results = transport.send::<Vec<BatchItem>>(request).await;
    let mut results = results.map(Vec::into_iter).map_err(Error::from);
    for responder in responders {
        drop(responder.send(match results.as_mut().map(Iterator::next) {
            Ok(Some(BatchItem::Result(outcome))) => Ok(*outcome),
            Ok(Some(BatchItem::Error(error))) => Err(error),
            Ok(None) => Err(build_protocol_error().into()),
            Err(error) => Err(error.clone()),
        }));
    }
}
