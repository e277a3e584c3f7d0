//! The remote client's HTTP transport: requests, error responses and outage detection.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::body::parse_body;
use super::credential::Credential;
use super::endpoint::{ApiRequest, CONNECT_TIMEOUT, Endpoint, READ_TIMEOUT};
use super::error::{CallError, RemoteError};
use crate::connector::transport::{Response, SendError};
use crate::gateway::{Detail, Error};
use crate::kernel::RequestId;
use crate::text;

const RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// Why an event stream ended without an outage.
enum StreamEnd {
    /// The response was a 4xx. The server is reachable, so other calls should still be attempted.
    Refused,
    /// The server would close the stream when the old token expires.
    TokenReplaced,
}

pub(super) struct HttpTransport {
    endpoint: Endpoint,
    credential: Credential,
    pub changes: watch::Sender<u64>,
    /// The error that ended the event stream, until it reconnects.
    outage: watch::Sender<Option<Error>>,
}

impl HttpTransport {
    pub fn new(
        url: &str,
        credential: Credential,
        ca_path: Option<&Path>,
    ) -> Result<Self, RemoteError> {
        Ok(Self {
            endpoint: Endpoint::new(url, ca_path)?,
            credential,
            changes: watch::Sender::new(0),
            outage: watch::Sender::new(None),
        })
    }

    /// Fails if the credential has no token that can be sent.
    pub async fn check_credential(&self) -> Result<(), RemoteError> {
        let token = self.credential.get_token().await.map_err(|error| {
            RemoteError::SignIn(format!(
                "Nothing ran: {error}. To sign in again, run `countersign login --server URL`."
            ))
        })?;
        HeaderValue::try_from(token).map(drop).map_err(|_| RemoteError::Token)
    }

    /// Sends `request` with the current token. After a 401, a GET is sent again if there is a new
    /// token.
    async fn fetch_authorized(
        &self,
        request: ApiRequest,
    ) -> Result<(StatusCode, Vec<u8>), CallError> {
        let token = self.credential.get_token().await.map_err(Error::from)?;
        let copy = (request.method == Method::GET).then(|| request.clone());
        let (status, body) = self.endpoint.fetch(request, Some(&token)).await?;
        if status == StatusCode::UNAUTHORIZED
            && let Some(new_token) = self.credential.replace_refused_token(&token).await
            && let Some(request) = copy
        {
            return self.endpoint.fetch(request, Some(&new_token)).await;
        }
        Ok((status, body))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, CallError> {
        self.send(ApiRequest::get(path)).await
    }

    pub async fn get_detail(&self, id: RequestId) -> Result<Detail, CallError> {
        self.get(&format!("reviews/{id}")).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        id: RequestId,
        verb: &str,
        body: &Value,
    ) -> Result<T, CallError> {
        self.send(ApiRequest::post(format!("reviews/{id}/{verb}"), body.to_string())).await
    }

    /// Sends `request` and parses the response. A problem response with `requestStatus` is returned
    /// as an outcome, as from a local client.
    pub async fn send<T: DeserializeOwned>(&self, request: ApiRequest) -> Result<T, CallError> {
        let mut outage = self.outage.subscribe();
        outage.borrow().clone().map_or(Ok(()), Err)?;
        // A request does not notice a network partition, so abandon it shortly after the event
        // stream fails.
        let outage_timeout = async {
            drop(outage.wait_for(Option::is_some).await);
            sleep(CONNECT_TIMEOUT).await;
        };
        let (status, body) = tokio::select! {
            answer = self.fetch_authorized(request) => answer?,
            () = outage_timeout => return Err(CallError::Lost("the connection dropped".into())),
        };
        if status.is_success() {
            return parse_body(&body).ok_or_else(build_protocol_error);
        }
        let mut problem: serde_json::Map<String, Value> = parse_body(&body).unwrap_or_default();
        if let Some(status) = problem.remove("requestStatus") {
            problem.insert("status".into(), status);
            return parse_value(problem.into());
        }
        let detail = problem.get("detail").and_then(Value::as_str).map(text::show);
        Err(match (parse_value::<Error>(problem.into()), detail) {
            // The gateway may have accepted the call before it stopped.
            (Ok(error @ Error::Stopped), _) => CallError::Lost(error.to_string()),
            (Ok(error), _) => error.into(),
            (_, Some(detail)) => Error::Disconnected(detail.trim_end_matches('.').into()).into(),
            // The error came from a proxy, and the server behind it may have processed the call.
            (_, None) => CallError::Lost(format!("the answer was {status}")),
        })
    }

    /// Follows `/events`, reconnecting as needed, and signals `changes` for each chunk and each
    /// disconnect. Subscribers reload their whole view, so events missed during an outage do not
    /// matter.
    pub async fn follow_events(self: Arc<Self>) {
        loop {
            match self.read_events().await {
                Ok(StreamEnd::TokenReplaced) => continue,
                Ok(StreamEnd::Refused) => self.notify_change(None),
                Err(error) => self.notify_change(Some(error.into())),
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Requests the event stream, again after a 401 if there is a new token. Returns the token too.
    async fn open_events(&self) -> Result<(Response, String), CallError> {
        let open = |token: String| async {
            Ok::<_, CallError>((
                self.endpoint.open_stream(ApiRequest::get("events"), &token).await?,
                token,
            ))
        };
        let (response, token) =
            open(self.credential.get_token().await.map_err(Error::from)?).await?;
        if response.status == StatusCode::UNAUTHORIZED
            && let Some(new_token) = self.credential.replace_refused_token(&token).await
        {
            return open(new_token).await;
        }
        Ok((response, token))
    }

    /// Reads the event stream until it fails, or its token is replaced.
    async fn read_events(&self) -> Result<StreamEnd, CallError> {
        let to_timeout_error = |_| CallError::Lost("the server has gone silent".into());
        let (mut response, token) =
            timeout(READ_TIMEOUT, self.open_events()).await.map_err(to_timeout_error)??;
        match response.status {
            StatusCode::OK => {}
            status if status.is_client_error() => return Ok(StreamEnd::Refused),
            status => return Err(CallError::Lost(format!("the answer was {status}"))),
        }
        let read_chunks = async {
            while timeout(READ_TIMEOUT, response.read_chunk())
                .await
                .map_err(to_timeout_error)?
                .map_err(SendError::Lost)?
                .is_some()
            {
                self.notify_change(None);
            }
            Err(CallError::Lost("it closed the connection".into()))
        };
        tokio::select! {
            result = read_chunks => result,
            () = self.credential.wait_for_replacement(&token) => Ok(StreamEnd::TokenReplaced),
        }
    }

    fn notify_change(&self, outage: Option<Error>) {
        self.outage.send_replace(outage);
        self.changes.send_modify(|count| *count = count.wrapping_add(1));
    }
}

pub(super) fn parse_value<T: DeserializeOwned>(value: Value) -> Result<T, CallError> {
    serde_json::from_value(value).map_err(|_| build_protocol_error())
}

pub(super) fn build_protocol_error() -> CallError {
    CallError::Lost("the answer is not that of a Countersign server of this version".into())
}
