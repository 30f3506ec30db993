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
