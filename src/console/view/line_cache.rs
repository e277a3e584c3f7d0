//! Memoizes the escaping of untrusted strings. Consecutive frames show mostly the same strings, and
//! scanning them again would be the largest part of a key's latency.

use std::cell::RefCell;
use std::collections::HashMap;

use super::line::Line;
use super::theme::Tone;

/// A longer string is not cached, because hashing it can cost more than escaping its visible part.
const MAX_TEXT_BYTES: usize = 2048;
/// The cache is cleared when its size exceeds this. It holds several frames of 500x200 cells.
const MAX_CACHE_BYTES: usize = 8 << 20;
/// The maximum number of combinations of width and tone for one string.
const MAX_VARIANTS: usize = 8;

/// The `max_width` and `tone` with which a string was rendered.
type VariantKey = (usize, Tone);

#[derive(Default)]
struct LineCache {
    variants_by_text: HashMap<Box<str>, Vec<(VariantKey, Line)>>,
    /// An upper bound on the bytes of the cached strings and glyphs.
    size_bytes: usize,
}

thread_local! {
    static CACHE: RefCell<LineCache> = RefCell::default();
}

/// Returns the result of `render`, which must depend only on `text`, `max_width` and `tone`.
pub(super) fn get_or_render(
    text: &str,
    max_width: usize,
    tone: Tone,
    render: impl FnOnce() -> Line,
) -> Line {
    if text.is_empty() || text.len() > MAX_TEXT_BYTES {
        return render();
    }
    let key = (max_width, tone);
    CACHE.with_borrow(|cache| cache.get(text, key).cloned()).unwrap_or_else(|| {
        let line = render();
        CACHE.with_borrow_mut(|cache| cache.insert(text, key, line.clone()));
        line
    })
}

impl LineCache {
    fn get(&self, text: &str, key: VariantKey) -> Option<&Line> {
        let variants = self.variants_by_text.get(text)?;
        variants.iter().find(|(other, _)| *other == key).map(|(_, line)| line)
    }

    fn insert(&mut self, text: &str, key: VariantKey, line: Line) {
        if self.size_bytes > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        self.size_bytes += text.len() + size_of_val(line.glyphs.as_slice());
        let variants = self.variants_by_text.entry(text.into()).or_default();
        variants.truncate(MAX_VARIANTS - 1);
        variants.insert(0, (key, line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_is_rendered_once_for_each_width_and_tone() {
        let mut render_count = 0;
        for (width, tone) in [(5, Tone::Plain), (6, Tone::Plain), (5, Tone::Dim)].repeat(3) {
            let line = get_or_render("text", width, tone, || {
                render_count += 1;
                Line::blank(width)
            });
            assert_eq!(line.width(), width);
        }
        assert_eq!(render_count, 3);
    }

    #[test]
    fn the_size_of_the_cache_is_bounded() {
        for number in 0..2000 {
            get_or_render(&number.to_string(), 500, Tone::Plain, || Line::blank(500));
        }
        assert!(CACHE.with_borrow(|cache| cache.variants_by_text.len()) < 1000);
    }
}
