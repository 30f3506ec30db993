//! One virtual queue.
//!
//! Producers and consumers each take a *ticket*, which names a slot and a *cycle* of the ring. There are
//! twice as many slots as indices. A consumer that comes to a slot before its producer spoils it, and
//! both take new tickets; the *threshold* bounds how often that can happen.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use crate::Jammed;

/// In a slot: a consumer of a later cycle has passed it while it was full. The low bits are its index plus
/// one, or 0 if it has none, and the rest is its cycle: the first ticket of the next one.
const PASSED: u64 = 1 << 63;
/// From one ticket's slot to the next one's. It is odd, and further than a cache line.
const STRIDE: usize = 9;
/// Far more than any contention makes necessary.
const MAX_TRIES: u32 = 1 << 16;

#[repr(C, align(64))]
struct Line(AtomicU64);

/// A virtual queue of a [`Ring`](crate::Ring).
#[repr(C)]
pub struct Queue<const SLOTS: usize> {
    tail: Line,
    head: Line,
    /// How many more slots consumers may spoil before the queue counts as empty. It is signed.
    threshold: Line,
    slots: [AtomicU64; SLOTS],
}

impl<const SLOTS: usize> Queue<SLOTS> {
    const THRESHOLD: u64 = 3 * SLOTS as u64 / 2;

    const INDEX: u64 = SLOTS as u64 - 1;

    pub(crate) const fn new() -> Self {
        const { assert!(SLOTS.is_power_of_two() && SLOTS >= 2) };
        let [tail, head, threshold] = [const { Line(AtomicU64::new(0)) }; _];
        Self { tail, head, threshold, slots: [const { AtomicU64::new(0) }; _] }
    }

    #[inline(always)]
    fn slot(&self, ticket: u64) -> &AtomicU64 {
        &self.slots[(ticket as usize).wrapping_mul(STRIDE) % SLOTS]
    }

    /// As an empty slot has it.
    #[inline(always)]
    fn cycle(ticket: u64) -> u64 {
        (ticket & !Self::INDEX).wrapping_add(SLOTS as u64)
    }

    #[inline(always)]
    fn fill(&self, seen: u64, ticket: u64, index: usize) -> bool {
        let new = Self::cycle(ticket) + (index % (SLOTS / 2)) as u64 + 1;
        let is_filled = self.slot(ticket).compare_exchange(seen, new, SeqCst, SeqCst).is_ok();
        if is_filled && self.threshold.0.load(SeqCst) != Self::THRESHOLD {
            self.threshold.0.store(Self::THRESHOLD, SeqCst);
        }
        is_filled
    }

    #[inline]
    pub fn push(&self, index: usize) -> Result<(), Jammed> {
        self.try_push(index).or_else(|ticket| self.finish_push(ticket, index))
    }

    /// The first try of [`push`](Self::push), which makes no call. If that fails, the caller must pass the
    /// error to [`finish_push`](Self::finish_push).
    #[inline(always)]
    pub fn try_push(&self, index: usize) -> Result<(), u64> {
        let ticket = self.tail.0.fetch_add(1, SeqCst);
        // As the last cycle usually leaves it.
        if self.fill(ticket & !Self::INDEX, ticket, index) { Ok(()) } else { Err(ticket) }
    }

    #[cold]
    #[inline(never)]
    pub fn finish_push(&self, mut ticket: u64, index: usize) -> Result<(), Jammed> {
        for _ in 0..MAX_TRIES {
            let seen = self.slot(ticket).load(SeqCst);
            let is_free = seen & !PASSED < Self::cycle(ticket)
                && seen & Self::INDEX == 0
                && (seen & PASSED == 0 || self.head.0.load(SeqCst) <= ticket);
            if !is_free {
                ticket = self.tail.0.fetch_add(1, SeqCst);
            } else if self.fill(seen, ticket, index) {
                return Ok(());
            }
        }
        Err(Jammed)
    }

    /// Empties the ticket's slot, if `seen` says that it has been filled for that.
    #[inline(always)]
    fn take(&self, seen: u64, ticket: u64) -> Option<usize> {
        let index = seen.wrapping_sub(Self::cycle(ticket) + 1);
        (index < SLOTS as u64 / 2).then(|| {
            self.slot(ticket).fetch_and(!Self::INDEX, SeqCst);
            index as usize
        })
    }

    /// The first test keeps a consumer that polls from spoiling slots, and from writing at all.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head.0.load(SeqCst) >= self.tail.0.load(SeqCst)
            || self.threshold.0.load(SeqCst) as i64 <= 0
    }

    #[inline(always)]
    pub fn pop(&self) -> Result<Option<usize>, Jammed> {
        if self.is_empty() {
            return Ok(None);
        }
        let ticket = self.head.0.fetch_add(1, SeqCst);
        match self.take(self.slot(ticket).load(SeqCst), ticket) {
            None => self.finish_pop(ticket),
            found => Ok(found),
        }
    }

    #[cold]
    #[inline(never)]
    fn finish_pop(&self, mut ticket: u64) -> Result<Option<usize>, Jammed> {
        for _ in 0..MAX_TRIES {
            let slot = self.slot(ticket);
            let seen = slot.load(SeqCst);
            if let found @ Some(_) = self.take(seen & !PASSED, ticket) {
                return Ok(found);
            }
            let spoilt = match seen & Self::INDEX {
                0 => Self::cycle(ticket) | seen & PASSED,
                _ => seen | PASSED,
            };
            if seen & !PASSED < Self::cycle(ticket)
                && slot.compare_exchange(seen, spoilt, SeqCst, SeqCst).is_err()
            {
                continue;
            }
            let (tail, head) = (self.tail.0.load(SeqCst), ticket.wrapping_add(1));
            if tail < head {
                // It spares producers the spoilt slots. If it fails, they step over them.
                let _ = self.tail.0.compare_exchange(tail, head, SeqCst, SeqCst);
            }
            if self.threshold.0.fetch_sub(1, SeqCst) as i64 <= 1 || tail <= head {
                return Ok(None);
            }
            ticket = self.head.0.fetch_add(1, SeqCst);
        }
        Err(Jammed)
    }
}
