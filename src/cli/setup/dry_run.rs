//! `dry-run`.

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use crate::cli::input::{self, ItemReader};
use crate::cli::output::JsonLinesWriter;
use crate::cli::{ExitStatus, Failure, Options};
use crate::kernel::{
    ApprovalState, AssumedTotals, Channel, ConfirmationMethod, NeededApprovals, Proposal, Record,
    Rejection, Verdict, json::to_plain_text,
};
use crate::text::show;
use crate::workspace::setup::{DryRun, Explanation};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// Proposals, as for `submit` [default: stdin]
    file: Option<PathBuf>,
    /// Suppose that its own person has acknowledged it
    #[arg(long)]
    acknowledged: bool,
    /// Suppose that this many other people have approved it [default: one for each of --approver-roles]
    #[arg(long, value_name = "N")]
    approvers: Option<usize>,
    /// Suppose that its approvers have these roles, separated by commas
    #[arg(long, value_name = "ROLES", value_delimiter = ',')]
    approver_roles: Vec<String>,
    /// Suppose this time, such as 2030-01-15T09:00; without an offset it is in the workspace's time_zone
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    /// Suppose these facts, a JSON object, and do not ask the system
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    facts: Option<Map<String, Value>>,
    /// The resource's version, with --facts
    #[arg(long, value_name = "VERSION", default_value = "1", requires = "facts")]
    at: String,
    /// Suppose these totals before the proposal, a JSON object such as {"daily": 950.50}
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<AssumedTotals>(text))]
    totals: Option<AssumedTotals>,
    /// Decide every stored request again under the current files, and list the outcomes that would change
    #[arg(long, conflicts_with_all = ["file", "acknowledged", "approvers", "approver_roles", "now", "facts", "totals"])]
    history: bool,
    /// Print one JSON object for each proposal
    #[arg(long)]
    json: bool,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let mut dry_run = DryRun::new(options.open_workspace()?)?;
    if arguments.history {
        return super::history::run(&dry_run, arguments.json);
    }
    dry_run
        .assume_totals(arguments.totals.clone().unwrap_or_default())
        .map_err(|error| Failure::cannot_run(format!("--totals {}", show(&error))))?;
    let directory = &dry_run.config().directory;
    let actor = options
        .caller
        .as_ref()
        .and_then(|id| directory.resolve_actor(id, Channel::Cli))
        .ok_or_else(|| {
            Failure::cannot_run(
                "A dry run needs a caller. Give --as with an id from principals.toml.",
            )
        })?;
    let Arguments { acknowledged, approvers, ref approver_roles, ref now, .. } = *arguments;
    let approvals = ApprovalState::from_assumptions(acknowledged, approvers, approver_roles)
        .ok_or_else(|| {
            Failure::cannot_run(
                "--approver-roles needs an approver, but --approvers is 0. Change one.",
            )
        })?;
    let assumed_time =
        (now.as_deref().map(|text| directory.time_zone.parse_time(text)).transpose())
            .map_err(|error| Failure::cannot_run(format!("--now: {error}.")))?;
    let assumed_record = arguments.facts.clone().map(|facts| Record {
        version: arguments.at.clone(),
        facts,
        ..Record::default()
    });
    let mut exit_status = ExitStatus::Done;
    for (index, item) in ItemReader::new(input::open(arguments.file.as_deref())?).enumerate() {
        let explanation = dry_run.explain(
            &actor,
            Proposal::parse(&item?.bytes),
            &approvals,
            assumed_time,
            assumed_record.clone(),
        )?;
        if !explanation.as_ref().is_ok_and(|valid| valid.decision.verdict != Verdict::Denied) {
            exit_status = ExitStatus::Refused;
        }
        if arguments.json {
            JsonLinesWriter::print(&format_json(&explanation))?;
        } else {
            let lines = explanation.as_ref().map_or_else(format_rejection, format_decision);
            writeln!(io::stdout(), "{}{}", if index > 0 { "\n" } else { "" }, lines.join("\n"))?;
        }
    }
    Ok(exit_status)
}

