//! Rejects ambiguous operation routes, so that no HTTP request can reach an unintended operation.

use std::sync::Arc;

use crate::kernel::{Operation, Registry, parse_placeholder};

/// The first path segments of the server's built-in routes.
const RESERVED_PREFIXES: [&str; 9] = [
    "events",
    "healthz",
    "mcp",
    "me",
    "metrics",
    "openapi.json",
    "proposals",
    "requests",
    "reviews",
];

/// Fails if the route of `operation` overlaps a built-in route or one in `registry`. The error
/// has the message and the conflicting operation, if any.
pub(super) fn check_route(
    operation: &Operation,
    registry: &Registry,
) -> Result<(), (String, Option<Arc<Operation>>)> {
    let Some((method, path)) = operation.route() else { return Ok(()) };
    let first = path.split('/').nth(1).unwrap_or_default();
    if parse_placeholder(first).is_some() {
        return Err(("`route` begins with an argument, which could match a built-in route; begin it with a fixed name".into(), None));
    }
    if RESERVED_PREFIXES.contains(&first) {
        let message = format!(
            "`route` begins with /{first}, which is reserved for built-in routes; change it"
        );
        return Err((message, None));
    }
    let is_conflicting = |other: &&Arc<Operation>| {
        let route = other.route();
        route.is_some_and(|route| route.0 == method && paths_overlap(route.1, path))
    };
    let Some(other) = registry.iter().find(is_conflicting) else { return Ok(()) };
    let message = format!(
        "`route` overlaps the route of the operation `{}`; change or remove one",
        other.declaration().tool
    );
    Err((message, Some(other.clone())))
}

/// Whether some request path matches both route patterns.
fn paths_overlap(left: &str, other: &str) -> bool {
    let is_argument = |part| parse_placeholder(part).is_some();
    let segments_overlap = |(left, other)| left == other || is_argument(left) || is_argument(other);
    left.split('/').count() == other.split('/').count()
        && left.split('/').zip(other.split('/')).all(segments_overlap)
}
