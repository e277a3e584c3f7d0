//! Delegation only narrows, from the person through each agent to the grant.

use countersign::kernel::{Event, Status, Verdict};

use crate::fixture::{PRINCIPALS, SandboxFixture, assert_outcome};
use crate::support::{MANAGER, PROPOSER, build_fee_reversal};

/// The sandbox's clock starts at noon on this day.
const DAY: &str = "2030-01-15";

fn create_sub_agent_fixture(parent_scope: &str, own_scope: &str) -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    let agents = format!(
        "[agents.\"{PROPOSER}\".scope]\n{parent_scope}\n\
         [agents.helper]\nacts_for = \"{MANAGER}\"\nparent = \"{PROPOSER}\"\n\
         version = \"3.2.1\"\npurpose = \"complaint_remediation\"\n\
         [agents.helper.scope]\n{own_scope}"
    );
    fixture.append_to_file(PRINCIPALS, &agents);
    fixture
}

fn assert_denied(mut fixture: SandboxFixture, reason: &str) {
    let outcome = fixture.submit("helper", &build_fee_reversal("reverse-1", "FEE-9", 75, 12));
    assert_outcome(&outcome, Status::Denied, "OPERATION_NOT_PERMITTED");
    assert_eq!(fixture.list_decision_reasons(), [reason]);
    fixture.assert_nothing_ran();
}

fn format_amount_limit(max: i64) -> String {
    format!("parameters.reverse_fee.\"parameters.amount_gbp\" = {{ max = {max} }}")
}

#[test]
fn a_link_that_is_wider_than_the_one_before_is_denied_in_every_dimension() {
    for (parent, own) in [
        (r#"resources = ["account:ACCT-1*"]"#, r#"resources = ["account:*"]"#),
        (r#"actions = ["reverse_fee"]"#, r#"actions = ["reverse_fee", "case.add-note"]"#),
        (&format_amount_limit(100), &format_amount_limit(101)),
        (
            r#"purposes = ["complaint_remediation"]"#,
            r#"purposes = ["complaint_remediation", "sales"]"#,
        ),
        (r#"audiences = ["fee-service"]"#, r#"audiences = ["fee-service", "payments"]"#),
        (r#"not_after = "2031-01-01T00:00:00Z""#, r#"not_after = "2032-01-01T00:00:00Z""#),
        (r#"not_before = "2021-01-01T00:00:00Z""#, r#"not_before = "2020-01-01T00:00:00Z""#),
    ] {
        assert_denied(create_sub_agent_fixture(parent, own), "DELEGATION_WIDENS");
        let outcome = create_sub_agent_fixture(own, parent)
            .submit("helper", &build_fee_reversal("reverse-1", "FEE-9", 75, 12));
        assert_eq!(outcome.status, Status::Executed, "{own} then {parent}");
    }
}

#[test]
fn a_proposal_outside_any_link_is_denied() {
    for (scope, reason) in [
        (r#"resources = ["account:ACCT-2*"]"#, "OUTSIDE_DELEGATION"),
        (r#"actions = ["case.add-note"]"#, "OUTSIDE_DELEGATION"),
        (&format_amount_limit(74), "OUTSIDE_DELEGATION"),
        (r#"audiences = ["payments"]"#, "OUTSIDE_DELEGATION"),
        (r#"purposes = ["sales"]"#, "DELEGATION_PURPOSE_DENIED"),
        (&format!("not_after = \"{DAY}T12:00:00Z\""), "DELEGATION_NOT_IN_FORCE"),
        (&format!("not_before = \"{DAY}T12:00:01Z\""), "DELEGATION_NOT_IN_FORCE"),
    ] {
        assert_denied(create_sub_agent_fixture(scope, ""), reason);
        assert_denied(create_sub_agent_fixture("", scope), reason);
    }
}

#[test]
fn the_receipt_has_the_chain_and_the_parents_decision_and_the_grant_ends_with_the_delegation() {
    let mut fixture = create_sub_agent_fixture(
        &format!("not_after = \"{DAY}T12:00:30Z\""),
        &format_amount_limit(75),
    );
    assert_eq!(
        fixture.submit("helper", &build_fee_reversal("reverse-1", "FEE-9", 75, 12)).status,
        Status::Executed
    );
    let receipts = fixture.list_receipts();
    let Event::Decided { basis: Some(basis), .. } = &receipts[1].event else { panic!() };
    assert_eq!(basis.chain, [MANAGER, PROPOSER, "helper"]);
    assert_eq!(
        basis.parents.iter().map(|parent| parent.verdict).collect::<Vec<_>>(),
        [Verdict::Allowed]
    );
    let Event::Granted { not_before, expires, .. } = receipts[2].event else { panic!() };
    assert_eq!(expires.seconds_since(not_before), 30);
}

#[test]
fn a_sub_agent_gets_nothing_that_its_parent_is_denied() {
    let mut fixture = create_sub_agent_fixture("", "");
    fixture.replace_in_file(PRINCIPALS, "version = \"3.2.1\"", "version = \"4.0.0\"");
    assert_outcome(
        &fixture.submit("helper", &build_fee_reversal("reverse-1", "FEE-9", 75, 12)),
        Status::Denied,
        "AGENT_VERSION_DENIED",
    );
    fixture.assert_nothing_ran();
}
