//! The interrupt controller: GICv2 (IHI 0048) or GICv3 (IHI 0069).

use core::sync::atomic::Ordering::Relaxed;

use spin::Once;
use tessera_abi::layout::MAX_CPUS;

use super::its::FIRST_LPI;
use super::{pl011, processor, secure};
use crate::cpu::CPUS;
use crate::device::Source;
use crate::kernel::tessera_interrupt;
use crate::physical::Registers;
use crate::{Cpu, HAS_GUESTS, IS_SECURE, Interrupt};

const KICK: u32 = 0;
const MAINTENANCE: u32 = 25;
const VIRTUAL_TIMER: u32 = 27;
/// Guests have the virtual timer, so the core then takes the physical one.
const TIMER: u32 = if HAS_GUESTS { 30 } else { VIRTUAL_TIMER };
const FIRST_SHARED: u32 = 32;
const FIRST_SPECIAL: u32 = 1020;

// The distributor's registers. A redistributor's second frame has those for banked interrupts too.
const CONTROL: u64 = 0;
const GROUP: u64 = 0x80;
const SET_ENABLE: u64 = 0x100;
const CLEAR_ENABLE: u64 = 0x180;
const SET_ACTIVE: u64 = 0x300;
const CLEAR_ACTIVE: u64 = 0x380;
const PRIORITY: u64 = 0x400;
const TARGETS: u64 = 0x800;
const CONFIGURATION: u64 = 0xc00;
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
    /// The first core, as the distributor names it. It gets every shared interrupt.
    target: u64,
}

static GIC: Once<Gic> = Once::new();
/// Each core's registers for the interrupts that are its alone.
static BANKED: [Once<Registers>; MAX_CPUS] = [const { Once::new() }; _];

fn gic() -> &'static Gic {
    GIC.get().expect("the interrupt controller is set up at boot")
}

fn enable(registers: Registers, interrupt: u32) {
    registers.write(PRIORITY + u64::from(interrupt), 0xa0u8);
    registers.write(SET_ENABLE + u64::from(interrupt / 32) * 4, 1u32 << (interrupt % 32));
}

/// Sets up the distributor and the first core, which gets the shared interrupt `console`.
pub fn set_up(distributor: Registers, version: Version, console: u32) {
    let target = match version {
        Version::Two { .. } => distributor.read::<u8>(TARGETS).max(1).into(),
        Version::Three { .. } => processor::affinity(),
    };
    let gic = GIC.call_once(|| Gic { distributor, version, console, target });
    (1..gic.lines() / 32).for_each(|group| set_bits(CLEAR_ENABLE, group * 32, u32::MAX));
    match gic.version {
        Version::Two { .. } => distributor.write(CONTROL, 1u32),
        Version::Three { .. } => {
            // Affinity routing and group 1, in the layouts for one security state and for two.
            distributor.write(CONTROL, 0x13u32);
            while distributor.read::<u32>(CONTROL) & 1 << 31 != 0 {
                processor::relax();
            }
        }
    }
    gic.route(console);
    set_up_core();
}

impl Gic {
    fn lines(&self) -> u32 {
        ((self.distributor.read::<u32>(4) & 0x1f) + 1) * 32
    }

    /// Sends a shared interrupt to the first core.
    fn route(&self, line: u32) {
        match self.version {
            Version::Two { .. } => {
                self.distributor.write(TARGETS + u64::from(line), self.target as u8)
            }
            Version::Three { .. } => {
                set_bits(GROUP, line, u32::MAX);
                self.distributor.write(ROUTE + u64::from(line) * 8, self.target);
            }
        }
        enable(self.distributor, line);
    }

    /// The register that holds the line's trigger, and the bit that makes that an edge.
    fn trigger(&self, line: u32) -> (Registers, u32) {
        (self.distributor.at(CONFIGURATION + u64::from(line / 16) * 4), 2 << (line % 16 * 2))
    }
}

/// Writes the word of one of the distributor's bit arrays that holds `line`.
fn set_bits(array: u64, line: u32, bits: u32) {
    gic().distributor.write(array + u64::from(line / 32) * 4, bits);
}

