//! The facts for a decision are read before its proposal or its answer reaches the engine. That
//! input and the decision then share a commit.
//!
//! The engine uses such a read only if no other write to the resource is open, and none has released
//! it since the read began. It therefore sees what a read at the head of the queue would have seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::call::read_first_facts;
use super::caller::Caller;
use super::config::{Config, ConfigSnapshot};
use super::connector_permits::ConnectorPermits;
use super::handle::{Executor, GatewayHandle};
use crate::kernel::{Intent, Lookup};
use crate::runtime::block_on;
use crate::store::ReleasePosition;

/// How long an input may wait for its read. After that it is committed alone, so that a slow system
/// delays neither its receipt nor the response to a repeat.
const MAX_WAIT: Duration = Duration::from_millis(20);
/// A caller gains one credit for each input that could use an early read, up to this many.
const MAX_CREDIT: u8 = 2 * REQUIRED_CREDIT;
/// The credit that a caller needs for the early read of a proposal. It keeps discarded reads rare.
pub(super) const REQUIRED_CREDIT: u8 = 8;
/// The credit that a caller loses when its resource has another open write.
const CONTENTION_COST: u8 = 2;

/// The facts, and the connector's capacity that their read took.
pub(super) type EarlyFacts = (Lookup, OwnedSemaphorePermit);

/// The input that an early read is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EarlyReadKind {
    Proposal,
    Answer,
}

/// A fact read that started before the engine got its input.
pub(super) struct EarlyRead {
    /// A position that the release log had reached before the read began.
    pub position: ReleasePosition,
    /// The configuration whose connector makes the read.
    pub config: Arc<Config>,
    /// Until when its input may wait for it.
    wait_deadline: Instant,
    receiver: oneshot::Receiver<EarlyFacts>,
    received: Option<EarlyFacts>,
    _read_counter: Arc<()>,
}

impl EarlyRead {
    /// Starts to read the facts of `intent`, if the gate lets `caller`.
    pub fn start(
        handle: &GatewayHandle,
        loaded: &ConfigSnapshot,
        caller: &Caller,
        intent: &Arc<Intent>,
        kind: EarlyReadKind,
    ) -> Option<Self> {
        (!handle.is_stopping.load(SeqCst)).then_some(())?;
        (loaded.error.is_none() && loaded.require_in_force().is_ok()).then_some(())?;
        let name = &intent.declaration().connector;
        let (position, permit, _read_counter) =
            handle.context.early_read_gate.try_acquire(caller, name, kind)?;
        let (connector, intent) = (loaded.config.connectors.get(name)?.clone(), intent.clone());
        if kind == EarlyReadKind::Proposal {
            intent.bind_actor(&caller.resolve_actor(&loaded.config).ok()?);
        }
        let (sender, receiver) = oneshot::channel();
        let read = async move {
            let lookup = match kind {
                EarlyReadKind::Proposal => read_first_facts(&*connector, &intent).await,
                EarlyReadKind::Answer => connector.read_facts(&intent, false).await,
            };
            drop(sender.send((lookup, permit)));
        };
        match handle.executor {
            Executor::Runtime(runtime) => drop(runtime.spawn(read)),
            Executor::Manual(_) => block_on(read),
        }
        Some(Self {
            position,
            config: loaded.config.clone(),
            wait_deadline: Instant::now() + MAX_WAIT,
            receiver,
            received: None,
            _read_counter,
        })
    }

    /// Waits for the facts, until `MAX_WAIT` after the start of the read.
    pub async fn wait_for_facts(&mut self) {
        let result = tokio::time::timeout_at(self.wait_deadline.into(), &mut self.receiver).await;
        self.received = result.ok().and_then(Result::ok);
    }

    /// Takes the facts if they have arrived. The error is `Closed` if the connector panicked.
    pub fn try_take(&mut self) -> Result<EarlyFacts, TryRecvError> {
        self.received.take().map_or_else(|| self.receiver.try_recv(), Ok)
    }

