//! Reading and erasing what was proposed.

use super::requests::StoredRequest;
use super::state::UnitOfWork;
use crate::kernel::{Blinding, Claims, Content, Keyring, Request, RequestId, Timestamp};
use crate::store::error::Result;
use crate::store::rows::ContentRow;

impl UnitOfWork<'_> {
    /// Returns the content of `request`, unless it was rejected or erased.
    pub fn get_content(&mut self, request: &Request) -> Result<Option<Content>> {
        let Some(action) = request.action() else { return Ok(None) };
        self.get_content_row(request.id)?
            .map(|row| row.decode_content(request.id, action))
            .transpose()
    }

    /// Returns what the model said about request `id`. It is empty after erasure.
    pub fn get_claims(&mut self, id: RequestId) -> Result<Claims> {
        self.get_content_row(id)?.map_or(Ok(Claims::default()), |row| row.decode_claims(id))
    }

    /// Returns the row of request `id` in `contents`, unless it was erased.
    pub fn get_content_row(&mut self, id: RequestId) -> Result<Option<&ContentRow>> {
        if !self.writes.contents.contains_key(&id) && !self.rows.contents.contains_key(&id) {
            self.load(|keys| _ = keys.contents.insert(id))?;
        }
        Ok(self.writes.contents.get(&id).or(self.rows.contents.get(&id)).and_then(Option::as_ref))
    }

    /// Erases the content of an ended request. Its keys still replay, and its receipts stay.
    pub fn erase_content(
        &mut self,
        request: &mut StoredRequest,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<()> {
        self.writes.contents.insert(request.id, None);
        self.delete_calls_of_request(request.id)?;
        request.erase();
        self.save(request, keys, now)
    }

    /// Erases the hashes that remain of `request`, if its content was erased before schema version 5.
    pub fn complete_earlier_erasure(
        &mut self,
        request: &mut StoredRequest,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<()> {
        let is_erased_without_salt = *request.blinding() == Blinding::None
            && request.ended_at().is_some()
            && self.get_content_row(request.id)?.is_none();
        if is_erased_without_salt { self.erase_content(request, keys, now) } else { Ok(()) }
    }

    /// Deletes the row of `read_outputs` that schedules the erasure of the output of request `id`.
    pub fn unschedule_output_erasure(&mut self, ended: Timestamp, id: RequestId) {
        self.writes.read_outputs.insert((ended, id), false);
    }
}
