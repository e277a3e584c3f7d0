//! An HTTP reply, decoded and with credentials redacted.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_LOCATION, HeaderMap, LOCATION};
use regex::Regex;
use serde_json::{Map, Value};
use url::Url;

use crate::connector::decode::{
    decode_text, is_json, is_json_lines, parse_content_type, parse_json, parse_json_lines,
};
use crate::connector::mapping::{Mapping, Pointer};
use crate::connector::redaction::Secrets;
use crate::connector::status::parse_retry_after;
use crate::connector::text_reader::{TextReader, hash_with_defect};
use crate::connector::transport::Response;
use crate::kernel::{Declaration, Digest, FactsText, Record, TextDefect, lazy_json};

/// Matches a login page, which a proxy may return instead of forwarding the request.
static LOGIN_PAGE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(
        r#"(?i)type=["']?password|SAMLRequest|<(title|h1)[^>]*>[^<]*(?-u:\b)((sign|log)[ _-]?(in|on)|session (has )?expired|captcha)(?-u:\b)"#,
    )
});
/// The path segments and query parameters of a login URL, in lower case.
const LOGIN_NAMES: &str = "auth authenticate authorize client_id log-in log_in login logon oauth \
    oauth2 openid-connect saml samlrequest session sign-in sign_in signin sso";

pub(super) struct Reply {
    pub status: StatusCode,
    /// JSON, or else text. Null if the body is empty or was not received.
    pub body: Value,
    /// Why `body` is incomplete, or is not the JSON that its `Content-Type` declares.
    pub body_error: Option<String>,
    /// The digest of a body that is not valid text, since `body` then loses bytes.
    pub binary_digest: Option<Digest>,
    /// The request's URL.
    pub url: Url,
    /// The body as it was received, if `keeps_bytes` was set. Credentials are not redacted from it.
    bytes: Vec<u8>,
    headers: HeaderMap,
    secrets: Arc<Secrets>,
}

impl Reply {
    pub fn new(
        response: Response,
        bytes: Result<Vec<u8>, String>,
        secrets: Arc<Secrets>,
        keeps_bytes: bool,
    ) -> Self {
        let mut reply = Self {
            status: response.status,
            body: Value::Null,
            body_error: None,
            binary_digest: None,
            url: response.url,
            bytes: Vec::new(),
            headers: response.headers,
            secrets,
        };
        match bytes {
            Ok(bytes) if bytes.is_empty() => {}
            Ok(bytes) => {
                reply.decode_body(&bytes);
                if keeps_bytes {
                    reply.bytes = bytes;
                }
            }
            Err(cause) => reply.body_error = Some(cause),
        }
        reply
    }

    fn decode_body(&mut self, bytes: &[u8]) {
        let media_type = parse_content_type(&self.headers);
        let (text, is_lossy) = decode_text(bytes, media_type.as_ref());
        self.binary_digest = is_lossy.then(|| Digest::from_parts(&[bytes]));
        let declares_json = media_type.as_ref().is_some_and(is_json);
        let parsed = if media_type.as_ref().is_some_and(is_json_lines) {
            parse_json_lines(&text)
        } else {
            parse_json(&text).or_else(|| parse_json_lines(&text).filter(|_| declares_json))
        };
        if parsed.is_none() && declares_json {
            self.body_error = Some("the reply is not the JSON that it claims to be".into());
        }
        self.body = self.secrets.sanitize(parsed.unwrap_or_else(|| text.into()));
    }

    /// Reads the text that `mapping` selects, if `operation` reads one. The reply must have kept its
    /// bytes.
    pub fn extract_text(&self, mapping: &Mapping, operation: &Declaration) -> Option<FactsText> {
        let reader = TextReader::new(operation, &self.secrets)?;
        mapping.extract_text(&self.body, reader).or_else(|| Some(self.read_whole_text(reader)))
    }

    /// Calls [`Mapping::restore_number_literals`] with the body, if the reply has kept its bytes.
    pub fn restore_number_literals(
        &self,
        mapping: &Mapping,
        record: &mut Record,
        operation: &Declaration,
    ) {
        if mapping.has_number_facts(operation) {
            let (text, _) = decode_text(&self.bytes, parse_content_type(&self.headers).as_ref());
            mapping.restore_number_literals(record, operation, &text);
        }
    }

