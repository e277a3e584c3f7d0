//! Tests of the exact text of laid-out rows.

use crate::text::{CellOrder, Preview, Role, Row, View, show, show_line};

use super::decode;

fn render_rows(text: &str, width: usize, view: View, order: CellOrder) -> Vec<String> {
    decode::collect_rows(&Preview::new(text).layout(width, view, order))
        .iter()
        .map(Row::text)
        .collect()
}

fn render_readable(text: &str, width: usize) -> Vec<String> {
    render_rows(text, width, View::Readable, CellOrder::Stored)
}

fn render_visual(text: &str, width: usize) -> Vec<String> {
    render_rows(text, width, View::Readable, CellOrder::Visual)
}

fn filter_by_role(text: &str, role: Role) -> Vec<String> {
    show_line(text, 200)
        .into_iter()
        .filter(|p| p.role == role)
        .map(|segment| segment.text)
        .collect()
}

#[test]
fn a_space_a_wrap_and_a_line_end_differ() {
    assert_eq!(render_readable("abcde fg", 7), ["abcde␣↴", "fg∎"]);
    assert_eq!(render_readable("abcdefgh", 7), ["abcdef↴", "gh∎"]);
    assert_eq!(render_readable("abcde\nfg\n", 7), ["abcde↵", "fg↵", "∎"]);
    assert_eq!(render_readable("  a  b ", 20), ["␣␣a  b␣∎"]);
}

#[test]
fn rows_break_between_words_and_ideographs_but_not_inside_a_grapheme() {
    assert_eq!(render_readable("one two three four", 12), ["one two␣↴", "three four∎"]);
    assert_eq!(render_readable("A 中文中文", 8), ["A 中文↴", "中文∎"]);
    assert_eq!(render_readable("abq\u{301}d", 4), ["abq\u{301}↴", "d∎"]);
    assert_eq!(render_readable("ककक्ष", 4), ["कक↴", "क्ष∎"]);
}

#[test]
fn a_unit_wider_than_a_row_is_split_across_rows() {
    assert_eq!(render_readable("a\tb", 4), ["a↴", "⟦TA↴", "B⟧b∎"]);
    assert_eq!(render_readable("中", 1).concat(), "⟦U+4E2D⟧∎");
    assert_eq!(render_readable("a", 0), ["a", "∎"]);
}

#[test]
fn a_token_is_a_warning_only_outside_its_legitimate_context() {
    assert_eq!(filter_by_role("می\u{200C}رود\t👍🏽", Role::Token), ["⟦ZWNJ⟧", "⟦TAB⟧", "⟦TONE3⟧"]);
    assert_eq!(
        filter_by_role("a\u{200C}b pаy\u{1B}", Role::Warning),
        ["⟦ZWNJ⟧", "⟦а U+0430⟧", "⟦ESC⟧"]
    );
    assert_eq!(show("q\u{301}\u{301} \u{302}"), "q\u{301}⟦U+0301⟧ ⟦U+0302⟧");
}

#[test]
fn content_cannot_forge_a_token() {
    assert_eq!(show("⟦TAB⟧〚∎"), "⟦U+27E6⟧TAB⟦U+27E7⟧⟦U+301A⟧⟦U+220E⟧");
}

#[test]
fn confusables_are_underlined_except_in_ordinary_words_of_their_script() {
    assert_eq!(filter_by_role("it’s Иван сор цIа", Role::Confusable), ["’", "сор", "I"]);
}

#[test]
fn the_exact_view_is_ascii_in_stored_order() {
    assert_eq!(
        render_rows(" é\t$5 <\nש\u{200B}", 40, View::Exact, CellOrder::Visual),
        ["~<U+00E9><TAB>$5 <U+003C><LF>", "<U+05E9><U+200B><END>"]
    );
}

#[test]
fn visual_order_reverses_letters_mirrors_brackets_and_keeps_tokens_legible() {
    assert_eq!(render_visual("אב (גד) 12", 40), ["∎12 (דג) בא"]);
    assert_eq!(render_visual("a אב\u{200F}ג b", 40), ["a ג⟦RLM⟧בא b∎"]);
    assert_eq!(render_visual("pay \u{202E}001", 40), ["pay ⟦RLO⟧001∎"]);
}

#[test]
fn a_wrapped_line_keeps_its_direction() {
    assert_eq!(render_visual("אבג ab גד\nab גד", 7), ["↴␣גבא", "↵דג ab", "ab דג∎"]);
}

#[test]
fn only_mixed_direction_lines_get_a_notice_and_runs() {
    let unmixed = Preview::new("one 12\nשלום, עולם");
    assert_eq!((unmixed.direction_notice(), unmixed.direction_runs()), (None, vec![]));

    assert!(Preview::new("שלום\n\u{200F}12 34").direction_notice().is_some());

    let mixed = Preview::new("one\nא 12 34 to you");
    assert!(mixed.direction_notice().is_some() && mixed.warnings().is_empty());
    assert_eq!(
        mixed.direction_runs().iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "2:1 right-to-left <U+05D0>",
            "2:3 number 12",
            "2:6 number 34",
            "2:9 left-to-right to you"
        ]
    );
}

#[test]
fn a_long_line_is_truncated_between_graphemes_and_tokens() {
    let truncate = |text: &str, cells| -> String {
        show_line(text, cells).into_iter().map(|segment| segment.text).collect()
    };
    assert_eq!(truncate("abcd", 4), "abcd");
    assert_eq!(truncate(&"中".repeat(100_000), 6), "中中⋯");
    assert_eq!(truncate("ab\ncd", 5), "ab⋯");
    assert_eq!(truncate("ab", 0), "");
}

#[test]
fn the_plain_form_keeps_its_lines() {
    assert_eq!(Preview::new("a \n\tb").to_plain_text(), "a␣↵\n⟦TAB⟧b∎");
}

/// This test would not finish if layout took superlinear time.
#[test]
fn long_pathological_texts_are_laid_out_completely() {
    for fragment in ["\u{301}", "aא", "(א", "аa", "👨\u{200D}", "\u{E0067}", "क्"] {
        let text = format!("q{}", fragment.repeat(10_000));
        let preview = Preview::new(&text);
        let rows = |order| decode::collect_rows(&preview.layout(80, View::Readable, order));
        assert_eq!(decode::decode_rows(&rows(CellOrder::Stored), View::Readable), text);
        assert_eq!(rows(CellOrder::Visual).last().unwrap().range.end, text.len());
    }
}
