//! The `countersign` command: one file for each of its commands.

mod audit;
mod backup;
mod claim;
mod config;
mod console;
mod failure;
mod help;
mod hook;
mod init;
mod input;
mod inspect;
mod keys;
mod options;
mod output;
mod records;
mod report;
mod restore;
mod settle;
mod setup;
mod split;
mod status;
mod store;
mod submit;
mod team;
mod training;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{FromArgMatches, Parser, Subcommand};

use self::failure::{ExitStatus, Failure};
use self::options::{Options, SessionUse};
use crate::kernel::RequestId;

/// A model proposes; a person sees exactly what would happen and countersigns exactly that; the
/// host checks again, acts once, and keeps the evidence.
#[derive(Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Training(training::Command),
    /// Write the sample workspace or an empty one, with new keys
    Init(init::Arguments),
    /// Open the review console
    Console(console::Arguments),
    /// Propose actions from a file or stdin, and print one result line for each
    Submit(submit::Arguments),
    /// Print a request's current result
    Status(status::Arguments),
    /// Decide or record one tool call of a coding agent, from its hook event on stdin
    Hook(hook::Arguments),
    /// Take the grant of a request that you execute yourself, once, and print its arguments
    Claim(claim::ClaimArguments),
    /// Record the outcome of a request that you have claimed
    ReportOutcome(claim::ReportArguments),
    #[command(flatten)]
    Team(team::Command),
    #[command(flatten)]
    Setup(setup::Command),
    /// Show a text exactly, with its warnings and digest
    Inspect(inspect::Arguments),
    /// See and change the sample case system and fee ledger, as their own staff would
    #[command(subcommand)]
    Records(records::Command),
    /// Verify, export and trace the evidence
    #[command(subcommand)]
    Audit(audit::Command),
    /// Print one row for each request of a period, or a summary of them
    Report(report::Arguments),
    /// Find out what became of an unknown request, or record what a person found
    Settle(settle::Arguments),
    /// Manage the keys that seal evidence
    #[command(subcommand)]
    Keys(keys::Command),
    /// Copy the workspace to a new directory, consistently, while it is in use
    Backup(backup::Arguments),
    /// Replace the workspace with a backup; no request in it runs twice, and no token is revived
    Restore(restore::Arguments),
    /// Move the store to PostgreSQL, which several hosts can share
    #[command(subcommand)]
    Store(store::Command),
    /// Change the configuration of several hosts
    #[command(subcommand)]
    Config(config::Command),
    #[command(flatten)]
    Help(help::Command),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    // With a handler in place, a file-size limit makes a write fail instead of killing the process.
    drop(signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()));
    // Without this handler, Ctrl-Z still works, but may stop the process while it holds a write lock.
    drop(crate::store::suspend::install_handler());
    crate::gateway::set_fatal_error_handler(exit_after_panic);
    let _flush_guard = crate::logging::install();
    let matches = help::build_command().try_get_matches();
    let Cli { options, command } = match matches.and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(parsed) => parsed,
        Err(error) => {
            let result = hook::handle_usage_error(&error).unwrap_or_else(|| error.exit());
            return result.unwrap_or_else(Failure::report).into();
        }
    };
    let result = match command.unwrap_or(Command::Training(training::Command::default())) {
        Command::Training(command) => training::run(command),
        Command::Team(command) => team::run(&options, command),
        Command::Setup(command) => setup::run(&options, command),
        Command::Help(command) => help::run(command),
        Command::Init(arguments) => init::run(&options, &arguments),
        Command::Console(arguments) => console::run(&options, &arguments),
        Command::Submit(arguments) => submit::run(&options, &arguments),
        Command::Status(arguments) => status::run(&options, &arguments),
        Command::Hook(arguments) => hook::run(options, &arguments),
        Command::Claim(arguments) => claim::run_claim(&options, &arguments),
        Command::ReportOutcome(arguments) => claim::run_report(&options, &arguments),
        Command::Inspect(arguments) => inspect::run(&arguments),
        Command::Records(command) => records::run(&options, command),
        Command::Audit(command) => audit::run(&options, &command),
        Command::Report(arguments) => report::run(&options, &arguments),
        Command::Settle(arguments) => settle::run(&options, &arguments),
        Command::Keys(command) => keys::run(&options, &command),
        Command::Store(command) => store::run(&options, command),
        Command::Config(command) => config::run(&options, &command),
        Command::Backup(arguments) => backup::run(&options, &arguments),
        Command::Restore(arguments) => restore::run(&options, &arguments),
    };
    result.unwrap_or_else(Failure::report).into()
}

/// Parses a request id. A malformed id gives the same error as an unknown one.
fn parse_request_id(text: &str) -> Result<RequestId, Failure> {
    text.trim().parse().map_err(|_| crate::gateway::Error::NotFound.into())
}

/// Exits after a panic has stopped the gateway, so that a supervisor restarts the process.
fn exit_after_panic() {
    failure::print_message(
        "error: The gateway stopped after an internal error. Work in progress may still run, once. Start it again.",
    );
    crate::logging::flush();
    std::process::exit(ExitStatus::CannotRun as i32);
}
