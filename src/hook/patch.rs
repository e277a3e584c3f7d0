//! Parses the input of Codex's `apply_patch` into pairs of texts, which a review shows as diffs.
//! It accepts only the plain form of the syntax. A review shows any other patch verbatim.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Add,
    Update,
    Delete,
}

/// One file's section of a patch.
#[derive(Debug, Serialize)]
pub(super) struct FileChange {
    pub action: Action,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub move_to: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hunks: Vec<Hunk>,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Hunk {
    /// The line after which Codex searches for `old`.
    #[serde(skip_serializing_if = "Option::is_none")]
    after_line: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    at_end_of_file: bool,
    pub old: String,
    new: String,
}

/// Returns `None` unless every line of `patch` has exactly one interpretation.
pub(super) fn parse_patch(patch: &str) -> Option<Vec<FileChange>> {
    let body = patch.trim_end_matches('\n').strip_circumfix("*** Begin Patch\n", "\n*** End Patch");
    let mut files: Vec<FileChange> = Vec::new();
    for line in body.filter(|body| !body.contains('\r'))?.split('\n') {
        match parse_file_header(line) {
            Some(file) => files.push(file),
            None => files.last_mut()?.push_line(line)?,
        }
    }
    Some(files)
}

fn parse_file_header(line: &str) -> Option<FileChange> {
    let (marker, path) = line.split_once(": ")?;
    let (action, hunks) = match marker {
        "*** Add File" => (Action::Add, vec![Hunk::default()]),
        "*** Update File" => (Action::Update, Vec::new()),
        "*** Delete File" => (Action::Delete, Vec::new()),
        _ => return None,
    };
    Some(FileChange { action, path: parse_path(path)?, move_to: None, hunks })
}

/// Codex trims some lines, so a path with outer white space is ambiguous.
fn parse_path(path: &str) -> Option<String> {
    (!path.is_empty() && path.trim() == path).then(|| path.to_owned())
}

impl FileChange {
    fn push_line(&mut self, line: &str) -> Option<()> {
        match self.action {
            Action::Add => self.hunks.last_mut().filter(|_| line.starts_with('+'))?.push_line(line),
            Action::Update => self.push_update_line(line),
            Action::Delete => None,
        }
    }

    fn push_update_line(&mut self, line: &str) -> Option<()> {
        if let Some(path) = line.strip_prefix("*** Move to: ")
            && self.hunks.is_empty()
            && self.move_to.is_none()
        {
            self.move_to = Some(parse_path(path)?);
        } else if line == "@@" || line.starts_with("@@ ") {
            let after_line = line.strip_prefix("@@ ").map(str::to_owned);
            self.hunks.push(Hunk { after_line, ..Hunk::default() });
        } else if line == "*** End of File" {
            self.hunks.last_mut()?.at_end_of_file = true;
        } else {
            if self.hunks.is_empty() {
                self.hunks.push(Hunk::default());
            }
            self.hunks.last_mut()?.push_line(line)?;
        }
        Some(())
    }
}

impl Hunk {
    fn push_line(&mut self, line: &str) -> Option<()> {
        // An indented marker is either context or a marker, depending on Codex's version.
        let is_marker = ["***", "@@"].iter().any(|marker| line.trim_start().starts_with(marker));
        let (prefix, text) = if line.is_empty() { (" ", "") } else { line.split_at_checked(1)? };
        if is_marker || self.at_end_of_file || ![" ", "-", "+"].contains(&prefix) {
            return None;
        }
        for (side, other_prefix) in [(&mut self.old, "+"), (&mut self.new, "-")] {
            if prefix != other_prefix {
                side.extend([text, "\n"]);
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::parse_patch;

    fn parse_body(body: &str) -> Value {
        json!(parse_patch(&format!("*** Begin Patch\n{body}\n*** End Patch\n")))
    }

    #[test]
    fn each_hunk_becomes_a_pair_of_texts() {
        let body = "*** Add File: a\n+one\n*** Delete File: b\n*** Update File: c\n*** Move to: d\n \
                    same\n\n-old\n+new\n@@ fn main\n+last\n*** End of File";
        let expected = json!([
            {"action": "add", "path": "a", "hunks": [{"old": "", "new": "one\n"}]},
            {"action": "delete", "path": "b"},
            {"action": "update", "path": "c", "move_to": "d", "hunks": [
                {"old": "same\n\nold\n", "new": "same\n\nnew\n"},
                {"after_line": "fn main", "at_end_of_file": true, "old": "", "new": "last\n"},
            ]},
        ]);
        assert_eq!(parse_body(body), expected);
    }

    #[test]
    fn ambiguous_syntax_is_not_parsed() {
        for body in [
            "+no header",
            "*** Environment ID: remote\n*** Delete File: a",
            "*** Add File: a \n+one",
            "*** Add File: a\n-one",
            "*** Add File: a\n+one\r",
            "*** Delete File: a\n+one",
            "*** Update File: a\n-one\n *** Delete File: b",
            "*** Update File: a\n-one\n*** Move to: b",
            "*** Update File: a\n-one\n*** End of File\n+two",
            "*** Update File: a\né",
            "*** Delete File: a\n*** End Patch\n*** Delete File: b",
        ] {
            assert_eq!(parse_body(body), Value::Null, "{body:?}");
        }
    }
}
