//! A thread under `ptrace`. It runs in the usual loop until a stop ends with a pace, and then in
//! [`follow`], so a call that succeeds untraced does nothing for tracing's sake.

use core::ops::ControlFlow::{self, Continue};
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{__NR_restart_syscall, SIGTRAP};
use tessera_core::app::{self, Exception, Trap};
use tessera_interfaces::debugging::{Pace, Reason, Registers};
use tessera_interfaces::files::FileId;
use tessera_runtime::{Errno, Instant};
use zerocopy::FromZeros;

use crate::signal::{self, restart};
use crate::task::Task;
use crate::{DEBUGGING, Result, SIGNALS, arch, dispatch};

/// As the number of a call: there is none.
pub const NO_CALL: i64 = -1;

/// Linux's `ERESTARTSYS` and `ERESTART_RESTARTBLOCK`, which a tracer sees as the result of an
/// interrupted call. The two other codes have Linux's numbers already.
const RESTART_IF_ASKED: Errno = Errno(512);
const RESTART_TIMED: Errno = Errno(516);

#[derive(Default)]
pub struct Tracee {
    pub pace: Pace,
    /// The call that it is in, while it has a pace.
    call: i64,
    /// The call that `restart_syscall` goes on with, and its deadline.
    pub suspended: Option<(u32, Instant)>,
}

fn negated(errno: Errno) -> u64 {
    u64::from(errno.0).wrapping_neg()
}

/// Runs the application for as long as it has a pace. It breaks if the thread must end.
#[cold]
#[inline(never)]
pub fn follow(task: &mut Task) -> ControlFlow<()> {
    while task.has_pace() {
        let steps = task.tracee.pace.contains(Pace::STEPS);
        match if steps { app::step(&mut task.regs) } else { app::run(&mut task.regs) } {
            Trap::Call => {
                let errno = task.serve_watched().err().unwrap_or(restart::SIGNALS_DUE);
                signal::after_failure(task, errno)?;
            }
            Trap::Exception { kind: Exception::Step, .. } if steps && !task.is_traced() => {
                task.tracee.pace = Pace::empty();
            }
            trap => signal::after_trap(task, trap)?,
        }
    }
    Continue(())
}

pub fn restart_syscall(task: &mut Task) -> Result<u64> {
    let (number, deadline) = task.tracee.suspended.take().ok_or(restart::NEVER)?;
    arch::set_call_number(&mut task.regs, number.into());
    task.resumed_deadline = Some(deadline);
    dispatch::serve(task).map(|()| *arch::result(&mut task.regs))
}

impl Task {
    #[inline]
    pub fn is_traced(&self) -> bool {
        self.persona.tracer.load(Relaxed) != 0
    }

    #[inline]
    pub fn has_pace(&self) -> bool {
        !self.tracee.pace.is_empty()
    }

    /// Stops, if the tracer wants that, with the registers as `show` leaves them. Returns the call
    /// that they name afterwards, unless the thread is being killed.
    #[inline(never)]
    fn stop(
        &mut self,
        reason: Reason,
        message: u64,
        call: i64,
        show: impl FnOnce(&mut Registers),
    ) -> Option<i64> {
        let (mut registers, mut resumed) =
            (arch::capture(&self.regs, call), Registers::new_zeroed());
        show(&mut registers);
        let pace = DEBUGGING.stop(reason, message, &registers, &mut resumed);
        self.tracee.pace = pace.unwrap_or_default();
        pace.ok().map(|_| arch::restore(&resumed, &mut self.regs))
    }

    /// Reports an event in the call `number`, which must then end with [`Self::finish_reported`].
    #[cold]
    pub fn report(&mut self, reason: Reason, message: u64, number: u32) {
        self.tracee.call = number.into();
        self.stop(reason, message, number.into(), arch::show_unfinished);
    }

    /// Ends a call by the slow way, where a pace that it has been given takes effect.
    pub fn finish_reported(&mut self, result: u64) -> Errno {
        *arch::result(&mut self.regs) = result;
        restart::SIGNALS_DUE
    }

    #[cold]
    pub fn report_exit(&mut self) {
        // The kill that has brought it here must not end this stop too.
        app::clear_interruption();
        self.stop(Reason::Exit, self.exit_code.into(), NO_CALL, |_| {});
    }

    #[cold]
    pub fn report_handler(&mut self) {
        if self.tracee.pace.contains(Pace::STEPS) {
            self.stop(Reason::Handler, 0, NO_CALL, |_| {});
        }
    }

