//! Interprets complete CSI and SS3 sequences. An unknown sequence has no effect.

use super::decode::Decoded;
use crate::console::{Key, Mouse};

// The bits of a modifier parameter, after subtracting 1.
const SHIFT: u32 = 1;
const ALT: u32 = 2;
const CTRL: u32 = 4;
const META: u32 = 8;
/// Caps Lock and Num Lock, which the kitty keyboard protocol also reports.
const LOCKS: u32 = 64 | 128;

/// The kitty keyboard protocol encodes function keys in this private-use range.
const FUNCTION_KEY_CODES: std::ops::RangeInclusive<char> = '\u{E000}'..='\u{F8FF}';

/// Interprets the sequence `CSI parameters final_byte`.
pub(super) fn interpret_csi(parameters: &str, final_byte: u8) -> Option<Decoded> {
    if let Some(parameters) = parameters.strip_prefix('<') {
        return interpret_sgr_mouse(parameters, final_byte).map(Decoded::Mouse);
    }
    if final_byte == b'y' {
        return parameters
            .strip_prefix("8;")?
            .strip_suffix('$')?
            .parse()
            .ok()
            .map(Decoded::BidiMode);
    }
    interpret_key(parameters, final_byte).map(Decoded::Key)
}

/// Interprets the sequence `SS3 parameters final_byte`.
pub(super) fn interpret_ss3(parameters: &str, final_byte: u8) -> Option<Key> {
    match final_byte {
        // rxvt sends Ctrl with an arrow in lower case.
        b'a'..=b'd' => interpret_key("1;5", final_byte.to_ascii_uppercase()),
        // A single parameter is the modifier.
        b'A'..=b'D' | b'F' | b'H' => {
            interpret_key(&format!("1;{}", parameters.rsplit(';').next()?), final_byte)
        }
        _ => None,
    }
}

/// Returns the key that `key` becomes with Alt held, or `None` if that chord has no meaning.
pub(super) fn add_alt(key: Key) -> Option<Key> {
    match key {
        Key::Char(c) => Some(Key::Alt(c)),
        // The Linux console sends Shift-Tab as ESC TAB.
        Key::Tab => Some(Key::BackTab),
        Key::Ctrl('c') => Some(key),
        Key::Ctrl(_) | Key::Enter | Key::Esc => None,
        _ => Some(to_word_key(key)),
    }
}

fn to_word_key(key: Key) -> Key {
    match key {
        Key::Left => Key::WordLeft,
        Key::Right => Key::WordRight,
        Key::Backspace => Key::WordBackspace,
        Key::Delete => Key::WordDelete,
        other => other,
    }
}

fn interpret_sgr_mouse(parameters: &str, final_byte: u8) -> Option<Mouse> {
    let numbers: Vec<u16> = parameters.split(';').map_while(|number| number.parse().ok()).collect();
    match (numbers.as_slice(), final_byte) {
        (&[0, x, y], b'M') => Some(Mouse::Click(x.saturating_sub(1), y.saturating_sub(1))),
        ([64, _, _], b'M') => Some(Mouse::WheelUp),
        ([65, _, _], b'M') => Some(Mouse::WheelDown),
        _ => None,
    }
}

fn interpret_key(parameters: &str, final_byte: u8) -> Option<Key> {
    // Returns `None` for a private parameter such as `?1`, which no key has.
    let parse_parameter = |index: usize, subindex: usize| -> Option<u32> {
        let parameter = parameters.split(';').nth(index).unwrap_or_default();
        match parameter.split(':').nth(subindex) {
            None | Some("") => Some(1),
            Some(digits) => digits.parse().ok(),
        }
    };
    const RELEASE_EVENT: u32 = 3;
    if parse_parameter(1, 1)? == RELEASE_EVENT {
        return None;
    }
    let modifiers = parse_parameter(1, 0)?.saturating_sub(1) & !LOCKS;
    let key = match (parse_parameter(0, 0)?, final_byte) {
        (code, b'u') => return interpret_code_point(code, modifiers),
        // xterm's `modifyOtherKeys`.
        (27, b'~') => return interpret_code_point(parse_parameter(2, 0)?, modifiers),
        (_, b'A') => Key::Up,
        (_, b'B') => Key::Down,
        (_, b'C') => Key::Right,
        (_, b'D') => Key::Left,
        (_, b'H') | (1 | 7, b'~') => Key::Home,
        (_, b'F') | (4 | 8, b'~') => Key::End,
        (_, b'Z') => Key::BackTab,
        (3, b'~') => Key::Delete,
        // rxvt's Ctrl-Delete.
        (3, b'^') => Key::WordDelete,
        (5, b'~') => Key::PageUp,
        (6, b'~') => Key::PageDown,
        _ => return None,
    };
    Some(if modifiers & (ALT | CTRL | META) == 0 { key } else { to_word_key(key) })
}

/// Interprets a key that is reported as the code point `code` with `modifiers`.
fn interpret_code_point(code: u32, modifiers: u32) -> Option<Key> {
    let key = match (char::from_u32(code)?, modifiers & !ALT) {
        ('\r', 0) => Key::Enter,
        ('\x1B', 0) => Key::Esc,
        ('\t', 0) => Key::Tab,
        ('\t', SHIFT) => Key::BackTab,
        ('\x08' | '\x7F', 0 | SHIFT) => Key::Backspace,
        ('\x08' | '\x7F', CTRL) => Key::WordBackspace,
        (c, CTRL) if c.is_ascii_alphabetic() => Key::Ctrl(c.to_ascii_lowercase()),
        (c, _) if c.is_control() || FUNCTION_KEY_CODES.contains(&c) => return None,
        (c, 0) => Key::Char(c),
        (c, SHIFT) => Key::Char(c.to_ascii_uppercase()),
        _ => return None,
    };
    if modifiers & ALT == 0 { Some(key) } else { add_alt(key) }
}
