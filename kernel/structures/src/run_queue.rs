//! One core's runnable threads: strict priorities, first in, first out within each, except that those
//! at the fair priorities leave in the order of their virtual times. They all count as [`DEFAULT_PRIORITY`].

use tessera_abi::ThreadId;
use tessera_abi::call::{DEFAULT_PRIORITY, PRIORITIES, is_fair};

use crate::heap::Heap;
use crate::list::{Links, List};

/// Where a thread goes in its priority.
#[derive(Clone, Copy)]
pub enum Position {
    First,
    Last,
}

pub struct RunQueue {
    lists: [List; PRIORITIES as usize],
    /// A bit for each list that is not empty.
    occupied: u128,
    fair: Heap<u64>,
}

impl RunQueue {
    /// It must get [room](Self::reserve) before it is used.
    pub const EMPTY: Self = Self { lists: [List::EMPTY; _], occupied: 0, fair: Heap::EMPTY };

    pub fn reserve(&mut self, threads: usize) {
        self.fair = Heap::with_room(threads);
    }

    #[inline]
    pub fn highest(&self) -> Option<u8> {
        let fair = self.fair.earliest().map(|_| DEFAULT_PRIORITY);
        if self.occupied == 0 { fair } else { fair.max(Some(self.occupied.ilog2() as u8)) }
    }

    /// The least virtual time.
    #[inline]
    pub fn earliest(&self) -> Option<u64> {
        self.fair.earliest().map(|(time, _)| time)
    }

    #[inline]
    pub fn push_fair(&mut self, thread: ThreadId, time: u64) {
        self.fair.insert(thread, time);
    }

    /// For any priority but the fair ones.
    pub fn push(&mut self, links: &Links, thread: ThreadId, priority: u8, position: Position) {
        let list = &mut self.lists[usize::from(priority % PRIORITIES)];
        list.insert(links, thread, list.first().filter(|_| matches!(position, Position::First)));
        self.occupied |= 1 << (priority % PRIORITIES);
    }

    /// `thread` must have been pushed with this priority.
    #[inline]
    pub fn remove(&mut self, links: &Links, thread: ThreadId, priority: u8) {
        if is_fair(priority) {
            return self.fair.remove(thread);
        }
        let list = &mut self.lists[usize::from(priority % PRIORITIES)];
        list.remove(links, thread);
        if list.first().is_none() {
            self.occupied &= !(1 << (priority % PRIORITIES));
        }
    }

    /// The thread whose turn it is.
    #[inline]
    pub fn first(&self) -> Option<ThreadId> {
        match self.highest()? {
            DEFAULT_PRIORITY => self.fair.earliest().map(|(_, thread)| thread),
            priority => self.lists[usize::from(priority % PRIORITIES)].first(),
        }
    }

    /// The most urgent thread that is `wanted`, of the first few of each priority.
    pub fn find(&self, links: &Links, wanted: impl Fn(ThreadId) -> bool) -> Option<ThreadId> {
        const LOOK: usize = 8;
        (0..=self.highest()?).rev().find_map(|priority| match priority {
            DEFAULT_PRIORITY => self.fair.iter().take(LOOK).find(|&thread| wanted(thread)),
            _ => self.lists[usize::from(priority)].iter(links).take(LOOK).find(|&it| wanted(it)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each thread's id, and its priority.
    const ORDER: [(u32, u8); 6] =
        [(5, 127), (2, 127), (3, DEFAULT_PRIORITY), (1, DEFAULT_PRIORITY), (4, 0), (6, 0)];

    fn queue(links: &Links) -> RunQueue {
        let mut queue = RunQueue::EMPTY;
        queue.reserve(4096);
        queue.push_fair(ThreadId(1), 20);
        queue.push(links, ThreadId(2), 127, Position::Last);
        queue.push_fair(ThreadId(3), 10);
        queue.push(links, ThreadId(4), 0, Position::First);
        queue.push(links, ThreadId(5), 127, Position::First);
        queue.push(links, ThreadId(6), 0, Position::Last);
        queue
    }

    #[test]
    fn threads_leave_by_priority_and_then_by_position_or_virtual_time() {
        let links = Links::new();
        let mut queue = queue(&links);
        for (id, priority) in ORDER {
            assert_eq!((queue.first(), queue.highest()), (Some(ThreadId(id)), Some(priority)));
            queue.remove(&links, ThreadId(id), priority);
        }
        assert_eq!(queue.first(), None);
    }

    #[test]
    fn a_search_passes_over_threads_that_are_not_wanted() {
        let links = Links::new();
        let queue = queue(&links);
        assert_eq!(queue.find(&links, |thread| [1, 4].contains(&thread.0)), Some(ThreadId(1)));
        assert_eq!(queue.find(&links, |thread| thread.0 == 7), None);
    }
}
