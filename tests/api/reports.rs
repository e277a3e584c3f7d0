//! `report`, for the administrator and through a server.

use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::fixture::{OUTSIDER, ServerFixture};
use crate::support::{
    ANALYST, ASSISTANT, BINARY, CommandOutput, SUPERVISOR, TestWorkspace, build_note, to_json_lines,
};

const AUDITOR: &str = "auditor-1";

fn start_server() -> ServerFixture {
    let workspace = TestWorkspace::new();
    let auditor = "\n[people.auditor-1]\ntenant = 'tenant-a'\nroles = ['auditor']\n";
    workspace.write_file("principals.toml", workspace.read_file("principals.toml") + auditor);
    ServerFixture::with_workspace(workspace, &[])
}

fn build_remote_command(fixture: &ServerFixture, principal: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["report", "--server", &fixture.server.url]).args(arguments);
    command.env("COUNTERSIGN_TOKEN", fixture.get_token(principal));
    command
}

fn run_remote_report(
    fixture: &ServerFixture,
    principal: &str,
    arguments: &[&str],
) -> CommandOutput {
    CommandOutput::capture(&mut build_remote_command(fixture, principal, arguments), "")
}

#[track_caller]
fn parse_rows(output: &CommandOutput) -> Vec<Value> {
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

/// Submits `count` proposals that are rejected, which is the fastest way to store requests.
fn submit_rejected(fixture: &ServerFixture, caller: &str, count: usize) {
    let proposals = vec![json!({"action": "missing"}); count];
    fixture.workspace.run(&["submit", "--as", caller], to_json_lines(&proposals));
}

#[test]
fn an_auditor_gets_the_administrators_rows_of_their_own_tenant() {
    let fixture = start_server();
    let text = "=1+1\nZoë p\u{200B}aid \"007\"";
    fixture.approve(ANALYST, &fixture.create_pending("case-509", text));
    let long_text = "語".repeat(2000);
    let long = fixture.workspace.submit(ANALYST, &build_note("long", "case-204", &long_text));
    fixture.workspace.submit(OUTSIDER, &build_note("other", "case-808", "Of tenant-b."));
    submit_rejected(&fixture, SUPERVISOR, 1100);

    let all_rows = parse_rows(&fixture.workspace.run(&["report", "--format", "json"], ""));
    let output = run_remote_report(&fixture, AUDITOR, &["--format", "json"]);
    let rows = parse_rows(&output);
    assert_eq!((all_rows.len(), rows.len()), (1103, 1102));
    assert!(all_rows.iter().filter(|row| row["tenant"] == "tenant-a").eq(&rows));
    assert_eq!([&rows[0]["proposedBy"], &rows[0]["actsFor"]], [ASSISTANT, ANALYST]);
    assert!(rows[0]["arguments"]["noteText"] == text && !output.stdout.contains('\u{200B}'));
    assert!(rows[1]["arguments"]["noteText"] == long_text && rows[1]["digest"] == long["digest"]);
    let local = fixture.workspace.run(&["report", "--as", AUDITOR, "--format", "json"], "");
    assert_eq!(parse_rows(&local), rows);

    let summary = run_remote_report(&fixture, AUDITOR, &["--summary"]).parse_json();
    assert_eq!(summary["statuses"], json!({"executed": 2, "rejected": 1100}));
    let summary = run_remote_report(&fixture, AUDITOR, &["--summary", "--format", "csv"]).stdout;
    assert!(summary.contains("\r\nreviewers,analyst-17,answered,1\r\n"), "{summary}");

    let receipts = fixture.workspace.run_successfully(&["audit", "export"]).parse_json_lines();
    let reads = receipts.iter().filter(|receipt| receipt["event"] == "auditor-read");
    assert_eq!(
        reads.map(|read| json!([read["by"], read["channel"], read["view"]])).collect::<Value>(),
        // Each of the four reads has two pages.
        [("http", "report"), ("cli", "report"), ("http", "summary"), ("http", "summary")]
            .into_iter()
            .flat_map(|(channel, view)| vec![json!([AUDITOR, channel, view]); 2])
            .collect::<Value>()
    );
    fixture.workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn csv_has_one_line_for_each_request_and_cells_that_stay_text() {
    let fixture = start_server();
    let id = fixture.create_pending("case-509", "One.\nZoë, \"two\"\u{200B}");
    fixture.post_review_action(ANALYST, &id, "decline", &json!({"reason": "=cmd|'/c calc'!A1"}));
    let id = fixture.create_pending("case-509", "Other.");
    fixture.post_review_action(ANALYST, &id, "decline", &json!({"reason": "007"}));
    let output = run_remote_report(&fixture, AUDITOR, &["--format", "csv"]).stdout;
    assert!(output.starts_with("\u{FEFF}requestId,") && output.lines().count() == 3, "{output}");
    let mut reader = csv::Reader::from_reader(output.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(
        [&rows[0]["declinedBy"], &rows[0]["declineReason"], &rows[1]["declineReason"]],
        [ANALYST, "'=cmd|'/c calc'!A1", "'007"]
    );
    assert!(rows[0]["arguments"].contains(r#"One.\nZoë, \"two\"⟦ZWSP⟧"#), "{rows:?}");
}

#[test]
fn a_period_includes_its_last_day_in_the_given_time_zone() {
    let fixture = start_server();
    fixture.create_pending("case-509", "One.");
    let run = |arguments: &[&str]| {
        fixture.workspace.run(&[&["report", "--format", "json"], arguments].concat(), "")
    };
    let created_at = parse_rows(&run(&[]))[0]["createdAt"].as_str().unwrap().to_owned();
    let time: jiff::Timestamp = created_at.parse().unwrap();
    // At any time, the date in one of these zones differs from that in UTC.
    for zone in ["UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago"] {
        let day = jiff::tz::TimeZone::get(zone).unwrap().to_datetime(time).date();
        let count_rows = |option: &str, day: jiff::civil::Date| {
            parse_rows(&run(&[option, &day.to_string(), "--time-zone", zone])).len()
        };
        assert_eq!([count_rows("--since", day), count_rows("--until", day)], [1, 1]);
        assert_eq!(count_rows("--since", day.tomorrow().unwrap()), 0);
        assert_eq!(count_rows("--until", day.yesterday().unwrap()), 0);
    }
    assert_eq!(parse_rows(&run(&["--until", &created_at])).len(), 0);
    assert_eq!(parse_rows(&run(&["--since", &created_at, "--until", "9999-12-31"])).len(), 1);
    run(&["--since", "2026-02-30"]).assert_failure(2, "expected a date");
    run(&["--since", "2026-02-02", "--until", "2026-02-01"]).assert_failure(2, "not before");
}

#[test]
fn only_an_auditor_gets_a_report_from_a_server() {
    let fixture = start_server();
    let id = fixture.create_pending("case-612", "One.");
    let refused = run_remote_report(&fixture, SUPERVISOR, &[]);
    refused.assert_failure(1, "role `auditor`");
    assert_eq!(refused.stdout, "");
    fixture.get(ASSISTANT, "/requests/report").assert_problem(403);
    fixture.get(AUDITOR, "/requests/report?from=2026-01-01T00:00:00Z").assert_problem(400);
    assert_eq!(fixture.get(AUDITOR, &format!("/reviews/{id}")).body["row"]["resource"], "case-612");
    for verb in ["open", "decline", "settle"] {
        fixture.post_review_action(AUDITOR, &id, verb, &json!({})).assert_problem(403);
    }
}

#[test]
fn a_report_that_is_cut_off_fails_and_does_not_look_complete() {
    let mut fixture = start_server();
    submit_rejected(&fixture, ANALYST, 3100);
    for format in ["csv", "json"] {
        let mut command = build_remote_command(&fixture, AUDITOR, &["--format", format]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The first page exceeds the pipe's capacity, so at most two pages have been read by now.
        child.stdout.as_mut().unwrap().read_exact(&mut [0; 3]).unwrap();
        fixture.restart();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.code() == Some(2) && stderr.contains("incomplete"), "{stderr}");
        let expected_end = if format == "csv" { "incomplete\r\n" } else { "},\n" };
        assert!(stdout.ends_with(expected_end));
    }
}

#[test]
fn only_an_auditor_of_its_tenant_gets_a_certificate_and_the_read_leaves_a_receipt() {
    let fixture = start_server();
    let id = fixture.create_pending("case-509", "Hello.");
    fixture.approve(ANALYST, &id);
    let foreign =
        fixture.workspace.submit(OUTSIDER, &build_note("other", "case-808", "Of tenant-b."));
    let fetch = |principal, id: &str| {
        let mut command = Command::new(BINARY);
        command.args(["audit", "certificate", id, "--server", &fixture.server.url]);
        CommandOutput::capture(command.env("COUNTERSIGN_TOKEN", fixture.get_token(principal)), "")
    };
    fetch(ANALYST, &id).assert_failure(1, "auditor");
    fetch(AUDITOR, foreign["requestId"].as_str().unwrap()).assert_failure(1, "no such request");
    let key = fixture.workspace.run_successfully(&["audit", "public-key"]).stdout;
    let arguments = ["audit", "verify-certificate", "-", "--public-key", &key];
    let verified = TestWorkspace::empty().run(&arguments, fetch(AUDITOR, &id).stdout);
    assert!(
        verified.stdout.contains("analyst-17 acknowledged it, without a signature."),
        "{}",
        verified.stderr
    );
    let receipts = fixture.workspace.run_successfully(&["audit", "export"]).parse_json_lines();
    let reads: Vec<_> =
        receipts.iter().filter(|receipt| receipt["event"] == "auditor-read").collect();
    assert!(matches!(reads[..], [read] if read["view"] == "certificate" && read["request"] == id));
}
