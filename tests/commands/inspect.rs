//! `inspect`, which needs no workspace.

use serde_json::Value;

use crate::support::TestWorkspace;

#[test]
fn inspect_gives_each_vector_its_digest_or_its_refusal() {
    let vectors: Vec<Value> = include_str!("../../fixtures/vectors/notes.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let input: String = vectors.iter().map(|vector| format!("{}\r\n", vector["text"])).collect();
    let results = TestWorkspace::empty().run(&["inspect", "--json"], input).parse_json_lines();
    assert_eq!(results.len(), vectors.len());
    for (vector, result) in vectors.iter().zip(results) {
        let warnings = result["warnings"].as_array().map(Vec::len);
        match vector["expect"].as_str().unwrap() {
            "refused" => assert_eq!(result["refused"], vector["reasonCode"], "{vector}"),
            expect => {
                let found = (&result["digest"], warnings == Some(0));
                assert_eq!(found, (&vector["digest"], expect == "clean"), "{vector}");
            }
        }
    }
}

#[test]
fn inspect_shows_people_each_hidden_character_with_its_position() {
    let output =
        TestWorkspace::empty().run(&["inspect"], "\u{feff}Pay\u{200b} p\u{430}ypal\r\nnow");
    assert_eq!(output.exit_code, 0);
    for expected in
        ["Pay⟦ZWSP⟧", "U+0430", "warning   1:4", "warning   1:7", "line endings", "sha256"]
    {
        assert!(output.stdout.contains(expected), "{expected} is not in {}", output.stdout);
    }
    let refused = TestWorkspace::empty().run(&["inspect"], "\u{1b}[2J");
    refused.assert_failure(1, "note-character-disallowed");
    assert!(!refused.stdout.contains('\u{1b}') && !refused.stderr.contains('\u{1b}'));
    TestWorkspace::empty().run(&["inspect"], b"caf\xe9").assert_failure(1, "UTF-8");
}
