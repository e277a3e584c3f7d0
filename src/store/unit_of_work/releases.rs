//! Records when a write releases its resource, and tells whether earlier facts are still current.

use super::state::UnitOfWork;
use crate::kernel::Fingerprint;
use crate::store::error::Result;
use crate::store::release_log::{ReleaseLog, ReleasePosition};

impl UnitOfWork<'_> {
    /// The position after every release so far, or `None` if the log has not been loaded.
    pub fn release_position(&self) -> Option<ReleasePosition> {
        let log = self.writes.release_log.as_ref().or(self.rows.release_log.as_ref())?;
        Some(ReleasePosition { epoch: self.epoch, length: log.length })
    }

    /// Whether a write may have released `resource` after `position`.
    pub fn is_released_since(
        &mut self,
        position: ReleasePosition,
        resource: Fingerprint,
    ) -> Result<bool> {
        Ok(position.epoch != self.epoch
            || self.get_release_log()?.may_contain_since(position.length, resource))
    }

    pub(super) fn record_release(&mut self, resource: Fingerprint) -> Result<()> {
        if self.writes.release_log.is_none() {
            self.writes.release_log = Some(self.get_release_log()?.clone());
        }
        self.writes.release_log.iter_mut().for_each(|log| log.push(resource));
        Ok(())
    }

    fn get_release_log(&mut self) -> Result<&ReleaseLog> {
        if self.rows.release_log.is_none() {
            self.load(|keys| keys.has_release_log = true)?;
        }
        Ok(self
            .writes
            .release_log
            .as_ref()
            .unwrap_or(self.rows.release_log.get_or_insert_default()))
    }
}
