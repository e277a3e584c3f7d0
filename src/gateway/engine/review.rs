//! Authorizes a job on an existing request under the current configuration, and records an answer, a
//! decline, a withdrawal or a finding.

use std::sync::Arc;

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::access::{AuthorizedRequest, Viewer};
use crate::gateway::caller::Caller;
use crate::gateway::early_read::EarlyRead;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{SettleRequester, ValidatedRequest};
use crate::gateway::outcome::build_outcome;
use crate::gateway::pending::Responder;
use crate::gateway::views::{AcknowledgmentStatus, Answered};
use crate::kernel::{
    CloseReason, ConfirmationMethod, ManualResolution, Outcome, Rejection, Request, RequestId,
    SignaturePolicy, SignedReply, Stage, State, Status,
};
use crate::store::{Backlog, StoredRequest};

/// The maximum size of a reason for declining.
const MAX_REASON_BYTES: usize = 8 * 1024;

impl Batch<'_> {
    /// Loads request `id` for a person to act on, if they may see it.
    pub(super) fn authorize(
        &mut self,
        caller: &Caller,
        id: RequestId,
    ) -> Result<AuthorizedRequest, JobError> {
        if let Some(error) = &self.loaded.error {
            return Err(Error::Configuration(error.clone()).into());
        }
        let viewer = Viewer::new(self.config, caller, self.now)?;
        let request = viewer.load_request(&mut self.store, id)?;
        let intent = self.get_intent(&request)?;
        let mut authorized = viewer.authorize(&mut self.store, request, intent)?;
        // `Viewer::authorize` expires an overdue request, but only in memory.
        if authorized.request.has_unsaved_status() {
            self.save(&mut authorized.request)?;
        }
        Ok(authorized)
    }

    /// Loads request `id` if it is in the caller's tenant and `is_own` returns true for it.
    pub(super) fn load_own_request(
        &mut self,
        caller: &Caller,
        id: RequestId,
        is_own: impl Fn(&Request) -> bool,
    ) -> Result<StoredRequest, JobError> {
        let tenant = caller.resolve_tenant(self.config)?;
        let mut request = (self.store.get_request(id)?)
            .filter(|request| request.belongs_to(tenant) && is_own(request))
            .ok_or(Error::NotFound)?;
        self.expire_if_due(&mut request)?;
        Ok(request)
    }

    pub(super) fn withdraw(
        &mut self,
        caller: &Caller,
        id: RequestId,
    ) -> Result<StoredRequest, JobError> {
        let own_request = self.load_own_request(caller, id, |request| {
            [request.actor.caller(), &request.actor.person].contains(&&*caller.id)
        });
        let mut request = match own_request {
            Err(JobError::Refused(Error::NotFound))
                if !caller.is_agent && self.loaded.error.is_none() =>
            {
                let AuthorizedRequest { request, intent, .. } = self.authorize(caller, id)?;
                let viewer = Viewer::new(self.config, caller, self.now)?;
                let is_representative = viewer.acts_for_requester(&request, intent.as_deref());
                is_representative.then_some(request).ok_or(Error::NotFound)?
            }
            own_request => own_request?,
        };
        if request
            .close(CloseReason::Withdraw { by: &caller.id, channel: caller.channel }, self.now)
            .is_ok()
        {
            self.save(&mut request)?;
            self.store.mark_delivered(&caller.id, id, self.now)?;
        }
        Ok(request)
    }

    pub(super) fn decline(
        &mut self,
        caller: &Caller,
        id: RequestId,
        reason: String,
    ) -> Result<StoredRequest, JobError> {
        let AuthorizedRequest { mut request, permissions, intent } = self.authorize(caller, id)?;
        if !matches!(request.status(), Status::Pending | Status::Deferred) {
            return Ok(request);
        }
        if !permissions.decline {
            return Err(Error::NotAllowed.into());
        }
        if reason.len() > MAX_REASON_BYTES {
            return Err(create_too_large_error("The reason is longer than 8 KiB. Shorten it."));
        }
        let reason = Some(reason).filter(|reason| !reason.is_empty());
        request.close(
            CloseReason::Decline { by: &caller.id, channel: caller.channel, reason },
            self.now,
        )?;
        // A request that was only deferred has no dedup key yet, and its copies must get this decline too.
        request.dedup_key = request
            .dedup_key
            .or_else(|| Request::compute_dedup_key(&request.actor, &*intent?, &self.config.keys));
        request.goal.map_or(Ok(()), |goal| self.store.increment_goal_refusals(goal))?;
        self.save(&mut request)?;
        Ok(request)
    }

    pub(super) fn acknowledge(
        &mut self,
        caller: &Caller,
        id: RequestId,
        (signed_reply, early_read): (&SignedReply, Option<Box<EarlyRead>>),
        responder: Responder<Answered>,
    ) -> Result<()> {
        // Each challenge allows one early read, so that wrong answers cause no calls.
        self.context.early_read_gate.disable(caller);
        let reply = &signed_reply.reply;
        let AuthorizedRequest { mut request, permissions, intent } =
            match self.authorize(caller, id) {
                Ok(authorized) => authorized,
                Err(error) => return self.respond(responder, Err(error)),
            };
        if !matches!(request.state(), State::Pending(_))
            || request.has_valid_answer_from(&caller.id) && !permissions.acknowledge
            || request.is_challenge_superseded(reply.acknowledgment_id, &caller.id)
        {
            return self.wait_until_unowned(&request, Waiter::AlreadyResolved(responder));
        }
        if !permissions.acknowledge {
            return self.respond(responder, Err(Error::NotAllowed.into()));
        }
        let keys = self.config.directory.list_ssh_keys(&caller.id);
        let mut signature_policy = SignaturePolicy { keys, is_required: false };
        if let Some(intent) = intent.filter(|intent| {
            reply.confirmation() == ConfirmationMethod::Key
                || signed_reply.signature.is_none() && intent.operation().has_signature_rules()
        }) {
            // Policy may have come to require the code or a signature since the challenge was issued.
            let (lookup, flow) = (request.rebuild_lookup(), ValidatedRequest { request, intent });
            let ids_before = self.ids.clone();
            let evaluation = self.evaluator().evaluate(&flow, &lookup, Backlog::default())?;
            (*self.ids, request) = (ids_before, flow.request);
            request.revoke_key_challenges(&flow.intent, &evaluation);
            signature_policy.is_required = evaluation.requires_signature();
        }
        match request.record_reply(
            signed_reply,
            (&caller.id, caller.channel, signature_policy),
            self.worker,
            self.config.limits.challenge_seconds,
            &self.config.keys,
            self.now,
        )? {
            Ok(()) => self
                .wait_until_unowned(&request, Waiter::Answer(reply.acknowledgment_id, responder))?,
            Err(wrong) => {
                let outcome =
                    build_outcome(&mut self.store, self.config, &request).map_err(JobError::from);
                self.respond(
                    responder,
                    outcome.map(|outcome| Answered {
                        reception: AcknowledgmentStatus::Wrong(wrong),
                        outcome,
                    }),
                )?;
            }
        }
        if let Some(read) = early_read.filter(|_| *request.state() == State::Accepted)
            && let Some(intent) = self.get_intent(&request)?
        {
            return self.advance_answered(ValidatedRequest { request, intent }, *read);
        }
        self.save_and_advance(request)
    }

    pub(super) fn settle_as_person(
        &mut self,
        caller: &Caller,
        id: RequestId,
        finding: Option<ManualResolution>,
        responder: Responder<Outcome>,
    ) -> Result<()> {
        match self.authorize(caller, id) {
            Ok(AuthorizedRequest { request, permissions, .. }) if permissions.settle => self
                .request_settlement(
                    request,
                    Some(SettleRequester::Person(caller.id.clone(), finding, responder)),
                ),
            authorized => self
                .respond_with_outcome(authorized.map(|authorized| authorized.request), responder),
        }
    }

    /// Settles any request for the workspace's administrator, and records a finding under `name`.
    pub(super) fn settle_as_administrator(
        &mut self,
        name: Arc<str>,
        id: RequestId,
        finding: Option<ManualResolution>,
        responder: Responder<Outcome>,
    ) -> Result<()> {
        let request = self.store.get_request(id).map_err(JobError::from);
        match request.and_then(|request| request.ok_or(Error::NotFound.into())) {
            Ok(request) if request.status() == Status::Unknown => self.request_settlement(
                request,
                Some(SettleRequester::Person(name, finding, responder)),
            ),
            request => self.respond_with_outcome(request, responder),
        }
    }
}

pub(super) fn create_too_large_error(message: &str) -> JobError {
    Error::Rejected(Rejection::new(Stage::Parsing, "proposal.parse.too-large", message)).into()
}
