//! Lists of threads, linked through a table, so that queueing a thread allocates nothing.

use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tessera_abi::ThreadId;
use tessera_abi::layout::MAX_THREADS;

/// A thread's number plus one, so that empty lists and tables are zeros.
type Node = u16;
const END: Node = 0;

/// The links for one family of lists. A thread is in at most one of them, whose lock guards its links.
pub struct Links([[AtomicU16; 2]; MAX_THREADS]);

const NEXT: usize = 0;
const PREVIOUS: usize = 1;

impl Links {
    #[expect(clippy::new_without_default, reason = "it is too large for anything but a static")]
    pub const fn new() -> Self {
        Self([const { [AtomicU16::new(END), AtomicU16::new(END)] }; MAX_THREADS])
    }

    #[inline]
    fn link(&self, node: Node, which: usize) -> &AtomicU16 {
        &self.0[usize::from(node) % MAX_THREADS][which]
    }

    /// The thread after `thread` in its list.
    #[inline]
    pub fn next(&self, thread: ThreadId) -> Option<ThreadId> {
        id(self.link(node(thread), NEXT).load(Relaxed))
    }
}

#[inline]
fn node(thread: ThreadId) -> Node {
    thread.0 as Node + 1
}

#[inline]
fn id(node: Node) -> Option<ThreadId> {
    (node != END).then(|| ThreadId(u32::from(node) - 1))
}

#[derive(Clone, Copy)]
pub struct List {
    first: Node,
    last: Node,
}

impl List {
    pub const EMPTY: Self = Self { first: END, last: END };

    #[inline]
    pub fn first(&self) -> Option<ThreadId> {
        id(self.first)
    }

    #[inline]
    pub fn last(&self) -> Option<ThreadId> {
        id(self.last)
    }

    #[inline]
    pub fn push(&mut self, links: &Links, thread: ThreadId) {
        let node = node(thread);
        links.link(node, NEXT).store(END, Relaxed);
        links.link(node, PREVIOUS).store(self.last, Relaxed);
        match core::mem::replace(&mut self.last, node) {
            END => self.first = node,
            last => links.link(last, NEXT).store(node, Relaxed),
        }
    }

    /// Puts `thread` just before another that is in the list, or else last.
    #[inline]
    pub fn insert(&mut self, links: &Links, thread: ThreadId, before: Option<ThreadId>) {
        let Some(next) = before.map(node) else { return self.push(links, thread) };
        let (node, previous) = (node(thread), links.link(next, PREVIOUS).load(Relaxed));
        links.link(node, NEXT).store(next, Relaxed);
        links.link(node, PREVIOUS).store(previous, Relaxed);
        links.link(next, PREVIOUS).store(node, Relaxed);
        match previous {
            END => self.first = node,
            _ => links.link(previous, NEXT).store(node, Relaxed),
        }
    }

    /// `thread` must be in this list.
    #[inline]
    pub fn remove(&mut self, links: &Links, thread: ThreadId) {
        let [next, previous] =
            [NEXT, PREVIOUS].map(|which| links.link(node(thread), which).load(Relaxed));
        match previous {
            END => self.first = next,
            _ => links.link(previous, NEXT).store(next, Relaxed),
        }
        match next {
            END => self.last = previous,
            _ => links.link(next, PREVIOUS).store(previous, Relaxed),
        }
    }

    pub fn iter<'a>(&self, links: &'a Links) -> impl Iterator<Item = ThreadId> + 'a {
        core::iter::successors(self.first(), |&thread| links.next(thread))
    }

    pub fn backwards<'a>(&self, links: &'a Links) -> impl Iterator<Item = ThreadId> + 'a {
        let previous = |&thread: &ThreadId| id(links.link(node(thread), PREVIOUS).load(Relaxed));
        core::iter::successors(self.last(), previous)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removal_from_any_place_keeps_the_order_of_the_rest() {
        let all = [0, 7, MAX_THREADS as u32 - 1].map(ThreadId);
        for gone in all {
            let (links, mut list) = (Links::new(), List::EMPTY);
            all.into_iter().for_each(|thread| list.push(&links, thread));
            list.remove(&links, gone);
            list.push(&links, gone);
            assert!(
                list.iter(&links)
                    .eq(all.into_iter().filter(|&thread| thread != gone).chain([gone]))
            );
            assert!(list.backwards(&links).eq(Vec::from_iter(list.iter(&links)).into_iter().rev()));
        }
    }
}
