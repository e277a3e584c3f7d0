//! The examples in `--help`, and the `completions` and `man` commands.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, ExitStatus, Failure};
use crate::text;

const EXAMPLES: &[(&str, &[&str])] = &[
    ("learn", &["learn --list", "learn hidden-characters"]),
    ("drill", &["drill --seed 7 --save debrief.json"]),
    ("play", &["play review.play --update", "play review.play --check --svg pictures"]),
    ("init", &["init --dir workspace", "init --empty"]),
    ("console", &["console --as analyst-17", "console --server https://gateway.example:8443"]),
    (
        "submit",
        &[
            "submit --as case-assistant proposals.jsonl",
            "submit --as case-assistant --wait 60 call.json",
        ],
    ),
    ("status", &["status req-1a2e6f87b5c3141c"]),
    ("hook", &["hook claude-code --as case-assistant --wait 540"]),
    ("claim", &["claim req-1a2e6f87b5c3141c --as case-assistant"]),
    (
        "report-outcome",
        &[
            "report-outcome req-1a2e6f87b5c3141c exec-5d41402abc4b2a76b9719d911017c592 executed --as case-assistant",
        ],
    ),
    ("serve", &["serve --listen 127.0.0.1:8080"]),
    ("login", &["login --server https://gateway.example:8443"]),
    ("logout", &["logout --server https://gateway.example:8443"]),
    ("token", &["token create case-assistant --expires-in 90d", "token revoke case-assistant"]),
    ("mcp", &["mcp --as case-assistant"]),
    ("tools", &["tools --format anthropic"]),
    ("check", &["check --connect"]),
    (
        "dry-run",
        &["dry-run --as case-assistant --acknowledged proposals.jsonl", "dry-run --history"],
    ),
    (
        "operations",
        &[
            "operations import --mcp -- mcp-server-filesystem documents",
            "operations import --openapi api.yaml --url https://api.example.com",
        ],
    ),
    ("inspect", &["inspect note.txt", "inspect --json texts.jsonl"]),
    ("records", &["records show case-509", "records set case-509 state=Closed"]),
    (
        "audit",
        &[
            "audit checkpoint",
            "audit verify --checkpoint checkpoint.json",
            "audit verify-certificate request.json --public-key log.pub --allowed-signers reviewers",
        ],
    ),
    (
        "report",
        &[
            "report --since 2026-01-01 --until 2026-03-31 --format csv",
            "report --summary --server https://gateway.example:8443",
        ],
    ),
    ("settle", &["settle req-1a2e6f87b5c3141c --as analyst-17 --found not-written"]),
    ("backup", &["backup backups/monday"]),
    ("restore", &["restore backups/monday"]),
    ("store", &["store migrate --to-env DATABASE_URL"]),
    ("config", &["config publish"]),
];

const HELP_FOOTER: &str = "First steps:
  countersign
  countersign init
  countersign submit --as case-assistant proposals.jsonl
  countersign console --as analyst-17

Data goes to stdout and messages to stderr.
Exit status: 0 done or waiting, 1 something was refused or a check failed, 2 the command could not run,
3 a request was still open after `submit --wait`.";

/// Builds the clap command, with the examples for each subcommand.
pub(super) fn build_command() -> clap::Command {
    Cli::command().after_help(HELP_FOOTER).mut_subcommands(|command| {
        match EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
            Some((_, examples)) => command.after_help(format!(
                "Examples:\n  countersign {}",
                examples.join("\n  countersign ")
            )),
            None => command,
        }
    })
}

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page
    Man {
        /// Write a page for each command to this directory instead
        output_directory: Option<PathBuf>,
    },
}

pub(super) fn run(command: Command) -> Result<ExitStatus, Failure> {
    // `clap_complete` panics on a write error, so it writes to a buffer.
    let mut output = Vec::new();
    // Omit the `help` subcommand, which has no man page to link to.
    let build_man_command = || build_command().disable_help_subcommand(true);
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut build_command(), "countersign", &mut output)
        }
        Command::Man { output_directory: None } => {
            clap_mangen::Man::new(build_man_command()).render(&mut output)?
        }
        Command::Man { output_directory: Some(output_directory) } => {
            std::fs::create_dir_all(&output_directory)
                .and_then(|()| clap_mangen::generate_to(build_man_command(), &output_directory))
                .map_err(|error| {
                    let output_directory = text::show(&output_directory.to_string_lossy());
                    Failure::cannot_run(format!(
                        "The pages cannot be written to {output_directory}: {error}."
                    ))
                })?;
        }
    }
    io::stdout().write_all(&output)?;
    Ok(ExitStatus::Done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_parses_as_its_command() {
        for &(name, examples) in EXAMPLES {
            for example in examples {
                let arguments = ["countersign"].into_iter().chain(example.split(' '));
                let parsed = build_command().try_get_matches_from(arguments).unwrap();
                assert_eq!(parsed.subcommand_name(), Some(name));
            }
        }
    }
}
