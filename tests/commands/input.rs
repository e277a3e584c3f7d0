//! `submit` and `status` with each input layout and encoding, and with invalid input.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note, to_json_lines};

fn create_two_notes() -> [Value; 2] {
    [build_note("p-1", "case-204", "Café {\"one\"}\nline."), build_note("p-2", "case-509", "Two.")]
}

#[test]
fn every_layout_of_a_file_gives_the_results_of_clean_json_lines() {
    let (notes, pretty) =
        (create_two_notes(), |value: &Value| serde_json::to_string_pretty(value).unwrap());
    let clean = to_json_lines(&notes);
    let results = |input: &str| {
        let workspace = TestWorkspace::new();
        let file = workspace.scratch_directory().join("proposals");
        std::fs::write(&file, input).unwrap();
        let results = workspace
            .run_successfully(&["submit", "--as", ASSISTANT, file.to_str().unwrap()])
            .parse_json_lines();
        results.iter().map(|result| json!([result["status"], result["digest"]])).collect::<Vec<_>>()
    };
    let expected = results(&clean);
    assert_eq!([&expected[0][0], &expected[1][0]], ["executed", "pending"]);
    for input in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n \n{}", clean.replace('\n', "\n\n")),
        clean.trim_end().to_owned(),
        notes.iter().map(pretty).collect::<Vec<_>>().join("\n"),
        json!(notes).to_string(),
        format!("\u{feff}{}", pretty(&json!(notes)).replace('\n', "\r\n")),
    ] {
        assert_eq!(results(&input), expected, "{input}");
    }
}

#[test]
fn bad_input_names_its_cause_costs_only_its_line_and_reaches_no_system() {
    let good = build_note("p-0", "case-204", "Hello.").to_string();
    let bad: [(Vec<u8>, &str, &str); 10] = [
        ("{\"schemaVersion\": tru}".into(), "proposal.parse.invalid-json", "not valid JSON"),
        (b"{\"a\": \"caf\xe9\"}".into(), "proposal.parse.invalid-json", "UTF-8"),
        (good.replace("Hello.", "\\ud800").into(), "proposal.parse.invalid-json", "not valid JSON"),
        (
            good.replace("\"caseId\"", "\"caseId\":1,\"case\\u0049d\"").into(),
            "proposal.parse.duplicate-key",
            "caseId",
        ),
        (
            good.replace("\"caseId\"", "\"extra\":{\"bypass\":true},\"caseId\"").into(),
            "proposal.schema.unknown-argument",
            "extra",
        ),
        (
            good.replace("\"modelId\"", "\"\\u001b[2J\":1,\"modelId\"").into(),
            "proposal.schema.unknown-field",
            "⟦ESC⟧",
        ),
        (
            good.replace("Hello.", &"x".repeat(5_000_000)).into(),
            "proposal.parse.too-large",
            "1 MiB",
        ),
        (
            good.replace("\"Hello.\"", &("[".repeat(5000) + &"]".repeat(5000))).into(),
            "proposal.parse.too-large",
            "32 levels",
        ),
        (
            good.replace("Hello.", &"x".repeat(2001)).into(),
            "proposal.semantic.note-too-large",
            "2000",
        ),
        ("7".into(), "proposal.schema.invalid-type", "JSON object"),
    ];
    let (workspace, mut input) = (TestWorkspace::new(), Vec::new());
    for (number, (line, ..)) in bad.iter().enumerate() {
        input.extend(
            [
                line,
                &b"\n"[..],
                to_json_lines([&build_note(&format!("p-{number}"), "case-204", "Good.")])
                    .as_bytes(),
            ]
            .concat(),
        );
    }
    let output = workspace.run(&["submit", "--as", ASSISTANT], input);
    let results = output.parse_json_lines();
    assert_eq!((output.exit_code, results.len()), (1, 2 * bad.len()));
    for ((_, reason, cause), pair) in bad.iter().zip(results.chunks(2)) {
        let message = pair[0]["message"].as_str().unwrap();
        assert!(pair[0]["reasonCode"] == *reason && message.contains(cause), "{}", pair[0]);
        assert!(message.ends_with("Nothing ran.") && pair[1]["status"] == "executed", "{pair:?}");
    }
    let effects = workspace.list_all_effects();
    assert!(
        effects.len() == bad.len()
            && effects.iter().all(|effect| effect["arguments"]["noteText"] == "Good.")
    );
}

