//! Loads the server's TLS certificate and key, and loads them again when they are renewed.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

use super::error::ServeError;
use crate::kernel::Digest;
use crate::text;

/// Receives the current `TlsAcceptor`, which each new connection uses.
pub(super) type CurrentAcceptor = watch::Receiver<TlsAcceptor>;

/// The certificate's and the key's files. They are compared by content, so that a replaced symlink
/// or a preserved mtime needs no special case.
pub(super) struct CertificateWatcher {
    certificate_path: PathBuf,
    key_path: PathBuf,
    acceptor: watch::Sender<TlsAcceptor>,
    /// The digest of the files at the last poll.
    polled_digest: Option<Digest>,
    /// The digest of the files at the last attempt to load them.
    attempted_digest: Option<Digest>,
}

impl CertificateWatcher {
    pub fn new(certificate_path: &Path, key_path: &Path) -> Result<Self, ServeError> {
        // The digest is computed first, so that a later change is never missed.
        let digest = compute_digest(certificate_path, key_path);
        let acceptor = build_acceptor(certificate_path, key_path).map_err(ServeError::Tls)?;
        Ok(Self {
            certificate_path: certificate_path.to_owned(),
            key_path: key_path.to_owned(),
            acceptor: watch::Sender::new(acceptor),
            polled_digest: digest,
            attempted_digest: digest,
        })
    }

    pub fn subscribe(&self) -> CurrentAcceptor {
        self.acceptor.subscribe()
    }

    /// Loads the files if they have changed and have been equal in two consecutive polls, and then
    /// returns the result. After an error, the previous certificate stays in use.
    pub fn poll(&mut self) -> Option<Result<(), String>> {
        let digest = compute_digest(&self.certificate_path, &self.key_path);
        let is_stable = std::mem::replace(&mut self.polled_digest, digest) == digest;
        if !is_stable || std::mem::replace(&mut self.attempted_digest, digest) == digest {
            return None;
        }
        if digest.is_none() {
            return Some(Err("the certificate or the key is not a readable regular file".into()));
        }
        let acceptor = build_acceptor(&self.certificate_path, &self.key_path);
        Some(acceptor.map(|acceptor| drop(self.acceptor.send_replace(acceptor))))
    }
}

/// Returns `None` unless both are readable regular files. A pipe can be read only once.
fn compute_digest(certificate_path: &Path, key_path: &Path) -> Option<Digest> {
    let read_file = |path: &Path| path.is_file().then(|| fs::read(path).ok()).flatten();
    Some(Digest::from_fields("tls", &[&read_file(certificate_path)?, &read_file(key_path)?]))
}

fn build_acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let to_error = |path: &Path, name: &str, error: &dyn Display| {
        let path = text::show(&path.to_string_lossy());
        format!("{path} is not {name}: {}", text::show(&error.to_string()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| to_error(certificate, "a readable PEM certificate chain", &error))?;
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| to_error(key, "a readable PEM private key", &error))?;
    #[expect(deprecated, reason = "ring builds with a C compiler alone")]
    let mut config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| to_error(certificate, "a certificate for that key", &error))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
