//! Renders the rows of a document: headings, text, diffs and folds.
//!
//! Content cannot imitate any of these. A text row ends with a marker and no other row does. In a
//! document with a diff, every text row starts after a gutter, or has no gutter beside it at all.

use super::canvas::add_margin;
use super::frame::Frame;
use super::line::{Line, trusted_line, untrusted_line};
use super::theme::Tone;
use crate::console::diff::Pair;
use crate::console::document::{
    Document, EncodedSummary, FoldSize, GUTTER_PADDING, Heading, HeadingKind, MAX_LABEL_WIDTH, Row,
    Sign, TextRow, format_count, format_indent, group_digits, measure_half_width,
};
use crate::console::keys::Action;
use crate::console::open_request::OpenRequest;
use crate::console::state::State;
use crate::text::{Emphasis, Role, View};

/// The maximum number of rows of a diff on the outcome screen.
const MAX_OUTCOME_DIFF_ROWS: usize = 200;

/// Renders row `index` of `document`, in the width that it was laid out for.
pub(super) fn render_row(state: &State, document: &Document, index: usize) -> Line {
    let renderer = RowRenderer { state, document, width: document.options().width };
    match document.row(index) {
        None => Line::default(),
        Some(Row::Heading(heading, emphasis)) => {
            add_margin(renderer.render_heading(heading, emphasis))
        }
        Some(Row::Fold { size, warning_count }) => renderer.render_fold(size, warning_count),
        Some(Row::Label(sign, line_number)) => add_margin(render_label(sign, line_number)),
        Some(Row::Text(row)) => renderer.render_text(Some(&row)),
        Some(Row::SideBySide(Pair { old, new })) => renderer
            .render_text(old.as_ref())
            .pad_to_width(measure_half_width(renderer.width))
            .append(renderer.render_text(new.as_ref())),
    }
}

/// Renders the search's result and, if the row at `first_row` has no gutter, its sign.
pub(super) fn render_status(document: &Document, first_row: usize) -> Line {
    let sign = document
        .find_full_width_sign(first_row)
        .filter(|sign| matches!(sign, Sign::Removed | Sign::Added));
    let sign = sign.map_or_default(|sign| {
        trusted_line("top row ", Tone::Dim).append(render_label(sign, None))
    });
    sign.append_with_dot(document.search.as_ref().map_or_default(
        |search| match search.match_count() {
            0 => trusted_line("no match", Tone::Caution),
            count => {
                let suffix = if search.is_truncated { "+" } else { "" };
                trusted_line(format!("match {} of {count}{suffix}", search.index + 1), Tone::Accent)
            }
        },
    ))
}

/// Renders how the resource's text has changed, as rows of the outcome screen's `frame`.
pub(super) fn render_resource_changes(
    state: &State,
    request: &OpenRequest,
    frame: Frame,
) -> Vec<Line> {
    let Some(document) = &request.resource_changes else { return Vec::new() };
    let rows = (0..document.row_count().min(MAX_OUTCOME_DIFF_ROWS))
        .map(|index| render_row(state, document, index));
    let remainder = (document.row_count() > MAX_OUTCOME_DIFF_ROWS).then(|| {
        let key = state.settings.keys.label(Action::Timeline);
        add_margin(trusted_line(format!("{key} shows the rest."), Tone::Caution))
    });
    let add_borders = |row: Line| match document.has_right_to_left {
        true => row.pad_to_width(frame.width),
        false => frame.render_row(row),
    };
    rows.chain(remainder).map(add_borders).collect()
}

struct RowRenderer<'a> {
    state: &'a State,
    document: &'a Document,
    width: usize,
}

