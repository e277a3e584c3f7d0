//! Builds the result that a request's caller gets.

use super::config::Config;
use super::error::Error;
use crate::kernel::{Channel, Outcome, Request, RequestId, State};
use crate::store::{Store, StoreError, StoredRequest, UnitOfWork};

/// Builds the result of `request`. For an edit, it includes the edited arguments.
pub(super) fn build_outcome(
    store: &mut UnitOfWork<'_>,
    config: &Config,
    request: &Request,
) -> Result<Outcome, StoreError> {
    let mut outcome = Outcome::from_request(request, config.get_declaration(request));
    if request.replaces.is_some() {
        outcome.edited_arguments = store.get_content(request)?.map(|content| content.arguments);
    }
    Ok(outcome)
}

/// Follows `request` through every edit and join, and returns the request at the end.
pub(super) fn resolve_replacement(
    store: &mut UnitOfWork<'_>,
    request: &StoredRequest,
) -> Result<Option<StoredRequest>, StoreError> {
    let mut last: Option<StoredRequest> = None;
    while let State::Replaced(next) | State::Joined(next) = last.as_ref().unwrap_or(request).state()
    {
        last = Some(store.require_request(*next)?);
    }
    Ok(last)
}

/// Builds the result of `request`, given the result of [`resolve_replacement`].
pub(super) fn build_resolved_outcome(
    store: &mut UnitOfWork<'_>,
    config: &Config,
    request: &Request,
    replacement: Option<&Request>,
) -> Result<Outcome, StoreError> {
    let outcome = build_outcome(store, config, replacement.unwrap_or(request))?;
    Ok(match request.state() {
        State::Joined(_) => Outcome { replayed: true, ..outcome },
        State::Replaced(_) => {
            Outcome { replacement: Some(outcome.into()), ..build_outcome(store, config, request)? }
        }
        _ => outcome,
    })
}

/// Reads the stored result of request `id`, with no sweep and no write. With a `caller`, only that
/// principal's own requests are found.
pub fn read_outcome(
    store: &mut Store,
    config: &Config,
    id: RequestId,
    caller: Option<&str>,
) -> Result<Outcome, Error> {
    let actor = caller
        .map(|caller| {
            config.directory.resolve_actor(caller, Channel::Cli).ok_or(Error::UnknownCaller)
        })
        .transpose()?;
    let is_visible = |request: &StoredRequest| {
        actor.as_ref().is_none_or(|actor| {
            let tenant = config.directory.find_tenant(&actor.person);
            request.actor.caller() == actor.caller() && tenant == request.tenant()
        })
    };
    let snapshot = store.read()?;
    let mut rows = snapshot.rows();
    let request = rows.get_request(id)?.filter(is_visible).ok_or(Error::NotFound)?;
    let replacement = resolve_replacement(&mut rows, &request)?;
    Ok(build_resolved_outcome(&mut rows, config, &request, replacement.as_deref())?)
}
