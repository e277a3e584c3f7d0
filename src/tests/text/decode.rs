//! An independent decoder for previews. Like a reviewer, it uses only the displayed characters, and
//! no roles or byte ranges.

use crate::text::{Layout, Row, View};

const NAMES: &str = "NUL 0, BEL 7, BS 8, TAB 9, LF A, CR D, ESC 1B, DEL 7F, NEL 85, CSI 9B, \
    NBSP A0, SHY AD, CGJ 34F, ALM 61C, FVS1 180B, FVS2 180C, FVS3 180D, MVS 180E, FVS4 180F, \
    ENSP 2002, EMSP 2003, THSP 2009, ZWSP 200B, ZWNJ 200C, ZWJ 200D, LRM 200E, RLM 200F, \
    LSEP 2028, PSEP 2029, LRE 202A, RLE 202B, PDF 202C, LRO 202D, RLO 202E, NNBSP 202F, WJ 2060, \
    LRI 2066, RLI 2067, FSI 2068, PDI 2069, KEYCAP 20E3, IDSP 3000, BOM FEFF, TAG-END E007F";

pub fn collect_rows(layout: &Layout) -> Vec<Row> {
    (0..layout.len()).map(|index| layout.row(index)).collect()
}

/// Decodes `rows`, which are in stored order, back to the original content.
pub fn decode_rows(rows: &[Row], view: View) -> String {
    let (wrap, end) = if view == View::Exact { ('\\', "<END>") } else { ('↴', "∎") };
    let unwrapped = |row: &Row| {
        let text = row.text();
        text.strip_suffix(wrap).unwrap_or(&text).to_owned()
    };
    let joined: String = rows.iter().map(unwrapped).collect();
    decode_line(joined.strip_suffix(end).expect("the last row ends the text"), view)
}

/// Decodes `shown`, a string of text, tokens and markers, back to the original content.
pub fn decode_line(shown: &str, view: View) -> String {
    let (open, close, space) =
        if view == View::Exact { ('<', '>', '~') } else { ('⟦', '⟧', '␣') };
    let mut chars = shown.chars();
    let mut content = String::new();
    while let Some(c) = chars.next() {
        content.push(match c {
            _ if c == open => {
                decode_token(&chars.by_ref().take_while(|c| *c != close).collect::<String>())
            }
            _ if c == space => ' ',
            '↵' => '\n',
            _ => c,
        });
    }
    content
}

fn decode_token(label: &str) -> char {
    let hex = |digits| u32::from_str_radix(digits, 16).unwrap();
    let number = |prefix| label.strip_prefix(prefix).map(|n: &str| n.parse::<u32>().unwrap());
    let letter = |prefix| label.strip_prefix(prefix).map(|c: &str| u32::from(c.as_bytes()[0]));
    let named = || NAMES.split(", ").filter_map(|n| n.rsplit_once(' ')).find(|n| n.0 == label);
    let code = (label.rsplit_once("U+").map(|(_, digits)| hex(digits)))
        .or_else(|| named().map(|(_, digits)| hex(digits)))
        .or_else(|| number("VS").map(|n| if n <= 16 { 0xFE00 + n - 1 } else { 0xE0100 + n - 17 }))
        .or_else(|| number("TONE").map(|n| 0x1F3FA + n))
        .or_else(|| letter("FLAG-").map(|c| 0x1F1E6 + c - u32::from('A')))
        .or_else(|| letter("TAG-").map(|c| 0xE0000 + c));
    code.and_then(char::from_u32).unwrap_or_else(|| panic!("unknown token {label:?}"))
}
