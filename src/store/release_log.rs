//! The resources that writes have released most recently. A write releases its resource when its
//! execution has a result, so facts that were read before a release may be out of date.

use crate::kernel::Fingerprint;

/// How many releases are kept. The row stays below the size at which PostgreSQL compresses it.
const CAPACITY: usize = 512;

/// The start of a resource's fingerprint. A collision only causes a second fact read.
type Tag = [u8; 2];

/// The row of `release_log`.
#[derive(Clone, Debug, Default)]
pub struct ReleaseLog {
    /// The number of releases so far.
    pub(super) length: i64,
    /// The tags of the latest ones, oldest first.
    pub(super) tags: Vec<Tag>,
}

/// A point in a store's sequence of releases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReleasePosition {
    /// [`Head::epoch`](super::Head::epoch), since a restore can shorten the log.
    pub(super) epoch: i64,
    pub(super) length: i64,
}

impl ReleaseLog {
    pub(super) fn push(&mut self, resource: Fingerprint) {
        self.length = self.length.saturating_add(1);
        self.tags.push(compute_tag(resource));
        self.tags.drain(..self.tags.len().saturating_sub(CAPACITY));
    }

    /// Whether `resource` may have been released since the log had `earlier_length` entries.
    pub(super) fn may_contain_since(&self, earlier_length: i64, resource: Fingerprint) -> bool {
        let count = usize::try_from(self.length.saturating_sub(earlier_length)).ok();
        let later_tags =
            count.and_then(|count| self.tags.get(self.tags.len().checked_sub(count)?..));
        later_tags.is_none_or(|tags| tags.contains(&compute_tag(resource)))
    }
}

fn compute_tag(resource: Fingerprint) -> Tag {
    resource.0.first_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_unreleased_only_if_every_later_entry_is_known_and_differs() {
        let [first, second] = [[1; 16], [2; 16]].map(Fingerprint::from);
        let mut log = ReleaseLog::default();
        log.push(first);
        log.push(second);
        assert!(log.may_contain_since(0, first));
        assert!(!log.may_contain_since(1, first));
        assert!(!log.may_contain_since(2, second));
        assert!(log.may_contain_since(3, first), "the position is in the future");
        (1..CAPACITY).for_each(|_| log.push(second));
        assert!(!log.may_contain_since(1, first));
        log.push(second);
        assert!(log.may_contain_since(1, first), "an entry after the position was dropped");
    }
}
