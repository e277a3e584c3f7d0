//! Matches a request's path against the routes that operations declare.

use std::sync::Arc;

use axum::http::request::Parts;

use super::state::ServerState;
use crate::gateway::Config;
use crate::kernel::parse_placeholder;

/// Finds the operation whose route matches `request`, stores it in the request's extensions, and
/// returns the route's template.
pub(super) fn match_operation_route(shared: &ServerState, request: &mut Parts) -> Option<String> {
    let (actual, expected) = (request.uri.path(), request.method.as_str());
    let find = |config: Arc<Config>| {
        let matching = config.registry.iter().filter_map(|operation| {
            let (method, path) = operation.route()?;
            matches_path(path, actual)
                .then(|| (method == expected, path.to_owned(), operation.clone()))
        });
        matching.min_by_key(|(has_method, ..)| !has_method)
    };
    // Fall back to the current configuration, since the cached one lacks an operation that was just
    // added.
    let found =
        find(shared.authenticator.config()).or_else(|| find(shared.authenticator.gateway.config()));
    let Some((_, path, operation)) = found else {
        return find_disabled_route(&shared.authenticator.gateway.config(), actual);
    };
    request.extensions.insert(operation);
    Some(path)
}

fn matches_path(template: &str, path: &str) -> bool {
    let matches_segment = |(expected, segment): (&str, &str)| {
        expected == segment || parse_placeholder(expected).is_some() && !segment.is_empty()
    };
    template.split('/').count() == path.split('/').count()
        && template.split('/').zip(path.split('/')).all(matches_segment)
}

/// The route of a disabled operation that `path` matches. Such a request carries no operation.
fn find_disabled_route(config: &Config, path: &str) -> Option<String> {
    config.disabled.iter().find_map(|disabled| {
        let (_, template) = disabled.route.as_ref()?.split_once(' ')?;
        matches_path(template, path).then(|| template.to_owned())
    })
}
