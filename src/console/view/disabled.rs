//! The banner for operations whose files do not load.

use super::canvas::{Canvas, add_margin};
use super::line::{Line, trusted_line, untrusted_line};
use super::theme::Tone;

/// Draws one row that names the disabled operations. While a request is open, it is drawn only if
/// that request's operation may be one of them. The cause is only for the administrator.
pub(super) fn draw_banner(canvas: &mut Canvas) {
    let state = canvas.state;
    let Some(summary) = &state.queue_summary else { return };
    let is_affected = state.detail().is_some_and(|detail| detail.operation.is_none());
    if summary.disabled_tools.is_empty() || (state.open_request.is_some() && !is_affected) {
        return;
    }
    let badge = trusted_line(" Disabled ", Tone::Warning).append_spaces(1);
    let advice = trusted_line(" cannot run. Tell your administrator.", Tone::Plain);
    let names_width = canvas.inner_width().saturating_sub(badge.width() + advice.width());
    let names = summary.disabled_tools.iter().map(|tool| match tool {
        Some(tool) => untrusted_line(tool, names_width, Tone::Strong),
        None => trusted_line("an operation", Tone::Strong),
    });
    let mut names = names.take(names_width).fold(Line::default(), Line::append_with_dot);
    if let count @ 2.. = summary.disabled_tools.len()
        && names.width() > names_width
    {
        names = trusted_line(format!("{count} operations"), Tone::Strong);
    }
    canvas.draw_line(add_margin(badge.append(names).append(advice)));
}
