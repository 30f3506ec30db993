//! An application's thread: its state in the shim, and the loop that runs it.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general::RLIMIT_NOFILE;
use tessera_core::app::{self, Trap, UserRegs};
use tessera_guards::Guard;
use tessera_interfaces::processes::{MAX_FILES, Persona};
use tessera_runtime::{Errno, Instant, ThreadId, thread, token};

use crate::calls::futex;
use crate::calls::sysv::UndoList;
use crate::completion::Completion;
use crate::context::Context;
use crate::descriptors::{Descriptor, Descriptors, Fd};
use crate::file::OpenFile;
use crate::signal::{self, SignalSet, SignalState, UNBLOCKABLE};
use crate::space::Space;
use crate::tracee::{self, Tracee};
use crate::user::UserPtr;
use crate::watch::Watcher;
use crate::{PROCESSES, Pid, Result, dispatch, registry, trace};

/// The calling thread's.
#[inline]
pub fn persona() -> Result<&'static Persona> {
    token::record(thread::current().0).ok_or(Errno::ESRCH)
}

pub struct Task {
    pub regs: UserRegs,
    pub persona: &'static Persona,
    pub thread: ThreadId,
    pub space: Arc<Space>,
    pub descriptors: Arc<Descriptors>,
    pub context: Arc<Context>,
    pub signals: SignalState,
    pub tracee: Tracee,
    /// While an interrupted wait runs again: when it was to end.
    pub resumed_deadline: Option<Instant>,
    /// Cleared and woken when the task leaves its space.
    pub tid_word: UserPtr<u32>,
    /// What the parent of a `vfork` waits for.
    pub vfork: Option<Arc<Completion>>,
    pub exit_code: u8,
    /// Its last `clone` met a limit.
    pub was_refused_a_child: bool,
    pub undo_list: Option<Arc<UndoList>>,
}

impl Task {
    /// The state for a thread that has not started. It must [`end`](Self::end), or be withdrawn
    /// from the registry.
    pub fn new(
        thread: ThreadId,
        space: Arc<Space>,
        descriptors: Arc<Descriptors>,
        context: Arc<Context>,
    ) -> Result<Self> {
        let persona = token::record(thread.0).ok_or(Errno::EAGAIN)?;
        registry::publish(thread, &descriptors, context.0)?;
        Ok(Self {
            regs: UserRegs::default(),
            persona,
            thread,
            space,
            descriptors,
            context,
            signals: SignalState::default(),
            tracee: Tracee::default(),
            resumed_deadline: None,
            tid_word: UserPtr::NULL,
            vfork: None,
            exit_code: 0,
            was_refused_a_child: false,
            undo_list: None,
        })
    }

    /// Runs the application until the thread ends.
    pub fn run(self) {
        if trace::is_on() { self.run_with(trace::serve) } else { self.run_with(dispatch::serve) }
    }

    #[inline(never)]
    fn run_with(mut self, serve: impl Fn(&mut Self) -> Result<()>) {
        loop {
            let flow = match app::run(&mut self.regs) {
                Trap::Call => match serve(&mut self) {
                    Ok(()) => continue,
                    Err(errno) => signal::after_failure(&mut self, errno),
                },
                trap => signal::after_trap(&mut self, trap),
            };
            if flow.is_break() || self.has_pace() && tracee::follow(&mut self).is_break() {
                return self.end();
            }
        }
    }

    /// Gives everything back before proc hears of it, so that a parent's `wait` sees that done.
    #[inline(never)]
    pub fn end(mut self) {
        if self.is_traced() {
            self.report_exit();
        }
        let tid = self.tid();
        self.leave_program(tid);
        registry::withdraw(self.thread);
        let _ = app::enter_space(None);
        let code = self.exit_code;
        drop(self);
        let _ = PROCESSES.exit_thread(code);
        futex::inherit::thread_has_ended();
    }

    /// Releases whoever waits for the thread `tid` to be done with its address space.
    pub fn leave_program(&mut self, tid: Pid) {
        futex::robust::abandon(self, tid);
        if let Some(parent) = self.vfork.take() {
            parent.complete(Ok(()));
        }
    }

    #[inline]
    pub fn pid(&self) -> Pid {
        Pid(self.persona.pid.load(Relaxed))
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        Pid(self.persona.tid.load(Relaxed))
    }

    /// The soft limit on an `RLIMIT_*`.
    #[inline]
    pub fn limit(&self, resource: u32) -> u64 {
        self.persona.limits[resource as usize].load(Relaxed)
    }

    /// Whether it has a `CAP_*` in effect.
    pub fn is_capable(&self, capability: u32) -> bool {
        self.persona.capabilities.load(Relaxed) >> capability & 1 != 0
    }

    /// It lives in the persona, so that proc can read it.
    pub fn mask(&self) -> SignalSet {
        self.persona.blocked.load(Relaxed)
    }

    /// The caller must then look at [`signals_due`](Self::signals_due): proc does not interrupt a
    /// thread for a signal that it had blocked.
    pub fn set_mask(&self, mask: SignalSet) {
        self.persona.blocked.store(mask & !UNBLOCKABLE, SeqCst);
    }

    pub fn pending(&self) -> SignalSet {
        self.persona.pending.load(SeqCst)
    }

    pub fn descriptor_limit(&self) -> u32 {
        // The table is in the core's heap.
        let most = if Guard::PersonaLimits.is_on() { MAX_FILES } else { i32::MAX as u64 };
        self.limit(RLIMIT_NOFILE).min(most) as u32
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, file: Arc<OpenFile>, close_on_exec: bool) -> Result<Fd> {
        self.descriptors.insert(Descriptor { file, close_on_exec }, 0, self.descriptor_limit())
    }

    pub fn shares_space(&self) -> bool {
        Arc::strong_count(&self.space) > 1
    }

    pub fn unshare_descriptors(&mut self) -> Result<()> {
        if Arc::strong_count(&self.descriptors) > 1 {
            let own = self.descriptors.unshare(self.pid())?;
            registry::publish(self.thread, &own, self.context.0)?;
            self.descriptors = own;
        }
        Ok(())
    }

    pub fn unshare_context(&mut self) -> Result<()> {
        if Arc::strong_count(&self.context) > 1 || self.context.has_relatives() {
            self.replace_context(Context::copy_of(self.context.0)?)?;
        }
        Ok(())
    }

    /// Makes sure that a change of its credentials in fs is no other task's.
    pub fn unshare_credentials(&mut self) -> Result<()> {
        if Arc::strong_count(&self.context) > 1 {
            self.replace_context(self.context.relative()?)?;
        }
        Ok(())
    }

    fn replace_context(&mut self, own: Context) -> Result<()> {
        registry::publish(self.thread, &self.descriptors, own.0)?;
        self.context = Arc::new(own);
        Ok(())
    }
}

impl Watcher for Task {
    #[inline]
    fn file(&self, descriptor: u32) -> Result<Arc<OpenFile>> {
        self.descriptors.file(Fd(descriptor))
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.interrupted()
    }
}
