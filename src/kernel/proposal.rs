//! Parsing of a proposal's envelope. The envelope is untrusted, and has no identity field.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::rejection::{Rejection, Stage, quote};
use super::{json, provider};

/// The maximum length in bytes of an idempotency key, a goal id or a model id.
const MAX_ID_BYTES: usize = 1024;

/// An unvalidated tool call, or the rejection for input that could not be parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub(super) call: Result<Call, Rejection>,
    /// The idempotency keys that the caller supplied.
    pub keys: Vec<String>,
    /// A model provider's id for the tool call. It acts as an idempotency key only for a write, and
    /// only in combination with the content.
    pub call_id: Option<String>,
    /// The `goalId`, by which retries after a refusal are counted and limited.
    pub goal: Option<String>,
    /// The model's unverified statements about the proposal.
    pub claims: Claims,
    /// The input that could not be parsed, kept so that a remote gateway can record its own
    /// rejection.
    unparsed_input: Option<Box<[u8]>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Call {
    pub schema_version: Option<i64>,
    pub tool: String,
    pub arguments: Value,
}

/// A model's unverified statements about its proposal. Reviewers see them, and policy does not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Claims {
    /// The model's self-reported id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_id: Option<String>,
    /// The `contextHints`: the model's statements about the resource, as name and value pairs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<(String, String)>,
    /// The model's self-reported confidence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// The model's stated reason for the proposal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rationale: Option<String>,
}

impl Proposal {
    /// The tool name, or `None` if the proposal could not be parsed.
    pub(crate) fn tool(&self) -> Option<&str> {
        self.call.as_ref().ok().map(|call| call.tool.as_str())
    }

    /// The arguments as they were sent, or `None` if the proposal could not be parsed.
    pub(crate) fn arguments(&self) -> Option<&Value> {
        self.call.as_ref().ok().map(|call| &call.arguments)
    }

    /// Parses a proposal from JSON. Invalid input yields a proposal that is rejected, with a
    /// receipt, when it is submitted.
    pub fn parse(bytes: &[u8]) -> Self {
        let proposal = json::parse(bytes).map_or_else(Self::from_rejection, Self::from_json);
        // `MAX_BYTES + 1` bytes cause the same rejection as the whole oversized input.
        let copy_input = || bytes.get(..=json::MAX_BYTES).unwrap_or(bytes).into();
        Self { unparsed_input: proposal.call.is_err().then(copy_input), ..proposal }
    }

    /// Creates a proposal without an envelope, for a form or for a protocol that has its own.
    pub fn new(tool: &str, arguments: Value) -> Self {
        Self::from_call(Ok(Call { schema_version: None, tool: tool.to_owned(), arguments }))
    }

    /// Creates a proposal that fails with `rejection` when it is submitted.
    pub(crate) fn from_rejection(rejection: Rejection) -> Self {
        Self::from_call(Err(rejection))
    }

    /// Reads a proposal from JSON that is already parsed.
    pub fn from_json(value: Value) -> Self {
        let Value::Object(mut fields) = value else {
            return Self::from_rejection(create_invalid_type_rejection(
                "A proposal",
                "a JSON object",
            ));
        };
        if !fields.contains_key("toolName") && !fields.contains_key("schemaVersion") {
            match fields.shift_remove("action") {
                Some(Value::String(tool)) => return Self::new(&tool, fields.into()),
                Some(_) => {
                    return Self::from_rejection(create_invalid_type_rejection(
                        "`action`", "a string",
                    ));
                }
                None => {}
            }
            if let Some(call) = provider::parse_provider_call(&mut fields) {
                return call;
            }
        }
        // A rejected proposal still counts against its goal.
        let goal = fields.get("goalId").and_then(Value::as_str).map(str::to_owned);
        Self { goal, ..Envelope(fields).into_proposal().unwrap_or_else(Self::from_rejection) }
    }

    /// Adds an idempotency key, such as the value of an `Idempotency-Key` header. An empty or
    /// oversized key makes the proposal invalid.
    #[must_use]
    pub fn with_key(mut self, key: &str) -> Self {
        match check_id_length("The key", key) {
            Ok(()) => self.keys.push(key.to_owned()),
            Err(rejection) => self.call = self.call.and(Err(rejection)),
        }
        self
    }

