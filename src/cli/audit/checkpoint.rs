//! The `audit` commands for the whole log: verification, checkpoints and consistency proofs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::read_text;
use crate::cli::output::JsonLinesWriter;
use crate::cli::{Failure, Options};
use crate::evidence::{ConsistencyProof, LogCheckpoint, LogKey, VerifierKey};
use crate::gateway::audit;
use crate::kernel::{Checkpoint, json};
use crate::text;
use crate::workspace::{Verification, Workspace, WorkspaceError};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(in crate::cli) enum Format {
    Json,
    SignedNote,
}

#[derive(clap::Args)]
pub(in crate::cli) struct Pair {
    /// The file with the earlier checkpoint
    old: PathBuf,
    /// The file with the later checkpoint
    new: PathBuf,
}

impl Pair {
    fn load(&self, key: &VerifierKey) -> Result<(LogCheckpoint, LogCheckpoint), Failure> {
        let load = |path: &Path| parse_note(&read_text(path)?, path, key);
        let (old, new) = (load(&self.old)?, load(&self.new)?);
        if old.size > new.size {
            return Err(Failure::refused(format!(
                "The first checkpoint has {} receipts and the second only {}. If the first is the earlier one, the log has lost receipts; otherwise swap them.",
                old.size, new.size
            )));
        }
        Ok((old, new))
    }
}

pub(super) fn verify_chain(
    options: &Options,
    checkpoint_path: Option<&Path>,
) -> Result<(), Failure> {
    let workspace = open_intact_workspace(options)?;
    let (mut store, keys) = (workspace.open_store()?, workspace.load_keyring()?);
    let mut chain_checkpoint = None;
    if let Some(path) = checkpoint_path {
        let text = read_text(path)?;
        if text.starts_with("countersign/") {
            let checkpoint = parse_note(&text, path, &LogKey::derive(&keys).verifier)?;
            workspace
                .open_log(&store.read()?, &keys, Verification::New)?
                .verify_prefix(checkpoint)?;
        } else {
            chain_checkpoint = Some(parse_json_checkpoint(&text)?);
        }
    }
    let chain = audit::verify(&mut store, &keys, chain_checkpoint.as_ref())?;
    Ok(JsonLinesWriter::print(
        &json!({"verified": true, "receipts": chain.length, "head": chain.head, "checkpoint": checkpoint_path.is_some()}),
    )?)
}

pub(super) fn print_checkpoint(options: &Options, format: Format) -> Result<(), Failure> {
    let workspace = open_intact_workspace(options)?;
    let (mut store, keys) = (workspace.open_store()?, workspace.load_keyring()?);
    Ok(match format {
        Format::Json => {
            JsonLinesWriter::print(&audit::verify(&mut store, &keys, None)?.sign_checkpoint(&keys))
        }
        Format::SignedNote => {
            let checkpoint = workspace
                .open_log(&store.read()?, &keys, Verification::All)?
                .compute_checkpoint()?;
            write!(io::stdout(), "{}", LogKey::derive(&keys).sign_checkpoint(checkpoint))
        }
    }?)
}

pub(super) fn print_public_key(options: &Options) -> Result<(), Failure> {
    let keys = options.open_workspace()?.load_keyring()?;
    Ok(writeln!(io::stdout(), "{}", LogKey::derive(&keys).verifier)?)
}

pub(super) fn prove_consistency(options: &Options, pair: &Pair) -> Result<(), Failure> {
    let workspace = options.open_workspace()?;
    let (mut store, keys) = (workspace.open_store()?, workspace.load_keyring()?);
    let (old, new) = pair.load(&LogKey::derive(&keys).verifier)?;
    let proof = workspace
        .open_log(&store.read()?, &keys, Verification::New)?
        .prove_consistency(old, new)?;
    Ok(write!(io::stdout(), "{proof}")?)
}

pub(super) fn verify_consistency(
    pair: &Pair,
    proof_path: &Path,
    key: &VerifierKey,
) -> Result<(), Failure> {
    let (old, new) = pair.load(key)?;
    if !ConsistencyProof::parse(&read_text(proof_path)?).is_some_and(|proof| proof.verify(old, new))
    {
        return Err(Failure::refused(
            "The proof does not show that the second checkpoint extends the first. Ask for the output of `audit prove-consistency` on these two files; if there is none, the log was rewritten or restored.",
        ));
    }
    Ok(writeln!(
        io::stdout(),
        "The log only grew, from {} receipts to {}. None of the earlier ones was changed or removed.",
        old.size,
        new.size
    )?)
}

fn open_intact_workspace(options: &Options) -> Result<Workspace, Failure> {
    let workspace = options.open_workspace()?;
    workspace.verify_integrity().map_err(|error| match error {
        WorkspaceError::Integrity(_) => Failure::refused(error),
        WorkspaceError::Database(_, ref cause) if cause.is_corruption() => Failure::refused(error),
        error => error.into(),
    })?;
    Ok(workspace)
}

/// Verifies the signed note in the file `path`, whose line endings an editor may have changed.
fn parse_note(text: &str, path: &Path, key: &VerifierKey) -> Result<LogCheckpoint, Failure> {
    let note: String = text.trim().lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    LogCheckpoint::verify(&note, key).map_err(|error| {
        Failure::refused(format!(
            "{} {error}, so nothing was verified. Give this log's output of `countersign audit checkpoint --format signed-note`.",
            text::show(&path.to_string_lossy())
        ))
    })
}

fn parse_json_checkpoint(text: &str) -> Result<Checkpoint, Failure> {
    let to_failure = |cause: &str| {
        Failure::refused(format!("That file is not a checkpoint, so nothing was verified. {cause}"))
    };
    let value = json::parse(text.as_bytes()).map_err(|rejection| to_failure(&rejection.message))?;
    serde_json::from_value(value)
        .map_err(|_| to_failure("Give the output of `countersign audit checkpoint`."))
}
