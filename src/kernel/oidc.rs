//! `[oidc]` in `countersign.toml`, and how it maps an ID token's claims to a tenant, roles and teams.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use url::{Host, Url};

use super::Directory;

/// Anyone can get an account at this issuer.
pub(crate) const GOOGLE_ISSUER: &str = "https://accounts.google.com";
const MAX_ID_BYTES: usize = 256;

/// The values of the claims that the settings refer to, by claim name.
pub(crate) type Claims = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OidcSettings {
    issuer: String,
    pub client_id: String,
    /// A client secret that the provider requires of a public client. Anyone can read it.
    pub public_client_secret: Option<String>,
    pub scopes: Option<Vec<String>>,
    #[serde(default = "get_default_id_claim")]
    pub id_claim: String,
    tenant: Option<String>,
    tenant_claim: Option<String>,
    roles_claim: Option<String>,
    teams_claim: Option<String>,
    #[serde(default = "get_default_groups_claim")]
    pub groups_claim: String,
    #[serde(default)]
    groups: BTreeMap<String, GroupMapping>,
    #[serde(default)]
    default_roles: Vec<String>,
    #[serde(default)]
    required_claims: BTreeMap<String, String>,
    /// The `sub` to which the administrator has assigned a person's id, by that id.
    #[serde(default)]
    pub subjects: BTreeMap<String, String>,
    /// How long after its `iat` an ID token is accepted at most.
    #[serde(default = "get_default_max_token_seconds")]
    pub max_token_seconds: u32,
    /// How long a person's agents keep working after the person's last ID token has expired.
    #[serde(default = "get_default_agent_grace_seconds")]
    pub agent_grace_seconds: u32,
}

fn get_default_id_claim() -> String {
    "email".into()
}

fn get_default_groups_claim() -> String {
    "groups".into()
}

fn get_default_max_token_seconds() -> u32 {
    3600
}

