//! The preview's notation: markers for layout, and tokens that replace characters.

use icu_properties::props::{EnumeratedProperty, GeneralCategory};

use super::class::{CharClass, CharKind, compute_skeleton};

/// How content is rendered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// Literal text, with tokens for hidden or misleading characters.
    #[default]
    Readable,
    /// Pure ASCII in stored order, which depends on no font and no shaping.
    Exact,
}

/// The markers of one view. Each of their characters is one cell wide.
pub(super) struct Markers {
    open: &'static str,
    close: &'static str,
    pub space: &'static str,
    pub wrap: &'static str,
    pub line_end: &'static str,
    pub end: &'static str,
}

const READABLE: Markers =
    Markers { open: "⟦", close: "⟧", space: "␣", wrap: "↴", line_end: "↵", end: "∎" };
const EXACT: Markers =
    Markers { open: "<", close: ">", space: "~", wrap: "\\", line_end: "<LF>", end: "<END>" };

/// Ends a truncated line. It differs from `…`, which occurs in ordinary text.
pub(super) const TRUNCATION_MARKER: &str = "⋯";

impl View {
    pub(super) fn markers(self) -> &'static Markers {
        match self {
            Self::Readable => &READABLE,
            Self::Exact => &EXACT,
        }
    }
}

/// Whether `c` is, or is confusable with, a marker, so that the readable view must escape it.
pub(super) fn is_confusable_with_marker(c: char) -> bool {
    let Markers { open, close, space, wrap, line_end, end } = READABLE;
    let is_confusable_with =
        |marker: &&str| compute_skeleton(c).chars().eq(unicode_security::skeleton(marker));
    [open, close, space, wrap, line_end, end, TRUNCATION_MARKER]
        .iter()
        .any(|marker| marker.contains(c))
        || [open, close, line_end].iter().any(is_confusable_with)
}

/// Whether the exact view draws `c` literally: printable ASCII that starts none of its markers.
pub(super) fn is_literal_in_exact_view(c: char) -> bool {
    matches!(c, ' '..='~') && !matches!(c, '<' | '~' | '\\')
}

/// Formats the token that replaces `c`. If `shows_glyph`, a letter or digit is shown next to its
/// code point.
pub(super) fn format_token(c: char, view: View, shows_glyph: bool) -> String {
    let Markers { open, close, .. } = view.markers();
    match choose_label(c, view, shows_glyph) {
        Label::Name(name) => format!("{open}{name}{close}"),
        Label::Numbered(name, number) => format!("{open}{name}{number}{close}"),
        Label::Lettered(name, letter) => format!("{open}{name}-{letter}{close}"),
        Label::Glyph => format!("{open}{c} {}{close}", format_code_point(c)),
        Label::CodePoint => format!("{open}{}{close}", format_code_point(c)),
    }
}

/// The width in cells of [`format_token`] with `shows_glyph`, computed without allocating.
pub(super) fn measure_token(c: char, view: View) -> usize {
    let code_point_width = 2 + (u32::from(c).max(0x1000).ilog2() as usize / 4 + 1);
    2 + match choose_label(c, view, true) {
        Label::Name(name) => name.len(),
        Label::Numbered(name, number) => name.len() + number.max(1).ilog10() as usize + 1,
        Label::Lettered(name, _) => name.len() + 2,
        Label::Glyph => usize::from(CharClass::from_char(c).width) + 1 + code_point_width,
        Label::CodePoint => code_point_width,
    }
}

