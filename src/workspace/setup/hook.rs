//! The workspace's part of `operations import --hook`.

use serde::Deserialize;

use super::{ConfigDraft, SetupError};
use crate::kernel::Directory;
use crate::workspace::{Workspace, config};

/// The result of [`import_hook`].
pub struct HookImport {
    /// The paths of the files that did not exist.
    pub added_files: Vec<String>,
    /// The agent that the hook acts as.
    pub agent: String,
    /// The person whom `agent` acts for.
    pub person: String,
}

/// Writes each of `files` that does not exist. Without an `agent`, it selects the one whose id is
/// `host_name`, or else the first in `principals.toml`.
pub fn import_hook(
    workspace: &Workspace,
    host_name: &str,
    files: &[(String, String)],
    agent: Option<&str>,
) -> Result<HookImport, SetupError> {
    #[derive(Deserialize)]
    struct OrderedAgents {
        #[serde(default)]
        agents: toml::Table,
    }
    let mut draft = ConfigDraft::begin(workspace)?;
    let directory: Directory = config::parse(&draft.files, config::PRINCIPALS)?;
    let OrderedAgents { agents } = config::parse(&draft.files, config::PRINCIPALS)?;
    let id = agent
        .or(agents.contains_key(host_name).then_some(host_name))
        .or(agents.keys().next().map(String::as_str));
    let Some((agent, entry)) = id.and_then(|id| directory.agents.get_key_value(id)) else {
        return Err(SetupError::Refused(
            "a hook acts as an agent; add one to principals.toml, and name it with --as".into(),
        ));
    };
    for (path, text) in files {
        draft.files.entry(path.clone()).or_insert_with(|| text.clone());
    }
    Ok(HookImport {
        added_files: draft.commit()?,
        agent: agent.clone(),
        person: entry.acts_for.clone(),
    })
}
