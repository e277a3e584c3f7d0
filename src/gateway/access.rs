//! Which requests a person may see, and what they may do to each.

use std::sync::Arc;

use super::caller::Caller;
use super::config::Config;
use super::error::{Error, JobError};
use super::views::Permissions;
use crate::kernel::{
    ApprovalKind, FactSnapshot, Intent, Representation, Request, RequestId, State, Status,
    TEAM_PREFIX, Timestamp, may_review,
};
use crate::store::{ListOwner, QueueOwners, StoredRequest, UnitOfWork};

/// How long an ended request stays visible to its person's cover, who may need its outcome.
const COVER_OUTCOME_SECONDS: i64 = 3600;

/// The context for access checks: a person, a configuration and a timestamp.
pub(super) struct Viewer<'a> {
    pub config: &'a Config,
    pub lists: ListOwner,
    pub now: Timestamp,
    pub person: &'a str,
    pub tenant: &'a str,
    /// Whether every request of the tenant is visible. Only `Local::run_audited_query` sets it,
    /// because such a read needs a receipt.
    pub is_auditing: bool,
}

/// A request that a person may see. If it is overdue, it has been expired in memory but not saved.
pub(super) struct AuthorizedRequest {
    pub request: StoredRequest,
    pub intent: Option<Arc<Intent>>,
    pub permissions: Permissions,
}

impl<'a> Viewer<'a> {
    /// Fails if `caller` is an agent, or is no longer in the directory.
    pub fn new(config: &'a Config, caller: &'a Caller, now: Timestamp) -> Result<Self, Error> {
        let (person, tenant) = (&*caller.id, caller.resolve_tenant(config)?);
        if caller.is_agent {
            return Err(Error::NotAPerson);
        }
        let lists = ListOwner::new(Some(tenant), person);
        Ok(Self { config, lists, now, person, tenant, is_auditing: false })
    }

    /// Whether `request` was made by this person or by one of their agents.
    pub fn owns(&self, request: &Request) -> bool {
        request.actor.person == self.person
    }

    /// Whether `request` is this person's own, or they may act on it as a member or as cover.
    pub fn acts_for_requester(&self, request: &Request, intent: Option<&Intent>) -> bool {
        self.owns(request)
            || self.config.directory.is_representative(self.person, request, intent, self.now)
    }

    /// Whether the checks on `request` depend on its validated content, which is slow to get.
    pub fn needs_intent(&self, request: &Request) -> bool {
        !self.owns(request)
            && (*request.state() == State::Pending(ApprovalKind::SecondPerson)
                || !self.is_visible_to_requester_side(request, None))
    }

    /// Whether this person's scope can hide some requests of those whom they represent.
    pub fn has_content_limits(&self) -> bool {
        let person = self.config.directory.people.get(self.person);
        person.is_some_and(|person| person.scope.limits_content())
    }

    /// Lists whom this person represents.
    pub fn list_represented(&self) -> Representation<'a> {
        self.config.directory.list_represented(self.person, self.now)
    }

    /// Returns the lists that make up this person's queue: their own, their teams', and those of
    /// the people whom they cover.
    pub fn list_queue_owners(&self) -> QueueOwners {
        let Representation { teams, covered_people, .. } = self.list_represented();
        let represented = teams.into_iter().chain(covered_people);
        QueueOwners {
            person: self.lists.clone(),
            represented: represented.map(|id| ListOwner::new(Some(self.tenant), id)).collect(),
        }
    }

    /// Lists the owners of the histories that are merged into this person's: those of their teams.
    pub fn list_team_owners(&self) -> Vec<ListOwner> {
        let teams = self.list_represented().teams.into_iter();
        teams.map(|id| ListOwner::new(Some(self.tenant), id)).collect()
    }

    /// Whether this person sees `request` as its requester or their representative. Members see all
    /// of a team's requests. Cover sees the open ones, and the outcome of those that have just ended.
    fn is_visible_to_requester_side(&self, request: &Request, intent: Option<&Intent>) -> bool {
        let is_recent = |ended: Timestamp| {
            !request.has_read_output() && self.now < ended.plus_seconds(COVER_OUTCOME_SECONDS)
        };
        self.owns(request)
            || self.acts_for_requester(request, intent)
                && (request.actor.person.starts_with(TEAM_PREFIX)
                    || request.ended_at().is_none_or(is_recent))
    }

    /// Whether policy lets this person be the second person for `request`, given `facts`.
    pub fn may_review(
        &self,
        request: &Request,
        intent: &Intent,
        facts: Option<&FactSnapshot>,
    ) -> bool {
        may_review(request, intent, facts, &self.config.directory, self.person, self.now)
    }

    /// Loads request `id` if it belongs to this person's tenant. [`Self::authorize`] must follow.
    pub fn load_request(
        &self,
        store: &mut UnitOfWork<'_>,
        id: RequestId,
    ) -> Result<StoredRequest, JobError> {
        Ok(store
            .get_request(id)?
            .filter(|request| request.belongs_to(self.tenant))
            .ok_or(Error::NotFound)?)
    }

    /// Fails with [`Error::NotFound`] unless this person may see `request`.
    pub fn authorize(
        &self,
        store: &mut UnitOfWork<'_>,
        mut request: StoredRequest,
        intent: Option<Arc<Intent>>,
    ) -> Result<AuthorizedRequest, JobError> {
        let is_participant = self.is_visible_to_requester_side(&request, intent.as_deref())
            || request.is_first_party(self.person)
            || request.answered_by().iter().any(|person| person == self.person);
        let is_visible = request.belongs_to(self.tenant)
            && (is_participant
                || self.is_auditing
                || (*request.state() == State::Pending(ApprovalKind::SecondPerson)
                    || store.is_in_history(&self.lists, request.id)?)
                    && intent.as_ref().is_some_and(|intent| {
                        self.may_review(&request, intent, request.fact_snapshot())
                    }));
        if !is_visible || self.is_excluded_as_auditor(&request) {
            return Err(self.select_refusal(&request).into());
        }
        request.expire_if_due(self.now);
        let permissions = self.compute_permissions(&request, intent.as_deref());
        Ok(AuthorizedRequest { request, intent, permissions })
    }

    pub fn compute_permissions(&self, request: &Request, intent: Option<&Intent>) -> Permissions {
        let is_own = self.acts_for_requester(request, intent);
        let is_waiting = matches!(request.status(), Status::Pending | Status::Deferred);
        let acknowledge = match request.state() {
            State::Pending(ApprovalKind::Acknowledgment) => {
                is_own && request.iter_approvers().all(|approver| approver != self.person)
            }
            State::Pending(ApprovalKind::SecondPerson) => {
                !request.has_valid_answer_from(self.person)
                    && intent.is_some_and(|intent| {
                        self.may_review(request, intent, request.fact_snapshot())
                    })
            }
            _ => false,
        };
        Permissions {
            acknowledge,
            decline: acknowledge || is_own && request.status() == Status::Deferred,
            edit: is_own
                && is_waiting
                && self
                    .config
                    .get_declaration(request)
                    .is_some_and(|declared| declared.arguments.text.is_some()),
            withdraw: is_own && (is_waiting || request.status() == Status::Granted),
            settle: is_own && request.status() == Status::Unknown,
        }
    }
}
