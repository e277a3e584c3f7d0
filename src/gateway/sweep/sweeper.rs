//! The sweeper's state between passes, and the order of the steps within one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::erasure::Eraser;
use super::indexing::Indexer;
use super::pass::{Pass, SweepPlan};
use super::probes::Prober;
use super::reviewers::{Reassignment, TimedReassignment};
use super::scope::SweepScope;
use crate::gateway::config::ConfigSnapshot;
use crate::gateway::context::Context;
use crate::gateway::messages::SweepToken;
use crate::gateway::outcome::resolve_replacement;
use crate::gateway::readers::ReaderPool;
use crate::kernel::{Digest, RequestId, Timestamp};
use crate::store::{Store, StoreError};

pub(in crate::gateway) struct Sweeper {
    context: Arc<Context>,
    state: SweepState,
    corrupt_requests: BTreeSet<RequestId>,
    /// The message of the last pass's error, so that a persistent error is logged once.
    last_error: Option<String>,
    quiet_period: Option<QuietPeriod>,
}

/// The maximum time between two passes over a shared store in which nothing changes.
const MAX_QUIET_SECONDS: i64 = 60;

/// The conditions under which a pass over a shared store would again find nothing.
struct QuietPeriod {
    store_version: i64,
    loaded: ConfigSnapshot,
    end: Timestamp,
}

struct SweepState {
    prober: Prober,
    reassignment: Reassignment,
    timed_reassignment: TimedReassignment,
    eraser: Eraser,
    /// `None` in a short-lived command.
    indexer: Option<Indexer>,
    /// The hash of the configuration in the last pass.
    config_hash: Digest,
}

impl Sweeper {
    /// If `is_for_command` is true, routine sweeps probe external systems only for new requests.
    pub fn new(context: Arc<Context>, is_for_command: bool) -> Self {
        let first_external_id =
            if is_for_command { RequestId::floor_at(context.now()) } else { RequestId(0) };
        let steps = SweepState {
            prober: Prober::new(first_external_id),
            reassignment: Reassignment::default(),
            timed_reassignment: TimedReassignment::default(),
            eraser: Eraser::default(),
            indexer: (!is_for_command).then(Indexer::default),
            config_hash: Digest::default(),
        };
        let corrupt_requests = BTreeSet::new();
        Self { context, state: steps, corrupt_requests, last_error: None, quiet_period: None }
    }

    /// Whether a routine pass can be skipped, which keeps an idle host from querying a shared store.
    pub fn is_quiet(&self) -> bool {
        self.quiet_period.as_ref().is_some_and(|period| {
            self.get_store_version() == Some(period.store_version)
                && self.context.now() < period.end
                && self.context.config.load().is_same(&period.loaded)
        })
    }

    fn get_store_version(&self) -> Option<i64> {
        self.context.location.as_shared()?.get_notified_version()
    }

    /// Runs one pass over a snapshot of `store`. An error is logged and sent to `token`, and the
    /// work that was found before it is still returned.
    pub fn plan(
        &mut self,
        store: Result<&mut Store, StoreError>,
        scope: SweepScope,
        token: &SweepToken,
    ) -> SweepPlan {
        let (loaded, mut plan) = (self.context.config.load(), SweepPlan::default());
        let store_version = self.get_store_version().filter(|_| scope == SweepScope::Routine);
        self.quiet_period = None;
        let result = store.and_then(Store::read).and_then(|snapshot| {
            let mut pass = Pass {
                context: &self.context,
                snapshot: &snapshot,
                loaded,
                scope,
                token,
                now: self.context.now(),
                plan: SweepPlan::default(),
                corrupt_requests: &mut self.corrupt_requests,
            };
            let result = self.state.run(&mut pass).and_then(|()| {
                let is_empty = pass.plan.slices.is_empty() && !pass.plan.has_more;
                if let Some(store_version) = store_version.filter(|_| is_empty) {
                    let (end, loaded) = (self.state.find_quiet_end(&pass)?, pass.loaded.clone());
                    self.quiet_period = Some(QuietPeriod { store_version, loaded, end });
                }
                Ok(())
            });
            plan = pass.plan;
            result
        });
        let message = result.as_ref().err().map(StoreError::to_string);
        if let Err(error) = result {
            if message != self.last_error {
                tracing::error!(event = "sweep-failed", error = %error);
            }
            token.fail(&error.into());
            plan.has_more = false;
        }
        self.last_error = message;
        plan
    }

    /// Empties the write-ahead log if it may hold erased content. Call it after a plan is applied.
    pub fn truncate_wal(&mut self, readers: &ReaderPool) {
        if self.state.eraser.is_wal_dirty {
            self.state.eraser.is_wal_dirty =
                !readers.with_store(|store| store?.truncate_wal()).unwrap_or(false);
        }
    }
}

impl SweepState {
    /// Returns the earliest time at which work can become due without a commit. An erasure is late
    /// by a tenth of its period at most.
    fn find_quiet_end(&self, pass: &Pass<'_>) -> Result<Timestamp, StoreError> {
        let (config, now) = (&pass.loaded.config, pass.now);
        let periods = config.retention_seconds.into_iter().chain([config.read_output_seconds]);
        let latest =
            now.plus_seconds(periods.map(|seconds| seconds / 10).fold(MAX_QUIET_SECONDS, i64::min));
        if pass.loaded.mismatch.is_some() {
            return Ok(latest);
        }
        let times = [
            pass.plan.repeat_at,
            self.prober.find_next_due_time(now),
            pass.snapshot.find_next_deadline()?,
        ];
        Ok(times.into_iter().flatten().fold(latest, Timestamp::min))
    }

    fn run(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        if pass.loaded.mismatch.is_some() {
            return Ok(());
        }
        if std::mem::replace(&mut self.config_hash, pass.loaded.config.hash) != self.config_hash {
            self.prober.reset_backoff();
        }
        match pass.scope {
            SweepScope::Deferred(id) => self.prober.plan_single_probe(pass, id),
            SweepScope::Request(id) => {
                let mut rows = pass.snapshot.rows();
                // The command reports a missing or corrupt request itself.
                let Ok(Some(request)) = rows.get_request(id) else { return Ok(()) };
                let request = resolve_replacement(&mut rows, &request)?.unwrap_or(request);
                let Some(action) = request.action().filter(|_| request.status().is_open()) else {
                    return Ok(());
                };
                pass.scope = SweepScope::Resource(action.resource);
                self.run(pass)?;
                self.prober.plan_single_probe(pass, request.id)
            }
            SweepScope::Resource(_) => {
                self.prober.plan_probes(pass)?;
                pass.plan_takeovers()
            }
            SweepScope::Routine | SweepScope::Full | SweepScope::Startup => {
                pass.plan_expiries()?;
                pass.plan_takeovers()?;
                self.prober.plan_probes(pass)?;
                if pass.loaded.error.is_some() {
                    return Ok(());
                }
                self.reassignment.plan_next_requests(pass)?;
                self.timed_reassignment.plan_next_requests(pass)?;
                self.indexer.iter_mut().try_for_each(|indexer| indexer.plan_block_writes(pass))?;
                self.eraser.plan_erasures(pass)
            }
        }
    }
}
