//! The data of a request that its document depends on.

use super::build::is_plain;
use crate::gateway::{Detail, ResourceTexts};
use crate::kernel::{Change, Content, Presentation};

/// Everything that a document is built from. If it changes, the document must be read again.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::console) struct Source<'a> {
    pub(super) content: &'a Content,
    pub(super) review: Option<&'a Presentation>,
    pub(super) texts: &'a ResourceTexts,
    pub(super) changes: &'a [Change],
    /// The name of the argument that a person edited, and its text before the edit.
    pub(super) edit: Option<(&'a str, &'a str)>,
}

impl<'a> Source<'a> {
    /// Returns `None` if `detail` has no content.
    pub fn from_detail(detail: &'a Detail) -> Option<Self> {
        let operation = detail.operation.as_ref();
        let text_argument = operation.and_then(|operation| operation.text_argument.as_deref());
        let edit = text_argument.zip(detail.replaced_content.as_ref());
        Some(Self {
            content: detail.content.as_ref()?,
            review: operation.map(|operation| &operation.review),
            texts: &detail.texts,
            changes: select_changes_for_rows(&detail.changed_since_proposed),
            edit: edit.map(|(name, replaced)| (name, replaced.string(name))),
        })
    }
}

/// Returns the fact changes that need rows in the document: none if all of them fit untruncated in
/// the three header rows of the narrowest screen, and otherwise all of them.
fn select_changes_for_rows(changes: &[Change]) -> &[Change] {
    const HEADER_ROWS: usize = 3;
    const HEADER_WIDTH: usize = 44;
    const VALUE_WIDTH: usize = 28;
    let count_rows = |Change { name, old, new }: &Change| {
        let parts =
            [name, old.as_deref().unwrap_or("not set"), new.as_deref().unwrap_or("not set")];
        let width = parts.iter().map(|part| part.len()).sum::<usize>() + 4;
        match parts.iter().all(|part| is_plain(part, VALUE_WIDTH)) && width <= HEADER_WIDTH {
            true => 1,
            // A version is opaque, so truncating it hides nothing that the reviewer needs.
            false if name == "version" => 2,
            false => HEADER_ROWS + 1,
        }
    };
    if changes.iter().map(count_rows).sum::<usize>() <= HEADER_ROWS { &[] } else { changes }
}
