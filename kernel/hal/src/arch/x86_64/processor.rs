//! One core: what it can do, and its set-up.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count, _rdseed64_step, CpuidResult};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_guards::Guard;
use x86_64::instructions::random::RdRand;
use x86_64::registers::control::{Cr0Flags, Cr4, Cr4Flags, EferFlags};
use x86_64::registers::rflags::RFlags;

use super::local::{KERNEL_CODE, USER_DATA};
use super::port::Msr;
use super::{apic, clock, fp, interrupt, shield, tables, tlb, trap};
use crate::{Cpu, Shield};

/// What boot code turns on. Write protection holds for the kernel too, as protection keys need.
pub const CR0: u64 = Cr0Flags::PROTECTED_MODE_ENABLE.bits()
    | Cr0Flags::MONITOR_COPROCESSOR.bits()
    | Cr0Flags::NUMERIC_ERROR.bits()
    | Cr0Flags::WRITE_PROTECT.bits()
    | Cr0Flags::ALIGNMENT_MASK.bits()
    | Cr0Flags::PAGING.bits();
pub const CR4: u64 = Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.bits() | Cr4Flags::PAGE_GLOBAL.bits();
pub const EFER: u64 = EferFlags::SYSTEM_CALL_EXTENSIONS.bits()
    | EferFlags::LONG_MODE_ENABLE.bits()
    | EferFlags::NO_EXECUTE_ENABLE.bits();

pub(crate) struct CpuState {
    pub apic_id: AtomicU32,
    pub(super) mailbox: tlb::Mailbox,
}

impl CpuState {
    pub const fn new() -> Self {
        Self { apic_id: AtomicU32::new(0), mailbox: tlb::Mailbox::new() }
    }
}

/// A bit of CPUID's answer for one leaf.
#[derive(Clone, Copy)]
pub struct Feature {
    leaf: u32,
    register: fn(CpuidResult) -> u32,
    bit: u32,
}

impl Feature {
    pub const X2APIC: Self = Self { leaf: 1, register: |answer| answer.ecx, bit: 21 };
    const XSAVE: Self = Self { leaf: 1, register: |answer| answer.ecx, bit: 26 };
    pub const AVX: Self = Self { leaf: 1, register: |answer| answer.ecx, bit: 28 };
    const SMEP: Self = Self { leaf: 7, register: |answer| answer.ebx, bit: 7 };
    const RDSEED: Self = Self { leaf: 7, register: |answer| answer.ebx, bit: 18 };
    const SMAP: Self = Self { leaf: 7, register: |answer| answer.ebx, bit: 20 };
    pub const PKS: Self = Self { leaf: 7, register: |answer| answer.ecx, bit: 31 };

    pub fn is_present(self) -> bool {
        self.leaf <= __cpuid(0).eax
            && (self.register)(__cpuid_count(self.leaf, 0)) & 1 << self.bit != 0
    }
}

/// The name of something that the core needs and this CPU lacks.
pub fn missing_feature() -> Option<&'static str> {
    [("XSAVE", Feature::XSAVE), ("SMEP", Feature::SMEP), ("SMAP", Feature::SMAP)]
        .into_iter()
        .find_map(|(name, feature)| (!feature.is_present()).then_some(name))
}

pub fn apic_id() -> u32 {
    const TOPOLOGY: u32 = 0xb;
    if Feature::X2APIC.is_present() && __cpuid(0).eax >= TOPOLOGY {
        __cpuid_count(TOPOLOGY, 0).edx
    } else {
        __cpuid(1).ebx >> 24
    }
}

/// Turns on what the running core has, once it has its tables.
pub fn set_up(cpu: &Cpu) {
    const SYSENTER_CS: u32 = 0x174;
    const STAR: u32 = 0xc000_0081;
    const LSTAR: u32 = 0xc000_0082;
    const FMASK: u32 = 0xc000_0084;
    let mut more = Cr4Flags::OSFXSR
        | Cr4Flags::OSXMMEXCPT_ENABLE
        | Cr4Flags::OSXSAVE
        | Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION;
    more.set(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION, Guard::UserHalf.is_on());
    more.set(Cr4Flags::PROTECTION_KEY_SUPERVISOR, Shield::supported());
    let masked = RFlags::TRAP_FLAG
        | RFlags::INTERRUPT_FLAG
        | RFlags::DIRECTION_FLAG
        | RFlags::NESTED_TASK
        | RFlags::ALIGNMENT_CHECK;
    // SAFETY: the CPU has all of these, and `trap.S` is written for these values.
    unsafe {
        Cr4::write_raw(CR4 | more.bits());
        Msr::new(SYSENTER_CS).write(0);
        Msr::new(STAR).write(u64::from(USER_DATA - 8) << 48 | u64::from(KERNEL_CODE) << 32);
        Msr::new(LSTAR).write(trap::system_call_entry());
        Msr::new(FMASK).write(masked.bits());
    }
    tables::set_rights(shield::CORE_RIGHTS);
    fp::set_up_core();
    apic::set_up_core(interrupt::SPURIOUS, true);
    clock::set_up_core();
    cpu.arch.apic_id.store(apic_id(), Relaxed);
}

/// What the CPU's generator offers; zeros if it has none.
pub fn random_seed() -> [u8; 32] {
    const TRIES: usize = 10;
    let (generator, mut seed) = (RdRand::new(), [0; 32]);
    let has_source = Feature::RDSEED.is_present();
    let from_source = |_| {
        let mut value = 0;
        // SAFETY: the CPU has the instruction.
        (has_source && unsafe { _rdseed64_step(&mut value) } == 1).then_some(value)
    };
    for word in seed.as_chunks_mut().0 {
        let draws =
            [(0..TRIES).find_map(from_source), (0..TRIES).find_map(|_| generator?.get_u64())];
        *word = draws.into_iter().flatten().fold(0, |all, draw| all ^ draw).to_ne_bytes();
    }
    seed
}

/// For each turn of a spin loop. Under `-icount` it is also what lets another core run.
#[inline]
pub fn relax() {
    core::hint::spin_loop();
    if Cpu::current().arch.mailbox.has_requests() {
        tlb::serve_requests();
    }
}

/// Stops this core for good.
pub fn halt() -> ! {
    loop {
        x86_64::instructions::hlt();
    }
}

/// The caller's frame record: the previous one's address, then a return address.
#[inline(always)]
pub fn frame_pointer() -> u64 {
    let fp;
    // SAFETY: only reads a register.
    unsafe { asm!("mov {}, rbp", out(reg) fp, options(nomem, nostack, preserves_flags)) };
    fp
}

/// What applications may use, as `AT_HWCAP` and `AT_HWCAP2` spell it.
pub fn hardware_capabilities() -> [u64; 2] {
    // Under a hypervisor, every CPUID traps.
    static BASIC: spin::Once<u32> = spin::Once::new();
    [(*BASIC.call_once(|| __cpuid(1).edx)).into(), 0]
}

/// Nothing protects return addresses here.
pub fn sign_returns(_key: [u64; 2]) {}

pub fn without_signature(address: u64) -> u64 {
    address
}

pub fn switch_world(_: [u64; 4]) -> [u64; 8] {
    unreachable!("x86_64 has one world")
}
