//! Interrupts: their vectors, and taking them in the core.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use super::{apic, io_apic, mmu, tlb, uart};
use crate::cpu::CPUS;
use crate::device::Source;
use crate::kernel::tessera_interrupt;
use crate::{Cpu, Interrupt, cpu_count};

/// Lower vectors are exceptions. Among interrupts, the highest comes first.
pub const FIRST: u8 = 32;
const KICK: u8 = FIRST + 1;
pub const TIMER: u8 = FIRST + 2;
pub const FLUSH: u8 = FIRST + 3;
/// Older APICs fix its low four bits at ones.
pub const SPURIOUS: u8 = FIRST + 15;
pub const FIRST_LINE: u8 = SPURIOUS + 1;
const CONSOLE: u8 = FIRST_LINE + uart::IRQ;
/// The rest are for PCI functions.
pub const FIRST_MESSAGE: u8 = FIRST_LINE + io_apic::LINES as u8;
pub const VECTORS: usize = 128;

pub fn send(cpu: &Cpu, vector: u8) {
    apic::send(cpu.arch.apic_id.load(Relaxed), vector.into());
}

/// Sends [`Interrupt::Kick`] to a core that has started. It sees every earlier store.
pub fn kick(cpu: usize) {
    // One that has not looks for work as soon as it does.
    if cpu < super::secondary::started() {
        send(&CPUS[cpu], KICK);
    }
}

/// Handles an interrupt that this core has taken.
#[inline(never)]
pub fn handle(vector: u8) {
    let source = match vector {
        TIMER => Some(Interrupt::Timer),
        KICK => Some(Interrupt::Kick),
        CONSOLE => {
            uart::ignore_input();
            Some(Interrupt::Console)
        }
        FLUSH => {
            tlb::serve_requests();
            None
        }
        FIRST_MESSAGE.. => Some(Interrupt::Device { source: Source(vector.into()), masked: false }),
        FIRST_LINE.. => {
            let irq = vector - FIRST_LINE;
            let masked = io_apic::line(irq).is_some_and(|line| line.level_triggered)
                && io_apic::route(irq, true).is_some();
            Some(Interrupt::Device { source: Source(vector.into()), masked })
        }
        _ => return,
    };
    apic::END_OF_INTERRUPT.write(0);
    if let Some(source) = source {
        tessera_interrupt(source);
    }
}

/// Unmasks interrupts for one instruction. `trap.S` answers one that arrives in the core by masking
/// them again and returning with its vector in `esi`.
macro_rules! take_during {
    ($instruction:literal) => {{
        let vector: u32;
        // SAFETY: the interrupt uses another stack, and changes only `esi`.
        unsafe { asm!("sti", $instruction, "cli", inout("esi") 0 => vector, options(nostack)) };
        if vector != 0 {
            handle(vector as u8);
        }
    }};
}

/// Handles an interrupt if one is pending.
#[inline]
pub fn allow_interrupts() {
    take_during!("nop");
}

/// Sleeps until an interrupt is pending, and handles it.
pub fn wait_for_interrupt() {
    // Otherwise each change to the last space that ran here would have to wake this core.
    if cpu_count() > 1 {
        Cpu::current().load_root(mmu::empty_root());
    }
    take_during!("hlt");
}
