//! A Bloom filter of the short substrings of words. Its bytes are stored, so the hash is fixed.

use super::normalize::split_words;

/// Substrings of up to this many characters are inserted. Shorter ones would not distinguish numbers.
const MAX_GRAM_LENGTH: usize = 5;
const MAX_BYTES: usize = 64 << 10;
const MIN_BYTES: usize = 64;
/// A filter is halved while at most one bit in this many is set.
const SPARSE_RATIO: usize = 5;

/// The field that a substring occurs in. The discriminant salts its hash.
#[derive(Clone, Copy)]
pub(super) enum Namespace {
    Text = 0,
    Operation = 1,
    Principal = 2,
    Status = 3,
}

#[derive(Default)]
pub(super) struct BloomBuilder {
    /// Empty until the first insertion.
    bytes: Vec<u8>,
}

impl BloomBuilder {
    pub fn insert_text(&mut self, namespace: Namespace, text: &str) {
        self.bytes.resize(MAX_BYTES, 0);
        hash_grams(namespace, text, |hash| {
            for (index, mask) in locate_bits(hash, MAX_BYTES) {
                if let Some(byte) = self.bytes.get_mut(index) {
                    *byte |= mask;
                }
            }
        });
    }

    /// Returns the filter, at the smallest size that keeps false positives rare.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = self.bytes;
        let count_ones =
            |bytes: &[u8]| bytes.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
        while bytes.len() > MIN_BYTES && count_ones(&bytes) * SPARSE_RATIO <= bytes.len() * 8 {
            let upper_half = bytes.split_off(bytes.len() / 2);
            bytes.iter_mut().zip(upper_half).for_each(|(lower, upper)| *lower |= upper);
        }
        bytes
    }
}

/// The hashes that a filter has if a text is a substring of one that was inserted.
pub(super) struct BloomQuery(Vec<u64>);

impl BloomQuery {
    pub fn new(namespace: Namespace, text: &str) -> Self {
        let mut hashes = Vec::new();
        hash_grams(namespace, text, |hash| hashes.push(hash));
        Self(hashes)
    }

    pub fn may_match(&self, bloom: &[u8]) -> bool {
        let mut bits = self.0.iter().flat_map(|hash| locate_bits(*hash, bloom.len()));
        bits.all(|(index, mask)| bloom.get(index).is_some_and(|byte| byte & mask != 0))
    }
}

fn hash_grams(namespace: Namespace, text: &str, mut emit: impl FnMut(u64)) {
    for word in split_words(text) {
        let mut suffix = word.chars();
        while !suffix.as_str().is_empty() {
            let mut hash = (namespace as u64) << 32;
            for character in suffix.clone().take(MAX_GRAM_LENGTH) {
                // The multiplier is 2^64 divided by the golden ratio.
                hash = (hash ^ u64::from(character)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
                hash ^= hash >> 29;
                emit(hash);
            }
            suffix.next();
        }
    }
}

/// Returns the byte index and the mask of both bits of `hash`. `byte_count` is a power of two.
fn locate_bits(hash: u64, byte_count: usize) -> [(usize, u8); 2] {
    let locate = |bits: u64| ((bits >> 3) as usize & byte_count.wrapping_sub(1), 1 << (bits & 7));
    [locate(hash), locate(hash >> 40)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_is_fixed() {
        assert_eq!(
            BloomQuery::new(Namespace::Status, "é1").0,
            [9105502260726800259, 14043907268852845484, 14302799950091634183]
        );
    }

    #[test]
    fn every_substring_matches_and_few_absent_numbers_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate_word = || format!("gb{}", random.u32(100_000..1_000_000));
        let words: Vec<String> = std::iter::repeat_with(&mut generate_word).take(1024).collect();
        let mut builder = BloomBuilder::default();
        words.iter().for_each(|word| builder.insert_text(Namespace::Text, word));
        let bloom = builder.into_bytes();
        let may_match = |text: &str| BloomQuery::new(Namespace::Text, text).may_match(&bloom);
        for word in &words {
            assert!((0..8).all(|start| may_match(word.get(start..).unwrap())));
        }
        let false_positive_count = (0..10_000).filter(|_| may_match(&generate_word())).count();
        assert!(false_positive_count < 50, "{false_positive_count}");
        assert!(bloom.len() <= 16 << 10, "{}", bloom.len());
    }
}
