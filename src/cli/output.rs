//! Writes JSON Lines to stdout, escaping characters that are unsafe in a terminal.

use std::collections::HashMap;
use std::io::{self, BufWriter, Stdout, Write};

use serde::Serialize;

use crate::text;

pub(super) struct JsonLinesWriter {
    stdout: BufWriter<Stdout>,
    buffer: Vec<u8>,
    /// For each character outside printable ASCII that has been written, whether it is safe.
    safe_characters: HashMap<char, bool>,
}

impl JsonLinesWriter {
    pub fn new() -> Self {
        let stdout = BufWriter::with_capacity(1 << 16, io::stdout());
        Self { stdout, buffer: Vec::new(), safe_characters: HashMap::new() }
    }

    /// Writes one line and flushes it.
    pub fn print(value: &impl Serialize) -> io::Result<()> {
        let mut lines = Self::new();
        lines.write(value)?;
        lines.flush()
    }

    pub fn write(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        serde_json::to_writer(&mut buffer, value)?;
        self.write_json(&buffer)?;
        self.buffer = buffer;
        Ok(())
    }

    /// Writes `json` and a newline. JSON requires escapes only below U+0020; this also escapes
    /// every character that [`text::show`] would replace, which does not change the parsed value.
    pub fn write_json(&mut self, json: &[u8]) -> io::Result<()> {
        if json.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            self.stdout.write_all(json)?;
        } else {
            for character in String::from_utf8_lossy(json).chars() {
                let mut bytes = [0; 4];
                let encoded = &*character.encode_utf8(&mut bytes);
                let is_safe = || text::show(encoded) == encoded;
                if (' '..='~').contains(&character)
                    || *self.safe_characters.entry(character).or_insert_with(is_safe)
                {
                    self.stdout.write_all(encoded.as_bytes())?;
                } else {
                    character
                        .encode_utf16(&mut [0; 2])
                        .iter()
                        .try_for_each(|unit| write!(self.stdout, "\\u{unit:04x}"))?;
                }
            }
        }
        self.stdout.write_all(b"\n")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
