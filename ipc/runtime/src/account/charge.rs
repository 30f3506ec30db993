//! Memory that a service holds for a process.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Account, BYTES_BITS, BudgetId, Credit, Kind, force_on, take};
use crate::{Errno, ThreadId};

/// Bytes that a process and its budget pay for until this is dropped, by whichever thread. The
/// default is nobody's.
#[derive(Default)]
pub struct Charge {
    bytes: u32,
    /// Which of the processes that have had the record it was.
    generation: u32,
    /// As in [`Account`].
    process: u16,
    budget: BudgetId,
    kind: Kind,
}

/// At least one, since only a charge keeps a budget from being reused.
#[inline]
fn amount(bytes: usize) -> u32 {
    bytes.clamp(1, u32::MAX as usize) as u32
}

impl Charge {
    /// Charges the root caller, [on credit](Credit::UntilReturn). It fails with `ENOMEM`.
    #[inline]
    pub fn new(kind: Kind, bytes: usize) -> Result<Self, Errno> {
        let Some(own) = Account::own() else { return Ok(Self::default()) };
        let budget = take(kind, amount(bytes).into(), Credit::UntilReturn)?;
        Ok(Self::enter(own, budget, kind, bytes))
    }

    /// Charges a thread whatever the limits.
    #[inline]
    pub fn to(thread: ThreadId, kind: Kind, bytes: usize) -> Self {
        Account::at(thread.0).map_or_else(Self::default, |account| {
            Self::enter(account, force_on(account, kind, amount(bytes).into()), kind, bytes)
        })
    }

    #[inline]
    fn enter(account: &Account, budget: BudgetId, kind: Kind, bytes: usize) -> Self {
        let (bytes, process) = (amount(bytes), account.process.load(Relaxed));
        let mut charge = Self { bytes, generation: 0, process, budget, kind };
        if let Some(held) = charge.held() {
            charge.generation = (held.fetch_add(bytes.into(), Relaxed) >> BYTES_BITS) as u32;
        }
        charge
    }

    /// For what replaces the thing that this pays for. It falls to the root caller or, on a service's
    /// own thread, to the same payer.
    pub fn successor(&self, kind: Kind, bytes: usize) -> Result<Self, Errno> {
        if self.process == 0 || super::caller().is_some() {
            return Self::new(kind, bytes);
        }
        let bytes = amount(bytes);
        if self.budget.refuses(bytes.into(), Credit::UntilReturn) {
            return Err(Errno::ENOMEM);
        }
        self.budget.add(kind, bytes.into());
        let charge = Self { bytes, kind, ..*self };
        charge.adjust(bytes.into());
        Ok(charge)
    }

    /// Adds to what the root caller's process holds, and to no budget. That is for frames, for which mem charges.
    pub(super) fn shown(kind: Kind, bytes: u32) -> Self {
        let enter = |own| Self::enter(own, BudgetId::ROOT, kind, bytes as usize);
        Account::own().map_or_else(Self::default, enter)
    }

    /// Makes one that is [`shown`](Self::shown) larger, if it is the root caller's. Returns whether it did.
    pub(super) fn extend(&mut self, bytes: u32) -> bool {
        let is_current = |held: &AtomicU64| self.is_in(held.load(Relaxed));
        let is_callers = Account::own().map_or(0, |own| own.process.load(Relaxed)) == self.process
            && self.held().is_none_or(is_current);
        let Some(sum) = self.bytes.checked_add(bytes).filter(|_| is_callers) else { return false };
        self.adjust(bytes.into());
        self.bytes = sum;
        true
    }

    /// Takes up to `bytes` from one that is [`shown`](Self::shown). Returns how many it lacked, if it is empty.
    pub(super) fn reduce(&mut self, bytes: u64) -> Option<u64> {
        let part = bytes.min(self.bytes.into());
        self.adjust(-(part as i64));
        self.bytes -= part as u32;
        (self.bytes == 0).then_some(bytes - part)
    }

    #[inline]
    fn is_in(&self, held: u64) -> bool {
        (held >> BYTES_BITS) as u32 == self.generation
    }

    #[inline]
    fn held(&self) -> Option<&'static AtomicU64> {
        Account::at(self.process.checked_sub(1)?.into())?.held.get(self.kind as usize)
    }

    /// Changes what the process holds, unless another has its record by now.
    #[inline]
    fn adjust(&self, by: i64) {
        let change = |held: u64| self.is_in(held).then_some(held.wrapping_add_signed(by));
        self.held().inspect(|held| _ = held.fetch_update(Relaxed, Relaxed, change));
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.adjust(-i64::from(self.bytes));
        if self.budget != BudgetId::ROOT {
            self.budget.give(self.kind, self.bytes.into());
        }
    }
}
