//! The I/O APIC (82093AA), for the sixteen ISA interrupts. Firmware also steers PCI's wired lines to those.

use core::sync::atomic::Ordering::Relaxed;

use super::apic::MASKED;
use super::board::firmware;
use super::firmware::Line;
use super::interrupt::FIRST_LINE;
use super::port::Port;
use crate::SpinLock;
use crate::cpu::CPUS;
use crate::physical::Registers;

pub const LINES: usize = 16;

/// The controller of each line that is in use. The lock also keeps a selection with its access.
static CONTROLLERS: SpinLock<[Option<Registers>; LINES]> = SpinLock::new([None; _]);

/// The 8259s have the same inputs.
pub fn silence_8259s() {
    for mask in [0x21, 0xa1] {
        // SAFETY: a PC has an 8259 there, or nothing.
        unsafe { Port::new(mask) }.write(0xffu8);
    }
}

/// Sends an interrupt to the first core as the vector `FIRST_LINE + irq`, or masks it.
pub fn route(irq: u8, masked: bool) -> Option<()> {
    let line = self::line(irq)?;
    let mut controllers = CONTROLLERS.lock();
    // SAFETY: firmware says that the controller is there.
    let map = || unsafe { Registers::map(line.controller, 0x20) };
    let select = *controllers[usize::from(irq)].get_or_insert_with(map);
    let window = select.at(0x10);
    let mode = u32::from(line.active_low) << 13 | u32::from(line.level_triggered) << 15;
    let low = mode | u32::from(FIRST_LINE + irq) | if masked { MASKED } else { 0 };
    for (half, value) in [(1, CPUS[0].arch.apic_id.load(Relaxed) << 24), (0, low)] {
        select.write(0, 0x10 + 2 * line.pin + half);
        window.write(0, value);
    }
    Some(())
}

pub fn line(irq: u8) -> Option<Line> {
    *firmware().lines.get(usize::from(irq))?
}
