//! `claim` and `report-outcome`, for operations that their caller executes.

use serde_json::Value;

use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options, SessionUse, parse_request_id};
use crate::gateway::{Client, Error, Pending};
use crate::kernel::{Channel, ClaimResult, ExecutionId, Report, ReportedOutcome, json};

#[derive(clap::Args)]
pub(super) struct ClaimArguments {
    /// The `requestId` of a result whose status is `granted`
    request_id: String,
}

#[derive(clap::Args)]
pub(super) struct ReportArguments {
    /// The `requestId` that `claim` printed
    request_id: String,
    /// The `executionId` that `claim` printed
    execution_id: ExecutionId,
    /// How the execution ended
    #[arg(value_enum)]
    outcome: OutcomeArgument,
    /// The execution's result, which a replay of the proposal returns
    #[arg(long, value_name = "JSON")]
    output: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutcomeArgument {
    /// It succeeded
    Executed,
    /// It started and ended with an error, and may have had a partial effect
    Errored,
    /// It certainly had no effect
    Failed,
}

/// Prints the claim, or else the request's result. Only a claim has the exit status 0.
pub(super) fn run_claim(
    options: &Options,
    arguments: &ClaimArguments,
) -> Result<ExitStatus, Failure> {
    let id = parse_request_id(&arguments.request_id)?;
    let result = call_gateway(options, |client| client.claim(id))?;
    JsonLinesWriter::print(&result)?;
    Ok(match result {
        ClaimResult::Claimed(_) => ExitStatus::Done,
        ClaimResult::Refused(_) => ExitStatus::Refused,
    })
}

/// Prints the request's result. The exit status is 0 for any outcome that was recorded.
pub(super) fn run_report(
    options: &Options,
    arguments: &ReportArguments,
) -> Result<ExitStatus, Failure> {
    let id = parse_request_id(&arguments.request_id)?;
    let outcome = match arguments.outcome {
        OutcomeArgument::Executed => ReportedOutcome::Executed,
        OutcomeArgument::Errored => ReportedOutcome::Errored,
        OutcomeArgument::Failed => ReportedOutcome::Failed,
    };
    let output = match &arguments.output {
        Some(text) => json::parse(text.as_bytes()).map_err(|rejection| {
            Failure::cannot_run(format!("--output is invalid: {}", Error::Rejected(rejection)))
        })?,
        None => Value::Null,
    };
    let report = Report { execution_id: arguments.execution_id, outcome, output };
    JsonLinesWriter::print(&call_gateway(options, |client| client.report(id, report))?)?;
    Ok(ExitStatus::Done)
}

/// Makes one call to the server in `options`, or else to a gateway on the local workspace.
fn call_gateway<T>(
    options: &Options,
    call: impl FnOnce(&dyn Client) -> Pending<T>,
) -> Result<T, Failure> {
    if let Some(remote) = options.connect_remote(Channel::Cli, SessionUse::WithCallerOption)? {
        return Ok(call(&remote).wait()?);
    }
    let gateway = options.open_workspace()?.start_command_gateway()?;
    let client = options.create_client(&gateway, Channel::Cli)?;
    Ok(call(&client).wait()?)
}
