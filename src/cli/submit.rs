//! `submit`. One thread reads and submits proposals while another prints results, so a pipe gets
//! each result immediately and a large file fills whole batches. A semaphore bounds the memory in
//! flight.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::input::{self, ItemReader};
use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options, SessionUse};
use crate::api::GatewayClient;
use crate::gateway::{Client, Pending, ProposalPipeline};
use crate::kernel::{Channel, Outcome, Proposal, Status};

/// The limit on proposals in flight. Each counts one unit, plus one for each `UNIT_BYTES` of its
/// size.
const MAX_IN_FLIGHT_UNITS: usize = 1024;
const UNIT_BYTES: usize = 4096;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// JSON Lines, indented JSON or an array [default: stdin]
    file: Option<PathBuf>,
    /// Wait up to this long for each open request. Exit with 0 only if all were executed, and with
    /// 3 if one is still open
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout)]
    wait: Option<Duration>,
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.ok_or("it must be a number of seconds, 0 or more")
}

/// A proposal whose result has not been printed.
struct Submission {
    pending: Pending<Outcome>,
    submitted_at: Instant,
    _permit: Option<OwnedSemaphorePermit>,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    if let Some(remote) = options.connect_remote(Channel::Cli, SessionUse::WithCallerOption)? {
        let items = ItemReader::new(input::open(arguments.file.as_deref())?);
        let remote = Arc::new(remote);
        let gateway = GatewayClient::Remote(remote.clone());
        let submit = move |proposal| Ok(remote.submit(proposal));
        return submit_and_print(&gateway, submit, items, arguments.wait);
    }
    let workspace = options.open_workspace()?;
    let gateway = match arguments.wait {
        // A replay can wait for an older deferred request, which a command's gateway does not probe.
        Some(_) => workspace.gateway()?,
        None => workspace.start_command_gateway()?,
    };
    let client = options.create_client(&gateway, Channel::Cli)?;
    let items = ItemReader::new(input::open(arguments.file.as_deref())?);
    gateway.sweep_for_command(None)?;
    let mut sweeper = gateway.create_proposal_sweeper(&client)?;
    let pipeline = ProposalPipeline::start(&client)?;
    let submit = move |proposal| {
        sweeper.sweep_resource(&proposal)?;
        Ok(pipeline.submit(proposal))
    };
    submit_and_print(&GatewayClient::Local(client), submit, items, arguments.wait)
}

/// `gateway` must outlive the input thread, because results arrive after that thread ends.
fn submit_and_print(
    gateway: &GatewayClient,
    submit: impl FnMut(Proposal) -> Result<Pending<Outcome>, Failure> + Send + 'static,
    items: ItemReader,
    wait_timeout: Option<Duration>,
) -> Result<ExitStatus, Failure> {
    let (sender, submitted) = mpsc::channel();
    // The thread is never joined, because it may be blocked on a pipe when printing fails.
    std::thread::Builder::new()
        .name("input".into())
        .spawn(move || submit_items(submit, items, &sender))
        .map_err(input::to_input_error)?;
    let (mut lines, mut exit_status) = (JsonLinesWriter::new(), ExitStatus::Done);
    loop {
        // Flush the printed results before blocking.
        let Some(next) = submitted
            .try_recv()
            .ok()
            .map_or_else(|| lines.flush().map(|()| submitted.recv().ok()), |next| Ok(Some(next)))?
        else {
            return Ok(exit_status);
        };
        let Submission { mut pending, submitted_at, _permit } = next?;
        let mut outcome =
            pending.take().map_or_else(|| lines.flush().map(|()| pending.wait()), Ok)??;
        if let Some(timeout) = wait_timeout.filter(|_| is_waiting(&outcome)) {
            lines.flush()?;
            let remaining = timeout.saturating_sub(submitted_at.elapsed());
            outcome = wait_for_outcome(gateway, outcome, remaining)?;
        }
        exit_status = exit_status.max(match wait_timeout {
            Some(_) => ExitStatus::after_wait(&outcome),
            None => ExitStatus::from(&outcome),
        });
        lines.write(&outcome)?;
    }
}

/// Whether the request is open and can progress without its caller, which a `granted` one cannot.
fn is_waiting(outcome: &Outcome) -> bool {
    let status = outcome.latest().status;
    status.is_open() && status != Status::Granted
}

/// Returns the result of the request of `outcome` once it no longer waits, or after `timeout`.
fn wait_for_outcome(
    gateway: &GatewayClient,
    mut outcome: Outcome,
    timeout: Duration,
) -> Result<Outcome, Failure> {
    let (id, replayed) = (outcome.request_id, outcome.replayed);
    let follow_changes = async {
        while is_waiting(&outcome) {
            outcome = gateway.wait_for_status_change(&outcome).await?;
        }
        Ok(outcome)
    };
    let runtime = crate::runtime::get_handle().map_err(Failure::cannot_run)?;
    let result = runtime.block_on(async { tokio::time::timeout(timeout, follow_changes).await });
    let mut outcome = result.unwrap_or_else(|_| gateway.client().status(id).wait())?;
    outcome.replayed |= replayed;
    Ok(outcome)
}

fn submit_items(
    mut submit: impl FnMut(Proposal) -> Result<Pending<Outcome>, Failure>,
    items: ItemReader,
    sender: &mpsc::Sender<Result<Submission, Failure>>,
) {
    let semaphore = Arc::new(Semaphore::new(MAX_IN_FLIGHT_UNITS));
    for item in items {
        let submitted = item.and_then(|item| {
            let units = u32::try_from(1 + item.bytes.len() / UNIT_BYTES).unwrap_or(u32::MAX);
            let permit = crate::runtime::block_on(semaphore.clone().acquire_many_owned(units)).ok();
            let pending = submit(Proposal::parse(&item.bytes))?;
            Ok(Submission { pending, submitted_at: Instant::now(), _permit: permit })
        });
        if sender.send(submitted).is_err() {
            return;
        }
    }
}
