//! The form for editing a request or creating one. A new request's entries come from the
//! operation's JSON schema.

use serde_json::{Map, Value};

use super::command::ClientRequest;
use super::field::Field;
use crate::gateway::OperationView;
use crate::kernel::{Proposal, RequestId, Timestamp, json};

#[derive(Debug)]
pub(super) struct Form {
    pub kind: FormKind,
    /// The multi-line entry, if there is one, is last.
    pub entries: Vec<Entry>,
    pub focus: usize,
    /// Whether the user has changed any text, which closing the form would discard.
    pub is_modified: bool,
    /// Whether the last key was Esc. A second Esc discards the changes.
    pub is_confirming_discard: bool,
    pub is_submitting: bool,
}

#[derive(Debug)]
pub(super) enum FormKind {
    Edit {
        id: RequestId,
        resource: String,
    },
    /// The first entry selects the operation, and the others are its arguments.
    New {
        operation: Box<OperationView>,
        /// The idempotency key, so that resubmitting after a lost response cannot execute the
        /// request twice.
        idempotency_key: String,
    },
}

#[derive(Debug)]
pub(super) struct Entry {
    pub name: String,
    /// The argument's path: the names of its enclosing objects, outermost first, and then its own.
    path: Vec<String>,
    pub description: String,
    pub required: bool,
    pub control: Control,
}

#[derive(Debug)]
pub(super) enum Control {
    /// A fixed set of values. The option `None` omits an optional argument.
    Choice {
        options: Vec<Option<Value>>,
        selected_index: usize,
    },
    /// A single line, parsed as JSON unless `is_string` is true.
    Line {
        field: Field,
        is_string: bool,
    },
    Text(Field),
}

impl Form {
    pub fn for_edit(id: RequestId, resource: &str, name: &str, text: &str) -> Self {
        let entry = Entry::new_required(name, Control::Text(Field::new(text)));
        Self::from_entries(FormKind::Edit { id, resource: resource.into() }, vec![entry])
    }

    /// Creates a form for `operations[selected_index]`, with the focus on the first empty entry.
    pub fn for_new_request(
        operations: &[&OperationView],
        selected_index: usize,
        resource: &str,
        now: Timestamp,
    ) -> Option<Self> {
        let operation = *operations.get(selected_index)?;
        let options =
            operations.iter().map(|operation| Some(operation.tool.as_str().into())).collect();
        let mut entries =
            vec![Entry::new_required("operation", Control::Choice { options, selected_index })];
        entries.extend(Entry::from_object_schema(operation, &[], &operation.schema, resource));
        entries.sort_by_key(|entry| matches!(entry.control, Control::Text(_)));
        let mut form = Self::from_entries(
            FormKind::New {
                operation: Box::new(operation.clone()),
                idempotency_key: format!("console-{}", now.0),
            },
            entries,
        );
        let is_empty = |entry: &Entry| entry.field().is_some_and(|field| field.text.is_empty());
        form.focus = form.entries.iter().position(is_empty).unwrap_or(0);
        Some(form)
    }

    fn from_entries(kind: FormKind, entries: Vec<Entry>) -> Self {
        Self {
            kind,
            entries,
            focus: 0,
            is_modified: false,
            is_confirming_discard: false,
            is_submitting: false,
        }
    }

    pub fn focused_control_mut(&mut self) -> Option<&mut Control> {
        self.entries.get_mut(self.focus).map(|entry| &mut entry.control)
    }

    pub fn move_focus(&mut self, delta: isize) {
        self.focus = wrap_index(self.focus, delta, self.entries.len());
    }

    pub fn has_text_field(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.control, Control::Text(_)))
    }

    /// Returns the multi-line field, if the form has one.
    pub fn text_field_mut(&mut self) -> Option<&mut Field> {
        self.entries.iter_mut().find_map(|entry| match &mut entry.control {
            Control::Text(field) => Some(field),
            _ => None,
        })
    }

    /// Builds the call that submits the form. The gateway validates it like any other proposal.
    pub fn build_request(&mut self) -> Option<ClientRequest> {
        match &self.kind {
            &FormKind::Edit { id, .. } => {
                Some(ClientRequest::Edit(id, self.text_field_mut()?.text.clone()))
            }
            FormKind::New { operation, idempotency_key } => {
                let mut arguments = Map::new();
                for entry in self.entries.iter().skip(1) {
                    insert_at_path(&mut arguments, &entry.path, entry.value());
                }
                let proposal =
                    Proposal::new(&operation.tool, arguments.into()).with_key(idempotency_key);
                Some(ClientRequest::Submit(Box::new(proposal)))
            }
        }
    }
}

