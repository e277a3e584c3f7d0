//! `audit certificate` and `audit verify-certificate`.

use std::io::{self, Write};
use std::path::Path;

use super::description::describe_certificate;
use super::read_text;
use crate::cli::output::JsonLinesWriter;
use crate::cli::{Failure, Options, SessionUse, parse_request_id};
use crate::evidence::{AllowedSigners, Certificate, VerifierKey};
use crate::text;

pub(super) fn print_certificate(options: &Options, id: &str) -> Result<(), Failure> {
    let id = parse_request_id(id)?;
    let certificate = match options.connect_remote_without_operations(SessionUse::Always)? {
        Some(remote) => remote.get_certificate(id).wait()?,
        None => {
            let workspace = options.open_workspace()?;
            let (mut store, keys) = (workspace.open_store()?, workspace.load_keyring()?);
            workspace.issue_certificate(&store.read()?, &keys, id)?
        }
    };
    Ok(JsonLinesWriter::print(&certificate)?)
}

pub(super) fn verify_certificate(
    path: &Path,
    key: &VerifierKey,
    signers_path: Option<&Path>,
) -> Result<(), Failure> {
    let signers = signers_path.map(load_allowed_signers).transpose()?;
    let verified = Certificate::verify(read_text(path)?.as_bytes(), key).and_then(|certificate| {
        signers.iter().try_for_each(|signers| certificate.verify_signers(signers))?;
        Ok(certificate)
    });
    let certificate = verified.map_err(|error| {
        Failure::refused(format!("The certificate does not verify: {error}. Do not rely on it."))
    })?;
    Ok(io::stdout().write_all(describe_certificate(&certificate, signers.is_some()).as_bytes())?)
}

fn load_allowed_signers(path: &Path) -> Result<AllowedSigners, Failure> {
    AllowedSigners::parse(&read_text(path)?).map_err(|error| {
        let name = text::show(&path.to_string_lossy());
        Failure::cannot_run(format!("Nothing was verified. In {name}, {error}."))
    })
}
