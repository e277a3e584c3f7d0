//! Text and JSON templates with placeholders such as `{caseId}`. A template is parsed before
//! substitution, so an argument's value is never interpreted as a template.

use std::borrow::Cow;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::kernel::{
    Declaration, ExecutionId, Intent, TemplateToken, includes_type, json, tokenize_template,
};

/// The value that a placeholder refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Placeholder {
    /// An argument, by its dotted path.
    Argument(String),
    Arguments,
    /// The id of the person who makes the request, or for whom its agent acts.
    Person,
    Execution,
    Version,
    /// The version as a number.
    Serial,
}

/// A placeholder, and whether it is the whole template, which is then omitted if the value is
/// absent.
pub(super) type PlaceholderUse<'a> = (&'a Placeholder, bool);

/// The values that are substituted for placeholders.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub arguments: &'a Map<String, Value>,
    pub person: Option<&'a str>,
    pub execution: Option<ExecutionId>,
    /// `None` if the resource does not exist.
    pub version: Option<&'a str>,
}

impl<'a> Values<'a> {
    pub fn from_intent(intent: &'a Intent) -> Self {
        let (arguments, person) = (&intent.content().arguments, intent.person());
        Self { arguments, person, execution: None, version: None }
    }

    fn get(&self, placeholder: &Placeholder) -> Option<Cow<'a, Value>> {
        Some(Cow::Owned(match placeholder {
            Placeholder::Argument(path) => {
                return json::find_by_path(self.arguments, path).map(Cow::Borrowed);
            }
            Placeholder::Arguments => self.arguments.clone().into(),
            Placeholder::Person => self.person?.into(),
            Placeholder::Execution => self.execution?.to_string().into(),
            Placeholder::Version => self.version?.into(),
            // A non-numeric version is sent as a string, since omitting it would skip the version
            // check.
            Placeholder::Serial => {
                let version = self.version?;
                version.parse::<i64>().map_or_else(|_| version.into(), Value::from)
            }
        }))
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(String),
    Placeholder(Placeholder),
}

/// Text with placeholders. `{{` and `}}` are braces.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Text(Vec<Part>);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let convert_token = |token| match token {
            TemplateToken::Literal(text) => Ok(Part::Literal(text.to_owned())),
            TemplateToken::Placeholder(name) => name.parse().map(Part::Placeholder),
        };
        tokenize_template(&text)?.into_iter().map(convert_token).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Placeholder {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "$arguments" => Ok(Self::Arguments),
            "$person" => Ok(Self::Person),
            "$execution" => Ok(Self::Execution),
            "$version" => Ok(Self::Version),
            "$serial" => Ok(Self::Serial),
            _ if name.starts_with('$') => Err(format!(
                "unknown placeholder `{name}`, expected one of `$execution`, `$version`, `$serial`, `$arguments`, `$person`"
            )),
            _ => Ok(Self::Argument(name.to_owned())),
        }
    }
}

impl Text {
    /// Substitutes each value after passing it through `encode`. Returns `None` if a value is
    /// absent or `encode` refuses it.
    pub fn render(
        &self,
        values: Values<'_>,
        encode: impl Fn(String) -> Option<String>,
    ) -> Option<String> {
        let render_part = |part: &Part| match part {
            Part::Literal(text) => Some(text.clone()),
            Part::Placeholder(placeholder) => {
                encode(json::to_plain_text(&*values.get(placeholder)?))
            }
        };
        self.0.iter().map(render_part).collect()
    }

    /// The text with `x` substituted for each placeholder, for validation.
    pub fn render_sample(&self) -> String {
        self.0.iter().map(|part| if let Part::Literal(text) = part { text } else { "x" }).collect()
    }

    pub fn list_placeholders(&self) -> impl Iterator<Item = PlaceholderUse<'_>> {
        self.0.iter().filter_map(|part| match part {
            Part::Placeholder(placeholder) => Some((placeholder, self.0.len() == 1)),
            Part::Literal(_) => None,
        })
    }
}

/// A JSON template, in which each string is a text template. A string that is one placeholder keeps
/// the value's JSON type, and is omitted if the value is absent.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(super) enum JsonTemplate {
    Text(Text),
    List(Vec<JsonTemplate>),
    Table(Vec<(String, JsonTemplate)>),
    Plain(Value),
}

impl TryFrom<Value> for JsonTemplate {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Ok(match value {
            Value::String(text) => Self::Text(text.try_into()?),
            Value::Array(items) => {
                Self::List(items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let field = |(name, value)| Ok((name, Self::try_from(value)?));
                Self::Table(fields.into_iter().map(field).collect::<Result<_, String>>()?)
            }
            plain => Self::Plain(plain),
        })
    }
}

