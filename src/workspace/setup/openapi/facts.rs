//! Finds the GET that reads the facts for a write, and derives the facts and the review from it.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::body::{Body, Encoding};
use super::document::{Document, list_members};
use super::endpoint::{Content, Endpoint};
use super::request::{BODY_ARGUMENT, RequestTemplate, select_accept_header};
use super::schema::{
    has_keyword, has_type, has_undeclared_properties, is_read_only, list_properties,
};

const TITLE_PROPERTIES: [&str; 5] = ["title", "subject", "full_name", "display_name", "name"];
const LINK_PROPERTIES: [&str; 2] = ["html_url", "web_url"];
const MAX_FACT_COUNT: usize = 4;
/// The maximum number of ancestors of a path that are searched for a GET.
const MAX_ANCESTOR_COUNT: usize = 32;

/// The tables of an operation that depend on its facts request.
#[derive(Default)]
pub(super) struct FactsPlan {
    /// The `[facts]` table.
    pub declarations: Map<String, Value>,
    /// The `[http.facts]` table.
    pub request: Map<String, Value>,
    /// The `[review]` table.
    pub review: Map<String, Value>,
    /// Whether the GET has the same path as the write.
    pub is_own_path: bool,
    /// Whether the version is the `ETag` of the written resource.
    pub has_etag: bool,
}

/// The GETs that need only path parameters, by their normalized path.
pub(super) struct FactsSources<'a> {
    document: &'a Document,
    reads: HashMap<String, &'a Endpoint<'a>>,
}

