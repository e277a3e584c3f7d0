//! The rows that show who has approved a request, and who is still needed.

use super::line::{Line, pack_items, trusted_line, untrusted_line};
use super::summary::Section;
use super::theme::Tone;
use crate::gateway::Detail;
use crate::kernel::{Approver, NeededApprovals};

/// Renders the sections `Approved` and `Needed`, with `width` cells for their text. Both are empty
/// for a request that needs one approval from any reviewer, and has none.
pub(super) fn render_sections(detail: &Detail, width: usize) -> [Section; 2] {
    let approvers = pack_items(detail.approvers.iter().map(render_approver), width);
    let is_single_approval = detail.approvers.is_empty()
        && detail.needed.iter().all(|needed| needed.count == 1 && needed.roles.is_empty());
    let needed = match detail.needed.is_empty() || is_single_approval {
        true => Vec::new(),
        false => {
            let text = NeededApprovals::describe_alternatives(&detail.needed);
            untrusted_line(&text, 600, Tone::Strong).wrap(width, 4)
        }
    };
    [
        Section::new("Approved", Tone::Dim, approvers, 2),
        Section::new("Needed", Tone::Dim, needed, 2),
    ]
}

fn render_approver(Approver { person, roles }: &Approver) -> Line {
    let line = untrusted_line(person, 40, Tone::Plain);
    if roles.is_empty() {
        return line;
    }
    line.append(trusted_line(" (", Tone::Dim))
        .append_untrusted(&roles.join(", "), 40, Tone::Dim)
        .append_trusted(")", Tone::Dim)
}
