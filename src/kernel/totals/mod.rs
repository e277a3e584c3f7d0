//! Running totals: the sum of one argument over a sliding window, which policy reads as
//! `context.totals.NAME`.

mod history;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::history::{TotalChange, TotalHistory};
use super::policy::Rule;
use super::subschemas::TypedSchema;
use super::{Decimal, Decision, Declaration, Fingerprint, Intent, Keyring, json};

/// 366 days.
const MAX_WINDOW_SECONDS: u32 = 31_622_400;
/// The maximum number of totals of one operation.
const MAX_TOTAL_COUNT: usize = 16;

/// One `[totals.NAME]` table. Operations that declare the same name and `per` share the total.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TotalDeclaration {
    /// The dotted path of the integer or number argument to sum.
    pub argument: String,
    /// Whose requests are summed.
    pub per: TotalScope,
    /// For how long after its grant an amount counts.
    pub window_seconds: u32,
}

/// The requests that share a total. They are always of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TotalScope {
    /// Those of one person and their agents, or of one team's agents.
    Person,
    /// All of the tenant's requests.
    Tenant,
    /// Those that name one resource.
    Resource,
}

impl TotalScope {
    /// Its name in an operation's file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Person => "person",
            Self::Tenant => "tenant",
            Self::Resource => "resource",
        }
    }
}

/// One total as it applies to one request. It is stored, so its fields must not be reordered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TotalUsage {
    pub name: String,
    /// Identifies the total's [`TotalHistory`].
    pub key: Fingerprint,
    pub window_seconds: u32,
    /// What the request adds, which is never negative. `None` if its argument has no exact decimal.
    pub amount: Option<Decimal>,
    /// The total including `amount`. `None` before [`Self::set_prior`], and on overflow.
    pub value: Option<Decimal>,
}

impl TotalUsage {
    /// Lists the totals of the operation of `intent`, for a request of `person` in `tenant`.
    pub fn list(intent: &Intent, (tenant, person): (&str, &str), keys: &Keyring) -> Vec<Self> {
        let content = intent.content();
        let create_usage = |(name, declared): (&String, &TotalDeclaration)| {
            let owner = match declared.per {
                TotalScope::Person => person,
                TotalScope::Tenant => "",
                TotalScope::Resource => &content.resource,
            };
            let amount = match json::find_by_path(&content.arguments, &declared.argument) {
                None | Some(Value::Null) => Some(Decimal::ZERO),
                Some(value) => Decimal::from_json(value).map(|amount| amount.max(Decimal::ZERO)),
            };
            let fields = [name, declared.per.name(), tenant, owner].map(str::as_bytes);
            Self {
                name: name.clone(),
                key: keys.fingerprint("total", &fields),
                window_seconds: declared.window_seconds,
                amount,
                value: None,
            }
        };
        intent.declaration().totals.iter().map(create_usage).collect()
    }

    /// Computes `value` from `prior`, the total before this request, which is `None` on overflow.
    pub fn set_prior(&mut self, prior: Option<Decimal>) {
        self.value = prior.zip(self.amount).and_then(|(prior, amount)| prior.checked_add(amount));
    }
}

/// The totals before a request, as an example or a dry run assumes them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct AssumedTotals(pub(crate) BTreeMap<String, Decimal>);

impl TryFrom<Map<String, Value>> for AssumedTotals {
    type Error = String;

    fn try_from(values: Map<String, Value>) -> Result<Self, String> {
        let convert = |(name, value): (String, Value)| match Decimal::from_json(&value) {
            Some(total) if total >= Decimal::ZERO => Ok((name, total)),
            _ => Err(format!(
                "the total `{name}` is {value}; write a number that is not negative, with at most 4 decimal places"
            )),
        };
        values.into_iter().map(convert).collect::<Result<_, _>>().map(Self)
    }
}

/// The denial for a total of `declaration` that has no value in `totals`, if there is one.
pub(super) fn deny_inexact_total(declaration: &Declaration, totals: &[TotalUsage]) -> Option<Rule> {
    declaration.totals.iter().find_map(|(name, declared)| {
        match totals.iter().find(|usage| usage.name == *name) {
            Some(TotalUsage { value: Some(_), .. }) => None,
            Some(TotalUsage { amount: None, .. }) => {
                Some(Rule::deny_inexact(Decision::ARGUMENT_NOT_EXACT, &declared.argument))
            }
            _ => Some(Rule::deny_inexact("TOTAL_OUT_OF_RANGE", &format!("totals.{name}"))),
        }
    })
}

impl Declaration {
    /// Checks each `[totals.NAME]` table against the other keys and the argument schema.
    pub(super) fn check_totals(&self) -> Result<(), String> {
        if self.totals.len() > MAX_TOTAL_COUNT {
            return Err(format!("`totals` has more than {MAX_TOTAL_COUNT} entries; remove some"));
        }
        for (name, TotalDeclaration { argument, per, window_seconds }) in &self.totals {
            let typed = TypedSchema::find_property(&self.arguments.schema, argument.split('.'))
                .and_then(TypedSchema::resolve);
            if !typed.is_some_and(|typed| ["integer", "number"].contains(&typed.type_name)) {
                return Err(format!(
                    "`totals.{name}.argument` is `{argument}`, which is not an integer or a number in `arguments.schema`; correct the path or the schema"
                ));
            }
            if !(1..=MAX_WINDOW_SECONDS).contains(window_seconds) {
                return Err(format!(
                    "`totals.{name}.window_seconds` must be from 1 to {MAX_WINDOW_SECONDS}"
                ));
            }
            if *per == TotalScope::Resource && self.arguments.resource.is_none() {
                return Err(format!(
                    "`totals.{name}.per` is \"resource\", but the operation names none; set `arguments.resource`"
                ));
            }
            if !self.writes {
                return Err(format!(
                    "`totals.{name}` would never increase, because a read gets no grant; remove it, or set `writes = true`"
                ));
            }
        }
        Ok(())
    }
}