impl<'a> FactsSources<'a> {
    pub fn new(
        document: &'a Document,
        endpoints: &'a [Endpoint<'a>],
        credential_headers: &HashSet<String>,
    ) -> Self {
        let is_usable = |endpoint: &&Endpoint<'_>| {
            endpoint.method == "get"
                && endpoint.list_parameters(document).is_ok_and(|parameters| {
                    parameters.iter().all(|parameter| {
                        parameter.location == "path"
                            || !parameter.is_required
                            || credential_headers.contains(&parameter.name.to_lowercase())
                    })
                })
        };
        let reads = endpoints.iter().filter(is_usable);
        Self { document, reads: reads.map(|read| (normalize_path(read.path), read)).collect() }
    }

    /// Plans the facts request for `write`. Returns `None` if the document has no suitable GET.
    pub fn plan(&self, write: &Endpoint<'_>, request: &RequestTemplate) -> Option<FactsPlan> {
        let (path, read, is_own_path) = self.find_read(write.method, &request.path)?;
        let document = self.document;
        let contents = read.list_response_contents(document);
        let json_content = contents.iter().find(|content| content.is_json());
        let schema = json_content.and_then(|content| content.schema);
        let mut plan = FactsPlan { is_own_path, ..FactsPlan::default() };
        let mut reply = Map::new();

        let response = read.find_success_response(document).unwrap_or(&Value::Null);
        plan.has_etag = is_own_path
            && write.method != "post"
            && request.requires_if_match.is_some()
            && list_members(response, "headers").any(|(name, _)| name.eq_ignore_ascii_case("etag"));
        reply.extend(plan.has_etag.then(|| ("version".into(), "ETag".into())));

        let properties = schema.map_or_default(|schema| list_properties(document, schema));
        self.add_facts(&properties, &mut plan, &mut reply);
        if let Some(body) = &request.body
            && is_own_path
            && ["put", "patch"].contains(&write.method)
        {
            let key = if write.method == "put" { "replaces" } else { "updates" };
            let placeholder = format!("{{{BODY_ARGUMENT}}}");
            if is_text_replacement(body, &contents) && write.method == "put" {
                let diffs = json!([{"old": "{$current}", "new": placeholder}]);
                plan.review.insert("diffs".into(), diffs);
            } else if write.method == "put"
                && schema.is_some_and(|it| has_type(document, it, "array"))
            {
                plan.review.insert(key.into(), placeholder.into());
            } else if (json_content.is_some() || contents.is_empty())
                && let Some(keys) = self.select_compared_members(body, schema)
            {
                reply.extend(keys);
                plan.review.insert(key.into(), placeholder.into());
            }
        }

        plan.request.insert("path".into(), path.into());
        let headers = Map::from_iter(select_accept_header(&contents));
        plan.request.extend([("headers".into(), headers.into()), ("reply".into(), reply.into())]);
        Some(plan)
    }

    /// Returns the path template of the facts request, its endpoint, and whether it is `path` itself.
    ///
    /// A POST to a collection prefers the item that owns the collection, since a listing is large and
    /// changes often.
    fn find_read(&self, method: &str, path: &str) -> Option<(String, &'a Endpoint<'a>, bool)> {
        let own_path = path.trim_end_matches('/');
        let ancestors = std::iter::successors(get_parent(own_path), |path| get_parent(path));
        let items = ancestors.take(MAX_ANCESTOR_COUNT).filter(|path| path.ends_with('}'));
        let prefers_own_path = method != "post" || own_path.ends_with('}');
        let candidates = (prefers_own_path.then_some(own_path).into_iter())
            .chain(items)
            .chain(own_path.contains('{').then_some(own_path))
            .chain(get_parent(own_path).filter(|parent| self.returns_object(parent)));
        candidates.into_iter().find_map(|candidate| {
            let read = *self.reads.get(&normalize_path(candidate))?;
            let suffix = if read.path.ends_with('/') { "/" } else { "" };
            Some((format!("{candidate}{suffix}"), read, candidate == own_path))
        })
    }

    /// Whether the GET of `path` returns an object without a list, and so not a page of a collection.
    fn returns_object(&self, path: &str) -> bool {
        let read = self.reads.get(&normalize_path(path));
        let contents = read.map_or_default(|read| read.list_response_contents(self.document));
        contents.iter().filter_map(|content| content.schema).any(|schema| {
            let properties = list_properties(self.document, schema);
            !properties.is_empty()
                && properties.iter().all(|(_, schema)| !has_type(self.document, schema, "array"))
        })
    }

    /// Declares the state and the enumerations among `properties` as facts, and finds the title and
    /// the link.
    fn add_facts(
        &self,
        properties: &[(&String, &Value)],
        plan: &mut FactsPlan,
        reply: &mut Map<String, Value>,
    ) {
        let strings = || properties.iter().filter(|(_, it)| has_type(self.document, it, "string"));
        let states = strings().filter(|(name, _)| ["state", "status"].contains(&name.as_str()));
        let enumerations = strings().filter(|(_, it)| has_keyword(self.document, it, "enum"));
        let mut pointers = Map::new();
        for (name, _) in states.chain(enumerations) {
            if pointers.len() < MAX_FACT_COUNT {
                plan.declarations.insert((*name).clone(), json!({"type": "string"}));
                pointers.insert((*name).clone(), format_pointer(name).into());
            }
        }
        reply.extend((!pointers.is_empty()).then(|| ("facts".into(), pointers.into())));
        for (key, names) in [("title", &TITLE_PROPERTIES[..]), ("link", &LINK_PROPERTIES)] {
            let name = names.iter().find(|name| strings().any(|(declared, _)| declared == *name));
            reply.extend(name.map(|name| (key.into(), format_pointer(name).into())));
        }
    }

    /// Returns the keys of `reply` that select the part of the resource that `body` can set. Returns
    /// `None` if `body` does not have the shape of the resource, which `schema` describes.
    fn select_compared_members(
        &self,
        body: &Body,
        schema: Option<&Value>,
    ) -> Option<Map<String, Value>> {
        let document = self.document;
        match &body.encoding {
            Encoding::Json(name) if name == "application/json-patch+json" => return None,
            Encoding::Text(_) => return None,
            _ => {}
        }
        let settable = list_properties(document, &body.schema).into_iter();
        let names: Vec<_> = (settable.filter(|(_, it)| !is_read_only(document, it)))
            .map(|(name, _)| name.as_str())
            .collect();
        if names.is_empty() {
            let is_list = |schema| has_type(document, schema, "array");
            return (is_list(&body.schema) == schema.is_some_and(is_list)).then(Map::new);
        }
        let name_set: HashSet<_> = names.iter().copied().collect();
        let overlaps = |schema: &Value| {
            list_properties(document, schema).iter().any(|(name, _)| name_set.contains(&***name))
        };
        let mut keys = Map::new();
        let properties = schema.map_or_default(|schema| list_properties(document, schema));
        if schema.is_some_and(|schema| has_type(document, schema, "array")) {
            return None;
        }
        if !properties.is_empty() && !schema.is_some_and(overlaps) {
            // The reply wraps the resource, as in `{"data": {…}}`.
            let (wrapper, _) = properties.iter().find(|(_, schema)| overlaps(schema))?;
            keys.insert("text".into(), format_pointer(wrapper).into());
        }
        // Such a body can set any member, so the version must cover the whole reply. `text` selects
        // an object only together with `members`.
        if has_undeclared_properties(document, &body.schema) {
            return keys.is_empty().then_some(keys);
        }
        keys.insert("members".into(), names.into());
        Some(keys)
    }
}

/// Whether `body` is text, and the GET with `responses` returns only text.
fn is_text_replacement(body: &Body, responses: &[Content<'_>]) -> bool {
    matches!(&body.encoding, Encoding::Text(name) if responses.first().is_some_and(|content| content.media_type.essence_str() == name))
        && !responses.iter().any(Content::is_json)
}

fn get_parent(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
}

/// Removes the parameters' names and a trailing slash from `path`.
fn normalize_path(path: &str) -> String {
    let literals = path.trim_end_matches('/').split(['{', '}']).step_by(2);
    literals.collect::<Vec<_>>().join("{}")
}

fn format_pointer(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}
