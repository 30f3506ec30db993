//! The slow way back to the application: errors, handlers, stops and the thread's end.

use core::ops::ControlFlow::{self, Break, Continue};

use linux_raw_sys::general::{SA_NODEFER, SA_ONSTACK, SA_RESTORER, SI_KERNEL, SIGKILL, SIGSEGV};
use tessera_core::app::{self, Trap};
use tessera_guards::Guard;
use tessera_interfaces::signals::{Delivery, Next};
use tessera_runtime::{Errno, account};

use super::{Fault, Invocation, Saved, restart};
use crate::task::Task;
use crate::{MEMORY, Result, SIGNALS, arch, trace};

/// Finishes a call whose handler gave `errno`. It breaks if the thread must end.
#[inline(never)]
pub fn after_failure(task: &mut Task, mut errno: Errno) -> ControlFlow<()> {
    if !Guard::ReplyCodes.is_on() {
        errno = restart::from_shown(errno);
    }
    if task.has_pace() {
        errno = task.leave_call(errno);
    }
    let flow = loop {
        match errno {
            restart::EXIT => break Break(()),
            restart::SIGNALS_DUE => break attend(task, &mut None),
            Errno::EINTR | restart::ALWAYS | restart::UNLESS_HANDLED => {
                let mut unsettled = Some(errno);
                attend(task, &mut unsettled)?;
                if unsettled.is_none() {
                    break Continue(());
                }
                // No handler ran, so the application need never know.
                app::preemption_point();
                match trace::serve(task) {
                    Ok(()) => break Continue(()),
                    Err(again) => errno = again,
                }
            }
            _ => {
                fail(task, if errno == restart::NEVER { Errno::EINTR } else { errno });
                break if task.signals_due() { attend(task, &mut None) } else { Continue(()) };
            }
        }
    };
    task.resumed_deadline = None;
    flow
}

/// Acts on a trap that is no call. It breaks if the thread must end.
#[cold]
#[inline(never)]
pub fn after_trap(task: &mut Task, trap: Trap) -> ControlFlow<()> {
    if let Some(fault) = Fault::of(trap) {
        task.signals.last_fault = fault;
        let fatal = fault.signal == SIGKILL;
        if SIGNALS.force(fault.signal, fault.code as i32, fault.address, fatal).is_err() {
            return Break(());
        }
    }
    attend(task, &mut None)
}

/// For a frame that is not usable. With `fatal`, no handler gets the chance to try again.
pub fn force_segmentation_fault(fatal: bool) -> Errno {
    match SIGNALS.force(SIGSEGV, SI_KERNEL as i32, 0, fatal) {
        Ok(()) => restart::SIGNALS_DUE,
        Err(_) => restart::EXIT,
    }
}

fn fail(task: &mut Task, errno: Errno) {
    *arch::result(&mut task.regs) = u64::from(errno.0).wrapping_neg();
}

/// Does all that proc has for the thread. The first handler settles an interrupted call, which it
/// takes from `unsettled`.
#[inline(never)]
fn attend(task: &mut Task, unsettled: &mut Option<Errno>) -> ControlFlow<()> {
    let mut watched = task.has_pace();
    loop {
        app::clear_interruption();
        if account::is_overdrawn() {
            // If that kills this process, proc is about to say so.
            let _ = MEMORY.settle(account::budget());
        }
        let mut delivery = Delivery::default();
        match SIGNALS.next(&mut delivery) {
            Ok(Next::Handle) => {
                match unsettled.take() {
                    Some(code) if restart::survives_handler(code, &delivery.action) => {
                        arch::rewind_call(&mut task.regs);
                    }
                    Some(_) => fail(task, Errno::EINTR),
                    None => {}
                }
                task.resumed_deadline = None;
                if enter_handler(task, &delivery).is_err() {
                    if force_segmentation_fault(delivery.info.signal == SIGSEGV) == restart::EXIT {
                        return Break(());
                    }
                } else if task.has_pace() {
                    task.report_handler();
                } else if task.pending() == 0 && !task.is_traced() && !watched {
                    return Continue(());
                }
            }
            Ok(Next::Nothing) => {
                let Some(mask) = task.signals.saved_mask.take() else {
                    if watched && unsettled.take().is_some() {
                        task.repeat_call();
                    }
                    return Continue(());
                };
                task.set_mask(mask);
            }
            Ok(Next::Trap) => {
                watched = true;
                task.stop_as_told(unsettled);
            }
            Ok(Next::Dump) => {
                task.dump(*unsettled);
                return Break(());
            }
            Ok(Next::Exit) | Err(_) => return Break(()),
        }
    }
}

fn enter_handler(task: &mut Task, Delivery { info, action }: &Delivery) -> Result<()> {
    let has = |flag: u32| action.flags & u64::from(flag) != 0;
    let restorer = match task.space.restorer {
        _ if has(SA_RESTORER) => action.restorer,
        0 => return Err(Errno::EFAULT),
        default => default,
    };
    let sp = arch::stack_pointer(&task.regs).wrapping_sub(arch::RED_ZONE);
    let (top, floor) = task.signals.stack.room(sp, has(SA_ONSTACK));
    let saved =
        Saved { mask: task.signals.saved_mask.unwrap_or(task.mask()), stack: task.signals.stack };
    let fault = task.signals.last_fault;
    let invocation = Invocation { info: *info, action, restorer, top, floor, saved, fault };
    arch::push_frame(&mut task.regs, invocation)?;

    task.signals.saved_mask = None;
    task.signals.stack.handler_entered();
    let itself = if has(SA_NODEFER) { 0 } else { 1u64.wrapping_shl(info.signal.wrapping_sub(1)) };
    task.set_mask(task.mask() | action.mask | itself);
    Ok(())
}
