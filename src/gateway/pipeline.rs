//! Submits a long sequence of proposals in order, each together with its facts.
//!
//! Proposals that arrive faster than their connector works would otherwise wait in the store for its
//! capacity, and each need one more batch.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout_at};

use super::error::Error;
use super::local::Local;
use super::messages::Job;
use super::pending::{Pending, Responder};
use super::submission::Submission;
use crate::kernel::{Outcome, Proposal};
use crate::runtime;

/// How long a proposal may wait for its connector's capacity, behind earlier ones too. It is then
/// admitted without its facts, so that a slow system does not delay the proposals for other systems.
const CAPACITY_TIMEOUT: Duration = Duration::from_secs(1);

struct QueuedSubmission {
    submission: Box<Submission>,
    responder: Responder<Outcome>,
    capacity_deadline: Instant,
}

pub struct ProposalPipeline {
    client: Local,
    queue: UnboundedSender<QueuedSubmission>,
}

impl ProposalPipeline {
    pub fn start(client: &Local) -> Result<Self, Error> {
        let runtime = runtime::get_handle().map_err(|error| Error::Store(error.to_string()))?;
        let ((queue, validated), (sender, started)) = (unbounded_channel(), unbounded_channel());
        runtime.spawn(start_reads(client.clone(), validated, sender));
        runtime.spawn(send_jobs(client.clone(), started));
        Ok(Self { client: client.clone(), queue })
    }

    /// Like [`Client::submit`](super::Client::submit). The caller must bound the number of pending results.
    pub fn submit(&self, proposal: Proposal) -> Pending<Outcome> {
        let (responder, pending) = Pending::new();
        let submission = self.client.validate_proposal(proposal);
        let capacity_deadline = Instant::now() + CAPACITY_TIMEOUT;
        drop(self.queue.send(QueuedSubmission { submission, responder, capacity_deadline }));
        pending
    }
}

async fn start_reads(
    client: Local,
    mut validated: UnboundedReceiver<QueuedSubmission>,
    started: UnboundedSender<QueuedSubmission>,
) {
    let gate = &client.handle.context.early_read_gate;
    while let Some(mut queued) = validated.recv().await {
        if let Ok(valid) = &queued.submission.validated
            && let Some(permits) =
                gate.find_permits(&client.caller, &valid.intent.declaration().connector)
        {
            _ = timeout_at(queued.capacity_deadline, permits.wait_until_uncontended()).await;
        }
        client.start_early_read(&mut queued.submission);
        drop(started.send(queued));
    }
}

async fn send_jobs(client: Local, mut started: UnboundedReceiver<QueuedSubmission>) {
    while let Some(QueuedSubmission { mut submission, responder, .. }) = started.recv().await {
        submission.wait_for_facts().await;
        client.start_job(Job::Submit(submission, responder));
    }
}