fn format_rejection(Rejection { stage, reason, message }: &Rejection) -> Vec<String> {
    vec![
        format!("Outcome  Rejected, {}", show(reason)),
        format!("Rule     none: it stops at {}, before policy", stage.name()),
        format!("Caller   {message}"),
    ]
}

fn format_decision(explanation: &Explanation) -> Vec<String> {
    let Explanation {
        content,
        decision,
        local_time,
        totals,
        message,
        policy,
        rule,
        lacks_permit,
        unread_cause,
        absent_facts,
    } = explanation;
    let facts = match (&decision.fact_snapshot, unread_cause) {
        (Some(fact_snapshot), _) => {
            let version = (!fact_snapshot.version.is_empty())
                .then(|| format!("version {}", fact_snapshot.version));
            let facts = fact_snapshot
                .facts
                .iter()
                .map(|(name, value)| format!("{name} = {}", to_plain_text(value)));
            let all: Vec<_> = version.into_iter().chain(facts).collect();
            if all.is_empty() { "none".into() } else { all.join(", ") }
        }
        (None, None) => "there is no such resource".into(),
        (None, Some(cause)) => format!("not read: {cause}"),
    };
    let source = match (decision.line, decision.verdict) {
        (Some(line), _) => format!("{policy}, line {line}"),
        (None, Verdict::Allowed) => format!("a permit in {policy} matches, and no forbid does"),
        (None, _) if *lacks_permit => format!("no permit in {policy} matches"),
        (None, _) => "the gateway's own, whatever the policy says".into(),
    };
    let mut lines = vec![
        format!("Call     {}", show(format!("{} {}", content.tool, content.resource).trim_end())),
        format!("Facts    {}", show(&facts)),
    ];
    lines.extend(
        absent_facts
            .iter()
            .map(|fact| format!("Absent   {}: {}", show(&fact.name), show(&fact.cause))),
    );
    lines.extend(
        totals
            .iter()
            .map(|(name, value)| format!("Total    {} = {value} with this request", show(name))),
    );
    lines.extend(
        local_time.as_ref().map(|time| format!("Time     {}", time.strftime("%A %F %R %Q"))),
    );
    lines.extend([
        format!("Outcome  {:?}, {}", decision.verdict, show(&decision.reason)),
        format!("Rule     {}", show(&source)),
    ]);
    lines.extend(rule.iter().map(|line| {
        let indent = 11 + line.len() - line.trim_start().len();
        format!("{:indent$}{}", "", show(line.trim()))
    }));
    if !decision.needed.is_empty() {
        let needed = NeededApprovals::describe_alternatives(&decision.needed);
        lines.push(format!("Needed   {}", show(&needed)));
    }
    lines.extend(decision.confirmation.map(|method| {
        let action = match method {
            ConfirmationMethod::Code => "types four digits",
            ConfirmationMethod::Key => "presses a and Enter",
        };
        let signature =
            if decision.requires_signature { ", and signs with their SSH key" } else { "" };
        format!("Confirm  {}: the reviewer {action}{signature}", method.name())
    }));
    lines.push(format!("Caller   {}: {}", show(decision.external.code()), show(message)));
    lines
}

fn format_json(explanation: &Result<Explanation, Rejection>) -> Value {
    match explanation {
        Ok(Explanation {
            decision, totals, message, policy, unread_cause, absent_facts, ..
        }) => json!({
            "outcome": decision.verdict, "reason": decision.reason, "policy": policy, "line": decision.line,
            "says": decision.explanation, "resource": decision.fact_snapshot, "factsUnread": unread_cause, "factsAbsent": absent_facts,
            "totals": totals.iter().cloned().collect::<Value>(),
            "confirm": decision.confirmation, "requiresSignature": decision.requires_signature, "needed": decision.needed, "reasonCode": decision.external, "message": message,
        }),
        Err(Rejection { stage, reason, message }) => json!({
            "outcome": "Rejected", "reason": reason, "stage": stage, "reasonCode": reason, "message": message,
        }),
    }
}
