//! The receivers of notifications: their settings, and one attempt to deliver a message.

mod sender;
mod settings;
mod signature;
mod slack;

pub use sender::{DeliveryError, Message, WebhookSender};
pub use settings::{CredentialError, Webhook, Webhooks};