    /// Serializes the proposal for [`Self::parse`]. Also returns the idempotency keys that the JSON
    /// has no field for.
    pub(crate) fn into_json(self) -> Result<(Vec<u8>, Vec<String>), Rejection> {
        let Self { call, keys, call_id, goal, claims, unparsed_input } = self;
        let Call { schema_version, tool, arguments } = match call {
            Ok(call) => call,
            Err(rejection) => {
                return unparsed_input.map(|bytes| (bytes.into(), keys)).ok_or(rejection);
            }
        };
        if let Some(id) = call_id {
            let serialized =
                json!({"type": "tool_use", "id": id, "name": tool, "input": arguments});
            return Ok((serialized.to_string().into(), keys));
        }
        let (key, other_keys) = keys.split_first().unzip();
        let hints: Map<String, Value> =
            claims.hints.into_iter().map(|(name, value)| (name, value.into())).collect();
        let serialized = match schema_version {
            Some(version) => json!({
                "schemaVersion": version, "proposalId": key, "modelId": claims.model_id,
                "toolName": tool, "arguments": arguments, "contextHints": hints,
                "confidence": claims.confidence, "rationale": claims.rationale, "goalId": goal,
            }),
            None => json!({"type": "call", "id": key, "name": tool, "arguments": arguments}),
        };
        Ok((serialized.to_string().into(), other_keys.unwrap_or_default().to_vec()))
    }

    fn from_call(call: Result<Call, Rejection>) -> Self {
        Self {
            call,
            keys: Vec::new(),
            call_id: None,
            goal: None,
            claims: Claims::default(),
            unparsed_input: None,
        }
    }
}

/// The remaining fields of a proposal in Countersign's own format.
struct Envelope(Map<String, Value>);

impl Envelope {
    const FIELDS: [&str; 9] = [
        "schemaVersion",
        "proposalId",
        "modelId",
        "toolName",
        "arguments",
        "contextHints",
        "confidence",
        "rationale",
        "goalId",
    ];

    fn into_proposal(mut self) -> Result<Proposal, Rejection> {
        if let Some(unknown) = self.0.keys().find(|key| !Self::FIELDS.contains(&key.as_str())) {
            let message = format!(
                "{} is not a field of a proposal. Remove it; the fields are {}.",
                quote(unknown),
                Self::FIELDS.join(", ")
            );
            return Err(Rejection::new(Stage::Parsing, "proposal.schema.unknown-field", message));
        }
        let version = self.take_required("schemaVersion", "an integer", |value| value.as_i64())?;
        let key = self.take_required("proposalId", "a string", into_string)?;
        let model = self.take_required("modelId", "a string", into_string)?;
        let tool = self.take_required("toolName", "a string", into_string)?;
        let arguments = provider::take_arguments(&mut self.0, "arguments");
        let goal = self.take_optional("goalId", "a string", into_string)?;
        check_id_length("`proposalId`", &key)?;
        check_id_length("`modelId`", &model)?;
        goal.iter().try_for_each(|goal| check_id_length("`goalId`", goal))?;
        let claims = Claims {
            model_id: Some(model),
            hints: self
                .take_optional("contextHints", "an object of plain values", into_hints)?
                .unwrap_or_default(),
            confidence: self.take_optional("confidence", "a number", |value| value.as_f64())?,
            rationale: self.take_optional("rationale", "a string", into_string)?,
        };
        let call = Ok(Call { schema_version: Some(version), tool, arguments });
        Ok(Proposal { call, keys: vec![key], call_id: None, goal, claims, unparsed_input: None })
    }

    fn take_required<T>(
        &mut self,
        name: &str,
        expected_type: &str,
        read: fn(Value) -> Option<T>,
    ) -> Result<T, Rejection> {
        let value = self
            .0
            .swap_remove(name)
            .ok_or_else(|| create_missing_field_rejection(name, expected_type))?;
        read(value)
            .ok_or_else(|| create_invalid_type_rejection(&format!("`{name}`"), expected_type))
    }

    /// Like `take_required`, but an absent or null field is `None`.
    fn take_optional<T>(
        &mut self,
        name: &str,
        expected_type: &str,
        read: fn(Value) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        match self.0.get(name) {
            None | Some(Value::Null) => Ok(None),
            Some(_) => self.take_required(name, expected_type, read).map(Some),
        }
    }
}

fn into_string(value: Value) -> Option<String> {
    if let Value::String(text) = value { Some(text) } else { None }
}

fn into_hints(value: Value) -> Option<Vec<(String, String)>> {
    let Value::Object(hints) = value else { return None };
    hints
        .into_iter()
        .map(|(name, value)| (!value.is_object()).then(|| (name, json::to_plain_text(&value))))
        .collect()
}

pub(super) fn create_missing_field_rejection(name: &str, expected_type: &str) -> Rejection {
    let message = format!("The proposal has no `{name}`. Add it, as {expected_type}.");
    Rejection::new(Stage::Parsing, "proposal.schema.missing-field", message)
}

pub(super) fn create_invalid_type_rejection(field_name: &str, expected_type: &str) -> Rejection {
    Rejection::new(
        Stage::Parsing,
        "proposal.schema.invalid-type",
        format!("{field_name} must be {expected_type}."),
    )
}

pub(super) fn check_id_length(field_name: &str, id: &str) -> Result<(), Rejection> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    let message = format!("{field_name} must have 1 to {MAX_ID_BYTES} bytes.");
    Err(Rejection::new(Stage::SemanticValidation, "proposal.semantic.invalid-value", message))
}
