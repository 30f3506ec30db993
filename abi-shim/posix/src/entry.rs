//! The way in from the C library, and out to signal handlers.
//!
//! A thread is *busy* while it uses its [`Task`] or may hold a lock. No handler runs then.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence};

use tessera_interfaces::programs::{Request, Welcome};
use tessera_runtime::{Errno, ThreadId, program};
use zerocopy::FromZeros;

use crate::arch::{self, Registers, ask};
use crate::calls::life;
use crate::signal::{self, FullInfo, restart};
use crate::task::Task;
use crate::{Result, dispatch, heap};

/// What the C library keeps for each thread. It starts as zeros, and begins with the carrier's `Flags`.
#[repr(C)]
pub struct Slot {
    is_busy: AtomicU32,
    is_interrupted: AtomicU32,
    task: AtomicPtr<Task>,
    thread: AtomicU32,
}

impl Slot {
    #[expect(clippy::new_without_default, reason = "it is for a static")]
    pub const fn new() -> Self {
        // SAFETY: every field is an atomic.
        unsafe { core::mem::zeroed() }
    }
}

// SAFETY: `libc/glue.c` defines them, and so does the launcher.
unsafe extern "C" {
    /// The calling thread's, which stays where it is until the thread ends.
    #[expect(improper_ctypes, reason = "C only keeps it, and never follows its pointer")]
    safe fn __tessera_slot() -> &'static Slot;
    /// Calls a handler, which may change the `mask` to go back to, or never return. `may_cancel` says that the
    /// thread is at a cancellation point, and that its call has had no effect.
    fn __tessera_handle(handler: u64, info: &mut FullInfo, mask: &mut u64, may_cancel: bool);
}

#[unsafe(no_mangle)]
fn tessera_program_thread() -> ThreadId {
    ThreadId(__tessera_slot().thread.load(Relaxed))
}

pub fn is_interrupted() -> bool {
    __tessera_slot().is_interrupted.load(Relaxed) != 0
}

fn set_busy(slot: &Slot, is_busy: bool) {
    compiler_fence(SeqCst);
    slot.is_busy.store(is_busy.into(), Relaxed);
    compiler_fence(SeqCst);
}

/// Two of the errors that `body` may give are the end of its task.
#[inline(always)]
fn with_task<R: Default>(
    slot: &Slot,
    body: impl FnOnce(&mut Task) -> (Result<()>, R),
) -> (Result<()>, R) {
    set_busy(slot, true);
    // SAFETY: it is this thread's, and no handler runs meanwhile.
    let mut outcome = body(unsafe { &mut *slot.task.load(Relaxed) });
    match outcome.0 {
        Err(restart::EXIT) => leave(slot),
        Err(life::IN_CHILD) => {
            register(slot);
            // SAFETY: a fork has one thread, which has kept nothing from the heap.
            unsafe { start_process(slot) };
            outcome = (Ok(()), R::default());
        }
        _ => {}
    }
    set_busy(slot, false);
    outcome
}

/// Makes the call that has this number on Linux, and returns its result or a negated error.
///
/// # Safety
/// The arguments must be what that call requires.
pub unsafe extern "C" fn call(number: u64, arguments: &[u64; 6], may_cancel: bool) -> u64 {
    let slot = __tessera_slot();
    if slot.task.load(Relaxed).is_null() {
        // SAFETY: a new thread's first argument is the task that `life::spawn` has made.
        unsafe { begin(slot, (number == life::BEGIN_THREAD.into()).then_some(arguments[0])) };
    }
    let mut deadline = None;
    loop {
        let (outcome, result) = with_task(slot, |task| {
            let number = number.try_into().unwrap_or(u32::MAX);
            task.regs = Registers { number, arguments: *arguments, result: 0 };
            task.resumed_deadline = deadline;
            let outcome = dispatch::serve(task);
            deadline = task.resumed_deadline.take();
            (outcome, task.regs.result)
        });
        let result = match outcome {
            Ok(()) if !is_interrupted() => return result,
            Ok(()) | Err(restart::SIGNALS_DUE) => result,
            Err(code @ (Errno::EINTR | restart::ALWAYS | restart::UNLESS_HANDLED)) => {
                match attend(slot, Some(code), may_cancel) {
                    Some(true) => deadline = None,
                    Some(false) => return negated(Errno::EINTR),
                    // No handler ran, so the program need never know.
                    None => {}
                }
                continue;
            }
            Err(restart::NEVER) => negated(Errno::EINTR),
            Err(errno) if !is_interrupted() => return negated(errno),
            Err(errno) => negated(errno),
        };
        attend(slot, None, false);
        return result;
    }
}

