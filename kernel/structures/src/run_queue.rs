//! One core's runnable threads: strict priorities, and first in, first out within each.

use tessera_abi::ThreadId;
use tessera_abi::call::PRIORITIES;

use crate::list::{Links, List};

pub struct RunQueue {
    lists: [List; PRIORITIES as usize],
    /// A bit for each list that is not empty.
    occupied: u32,
}

impl RunQueue {
    pub const EMPTY: Self = Self { lists: [List::EMPTY; _], occupied: 0 };

    #[inline]
    pub fn highest(&self) -> Option<u8> {
        self.occupied.checked_ilog2().map(|priority| priority as u8)
    }

    #[inline]
    pub fn push(&mut self, links: &Links, thread: ThreadId, priority: u8) {
        self.lists[usize::from(priority % PRIORITIES)].push(links, thread);
        self.occupied |= 1 << (priority % PRIORITIES);
    }

    /// `thread` must have been pushed with this priority.
    #[inline]
    pub fn remove(&mut self, links: &Links, thread: ThreadId, priority: u8) {
        let list = &mut self.lists[usize::from(priority % PRIORITIES)];
        list.remove(links, thread);
        if list.first().is_none() {
            self.occupied &= !(1 << (priority % PRIORITIES));
        }
    }

    #[inline]
    pub fn pop(&mut self, links: &Links) -> Option<ThreadId> {
        let priority = self.highest()?;
        self.lists[usize::from(priority)]
            .first()
            .inspect(|&thread| self.remove(links, thread, priority))
    }

    /// Takes the most urgent thread that is `wanted`, looking at only the first few of each priority.
    pub fn steal(&mut self, links: &Links, wanted: impl Fn(ThreadId) -> bool) -> Option<ThreadId> {
        const LOOK: usize = 8;
        (0..=self.highest()?).rev().find_map(|priority| {
            let thread = self.lists[usize::from(priority)]
                .iter(links)
                .take(LOOK)
                .find(|&thread| wanted(thread))?;
            self.remove(links, thread, priority);
            Some(thread)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(links: &Links) -> RunQueue {
        let mut queue = RunQueue::EMPTY;
        [(1, 8), (2, 31), (3, 8), (4, 0)]
            .into_iter()
            .for_each(|(id, priority)| queue.push(links, ThreadId(id), priority));
        queue
    }

    #[test]
    fn threads_leave_by_priority_and_then_by_arrival() {
        let links = Links::new();
        let mut queue = queue(&links);
        assert!(core::iter::from_fn(|| queue.pop(&links)).eq([2, 1, 3, 4].map(ThreadId)));
    }

    #[test]
    fn stealing_passes_over_threads_that_may_not_move() {
        let links = Links::new();
        let mut queue = queue(&links);
        assert_eq!(queue.steal(&links, |thread| thread.0 > 2), Some(ThreadId(3)));
        assert_eq!(queue.steal(&links, |thread| thread.0 == 3), None);
    }
}
