//! Charging memory to the root caller, without a call to anyone.
//!
//! proc says in the Accounts token which process each thread belongs to, and which *budget* limits
//! it. A service that keeps something for its caller holds a [`Charge`] beside it. Without the
//! `accounts` grant, and on a service's own threads, nobody is charged.

mod budgets;
mod charge;
#[cfg(not(target_os = "none"))]
pub mod model;
mod tally;
#[cfg(test)]
mod tests;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use tessera_abi::token::{Record, Table};
use zerocopy::FromBytes;

pub use self::budgets::{Budget, BudgetId, Event, MAX_DEPTH};
pub use self::charge::Charge;
#[cfg(not(target_os = "none"))]
use self::model::{extend_budgets, recall, record};
pub use self::tally::Tally;
use crate::{Errno, SpaceId, ThreadId, thread};
#[cfg(target_os = "none")]
use crate::{native::accounts::recall, native::threads::extend_budgets, token::record};

/// What memory is used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// A thread's kernel stack and records.
    #[default]
    Threads,
    /// Open files, descriptor tables, watches, and inodes, names and attributes in RAM.
    Files,
    Pipes,
    Sockets,
    /// System V and POSIX messages, semaphores and their sets.
    Ipc,
    /// Pages of tmpfs and of shared anonymous memory. A process holds those that it has written to a file.
    Shared,
    // mem knows without an account how much of the rest each space has.
    Mappings,
    PageTables,
    Anonymous,
    /// Pages of files on disks: the one kind that can be reclaimed.
    Cache,
}

impl Kind {
    pub const COUNT: usize = Self::Cache as usize + 1;
    /// How many of the first are also counted for each process.
    pub const HELD: usize = Self::Mappings as usize;
}

/// What happens to a charge that a budget has no room for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credit {
    /// It is refused. The caller can unlock, have mem settle the budget, and try again.
    None,
    /// It stands, and the thread settles before it next runs its application. It is refused only if
    /// earlier ones have been left unsettled.
    UntilReturn,
}

/// A record of the Accounts token. It has two unrelated halves: one for the thread with its number,
/// and one that proc may give to any process. proc writes all but `refused` and the bytes in `held`.
#[repr(C)]
#[derive(FromBytes)]
pub struct Account {
    /// The thread's: one more than the number of its process's record, or 0.
    process: AtomicU16,
    budget: AtomicU16,
    /// Not 0 if a budget refused its last charge.
    refused: AtomicU8,
    /// Not 0 if it may use the last of what a service has.
    privileged: AtomicU8,
    /// The process's from here on.
    ending: AtomicU8,
    process_budget: AtomicU16,
    /// 0 if there is no process.
    space: AtomicU32,
    /// Bytes by kind, below a count of the processes that have had the record. A charge can outlive
    /// its process, and must not be taken from the next.
    held: [AtomicU64; Kind::HELD],
}

impl Record for Account {
    const TABLE: Table = Table::Accounts;
}

const BYTES_BITS: u32 = 40;
const BYTES: u64 = (1 << BYTES_BITS) - 1;

/// The process's half of an [`Account`].
#[derive(Clone, Copy)]
pub struct Holder {
    pub space: SpaceId,
    pub budget: BudgetId,
    /// It has been killed, or is exiting.
    pub ending: bool,
    pub held: [u64; Kind::HELD],
}

impl Holder {
    /// In bytes.
    pub fn total(&self) -> u64 {
        self.held.iter().sum()
    }
}

impl Account {
    #[inline]
    pub fn at(index: u32) -> Option<&'static Self> {
        record(index)
    }

    #[inline]
    fn own() -> Option<&'static Self> {
        record(thread::current().0)
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        (0..).map_while(record)
    }

    /// Says whose the thread is: the number of its process's record, and its budget.
    #[inline]
    pub fn assign(&self, process: Option<u16>, budget: BudgetId) {
        self.process.store(process.map_or(0, |index| index + 1), Relaxed);
        self.budget.store(budget.0, SeqCst);
    }

    #[inline]
    pub fn set_privileged(&self, privileged: bool) {
        self.privileged.store(privileged.into(), Relaxed);
    }

    /// Hands the process's half to a new one, which holds nothing.
    #[inline]
    pub fn open(&self) {
        let fresh = (self.held[0].load(Relaxed) | BYTES).wrapping_add(1);
        self.held.iter().for_each(|held| held.store(fresh, Relaxed));
    }

    #[inline]
    pub fn describe(&self, space: SpaceId, budget: BudgetId, ending: bool) {
        self.process_budget.store(budget.0, Relaxed);
        self.ending.store(ending.into(), Relaxed);
        self.space.store(space.0, SeqCst);
    }

    pub fn holder(&self) -> Holder {
        Holder {
            space: SpaceId(self.space.load(SeqCst)),
            budget: BudgetId(self.process_budget.load(Relaxed)),
            ending: self.ending.load(Relaxed) != 0,
            held: self.held.each_ref().map(|held| held.load(Relaxed) & BYTES),
        }
    }
}