fn negated(errno: Errno) -> u64 {
    u64::from(errno.0).wrapping_neg()
}

/// Runs the handlers that are due. If any has run, it says whether a call that ended with `code` restarts.
#[cold]
#[inline(never)]
fn attend(slot: &Slot, code: Option<Errno>, may_cancel: bool) -> Option<bool> {
    let mut restarts = None;
    loop {
        let (_, next) = with_task(slot, |task| {
            slot.is_interrupted.store(0, Relaxed);
            let _ = ask(Request::Acknowledge, []);
            signal::next(task).map_or_else(|errno| (Err(errno), None), |next| (Ok(()), next))
        });
        match next {
            Some((delivery, mut mask)) => {
                let survives = |code| signal::survives_handler(code, &delivery.action);
                restarts.get_or_insert(code.is_some_and(survives));
                let (handler, mut info) = (delivery.action.handler, delivery.info.into());
                // SAFETY: the program has given it as a handler. Nothing here needs dropping if it jumps out.
                unsafe { __tessera_handle(handler, &mut info, &mut mask, may_cancel) };
                let _ = with_task(slot, |task| (Ok(()), task.set_mask(mask)));
            }
            None if is_interrupted() => {}
            None => return restarts,
        }
    }
}

/// The carrier calls this when a thread that was not busy is interrupted, or faults.
extern "C" fn listen(frame: u64) -> ! {
    attend(__tessera_slot(), None, false);
    loop {
        let _ = ask(Request::Resume, [frame]);
    }
}

/// A program's first call, or a thread's.
///
/// # Safety
/// `task` must be a box of one.
#[cold]
unsafe fn begin(slot: &'static Slot, task: Option<u64>) {
    set_busy(slot, true);
    if task.is_none() {
        let mut welcome = Welcome::new_zeroed();
        // SAFETY: this is the program's only thread, and its first use of the library.
        unsafe {
            program::set_gate(arch::gate);
            if ask(Request::Hello, [&raw mut welcome as u64]).is_err() {
                arch::refuse_to_run();
            }
            program::describe(|info| {
                (info.tick_scale, info.ram, info.cpus) =
                    (welcome.tick_scale, welcome.ram, welcome.cpus);
                (info.route_count, info.routes) = (welcome.route_count, welcome.routes);
            });
        }
    }
    register(slot);
    match task {
        Some(task) => slot.task.store(task as *mut Task, Relaxed),
        // SAFETY: as above.
        None => unsafe { start_process(slot) },
    }
}

fn register(slot: &Slot) {
    let words = [core::ptr::from_ref(slot) as u64, listen as *const () as u64];
    slot.thread.store(ask(Request::Register, words).unwrap_or(0) as u32, Relaxed);
}

/// # Safety
/// As for [`heap::reset`].
unsafe fn start_process(slot: &Slot) {
    // SAFETY: the caller's promise.
    unsafe { heap::reset() };
    let task = Task::first().expect("the library cannot start");
    slot.task.store(Box::into_raw(Box::new(task)), Relaxed);
}

#[cold]
fn leave(slot: &Slot) -> ! {
    // SAFETY: it came from a box, and is not used again.
    let Task { exit_code: code, tid_word: word, last_mapping: [address, len], .. } =
        *unsafe { Box::from_raw(slot.task.load(Relaxed)) };
    loop {
        let _ = ask(Request::Leave, [code.into(), word, address, len]);
    }
}
