//! Tests of `Registry::restore_intent`.

use serde_json::json;

use crate::kernel::{Canonicalization, Content, Digest};
use crate::workspace::Sandbox;

#[test]
fn stored_content_with_a_whole_float_resumes_unchanged() {
    let operation = include_str!("../../fixtures/sessions/desk/operations/case.attach.toml");
    let policy = include_str!("../../fixtures/sessions/desk/policy/case.attach.cedar");
    let integer_or_string = r#"{ type = ["integer", "string"] }"#;
    let optional_integer = r#"{ anyOf = [{ type = "integer" }, { type = "null" }] }"#;
    assert!(operation.contains(integer_or_string));
    let operation = operation.replace(integer_or_string, optional_integer);
    let mut sandbox = Sandbox::new(1).unwrap();
    sandbox
        .configure(|files| {
            files.insert("operations/case.attach.toml".into(), operation);
            files.insert("policy/case.attach.cedar".into(), policy.into());
        })
        .unwrap();

    let arguments = json!({"caseId": "case-204", "document": {"pages": 30.0}});
    let stored = Content {
        tool: "case.attach".into(),
        canonicalization: Canonicalization::JsonV1,
        resource: "case-204".into(),
        arguments: arguments.as_object().unwrap().clone(),
    };
    let digest = Digest::from_parts(&[
        br#"{"action":"case.attach","caseId":"case-204","document":{"pages":30}}"#,
    ]);
    let intent = sandbox.config().unwrap().registry.restore_intent(&stored, digest);
    assert_eq!(intent.unwrap().content(), &stored);
}
