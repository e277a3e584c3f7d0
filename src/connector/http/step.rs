//! The template of one HTTP request: its validation, and the request that it builds.

use std::collections::BTreeMap;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use url::Url;

use super::body::{BodyFormat, is_plain_key};
use super::style::Styles;
use crate::connector::net::{FORM_MEDIA_TYPE, RESERVED, parse_header_name};
use crate::connector::template::{
    JsonTemplate, Placeholder, PlaceholderUse, Text, Values, check_placeholders,
};
use crate::connector::transport::Request;
use crate::kernel::Declaration;

/// The template of one request. `Reply` is the configuration for interpreting its reply.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step<Reply> {
    #[serde(default)]
    pub method: Method,
    pub path: Text,
    #[serde(default)]
    query: BTreeMap<String, Text>,
    #[serde(default)]
    query_styles: Styles,
    #[serde(default)]
    headers: BTreeMap<String, Text>,
    body: Option<JsonTemplate>,
    /// A `body` that is sent as a form, whatever the connector's `Content-Type` is.
    form: Option<JsonTemplate>,
    #[serde(default)]
    form_styles: Styles,
    #[serde(default)]
    pub reply: Reply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Method {
    #[default]
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

impl<Reply> Step<Reply> {
    pub fn list_placeholders(&self) -> Vec<PlaceholderUse<'_>> {
        let path = self.path.list_placeholders().map(|(placeholder, _)| (placeholder, false));
        let named =
            self.query.values().chain(self.headers.values()).flat_map(Text::list_placeholders);
        path.chain(named)
            .chain(self.body.iter().chain(&self.form).flat_map(JsonTemplate::list_placeholders))
            .collect()
    }

    pub fn has_placeholder(&self, expected: &Placeholder) -> bool {
        self.list_placeholders().iter().any(|(placeholder, _)| *placeholder == expected)
    }

    /// Whether `other` has the same method, path, query and body.
    pub fn has_same_target<Other>(&self, other: &Step<Other>) -> bool {
        (self.method, &self.path, &self.query, &self.body, &self.form)
            == (other.method, &other.path, &other.query, &other.body, &other.form)
    }

    /// Validates the request in the table `key`. `available` lists the `$` placeholders that have
    /// a value there, and `default_content_type` comes from the connector's `headers`.
    pub fn check(
        &self,
        key: &str,
        available: &[Placeholder],
        default_content_type: Option<&str>,
        operation: &Declaration,
    ) -> Result<(), String> {
        let sample = self.path.render_sample();
        // The URL parser removes a tab or a line break, which could join two dots.
        let is_forbidden = |c: char| matches!(c, '?' | '#' | '\\') || c.is_ascii_control();
        if !sample.starts_with('/') || sample.contains(is_forbidden) || has_dot_segment(&sample) {
            return Err(format!(
                "`{key}.path` must start with / and have no ?, #, \\, control character or .. of its own; a query goes in `query`"
            ));
        }
        self.headers.keys().try_for_each(|name| parse_header_name(name).map(drop))?;
        check_placeholders(&self.list_placeholders(), key, available, operation)?;
        if let Some(name) = self.query_styles.keys().find(|name| !self.query.contains_key(*name)) {
            return Err(format!("`{key}.query_styles.{name}` is not in `query`; correct the name"));
        }
        match &self.form {
            Some(form) => self.check_form(key, form, operation),
            None => self.check_body(key, default_content_type, operation),
        }
    }

    fn check_form(
        &self,
        key: &str,
        form: &JsonTemplate,
        operation: &Declaration,
    ) -> Result<(), String> {
        let has_other_content_type = self.headers.iter().any(|(name, value)| {
            CONTENT_TYPE == name.as_str()
                && (value.list_placeholders().next().is_some()
                    || BodyFormat::select(&value.render_sample(), form, operation)
                        != Ok(BodyFormat::Form))
        });
        let problem = if self.body.is_some() {
            "replaces `body`; remove one of them"
        } else if !form.has_type("object", operation) {
            "must be a table, or one object argument such as \"{body}\""
        } else if has_other_content_type {
            "sets the Content-Type; remove that header"
        } else {
            return Ok(());
        };
        Err(format!("`{key}.form` {problem}"))
    }

    /// Refuses a `Content-Type` in which the body cannot be encoded.
    fn check_body(
        &self,
        key: &str,
        default_content_type: Option<&str>,
        operation: &Declaration,
    ) -> Result<(), String> {
        let Some(body) = &self.body else { return Ok(()) };
        let header = self.headers.iter().find(|(name, _)| CONTENT_TYPE == name.as_str());
        let (content_type, source) = match (header, default_content_type) {
            (Some((name, value)), _) if value.list_placeholders().next().is_some() => {
                return Err(format!(
                    "`{key}.headers.{name}` selects the body's encoding, so it cannot have a placeholder; write the media type"
                ));
            }
            (Some((name, value)), _) => (value.render_sample(), format!("`{key}.headers.{name}`")),
            (None, Some(value)) => {
                (value.to_owned(), format!("`{key}.body` gets its connector's Content-Type, which"))
            }
            (None, None) => return Ok(()),
        };
        BodyFormat::select(&content_type, body, operation)
            .map(drop)
            .map_err(|cause| format!("{source} is {content_type}, but {cause}"))
    }

    /// Whether the method is PUT or PATCH, which update the resource at the request's URL.
    pub fn updates_target(&self) -> bool {
        matches!(self.method, Method::Put | Method::Patch)
    }

    /// Builds the request without its body. Returns `None` if a value would change the request's
    /// structure.
    pub fn build_head(&self, base: &Url, values: Values<'_>) -> Option<Request> {
        let path =
            self.path.render(values, encode_path_segment).filter(|path| !has_dot_segment(path))?;
        let mut url = base.clone();
        url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        for (name, value) in &self.query {
            if let Some(style) = self.query_styles.get(name) {
                if let Some(value) = JsonTemplate::Text(value.clone()).render(values) {
                    style.append_value(&mut url.query_pairs_mut(), name, &value)?;
                }
            } else if let Some(value) = value.render(values, Some) {
                url.query_pairs_mut().append_pair(name, &value);
            }
        }
        let mut request = Request::new(self.method.into(), url);
        for (name, value) in &self.headers {
            let (name, headers) = (parse_header_name(name).ok()?, &mut request.headers);
            match value.render(values, Some) {
                Some(value) => drop(headers.insert(name, parse_header_value(&value)?)),
                // There is no version because the resource did not exist at decision time. Require
                // that it still does not.
                None if name == IF_MATCH => {
                    headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
                }
                None => {}
            }
        }
        Some(request)
    }

    /// Builds the complete request. Returns `None` if a value would change the request's structure.
    pub fn build_request(
        &self,
        base: &Url,
        values: Values<'_>,
        default_content_type: Option<&str>,
        operation: &Declaration,
    ) -> Option<Request> {
        let mut request = self.build_head(base, values)?;
        let mut encoded = String::new();
        let body_and_type = match &self.form {
            Some(form) => Some((form, FORM_MEDIA_TYPE)),
            None => self.body.as_ref().zip(default_content_type.or(Some("application/json"))),
        };
        if let Some((template, default_type)) = body_and_type {
            let content_type = match request.headers.get(CONTENT_TYPE) {
                Some(own_type) => own_type.clone(),
                None => HeaderValue::from_str(default_type).ok()?,
            };
            let format =
                BodyFormat::select(content_type.to_str().ok()?, template, operation).ok()?;
            let body = match format {
                BodyFormat::Form => template.render_form(values),
                _ => template.render(values),
            };
            if let Some(body) = body {
                // Only a template's own field names may use bracket notation.
                if format == BodyFormat::Form && !matches!(template, JsonTemplate::Table(_)) {
                    body.as_object()?.keys().all(|key| is_plain_key(key)).then_some(())?;
                }
                encoded = format.encode(&body, &self.form_styles)?;
                request.headers.insert(CONTENT_TYPE, content_type);
            }
        }
        if !encoded.is_empty() {
            request.body = encoded.into();
        } else if matches!(self.method, Method::Post | Method::Put | Method::Patch) {
            // RFC 9110, section 8.6. Many servers answer 411 without it.
            request.headers.insert(CONTENT_LENGTH, HeaderValue::from(0));
        }
        Some(request)
    }
}

