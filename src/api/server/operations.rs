//! The routes that operations declare in their own files.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::percent_decode_str;
use serde_json::{Number, Value};

use super::extract::Person;
use super::problem::{HandlerResult, Problem};
use super::requests;
use crate::kernel::{Declaration, Operation, Proposal, Rejection, Stage, json, parse_placeholder};

pub(super) async fn call_operation(
    person: Result<Person, Problem>,
    request: Request,
) -> HandlerResult {
    let advice = "This route is for people. Nothing ran. An agent proposes with POST /proposals.";
    let Person(call) = person.map_err(|refusal| refusal.with_detail(advice))?;
    let request = request.into_parts().0;
    let operation = request.extensions.get::<Arc<Operation>>().ok_or_else(|| {
        let detail = "This operation is disabled, because its files do not load. This call ran nothing. Ask the server's administrator.";
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, "configuration", detail)
    })?;
    let operation = operation.declaration();
    let (method, path) = operation.method_and_path().ok_or_else(Problem::no_route)?;
    if request.method != method {
        let mut response = Problem::wrong_method().into_response();
        let allow = HeaderValue::try_from(method).map(|method| (header::ALLOW, method));
        response.headers_mut().extend(allow);
        return Ok(response);
    }
    let in_path = path.split('/').zip(request.uri.path().split('/'));
    let arguments = call.body.clone().and_then(|body| {
        let mut arguments = json::parse(if body.is_empty() { b"{}" } else { &body })?;
        for (name, actual) in
            in_path.filter_map(|(part, actual)| Some((parse_placeholder(part)?, actual)))
        {
            add_path_argument(&mut arguments, operation, name, actual)?;
        }
        Ok(arguments)
    });
    let proposal = arguments.map_or_else(Proposal::from_rejection, |arguments| {
        Proposal::new(&operation.tool, arguments)
    });
    requests::submit(&call, &request.headers, proposal).await
}

/// Adds the path parameter `name` to `arguments`. It is rejected if the body has it too, since the
/// two could name different resources.
fn add_path_argument(
    arguments: &mut Value,
    operation: &Declaration,
    name: &str,
    actual: &str,
) -> Result<(), Rejection> {
    let refuse =
        |reason, why| Rejection::new(Stage::ArgumentShape, reason, format!("`{name}` {why}."));
    let text = percent_decode_str(actual)
        .decode_utf8()
        .map_err(|_| refuse("proposal.schema.invalid-type", "in the path is not UTF-8"))?;
    let kind = operation.arguments.schema.pointer(&format!("/properties/{name}/type"));
    let number = text.parse().ok().and_then(Number::from_i128);
    let number = number.filter(|_| kind.is_some_and(|kind| kind == "integer"));
    let value = number.map_or_else(|| Value::from(&*text), Value::from);
    match arguments.as_object_mut().and_then(|arguments| arguments.insert(name.into(), value)) {
        Some(_) => Err(refuse(
            "proposal.schema.unknown-argument",
            "comes from the path. Remove it from the body",
        )),
        None => Ok(()),
    }
}
