//! Runs a filter over one person's queue or history.

use std::ops::{ControlFlow, RangeInclusive};

use jiff::tz::{Offset, TimeZone};

use super::fields::SearchFields;
use super::filter::{Filter, Term};
use super::matcher::Matcher;
use super::normalize::fold_case;
use crate::gateway::error::Error;
use crate::gateway::queries::ReviewerQueries;
use crate::gateway::views::{Anchor, List, Listing, Page, Row, Scan};
use crate::kernel::{ApprovalKind, Representation, Request, RequestId, State};
use crate::store::{Direction, ListEntry, ListOwner};

/// The work that a bounded scan does on each side of its anchor. A unit takes about a microsecond.
const SCAN_BUDGET: usize = 30_000;
/// The least part of the budget that each of several merged histories gets.
const MIN_OWNER_BUDGET: usize = 1000;
const ENTRY_BYTES_PER_UNIT: usize = 512;
const BLOOM_BYTES_PER_UNIT: usize = 4096;
const BLOCK_COST: usize = 4;
const DECODE_COST: usize = 8;
/// The cost of a match that policy then hides.
const HIDDEN_MATCH_COST: usize = 200;

pub struct Search<'a> {
    queries: &'a ReviewerQueries<'a>,
    matcher: Matcher<'a>,
    hint: Option<String>,
    unknown_key: Option<String>,
}

/// The progress of a scan of History in one direction.
struct ScanState {
    direction: Direction,
    /// The matches, nearest to the anchor first.
    rows: Vec<Row>,
    row_limit: usize,
    budget: usize,
    /// Whether the scan stopped before the end of the history.
    has_more: bool,
    /// The anchor with which to continue, if the scan stopped because `budget` was used up.
    resume_id: Option<RequestId>,
}

impl<'a> Search<'a> {
    pub fn new(queries: &'a ReviewerQueries<'a>, listing: &Listing) -> Self {
        let (viewer, time_zone) = (&queries.viewer, resolve_time_zone(listing));
        let Filter { terms, hint, unknown_key } =
            Filter::parse(&listing.filter, viewer.now, &time_zone);
        let includes_reads = listing.list != List::History
            || !listing.hides_reads
            || Filter::selects_reads(&listing.filter);
        let matcher = Matcher::new(terms, viewer.config, time_zone, includes_reads);
        Self { queries, matcher, hint, unknown_key }
    }

    pub fn has_terms(&self) -> bool {
        self.matcher.terms().next().is_some()
    }

    /// Returns advice on the filter. A term that is valid but probably a mistake gets advice only
    /// if `is_result_empty` is true.
    pub fn find_hint(self, is_result_empty: bool) -> Option<String> {
        if self.hint.is_some() || !is_result_empty {
            return self.hint;
        }
        let registry = &self.queries.viewer.config.registry;
        let list_tools = || registry.iter().map(|operation| operation.declaration().tool.as_str());
        let operation_hint = self.matcher.terms().find_map(|term| match term {
            Term::Operation(part) if !list_tools().any(|tool| fold_case(tool).contains(part)) => {
                let tools = list_tools().collect::<Vec<_>>().join(", ");
                Some(format!("No operation has \"{part}\" in its name. They are: {tools}."))
            }
            _ => None,
        });
        operation_hint.or(self.unknown_key.map(|key| {
            format!("{key}: is not op:, by:, status: or since:, so it was searched for as text.")
        }))
    }

    /// Returns those of the queued `ids` that match.
    pub fn filter_queue(&self, ids: Vec<RequestId>) -> Result<Vec<RequestId>, Error> {
        if !self.has_terms() {
            return Ok(ids);
        }
        let ReviewerQueries { snapshot, viewer } = self.queries;
        // Until reviewers are reassigned, the queue may have requests that policy now hides, and
        // the number of matches would disclose their content. A shared queue may also have
        // requests outside the viewer's scope.
        let needs_access_check = snapshot.get_reviewers_as_of()? != Some(viewer.config.hash)
            || viewer.has_content_limits();
        let mut matching_ids = Vec::new();
        for id in snapshot.prefetch_each(&ids) {
            if snapshot.read_entry(id, |entry| self.test_entry(&entry).0)? == Some(true)
                && (!needs_access_check || self.queries.build_visible_row(id)?.is_some())
            {
                matching_ids.push(id);
            }
        }
        Ok(matching_ids)
    }

