//! The [`Client`] for a gateway behind `countersign serve`.
//!
//! While the connection is down, calls fail immediately and are not queued. A reviewer's action is
//! never resent: if its response is lost, the client reads the request to determine the outcome.

mod body;
mod credential;
mod endpoint;
mod error;
mod login;
mod proposals;
mod recovery;
mod tokens;
mod transport;

use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use http::Method;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::credential::Credential;
use self::endpoint::ApiRequest;
pub(super) use self::endpoint::parse_server_url;
use self::error::CallError;
pub use self::error::RemoteError;
pub(crate) use self::login::LoginEndpoint;
use self::proposals::QueuedProposal;
use self::transport::HttpTransport;
use crate::api::protocol::ReplyBody;
use crate::gateway::{
    Anchor, Answered, Client, Detail, Error, Identity, List, Listing, Page, Pending, ReportPage,
    ReportQuery, Resource,
};
use crate::kernel::{
    Channel, ClaimResult, ManualResolution, Outcome, Proposal, Reply, Report, RequestId,
    json as strict,
};

/// The duration of one long poll. Proxies commonly time out an idle request after a minute.
const WAIT_SECONDS: u64 = 30;

/// One caller's client of a server.
pub struct Remote {
    transport: Arc<HttpTransport>,
    /// The principal that the token authenticates.
    pub caller: Identity,
    channel: Channel,
    proposals: mpsc::UnboundedSender<QueuedProposal>,
    event_stream_started: Once,
    runtime: &'static Handle,
    /// Cancels this client's tasks when it is dropped.
    cancel_token: CancellationToken,
}

impl Remote {
    /// Connects to `url`, and fetches the identity of `token`. `authority` is a PEM file with the
    /// only certificate authorities to trust; the default is the system's.
    pub fn connect(
        url: &str,
        token: &SecretString,
        authority: Option<&Path>,
        channel: Channel,
    ) -> Result<Self, RemoteError> {
        Self::connect_with(url, Credential::Static(token.clone()), authority, channel, true)
    }

    /// Like [`Self::connect`]. Unless `lists_operations`, `caller.operations` is empty, so the cost
    /// does not grow with them.
    pub(crate) fn connect_with(
        url: &str,
        credential: Credential,
        authority: Option<&Path>,
        channel: Channel,
        lists_operations: bool,
    ) -> Result<Self, RemoteError> {
        let runtime =
            crate::runtime::get_handle().map_err(|error| RemoteError::Setup(error.to_string()))?;
        let transport = Arc::new(HttpTransport::new(url, credential, authority)?);
        runtime.block_on(transport.check_credential())?;
        let caller = runtime.block_on(transport.get(if lists_operations {
            "me"
        } else {
            "me?operations=false"
        }))?;
        let (proposals, waiting) = mpsc::unbounded_channel();
        let remote = Self {
            transport,
            caller,
            channel,
            proposals,
            event_stream_started: Once::new(),
            runtime,
            cancel_token: CancellationToken::new(),
        };
        remote.spawn(proposals::send_in_order(remote.transport.clone(), waiting));
        Ok(remote)
    }

    /// Long-polls until the request's status differs from that in `previous`. It retries across a
    /// server restart, and is cancel-safe.
    pub(crate) async fn wait_for_status_change(
        &self,
        previous: &Outcome,
    ) -> Result<Outcome, Error> {
        let path = format!("requests/{}?wait={WAIT_SECONDS}", previous.request_id);
        loop {
            match self.transport.send::<Outcome>(ApiRequest::new(Method::GET, &path)).await {
                Ok(outcome) if outcome.latest().status != previous.latest().status => {
                    return Ok(outcome);
                }
                Err(CallError::Refused(error)) if !matches!(error, Error::Disconnected(_)) => {
                    return Err(error);
                }
                _ => tokio::time::sleep(Duration::from_millis(250)).await,
            }
        }
    }

    /// See [`Local::confirm_delivery`](crate::gateway::Local::confirm_delivery).
    pub(super) fn confirm_delivery(&self, id: RequestId) -> Pending<()> {
        self.spawn_call(|transport| async move {
            let request = ApiRequest::new(Method::POST, format!("requests/{id}/delivered"));
            transport.send::<Value>(request).await.map(drop)
        })
    }

