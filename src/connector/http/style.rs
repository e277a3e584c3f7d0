//! The styles in which a query or a form carries a list or an object.

use std::collections::BTreeMap;

use form_urlencoded::{Serializer, Target};
use serde::Deserialize;
use serde_json::Value;

use super::body::append_field;
use crate::kernel::json;

/// A value of `query_styles` or `form_styles`. The examples are for `["a", "b"]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Style {
    /// `id=a&id=b`
    Repeat,
    /// `id=a,b`
    Comma,
    /// `id=a b`
    Space,
    /// `id=a\tb`
    Tab,
    /// `id=a|b`
    Pipe,
    /// `id[0]=a&id[1]=b`
    Brackets,
}

/// The style of each parameter that has one, by its name.
pub(super) type Styles = BTreeMap<String, Style>;

impl Style {
    /// Appends `value` to `pairs`. Returns `None` if an item contains the style's delimiter, because
    /// the server would then read more items than were reviewed.
    pub fn append_value(
        self,
        pairs: &mut Serializer<'_, impl Target>,
        name: &str,
        value: &Value,
    ) -> Option<()> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts = items.iter().map(json::to_plain_text);
        let delimiter = match self {
            Self::Comma => ",",
            Self::Space => " ",
            Self::Tab => "\t",
            Self::Pipe => "|",
            Self::Brackets => return append_field(pairs, name, value),
            Self::Repeat => {
                pairs.extend_pairs(texts.map(|text| (name, text)));
                return Some(());
            }
        };
        let texts: Vec<_> = texts.collect();
        (!value.is_array() || !texts.iter().any(|text| text.contains(delimiter))).then_some(())?;
        pairs.append_pair(name, &texts.join(delimiter));
        Some(())
    }
}
