//! Splits a byte stream into lines of bounded length.

use std::io;

use tokio_util::bytes::BytesMut;
use tokio_util::codec::Decoder;

/// How many bytes are kept from each end of an oversized line, which is where a JSON-RPC id is.
pub(super) const EDGE_BYTES: usize = 256;

pub(super) struct Line {
    /// Invalid UTF-8 is replaced with U+FFFD.
    pub text: String,
    /// The line exceeded the limit, and `text` may lack its middle.
    pub is_oversized: bool,
}

/// Unlike `LinesCodec`, it continues after an oversized or invalid line, so that one bad reply does
/// not lose the replies to other calls.
pub(super) struct LineDecoder {
    max_bytes: usize,
    scanned_bytes: usize,
    is_oversized: bool,
}

impl LineDecoder {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, scanned_bytes: 0, is_oversized: false }
    }

    fn take_line(&mut self, buffer: &mut BytesMut, length: usize) -> Line {
        let bytes = buffer.split_to(length);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned();
        let is_oversized = self.is_oversized || text.len() > self.max_bytes;
        *self = Self::new(self.max_bytes);
        Line { text, is_oversized }
    }
}

impl Decoder for LineDecoder {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        let unscanned = buffer.get(self.scanned_bytes..).unwrap_or_default();
        if let Some(offset) = memchr::memchr(b'\n', unscanned) {
            return Ok(Some(self.take_line(buffer, self.scanned_bytes + offset + 1)));
        }
        if buffer.len() > self.max_bytes.max(2 * EDGE_BYTES) {
            let tail_start = buffer.len() - EDGE_BYTES;
            buffer.copy_within(tail_start.., EDGE_BYTES);
            buffer.truncate(2 * EDGE_BYTES);
            self.is_oversized = true;
        }
        self.scanned_bytes = buffer.len();
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        let line = self.decode(buffer)?;
        Ok(line.or_else(|| (!buffer.is_empty()).then(|| self.take_line(buffer, buffer.len()))))
    }
}
