//! The parts common to every screen: the tab bar, the outage banner, and the status rows for
//! notices and prompts.

use std::collections::BTreeMap;

use super::canvas::{Canvas, add_margin};
use super::form;
use super::line::{Line, add_hanging_label, trusted_line, untrusted_line};
use super::summary;
use super::theme::Tone;
use crate::console::field::Field;
use crate::console::keys::Action;
use crate::console::state::Modal;
use crate::gateway::Error;
use crate::kernel::RequestId;

pub(super) fn draw_header(canvas: &mut Canvas) {
    let state = canvas.state;
    let queued = state.queue_summary.as_ref().map_or(0, |summary| summary.queued_count);
    let queue = if queued == 0 { "Queue".into() } else { format!("Queue ({queued})") };
    let tabs =
        [(Action::Queue, &*queue), (Action::History, "History"), (Action::Evidence, "Evidence")];
    let mut line = Line::default();
    let tabs = tabs.into_iter().chain(state.is_auditor().then_some((Action::Summary, "Summary")));
    for (index, (action, name)) in tabs.enumerate() {
        let key = state.settings.keys.label(action);
        line = if index == state.active_tab_index() {
            line.append_trusted(format!(" {key} {name} "), Tone::AccentBadge)
        } else {
            line.append_trusted(format!(" {key} "), Tone::Dim)
                .append_trusted(format!("{name} "), Tone::Plain)
        };
    }
    let (id, tenant) =
        state.identity.as_ref().map_or(("", ""), |identity| (&identity.id, &identity.tenant));
    let identity = untrusted_line(id, 40, Tone::Strong);
    let role = state.role.as_ref().map_or_default(|role| untrusted_line(role, 20, Tone::Accent));
    let tenant = untrusted_line(if state.role.is_some() { "" } else { tenant }, 20, Tone::Dim);
    let identity = role.append_with_dot(identity);
    // The user's teams and cover are shown as far as they fit, and displace the tenant.
    let free_width = canvas.width.saturating_sub(line.width() + identity.width() + 2);
    let acts_for = state.queue_summary.as_ref().map_or(&[][..], |summary| &summary.acts_for);
    let acts_for = summary::render_id_list(" for ", acts_for.iter(), free_width, Tone::Plain);
    let identity = match acts_for.is_empty() || acts_for.width() + tenant.width() + 3 <= free_width
    {
        true => identity.append(acts_for).append_with_dot(tenant),
        false => identity.append(acts_for),
    };
    // If both do not fit, keep the user's identity and omit the product name.
    let with_product_name = trusted_line(" Countersign  ", Tone::Strong).append(line.clone());
    let line = if with_product_name.width() + identity.width() + 2 <= canvas.width {
        with_product_name
    } else {
        line
    };
    let identity = identity.truncate(canvas.width.saturating_sub(line.width() + 2));
    canvas.draw_line(line.append_right_aligned(identity, canvas.width - 1));
    draw_outage_banner(canvas);
}

/// Draws a banner while an outage or a configuration error blocks answers.
fn draw_outage_banner(canvas: &mut Canvas) {
    let state = canvas.state;
    let config_error =
        state.queue_summary.as_ref().and_then(|summary| summary.config_error.clone());
    let (badge, explanation, cause) = match (&state.outage, config_error) {
        (Some(outage), _) if outage.cause == Error::UnknownCaller => (
            " No access ",
            "No answer is taken until your access is restored.",
            outage.describe_cause(),
        ),
        (Some(outage), _) => (
            " Disconnected ",
            "Trying again. No answer is taken until it is back.",
            outage.describe_cause(),
        ),
        (None, Some(config_error)) => {
            (" Stopped ", "Nothing is allowed until the configuration loads.", config_error)
        }
        (None, None) => return,
    };
    let cause = untrusted_line(&cause, 400, Tone::Plain).wrap(canvas.inner_width(), 2);
    canvas.draw_line(add_margin(
        trusted_line(badge, Tone::ErrorBadge)
            .append_spaces(1)
            .append_trusted(explanation, Tone::Strong),
    ));
    canvas.draw_lines(cause.into_iter().map(add_margin));
}

/// Draws the notice and the active prompt on the last free rows.
pub(super) fn draw_status_rows(canvas: &mut Canvas) {
    let state = canvas.state;
    let mut lines: Vec<Line> = Vec::new();
    if let Some(notice) = &state.notice {
        let (mark, tone) =
            if notice.is_error { ("✗ ", Tone::Error) } else { ("› ", Tone::Accent) };
        let text =
            untrusted_line(&notice.text, 1000, Tone::Strong).wrap(canvas.inner_width() - 2, 3);
        lines.extend(add_hanging_label(trusted_line(mark, tone), text));
    }
    match &state.modal {
        Some(Modal::Code(input)) => lines.push(super::prompt::render_prompt(state, input)),
        Some(Modal::Filter(field)) => {
            let field = form::render_single_line(field, canvas.inner_width() - 8, true);
            lines.push(trusted_line("Filter: ", Tone::Accent).append(field));
        }
        Some(Modal::Search { field, .. }) => {
            let field = form::render_single_line(field, canvas.inner_width() - 8, true);
            lines.push(trusted_line("Search: ", Tone::Accent).append(field));
        }
        _ => {}
    }
    canvas.draw_at_bottom(lines.into_iter().map(add_margin).collect());
    if let Some(Modal::Decline { targets, reason }) = &state.modal {
        draw_decline_prompt(canvas, targets, reason);
    }
}

fn draw_decline_prompt(canvas: &mut Canvas, targets: &BTreeMap<RequestId, String>, reason: &Field) {
    let title = match targets.len() {
        1 => trusted_line("Decline", Tone::Error),
        count => trusted_line(format!("Decline {count} requests"), Tone::Error),
    };
    let resources = targets.values().take(12).map(|id| untrusted_line(id, 66, Tone::Strong));
    let title = resources.fold(title, Line::append_with_dot);
    let label = trusted_line("Reason, for the caller: ", Tone::Plain);
    let field = form::render_single_line(reason, canvas.inner_width() - label.width(), true);
    let row = label.append(field);
    canvas.draw_at_bottom(canvas.frame(Tone::Error).render_box(title, Line::default(), vec![row]));
}
