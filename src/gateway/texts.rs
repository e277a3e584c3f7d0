//! Loads the resource texts of a request's detail.

use super::views::{ResourceText, ResourceTexts};
use crate::kernel::{Request, TextId, TextState};
use crate::store::{Snapshot, StoreError};

/// Loads the texts that `request` names. They are found by digest, so they are the right ones even
/// if `snapshot` is newer than `request`.
pub(super) fn load_texts(
    snapshot: &Snapshot<'_>,
    request: &Request,
) -> Result<ResourceTexts, StoreError> {
    let [current, when_proposed, when_answered] = (request.visible_texts())
        .map(|state| state.map(|state| load_text(snapshot, state)).transpose());
    Ok(ResourceTexts {
        current: current?,
        when_proposed: when_proposed?,
        when_answered: when_answered?,
    })
}

fn load_text(snapshot: &Snapshot<'_>, state: TextState) -> Result<ResourceText, StoreError> {
    Ok(match state {
        TextState::Absent => ResourceText::Absent,
        TextState::Read(TextId { defect: Some(defect), .. }) => {
            ResourceText::Unavailable { reason: defect.to_string() }
        }
        TextState::Read(TextId { digest, defect: None }) => match snapshot.get_text(digest)? {
            Some(text) => ResourceText::Present { text },
            None => ResourceText::Unavailable { reason: "it is not in the store".into() },
        },
    })
}
