//! Parses a policy's text once for all the operations that share it. Cedar builds its lexer for each
//! parse, which costs more than the validation of a short policy.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use cedar_policy::{ParseErrors, Policy, PolicySet};
use serde_json::Value;

/// The number of texts that each thread keeps.
const CAPACITY: usize = 8;

thread_local! {
    static RECENT_POLICIES: RefCell<VecDeque<Rc<ParsedPolicy>>> = RefCell::default();
}

pub(super) struct ParsedPolicy {
    text: String,
    pub policy_set: PolicySet,
    /// In the order of the text.
    pub rules: Vec<ParsedRule>,
}

pub(super) struct ParsedRule {
    pub index: usize,
    pub rule: Policy,
    /// The rule in Cedar's JSON form.
    pub json: Result<Value, String>,
}

pub(super) fn parse_policy(text: &str) -> Result<Rc<ParsedPolicy>, Box<ParseErrors>> {
    RECENT_POLICIES.with_borrow_mut(|recent| {
        if let Some(parsed) = recent.iter().find(|parsed| parsed.text == text) {
            return Ok(parsed.clone());
        }
        let policy_set: PolicySet = text.parse()?;
        let parse_rule = |rule: &Policy| ParsedRule {
            // Cedar keeps no order, but it numbers the rules as `policy0`, `policy1`, and so on.
            index: rule.id().to_string().trim_start_matches("policy").parse().unwrap_or(usize::MAX),
            rule: rule.clone(),
            json: rule.to_json().map_err(|error| error.to_string()),
        };
        let mut rules: Vec<_> = policy_set.policies().map(parse_rule).collect();
        rules.sort_by_key(|rule| rule.index);
        let parsed = Rc::new(ParsedPolicy { text: text.to_owned(), policy_set, rules });
        recent.truncate(CAPACITY - 1);
        recent.push_front(parsed.clone());
        Ok(parsed)
    })
}