    /// Makes a call after any stop at its entry, where the tracer may choose another or none.
    fn serve_watched(&mut self) -> Result<()> {
        let (pace, number) = (self.tracee.pace, arch::call_number(&self.regs));
        self.tracee.call = (number as i32).into();
        if pace.intersects(Pace::CALLS | Pace::EMULATE) {
            let chosen = self.stop(Reason::CallEntry, 0, self.tracee.call, arch::show_unfinished);
            self.tracee.call = chosen.unwrap_or(NO_CALL);
            let cancelled = self.tracee.call as u32 == u32::MAX && number != u32::MAX;
            if cancelled || pace.contains(Pace::EMULATE) {
                return Ok(());
            }
            arch::set_call_number(&mut self.regs, self.tracee.call as u64);
        }
        crate::trace::serve(self)
    }

    /// Shows the tracer that a call has ended with `errno`, and returns how it is to go on.
    #[cold]
    pub fn leave_call(&mut self, errno: Errno) -> Errno {
        if errno == restart::EXIT {
            return errno;
        }
        let (code, original) = (self.restart_code(errno), *arch::result(&mut self.regs));
        if errno != restart::SIGNALS_DUE {
            let plain = if errno == restart::NEVER { Errno::EINTR } else { errno };
            *arch::result(&mut self.regs) = negated(code.unwrap_or(plain));
        }
        if self.tracee.pace.contains(Pace::CALLS) {
            self.stop(Reason::CallExit, 0, self.tracee.call, |_| {});
        } else if self.tracee.pace == Pace::STEPS && self.is_traced() {
            let (code, address) = arch::step_over_call(&self.regs);
            let _ = SIGNALS.force(SIGTRAP, code, address, false);
        }
        let result = arch::result(&mut self.regs);
        if code.is_some_and(|code| *result == negated(code)) {
            *result = original;
            return errno;
        }
        restart::SIGNALS_DUE
    }

    /// What Linux would have in the register of a call that ended so, if it may run again.
    fn restart_code(&self, errno: Errno) -> Option<Errno> {
        match errno {
            Errno::EINTR => Some(RESTART_IF_ASKED),
            restart::UNLESS_HANDLED if self.resumed_deadline.is_some() => Some(RESTART_TIMED),
            restart::ALWAYS | restart::UNLESS_HANDLED => Some(restart::shown(errno)),
            _ => None,
        }
    }

    /// The registers, as a debugger expects them of a thread whose call may be `unsettled`.
    fn registers(&self, unsettled: Option<Errno>) -> Registers {
        let mut registers = arch::capture(&self.regs, NO_CALL);
        if let Some(code) = unsettled.and_then(|errno| self.restart_code(errno)) {
            arch::show_interrupted(&mut registers, negated(code));
        }
        registers
    }

    #[cold]
    #[inline(never)]
    pub fn dump(&self, unsettled: Option<Errno>) {
        let _ = DEBUGGING.dump(self.at(FileId::NONE), &self.registers(unsettled));
    }

    /// Makes the stop that proc has said is due. The tracer may settle an interrupted call, by
    /// sending the thread elsewhere, and may later bring it back.
    #[cold]
    #[inline(never)]
    pub fn stop_as_told(&mut self, unsettled: &mut Option<Errno>) {
        let shown = self.registers(*unsettled);
        let code = unsettled.and_then(|errno| self.restart_code(errno));
        let before = code.map(|code| (self.regs.program_counter(), negated(code)));
        self.suspend_call();
        let Some(call) = self.stop(Reason::Due, 0, NO_CALL, |registers| *registers = shown) else {
            return;
        };
        let result = arch::resume_interrupted(&mut self.regs, call, before);
        *unsettled = match result.map(|result| Errno(result.wrapping_neg() as u16)) {
            Some(RESTART_IF_ASKED) => Some(Errno::EINTR),
            Some(RESTART_TIMED) => {
                self.resumed_deadline = self.tracee.suspended.map(|(_, deadline)| deadline);
                Some(restart::UNLESS_HANDLED)
            }
            other => other.map(restart::from_shown),
        };
    }

    /// Keeps a timed call's deadline for `restart_syscall`. Returns whether there is one.
    fn suspend_call(&mut self) -> bool {
        let timed = self.resumed_deadline.take().map(|end| (arch::call_number(&self.regs), end));
        self.tracee.suspended = timed.or(self.tracee.suspended);
        timed.is_some()
    }

    /// Has the application make an interrupted call again, so that its tracer can see that.
    #[cold]
    pub fn repeat_call(&mut self) {
        if self.suspend_call() {
            arch::set_call_number(&mut self.regs, __NR_restart_syscall.into());
        }
        arch::rewind_call(&mut self.regs);
    }
}
