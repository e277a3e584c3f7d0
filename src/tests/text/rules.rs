//! Tests of each warning rule at its threshold, and of real orthographies that must not warn.

use crate::text::WarningKind::{self, *};
use crate::text::{MAX_LISTED, Preview, count_warnings, find_disallowed_character, list_warnings};
use serde_json::json;

#[track_caller]
fn assert_kinds(expected: &[WarningKind], texts: &[&str]) {
    for text in texts {
        let kinds: Vec<_> = list_warnings(text).iter().map(|warning| warning.kind).collect();
        assert_eq!(kinds, expected, "{text:?}");
    }
}

#[test]
fn a_disallowed_character_is_reported_with_its_position() {
    assert_eq!(
        find_disallowed_character("one\né ab\u{202E}\0").unwrap().to_string(),
        "U+202E (right-to-left override) at line 2, column 5"
    );
}

#[test]
fn unlisted_invisible_characters_are_disallowed() {
    for text in ["\u{FEFF}a", "a\u{2062}b", "\u{17B4}", "\u{378}", "\u{7F}", "a\r", "\u{E0001}"] {
        assert!(find_disallowed_character(text).is_some(), "{text:?}");
        assert!(list_warnings(text).iter().any(|warning| warning.kind == Disallowed), "{text:?}");
    }
}

#[test]
fn tags_after_a_listed_flag_are_disallowed() {
    let scotland = "🏴\u{E0067}\u{E0062}\u{E0073}\u{E0063}\u{E0074}\u{E007F}";
    assert_eq!(find_disallowed_character(scotland), None);
    assert_eq!(
        find_disallowed_character(&format!("{scotland}\u{E0061}\u{E007F}")).unwrap().column,
        8
    );
}

#[test]
fn hidden_characters_do_not_warn_where_an_orthography_uses_them() {
    assert_kinds(
        &[],
        &[
            "کتاب\u{200C}ها و PDF\u{200C}ها و ۱۰\u{200C}تا",
            "ه\u{200D}\u{200C}ش",
            "അവന്\u{200D} വന്നു",
            "র\u{200D}্যাব",
            "ខ្ញុំ \u{200B}2024\u{200B} ឆ្នាំ",
            "ใช้\u{200B}Google\u{200B}ได้",
            "ᠬᠠᠷ\u{180E}ᠠ",
            "ל\u{5B7}\u{34F}\u{5B4}ם",
            "\u{600}١٢ سنة",
            "∩\u{FE00} 1\u{FE0F}\u{20E3}",
            "a \u{301} q\u{301}\u{301}",
        ],
    );
}

#[test]
fn hidden_characters_warn_elsewhere() {
    assert_kinds(
        &[Hidden],
        &[
            "a\u{200C}b",
            "1\u{200D}0",
            "😀\u{200D}😀",
            "left\u{200E} only",
            "שלום\u{200F}\u{200F}",
            "1\u{FE0F}0",
            "❤\u{FE0F}\u{FE0F}",
            "ราคา 1\u{200B}0 บาท",
            "น้ำ\u{200B}\u{200B}ดี",
            "한\u{200B}글",
            "1\u{AD}0",
            "a\u{180E}b",
            "a\u{34F}b",
            "a\u{FFFC}",
        ],
    );
    assert_kinds(&[Hidden, Hidden], &["می\u{200C}\u{200C}رود"]);
}

#[test]
fn real_orthographies_that_mix_scripts_do_not_warn() {
    assert_kinds(
        &[],
        &[
            "ХIара цIа ду, кIант",
            "Вiн пiшов у мiсто, пам’ять, мʼята",
            "Ирон æвзаг, чăваш чĕлхи, бóльшая",
            "Купил iPhone и SMS-ку, а с ним USB-C и CDшку",
            "tamaziγt d taḥbult, Eʋegbe kple wεnε",
            "Azәrbaycan, Oʻzbekiston, Hawaiʻi",
            "ΔT of 3 μA, 5σ, TNFα, ο",
            "Tシャツを2枚、第１条は2024年、新闻丨CCTV、PC를",
            "وGoogle בOS",
            "မျှော်လင့်",
            "сор",
            "bookmarklet ها",
            "IP-суроға",
        ],
    );
}

#[test]
fn a_mixed_word_confusable_with_one_script_warns() {
    assert_kinds(
        &[MixedScript],
        &[
            "gοοgle",
            "Tο",
            "Noёl",
            "Ивaн",
            "Дa",
            "λόγoς",
            "Иван pаypal",
            "iPhоneを購入",
            "gဝဝgle",
            "g০০gle",
            "p\u{AD}а\u{AD}y",
            "paγpal",
        ],
    );
}

#[test]
fn a_word_of_confusables_warns_only_in_otherwise_ascii_text() {
    assert_kinds(&[LookAlike], &["pay а fee", "say ΟΚ", "pay 1О0", "pay 1Ο0"]);
    assert_kinds(&[], &["pay the сор, Иван"]);
}

#[test]
fn mathematical_letters_digit_systems_and_stacks_warn() {
    assert_kinds(&[MathematicalLetter], &["p𝐚ypal"]);
    assert_kinds(&[MixedDigits], &["pay 1০0", "1,০০০", "１0", "𝟏𝟘"]);
    assert_kinds(&[StackedMarks], &["q\u{301}\u{302}\u{303}\u{304}\u{305}"]);
    assert_kinds(&[], &["𝑥 = 2", "১২ or 12", "q\u{301}\u{302}\u{303}\u{304}"]);
}

#[test]
fn padding_warns_from_its_threshold_on() {
    let spaces = |count| format!("a b{}c d", " ".repeat(count));
    assert_kinds(&[], &[&spaces(19), "a b\n\n\nc", "\n\na b", ""]);
    assert_kinds(&[SpaceRun], &[&spaces(20), &format!("a{}b", " \u{A0}".repeat(10))]);
    assert_kinds(&[BlankLines], &["a b\n\n\n\nc", "\n\n\na b", "a\n \n\t\n \nb"]);
    assert_kinds(&[NothingVisible], &["\n", "\u{A0}\t"]);
}

#[test]
fn a_warning_has_a_position_and_a_message() {
    assert_eq!(
        json!(list_warnings("Hello\né pаypаl")),
        json!([{
            "line": 2, "column": 4, "offset": 10, "kind": "mixed-script",
            "message": "Cyrillic а (U+0430) inside a word that looks Latin",
        }])
    );
}

#[test]
fn only_the_first_warnings_are_listed_but_all_are_counted() {
    let text = format!("pа{}y", "\u{200B}".repeat(5 * MAX_LISTED));
    let preview = Preview::new(&text);
    assert_eq!(preview.warnings().len(), MAX_LISTED);
    assert_eq!(preview.warnings()[0].kind, MixedScript);
    assert_eq!(preview.warning_count(), 5 * MAX_LISTED + 1);
    assert_eq!(count_warnings(&text), preview.warning_count());
}

#[test]
fn a_carriage_return_warns_unless_it_is_part_of_a_line_end() {
    let counts = ["a\r\nb\r\n", "a\rb", "a\r\r\n"].map(|text| list_warnings(text).len());
    assert_eq!(counts, [0, 1, 1]);
}
