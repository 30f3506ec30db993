//! The feature `guests`: putting a guest at EL1 in the core's place, and the core back at its next exit.
//!
//! A vCPU's page may hold anything. Whatever the core passes, a guest reaches no sealed page, and never EL2.
//!
//! What writes EL1's registers lies with the boot code, which EL1 unmaps, so no service can jump to it.

mod registers;
pub mod tables;

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::layout::{MAX_CPUS, PAGE_SIZE};
use tessera_abi::machine::{Saved, Vcpu};

use super::interface::{Flags, LISTS};
use super::{EL1_ON_SP_EL0, EL1_ON_SP_EL1, Registers, STACK_SIZE, physical};

/// HCR_EL2: stage 2 (VM, PTW); interrupts and errors come here (FMO, IMO, AMO); maintenance reaches every core
/// and never discards (SWIO, FB, BSU); EL1 is AArch64; and these trap: `wfi`, `wfe`, `smc`, the implementation's
/// own registers, ACTLR, LORegions, error records, and pointer authentication.
const CONFINED: u64 = 0b11_1111 | 3 << 9 | 3 << 13 | 7 << 19 | 1 << 31 | 3 << 35;
const VIRTUAL_IRQ: u64 = 1 << 7;
const ALWAYS_CACHED: u64 = 1 << 12;
/// MDCR_EL2: the performance monitors, the OS lock, the debug ROM, profiling and trace trap. The rest of debugging
/// is the guest's own.
const UNMONITORED: u64 = 3 << 5 | 3 << 10 | 1 << 14 | 1 << 19;
const COUNTERS: u64 = 0x1f;
/// CNTHCTL_EL2: the physical counter may be read. Its timer is the core's.
const NO_PHYSICAL_TIMER: u64 = 1;
/// Where a call has the list registers.
const FIRST_LIST: usize = 3;

/// What a core was, before its guest. TPIDR_EL2 has the vCPU, or 0.
#[repr(C)]
struct Host {
    saved: Saved,
    controls: [AtomicU64; 6],
}

#[unsafe(link_section = ".monitor")]
// SAFETY: every field is an atomic.
static HOSTS: [Host; MAX_CPUS] = unsafe { core::mem::zeroed() };

fn host(frame: &Registers) -> &'static Host {
    let stacks: u64;
    // SAFETY: it only works out an address.
    unsafe {
        asm!("adrp {}, tessera_monitor_stacks", out(reg) stacks, options(pure, nomem, nostack))
    };
    &own!(HOSTS: [Host; MAX_CPUS])
        [(frame.as_ptr() as u64 - stacks) as usize / STACK_SIZE % MAX_CPUS]
}

#[inline]
pub fn is_running() -> bool {
    read!("tpidr_el2") != 0
}

fn set_controls([hcr, mdcr, cnthctl, vtcr, vttbr, vmpidr]: [u64; 6]) {
    write!("hcr_el2", hcr);
    write!("mdcr_el2", mdcr);
    write!("cnthctl_el2", cnthctl);
    write!("vtcr_el2", vtcr);
    write!("vttbr_el2", vttbr);
    write!("vmpidr_el2", vmpidr);
}

/// A mode above EL1 becomes EL1.
fn confine(state: u64) -> u64 {
    const USER_IN_AARCH32: u64 = 0x10;
    match state & 0x1f {
        0 | EL1_ON_SP_EL0 | USER_IN_AARCH32 => state,
        _ => state & !0x1f | EL1_ON_SP_EL1,
    }
}

/// x1 is the vCPU's physical address and x2 its [`Flags`]. `None` is a refusal.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn enter(frame: &mut Registers) -> Option<()> {
    let (page, flags) = (frame[1], Flags(frame[2]));
    if !page.is_multiple_of(PAGE_SIZE as u64)
        || page == 0
        || !tables::is_open(page)
        || page >= physical::END
    {
        return None;
    }
    physical::reach(page);
    // SAFETY: it has just been mapped, and every field is an atomic.
    let (vcpu, host) = (unsafe { &*(page as *const Vcpu) }, host(frame));
    let (vtcr, vttbr) = tables::root(flags.machine())?;
    let own = [
        read!("hcr_el2"),
        read!("mdcr_el2"),
        read!("cnthctl_el2"),
        read!("vtcr_el2"),
        read!("vttbr_el2"),
        read!("vmpidr_el2"),
    ];
    host.controls.iter().zip(own).for_each(|(place, value)| place.store(value, Relaxed));
    write!("tpidr_el2", page);

    if flags.has(Flags::SYSTEM_INTERFACE) {
        let lists: [u64; LISTS] = core::array::from_fn(|nth| frame[FIRST_LIST + nth]);
        registers::load_interface(vcpu, lists, flags.has(Flags::MORE_ARE_DUE));
    }
    let if_set = |flag, bit| if flags.has(flag) { bit } else { 0 };
    let hcr = CONFINED | if_set(Flags::IRQ, VIRTUAL_IRQ) | if_set(Flags::PLAIN, ALWAYS_CACHED);
    let affinity = vcpu.affinity.load(Relaxed) & 0xff | 1 << 31;
    let controls = [hcr, own[1] & COUNTERS | UNMONITORED, NO_PHYSICAL_TIMER, vtcr, vttbr, affinity];
    registers::exchange(frame, &host.saved, &vcpu.saved, confine, || set_controls(controls));
    if flags.has(Flags::FLUSH) {
        // SAFETY: it only empties this core's TLB of this machine's entries, and its instruction cache.
        unsafe { asm!("tlbi vmalle1", "ic iallu", "dsb nsh", options(nostack)) };
    }
    Some(())
}

/// Returns from the core's call with the kind of exception in x0, and the list registers as they are now.
#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn leave(frame: &mut Registers, kind: u64) {
    let page = read!("tpidr_el2");
    // SAFETY: `enter` has checked and mapped it.
    let (vcpu, host) = (unsafe { &*(page as *const Vcpu) }, host(frame));
    write!("tpidr_el2", 0);
    vcpu.syndrome.store(read!("esr_el2"), Relaxed);
    vcpu.address
        .store((read!("hpfar_el2") & 0xff_ffff_fff0) << 8 | read!("far_el2") & 0xfff, Relaxed);
    let controls = core::array::from_fn(|nth| host.controls[nth].load(Relaxed));
    registers::exchange(frame, &vcpu.saved, &host.saved, |state| state, || set_controls(controls));
    frame[0] = kind;
    if Flags(frame[2]).has(Flags::SYSTEM_INTERFACE) {
        frame[FIRST_LIST..FIRST_LIST + LISTS].copy_from_slice(&registers::save_interface(vcpu));
    }
}