    /// Sets the rows of `page` to the matches within `radius` of the anchor, newest first.
    pub fn fill_history_page(
        &self,
        listing: &Listing,
        radius: usize,
        page: &mut Page,
    ) -> Result<(), Error> {
        let (anchor_id, newer_limit) = match listing.anchor {
            Anchor::Start => (RequestId(i64::MAX), 0),
            Anchor::End => (RequestId(0), radius + 1),
            Anchor::Request(id) => (id, radius),
        };
        let budget = if listing.scan == Scan::Complete { usize::MAX } else { SCAN_BUDGET };
        let (min_id, max_id) = self.matcher.id_range().into_inner();
        if listing.scan != Scan::Older && anchor_id < max_id {
            let ids = min_id.max(RequestId(anchor_id.0 + 1))..=max_id;
            let newer = self.scan_history(ids, Direction::Newer, newer_limit, budget)?;
            (page.more_before, page.resume_newer) = (newer.has_more, newer.resume_id);
            page.rows.extend(newer.rows.into_iter().rev());
        }
        if listing.scan != Scan::Newer {
            let older =
                self.scan_history(min_id..=anchor_id, Direction::Older, radius + 1, budget)?;
            (page.more_after, page.resume_older) = (older.has_more, older.resume_id);
            page.rows.extend(older.rows);
        }
        Ok(())
    }

    /// Scans the viewer's history and those of their teams, which share `budget`.
    fn scan_history(
        &self,
        ids: RangeInclusive<RequestId>,
        direction: Direction,
        row_limit: usize,
        budget: usize,
    ) -> Result<ScanState, Error> {
        let viewer = &self.queries.viewer;
        if viewer.is_auditing {
            return self.scan_tenant_history(ids, direction, row_limit, budget);
        }
        let teams = viewer.list_team_owners();
        let budget = (budget / (teams.len() + 1)).max(MIN_OWNER_BUDGET);
        let scan =
            |owner| self.scan_owner_history(owner, ids.clone(), direction, row_limit, budget);
        teams.iter().try_fold(scan(&viewer.lists)?, |state, team| Ok(state.merge(scan(team)?)))
    }

    fn scan_owner_history(
        &self,
        owner: &ListOwner,
        mut ids: RangeInclusive<RequestId>,
        direction: Direction,
        row_limit: usize,
        budget: usize,
    ) -> Result<ScanState, Error> {
        let snapshot = self.queries.snapshot;
        let (rows, is_older) = (Vec::new(), direction == Direction::Older);
        let mut state =
            ScanState { direction, rows, row_limit, budget, has_more: false, resume_id: None };
        while !ids.is_empty() && !state.has_more {
            let next_id = if is_older { *ids.end() } else { *ids.start() };
            if state.stop_if_exhausted(next_id) {
                break;
            }
            let (block_ids, index) =
                snapshot.find_history_block(owner, next_id, self.matcher.includes_reads)?;
            // `min` and `max` with `next_id` ensure progress even if a block's bounds are corrupt.
            let start = *block_ids.start().min(&next_id).max(ids.start());
            let end = *block_ids.end().max(&next_id).min(ids.end());
            let bloom_bytes =
                index.as_ref().map_or(0, |index| index.write_bloom.len() + index.read_bloom.len());
            match index.filter(|index| !self.matcher.may_match_block(&block_ids, index)) {
                Some(index) => self.visit_ids(index.unindexed_ids, start..=end, &mut state)?,
                None => {
                    _ = snapshot.scan_history(owner, start..=end, direction, |entry| {
                        self.visit_entry(&entry, &mut state)
                    })?;
                }
            }
            state.charge(BLOCK_COST + bloom_bytes / BLOOM_BYTES_PER_UNIT);
            ids = match end.0.checked_add(1) {
                _ if is_older => *ids.start()..=RequestId(start.0 - 1),
                Some(next_start) => RequestId(next_start)..=*ids.end(),
                None => break,
            };
        }
        Ok(state)
    }

    /// Scans every history of the viewer's tenant, which share `budget`. Each scan covers only the ids
    /// that can still be in the result.
    fn scan_tenant_history(
        &self,
        mut ids: RangeInclusive<RequestId>,
        direction: Direction,
        row_limit: usize,
        budget: usize,
    ) -> Result<ScanState, Error> {
        let ReviewerQueries { snapshot, viewer } = self.queries;
        let histories = snapshot.list_tenant_histories(viewer.tenant, &ids, direction)?;
        let budget = (budget / histories.len().max(1)).max(MIN_OWNER_BUDGET);
        let rows = Vec::new();
        let mut state =
            ScanState { direction, rows, row_limit, budget, has_more: false, resume_id: None };
        for (owner, first_id) in histories {
            if !ids.contains(&first_id) {
                break;
            }
            let scanned =
                self.scan_owner_history(&owner, ids.clone(), direction, row_limit, budget)?;
            state = state.merge(scanned);
            let last_id = state.rows.last().map_or(first_id, |row| row.request_id);
            ids = match (state.has_more, state.resume_id.unwrap_or(last_id), direction) {
                (false, ..) => ids,
                (true, bound, Direction::Older) => bound..=*ids.end(),
                (true, bound, Direction::Newer) => *ids.start()..=bound,
            };
        }
        Ok(state)
    }

