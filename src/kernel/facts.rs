//! Facts: the attributes of a resource that policy evaluates. They come from a connector, never
//! from a proposal.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::decimal::is_numeric;
use super::{Decimal, Digest, FactsText, TextId, json};

/// The result of reading a resource's facts from a connector.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// The resource exists.
    Found(Record),
    /// The resource does not exist.
    NotFound,
    /// The read failed.
    Unavailable,
    /// The connector cannot execute the request, whatever the facts are. The request is denied with
    /// this reason code.
    Refused(&'static str),
}

impl Lookup {
    /// The result for an operation that reads no facts: an existing resource without a version.
    pub(crate) fn without_facts() -> Self {
        Self::Found(Record::default())
    }
}

/// A resource as its system reports it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// An opaque version that changes whenever the resource does.
    pub version: String,
    /// The facts that are relevant to the request's arguments.
    pub facts: Map<String, Value>,
    /// Display-only information, filled in only when the caller requests it.
    pub context: ResourceContext,
    /// The resource's text, filled in only if [`Declaration::reads_text`](super::Declaration::reads_text).
    pub text: Option<FactsText>,
}

impl Record {
    pub(crate) fn text_id(&self) -> Option<TextId> {
        self.text.as_ref().map(FactsText::id)
    }
}

/// Information about a resource for its reviewers. It is untrusted text, and no decision uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceContext {
    /// The resource's display name.
    pub title: Option<String>,
    /// The URL of the resource in its own system.
    pub link: Option<String>,
    /// The values of `reply.show`, in the order of their declaration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<ContextEntry>,
    /// Recent notes or changes, oldest first.
    pub recent: Vec<ContextEntry>,
}

/// One labelled value, or one recent note or change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextEntry {
    /// The kind of entry, such as a note's kind.
    pub label: String,
    /// The text of the entry.
    pub text: String,
}

/// A fact that an operation declares.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FactDeclaration {
    /// The type that the fact's value must have.
    #[serde(rename = "type")]
    pub kind: FactType,
    /// The allowed values. If empty, every value of the type is allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Value>,
    /// The name of the `contextHints` entry in which a model states this fact. Defaults to the
    /// fact's name.
    pub hint: Option<String>,
}

/// The types that a fact can have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FactType {
    /// A JSON string.
    String,
    /// A JSON integer in the range of `i64`.
    Integer,
    /// A JSON number, or a string that contains a number literal. Policy sees a decimal.
    Number,
    /// A JSON boolean.
    Boolean,
}

impl super::Declaration {
    /// Whether it declares the fact `name` with the type `number`.
    pub(crate) fn is_number_fact(&self, name: &str) -> bool {
        self.facts.get(name).is_some_and(|fact| matches!(fact.kind, FactType::Number))
    }
}

impl FactDeclaration {
    pub(super) fn accepts_value(&self, value: &Value) -> bool {
        let has_declared_type = match self.kind {
            FactType::String => value.is_string(),
            FactType::Integer => value.is_i64(),
            FactType::Number => is_numeric(value),
            FactType::Boolean => value.is_boolean(),
        };
        let is_listed = || self.values.iter().any(|listed| self.are_equal(listed, value));
        has_declared_type && (self.values.is_empty() || is_listed())
    }

    /// Whether `left` and `right` are the same value of this fact, as `19.9` and `"19.90"` are for
    /// a number.
    pub(crate) fn are_equal(&self, left: &Value, right: &Value) -> bool {
        let to_decimal =
            |value| Decimal::from_json(value).filter(|_| matches!(self.kind, FactType::Number));
        left == right || to_decimal(left).is_some_and(|left| Some(left) == to_decimal(right))
    }
}

/// The version and the declared facts that a decision used. A fact that is null, has the wrong type
/// or is not an allowed value is omitted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FactSnapshot {
    /// The resource's version.
    pub version: String,
    /// The facts by name.
    pub facts: Arc<BTreeMap<String, Value>>,
    /// Identifies the resource's text, if the operation reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<TextId>,
}

/// One difference between an earlier state of a resource or policy and the current one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// A fact's name, `version`, `text` or `policy`.
    pub name: String,
    /// The earlier value, if there was one.
    pub old: Option<String>,
    /// The current value, if there is one.
    pub new: Option<String>,
}

impl FactSnapshot {
    pub(super) fn from_record(
        record: &Record,
        declared: &BTreeMap<String, FactDeclaration>,
    ) -> Self {
        let facts = declared.iter().filter_map(|(name, declaration)| {
            let value = record.facts.get(name).filter(|value| declaration.accepts_value(value))?;
            Some((name.clone(), value.clone()))
        });
        Self {
            version: record.version.clone(),
            facts: Arc::new(facts.collect()),
            text: record.text_id(),
        }
    }

    /// Returns a record with these facts. It has the text's id, but no body and no context.
    pub(crate) fn to_record(&self) -> Record {
        Record {
            version: self.version.clone(),
            facts: Map::from_iter(BTreeMap::clone(&self.facts)),
            text: self.text.map(FactsText::from_id),
            context: ResourceContext::default(),
        }
    }

    /// Whether `record` has this version and this text.
    pub fn has_version_of(&self, record: &Record) -> bool {
        self.version == record.version && self.text == record.text_id()
    }

    pub(super) fn facts_digest(&self) -> Digest {
        // A map with string keys always serializes.
        let facts = serde_json::to_vec(&self.facts).unwrap_or_default();
        Digest::from_parts(&[&facts, self.text.as_ref().map_or(&[], |text| &text.digest.0)])
    }

    /// Lists the version and each fact that differ in `new`. Versions are shown with
    /// `version_prefix`. The text's digest is listed only if the version does not show its change.
    pub(super) fn list_changes_to(&self, new: &Self, version_prefix: &str) -> Vec<Change> {
        let version = |snapshot: &Self| Some(format!("{version_prefix}{}", snapshot.version));
        let added = new.facts.keys().filter(|name| !self.facts.contains_key(*name));
        let facts = self.facts.keys().chain(added).map(|name| Change {
            name: name.clone(),
            old: self.facts.get(name).map(json::to_plain_text),
            new: new.facts.get(name).map(json::to_plain_text),
        });
        let version = Change { name: "version".into(), old: version(self), new: version(new) };
        let abbreviate = |text: TextId| Some(format!("{:.16}", text.digest));
        let text =
            (self.text.zip(new.text).filter(|_| self.version == new.version)).map(|(old, new)| {
                Change { name: "text".into(), old: abbreviate(old), new: abbreviate(new) }
            });
        let changes = [version].into_iter().chain(text).chain(facts);
        changes.filter(|change| change.old != change.new).collect()
    }
}
