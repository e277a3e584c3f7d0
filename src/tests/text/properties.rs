//! Property tests of the preview, on seeded random text with many edge-case characters.

use std::collections::HashMap;

use crate::text::{
    CellOrder, Preview, Role, Row, Segment, View, WarningKind, count_warnings,
    find_disallowed_character, show, show_line,
};
use icu_properties::props::{
    BidiMirroringGlyph, BinaryProperty, DefaultIgnorableCodePoint, EnumeratedProperty,
    GeneralCategory, GeneralCategoryGroup,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::decode;

/// Fragments, separated by `|`.
const EDGE_CASE_FRAGMENTS: &str = "a|pay|I| | |  |\n|\n\n\n\n|\t|\r|12|.|(|)|<|>|~|\\|<LF>|⟦|⟧|⟦TAB⟧|↵|∎|␣|↴|⋯|〚|\
    а|сор|Иван|ο|𝐚|২|“|é|\u{301}|\u{302}\u{303}\u{304}|שלום|ו|مرحبا|لا|٣|\u{64E}|中文|ｶﾞ|한|\u{1112}|\u{1161}|\
    \u{11AB}|क्षि|\u{94D}|น้ำ|ខ្មែ|\u{D4E}|😀|👨\u{200D}👩\u{200D}👧|🏽|🇩|\u{FE0F}|\u{20E3}|\u{E0067}|\u{E0100}|\
    \u{200B}|\u{200C}|\u{200D}|\u{200F}|\u{202E}|\u{2067}|\u{2028}|\u{AD}|\u{A0}|\u{600}|\u{2800}|\
    \u{3164}|\u{1B}[2J|\u{9B}|                    ";

fn generate_text() -> impl Strategy<Value = String> {
    let edge_case =
        prop::sample::select(EDGE_CASE_FRAGMENTS.split('|').map(String::from).collect::<Vec<_>>());
    let fragment = prop_oneof![8 => edge_case, 1 => any::<char>().prop_map(String::from)];
    prop::collection::vec(fragment, 0..16).prop_map(|fragments| fragments.concat())
}

fn is_safe(c: char) -> bool {
    let category = GeneralCategory::for_char(c);
    let is_hidden = GeneralCategoryGroup::Other.contains(category)
        || GeneralCategoryGroup::Separator.contains(category)
        || DefaultIgnorableCodePoint::for_char(c);
    c == ' ' || !is_hidden
}

/// Asserts that `segment` has no hidden character, has the width that it reports, and has no
/// zero-width grapheme that a terminal would drop.
fn assert_valid_segment(segment: &Segment) {
    assert!(segment.text.chars().all(is_safe), "{segment:?}");
    assert_eq!(
        segment.cells().map(|(_, width)| width).sum::<usize>(),
        segment.width,
        "{segment:?}"
    );
    assert!(segment.text.width() <= segment.width, "{segment:?}");
    let is_drawn = |grapheme: &str| grapheme.width() > 0 || grapheme.contains(['ﾞ', 'ﾟ']);
    assert!(segment.text.graphemes(true).all(is_drawn), "{segment:?}");
}

/// The cells of `row`, sorted, with both characters of a mirrored pair mapped to the same one.
fn sort_cells(row: &Row) -> Vec<(String, u8)> {
    let unmirrored = |c| BidiMirroringGlyph::for_char(c).mirroring_glyph.map_or(c, |m| m.min(c));
    let cells = row.segments.iter().flat_map(|segment| {
        segment
            .cells()
            .map(|(cell, _)| (cell.chars().map(unmirrored).collect(), segment.role as u8))
    });
    let mut sorted: Vec<_> = cells.collect();
    sorted.sort();
    sorted
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn rows_decode_to_the_content_at_every_width(text in generate_text()) {
        let preview = Preview::new(&text);
        for view in [View::Readable, View::Exact] {
            for width in (1..=16).chain([40, 80, usize::MAX]) {
                let rows = decode::collect_rows(&preview.layout(width, view, CellOrder::Stored));
                prop_assert_eq!(&decode::decode_rows(&rows, view), &text, "width {}", width);
            }
        }
    }

    #[test]
    fn rows_are_safe_and_within_the_width(text in generate_text(), width in 1..40usize) {
        let preview = Preview::new(&text);
        for view in [View::Readable, View::Exact] {
            for order in [CellOrder::Stored, CellOrder::Visual] {
                for row in decode::collect_rows(&preview.layout(width, view, order)) {
                    row.segments.iter().for_each(assert_valid_segment);
                    prop_assert!((1..=width).contains(&row.width()), "{:?}", row);
                    prop_assert!(view == View::Readable || row.text().is_ascii());
                    prop_assert_eq!(row.text().trim_matches(' ').len(), row.text().len());
                }
            }
        }
    }

    #[test]
    fn row_ranges_partition_the_content_and_map_back_to_their_rows(text in generate_text(), width in 1..40usize) {
        for view in [View::Readable, View::Exact] {
            let layout = Preview::new(&text).layout(width, view, CellOrder::Stored);
            let (mut covered, mut first_row_of_token) = (0, 0);
            for (index, row) in decode::collect_rows(&layout).into_iter().enumerate() {
                prop_assert_eq!(row.range.start, covered);
                covered = row.range.end;
                if !row.range.is_empty() {
                    prop_assert_eq!(layout.find_row_index(row.range.start), first_row_of_token);
                    prop_assert!((first_row_of_token..=index).contains(&layout.find_row_index(covered - 1)));
                    first_row_of_token = index + 1;
                }
            }
            prop_assert_eq!(covered, text.len());
        }
    }

    #[test]
    fn visual_order_only_permutes_and_mirrors_cells(text in generate_text(), width in 1..60usize) {
        let preview = Preview::new(&text);
        let rows = |order| decode::collect_rows(&preview.layout(width, View::Readable, order));
        let sorted_rows = |order| rows(order).iter().map(|r| (sort_cells(r), r.range.clone())).collect();
        let (stored, visual): (Vec<_>, Vec<_>) = (sorted_rows(CellOrder::Stored), sorted_rows(CellOrder::Visual));
        prop_assert_eq!(stored, visual);
    }

    #[test]
    fn one_more_character_changes_the_preview(
        start in generate_text(), end in generate_text(), extra in generate_text(), width in 1..40usize,
    ) {
        let extra = extra.chars().next().unwrap_or(' ');
        let rows = |text: String, view| {
            let rows = decode::collect_rows(&Preview::new(&text).layout(width, view, CellOrder::Stored));
            rows.iter().map(Row::text).collect::<Vec<_>>()
        };
        for view in [View::Readable, View::Exact] {
            let (one, other) = (format!("{start}{end}"), format!("{start}{extra}{end}"));
            prop_assert_ne!(rows(one, view), rows(other, view));
        }
    }

    #[test]
    fn one_line_and_plain_forms_are_safe_and_decode(text in generate_text()) {
        let shown = show(&text);
        prop_assert!(shown.chars().all(is_safe));
        prop_assert_eq!(&decode::decode_line(&shown, View::Readable), &text);

        let plain = Preview::new(&text).to_plain_text().replace("↵\n", "↵");
        prop_assert!(plain.chars().all(is_safe));
        prop_assert_eq!(decode::decode_line(plain.strip_suffix('∎').unwrap(), View::Readable), text);
    }

    #[test]
    fn a_truncated_line_fits_and_ends_in_the_marker(text in generate_text(), cells in 1..40usize) {
        let segments = show_line(&text, cells);
        segments.iter().for_each(assert_valid_segment);
        prop_assert!(segments.iter().map(|segment| segment.width).sum::<usize>() <= cells);
        let shown: String = segments.iter().map(|segment| segment.text.as_str()).collect();
        match shown.strip_suffix('⋯') {
            Some(start) => prop_assert!(text.starts_with(&decode::decode_line(start, View::Readable))),
            None => prop_assert_eq!(shown, show(&text)),
        }
    }

    #[test]
    fn ascii_truncation_is_independent_of_later_text(text in "[ -~]{12,20}", cells in 0..12usize) {
        prop_assert_eq!(show_line(&text, cells), show_line(&format!("{text} é"), cells));
    }

    #[test]
    fn warnings_are_sorted_positioned_printable_and_highlighted(text in generate_text()) {
        let preview = Preview::new(&text);
        let warnings = preview.warnings();
        prop_assert_eq!(warnings.len(), count_warnings(&text));
        prop_assert!(warnings.is_sorted_by_key(|warning| warning.offset));
        let layout = preview.layout(30, View::Readable, CellOrder::Stored);
        for warning in warnings.iter().filter(|w| w.kind != WarningKind::NothingVisible) {
            let lines: Vec<&str> = text.split_at(warning.offset).0.split('\n').collect();
            let column = lines.last().unwrap().chars().count() + 1;
            prop_assert_eq!((warning.line, warning.column), (lines.len(), column));
            prop_assert!(warning.message.chars().all(is_safe));
            let row = layout.row(layout.find_row_index(warning.offset));
            prop_assert!(row.segments.iter().any(|segment| segment.role == Role::Warning));
        }
        let disallowed = warnings.iter().find(|w| w.kind == WarningKind::Disallowed);
        let first_disallowed = find_disallowed_character(&text).map(|first_disallowed| (first_disallowed.line, first_disallowed.column));
        prop_assert_eq!(first_disallowed, disallowed.map(|warning| (warning.line, warning.column)));
        prop_assert!(preview.direction_runs().iter().all(|run| run.to_string().is_ascii()));
    }
}

#[test]
fn no_two_short_texts_share_a_preview() {
    let alphabet = ["", "a", " ", "\n", "\t", "\u{301}", "\u{200B}", "中", "↵", "␣", "~", "\\"];
    let append_each_character = |texts: Vec<String>| -> Vec<String> {
        texts.iter().flat_map(|text| alphabet.map(|c| format!("{text}{c}"))).collect()
    };
    let texts =
        append_each_character(append_each_character(append_each_character(vec![String::new()])));
    for view in [View::Readable, View::Exact] {
        for width in [1, 2, 3, 4, 12] {
            let mut text_by_screen = HashMap::new();
            for text in &texts {
                let rows = decode::collect_rows(&Preview::new(text).layout(
                    width,
                    view,
                    CellOrder::Stored,
                ));
                // Trailing spaces are invisible on a screen, so they must not distinguish texts.
                let screen: Vec<_> = rows.iter().map(|r| r.text().trim_end().to_owned()).collect();
                assert_eq!(*text_by_screen.entry(screen).or_insert(text), text);
            }
        }
    }
}

#[test]
fn every_character_of_planes_0_1_and_14_is_shown_safely() {
    for c in ('\0'..='\u{1FFFF}').chain('\u{E0000}'..='\u{E0FFF}') {
        let text = format!("{c}x{c}");
        let segments = show_line(&text, 80);
        segments.iter().for_each(assert_valid_segment);
        let shown: String = segments.into_iter().map(|segment| segment.text).collect();
        assert_eq!(decode::decode_line(&shown, View::Readable), text);
    }
}
