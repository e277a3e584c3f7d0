//! Splits a byte stream into JSON values: JSON Lines, indented JSON, or the items of an array.
//!
//! It tracks strings and bracket depth to find where each value ends, and the caller parses each
//! item. A JSON parser cannot do this: it stops at the first error, and the end of an invalid value
//! is needed too, so that an object nested in one is not taken for a proposal. A truncated value
//! ends at the next line that starts with `{` and is indented no further than that value.

use std::collections::VecDeque;

use crate::kernel::json::MAX_BYTES;

/// The bytes of one value. An oversized value is truncated to `MAX_BYTES + 1`, which fails to parse.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Item {
    pub bytes: Vec<u8>,
    /// The 1-based line on which the value starts.
    pub line: usize,
}

#[derive(Default)]
pub(super) struct Splitter {
    items: VecDeque<Item>,
    partial_value: Option<PartialValue>,
    array: ArrayState,
    /// Whether any value has started.
    has_started: bool,
    newline_count: usize,
    /// The number of whitespace bytes at the start of the current line.
    indent: usize,
    /// Whether the current line has a byte that is not whitespace.
    line_has_text: bool,
}

/// The position relative to a top-level array of values.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ArrayState {
    #[default]
    Outside,
    /// Directly after `[`. If `{` follows, it is an array of values; otherwise it is one invalid value.
    Opening,
    /// Inside an array whose first item starts on this line.
    Inside(usize),
}

/// A value whose end has not been reached yet.
struct PartialValue {
    item: Item,
    /// The indentation of its first line.
    indent: usize,
    /// The number of unclosed brackets.
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The last byte outside strings that is not whitespace.
    last_byte: u8,
    /// Whether its first line is only `{`.
    is_indented: bool,
    /// Whether a line ended inside a string, which makes `depth` unreliable.
    has_unterminated_string: bool,
}

impl Splitter {
    /// Removes and returns the oldest complete item.
    pub fn pop_item(&mut self) -> Option<Item> {
        self.items.pop_front()
    }

    /// Appends `bytes` to the input.
    pub fn push_bytes(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            if let Some(value) =
                self.partial_value.as_mut().filter(|value| value.is_in_string && !value.is_escaped)
            {
                let (literal, rest) = bytes
                    .split_at(memchr::memchr3(b'"', b'\\', b'\n', bytes).unwrap_or(bytes.len()));
                if !literal.is_empty() {
                    value.append_bytes(literal);
                    bytes = rest;
                    continue;
                }
            }
            self.push_byte(byte);
            bytes = rest;
        }
    }

    /// Whether the sender may be waiting for a reply to a value that could still continue.
    pub fn needs_idle_timeout(&self) -> bool {
        self.partial_value
            .as_ref()
            .is_some_and(|value| value.is_closed() || !value.is_indented && !self.line_has_text)
    }

    /// Ends the partial value, complete or not.
    pub fn flush(&mut self) {
        let Some(mut value) = self.partial_value.take() else { return };
        if value.item.bytes.len() <= MAX_BYTES {
            value.item.bytes.truncate(value.item.bytes.trim_ascii_end().len());
        }
        // An array on one line ends with that line if its last item is invalid.
        if !value.is_closed()
            && self.array == ArrayState::Inside(value.item.line)
            && !value.is_indented
            && value.item.line <= self.newline_count
        {
            self.array = ArrayState::Outside;
        }
        self.items.push_back(value.item);
    }

    /// Handles the end of the input.
    pub fn finish(&mut self) {
        let is_complete = self.partial_value.as_ref().is_none_or(PartialValue::is_closed);
        self.flush();
        // An array that is truncated between two items must be reported too.
        if is_complete && std::mem::take(&mut self.array) != ArrayState::Outside {
            self.items.push_back(Item { bytes: b"[".to_vec(), line: self.newline_count + 1 });
        }
    }

    fn push_byte(&mut self, byte: u8) {
        if byte == b'\n' {
            return self.end_line();
        }
        // Concatenated files have UTF-8 byte-order marks between values.
        let is_byte_order_mark = self.partial_value.is_none() && matches!(byte, 0xEF | 0xBB | 0xBF);
        if byte.is_ascii_whitespace() || is_byte_order_mark {
            self.indent += usize::from(!self.line_has_text && !is_byte_order_mark);
            return self.partial_value.iter_mut().for_each(|value| value.push_whitespace(byte));
        }
        let starts_line = !std::mem::replace(&mut self.line_has_text, true);
        let is_in_array = matches!(self.array, ArrayState::Inside(_));
        if let Some(value) = &mut self.partial_value {
            let starts_outer_line = starts_line && self.indent <= value.indent;
            let expects_value = value.is_indented
                && !value.has_unterminated_string
                && (matches!(value.last_byte, b':' | b'[')
                    || value.last_byte == b','
                        && value.depth > 1
                        && value.indent == 0
                        && value.has_unindented_fields());
            let is_at_top_level = value.depth == 0 && !value.is_in_string;
            if starts_outer_line
                && (byte == b'{' && !expects_value
                    || byte != b'"' && byte != b'}' && byte != b']' && !value.is_indented)
                || value.is_closed() && matches!(byte, b'{' | b',')
                || is_at_top_level && is_in_array && matches!(byte, b',' | b']')
            {
                self.flush();
            } else {
                value.push_byte(byte);
                if value.has_unterminated_string && starts_outer_line && byte == b'}' {
                    (value.depth, value.has_unterminated_string) = (0, false);
                }
                return;
            }
        }
        self.push_byte_between_values(byte);
    }

    /// Handles a byte that is outside any value.
    fn push_byte_between_values(&mut self, byte: u8) {
        match (self.array, byte) {
            (ArrayState::Outside, b'[') => self.array = ArrayState::Opening,
            (ArrayState::Opening, b']') if !self.has_started => self.array = ArrayState::Outside,
            (ArrayState::Inside(_), b']') => self.array = ArrayState::Outside,
            (ArrayState::Inside(_), b',') => {}
            (ArrayState::Outside, b',') if self.has_started => {}
            (ArrayState::Opening, b'{') => {
                self.array = ArrayState::Inside(self.newline_count + 1);
                self.start_value(b"{");
            }
            (ArrayState::Opening, _) => {
                self.array = ArrayState::Outside;
                self.start_value(&[b'[', byte]);
            }
            _ => self.start_value(&[byte]),
        }
    }

    fn start_value(&mut self, bytes: &[u8]) {
        let item = Item { bytes: Vec::with_capacity(512), line: self.newline_count + 1 };
        let mut value = PartialValue {
            item,
            indent: self.indent,
            depth: 0,
            is_in_string: false,
            is_escaped: false,
            last_byte: 0,
            is_indented: false,
            has_unterminated_string: false,
        };
        bytes.iter().for_each(|byte| value.push_byte(*byte));
        (self.partial_value, self.has_started) = (Some(value), true);
    }

    fn end_line(&mut self) {
        self.newline_count += 1;
        (self.indent, self.line_has_text) = (0, false);
        let Some(value) = &mut self.partial_value else { return };
        value.is_indented |=
            value.item.line == self.newline_count && value.item.bytes.trim_ascii_end() == b"{";
        value.has_unterminated_string |= value.is_in_string;
        (value.is_in_string, value.is_escaped) = (false, false);
        let is_bare_text = !matches!(value.item.bytes.first(), Some(b'{' | b'['));
        if is_bare_text || value.depth == 0 || value.has_unterminated_string && !value.is_indented {
            self.flush();
        } else {
            value.append_bytes(b"\n");
        }
    }
}

