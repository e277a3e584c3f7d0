//! Properties of a whole text, which the rules use to decide whether one character or word in it is
//! suspicious.

use std::str::Chars;

use icu_properties::props::Script;

use super::class::{CharClass, CharKind};

/// Computes each property lazily: it reads only as far as a query needs, and each character once.
pub(super) struct TextAnalysis<'a> {
    remaining: Chars<'a>,
    right_to_left: bool,
    has_ascii: bool,
    has_non_ascii_latin: bool,
    distinctive_scripts: Vec<Script>,
}

impl<'a> TextAnalysis<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self {
            remaining: text.chars(),
            right_to_left: false,
            has_ascii: false,
            has_non_ascii_latin: false,
            distinctive_scripts: Vec::new(),
        }
    }

    pub(super) fn has_right_to_left_letters(&mut self) -> bool {
        self.read_until(|analysis| analysis.right_to_left)
    }

    pub(super) fn has_ascii_letters(&mut self) -> bool {
        self.read_until(|analysis| analysis.has_ascii)
    }

    pub(super) fn has_non_ascii_latin(&mut self) -> bool {
        self.read_until(|analysis| analysis.has_non_ascii_latin)
    }

    /// Whether the text has a letter of `script` that is not confusable with Latin.
    pub(super) fn has_distinctive_letter(&mut self, script: Script) -> bool {
        self.read_until(|analysis| analysis.distinctive_scripts.contains(&script))
    }

    fn read_until(&mut self, predicate: impl Fn(&Self) -> bool) -> bool {
        while !predicate(self) {
            let Some(c) =
                self.remaining.find(|c| CharClass::from_char(*c).kind == CharKind::Letter)
            else {
                return false;
            };
            let class = CharClass::from_char(c);
            self.right_to_left |= class.right_to_left;
            if class.script == Script::Latin {
                self.has_ascii |= c.is_ascii();
                self.has_non_ascii_latin |= !c.is_ascii();
            } else if !class.is_confusable_with_latin()
                && !self.distinctive_scripts.contains(&class.script)
            {
                self.distinctive_scripts.push(class.script);
            }
        }
        true
    }
}
