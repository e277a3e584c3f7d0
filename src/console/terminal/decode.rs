//! Splits a terminal's bytes into keys, pastes and reports. Every escape sequence is consumed
//! whole, known or not, so that none of its bytes is dispatched as a key.
//!
//! Crossterm's reader is not used: it drops the reply about bidi mode, spins at the end of input,
//! and turns control strings and sequences that are split after their ESC into keys.

use std::time::Duration;

use super::sequence::{add_alt, interpret_csi, interpret_ss3};
use crate::console::{Key, Mouse};

const ESC: u8 = 0x1B;
const CTRL_C: u8 = 0x03;
const BEL: u8 = 0x07;
const EIGHT_BIT_SS3: u8 = 0x8F;
const EIGHT_BIT_CSI: u8 = 0x9B;
/// The bytes after ESC that start a control string: OSC, DCS, APC, PM and SOS.
const STRING_INTRODUCERS: &[u8] = b"]P_^X";
const PASTE_END: &[u8] = b"\x1B[201~";
/// The maximum paste size in bytes: twice the largest proposal. Any excess is discarded.
const MAX_PASTE_BYTES: usize = 2 << 20;
/// The maximum length of a sequence's parameters. A longer sequence is discarded.
const MAX_PARAMETER_BYTES: usize = 64;

/// A key that follows an ESC byte within this time is a chord with Alt.
const CHORD_TIMEOUT: Duration = Duration::from_millis(25);
/// An ESC byte with nothing after it for this long is the Esc key.
const ESCAPE_TIMEOUT: Duration = Duration::from_millis(50);
/// An incomplete sequence is discarded after this long without input. It may have been a chord such
/// as Alt-[, and must not consume later keys.
const SEQUENCE_TIMEOUT: Duration = Duration::from_millis(750);

#[derive(Debug, PartialEq)]
pub(super) enum Decoded {
    Key(Key),
    Mouse(Mouse),
    Paste(String),
    /// The terminal's DECRPM report of whether it reorders right-to-left text.
    BidiMode(u16),
}

/// The length of the consumed bytes and their item, if any. `None` means that more bytes are needed.
type Step<T = Decoded> = Option<(usize, Option<T>)>;

#[derive(Default)]
enum Mode {
    #[default]
    Ground,
    /// The buffer has only ESC bytes, and `CHORD_TIMEOUT` has passed. They are Esc keys unless the
    /// rest of a sequence arrives.
    PendingEscape,
    /// ESC has timed out and was reported as the Esc key. The rest of a sequence may still arrive.
    AfterEscape,
    Paste(Vec<u8>),
    /// Discards bytes through the terminator of a control string.
    ControlString,
    /// Discards bytes through the final byte of a sequence that exceeds `MAX_PARAMETER_BYTES`.
    OversizedSequence,
}

#[derive(Default)]
pub(super) struct Decoder {
    buffer: Vec<u8>,
    mode: Mode,
}

