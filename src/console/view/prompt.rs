//! The row of the acknowledgment prompt.

use super::line::{Line, trusted_line};
use super::theme::Tone;
use crate::console::state::{CodeInput, State};

pub(super) fn render_prompt(state: &State, input: &CodeInput) -> Line {
    let Some(code) = state.code() else {
        return trusted_line(" Press Enter to acknowledge ", Tone::AccentBadge);
    };
    let typed: String = input.digits.iter().map(|digit| digit.ascii).collect();
    trusted_line(format!(" Type {} to acknowledge ", crate::text::show(code)), Tone::AccentBadge)
        .append_trusted(format!("  {typed}"), Tone::Strong)
        .append_trusted("_".repeat(code.len().saturating_sub(typed.len())), Tone::Accent)
        .append_trusted("  then Enter", Tone::Dim)
}
