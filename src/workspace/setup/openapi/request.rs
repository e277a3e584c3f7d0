//! Maps an endpoint's parameters and body to an operation's arguments and its `[http.call]`.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::body::{Body, Encoding, select_body};
use super::document::{Document, expand_server_url, get_string, list_items};
use super::endpoint::{Content, Endpoint, MAX_PARAMETER_COUNT, Parameter};
use super::parameter::{build_parameter_schema, select_list_style};
use super::schema::{has_type, list_properties};

/// The name of the argument that is the request body.
pub(super) const BODY_ARGUMENT: &str = "body";
/// Headers that OpenAPI ignores as parameters, or that the HTTP client sets.
const IGNORED_HEADERS: [&str; 6] =
    ["accept", "authorization", "content-length", "content-type", "host", "user-agent"];
/// Parameters with which a caller could turn a GET, which nobody reviews, into a write.
const METHOD_OVERRIDES: [&str; 4] =
    ["_method", "x-http-method", "x-http-method-override", "x-method-override"];

/// The template of an endpoint's request.
#[derive(Default)]
pub(super) struct RequestTemplate {
    /// The path, with the name of an argument in each placeholder.
    pub path: String,
    pub query: Map<String, Value>,
    pub query_styles: Map<String, Value>,
    pub headers: Map<String, Value>,
    pub body: Option<Body>,
    /// The Schema Object of each argument but the body.
    pub parameter_schemas: Map<String, Value>,
    /// Whether the endpoint has an `If-Match` parameter, and whether that is required.
    pub requires_if_match: Option<bool>,
    /// The optional inputs that a caller cannot supply.
    pub omitted_inputs: Vec<String>,
    required_arguments: Vec<String>,
}

impl RequestTemplate {
    /// `credential_headers` are the lower-case names of the headers that carry credentials.
    pub fn build(
        document: &Document,
        endpoint: &Endpoint<'_>,
        credential_headers: &HashSet<String>,
    ) -> Result<Self, String> {
        check_endpoint(document, endpoint)?;
        let parameters = endpoint.list_parameters(document)?;
        let mut request = Self::default();
        match (select_body(document, endpoint, &parameters), endpoint.method) {
            (Ok(Some(Body { is_required: true, .. })), "get") => {
                return Err("it is a GET that requires a body".into());
            }
            (Ok(Some(_)) | Err(_), "get") => request.omitted_inputs.push("the body".into()),
            (body, _) => request.body = body?,
        }
        request.add_path(document, endpoint.path, &parameters)?;
        for parameter in &parameters {
            let lowercase_name = parameter.name.to_lowercase();
            match parameter.location {
                "path" | "body" | "formData" => {}
                "header" if credential_headers.contains(&lowercase_name) => {}
                _ if endpoint.method == "get" && METHOD_OVERRIDES.contains(&&*lowercase_name) => {
                    request.omit(parameter, "it can replace the request's method")?
                }
                "header" => request.add_header(document, endpoint, parameter)?,
                "query" => request.add_query_parameter(document, parameter)?,
                _ => request.omit(parameter, "only path, query and header parameters are sent")?,
            }
        }
        request.add_media_type_headers(&endpoint.list_response_contents(document));
        Ok(request)
    }

    /// The Schema Object of all arguments.
    pub fn build_schema(&self) -> Value {
        let (mut properties, mut required) =
            (self.parameter_schemas.clone(), self.required_arguments.clone());
        if let Some(body) = &self.body {
            properties.insert(BODY_ARGUMENT.into(), body.schema.clone());
            required.extend(body.is_required.then(|| BODY_ARGUMENT.into()));
        }
        json!({"type": "object", "properties": properties, "required": required})
    }