/// Percent-encodes `value` as one path segment. A slash is refused, because many servers decode
/// `%2F` before routing.
fn encode_path_segment(value: String) -> Option<String> {
    let is_data =
        !value.is_empty() && !value.contains(|c: char| c == '/' || c == '\\' || c.is_control());
    is_data.then(|| utf8_percent_encode(&value, RESERVED).to_string())
}

/// Whether `path` has a `.` or `..` segment. That includes `..;x`, since some servers strip path
/// parameters before they normalize, and `%2e`, which the URL parser treats as a dot.
fn has_dot_segment(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    let path = path.to_ascii_uppercase().replace("%3B", ";").replace("%2E", ".");
    path.split('/').any(|part| matches!(part.split(';').next(), Some("." | "..")))
}

/// Refuses surrounding whitespace and non-ASCII bytes. Servers trim the first and decode the second
/// inconsistently, so the value would differ from the reviewed one.
fn parse_header_value(value: &str) -> Option<HeaderValue> {
    HeaderValue::from_str(value).ok().filter(|_| value.is_ascii() && value.trim() == value)
}

impl Method {
    pub fn can_be_read_only(self) -> bool {
        matches!(self, Self::Get | Self::Post)
    }
}

impl From<Method> for http::Method {
    fn from(method: Method) -> Self {
        match method {
            Method::Get => Self::GET,
            Method::Post => Self::POST,
            Method::Put => Self::PUT,
            Method::Patch => Self::PATCH,
            Method::Delete => Self::DELETE,
        }
    }
}
