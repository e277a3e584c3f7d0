//! Finds the teams, members and cover in `principals.toml` that have no effect. They are warnings, since a
//! person may enter the directory only when they first sign in.

use crate::gateway::Config;
use crate::kernel::{Directory, Timestamp};
use crate::workspace::config::{self, ConfigError, Files, PRINCIPALS};

pub(super) fn list_warnings(files: &Files, config: &Config, now: Timestamp) -> Vec<ConfigError> {
    let text = config::get_text(files, PRINCIPALS).unwrap_or_default();
    let (directory, mut warnings) = (&config.directory, Vec::new());
    let mut add_warning = |path: [&str; 3], person_id: &str, cause: &str| {
        let [_, owner, key] = path;
        let message = format!("`{person_id}` in `{key}` of {owner} has no effect: {cause}");
        warnings.push(ConfigError::at_key(PRINCIPALS, text, &path, &message));
    };
    for (name, team) in &directory.teams {
        for member in &team.members {
            if let Some(cause) = find_person_defect(directory, member, &team.tenant) {
                add_warning(["teams", name, "members"], member, cause);
            }
        }
    }
    for (id, person) in &directory.people {
        for cover in &person.covered_by {
            let period = directory.resolve_cover_period(cover);
            let cause = if cover.person == *id {
                Some("nobody is their own cover")
            } else if period.is_empty() {
                Some("`from` is not before `until`")
            } else if period.end <= now {
                Some("`until` has passed")
            } else {
                find_person_defect(directory, &cover.person, &person.tenant)
            };
            if let Some(cause) = cause {
                add_warning(["people", id, "covered_by"], &cover.person, cause);
            }
        }
    }
    // With `[oidc]`, a team can get its members when they sign in.
    let empty_teams = directory.teams.iter().filter(|(_, team)| team.members.is_empty());
    for (name, _) in empty_teams.filter(|_| config.oidc.is_none()) {
        let message =
            format!("the team {name} has no members, so nobody can acknowledge its requests");
        warnings.push(ConfigError::at_key(PRINCIPALS, text, &["teams", name], &message));
    }
    warnings
}

/// Returns why `person_id` cannot represent a requester in `tenant`, if they cannot.
fn find_person_defect(
    directory: &Directory,
    person_id: &str,
    tenant: &str,
) -> Option<&'static str> {
    match directory.people.get(person_id) {
        Some(person) if person.is_auditor() => Some("they are an auditor"),
        Some(person) => (person.tenant != tenant).then_some("they are in another tenant"),
        None if directory.agents.contains_key(person_id) => Some("it is an agent"),
        None if directory.find_team(person_id).is_some() => Some("it is a team"),
        None => Some("there is no such person yet"),
    }
}