    /// Adds an argument for `parameter`, and returns its name.
    fn add_argument(&mut self, parameter: &Parameter<'_>, schema: Value) -> String {
        // In a placeholder, a dot selects a member and `$` starts a built-in value.
        let mut name = parameter.name.trim_start_matches('$').replace(['.', '{', '}'], "_");
        while name.is_empty()
            || self.parameter_schemas.contains_key(&name)
            || name == BODY_ARGUMENT && self.body.is_some()
        {
            name = format!("{name}_{}", parameter.location);
        }
        self.parameter_schemas.insert(name.clone(), schema);
        self.required_arguments.extend(parameter.is_required.then(|| name.clone()));
        name
    }

    /// Omits an optional `parameter`, and fails with `reason` for a required one.
    fn omit(&mut self, parameter: &Parameter<'_>, reason: &str) -> Result<(), String> {
        let input = format!("the {} parameter `{}`", parameter.location, parameter.name);
        if parameter.is_required {
            return Err(format!("{input} is required, and {reason}"));
        }
        self.omitted_inputs.push(input);
        Ok(())
    }

    fn add_path(
        &mut self,
        document: &Document,
        path: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<(), String> {
        let (mut rest, mut arguments) = (path, Map::new());
        while let Some((literal, tail)) = rest.split_once('{') {
            let (name, tail) = tail.split_once('}').ok_or("its path has an unmatched brace")?;
            if arguments.len() == MAX_PARAMETER_COUNT {
                return Err(format!("its path has more than {MAX_PARAMETER_COUNT} parameters"));
            }
            if !arguments.contains_key(name) {
                let declared =
                    parameters.iter().find(|it| (it.name, it.location) == (name, "path"));
                let object = declared.map_or(&Value::Null, |parameter| parameter.object);
                let parameter = Parameter { name, location: "path", is_required: true, object };
                let schema = build_parameter_schema(&parameter);
                if get_string(object, "style").is_some_and(|style| style != "simple") {
                    self.omit(&parameter, "its `style` is not `simple`")?;
                }
                let schema = restrict_to_scalar(document, schema);
                arguments.insert(name.into(), self.add_argument(&parameter, schema).into());
            }
            let argument = arguments.get(name).and_then(Value::as_str).unwrap_or_default();
            self.path += &format!("{literal}{{{argument}}}");
            rest = tail;
        }
        self.path += rest;
        Ok(())
    }

    fn add_query_parameter(
        &mut self,
        document: &Document,
        parameter: &Parameter<'_>,
    ) -> Result<(), String> {
        let schema = build_parameter_schema(parameter);
        // The connector sends a value without a style as JSON text, which is what `content` asks for.
        let is_structured =
            |name| parameter.object.get("content").is_none() && has_type(document, &schema, name);
        let (is_object, is_list) = (is_structured("object"), is_structured("array"));
        let style = select_list_style(document, parameter.object);
        if is_object && style != "brackets" {
            return self.add_exploded_object(document, parameter, &schema, style);
        }
        if is_object || is_list {
            self.query_styles.insert(parameter.name.into(), style.into());
        }
        let argument = self.add_argument(parameter, schema);
        self.query.insert(parameter.name.into(), format!("{{{argument}}}").into());
        Ok(())
    }

    /// Adds a query parameter for each declared property of an object. An undeclared property is
    /// never sent, because it could replace another parameter.
    fn add_exploded_object(
        &mut self,
        document: &Document,
        parameter: &Parameter<'_>,
        schema: &Value,
        style: &str,
    ) -> Result<(), String> {
        let properties = list_properties(document, schema);
        let is_sendable = |(name, schema): &(&String, &Value)| {
            !name.contains(['.', '{', '}']) && !has_type(document, schema, "object")
        };
        if style != "repeat" || properties.is_empty() || !properties.iter().all(is_sendable) {
            return self.omit(parameter, "its object cannot be sent in a query");
        }
        let argument = self.add_argument(parameter, schema.clone());
        for (name, schema) in properties {
            self.query.entry(name).or_insert(format!("{{{argument}.{name}}}").into());
            if has_type(document, schema, "array") {
                self.query_styles.entry(name).or_insert(style.into());
            }
        }
        Ok(())
    }

    /// An optional header is omitted, because one such as `Sudo` would widen what a caller can do.
    fn add_header(
        &mut self,
        document: &Document,
        endpoint: &Endpoint<'_>,
        parameter: &Parameter<'_>,
    ) -> Result<(), String> {
        let template = match parameter.name.to_lowercase().as_str() {
            name if IGNORED_HEADERS.contains(&name) => return Ok(()),
            "idempotency-key" | "x-idempotency-key" if endpoint.method != "get" => {
                "{$execution}".to_owned()
            }
            "if-match" if endpoint.method != "get" => {
                self.requires_if_match = Some(parameter.is_required);
                return Ok(());
            }
            _ if !parameter.is_required => return self.omit(parameter, ""),
            _ => {
                let schema = restrict_to_scalar(document, build_parameter_schema(parameter));
                format!("{{{}}}", self.add_argument(parameter, schema))
            }
        };
        self.headers.insert(parameter.name.into(), template.into());
        Ok(())
    }

    /// Sends `If-Match` with the version from the facts if `has_etag`, and otherwise with an argument
    /// if the endpoint requires it.
    pub fn add_if_match(&mut self, has_etag: bool) {
        let name = "If-Match";
        let template = match self.requires_if_match {
            Some(_) if has_etag => "{$version}".to_owned(),
            Some(true) => {
                let parameter =
                    Parameter { name, location: "header", is_required: true, object: &Value::Null };
                format!("{{{}}}", self.add_argument(&parameter, json!({"type": "string"})))
            }
            _ => return,
        };
        self.headers.insert(name.into(), template.into());
    }

    /// Sets `Content-Type` and `Accept` where they differ from the connector's default, JSON.
    fn add_media_type_headers(&mut self, responses: &[Content<'_>]) {
        if let Some(Encoding::Json(name) | Encoding::Text(name)) =
            self.body.as_ref().map(|body| &body.encoding)
            && name != "application/json"
        {
            self.headers.insert("Content-Type".into(), name.as_str().into());
        }
        self.headers.extend(select_accept_header(responses));
    }
}

/// The `Accept` header for `responses`, unless they include `application/json`.
pub(super) fn select_accept_header(responses: &[Content<'_>]) -> Option<(String, Value)> {
    let is_default = |content: &Content<'_>| {
        matches!(content.media_type.essence_str(), "application/json" | "application/*" | "*/*")
    };
    let preferred = responses.iter().find(|content| content.is_json()).or(responses.first())?;
    (!responses.iter().any(is_default))
        .then(|| ("Accept".into(), preferred.media_type.essence_str().into()))
}

/// Replaces the schema of a list or an object with that of its serialized form, a string.
fn restrict_to_scalar(document: &Document, schema: Value) -> Value {
    if !["array", "object"].iter().any(|name| has_type(document, &schema, name)) {
        return schema;
    }
    let description = get_string(&schema, "description").unwrap_or_default();
    let description = format!("{description} Separate several values with commas.");
    json!({"type": "string", "description": description.trim_start()})
}

fn check_endpoint(document: &Document, endpoint: &Endpoint<'_>) -> Result<(), String> {
    if ["head", "options", "trace"].contains(&endpoint.method) {
        return Err(format!("the method {} is not supported", endpoint.method.to_uppercase()));
    }
    if !endpoint.path.starts_with('/') || endpoint.path.contains(['?', '#']) {
        return Err("its path does not start with /, or contains ? or #".into());
    }
    let list_urls = |owner| list_items(owner, "servers").iter().filter_map(expand_server_url);
    let own_urls = [endpoint.operation, endpoint.path_item].map(|it| Vec::from_iter(list_urls(it)));
    let Some(own_urls) = own_urls.iter().find(|urls| !urls.is_empty()) else { return Ok(()) };
    let default_urls: Vec<_> = list_urls(&document.root).collect();
    match own_urls.first() {
        Some(url)
            if !default_urls.is_empty() && !own_urls.iter().any(|it| default_urls.contains(it)) =>
        {
            Err(format!("it has its own server, {url:.200}"))
        }
        _ => Ok(()),
    }
}
