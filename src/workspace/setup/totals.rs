//! The running totals of a proposal in an example or a dry run.

use std::collections::BTreeSet;

use crate::gateway::Config;
use crate::kernel::{Actor, AssumedTotals, Intent, TotalUsage};
use crate::workspace::error::format_expected_names;

/// Lists the totals that apply if `actor` proposes `intent`, with no `value`.
pub(super) fn list_totals(config: &Config, actor: &Actor, intent: &Intent) -> Vec<TotalUsage> {
    let tenant = config.directory.find_tenant(&actor.person).unwrap_or_default();
    TotalUsage::list(intent, (tenant, &actor.person), &config.keys)
}

/// Fails if `assumed` has a name that is not in `declared`.
pub(super) fn check_total_names(
    assumed: &AssumedTotals,
    declared: BTreeSet<&String>,
) -> Result<(), String> {
    match assumed.0.keys().find(|name| !declared.contains(name)) {
        Some(name) => Err(format!(
            "has the unknown total `{name}`, {}",
            format_expected_names(declared.into_iter())
        )),
        None => Ok(()),
    }
}

/// Sets the prior value of each of `totals` that `assumed` names.
pub(super) fn assume_totals(totals: &mut [TotalUsage], assumed: &AssumedTotals) {
    for total in totals {
        if let Some(prior) = assumed.0.get(&total.name) {
            total.set_prior(Some(*prior));
        }
    }
}
