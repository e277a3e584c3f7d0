//! Validates a proposal on its caller's thread, so that a large one delays nobody else.

use std::sync::Arc;

use super::caller::Caller;
use super::config::Config;
use super::early_read::EarlyRead;
use crate::kernel::{Channel, Fingerprint, Intent, Proposal, Rejection, Request, TotalUsage};
use crate::store::{ContentRow, ReadSet, StoreError, UnitOfWork};

/// A proposal with the result of validating it.
pub(super) struct Submission {
    pub proposal: Proposal,
    pub validated: Result<ValidProposal, Rejection>,
    /// The configuration that it was validated under.
    pub config: Arc<Config>,
    pub early_read: Option<EarlyRead>,
}

pub(super) struct ValidProposal {
    pub intent: Arc<Intent>,
    /// A fingerprint of the tool, the resource and the content. Idempotency keys are bound to it.
    pub payload_fingerprint: Fingerprint,
    pub content: ContentRow,
}

impl Submission {
    pub fn new(proposal: Proposal, config: Arc<Config>) -> Self {
        Self {
            validated: validate_proposal(&proposal, &config),
            proposal,
            config,
            early_read: None,
        }
    }

    /// Validates the edit of `original` that has `text` as its editable text. Returns `None` if
    /// `original` has no such text, or its content has been erased.
    pub fn from_edit(
        store: &mut UnitOfWork<'_>,
        config: &Arc<Config>,
        original: &Request,
        text: &str,
    ) -> Result<Option<Self>, StoreError> {
        let name =
            config.get_declaration(original).and_then(|declared| declared.arguments.text.clone());
        let (Some(name), Some(mut content)) = (name, store.get_content(original)?) else {
            return Ok(None);
        };
        content.arguments.insert(name, text.into());
        let mut proposal = Proposal::new(&content.tool, content.arguments.into());
        proposal.claims = store.get_claims(original.id)?;
        Ok(Some(Self::new(proposal, config.clone())))
    }

    /// Calls [`EarlyRead::wait_for_facts`], if it has an early read.
    pub async fn wait_for_facts(&mut self) {
        if let Some(read) = &mut self.early_read {
            read.wait_for_facts().await;
        }
    }

    pub fn was_validated_under(&self, config: &Arc<Config>) -> bool {
        Arc::ptr_eq(&self.config, config)
    }

    /// Validates the proposal again if `config` is not the configuration that it was validated
    /// under.
    pub fn revalidate(&mut self, config: &Arc<Config>) {
        if !self.was_validated_under(config) {
            (self.validated, self.config) =
                (validate_proposal(&self.proposal, config), config.clone());
        }
    }

    /// Adds the keys of the rows that admitting it for `caller` reads.
    pub fn add_read_keys(&self, caller: &Caller, keys: &mut ReadSet) {
        let (config, proposal) = (&*self.config, &self.proposal);
        let Ok(actor) = caller.resolve_actor(config) else { return };
        let intent = self.validated.as_ref().ok().map(|valid| &*valid.intent);
        let sent_keys = proposal.keys.iter().chain(&proposal.call_id).map(String::as_str);
        for key in sent_keys.chain(intent.and_then(Intent::key)) {
            keys.add_idempotency_key(&caller.id, key);
        }
        actor.agent.iter().for_each(|agent| keys.add_usage_counters(agent));
        let is_caller_executed = intent.is_some_and(|it| it.declaration().is_caller_executed());
        if self.early_read.is_some() || is_caller_executed {
            keys.add_usage_counters(&actor.person);
        }
        Request::compute_goal_key(&actor, proposal, &config.keys)
            .into_iter()
            .for_each(|goal| keys.add_goal(goal));
        let (Ok(valid), Some(tenant)) =
            (&self.validated, config.directory.find_tenant(&actor.person))
        else {
            return;
        };
        if let Some(dedup_key) = Request::compute_dedup_key(&actor, &valid.intent, &config.keys) {
            keys.add_duplicates(dedup_key);
        }
        if valid.intent.declaration().writes {
            let (resource, order_key) = Request::compute_resource_keys(
                &valid.intent,
                (tenant, &actor.person),
                &config.keys,
            );
            keys.add_resource(resource, order_key);
            keys.add_totals(&TotalUsage::list(
                &valid.intent,
                (tenant, &actor.person),
                &config.keys,
            ));
            actor.agent.iter().for_each(|agent| keys.add_repeat_windows(agent, resource));
            if caller.channel == Channel::Mcp {
                keys.add_keyless_call(&caller.id, valid.payload_fingerprint);
            }
        }
    }
}

fn validate_proposal(proposal: &Proposal, config: &Config) -> Result<ValidProposal, Rejection> {
    let intent = config.registry.validate(proposal)?;
    // Precomputed here, outside the write lock, so that admission gets the cached value.
    intent.content_hash();
    let content = intent.content();
    let fields = [content.tool.as_bytes(), content.resource.as_bytes(), &intent.digest().0];
    Ok(ValidProposal {
        // The label is part of the stored format.
        payload_fingerprint: config.keys.fingerprint("purpose", &fields),
        content: ContentRow::from_intent(&intent, &proposal.claims),
        intent: Arc::new(intent),
    })
}
