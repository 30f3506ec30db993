//! Waiting for memory when the pool has none.
//!
//! The thread that lacks it may hold any service's lock, so it does not call the pager itself: the *keeper*, a
//! thread that holds nothing, does. The keeper, and any thread that holds a lock which another is waiting for, may
//! use the pool's reserved pages. So reclaim never waits for a thread that waits for reclaim.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::call::SERVICE_PRIORITY;
use tessera_abi::{Error, Instant, Wait};
use tessera_hal::StaticRef;
use tessera_hal::pool::{self, Need};

use crate::thread::{self, Body, Thread, Unstarted, current};
use crate::wait::{self, Key};
use crate::{fault, sched, stacks, time, watchdog};

/// How often the first of the waiters tries again, in nanoseconds. Nothing announces that a stack is idle.
const POLL: u64 = 10_000_000;
/// How long a request that can fail waits: longer than the pager gives a process to die.
const PATIENCE: u64 = 3_000_000_000;
/// Killing is the only remedy for a want of addresses, so it comes after this many tries.
const POLLS_FOR_ADDRESSES: u32 = 100;

static KEEPER: StaticRef<Thread> = StaticRef::none();
/// How many calls the keeper has made, how many are wanted, and the last that freed nothing.
static ROUNDS: AtomicU64 = AtomicU64::new(0);
static WANTED: AtomicU64 = AtomicU64::new(0);
static REFUSED: AtomicU64 = AtomicU64::new(0);
/// How many threads are waiting, and whether one of them is trying on behalf of all.
static WAITERS: AtomicU32 = AtomicU32::new(0);
static HAS_LEADER: AtomicBool = AtomicBool::new(false);

pub fn set_up() -> Option<()> {
    let keeper = Unstarted::new(sched::Settings::at(SERVICE_PRIORITY)).ok()?;
    KEEPER.set(thread::get(keeper.id()).ok());
    keeper.launch(Body::Core(keep));
    Some(())
}

pub fn is_keeper(thread: &Thread) -> bool {
    KEEPER.get().is_some_and(|keeper| ptr::eq(keeper, thread))
}

fn keep() {
    loop {
        let is_wanted = || WANTED.load(SeqCst) > ROUNDS.load(SeqCst);
        let _ = sched::sleep(Wait::Uninterruptible, Instant::NEVER, is_wanted);
        let freed = fault::ask_for_memory();
        let round = ROUNDS.fetch_add(1, SeqCst) + 1;
        if freed {
            wait::wake(Key::MEMORY, 1, LEADER);
        } else {
            REFUSED.store(round, SeqCst);
        }
    }
}

/// The masks that they wait with.
const LEADER: u32 = 1;
const FOLLOWER: u32 = 2;

/// Repeats `attempt` until it has its memory. No spin lock may be held.
#[inline]
pub fn insist<T>(mut attempt: impl FnMut(Need) -> Option<T>) -> T {
    let mut outcome = attempt(Need::Usual);
    while outcome.is_none() {
        starve(Need::Usual, false, &mut |need| {
            outcome = attempt(need);
            outcome.is_some()
        });
    }
    outcome.expect("the loop has ended")
}

/// As [`insist`], but it gives up if nothing can be freed, or not soon, or if the thread is killed.
#[inline]
pub fn request<T>(need: Need, mut attempt: impl FnMut(Need) -> Option<T>) -> Option<T> {
    let mut outcome = attempt(need);
    if outcome.is_none() && KEEPER.get().is_some() {
        starve(need, true, &mut |need| {
            outcome = attempt(need);
            outcome.is_some()
        });
    }
    outcome
}

/// Another thread has begun to wait for a lock of `holder`'s.
#[inline]
pub fn hurry(holder: &Thread) {
    if WAITERS.load(SeqCst) != 0 {
        wait::cancel(Key::MEMORY, holder);
    }
}

#[cold]
fn starve(need: Need, may_fail: bool, attempt: &mut dyn FnMut(Need) -> bool) {
    let (me, first_round) = (current(), ROUNDS.load(SeqCst));
    let deadline = if may_fail { time::now().after(PATIENCE) } else { Instant::NEVER };
    let mode = if may_fail { Wait::Killable } else { Wait::Uninterruptible };
    let (mut leads, mut polls) = (false, 0);
    WAITERS.fetch_add(1, SeqCst);
    loop {
        let (round, is_urgent) = (ROUNDS.load(SeqCst), is_keeper(me) || wait::lock::is_awaited(me));
        leads = leads || !HAS_LEADER.swap(true, SeqCst);
        if leads || is_urgent {
            // Freeing every idle stack for each waiter would have them all made again at once.
            if attempt(need) || stacks::free_one() && attempt(need) {
                break;
            }
            stacks::trim();
            if attempt(need) || is_urgent && need != Need::Spare && attempt(Need::Urgent) {
                break;
            }
            let is_hopeless = REFUSED.load(SeqCst) > first_round || !pool::has_addresses(need);
            if may_fail && (is_urgent || is_hopeless) {
                break;
            }
            polls += 1;
            if !pool::has_ram(need) || polls % POLLS_FOR_ADDRESSES == 0 {
                WANTED.fetch_max(round + 1, SeqCst);
                KEEPER.get().into_iter().for_each(sched::wake);
            }
        }
        let (mask, until) = match leads || is_urgent {
            true => (LEADER, time::now().after(POLL).min(deadline)),
            false => (FOLLOWER, deadline),
        };
        let is_unchanged =
            || is_urgent || !wait::lock::is_awaited(me) && (leads || HAS_LEADER.load(SeqCst));
        let check = || is_unchanged().then_some(()).ok_or(Error::Busy);
        let ended = watchdog::patiently(true, || wait::wait(Key::MEMORY, mask, mode, until, check));
        if ended == Err(Error::Interrupted) || time::now() >= deadline {
            break;
        }
    }
    WAITERS.fetch_sub(1, Relaxed);
    if leads {
        HAS_LEADER.store(false, SeqCst);
    }
    // One that was woken to lead may have given up instead.
    if !HAS_LEADER.load(SeqCst) {
        wait::wake(Key::MEMORY, 1, FOLLOWER);
    }
}