impl JsonTemplate {
    pub fn render(&self, values: Values<'_>) -> Option<Value> {
        self.render_with(values, Self::render)
    }

    /// Like [`Self::render`], but omits a nested table or list whose members are all absent. In a
    /// form it would become an empty value, which clears the field on systems such as Stripe.
    pub fn render_form(&self, values: Values<'_>) -> Option<Value> {
        self.render_with(values, |member, values| {
            let is_emptied = |rendered: &Value| match (member, rendered) {
                (Self::Table(declared), Value::Object(fields)) => {
                    fields.is_empty() && !declared.is_empty()
                }
                (Self::List(declared), Value::Array(items)) => {
                    items.is_empty() && !declared.is_empty()
                }
                _ => false,
            };
            member.render_form(values).filter(|rendered| !is_emptied(rendered))
        })
    }

    fn render_with(
        &self,
        values: Values<'_>,
        render_member: fn(&Self, Values<'_>) -> Option<Value>,
    ) -> Option<Value> {
        match self {
            Self::Text(text) => match text.0.as_slice() {
                [Part::Placeholder(placeholder)] => values.get(placeholder).map(Cow::into_owned),
                _ => text.render(values, Some).map(Value::from),
            },
            Self::List(items) => {
                Some(items.iter().filter_map(|item| render_member(item, values)).collect())
            }
            Self::Table(fields) => Some(
                fields
                    .iter()
                    .filter_map(|(name, field)| Some((name.clone(), render_member(field, values)?)))
                    .collect(),
            ),
            Self::Plain(value) => Some(value.clone()),
        }
    }

    /// Whether the rendered value can have the JSON Schema type `name`: "object" or "string".
    pub fn has_type(&self, name: &str, operation: &Declaration) -> bool {
        match self {
            Self::Text(text) => match text.0.as_slice() {
                [Part::Placeholder(Placeholder::Argument(path))] => {
                    let schema =
                        path.split('.').try_fold(&operation.arguments.schema, |schema, key| {
                            schema.get("properties")?.get(key)
                        });
                    let typed = schema
                        .and_then(Value::as_object)
                        .filter(|schema| schema.contains_key("type"));
                    typed.is_none_or(|schema| includes_type(schema, name))
                }
                [Part::Placeholder(Placeholder::Arguments)] => name == "object",
                _ => name == "string",
            },
            Self::Table(_) => name == "object",
            Self::List(_) | Self::Plain(_) => false,
        }
    }

    /// Whether the template is a string with a placeholder among other text.
    pub fn is_interpolated(&self) -> bool {
        matches!(self, Self::Text(text) if text.list_placeholders().any(|(_, is_whole)| !is_whole))
    }

    pub fn list_placeholders(&self) -> Vec<PlaceholderUse<'_>> {
        match self {
            Self::Text(text) => text.list_placeholders().collect(),
            Self::List(items) => items.iter().flat_map(Self::list_placeholders).collect(),
            Self::Table(fields) => {
                fields.iter().flat_map(|(_, field)| field.list_placeholders()).collect()
            }
            Self::Plain(_) => Vec::new(),
        }
    }
}

/// Checks that each placeholder in the table `key` will have a value. `available` lists the `$`
/// placeholders that have one there.
pub(super) fn check_placeholders(
    uses: &[PlaceholderUse<'_>],
    key: &str,
    available: &[Placeholder],
    operation: &Declaration,
) -> Result<(), String> {
    uses.iter().try_for_each(|(placeholder, may_be_absent)| match placeholder {
        Placeholder::Argument(path) => check_argument(path, *may_be_absent, operation)
            .map_err(|message| format!("`{key}` uses {{{path}}}, but {message}")),
        Placeholder::Arguments | Placeholder::Person => Ok(()),
        _ if available.contains(placeholder) => Ok(()),
        Placeholder::Execution => {
            Err(format!("`{key}` is sent before an execution id exists; remove {{$execution}}"))
        }
        Placeholder::Version | Placeholder::Serial => {
            Err(format!("`{key}` has no version to send; only a call after `facts` has one"))
        }
    })
}

fn check_argument(path: &str, may_be_absent: bool, operation: &Declaration) -> Result<(), String> {
    let mut schema = &operation.arguments.schema;
    for name in path.split('.') {
        let required = schema.get("required").and_then(Value::as_array);
        let properties = schema.get("properties").and_then(Value::as_object);
        schema = properties.and_then(|all| all.get(name)).ok_or_else(|| {
            let known: Vec<_> = properties.into_iter().flatten().map(|(name, _)| &**name).collect();
            format!("unknown argument `{name}`, expected one of `{}`", known.join("`, `"))
        })?;
        if !may_be_absent && !required.is_some_and(|all| all.contains(&name.into())) {
            return Err(format!("`{name}` is optional; add it to `required`"));
        }
    }
    Ok(())
}
