//! Decides stored requests again under the current files, on their recorded facts. It calls no
//! system and writes nothing.

mod recorded;

use serde::Serialize;

use self::recorded::{RecordedAnswer, RecordedDecision, read_decisions};
use crate::gateway::Config;
use crate::kernel::{
    ApprovalKind, ApprovalState, Decision, DecisionContext, Intent, Lookup, Proposal, Record,
    Request, RequestId, Timestamp, TotalUsage, UsageCounters, Verdict, decide_dry_run, json,
    may_review,
};
use crate::store::{ReportEntry, Snapshot, StoreError};

/// How many requests are in memory at a time.
const PAGE_SIZE: usize = 1024;

/// The result for one stored request.
pub enum Replay {
    Unchanged,
    Changed(Box<ChangedOutcome>),
    /// It was erased, policy hid its facts, a total that is now declared was not recorded, or one
    /// of its principals was removed.
    FactsNotKept,
    /// Policy did not decide it: it was invalid, or a built-in rule decided it first.
    NotDecided,
}

/// A recorded decision that would now have another outcome or reason.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedOutcome {
    pub request_id: RequestId,
    pub at: Timestamp,
    pub caller: String,
    pub tool: String,
    pub resource: String,
    /// How many answers the recorded decision had.
    pub answer_count: usize,
    pub was: Outcome,
    pub now: Outcome,
}

#[derive(PartialEq, Serialize)]
pub struct Outcome {
    /// A verdict, or `Rejected`.
    pub outcome: String,
    pub reason: String,
}

impl Outcome {
    fn new(verdict: Verdict, reason: &str) -> Self {
        Self { outcome: format!("{verdict:?}"), reason: reason.to_owned() }
    }
}

/// Calls `visit` with the result for each request in `snapshot`, oldest first.
pub fn replay_requests<E: From<StoreError>>(
    config: &Config,
    snapshot: &Snapshot<'_>,
    mut visit: impl FnMut(Replay) -> Result<(), E>,
) -> Result<(), E> {
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from);
    let mut after = RequestId(i64::MIN);
    loop {
        let entries =
            snapshot.read_report_entries(&snapshot.list_request_ids(after, PAGE_SIZE)?, true)?;
        let Some(last) = entries.last() else { return Ok(()) };
        after = last.request.id;
        let decisions = read_decisions(snapshot, &entries)?;
        let mut jobs: Vec<_> = (entries.iter().zip(decisions))
            .map(|(entry, decisions)| (entry, decisions, Replay::NotDecided))
            .collect();
        std::thread::scope(|scope| {
            for chunk in jobs.chunks_mut(entries.len().div_ceil(thread_count)) {
                scope.spawn(|| {
                    for (entry, decisions, result) in chunk {
                        *result = replay_request(config, entry, decisions);
                    }
                });
            }
        });
        jobs.into_iter().try_for_each(|(.., result)| visit(result))?;
    }
}