/// Every live process.
pub fn holders() -> impl Iterator<Item = Holder> {
    Account::all().map(Account::holder).filter(|holder| holder.space != SpaceId(0))
}

/// The root caller's process.
pub fn caller() -> Option<Holder> {
    Account::at(Account::own()?.process.load(Relaxed).checked_sub(1)?.into()).map(Account::holder)
}

/// How many of a service's two reserves the root caller may use: none if its process holds much already, and
/// both only if it is privileged. So a flood leaves room for others, and a user's for root.
#[cold]
pub fn reserves() -> usize {
    const MODEST: u64 = 128 << 10;
    let on_heaps = [Kind::Files, Kind::Pipes, Kind::Sockets, Kind::Ipc];
    let is_modest =
        |it: Holder| on_heaps.map(|kind| it.held[kind as usize]).iter().sum::<u64>() < MODEST;
    match Account::own().filter(|_| caller().is_some_and(is_modest)) {
        Some(own) => 1 + usize::from(own.privileged.load(Relaxed) != 0),
        None => 0,
    }
}

/// The root caller's budget.
#[inline]
pub fn budget() -> BudgetId {
    Account::own().map_or(BudgetId::ROOT, |own| BudgetId(own.budget.load(Relaxed)))
}

/// Charges the root caller's budget alone, with at least one byte. Returns the budget to
/// [`give`](BudgetId::give) them back to.
#[inline]
pub fn take(kind: Kind, bytes: u64, credit: Credit) -> Result<BudgetId, Errno> {
    match Account::own() {
        Some(own) if own.budget.load(Relaxed) != 0 => take_from(own, kind, bytes, credit),
        _ => Ok(BudgetId::ROOT),
    }
}

#[cold]
fn take_from(own: &Account, kind: Kind, bytes: u64, credit: Credit) -> Result<BudgetId, Errno> {
    let budget = BudgetId(own.budget.load(Relaxed));
    let refused = budget.refuses(bytes, credit);
    own.refused.store(refused.into(), Relaxed);
    if refused && credit == Credit::UntilReturn {
        call_in(thread::current());
    }
    if refused { Err(Errno::ENOMEM) } else { Ok(force_on(own, kind, bytes)) }
}

/// As [`take`], whatever the limits.
pub fn force(kind: Kind, bytes: u64) -> BudgetId {
    Account::own().map_or(BudgetId::ROOT, |own| force_on(own, kind, bytes))
}

#[inline]
fn force_on(account: &Account, kind: Kind, bytes: u64) -> BudgetId {
    if account.budget.load(Relaxed) == 0 { BudgetId::ROOT } else { add_for(account, kind, bytes) }
}

/// proc reuses a budget only once it is empty and no thread has it. So the bytes go in first, and
/// count only if the thread still has that budget afterwards.
#[cold]
fn add_for(account: &Account, kind: Kind, bytes: u64) -> BudgetId {
    let current = || BudgetId(account.budget.load(SeqCst));
    loop {
        let budget = current();
        let Some(record) = budget.record() else { return BudgetId::ROOT };
        record.used[kind as usize].fetch_add(bytes, SeqCst);
        if current() == budget {
            budget.add_above(kind, bytes);
            return budget;
        }
        record.used[kind as usize].fetch_sub(bytes, SeqCst);
    }
}

/// Whether the last `ENOMEM` came from a budget, and not from the machine.
pub fn was_refused() -> bool {
    budget() != BudgetId::ROOT && Account::own().is_some_and(|own| own.refused.load(Relaxed) != 0)
}

/// As [`was_refused`], and forgets it.
pub fn take_refusal() -> bool {
    was_refused() && Account::own().is_some_and(|own| own.refused.swap(0, Relaxed) != 0)
}

/// Whether the root caller has charges to settle.
#[inline]
pub fn is_overdrawn() -> bool {
    let budget = budget();
    budget != BudgetId::ROOT && budget.first_without(0).is_some()
}

/// Ends every charge of a kind, for a service that has lost them with its heap.
pub fn forget(kind: Kind) {
    for held in Account::all().filter_map(|account| account.held.get(kind as usize)) {
        held.fetch_and(!BYTES, Relaxed);
    }
    (0..).map_while(record::<Budget>).for_each(|it| it.used[kind as usize].store(0, SeqCst));
}

/// Makes the thread enter the shim before it next runs its application.
pub fn call_in(thread: ThreadId) {
    // It fails only for a thread that never was.
    let _ = recall(thread);
}
