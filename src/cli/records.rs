//! `records`.

use std::cell::Cell;
use std::path::PathBuf;

use serde_json::Value;

use super::failure::print_message;
use super::input::{self, ItemReader};
use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options};
use crate::connector::sample::{Records, SampleRecord};
use crate::kernel::json;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print every record, one a line, with what Countersign did to it
    List,
    /// Print one record
    Show {
        /// The record's id, such as case-204
        id: String,
    },
    /// Add or replace records, all of them or none; their effects stay as they are
    Import {
        /// JSON Lines, indented JSON or an array; `-` for stdin
        file: PathBuf,
    },
    /// Change a record's facts, and raise its version
    Set {
        /// The record's id
        id: String,
        /// A value is JSON, or else a string; dots in a key reach into an object
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = parse_assignment)]
        changes: Vec<(String, Value)>,
    },
}

fn parse_assignment(argument: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = argument
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), json::parse(value.as_bytes()).unwrap_or_else(|_| value.into())))
}

pub(super) fn run(options: &Options, command: Command) -> Result<ExitStatus, Failure> {
    let workspace = options.open_workspace()?;
    if matches!(command, Command::Import { .. } | Command::Set { .. }) {
        workspace.prepare_for_writing()?;
    }
    let records = workspace.open_records()?;
    let mut lines = JsonLinesWriter::new();
    match command {
        Command::List => {
            records.for_each_record(|record| lines.write(&record).map_err(Failure::from))?
        }
        Command::Show { id } => lines.write(&records.get_record(&id)?)?,
        Command::Import { file } => {
            import_records(&records, ItemReader::new(input::open(Some(&file))?))?
        }
        Command::Set { id, changes } => {
            records.set_facts(&id, changes)?;
            lines.write(&records.get_record(&id)?)?;
        }
    }
    lines.flush()?;
    Ok(ExitStatus::Done)
}

fn import_records(records: &Records, items: ItemReader) -> Result<(), Failure> {
    let line = Cell::new(0);
    let to_failure = |cause: &str| {
        Failure::refused(format!(
            "The record at line {} was refused, so none was imported. {cause}",
            line.get()
        ))
    };
    let count = records.import(items.map(|item| {
        let item = item?;
        line.set(item.line);
        let value = json::parse(&item.bytes).map_err(|rejection| to_failure(&rejection.message))?;
        let record: SampleRecord = serde_json::from_value(value).map_err(|error| {
            to_failure(&format!("It is not a record: {}.", text::show(&error.to_string())))
        })?;
        record.check().map_err(|error| to_failure(&format!("It is not valid: {error}.")))?;
        Ok::<_, Failure>(record)
    }))?;
    print_message(&format!("Imported {count} {}.", if count == 1 { "record" } else { "records" }));
    Ok(())
}