impl RowRenderer<'_> {
    fn is_exact(&self) -> bool {
        self.document.options().view == View::Exact
    }

    /// Returns `symbol`, or `ascii` in the exact view.
    fn select_symbol(&self, symbol: &'static str, ascii: &'static str) -> &'static str {
        if self.is_exact() { ascii } else { symbol }
    }

    /// Truncates UI text to `max_width` cells. The exact view has no ellipsis, which is not ASCII.
    fn truncate(&self, mut line: Line, max_width: usize) -> Line {
        if self.is_exact() && line.width() > max_width {
            line.glyphs.truncate(max_width.saturating_sub(3));
            line = line.append_repeated('.', max_width.min(3), Tone::Marker);
        }
        line.truncate(max_width)
    }

    /// Renders a heading. Its name and its exact value always fit; the formatted amount and the
    /// label get the remaining width, in that order.
    fn render_heading(&self, heading: &Heading, emphasis: Emphasis) -> Line {
        let width = self.width.saturating_sub(2);
        let indent = trusted_line(format_indent(heading.depth), Tone::Dim);
        let name_tone = match &heading.kind {
            HeadingKind::Field => Tone::Token,
            HeadingKind::Section => Tone::Caution,
            HeadingKind::Notice => {
                return self
                    .truncate(indent.append_trusted(&heading.description, Tone::Caution), width);
            }
            HeadingKind::Encoded(summary) => {
                return self.truncate(indent.append(self.render_encoded(summary)), width);
            }
        };
        let highlight = |tone| find_match_tone(emphasis).unwrap_or(tone);
        let name = trusted_line(&heading.name, highlight(name_tone));
        let mut value = trusted_line(&heading.inline_value, highlight(Tone::Strong));
        if let Some(Pair { old, new }) = heading.changed_line_counts {
            for (count, sign, tone) in [(new, '+', Tone::Success), (old, '-', Tone::Error)] {
                value = value.append_trusted(
                    if count > 0 { format!("{sign}{count} ") } else { String::new() },
                    tone,
                );
            }
        }
        value = value.append_trusted(&heading.description, Tone::Dim);
        let measure_spare =
            |value: &Line| width.saturating_sub(indent.width() + name.width() + 1 + value.width());
        let amount = heading.amount.as_ref().map(|amount| {
            trusted_line(" = ", Tone::Dim).append_trusted(amount, highlight(Tone::Strong))
        });
        if let Some(amount) = amount.filter(|amount| amount.width() <= measure_spare(&value)) {
            value = value.append(amount);
        }
        let label_width = measure_spare(&value).saturating_sub(" ()".len()).min(MAX_LABEL_WIDTH);
        let label = heading
            .label
            .as_ref()
            .filter(|label| label_width > 3 && (label.is_ascii() || !self.is_exact()));
        let name = match label {
            Some(label) => self
                .truncate(
                    untrusted_line(label, 2 * MAX_LABEL_WIDTH, highlight(Tone::Token)),
                    label_width,
                )
                .append_trusted(format!(" ({})", heading.name), Tone::Dim),
            None => name,
        };
        let value_column = (self.document.label_width + 2).min(width.saturating_sub(value.width()));
        self.truncate(
            indent.append(name).append_spaces(1).pad_to_width(value_column).append(value),
            width,
        )
    }

    fn render_encoded(&self, summary: &EncodedSummary) -> Line {
        let size = group_digits(&summary.byte_count.to_string());
        trusted_line(format!("{size} bytes of {}", summary.media_type), Tone::Strong)
            .append_trusted(", SHA-256 ", Tone::Dim)
            .append_trusted(&summary.digest, Tone::Plain)
    }

    fn render_fold(&self, size: FoldSize, warning_count: usize) -> Line {
        let description = match size {
            FoldSize::Lines(count) => format_count(count, "unchanged line"),
            FoldSize::Characters(count) => format_count(count, "unchanged character"),
            FoldSize::EncodedCharacters(count) => format_count(count, "encoded character"),
        };
        let rule = if self.is_exact() || self.state.settings.ascii { '.' } else { '┈' };
        let line = Line::blank(1)
            .append_repeated(rule, self.document.gutter_width().max(GUTTER_PADDING) - 2, Tone::Dim)
            .append_trusted(format!(" {description} "), Tone::Dim);
        let line = match warning_count {
            0 => line,
            count => line
                .append_trusted(format!(" {} ", format_count(count, "warning")), Tone::Warning)
                .append_spaces(1),
        };
        let rule_width = self.width.saturating_sub(line.width() + 1);
        line.append_repeated(rule, rule_width, Tone::Dim)
    }

    /// Renders a gutter and its text. `row` is `None` for the empty side of a side-by-side row.
    fn render_text(&self, row: Option<&TextRow>) -> Line {
        let sign = row.map_or(Sign::None, |row| row.sign);
        let (symbol, sign_tone, text_tone) = describe_sign(sign);
        let mut line = self.document.gutter_width().checked_sub(GUTTER_PADDING).map_or_default(
            |number_width| {
                let number =
                    row.and_then(|row| row.line_number).map_or_default(|number| number.to_string());
                let number_tone =
                    if matches!(sign, Sign::Removed | Sign::Added) { text_tone } else { Tone::Dim };
                trusted_line(format!(" {number:>number_width$} "), number_tone)
                    .append_trusted(symbol, sign_tone)
                    .append_trusted(self.select_symbol(" │ ", " | "), Tone::Dim)
            },
        );
        let Some(row) = row else { return line };
        for (segment, emphasis) in row.text.segments.iter().zip(&row.emphases) {
            let start = line.glyphs.len();
            line = line.append_pieces(std::slice::from_ref(segment), text_tone);
            let tone = match (segment.role, emphasis, sign) {
                // Markers are frequent in code, so they are dimmed in changed rows.
                (Role::Marker, Emphasis::None, _) if sign != Sign::None => Some(Tone::Dim),
                // A warning is never restyled.
                (Role::Warning, ..) | (_, Emphasis::None, _) => None,
                (_, Emphasis::Match | Emphasis::CurrentMatch, _) => find_match_tone(*emphasis),
                (Role::Confusable, ..) => Some(Tone::ChangedConfusable),
                (.., Sign::Removed) => Some(Tone::RemovedWord),
                _ => Some(Tone::AddedWord),
            };
            line.glyphs
                .iter_mut()
                .skip(start)
                .for_each(|glyph| glyph.tone = tone.unwrap_or(glyph.tone));
        }
        if row.text.right_to_left && self.document.gutter_width() == 0 {
            line.align_right(self.width)
        } else {
            line
        }
    }
}