fn get_default_agent_grace_seconds() -> u32 {
    4 * 24 * 3600
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GroupMapping {
    roles: Vec<String>,
    teams: Vec<String>,
}

/// What a person's claims map to.
#[derive(Debug, PartialEq)]
pub(crate) struct Membership {
    pub tenant: String,
    pub roles: BTreeSet<String>,
    /// Teams that `principals.toml` declares in `tenant`.
    pub teams: BTreeSet<String>,
}

impl OidcSettings {
    /// The issuer's URL, without a trailing slash.
    pub fn issuer(&self) -> &str {
        self.issuer.trim_end_matches('/')
    }

    /// The error begins with the key that is invalid, in backticks.
    pub fn validate(&self) -> Result<(), String> {
        let is_valid_issuer = Url::parse(&self.issuer).is_ok_and(|url| {
            is_secure_url(&url) && url.query().is_none() && url.fragment().is_none()
        });
        let subjects: BTreeSet<_> = self.subjects.values().collect();
        let message = if !is_valid_issuer {
            "`issuer` must be an https:// URL with no credentials or query; http:// is for loopback only"
        } else if self.client_id.is_empty() {
            "`client_id` is empty; set it to the id of the provider's client"
        } else if self.tenant.is_some() == self.tenant_claim.is_some() {
            "`[oidc]` needs either `tenant` or `tenant_claim`, and not both"
        } else if self.scopes.as_ref().is_some_and(|all| !all.iter().any(|name| name == "openid")) {
            "`scopes` must include \"openid\""
        } else if self.max_token_seconds == 0 {
            "`max_token_seconds` must be at least 1"
        } else if subjects.len() < self.subjects.len() {
            "`subjects` assigns two ids to one `sub`, who could then be their own second person; remove one"
        } else if self.issuer() == GOOGLE_ISSUER
            && !self.default_roles.is_empty()
            && self.required_claims.is_empty()
        {
            "`default_roles` would admit every Google account; add required_claims = { hd = \"YOUR-DOMAIN\" }"
        } else {
            return Ok(());
        };
        Err(message.into())
    }

    /// The names of the teams that `groups` refers to.
    pub fn iter_mapped_teams(&self) -> impl Iterator<Item = &String> {
        self.groups.values().flat_map(|mapping| &mapping.teams)
    }

    /// The id that `subjects` assigns to `subject`.
    pub fn find_assigned_id(&self, subject: &str) -> Option<&String> {
        self.subjects.iter().find(|(_, assigned)| *assigned == subject).map(|(id, _)| id)
    }

    /// Extracts from an ID token's `payload` the values that [`Self::map_claims`] reads.
    pub fn select_claims(&self, payload: &Value) -> Claims {
        let names =
            [&self.tenant_claim, &self.roles_claim, &self.teams_claim].into_iter().flatten();
        let mut claims: Claims = (names.chain(self.required_claims.keys()))
            .map(|name| (name.clone(), list_claim_values(payload, name).collect()))
            .collect();
        let groups = list_claim_values(payload, &self.groups_claim);
        let mapped_groups = groups.filter(|group| self.groups.contains_key(group));
        claims.entry(self.groups_claim.clone()).or_default().extend(mapped_groups);
        claims.retain(|_, values| !values.is_empty());
        claims
    }

    /// Fails unless `claims` has each value in `required_claims`.
    pub fn check_required_claims(&self, claims: &Claims) -> Result<(), String> {
        self.required_claims.iter().try_for_each(|(name, expected)| {
            match claims.get(name).is_some_and(|values| values.contains(expected)) {
                true => Ok(()),
                false => Err(format!("the claim `{name}` lacks the value in `required_claims`")),
            }
        })
    }

    /// Maps `claims` to a membership, or says why they do not admit the person.
    pub fn map_claims(&self, claims: &Claims, directory: &Directory) -> Result<Membership, String> {
        self.check_required_claims(claims)?;
        let iter_values =
            |name: Option<&String>| name.and_then(|name| claims.get(name)).into_iter().flatten();
        let tenants: Vec<_> =
            self.tenant.iter().chain(iter_values(self.tenant_claim.as_ref())).collect();
        let [tenant] = *tenants else {
            return Err("the claim in `tenant_claim` must have exactly one value".into());
        };
        let groups = iter_values(Some(&self.groups_claim));
        let mappings: Vec<_> = groups.filter_map(|group| self.groups.get(group)).collect();
        let roles = (mappings.iter().flat_map(|mapping| &mapping.roles))
            .chain(iter_values(self.roles_claim.as_ref()))
            .chain(&self.default_roles);
        let teams = (mappings.iter().flat_map(|mapping| &mapping.teams))
            .chain(iter_values(self.teams_claim.as_ref()))
            .filter(|name| directory.teams.get(*name).is_some_and(|team| team.tenant == *tenant));
        let (roles, teams): (BTreeSet<_>, BTreeSet<_>) =
            (roles.cloned().collect(), teams.cloned().collect());
        if roles.is_empty() && teams.is_empty() {
            return Err("the token's claims map to no role and no team".into());
        }
        Ok(Membership { tenant: tenant.clone(), roles, teams })
    }

    /// Derives the id of a person who signs in for the first time from their token's `payload`.
    pub fn derive_person_id(&self, payload: &Value) -> Result<String, String> {
        let name = &self.id_claim;
        let id = find_claim(payload, name).and_then(Value::as_str);
        let id =
            id.ok_or_else(|| format!("the token lacks the claim `{name}` (see `id_claim`)"))?;
        let is_email = name == "email";
        if is_email && !list_claim_values(payload, "email_verified").eq(["true"]) {
            return Err("the token's `email_verified` is not true (see `id_claim`)".into());
        }
        // A slash separates a person's id from the name of their agent.
        let is_invalid = |c: char| c.is_control() || c.is_whitespace() || c == '/';
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || id.contains(is_invalid) {
            return Err(format!(
                "the claim `{name}` must have 1 to {MAX_ID_BYTES} bytes, and no space, slash or control character"
            ));
        }
        Ok(if is_email { id.to_ascii_lowercase() } else { id.to_owned() })
    }
}

/// Whether a token may be sent to `url`: it uses TLS or is on loopback, and has no credentials.
pub(crate) fn is_secure_url(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    !url.authority().contains('@')
        && (url.scheme() == "https" || url.scheme() == "http" && is_loopback)
}

/// Finds the claim `name`: a key, which may contain dots, or a dotted path of such keys.
fn find_claim<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.get(name).or_else(|| {
        name.match_indices('.').find_map(|(index, _)| {
            find_claim(object.get(name.get(..index)?)?, name.get(index + 1..)?)
        })
    })
}

/// The values of a claim that is a scalar or an array of scalars, as non-empty strings.
fn list_claim_values(payload: &Value, name: &str) -> impl Iterator<Item = String> {
    let values = match find_claim(payload, name) {
        Some(Value::Array(items)) => items.as_slice(),
        claim => claim.map_or_default(std::slice::from_ref),
    };
    values.iter().filter_map(|value| match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    })
}
