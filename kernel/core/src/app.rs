//! What IC0 code needs to run applications. Everything here acts for the calling thread.

use alloc::boxed::Box;

use tessera_abi::token::Table;
use tessera_abi::{Access, Errno, Error, Instant, SpaceId, ThreadId, Wait};
use tessera_hal::pool::{self, Need};
use tessera_hal::{self as hal, UserTrap};
pub use tessera_hal::{
    Exception, FpState, UserRegs, hardware_capabilities, load_fp, save_fp, set_tls, tls,
};

pub use crate::copy::{compare_exchange, read, read_string, write};
pub use crate::rpc::take_visits;
pub use crate::sched::{preemption_point, synchronize_cores};
pub use crate::thread::Unstarted;
use crate::thread::{Body, current};
pub use crate::token::set_overseer;
pub use crate::wait::Key;
use crate::{Result, copy, fault, reclaim, sched, space, thread, token, wait};

/// Why an application needs IC0.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// A system call.
    Call,
    /// The thread's interruption is set.
    Interrupted,
    /// A page fault that the pager refused, with the number of its [`Errno`].
    Fault {
        address: u64,
        access: Access,
        status: u16,
    },
    Exception {
        kind: Exception,
        address: u64,
    },
}

/// A thread in no space, with the caller's scheduling settings, and FP/SIMD and TLS registers.
pub fn create_thread() -> Result<Unstarted> {
    Unstarted::new(sched::Settings::of(current())).inspect(Unstarted::inherit_registers)
}

impl Unstarted {
    /// The thread ends when `body` returns.
    pub fn start(self, body: Box<dyn FnOnce() + Send>) {
        self.launch(Body::Application(body));
    }
}

/// A space cannot be destroyed until its threads have left it.
pub fn enter_space(space: Option<SpaceId>) -> Result<()> {
    current().enter_space(space.map(|id| space::get(id.0.into())).transpose()?)
}

/// Whether the heap can take `bytes` more and stay within `limit`. It first makes sure, waiting for
/// reclaim if need be, that there will still be room for small allocations, which cannot fail.
#[inline]
pub fn make_room(bytes: usize, limit: usize) -> bool {
    const SLACK: usize = 512 << 10;
    // A larger block grows the heap for itself.
    let wanted = if bytes < SLACK { bytes + SLACK } else { SLACK };
    let has_slack = || matches!(pool::heap_usage(), (used, size) if used + wanted <= size);
    let grow = |_| has_slack().then_some(()).or_else(pool::grow_heap);
    pool::heap_usage().0.saturating_add(bytes) <= limit
        && reclaim::request(Need::Usual, grow).is_some()
}

/// Makes a token's table hold record `index`. Of its holders, only the domain `writer` gets the new pages.
pub fn extend_token(table: Table, index: u32, writer: u32) -> Result<()> {
    token::extend_for(table, index, Some(writer as usize)).map(drop).ok_or(Error::NoMemory)
}

/// Runs the application until it needs IC0. Interrupts, preemption and paging happen inside.
#[inline(always)]
pub fn run(regs: &mut UserRegs) -> Trap {
    drive::<false>(regs, false)
}

/// As [`run`], but one instruction without a trap of its own ends in [`Exception::Step`].
pub fn step(regs: &mut UserRegs) -> Trap {
    drive::<true>(regs, false)
}

/// As [`run`], but an interruption stops it only after the next interrupt or fault.
pub fn run_on(regs: &mut UserRegs) -> Trap {
    drive::<false>(regs, true)
}

