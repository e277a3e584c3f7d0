//! `dry-run --history`.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::json;

use crate::cli::output::JsonLinesWriter;
use crate::cli::{ExitStatus, Failure};
use crate::text::show;
use crate::workspace::setup::{ChangedOutcome, DryRun, Replay};

/// How many requests had each result.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    changed: u64,
    unchanged: u64,
    facts_not_kept: u64,
    not_decided_by_policy: u64,
}

pub(super) fn run(dry_run: &DryRun, is_json: bool) -> Result<ExitStatus, Failure> {
    let (mut counts, mut lines) = (Counts::default(), JsonLinesWriter::new());
    let mut stdout = BufWriter::new(io::stdout());
    dry_run.replay_history(|result| {
        match result {
            Replay::Unchanged => counts.unchanged += 1,
            Replay::FactsNotKept => counts.facts_not_kept += 1,
            Replay::NotDecided => counts.not_decided_by_policy += 1,
            Replay::Changed(change) => {
                counts.changed += 1;
                if is_json { lines.write(&change)? } else { write_change(&mut stdout, &change)? }
            }
        }
        Ok::<_, Failure>(())
    })?;
    if is_json {
        lines.write(&json!({"summary": counts}))?;
    } else {
        let Counts { changed, unchanged, facts_not_kept, not_decided_by_policy } = counts;
        writeln!(stdout, "Would change           {changed}\nUnchanged              {unchanged}")?;
        writeln!(
            stdout,
            "Facts not kept         {facts_not_kept}\nNot decided by policy  {not_decided_by_policy}"
        )?;
    }
    lines.flush()?;
    stdout.flush()?;
    Ok(ExitStatus::Done)
}

fn write_change(output: &mut impl Write, change: &ChangedOutcome) -> io::Result<()> {
    let ChangedOutcome { request_id, at, caller, tool, resource, answer_count, was, now } = change;
    let call = show(format!("{tool} {resource}").trim_end());
    let note = if *answer_count > 0 { ", after its answers" } else { "" };
    writeln!(output, "{request_id}  {at}  {}: {call}", show(caller))?;
    writeln!(output, "  was  {}, {}{note}", was.outcome, show(&was.reason))?;
    writeln!(output, "  now  {}, {}\n", now.outcome, show(&now.reason))
}