/// Enables a shared interrupt for a service's device. Two calls must not overlap.
pub fn connect_line(line: u32, edge: bool) -> Option<Source> {
    let gic = GIC.get()?;
    if !(FIRST_SHARED..gic.lines().min(FIRST_SPECIAL)).contains(&line) || line == gic.console {
        return None;
    }
    let (register, bit) = gic.trigger(line);
    register.write(0, register.read::<u32>(0) & !bit | if edge { bit } else { 0 });
    gic.route(line);
    Some(Source(line as u16))
}

pub fn unmask_line(Source(line): Source) {
    set_bits(SET_ENABLE, line.into(), 1 << (line % 32));
}

/// On a GICv3, this core's redistributor, and how far it lies past the first.
pub fn redistributor() -> Option<(Registers, u64)> {
    let Version::Three { redistributors, len } = gic().version else { return None };
    let affinity = processor::affinity();
    let packed = affinity & 0xff_ffff | (affinity >> 32) << 24;
    (0..len / REDISTRIBUTOR_SIZE)
        .map(|index| (redistributors.at(index * REDISTRIBUTOR_SIZE), index * REDISTRIBUTOR_SIZE))
        .find(|(redistributor, _)| redistributor.read::<u64>(8) >> 32 == packed)
}

#[inline(never)]
#[unsafe(link_section = ".text.once")]
pub fn set_up_core() {
    let (gic, affinity) = (gic(), processor::affinity());
    let (banked, target) = match gic.version {
        Version::Two { interface } => {
            interface.write(4, 0xf0u32);
            interface.write(CONTROL, 1u32);
            // A GIC with one core reads as 0 here.
            (gic.distributor, u64::from(gic.distributor.read::<u8>(TARGETS).max(1)) << 16)
        }
        Version::Three { .. } => {
            let (own, _) = redistributor().expect("every core has a redistributor");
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
    enable(banked, TIMER);
    if HAS_GUESTS {
        // These only make a guest exit, and have gone by the time that the core looks.
        [MAINTENANCE, VIRTUAL_TIMER].into_iter().for_each(|number| enable(banked, number));
        BANKED[Cpu::current().index()].call_once(|| banked);
    }
}

pub fn is_version_3() -> bool {
    matches!(gic().version, Version::Three { .. })
}

/// For one of this core's own interrupts, which is not signalled while it is active.
pub fn set_active(number: u32, is_active: bool) {
    if let Some(banked) = BANKED[Cpu::current().index()].get() {
        banked.write(if is_active { SET_ACTIVE } else { CLEAR_ACTIVE }, 1u32 << number);
    }
}

/// Sends [`Interrupt::Kick`] to a core that has started. It sees every earlier store.
pub fn kick(cpu: usize) {
    if IS_SECURE {
        return;
    }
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
    if IS_SECURE {
        return secure::poll();
    }
    let gic = gic();
    let acknowledged = match gic.version {
        Version::Two { interface } => interface.read::<u32>(0xc),
        Version::Three { .. } => read_register!("icc_iar1_el1") as u32,
    };
    execute!("dsb sy");
    // A GICv2 puts the sender of a kick above the number.
    let is_v2 = matches!(gic.version, Version::Two { .. });
    // Devices hold their lines up, so they are quietened or masked before the end of the interrupt.
    let source = match if is_v2 { acknowledged & 0x3ff } else { acknowledged } {
        FIRST_SPECIAL..FIRST_LPI => return,
        number @ FIRST_LPI.. => Interrupt::Device { source: Source(number as u16), masked: false },
        TIMER => {
            processor::stop_timer();
            Interrupt::Timer
        }
        number if number == gic.console => {
            pl011::ignore_input();
            Interrupt::Console
        }
        line @ FIRST_SHARED.. => {
            let (register, edge) = gic.trigger(line);
            let masked = register.read::<u32>(0) & edge == 0;
            if masked {
                set_bits(CLEAR_ENABLE, line, 1 << (line % 32));
            }
            Interrupt::Device { source: Source(line as u16), masked }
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
    if IS_SECURE || read_register!("isr_el1") & 1 << 7 != 0 {
        handle_pending();
    }
}

/// Sleeps until an interrupt is pending, and handles it.
pub fn wait_for_interrupt() {
    if IS_SECURE {
        processor::relax()
    } else {
        execute!("dsb sy", "wfi")
    }
    handle_pending();
}
