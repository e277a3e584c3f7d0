//! Detection of words with confusable characters: mixed scripts, mixed digit systems, and non-Latin
//! words that look like ASCII.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use icu_properties::props::{EnumeratedProperty, JoiningType, Script};

use super::analysis::TextAnalysis;
use super::char_indices_in;
use super::class::{AsciiConfusability, CharClass, CharKind, compute_skeleton};
use super::warning::{ScanResult, WarningKind};

/// A cheap summary of one word, built during the scan, that lets most words skip `check_word`.
pub(super) struct WordSummary {
    pub start: usize,
    script: Option<Script>,
    has_non_ascii: bool,
    has_distinctive_letter: bool,
    is_irregular: bool,
}

impl WordSummary {
    pub(super) fn starting_at(start: usize) -> Self {
        Self {
            start,
            script: None,
            has_non_ascii: false,
            has_distinctive_letter: false,
            is_irregular: false,
        }
    }

    #[inline]
    pub(super) fn add(&mut self, c: char, class: CharClass) {
        self.has_non_ascii |= !c.is_ascii();
        self.is_irregular |=
            class.is_mathematical || (class.kind == CharKind::Digit && !c.is_ascii());
        if let Some(script) = get_word_script(class) {
            // Japanese and Korean normally mix several scripts, which count as one here.
            let script = if is_east_asian(script) { Script::Han } else { script };
            self.is_irregular |= *self.script.get_or_insert(script) != script;
            self.has_distinctive_letter |=
                script == Script::Latin || !class.is_confusable_with_latin();
        }
    }

    pub(super) fn needs_check(&self) -> bool {
        self.has_non_ascii && (self.is_irregular || !self.has_distinctive_letter)
    }
}

/// The script that a character contributes to its word. A zero-width mark contributes none.
fn get_word_script(class: CharClass) -> Option<Script> {
    class.specific_script().filter(|_| class.width > 0 && class.kind.is_word_character())
}

fn is_east_asian(script: Script) -> bool {
    [Script::Han, Script::Hiragana, Script::Katakana, Script::Hangul, Script::Bopomofo]
        .contains(&script)
}

/// Whether the character's script normally adjoins foreign words and numbers without a space.
fn adjoins_without_space(class: CharClass) -> bool {
    class.kind != CharKind::Digit && (class.is_unspaced_script || class.script == Script::Hangul)
}

/// Checks the letters, marks and digits in `range` for confusables. In a script without spaces, it
/// checks the embedded words, such as `iPhone` in `iPhoneを購入`.
pub(super) fn check_word(
    text: &str,
    range: Range<usize>,
    analysis: &mut TextAnalysis,
    scan_result: &mut ScanResult,
) {
    let mut check_word = |range: Range<usize>| {
        if !text.get(range.clone()).is_none_or(str::is_ascii) {
            ConfusableChecker { text, range, analysis, scan_result }.check();
        }
    };
    let mut start = range.start;
    // The start of the current run of such a script, and whether the run has a character that is
    // not confusable with Latin.
    let mut unspaced_run: Option<(usize, bool)> = None;
    for (offset, c) in char_indices_in(text, range.clone()) {
        let class = CharClass::from_char(c);
        if adjoins_without_space(class) {
            unspaced_run.get_or_insert((offset, false)).1 |=
                class.width > 0 && !class.is_confusable_with_latin();
        } else if class.kind.is_word_character()
            && let Some((from, true)) = unspaced_run.take()
        {
            check_word(start..from);
            start = offset;
        }
    }
    match unspaced_run {
        Some((from, true)) => check_word(start..from),
        _ => check_word(start..range.end),
    }
}

struct ConfusableChecker<'a, 'b> {
    text: &'a str,
    range: Range<usize>,
    analysis: &'a mut TextAnalysis<'b>,
    scan_result: &'a mut ScanResult,
}

