//! Builds the response to an open, outside the write lock.

use std::sync::Arc;

use super::access::{AuthorizedRequest, Viewer};
use super::caller::Caller;
use super::config::Config;
use super::error::Error;
use super::pending::{Pending, Responder};
use super::queries::ReviewerQueries;
use super::readers::ReaderPool;
use super::views::{Detail, Prompt};
use crate::kernel::{ResourceContext, Timestamp};
use crate::runtime::run_cpu_bound;
use crate::store::UncommittedReceipts;

/// A request that a person has opened, as the engine's batch left it.
pub(super) struct OpenedReview {
    pub caller: Caller,
    pub config: Arc<Config>,
    pub now: Timestamp,
    pub authorized: AuthorizedRequest,
    pub challenge: Option<Prompt>,
    pub context: Option<ResourceContext>,
    /// The result of the batch's commit.
    pub commit: Pending<()>,
    pub responder: Responder<Detail>,
}

impl OpenedReview {
    /// Sends the detail once the batch has committed. With the batch's `receipts`, it is built during
    /// the commit. The request and its facts are those that the engine challenged the person on; the
    /// snapshot only adds the content, the timeline and the counts.
    pub async fn respond(self, readers: &ReaderPool, receipts: Option<UncommittedReceipts>) {
        let Self { caller, config, now, authorized, challenge, context, commit, responder } = self;
        let has_text = authorized.request.visible_texts().iter().any(Option::is_some);
        let read_detail = |receipts| {
            readers.with_store(|store| -> Result<Detail, Error> {
                let mut snapshot = store?.read()?;
                snapshot.uncommitted_receipts = receipts;
                let viewer = Viewer::new(&config, &caller, now)?;
                let queries = ReviewerQueries { snapshot: &snapshot, viewer };
                Ok(Detail { challenge, context, ..queries.build_detail(authorized)? })
            })
        };
        // Loading and hashing megabytes of text must not delay a runtime worker's other tasks.
        let build = |receipts| match has_text {
            true => run_cpu_bound(|| read_detail(receipts)),
            false => read_detail(receipts),
        };
        drop(responder.send(match receipts {
            Some(receipts) => {
                let detail = build(receipts);
                commit.await.and(detail)
            }
            None => commit.await.and_then(|()| build(UncommittedReceipts::default())),
        }));
    }
}
