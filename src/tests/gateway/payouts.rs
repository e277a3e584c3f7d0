//! Payout operations with a running total, on the sample ledger.

use countersign::workspace::Files;
use serde_json::{Map, Value, json};

use crate::fixture::SandboxFixture;

pub const OPERATION: &str = "operations/payout.toml";
pub const POLICY: &str = "policy/payout.cedar";
pub const WINDOW_SECONDS: i64 = 1200;
pub const CAP_CENTS: i64 = 100_000;
/// Each account has `FEES_PER_AMOUNT` fees of each of these amounts.
pub const AMOUNTS: [f64; 8] = [0.01, 0.1, 0.2, 333.33, 400.0, 600.0, 999.99, -500.0];
pub const FEES_PER_AMOUNT: usize = 4;
pub const ACCOUNTS: [&str; 4] = ["account:A", "account:B", "account:C", "account:D"];

const POLICY_TEXT: &str = r#"permit (principal, action, resource);
@outcome("Denied") @reason("CAP_REACHED") @says("The cap is 1,000.00.") @shows_facts
forbid (principal, action == Action::"propose", resource)
when { context.totals.paid.greaterThan(decimal("1000.00")) };
@outcome("AcknowledgmentRequired") @reason("ACK_REQUIRED") @says("400.00 needs an acknowledgment.")
forbid (principal, action == Action::"propose", resource)
when { context.arguments.parameters.amount_gbp == decimal("400.0") } unless { context.acknowledged };
"#;

/// Adds `payout`, which the ledger executes, and `transfer`, which its caller executes. They share
/// one policy and the total `paid`.
pub fn add_payout_files(files: &mut Files) {
    for (tool, executor) in
        [("payout", "connector = 'sample-ledger'"), ("transfer", "executor = 'caller'")]
    {
        let text = format!(
            "tool = '{tool}'
            description = 'Pays an amount.'
            {executor}
            policy.file = 'payout.cedar'
            arguments.resource = 'resource'
            external.CAP_REACHED.message = 'The cap is reached.'
            totals.paid.argument = 'parameters.amount_gbp'
            totals.paid.per = 'person'
            totals.paid.window_seconds = {WINDOW_SECONDS}
            [arguments.schema.properties]
            resource.type = 'string'
            parameters.type = 'object'
            parameters.additionalProperties = false
            parameters.required = ['fee_event_id', 'amount_gbp']
            parameters.properties = {{ fee_event_id.type = 'string', amount_gbp.type = 'number' }}"
        );
        files.insert(format!("operations/{tool}.toml"), text);
    }
    files.insert(POLICY.into(), POLICY_TEXT.into());
}

fn format_fee_id(amount: f64, index: usize) -> String {
    format!("{amount}/{index}")
}

/// Builds a proposal that pays fee `index` of those with `amount`. The ledger refuses an unknown
/// fee, and one that it has paid.
pub fn build_payout(key: &str, account: &str, amount: f64, index: usize) -> Value {
    let parameters = json!({"fee_event_id": format_fee_id(amount, index), "amount_gbp": amount});
    json!({
        "schemaVersion": 1, "proposalId": key, "modelId": "m", "toolName": "payout",
        "arguments": {"resource": account, "parameters": parameters},
    })
}

impl SandboxFixture {
    pub fn import_payout_accounts(&self) {
        let mut fees = Map::new();
        for (amount, index) in
            AMOUNTS.iter().flat_map(|amount| (0..FEES_PER_AMOUNT).map(|index| (*amount, index)))
        {
            let fee = json!({"amount_gbp": amount, "reversed": false});
            fees.insert(format_fee_id(amount, index), fee);
        }
        for id in ACCOUNTS {
            let facts = json!({"restricted": false, "fees": fees});
            self.import(&json!({"id": id, "version": 1, "facts": facts}));
        }
    }
}
