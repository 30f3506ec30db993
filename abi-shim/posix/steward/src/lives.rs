//! Starting programs and threads, and clearing up after them.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release};

use linux_raw_sys::general::*;
use tessera_interfaces::files::{At, ContextId, FileId};
use tessera_interfaces::memory::{FAULT_DENIED, FAULT_NO_MEMORY, FAULT_UNMAPPED};
use tessera_interfaces::processes::{self, ExecRequest};
use tessera_interfaces::programs::{Cause, Lives, Start};
use tessera_interfaces::signals::{Delivery, Next, Signals};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, Peer, ThreadId, Wait, info, log, thread};

use crate::completion::Completion;
use crate::context::Context;
use crate::space::Space;
use crate::task::{Estate, Program, Task, persona};
use crate::{CARRIER, PROCESSES, Pid, Result, Steward};

static SIGNALS: Peer<dyn Signals> = Peer::new();

struct Launch {
    strings: Vec<u8>,
    request: ExecRequest,
    outcome: Completion,
}

/// What the next thread that the carrier launches is to run.
static LAUNCH: Mutex<Option<Arc<Launch>>> = Mutex::new(None);

pub fn launch(strings: Vec<u8>, request: ExecRequest) -> Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let launch = Arc::new(Launch { strings, request, outcome: Completion::default() });
    *LAUNCH.lock() = Some(launch.clone());
    CARRIER.launch()?;
    launch.outcome.wait(Wait::Uninterruptible)
}

pub fn load(
    at: At,
    strings: Lease<'_>,
    request: ExecRequest,
    estate: Estate,
) -> Result<(Arc<Program>, Start)> {
    let request = ExecRequest { hwcap: [info().processor[1], 0], ..request };
    let mut loaded = processes::Program::default();
    PROCESSES.exec(at, strings, &request, &mut loaded)?;
    let processes::Program { entry, stack, space, .. } = loaded;
    let program = Program::new(estate, Space::new(space, 0));
    persona()?.has_secrets.store(0, Release);
    Ok((program, Start { entry, stack, space, padding: 0 }))
}

fn signal_for(cause: Cause, status: Errno) -> (u32, u32) {
    match (cause, status) {
        (Cause::Page, FAULT_UNMAPPED) => (SIGSEGV, SEGV_MAPERR),
        (Cause::Page, FAULT_DENIED) | (Cause::Protection, _) => (SIGSEGV, SEGV_ACCERR),
        (Cause::Page, FAULT_NO_MEMORY) => (SIGKILL, SI_KERNEL),
        (Cause::Page, _) => (SIGBUS, BUS_ADRERR),
        (Cause::IllegalInstruction, _) => (SIGILL, ILL_ILLOPC),
        (Cause::Breakpoint, _) => (SIGTRAP, TRAP_BRKPT),
        (Cause::Misaligned, _) => (SIGBUS, BUS_ADRALN),
        (Cause::DivideByZero, _) => (SIGFPE, FPE_INTDIV),
        (Cause::FloatingPoint, _) => (SIGFPE, FPE_FLTUNK),
        (Cause::Bus, _) => (SIGBUS, BUS_OBJERR),
        (Cause::Stranger, _) => (SIGSYS, SI_KERNEL),
    }
}

impl Lives for Steward {
    fn first_program(&self, start: &mut Start) -> Result<()> {
        let launch = LAUNCH.lock().take().ok_or(Errno::ENOENT)?;
        let outcome = PROCESSES.adopt().and_then(|_| {
            let context = Arc::new(Context::copy_of(ContextId(0))?);
            let at = At { context: context.0, directory: FileId::NONE };
            let strings = Lease::new(&launch.strings);
            let (program, loaded) = load(at, strings, launch.request, Estate::default())?;
            Task::enrol(thread::current(), program, context);
            *start = loaded;
            Ok(())
        });
        if outcome.is_err() {
            let _ = PROCESSES.exit_thread(0);
        }
        launch.outcome.complete(outcome);
        outcome
    }

    fn admit(&self, thread: ThreadId, is_fork: bool) -> Result<(Pid, u32)> {
        const SHARED: u32 = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
        let parent = Task::current()?;
        let (program, context, flags) = if is_fork {
            let estate = parent.take_bequest();
            PROCESSES.admit_clone(false)?;
            let program = Program::new(estate, parent.program.space.fork()?);
            (program, Arc::new(Context::copy_of(parent.context.0)?), SIGCHLD)
        } else {
            (parent.program.clone(), parent.context.clone(), SHARED)
        };
        let space = program.space.id;
        let handle = PROCESSES.clone_thread(flags.into(), thread, space, Pid(0))?;
        Task::enrol(thread, program, context);
        Ok((handle.id(), space.0))
    }

    fn fault(&self, cause: Cause, address: u64, status: u16, fatal: bool) -> Result<()> {
        if cause == Cause::Stranger {
            let pid = persona()?.pid.load(Relaxed);
            log!(
                "process {pid} made a Linux call, and there is no shim: build it with `cargo xtask cc`"
            );
        }
        let (signal, code) = signal_for(cause, Errno(status));
        let fatal = fatal || signal == SIGKILL;
        SIGNALS.force(signal, code as i32, address, fatal)?;
        // It is proc's answer that fixes the exit status.
        while fatal && SIGNALS.next(&mut Delivery::default()) == Ok(Next::Handle) {}
        Ok(())
    }

    /// Gives everything back before proc hears of it, so that a parent's `wait` sees that done.
    fn leave(&self, code: u8, next: &mut Start) -> Result<bool> {
        let task = Task::withdraw(thread::current()).ok_or(Errno::ESRCH)?;
        let successor = task.next.lock().take();
        let Some((program, start)) = successor else {
            drop(task);
            return PROCESSES.exit_thread(code).map(|()| false);
        };
        // Record locks outlast an `exec`, on the files that do.
        let owner = task.program.lock_owner.load(Relaxed);
        program.lock_owner.store(owner, Relaxed);
        let kept: Vec<_> = program.estate.lock().files.keys().copied().collect();
        kept.into_iter().for_each(|id| _ = task.program.release(FileId(id)));
        Task::enrol(thread::current(), program, task.context.clone());
        *next = start;
        Ok(true)
    }
}
