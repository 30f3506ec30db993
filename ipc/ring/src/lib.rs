//! A bounded lock-free ring of indices, for many producers and many consumers.
//!
//! Several *virtual queues* lie in one ring, so that cores need not all meet at one head and one tail.
//! Each is first in, first out, by the algorithm SCQ of Nikolaev's "A Scalable, Portable, and
//! Memory-Efficient Lock-Free FIFO Queue" (DISC 2019).
//!
//! All zeros is an empty ring. It may lie in memory that a peer scribbles on: every operation then still
//! ends, and gives an index in range or an error.
#![no_std]
#![forbid(unsafe_code)]

mod queue;

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

pub use self::queue::Queue;

/// One head, or one tail, serves about this many cores.
const CORES_PER_END: usize = 4;
/// How many indices a consumer takes from one queue before it looks at the next.
const TURN: u32 = 64;

/// The ring holds what no producer or consumer would have written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jammed;

/// `SLOTS` and `QUEUES` are powers of two. The indices are those below [`CAPACITY`](Self::CAPACITY), and
/// each may be in the ring only once at a time, so it is never full.
#[repr(C, align(64))]
pub struct Ring<const SLOTS: usize, const QUEUES: usize> {
    queues: [Queue<SLOTS>; QUEUES],
    /// Each is one less than a number: of tails, of heads, and of the queues that have ever had a tail.
    tails: AtomicUsize,
    heads: AtomicUsize,
    used: AtomicUsize,
}

impl<const SLOTS: usize, const QUEUES: usize> Ring<SLOTS, QUEUES> {
    pub const CAPACITY: usize = SLOTS / 2;

    /// With one head and one tail.
    pub const fn new() -> Self {
        const { assert!(QUEUES.is_power_of_two()) };
        let (tails, heads, used) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
        Self { queues: [const { Queue::new() }; _], tails, heads, used }
    }

    #[inline(always)]
    fn count(word: &AtomicUsize) -> usize {
        word.load(Relaxed) % QUEUES + 1
    }

    /// Spreads producers over this many queues, as far as the ring has them. It may be in use.
    pub fn set_tails(&self, tails: usize) {
        let last = tails.clamp(1, QUEUES) - 1;
        self.used.fetch_max(last, SeqCst);
        self.tails.store(last, SeqCst);
    }

    /// Likewise puts consumers in this many groups, each of which looks at its own queues first.
    pub fn set_heads(&self, heads: usize) {
        self.heads.store(heads.clamp(1, QUEUES) - 1, Relaxed);
    }

    /// The virtual queue of the producer with this number, until the number of tails changes. It may go on
    /// using it after that.
    #[inline]
    pub fn queue_of(&self, producer: usize) -> &Queue<SLOTS> {
        &self.queues[producer % Self::count(&self.tails)]
    }

    /// The virtual queue that every ring has. Finding it reads nothing.
    pub fn first_queue(&self) -> &Queue<SLOTS> {
        &self.queues[0]
    }

    #[inline]
    pub fn push(&self, producer: usize, index: usize) -> Result<(), Jammed> {
        self.queue_of(producer).push(index)
    }

    /// Whether a consumer would have found nothing. It writes nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues[..=self.used.load(SeqCst) % QUEUES].iter().all(Queue::is_empty)
    }

    /// A consumer. Those that run together should have consecutive numbers.
    pub fn consumer(&self, number: usize) -> Consumer<'_, SLOTS, QUEUES> {
        Consumer { ring: self, number, place: 0, left: 0 }
    }
}

impl<const SLOTS: usize, const QUEUES: usize> Default for Ring<SLOTS, QUEUES> {
    fn default() -> Self {
        Self::new()
    }
}

/// How many heads or tails suit so many cores.
pub const fn ends_for(cores: usize) -> usize {
    cores.div_ceil(CORES_PER_END)
}

/// It takes from every queue in the end, so none is left behind when the numbers change, or when a group
/// has no consumer.
pub struct Consumer<'a, const SLOTS: usize, const QUEUES: usize> {
    ring: &'a Ring<SLOTS, QUEUES>,
    number: usize,
    /// The place of the queue whose turn it is, and what is left of the turn.
    place: usize,
    left: u32,
}

impl<'a, const SLOTS: usize, const QUEUES: usize> Consumer<'a, SLOTS, QUEUES> {
    /// `None` if it finds no index, which may be because others were quicker.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<usize>, Jammed> {
        for _ in 0..=QUEUES {
            if self.left != 0
                && let Some(index) = self.ring.queues[self.place % QUEUES].pop()?
            {
                self.left -= 1;
                return Ok(Some(index));
            }
            if self.next_turn().is_none() {
                break;
            }
        }
        Ok(None)
    }

    /// Chooses a queue that is not empty, for a caller who then takes a bounded number of indices from it.
    pub fn next_turn(&mut self) -> Option<&'a Queue<SLOTS>> {
        let (queues, used) = (&self.ring.queues, self.ring.used.load(SeqCst) % QUEUES + 1);
        // With more heads than queues, several share one.
        let groups = Ring::<SLOTS, QUEUES>::count(&self.ring.heads).min(used);
        // After a turn that has left some, the next queue comes whoever's it is, so that none starves.
        let was_cut = !queues[self.place % QUEUES].is_empty();
        let goes_first = |place: &usize| was_cut || place % groups == self.number % groups;
        let round = (1..=used).map(|step| (self.place + step) % used);
        let mut places = round.clone().filter(goes_first).chain(round);
        (self.place, self.left) = (places.find(|&place| !queues[place].is_empty())?, TURN);
        Some(&queues[self.place])
    }
}
