//! What each core keeps for itself.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use tessera_abi::layout::MAX_CPUS;
use tessera_abi::token::Counters;

use crate::arch;
use crate::paging::Root;

/// Only its own core writes it.
#[repr(C, align(64))]
pub struct Cpu {
    pub(crate) arch: arch::CpuState,
    pub(crate) thread: AtomicPtr<()>,
    pub(crate) counters: AtomicPtr<Counters>,
    /// The [`Root`] that is loaded.
    pub(crate) root: AtomicU64,
    /// The [`Shield`](crate::Shield) that is loaded.
    pub(crate) shield: AtomicU32,
    pub(crate) index: u32,
}

pub(crate) static CPUS: [Cpu; MAX_CPUS] = {
    let (mut cpus, mut index) = ([const { Cpu::new() }; MAX_CPUS], 0);
    while index < MAX_CPUS {
        cpus[index].index = index as u32;
        index += 1;
    }
    cpus
};

pub(crate) static CPU_COUNT: AtomicUsize = AtomicUsize::new(1);

/// How many cores the system uses. They are numbered from 0.
#[inline]
pub fn cpu_count() -> usize {
    CPU_COUNT.load(Relaxed)
}

/// Counts what happens before the core has made its tokens.
// SAFETY: zeros are valid atomics.
static EARLY_COUNTERS: Counters = unsafe { core::mem::zeroed() };

impl Cpu {
    const fn new() -> Self {
        Self {
            arch: arch::CpuState::new(),
            thread: AtomicPtr::new(ptr::null_mut()),
            counters: AtomicPtr::new((&raw const EARLY_COUNTERS).cast_mut()),
            root: AtomicU64::new(0),
            shield: AtomicU32::new(0),
            index: 0,
        }
    }

    /// The core that is running. The answer holds until the thread next blocks or is preempted.
    #[inline(always)]
    pub fn current() -> &'static Self {
        arch::current_cpu()
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index as usize % MAX_CPUS
    }

    /// A word for the core: its running thread.
    #[inline(always)]
    pub fn thread(&self) -> *const () {
        self.thread.load(Relaxed)
    }

    #[inline]
    pub fn set_thread(&self, thread: *const ()) {
        self.thread.store(thread.cast_mut(), Relaxed);
    }

    #[inline(always)]
    pub fn counters(&self) -> &'static Counters {
        // SAFETY: it is only ever set from a static reference.
        unsafe { &*self.counters.load(Relaxed) }
    }

    pub fn set_counters(&self, counters: &'static Counters) {
        self.counters.store(ptr::from_ref(counters).cast_mut(), Relaxed);
    }

    /// Adds to one of this core's counters, which has no other writer.
    #[inline(always)]
    pub fn count(&self, counter: impl FnOnce(&Counters) -> &AtomicU64, amount: u64) {
        let counter = counter(self.counters());
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }

    /// Makes `root` the user half, unless it is already.
    #[inline(always)]
    pub fn load_root(&self, root: Root) {
        if self.root.load(Relaxed) != root.0 {
            self.root.store(root.0, Relaxed);
            arch::write_root(root);
            self.count(|counters| &counters.space_switches, 1);
        }
    }
}
