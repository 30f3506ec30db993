//! One function's configuration space (PCI Local Bus Specification 3.0, chapter 6).

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Region;
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::native::devices::Registers;

use super::Window;

const COMMAND: u32 = 0x04;
const CLASS: u32 = 0x08;
const HEADER: u32 = 0x0c;
const BARS: u32 = 0x10;
const CAPABILITIES: u32 = 0x34;
const INTERRUPT: u32 = 0x3c;
// A bridge's.
const BUSES: u32 = 0x18;
const MEMORY_WINDOW: u32 = 0x20;
const PREFETCH_WINDOW: u32 = 0x24;

// In the command register.
const DECODE_PORTS: u32 = 1;
const DECODE_MEMORY: u32 = 2;
const MASTER: u32 = 4;
const NO_LINE: u32 = 1 << 10;

const MSIX: u32 = 0x11;
const MSIX_ENABLE: u32 = 1 << 31;
const MSIX_MASK: u32 = 1 << 30;
const MSIX_ENTRY: u64 = 16;

/// The configuration space of a bus.
pub trait Config: Sync {
    fn read(&self, offset: u64) -> u32;
    fn write(&self, offset: u64, value: u32);
}

impl Config for Registers {
    fn read(&self, offset: u64) -> u32 {
        Self::read(*self, offset)
    }

    fn write(&self, offset: u64, value: u32) {
        Self::write(*self, offset, value);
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

    fn read(&self, register: u32) -> u32 {
        self.bus.read(self.offset(register))
    }

    fn write(&self, register: u32, value: u32) {
        self.bus.write(self.offset(register), value);
    }

    pub fn read_checked(&self, register: u32) -> Result<u32> {
        let fits = register < PAGE_SIZE as u32 && register.is_multiple_of(4);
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

    pub fn set_master(&self, on: bool) {
        self.command(if on { MASTER } else { 0 }, MASTER);
    }

    pub fn enable_line(&self) {
        self.command(0, NO_LINE);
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
    /// left with those on, and with ports, DMA and its line off.
    pub fn place_registers(&self, mut window: Option<&mut Window>) -> Option<[Region; 6]> {
        const PORTS: u64 = 1;
        const WIDE: u64 = 4;
        self.command(NO_LINE, DECODE_PORTS | DECODE_MEMORY | MASTER);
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

    fn capability(&self, id: u32) -> Option<u32> {
        const LISTED: u32 = 1 << 20;
        /// As many as fit, so that a list that loops ends too.
        const MOST: usize = 48;
        let first = (self.read(COMMAND) & LISTED != 0).then(|| self.read(CAPABILITIES) & 0xfc);
        core::iter::successors(first, |&at| Some(self.read(at) >> 8 & 0xfc))
            .take(MOST)
            .take_while(|&at| at != 0)
            .find(|&at| self.read(at) & 0xff == id)
    }

    /// The physical addresses of its MSI-X table, if that lies within its `regions`.
    pub fn message_table(&self, regions: &[Region; 6]) -> Option<Range<u64>> {
        let at = self.capability(MSIX)?;
        let (entries, place) = (u64::from(self.read(at) >> 16 & 0x7ff) + 1, self.read(at + 4));
        let (region, start) = (regions.get(place as usize & 7)?, u64::from(place & !7));
        let end = start + entries * MSIX_ENTRY;
        (end <= region.len).then(|| region.physical + start..region.physical + end)
    }

    /// Turns MSI-X on with at most `most` vectors, and returns how many. `bind` is told that, and
    /// gives the first one's address and data.
    pub fn enable_messages(
        &self,
        table: &Range<u64>,
        most: u32,
        bind: impl FnOnce(u32) -> Result<(u64, u32)>,
    ) -> Result<u32> {
        let (at, entries) = (self.capability(MSIX).ok_or(Errno::ENXIO)?, Registers::map(table)?);
        let count = most.min(((table.end - table.start) / MSIX_ENTRY) as u32);
        let (address, data) = bind(count)?;
        // Some functions let the table be written only while MSI-X is on.
        self.write(at, self.read(at) | MSIX_ENABLE | MSIX_MASK);
        for vector in 0..count {
            let words = [address as u32, (address >> 32) as u32, data + vector, 0];
            for (offset, word) in (u64::from(vector) * MSIX_ENTRY..).step_by(4).zip(words) {
                entries.write(offset, word);
            }
        }
        self.write(at, self.read(at) & !MSIX_MASK);
        Ok(count)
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
