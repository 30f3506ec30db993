//! A thread's state in the library, and that of its process.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::RLIMIT_NOFILE;
use tessera_interfaces::files::ContextId;
use tessera_interfaces::processes::{MAX_FILES, Persona};
use tessera_interfaces::programs::Particulars;
use tessera_runtime::sync::Once;
use tessera_runtime::{Errno, Instant, SpaceId};
use zerocopy::FromZeros;

use crate::arch::Registers;
use crate::descriptors::{Descriptor, Descriptors, Fd};
use crate::file::OpenFile;
use crate::signal::{SignalSet, SignalState, UNBLOCKABLE};
use crate::{Pid, Result, STEWARD, heap, holding};

/// The steward has the real ones, and releases them.
#[derive(Clone, Copy)]
pub struct Context(pub ContextId);

#[derive(Clone, Copy)]
pub struct Space {
    pub id: SpaceId,
}

pub struct Task {
    pub regs: Registers,
    /// A copy of what the process's threads have in common.
    pub persona: &'static Persona,
    pub space: Space,
    pub descriptors: &'static Descriptors,
    pub context: Context,
    pub signals: SignalState,
    /// While an interrupted wait runs again: when it was to end.
    pub resumed_deadline: Option<Instant>,
    pub exit_code: u8,
    /// The address of a word that is cleared and woken when the thread ends, and what is unmapped before that.
    pub tid_word: u64,
    pub last_mapping: [u64; 2],
    tid: Pid,
    mask: Cell<SignalSet>,
    pending: Cell<SignalSet>,
}

pub fn persona() -> Result<&'static Persona> {
    static PERSONA: Once<Persona> = Once::new();
    Ok(PERSONA.get_or_init(Persona::new_zeroed))
}

impl Task {
    /// That of a new program, or of a fork.
    pub fn first() -> Result<Self> {
        let mut task = Self::with(Box::leak(Box::default()))?;
        task.refresh()?;
        heap::set_space(task.space.id);
        holding::inherit(task.descriptors).map(|()| task)
    }

    /// Its thread must [`refresh`](Self::refresh) it.
    pub fn with(descriptors: &'static Descriptors) -> Result<Self> {
        Ok(Self {
            regs: Registers::default(),
            persona: persona()?,
            space: Space { id: SpaceId(0) },
            descriptors,
            context: Context(ContextId(0)),
            signals: SignalState::default(),
            resumed_deadline: None,
            exit_code: 0,
            tid_word: 0,
            last_mapping: [0; 2],
            tid: Pid(0),
            mask: Cell::new(0),
            pending: Cell::new(0),
        })
    }

    /// Brings its copies up to date.
    pub fn refresh(&mut self) -> Result<()> {
        let mut now = Particulars::default();
        STEWARD.particulars(&mut now)?;
        (self.space.id, self.context.0, self.tid) = (now.space, ContextId(now.context), now.tid);
        self.mask.set(now.mask);
        let Persona { pid, parent, capabilities, limits, .. } = self.persona;
        pid.store(now.pid.0, Relaxed);
        parent.store(now.parent.0, Relaxed);
        capabilities.store(now.capabilities, Relaxed);
        limits.iter().zip(now.limits).for_each(|(limit, soft)| limit.store(soft, Relaxed));
        Ok(())
    }

    pub fn pid(&self) -> Pid {
        Pid(self.persona.pid.load(Relaxed))
    }

    pub fn tid(&self) -> Pid {
        self.tid
    }

    pub fn limit(&self, resource: u32) -> u64 {
        self.persona.limits[resource as usize].load(Relaxed)
    }

    pub fn is_capable(&self, capability: u32) -> bool {
        self.persona.capabilities.load(Relaxed) >> capability & 1 != 0
    }

    pub fn mask(&self) -> SignalSet {
        self.mask.get()
    }

    pub fn set_mask(&self, mask: SignalSet) {
        self.mask.set(mask & !UNBLOCKABLE);
        self.pending.set(STEWARD.set_mask(mask).unwrap_or(0));
    }

    /// As of the last [`set_mask`](Self::set_mask). A later one that is not blocked interrupts the thread.
    pub fn pending(&self) -> SignalSet {
        self.pending.get()
    }

    /// proc has nothing more for the thread.
    pub fn forget_pending(&self) {
        self.pending.set(0);
    }

    pub fn descriptor_limit(&self) -> u32 {
        self.limit(RLIMIT_NOFILE).min(MAX_FILES) as u32
    }

    pub fn install(&self, file: Arc<OpenFile>, close_on_exec: bool) -> Result<Fd> {
        self.descriptors.insert(Descriptor { file, close_on_exec }, 0, self.descriptor_limit())
    }

    /// A process's threads always share them.
    pub fn unshare_descriptors(&mut self) -> Result<()> {
        Err(Errno::EINVAL)
    }
}