    fn spawn_call<T: Send + 'static, F>(
        &self,
        call: impl FnOnce(Arc<HttpTransport>) -> F,
    ) -> Pending<T>
    where
        F: Future<Output = Result<T, CallError>> + Send + 'static,
    {
        let (call, (responder, pending)) = (call(self.transport.clone()), Pending::new());
        self.spawn(async { drop(responder.send(call.await.map_err(Error::from))) });
        pending
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.cancel_token.clone().run_until_cancelled_owned(task));
    }

    fn get<T: DeserializeOwned + Send + 'static>(&self, path: String) -> Pending<T> {
        self.spawn_call(|transport| async move { transport.get(&path).await })
    }

    /// Posts a reviewer's action. If the response is lost, `find_result` derives it from the
    /// request's detail.
    fn post_action<T: DeserializeOwned + Send + 'static>(
        &self,
        (id, verb, body): (RequestId, &'static str, Value),
        find_result: impl Fn(Detail) -> Option<T> + Send + 'static,
    ) -> Pending<T> {
        self.spawn_call(|transport| async move {
            recovery::recover_lost_response(
                &transport,
                id,
                transport.post(id, verb, &body).await,
                find_result,
            )
            .await
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.cancel_token.cancel();
    }
}

/// The response body of `acknowledge`.
#[derive(serde::Deserialize)]
struct AcknowledgeResponse {
    #[serde(flatten)]
    outcome: Outcome,
    reception: crate::gateway::AcknowledgmentStatus,
}

impl Remote {
    /// Returns the certificate of request `id`. Only an auditor gets one.
    pub(crate) fn get_certificate(&self, id: RequestId) -> Pending<serde_json::Value> {
        self.get(format!("requests/{id}/certificate"))
    }

    fn post_reply(&self, id: RequestId, body: ReplyBody) -> Pending<Answered> {
        self.spawn_call(|transport| async move {
            let sent = transport.post(id, "acknowledge", &json!(body)).await;
            let sent = sent
                .map(|AcknowledgeResponse { outcome, reception }| Answered { reception, outcome });
            let find_result =
                |detail| recovery::find_acknowledgment(detail, body.acknowledgment_id);
            recovery::recover_lost_response(&transport, id, sent, find_result).await
        })
    }
}

impl Client for Remote {
    fn identity(&self) -> Pending<Identity> {
        self.get("me".into())
    }

    fn submit(&self, proposal: Proposal) -> Pending<Outcome> {
        let (responder, pending) = Pending::new();
        let tool = proposal.tool().map(str::to_owned);
        match proposal.into_json() {
            Err(rejection) => drop(responder.send(Err(Error::Rejected(rejection)))),
            // MCP calls are unordered, so each is sent at once and a slow one delays no other.
            Ok((body, keys)) if self.channel == Channel::Mcp => {
                let (transport, queued) =
                    (self.transport.clone(), QueuedProposal { body, keys, tool, responder });
                self.spawn(async move { queued.send(&transport, Channel::Mcp).await });
            }
            Ok((body, keys)) => {
                drop(self.proposals.send(QueuedProposal { body, keys, tool, responder }))
            }
        }
        pending
    }

    fn status(&self, id: RequestId) -> Pending<Outcome> {
        self.spawn_call(|transport| async move {
            transport.send(ApiRequest::new(Method::GET, format!("requests/{id}"))).await
        })
    }

    fn withdraw(&self, id: RequestId) -> Pending<Outcome> {
        if self.caller.acts_for.is_none() {
            return self.post_action((id, "withdraw", json!({})), recovery::find_final_outcome);
        }
        self.spawn_call(|transport| async move {
            transport.send(ApiRequest::new(Method::DELETE, format!("requests/{id}"))).await
        })
    }

    fn claim(&self, id: RequestId) -> Pending<ClaimResult> {
        self.spawn_call(|transport| async move {
            let request = ApiRequest::new(Method::POST, format!("requests/{id}/claim"));
            let body: Value = transport.send(request).await?;
            match body.get("executionId") {
                Some(_) => transport::parse_value(body).map(ClaimResult::Claimed),
                None => transport::parse_value(body).map(ClaimResult::Refused),
            }
        })
    }

    fn report(&self, id: RequestId, report: Report) -> Pending<Outcome> {
        self.spawn_call(|transport| async move {
            transport
                .send(ApiRequest::post(format!("requests/{id}/report"), json!(report).to_string()))
                .await
        })
    }

    fn list(&self, listing: Listing) -> Pending<Page> {
        let Listing { list, filter, anchor, radius, hides_reads, time_zone, utc_offset, scan } =
            listing;
        let list = match list {
            List::History => "history".into(),
            List::Queue(sort) => format!("queue&sort={}", strict::to_plain_text(&json!(sort))),
        };
        let anchor = match anchor {
            Anchor::Start => "start".into(),
            Anchor::End => "end".into(),
            Anchor::Request(id) => id.to_string(),
        };
        // Truncate the filter to fit in a URL. The gateway uses fewer characters than this.
        let filter: String = filter.chars().take(1000).collect();
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("filter", &filter)
            .append_pair("scan", &strict::to_plain_text(&json!(scan)))
            .extend_pairs(hides_reads.then_some(("reads", "false")))
            .extend_pairs(time_zone.map(|name| ("timeZone", name)))
            .extend_pairs(utc_offset.map(|seconds| ("utcOffset", seconds.to_string())))
            .finish();
        self.get(format!("requests?list={list}&anchor={anchor}&reach={radius}&{query}"))
    }

    fn detail(&self, id: RequestId) -> Pending<Detail> {
        self.spawn_call(|transport| async move { transport.get_detail(id).await })
    }

    fn open(&self, id: RequestId) -> Pending<Detail> {
        self.spawn_call(|transport| async move {
            match transport.post::<Value>(id, "open", &json!({})).await {
                Ok(opened) if opened.get("challenge").is_some() => transport::parse_value(opened),
                // The request has no challenge for this person.
                Ok(_) | Err(CallError::Refused(Error::NotAllowed)) => {
                    transport.get_detail(id).await
                }
                Err(error) => Err(error),
            }
        })
    }

    fn resource(&self, id: RequestId) -> Pending<Resource> {
        self.get(format!("reviews/{id}/resource"))
    }

    fn acknowledge(&self, id: RequestId, reply: Reply) -> Pending<Answered> {
        self.post_reply(id, ReplyBody::new(reply, None))
    }

    fn acknowledge_signed(
        &self,
        id: RequestId,
        reply: Reply,
        signature: String,
    ) -> Pending<Answered> {
        self.post_reply(id, ReplyBody::new(reply, Some(signature)))
    }

    fn decline(&self, id: RequestId, reason: String) -> Pending<Outcome> {
        self.post_action((id, "decline", json!({"reason": reason})), recovery::find_final_outcome)
    }

    fn edit(&self, id: RequestId, text: String) -> Pending<Outcome> {
        self.spawn_call(|transport| async move {
            match transport.post(id, "edit", &json!({"text": text})).await {
                Err(lost @ CallError::Lost(_)) => {
                    let found = recovery::recover_lost_response(
                        &transport,
                        id,
                        Err(lost),
                        recovery::find_replacement,
                    );
                    Ok(transport.get_detail(found.await?).await?.outcome)
                }
                sent => sent,
            }
        })
    }

    fn settle(&self, id: RequestId, finding: Option<ManualResolution>) -> Pending<Outcome> {
        self.post_action((id, "settle", json!({"finding": finding})), recovery::find_final_outcome)
    }

    fn read_report_page(&self, query: ReportQuery) -> Pending<ReportPage> {
        let ReportQuery { since, until, after, includes_content } = query;
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("content", &includes_content.to_string())
            .extend_pairs(since.map(|time| ("since", time.to_string())))
            .extend_pairs(until.map(|time| ("until", time.to_string())))
            .extend_pairs(after.map(|id| ("after", id.to_string())))
            .finish();
        self.get(format!("requests/report?{query}"))
    }

    fn changes(&self) -> watch::Receiver<u64> {
        let changes = self.transport.changes.subscribe();
        if self.caller.acts_for.is_none() {
            self.event_stream_started
                .call_once(|| self.spawn(self.transport.clone().follow_events()));
        }
        changes
    }
}