impl PartialValue {
    /// Appends `bytes` to the item, up to a length of `MAX_BYTES + 1`.
    fn append_bytes(&mut self, bytes: &[u8]) {
        let capacity = (MAX_BYTES + 1).saturating_sub(self.item.bytes.len());
        self.item.bytes.extend_from_slice(bytes.get(..capacity).unwrap_or(bytes));
    }

    fn push_whitespace(&mut self, byte: u8) {
        self.is_escaped = false;
        // Whitespace after a complete value does not count towards its size.
        if !self.is_closed() {
            self.append_bytes(&[byte]);
        }
    }

    fn push_byte(&mut self, byte: u8) {
        self.append_bytes(&[byte]);
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return;
        }
        self.last_byte = match byte {
            b'"' => {
                self.is_in_string = true;
                byte
            }
            b'{' | b'[' => {
                self.depth += 1;
                byte
            }
            // An unmatched closing bracket must not make `is_closed` true.
            b'}' | b']' if self.depth == 0 => 0,
            b'}' | b']' => {
                self.depth -= 1;
                byte
            }
            _ => byte,
        };
    }

    /// Whether it is an object whose outermost brace has closed, with nothing after it.
    fn is_closed(&self) -> bool {
        self.depth == 0 && self.last_byte == b'}' && self.item.bytes.first() == Some(&b'{')
    }

    /// Whether its first field starts at column 0, so that a nested `{` can start a line too.
    fn has_unindented_fields(&self) -> bool {
        self.item
            .bytes
            .get(1..)
            .unwrap_or_default()
            .iter()
            .find(|byte| !matches!(byte, b'\r' | b'\n'))
            == Some(&b'"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+` for each value that parses, and `-` for each that does not, for any chunk size.
    fn summarize_items(input: &str) -> String {
        let run = |size: usize| {
            let mut splitter = Splitter::default();
            input.as_bytes().chunks(size).for_each(|chunk| splitter.push_bytes(chunk));
            splitter.finish();
            let parses = |item: &Item| {
                crate::kernel::json::parse(&item.bytes).is_ok_and(|value| value.is_object())
            };
            splitter
                .items
                .iter()
                .map(|item| if parses(item) { '+' } else { '-' })
                .collect::<String>()
        };
        assert_eq!(run(1), run(1 << 20), "{input}");
        run(7)
    }

    #[test]
    fn every_layout_gives_the_same_values() {
        for input in [
            "{\"a\":1}\n{\"a\":\"}\\\"\\\\\"}\n",
            "\u{feff}{\"a\":1}\r\n\r\n\u{feff}{\"a\":2}",
            "{\"a\":1}{\"a\":2}",
            "[{\"a\":1},{\"a\":[{}]}]",
            "[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": [\n      {}\n    ]\n  }\n]\n",
            "[{\n  \"a\": 1\n}, {\n  \"a\": 2\n}]",
            "{\r\n  \"a\": {\r\n  }\r\n}\r\n{\r\n  \"a\":\r\n{}\r\n}",
            "{\n\"a\": [\n{\n},\n{\n}\n]\n}\n{\n\"a\": 1\n}",
            "{\"a\": 1,\n \"b\": {\"c\": 2}\n}\n{\"a\": 1,\n\"b\": 2}\n",
            "[{\"a\":1}]\n[{\"a\":2}]\n",
        ] {
            assert_eq!(summarize_items(input), "++", "{input}");
        }
        assert_eq!(summarize_items(" [ ]\n"), "");
    }

    #[test]
    fn an_invalid_line_does_not_affect_other_values() {
        let deep = "[".repeat(5000);
        let long = format!("{{\"a\":\"{}\"}}", "x".repeat(MAX_BYTES));
        for broken in [
            "{\"a\":\"cut",
            "{\"a\":",
            "{\"a\":[1,",
            "{\"a\":{\"b\":1}",
            "{\"a\":1}}",
            "{\"a\":1} x",
            "{",
            "}",
            "not json",
            "it's \"odd {",
            "[1,2]",
            "[]",
            "7",
            "[{\"a\":\"cut",
            &deep,
            &long,
        ] {
            assert_eq!(summarize_items(&format!("{{}}\n{broken}\n{{}}\n")), "+-+", "{broken:.40}");
            assert_eq!(
                summarize_items(&format!("{{}}\n{broken}\nnot json\n{{}}\n")).len(),
                if broken == "{" { 3 } else { 4 },
                "{broken:.40}"
            );
        }
    }

    #[test]
    fn an_invalid_indented_value_does_not_affect_other_values() {
        assert_eq!(
            summarize_items("{\n  \"a\": \"cut,\n  \"b\": {\n  }\n}\n{\n  \"a\": 1\n}\n"),
            "-+"
        );
        assert_eq!(summarize_items("{\n  \"a\": {\n    \"b\": 1,\n{\n  \"a\": 1\n}\n"), "-+");
        assert_eq!(summarize_items("[\n  {\n    \"a\": \"cut\n  },\n  7,\n  {\n  }\n]"), "--+");
    }

    #[test]
    fn an_idle_timeout_does_not_end_a_line_that_is_still_arriving() {
        let mut splitter = Splitter::default();
        for chunk in ["{}", "{\"a\":", "1}\n{\"a\":\n"] {
            splitter.push_bytes(chunk.as_bytes());
            if chunk != "{}" && splitter.needs_idle_timeout() {
                splitter.flush();
            }
        }
        let items: Vec<_> = splitter.items.iter().map(|item| (item.line, &*item.bytes)).collect();
        assert_eq!(items, [(1, &b"{}"[..]), (1, b"{\"a\":1}"), (2, b"{\"a\":")]);
    }

    #[test]
    fn a_list_that_is_truncated_between_items_is_reported() {
        assert_eq!(summarize_items("[{},\n{},"), "++-");
    }

    #[test]
    fn an_object_nested_in_an_invalid_value_is_not_an_item() {
        for input in [
            "{\"drafts\": [\n {\"a\":1}\n {\"a\":2}\n]}\n",
            "{\"a\": NaN, \"b\": [{\"c\":1}\n  , {\"a\":2}\n ]\n}\n",
            "{\n\"a\": NaN,\n\"b\": [\n{\"c\":1},\n{\"a\":2}\n]\n}\n",
        ] {
            assert_eq!(summarize_items(input), "-", "{input}");
        }
    }

    #[test]
    fn an_invalid_item_does_not_affect_the_following_items() {
        let oversized = format!("{{\"a\":\"{}\"}}", "x".repeat(MAX_BYTES));
        let layouts = [("[", ",", "]"), ("[", ",\n ", "]"), ("[\n ", ",\n ", "\n]"), ("", "", "")];
        for invalid in [r#"{"a":NaN}"#, r#"{"a":"C:\dir"}"#, r#"{"a":1,}"#, &oversized] {
            for (start, separator, end) in layouts {
                let input = format!("{start}{invalid}{separator}{{}}{separator}{{}}{end}");
                assert_eq!(summarize_items(&input), "-++", "{input:.40}");
            }
        }
    }
}
