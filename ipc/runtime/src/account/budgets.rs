//! Budgets: a tree of limits on memory, each of which counts all that is charged below it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_abi::token::{Record, Table};
use zerocopy::FromBytes;

use super::{Credit, Kind, call_in, extend_budgets, record};
use crate::{Errno, thread, word};

/// How many budgets may lie one within another.
pub const MAX_DEPTH: usize = 64;
/// How far what cannot be reclaimed may be over a limit before credit ends.
const OVERDRAFT: u64 = 256 << 10;

/// The number of a record of the Budgets token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BudgetId(pub u16);

word!(newtype BudgetId);

#[derive(Clone, Copy)]
pub enum Event {
    /// A charge did not fit.
    Full,
    /// Reclaim made no room for it.
    Exhausted,
    Kill,
}

#[repr(C)]
#[derive(FromBytes)]
pub struct Budget {
    /// In bytes, by [`Kind`]. There is no total, so that one kind can be [forgotten](super::forget).
    pub(super) used: [AtomicU64; Kind::COUNT],
    pub limit: AtomicU64,
    pub peak: AtomicU64,
    events: [AtomicU64; 3],
    parent: AtomicU32,
}

impl Record for Budget {
    const TABLE: Table = Table::Budgets;
}

impl Budget {
    pub fn used(&self, kind: Kind) -> u64 {
        self.used[kind as usize].load(Relaxed)
    }

    pub fn total(&self) -> u64 {
        self.used.iter().fold(0, |sum, used| sum.wrapping_add(used.load(SeqCst)))
    }

    /// How much would have to go for `bytes` more to fit.
    pub fn excess(&self, bytes: u64) -> u64 {
        self.total().saturating_add(bytes).saturating_sub(self.limit.load(Relaxed))
    }

    pub fn count(&self, event: Event) -> u64 {
        self.events[event as usize].load(Relaxed)
    }
}

impl BudgetId {
    /// It has no record, so nothing is counted or limited.
    pub const ROOT: Self = Self(0);

    #[inline]
    pub fn record(self) -> Option<&'static Budget> {
        record(self.0.checked_sub(1)?.into())
    }

    /// Makes it a new budget, with no limit. It is empty, or has never been used. This takes the `threads` grant.
    pub fn open(self, parent: Self) -> Result<&'static Budget, Errno> {
        extend_budgets(self.0.wrapping_sub(1).into())?;
        let record = self.record().ok_or(Errno::EPERM)?;
        record.limit.store(u64::MAX, Relaxed);
        record.events.iter().chain([&record.peak]).for_each(|count| count.store(0, Relaxed));
        record.parent.store(parent.0.into(), SeqCst);
        Ok(record)
    }

    /// Itself and those above it. Each parent is read before its child is yielded, and so before that
    /// can become empty and be reused.
    fn chain(self) -> impl Iterator<Item = (Self, &'static Budget)> {
        let mut next = self;
        let step = move || {
            let record = next.record()?;
            Some((core::mem::replace(&mut next, Self(record.parent.load(SeqCst) as u16)), record))
        };
        core::iter::from_fn(step).take(MAX_DEPTH)
    }

    pub fn contains(self, other: Self) -> bool {
        self == Self::ROOT || other.chain().any(|(id, _)| id == self)
    }

    /// The nearest, from itself upwards, that has no room for `bytes` more.
    pub fn first_without(self, bytes: u64) -> Option<(Self, &'static Budget)> {
        self.chain().find(|(_, record)| record.excess(bytes) != 0)
    }

    /// Counts an event here and above.
    pub fn note(self, event: Event) {
        self.chain().for_each(|(_, it)| _ = it.events[event as usize].fetch_add(1, Relaxed));
    }

    pub(super) fn refuses(self, bytes: u64, credit: Credit) -> bool {
        let Some((full, _)) = self.first_without(bytes) else { return false };
        full.note(Event::Full);
        let is_unsettled =
            |it: &Budget| it.excess(0) > it.used(Kind::Cache).saturating_add(OVERDRAFT);
        credit == Credit::None || full.chain().any(|(_, record)| is_unsettled(record))
    }

    /// Adds to a budget that the caller already has a charge on, whatever the limits.
    pub fn add(self, kind: Kind, bytes: u64) {
        if let Some(record) = self.record() {
            record.used[kind as usize].fetch_add(bytes, SeqCst);
            self.add_above(kind, bytes);
        }
    }

    /// Finishes a charge that has been added to its own record.
    pub(super) fn add_above(self, kind: Kind, bytes: u64) {
        let mut is_overdrawn = false;
        for (id, record) in self.chain() {
            if id != self {
                record.used[kind as usize].fetch_add(bytes, SeqCst);
            }
            let total = record.total();
            record.peak.fetch_max(total, Relaxed);
            is_overdrawn |= total > record.limit.load(Relaxed);
        }
        if is_overdrawn && super::budget() != Self::ROOT {
            call_in(thread::current());
        }
    }

    #[inline(never)]
    pub fn give(self, kind: Kind, bytes: u64) {
        self.chain().for_each(|(_, it)| _ = it.used[kind as usize].fetch_sub(bytes, SeqCst));
    }
}
