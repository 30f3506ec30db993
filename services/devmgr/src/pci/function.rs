//! One function's configuration space (PCI Local Bus Specification 3.0, chapter 6).

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Region;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::native::devices::Registers;

use super::Window;

pub(super) const CONFIG_SIZE: u32 = 4096;

pub(super) const COMMAND: u32 = 0x04;
const CLASS: u32 = 0x08;
pub(super) const HEADER: u32 = 0x0c;
pub(super) const BARS: u32 = 0x10;
pub(super) const ROM: u32 = 0x30;
const INTERRUPT: u32 = 0x3c;
// A bridge's.
const BUSES: u32 = 0x18;
const MEMORY_WINDOW: u32 = 0x20;
const PREFETCH_WINDOW: u32 = 0x24;

// In the command register.
const DECODE_PORTS: u32 = 1;
pub(super) const DECODE_MEMORY: u32 = 2;
pub(super) const MASTER: u32 = 4;
pub(super) const NO_LINE: u32 = 1 << 10;

/// The configuration space of a bus, or an MSI-X table.
pub trait Config: Sync {
    fn read(&self, offset: u64) -> u32;
    /// One access of 1, 2 or 4 bytes.
    fn write_sized(&self, offset: u64, size: u32, value: u32);

    fn write(&self, offset: u64, value: u32) {
        self.write_sized(offset, 4, value);
    }
}

impl Config for Registers {
    fn read(&self, offset: u64) -> u32 {
        Self::read(*self, offset)
    }

    fn write_sized(&self, offset: u64, size: u32, value: u32) {
        Self::write_sized(*self, offset, size, value);
    }
}

#[derive(Clone, Copy)]
pub struct Function {
    bus: &'static dyn Config,
    /// As [`Claim::location`](tessera_interfaces::hardware::Claim::location).
    pub location: u32,
}

impl Function {
    /// `None` if nothing answers there.
    pub fn new(bus: &'static dyn Config, location: u32) -> Option<Self> {
        Some(Self { bus, location }).filter(|it| !matches!(it.id() as u16, 0 | u16::MAX))
    }

    fn offset(&self, register: u32) -> u64 {
        u64::from((self.location & 0xff) << 12 | register)
    }

    pub(super) fn read(&self, register: u32) -> u32 {
        self.bus.read(self.offset(register))
    }

    pub(super) fn write(&self, register: u32, value: u32) {
        self.bus.write(self.offset(register), value);
    }

    pub(super) fn write_sized(&self, register: u32, size: u32, value: u32) {
        self.bus.write_sized(self.offset(register), size, value);
    }

    pub fn read_checked(&self, register: u32) -> Result<u32> {
        let fits = register < CONFIG_SIZE && register.is_multiple_of(4);
        fits.then(|| self.read(register)).ok_or(Errno::EINVAL)
    }

    pub fn id(&self) -> u32 {
        self.read(0)
    }

    pub fn class(&self) -> u32 {
        self.read(CLASS) >> 8
    }

    pub fn has_siblings(&self) -> bool {
        self.read(HEADER) & 1 << 23 != 0
    }

    pub fn is_bridge(&self) -> bool {
        self.read(HEADER) >> 16 & 0x7f == 1
    }

    /// From 1 for INTA; 0 if it has none.
    pub fn pin(&self) -> u32 {
        self.read(INTERRUPT) >> 8 & 7
    }

    /// The ISA interrupt that a PC's firmware has steered its pin to.
    pub fn firmware_line(&self) -> u32 {
        self.read(INTERRUPT) & 0xff
    }

    /// The status shares the word, and zeros leave it alone.
    fn command(&self, set: u32, clear: u32) {
        self.write(COMMAND, self.read(COMMAND) & 0xffff & !clear | set);
    }

    /// The address that a BAR holds, and the bits of it that can be changed.
    fn probe(&self, register: u32) -> (u64, u64) {
        let held = self.read(register);
        self.write(register, u32::MAX);
        let mask = self.read(register);
        self.write(register, held);
        (held.into(), mask.into())
    }

    /// Finds its memory BARs, first placing them in `window` if there is one, on pages of their own. It is
    /// left with those on, and with ports, its ROM, DMA and its line off.
    pub fn place_registers(&self, mut window: Option<&mut Window>) -> Option<[Region; 6]> {
        const PORTS: u64 = 1;
        const WIDE: u64 = 4;
        self.command(NO_LINE, DECODE_PORTS | DECODE_MEMORY | MASTER);
        self.write(ROM, 0);
        let (mut regions, mut indexes) = ([Region::default(); 6], 0..6);
        while let Some(index) = indexes.next() {
            let register = BARS + 4 * index;
            let (low, low_mask) = self.probe(register);
            let wide = low & (PORTS | WIDE) == WIDE && indexes.next().is_some();
            let (high, high_mask) = if wide { self.probe(register + 4) } else { (0, 0) };
            let mask = high_mask << 32 | low_mask & !0xf;
            if low & PORTS != 0 || mask == 0 {
                continue;
            }
            let (mut physical, len) = (high << 32 | low & !0xf, 1u64 << mask.trailing_zeros());
            if let Some(window) = &mut window {
                let on_bus = window.take(len.max(PAGE_SIZE as u64))?;
                self.write(register, on_bus as u32);
                if wide {
                    self.write(register + 4, 0);
                }
                physical = on_bus.wrapping_add(window.offset);
            }
            physical.checked_add(len).filter(|_| physical != 0)?;
            regions[index as usize] = Region { address: 0, physical, len };
        }
        self.command(DECODE_MEMORY, 0);
        Some(regions)
    }

    pub fn bus_below(&self) -> u32 {
        self.read(BUSES) >> 8 & 0xff
    }

    pub fn set_buses(&self, below: u32, last: u32) {
        self.write(BUSES, last << 16 | below << 8 | self.location >> 8);
    }

    /// A window whose base is past its limit is closed, as an empty range gives.
    pub fn set_window(&self, range: Range<u32>) {
        self.write(MEMORY_WINDOW, range.end.wrapping_sub(1) & 0xfff0_0000 | range.start >> 16);
        self.write(PREFETCH_WINDOW, 0xfff0);
    }

    /// Lets a bridge pass accesses both ways.
    pub fn forward(&self) {
        self.command(DECODE_MEMORY | MASTER, 0);
    }
}
