//! Formats a notification for a Slack-compatible incoming webhook.

use serde_json::json;

use crate::kernel::ApprovalKind;
use crate::kernel::notification::{EventType, Notification, NotificationData, RequestData};
use crate::text;

/// The maximum number of reviewers that a message names.
const MAX_NAMED_REVIEWERS: usize = 10;

pub(super) fn format_body(notification: &Notification) -> String {
    let text = match &notification.data {
        NotificationData::Request(request) => describe_request(notification.event, request),
        NotificationData::Dropped(range) => format!(
            "Undelivered notifications from {} to {} were dropped: {}. The console has every request.",
            range.from, range.until, range.count
        ),
    };
    json!({"text": text, "unfurl_links": false, "unfurl_media": false}).to_string()
}

fn describe_request(event: EventType, request: &RequestData) -> String {
    let subject = format!(
        "{} ({}, for {})",
        quote_name(request.operation.as_deref().unwrap_or("?")),
        request.request_id,
        quote_name(&request.person)
    );
    let need = match request.need {
        Some(ApprovalKind::SecondPerson) => "a second person's approval",
        _ => "an acknowledgment",
    };
    let (reviewers, deadline) = (
        describe_reviewers(request),
        request.expires_at.map_or_default(|time| {
            time.to_zoned(&jiff::tz::TimeZone::UTC).strftime("%Y-%m-%d %H:%M UTC").to_string()
        }),
    );
    let call_to_action =
        format!("{need}. Who can answer in the console: {reviewers}. It expires at {deadline}.");
    match event {
        EventType::Pending => format!("{subject} needs {call_to_action}"),
        EventType::Reminder => format!("Reminder: {subject} still needs {call_to_action}"),
        EventType::Expiring => format!("About to expire: {subject} still needs {call_to_action}"),
        EventType::Unknown => format!(
            "The outcome of {subject} is unknown. Who can settle it in the console: {reviewers}."
        ),
        EventType::Ended | EventType::Dropped => {
            format!("{subject} has ended: {}.", request.status.name())
        }
    }
}

fn describe_reviewers(request: &RequestData) -> String {
    let names: Vec<String> =
        request.reviewers.iter().take(MAX_NAMED_REVIEWERS).map(|name| quote_name(name)).collect();
    match request.reviewer_count.saturating_sub(names.len()) {
        _ if names.is_empty() => "nobody at present".into(),
        0 => names.join(", "),
        other_count => format!("{} and {other_count} more", names.join(", ")),
    }
}

/// Formats `name` as a code span, in which it cannot mention anyone or add markup.
fn quote_name(name: &str) -> String {
    let escaped = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('`', "⟦U+0060⟧")]
        .into_iter()
        .fold(text::show(name), |name, (character, escape)| name.replace(character, escape));
    format!("`{escaped}`")
}
