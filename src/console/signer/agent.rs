//! The two requests of the SSH agent protocol that signing needs.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use ssh_key::encoding::{Decode, Decoder, Encode};
use ssh_key::{Error, PublicKey, Result, Signature};

const REQUEST_IDENTITIES: u8 = 11;
const IDENTITIES_ANSWER: u8 = 12;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
/// The flag that makes an RSA key sign with SHA-512. SSHSIG does not allow SHA-1.
const RSA_SHA2_512: u32 = 4;
/// OpenSSH's maximum message size.
const MAX_MESSAGE_BYTES: u32 = 256 << 10;
/// Includes the time that the user needs to touch a hardware security key.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Agent(UnixStream);

impl Agent {
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        Ok(Self(stream))
    }

    /// Lists the agent's keys, except those of an unknown type.
    pub fn list_keys(&mut self) -> Result<Vec<PublicKey>> {
        let response = self.exchange(&[REQUEST_IDENTITIES], IDENTITIES_ANSWER)?;
        let (mut reader, mut keys) = (Decoder::from_bytes(&response)?, Vec::new());
        for _ in 0..u32::decode(&mut reader)? {
            keys.extend(PublicKey::from_bytes(reader.read_string_bytes_ref()?).ok());
            let _comment = reader.read_string_bytes_ref()?;
        }
        Ok(keys)
    }

    pub fn sign(&mut self, key: &PublicKey, data: &[u8]) -> Result<Signature> {
        let mut request = vec![SIGN_REQUEST];
        key.to_bytes()?.encode(&mut request)?;
        data.encode(&mut request)?;
        (if key.key_data().is_rsa() { RSA_SHA2_512 } else { 0 }).encode(&mut request)?;
        let response = self.exchange(&request, SIGN_RESPONSE)?;
        Signature::try_from(Decoder::from_bytes(&response)?.read_string_bytes_ref()?)
    }

    /// Sends `request`, and returns the body of the response, which must have `expected_type`.
    fn exchange(&mut self, request: &[u8], expected_type: u8) -> Result<Vec<u8>> {
        let (mut message, mut length) = (Vec::new(), [0; 4]);
        request.encode(&mut message)?;
        self.0.write_all(&message)?;
        self.0.read_exact(&mut length)?;
        let mut response = vec![0; u32::from_be_bytes(length).min(MAX_MESSAGE_BYTES) as usize];
        self.0.read_exact(&mut response)?;
        response.strip_prefix(&[expected_type]).map(<[u8]>::to_vec).ok_or(Error::Crypto)
    }
}
