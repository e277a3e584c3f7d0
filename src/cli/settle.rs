//! `settle`.

use super::failure::print_message;
use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options, parse_request_id};
use crate::gateway::{Client, Error};
use crate::kernel::{ManualResolution, Status};
use crate::text;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The `requestId` of a result whose status is `unknown`
    request_id: String,
    /// What you found in the outside system; recorded only if the system itself cannot say
    #[arg(long, value_enum, value_name = "FINDING")]
    found: Option<FindingArgument>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FindingArgument {
    /// The effect is there
    Written,
    /// It is not; the request fails, or after a restore waits for a new answer
    NotWritten,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let workspace = options.open_workspace()?;
    let gateway = workspace.start_command_gateway()?;
    let client = options.create_optional_client(&gateway)?;
    let id = parse_request_id(&arguments.request_id)?;
    gateway.sweep_for_command(Some(id))?;
    let request = workspace.open_store()?.read()?.rows().get_request(id)?.ok_or(Error::NotFound)?;
    let finding = arguments.found.map(|found| match found {
        FindingArgument::Written => ManualResolution::Written,
        FindingArgument::NotWritten => ManualResolution::NotWritten,
    });
    let config = gateway.config();
    let is_in_tenant = |person: &str| {
        config.directory.find_tenant(person).is_some_and(|tenant| request.belongs_to(tenant))
            && !config.directory.people.get(person).is_some_and(|person| person.is_auditor())
    };
    let has_person = config.directory.has_responsible_person(&request, gateway.now());
    let (outcome, may_record) = match (options.caller.as_deref(), client) {
        (Some(name), _) if !has_person && is_in_tenant(name) => {
            (gateway.settle_as_administrator(name, id, finding), true)
        }
        (_, Some(client)) => {
            let may_settle = client.detail(id).wait().is_ok_and(|it| it.row.permissions.settle);
            (client.settle(id, finding), may_settle)
        }
        _ if has_person && finding.is_some() => {
            let is_team = config.directory.find_team(&request.actor.person).is_some();
            return Err(Failure::cannot_run(format!(
                "A finding is recorded in a person's name, so nothing changed. Give --as {}{}.",
                if is_team { "with a member of " } else { "" },
                text::show(&request.actor.person)
            )));
        }
        _ => (gateway.settle_as_administrator(&get_administrator_name(), id, finding), true),
    };
    let outcome = outcome.wait()?;
    JsonLinesWriter::print(&outcome)?;
    let is_released = request.is_restored() && may_record && outcome.status != Status::Unknown;
    match (finding, outcome.status) {
        (Some(ManualResolution::Written), Status::Executed)
        | (Some(ManualResolution::NotWritten), Status::Failed) => Ok(ExitStatus::Done),
        (Some(ManualResolution::NotWritten), status) if is_released && !status.has_run() => {
            Ok(ExitStatus::Done)
        }
        (Some(_), status) => Err(Failure::refused(format!(
            "Your finding was not recorded: the request is `{}`. Only its own person can record one, or their cover or a member of its team, and only while the system cannot say.",
            status.name()
        ))),
        (None, Status::Unknown) => {
            let caller_hint = if has_person { ", as the request's own person" } else { "" };
            let cause = match request.is_caller_executed() {
                true => "The caller has not reported whether this ran. Check its effect",
                false => "The system cannot say whether this ran. Look there",
            };
            print_message(&format!(
                "{cause}, then repeat this with --found written or --found not-written{caller_hint}."
            ));
            Ok(ExitStatus::Done)
        }
        (None, _) => Ok(ExitStatus::from(&outcome)),
    }
}

/// The name that receipts record for an administrator without `--as`: the login name or the user
/// id.
fn get_administrator_name() -> String {
    let login = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let login = login.filter(|login| !login.is_empty());
    let user_id = || rustix::process::getuid().as_raw().to_string();
    format!("administrator:{}", login.unwrap_or_else(user_id))
}
