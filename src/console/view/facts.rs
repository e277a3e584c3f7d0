//! Renders the host's facts and the model's claims. A claim always looks different from a fact: it
//! is in italics, and behind a dashed bar, and labelled "not trusted".

use super::line::{Line, pack_items, truncate_rows, trusted_line, untrusted_line};
use super::summary::{
    LABEL_WIDTH, MAX_OPTIONAL_ROWS, MAX_TEXT_CELLS, MAX_VALUE_WIDTH, Section, add_label,
    render_value, render_version,
};
use super::theme::Tone;
use crate::gateway::{Detail, Facts, Hint};

/// The maximum number of hints shown in addition to those that contradict a fact.
const MAX_OTHER_HINTS: usize = 64;
/// The maximum number of rows of the rationale in a review.
const MAX_RATIONALE_ROWS: usize = 3;
/// In the table, the maximum number of facts and of non-contradicting hints.
const MAX_TABLE_ROWS: usize = 8;
const CONTRADICTION_MARK: &str = " ✗ differs";

/// Renders the version and then each fact, with values truncated to `max_width`.
pub(super) fn render_fact_items(facts: &Facts, max_width: usize) -> impl Iterator<Item = Line> {
    let values = facts
        .values
        .iter()
        .map(move |(name, value)| render_fact(name, value.as_deref(), 0, max_width));
    Some(render_version(&facts.version, max_width, Tone::Strong))
        .filter(|line| !line.is_empty())
        .into_iter()
        .chain(values)
}

fn render_fact(name: &str, value: Option<&str>, name_width: usize, max_width: usize) -> Line {
    untrusted_line(name, MAX_VALUE_WIDTH, Tone::Plain)
        .append_spaces(1)
        .pad_to_width(name_width)
        .append(render_value(value, max_width, Tone::Strong))
}

fn render_hint(hint: &Hint, name_width: usize, max_width: usize) -> Line {
    let name = untrusted_line(&hint.name, max_width, Tone::Model)
        .append_spaces(1)
        .pad_to_width(name_width);
    let line = name.append_untrusted(&hint.claimed, max_width, Tone::Model);
    if contradicts_fact(hint) { line.append_trusted(CONTRADICTION_MARK, Tone::Error) } else { line }
}

fn contradicts_fact(hint: &Hint) -> bool {
    hint.agrees == Some(false)
}

fn render_confidence(detail: &Detail, name_width: usize) -> Option<Line> {
    let name = trusted_line("confidence ", Tone::Model).pad_to_width(name_width);
    Some(name.append_trusted(format!("{:?}", detail.claims.confidence?), Tone::Model))
}

fn render_same_resource_count(detail: &Detail) -> Option<Line> {
    let count = detail.same_resource_count;
    (count > 0 && detail.row.status.is_open())
        .then(|| trusted_line(format!("{count} more waiting here"), Tone::Caution))
}

fn has_claims(Detail { hints, claims, .. }: &Detail) -> bool {
    !hints.is_empty() || claims.confidence.is_some() || claims.rationale.is_some()
}

pub(super) fn render_host_facts(detail: &Detail, width: usize, rows: usize) -> Vec<Line> {
    let items = detail
        .facts
        .iter()
        .flat_map(|facts| render_fact_items(facts, MAX_VALUE_WIDTH))
        .chain(render_same_resource_count(detail));
    add_label(
        "Host facts",
        Tone::Success,
        truncate_rows(pack_items(items, width - LABEL_WIDTH), rows, width - LABEL_WIDTH),
    )
}

/// Renders the facts and then the claims. Every hint that contradicts a fact is in the rows that are
/// always shown.
pub(super) fn render_sections(detail: &Detail, width: usize) -> Vec<Section> {
    let facts = render_host_facts(detail, width, 2 + MAX_OPTIONAL_ROWS);
    let width = width - LABEL_WIDTH - 2;
    // Reserve two cells for the truncation marker, so that it never hides a contradicting hint.
    let pack_claims =
        |count| pack_items(render_claim_items(detail, MAX_VALUE_WIDTH).take(count), width - 2);
    let min_rows = pack_claims(1 + count_contradictions(detail)).len();
    let mut rows = truncate_rows(pack_claims(usize::MAX), min_rows + 1, width);
    rows.extend(render_rationale(detail, width, MAX_RATIONALE_ROWS));
    vec![
        Section::from_rows(facts).with_min_rows(2),
        Section::from_rows(quote_claims(detail, rows)).with_min_rows(min_rows),
    ]
}

fn count_contradictions(detail: &Detail) -> usize {
    detail.hints.iter().filter(|hint| contradicts_fact(hint)).count()
}

