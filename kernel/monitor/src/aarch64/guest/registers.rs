//! Exchanging one set of EL1's registers for another.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::machine::{
    ELR, ESR, SCTLR, SPSR, Saved, TCR, TIMER_CONTROL, TIMER_DEADLINE, VBAR, Vcpu,
};

use super::super::Registers;
use super::super::interface::LISTS;

fn synchronize() {
    // SAFETY: it is only a barrier.
    unsafe { asm!("isb", options(nostack)) };
}

/// A write that changes nothing is skipped, because many of them flush QEMU's TLB.
macro_rules! swap {
    ($old:expr, $new:expr, $name:expr) => {{
        let (old, new): (u64, u64);
        new = $new.load(Relaxed);
        // SAFETY: these registers affect only EL1 and EL0.
        unsafe {
            asm!(concat!("mrs {0}, ", $name), "cmp {0}, {1}", "b.eq 2f", concat!("msr ", $name, ", {1}"), "2:",
                out(reg) old, in(reg) new, options(nostack));
        }
        $old.store(old, Relaxed);
    }};
}

#[inline(never)]
#[unsafe(link_section = ".text.once")]
fn exchange_debugging(old: &Saved, new: &Saved) {
    let features = read!("id_aa64dfr0_el1");
    macro_rules! points {
        ($kind:literal, $first:literal, $last:expr; $($nth:literal)*) => {'all: {$(
            swap!(old.debug[$first + 2 * $nth], new.debug[$first + 2 * $nth], concat!("dbg", $kind, "vr", $nth, "_el1"));
            swap!(old.debug[$first + 2 * $nth + 1], new.debug[$first + 2 * $nth + 1], concat!("dbg", $kind, "cr", $nth, "_el1"));
            if $last == $nth {
                break 'all;
            }
        )*}};
    }
    points!("b", 0, features >> 12 & 0xf; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    points!("w", 32, features >> 20 & 0xf; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// `switch` changes EL2's controls, at a moment when EL1's tables cannot be walked. A walk that mixed one side's
/// stage 1 with the other's stage 2 would poison the TLB (Cortex-A72 erratum 1319367).
#[inline(always)]
pub fn exchange(
    frame: &mut Registers,
    old: &Saved,
    new: &Saved,
    confine: impl Fn(u64) -> u64,
    switch: impl FnOnce(),
) {
    const NO_WALKS: u64 = 1 << 7 | 1 << 23;
    const MMU: u64 = 1;
    for ((register, old), new) in frame.iter_mut().zip(&old.registers).zip(&new.registers) {
        old.store(core::mem::replace(register, new.load(Relaxed)), Relaxed);
    }
    swap!(old.pc, new.pc, "elr_el2");
    old.state.store(read!("spsr_el2"), Relaxed);
    write!("spsr_el2", confine(new.state.load(Relaxed)));
    exchange_debugging(old, new);

    let (control, translation) = (read!("sctlr_el1"), read!("tcr_el1"));
    old.system[SCTLR].store(control, Relaxed);
    old.system[TCR].store(translation, Relaxed);
    // SAFETY: it is only a barrier. Walks that have begun must end first.
    unsafe { asm!("dsb nsh", options(nostack)) };
    write!("tcr_el1", translation | NO_WALKS);
    synchronize();
    write!("sctlr_el1", control | MMU);
    synchronize();
    macro_rules! system {
        ($($place:expr => $name:literal),*) => {$(swap!(old.system[$place], new.system[$place], $name);)*};
    }
    system!(
        ESR => "esr_el1", ELR => "elr_el1", SPSR => "spsr_el1", VBAR => "vbar_el1",
        // The control comes first, while it still says whether the old deadline has passed.
        TIMER_CONTROL => "cntv_ctl_el0", TIMER_DEADLINE => "cntv_cval_el0", 8 => "cntkctl_el1",
        9 => "ttbr0_el1", 10 => "ttbr1_el1", 11 => "mair_el1", 12 => "amair_el1", 13 => "contextidr_el1",
        14 => "far_el1", 15 => "afsr0_el1", 16 => "afsr1_el1", 17 => "par_el1", 18 => "cpacr_el1",
        19 => "tpidr_el0", 20 => "tpidrro_el0", 21 => "tpidr_el1", 22 => "sp_el0", 23 => "sp_el1",
        24 => "csselr_el1", 25 => "mdscr_el1", 26 => "mdccint_el1"
    );
    switch();
    synchronize();
    write!("sctlr_el1", new.system[SCTLR].load(Relaxed));
    synchronize();
    write!("tcr_el1", new.system[TCR].load(Relaxed));
    synchronize();
}

/// A GICv3's virtual interface. With `more`, it asks for an exit once none of the lists is pending.
pub fn load_interface(vcpu: &Vcpu, lists: [u64; LISTS], more: bool) {
    write!("ich_vmcr_el2", vcpu.interface[0].load(Relaxed));
    write!("ich_ap0r0_el2", vcpu.interface[1].load(Relaxed));
    write!("ich_ap1r0_el2", vcpu.interface[2].load(Relaxed));
    write!("ich_lr0_el2", lists[0]);
    write!("ich_lr1_el2", lists[1]);
    write!("ich_lr2_el2", lists[2]);
    write!("ich_lr3_el2", lists[3]);
    write!("ich_hcr_el2", 1 | u64::from(more) << 3);
}

#[inline(always)]
pub fn save_interface(vcpu: &Vcpu) -> [u64; LISTS] {
    // A guest could have turned the system registers off.
    write!("icc_sre_el1", 7);
    vcpu.interface[0].store(read!("ich_vmcr_el2"), Relaxed);
    vcpu.interface[1].store(read!("ich_ap0r0_el2"), Relaxed);
    vcpu.interface[2].store(read!("ich_ap1r0_el2"), Relaxed);
    let lists =
        [read!("ich_lr0_el2"), read!("ich_lr1_el2"), read!("ich_lr2_el2"), read!("ich_lr3_el2")];
    write!("ich_hcr_el2", 0);
    lists
}