    fn read_whole_text(&self, reader: TextReader<'_>) -> FactsText {
        let (decoded, is_lossy) =
            decode_text(&self.bytes, parse_content_type(&self.headers).as_ref());
        if is_lossy {
            return hash_with_defect(TextDefect::NotText, &self.bytes);
        }
        // JSON can escape a credential so that only `body`, which was parsed, shows it.
        if self.secrets.has_credentials()
            && self.secrets.is_exposed_or_redacted_in(&lazy_json::to_plain_text(&self.body))
        {
            return hash_with_defect(TextDefect::Redacted, &self.bytes);
        }
        // Decoding removes a byte-order mark, which is part of the text that a write replaces.
        let mark = if self.bytes.starts_with("\u{feff}".as_bytes()) { "\u{feff}" } else { "" };
        reader.read_decoded(&[mark, &decoded].concat())
    }

    pub fn header(&self, name: &str) -> Option<String> {
        Some(self.secrets.redact(self.headers.get(name)?.to_str().ok()?.to_owned()))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        parse_retry_after(self.status, &self.headers)
    }

    /// Checks that the status is 2xx, that the body is readable, and that the value at `proof` is
    /// present and not false.
    pub fn check_success(&self, proof: Option<&Pointer>) -> Result<(), String> {
        let lacks_proof =
            |proof: &Pointer| proof.find(&self.body).is_none_or(|found| *found == false);
        let problem = match &self.body_error {
            _ if !self.status.is_success() => return Err(self.describe_status()),
            Some(cause) => cause,
            None if proof.is_some_and(lacks_proof) => "the reply lacks its `proof`",
            None => return Ok(()),
        };
        Err(format!("{}, but {problem}", self.describe_status()))
    }

    /// The body, if it is HTML with markup. Many frameworks label plain text as HTML.
    pub fn html_page(&self) -> Option<&str> {
        let is_html = parse_content_type(&self.headers)?.essence_str().contains("html");
        self.body.as_str().filter(|text| is_html && text.contains('<'))
    }

    /// Whether the reply is a login page, or a redirect to one.
    pub fn is_login_response(&self) -> bool {
        if !self.status.is_redirection() {
            let is_login = |page| LOGIN_PAGE.as_ref().is_ok_and(|login| login.is_match(page));
            return self.html_page().is_some_and(is_login);
        }
        let location = self.header(LOCATION.as_str()).and_then(|text| self.url.join(&text).ok());
        // A name that is also in the request's URL is part of the resource's path, and not a sign
        // of a login URL.
        let own_names = list_url_names(&self.url);
        location.iter().flat_map(list_url_names).any(|name| {
            LOGIN_NAMES.split(' ').any(|login| login == name) && !own_names.contains(&name)
        })
    }

    /// The URL of the resource that the reply describes, if it names one: `Location` for a 201,
    /// and otherwise `Content-Location`.
    pub fn resource_url(&self) -> Option<Url> {
        let created = self.headers.get(LOCATION).filter(|_| self.status == StatusCode::CREATED);
        let location = created.or(self.headers.get(CONTENT_LOCATION))?;
        self.url.join(&String::from_utf8_lossy(location.as_bytes())).ok()
    }

    /// The status for an error message.
    pub fn describe_status(&self) -> String {
        let suffix =
            if self.status.is_redirection() { ", and redirects are not followed" } else { "" };
        format!("the server answered {}{suffix}", self.status)
    }

    /// Builds the output for the caller. `note` is an explanation from the gateway, which replaces
    /// `body_error`.
    pub fn into_output(self, note: Option<&str>) -> Value {
        let location = self.header(LOCATION.as_str()).filter(|_| self.status.is_redirection());
        let note = note.map(str::to_owned).or(self.body_error);
        let mut output = Map::new();
        output.insert("status".into(), self.status.as_u16().into());
        output.insert("body".into(), self.body);
        output.extend(location.map(|location| ("location".into(), location.into())));
        output.extend(note.map(|note| ("note".into(), note.into())));
        output.into()
    }
}

/// The first label of the host, the path segments without extensions and the query parameters' names.
fn list_url_names(url: &Url) -> Vec<String> {
    let parts = url.host_str().into_iter().chain(url.path().split('/'));
    let stems = parts.filter_map(|part| part.split('.').next()).map(str::to_ascii_lowercase);
    stems.chain(url.query_pairs().map(|(name, _)| name.to_ascii_lowercase())).collect()
}
