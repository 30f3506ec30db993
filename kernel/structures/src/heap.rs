//! Threads by a time, earliest first: a binary heap from which any thread can be removed.

use alloc::vec;
use alloc::vec::Vec;

use tessera_abi::ThreadId;

const ABSENT: u16 = u16::MAX;

/// It has room for every thread from the start, so it never allocates again.
pub struct Heap<T> {
    heap: Vec<(T, ThreadId)>,
    place: Vec<u16>,
}

impl<T: Copy + Ord> Heap<T> {
    /// One with no room.
    pub const EMPTY: Self = Self { heap: Vec::new(), place: Vec::new() };

    /// For the ids below `threads`.
    pub fn with_room(threads: usize) -> Self {
        Self { heap: Vec::with_capacity(threads), place: vec![ABSENT; threads] }
    }

    /// The earliest first, and the rest in no strict order.
    pub fn iter(&self) -> impl Iterator<Item = ThreadId> {
        self.heap.iter().map(|&(_, thread)| thread)
    }

    #[inline]
    pub fn earliest(&self) -> Option<(T, ThreadId)> {
        self.heap.first().copied()
    }

    /// `thread` must not be here already.
    #[inline]
    pub fn insert(&mut self, thread: ThreadId, time: T) {
        self.heap.push((time, thread));
        match self.heap.len() - 1 {
            0 => self.place[thread.0 as usize] = 0,
            last => self.settle(last),
        }
    }

    #[inline]
    pub fn remove(&mut self, thread: ThreadId) {
        let place = usize::from(core::mem::replace(&mut self.place[thread.0 as usize], ABSENT));
        if place < self.heap.len() {
            self.heap.swap_remove(place);
            if place < self.heap.len() {
                self.settle(place);
            }
        }
    }

    /// Moves the entry at `place` up or down to where it belongs.
    fn settle(&mut self, mut place: usize) {
        let entry = self.heap[place];
        loop {
            let parent = place
                .checked_sub(1)
                .map(|before| before / 2)
                .filter(|&parent| self.heap[parent] > entry);
            let children = (2 * place + 1..self.heap.len().min(2 * place + 3))
                .filter(|&child| self.heap[child] < entry);
            let Some(next) = parent.or_else(|| children.min_by_key(|&child| self.heap[child]))
            else {
                break;
            };
            self.put(place, self.heap[next]);
            place = next;
        }
        self.put(place, entry);
    }

    fn put(&mut self, place: usize, entry: (T, ThreadId)) {
        self.heap[place] = entry;
        self.place[entry.1.0 as usize] = place as u16;
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use tessera_abi::Instant;

    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_set() {
        let (mut heap, mut model, mut seed) = (Heap::with_room(4096), BTreeSet::new(), 1u64);
        for _ in 0..20_000 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let thread = ThreadId((seed >> 58) as u32);
            heap.remove(thread);
            model.retain(|&(_, other)| other != thread);
            if seed >> 20 & 3 != 0 {
                heap.insert(thread, Instant(seed >> 30 & 0xff));
                model.insert((Instant(seed >> 30 & 0xff), thread));
            }
            assert_eq!(heap.earliest(), model.first().copied());
        }
    }
}
