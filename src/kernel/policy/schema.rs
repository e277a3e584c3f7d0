//! The Cedar schema that an operation's policy is validated against.

use serde_json::{Map, Value, json};

use crate::kernel::Declaration;
use crate::kernel::facts::FactType;
use crate::kernel::subschemas::TypedSchema;

/// The part of a JSON Schema that Cedar can express. It has no null or open map.
pub(super) enum Type {
    String,
    Long,
    Decimal,
    Boolean,
    Set(Box<Type>),
    Record(Vec<Field>),
}

pub(super) struct Field {
    pub name: String,
    pub cedar_type: Type,
    is_required: bool,
}

impl Type {
    /// `None` for a schema that Cedar cannot express, which policy then does not see.
    pub fn from_json_schema(schema: &Value) -> Option<Self> {
        Self::from_typed_schema(TypedSchema::resolve(schema).filter(|typed| !typed.is_nullable)?)
    }

    fn from_typed_schema(TypedSchema { schema, type_name, .. }: TypedSchema<'_>) -> Option<Self> {
        Some(match type_name {
            "string" => Self::String,
            "integer" => Self::Long,
            "number" => Self::Decimal,
            "boolean" => Self::Boolean,
            "array" if schema.get("prefixItems").is_none() => {
                Self::Set(Box::new(Self::from_json_schema(schema.get("items")?)?))
            }
            "object" => {
                let required_names = schema.get("required").and_then(Value::as_array);
                let properties =
                    schema.get("properties").and_then(Value::as_object).into_iter().flatten();
                let fields = properties.filter_map(|(name, schema)| {
                    let is_required = required_names
                        .is_some_and(|names| names.iter().any(|listed| listed == name));
                    let typed = TypedSchema::resolve(schema)?;
                    Some(Field {
                        name: name.clone(),
                        cedar_type: Self::from_typed_schema(typed)?,
                        is_required: is_required && !typed.is_nullable,
                    })
                });
                Self::Record(fields.collect())
            }
            _ => return None,
        })
    }

    fn to_cedar(&self) -> Value {
        match self {
            Self::String => json!({"type": "String"}),
            Self::Long => json!({"type": "Long"}),
            Self::Decimal => json!({"type": "Extension", "name": "decimal"}),
            Self::Boolean => json!({"type": "Boolean"}),
            Self::Set(item) => json!({"type": "Set", "element": item.to_cedar()}),
            Self::Record(fields) => build_record_type(fields.iter().map(|field| {
                (field.name.as_str(), field.cedar_type.to_cedar(), field.is_required)
            })),
        }
    }
}

/// The attributes of `resource.facts`, all of which are optional.
pub(super) fn list_fact_fields(declaration: &Declaration) -> Vec<Field> {
    let fields = declaration.facts.iter().map(|(name, fact)| {
        let cedar_type = match fact.kind {
            FactType::String => Type::String,
            FactType::Integer => Type::Long,
            FactType::Number => Type::Decimal,
            FactType::Boolean => Type::Boolean,
        };
        Field { name: name.clone(), cedar_type, is_required: false }
    });
    fields.collect()
}

fn build_record_type<'a>(fields: impl IntoIterator<Item = (&'a str, Value, bool)>) -> Value {
    let attribute = |(name, mut kind, is_required): (&str, Value, bool)| {
        kind.as_object_mut().map(|kind| kind.insert("required".into(), is_required.into()));
        (name.to_owned(), kind)
    };
    json!({"type": "Record", "attributes": fields.into_iter().map(attribute).collect::<Map<_, _>>()})
}

/// Generates the schema in Cedar's JSON form. `InputBuilder` builds the values that it describes.
pub(super) fn generate_schema(declaration: &Declaration, arguments: &Type) -> Value {
    let [string, long, boolean] =
        [Type::String, Type::Long, Type::Boolean].map(|kind| move || kind.to_cedar());
    let strings = || Type::Set(Box::new(Type::String)).to_cedar();
    let facts = Type::Record(list_fact_fields(declaration)).to_cedar();
    let totals = build_record_type(
        declaration.totals.keys().map(|name| (name.as_str(), Type::Decimal.to_cedar(), true)),
    );
    let person = build_record_type([
        ("id", string(), true),
        ("tenant", string(), true),
        ("roles", strings(), true),
        ("entitlements", strings(), true),
    ]);
    let resource = build_record_type([
        ("id", string(), true),
        ("found", boolean(), true),
        ("version", string(), true),
        ("serial", long(), false),
        ("facts", facts, true),
    ]);
    let context = build_record_type([
        ("requester", json!({"type": "Entity", "name": "Person"}), true),
        (
            "agent",
            build_record_type([
                ("id", string(), true),
                ("version", string(), true),
                ("purpose", string(), true),
            ]),
            false,
        ),
        ("tool", string(), true),
        ("arguments", arguments.to_cedar(), true),
        (
            "simple_command",
            build_record_type([
                ("program", string(), true),
                ("arguments", strings(), true),
                ("first_argument", string(), true),
                ("line", string(), true),
            ]),
            false,
        ),
        ("ingress", string(), true),
        ("budget", long(), false),
        ("totals", totals, true),
        ("warnings", long(), true),
        ("acknowledged", boolean(), true),
        ("approvers", long(), true),
        ("approver_roles", strings(), true),
        ("now", json!({"type": "Extension", "name": "datetime"}), true),
        (
            "local_time",
            build_record_type(["weekday", "hour", "minute"].map(|name| (name, long(), true))),
            true,
        ),
    ]);
    let action = json!({"appliesTo": {"principalTypes": ["Person"], "resourceTypes": ["Resource"], "context": context}});
    json!({"": {
        "entityTypes": {"Person": {"shape": person}, "Resource": {"shape": resource}},
        "actions": {"propose": action, "review": action},
    }})
}
