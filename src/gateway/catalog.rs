//! Describes a caller and the available operations.

use super::caller::Caller;
use super::config::Config;
use super::error::Error;
use super::views::{Identity, OperationView};
use crate::kernel::{Declaration, Person};

/// Builds an identity with no operations and no instructions.
pub(super) fn build_caller_identity(config: &Config, caller: &Caller) -> Result<Identity, Error> {
    let actor = caller.resolve_actor(config)?;
    Ok(Identity {
        id: caller.id.to_string(),
        tenant: config.directory.find_tenant(&actor.person).unwrap_or_default().to_owned(),
        acts_for: actor.agent.map(|_| actor.person),
        is_auditor: config.directory.people.get(&*caller.id).is_some_and(Person::is_auditor),
        operations: Vec::new(),
        mcp_wait_seconds: config.limits.mcp_wait_seconds,
        instructions: Default::default(),
    })
}

pub(super) fn build_identity(config: &Config, caller: &Caller) -> Result<Identity, Error> {
    let identity = build_caller_identity(config, caller)?;
    Ok(Identity {
        operations: config.operations(),
        instructions: (config.connectors.iter())
            .filter_map(|(name, connector)| Some((name.clone(), connector.instructions()?.into())))
            .filter(|(name, _)| {
                config.registry.iter().any(|operation| operation.declaration().connector == *name)
            })
            .collect(),
        ..identity
    })
}

impl Config {
    /// Returns the description of each operation, for callers.
    pub fn operations(&self) -> Vec<OperationView> {
        self.registry
            .iter()
            .map(|operation| build_operation_view(self, operation.declaration()))
            .collect()
    }
}

pub(super) fn build_operation_view(config: &Config, declaration: &Declaration) -> OperationView {
    OperationView {
        tool: declaration.tool.clone(),
        description: declaration.description.clone(),
        consequence: declaration.consequence.clone(),
        writes: declaration.writes,
        guarantees: config
            .connectors
            .get(&declaration.connector)
            .map_or_default(|connector| connector.guarantees(declaration)),
        executor: declaration.executor,
        resource_argument: declaration.arguments.resource_argument().cloned(),
        text_argument: declaration.arguments.text.clone(),
        schema: declaration.arguments.schema.clone(),
        review: declaration.review.clone(),
        metadata: (config.connectors.get(&declaration.connector))
            .map_or_default(|connector| connector.tool_metadata(declaration)),
    }
}
