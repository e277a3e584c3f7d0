//! Tests of the note vectors, and of the consistency of the Unicode tables that they rely on.

use crate::text::{count_warnings, find_disallowed_character, list_warnings};
use icu_properties::props::{CanonicalCombiningClass, EnumeratedProperty, GeneralCategory};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{canonical_combining_class, is_public_assigned};

#[test]
fn every_note_vector_gets_its_verdict() {
    let vectors = include_str!("../../../fixtures/vectors/notes.jsonl");
    assert!(vectors.lines().count() > 50);
    for line in vectors.lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let name = &vector["name"];
        let text = vector["text"].as_str().unwrap().replace("\r\n", "\n").replace('\r', "\n");
        let is_disallowed = vector["reasonCode"] == "proposal.semantic.note-character-disallowed";
        assert_eq!(find_disallowed_character(&text).is_some(), is_disallowed, "{name}");

        // A note that is rejected for its size has no warnings.
        let canonical: String = text.nfc().collect();
        let listed = list_warnings(&canonical);
        assert_eq!(!listed.is_empty(), is_disallowed || vector["expect"] == "warned", "{name}");
        assert_eq!(count_warnings(&canonical), listed.len(), "{name}");
    }
}

/// The property tables expose no Unicode version, so this compares their contents. A character that
/// is accepted but unknown to the normalizer could get another digest after an upgrade.
#[test]
fn the_normalizer_is_no_older_than_the_property_tables() {
    let excluded_categories = [GeneralCategory::Unassigned, GeneralCategory::PrivateUse];
    for c in
        ('\0'..=char::MAX).filter(|c| !excluded_categories.contains(&GeneralCategory::for_char(*c)))
    {
        assert!(is_public_assigned(c), "{c:?}");
        assert_eq!(canonical_combining_class(c), CanonicalCombiningClass::for_char(c).0, "{c:?}");
    }
}

#[test]
fn no_listed_emoji_is_disallowed_or_warns() {
    for emoji in emojis::iter() {
        for variant in emoji.skin_tones().into_iter().flatten().chain([emoji]) {
            for text in [variant.to_string(), format!("ok{variant}{variant}x")] {
                assert_eq!(
                    (find_disallowed_character(&text), list_warnings(&text)),
                    (None, vec![]),
                    "{text:?}"
                );
            }
        }
    }
}
