//! The script commands that change a record's text, or propose a change of it.

use serde_json::json;

use super::Error;
use super::driver::Driver;
use super::model::Output;
use crate::kernel::{Declaration, Presentation, parse_placeholder};
use crate::text::show;

/// Replaces the only occurrence of `old` in the text of `record` with `new`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TextReplacement {
    pub record: String,
    pub old: String,
    pub new: String,
}

impl Driver {
    /// Sets the text of record `id`, bypassing the gateway. A missing record is created.
    pub(super) fn set_text(&mut self, id: &str, text: &str) -> Result<(), Error> {
        self.sandbox().set_text(id, text)?;
        self.refresh()
    }

    /// Returns the text of a record with `replacement` applied. The record does not change.
    pub(super) fn build_text(&self, replacement: &TextReplacement) -> Result<String, Error> {
        let TextReplacement { record, old, new } = replacement;
        let text = self.sandbox().get_text(record).map_err(|_| Error::unknown("record", record))?;
        match text.matches(old).count() {
            1 => Ok(text.replacen(old, new, 1)),
            count => Err(Error::expected(
                format!("one occurrence of \"{}\" in {}", show(old), show(record)),
                count.to_string(),
            )),
        }
    }

    /// Builds a call of `tool` that replaces the whole text of a record, with `replacement` applied.
    pub(super) fn build_rewrite(
        &self,
        tool: &str,
        replacement: &TextReplacement,
    ) -> Result<Output, Error> {
        let config = self.sandbox().config().ok();
        let operations = config.iter().flat_map(|config| config.registry.iter());
        let mut declarations = operations.map(|operation| operation.declaration());
        let declared = (declarations.find(|declared| declared.tool == tool))
            .ok_or_else(|| Error::unknown("tool", tool))?;
        let (resource, content) = find_rewrite_arguments(declared).ok_or_else(|| {
            Error::expected(
                "a tool with an `arguments.resource` and a diff from {$current}",
                show(tool),
            )
        })?;
        let arguments =
            json!({resource: replacement.record, content: self.build_text(replacement)?});
        Ok(Output::Call(tool.into(), arguments))
    }
}

/// The names of the arguments that hold the resource and its new text.
fn find_rewrite_arguments(declared: &Declaration) -> Option<(&str, &str)> {
    let diff = declared.review.diffs.iter().find(|diff| diff.old == Presentation::CURRENT)?;
    Some((declared.arguments.resource_argument()?, parse_placeholder(&diff.new)?))
}
