//! Validation of a [`Proposal`] against the registered operations. It reads no facts, and is the
//! only way to construct an [`Intent`].

use std::collections::{BTreeMap, btree_map::Entry};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::naming::replace_symbols;
use super::proposal::{Call, check_id_length};
use super::rejection::{Rejection, Stage, quote};
use super::{
    Actor, Canonicalization, Content, Declaration, Digest, Normalized, Operation, Proposal,
    canonicalize_note,
};

/// The configured operations. A proposal must name one of them.
#[derive(Default)]
pub struct Registry {
    /// Keyed by provider name, so that two tool names cannot map to the same provider name.
    operations: BTreeMap<String, Arc<Operation>>,
}

/// A proposal that has passed validation, in canonical form.
pub struct Intent {
    operation: Arc<Operation>,
    content: Content,
    digest: Digest,
    normalized: Normalized,
    warning_count: usize,
    /// The id of the request's person. It is not part of the content or its digest.
    person: OnceLock<String>,
    content_hash: OnceLock<Digest>,
}

impl Registry {
    /// Registers `operation`. If its provider name is taken, the error is the existing operation.
    pub fn add(&mut self, operation: Arc<Operation>) -> Result<(), Arc<Operation>> {
        match self.operations.entry(Declaration::to_provider_name(&operation.summary().tool)) {
            Entry::Occupied(occupied) => Err(occupied.get().clone()),
            Entry::Vacant(vacant) => {
                vacant.insert(operation);
                Ok(())
            }
        }
    }

    /// Finds an operation by its declared name or its provider name. If the provider name is
    /// shortened or transliterated, the declared name with `_` for each symbol also matches, unless
    /// that is ambiguous.
    pub fn get(&self, tool: &str) -> Option<&Arc<Operation>> {
        let find_by_own_name = || {
            let operation = self.operations.get(&Declaration::to_provider_name(tool))?;
            (operation.summary().tool == tool).then_some(operation)
        };
        let find_by_replaced_name = || {
            let mut matching =
                self.iter().filter(|operation| replace_symbols(&operation.summary().tool) == tool);
            matching.next().filter(|_| matching.next().is_none())
        };
        self.operations.get(tool).or_else(find_by_own_name).or_else(find_by_replaced_name)
    }

    /// Iterates over the operations in order of provider name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.operations.values()
    }

    /// Validates the schema version, tool name, argument types and argument values, in that order.
    pub fn validate(&self, proposal: &Proposal) -> Result<Intent, Rejection> {
        let Call { schema_version, tool, arguments } =
            proposal.call.as_ref().map_err(Clone::clone)?;
        let operation = self.get(tool);
        if let Some(version) = schema_version {
            let supports = |operation: &Arc<Operation>| {
                operation.declaration().schema_versions.contains(version)
            };
            if !operation.map_or_else(|| self.iter().any(supports), supports) {
                let message =
                    format!("`schemaVersion` {version} is not supported. Use the tool's version.");
                return Err(Rejection::new(
                    Stage::SchemaVersion,
                    "proposal.schema.unsupported-version",
                    message,
                ));
            }
        }
        let operation = operation.ok_or_else(|| {
            let message =
                format!("There is no tool named {}. Use one that was offered.", quote(tool));
            Rejection::new(Stage::Registry, "proposal.operation.unknown", message)
        })?;
        let arguments = operation.require_schema()?.normalize(arguments.clone());
        arguments.and_then(|arguments| Intent::new(operation, arguments)).map_err(
            |mut rejection| {
                if let Some(reason) = &operation.declaration().arguments.rejection {
                    rejection.reason.clone_from(reason);
                }
                rejection
            },
        )
    }

    /// Rebuilds the intent of stored `content`. Returns `None` if the content does not match
    /// `digest` or its operation no longer accepts it. The arguments are not normalized again, so
    /// they stay exactly as they were reviewed.
    pub fn restore_intent(&self, content: &Content, digest: Digest) -> Option<Intent> {
        let intent =
            Intent::new(self.get(&content.tool)?, content.arguments.clone().into()).ok()?;
        (intent.digest == digest && intent.content == *content).then_some(intent)
    }
}

impl Intent {
    fn new(operation: &Arc<Operation>, arguments: Value) -> Result<Self, Rejection> {
        operation.require_schema()?.check(&arguments)?;
        let declared = operation.declaration();
        let mut content = Content {
            tool: declared.tool.clone(),
            canonicalization: declared.canonicalization.clone(),
            resource: String::new(),
            arguments: if let Value::Object(fields) = arguments {
                fields
            } else {
                Default::default()
            },
        };
        content.resource = declared.arguments.render_resource(&content.arguments);
        if let Some(name) = &declared.arguments.key {
            check_id_length(&format!("`{name}`"), content.string(name))?;
        }
        let (digest, normalized) = match &declared.canonicalization {
            Canonicalization::CaseNoteV1 { kind, text } => {
                let note = canonicalize_note(
                    content.string(kind),
                    content.string(text),
                    &format!("`{text}`"),
                )?;
                content.arguments.insert(text.clone(), note.text.into());
                (note.digest, note.normalized)
            }
            Canonicalization::JsonV1 => (content.digest(), Normalized::default()),
        };
        let warnings = content.count_warnings();
        Ok(Self {
            operation: operation.clone(),
            content,
            digest,
            normalized,
            warning_count: warnings,
            person: OnceLock::new(),
            content_hash: OnceLock::new(),
        })
    }

    /// The result of [`Content::compute_hash`], which is computed at the first call.
    pub(crate) fn content_hash(&self) -> Digest {
        *self.content_hash.get_or_init(|| self.content.compute_hash())
    }

    /// Records the person of `actor`, whose request this intent belongs to. Only the first call has
    /// an effect.
    pub(crate) fn bind_actor(&self, actor: &Actor) {
        self.person.get_or_init(|| actor.person.clone());
    }

    /// The id of the person who makes the request, or for whom its agent acts. It is `None` until
    /// the intent belongs to a request.
    pub fn person(&self) -> Option<&str> {
        self.person.get().map(String::as_str)
    }

    /// The operation that the proposal was validated against.
    pub(crate) fn operation(&self) -> &Arc<Operation> {
        &self.operation
    }

    /// The declaration of the intent's operation.
    pub fn declaration(&self) -> &Declaration {
        self.operation.declaration()
    }

    /// The canonical tool, resource and arguments.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The digest of the content, as computed during validation.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Which normalizations changed the text argument.
    pub fn normalized(&self) -> Normalized {
        self.normalized
    }

    /// The number of text warnings in the content.
    pub fn warning_count(&self) -> usize {
        self.warning_count
    }

    /// The value of the idempotency key argument, if the operation declares one.
    pub fn key(&self) -> Option<&str> {
        self.declaration().arguments.key.as_ref().map(|name| self.content.string(name))
    }

    /// The digest of the content without its idempotency key argument, for detecting duplicates.
    pub(super) fn digest_without_key(&self) -> Digest {
        let Some(key) = &self.declaration().arguments.key else { return self.digest };
        let mut content = self.content.clone();
        content.arguments.swap_remove(key);
        content.digest()
    }
}
