//! How an imported schema differs from the server's own.

use std::collections::BTreeSet;

/// The differences, by the dotted path of the argument. The empty path is the arguments themselves.
#[derive(Debug, Default)]
pub struct SchemaReport {
    /// Arguments whose content the server does not describe. They take any JSON.
    pub untyped: BTreeSet<String>,
    /// Objects that the server declares open, and that now refuse undeclared properties.
    pub closed_objects: BTreeSet<String>,
    /// Tuples that now refuse items beyond those declared.
    pub closed_tuples: BTreeSet<String>,
    /// Keywords that the gateway does not enforce, each with its path.
    pub dropped_keywords: BTreeSet<(String, String)>,
    /// Each `$ref` that has no target. It is also among `dropped_keywords`.
    pub unresolved_references: BTreeSet<String>,
}

impl SchemaReport {
    pub(super) fn record_dropped(&mut self, keyword: &str, path: &str) {
        self.dropped_keywords.insert((keyword.to_owned(), path.to_owned()));
    }
}
