//! The normal form in which a filter and a request are compared.

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// Returns `text` in NFC, without case: `Straße` and `STRASSE` are equal, as are `İ`, `ı` and `i`.
/// The search index stores hashes of the result, so a change needs a migration that deletes it.
pub(super) fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    match is_nfc_quick(text.chars()) {
        IsNormalized::Yes => fold_characters(text.chars(), text.len()),
        _ => fold_characters(text.nfc(), text.len()),
    }
}

fn fold_characters(characters: impl Iterator<Item = char>, capacity: usize) -> String {
    let mut folded = String::with_capacity(capacity);
    for character in characters {
        match character {
            '\0'..='\x7F' => folded.push(character.to_ascii_lowercase()),
            'İ' => folded.push('i'),
            _ => folded.extend(
                character.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase),
            ),
        }
    }
    folded
}

/// Returns the maximal runs of letters and digits in `text`.
pub(super) fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty())
}
