//! The loop that runs a program's thread.

use core::ops::ControlFlow::{self, Break, Continue};

use tessera_core::app::{self, Exception, FpState, Trap, UserRegs};
use tessera_interfaces::programs::{Cause, Start};
use tessera_runtime::{Errno, SpaceId};
use zerocopy::{FromZeros, IntoBytes};

use crate::{LIVES, arch};

/// How many calls, faults and interrupts a killed thread gets to finish what its library has begun, such as
/// handing the steward a file that it has just opened. All of its waits fail meanwhile.
const GRACE: u32 = 32;
const FRAME: u64 = (size_of::<UserRegs>() + size_of::<FpState>()) as u64;

/// It breaks with an exit code, once the thread is to leave its space.
pub type Flow = ControlFlow<u8>;

#[derive(Clone)]
pub struct Thread {
    pub regs: UserRegs,
    pub space: SpaceId,
    pub has_said_hello: bool,
    /// The addresses of its `Flags` and of the function that it has registered.
    pub listener: Option<(u64, u64)>,
}

impl Thread {
    pub fn at(Start { entry, stack, space, .. }: Start) -> Self {
        app::set_tls(0);
        app::load_fp(&FpState::default());
        Self { regs: arch::at_entry(entry, stack), space, has_said_hello: false, listener: None }
    }

    /// Runs its programs, until it has no next one.
    pub fn run(mut self) {
        loop {
            let code = match app::enter_space(Some(self.space)) {
                Ok(()) => self.run_program(),
                Err(_) => self.die(Cause::Protection, 0, 0).break_value().unwrap_or(0),
            };
            let _ = app::enter_space(None);
            let mut next = Start::default();
            if LIVES.leave(code, &mut next) != Ok(true) {
                return;
            }
            self = Self::at(next);
        }
    }

    fn run_program(&mut self) -> u8 {
        let (mut grace, mut goes_on) = (GRACE, false);
        loop {
            let run = if core::mem::take(&mut goes_on) { app::run_on } else { app::run };
            let flow = match run(&mut self.regs) {
                Trap::Call => self.serve(),
                Trap::Fault { address, status, .. } if status != Errno::EINTR.0 => {
                    self.fault(Cause::Page, address, status)
                }
                Trap::Exception { kind, address } => self.fault(cause_of(kind), address, 0),
                Trap::Interrupted | Trap::Fault { .. } => {
                    goes_on = true;
                    self.interrupt(&mut grace)
                }
            };
            if let Break(code) = flow {
                return code;
            }
        }
    }

    /// The interruption stays set until the library acknowledges it, so no wait outlasts it.
    fn interrupt(&mut self, grace: &mut u32) -> Flow {
        let is_busy = self.is_busy();
        if app::is_killed() {
            *grace -= 1;
            if !is_busy || *grace == 0 {
                return Break(0);
            }
        }
        match self.listener {
            None => Continue(()),
            Some((flags, _)) if is_busy => {
                app::write(flags.wrapping_add(4), 1u32.as_bytes());
                Continue(())
            }
            Some(_) => self.call_listener(),
        }
    }

    fn is_busy(&self) -> bool {
        let mut word = 0u32;
        self.listener.inspect(|&(flags, _)| _ = app::read(flags, word.as_mut_bytes()));
        word != 0
    }

    fn fault(&mut self, cause: Cause, address: u64, status: u16) -> Flow {
        if self.listener.is_none() || self.is_busy() {
            return self.die(cause, address, status);
        }
        match LIVES.fault(cause, address, status, false) {
            Ok(()) => self.call_listener(),
            Err(_) => Break(0),
        }
    }

    pub fn die(&self, cause: Cause, address: u64, status: u16) -> Flow {
        let _ = LIVES.fault(cause, address, status, true);
        Break(0)
    }

    /// Leaves a frame on the thread's stack. The listener starts out busy.
    #[inline(never)]
    fn call_listener(&mut self) -> Flow {
        let Some((flags, function)) = self.listener else { return Break(0) };
        let frame = arch::stack_pointer(&self.regs).wrapping_sub(arch::RED_ZONE + FRAME) & !15;
        let written = app::write(frame, self.regs.as_bytes())
            + app::write(
                frame.wrapping_add(size_of::<UserRegs>() as u64),
                app::save_fp().as_bytes(),
            );
        if written as u64 != FRAME || app::write(flags, 1u32.as_bytes()) != 4 {
            return self.die(Cause::Protection, frame, 0);
        }
        app::load_fp(&FpState::default());
        self.regs = arch::in_function(function, frame, [frame, 0]);
        Continue(())
    }

    /// The hardware layer checks whatever in these registers is privileged.
    #[inline(never)]
    pub fn resume(&mut self, frame: u64) -> Flow {
        let mut fp = FpState::new_zeroed();
        let read = app::read(frame, self.regs.as_mut_bytes())
            + app::read(frame.wrapping_add(size_of::<UserRegs>() as u64), fp.as_mut_bytes());
        app::load_fp(&fp);
        if read as u64 == FRAME { Continue(()) } else { self.die(Cause::Protection, frame, 0) }
    }
}

fn cause_of(exception: Exception) -> Cause {
    match exception {
        Exception::IllegalInstruction => Cause::IllegalInstruction,
        Exception::Breakpoint | Exception::Step => Cause::Breakpoint,
        Exception::Misaligned => Cause::Misaligned,
        Exception::DivideByZero => Cause::DivideByZero,
        Exception::FloatingPoint => Cause::FloatingPoint,
        Exception::Protection => Cause::Protection,
        Exception::Bus => Cause::Bus,
    }
}
