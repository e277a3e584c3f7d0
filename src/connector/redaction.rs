//! Holds resolved credentials, and redacts them from replies.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use parking_lot::RwLock;
use percent_encoding::utf8_percent_encode;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::decode::MAX_DEPTH;
use super::net::RESERVED;
use super::rewrite::Rewriter;
use super::secret::{SecretValues, Setting, SettingMap};
use crate::kernel::lazy_json;

const REDACTED: &str = "[redacted]";
/// A shorter credential is not redacted, because it would match ordinary text.
const MIN_SECRET_BYTES: usize = 4;
/// A shorter credential's Base64 form could match unrelated data.
const MIN_BASE64_BYTES: usize = 8;
/// A shorter password may be an ordinary word, and is redacted only with its user name.
const MIN_PASSWORD_BYTES: usize = 12;
/// [`RotatingSecrets`] keeps this many of its newest credentials, whatever their age.
const MIN_RETAINED_COUNT: usize = 6;

/// Credentials that change while a connector runs, such as access tokens. A replaced one is still
/// redacted for some time, because a call that carried it may be in flight.
pub(super) struct RotatingSecrets {
    /// Oldest first.
    entries: RwLock<Vec<RotatingSecret>>,
    /// How long a credential is kept after `MIN_RETAINED_COUNT` newer ones were added.
    retention: Duration,
}

struct RotatingSecret {
    value: SecretString,
    /// Its encodings, longest first.
    patterns: Vec<SecretString>,
    added_at: Instant,
}

impl RotatingSecrets {
    pub fn new(retention: Duration) -> Self {
        Self { entries: RwLock::default(), retention }
    }

    /// Makes `secret` the newest credential, and drops those whose retention has ended.
    pub fn add(&self, secret: &str) {
        let (patterns, mut entries) = (build_patterns([secret]), self.entries.write());
        entries.retain(|entry| entry.value.expose_secret() != secret);
        entries.push(RotatingSecret { value: secret.into(), patterns, added_at: Instant::now() });
        let successors = entries.iter().skip(MIN_RETAINED_COUNT);
        let expired_count =
            successors.take_while(|entry| entry.added_at.elapsed() > self.retention).count();
        entries.drain(..expired_count);
    }
}

/// Resolved headers or environment variables, with the patterns that redact their credentials.
#[derive(Default)]
pub(super) struct Secrets {
    values: Vec<(String, SecretString)>,
    /// Each credential and its encodings, longest first.
    redaction_patterns: Vec<SecretString>,
    rotating: Option<Arc<RotatingSecrets>>,
}

impl Secrets {
    pub fn read(named: &SettingMap, workspace: &Path) -> Result<Self, String> {
        Ok(Self::new(named, &SecretValues::read(named, workspace)?, None))
    }

    pub fn new(
        named: &SettingMap,
        values: &SecretValues,
        rotating: Option<Arc<RotatingSecrets>>,
    ) -> Self {
        let mut secrets = Self { rotating, ..Self::default() };
        for ((name, setting), secret) in named.iter().zip(values.expose()) {
            let (Setting::Plain(prefix)
            | Setting::Env { prefix, .. }
            | Setting::File { prefix, .. }) = setting;
            secrets.values.push((name.clone(), format!("{prefix}{secret}").into()));
            // A variable may hold "Bearer TOKEN", and a server may echo only the token.
            let token = secret.split_once(' ').map(|(_, token)| token);
            let login = decode_basic_login(&format!("{prefix}{secret}"));
            let password = login.as_deref().and_then(|login| Some(login.split_once(':')?.1));
            let password = password.filter(|password| password.len() >= MIN_PASSWORD_BYTES);
            let parts = [token, Some(secret), login.as_deref(), password];
            secrets.redaction_patterns.extend(build_patterns(parts.into_iter().flatten()));
        }
        sort_longest_first(&mut secrets.redaction_patterns);
        secrets
    }

