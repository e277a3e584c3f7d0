//! The private file in which `login` keeps the session for one server.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::LoginParameters;
use super::id_token::StandardClaims;
use crate::api::remote::{RemoteError, parse_server_url};
use crate::kernel::{Digest, Timestamp};
use crate::workspace::{create_private_directory, write_private};

/// An ID token is renewed this long before it expires, or at half of its lifetime if that is later.
const RENEWAL_MARGIN_MILLISECONDS: i64 = 60_000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionData {
    /// The `--server-ca` of `login`.
    pub server_ca: Option<PathBuf>,
    pub(super) parameters: LoginParameters,
    pub(super) scope: String,
    pub(super) token_endpoint: String,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) refresh_token: Option<String>,
    pub(super) id_token: StoredIdToken,
}

impl SessionData {
    pub fn id_token(&self) -> &str {
        &self.id_token.encoded
    }

    pub fn is_renewable(&self) -> bool {
        self.refresh_token.is_some()
    }
}

/// An ID token, with its times on this machine's clock.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredIdToken {
    pub encoded: String,
    pub subject: String,
    pub renews: Timestamp,
    pub expires: Timestamp,
}

impl StoredIdToken {
    /// Parses a token endpoint's `response`. The signature is left for the server to verify.
    pub fn parse(response: &Value, max_token_seconds: u32) -> Option<Self> {
        let id_token = response.get("id_token")?.as_str()?;
        let payload = jsonwebtoken::dangerous::insecure_decode_claims(id_token).ok()?;
        let StandardClaims { subject, issued, expires } =
            StandardClaims::parse(&payload, max_token_seconds)?;
        let (now, lifetime) = (read_clock(), expires.0 - issued.0);
        // If the clocks disagree, count the lifetime from now.
        let remaining =
            Some(expires.0 - now.0).filter(|remaining| (1..=lifetime).contains(remaining));
        let remaining = remaining.unwrap_or(lifetime);
        let expires = Timestamp(now.0 + remaining);
        let renews = Timestamp(expires.0 - RENEWAL_MARGIN_MILLISECONDS.min(remaining / 2));
        Some(Self { encoded: id_token.into(), subject, renews, expires })
    }
}

pub(super) fn read_clock() -> Timestamp {
    jiff::Timestamp::now().into()
}

/// The file's name is a hash of the server's whole URL, so no other server gets its tokens.
#[derive(Clone)]
pub(crate) struct SessionFile {
    path: PathBuf,
}

impl SessionFile {
    pub fn locate(server_url: &str) -> Result<Self, RemoteError> {
        let url = parse_server_url(server_url)?;
        let base = etcetera::choose_base_strategy()
            .map_err(|_| RemoteError::Setup("there is no home directory for the session".into()))?;
        let directory =
            base.state_dir().unwrap_or_else(|| base.data_dir()).join("countersign/sessions");
        let name = Digest::from_parts(&[url.as_str().trim_end_matches('/').as_bytes()]);
        Ok(Self { path: directory.join(format!("{}.json", hex::encode(name.0))) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns `None` if the file is missing or is not a session.
    pub fn read(&self) -> io::Result<Option<SessionData>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => Ok(serde_json::from_slice(&result?).ok()),
        }
    }

    /// Blocks until no other process is changing the session.
    pub fn lock(&self) -> io::Result<LockedSessionFile> {
        create_private_directory(self.path.parent().unwrap_or(&self.path))?;
        let lock_path = self.path.with_extension("lock");
        let lock = File::options().append(true).create(true).mode(0o600).open(lock_path)?;
        lock.lock()?;
        Ok(LockedSessionFile { path: self.path.clone(), _lock: lock })
    }
}

pub(crate) struct LockedSessionFile {
    path: PathBuf,
    _lock: File,
}

impl LockedSessionFile {
    pub fn write(&self, session: &SessionData) -> io::Result<()> {
        write_private(&self.path, &serde_json::to_vec(session)?, true)
    }

    pub fn delete(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}
