//! Checks each `has` against the type of its operand. Cedar accepts a test for an attribute that
//! the type lacks and evaluates it as false, which would silently disable a `forbid`.

use serde_json::{Map, Value};

use super::references::split_access;
use crate::kernel::rejection::suggest_name;
use crate::kernel::subschemas::TypedSchema;

const ARGUMENTS: [&str; 2] = ["context", "arguments"];

pub(super) struct AttributeChecker<'a> {
    /// The operation's Cedar schema, in Cedar's JSON form.
    pub cedar_schema: &'a Value,
    /// The JSON Schema of the operation's arguments.
    pub arguments: &'a Value,
}

/// A value that an expression can evaluate to.
enum Operand<'a> {
    /// A value of a type in the Cedar schema, reached by `path` from a variable.
    Typed { path: Vec<&'a str>, cedar_type: &'a Value },
    /// A record literal, with an expression for each attribute.
    Literal(&'a Map<String, Value>),
}

impl<'a> AttributeChecker<'a> {
    /// Checks a rule, or a part of one, in Cedar's JSON form. The error continues "rule N …".
    pub fn check_expression(&self, node: &'a Value) -> Result<(), String> {
        match node {
            Value::Array(children) => children.iter().try_for_each(|c| self.check_expression(c)),
            Value::Object(children) => {
                if let Some(Value::Object(fields)) = children.get("Record") {
                    return fields.values().try_for_each(|field| self.check_expression(field));
                }
                if children.contains_key("hasTag") {
                    return Err("tests `hasTag`, which is always false: no entity has tags".into());
                }
                children.values().try_for_each(|child| self.check_expression(child))?;
                self.check_access(node)
            }
            _ => Ok(()),
        }
    }

    fn check_access(&self, node: &'a Value) -> Result<(), String> {
        let is_test = node.get("has").is_some();
        let Some((left, names)) = split_access(node, if is_test { "has" } else { "." }) else {
            return Ok(());
        };
        let mut operands = self.resolve_expression(left);
        for name in names {
            let mut attributes = Vec::new();
            for operand in &operands {
                match (self.get_attribute(operand, name), self.explain_hidden(operand, name)) {
                    (Some(found), _) => attributes.extend(found),
                    (None, Some(cause)) if !is_test => return Err(format!("reads {cause}")),
                    // Cedar's validator reports any other read of a missing attribute.
                    (None, None) if !is_test => {}
                    (None, cause) => {
                        let cause = cause.unwrap_or_else(|| self.explain_missing(operand, name));
                        return Err(format!(
                            "tests `has {name}`, which is always false for {cause}"
                        ));
                    }
                }
            }
            operands = attributes;
        }
        Ok(())
    }

    /// The values with attributes that `node` can evaluate to.
    fn resolve_expression(&self, node: &'a Value) -> Vec<Operand<'a>> {
        if let Some((left, names)) = split_access(node, ".") {
            return names.iter().fold(self.resolve_expression(left), |operands, name| {
                let attributes = operands.iter().filter_map(|each| self.get_attribute(each, name));
                attributes.flatten().collect()
            });
        }
        if let Some(branches) = node.get("if-then-else") {
            let branches = ["then", "else"].into_iter().filter_map(|key| branches.get(key));
            return branches.flat_map(|branch| self.resolve_expression(branch)).collect();
        }
        if let Some(Value::Object(fields)) = node.get("Record") {
            return vec![Operand::Literal(fields)];
        }
        let root = node.get("Var").or_else(|| node.pointer("/Value/__entity/type"));
        let Some(name) = root.and_then(Value::as_str) else { return Vec::new() };
        let cedar_type = match name {
            "context" => self.cedar_schema.pointer("//actions/propose/appliesTo/context"),
            "principal" => self.get_entity_shape("Person"),
            "resource" => self.get_entity_shape("Resource"),
            entity_type => self.get_entity_shape(entity_type),
        };
        vec![Operand::Typed { path: vec![name], cedar_type: cedar_type.unwrap_or(&Value::Null) }]
    }

    fn get_entity_shape(&self, entity_type: &str) -> Option<&'a Value> {
        self.cedar_schema.pointer("//entityTypes")?.get(entity_type)?.get("shape")
    }

