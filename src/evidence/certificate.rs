//! The certificate of one request: its content, and its receipts with their proofs of inclusion.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::allowed_signers::AllowedSigners;
use super::checkpoint::{LogCheckpoint, LogKey};
use super::claims::Claims;
use super::log::{LEAF_HEADER_BYTES, Log, encode_leaf_header};
use super::merkle;
use super::note::{NoteError, VerifierKey};
use crate::gateway::Error;
use crate::gateway::audit::AuditError;
use crate::kernel::{
    ChainError, Content, Digest, Event, Receipt, Request, RequestId, Salt, codec, json,
    write_canonical_json,
};
use crate::store::StoreError;
use crate::text;

/// The greatest size of a certificate. Escapes can make 1 MiB of content several times larger.
pub const MAX_CERTIFICATE_BYTES: usize = 32 << 20;
const FORMAT: &str = "countersign-certificate-v1";
/// The nesting depth of the arguments in a certificate's JSON.
const ARGUMENTS_DEPTH: usize = 2;

/// A certificate whose every field has been checked.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    format: &'static str,
    pub request_id: RequestId,
    pub content: Content,
    #[serde(flatten)]
    pub claims: Claims,
    salt: Option<Salt>,
    checkpoint: String,
    receipts: Vec<ProvenReceipt>,
    /// The number of receipts in the log at `checkpoint`.
    #[serde(skip)]
    pub log_size: u64,
}

/// The fields of a certificate from which the others are derived.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sources {
    request_id: RequestId,
    content: Content,
    salt: Option<Salt>,
    checkpoint: String,
    receipts: Vec<ProvenReceipt>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ProvenReceipt {
    sequence: i64,
    /// Base64.
    leaf: String,
    proof: Vec<Digest>,
}

/// Why a certificate does not verify.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("it is not JSON in the format `{FORMAT}`")]
    Malformed,
    #[error("its checkpoint {0}")]
    Checkpoint(#[from] NoteError),
    #[error("receipt {0} is not at that position in the checkpoint's log, or is out of order")]
    NotIncluded(i64),
    #[error("receipt {0} has a format that this version of Countersign does not know")]
    UnknownReceipt(i64),
    #[error("a receipt belongs to another request")]
    OtherRequest,
    #[error("its first receipt is not the proposal")]
    NoProposal,
    #[error("`content` or `salt` is not what the receipts commit to")]
    OtherContent,
    #[error("the signature of `{}` is not valid for this request and content", text::show(.0))]
    InvalidAnswerSignature(String),
    #[error("the answer of `{reviewer}` is signed with the key {1}, which the allowed signers do not list for them", reviewer = text::show(.0))]
    UnknownSigner(String, String),
    #[error("the answer of `{}` has no signature to check against the allowed signers", text::show(.0))]
    Unsigned(String),
    #[error("`{}` is not what the receipts say", text::show(.0))]
    OtherField(String),
    #[error("`signature` is not the log's signature of these fields")]
    InvalidSignature,
}

