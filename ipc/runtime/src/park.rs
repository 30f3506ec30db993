//! How the runtime's waits hand a user thread back to its vTask. Only an image that uses
//! [`tasks`](crate::tasks) links what is behind this.

use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

use tessera_abi::Instant;

use crate::arch;
use crate::channel::Pending;

/// What a user thread waits for.
pub enum Until<'a> {
    /// Its next turn.
    Turn,
    Deadline,
    /// The word is no longer this value. Whoever changes it calls [`poke`].
    Change(&'a AtomicU32, u32),
    Reply(Pending<'a>),
}

pub struct Scheduler {
    /// Runs other user threads until that, or the deadline.
    pub park: fn(&Until, Instant),
    pub poke: fn(),
}

static SCHEDULER: AtomicPtr<Scheduler> = AtomicPtr::new(core::ptr::null_mut());

pub fn install(scheduler: &'static Scheduler) {
    SCHEDULER.store(core::ptr::from_ref(scheduler).cast_mut(), Relaxed);
}

#[inline]
fn installed() -> Option<&'static Scheduler> {
    // SAFETY: only `install` stores, and a scheduler is constant.
    unsafe { SCHEDULER.load(Relaxed).as_ref() }
}

/// `None` unless the caller is a user thread.
#[inline]
pub fn scheduler() -> Option<&'static Scheduler> {
    if arch::is_user_thread() { installed() } else { None }
}

/// Parks the caller if it is a user thread. Returns whether it is.
#[inline]
pub fn on(until: &Until, deadline: Instant) -> bool {
    scheduler().inspect(|scheduler| (scheduler.park)(until, deadline)).is_some()
}

/// Has an idle vTask look at the parked threads again.
#[inline]
pub fn poke() {
    installed().inspect(|scheduler| (scheduler.poke)());
}
