//! Converts arguments and facts to Cedar values. Only what a rule can observe is converted, so a
//! number that has no exact Cedar value is an error only if a rule reads it.

use serde_json::{Map, Value};

use super::input_value::InputValue;
use super::references::Usage;
use super::schema::{Field, Type};
use crate::kernel::Decimal;

/// The dotted path of a value that has no exact Cedar value.
pub(super) struct InexactValue(pub String);

type Result<T> = std::result::Result<T, InexactValue>;

/// Converts the members of `arguments` that `usage` includes. A null member is omitted.
pub(super) fn convert_arguments<'a>(
    arguments: &'a Map<String, Value>,
    fields: &'a [Field],
    usage: &Usage,
) -> Result<InputValue<'a>> {
    convert_record(&|name| arguments.get(name), fields, usage)
}

/// Converts the members of a record that `usage` includes. `get_member` finds one by name.
pub(super) fn convert_record<'a>(
    get_member: &dyn Fn(&str) -> Option<&'a Value>,
    fields: &'a [Field],
    usage: &Usage,
) -> Result<InputValue<'a>> {
    let mut attributes = Vec::new();
    for Field { name, cedar_type, .. } in fields {
        let value = get_member(name).filter(|value| !value.is_null());
        let Some((value, usage)) = value.zip(usage.member(name)) else { continue };
        let converted = convert_value(value, cedar_type, usage).map_err(|InexactValue(path)| {
            InexactValue(if path.is_empty() { name.clone() } else { format!("{name}.{path}") })
        })?;
        attributes.push((name.as_str(), converted));
    }
    Ok(InputValue::Record(attributes))
}

fn convert_value<'a>(
    value: &'a Value,
    cedar_type: &'a Type,
    usage: &Usage,
) -> Result<InputValue<'a>> {
    let placeholder = || InputValue::Boolean(true);
    let converted = match (cedar_type, value) {
        (Type::Record(fields), Value::Object(members)) => {
            return convert_arguments(members, fields, usage);
        }
        (Type::Set(item_type), Value::Array(items)) if usage.is_read() => {
            let items = items.iter().map(|item| convert_value(item, item_type, usage));
            Some(InputValue::Set(items.collect::<Result<_>>()?))
        }
        // Rules observe only `has` and `isEmpty` of a value that they do not read.
        (Type::Set(_), Value::Array(items)) => {
            Some(InputValue::Set(Vec::from_iter(items.first().map(|_| placeholder()))))
        }
        _ if !usage.is_read() => Some(placeholder()),
        (Type::String, Value::String(text)) => Some(InputValue::from_text(text)),
        (Type::Boolean, Value::Bool(flag)) => Some(InputValue::Boolean(*flag)),
        (Type::Long, _) => value.as_i64().map(InputValue::Long),
        (Type::Decimal, _) => Decimal::from_json(value).map(InputValue::Decimal),
        _ => None,
    };
    converted.ok_or(InexactValue(String::new()))
}
