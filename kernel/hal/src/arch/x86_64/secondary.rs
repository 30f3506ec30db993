//! Starting the other cores (SDM 10.4).

use alloc::vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use tessera_abi::layout::PAGE_SIZE;

use super::{apic, board, clock, local, mmu, processor, tlb};
use crate::cpu::CPUS;
use crate::cpu_count;
use crate::kernel::tessera_secondary;

const IDLE_STACK_SIZE: usize = 16 << 10;
/// Where they start, in real mode. The core uses none of the first chunk otherwise.
pub const TRAMPOLINE: Range<u64> = 0x8000..0x9000;
const PATIENCE_SECONDS: u64 = 10;

/// The top of the stack for the core that is starting.
pub static STACK: AtomicU64 = AtomicU64::new(0);
static STARTED: AtomicUsize = AtomicUsize::new(1);

/// How many cores can take interrupts.
#[inline]
pub fn started() -> usize {
    STARTED.load(SeqCst)
}

/// # Safety
/// The identity map must be loaded, and [`TRAMPOLINE`] must be RAM that is no longer needed.
pub unsafe fn install_trampoline() {
    unsafe extern "C" {
        static tessera_trampoline: u8;
        static tessera_trampoline_end: u8;
    }
    let (start, end) = (&raw const tessera_trampoline, &raw const tessera_trampoline_end);
    // SAFETY: the caller's promise.
    unsafe { start.copy_to(TRAMPOLINE.start as *mut u8, end as usize - start as usize) };
}

/// Starts the other cores one by one. Each calls [`Kernel::secondary`](crate::Kernel::secondary).
pub fn start_secondaries() {
    let second = clock::ticks_per_second();
    for (index, &id) in (1..cpu_count()).zip(board::firmware().secondaries.iter().flatten()) {
        let stack = vec![0u128; IDLE_STACK_SIZE / 16].leak();
        STACK.store(stack.as_mut_ptr_range().end as u64, Release);
        apic::send(id, apic::INIT);
        // A core ignores the start-up command until it has reset, and again once it runs.
        let (begun, mut repeat_at) = (clock::ticks(), 0);
        while started() <= index {
            let waited = clock::ticks() - begun;
            assert!(waited < PATIENCE_SECONDS * second, "core {index} did not start");
            if waited >= repeat_at {
                apic::send(id, apic::START_UP | (TRAMPOLINE.start as u32 / PAGE_SIZE as u32));
                repeat_at = waited + second / 1000;
            }
            processor::relax();
        }
    }
}

pub extern "C" fn main() -> ! {
    let cpu = &CPUS[started()];
    // SAFETY: cores start one at a time, after the first.
    unsafe { local::set_up(cpu) };
    cpu.load_root(mmu::empty_root());
    processor::set_up(cpu);
    STARTED.fetch_add(1, SeqCst);
    // Flushes until now have left this core out.
    tlb::flush_local_all();
    tessera_secondary()
}
