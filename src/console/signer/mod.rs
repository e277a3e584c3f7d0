//! Signs a reviewer's answer with their SSH key.

mod agent;

use std::path::{Path, PathBuf};

use ssh_key::{DotSsh, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

use self::agent::Agent;
use crate::kernel::{AnswerStatement, SIGNATURE_NAMESPACE};
use crate::text;

/// The hash that `ssh-keygen -Y sign` uses.
const HASH: HashAlg = HashAlg::Sha512;

/// What to sign, and with which keys.
#[derive(Debug)]
pub(super) struct SignatureRequest {
    pub statement: AnswerStatement,
    /// The reviewer's `ssh_keys`.
    pub keys: Vec<PublicKey>,
    pub is_required: bool,
}

/// Where a reviewer's private keys are.
#[derive(Debug, Default)]
pub struct Signer {
    /// The key that the reviewer named. No other is used then.
    selected: Option<PrivateKey>,
    agent_socket: Option<PathBuf>,
    key_directory: Option<DotSsh>,
}

impl Signer {
    /// Uses the key in `key_file`, or else ssh-agent and the keys in `~/.ssh`. The error is a
    /// complete message.
    pub fn from_environment(key_file: Option<&Path>) -> Result<Self, String> {
        let load = |path: &Path| {
            PrivateKey::read_openssh_file(path).map_err(|error| {
                let name = text::show(&path.to_string_lossy());
                format!("--ssh-key {name} cannot be read as an OpenSSH private key, so nothing ran: {error}.")
            })
        };
        Ok(Self {
            selected: key_file.map(load).transpose()?,
            agent_socket: std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            key_directory: DotSsh::new(),
        })
    }

    /// Returns the armored signature, or `None` if none is required and no key is available. It
    /// blocks while the agent waits for a touch or a confirmation. The error is a clause.
    pub(super) fn sign(&self, request: &SignatureRequest) -> Result<Option<String>, String> {
        let is_usable = |key: &PublicKey| {
            let mut listed = request.keys.iter().map(PublicKey::key_data);
            listed.any(|listed| listed == key.key_data())
                && self
                    .selected
                    .as_ref()
                    .is_none_or(|selected| selected.public_key().key_data() == key.key_data())
        };
        let message = request.statement.to_text();
        let signature = match self.sign_with_agent(&message, is_usable)? {
            Some(signature) => Some(signature),
            None => self.sign_with_file(&message, is_usable),
        };
        match signature.and_then(|signature| signature.to_pem(LineEnding::LF).ok()) {
            None if request.keys.is_empty() => {
                Err("policy requires your signature, and you have no `ssh_keys`. Give your public key to the administrator".into())
            }
            None if self.selected.is_some() => {
                Err("--ssh-key is not one of your `ssh_keys`, or needs a passphrase or a device. Check it, or add it with ssh-add".into())
            }
            None if request.is_required => {
                Err("policy requires your signature, and none of your `ssh_keys` is available. Run ssh-add, or start with --ssh-key FILE".into())
            }
            signature => Ok(signature),
        }
    }

    fn sign_with_agent(
        &self,
        message: &str,
        is_usable: impl Fn(&PublicKey) -> bool,
    ) -> Result<Option<SshSig>, String> {
        // A stale SSH_AUTH_SOCK is common, and means that there is no agent.
        let connected = self.agent_socket.as_deref().and_then(|path| Agent::connect(path).ok());
        let Some(mut agent) = connected else { return Ok(None) };
        let Some(key) = agent.list_keys().unwrap_or_default().into_iter().find(is_usable) else {
            return Ok(None);
        };
        let sign = || {
            let data = SshSig::signed_data(SIGNATURE_NAMESPACE, HASH, message.as_bytes())?;
            let signature = agent.sign(&key, &data)?;
            SshSig::new(key.into(), SIGNATURE_NAMESPACE, HASH, signature)
        };
        sign()
            .map(Some)
            .map_err(|_| "ssh-agent refused to sign, or did not reply. Try again".into())
    }

    fn sign_with_file(
        &self,
        message: &str,
        is_usable: impl Fn(&PublicKey) -> bool,
    ) -> Option<SshSig> {
        let found = self
            .key_directory
            .iter()
            .filter_map(|directory| directory.private_keys().ok())
            .flatten();
        let mut keys =
            self.selected.iter().cloned().chain(found).filter(|key| is_usable(key.public_key()));
        keys.find_map(|key| key.sign(SIGNATURE_NAMESPACE, HASH, message.as_bytes()).ok())
    }
}
