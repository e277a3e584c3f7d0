//! Generates the connector file for an API, with credentials for its security schemes.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;
use url::Url;

use super::document::{Document, get_string, list_members};
use super::endpoint::Endpoint;
use crate::connector::net::is_loopback;
use crate::workspace::config::Files;
use crate::workspace::setup::importer::find_unused_name;
use crate::workspace::setup::to_toml_string;

const DEFAULT_CLIENT_ID: &str = "countersign";
/// The maximum number of distinct security requirements that are compared.
const MAX_REQUIREMENT_COUNT: usize = 64;

/// The inputs of a new connector file.
pub(super) struct ConnectorOptions<'a> {
    pub name: &'a str,
    pub url: &'a str,
    pub timeout_seconds: u32,
    pub token_variable: Option<&'a str>,
    pub client_id: Option<&'a str>,
    /// The workspace's files, without the new connector's.
    pub files: &'a Files,
}

/// A security scheme that a connector can satisfy. The variants are in the order of preference.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scheme<'a> {
    ClientCredentials { token_url: String },
    Bearer,
    AuthorizationKey,
    HeaderKey { header: &'a str },
    Basic,
    CookieKey { cookie: &'a str },
}

/// The names of the schemes in one Security Requirement Object. All of them must be satisfied.
type Requirement<'a> = BTreeSet<&'a String>;

fn list_schemes(document: &Document) -> impl Iterator<Item = (&String, &Value)> {
    let components = document.root.get("components").unwrap_or(&Value::Null);
    (list_members(&document.root, "securityDefinitions"))
        .chain(list_members(components, "securitySchemes"))
        .filter_map(|(name, scheme)| Some((name, document.resolve(scheme).ok()?)))
}

/// The lower-case names of the headers that carry an API key.
pub(super) fn list_credential_headers(document: &Document) -> HashSet<String> {
    let keys = list_schemes(document).filter(|(_, it)| get_string(it, "in") == Some("header"));
    let names = keys.filter_map(|(_, scheme)| get_string(scheme, "name"));
    names.chain(["authorization"]).map(str::to_lowercase).collect()
}

/// Returns the text of the connector's file, and the notes for the report.
pub(super) fn build_settings_text(
    document: &Document,
    endpoints: &[&Endpoint<'_>],
    options: &ConnectorOptions<'_>,
) -> Result<(String, Vec<String>), String> {
    let ConnectorOptions { url, timeout_seconds, .. } = options;
    let mut notes = vec![format!("Requests go to {url}.")];
    let (mut headers, mut oauth) = (String::new(), String::new());
    let mut schemes = select_schemes(document, endpoints, options).unwrap_or_else(|| {
        notes.push("No security scheme of the document can be used, because a connector sends credentials only in headers.".into());
        Vec::new()
    });
    if schemes.is_empty() && options.token_variable.is_some() {
        schemes.push((Scheme::Bearer, ""));
    }
    let mut token_variable = options.token_variable;
    for (scheme, scheme_name) in &schemes {
        let (header, prefix, suffix, content) = match *scheme {
            Scheme::ClientCredentials { ref token_url } => {
                let variable = choose_variable_name(options, "client_secret");
                let client_id = options.client_id.unwrap_or(DEFAULT_CLIENT_ID);
                oauth = format!(
                    "\n[oauth]\ntoken_url = {}\nclient_id = {}\nclient_secret = {{ env = {} }}\nscopes = {}\n",
                    to_toml_string(token_url),
                    to_toml_string(client_id),
                    to_toml_string(&variable),
                    toml::Value::from(list_scopes(document, endpoints, scheme_name)),
                );
                notes.push(format!(
                    "Set {variable} to the secret of the OAuth client `{client_id}`. It is sent to {token_url}."
                ));
                continue;
            }
            Scheme::Bearer => ("Authorization", "Bearer ".into(), "token", "the bearer token"),
            Scheme::AuthorizationKey if token_variable.is_some() => {
                ("Authorization", "Bearer ".into(), "token", "the bearer token")
            }
            Scheme::AuthorizationKey => {
                ("Authorization", String::new(), "authorization", "the whole Authorization header")
            }
            Scheme::HeaderKey { header } => (header, String::new(), header, "the API key"),
            Scheme::Basic => ("Authorization", "Basic ".into(), "login", "USER:PASSWORD in Base64"),
            Scheme::CookieKey { cookie } => ("Cookie", format!("{cookie}="), cookie, "the cookie"),
        };
        let variable = (token_variable.take().map(str::to_owned))
            .unwrap_or_else(|| choose_variable_name(options, suffix));
        let prefix = match prefix.as_str() {
            "" => String::new(),
            prefix => format!("prefix = {}, ", to_toml_string(prefix)),
        };
        let key = super::operation::format_key(header);
        headers += &format!("{key} = {{ {prefix}env = {} }}\n", to_toml_string(&variable));
        notes.push(format!("Set {variable} to {content}."));
    }
    if options.client_id.is_some() && oauth.is_empty() {
        return Err("--client-id needs an OAuth client credentials flow with an https `tokenUrl`, and the document has none; add `[oauth]` to the connector's file after the import".into());
    }
    let text = format!(
        "# Written once by `operations import`, and yours to change.\nkind = \"http\"\nurl = {}\n\
         timeout_seconds = {timeout_seconds}\n{oauth}\n[headers]\n{headers}",
        to_toml_string(url)
    );
    Ok((text, notes))
}

fn list_requirements<'a>(document: &'a Document, endpoint: &Endpoint<'a>) -> &'a [Value] {
    let security = endpoint.operation.get("security").or(document.root.get("security"));
    security.and_then(Value::as_array).map_or_default(Vec::as_slice)
}

/// Selects the usable requirement that the most endpoints accept, and returns its schemes with their
/// names. Returns `None` if the endpoints have requirements and none is usable.
fn select_schemes<'a>(
    document: &'a Document,
    endpoints: &[&Endpoint<'a>],
    options: &ConnectorOptions<'_>,
) -> Option<Vec<(Scheme<'a>, &'a str)>> {
    let mut counts = Vec::<(Requirement<'a>, usize)>::new();
    for object in endpoints.iter().flat_map(|endpoint| list_requirements(document, endpoint)) {
        let requirement = object.as_object().map_or_default(|names| names.keys().collect());
        match counts.iter().position(|(known, _)| *known == requirement) {
            Some(index) => counts.get_mut(index)?.1 += 1,
            None if counts.len() < MAX_REQUIREMENT_COUNT => counts.push((requirement, 1)),
            None => {}
        }
    }
    let has_credential = options.token_variable.or(options.client_id).is_some();
    if has_credential {
        counts.retain(|(requirement, _)| !requirement.is_empty());
        // Many documents define a scheme and do not refer to it.
        let defined = list_schemes(document).take(MAX_REQUIREMENT_COUNT);
        counts.extend(defined.map(|(name, _)| ([name].into(), 0)));
    }
    let candidates = counts.iter().filter_map(|(requirement, count)| {
        let parse = |name: &&'a String| {
            let (_, object) = list_schemes(document).find(|(defined, _)| defined == name)?;
            Some((parse_scheme(object, options)?, name.as_str()))
        };
        let mut schemes = requirement.iter().map(parse).collect::<Option<Vec<_>>>()?;
        schemes.sort();
        let headers: HashSet<_> =
            schemes.iter().map(|(it, _)| it.header().to_lowercase()).collect();
        let is_oauth = matches!(schemes.first(), Some((Scheme::ClientCredentials { .. }, _)));
        (headers.len() == schemes.len() && (is_oauth || options.client_id.is_none()))
            .then_some((std::cmp::Reverse(*count), schemes))
    });
    candidates.min().map(|(_, schemes)| schemes).or_else(|| counts.is_empty().then(Vec::new))
}

impl Scheme<'_> {
    fn header(&self) -> &str {
        match self {
            Self::HeaderKey { header } => header,
            Self::CookieKey { .. } => "Cookie",
            _ => "Authorization",
        }
    }
}

fn parse_scheme<'a>(object: &'a Value, options: &ConnectorOptions<'_>) -> Option<Scheme<'a>> {
    let http_scheme = get_string(object, "scheme").map_or_default(str::to_lowercase);
    Some(match (get_string(object, "type")?, http_scheme.as_str()) {
        ("basic", _) | ("http", "basic") => Scheme::Basic,
        ("http", "bearer") | ("openIdConnect", _) => Scheme::Bearer,
        ("oauth2", _) => (find_token_url(object, options.url))
            .filter(|_| options.token_variable.is_none())
            .map_or(Scheme::Bearer, |token_url| Scheme::ClientCredentials { token_url }),
        ("apiKey", _) => match (get_string(object, "in")?, get_string(object, "name")?) {
            ("header", name) if name.eq_ignore_ascii_case("authorization") => {
                Scheme::AuthorizationKey
            }
            ("header", header) => Scheme::HeaderKey { header },
            ("cookie", cookie) => Scheme::CookieKey { cookie },
            _ => return None,
        },
        _ => return None,
    })
}

/// The absolute URL of the client credentials flow of `scheme`, unless it is unencrypted.
fn find_token_url(scheme: &Value, api_url: &str) -> Option<String> {
    let flow = match get_string(scheme, "flow") {
        Some("application") => scheme,
        _ => scheme.pointer("/flows/clientCredentials")?,
    };
    let url = Url::parse(&format!("{api_url}/")).ok()?.join(get_string(flow, "tokenUrl")?).ok()?;
    (url.scheme() == "https" || url.host_str().is_some_and(is_loopback)).then(|| url.into())
}

/// The scopes that `endpoints` require of the scheme `name`.
fn list_scopes<'a>(
    document: &'a Document,
    endpoints: &[&Endpoint<'a>],
    name: &str,
) -> Vec<&'a str> {
    let requirements = endpoints.iter().flat_map(|endpoint| list_requirements(document, endpoint));
    let scopes = requirements.flat_map(|object| super::document::list_items(object, name));
    scopes.filter_map(Value::as_str).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The document chooses `suffix` and the connector's default name, and must not select another
/// system's credential. So the name has a prefix, and occurs in no other connector's file.
fn choose_variable_name(options: &ConnectorOptions<'_>, suffix: &str) -> String {
    let suffix = suffix.strip_prefix("X-").or(suffix.strip_prefix("x-")).unwrap_or(suffix);
    let name = format!("COUNTERSIGN_API_{}_{suffix}", options.name).to_ascii_uppercase();
    let name = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    find_unused_name(&name, "_", |name| {
        let mut files = options.files.iter();
        !files.any(|(path, text)| path.starts_with("connectors/") && text.contains(name))
    })
}
