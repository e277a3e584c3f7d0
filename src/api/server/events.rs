//! `GET /events`. Events are not buffered for a client: the next ones are read from the store after
//! it has consumed the last, so a stalled client uses no memory and delays no other.

use std::fmt::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use futures_util::{StreamExt, stream};
use tokio::time::{Interval, MissedTickBehavior};

use super::extract::Person;
use super::problem::{HandlerResult, build_response};
use crate::gateway::Events;

/// Heartbeats are sent on a fixed schedule, so their timing reveals nothing about other tenants'
/// activity.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn stream_events(Person(call): Person, headers: HeaderMap) -> HandlerResult {
    let permit = call.session.quota.streams.try_acquire()?;
    let cursor = headers.get("last-event-id").filter(|cursor| !cursor.is_empty());
    let cursor = cursor.map(|cursor| String::from_utf8_lossy(cursor.as_bytes()).into_owned());
    let events = call.session.http.subscribe_to_events(cursor).await?;
    // An `id` without `data` is not dispatched as an event, but gives the client a cursor to resume
    // from.
    let first = format!("retry: 1000\nid: {}\n\n", events.start);
    let mut heartbeat = tokio::time::interval(HEARTBEAT_INTERVAL);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    heartbeat.reset();
    let rest = stream::unfold((events, heartbeat), |(events, mut heartbeat)| async move {
        Some((read_next_chunk(&events, &mut heartbeat).await?, (events, heartbeat)))
    });
    let all = stream::iter([first]).chain(rest).map(Ok::<_, !>);
    let body = Body::from_stream(all.take_until(call.shared.shutdown.clone().cancelled_owned()));
    let mut response = build_response(
        StatusCode::OK,
        "text/event-stream",
        call.stream_while_authorized(body, permit),
    );
    // Tells nginx to pass each event on at once.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

/// Waits for the next events or heartbeat. Returns `None` if the stream must end.
async fn read_next_chunk(events: &Events, heartbeat: &mut Interval) -> Option<String> {
    let mut text = String::new();
    while text.is_empty() {
        tokio::select! {
            biased;
            _ = heartbeat.tick() => return Some(":\n\n".into()),
            () = events.wait_until_ready() => {}
        }
        for moved in events.read().await.ok()? {
            let data = serde_json::to_string(&moved).ok()?;
            write!(text, "id: {}\nevent: request\ndata: {data}\n\n", moved.cursor).ok()?;
        }
    }
    Some(text)
}
