//! `tools`.

use crate::api::{self, Format};
use crate::cli::failure::print_message;
use crate::cli::output::JsonLinesWriter;
use crate::cli::{ExitStatus, Failure, Options, SessionUse};
use crate::kernel::Channel;

const MAX_CHAT_TOOL_COUNT: usize = 128;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// Whose shape to print them in
    #[arg(long, value_enum)]
    format: Format,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let operations = match options.connect_remote(Channel::Cli, SessionUse::Always)? {
        Some(remote) => remote.caller.operations.clone(),
        None => {
            let config = options.open_workspace()?.load_config()?;
            for operation in &config.disabled {
                print_message(&format!("warning: an operation is disabled by {}", operation.cause));
            }
            config.operations()
        }
    };
    JsonLinesWriter::print(&api::build_declarations(&operations, arguments.format))?;
    if arguments.format == Format::Openai && operations.len() > MAX_CHAT_TOOL_COUNT {
        print_message(&format!(
            "There are {} tools, and Chat Completions accepts {MAX_CHAT_TOOL_COUNT} in one request. Send only those that the model needs.",
            operations.len()
        ));
    }
    Ok(ExitStatus::Done)
}
