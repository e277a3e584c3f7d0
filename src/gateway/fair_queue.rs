//! A queue that serves tenants in round-robin order, so that one tenant's backlog delays no other.

use std::collections::VecDeque;

/// FIFO within each lane, and round-robin between lanes.
pub(super) struct FairQueue<T> {
    /// The lanes that have items, by name. The first is served next.
    lanes: VecDeque<(String, VecDeque<T>)>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self { lanes: VecDeque::new() }
    }
}

impl<T> FairQueue<T> {
    pub fn push(&mut self, lane: &str, item: T) {
        match self.lanes.iter_mut().find(|(name, _)| name == lane) {
            Some((_, items)) => items.push_back(item),
            None => self.lanes.push_back((lane.to_owned(), [item].into())),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let (name, mut items) = self.lanes.pop_front()?;
        let item = items.pop_front();
        if !items.is_empty() {
            self.lanes.push_back((name, items));
        }
        item
    }

    pub fn len(&self) -> usize {
        self.lanes.iter().map(|(_, items)| items.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Iterates over the oldest item of each lane.
    pub fn iter_heads(&self) -> impl Iterator<Item = &T> {
        self.lanes.iter().filter_map(|(_, items)| items.front())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_lane_is_served_before_the_rest_of_a_long_one() {
        let mut queue = FairQueue::default();
        (0..1000).for_each(|item| queue.push("a", item));
        queue.push("b", -1);
        assert_eq!(queue.len(), 1001);
        assert_eq!([(); 4].map(|()| queue.pop().unwrap()), [0, -1, 1, 2]);
    }
}