    /// Each setting's name and plaintext value. They must be sent only to the system.
    pub fn expose(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.expose_secret()))
    }

    /// Calls `visit` with each redaction pattern.
    fn visit_patterns(&self, visit: impl FnMut(&str)) {
        let rotating = self.rotating.as_ref().map(|rotating| rotating.entries.read());
        let entries = rotating.iter().flat_map(|entries| entries.iter());
        (entries.flat_map(|entry| &entry.patterns).chain(&self.redaction_patterns))
            .map(ExposeSecret::expose_secret)
            .for_each(visit);
    }

    pub fn redact(&self, mut text: String) -> String {
        self.visit_patterns(|pattern| {
            if text.contains(pattern) {
                text = text.replace(pattern, REDACTED);
            }
        });
        text
    }

    /// Whether there is any credential to redact.
    pub fn has_credentials(&self) -> bool {
        !self.redaction_patterns.is_empty() || self.rotating.is_some()
    }

    /// Whether `text` contains a credential, or the marker that [`Self::redact`] writes for one.
    pub fn is_exposed_or_redacted_in(&self, text: &str) -> bool {
        let mut is_found = self.has_credentials() && text.contains(REDACTED);
        self.visit_patterns(|pattern| is_found = is_found || text.contains(pattern));
        is_found
    }

    /// Prepares `reply` for storage: redacts credentials, and converts values at `MAX_DEPTH` to
    /// text.
    pub fn sanitize(&self, reply: Value) -> Value {
        self.sanitize_at_depth(reply, 0, true)
    }

    /// `is_lazy` is false for the content of an unparsed node, which is plain JSON.
    fn sanitize_at_depth(&self, value: Value, depth: usize, is_lazy: bool) -> Value {
        let transform = |value, depth| self.sanitize_at_depth(value, depth, false);
        let rewriter = Rewriter { sorts_keys: false, transform: &transform };
        if is_lazy && let Some(node) = rewriter.rewrite_node(&value, depth) {
            return node;
        }
        if is_lazy && depth == MAX_DEPTH && lazy_json::contains_node(&value) {
            let text = lazy_json::to_plain_text(&value);
            return transform(serde_json::from_str(&text).unwrap_or(Value::String(text)), depth);
        }
        let inner = |value| self.sanitize_at_depth(value, depth + 1, is_lazy);
        let cleaned: Value = match value {
            Value::String(text) => return self.redact(text).into(),
            Value::Array(items) => items.into_iter().map(inner).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, field)| (self.redact(name), inner(field))).collect()
            }
            scalar => return scalar,
        };
        match depth {
            MAX_DEPTH => cleaned.to_string().into(),
            // A member that became a string can give its parent the shape of a node.
            _ if is_lazy => lazy_json::escape_outermost(cleaned),
            _ => cleaned,
        }
    }
}

/// The encodings of each of `secrets` that is long enough to redact, longest first.
fn build_patterns<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Vec<SecretString> {
    let secrets = secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES);
    let mut patterns: Vec<_> = secrets.flat_map(list_encodings).map(Into::into).collect();
    sort_longest_first(&mut patterns);
    patterns
}

fn sort_longest_first(patterns: &mut [SecretString]) {
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.expose_secret().len()));
}

/// The `user:password` in the value of an `Authorization: Basic` header.
fn decode_basic_login(header: &str) -> Option<String> {
    let (scheme, encoded) = header.split_once(' ')?;
    let bytes = STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    String::from_utf8(bytes).ok()
}

/// `secret`, and the forms that it has inside a URL, a JSON string, HTML or Base64.
fn list_encodings(secret: &str) -> BTreeSet<String> {
    let in_url = utf8_percent_encode(secret, RESERVED).to_string();
    let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    let in_html = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")]
        .into_iter()
        .fold(secret.to_owned(), |text, (character, entity)| text.replace(character, entity));
    let mut encodings = BTreeSet::from([
        secret.to_owned(),
        in_url.replace("%2F", "/"),
        in_url.replace("%20", "+"),
        in_url,
        in_json.replace('/', "\\/"),
        in_json,
        in_html,
    ]);
    // Inside longer data, the secret can start at any of three offsets in a Base64 group.
    for skipped in (0..3).filter(|_| secret.len() >= MIN_BASE64_BYTES) {
        let tail = secret.as_bytes().get(skipped..).unwrap_or_default();
        let whole_groups = tail.as_chunks::<3>().0.as_flattened();
        encodings
            .extend([STANDARD_NO_PAD.encode(whole_groups), URL_SAFE_NO_PAD.encode(whole_groups)]);
    }
    encodings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_credential(prefix: &str, credential: &str) -> Secrets {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("key"), credential).unwrap();
        let setting = Setting::File { file: "key".into(), prefix: prefix.into() };
        Secrets::read(&SettingMap::from([("Authorization".into(), setting)]), directory.path())
            .unwrap()
    }

    #[test]
    fn an_object_with_the_shape_of_a_node_is_redacted_as_data() {
        use serde_json::json;

        let secrets = read_credential("", "secret-key-123");
        let build_reply = |key: &str, count| {
            let imitation = json!({lazy_json::NODE_KEY: json!({"key": key}).to_string()});
            json!({"rows": vec![imitation; count]})
        };
        for count in [1, 20_000] {
            let reply =
                secrets.sanitize(lazy_json::to_value(&build_reply("secret-key-123", count)));
            let expected = build_reply(REDACTED, count).to_string();
            assert!(lazy_json::to_plain_text(&reply) == expected, "{count}");
        }
    }

    #[test]
    fn an_encoded_credential_is_redacted() {
        let secrets = read_credential("Bearer ", "k9/x+Qz&7w==");
        for encoded in ["k9%2Fx%2BQz%267w%3D%3D", r"k9\/x+Qz&7w==", "k9/x+Qz&amp;7w=="] {
            assert_eq!(secrets.redact(format!("({encoded})")), "([redacted])");
        }
        for context in ["", "a", "Bearer: "] {
            let encoded = STANDARD.encode(format!("{context}k9/x+Qz&7w== and more"));
            assert!(secrets.redact(encoded).contains(REDACTED), "{context:?}");
        }
        assert_eq!(secrets.redact("k9 is not the key".into()), "k9 is not the key");
    }

    #[test]
    fn the_password_in_a_basic_credential_is_redacted_and_the_user_is_not() {
        let secrets = read_credential("Basic ", &STANDARD.encode("admin:s3cret-enough"));
        assert_eq!(secrets.redact("admin sent s3cret-enough".into()), "admin sent [redacted]");
    }
}