#[test]
fn many_notes_are_answered_in_order_and_land_on_each_case_in_order() {
    let workspace = TestWorkspace::new();
    let cases = ["case-a", "case-b", "case-c"];
    workspace.import_records(&cases.map(|id| crate::support::build_case(id, false)));
    let notes: Vec<_> = (0..150)
        .map(|n| build_note(&format!("p-{n}"), cases[n * n % 3], &format!("{n:03}")))
        .collect();
    let results =
        workspace.run(&["submit", "--as", ANALYST], to_json_lines(&notes)).parse_json_lines();
    let effects = workspace.list_all_effects();
    assert_eq!((results.len(), effects.len()), (150, 150));
    for (result, note) in results.iter().zip(&notes) {
        let effect =
            effects.iter().find(|effect| effect["executionId"] == result["effect"]["executionId"]);
        assert_eq!(effect.unwrap()["arguments"], note["arguments"]);
    }
    for id in cases {
        assert!(
            workspace
                .list_effects(id)
                .is_sorted_by_key(|effect| effect["arguments"]["noteText"].to_string())
        );
    }
}

#[test]
fn status_decides_a_deferred_request_again_and_hides_other_callers_requests() {
    let workspace = TestWorkspace::new();
    let deferred = workspace.submit(ASSISTANT, &build_note("p-1", "case-730", "Hello."));
    assert_eq!(workspace.get_status(&deferred), deferred);
    let id = deferred["requestId"].as_str().unwrap();
    let [foreign, missing, malformed] = [id, "req-0000000000000001", "nonsense"].map(|id| {
        let output = workspace.run(&["status", id, "--as", "analyst-42"], "");
        (output.exit_code, output.stdout, output.stderr)
    });
    assert!(foreign.0 == 1 && foreign == missing && missing == malformed);
    workspace.run_successfully(&["records", "set", "case-730", "sensitivity=Standard"]);
    assert_eq!(workspace.get_status(&deferred)["status"], "executed");
    assert_eq!(workspace.run_successfully(&["settle", id]).parse_json()["status"], "executed");
    assert_eq!(workspace.list_effects("case-730").len(), 1);
}

/// `text` in UTF-16 with a byte-order mark, in each byte order.
fn encode_utf16(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [u16::to_le_bytes, u16::to_be_bytes]
        .map(|to_bytes| text.encode_utf16().flat_map(to_bytes).collect())
}

#[test]
fn utf_16_with_a_byte_order_mark_gives_the_results_of_utf_8() {
    let text = "Café 😀 \u{10a}.";
    let proposals = to_json_lines(&[
        build_note("p-1", "case-new", text),
        build_note("p-2", "case-new", "Two."),
    ]);
    let records = to_json_lines([&crate::support::build_case("case-new", false)]);
    for (proposals, records) in encode_utf16(&proposals).into_iter().zip(encode_utf16(&records)) {
        let workspace = TestWorkspace::new();
        assert_eq!(workspace.run(&["records", "import", "-"], records).exit_code, 0);
        assert_eq!(workspace.run(&["submit", "--as", ASSISTANT], proposals).exit_code, 0);
        let effects = workspace.list_effects("case-new");
        assert_eq!((effects.len(), &effects[0]["arguments"]["noteText"]), (2, &json!(text)));

        let file = workspace.scratch_directory().join("input");
        let checkpoint = workspace.run_successfully(&["audit", "checkpoint"]).stdout;
        let script = std::fs::read_to_string("fixtures/sessions/lesson-stale.play").unwrap();
        for (command, content) in [
            (&["inspect"][..], text),
            (&["inspect", "--json"], "\"é\"\n\"b\"\n"),
            (&["audit", "verify", "--checkpoint"], &checkpoint),
            (&["play"], &script),
        ] {
            let run = |bytes: &[u8]| {
                std::fs::write(&file, bytes).unwrap();
                workspace.run_successfully(&[command, &[file.to_str().unwrap()]].concat()).stdout
            };
            assert_eq!(run(&encode_utf16(content)[0]), run(content.as_bytes()), "{command:?}");
        }
    }
}

#[test]
fn a_utf_16_pipe_gets_each_answer_before_it_sends_more() {
    let workspace = TestWorkspace::new();
    let mut command = workspace.build_command(&["submit", "--as", ASSISTANT]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut results = BufReader::new(child.stdout.take().unwrap()).lines();
    for (line, expected) in [
        (build_note("p-1", "case-204", "One.").to_string(), "executed"),
        ("{\"schemaVersion\": 1,".into(), "rejected"),
        (build_note("p-2", "case-204", "Two.").to_string(), "executed"),
    ] {
        child.stdin.as_mut().unwrap().write_all(&encode_utf16(&(line + "\n"))[0]).unwrap();
        assert!(results.next().unwrap().unwrap().contains(expected));
    }
    child.wait().unwrap();
    assert_eq!(workspace.list_effects("case-204").len(), 2);
}
