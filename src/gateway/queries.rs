//! The lists and details that one person sees. They are read from a snapshot, with no lock.

use std::collections::BTreeMap;

use super::access::{AuthorizedRequest, Viewer};
use super::catalog::build_operation_view;
use super::error::{Error, JobError};
use super::outcome::build_outcome;
use super::row_summary::build_summary;
use super::search::Search;
use super::texts::load_texts;
use super::timeline::build_timeline;
use super::views::{
    Anchor, Detail, Facts, Hint, List, Listing, Opener, Page, Permissions, RanBefore, Row, Total,
};
use crate::kernel::{
    self, Claims, Declaration, Outcome, Representation, Request, RequestId, State, Status,
    TEAM_PREFIX, json,
};
use crate::store::{ListEntry, Snapshot, Sort};

/// The maximum number of rows on each side of a page's anchor.
const MAX_RADIUS: usize = 500;
const LATEST_ARRIVAL_COUNT: u32 = 32;

pub(super) struct ReviewerQueries<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub viewer: Viewer<'a>,
}

impl ReviewerQueries<'_> {
    /// Loads request `id` if the person may see it. Its content is validated only if `needs_intent`
    /// returns true.
    pub fn load_authorized(
        &self,
        id: RequestId,
        needs_intent: impl Fn(&Request) -> bool,
    ) -> Result<AuthorizedRequest, JobError> {
        let mut store = self.snapshot.rows();
        let request = self.viewer.load_request(&mut store, id)?;
        let intent = match needs_intent(&request) {
            true => self.viewer.config.validate_stored(&mut store, &request)?,
            false => None,
        };
        self.viewer.authorize(&mut store, request, intent)
    }

    pub fn build_page(&self, listing: &Listing) -> Result<Page, Error> {
        let search = Search::new(self, listing);
        let (owners, now) = (self.viewer.list_queue_owners(), self.viewer.now);
        let Representation { teams, covered_people, next_change } = self.viewer.list_represented();
        let answerable = self.snapshot.count_queued(&owners, true, now)?;
        let mut page = Page {
            queued: answerable + self.snapshot.count_queued(&owners, false, now)?,
            answerable,
            unsettled: self.snapshot.count_unsettled(&owners)?,
            acts_for: teams.into_iter().chain(covered_people).map(str::to_owned).collect(),
            disabled_tools: (self.viewer.config.disabled.iter())
                .map(|operation| operation.tool.clone())
                .collect(),
            latest: self.snapshot.list_latest_arrivals(&owners, LATEST_ARRIVAL_COUNT, now)?,
            ..Page::default()
        };
        let radius = listing.radius.min(MAX_RADIUS);
        match listing.list {
            List::Queue(sort) => {
                let ids =
                    self.select_queue_window(&search, sort, listing.anchor, radius, &mut page)?;
                page.rows = self.build_rows(&ids)?;
            }
            List::History => search.fill_history_page(listing, radius, &mut page)?,
        }
        page.filter_hint = search.find_hint(page.rows.is_empty());
        let expiries = page.rows.iter().flat_map(|row| &row.opened_by).map(|opener| opener.until);
        page.refresh_at = expiries.chain(next_change).min();
        Ok(page)
    }

    /// Lists up to `limit` requests that wait for this person's answer, and the `after` of the next page.
    pub fn list_reviews(
        &self,
        after: Option<RequestId>,
        limit: usize,
    ) -> Result<(Vec<Row>, Option<RequestId>), Error> {
        let owners = self.viewer.list_queue_owners();
        let mut ids = self.snapshot.list_answerable(&owners, after, limit + 1, self.viewer.now)?;
        let has_more = ids.len() > limit;
        ids.truncate(limit);
        Ok((self.build_rows(&ids)?, ids.last().copied().filter(|_| has_more)))
    }

    fn build_rows(&self, ids: &[RequestId]) -> Result<Vec<Row>, Error> {
        let ids = self.snapshot.prefetch_each(ids);
        ids.filter_map(|id| self.build_visible_row(id).transpose()).collect()
    }

    /// Returns the row of request `id`, or `None` if the person may not see it.
    pub fn build_visible_row(&self, id: RequestId) -> Result<Option<Row>, Error> {
        match self.load_authorized(id, |request| {
            !self.viewer.is_auditing && self.viewer.needs_intent(request)
        }) {
            Ok(authorized) => self.build_row(&authorized).map(Some),
            // The person is no longer a reviewer, or the row is corrupt and the sweeper logs it.
            Err(JobError::Refused(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn select_queue_window(
        &self,
        search: &Search<'_>,
        sort: Sort,
        anchor: Anchor,
        radius: usize,
        page: &mut Page,
    ) -> Result<Vec<RequestId>, Error> {
        // The whole queue is read only to find the index of an anchor, or to count matches.
        let is_top = anchor == Anchor::Start && !search.has_terms();
        let limit = if is_top { radius + 1 } else { usize::MAX };
        let owners = self.viewer.list_queue_owners();
        let ids = self.snapshot.list_review_queue(&owners, sort, limit, self.viewer.now)?;
        let ids = search.filter_queue(ids)?;
        let total = if is_top { page.queued } else { ids.len() };
        let index = match anchor {
            Anchor::Start => 0,
            Anchor::End => ids.len(),
            Anchor::Request(id) => {
                ids.iter().position(|listed| *listed == id).unwrap_or_else(|| match sort {
                    Sort::Oldest | Sort::Deadline => ids.partition_point(|listed| *listed < id),
                    Sort::Newest => ids.partition_point(|listed| *listed > id),
                    Sort::Warnings | Sort::Resource => 0,
                })
            }
        };
        let index = index.min(ids.len().saturating_sub(1));
        let (start, end) = (index.saturating_sub(radius), (index + radius + 1).min(ids.len()));
        (page.more_before, page.more_after, page.position) =
            (start > 0, end < total, Some((start, total)));
        Ok(ids.get(start..end).unwrap_or_default().to_vec())
    }

    fn build_row(
        &self,
        AuthorizedRequest { request, permissions, intent }: &AuthorizedRequest,
    ) -> Result<Row, Error> {
        let declared = self.viewer.config.get_declaration(request);
        let outcome = Outcome::from_request(request, declared);
        let read_content = |entry: ListEntry<'_>| {
            let content = entry.content?;
            let summary = build_summary(content, intent.as_deref(), declared);
            Some((content.resource.to_owned(), content.preview.to_owned(), Some(summary)))
        };
        let (resource, preview, summary) =
            self.snapshot.read_entry(request.id, read_content)?.flatten().unwrap_or_default();
        Ok(Row {
            request_id: request.id,
            status: outcome.status,
            reason_code: if outcome.status == Status::Running {
                String::new()
            } else {
                outcome.reason_code
            },
            need: if let State::Pending(need) = request.state() { Some(*need) } else { None },
            continuation: outcome.continuation,
            permissions: *permissions,
            actor: request.actor.clone(),
            answered_by: request.valid_reviewers().cloned().collect(),
            edited_by: request.editor().map(str::to_owned),
            opened_by: self.list_openers(request, *permissions),
            tool: request.action().map_or_default(|action| action.tool.clone()),
            resource,
            preview,
            summary,
            warnings: request.action().map_or(0, |action| action.warning_count),
            created: request.created_at,
            deadline: request.deadline,
        })
    }

    /// Lists the other people who have `request` open, if this person may answer it or it is a
    /// team's.
    fn list_openers(&self, request: &Request, permissions: Permissions) -> Vec<Opener> {
        if !permissions.acknowledge && !request.actor.person.starts_with(TEAM_PREFIX) {
            return Vec::new();
        }
        // A person's latest challenge is the last, so its expiry is the one that is kept.
        let expiries: BTreeMap<_, _> = request.iter_open_challenges(self.viewer.now).collect();
        let others = expiries.into_iter().filter(|(person, _)| *person != self.viewer.person);
        others.map(|(person, until)| Opener { person: person.to_owned(), until }).collect()
    }

    fn count_approvals(
        &self,
        AuthorizedRequest { request, intent, .. }: &AuthorizedRequest,
    ) -> Result<Option<(kernel::ApprovalProgress, Vec<kernel::NeededApprovals>)>, Error> {
        let is_relevant = !request.answered_by().is_empty()
            || *request.state() == State::Pending(kernel::ApprovalKind::SecondPerson);
        let (Some(intent), true) = (intent, is_relevant) else { return Ok(None) };
        let Viewer { config, now, .. } = self.viewer;
        let mut store = self.snapshot.rows();
        let counters = store.get_usage_counters(&request.actor.person, now)?;
        let budget = counters.remaining_budget(&config.limits, now);
        Ok(kernel::count_approvals(request, intent, &config.directory, &config.keys, budget, now))
    }

    pub fn build_detail(&self, authorized: AuthorizedRequest) -> Result<Detail, Error> {
        let acts_for_requester =
            self.viewer.acts_for_requester(&authorized.request, authorized.intent.as_deref());
        let (progress, needed) = self.count_approvals(&authorized)?.unzip();
        let approvers = authorized.intent.as_ref().map_or_default(|intent| {
            kernel::list_approvers(&authorized.request, intent, &self.viewer.config.directory)
        });
        let mut store = self.snapshot.rows();
        let (row, id, request) =
            (self.build_row(&authorized)?, authorized.request.id, authorized.request);
        let declared = self.viewer.config.get_declaration(&request);
        let content = match authorized.intent {
            Some(intent) => Some(intent.content().clone()),
            None => store.get_content(&request)?,
        };
        let claims = store.get_claims(id)?;
        // A second person reviews the edited text, and may not see the text that it replaced.
        let replaced = request
            .replaces
            .filter(|_| self.viewer.is_auditing || acts_for_requester)
            .map(|id| store.require_request(id).and_then(|original| store.get_content(&original)))
            .transpose()?;
        let earlier = request.repeat_of.map(|id| store.get_request(id)).transpose()?.flatten();
        Ok(Detail {
            outcome: build_outcome(&mut store, self.viewer.config, &request)?,
            correlation_id: request.correlation,
            operation: declared.map(|declared| build_operation_view(self.viewer.config, declared)),
            content,
            normalized: request.action().map_or_default(|action| action.normalized),
            replaced_content: replaced.flatten(),
            hints: compare_hints(&claims, request.fact_snapshot(), declared),
            claims,
            facts: request
                .fact_snapshot()
                .map(|fact_snapshot| build_facts(fact_snapshot, declared)),
            totals: declared.map_or_default(|declared| build_totals(&request, declared)),
            context: None,
            texts: load_texts(self.snapshot, &request)?,
            explanation: request.explanation().map(str::to_owned),
            approvals: progress.filter(|progress| progress.recorded > 0),
            approvers,
            needed: needed.unwrap_or_default(),
            stale: request.stale_answer().cloned(),
            changed_since_proposed: request.changes_since_proposal().to_vec(),
            ran_before: earlier.and_then(|earlier| {
                Some(RanBefore { request_id: earlier.id, ended: earlier.ended_at()? })
            }),
            same_resource_count: if row.resource.is_empty() {
                0
            } else {
                self.snapshot.count_same_resource(
                    &self.viewer.list_queue_owners(),
                    id,
                    &row.resource,
                    self.viewer.now,
                )?
            },
            timeline: build_timeline(self.snapshot, &request, declared)?,
            challenge: None,
            row,
        })
    }
}

pub(super) fn build_facts(
    fact_snapshot: &kernel::FactSnapshot,
    declared: Option<&Declaration>,
) -> Facts {
    let names: Vec<&String> = declared.map_or_else(
        || fact_snapshot.facts.keys().collect(),
        |declared| declared.facts.keys().collect(),
    );
    Facts {
        version: format!(
            "{}{}",
            declared.map_or("", |declared| &declared.version_prefix),
            fact_snapshot.version
        ),
        values: names
            .into_iter()
            .map(|name| (name.clone(), fact_snapshot.facts.get(name).map(json::to_plain_text)))
            .collect(),
    }
}

fn build_totals(request: &Request, declared: &Declaration) -> Vec<Total> {
    let shows_facts = request.decision().is_some_and(|decision| decision.shows_facts);
    let build_total = |usage: &kernel::TotalUsage| {
        let declared = declared.totals.get(&usage.name).filter(|_| shows_facts)?;
        Some(Total {
            name: usage.name.clone(),
            value: usage.value?.to_string(),
            argument: declared.argument.clone(),
            per: declared.per,
            window_seconds: usage.window_seconds,
        })
    };
    request.totals().iter().filter_map(build_total).collect()
}

fn compare_hints(
    claims: &Claims,
    fact_snapshot: Option<&kernel::FactSnapshot>,
    declared: Option<&Declaration>,
) -> Vec<Hint> {
    let compare = |(hint, claimed): &(String, String)| {
        let mut facts = declared.into_iter().flat_map(|declared| &declared.facts);
        let fact = facts.find(|(name, fact)| *name == hint || fact.hint.as_ref() == Some(hint));
        let agrees = fact.zip(fact_snapshot).map(|((name, fact), fact_snapshot)| {
            fact_snapshot.facts.get(name).is_some_and(|value| {
                json::to_plain_text(value) == *claimed
                    || fact.are_equal(value, &claimed.as_str().into())
            })
        });
        Hint { name: fact.map_or(hint, |(name, _)| name).clone(), claimed: claimed.clone(), agrees }
    };
    let mut hints: Vec<Hint> = claims.hints.iter().map(compare).collect();
    hints.sort_by_key(|hint| hint.agrees.map_or(2, u8::from));
    hints
}
