//! `hook`. A host runs the tool if its hook fails or times out, so the work runs on a supervised
//! thread, and every failure before a tool call becomes a denial.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use clap::ValueEnum;

use super::{ExitStatus, Failure, Options, SessionUse};
use crate::api::GatewayClient;
use crate::hook::{self, Connection, Event, EventError, HookError, Host, Phase, Response};
use crate::kernel::Channel;

/// How long the hook may run after `--wait` has elapsed.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The coding agent that writes the event to stdin
    host: Host,
    /// How long to wait for a person; keep it 15 seconds below the host's timeout for the hook
    #[arg(long, value_name = "SECONDS", default_value_t = 45)]
    wait: u32,
}

pub(super) fn run(options: Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let wait_deadline = Instant::now() + Duration::from_secs(arguments.wait.into());
    respond(arguments.host, wait_deadline, move |event| match event.phase {
        Phase::Before => hook::decide_call(event, wait_deadline, || Ok(connect(&options)?)),
        Phase::After => hook::report_call(event, || Ok(connect(&options)?)),
    })
}

/// Responds to the host's event with the usage `error`. Returns `None` if the command line is not
/// that of a known host's hook. The usual exit status 2 then blocks the call in every host.
pub(super) fn handle_usage_error(error: &clap::Error) -> Option<Result<ExitStatus, Failure>> {
    let arguments = std::env::args_os().skip_while(|argument| argument != "hook");
    let host = (arguments.take_while(|argument| argument != "--hook"))
        .find_map(|argument| Host::from_str(argument.to_str()?, false).ok())
        .filter(|_| error.use_stderr() && !io::stdin().is_terminal())?;
    let text = error.to_string();
    let cause = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    let error = HookError(format!("The hook's command line is invalid: {cause}."));
    Some(respond(host, Instant::now(), |_| Err(error)))
}

fn connect(options: &Options) -> Result<Connection, Failure> {
    let (caller, connection) = match options.connect_remote_without_operations(SessionUse::Never)? {
        Some(remote) => {
            let caller = remote.caller.clone();
            (caller, Connection { client: GatewayClient::Remote(Arc::new(remote)), _gateway: None })
        }
        None => {
            let gateway = options.open_workspace()?.start_command_gateway()?;
            let client = options.create_client(&gateway, Channel::Cli)?;
            let caller = client.describe_caller()?;
            (caller, Connection { client: GatewayClient::Local(client), _gateway: Some(gateway) })
        }
    };
    caller.acts_for.map(|_| connection).ok_or_else(|| {
        Failure::cannot_run(
            "A hook must act as an agent: as a person, a model could answer its own requests. Use an agent's id or token.",
        )
    })
}

impl From<Failure> for HookError {
    fn from(failure: Failure) -> Self {
        Self(failure.into_message())
    }
}

/// Reads the event, calls `handle_event`, and prints the response.
fn respond(
    host: Host,
    wait_deadline: Instant,
    handle_event: impl FnOnce(&Event) -> Result<Response, HookError> + Send + 'static,
) -> Result<ExitStatus, Failure> {
    let read_event = move || Event::read(host, io::stdin().lock());
    let response = supervise(wait_deadline + TIMEOUT_MARGIN, read_event, handle_event)?;
    // A failure has exit status 2 and a message on stderr, which also blocks the call.
    writeln!(io::stdout(), "{}", response.to_json(host)).map_err(|error| {
        Failure::cannot_run(format!("The response cannot be written: {error}."))
    })?;
    Ok(ExitStatus::Done)
}

/// Runs `read_event` and `handle_event` on a thread, and converts an error, a panic or the passing
/// of `deadline` to a response. It fails only if the event's sender may be another host.
fn supervise(
    deadline: Instant,
    read_event: impl FnOnce() -> Result<Event, EventError> + Send + 'static,
    handle_event: impl FnOnce(&Event) -> Result<Response, HookError> + Send + 'static,
) -> Result<Response, Failure> {
    let (phase, (sender, receiver)) = (Arc::new(OnceLock::new()), mpsc::channel());
    let shared_phase = phase.clone();
    // If the thread does not start, `sender` is dropped as it is after a panic.
    drop(std::thread::Builder::new().name("hook".into()).stack_size(8 << 20).spawn(move || {
        let result = read_event().map(|event| {
            shared_phase.get_or_init(|| event.phase);
            handle_event(&event)
        });
        drop(sender.send(result));
    }));
    let cause = match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        Ok(Ok(Ok(response))) => return Ok(response),
        Ok(Ok(Err(HookError(message)))) => message,
        Ok(Err(error @ EventError::Unsupported(..))) => return Err(Failure::cannot_run(error)),
        Ok(Err(error)) => error.to_string(),
        Err(mpsc::RecvTimeoutError::Timeout) => "The hook timed out.".into(),
        Err(mpsc::RecvTimeoutError::Disconnected) => "The hook had an internal error.".into(),
    };
    Ok(match phase.get() {
        Some(Phase::After) => Response::Warning(format!(
            "Countersign could not record the outcome of this call, so it may stay `unknown`. Cause: {cause}"
        )),
        _ => Response::Deny(format!(
            "Countersign could not decide this call, so it was blocked and did not run. Tell the user, and do not work around it. Cause: {cause}"
        )),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supervise_panic(event_name: &str) -> Response {
        let event = format!(
            r#"{{"hook_event_name":"{event_name}","cwd":"/","tool_name":"Bash","tool_input":{{}}}}"#
        );
        let read_event = move || Event::read(Host::ClaudeCode, event.as_bytes());
        supervise(Instant::now() + TIMEOUT_MARGIN, read_event, |_| panic!("injected")).unwrap()
    }

    #[test]
    fn a_panic_denies_before_the_call_and_warns_after_it() {
        let (before, after) = (supervise_panic("PreToolUse"), supervise_panic("PostToolUse"));
        assert!(matches!(before, Response::Deny(reason) if reason.contains("internal error")));
        assert!(matches!(after, Response::Warning(message) if message.contains("internal error")));
    }
}