    fn get_attribute_types(&self, cedar_type: &'a Value) -> Option<&'a Map<String, Value>> {
        let entity_type = cedar_type.get("name").and_then(Value::as_str);
        let record = entity_type.map_or(Some(cedar_type), |name| self.get_entity_shape(name))?;
        record.get("attributes")?.as_object()
    }

    /// The values of the attribute `name`, or `None` if `operand` has no such attribute.
    fn get_attribute(&self, operand: &Operand<'a>, name: &'a str) -> Option<Vec<Operand<'a>>> {
        match operand {
            Operand::Literal(fields) => Some(self.resolve_expression(fields.get(name)?)),
            Operand::Typed { path, cedar_type } => {
                let cedar_type = self.get_attribute_types(cedar_type)?.get(name)?;
                Some(vec![Operand::Typed { path: [path, &[name][..]].concat(), cedar_type }])
            }
        }
    }

    /// If `name` is a declared argument within `operand`: its path, and why policy cannot see it.
    fn explain_hidden(&self, operand: &Operand<'a>, name: &str) -> Option<String> {
        let Operand::Typed { path, .. } = operand else { return None };
        let names = path.strip_prefix(&ARGUMENTS)?.iter().copied().chain([name]);
        let schema = TypedSchema::find_property(self.arguments, names)?;
        Some(format!(
            "`{}.{name}`: policy cannot see this argument, because {}. It sees only arguments whose \
             `type` is string, integer, number, boolean, or an array or object of those. An argument \
             may also be null, but an array's item may not",
            path.join("."),
            describe_unsupported_type(schema)
        ))
    }

    fn explain_missing(&self, operand: &Operand<'a>, name: &str) -> String {
        let Operand::Typed { path, cedar_type } = operand else {
            return "a record literal without that attribute".into();
        };
        let attributes = self.get_attribute_types(cedar_type).into_iter().flat_map(Map::keys);
        let known: Vec<&str> = attributes.map(String::as_str).collect();
        let cause = match path.as_slice() {
            ["resource", "facts"] => "the operation declares no such fact under `[facts]`",
            ["context", "totals"] => "the operation declares no such total under `[totals]`",
            path if path.starts_with(&ARGUMENTS) => {
                "policy sees only the arguments that the schema names under `properties`"
            }
            _ => "it has no such attribute",
        };
        let advice = suggest_name(name, known.iter().copied()).unwrap_or_else(|| match known[..] {
            [] => "remove the test".into(),
            _ => format!("its attributes are `{}`", known.join("`, `")),
        });
        format!("`{}`: {cause}; {advice}", path.join("."))
    }
}

/// Why `schema` has no Cedar type.
fn describe_unsupported_type(schema: &Value) -> String {
    let array = TypedSchema::resolve(schema).filter(|typed| typed.type_name == "array");
    let schema = array.map_or(schema, |typed| typed.schema);
    match (schema.get("type"), schema.get("items")) {
        (_, Some(items)) if array.is_some() => {
            if items.is_array() || schema.get("prefixItems").is_some() {
                "it is a tuple".into()
            } else {
                format!("for its `items`, {}", describe_unsupported_type(items))
            }
        }
        (Some(Value::String(kind)), _) => format!("its type is `{kind}`"),
        (Some(kinds), _) => format!("its type is the list {kinds}"),
        (None, _) => ["anyOf", "oneOf", "allOf", "$ref", "enum", "const"]
            .into_iter()
            .find(|keyword| schema.get(keyword).is_some())
            .map_or("it has no `type`".into(), |keyword| {
                format!("it has `{keyword}` and no `type`")
            }),
    }
}
