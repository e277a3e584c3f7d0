//! Replaces a request with a person's edit of it.

use super::batch::{Batch, Result};
use super::review::create_too_large_error;
use super::waiters::Waiter;
use crate::gateway::access::{AuthorizedRequest, Viewer};
use crate::gateway::caller::Caller;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{Edit, ValidatedRequest};
use crate::gateway::pending::Responder;
use crate::gateway::submission::{Submission, ValidProposal};
use crate::kernel::{CloseReason, Outcome, Request, RequestId, Status, json};

impl Batch<'_> {
    pub(super) fn edit(
        &mut self,
        caller: &Caller,
        id: RequestId,
        edit: Edit,
        responder: Responder<Outcome>,
    ) -> Result<()> {
        match self.replace_with_edit(caller, id, edit) {
            Ok(flow) => {
                self.wait_until_unowned(&flow.request, Waiter::Outcome(responder))?;
                self.advance(flow)
            }
            Err(error) => self.respond(responder, Err(error)),
        }
    }

    fn replace_with_edit(
        &mut self,
        caller: &Caller,
        id: RequestId,
        Edit { text, submission }: Edit,
    ) -> Result<ValidatedRequest, JobError> {
        let AuthorizedRequest { request: mut original, permissions, .. } =
            self.authorize(caller, id)?;
        let is_waiting = matches!(original.status(), Status::Pending | Status::Deferred);
        let refusal = if is_waiting { Error::NotAllowed } else { Error::TooLate };
        if !permissions.edit {
            return Err(refusal.into());
        }
        if text.len() > json::MAX_BYTES {
            return Err(create_too_large_error("The text is longer than 1 MiB. Shorten it."));
        }
        let config = &self.loaded.config;
        let Submission { proposal, validated, .. } =
            match submission.filter(|submission| submission.was_validated_under(config)) {
                Some(submission) => *submission,
                None => Submission::from_edit(&mut self.store, config, &original, &text)?
                    .ok_or(refusal)?,
            };
        let ValidProposal { intent, content, .. } = validated.map_err(Error::Rejected)?;
        // The text can be part of the resource's id, which a representative's scope may limit.
        if !Viewer::new(self.config, caller, self.now)?.acts_for_requester(&original, Some(&intent))
        {
            return Err(Error::NotAllowed.into());
        }
        intent.bind_actor(&original.actor);
        let arrival =
            self.create_arrival(original.actor.clone(), caller.resolve_tenant(self.config)?);
        let mut request =
            Request::accept(arrival, &proposal, &intent, Some(&original), &self.config.keys);
        request.record_editor(&caller.id, &original);
        original
            .close(CloseReason::Replace { by: &caller.id, replacement: request.id }, self.now)?;
        let mut request = self.store.insert_request(request, Some(content));
        self.save(&mut request)?;
        self.save(&mut original)?;
        Ok(ValidatedRequest { request, intent })
    }
}
