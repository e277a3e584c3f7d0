//! Formats an event as one flat JSON object: `at`, then the event's fields with camelCase names.

use std::fmt::Debug;

use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use crate::kernel::Timestamp;

/// Passes each event to its function, as a line that ends in a newline.
pub(super) struct JsonLayer<F>(pub F);

impl<S: Subscriber, F: Fn(&[u8]) + 'static> Layer<S> for JsonLayer<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = JsonLine(Vec::with_capacity(320));
        line.append_field("at", Timestamp::from(jiff::Timestamp::now()));
        if event.metadata().target().starts_with(super::GATEWAY_TARGET) {
            line.append_field("level", event.metadata().level().as_str().to_ascii_lowercase());
        }
        event.record(&mut line);
        line.0.extend_from_slice(b"}\n");
        (self.0)(&line.0);
    }
}

/// A JSON object without its closing brace.
struct JsonLine(Vec<u8>);

impl JsonLine {
    /// `name` is a Rust identifier, so it needs no escaping.
    fn append_field(&mut self, name: &str, value: impl Serialize) {
        self.0.extend_from_slice(if self.0.is_empty() { b"{\"" } else { b",\"" });
        for (index, word) in name.split('_').enumerate() {
            let start = self.0.len();
            self.0.extend_from_slice(word.as_bytes());
            if let Some(initial) = self.0.get_mut(start).filter(|_| index > 0) {
                initial.make_ascii_uppercase();
            }
        }
        self.0.extend_from_slice(b"\":");
        // Serializing a scalar into a vector cannot fail.
        drop(serde_json::to_writer(&mut self.0, &value));
    }
}

impl Visit for JsonLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.append_field(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.append_field(field.name(), value);
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.append_field(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.append_field(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.append_field(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.append_field(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.append_field(field.name(), format_args!("{value:?}"));
    }
}