/// Inserts `value` into `object` at `path`. Intermediate objects are created even if `value` is
/// `None`.
fn insert_at_path(object: &mut Map<String, Value>, path: &[String], value: Option<Value>) {
    match path {
        [] => {}
        [name] => object.extend(value.map(|value| (name.clone(), value))),
        [name, rest @ ..] => {
            if let Value::Object(inner) = object.entry(name).or_insert(Map::new().into()) {
                insert_at_path(inner, rest, value);
            }
        }
    }
}

/// Returns `index + delta`, wrapped into `0..len`.
pub(super) fn wrap_index(index: usize, delta: isize, len: usize) -> usize {
    (index.cast_signed() + delta).rem_euclid(len.max(1).cast_signed()).cast_unsigned()
}

impl Entry {
    fn new_required(name: &str, control: Control) -> Self {
        let (name, path) = (name.into(), Vec::new());
        Self { name, path, description: String::new(), required: true, control }
    }

    /// Creates an entry for each property of the schema `object`. A required nested object is
    /// expanded into one entry for each of its properties.
    fn from_object_schema(
        operation: &OperationView,
        path: &[String],
        object: &Value,
        resource: &str,
    ) -> Vec<Self> {
        let count_properties = |schema: &Value| schema.get("properties")?.as_object().map(Map::len);
        let required_names = object.get("required").and_then(Value::as_array);
        let entries = |(name, schema): (&String, &Value)| {
            let path = [path, std::slice::from_ref(name)].concat();
            let required = required_names.is_some_and(|required_names| {
                required_names.iter().any(|required| required == name)
            });
            if required && count_properties(schema) > Some(0) {
                Self::from_object_schema(operation, &path, schema, resource)
            } else {
                vec![Self::from_property_schema(operation, path, required, schema, resource)]
            }
        };
        let properties = object.get("properties").and_then(Value::as_object);
        properties.into_iter().flatten().flat_map(entries).collect()
    }

    fn from_property_schema(
        operation: &OperationView,
        path: Vec<String>,
        required: bool,
        schema: &Value,
        resource: &str,
    ) -> Self {
        let is_argument = |argument: &Option<String>| argument.as_slice() == path;
        let get_string = |key| schema.get(key).and_then(Value::as_str).unwrap_or_default();
        let values = match (schema.get("enum").and_then(Value::as_array), get_string("type")) {
            (Some(values), _) => values.clone(),
            (None, "boolean") => vec![false.into(), true.into()],
            (None, _) => schema.get("const").cloned().into_iter().collect(),
        };
        let control = if is_argument(&operation.text_argument) {
            Control::Text(Field::default())
        } else if values.is_empty() {
            let field =
                Field::new(if is_argument(&operation.resource_argument) { resource } else { "" });
            Control::Line { field, is_string: get_string("type") == "string" }
        } else {
            let absent = (!required).then_some(None);
            let options = absent.into_iter().chain(values.into_iter().map(Some)).collect();
            Control::Choice { options, selected_index: 0 }
        };
        let format_hint = match get_string("type") {
            "array" => r#"JSON, as in ["a", "b"]. "#,
            "object" => "A JSON object. ",
            _ => "",
        };
        Self {
            name: path.join("."),
            path,
            description: format!("{format_hint}{}", get_string("description")).trim_end().into(),
            required,
            control,
        }
    }

    fn field(&self) -> Option<&Field> {
        match &self.control {
            Control::Line { field, .. } | Control::Text(field) => Some(field),
            Control::Choice { .. } => None,
        }
    }

    fn value(&self) -> Option<Value> {
        if let Control::Choice { options, selected_index } = &self.control {
            return options.get(*selected_index).cloned().flatten();
        }
        let text = &self.field().filter(|field| self.required || !field.text.is_empty())?.text;
        let is_json = matches!(self.control, Control::Line { is_string: false, .. });
        let parsed = is_json.then(|| json::parse(text.as_bytes()).ok()).flatten();
        Some(parsed.unwrap_or_else(|| text.as_str().into()))
    }
}
