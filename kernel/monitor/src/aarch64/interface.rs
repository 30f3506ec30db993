//! What EL1 knows of the monitor.
//!
//! Boot code, still at EL2, branches to `tessera_monitor_install` in place of an `eret`. The linker
//! script puts the sections `.monitor*` in pages of their own, from `__monitor_start` to `__monitor_end`.

use core::arch::asm;
use core::ops::Range;

/// The numbers of the calls, which go in x0.
pub(super) const BEGIN: u64 = 0;
pub(super) const SEAL: u64 = 1;
pub(super) const CONFINE: u64 = 2;
pub(super) const TRAP: u64 = 3;
pub(super) const MAP_GUEST: u64 = 4;
pub(super) const RUN_GUEST: u64 = 5;

/// The list registers that are used. Arm's cores and GICs have at least so many.
pub const LISTS: usize = 4;
/// Two of the kinds of exception that end a guest's run. The others are interrupts.
pub const SYNCHRONOUS: u64 = 0;
pub const SYSTEM_ERROR: u64 = 3;

/// A guest's machine, and how it is to run.
#[derive(Clone, Copy)]
pub struct Flags(pub(super) u64);

impl Flags {
    /// This core's TLB and instruction cache may hold another vCPU's entries.
    pub const FLUSH: u64 = 1 << 8;
    /// It has no MMU, and its memory is cached all the same.
    pub const PLAIN: u64 = 1 << 9;
    pub const IRQ: u64 = 1 << 10;
    /// The GIC is a GICv3, whose virtual interface only EL2 can reach.
    pub const SYSTEM_INTERFACE: u64 = 1 << 11;
    /// It is to exit once no list is pending.
    pub const MORE_ARE_DUE: u64 = 1 << 12;

    pub fn new(machine: usize) -> Self {
        Self(machine as u64 & 0xff)
    }

    pub fn with(self, flag: u64, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag } else { self.0 })
    }

    pub fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub fn machine(self) -> usize {
        self.0 as usize & 0xff
    }
}

/// The monitor's calls. Each is inlined, so that it goes when the code that boots is unmapped.
#[derive(Clone, Copy)]
pub struct Monitor(());

impl Monitor {
    #[inline(always)]
    fn call(self, mut number: u64, range: Range<u64>) -> u64 {
        // SAFETY: it is installed, and keeps every other register.
        unsafe {
            asm!("hvc #0", inout("x0") number, in("x1") range.start, in("x2") range.end, options(nostack))
        };
        number
    }

    /// Tells it, for good, where the core's code is. It takes the other calls only from there.
    ///
    /// # Safety
    /// Boot code must install it on every core.
    #[inline(always)]
    pub unsafe fn begin(core: Range<u64>) -> Self {
        Self(()).call(BEGIN, core);
        Self(())
    }

    /// Fixes for good what EL1 can execute: whatever the kernel half maps as executable now. `constants` is
    /// the physical addresses of the kernel's. It fails if the code is too scattered.
    ///
    /// # Safety
    /// No other core may be changing the kernel half.
    #[must_use]
    #[inline(always)]
    pub unsafe fn seal(self, constants: Range<u64>) -> bool {
        self.call(SEAL, constants) != 0
    }

    /// Subjects the running core to the seal. There is no way back.
    #[inline(always)]
    pub fn confine(self) {
        self.call(CONFINE, 0..0);
    }

    /// Likewise to the traps, if it has the feature.
    #[inline(always)]
    pub fn trap(self) {
        self.call(TRAP, 0..0);
    }

    /// With the feature `guests`: adds a chunk of RAM or a page of registers to a machine's stage 2. It refuses
    /// whatever is sealed.
    #[must_use]
    pub fn map_guest(self, machine: usize, address: u64, physical: u64, is_ram: bool) -> bool {
        let mut number = MAP_GUEST;
        // SAFETY: it is installed, and keeps every other register.
        unsafe {
            asm!("hvc #0", inout("x0") number, in("x1") machine, in("x2") address, in("x3") physical,
                in("x4") u64::from(is_ram), options(nostack));
        }
        number != 0
    }

    /// Runs a guest until its next exception. Returns the kind of that, and a GICv3's lists.
    ///
    /// # Safety
    /// `vcpu` must be the physical address of one. The guest changes the FP/SIMD registers.
    #[inline]
    pub unsafe fn run_guest(
        self,
        vcpu: u64,
        flags: Flags,
        lists: [u64; LISTS],
    ) -> (u64, [u64; LISTS]) {
        let (mut number, [mut a, mut b, mut c, mut d]) = (RUN_GUEST, lists);
        // SAFETY: the caller's promise, and it puts every other register back.
        unsafe {
            asm!("hvc #0", inout("x0") number, in("x1") vcpu, in("x2") flags.0, inout("x3") a, inout("x4") b,
                inout("x5") c, inout("x6") d, options(nostack));
        }
        (number, [a, b, c, d])
    }
}

/// What the monitor has refused. EL1 takes it as an abort of the instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Violation {
    Text,
    Table,
    Monitor,
    Fetch,
    Instruction,
    Unmapped,
}

/// ESR_EL1's fault status for it: one that Arm leaves to the implementation.
const FAULT_STATUS: u64 = 0x34;
const DATA_ABORT: u64 = 0x25 << 26 | 1 << 25;
/// The syndrome names no register, so that field holds the violation.
const SHIFT: u32 = 16;

impl Violation {
    pub(super) const fn syndrome(self) -> u64 {
        DATA_ABORT | (self as u64) << SHIFT | FAULT_STATUS
    }

    /// If this value of ESR_EL1 is a violation, what it was.
    pub fn describe(syndrome: u64) -> Option<&'static str> {
        [
            (Self::Text, "write to sealed text"),
            (Self::Table, "write to a sealed page table"),
            (Self::Monitor, "access to the monitor"),
            (Self::Fetch, "fetch of unsealed code"),
            (Self::Instruction, "trapped privileged instruction"),
            (Self::Unmapped, "access beyond physical memory"),
        ]
        .into_iter()
        .find_map(|(violation, cause)| (violation.syndrome() == syndrome).then_some(cause))
    }
}
