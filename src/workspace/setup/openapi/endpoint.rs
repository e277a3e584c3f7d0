//! The operations of an OpenAPI document, and the selection among them.

use std::collections::{HashMap, HashSet};

use mime::Mime;
use serde_json::Value;

use super::document::{Document, get_string, is_true, list_items, list_members};
use crate::kernel::suggest_name;

const METHODS: [&str; 8] = ["get", "post", "put", "patch", "delete", "head", "options", "trace"];
const MAX_ENDPOINT_COUNT: usize = 50_000;
pub(super) const MAX_PARAMETER_COUNT: usize = 1000;
/// A longer `operationId` counts as absent. Each path that refers to its Path Item Object copies it.
const MAX_ID_BYTES: usize = 1000;

/// One method on one path.
pub(super) struct Endpoint<'a> {
    /// The `operationId`. If that is absent or not unique, the name is built from the method and path.
    pub name: String,
    /// In lower case.
    pub method: &'static str,
    pub path: &'a str,
    pub operation: &'a Value,
    pub path_item: &'a Value,
}

/// A resolved Parameter Object.
#[derive(Clone, Copy)]
pub(super) struct Parameter<'a> {
    pub name: &'a str,
    /// The value of `in`.
    pub location: &'a str,
    pub is_required: bool,
    pub object: &'a Value,
}

/// A media type of a body, with its schema if the document has one.
pub(super) struct Content<'a> {
    pub media_type: Mime,
    pub schema: Option<&'a Value>,
    /// The Media Type Object, which only OpenAPI 3 has.
    pub object: &'a Value,
}

/// Selects operations. An operation is selected if it matches any entry, or if there is no entry.
#[derive(Default)]
pub struct Selection {
    /// Values of `operationId`, or generated names.
    pub operation_ids: Vec<String>,
    /// Tags.
    pub tags: Vec<String>,
    /// Paths, each of which also selects the paths below it.
    pub paths: Vec<String>,
}

/// The path of each Path Item Object that cannot be resolved, and the reason.
pub(super) type UnresolvedPaths<'a> = Vec<(&'a str, String)>;

/// Lists the endpoints in the order of the document.
pub(super) fn list_endpoints(
    document: &Document,
) -> Result<(Vec<Endpoint<'_>>, UnresolvedPaths<'_>), String> {
    let (mut endpoints, mut unresolved) = (Vec::new(), Vec::new());
    let paths = list_members(&document.root, "paths").filter(|(path, _)| !path.starts_with("x-"));
    for (path, item) in paths {
        match document.resolve(item) {
            Ok(path_item) => endpoints.extend(METHODS.into_iter().filter_map(|method| {
                let operation = path_item.get(method).filter(|value| value.is_object())?;
                let id = get_string(operation, "operationId").filter(|id| id.len() <= MAX_ID_BYTES);
                let name = id.unwrap_or_default().trim().into();
                Some(Endpoint { name, method, path, operation, path_item })
            })),
            Err(reason) => unresolved.push((path.as_str(), reason)),
        }
        if endpoints.len() > MAX_ENDPOINT_COUNT {
            return Err(format!("the document has more than {MAX_ENDPOINT_COUNT} operations"));
        }
    }
    assign_unique_names(&mut endpoints);
    Ok((endpoints, unresolved))
}

