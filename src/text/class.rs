//! Context-free classification of characters by their Unicode properties.

use std::collections::HashSet;
use std::sync::{LazyLock, OnceLock};

use icu_properties::props::{
    BidiClass, BinaryProperty, DefaultIgnorableCodePoint, EmojiModifier, EnumeratedProperty,
    GeneralCategory, GeneralCategoryGroup, GraphemeClusterBreak, IndicConjunctBreak,
    IndicSyllabicCategory, JoiningType, Math, RegionalIndicator, Script, VariationSelector,
};
use icu_properties::{CodePointMapData, script::ScriptWithExtensions};
use unicode_width::UnicodeWidthChar;

use super::token;

/// The category of a character, which selects the rules that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CharKind {
    Letter,
    Digit,
    Mark,
    /// Punctuation, an emoji, or any other visible character that is not part of a word.
    Symbol,
    /// One of the preview's own markers, such as `↵`, or a character confusable with one.
    Marker,
    /// A skin tone modifier, a regional indicator or the combining keycap.
    EmojiPart,
    Space,
    /// A tab, or a space other than U+0020.
    OtherSpace,
    LineEnd,
    Joiner,
    DirectionMark,
    Selector,
    /// A zero-width space or a word joiner.
    BreakHint,
    SoftHyphen,
    VowelSeparator,
    GraphemeJoiner,
    /// A format character that is part of its script's spelling.
    ScriptFormat,
    Tag,
    /// A graphic character whose glyph is empty.
    Blank,
    Disallowed,
}

impl CharKind {
    /// Whether the character has a glyph of its own.
    pub(super) fn is_visible(self) -> bool {
        self.is_word_character() || matches!(self, Self::Symbol | Self::Marker | Self::EmojiPart)
    }

    pub(super) fn is_word_character(self) -> bool {
        matches!(self, Self::Letter | Self::Digit | Self::Mark)
    }
}

/// Which kind of ASCII character a non-ASCII character can be confused with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AsciiConfusability {
    None,
    Punctuation,
    Alphanumeric,
    /// An ASCII letter with an accent, as for Cyrillic `ё`.
    Accented,
}

/// The cached Unicode properties of one character.
#[derive(Clone, Copy, Debug)]
pub(super) struct CharClass {
    pub kind: CharKind,
    pub script: Script,
    pub confusability: AsciiConfusability,
    /// The width in terminal cells, if the character is drawn literally.
    pub width: u8,
    pub cluster: GraphemeClusterBreak,
    /// The character extends the preceding grapheme, whatever that is.
    pub extends_grapheme: bool,
    /// The character joins the next consonant into its grapheme, as a virama does.
    pub is_conjunct_linker: bool,
    pub right_to_left: bool,
    /// The character belongs to a script that is written without spaces between words.
    pub is_unspaced_script: bool,
    /// A letter or digit in a mathematical typeface.
    pub is_mathematical: bool,
}

const PAGE_SIZE: usize = 128;
type Page = OnceLock<Box<[CharClass; PAGE_SIZE]>>;

/// A cache of `CharClass` by page of code points, each page filled on first use. Classifying takes
/// a dozen table lookups, which is too slow to repeat for every character of a megabyte.
static PAGES: [Page; (char::MAX as usize + 1) / PAGE_SIZE] = [const { OnceLock::new() }; _];

impl CharClass {
    #[inline]
    pub(super) fn from_char(c: char) -> Self {
        let page = PAGES.get(c as usize / PAGE_SIZE).and_then(OnceLock::get);
        match page.and_then(|page| page.get(c as usize % PAGE_SIZE)) {
            Some(class) => *class,
            None => Self::compute_and_cache_page(c),
        }
    }

    #[cold]
    fn compute_and_cache_page(c: char) -> Self {
        let first = c as usize / PAGE_SIZE * PAGE_SIZE;
        let classify_nth =
            |n| Self::compute(char::from_u32((first + n) as u32).unwrap_or_default());
        if let Some(page) = PAGES.get(first / PAGE_SIZE) {
            page.get_or_init(|| Box::new(std::array::from_fn(classify_nth)));
        }
        Self::compute(c)
    }

    fn compute(c: char) -> Self {
        let kind = classify(c);
        let script = Script::for_char(c);
        let cluster = GraphemeClusterBreak::for_char(c);
        Self {
            kind,
            script,
            confusability: if kind.is_visible() {
                compute_confusability(c)
            } else {
                AsciiConfusability::None
            },
            width: measure_width(c),
            cluster,
            extends_grapheme: kind == CharKind::Mark
                || (kind.is_word_character()
                    && [GraphemeClusterBreak::Extend, GraphemeClusterBreak::SpacingMark]
                        .contains(&cluster)),
            is_conjunct_linker: IndicConjunctBreak::for_char(c) == IndicConjunctBreak::Linker,
            right_to_left: kind.is_visible()
                && [BidiClass::RightToLeft, BidiClass::ArabicLetter]
                    .contains(&BidiClass::for_char(c)),
            is_unspaced_script: kind.is_visible()
                && has_script_extension(c, |script| UNSPACED_SCRIPTS.contains(&script)),
            is_mathematical: matches!(kind, CharKind::Letter | CharKind::Digit)
                && script == Script::Common
                && Math::for_char(c),
        }
    }

    /// The character's script, or `None` for the `Common` and `Inherited` scripts.
    pub(super) fn specific_script(self) -> Option<Script> {
        (self.script != Script::Common && self.script != Script::Inherited).then_some(self.script)
    }

    /// Whether the character is confusable with an ASCII letter or digit, with or without an
    /// accent.
    pub(super) fn is_confusable_with_latin(self) -> bool {
        matches!(
            self.confusability,
            AsciiConfusability::Alphanumeric | AsciiConfusability::Accented
        )
    }
}