    /// Visits those of the ascending `ids` that are in `range`.
    fn visit_ids(
        &self,
        mut ids: Vec<RequestId>,
        range: RangeInclusive<RequestId>,
        state: &mut ScanState,
    ) -> Result<(), Error> {
        if state.direction == Direction::Older {
            ids.reverse();
        }
        ids.retain(|id| range.contains(id));
        for id in self.queries.snapshot.prefetch_each(&ids) {
            let flow =
                self.queries.snapshot.read_entry(id, |entry| self.visit_entry(&entry, state));
            if flow?.transpose()?.is_some_and(|flow| flow.is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn visit_entry(
        &self,
        entry: &ListEntry<'_>,
        state: &mut ScanState,
    ) -> Result<ControlFlow<()>, Error> {
        if state.stop_if_exhausted(entry.id) {
            return Ok(ControlFlow::Break(()));
        }
        let (is_match, cost) = self.test_entry(entry);
        match is_match.then(|| self.queries.build_visible_row(entry.id)).transpose()? {
            None => state.charge(cost),
            Some(None) => state.charge(cost + HIDDEN_MATCH_COST),
            Some(Some(_)) if state.rows.len() == state.row_limit => {
                state.has_more = true;
                return Ok(ControlFlow::Break(()));
            }
            Some(Some(row)) => {
                state.rows.push(row);
                state.charge(if self.has_terms() { cost } else { 0 });
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns whether `entry` matches, without checking access, and the cost of finding that out.
    fn test_entry(&self, entry: &ListEntry<'_>) -> (bool, usize) {
        let cost = 1 + entry.byte_count() / ENTRY_BYTES_PER_UNIT;
        if !self.matcher.may_match_entry(entry) {
            return (false, cost);
        }
        let viewer = &self.queries.viewer;
        let is_match = entry.decode_request().is_some_and(|mut request| {
            request.expire_if_due(viewer.now);
            let (content, is_answerable) = (entry.content, self.is_answerable(&request));
            self.matcher
                .matches(entry.id, &SearchFields { request: &request, content, is_answerable })
        });
        (is_match, 2 * cost + DECODE_COST)
    }

    /// Whether the viewer may acknowledge `request`, on the assumption that they may see it. Policy
    /// is evaluated only for a representative, who sees an escalation that they may not review.
    fn is_answerable(&self, request: &Request) -> bool {
        let (viewer, State::Pending(need)) = (&self.queries.viewer, request.state()) else {
            return false;
        };
        if viewer.is_auditing && !viewer.owns(request) {
            return false;
        }
        let is_listed = |id: &&str| *id == request.actor.person;
        let Representation { teams, covered_people, .. } = viewer.list_represented();
        if teams.iter().chain(&covered_people).any(is_listed) {
            let authorized = self.queries.load_authorized(request.id, |r| viewer.needs_intent(r));
            return authorized.is_ok_and(|authorized| authorized.permissions.acknowledge);
        }
        match need {
            ApprovalKind::Acknowledgment => viewer.owns(request),
            ApprovalKind::SecondPerson => {
                !request.is_first_party(viewer.person)
                    && !request.has_valid_answer_from(viewer.person)
            }
        }
    }
}

impl ScanState {
    /// Merges the scans of two histories over the same ids. Only the rows in the range that both
    /// have searched are kept, so that continuing skips no match.
    fn merge(mut self, other: Self) -> Self {
        // The distance from the anchor increases with this key.
        let sign = if self.direction == Direction::Older { -1 } else { 1 };
        let to_key = |id: RequestId| sign * i128::from(id.0);
        let is_overflowing = |state: &Self| state.has_more && state.resume_id.is_none();
        let has_overflow = is_overflowing(&self) || is_overflowing(&other);
        let resume_id =
            self.resume_id.into_iter().chain(other.resume_id).min_by_key(|id| to_key(*id));
        self.rows.extend(other.rows);
        // A scan for older requests resumes at its anchor, and one for newer requests after it.
        self.rows.retain(|row| match (resume_id, sign) {
            (None, _) => true,
            (Some(anchor), -1) => row.request_id > anchor,
            (Some(anchor), _) => row.request_id <= anchor,
        });
        self.rows.sort_by_key(|row| to_key(row.request_id));
        self.rows.dedup_by_key(|row| row.request_id);
        let is_full = self.rows.len() + usize::from(has_overflow) > self.row_limit;
        self.rows.truncate(self.row_limit);
        self.has_more = is_full || resume_id.is_some();
        self.resume_id = resume_id.filter(|_| !is_full);
        self
    }

    fn charge(&mut self, cost: usize) {
        self.budget = self.budget.saturating_sub(cost);
    }

    /// If the budget is used up, records that `next_id` has not been searched and returns true.
    fn stop_if_exhausted(&mut self, next_id: RequestId) -> bool {
        if self.budget == 0 {
            // A scan for newer requests excludes its anchor.
            let anchor = next_id.0 - i64::from(self.direction == Direction::Newer);
            (self.has_more, self.resume_id) = (true, Some(RequestId(anchor)));
        }
        self.budget == 0
    }
}

fn resolve_time_zone(listing: &Listing) -> TimeZone {
    let named = listing.time_zone.as_ref().and_then(|name| TimeZone::get(name).ok());
    let fixed = || Offset::from_seconds(listing.utc_offset?).ok().map(TimeZone::fixed);
    named.or_else(fixed).unwrap_or(TimeZone::UTC)
}