fn assign_unique_names(endpoints: &mut [Endpoint<'_>]) {
    let mut counts = HashMap::<String, usize>::new();
    for endpoint in &*endpoints {
        *counts.entry(endpoint.name.clone()).or_default() += 1;
    }
    counts.retain(|name, count| *count == 1 && !name.is_empty());
    let mut used_names: HashSet<_> = counts.keys().cloned().collect();
    for endpoint in endpoints.iter_mut().filter(|endpoint| !counts.contains_key(&endpoint.name)) {
        let path = endpoint.path.replace('{', "by_");
        let words = path.split(|character: char| !character.is_alphanumeric());
        let words = [endpoint.method].into_iter().chain(words.filter(|word| !word.is_empty()));
        endpoint.name = words.collect::<Vec<_>>().join("_");
        if !used_names.insert(endpoint.name.clone()) {
            endpoint.name = format!("{} {}", endpoint.method, endpoint.path);
        }
    }
}

impl<'a> Endpoint<'a> {
    /// The parameters of the path and of the operation. The operation's override the path's.
    pub fn list_parameters(&self, document: &'a Document) -> Result<Vec<Parameter<'a>>, String> {
        let (mut parameters, mut seen) = (Vec::new(), HashSet::new());
        let lists = [self.path_item, self.operation].map(|owner| list_items(owner, "parameters"));
        if lists.iter().map(|list| list.len()).sum::<usize>() > MAX_PARAMETER_COUNT {
            return Err(format!("it has more than {MAX_PARAMETER_COUNT} parameters"));
        }
        for object in lists.into_iter().flatten().rev() {
            let object = document.resolve(object)?;
            let (name, location) = (get_string(object, "name").zip(get_string(object, "in")))
                .ok_or("a parameter lacks `name` or `in`")?;
            if seen.insert((name, location)) {
                let is_required = is_true(object, "required");
                parameters.push(Parameter { name, location, is_required, object });
            }
        }
        parameters.reverse();
        Ok(parameters)
    }

    /// The first Response Object for a 2xx status, or else the default one.
    pub fn find_success_response(&self, document: &'a Document) -> Option<&'a Value> {
        let responses = || list_members(self.operation, "responses");
        let success = responses().find(|(status, _)| status.starts_with('2'));
        let (_, response) =
            success.or_else(|| responses().find(|(status, _)| *status == "default"))?;
        document.resolve(response).ok()
    }

    /// The media types of the success response. It is empty if that has no body.
    pub fn list_response_contents(&self, document: &'a Document) -> Vec<Content<'a>> {
        let Some(response) = self.find_success_response(document) else { return Vec::new() };
        match response.get("schema") {
            Some(schema) => self.list_swagger_contents(document, "produces", Some(schema)),
            None => list_contents(response),
        }
    }

    /// The media types in Swagger's `consumes` or `produces`, which is `key`. The default is JSON.
    pub fn list_swagger_contents(
        &self,
        document: &Document,
        key: &str,
        schema: Option<&'a Value>,
    ) -> Vec<Content<'a>> {
        let owner = if self.operation.get(key).is_some() { self.operation } else { &document.root };
        let names = list_items(owner, key).iter().filter_map(Value::as_str);
        let mut media_types: Vec<Mime> = names.filter_map(|name| name.parse().ok()).collect();
        if media_types.is_empty() {
            media_types.push(mime::APPLICATION_JSON);
        }
        let build_content = |media_type| Content { media_type, schema, object: &Value::Null };
        media_types.into_iter().map(build_content).collect()
    }

    fn list_tags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        list_items(self.operation, "tags").iter().filter_map(Value::as_str)
    }

    fn has_id(&self, id: &str) -> bool {
        self.name == id || get_string(self.operation, "operationId") == Some(id)
    }
}

/// The entries of `content` in a Request Body, Response or Parameter Object.
pub(super) fn list_contents(owner: &Value) -> Vec<Content<'_>> {
    list_members(owner, "content")
        .filter_map(|(name, object)| {
            Some(Content { media_type: name.parse().ok()?, schema: object.get("schema"), object })
        })
        .collect()
}

impl Content<'_> {
    /// Whether the media type is JSON, or a range that includes it.
    pub fn is_json(&self) -> bool {
        let media_type = &self.media_type;
        media_type.subtype() == mime::JSON
            || media_type.suffix() == Some(mime::JSON)
            || matches!(media_type.essence_str(), "*/*" | "application/*")
    }
}

impl Selection {
    pub(super) fn includes(&self, endpoint: &Endpoint<'_>) -> bool {
        self.includes_path(endpoint.path)
            || self.includes_id(endpoint)
            || endpoint.list_tags().any(|tag| self.tags.iter().any(|selected| selected == tag))
    }

    pub(super) fn includes_id(&self, endpoint: &Endpoint<'_>) -> bool {
        self.operation_ids.iter().any(|id| endpoint.has_id(id))
    }

    /// Whether every operation on `path` is selected.
    pub(super) fn includes_path(&self, path: &str) -> bool {
        [&self.operation_ids, &self.tags, &self.paths].iter().all(|entries| entries.is_empty())
            || self.paths.iter().any(|prefix| has_path_prefix(path, prefix))
    }

    /// Fails if an entry matches no endpoint.
    pub(super) fn check(&self, endpoints: &[Endpoint<'_>]) -> Result<(), String> {
        let fail = |kind: &str, entry: &str, candidates: Vec<&str>| {
            let advice = suggest_name(entry, candidates).map_or_default(|text| format!("; {text}"));
            Err(format!("the document has no operation with the {kind} `{entry}`{advice}"))
        };
        let all = || endpoints.iter();
        if let Some(id) = self.operation_ids.iter().find(|id| !all().any(|it| it.has_id(id))) {
            return fail("id", id, all().map(|endpoint| endpoint.name.as_str()).collect());
        }
        let tags: HashSet<_> = all().flat_map(Endpoint::list_tags).collect();
        if let Some(tag) = self.tags.iter().find(|tag| !tags.contains(tag.as_str())) {
            return fail("tag", tag, tags.into_iter().collect());
        }
        let is_unused = |prefix: &&String| !all().any(|it| has_path_prefix(it.path, prefix));
        match self.paths.iter().find(is_unused) {
            Some(path) => fail("path", path, all().map(|endpoint| endpoint.path).collect()),
            None => Ok(()),
        }
    }
}

/// Whether `path` starts with the whole segments of `prefix`.
fn has_path_prefix(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
