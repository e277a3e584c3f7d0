//! Setup and assertion helpers for tests that use the in-memory [`Driver`].

use crate::kernel::{Outcome, Proposal, Status};
use crate::training::{Driver, Error, Sent};
use serde_json::{Value, json};

use crate::tests::support::ASSISTANT;

pub type TestResult = Result<(), Error>;

/// Creates a driver, proposes a note with `text` on `case-509`, and opens it.
pub fn open_review(text: &str) -> Result<(Driver, Sent), Error> {
    let mut driver = Driver::new(1)?;
    let sent = driver.note("case-509", text)?;
    driver.press("Enter")?;
    Ok((driver, sent))
}

/// Returns `line_count` distinct lines: `Line 1.`, `Line 2.` and so on.
pub fn generate_numbered_lines(line_count: usize) -> String {
    (1..=line_count).map(|number| format!("Line {number}.")).collect::<Vec<_>>().join("\n")
}

pub trait DriverExt {
    fn assert_contains(&self, expected: &[&str]);
    fn assert_not_contains(&self, unexpected: &str);
    /// Asserts that the content's box has the consecutive rows `expected`, ignoring its margins.
    fn assert_content_rows(&self, expected: &[&str]);
    /// Returns the text of the selected list row.
    fn selected_row(&self) -> String;
    fn effect_count(&self) -> usize;
    fn expect_outcome(&mut self, sent: Sent) -> Outcome;
    fn get_status(&mut self, sent: Sent) -> Status;
    fn submit_json(&mut self, caller: &str, proposal: Value) -> Result<Sent, Error>;
    /// Proposes attaching `document` to `case-204`, using an operation with nested arguments.
    fn propose_attachment(&mut self, document: Value) -> Result<Sent, Error>;
    fn set_fact(&mut self, id: &str, name: &str, value: impl Into<Value>) -> TestResult;
    fn edit_file(&mut self, file: &str, old: &str, new: &str) -> TestResult;
}

impl DriverExt for Driver {
    #[track_caller]
    fn assert_contains(&self, unexpected: &[&str]) {
        let text = self.text();
        for unexpected in unexpected {
            assert!(text.contains(unexpected), "no `{unexpected}` in\n{text}");
        }
    }

    #[track_caller]
    fn assert_not_contains(&self, expected: &str) {
        assert!(!self.text().contains(expected), "`{expected}` in\n{}", self.text());
    }

    #[track_caller]
    fn assert_content_rows(&self, expected: &[&str]) {
        let text = self.text();
        let rows: Vec<&str> = text.lines().map(|row| row.trim_matches(['│', '┃', ' '])).collect();
        let has_rows = rows.windows(expected.len()).any(|window| window == expected);
        assert!(has_rows, "no rows {expected:?} in\n{text}");
    }

    #[track_caller]
    fn selected_row(&self) -> String {
        self.text().lines().find(|row| row.chars().nth(2) == Some('›')).unwrap().into()
    }

    fn effect_count(&self) -> usize {
        self.sandbox().count_effects(None).unwrap()
    }

    fn expect_outcome(&mut self, sent: Sent) -> Outcome {
        self.outcome(sent).unwrap()
    }

    fn get_status(&mut self, sent: Sent) -> Status {
        self.expect_outcome(sent).status
    }

    fn submit_json(&mut self, caller: &str, proposal: Value) -> Result<Sent, Error> {
        self.propose(caller, Proposal::from_json(proposal))
    }

    fn propose_attachment(&mut self, document: Value) -> Result<Sent, Error> {
        self.configure(|files| {
            let operation =
                include_str!("../../../fixtures/sessions/desk/operations/case.attach.toml");
            let policy = include_str!("../../../fixtures/sessions/desk/policy/case.attach.cedar");
            files.insert("operations/case.attach.toml".into(), operation.into());
            files.insert("policy/case.attach.cedar".into(), policy.into());
        })?;
        let arguments = json!({"caseId": "case-204", "document": document});
        self.propose(ASSISTANT, Proposal::new("case.attach", arguments))
    }

    fn set_fact(&mut self, id: &str, name: &str, value: impl Into<Value>) -> TestResult {
        self.set_record(id, [(name.to_owned(), value.into())])
    }

    fn edit_file(&mut self, file: &str, old: &str, new: &str) -> TestResult {
        self.configure(|files| {
            let text = files.get_mut(file).unwrap();
            assert!(text.contains(old), "{file} has no {old:?}");
            *text = text.replace(old, new);
        })
    }
}