/// Replays the first and the last of `decisions` that policy made on the facts that are kept. The
/// first shows whether a person would be asked, and the last whether their answers would suffice.
fn replay_request(config: &Config, entry: &ReportEntry, decisions: &[RecordedDecision]) -> Replay {
    let request = &entry.request;
    let (Some(action), Some(latest)) = (request.action(), decisions.last()) else {
        return Replay::NotDecided;
    };
    let mut comparable =
        decisions.iter().filter(|each| each.is_by_policy && each.facts == latest.facts);
    let Some(first) = comparable.next() else { return Replay::NotDecided };
    let (actor, directory) = (&request.actor, &config.directory);
    let has_principals = directory.resolve_actor(actor.caller(), actor.channel).is_some()
        && latest.answers.iter().all(|answer| directory.people.contains_key(&answer.reviewer));
    let content = entry.content.as_ref().filter(|_| has_principals);
    let parsed = content
        .and_then(|(resource, text)| Some((resource, json::parse_any_size(text.as_bytes()).ok()?)));
    let Some((resource, arguments)) = parsed else { return Replay::FactsNotKept };
    let compare = |recorded: &RecordedDecision, now: Outcome| {
        let was = Outcome::new(recorded.decision.verdict, &recorded.decision.reason);
        (was != now).then(|| {
            Replay::Changed(Box::new(ChangedOutcome {
                request_id: request.id,
                at: recorded.at,
                caller: request.actor.caller().to_owned(),
                tool: action.tool.clone(),
                resource: resource.clone(),
                answer_count: recorded.answers.len(),
                was,
                now,
            }))
        })
    };
    let change = match config.registry.validate(&Proposal::new(&action.tool, arguments)) {
        Err(rejection) => {
            compare(first, Outcome { outcome: "Rejected".into(), reason: rejection.reason })
        }
        Ok(intent) => {
            let Some(inputs) = rebuild_inputs(config, request, &intent, latest) else {
                return Replay::FactsNotKept;
            };
            let replay = |recorded| {
                compare(recorded, decide_again(config, (request, &intent), &inputs, recorded))
            };
            // Totals change between decisions, and only those of the latest are kept.
            let has_own_totals = |each: &&RecordedDecision| {
                inputs.1.is_empty() || each.decision.id == latest.decision.id
            };
            let mut replayable =
                [first].into_iter().chain(comparable.next_back()).filter(has_own_totals).peekable();
            if replayable.peek().is_none() {
                return Replay::NotDecided;
            }
            replayable.find_map(replay)
        }
    };
    change.unwrap_or(Replay::Unchanged)
}

/// Returns the facts and the totals of the `latest` decision, if they are kept.
fn rebuild_inputs(
    config: &Config,
    request: &Request,
    intent: &Intent,
    latest: &RecordedDecision,
) -> Option<(Lookup, Vec<TotalUsage>)> {
    let lookup = match &latest.version {
        _ if latest.decision.shows_facts => request.rebuild_lookup(),
        // An operation that declares no facts can have only its version hidden by policy.
        Some(version) if intent.declaration().facts.is_empty() => {
            Lookup::Found(Record { version: version.clone(), ..Record::default() })
        }
        _ => return None,
    };
    let add_value = |total: TotalUsage| {
        let is_same = |recorded: &&TotalUsage| {
            **recorded == TotalUsage { value: recorded.value, ..total.clone() }
        };
        request.totals().iter().find(is_same).cloned()
    };
    let totals = request.list_totals(intent, &config.keys).into_iter().map(add_value);
    Some((lookup, totals.collect::<Option<_>>()?))
}

fn decide_again(
    config: &Config,
    (request, intent): (&Request, &Intent),
    (lookup, totals): &(Lookup, Vec<TotalUsage>),
    recorded: &RecordedDecision,
) -> Outcome {
    let (directory, now) = (&config.directory, recorded.at);
    // The remaining budget is not recorded, but its exhaustion is.
    let budget = match recorded.decision.reason == Decision::NO_BUDGET {
        true => 0,
        false => UsageCounters::default().remaining_budget(&config.limits, now),
    };
    let context = DecisionContext {
        directory,
        keys: &config.keys,
        lookup,
        budget,
        totals,
        has_unsettled_execution: false,
        write: Default::default(),
        now,
    };
    let decide =
        |approvals: &ApprovalState| decide_dry_run(&request.actor, intent, approvals, &context);
    let mut approvals = ApprovalState { edited: request.replaces.is_some(), ..Default::default() };
    for RecordedAnswer { at, reviewer, kind, is_signed, .. } in &recorded.answers {
        let is_eligible = *kind == ApprovalKind::Acknowledgment
            || may_review(request, intent, request.fact_snapshot(), directory, reviewer, *at);
        let lacks_signature = !is_signed
            && intent.operation().has_signature_rules()
            && decide(&approvals).requires_signature;
        if is_eligible && !lacks_signature {
            approvals.add_answer(*kind, reviewer, directory);
        }
    }
    let result = decide(&approvals);
    Outcome::new(result.verdict, &result.reason)
}