    /// Waits for facts that [`Self::try_take`] reported as `Empty`.
    pub async fn receive(self) -> Option<EarlyFacts> {
        self.receiver.await.ok()
    }
}

/// Which callers get an early read. The engine writes it, and callers' threads read it.
#[derive(Default)]
pub(super) struct EarlyReadGate(Mutex<GateState>);

#[derive(Default)]
struct GateState {
    required_credit: u8,
    position: ReleasePosition,
    /// The callers whose recent inputs could have used an early read. So a caller who
    /// retries or queues writes on one resource causes no further reads.
    callers: BTreeMap<Arc<str>, CallerEntry>,
}

#[derive(Default)]
struct CallerEntry {
    credit: u8,
    allowance: usize,
    /// Each of the caller's early reads holds a clone.
    read_counter: Arc<()>,
    /// The permits of each connector that the caller has used, by name.
    permits: BTreeMap<String, Arc<ConnectorPermits>>,
}

impl EarlyReadGate {
    pub fn set_required_credit(&self, credit: u8) {
        self.0.lock().required_credit = credit;
    }

    /// Records a `position` that has been committed.
    pub fn set_position(&self, position: ReleasePosition) {
        self.0.lock().position = position;
    }

    /// Lets `caller` have up to `allowance` early reads that the engine has not taken yet.
    pub fn enable(
        &self,
        caller: &Caller,
        allowance: usize,
        (connector, permits): (&str, &Arc<ConnectorPermits>),
    ) {
        let callers = &mut self.0.lock().callers;
        let entry = callers.entry(caller.id.clone()).or_default();
        (entry.credit, entry.allowance) = (MAX_CREDIT.min(entry.credit + 1), allowance);
        if !entry.permits.contains_key(connector) {
            entry.permits.insert(connector.to_owned(), permits.clone());
        }
    }

    /// Records that `caller` could not have used an early read, because of another write.
    pub fn record_contention(&self, caller: &Caller) {
        let callers = &mut self.0.lock().callers;
        match callers.get_mut(&caller.id) {
            Some(entry) if entry.credit > CONTENTION_COST => entry.credit -= CONTENTION_COST,
            _ => drop(callers.remove(&caller.id)),
        }
    }

    pub fn disable(&self, caller: &Caller) {
        self.0.lock().callers.remove(&caller.id);
    }

    pub fn disable_all(&self) {
        self.0.lock().callers.clear();
    }

    pub fn is_enabled(&self, caller: &Caller) -> bool {
        self.0.lock().callers.contains_key(&caller.id)
    }

    /// Returns the permits of `connector`, if a proposal of `caller` needs only one for an early read.
    pub fn find_permits(&self, caller: &Caller, connector: &str) -> Option<Arc<ConnectorPermits>> {
        let state = self.0.lock();
        state.find_eligible_caller(caller, EarlyReadKind::Proposal)?.permits.get(connector).cloned()
    }

    fn try_acquire(
        &self,
        caller: &Caller,
        connector: &str,
        kind: EarlyReadKind,
    ) -> Option<(ReleasePosition, OwnedSemaphorePermit, Arc<()>)> {
        let state = self.0.lock();
        let entry = state.find_eligible_caller(caller, kind)?;
        let permit = entry.permits.get(connector)?.try_acquire_uncontended()?;
        Some((state.position, permit, entry.read_counter.clone()))
    }
}

impl GateState {
    fn find_eligible_caller(&self, caller: &Caller, kind: EarlyReadKind) -> Option<&CallerEntry> {
        let entry = self.callers.get(&caller.id)?;
        let has_credit = kind == EarlyReadKind::Answer || entry.credit >= self.required_credit;
        (has_credit && Arc::strong_count(&entry.read_counter) <= entry.allowance).then_some(entry)
    }
}
