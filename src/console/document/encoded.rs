//! Recognizes a string that is base64, so that it can be displayed as one summary row.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};

/// Shorter base64, such as a key or a signature, is shown as it is.
const MIN_ENCODED_LENGTH: usize = 512;
/// The minimum line length of wrapped base64. A list of words is not taken for it.
const MIN_LINE_LENGTH: usize = 60;
/// The maximum length of the `data:…;base64,` prefix of a URL.
const MAX_PREFIX_LENGTH: usize = 200;
/// Data of an unknown type counts as text if it has this many printable bytes in a row, some of
/// them repeated as in any language.
const MIN_TEXT_RUN_LENGTH: usize = 24;

#[derive(Debug)]
pub(in crate::console) struct EncodedSummary {
    /// The media type, detected from the data itself.
    pub media_type: &'static str,
    pub byte_count: usize,
    /// The SHA-256 of the decoded data, in hex.
    pub digest: String,
}

pub(super) struct Encoded {
    /// The length of a `data:` URL's prefix, which is shown as it is.
    pub prefix_length: usize,
    pub summary: EncodedSummary,
    /// The decoded data if it is text, which must then be read.
    pub text: Option<String>,
}

/// Decodes `value` if it is base64 of binary data or of UTF-8 text. Returns `None` for anything
/// else, including text in another encoding or mixed with binary data.
pub(super) fn decode_base64(value: &str) -> Option<Encoded> {
    let prefix_length = match value.starts_with("data:") {
        true => {
            value.find(";base64,").filter(|index| *index < MAX_PREFIX_LENGTH)? + ";base64,".len()
        }
        false => 0,
    };
    let payload =
        value.get(prefix_length..).filter(|payload| payload.len() >= MIN_ENCODED_LENGTH)?;
    let mut lines = payload.lines();
    let last_line = lines.next_back()?;
    let line_length = lines.clone().next().map_or(last_line.len(), str::len);
    if line_length < MIN_LINE_LENGTH
        || last_line.len() > line_length
        || lines.any(|line| line.len() != line_length)
    {
        return None;
    }
    let joined: String = payload.lines().collect();
    // A long word, a number or hex can be valid base64 too, but lacks one of these classes.
    let classes = [u8::is_ascii_uppercase, u8::is_ascii_lowercase];
    if !classes.iter().all(|is_in_class| joined.as_bytes().iter().any(is_in_class)) {
        return None;
    }
    let engines = [STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD];
    let bytes = engines.iter().find_map(|engine| engine.decode(&joined).ok())?;
    let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
    let known_type =
        infer::get(&bytes).filter(|kind| kind.matcher_type() != infer::MatcherType::Text);
    let media_type = match (text, known_type) {
        (Some(_), _) => "text",
        _ if is_mostly_text(&bytes) => return None,
        (None, Some(kind)) => kind.mime_type(),
        _ if has_text_run(&bytes) || is_readable(&joined) => return None,
        _ => "binary data",
    };
    let summary = EncodedSummary {
        media_type,
        byte_count: bytes.len(),
        digest: hex::encode(Sha256::digest(&bytes)),
    };
    Some(Encoded { prefix_length, summary, text: text.map(String::from) })
}

/// Lists `bytes` without NUL, so that UTF-16 is text too.
fn skip_null_bytes(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().copied().filter(|byte| *byte != 0)
}

fn is_printable(byte: u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

/// Whether more than nine in ten of `bytes` are printable.
fn is_mostly_text(bytes: &[u8]) -> bool {
    skip_null_bytes(bytes).map(|byte| if is_printable(byte) { 1 } else { -9 }).sum::<i64>() > 0
}

fn has_text_run(bytes: &[u8]) -> bool {
    let (mut run_length, mut seen_bytes) = (0, 0_u128);
    skip_null_bytes(bytes).any(|byte| {
        (run_length, seen_bytes) =
            if is_printable(byte) { (run_length + 1, seen_bytes | 1 << byte) } else { (0, 0) };
        run_length >= MIN_TEXT_RUN_LENGTH && run_length > seen_bytes.count_ones() as usize + 2
    })
}

/// Whether a part of `encoded` itself may be words or a path, which happen to be valid base64.
fn is_readable(encoded: &str) -> bool {
    const WINDOW_LENGTH: usize = 96;
    encoded.as_bytes().chunks(WINDOW_LENGTH).any(|window| {
        let count =
            window.iter().filter(|byte| byte.is_ascii_lowercase() || b"/_-".contains(byte)).count();
        4 * count > 3 * WINDOW_LENGTH
    })
}
