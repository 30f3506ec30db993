//! The calling thread, which is usually a client's, and threads of a service's own.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tessera_abi::call::Op;
use tessera_abi::{Errno, Instant, ThreadId, Wait};

pub use crate::arch::{current_thread as current, relax};
use crate::native::simple;
use crate::park::{self, Until};
use crate::sync::Mutex;

type Body = Box<dyn FnOnce() + Send>;

/// What spawned threads are yet to pick up.
static BODIES: Mutex<Vec<(u64, Body)>> = Mutex::new(Vec::new());

/// Starts a thread in this domain. It ends when `body` returns.
pub fn spawn(priority: u8, body: impl FnOnce() + Send + 'static) -> Result<ThreadId, Errno> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let key = NEXT.fetch_add(1, Relaxed);
    BODIES.lock().push((key, Box::new(body)));
    let spawned =
        simple(Op::Spawn, [key, priority.into()]).inspect_err(|_| drop(take_body(key)))?;
    Ok(ThreadId(spawned.value as u32))
}

fn take_body(key: u64) -> Option<Body> {
    let mut bodies = BODIES.lock();
    let index = bodies.iter().position(|(k, _)| *k == key)?;
    Some(bodies.swap_remove(index).1)
}

#[doc(hidden)]
pub fn run_spawned(key: u64) -> Result<(), Errno> {
    take_body(key).map(|body| body()).ok_or(Errno::EINVAL)
}

/// Sets a thread's notification. A stray one is harmless, because whoever waits checks again.
pub fn notify(thread: ThreadId) {
    let _ = simple(Op::Notify, [thread.0.into()]);
}

/// Waits until the calling thread's notification is set, and clears it. It fails with `EINTR` or
/// `ETIMEDOUT`. On an application's thread this belongs to the shim; a handler uses a `Condvar`.
pub fn await_notification(mode: Wait, deadline: Instant) -> Result<(), Errno> {
    simple(Op::AwaitNotification, [deadline.0, mode as u64]).map(drop)
}

/// Sleeps until `deadline`, or fails with `EINTR`.
pub fn sleep_until(mode: Wait, deadline: Instant) -> Result<(), Errno> {
    if park::on(&Until::Deadline, deadline) {
        return Ok(());
    }
    let never_woken = 0u32;
    loop {
        match simple(Op::Wait, [&raw const never_woken as u64, 0, deadline.0, mode as u64]) {
            Ok(_) => {}
            Err(Errno::ETIMEDOUT) => return Ok(()),
            Err(errno) => return Err(errno),
        }
    }
}

/// Tells the watchdog that long work is getting on. Sleeping and copying a lease do so too.
pub fn progress() {
    let _ = simple(Op::Progress, []);
}

/// As [`progress`], without a call, for a loop on one of the core's threads.
pub struct Pulse(&'static AtomicU32, u32, core::marker::PhantomData<*mut ()>);

impl Pulse {
    #[inline(always)]
    #[expect(clippy::new_without_default, reason = "it belongs to the caller's stack")]
    pub fn new() -> Self {
        let word = crate::arch::stack_pulse();
        Self(word, word.load(Relaxed) | 1, core::marker::PhantomData)
    }

    #[inline(always)]
    pub fn beat(&mut self) {
        self.1 = self.1.wrapping_add(2);
        self.0.store(self.1, Relaxed);
    }
}

pub fn yield_now() {
    if !park::on(&Until::Turn, Instant::NEVER) {
        let _ = simple(Op::Yield, []);
    }
}

/// The core that the thread was on a moment ago.
pub fn cpu() -> usize {
    simple(Op::Cpu, []).map_or(0, |reply| reply.value as usize)
}
