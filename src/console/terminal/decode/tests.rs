use super::*;

fn decode(reads: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Decoded> {
    let mut decoder = Decoder::default();
    reads.into_iter().flat_map(|read| decoder.feed(read.as_ref())).collect()
}

/// Asserts that `sequence` decodes to the `expected` key in reads of every size, and that it does
/// not consume the key after it.
#[track_caller]
fn assert_decodes_to(sequence: &[u8], expected: Option<Key>) {
    let bytes = [sequence, b"z"].concat();
    let expected: Vec<_> = expected.into_iter().chain([Key::Char('z')]).map(Decoded::Key).collect();
    for size in 1..=bytes.len() {
        assert_eq!(
            decode(bytes.chunks(size)),
            expected,
            "{} in reads of {size}",
            bytes.escape_ascii()
        );
    }
}

#[test]
fn decoding_is_independent_of_read_boundaries() {
    let bytes =
        "é\x1B[B\x1BOA\x1B[6~\x1B[200~1\r\x1B[2\x1B[201~\x1B[8;1$y\x1B[<65;3;4M\r\n".as_bytes();
    let expected = "[Key(Char('é')), Key(Down), Key(Up), Key(PageDown), Paste(\"1\\r\\u{1b}[2\"), \
        BidiMode(1), Mouse(WheelDown), Key(Enter), Key(Ctrl('j'))]";
    for size in 1..=bytes.len() {
        assert_eq!(format!("{:?}", decode(bytes.chunks(size))), expected, "in reads of {size}");
    }
}

#[test]
fn malformed_input_does_not_consume_ctrl_c() {
    let inputs =
        [&b"\xF0"[..], b"\xFF\x80", b"\x1B[12;", b"\x1B", b"\x1BO", b"\x1B[[", b"\x1B]11;"];
    for malformed in inputs {
        assert_eq!(decode([[malformed, b"\x03"].concat()]), [Decoded::Key(Key::Ctrl('c'))]);
    }
}

#[test]
fn every_encoding_of_a_chord_decodes_to_one_key() {
    let cases: [(Key, &[&str]); _] = [
        (Key::WordLeft, &["[1;5D", "[1;3D", "[1;9D", "\x1B[D", "\x1BOD", "Od", "O5D", "O1;5D"]),
        (Key::WordRight, &["[1;5C", "[1;3C", "\x1B[C", "Oc"]),
        (Key::WordBackspace, &["\x7F", "\x08", "[127;3u", "[127;5u", "[27;3;127~"]),
        (Key::WordDelete, &["[3;5~", "[3;3~", "[3^", "\x1B[3~"]),
        (Key::Left, &["[D", "OD", "[1;2D", "[1;129D"]),
        (Key::Alt('b'), &["b", "[98;3u", "[27;3;98~"]),
        (Key::Alt('ф'), &["ф"]),
        (Key::Ctrl('c'), &["[99;5u", "[27;5;99~"]),
        (Key::BackTab, &["[Z", "\t", "[9;2u"]),
        (Key::Esc, &["[27u"]),
    ];
    for (key, sequences) in cases {
        for sequence in sequences {
            assert_decodes_to(format!("\x1B{sequence}").as_bytes(), Some(key));
        }
    }
}

#[test]
fn reports_and_unknown_keys_are_ignored() {
    let oversized = format!("\x1B[?{}c", "64;".repeat(100));
    let sequences: [&[u8]; _] = [
        b"\x1B[[E",
        b"\x1B\x1B[[A",
        b"\x1B[M q!",
        b"\x1B[M#\xC8q",
        b"\x1B[M \xC3\x88q",
        b"\x1B[M \0\0",
        b"\x1B[64;10;5M",
        b"\x1B[<0;3;4m",
        b"\x1B[I",
        b"\x1B[O",
        b"\x1BO2Q",
        b"\x1BOM",
        b"\x1B[23$",
        b"\x1B[13;3u",
        b"\x1B[97;1:3u",
        b"\x1B[57399u",
        b"\x1B[?1u",
        b"\x1B[?2004;1$y",
        b"\x1B[12;40R",
        b"\x1B\r",
        b"\x1B\x13",
        b"\x1B]11;rgb:dada/eeee/aaaa\x07",
        b"\x1B]52;c;cXVpdA==\r\x1B\\",
        b"\x1BP>|tmux 3.3a\x1B\\",
        b"\x1B_Gi=1;OK\x1B\\",
        b"\x1B^quit\x1B\\",
        b"\x9B15~",
        b"\x8FQ",
        oversized.as_bytes(),
    ];
    for sequence in sequences {
        assert_decodes_to(sequence, None);
    }
}

#[test]
fn alt_with_any_byte_is_never_esc_or_a_plain_key_and_consumes_nothing_after_the_timeout() {
    for byte in (0..=u8::MAX).filter(|byte| ![ESC, CTRL_C].contains(byte)) {
        let mut decoder = Decoder::default();
        let decoded = decoder.feed(&[ESC, byte]);
        std::assert_matches!(
            *decoded,
            [] | [Decoded::Key(Key::Alt(_) | Key::WordBackspace | Key::BackTab)]
        );
        if decoder.timeout().is_some() {
            assert_eq!(decoder.handle_timeout(), []);
        }
        assert_eq!(decoder.feed(b"z"), [Decoded::Key(Key::Char('z'))], "after {byte:#x}");
    }
}

#[test]
fn the_rest_of_a_sequence_that_arrives_after_the_escape_timeout_is_not_typed() {
    let create_timed_out_decoder = || {
        let mut decoder = Decoder::default();
        assert_eq!((decoder.feed(&[ESC]), decoder.timeout()), (vec![], Some(CHORD_TIMEOUT)));
        assert_eq!((decoder.handle_timeout(), decoder.timeout()), (vec![], Some(ESCAPE_TIMEOUT)));
        assert_eq!(decoder.handle_timeout(), [Key::Esc]);
        decoder
    };
    for rest in ["[[E", "[M q!", "OQ", "]11;rgb:dada\x07"] {
        assert_eq!(create_timed_out_decoder().feed(rest.as_bytes()), []);
    }
    for typed in ['q', 'P'] {
        let decoded = create_timed_out_decoder().feed(&[typed as u8]);
        assert_eq!(decoded, [Decoded::Key(Key::Char(typed))]);
    }
    let mut decoder = create_timed_out_decoder();
    assert_eq!((decoder.timeout(), decoder.handle_timeout()), (Some(SEQUENCE_TIMEOUT), vec![]));
    assert_eq!(decoder.feed(b"["), [Decoded::Key(Key::Char('['))]);
}

#[test]
fn two_presses_of_esc_in_one_read_are_two_keys() {
    let mut decoder = Decoder::default();
    assert_eq!(decoder.feed(&[ESC, ESC]), []);
    assert_eq!(decoder.handle_timeout(), []);
    assert_eq!(decoder.handle_timeout(), [Key::Esc, Key::Esc]);
}

#[test]
fn after_the_chord_timeout_only_a_sequence_continues_an_escape() {
    for (rest, expected) in [("[B", vec![Key::Down]), ("2", vec![Key::Esc, Key::Char('2')])] {
        let mut decoder = Decoder::default();
        assert_eq!((decoder.feed(&[ESC]), decoder.handle_timeout()), (vec![], vec![]));
        let expected: Vec<_> = expected.into_iter().map(Decoded::Key).collect();
        assert_eq!(decoder.feed(rest.as_bytes()), expected);
    }
}

#[test]
fn no_key_of_a_terminfo_entry_decodes_to_a_character_esc_or_enter() {
    let table = include_str!("../../../../fixtures/vectors/terminfo-keys.txt");
    let mut sequence_count = 0;
    for line in table.lines().filter(|line| !line.starts_with('#')) {
        let sequence = line.split(' ').next().unwrap().replace("\\E", "\x1B");
        let key = match *decode([&sequence]) {
            [] => None,
            [Decoded::Key(key)] if !matches!(key, Key::Char(_) | Key::Esc | Key::Enter) => {
                Some(key)
            }
            ref other => panic!("{line} decodes to {other:?}"),
        };
        assert_decodes_to(sequence.as_bytes(), key);
        sequence_count += 1;
    }
    assert!(sequence_count > 200, "only {sequence_count} sequences");
}
