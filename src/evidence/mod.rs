//! Evidence for people who have no workspace: the public log of receipts, its checkpoints, and the
//! certificate of one request. `docs/evidence-formats.md` specifies each format.

mod allowed_signers;
mod certificate;
mod checkpoint;
mod claims;
mod export;
mod log;
mod merkle;
mod note;

pub use allowed_signers::AllowedSigners;
pub use certificate::{Certificate, IssueError, MAX_CERTIFICATE_BYTES};
pub use checkpoint::{ConsistencyProof, LogCheckpoint, LogKey};
pub use claims::{Answer, Claims};
pub use export::export_receipt;
pub use log::{Log, TreeCache};
pub use note::VerifierKey;

#[cfg(test)]
pub(crate) use certificate::{CertificateError, sign_document};
