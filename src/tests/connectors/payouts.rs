//! Runs the files of `examples/payouts/` against the mock server, with a simulated clock.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::mock::MockServer;
use crate::connector::{Settings, http::Http};
use crate::gateway::Client;
use crate::kernel::{Outcome, Proposal, Status};
use crate::tests::gateway::fixture::{SandboxFixture, assert_outcome};
use crate::workspace::{Files, Sandbox};

const AGENT: &str = "payout-assistant";
const CONNECTOR_FILE: &str = "connectors/payments.toml";

/// Loads the example. Only the connector's URL is replaced, with that of `mock`.
fn create_fixture(mock: &MockServer) -> SandboxFixture {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/payouts");
    let read_file = |name: &str| std::fs::read_to_string(directory.join(name)).unwrap();
    let names =
        ["countersign.toml", "principals.toml", "operations/payout.toml", "policy/payout.cedar"];
    let files = Files::from(names.map(|name| (name.to_owned(), read_file(name))));
    let settings = read_file(CONNECTOR_FILE).replace("https://payments.example.com", &mock.url);
    assert!(settings.contains(&mock.url));
    let settings: Settings = toml::from_str(&settings).unwrap();
    let connector = Http::new(&settings, &directory, Box::new(|_| ())).unwrap();
    let location = crate::store::testing::create_postgres_location();
    let sandbox = Sandbox::with_store(location, 1, files, |mut connectors| {
        connectors.insert("payments".into(), Arc::new(connector));
        connectors
    });
    SandboxFixture { sandbox: sandbox.unwrap(), spy: Default::default() }
}

fn propose_payout(fixture: &mut SandboxFixture, reference: &str, amount: f64) -> Outcome {
    let arguments = json!({"payee": "payee-7", "amount": amount, "reference": reference});
    let proposal = Proposal::new("payout", arguments).with_key(reference);
    fixture.call(AGENT, |client| client.submit(proposal)).unwrap()
}

#[test]
fn payouts_wait_for_business_hours_and_two_approvers_and_stop_at_the_daily_cap() {
    let mock = MockServer::start();
    let fixture = &mut create_fixture(&mock);

    // Friday evening, before the weekend on which British Summer Time starts.
    fixture.set_time("2030-03-29T18:00:00Z");
    let [small, large] = [("small", 19.99), ("large", 4000.01)].map(|(reference, amount)| {
        let outcome = propose_payout(fixture, reference, amount);
        assert_outcome(&outcome, Status::Deferred, "OUTSIDE_BUSINESS_HOURS");
        outcome.request_id
    });
    fixture.set_time("2030-04-01T07:59:59Z");
    fixture.run_routine_sweep();
    assert_eq!(mock.list_notes(), [""; 0]);
    fixture.set_time("2030-04-01T08:00:00Z");
    fixture.run_routine_sweep();
    assert_eq!(mock.list_notes(), ["19.99"]);
    assert_eq!(fixture.get_status(AGENT, small).status, Status::Executed);

    assert_eq!(fixture.approve("finance-1", large).status, Status::Pending);
    assert_eq!(["finance-2", "lead-1"].map(|person| fixture.count_answerable(person)), [0, 1]);
    assert_eq!(fixture.approve("lead-1", large).status, Status::Executed);

    // 4,020.00 has been paid, so 980.00 remains.
    let excess = propose_payout(fixture, "excess", 980.01);
    assert_outcome(&excess, Status::Denied, "DAILY_CAP_EXCEEDED");
    let remainder = propose_payout(fixture, "remainder", 979.99);
    assert_eq!(fixture.approve("clerk-1", remainder.request_id).status, Status::Executed);
    assert_eq!(propose_payout(fixture, "two pence", 0.02).status, Status::Denied);
    assert_eq!(propose_payout(fixture, "one penny", 0.01).status, Status::Executed);

    fixture.set_time("2030-04-02T09:00:00Z");
    assert_eq!(propose_payout(fixture, "next day", 0.02).status, Status::Executed);
    assert_eq!(mock.list_notes(), ["19.99", "4000.01", "979.99", "0.01", "0.02"]);
    fixture.assert_chain_verifies();
}
