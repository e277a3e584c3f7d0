//! Creates an operation for an HTTP system from commented templates.

use super::examples::find_default_caller;
use super::{ConfigDraft, SetupError, check_name, to_toml_string};
use crate::kernel::Directory;
use crate::workspace::directory::EXAMPLES_SUFFIX;
use crate::workspace::{Workspace, config, connectors};

/// Writes an operation, its policy and its examples, and its connector if there is a `url`.
/// Returns their paths.
pub fn create_operation(
    workspace: &Workspace,
    tool: &str,
    connector: &str,
    url: Option<&str>,
) -> Result<Vec<String>, SetupError> {
    [tool, connector].into_iter().try_for_each(check_name)?;
    let mut draft = ConfigDraft::begin(workspace)?;
    let directory: Directory = config::parse(&draft.files, config::PRINCIPALS)?;
    let caller_line = find_default_caller(&directory)
        .map_or_default(|caller| format!("as = {}\n", to_toml_string(caller)));
    let render_template = |template: &str| {
        template
            .replace("@TOOL@", tool)
            .replace("@CONNECTOR@", connector)
            .replace("as = \"@CALLER@\"\n", &caller_line)
            .replace("\"@URL@\"", &to_toml_string(url.unwrap_or_default()).to_string())
    };
    let mut new_files = vec![
        (format!("operations/{tool}.toml"), include_str!("templates/operation.toml")),
        (format!("policy/{tool}.cedar"), include_str!("templates/policy.cedar")),
        (format!("policy/{tool}{EXAMPLES_SUFFIX}"), include_str!("templates/examples.toml")),
    ];
    let settings = connectors::format_settings_path(connector);
    if url.is_some() {
        new_files.push((settings, include_str!("templates/connector.toml")));
    } else if !draft.files.contains_key(&settings) {
        let advice = "give its address with --url, or name another with --connector";
        return Err(SetupError::Refused(format!("there is no connector `{connector}`; {advice}")));
    }
    for (file, template) in new_files {
        if draft.files.insert(file.clone(), render_template(template)).is_some() {
            let advice = "already exists, and nothing is ever overwritten; choose another name";
            return Err(SetupError::Refused(format!("{file} {advice}")));
        }
    }
    draft.commit()
}
