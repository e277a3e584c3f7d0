//! Reads a server-sent event stream into repaired JSON-RPC messages. `sse-stream` ends a stream at
//! the first invalid byte or unknown field, and has no size limit.

use std::io;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sse_stream::{Error as SseError, Sse};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::lines::{Line, LineDecoder};
use super::message::parse_messages;
use crate::connector::transport::Response;

pub(super) type EventStream = BoxStream<'static, Result<Sse, SseError>>;

pub(super) fn read_events(response: Response, max_event_bytes: usize) -> EventStream {
    let bytes = stream::try_unfold(response, async |mut response| {
        let chunk = response.read_chunk().await.map_err(io::Error::other)?;
        Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
    });
    let lines = FramedRead::new(StreamReader::new(bytes), LineDecoder::new(max_event_bytes));
    // Some servers close the stream without the blank line that ends the last event.
    let blank_line = Line { text: String::new(), is_oversized: false };
    let mut event = PartialEvent::default();
    lines
        .chain(stream::iter([Ok(blank_line)]))
        .map_ok(move |line| stream::iter(event.push_line(&line, max_event_bytes)).map(Ok))
        .map_err(|error| SseError::Body(error.into()))
        .try_flatten()
        .boxed()
}

#[derive(Default)]
struct PartialEvent {
    fields: Sse,
    data: String,
    is_oversized: bool,
}

impl PartialEvent {
    /// Returns the events that `line` completes. A bare carriage return also ends a line.
    fn push_line(&mut self, line: &Line, max_bytes: usize) -> Vec<Sse> {
        self.is_oversized |= line.is_oversized;
        let mut events = Vec::new();
        for text in line.text.split('\r') {
            let (name, value) = text.split_once(':').unwrap_or((text, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match name {
                "" if text.is_empty() => events.extend(std::mem::take(self).into_events()),
                "data" if self.data.len() > max_bytes => self.is_oversized = true,
                "data" => self.data.extend([value, "\n"]),
                "event" => self.fields.event = Some(value.to_owned()),
                "id" => self.fields.id = Some(value.to_owned()),
                "retry" => self.fields.retry = value.parse().ok(),
                _ => {}
            }
        }
        events
    }

    /// One event for each message. An event without one is kept for its `id` and `retry`.
    fn into_events(self) -> Vec<Sse> {
        let messages = parse_messages(&self.data, self.is_oversized);
        if messages.is_empty() {
            return vec![self.fields];
        }
        messages.iter().map(|message| self.fields.clone().data(message.to_string())).collect()
    }
}
