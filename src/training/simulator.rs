//! Runs the sandbox's gateway one stage at a time, injects faults into its connector calls, and
//! counts its activity.

use std::collections::VecDeque;

use super::Error;
use crate::gateway::{self, Call, CallKind, Client, CommitFault, Local, Pending};
use crate::kernel::{Channel, Event, Outcome, Proposal};
use crate::store::StoreError;
use crate::workspace::Sandbox;

/// A failure to inject between the gateway and an external system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The next write is applied, but its response is lost.
    LoseResponse,
    /// The gateway crashes after its next claim and before the write. A new gateway takes over.
    CrashBeforeWrite,
    /// The gateway crashes after its next write and before recording the result. A new gateway
    /// takes over.
    CrashAfterWrite,
    /// Every connector call times out until the fault is cleared.
    Outage,
}

/// Totals of the gateway's activity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The number of `Decided` receipts.
    pub policy_calls: u64,
    /// The number of `Granted` receipts.
    pub grants: u64,
    /// The number of write commands that reached a connector.
    pub executor_calls: u64,
}

impl Counters {
    pub(super) const NAMES: [&str; 3] = ["policy calls", "grants", "executor calls"];

    pub(super) fn to_array(self) -> [u64; 3] {
        [self.policy_calls, self.grants, self.executor_calls]
    }
}

/// A handle to a submitted proposal, for `Driver::outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent(usize);

struct Request {
    caller: String,
    proposal: Proposal,
    pending_response: Option<Pending<Outcome>>,
    /// The last outcome, and the receipt sequence number at which it was read.
    cached_outcome: Option<(Outcome, i64)>,
}

pub(super) struct GatewaySimulator {
    pub sandbox: Sandbox,
    pub fault: Option<Fault>,
    /// The fault that was injected into the latest write, if any.
    pub triggered_fault: Option<Fault>,
    pub counters: Counters,
    /// Whether there is a change that only a sweep would detect.
    pub needs_sweep: bool,
    last_receipt_sequence: i64,
    requests: Vec<Request>,
}

impl GatewaySimulator {
    pub fn new(seed: u64) -> Result<Self, Error> {
        Ok(Self {
            sandbox: Sandbox::new(seed)?,
            fault: None,
            triggered_fault: None,
            counters: Counters::default(),
            needs_sweep: false,
            last_receipt_sequence: 0,
            requests: Vec::new(),
        })
    }

    pub fn client(&self, id: &str, channel: Channel) -> Result<Local, Error> {
        self.sandbox.gateway.client(id, channel).map_err(|_| Error::unknown("person or agent", id))
    }

    pub fn submit(&mut self, caller: &str, proposal: Proposal) -> Result<Sent, Error> {
        let pending_response =
            Some(self.client(caller, Channel::Library)?.submit(proposal.clone()));
        self.requests.push(Request {
            caller: caller.into(),
            proposal,
            pending_response,
            cached_outcome: None,
        });
        Ok(Sent(self.requests.len() - 1))
    }

    pub fn last_sent(&self) -> Option<Sent> {
        self.requests.len().checked_sub(1).map(Sent)
    }

    /// Returns a request's outcome as its caller sees it, or `None` if the call is still in
    /// progress.
    pub fn outcome(&mut self, Sent(index): Sent) -> Option<Outcome> {
        let request = self.requests.get_mut(index)?;
        // The response to an earlier call may be outdated, and is missing after a crash, so query
        // again below.
        if let Some(pending_response) = &mut request.pending_response {
            let outcome = pending_response.take()?.ok();
            request.pending_response = None;
            request.cached_outcome =
                outcome.map(|outcome| (outcome, -1)).or(request.cached_outcome.take());
        }
        let client = || self.sandbox.client(&request.caller).ok();
        let mut pending = match &request.cached_outcome {
            Some((outcome, sequence))
                if *sequence == self.last_receipt_sequence || is_final(outcome) =>
            {
                return Some(outcome.clone());
            }
            Some((outcome, _)) => client()?.status(outcome.request_id),
            None => client()?.submit(request.proposal.clone()),
        };
        self.process_pending_work();
        let request = self.requests.get_mut(index)?;
        let Some(result) = pending.take() else {
            request.pending_response = Some(pending);
            return None;
        };
        Some(request.cached_outcome.insert((result.ok()?, self.last_receipt_sequence)).0.clone())
    }

