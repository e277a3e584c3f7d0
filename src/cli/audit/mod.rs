//! `audit`.

mod certificate;
mod checkpoint;
mod description;
mod export;

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{ExitStatus, Failure, Options, input};
use crate::evidence::{MAX_CERTIFICATE_BYTES, VerifierKey};
use crate::gateway::audit::AuditError;
use crate::kernel::ChainError;
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check both databases, the keys and every receipt's seal, and name the first fault
    Verify {
        /// Also check that the chain still reaches this checkpoint, in either format
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Verify the chain, and print a signed statement of its end, to be kept elsewhere
    Checkpoint {
        /// `signed-note` can be checked with the public key; `json` only with the workspace
        #[arg(long, value_enum, default_value = "json")]
        format: checkpoint::Format,
    },
    /// Print the public key that verifies signed-note checkpoints and certificates
    PublicKey,
    /// Print the proof that the log only grew between two signed-note checkpoints
    ProveConsistency(checkpoint::Pair),
    /// Check such a proof; this needs no workspace
    VerifyConsistency {
        #[command(flatten)]
        pair: checkpoint::Pair,
        /// The output of `audit prove-consistency`
        #[arg(long, value_name = "FILE")]
        proof: PathBuf,
        #[command(flatten)]
        key: PublicKeyArgument,
    },
    /// Print the certificate of one request, with its content, as JSON
    Certificate {
        /// The request's id
        id: String,
    },
    /// Check a certificate, and say what it proves; this needs no workspace
    VerifyCertificate {
        /// The output of `audit certificate`, or - for stdin
        file: PathBuf,
        #[command(flatten)]
        key: PublicKeyArgument,
        /// Require every answer to be signed with its reviewer's key in this OpenSSH file
        #[arg(long, value_name = "FILE")]
        allowed_signers: Option<PathBuf>,
    },
    /// Print every receipt, as JSON Lines
    Export {
        /// Add the digests of content that is still kept; they confirm a guess at that content
        #[arg(long)]
        digests: bool,
    },
    /// Print the receipts of one request and its edits, with the precise reasons
    Trace {
        /// A request's id, or a correlation id
        id: String,
    },
}

#[derive(clap::Args)]
pub(super) struct PublicKeyArgument {
    /// The output of `audit public-key`, or a file that has it
    #[arg(long, value_name = "KEY")]
    public_key: String,
}

impl PublicKeyArgument {
    fn load(&self) -> Result<VerifierKey, Failure> {
        let path = Path::new(&self.public_key);
        let key = match self.public_key.trim().parse() {
            Err(_) if path.exists() => read_text(path)?.trim().parse(),
            key => key,
        };
        key.map_err(|error| {
            Failure::cannot_run(format!(
                "--public-key is not a key or a file with one, so nothing was verified: {error}."
            ))
        })
    }
}

impl From<AuditError> for Failure {
    fn from(error: AuditError) -> Self {
        match error {
            AuditError::Broken(error) => error.into(),
            AuditError::Store(error) => error.into(),
        }
    }
}

impl From<ChainError> for Failure {
    fn from(error: ChainError) -> Self {
        Self::refused(format!("The evidence does not verify: {error}. Compare it with a backup."))
    }
}

pub(super) fn run(options: &Options, command: &Command) -> Result<ExitStatus, Failure> {
    match command {
        Command::Verify { checkpoint } => checkpoint::verify_chain(options, checkpoint.as_deref()),
        Command::Checkpoint { format } => checkpoint::print_checkpoint(options, *format),
        Command::PublicKey => checkpoint::print_public_key(options),
        Command::ProveConsistency(pair) => checkpoint::prove_consistency(options, pair),
        Command::VerifyConsistency { pair, proof, key } => {
            checkpoint::verify_consistency(pair, proof, &key.load()?)
        }
        Command::Certificate { id } => certificate::print_certificate(options, id),
        Command::VerifyCertificate { file, key, allowed_signers } => {
            certificate::verify_certificate(file, &key.load()?, allowed_signers.as_deref())
        }
        Command::Export { digests } => export::print_all(options, *digests),
        Command::Trace { id } => export::print_trace(options, id),
    }?;
    Ok(ExitStatus::Done)
}

/// Reads a certificate, or one of the smaller files that these commands take.
fn read_text(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let mut file = input::open(Some(path))?.take(MAX_CERTIFICATE_BYTES as u64 + 1);
    file.read_to_end(&mut bytes).map_err(input::to_input_error)?;
    let refuse = |cause| {
        let name = text::show(&path.to_string_lossy());
        Failure::refused(format!(
            "{name} {cause}, so nothing was verified. Give the file as it was printed."
        ))
    };
    if bytes.len() > MAX_CERTIFICATE_BYTES {
        return Err(refuse(format!("is larger than {} MiB", MAX_CERTIFICATE_BYTES >> 20)));
    }
    let text = String::from_utf8(bytes).map_err(|_| refuse("is not UTF-8".into()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
