//! Shows a request or its resource to a person, on facts that are read for that purpose.

use std::borrow::Cow;

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::access::{AuthorizedRequest, Viewer};
use crate::gateway::caller::Caller;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{FactsPurpose, Job, Tracking, ValidatedRequest};
use crate::gateway::opened_review::OpenedReview;
use crate::gateway::pending::{Pending, Responder};
use crate::gateway::queries::build_facts;
use crate::gateway::signing::Signing;
use crate::gateway::views::{Detail, Prompt, Resource};
use crate::kernel::{Lookup, Request, RequestId, ResourceContext, SignaturePolicy, State, Status};
use crate::store::Backlog;

impl Batch<'_> {
    pub(super) fn open(
        &mut self,
        caller: &Caller,
        id: RequestId,
        responder: Responder<Detail>,
    ) -> Result<()> {
        let authorized = match self.authorize(caller, id) {
            Ok(authorized) => authorized,
            Err(error) => return self.respond(responder, Err(error)),
        };
        let request = &authorized.request;
        // If there are no facts to show, a second instance of the origin's system is not started.
        let is_read_needless =
            request.fact_snapshot().is_some_and(|fact_snapshot| fact_snapshot.version.is_empty())
                && self.context.find_live_origin(request).is_some();
        match authorized
            .intent
            .clone()
            .filter(|_| authorized.permissions.acknowledge && !is_read_needless)
        {
            Some(intent) => {
                let purpose = FactsPurpose::Open(caller.clone(), responder);
                self.request_facts(
                    ValidatedRequest { request: authorized.request, intent },
                    purpose,
                    Tracking::Foreground,
                )
            }
            None => self.complete_open(caller, authorized, &Lookup::Unavailable, responder),
        }
    }

    /// Continues an open with the facts in `lookup`. `earlier` is the request from before that read.
    pub(super) fn handle_open_facts(
        &mut self,
        caller: &Caller,
        earlier: &Request,
        lookup: &Lookup,
        responder: Responder<Detail>,
    ) -> Result<()> {
        match self.authorize(caller, earlier.id) {
            // The read may predate the write that has advanced the baseline, so it is repeated.
            Ok(authorized)
                if !authorized.request.has_same_baseline(earlier)
                    || authorized.request.is_refreshing() =>
            {
                self.run_job(caller, Job::Open(earlier.id, responder))
            }
            Ok(authorized) => self.complete_open(caller, authorized, lookup, responder),
            Err(error) => self.respond(responder, Err(error)),
        }
    }

    /// Responds to an open with the facts just read. If they may show a write of the same caller that
    /// is still executing, the open is repeated after that write has advanced the baseline.
    fn complete_open(
        &mut self,
        caller: &Caller,
        mut authorized: AuthorizedRequest,
        lookup: &Lookup,
        responder: Responder<Detail>,
    ) -> Result<()> {
        if authorized.permissions.acknowledge
            && let Some(origin) = self.find_outdated_origin(&authorized.request, lookup)
        {
            authorized.request.begin_refresh(origin);
            let waiter = Waiter::Challenge(caller.clone(), lookup.clone().into(), responder);
            self.wait_until_unowned(&authorized.request, waiter)?;
            return self.transfer_to_origin(authorized.request, origin);
        }
        if authorized.permissions.acknowledge
            && authorized.request.differs_from_baseline(lookup)
            && let Some(head) = self.get_queue_head(&authorized.request)?
        {
            let first = self.store.require_request(head.id)?;
            if *first.state() == State::Claimed
                && first.actor.caller() == authorized.request.actor.caller()
            {
                let job = Job::Open(authorized.request.id, responder);
                return self.wait_until_unowned(&first, Waiter::Job(caller.clone(), job));
            }
        }
        self.respond_with_challenge(caller, authorized, lookup, responder)
    }

    /// Decides a pending request again on the facts in `lookup`, challenges the person if it still
    /// waits for them, and has a reader build the response.
    pub(super) fn respond_with_challenge(
        &mut self,
        caller: &Caller,
        authorized: AuthorizedRequest,
        lookup: &Lookup,
        responder: Responder<Detail>,
    ) -> Result<()> {
        let (authorized, challenge, context) =
            match self.issue_challenge(caller, authorized, lookup) {
                Ok(opened) => opened,
                Err(error) => return self.respond(responder, Err(error)),
            };
        if challenge.is_some() {
            self.allow_early_reads(caller, &authorized.request, 1);
        }
        let (caller, config, now) = (caller.clone(), self.loaded.config.clone(), self.now);
        let (commit_responder, commit) = Pending::new();
        self.post_commit.reviews.push(OpenedReview {
            caller,
            config,
            now,
            authorized,
            challenge,
            context,
            commit,
            responder,
        });
        self.respond(commit_responder, Ok(()))
    }

    /// Returns the request after its new decision, and if the person may answer it, their challenge
    /// and the resource's context.
    fn issue_challenge(
        &mut self,
        caller: &Caller,
        authorized: AuthorizedRequest,
        lookup: &Lookup,
    ) -> Result<(AuthorizedRequest, Option<Prompt>, Option<ResourceContext>), JobError> {
        let is_operation_gone =
            authorized.intent.is_none() && authorized.request.status() == Status::Pending;
        if !authorized.permissions.acknowledge && !is_operation_gone {
            return Ok((authorized, None, None));
        }
        let id = authorized.request.id;
        let Some(flow) = self.require_configuration(authorized.request, authorized.intent)? else {
            return Ok((self.authorize(caller, id)?, None, None));
        };
        let lookup =
            self.find_origin_facts(&flow, lookup).map_or(Cow::Borrowed(lookup), Cow::Owned);
        let evaluation = self.evaluator().evaluate(&flow, &lookup, Backlog::default())?;
        let ValidatedRequest { mut request, intent } = flow;
        let previous_facts = request.fact_snapshot().cloned();
        let previous_totals = request.totals().to_vec();
        let has_stale_answers = evaluation.has_stale_answers();
        let confirmation = evaluation.confirmation();
        let keys = self.config.directory.list_ssh_keys(&caller.id);
        let signature_policy =
            SignaturePolicy { keys, is_required: evaluation.requires_signature() };
        let has_new_need = request.needed_approvals() != evaluation.decision().needed;
        request.apply_review_evaluation(evaluation, self.now)?;
        let (viewer, mut prompt, mut context) =
            (Viewer::new(self.config, caller, self.now)?, None, None);
        if viewer.compute_permissions(&request, Some(&intent)).acknowledge {
            let expires = self.now.plus_seconds(self.config.limits.challenge_seconds);
            let challenge = request.issue_challenge(
                &intent,
                &caller.id,
                confirmation,
                expires,
                self.ids,
                &self.config.keys,
            )?;
            let (acknowledgment_id, code, expires) =
                (challenge.id(), challenge.code(), challenge.expires());
            let signing =
                Signing::new((&request, &intent), &challenge, signature_policy).map(Box::new);
            prompt = Some(Prompt { acknowledgment_id, code, confirmation, expires, signing });
            if let Lookup::Found(record) = &*lookup {
                context = Some(record.context.clone());
            }
        }
        // New facts, totals or needed roles, and a stale answer, each change who is asked.
        let needs_reassignment = !request.has_unsaved_status()
            && (has_stale_answers
                || has_new_need
                || request.fact_snapshot() != previous_facts.as_ref()
                || request.totals() != previous_totals);
        self.save(&mut request)?;
        if needs_reassignment {
            self.assign_reviewers(&request, None)?;
        }
        // On the new facts, the person may no longer be allowed to see the request.
        Ok((viewer.authorize(&mut self.store, request, Some(intent))?, prompt, context))
    }

    pub(super) fn read_resource(
        &mut self,
        caller: &Caller,
        id: RequestId,
        responder: Responder<Resource>,
    ) -> Result<()> {
        match self.authorize(caller, id) {
            Ok(AuthorizedRequest { request, intent: Some(intent), .. }) => {
                let purpose = FactsPurpose::ReadResource(caller.clone(), responder);
                self.request_facts(
                    ValidatedRequest { request, intent },
                    purpose,
                    Tracking::Foreground,
                )
            }
            Ok(_) => self.respond(responder, Err(Error::ResourceHidden.into())),
            Err(error) => self.respond(responder, Err(error)),
        }
    }

    /// Builds the view of the resource in `lookup`, if a decision made now would show its facts to this person.
    pub(super) fn build_resource(
        &mut self,
        caller: &Caller,
        id: RequestId,
        lookup: &Lookup,
    ) -> Result<Resource, JobError> {
        let (AuthorizedRequest { request, intent: Some(intent), .. }, Lookup::Found(record)) =
            (self.authorize(caller, id)?, lookup)
        else {
            return Err(Error::ResourceHidden.into());
        };
        let flow = ValidatedRequest { request, intent };
        let evaluation = self.evaluator().evaluate(&flow, lookup, Backlog::default())?;
        let viewer = Viewer::new(self.config, caller, self.now)?;
        let fact_snapshot = evaluation.fact_snapshot().filter(|fact_snapshot| {
            viewer.acts_for_requester(&flow.request, Some(&flow.intent))
                || viewer.may_review(&flow.request, &flow.intent, Some(fact_snapshot))
        });
        let facts = build_facts(
            fact_snapshot.ok_or(Error::ResourceHidden)?,
            Some(flow.intent.declaration()),
        );
        Ok(Resource {
            id: flow.intent.content().resource.clone(),
            facts,
            context: record.context.clone(),
        })
    }
}
