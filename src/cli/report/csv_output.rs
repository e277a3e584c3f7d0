//! Writes a report or its summary as RFC 4180 CSV.

use std::fmt::{Display, Write as _};
use std::io::{self, Stdout, Write};

use serde_json::{Value, json};

use super::RowSink;
use super::cell::escape_cell;
use crate::gateway::report::Summary;
use crate::gateway::{PersonActionKind, ReportRow};
use crate::kernel::json::to_plain_text;

/// Without a byte-order mark, Excel reads the file in the system's legacy encoding.
const BYTE_ORDER_MARK: &str = "\u{FEFF}";
const INCOMPLETE_MARKER: &str = "ERROR: this report is incomplete";

/// A column's name, and the function that appends its cell for a row.
type Column = (&'static str, fn(&ReportRow, &mut String));

const COLUMNS: [Column; 28] = [
    ("requestId", |row, cell| push_trusted(cell, Some(row.request_id))),
    ("tenant", |row, cell| push_text(cell, row.tenant.as_deref())),
    ("createdAt", |row, cell| push_trusted(cell, Some(row.created_at))),
    ("endedAt", |row, cell| push_trusted(cell, row.ended_at)),
    ("proposedBy", |row, cell| push_text(cell, Some(&row.proposed_by))),
    ("actsFor", |row, cell| push_text(cell, Some(&row.acts_for))),
    ("channel", |row, cell| push_trusted(cell, json!(row.channel).as_str())),
    ("tool", |row, cell| push_text(cell, row.tool.as_deref())),
    ("status", |row, cell| cell.push_str(row.status.name())),
    ("reasonCode", |row, cell| push_text(cell, Some(&row.reason_code))),
    ("rule", |row, cell| push_text(cell, row.rule.as_deref())),
    ("waitSeconds", |row, cell| push_trusted(cell, row.wait_seconds)),
    ("reviewSeconds", |row, cell| {
        let answers = row.actions.iter().filter(|action| action.is_confirmation());
        push_trusted(cell, answers.filter_map(|answer| answer.review_seconds).reduce(f64::min));
    }),
    ("answeredBy", |row, cell| push_list(cell, row.answered_by.iter())),
    ("acknowledgedBy", |row, cell| {
        push_list(cell, iter_people(row, PersonActionKind::Acknowledged))
    }),
    ("approvedBy", |row, cell| push_list(cell, iter_people(row, PersonActionKind::Approved))),
    ("declinedBy", |row, cell| push_list(cell, iter_people(row, PersonActionKind::Declined))),
    ("editedBy", |row, cell| {
        push_list(cell, row.edited_by.iter().chain(iter_people(row, PersonActionKind::Edited)))
    }),
    ("withdrawnBy", |row, cell| push_list(cell, iter_people(row, PersonActionKind::Withdrew))),
    ("settledBy", |row, cell| push_list(cell, iter_people(row, PersonActionKind::Settled))),
    ("replaces", |row, cell| push_trusted(cell, row.replaces)),
    ("replacedBy", |row, cell| push_trusted(cell, row.replaced_by)),
    ("warnings", |row, cell| push_trusted(cell, Some(row.warnings))),
    ("erased", |row, cell| cell.push_str(if row.erased { "yes" } else { "no" })),
    ("resource", |row, cell| push_text(cell, row.resource.as_deref())),
    ("arguments", |row, cell| push_text(cell, row.arguments.as_ref().map(|json| json.get()))),
    ("digest", |row, cell| push_trusted(cell, row.digest)),
    ("declineReason", |row, cell| push_text(cell, row.decline_reason.as_deref())),
];

/// Appends a value that the host has generated.
fn push_trusted(cell: &mut String, value: Option<impl Display>) {
    // Writing to a `String` cannot fail.
    _ = value.map(|value| write!(cell, "{value}"));
}

fn push_text(cell: &mut String, value: Option<&str>) {
    cell.extend(value.filter(|value| !value.is_empty()).map(escape_cell));
}

fn push_list<'a>(cell: &mut String, people: impl Iterator<Item = &'a String>) {
    let mut people: Vec<&str> = people.map(String::as_str).collect();
    people.dedup();
    push_text(cell, Some(&people.join(", ")));
}

/// Iterates over the people with an action of this `kind` that has not gone stale.
fn iter_people(row: &ReportRow, kind: PersonActionKind) -> impl Iterator<Item = &String> {
    let actions = row.actions.iter().filter(move |action| action.action == kind && !action.stale);
    actions.map(|action| &action.by)
}

pub(super) struct CsvWriter {
    writer: csv::Writer<Stdout>,
    cell: String,
}

impl CsvWriter {
    /// Writes the header of a report.
    pub fn start() -> io::Result<Self> {
        Self::with_header(&COLUMNS.map(|(name, _)| name))
    }

    fn with_header(names: &[&str]) -> io::Result<Self> {
        io::stdout().write_all(BYTE_ORDER_MARK.as_bytes())?;
        let mut writer = csv::WriterBuilder::new()
            .terminator(csv::Terminator::CRLF)
            .flexible(true)
            .buffer_capacity(1 << 16)
            .from_writer(io::stdout());
        writer.write_record(names).map_err(to_io_error)?;
        Ok(Self { writer, cell: String::new() })
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is recognized.
fn to_io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

impl RowSink for CsvWriter {
    fn write_row(&mut self, row: &ReportRow) -> io::Result<()> {
        for (_, push_cell) in COLUMNS {
            self.cell.clear();
            push_cell(row, &mut self.cell);
            self.writer.write_field(&self.cell).map_err(to_io_error)?;
        }
        self.writer.write_record(None::<&str>).map_err(to_io_error)
    }

    fn finish(&mut self, is_complete: bool) -> io::Result<()> {
        if !is_complete {
            self.writer.write_record([INCOMPLETE_MARKER]).map_err(to_io_error)?;
        }
        self.writer.flush()
    }
}

/// Prints one line for each figure in the JSON form of `summary`.
pub(super) fn print_summary(summary: &Summary) -> io::Result<()> {
    let mut output = CsvWriter::with_header(&["section", "name", "figure", "value"])?;
    for (section, value) in json!(summary).as_object().into_iter().flatten() {
        write_figures(&mut output.writer, [section, "", ""], value).map_err(to_io_error)?;
    }
    output.finish(true)
}

/// Writes each scalar in `value`. An object's `name` or `requestId` labels its other fields.
fn write_figures(
    writer: &mut csv::Writer<Stdout>,
    [section, name, figure]: [&str; 3],
    value: &Value,
) -> csv::Result<()> {
    match value {
        Value::Null => Ok(()),
        Value::Array(items) => {
            items.iter().try_for_each(|item| write_figures(writer, [section, name, figure], item))
        }
        Value::Object(fields) => {
            let is_label = |key: &str| matches!(key, "name" | "requestId");
            let label = fields.iter().find(|(key, _)| is_label(key));
            let name = label.map_or_default(|(_, name)| escape_cell(&to_plain_text(name)));
            (fields.iter().filter(|(key, _)| !is_label(key)))
                .try_for_each(|(key, field)| write_figures(writer, [section, &name, key], field))
        }
        Value::String(text) => writer.write_record([section, name, figure, &escape_cell(text)]),
        number => writer.write_record([section, name, figure, &number.to_string()]),
    }
}
