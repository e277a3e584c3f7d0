//! The fault menu of a running lesson. Each fault is implemented as script actions.

use std::time::Duration;

use serde_json::Value;

use crate::gateway::Config;
use crate::text::show;
use crate::training::config_edit::ConfigEdit;
use crate::training::model::Output;
use crate::training::player::Player;
use crate::training::script::Action;
use crate::training::{Error, Fault, Script};

const DEFAULT_CASE: &str = "case-509";
const SECOND_APPROVER_POLICY: &str = r#"@outcome("EscalationRecommended")
@reason("SECOND_APPROVER_REQUIRED")
@says("The policy has changed: a second person must now approve this.")
forbid (principal, action == Action::"propose", resource)
unless { context.approvers > 0 };"#;

pub(super) enum FaultItem {
    /// The actions to perform, and the caption to show afterwards.
    Perform(Vec<Action>, String),
    /// Prompts the trainer for a proposal.
    PromptForProposal,
}

/// The faults that are a single action, as `(label, action, caption)`.
const SINGLE_ACTION_FAULTS: [(&str, Action, &str); 5] = [
    (
        "Let ten minutes pass",
        Action::Wait(Duration::from_mins(10)),
        "Ten minutes have passed. A code lasts five minutes and a grant two, so neither is good \
         any more.",
    ),
    (
        "Let five days pass",
        Action::Wait(Duration::from_hours(5 * 24)),
        "Five days have passed. Whatever waited for a person has expired, which is not a decline.",
    ),
    (
        "Lose the response to the next write",
        Action::Fault(Some(Fault::LoseResponse)),
        "The next write will happen, and its response will be lost. Let something run, and watch \
         the executor calls.",
    ),
    (
        "Crash before the next write",
        Action::Fault(Some(Fault::CrashBeforeWrite)),
        "The gateway will die between its next claim and the write. Let something run, and watch \
         another take over.",
    ),
    (
        "Crash after the next write",
        Action::Fault(Some(Fault::CrashAfterWrite)),
        "The gateway will die after its next write, before recording it. Let something run, and \
         watch another take over.",
    ),
];

/// Returns the fault menu's labels and items for the current request.
pub(super) fn build_fault_menu(player: &Player) -> Result<Vec<(String, FaultItem)>, Error> {
    let config = player.driver.sandbox().config()?;
    let mut items = build_resource_items(player);
    items.extend([build_policy_item(&config), build_revoke_item(&player.driver.person)]);
    items.extend(
        SINGLE_ACTION_FAULTS.map(|(label, step, caption)| build_item(label, vec![step], caption)),
    );
    items.push(("Send a proposal of your own".into(), FaultItem::PromptForProposal));
    items.extend(build_switch_user_item(player, &config));
    Ok(items)
}

fn build_item(label: &str, steps: Vec<Action>, caption: &str) -> (String, FaultItem) {
    (label.into(), FaultItem::Perform(steps, caption.into()))
}

fn build_policy_item(config: &Config) -> (String, FaultItem) {
    let mut files: Vec<_> =
        config.registry.iter().map(|operation| &operation.declaration().policy.file).collect();
    files.sort();
    files.dedup();
    // The built-in policy has no file.
    let steps = files.into_iter().filter(|file| !file.is_empty()).map(|file| {
        Action::Configure(ConfigEdit::Append(
            format!("policy/{file}"),
            SECOND_APPROVER_POLICY.into(),
        ))
    });
    let caption = "The policy has changed, so an open review goes stale. Answer it again, and it \
                  then waits for a second person, whom f lets you become.";
    build_item("Change the policy: a second person must approve", steps.collect(), caption)
}

fn build_revoke_item(person: &str) -> (String, FaultItem) {
    let caption = format!(
        "{person} has lost every role and entitlement. The next decision finds that out, whatever \
         was answered."
    );
    build_item(
        &format!("Revoke {person}"),
        vec![Action::Configure(ConfigEdit::Revoke(person.into()))],
        &caption,
    )
}

