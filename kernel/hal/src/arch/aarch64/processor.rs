//! One core: its set-up, its counter and timer, and what it can do.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::secure;
use crate::{Cpu, HAS_GUESTS, IS_SECURE};

pub(crate) struct CpuState {
    /// The affinity fields of MPIDR_EL1.
    pub affinity: AtomicU64,
    /// How the interrupt controller addresses it.
    pub gic_target: AtomicU64,
}

impl CpuState {
    pub const fn new() -> Self {
        Self { affinity: AtomicU64::new(0), gic_target: AtomicU64::new(0) }
    }
}

pub fn affinity() -> u64 {
    read_register!("mpidr_el1") & 0xff_00ff_ffff
}

/// The first thing that each core does in Rust.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn set_up(cpu: &'static Cpu) {
    write_register!("tpidr_el1", core::ptr::from_ref(cpu) as u64);
    // What `eret` would give a service that jumped to one.
    write_register!("spsr_el1", 0);
    write_register!("tpidrro_el0", 0);
    write_register!("vbar_el1", super::trap::vectors());
    // FP and SIMD do not trap, and EL0 may read the virtual counter.
    write_register!("cpacr_el1", 3 << 20);
    write_register!("cntkctl_el1", 1 << 1);
    write_register!("cntv_ctl_el0", 0);
    if HAS_GUESTS {
        stop_timer();
        // The locks are not swapped, and would hold off a guest's debug exceptions too.
        super::shield::control_debugging(read_register!("mdscr_el1"));
    }
    cpu.arch.affinity.store(affinity(), Relaxed);
    // Leave the identity map, whose entry is global.
    cpu.load_root(super::mmu::empty_root());
    execute!("tlbi vmalle1", "dsb nsh", "isb");
}

#[inline(always)]
pub(crate) fn current_cpu() -> &'static Cpu {
    let cpu = read_register!("tpidr_el1") as *const Cpu;
    // SAFETY: `set_up` put a static reference there.
    unsafe { &*cpu }
}

#[inline]
pub fn ticks() -> u64 {
    execute!("isb");
    read_register!("cntvct_el0")
}

pub fn tick_scale() -> u64 {
    (1_000_000_000 << 32) / read_register!("cntfrq_el0")
}

/// Asks for an [`Interrupt::Timer`](crate::Interrupt::Timer) when [`ticks`] reaches `deadline`, in
/// place of any earlier request.
#[inline]
pub fn set_timer(deadline: u64) {
    if IS_SECURE {
        return secure::DEADLINE.store(deadline, Relaxed);
    }
    if HAS_GUESTS {
        write_register!("cntp_cval_el0", deadline);
        return write_register!("cntp_ctl_el0", 1);
    }
    write_register!("cntv_cval_el0", deadline);
    write_register!("cntv_ctl_el0", 1);
}

pub fn stop_timer() {
    if HAS_GUESTS {
        return write_register!("cntp_ctl_el0", 0);
    }
    write_register!("cntv_ctl_el0", 0);
    execute!("isb");
}

/// For each turn of a spin loop. Under `-icount` it is also what lets another core run.
#[inline]
pub fn relax() {
    execute!("yield");
}

/// Stops this core for good.
pub fn halt() -> ! {
    if IS_SECURE {
        secure::refuse_all();
    }
    stop_timer();
    loop {
        execute!("wfi");
    }
}

/// The caller's frame record: the previous one's address, then a return address.
#[inline(always)]
pub fn frame_pointer() -> u64 {
    let fp;
    // SAFETY: only reads a register.
    unsafe {
        core::arch::asm!("mov {}, x29", out(reg) fp, options(nomem, nostack, preserves_flags))
    };
    fp
}

/// What the CPU's generator offers; zeros if it has none.
pub fn random_seed() -> [u8; 32] {
    const TRIES: usize = 10;
    let mut seed = [0; 32];
    if read_register!("id_aa64isar0_el1") >> 60 != 0 {
        for word in seed.as_chunks_mut().0 {
            // RNDR, which gives 0 when it fails.
            let draw = |_| {
                let value: u64;
                // SAFETY: only reads a register that this CPU has, and sets the flags.
                unsafe {
                    core::arch::asm!("mrs {}, s3_3_c2_c4_0", out(reg) value, options(nomem, nostack))
                };
                value
            };
            *word = (0..TRIES).map(draw).find(|&value| value != 0).unwrap_or(0).to_ne_bytes();
        }
    }
    seed
}

/// What applications may use, as `AT_HWCAP` and `AT_HWCAP2` spell it.
pub fn hardware_capabilities() -> [u64; 2] {
    const FP_AND_SIMD: u64 = 0b11;
    // A field of ID_AA64ISAR0_EL1, its least value, and the bit: AES, PMULL, SHA1, SHA2, CRC32, LSE.
    const FEATURES: [(u32, u64, u32); 6] =
        [(4, 1, 3), (4, 2, 4), (8, 1, 5), (12, 1, 6), (16, 1, 7), (20, 2, 8)];
    let id = read_register!("id_aa64isar0_el1");
    [
        FEATURES.iter().fold(FP_AND_SIMD, |bits, &(at, least, bit)| {
            bits | u64::from((id >> at) & 0xf >= least) << bit
        }),
        0,
    ]
}
