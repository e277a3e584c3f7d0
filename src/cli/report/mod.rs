//! `report`.

mod cell;
mod csv_output;

use std::io;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use self::csv_output::CsvWriter;
use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options, SessionUse};
use crate::gateway::report::{self, SummaryBuilder};
use crate::gateway::{Client, ReportPage, ReportQuery, ReportRow};
use crate::kernel::{Channel, Timestamp};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The first day, as YYYY-MM-DD; or an RFC 3339 time
    #[arg(long, value_name = "DATE", value_parser = parse_bound)]
    since: Option<Bound>,
    /// The last day, which is included; or an RFC 3339 time, which is not
    #[arg(long, value_name = "DATE", value_parser = parse_bound)]
    until: Option<Bound>,
    /// The IANA time zone of those days, and of the days in a summary
    #[arg(long, value_name = "NAME", default_value = "UTC", value_parser = TimeZone::get)]
    time_zone: TimeZone,
    /// CSV is safe to open in a spreadsheet, and JSON is exact [default: csv, or json with --summary]
    #[arg(long)]
    format: Option<Format>,
    /// Print volume, waiting times, decline rates, the rules that ask most, and fast answers
    #[arg(long)]
    summary: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
}

#[derive(Clone, Copy)]
enum Bound {
    Day(Date),
    Time(Timestamp),
}

fn parse_bound(text: &str) -> Result<Bound, &'static str> {
    // `Date` also parses a date with a time, and would drop the time.
    let day = text.parse().ok().filter(|day: &Date| day.to_string() == text);
    day.map(Bound::Day)
        .or_else(|| text.parse().ok().map(Bound::Time))
        .ok_or("expected a date such as 2026-03-31, or a time such as 2026-03-31T09:00:00Z")
}

impl Bound {
    /// Returns the time itself, or the start of the day that is `day_offset` days after the day.
    fn resolve(self, day_offset: i64, time_zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Time(time) => Some(time),
            Self::Day(day) => report::find_day_start(day, day_offset, time_zone),
        }
    }
}

impl Arguments {
    fn build_query(&self) -> Result<ReportQuery, Failure> {
        // A day whose bound is outside the calendar's range does not limit the period.
        let since = self.since.and_then(|bound| bound.resolve(0, &self.time_zone));
        let until = self.until.and_then(|bound| bound.resolve(1, &self.time_zone));
        if since.zip(until).is_some_and(|(since, until)| since >= until) {
            let message =
                "--since is not before --until, so nothing was read. Swap or correct them.";
            return Err(Failure::cannot_run(message));
        }
        Ok(ReportQuery { since, until, after: None, includes_content: !self.summary })
    }
}

/// Consumes the rows of a report.
trait RowSink {
    fn write_row(&mut self, row: &ReportRow) -> io::Result<()>;
    /// Ends the output. Unless `is_complete` is true, the output must not look like a whole report.
    fn finish(&mut self, is_complete: bool) -> io::Result<()>;
}

/// Writes a JSON array with one row on each line.
struct JsonWriter {
    lines: JsonLinesWriter,
    /// The line that still lacks its comma: `[` at first, and then the latest row.
    last_line: Vec<u8>,
}

impl RowSink for JsonWriter {
    fn write_row(&mut self, row: &ReportRow) -> io::Result<()> {
        if self.last_line != b"[" {
            self.last_line.push(b',');
        }
        self.lines.write_json(&self.last_line)?;
        self.last_line.clear();
        Ok(serde_json::to_writer(&mut self.last_line, row)?)
    }

    fn finish(&mut self, is_complete: bool) -> io::Result<()> {
        if is_complete {
            self.lines.write_json(&self.last_line)?;
            self.lines.write_json(b"]")?;
        }
        self.lines.flush()
    }
}

struct SummaryWriter(SummaryBuilder, Format);

impl RowSink for SummaryWriter {
    fn write_row(&mut self, row: &ReportRow) -> io::Result<()> {
        self.0.add_row(row);
        Ok(())
    }

    fn finish(&mut self, is_complete: bool) -> io::Result<()> {
        match self.1 {
            _ if !is_complete => Ok(()),
            Format::Json => JsonLinesWriter::print(&self.0.build()),
            Format::Csv => csv_output::print_summary(&self.0.build()),
        }
    }
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let query = arguments.build_query()?;
    let print_as = |client: &dyn Client| {
        print_report(arguments, query, |query| Ok(client.read_report_page(query).wait()?))
    };
    if let Some(remote) = options.connect_remote_without_operations(SessionUse::Always)? {
        return print_as(&remote);
    }
    let workspace = options.open_workspace()?;
    if options.caller.is_some() {
        let gateway = workspace.start_command_gateway()?;
        return print_as(&options.create_client(&gateway, Channel::Cli)?);
    }
    let (mut store, now) = (workspace.open_store()?, jiff::Timestamp::now().into());
    print_report(arguments, query, |query| {
        Ok(report::read_page(&store.read()?, None, &query, now)?)
    })
}

/// Reads every page with `read_page`, while another thread formats and prints the previous one.
fn print_report(
    arguments: &Arguments,
    mut query: ReportQuery,
    mut read_page: impl FnMut(ReportQuery) -> Result<ReportPage, Failure>,
) -> Result<ExitStatus, Failure> {
    // If the first page is refused, nothing is printed.
    let mut page = read_page(query)?;
    let (sender, receiver) = std::sync::mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        let printer = scope.spawn(|| print_pages(arguments, receiver));
        let read_result = loop {
            query.after = page.next;
            if sender.send(page).is_err() || query.after.is_none() {
                break Ok(());
            }
            match read_page(query) {
                Ok(next_page) => page = next_page,
                Err(failure) => break Err(failure.into_message()),
            }
        };
        drop(sender);
        printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        read_result.map(|()| ExitStatus::Done).map_err(|cause| {
            Failure::cannot_run(format!(
                "The report is incomplete, so discard its output and run it again. {cause}"
            ))
        })
    })
}

fn print_pages(
    arguments: &Arguments,
    pages: impl IntoIterator<Item = ReportPage>,
) -> io::Result<()> {
    let mut sink: Box<dyn RowSink> = match (arguments.summary, arguments.format) {
        (true, format) => {
            let builder = SummaryBuilder::new(arguments.time_zone.clone());
            Box::new(SummaryWriter(builder, format.unwrap_or(Format::Json)))
        }
        (false, Some(Format::Json)) => {
            Box::new(JsonWriter { lines: JsonLinesWriter::new(), last_line: b"[".into() })
        }
        (false, Some(Format::Csv) | None) => Box::new(CsvWriter::start()?),
    };
    let mut is_complete = false;
    for page in pages {
        page.rows.iter().try_for_each(|row| sink.write_row(row))?;
        is_complete = page.next.is_none();
    }
    sink.finish(is_complete)
}
