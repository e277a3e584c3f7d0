//! Recovers the result of a reviewer's action from the request's timeline, after the response was
//! lost.

use std::time::Duration;

use super::error::CallError;
use super::transport::HttpTransport;
use crate::gateway::{AcknowledgmentStatus, Answered, Detail, StepKind};
use crate::kernel::{AcknowledgmentId, Outcome, RequestId, Status};

const RECOVERY_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Returns `sent`, unless its response was lost. In that case it polls the request's detail until
/// `find_result` returns a value. After `RECOVERY_TIMEOUT` the result stays `Lost`, because the
/// action may still arrive at the server.
pub(super) async fn recover_lost_response<T>(
    transport: &HttpTransport,
    id: RequestId,
    sent: Result<T, CallError>,
    find_result: impl Fn(Detail) -> Option<T>,
) -> Result<T, CallError> {
    let Err(CallError::Lost(cause)) = sent else { return sent };
    let poll = async move {
        loop {
            let detail = transport.get_detail(id).await.ok();
            if let Some(found) = detail
                .filter(|detail| detail.outcome.status != Status::Running)
                .and_then(&find_result)
            {
                return found;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    tokio::time::timeout(RECOVERY_TIMEOUT, poll).await.map_err(|_| CallError::Lost(cause))
}

pub(super) fn find_final_outcome(detail: Detail) -> Option<Outcome> {
    Some(detail.outcome).filter(|outcome| !outcome.status.is_open())
}

pub(super) fn find_replacement(detail: Detail) -> Option<RequestId> {
    detail.timeline.iter().find_map(|step| match step.kind {
        StepKind::Replaced { replacement, .. } => Some(replacement),
        _ => None,
    })
}

pub(super) fn find_acknowledgment(detail: Detail, id: AcknowledgmentId) -> Option<Answered> {
    let was_accepted = detail.timeline.iter().any(|step| {
        matches!(step.kind, StepKind::Answered { acknowledgment_id, .. } if acknowledgment_id == id)
    });
    let reception = match detail.stale.filter(|stale| stale.acknowledgment_id == id) {
        Some(stale) => AcknowledgmentStatus::Stale(stale),
        None if was_accepted => AcknowledgmentStatus::Accepted,
        None if detail.outcome.status != Status::Pending => AcknowledgmentStatus::AlreadyResolved,
        None => return None,
    };
    Some(Answered { reception, outcome: detail.outcome })
}
