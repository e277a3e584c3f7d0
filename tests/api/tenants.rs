//! A request belongs to the tenant in which it was made.

use serde_json::json;

use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_note};

fn move_analyst(workspace: &TestWorkspace, old: &str, new: &str) {
    let [old, new] = [old, new].map(|tenant| format!("{ANALYST}]\ntenant = \"{tenant}\""));
    workspace.replace_in_file("principals.toml", &old, &new);
}

#[test]
fn a_person_who_changes_tenant_finds_nothing_of_the_old_one() {
    let workspace = TestWorkspace::new();
    let proposals =
        ["case-204", "case-509", "case-612"].map(|case| build_note(case, case, "Secret."));
    let results = proposals.each_ref().map(|proposal| workspace.submit(ASSISTANT, proposal));
    move_analyst(&workspace, "tenant-a", "tenant-b");
    workspace.replace_in_file(
        "principals.toml",
        "tenant = \"tenant-b\"\nroles = [\"analyst\"]\n\n[people.supervisor",
        "tenant = \"tenant-b\"\nroles = [\"supervisor\"]\n\n[people.supervisor",
    );
    let server = ServerFixture::with_workspace(workspace, &[]);
    for id in results.iter().map(get_request_id) {
        for person in [ANALYST, OUTSIDER] {
            server.get(person, &format!("/reviews/{id}")).assert_problem(404);
            server.get(person, &format!("/reviews/{id}/resource")).assert_problem(404);
            for verb in ["open", "decline", "withdraw", "settle"] {
                server.post_review_action(person, &id, verb, &json!({})).assert_problem(404);
            }
        }
        server.get(ASSISTANT, &format!("/requests/{id}")).assert_problem(404);
    }
    for query in ["list=queue", "list=history", "list=queue&filter=Secret"] {
        let page = server.get(ANALYST, &format!("/requests?{query}")).body;
        assert_eq!(
            [&page["rows"], &page["queued"], &page["latest"]],
            [&json!([]), &json!(0), &json!([])]
        );
        assert!(page["position"].is_null() || page["position"] == json!([0, 0]));
    }
    assert!(server.list_reviews(SUPERVISOR).is_empty());
    let again = server.post(ASSISTANT, "/proposals", &proposals[0]);
    assert_eq!(
        (again.assert_problem(403)["replayed"].clone(), again.body.get("effect")),
        (json!(false), None)
    );

    move_analyst(&server.workspace, "tenant-b", "tenant-a");
    let again = server.workspace.submit(ASSISTANT, &proposals[0]);
    assert_eq!(
        (get_request_id(&again), server.workspace.list_all_effects().len()),
        (get_request_id(&results[0]), 1)
    );
}