/// Returns the symbol of `sign`, its tone, and the tone of its row's text.
fn describe_sign(sign: Sign) -> (&'static str, Tone, Tone) {
    match sign {
        Sign::None | Sign::Unchanged => (" ", Tone::Plain, Tone::Plain),
        Sign::Removed => ("-", Tone::Error, Tone::RemovedLine),
        Sign::Added => ("+", Tone::Success, Tone::AddedLine),
        Sign::FileHeader => ("#", Tone::Dim, Tone::Strong),
        Sign::HunkHeader => ("@", Tone::Dim, Tone::Focus),
    }
}

/// Renders the row that replaces the gutter of the full-width rows below it.
fn render_label(sign: Sign, line_number: Option<usize>) -> Line {
    let (symbol, tone, _) = describe_sign(sign);
    let name = match sign {
        Sign::None => "other text",
        Sign::Unchanged => "unchanged",
        Sign::Removed => "removed",
        Sign::Added => "added",
        Sign::FileHeader => "file",
        Sign::HunkHeader => "hunk",
    };
    trusted_line(format!("{symbol} {name}"), if tone == Tone::Plain { Tone::Dim } else { tone })
        .append_trusted(
            line_number.map_or_default(|number| format!(", from line {number}")),
            Tone::Dim,
        )
}

fn find_match_tone(emphasis: Emphasis) -> Option<Tone> {
    match emphasis {
        Emphasis::Match => Some(Tone::Match),
        Emphasis::CurrentMatch => Some(Tone::CurrentMatch),
        Emphasis::None | Emphasis::Changed | Emphasis::ChangedWhitespace => None,
    }
}