impl Decoder {
    /// Decodes the bytes of one read.
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Decoded> {
        // A read of only Ctrl-C is a key press, so it aborts a paste that the terminal never
        // terminates.
        if bytes == [CTRL_C] {
            *self = Self::default();
        }
        // A typed letter is a read of one byte, so it does not continue a control string.
        let continues_sequence = matches!(bytes, [b'[' | b'O', ..])
            || matches!(bytes, [first, _, ..] if STRING_INTRODUCERS.contains(first));
        let mut decoded = Vec::new();
        match (&self.mode, continues_sequence) {
            (Mode::PendingEscape, false) => {
                decoded.extend(self.buffer.drain(..).map(|_| Decoded::Key(Key::Esc)));
            }
            (Mode::AfterEscape, true) => self.buffer.push(ESC),
            _ => {}
        }
        if matches!(self.mode, Mode::PendingEscape | Mode::AfterEscape) {
            self.mode = Mode::Ground;
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.extend_from_slice(bytes);
        let mut rest = buffer.as_slice();
        while let Some((length, item)) = self.decode_next(rest) {
            rest = rest.get(length..).unwrap_or_default();
            decoded.extend(item);
        }
        self.buffer = rest.to_vec();
        decoded
    }

    /// The time after the last read at which [`Self::handle_timeout`] is due, if there is one.
    pub fn timeout(&self) -> Option<Duration> {
        match (&self.mode, self.buffer.as_slice()) {
            (Mode::Paste(_), _) | (Mode::Ground, []) => None,
            (Mode::Ground, [ESC] | [ESC, ESC]) => Some(CHORD_TIMEOUT),
            (Mode::PendingEscape, _) => Some(ESCAPE_TIMEOUT),
            _ => Some(SEQUENCE_TIMEOUT),
        }
    }

    /// Advances past the current timeout. Returns an Esc key for each ESC byte that has timed out.
    pub fn handle_timeout(&mut self) -> Vec<Key> {
        match (&self.mode, self.buffer.as_slice()) {
            (Mode::Ground, [ESC] | [ESC, ESC]) => self.mode = Mode::PendingEscape,
            (Mode::PendingEscape, _) => {
                self.mode = Mode::AfterEscape;
                return self.buffer.drain(..).map(|_| Key::Esc).collect();
            }
            _ => *self = Self::default(),
        }
        Vec::new()
    }

    fn decode_next(&mut self, bytes: &[u8]) -> Step {
        match self.mode {
            Mode::Ground | Mode::PendingEscape | Mode::AfterEscape => self.decode_item(bytes),
            Mode::Paste(_) => self.decode_paste(bytes),
            Mode::ControlString => self.skip_control_string(bytes),
            Mode::OversizedSequence => {
                match *bytes.first()? {
                    0x20..=0x3F => return Some((1, None)),
                    _ => self.mode = Mode::Ground,
                }
                Some((usize::from(bytes.first().is_some_and(is_final_byte)), None))
            }
        }
    }

    fn decode_item(&mut self, bytes: &[u8]) -> Step {
        match bytes {
            [] | [ESC] | [ESC, ESC] => None,
            [ESC, b'[', rest @ ..] => add_prefix_length(2, self.decode_csi(rest)),
            [EIGHT_BIT_CSI, rest @ ..] => add_prefix_length(1, self.decode_csi(rest)),
            [ESC, b'O', rest @ ..] => add_prefix_length(2, self.decode_ss3(rest)),
            [EIGHT_BIT_SS3, rest @ ..] => add_prefix_length(1, self.decode_ss3(rest)),
            [ESC, introducer, ..] if STRING_INTRODUCERS.contains(introducer) => {
                self.mode = Mode::ControlString;
                Some((2, None))
            }
            // rxvt and some macOS terminals send Alt with a special key as ESC and its sequence.
            [ESC, ESC, b'[' | b'O', ..] => {
                let (length, item) = self.decode_item(bytes.get(1..)?)?;
                match item {
                    Some(Decoded::Key(key)) => Some((1 + length, add_alt(key).map(Decoded::Key))),
                    other => Some((1 + length, other)),
                }
            }
            [ESC, ESC, ..] => Some((1, Some(Decoded::Key(Key::Esc)))),
            [ESC, rest @ ..] => {
                let (length, key) = decode_plain_key(rest)?;
                Some((1 + length, key.and_then(add_alt).map(Decoded::Key)))
            }
            _ => decode_plain_key(bytes).map(|(length, key)| (length, key.map(Decoded::Key))),
        }
    }

    /// Decodes the `bytes` after a CSI.
    fn decode_csi(&mut self, bytes: &[u8]) -> Step {
        let digit_count = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match bytes {
            // F1 to F5 on the Linux console.
            [b'[', rest @ ..] => Some((1 + usize::from(is_final_byte(rest.first()?)), None)),
            [b'M', rest @ ..] => Some((1 + measure_x10_mouse_report(rest)?, None)),
            [b'2', b'0', b'0', b'~', ..] => {
                self.mode = Mode::Paste(Vec::new());
                Some((4, None))
            }
            // rxvt ends a key with Shift in `$`, which is otherwise an intermediate byte.
            _ if (1..=2).contains(&digit_count) && bytes.get(digit_count) == Some(&b'$') => {
                Some((digit_count + 1, None))
            }
            _ => self.decode_parameters(bytes, interpret_csi),
        }
    }

    /// Decodes the `bytes` after an SS3.
    fn decode_ss3(&mut self, bytes: &[u8]) -> Step {
        match bytes {
            // The keypad's space in application mode, which is otherwise an intermediate byte.
            [b' ', ..] => Some((1, None)),
            _ => self.decode_parameters(bytes, |parameters, final_byte| {
                interpret_ss3(parameters, final_byte).map(Decoded::Key)
            }),
        }
    }

    /// Decodes a sequence's parameters and its final byte with `interpret`.
    fn decode_parameters(
        &mut self,
        bytes: &[u8],
        interpret: fn(&str, u8) -> Option<Decoded>,
    ) -> Step {
        let length = bytes.iter().take_while(|byte| matches!(byte, 0x20..=0x3F)).count();
        if length > MAX_PARAMETER_BYTES {
            self.mode = Mode::OversizedSequence;
            return Some((length, None));
        }
        let (parameters, final_byte) =
            (str::from_utf8(bytes.get(..length)?).ok()?, bytes.get(length)?);
        // Any other byte aborts the sequence and is decoded separately, so that Ctrl-C always works.
        Some(match is_final_byte(final_byte) {
            true => (length + 1, interpret(parameters, *final_byte)),
            false => (length, None),
        })
    }

    fn skip_control_string(&mut self, bytes: &[u8]) -> Step {
        let terminator_length = match bytes {
            [] | [ESC] => return None,
            [ESC, b'\\', ..] => 2,
            [BEL, ..] => 1,
            // These abort the string, and are decoded separately.
            [ESC | CTRL_C, ..] => 0,
            _ => return Some((1, None)),
        };
        self.mode = Mode::Ground;
        Some((terminator_length, None))
    }

    fn decode_paste(&mut self, bytes: &[u8]) -> Step {
        let end = memchr::memmem::find(bytes, PASTE_END);
        // Hold back the last bytes, because `PASTE_END` may be split across two reads.
        let length =
            end.or(bytes.len().checked_sub(PASTE_END.len()).filter(|length| *length > 0))?;
        let Mode::Paste(paste) = &mut self.mode else { return None };
        paste.extend(bytes.iter().take(length.min(MAX_PASTE_BYTES - paste.len())));
        if end.is_none() {
            return Some((length, None));
        }
        let text = String::from_utf8_lossy_owned(std::mem::take(paste));
        self.mode = Mode::Ground;
        Some((length + PASTE_END.len(), Some(Decoded::Paste(text))))
    }
}

fn is_final_byte(byte: &u8) -> bool {
    matches!(byte, 0x40..=0x7E)
}

fn add_prefix_length(prefix_length: usize, step: Step) -> Step {
    step.map(|(length, item)| (prefix_length + length, item))
}

/// Returns the length of the button, column and row of an X10 mouse report. Each is one raw byte,
/// or two bytes of UTF-8 in mode 1005.
fn measure_x10_mouse_report(bytes: &[u8]) -> Option<usize> {
    (0..3).try_fold(0, |length, _| match bytes.get(length..)? {
        [0xC2..=0xDF, 0x80..=0xBF, ..] => Some(length + 2),
        [] | [0xC2..=0xDF] => None,
        _ => Some(length + 1),
    })
}

/// Decodes one control byte or one UTF-8 character.
fn decode_plain_key(bytes: &[u8]) -> Step<Key> {
    let key = match *bytes.first()? {
        // Only CR is Enter. LF is not, because a closing terminal or a pipe can send it.
        b'\r' => Key::Enter,
        b'\t' => Key::Tab,
        0x08 | 0x7F => Key::Backspace,
        byte @ 1..=26 => Key::Ctrl(char::from(b'a' + byte - 1)),
        first => {
            let length = match first.leading_ones() {
                ones @ 2..=4 => ones as usize,
                _ => 1,
            };
            let has_continuation_bytes =
                bytes.iter().skip(1).take(length - 1).all(|byte| byte.leading_ones() == 1);
            let text = if has_continuation_bytes {
                str::from_utf8(bytes.get(..length)?).ok()
            } else {
                None
            };
            let c = text.and_then(|text| text.chars().next()).filter(|c| !c.is_control());
            return Some((text.map_or(1, str::len), c.map(Key::Char)));
        }
    };
    Some((1, Some(key)))
}

#[cfg(test)]
mod tests;
