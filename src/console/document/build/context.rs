//! The sections that come from the host and are not sent: changed facts, changes of the resource's
//! text, and a patch.

use super::Builder;
use crate::console::diff::{Side, parse_patch};
use crate::console::document::part::{Heading, HeadingKind};
use crate::gateway::{ResourceText, ResourceTexts};
use crate::kernel::{Change, FactsText};

/// A resource's text of more bytes than this is not compared.
const MAX_DIFF_LENGTH: usize = FactsText::MAX_BYTES;

impl Builder<'_> {
    pub(super) fn add_fact_changes(&mut self) {
        for Change { name, old, new } in self.source.changes {
            self.add_scalar(
                build_section_heading("(changed fact, not sent)"),
                &name.as_str().into(),
            );
            let heading =
                |name: &str| Heading { depth: 1, name: name.into(), ..Heading::default() };
            if let (Some(old), Some(new)) = (old, new) {
                self.add_diff(heading("(since proposed)"), Some(old), new, true);
                self.count_warnings(Side::New);
            } else {
                self.add_scalar(heading("(when proposed)"), &old.clone().into());
                self.add_scalar(heading("(now)"), &new.clone().into());
            }
        }
    }

    /// Adds the diffs from the resource's earlier texts to its current one.
    pub(in crate::console::document) fn add_resource_changes(&mut self) {
        let ResourceTexts { current, when_proposed, when_answered } = self.source.texts;
        let when_proposed =
            when_proposed.as_ref().filter(|text| Some(*text) != when_answered.as_ref());
        for (name, earlier) in [
            ("(changed since the answer, not sent)", when_answered.as_ref()),
            ("(changed since the proposal, not sent)", when_proposed),
        ] {
            if earlier.is_none() {
                continue;
            }
            let heading = build_section_heading(name);
            match (read_resource_text(earlier), read_resource_text(current.as_ref())) {
                (Ok(old), Ok(Some(new))) => self.add_diff(heading, old, new, true),
                (Ok(old), Ok(None)) => {
                    self.add_diff(heading, old, "", true);
                    self.add_notice(0, "The resource no longer exists.".into());
                }
                (Err(reason), _) | (_, Err(reason)) => {
                    self.push_part(Some(heading), None);
                    self.add_notice(0, format!("No diff: {reason}."));
                }
            }
        }
    }

    pub(super) fn add_patch(&mut self) {
        let heading = build_section_heading("(what will change, not sent)");
        match read_resource_text(self.source.texts.current.as_ref()) {
            Ok(Some(patch)) if !patch.is_empty() => {
                let (texts, diff) = parse_patch(patch);
                self.push_diff(heading, Some(&texts.old), &texts.new, diff, false);
                self.count_warnings(Side::New);
            }
            result => {
                self.is_patch_unavailable = result.is_err();
                self.push_part(Some(heading), None);
                let reason = result.err().unwrap_or("the system reports no change".into());
                self.add_notice(0, format!("No diff: {reason}."));
            }
        }
    }
}

pub(super) fn build_section_heading(name: &str) -> Heading {
    Heading { kind: HeadingKind::Section, name: name.into(), ..Heading::default() }
}

/// Returns the text, `None` if the resource did not exist, or why it cannot be compared, in
/// printable ASCII.
pub(super) fn read_resource_text(text: Option<&ResourceText>) -> Result<Option<&str>, String> {
    match text {
        Some(ResourceText::Present { text }) if text.len() <= MAX_DIFF_LENGTH => Ok(Some(text)),
        Some(ResourceText::Present { .. }) => {
            Err(format!("the resource's text is larger than {} MiB", MAX_DIFF_LENGTH >> 20))
        }
        Some(ResourceText::Absent) => Ok(None),
        Some(ResourceText::Unavailable { reason }) => {
            let escape = |c: char| {
                if matches!(c, ' '..='~') { c.to_string() } else { c.escape_unicode().to_string() }
            };
            Err(format!(
                "the resource's text is unavailable, as {}",
                reason.chars().map(escape).collect::<String>()
            ))
        }
        None => Err("the host has no text of the resource".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::console::diff::ChunkKind;
    use crate::console::document::Source;
    use crate::kernel::{Canonicalization, Content, Presentation};

    #[test]
    fn without_an_old_text_the_whole_new_text_must_be_read_and_the_reason_is_given() {
        // The text is valid base64 of binary data, which a diff must not summarize.
        let text = "gYKD".repeat(200);
        let arguments = from_value(json!({"content": text})).unwrap();
        let content = Content {
            tool: "write".into(),
            canonicalization: Canonicalization::JsonV1,
            resource: String::new(),
            arguments,
        };
        let review: Presentation =
            from_value(json!({"diffs": [{"old": "{$current}", "new": "{content}"}]})).unwrap();
        let unavailable = ResourceText::Unavailable { reason: "it is \u{1B}binary".into() };
        for (current, expected_reason, expected_kind) in [
            (Some(ResourceText::Absent), "it did not exist", ChunkKind::Changed),
            (Some(unavailable), "it is \\u{1b}binary", ChunkKind::Plain),
            (None, "has no text", ChunkKind::Plain),
        ] {
            let texts = ResourceTexts { current, ..ResourceTexts::default() };
            let mut builder = Builder::new(Source {
                content: &content,
                review: Some(&review),
                texts: &texts,
                changes: &[],
                edit: None,
            });
            builder.add_review();
            let headings = builder.parts.iter().filter_map(|part| part.heading.as_ref());
            let descriptions: Vec<_> = headings.map(|heading| &*heading.description).collect();
            assert!(descriptions.join(" ").contains(expected_reason), "{descriptions:?}");
            let chunks = &builder.parts.last().unwrap().body.as_ref().unwrap().chunks;
            assert_eq!((chunks[0].kind, &chunks[0].ranges.new), (expected_kind, &(0..801)));
        }
    }
}