enum Label {
    Name(&'static str),
    Numbered(&'static str, u32),
    Lettered(&'static str, char),
    Glyph,
    CodePoint,
}

fn choose_label(c: char, view: View, shows_glyph: bool) -> Label {
    let offset_from = |first: char| u32::from(c) - u32::from(first);
    match c {
        '\t' => Label::Name("TAB"),
        _ if view == View::Exact => Label::CodePoint,
        '\u{FE00}'..='\u{FE0F}' => Label::Numbered("VS", offset_from('\u{FE00}') + 1),
        '\u{E0100}'..='\u{E01EF}' => Label::Numbered("VS", offset_from('\u{E0100}') + 17),
        '\u{180B}'..='\u{180D}' => Label::Numbered("FVS", offset_from('\u{180B}') + 1),
        '\u{180F}' => Label::Numbered("FVS", 4),
        '\u{1F3FB}'..='\u{1F3FF}' => Label::Numbered("TONE", offset_from('\u{1F3FB}') + 1),
        '\u{1F1E6}'..='\u{1F1FF}' => {
            Label::Lettered("FLAG", char::from(b'A' + offset_from('\u{1F1E6}') as u8))
        }
        '\u{E0021}'..='\u{E007E}' => {
            Label::Lettered("TAG", char::from(offset_from('\u{E0000}') as u8))
        }
        _ if shows_glyph && is_safe_to_embed(c) => Label::Glyph,
        _ => {
            lookup_names(c).map_or(Label::CodePoint, |(abbreviation, _)| Label::Name(abbreviation))
        }
    }
}

/// Whether `c` can be printed inside other text without combining with it or reordering it.
pub(super) fn is_safe_to_embed(c: char) -> bool {
    let class = CharClass::from_char(c);
    let reorders =
        class.right_to_left || (class.kind == CharKind::Digit && class.specific_script().is_some());
    matches!(class.kind, CharKind::Letter | CharKind::Digit)
        && class.width > 0
        && !class.extends_grapheme
        && !reorders
}

pub(super) fn format_code_point(c: char) -> String {
    format!("U+{:04X}", u32::from(c))
}

/// Returns a short English description of the invisible character `c`.
pub(super) fn describe_character(c: char) -> &'static str {
    if let Some((_, name)) = lookup_names(c) {
        return name;
    }
    let is_noncharacter = matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
    match (CharClass::from_char(c).kind, GeneralCategory::for_char(c)) {
        (CharKind::Selector, _) => "variation selector",
        (CharKind::Tag, _) => "tag character",
        (CharKind::Blank, _) => "blank glyph",
        _ if is_noncharacter => "noncharacter",
        (_, GeneralCategory::Control) => "control character",
        (_, GeneralCategory::PrivateUse) => "private-use character",
        (_, GeneralCategory::Unassigned) => "unassigned code point",
        (_, GeneralCategory::Format) => "format character",
        _ => "invisible character",
    }
}

/// The abbreviation and the name of `c`. They are for display only: no rule depends on this list.
fn lookup_names(c: char) -> Option<(&'static str, &'static str)> {
    Some(match c {
        '\0' => ("NUL", "null"),
        '\u{7}' => ("BEL", "bell"),
        '\u{8}' => ("BS", "backspace"),
        '\n' => ("LF", "line feed"),
        '\r' => ("CR", "carriage return"),
        '\u{1B}' => ("ESC", "escape"),
        '\u{7F}' => ("DEL", "delete"),
        '\u{85}' => ("NEL", "next line"),
        '\u{9B}' => ("CSI", "control sequence introducer"),
        '\u{A0}' => ("NBSP", "no-break space"),
        '\u{AD}' => ("SHY", "soft hyphen"),
        '\u{34F}' => ("CGJ", "combining grapheme joiner"),
        '\u{61C}' => ("ALM", "Arabic letter mark"),
        '\u{180E}' => ("MVS", "Mongolian vowel separator"),
        '\u{2002}' => ("ENSP", "en space"),
        '\u{2003}' => ("EMSP", "em space"),
        '\u{2009}' => ("THSP", "thin space"),
        '\u{200B}' => ("ZWSP", "zero-width space"),
        '\u{200C}' => ("ZWNJ", "zero-width non-joiner"),
        '\u{200D}' => ("ZWJ", "zero-width joiner"),
        '\u{200E}' => ("LRM", "left-to-right mark"),
        '\u{200F}' => ("RLM", "right-to-left mark"),
        '\u{2028}' => ("LSEP", "line separator"),
        '\u{2029}' => ("PSEP", "paragraph separator"),
        '\u{202A}' => ("LRE", "left-to-right embedding"),
        '\u{202B}' => ("RLE", "right-to-left embedding"),
        '\u{202C}' => ("PDF", "pop directional formatting"),
        '\u{202D}' => ("LRO", "left-to-right override"),
        '\u{202E}' => ("RLO", "right-to-left override"),
        '\u{202F}' => ("NNBSP", "narrow no-break space"),
        '\u{2060}' => ("WJ", "word joiner"),
        '\u{2066}' => ("LRI", "left-to-right isolate"),
        '\u{2067}' => ("RLI", "right-to-left isolate"),
        '\u{2068}' => ("FSI", "first-strong isolate"),
        '\u{2069}' => ("PDI", "pop directional isolate"),
        '\u{20E3}' => ("KEYCAP", "keycap"),
        '\u{3000}' => ("IDSP", "ideographic space"),
        '\u{FEFF}' => ("BOM", "byte order mark"),
        '\u{E007F}' => ("TAG-END", "cancel tag"),
        _ => return None,
    })
}
