//! Virtual machines: what a virtual machine monitor shares with the core. They are Arm's alone.

use core::sync::atomic::AtomicU64;

use zerocopy::FromBytes;

pub const MAX_MACHINES: usize = 4;
pub const MAX_VCPUS: usize = 8;

/// Where a machine's domain has a page for each [`Vcpu`], its read-only payload, and its RAM. They lie outside
/// its area, so none of them can be lent.
pub const VCPUS_ADDRESS: u64 = 16 << 32;
pub const PAYLOAD_ADDRESS: u64 = 17 << 32;
pub const MEMORY_ADDRESS: u64 = 32 << 32;
/// The first address that a guest's physical memory cannot have.
pub const GUEST_END: u64 = 1 << 39;

/// The number of the virtual timer's interrupt. Each vCPU has 64, as bits of a word.
pub const TIMER: u32 = 27;

/// Places in [`Saved::system`]. The others are the monitor's business.
pub const SCTLR: usize = 0;
pub const TCR: usize = 1;
pub const ESR: usize = 2;
pub const ELR: usize = 3;
pub const SPSR: usize = 4;
pub const VBAR: usize = 5;
pub const TIMER_DEADLINE: usize = 6;
pub const TIMER_CONTROL: usize = 7;

/// EL1 and EL0, while something else runs there.
#[repr(C)]
#[derive(FromBytes)]
pub struct Saved {
    pub registers: [AtomicU64; 31],
    pub pc: AtomicU64,
    pub state: AtomicU64,
    pub system: [AtomicU64; 27],
    /// Each breakpoint's value and control, and then each watchpoint's.
    pub debug: [AtomicU64; 64],
}

/// Its monitor may write any of it at any time, and that harms only the guest.
#[repr(C, align(16))]
#[derive(FromBytes)]
pub struct Vcpu {
    pub floating_point: [AtomicU64; 66],
    pub saved: Saved,
    /// The virtual CPU interface's controls and active priorities.
    pub interface: [AtomicU64; 3],
    /// Of the last [`Exit::Trap`]: ESR_EL2, and for an abort the guest's physical address.
    pub syndrome: AtomicU64,
    pub address: AtomicU64,
    /// The affinity in its MPIDR_EL1.
    pub affinity: AtomicU64,
    /// If not 0, it has no MMU or GIC: all of its memory is cached, and it has an IRQ while any interrupt is due.
    pub is_plain: AtomicU64,
    /// Sets of interrupts. One that is pending and enabled is due.
    pub pending: AtomicU64,
    pub enabled: AtomicU64,
    pub active: AtomicU64,
    /// When the guest ends one that is `watched`, that is added to `ended`, and the run stops.
    pub watched: AtomicU64,
    pub ended: AtomicU64,
    /// If it is not 0, the core clears it and stops the run.
    pub is_recalled: AtomicU64,
    /// If it is not 0, the core clears it, and empties every instruction cache before the run.
    pub has_new_code: AtomicU64,
    /// How often the guest has left EL1, for any reason.
    pub exits: AtomicU64,
}

/// Why a run has stopped.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Trap,
    /// It was recalled, or has ended a watched interrupt.
    Attention,
    SystemError,
}