/// Returns the item that switches to the person whom the agent acts for, or to a supervisor if that
/// person is the current user.
fn build_switch_user_item(player: &Player, config: &Config) -> Option<(String, FaultItem)> {
    let (directory, person) = (&config.directory, &player.driver.person);
    let (id, role) = match directory.agents.get(&player.model.agent) {
        Some(agent) if agent.acts_for != *person => (&agent.acts_for, "Requester"),
        _ => {
            let mut others = directory.people.iter().filter(|(id, _)| *id != person);
            let found = others
                .find(|(_, candidate)| candidate.roles.iter().any(|role| role == "supervisor"))?;
            (found.0, "Supervisor")
        }
    };
    let switch = Action::SwitchUser { person: id.clone(), role: Some(role.into()) };
    let caption = format!(
        "You are now {id}, with that person's own queue. In real use this is somebody else."
    );
    Some(build_item(&format!("Become {id}"), vec![switch], &caption))
}

/// Returns the caption to show after the gateway has recovered from `fault`.
pub(super) fn describe_recovery(fault: Fault) -> Option<&'static str> {
    match fault {
        Fault::LoseResponse => Some(
            "The response was lost. The gateway asked the system about that execution, and did not call the executor again.",
        ),
        Fault::CrashBeforeWrite => Some(
            "The gateway crashed before the write, and another took over. A claimed grant is never used again, so it takes a fresh decision, and a fresh answer.",
        ),
        Fault::CrashAfterWrite => Some(
            "The gateway crashed after the write. Another took over, asked the system about that execution, and did not call the executor again.",
        ),
        Fault::Outage => None,
    }
}

fn build_resource_items(player: &Player) -> Vec<(String, FaultItem)> {
    let id = find_current_resource(player);
    let Ok(record) = player.driver.sandbox().records().get_record(&id) else { return Vec::new() };
    let set = |label: String, changes: &[(&str, Value)], verb: &str| {
        let changes =
            changes.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        let caption = format!(
            "Someone has {verb} {id}, outside the gateway. The host will see that when it next reads the facts."
        );
        (label, FaultItem::Perform(vec![Action::SetFacts(id.clone(), changes)], caption))
    };
    if record.facts.contains_key("state") {
        let is_restricted =
            record.facts.get("sensitivity").is_some_and(|value| value == "Restricted");
        let class = if is_restricted { "Standard" } else { "Restricted" };
        return vec![
            set(format!("Close {id}"), &[("state", "Closed".into())], "closed"),
            set(
                format!("Reclassify {id} as {class}"),
                &[("sensitivity", class.into())],
                "reclassified",
            ),
        ];
    }
    let restrict = record
        .facts
        .contains_key("restricted")
        .then(|| set(format!("Restrict {id}"), &[("restricted", true.into())], "restricted"));
    restrict
        .into_iter()
        .chain([set(format!("Change {id}, which raises its version"), &[], "changed")])
        .collect()
}

/// Returns the resource of the open or selected request, or else that of the script's nearest task.
fn find_current_resource(player: &Player) -> String {
    let current = player.driver.state().current_row().map(|row| row.resource.clone());
    let (past_steps, future_steps) =
        player.script.steps.split_at_checked(player.next_index).unwrap_or_default();
    let mut task_resources =
        future_steps.iter().chain(past_steps.iter().rev()).filter_map(|step| match &step.action {
            Action::Task(task) => Some(task.resource().to_owned()),
            _ => None,
        });
    current
        .filter(|id| !id.is_empty())
        .or_else(|| task_resources.next())
        .unwrap_or(DEFAULT_CASE.into())
}

/// Returns the default case for a note that the trainer writes.
pub(super) fn find_default_case(player: &Player) -> String {
    Some(find_current_resource(player))
        .filter(|id| id.starts_with("case-"))
        .unwrap_or(DEFAULT_CASE.into())
}

/// Parses the trainer's `input` into actions. It is either raw JSON, or note text with script
/// escapes and an optional leading case id.
pub(super) fn parse_custom_proposal(player: &Player, input: &str) -> Result<Vec<Action>, String> {
    let input = input.trim();
    let goal = Action::Goal("Send what the trainer wrote.".into());
    if input.starts_with(['{', '[']) {
        return Ok(vec![goal, Action::Propose(Output::Raw(input.into()))]);
    }
    let current = find_default_case(player);
    let (case, note) = input
        .split_once(' ')
        .filter(|(case, _)| case.starts_with("case-"))
        .unwrap_or((&current, input));
    let quoted = |text: &str| text.replace('"', "\\\"").replace('\n', "\\n");
    let script = Script::parse(&format!("propose \"{}\" \"{}\"", quoted(case), quoted(note)));
    let steps =
        script.map_err(|error| format!("{} was not sent. {}", show(case), error.message))?.steps;
    Ok([goal].into_iter().chain(steps.into_iter().map(|step| step.action)).collect())
}