fn classify(c: char) -> CharKind {
    let category = GeneralCategory::for_char(c);
    match c {
        ' ' => CharKind::Space,
        '\n' => CharKind::LineEnd,
        '\t' => CharKind::OtherSpace,
        '\u{200C}' | '\u{200D}' => CharKind::Joiner,
        '\u{200E}' | '\u{200F}' | '\u{061C}' => CharKind::DirectionMark,
        '\u{200B}' | '\u{2060}' => CharKind::BreakHint,
        '\u{00AD}' => CharKind::SoftHyphen,
        '\u{180E}' => CharKind::VowelSeparator,
        '\u{034F}' => CharKind::GraphemeJoiner,
        '\u{20E3}' => CharKind::EmojiPart,
        '\u{E0020}'..='\u{E007F}' => CharKind::Tag,
        // Egyptian and Duployan format controls.
        '\u{13430}'..='\u{1343F}' | '\u{1BCA0}'..='\u{1BCA3}' => CharKind::ScriptFormat,
        // Listed explicitly, because no Unicode property identifies an empty glyph.
        '\u{2800}' | '\u{303F}' | '\u{FFFC}' | '\u{13441}' | '\u{13442}' | '\u{16FE4}'
        | '\u{1D159}' => CharKind::Blank,
        _ if VariationSelector::for_char(c) => CharKind::Selector,
        _ if category == GeneralCategory::Format
            && GraphemeClusterBreak::for_char(c) == GraphemeClusterBreak::Prepend =>
        {
            CharKind::ScriptFormat
        }
        _ if category == GeneralCategory::SpaceSeparator => CharKind::OtherSpace,
        _ if GeneralCategoryGroup::Other.contains(category)
            || GeneralCategoryGroup::Separator.contains(category)
            || DefaultIgnorableCodePoint::for_char(c) =>
        {
            CharKind::Disallowed
        }
        _ if EmojiModifier::for_char(c) || RegionalIndicator::for_char(c) => CharKind::EmojiPart,
        _ if GeneralCategoryGroup::Letter.contains(category) => CharKind::Letter,
        _ if GeneralCategoryGroup::Mark.contains(category) => CharKind::Mark,
        _ if category == GeneralCategory::DecimalNumber => CharKind::Digit,
        _ if token::is_confusable_with_marker(c) => CharKind::Marker,
        _ => CharKind::Symbol,
    }
}

fn measure_width(c: char) -> u8 {
    match c {
        // Halfwidth voicing marks extend a grapheme, yet terminals give each a cell.
        '\u{FF9E}' | '\u{FF9F}' => 1,
        _ => c.width().unwrap_or(0) as u8,
    }
}

fn compute_confusability(c: char) -> AsciiConfusability {
    if c.is_ascii() {
        return AsciiConfusability::None;
    }
    let skeleton = compute_skeleton(c);
    let is_mark = |c| GeneralCategory::for_char(c) == GeneralCategory::NonspacingMark;
    match skeleton.trim_end_matches(is_mark) {
        // The confusables data leaves most fullwidth forms to compatibility normalization.
        _ if matches!(c, '\u{FF01}'..='\u{FF5E}') && !c.is_alphanumeric() => {
            AsciiConfusability::Punctuation
        }
        _ if matches!(c, '\u{FF01}'..='\u{FF5E}') => AsciiConfusability::Alphanumeric,
        base if base.is_empty() || !base.is_ascii() => AsciiConfusability::None,
        base if base.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            if base == skeleton {
                AsciiConfusability::Alphanumeric
            } else {
                AsciiConfusability::Accented
            }
        }
        base if base == skeleton => AsciiConfusability::Punctuation,
        _ => AsciiConfusability::None,
    }
}

/// The UTS #39 skeleton of `c`. Two characters are confusable if their skeletons are equal.
pub(super) fn compute_skeleton(c: char) -> String {
    unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).collect()
}

const UNSPACED_SCRIPTS: [Script; 20] = [
    Script::Ahom,
    Script::Balinese,
    Script::Batak,
    Script::Bopomofo,
    Script::Buginese,
    Script::Han,
    Script::Hiragana,
    Script::Javanese,
    Script::Katakana,
    Script::Khmer,
    Script::Lao,
    Script::Myanmar,
    Script::NewTaiLue,
    Script::TaiLe,
    Script::TaiTham,
    Script::TaiViet,
    Script::Tangut,
    Script::Thai,
    Script::Tibetan,
    Script::Yi,
];

/// Whether `c` is a letter, mark or digit of a cursive or Indic script, whose orthography uses ZWJ
/// and ZWNJ.
pub(super) fn uses_joiners(c: char) -> bool {
    static SCRIPTS: LazyLock<HashSet<Script>> = LazyLock::new(|| {
        let cursive =
            CodePointMapData::<JoiningType>::new().iter_ranges_for_value(JoiningType::DualJoining);
        let indic = CodePointMapData::<IndicSyllabicCategory>::new()
            .iter_ranges_for_value(IndicSyllabicCategory::Consonant);
        let letters = cursive.chain(indic).filter_map(|range| char::from_u32(*range.start()));
        letters.map(Script::for_char).filter(|script| *script != Script::Common).collect()
    });
    CharClass::from_char(c).kind.is_word_character()
        && has_script_extension(c, |script| SCRIPTS.contains(&script))
}

/// Whether `predicate` accepts one of the script extensions of `c`. Characters that Latin also
/// uses, such as most accents, identify no script and never match.
fn has_script_extension(c: char, predicate: impl Fn(Script) -> bool) -> bool {
    let scripts = ScriptWithExtensions::new().get_script_extensions_val(c);
    !scripts.contains(&Script::Latin) && scripts.iter().any(predicate)
}
