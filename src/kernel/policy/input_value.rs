//! The values that rules observe, before their conversion to Cedar's much larger types.

use std::borrow::Cow;

use cedar_policy::{EntityId, EntityTypeName, EntityUid, RestrictedExpression as Expression};
use serde::Serialize;

use crate::kernel::{Decimal, Timestamp};

/// The attributes of an entity, of the context or of a record, by name.
pub(super) type Attributes<'a> = Vec<(&'a str, InputValue<'a>)>;

/// Different values have different serializations.
#[derive(Serialize)]
pub(super) enum InputValue<'a> {
    Boolean(bool),
    Long(i64),
    String(Cow<'a, str>),
    Decimal(Decimal),
    Datetime(Timestamp),
    /// The entity of the person with this id.
    Person(&'a str),
    Set(Vec<Self>),
    Record(Attributes<'a>),
}

impl<'a> InputValue<'a> {
    pub fn from_text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::String(text.into())
    }

    pub fn from_texts(texts: impl IntoIterator<Item = impl Into<Cow<'a, str>>>) -> Self {
        Self::Set(texts.into_iter().map(Self::from_text).collect())
    }

    fn into_expression(self, person_type: &EntityTypeName) -> Option<Expression> {
        Some(match self {
            Self::Boolean(flag) => Expression::new_bool(flag),
            Self::Long(number) => Expression::new_long(number),
            Self::String(text) => Expression::new_string(text.into_owned()),
            Self::Decimal(number) => Expression::new_decimal(number.to_cedar_literal()),
            Self::Datetime(time) => Expression::new_datetime(time.to_string()),
            Self::Person(id) => Expression::new_entity_uid(build_uid(person_type, id)),
            Self::Set(items) => {
                let items = items.into_iter().map(|item| item.into_expression(person_type));
                Expression::new_set(items.collect::<Option<Vec<_>>>()?)
            }
            Self::Record(attributes) => {
                Expression::new_record(convert_attributes::<Vec<_>>(attributes, person_type)?)
                    .ok()?
            }
        })
    }
}

/// Returns `None` if a record among `attributes` has a name twice.
pub(super) fn convert_attributes<T: FromIterator<(String, Expression)>>(
    attributes: Attributes<'_>,
    person_type: &EntityTypeName,
) -> Option<T> {
    let convert = |(name, value): (&str, InputValue<'_>)| {
        Some((name.to_owned(), value.into_expression(person_type)?))
    };
    attributes.into_iter().map(convert).collect()
}

pub(super) fn build_uid(entity_type: &EntityTypeName, id: &str) -> EntityUid {
    EntityUid::from_type_name_and_id(entity_type.clone(), EntityId::new(id))
}