impl<'a> ConfusableChecker<'a, '_> {
    fn chars(&self) -> impl Iterator<Item = (usize, char, CharClass)> + Clone + use<'a> {
        char_indices_in(self.text, self.range.clone())
            .map(|(offset, c)| (offset, c, CharClass::from_char(c)))
    }

    /// The characters of the word that contribute a script.
    fn letters(&self) -> impl Iterator<Item = (usize, char, CharClass)> + Clone + use<'a> {
        self.chars().filter(|(_, _, class)| get_word_script(*class).is_some())
    }

    /// Applies the rules in order, and reports at most one warning for the word.
    fn check(&mut self) {
        if let Some(primary) = self.find_primary_digit_system() {
            let is_offending = |c, class: CharClass| {
                class.kind == CharKind::Digit && find_zero_digit(c) != primary
            };
            return self.report_warning(WarningKind::MixedDigits, Script::Common, is_offending);
        }
        if self.chars().any(|(_, _, class)| class.is_mathematical)
            && self.chars().any(|(_, c, _)| c.is_ascii_alphabetic())
        {
            let is_offending = |_, class: CharClass| class.is_mathematical;
            return self.report_warning(
                WarningKind::MathematicalLetter,
                Script::Latin,
                is_offending,
            );
        }
        if self.has_joined_letters() {
            return;
        }
        let Some((_, _, CharClass { script, .. })) = self.letters().next() else { return };
        if self.letters().any(|(_, _, class)| class.script != script) {
            self.check_mixed_scripts();
        } else if script != Script::Latin {
            self.check_single_script(script);
        }
    }

    /// Whether the word has joined Arabic letters. `ه` and `ا` resemble `o` and `l` only in
    /// isolated form. Joined, they are the Persian plural suffix, which is also appended to Latin
    /// words.
    fn has_joined_letters(&self) -> bool {
        let letters = self.chars().filter(|(_, _, class)| class.kind != CharKind::Mark);
        letters.clone().zip(letters.skip(1)).any(|((_, c, class), (_, _, next))| {
            class.script == Script::Arabic
                && (next.script, next.kind) == (Script::Arabic, CharKind::Letter)
                && JoiningType::for_char(c) == JoiningType::DualJoining
        })
    }

    /// Adds one warning at the first character that `is_offending` accepts, and highlights all of
    /// them.
    fn report_warning(
        &mut self,
        kind: WarningKind,
        apparent_script: Script,
        is_offending: impl Fn(char, CharClass) -> bool,
    ) {
        let offenders = self.chars().filter(|&(_, c, class)| is_offending(c, class));
        for (index, (offset, _, _)) in offenders.enumerate() {
            if index == 0 {
                self.scan_result.add_word_warning(offset, kind, apparent_script);
            }
            self.scan_result.highlight(offset);
        }
    }

    /// If the word mixes digit systems, returns the zero of the primary one.
    fn find_primary_digit_system(&self) -> Option<u32> {
        let digits = self.chars().filter(|(_, _, class)| class.kind == CharKind::Digit);
        let systems = digits.map(|(_, c, _)| find_zero_digit(c));
        // ASCII has the lowest code points, so it is the primary system wherever it occurs.
        systems.clone().min().filter(|primary| systems.clone().any(|system| system != *primary))
    }

    fn check_single_script(&mut self, script: Script) {
        if !self
            .letters()
            .all(|(_, _, class)| class.confusability == AsciiConfusability::Alphanumeric)
        {
            return;
        }
        if !self.is_greek_symbol()
            && !self.analysis.has_distinctive_letter(script)
            && self.analysis.has_ascii_letters()
        {
            self.report_warning(WarningKind::LookAlike, script, |_, class| class.script == script);
        } else {
            self.underline_other_scripts(Script::Latin);
        }
    }

    /// Whether the word uses one Greek letter as a scientific symbol, as in `α`, `5σ` or `TNFα`,
    /// but not `1Ο0`.
    fn is_greek_symbol(&self) -> bool {
        let mut others = self.letters().filter(|(_, c, _)| !c.is_ascii_uppercase());
        let (Some((_, letter, class)), None) = (others.next(), others.next()) else { return false };
        let uppercase_count = self.chars().filter(|(_, c, _)| c.is_ascii_uppercase()).count();
        let is_distinctive = letter.is_lowercase() && letter != 'ο' && uppercase_count != 1;
        class.script == Script::Greek && (self.chars().count() == 1 || is_distinctive)
    }

    fn check_mixed_scripts(&mut self) {
        let mut counts: Vec<(Script, usize)> = Vec::new();
        for (_, _, class) in self.letters() {
            match counts.iter_mut().find(|(script, _)| *script == class.script) {
                Some((_, count)) => *count += 1,
                None => counts.push((class.script, 1)),
            }
        }
        counts.sort_by_key(|&(script, count)| (std::cmp::Reverse(count), script != Script::Latin));
        let total = counts.iter().map(|(_, count)| count).sum();
        let Some(&(primary, _)) = counts.first() else { return };
        let apparent_script = counts.iter().find(|&&(apparent_script, count)| {
            self.is_confusable_in(apparent_script, count, total)
        });
        match apparent_script {
            Some(&(apparent_script, _))
                if !self.is_greek_symbol() && !self.is_known_orthography(&counts, total) =>
            {
                let is_offending =
                    |_, class| get_word_script(class).is_some_and(|own| own != apparent_script);
                self.report_warning(WarningKind::MixedScript, apparent_script, is_offending);
            }
            _ => self.underline_other_scripts(primary),
        }
    }

    /// Whether the word would look the same if written entirely in `apparent_script`, which has
    /// `count` of its `total` letters. For Latin, only characters confusable with ASCII count: a
    /// Greek `ε` or Cyrillic `ә` in a Latin word is a common way to type `ɛ` or `ə`, and imitates
    /// no other word.
    fn is_confusable_in(&self, apparent_script: Script, count: usize, total: usize) -> bool {
        let mut foreign = self.letters().filter(|(_, _, class)| class.script != apparent_script);
        if apparent_script == Script::Latin {
            return foreign.all(|(_, _, class)| class.is_confusable_with_latin());
        }
        // One Greek or Hebrew letter beside one Latin letter is a unit or a prefix, as in `ΔT`.
        (apparent_script == Script::Cyrillic || 2 * count > total)
            && foreign.all(|(_, c, class)| {
                class.kind != CharKind::Digit && has_confusable_in(apparent_script, c)
            })
    }

    /// Whether the mixture of scripts is a known way of typing a real language.
    fn is_known_orthography(&mut self, counts: &[(Script, usize)], total: usize) -> bool {
        let count = |script| counts.iter().find(|c| c.0 == script).map_or(0, |c| c.1);
        let letters_in =
            |script| self.letters().filter(move |(_, _, class)| class.script == script);
        let (latin, cyrillic) = (count(Script::Latin), count(Script::Cyrillic));
        if latin + cyrillic == total {
            // Letters that a Russian keyboard lacks are typed in Latin: `I` for the palochka, `i`,
            // `j`, `æ`.
            let is_cyrillic = cyrillic >= latin
                || letters_in(Script::Cyrillic)
                    .any(|l| l.2.confusability == AsciiConfusability::None);
            is_cyrillic
                && letters_in(Script::Latin).all(|(_, c, _)| !is_confusable_with_russian(c))
                && self.analysis.has_distinctive_letter(Script::Cyrillic)
        } else {
            // Berber and Caucasian Latin alphabets have a gamma, which is often typed in Greek.
            latin + letters_in(Script::Greek).filter(|(_, c, _)| *c == 'γ').count() == total
                && self.analysis.has_non_ascii_latin()
        }
    }

    fn underline_other_scripts(&mut self, script: Script) {
        for (offset, c, class) in self.letters() {
            if class.script != script && (c.is_ascii() || class.is_confusable_with_latin()) {
                self.scan_result.underline(offset);
            }
        }
    }
}

