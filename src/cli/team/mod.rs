//! The commands for remote and agent access: `serve`, `login`, `logout`, `token`, `mcp` and `tools`.

mod login;
mod mcp;
mod serve;
mod token;
mod tools;

use super::{ExitStatus, Failure, Options};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Serve HTTP and MCP to agents and remote consoles
    Serve(serve::Arguments),
    /// Sign in to --server through its OpenID Connect provider
    Login,
    /// End your sign-in to --server on this machine
    Logout,
    /// Create, list and revoke the tokens that `serve` accepts
    #[command(subcommand)]
    Token(token::Command),
    /// Serve MCP over stdio, for an agent
    Mcp,
    /// Print the operations as tool declarations for a model
    Tools(tools::Arguments),
}

pub(super) fn run(options: &Options, command: Command) -> Result<ExitStatus, Failure> {
    match command {
        Command::Serve(arguments) => serve::run(options, arguments),
        Command::Login => login::run_login(options),
        Command::Logout => login::run_logout(options),
        Command::Token(command) => token::run(options, &command),
        Command::Mcp => mcp::run(options),
        Command::Tools(arguments) => tools::run(options, &arguments),
    }
}