/// Renders all of the model's claims, for a scrolling page.
pub(super) fn render_all_model_claims(detail: &Detail, width: usize) -> Vec<Line> {
    let width = width - LABEL_WIDTH - 2;
    let name = detail.claims.model_id.iter().map(|id| {
        trusted_line("model ", Tone::Model).append_untrusted(id, MAX_TEXT_CELLS, Tone::Model)
    });
    let mut rows = pack_items(render_claim_items(detail, MAX_TEXT_CELLS).chain(name), width);
    rows.extend(render_rationale(detail, width, MAX_TEXT_CELLS));
    quote_claims(detail, rows)
}

/// Renders the "not trusted" label, the contradicting hints, the other hints and the confidence.
fn render_claim_items(detail: &Detail, max_width: usize) -> impl Iterator<Item = Line> {
    let hints =
        select_hints(detail, MAX_OTHER_HINTS).map(move |hint| render_hint(hint, 0, max_width));
    [trusted_line("not trusted", Tone::Dim)]
        .into_iter()
        .chain(hints)
        .chain(render_confidence(detail, 0))
}

fn select_hints(detail: &Detail, max_other_count: usize) -> impl Iterator<Item = &Hint> {
    let filter_hints =
        |differing| detail.hints.iter().filter(move |hint| contradicts_fact(hint) == differing);
    filter_hints(true).chain(filter_hints(false).take(max_other_count))
}

fn render_rationale(detail: &Detail, width: usize, rows: usize) -> Vec<Line> {
    let text = detail.claims.rationale.as_ref().filter(|_| rows > 0);
    text.map_or(Vec::new(), |text| {
        untrusted_line(text, MAX_TEXT_CELLS.min(width * rows), Tone::Model).wrap(width, rows)
    })
}

fn quote_claims(detail: &Detail, rows: Vec<Line>) -> Vec<Line> {
    let rows = rows.into_iter().filter(|_| has_claims(detail));
    add_label(
        "Model says",
        Tone::Model,
        rows.map(|row| trusted_line("┆ ", Tone::ModelBorder).append(row)).collect(),
    )
}

/// Renders one fact for each row, and the claims in a second column. If the facts or the
/// contradicting hints are too many for that, it returns the result of [`render_sections`].
pub(super) fn render_table(detail: &Detail, width: usize) -> Vec<Section> {
    let values = detail.facts.as_ref().map_or(&[][..], |facts| &facts.values);
    if !(1..=MAX_TABLE_ROWS).contains(&values.len()) || detail.hints.len() > MAX_TABLE_ROWS {
        return render_sections(detail, width);
    }
    let left_width = if has_claims(detail) { width * 4 / 9 } else { width };
    let value_width = left_width - LABEL_WIDTH - 2;
    let name_width = measure_name_column(values.iter().map(|(name, _)| &**name));
    let version = detail
        .facts
        .as_ref()
        .map_or_default(|facts| render_version(&facts.version, MAX_VALUE_WIDTH, Tone::Strong));
    let fact_rows = values
        .iter()
        .map(|(name, value)| render_fact(name, value.as_deref(), name_width, value_width));
    let fact_rows = Some(version)
        .filter(|version| !version.is_empty())
        .into_iter()
        .chain(fact_rows)
        .chain(render_same_resource_count(detail))
        .map(|row| row.truncate(value_width));
    let mut rows = add_label("Host facts", Tone::Success, fact_rows.collect());

    let hints = || select_hints(detail, MAX_TABLE_ROWS);
    let name_width = measure_name_column(hints().map(|hint| &*hint.name).chain(["confidence"]));
    let claim_width = width.saturating_sub(left_width + LABEL_WIDTH + 2);
    // Truncate the name and the value, and never the mark of a contradiction.
    let max_hint_width = claim_width.saturating_sub(CONTRADICTION_MARK.chars().count() + 2) / 2;
    let name_width = name_width.min(max_hint_width + 2);
    let mut claim_rows = vec![trusted_line("not trusted", Tone::Dim)];
    claim_rows.extend(hints().map(|hint| render_hint(hint, name_width, max_hint_width)));
    claim_rows.extend(render_confidence(detail, name_width));
    if has_claims(detail) {
        claim_rows.extend(render_rationale(detail, claim_width, MAX_RATIONALE_ROWS));
    }
    let claim_rows = quote_claims(detail, claim_rows);
    rows.resize(rows.len().max(claim_rows.len()), Line::default());
    for (row, claim) in rows.iter_mut().zip(claim_rows) {
        *row = std::mem::take(row).pad_to_width(left_width).append(claim);
    }
    vec![Section::from_rows(rows)]
}

/// Returns the width of a column that fits `names`, including its padding.
fn measure_name_column<'a>(names: impl Iterator<Item = &'a str>) -> usize {
    names.map(|name| untrusted_line(name, 22, Tone::Plain).width()).max().unwrap_or(0) + 2
}
