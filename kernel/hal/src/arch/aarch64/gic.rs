//! The interrupt controller: GICv2 (IHI 0048) or GICv3 (IHI 0069).

use core::sync::atomic::Ordering::Relaxed;

use spin::Once;

use super::{pl011, processor};
use crate::cpu::CPUS;
use crate::kernel::tessera_interrupt;
use crate::physical::Registers;
use crate::{Cpu, Interrupt};

const KICK: u32 = 0;
const VIRTUAL_TIMER: u32 = 27;
const FIRST_SPECIAL: u32 = 1020;

// The distributor's registers. A redistributor's second frame has those for banked interrupts too.
const CONTROL: u64 = 0;
const GROUP: u64 = 0x80;
const SET_ENABLE: u64 = 0x100;
const CLEAR_ENABLE: u64 = 0x180;
const PRIORITY: u64 = 0x400;
const TARGETS: u64 = 0x800;
const SOFTWARE_INTERRUPT: u64 = 0xf00;
const ROUTE: u64 = 0x6000;

/// A redistributor's two frames.
pub const REDISTRIBUTOR_SIZE: u64 = 0x2_0000;

pub enum Version {
    Two { interface: Registers },
    Three { redistributors: Registers, len: u64 },
}

struct Gic {
    distributor: Registers,
    version: Version,
    console: u32,
}

static GIC: Once<Gic> = Once::new();

fn gic() -> &'static Gic {
    GIC.get().expect("the interrupt controller is set up at boot")
}

fn enable(registers: Registers, interrupt: u32) {
    registers.write(PRIORITY + u64::from(interrupt), 0xa0u8);
    registers.write(SET_ENABLE + u64::from(interrupt / 32) * 4, 1u32 << (interrupt % 32));
}

/// Sets up the distributor and the first core, which gets the shared interrupt `console`.
pub fn set_up(distributor: Registers, version: Version, console: u32) {
    let gic = GIC.call_once(|| Gic { distributor, version, console });
    let groups = u64::from(distributor.read::<u32>(4) & 0x1f) + 1;
    (1..groups).for_each(|group| distributor.write(CLEAR_ENABLE + group * 4, u32::MAX));
    match gic.version {
        Version::Two { .. } => {
            distributor.write(TARGETS + u64::from(console), distributor.read::<u8>(TARGETS).max(1));
            distributor.write(CONTROL, 1u32);
        }
        Version::Three { .. } => {
            // Affinity routing and group 1, in the layouts for one security state and for two.
            distributor.write(CONTROL, 0x13u32);
            while distributor.read::<u32>(CONTROL) & 1 << 31 != 0 {
                processor::relax();
            }
            distributor.write(GROUP + u64::from(console / 32) * 4, u32::MAX);
            distributor.write(ROUTE + u64::from(console) * 8, processor::affinity());
        }
    }
    enable(distributor, console);
    set_up_core();
}

pub fn set_up_core() {
    let (gic, affinity) = (gic(), processor::affinity());
    let (banked, target) = match gic.version {
        Version::Two { interface } => {
            interface.write(4, 0xf0u32);
            interface.write(CONTROL, 1u32);
            // A GIC with one core reads as 0 here.
            (gic.distributor, u64::from(gic.distributor.read::<u8>(TARGETS).max(1)) << 16)
        }
        Version::Three { redistributors, len } => {
            let packed = affinity & 0xff_ffff | (affinity >> 32) << 24;
            let own = (0..len / REDISTRIBUTOR_SIZE)
                .map(|index| redistributors.at(index * REDISTRIBUTOR_SIZE))
                .find(|redistributor| redistributor.read::<u64>(8) >> 32 == packed)
                .expect("every core has a redistributor");
            // GICR_WAKER: clear ProcessorSleep, and wait for ChildrenAsleep to follow.
            own.write(0x14, own.read::<u32>(0x14) & !2);
            while own.read::<u32>(0x14) & 4 != 0 {
                processor::relax();
            }
            own.at(0x1_0000).write(GROUP, u32::MAX);
            write_register!("icc_sre_el1", 7);
            execute!("isb");
            write_register!("icc_pmr_el1", 0xf0);
            write_register!("icc_ctlr_el1", 0);
            write_register!("icc_igrpen1_el1", 1);
            let field = |shift: u32| (affinity >> shift) & 0xff;
            (
                own.at(0x1_0000),
                field(32) << 48 | field(16) << 32 | field(8) << 16 | 1 << (affinity & 0xf),
            )
        }
    };
    Cpu::current().arch.gic_target.store(target, Relaxed);
    banked.write(CLEAR_ENABLE, u32::MAX);
    enable(banked, KICK);
    enable(banked, VIRTUAL_TIMER);
}

/// Sends [`Interrupt::Kick`] to a core that has started. It sees every earlier store.
pub fn kick(cpu: usize) {
    let target = CPUS[cpu].arch.gic_target.load(Relaxed);
    execute!("dsb ishst");
    match gic().version {
        Version::Two { .. } => gic().distributor.write(SOFTWARE_INTERRUPT, target as u32 | KICK),
        Version::Three { .. } => {
            write_register!("icc_sgi1r_el1", target | u64::from(KICK) << 24);
            execute!("isb");
        }
    }
}

/// Handles the most urgent pending interrupt.
pub fn handle_pending() {
    let gic = gic();
    let acknowledged = match gic.version {
        Version::Two { interface } => interface.read::<u32>(0xc),
        Version::Three { .. } => read_register!("icc_iar1_el1") as u32,
    };
    execute!("dsb sy");
    // The two devices hold their lines up, so they are quietened before the end of the interrupt.
    let source = match acknowledged & 0x3ff {
        FIRST_SPECIAL.. => return,
        VIRTUAL_TIMER => {
            processor::stop_timer();
            Interrupt::Timer
        }
        number if number == gic.console => {
            pl011::ignore_input();
            Interrupt::Console
        }
        _ => Interrupt::Kick,
    };
    match gic.version {
        Version::Two { interface } => interface.write(0x10, acknowledged),
        Version::Three { .. } => write_register!("icc_eoir1_el1", acknowledged.into()),
    }
    tessera_interrupt(source);
}

/// Handles an interrupt if one is pending.
#[inline]
pub fn allow_interrupts() {
    if read_register!("isr_el1") & 1 << 7 != 0 {
        handle_pending();
    }
}

/// Sleeps until an interrupt is pending, and handles it.
pub fn wait_for_interrupt() {
    execute!("dsb sy", "wfi");
    handle_pending();
}
