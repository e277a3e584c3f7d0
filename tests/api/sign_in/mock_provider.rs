//! An OpenID Connect provider on loopback, with the device flow and rotating refresh tokens.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

pub const CLIENT_ID: &str = "countersign";

pub struct ProviderState {
    /// It ends with a slash, as Auth0's does.
    pub issuer: String,
    /// The published keys and their ids. The last one signs.
    pub keys: Vec<(String, EcdsaKeyPair)>,
    /// The claims of the person who approves a device code.
    pub person: Value,
    pub token_seconds: i64,
    /// The error codes with which the next token requests are answered, last first.
    pub token_errors: Vec<&'static str>,
    pub omits_id_token: bool,
    pub is_unavailable: bool,
    pub key_fetch_count: usize,
    /// Only the refresh token with this number is valid.
    pub refresh_token_number: usize,
    pub rejected_refresh_count: usize,
    pub revoked_tokens: Vec<String>,
}

#[derive(Clone)]
pub struct MockProvider(Arc<Mutex<ProviderState>>);

impl MockProvider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self(Arc::new(Mutex::new(ProviderState {
            issuer: format!("http://{}/", listener.local_addr().unwrap()),
            keys: vec![generate_key("first")],
            person: Value::Null,
            token_seconds: 600,
            token_errors: Vec::new(),
            omits_id_token: false,
            is_unavailable: false,
            key_fetch_count: 0,
            refresh_token_number: 0,
            rejected_refresh_count: 0,
            revoked_tokens: Vec::new(),
        })));
        let server = provider.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| server.serve_request(stream));
        });
        provider
    }

    pub fn lock_state(&self) -> MutexGuard<'_, ProviderState> {
        self.0.lock().unwrap()
    }

    fn serve_request(&self, mut stream: TcpStream) {
        let mut reader = BufReader::new(&stream);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        let (Some(request_line), Ok(())) = (head.first(), reader.read_exact(&mut body)) else {
            return;
        };
        let form = form_urlencoded::parse(&body).into_owned().collect();
        let (status, body) =
            self.lock_state().respond(request_line.split(' ').nth(1).unwrap(), &form);
        drop(write!(stream, "HTTP/1.1 {status} Status\r\nconnection: close\r\n\r\n{body}"));
    }
}

impl ProviderState {
    /// Signs an ID token. `claims` overrides the standard ones, and a null removes one.
    pub fn sign_token(&self, claims: &Value) -> String {
        self.sign_with_header(&json!({}), claims)
    }

    pub fn sign_with_header(&self, header: &Value, claims: &Value) -> String {
        let ((key_id, key), now) = (self.keys.last().unwrap(), read_seconds());
        let standard_claims = json!({"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + self.token_seconds});
        let parts = [
            merge_objects(&json!({"alg": "ES256", "kid": key_id}), header),
            merge_objects(&standard_claims, claims),
        ];
        let message = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = key.sign(&SystemRandom::new(), message.as_bytes()).unwrap();
        format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))
    }

    fn respond(&mut self, path: &str, form: &HashMap<String, String>) -> (u16, Value) {
        let issuer = &self.issuer;
        let body = match path {
            _ if self.is_unavailable => return (503, Value::Null),
            "/.well-known/openid-configuration" => json!({
                "issuer": issuer, "jwks_uri": format!("{issuer}keys"),
                "token_endpoint": format!("{issuer}token"),
                "device_authorization_endpoint": format!("{issuer}device"),
                "revocation_endpoint": format!("{issuer}revoke"),
            }),
            "/keys" => {
                self.key_fetch_count += 1;
                let keys = self.keys.iter().map(|(id, key)| {
                    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                    let [x, y] = [x, y].map(|coordinate| URL_SAFE_NO_PAD.encode(coordinate));
                    json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "kid": id, "x": x, "y": y})
                });
                json!({"keys": keys.chain([json!({"kty": "unknown"})]).collect::<Vec<_>>()})
            }
            "/device" => json!({
                "device_code": "device-code", "user_code": "ABCD-EFGH",
                "verification_url": format!("{issuer}activate"), "interval": "1", "expires_in": 60,
            }),
            "/token" => return self.issue_tokens(form),
            "/revoke" => {
                self.revoked_tokens.push(form["token"].clone());
                Value::Null
            }
            _ => return (404, Value::Null),
        };
        (200, body)
    }

    fn issue_tokens(&mut self, form: &HashMap<String, String>) -> (u16, Value) {
        if let Some(code) = self.token_errors.pop() {
            return (400, json!({"error": code}));
        }
        let expected_token = format!("refresh-{}", self.refresh_token_number);
        if form.get("refresh_token").is_some_and(|token| *token != expected_token) {
            self.rejected_refresh_count += 1;
            return (400, json!({"error": "invalid_grant"}));
        }
        self.refresh_token_number += 1;
        let id_token = (!self.omits_id_token).then(|| self.sign_token(&self.person));
        let refresh_token = format!("refresh-{}", self.refresh_token_number);
        (
            200,
            json!({"access_token": "opaque", "id_token": id_token, "refresh_token": refresh_token}),
        )
    }
}

pub fn generate_key(id: &str) -> (String, EcdsaKeyPair) {
    let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
    let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
    (id.into(), EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).unwrap())
}

pub fn read_seconds() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// Returns `base` with the fields of `overrides`, and without those that are null there.
pub fn merge_objects(base: &Value, overrides: &Value) -> Value {
    let mut fields = base.as_object().unwrap().clone();
    fields.extend(overrides.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    fields.into()
}
