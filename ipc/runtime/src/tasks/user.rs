//! A user thread: its stack, and switching to and from it.

use alloc::boxed::Box;
use core::ptr::NonNull;

use tessera_abi::call::Op;
use tessera_abi::layout::{STACK_HEADER, STACK_SPAN};
use tessera_abi::{Errno, Instant, ThreadId};

use crate::native::simple;
use crate::park::Until;
use crate::{arch, thread};

pub type Body = Box<dyn FnOnce() + Send>;

/// It lies just below the stack's header.
#[repr(C, align(16))]
struct Record {
    /// Until it first runs.
    body: Option<Body>,
    /// Its stack pointer while it is parked, and its vTask's while it runs.
    own: u64,
    vtask: u64,
    /// On its stack. `None` once it has ended.
    until: Option<NonNull<Until<'static>>>,
    deadline: Instant,
}

const RECORD: u64 = STACK_HEADER - size_of::<Record>() as u64;

/// The start of a stack's span. The [pool](super::pool) gives each to one vTask at a time.
#[derive(Clone, Copy)]
pub struct UserThread(pub u64);

impl UserThread {
    /// The stack is never freed.
    pub fn allocate() -> Result<Self, Errno> {
        simple(Op::GrowStack, []).map(|reply| Self(reply.value))
    }

    fn current() -> Self {
        Self(arch::stack_pointer() & !(STACK_SPAN - 1))
    }

    fn record(self) -> *mut Record {
        (self.0 + RECORD) as *mut Record
    }

    /// # Safety
    /// The stack must be the caller's alone, and have no thread.
    pub unsafe fn prepare(self, body: Body) {
        let record =
            Record { body: Some(body), own: 0, vtask: 0, until: None, deadline: Instant(0) };
        // SAFETY: the caller's promise.
        unsafe { self.record().write(record) };
    }

    /// Runs it until it parks or ends.
    ///
    /// # Safety
    /// It must be the caller's alone, and be prepared or parked.
    pub unsafe fn run(self) {
        let record = self.record();
        // SAFETY: the caller's promise. `own` was left by `switch`, unless there is a body.
        unsafe {
            // Locks name the core's thread as their owner.
            ((self.0 + STACK_HEADER) as *mut ThreadId).write(thread::current());
            match (*record).body {
                Some(_) => arch::begin(&raw mut (*record).vtask, record as u64, main),
                None => arch::switch(&raw mut (*record).vtask, (*record).own),
            }
        }
    }

    /// What it waits for, and for how long. `None` if it has ended.
    ///
    /// # Safety
    /// It must have run, and be the caller's alone for as long as the result is used.
    pub unsafe fn wait<'a>(self) -> Option<(&'a Until<'a>, Instant)> {
        // SAFETY: the caller's promise. `park` borrows it until the thread runs again.
        unsafe { (*self.record()).until.map(|it| (it.cast().as_ref(), (*self.record()).deadline)) }
    }
}

/// Only user threads call this.
fn leave(until: Option<&Until>, deadline: Instant) {
    let record = UserThread::current().record();
    // SAFETY: the running thread's record is its own, and `run` has left `vtask` there.
    unsafe {
        ((*record).until, (*record).deadline) =
            (until.map(|it| NonNull::from(it).cast()), deadline);
        arch::switch(&raw mut (*record).own, (*record).vtask);
    }
}

pub fn park(until: &Until, deadline: Instant) {
    leave(Some(until), deadline);
}

extern "C" fn main() -> ! {
    // SAFETY: the running thread's record is its own.
    let body = unsafe { (*UserThread::current().record()).body.take() };
    body.into_iter().for_each(|body| body());
    leave(None, Instant::NEVER);
    unreachable!("a user thread that has ended is not run")
}