/// Why no certificate was issued.
#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("there is no such request")]
    NotFound,
    #[error("the request was rejected as invalid, or its content has been erased")]
    NoContent,
    #[error("the stored request does not match its receipts: {0}. Compare it with a backup")]
    Inconsistent(#[from] CertificateError),
    #[error("the evidence does not verify: {0}. Compare it with a backup")]
    Audit(#[from] AuditError),
}

impl IssueError {
    pub fn into_gateway_error(self) -> Error {
        match self {
            Self::NotFound => Error::NotFound,
            Self::Audit(AuditError::Store(error)) => error.into(),
            error => Error::NoCertificate(error.to_string()),
        }
    }
}

impl From<StoreError> for IssueError {
    fn from(error: StoreError) -> Self {
        Self::Audit(error.into())
    }
}

impl Certificate {
    /// Returns the signed certificate of request `id`, under a checkpoint of the whole `log`.
    pub fn issue(log: &mut Log<'_>, id: RequestId, key: &LogKey) -> Result<Value, IssueError> {
        let mut rows = log.snapshot.rows();
        let request = rows.get_request(id)?.ok_or(IssueError::NotFound)?;
        let content = rows.get_content(&request)?.ok_or(IssueError::NoContent)?;
        let mut receipts = Vec::new();
        for (sequence, leaf) in list_leaves(log, &request)? {
            let (leaf, proof) = (BASE64_STANDARD.encode(leaf), log.prove_inclusion(sequence)?);
            receipts.push(ProvenReceipt { sequence, leaf, proof });
        }
        let (salt, checkpoint) =
            (request.blinding().salt(), key.sign_checkpoint(log.compute_checkpoint()?));
        let sources = Sources { request_id: id, content, salt, checkpoint, receipts };
        Ok(sign_document(Self::from_sources(sources, &key.verifier)?.to_fields(), key))
    }

    /// Checks every field of the certificate in `bytes` against the log's public `key`.
    pub fn verify(bytes: &[u8], key: &VerifierKey) -> Result<Self, CertificateError> {
        let document =
            json::parse_wrapped(bytes, ARGUMENTS_DEPTH).map_err(|_| CertificateError::Malformed)?;
        let sources = Sources::deserialize(&document).map_err(|_| CertificateError::Malformed)?;
        let mut fields = match document {
            Value::Object(fields) if fields.get("format").is_some_and(|name| name == FORMAT) => {
                fields
            }
            _ => return Err(CertificateError::Malformed),
        };
        let signature = fields.shift_remove("signature");
        let certificate = Self::from_sources(sources, key)?;
        let expected = certificate.to_fields();
        let mut names = fields.keys().chain(expected.keys());
        if let Some(name) = names.find(|name| fields.get(*name) != expected.get(*name)) {
            return Err(CertificateError::OtherField(name.clone()));
        }
        let signature = signature.and_then(|value| BASE64_STANDARD.decode(value.as_str()?).ok());
        match key.is_signed(&build_signed_message(&fields.into()), &signature.unwrap_or_default()) {
            true => Ok(certificate),
            false => Err(CertificateError::InvalidSignature),
        }
    }

    /// Checks that each valid answer is signed with a key that `signers` allows for its reviewer.
    pub fn verify_signers(&self, signers: &AllowedSigners) -> Result<(), CertificateError> {
        self.claims.iter_valid_answers().try_for_each(|answer| match &answer.key {
            Some(key) if signers.allows(&answer.reviewer, key, answer.at) => Ok(()),
            Some(key) => {
                let fingerprint = key.fingerprint(Default::default()).to_string();
                Err(CertificateError::UnknownSigner(answer.reviewer.clone(), fingerprint))
            }
            None => Err(CertificateError::Unsigned(answer.reviewer.clone())),
        })
    }

    fn from_sources(sources: Sources, key: &VerifierKey) -> Result<Self, CertificateError> {
        let Sources { request_id, content, salt, checkpoint, receipts } = sources;
        let (head, mut last_sequence) = (LogCheckpoint::verify(&checkpoint, key)?, 0);
        let mut decoded = Vec::new();
        for receipt in &receipts {
            if std::mem::replace(&mut last_sequence, receipt.sequence) >= receipt.sequence {
                return Err(CertificateError::NotIncluded(receipt.sequence));
            }
            decoded.push(receipt.verify(head)?);
        }
        let claims = Claims::derive(request_id, (&content, salt), &decoded)?;
        Ok(Self {
            format: FORMAT,
            request_id,
            content,
            claims,
            salt,
            checkpoint,
            receipts,
            log_size: head.size,
        })
    }

    fn to_fields(&self) -> Map<String, Value> {
        // Every field of this struct always serializes.
        if let Ok(Value::Object(fields)) = serde_json::to_value(self) { fields } else { Map::new() }
    }

    /// Whether its receipts commit to every field of `content`, and not only to its digest.
    pub fn is_content_in_log(&self) -> bool {
        self.salt.is_some()
    }

    /// The number of its receipts.
    pub fn receipt_count(&self) -> usize {
        self.receipts.len()
    }
}

impl ProvenReceipt {
    /// Decodes the receipt, if it is in the log at `checkpoint`. `sequence` must be positive.
    fn verify(&self, checkpoint: LogCheckpoint) -> Result<Receipt, CertificateError> {
        let leaf = BASE64_STANDARD.decode(&self.leaf).map_err(|_| CertificateError::Malformed)?;
        let position = (self.sequence.unsigned_abs() - 1, merkle::hash_leaf([&leaf, &[]]));
        if !merkle::verify_inclusion(position, &self.proof, (checkpoint.size, checkpoint.root)) {
            return Err(CertificateError::NotIncluded(self.sequence));
        }
        let receipt = leaf.get(LEAF_HEADER_BYTES..).and_then(|body| codec::decode(body).ok());
        receipt.ok_or(CertificateError::UnknownReceipt(self.sequence))
    }
}

/// Lists the sequence numbers and the leaves of the receipts of `request`, except those that
/// changed nothing: copies, refused replies and unanswered challenges.
fn list_leaves(log: &Log<'_>, request: &Request) -> Result<Vec<(i64, Vec<u8>)>, AuditError> {
    let (mut leaves, mut answered_ids) = (Vec::new(), Vec::new());
    for sequence in request.list_all_receipts().into_iter().rev() {
        let mut found = None;
        log.snapshot.visit_receipt(sequence, |stored| {
            let leaf = [&encode_leaf_header(stored), stored.body].concat();
            found = stored.decode().ok().map(|receipt| (receipt.event, leaf));
            Ok(())
        })?;
        let (event, leaf) = found.ok_or(ChainError::Changed(sequence))?;
        match event {
            Event::Copied { .. } | Event::AnswerRefused { .. } => continue,
            Event::Challenged { acknowledgment_id, .. }
                if !answered_ids.contains(&acknowledgment_id) =>
            {
                continue;
            }
            Event::Answered { acknowledgment_id, .. } => answered_ids.push(acknowledgment_id),
            _ => {}
        }
        leaves.push((sequence, leaf));
    }
    leaves.reverse();
    Ok(leaves)
}

/// Adds `signature` to `fields`. It states that no receipt of the request was left out, which
/// proofs of inclusion cannot show.
pub fn sign_document(fields: Map<String, Value>, key: &LogKey) -> Value {
    let mut document = Value::Object(fields);
    let signature = BASE64_STANDARD.encode(key.sign(&build_signed_message(&document)).to_bytes());
    if let Some(fields) = document.as_object_mut() {
        fields.insert("signature".into(), signature.into());
    }
    document
}

/// Its first line is not the log's origin, so it is never the text of a checkpoint.
fn build_signed_message(document: &Value) -> Vec<u8> {
    let mut message = format!("{FORMAT}\n").into_bytes();
    write_canonical_json(document, &mut message);
    message
}