/// The code point of the zero in the digit system of `digit`. Unicode encodes each system as ten
/// consecutive code points, and some systems are adjacent.
fn find_zero_digit(digit: char) -> u32 {
    let earlier = ('\0'..digit)
        .rev()
        .take_while(|c| CharClass::from_char(*c).kind == CharKind::Digit)
        .count();
    u32::from(digit) - (earlier % 10) as u32
}

fn is_confusable_with_russian(c: char) -> bool {
    static SKELETONS: LazyLock<HashSet<String>> =
        LazyLock::new(|| ('А'..='я').map(compute_skeleton).collect());
    c.is_ascii() && SKELETONS.contains(&compute_skeleton(c))
}

/// Whether a commonly used letter of `script` is confusable with `c`, ignoring accents.
fn has_confusable_in(script: Script, c: char) -> bool {
    fn compute_base_skeleton(c: char) -> String {
        let mut compute_base_skeleton = compute_skeleton(c);
        compute_base_skeleton.retain(|c| CharClass::from_char(c).width > 0);
        compute_base_skeleton
    }
    static SKELETONS: LazyLock<HashSet<(Script, String)>> = LazyLock::new(|| {
        // The alphabets that are in common use all come before the symbols.
        ('\u{80}'..'\u{2000}')
            .filter(|c| unicode_security::is_potential_mixed_script_confusable_char(*c))
            .filter(|c| c.is_alphabetic())
            .map(|c| (CharClass::from_char(c).script, compute_base_skeleton(c)))
            .collect()
    });
    SKELETONS.contains(&(script, compute_base_skeleton(c)))
}
