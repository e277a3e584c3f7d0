//! One attempt to deliver a message.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use url::Url;

use super::settings::{Format, Webhook};
use super::slack;
use crate::connector::status::parse_retry_after;
use crate::connector::transport::{Request, SAFE_IDLE_TIME, Transport, await_exchange};
use crate::kernel::Digest;
use crate::kernel::notification::Notification;
use crate::runtime::run_blocking;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
/// The pause after `410 Gone`, and the maximum one after a `Retry-After`.
const MAX_PAUSE: Duration = Duration::from_hours(1);

/// A row of the outbox.
pub struct Message {
    /// The value of `webhook-id`. It depends only on the row, so every host computes the same one.
    pub id: String,
    pub notification: Notification,
    /// `notification` as it is stored.
    json: String,
}

impl Message {
    /// Returns `None` if `json` is not a notification.
    pub fn parse(webhook: &str, number: i64, json: String) -> Option<Self> {
        let fields = [webhook.as_bytes(), &number.to_be_bytes(), json.as_bytes()];
        let digest = Digest::from_fields("webhook-id", &fields);
        let id = format!("msg_{}", hex::encode(digest.0.first_chunk::<16>()?));
        Some(Self { id, notification: serde_json::from_str(&json).ok()?, json })
    }
}

/// Why an attempt failed.
#[derive(Debug)]
pub struct DeliveryError {
    /// For the log. It has no URL and nothing of the response's body.
    pub cause: String,
    /// The delay that the receiver requested before any further message.
    pub pause: Option<Duration>,
}

impl From<String> for DeliveryError {
    fn from(cause: String) -> Self {
        Self { cause, pause: None }
    }
}

/// A webhook with its connections.
pub struct WebhookSender {
    pub webhook: Arc<Webhook>,
    workspace: Arc<Path>,
    /// The latest transport, and the URL that it was built for.
    transport: Mutex<Option<(Url, Arc<Transport>)>>,
}

impl WebhookSender {
    pub fn new(webhook: Arc<Webhook>, workspace: Arc<Path>) -> Arc<Self> {
        Arc::new(Self { webhook, workspace, transport: Mutex::default() })
    }

    /// Reads the URL, and returns it with its transport. Building one reads certificates from disk, so
    /// an early call saves the first delivery that time.
    pub fn prepare_transport(&self) -> Result<(Url, Arc<Transport>), String> {
        let url = self.webhook.read_url(&self.workspace).map_err(|error| error.to_string())?;
        let mut cached = self.transport.lock();
        if let Some(cached) = cached.as_ref().filter(|(cached_url, _)| *cached_url == url) {
            return Ok(cached.clone());
        }
        let trusted = self.webhook.read_certificates(&self.workspace);
        let transport =
            Transport::new(&url, trusted.map_err(|error| error.to_string())?, ATTEMPT_TIMEOUT)?;
        Ok(cached.insert((url, transport.into())).clone())
    }

    /// Posts `message` once. Only a 2xx status is success, and a redirect is not followed.
    pub async fn send(self: Arc<Self>, message: Arc<Message>) -> Result<(), DeliveryError> {
        let request = run_blocking(move || self.build_request(&message));
        let (transport, request) = request.await.map_err(|error| error.to_string())??;
        let response = await_exchange(ATTEMPT_TIMEOUT, transport.send(request, SAFE_IDLE_TIME));
        let response = response.await.map_err(|error| error.to_string())?;
        let pause = match response.status {
            status if status.is_success() => return Ok(()),
            StatusCode::GONE => Some(MAX_PAUSE),
            status => parse_retry_after(status, &response.headers),
        };
        Err(DeliveryError {
            cause: format!("the receiver responded with status {}", response.status.as_u16()),
            pause: pause.filter(|pause| !pause.is_zero()).map(|pause| pause.min(MAX_PAUSE)),
        })
    }

    /// Reads the credentials for each attempt, so that a rotated one needs no restart.
    fn build_request(&self, message: &Message) -> Result<(Arc<Transport>, Request), String> {
        let (url, transport) = self.prepare_transport()?;
        let keys = self.webhook.read_keys(&self.workspace).map_err(|error| error.to_string())?;
        let body = match self.webhook.format() {
            Format::Standard => message.json.clone(),
            Format::Slack => slack::format_body(&message.notification),
        };
        let unix_seconds = jiff::Timestamp::now().as_second();
        let signature = keys.map(|keys| keys.sign(&message.id, unix_seconds, &body));
        let mut request = Request { body: body.into(), ..Request::new(Method::POST, url) };
        let to_value = |text: &str| HeaderValue::from_str(text).map_err(|error| error.to_string());
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers.insert("webhook-id", to_value(&message.id)?);
        request.headers.insert("webhook-timestamp", unix_seconds.into());
        if let Some(signature) = signature {
            request.headers.insert("webhook-signature", to_value(&signature)?);
        }
        Ok((transport, request))
    }
}