#[inline(always)]
fn drive<const STEP: bool>(regs: &mut UserRegs, mut goes_on: bool) -> Trap {
    let mut resumed_at = Some(regs.program_counter());
    loop {
        if !core::mem::take(&mut goes_on) && current().is_interrupted() {
            return Trap::Interrupted;
        }
        match if STEP { hal::step_user(regs) } else { hal::run_user(regs) } {
            UserTrap::Call => return Trap::Call,
            UserTrap::Interrupt => {
                // One that came while interrupts were masked is taken before the first instruction.
                // The next may find a short loop at the same place, so only the first is judged.
                let waited = resumed_at.take() == Some(regs.program_counter());
                sched::account::interrupted_application(!waited);
                sched::preempt_if_asked();
            }
            UserTrap::PageFault { address, access } => {
                resumed_at = Some(regs.program_counter());
                if let Err(status) = fault::resolve(address, access, 0) {
                    return Trap::Fault {
                        address,
                        access,
                        status: Errno::from_status(status.get()).0,
                    };
                }
            }
            UserTrap::Exception { kind, address } => return Trap::Exception { kind, address },
        }
    }
}

/// Whether a call should end early. A recall does not ask for that.
#[inline]
pub fn interrupted() -> bool {
    current().interruption_ends(Wait::Interruptible)
}

#[inline]
pub fn clear_interruption() {
    current().clear_interruption();
}

pub fn is_killed() -> bool {
    current().interruption_ends(Wait::Killable)
}

/// As [`clear_interruption`], but a kill stays.
pub fn clear_unless_killed() {
    current().clear_unless_killed();
}

/// The address of an application's word, and what it is expected to hold.
pub type Expectation = (u64, u32);

#[inline]
fn holds((address, expected): Expectation) -> Result<()> {
    let found = hal::load_checked(address).ok_or(Error::BadAddress)?;
    if found == expected { Ok(()) } else { Err(Error::Busy) }
}

/// Sleeps on `key` until woken, if the word at `address` is `expected`; otherwise it is `Busy`.
pub fn wait(
    key: Key,
    address: u64,
    expected: u32,
    mask: u32,
    mode: Wait,
    deadline: Instant,
) -> Result<()> {
    let unchanged = || holds((address, expected));
    copy::with_word(address, Access::READ, || wait::wait(key, mask, mode, deadline, unchanged))
}

/// Wakes up to `count` threads on `key` whose mask meets `mask`, and returns how many.
pub fn wake(key: Key, count: usize, mask: u32) -> usize {
    let woken = wait::wake(key, count, mask);
    sched::preempt_if_asked();
    woken
}

/// Wakes some of the threads on the first key, and moves some more to the second. Returns how many of
/// both. If a word is given and is not as expected, it is `Busy`.
pub fn requeue(keys: [Key; 2], counts: [usize; 2], word: Option<Expectation>) -> Result<usize> {
    let attempt = || wait::requeue(keys, counts, || word.map_or(Ok(()), holds));
    let outcome =
        word.map_or_else(attempt, |(address, _)| copy::with_word(address, Access::READ, attempt));
    sched::preempt_if_asked();
    outcome
}

/// As an interruptible [`wait`], but lends `holder` the caller's priority, and may end early. It is
/// also `Busy` unless `valid`, and `Deadlock` if `holder` waits for the caller.
pub fn wait_for_lock(
    key: Key,
    word: Expectation,
    tag: u32,
    holder: ThreadId,
    deadline: Instant,
    valid: impl Fn() -> bool,
) -> Result<()> {
    let holder = thread::get(holder)?;
    let check = || {
        holds(word)?;
        valid().then_some(()).ok_or(Error::Busy)?;
        if wait::lock::leads_to_caller(holder) { Err(Error::Deadlock) } else { Ok(()) }
    };
    copy::with_word(word.0, Access::READ, || {
        wait::lock::wait(key, Some(holder), tag, Wait::Interruptible, deadline, check)
    })
}

/// Wakes the most urgent thread in [`wait_for_lock`], and in the same step changes the word to what
/// `successor` makes of that thread's tag. It is `Busy` if the word is not as expected.
pub fn hand_over_lock(
    key: Key,
    (address, expected): Expectation,
    successor: impl Fn(Option<u32>) -> u32,
) -> Result<()> {
    let commit = |tag| match copy::exchange_if_present(address, expected, successor(tag))? {
        found if found == expected => Ok(true),
        _ => Err(Error::Busy),
    };
    let outcome = copy::with_word(address, Access::WRITE, || wait::lock::wake(key, commit));
    sched::preempt_if_asked();
    outcome
}
