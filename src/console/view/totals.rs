//! Renders the running totals that a decision used.

use super::line::{Line, untrusted_line};
use super::summary::{LABEL_WIDTH, MAX_VALUE_WIDTH, add_label};
use super::theme::Tone;
use crate::console::document::{format_amount, format_count, group_digits};
use crate::gateway::{Detail, Total};
use crate::kernel::TotalScope;

/// Fits the largest decimal with its separators and a currency.
const MAX_AMOUNT_WIDTH: usize = 48;

/// Renders each total in one or two labelled rows of `width` cells.
pub(super) fn render_totals(detail: &Detail, width: usize) -> Vec<Line> {
    let render_total = |total: &Total| {
        let is_for_team = detail.row.actor.person.starts_with("team:");
        let scope = match total.per {
            TotalScope::Person if is_for_team => "team",
            scope => scope.name(),
        };
        let window = format_window(total.window_seconds);
        untrusted_line(&total.name, MAX_VALUE_WIDTH, Tone::Plain)
            .append_spaces(1)
            .append_untrusted(&format_value(total, detail), MAX_AMOUNT_WIDTH, Tone::Strong)
            .append_trusted(format!(" with this request, per {scope} in {window}"), Tone::Plain)
            .wrap(width - LABEL_WIDTH, 2)
    };
    add_label("Total", Tone::Success, detail.totals.iter().flat_map(render_total).collect())
}

/// Formats the value as an amount if `[review]` gives its argument a fixed currency.
fn format_value(total: &Total, detail: &Detail) -> String {
    let mut fields = detail.operation.iter().flat_map(|operation| &operation.review.fields);
    let amount = fields.find(|field| field.argument == total.argument).and_then(|field| {
        format_amount(&total.value.as_str().into(), field.currency.as_ref()?, field.minor_units)
    });
    amount.unwrap_or_else(|| match total.value.split_once('.') {
        Some((whole, fraction)) => format!("{}.{fraction}", group_digits(whole)),
        None => group_digits(&total.value),
    })
}

/// Formats `seconds` exactly, in the largest unit of which it is a multiple.
fn format_window(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let is_exact = |(length, _): &(u32, &str)| seconds > *length && seconds.is_multiple_of(*length);
    let (length, unit) = units.into_iter().find(is_exact).unwrap_or((1, "second"));
    format_count((seconds / length) as usize, unit)
}
