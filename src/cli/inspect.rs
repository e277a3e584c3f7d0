//! `inspect`: shows a text as a review would. It needs no workspace.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, input};
use crate::kernel::{
    CanonicalNote, Rejection, Stage, canonicalize_note,
    json::{self, MAX_BYTES},
};
use crate::text::{self, CellOrder, Preview, View};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The text, in UTF-8, or in UTF-16 with a byte-order mark [default: stdin]
    file: Option<PathBuf>,
    /// Read one JSON string a line, and write one object a line
    #[arg(long)]
    json: bool,
    /// The note's kind, which its digest covers
    #[arg(long, default_value = "status-update")]
    kind: String,
    /// Show the exact view: ASCII only, in stored order
    #[arg(long, conflicts_with = "json")]
    exact: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let file = input::open(arguments.file.as_deref())?;
    if arguments.json {
        inspect_json_lines(file, &arguments.kind)
    } else {
        inspect_text(file, arguments)
    }
}

fn build_canonical_note(kind: &str, text: &str) -> Result<CanonicalNote, Rejection> {
    canonicalize_note(kind, text, "The text")
}

fn inspect_json_lines(file: input::Input, kind: &str) -> Result<ExitStatus, Failure> {
    let (mut input, mut lines, mut line, mut exit_status) =
        (BufReader::new(file), JsonLinesWriter::new(), Vec::new(), ExitStatus::Done);
    loop {
        if input.buffer().is_empty() {
            lines.flush()?;
        }
        line.clear();
        if input
            .by_ref()
            .take(MAX_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .map_err(input::to_input_error)?
            == 0
        {
            return Ok(exit_status);
        }
        if line.len() > MAX_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n').map_err(input::to_input_error)?;
        }
        if line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii().is_empty() {
            continue;
        }
        let inspected = json::parse(&line).and_then(|value| match value {
            Value::String(text) => build_canonical_note(kind, &text),
            _ => Err(Rejection::new(
                Stage::Parsing,
                "proposal.schema.invalid-type",
                "Each line must be one JSON string, in double quotes.",
            )),
        });
        lines.write(&match inspected {
            Ok(note) => {
                let preview = Preview::new(&note.text);
                json!({"canonical": note.text, "digest": note.digest, "preview": preview.to_plain_text(), "warnings": preview.warnings(), "normalized": note.normalized})
            }
            Err(rejection) => {
                exit_status = ExitStatus::Refused;
                json!({"refused": rejection.reason, "message": rejection.message})
            }
        })?;
    }
}

fn inspect_text(file: input::Input, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(input::to_input_error)?;
    if bytes.len() > MAX_BYTES {
        return Err(Failure::refused(
            "The text is larger than 1 MiB, so it was not inspected. Give a part of it.",
        ));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        Failure::refused(format!(
            "The text is not UTF-8 ({error}), so it was not inspected. Save it as UTF-8."
        ))
    })?;
    // A byte-order mark belongs to the file, not to the text in it.
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let note = build_canonical_note(&arguments.kind, text);
    // Normalize line endings as for an accepted note, so that they cause no warning.
    let preview = match &note {
        Ok(note) => Preview::new(&note.text),
        Err(_) => Preview::new(&text.replace("\r\n", "\n").replace('\r', "\n")),
    };
    let mut stdout = io::BufWriter::new(io::stdout());
    if arguments.exact {
        let layout = preview.layout(80, View::Exact, CellOrder::Stored);
        (0..layout.len()).try_for_each(|row| writeln!(stdout, "{}", layout.row(row).text()))?;
    } else {
        writeln!(stdout, "{}", preview.to_plain_text())?;
    }
    writeln!(stdout)?;
    for warning in preview.warnings() {
        writeln!(stdout, "warning   {}:{} {}", warning.line, warning.column, warning.message)?;
    }
    match preview.warning_count() - preview.warnings().len() {
        0 if preview.warnings().is_empty() => writeln!(stdout, "warnings  none")?,
        0 => {}
        omitted_count => writeln!(stdout, "warnings  {omitted_count} more")?,
    }
    preview.direction_notice().map_or(Ok(()), |notice| writeln!(stdout, "notice    {notice}"))?;
    if let Ok(note) = &note {
        let changes = [
            (note.normalized.line_endings, "line endings became LF"),
            (note.normalized.nfc, "characters were composed (NFC)"),
        ];
        changes
            .iter()
            .filter(|(is_applied, _)| *is_applied)
            .try_for_each(|(_, change)| writeln!(stdout, "changed   {change}"))?;
        writeln!(
            stdout,
            "sha256    {} (case-note-v1, {})",
            note.digest,
            text::show(&arguments.kind)
        )?;
    }
    stdout.flush()?;
    note.map(|_| ExitStatus::Done).map_err(|rejection| {
        Failure::refused(format!("As a note this is refused ({}). {rejection}", rejection.reason))
    })
}
