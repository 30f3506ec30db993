//! The local APIC (SDM chapter 12), by MSRs where it can be an x2APIC.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spin::Once;

use super::port::Msr;
use super::processor::{self, Feature};
use crate::physical::Registers;

/// A register of the local APIC, by its offset in sixteens.
#[derive(Clone, Copy)]
pub struct Register(u32);

const TASK_PRIORITY: Register = Register(0x08);
pub const END_OF_INTERRUPT: Register = Register(0x0b);
const SPURIOUS: Register = Register(0x0f);
const COMMAND: Register = Register(0x30);
const DESTINATION: Register = Register(0x31);
pub const TIMER: Register = Register(0x32);
const LOCAL_PINS: [Register; 2] = [Register(0x35), Register(0x36)];
pub const TIMER_START: Register = Register(0x38);
pub const TIMER_COUNT: Register = Register(0x39);
const TIMER_DIVIDER: Register = Register(0x3e);

pub const MASKED: u32 = 1 << 16;
/// Commands other than a vector. The second takes the number of the page to start at.
pub const INIT: u32 = 0x4500;
pub const START_UP: u32 = 0x4600;

// SAFETY: every x86_64 has it, and only the mode is changed.
const BASE: Msr = unsafe { Msr::new(0x1b) };

static EXTENDED: AtomicBool = AtomicBool::new(false);
static MAPPED: Once<Registers> = Once::new();

/// `None` for an x2APIC.
#[inline]
fn mapped() -> Option<&'static Registers> {
    if EXTENDED.load(Relaxed) { None } else { MAPPED.get() }
}

impl Register {
    fn msr(self) -> Msr {
        // SAFETY: this is used only in x2APIC mode.
        unsafe { Msr::new(0x800 + self.0) }
    }

    #[inline]
    pub fn read(self) -> u32 {
        match mapped() {
            Some(registers) => registers.read(u64::from(self.0) * 16),
            None => self.msr().read() as u32,
        }
    }

    #[inline]
    pub fn write(self, value: u32) {
        match mapped() {
            Some(registers) => registers.write(u64::from(self.0) * 16, value),
            None => self.msr().write(value.into()),
        }
    }
}

/// Turns on this core's local APIC, with `spurious` as the vector that needs no answer. It becomes
/// an x2APIC if `extend` says so, and cannot then go back.
pub fn set_up_core(spurious: u8, extend: bool) {
    const ENABLED: u64 = 1 << 11;
    const X2APIC: u64 = 1 << 10;
    const RUNNING: u32 = 1 << 8;
    const UNDIVIDED: u32 = 0xb;
    // The way to x2APIC mode leads through the older one.
    BASE.write(BASE.read() | ENABLED);
    if extend && Feature::X2APIC.is_present() {
        BASE.write(BASE.read() | X2APIC);
    }
    let extended = BASE.read() & X2APIC != 0;
    EXTENDED.store(extended, Relaxed);
    if !extended {
        // SAFETY: the CPU says that its APIC is there.
        MAPPED.call_once(|| unsafe { Registers::map(BASE.read() & !0xfff, 0x400) });
    }
    SPURIOUS.write(RUNNING | u32::from(spurious));
    LOCAL_PINS.into_iter().for_each(|pin| pin.write(MASKED));
    TASK_PRIORITY.write(0);
    TIMER_DIVIDER.write(UNDIVIDED);
}

/// Sends a vector or another command to the core with this APIC id. It sees every earlier store.
pub fn send(id: u32, command: u32) {
    const SENDING: u32 = 1 << 12;
    // SAFETY: only fences, which an x2APIC's registers need (SDM 12.12.3).
    unsafe { asm!("mfence", "lfence", options(nostack, preserves_flags)) };
    if mapped().is_none() {
        return COMMAND.msr().write(u64::from(id) << 32 | u64::from(command));
    }
    while COMMAND.read() & SENDING != 0 {
        processor::relax();
    }
    DESTINATION.write(id << 24);
    COMMAND.write(command);
}