    /// Returns the result of a call that needs no stage, such as a list query.
    pub fn resolve_call<T>(&mut self, mut pending: Pending<T>) -> Result<T, Error> {
        self.process_pending_work();
        Ok(pending.take().unwrap_or(Err(gateway::Error::Stopped))?)
    }

    /// Processes all pending work that needs no further stage.
    pub fn process_pending_work(&mut self) {
        loop {
            while self.sandbox.gateway.process_batch(CommitFault::None) {}
            let calls = &mut self.sandbox.gateway.calls;
            let read_index = calls.iter().position(|call| call.kind() == CallKind::Inspect);
            if let Some(call) = read_index.and_then(|index| calls.remove(index)) {
                self.run_call(call);
            } else if calls.is_empty() && std::mem::take(&mut self.needs_sweep) {
                self.sandbox.gateway.sweep_routinely();
            } else {
                return self.update_counters();
            }
        }
    }

    /// Returns the kind of the next pending connector call.
    pub fn next_stage(&self) -> Option<CallKind> {
        self.sandbox.gateway.calls.front().map(Call::kind)
    }

    /// Runs every pending connector call. Returns whether an injected fault crashed the gateway.
    pub fn step(&mut self) -> Result<bool, Error> {
        let calls: VecDeque<Call> = std::mem::take(&mut self.sandbox.gateway.calls);
        let has_crashed = !calls.into_iter().all(|call| self.run_call(call));
        if has_crashed {
            self.sandbox.gateway = self.sandbox.start_gateway()?;
            self.needs_sweep = true;
        }
        self.process_pending_work();
        Ok(has_crashed)
    }

    /// Runs `call`, applying the configured fault. Returns false if the fault crashes the gateway.
    fn run_call(&mut self, call: Call) -> bool {
        let (now, is_write) = (self.sandbox.now(), call.kind() == CallKind::Apply);
        let fault = match self.fault {
            Some(Fault::Outage) => self.fault,
            _ => self.fault.take_if(|_| is_write),
        };
        if is_write {
            self.triggered_fault = fault;
        }
        let reaches_connector = !matches!(fault, Some(Fault::Outage | Fault::CrashBeforeWrite));
        self.counters.executor_calls += u64::from(is_write && reaches_connector);
        let result = match fault {
            None => call.run(now),
            Some(Fault::Outage) => call.time_out().0,
            Some(Fault::LoseResponse) => {
                let (timeout_result, command) = call.time_out();
                drop(command.map(|command| command.run(now)));
                timeout_result
            }
            Some(Fault::CrashBeforeWrite) => return false,
            Some(Fault::CrashAfterWrite) => {
                drop(call.run(now));
                return false;
            }
        };
        self.sandbox.gateway.deliver(result);
        true
    }

    fn update_counters(&mut self) {
        let Ok(store) = self.sandbox.store_and_keys().0.read() else { return };
        // If the read fails, the remaining receipts are counted on the next call.
        drop(store.visit_receipts(self.last_receipt_sequence + 1..=i64::MAX, |signed| {
            match signed.decode().map_err(|_| StoreError::CorruptRow { table: "receipts" })?.event {
                Event::Decided { .. } => self.counters.policy_calls += 1,
                Event::Granted { .. } => self.counters.grants += 1,
                _ => {}
            }
            self.last_receipt_sequence = signed.sequence;
            Ok::<_, StoreError>(())
        }));
    }
}

/// Whether the request and any edit that replaced it have reached a final status.
pub(super) fn is_final(outcome: &Outcome) -> bool {
    !outcome.status.is_open() && outcome.replacement.as_deref().is_none_or(is_final)
}
