//! Turning on one of a function's three kinds of interrupt (PCI Local Bus Specification 3.0, section 6.8).

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Region;
use tessera_runtime::Errno;

use super::capabilities::{MSI, MSIX};
use super::control::Control;
use super::function::{Config, DECODE_MEMORY, Function, NO_LINE};

// In the first word of each capability.
const MSI_ENABLE: u32 = 1 << 16;
const MSI_VECTORS: u32 = 7 << 20;
const MSI_WIDE: u32 = 1 << 23;
const MSI_MASKS: u32 = 1 << 24;
const MSI_WIDE_DATA: u32 = 1 << 26;
const MSIX_MASK: u32 = 1 << 30;
const MSIX_ENABLE: u32 = 1 << 31;

pub const MSIX_ENTRY: u64 = 16;

/// What a function writes, and where, to raise its first vector. Each further one adds 1 to the data.
#[derive(Clone, Copy)]
pub struct Message {
    pub address: u64,
    pub data: u32,
}

/// The table of the MSI-X capability at `at`, if that lies within `regions`.
pub(super) fn table(function: Function, at: u32, regions: &[Region; 6]) -> Option<Range<u64>> {
    let (entries, place) = (u64::from(function.read(at) >> 16 & 0x7ff) + 1, function.read(at + 4));
    let (region, start) = (regions.get(place as usize & 7)?, u64::from(place & !7));
    let end = start + entries * MSIX_ENTRY;
    (end <= region.len).then(|| region.physical + start..region.physical + end)
}

/// The offset of the data in an MSI capability with this first word.
fn plain_data(header: u32) -> u32 {
    if header & MSI_WIDE != 0 { 12 } else { 8 }
}

pub(super) fn plain_len(header: u32) -> u32 {
    plain_data(header) + if header & MSI_MASKS != 0 { 12 } else { 4 }
}

impl Control {
    pub fn has_plain_message(&self) -> bool {
        self.capabilities.find(MSI).is_some()
    }

    fn change(&self, capability: u32, set: u32, clear: u32) {
        if let Some(at) = self.capabilities.find(capability) {
            self.function.write(at, self.function.read(at) & !clear | set);
        }
    }

    /// Turns all three kinds off.
    pub fn silence(&mut self) {
        self.line_is_on = false;
        self.adjust(NO_LINE, 0);
        self.change(MSI, 0, MSI_ENABLE);
        self.change(MSIX, 0, MSIX_ENABLE | MSIX_MASK);
    }

    pub fn use_line(&mut self) {
        self.silence();
        self.line_is_on = true;
        self.adjust(0, NO_LINE);
    }

    /// One vector of MSI. `ENXIO` if the function cannot send that message.
    pub fn use_plain_message(&mut self, Message { address, data }: Message) -> Result<()> {
        let (function, at) = (self.function, self.capabilities.find(MSI).ok_or(Errno::ENXIO)?);
        let header = function.read(at);
        if header & MSI_WIDE == 0 && address >> 32 != 0 {
            return Err(Errno::ENXIO);
        }
        self.silence();
        function.write(at + 4, address as u32);
        if header & MSI_WIDE != 0 {
            function.write(at + 8, (address >> 32) as u32);
        }
        function.write_sized(at + plain_data(header), 2, data);
        if header & MSI_MASKS != 0 {
            function.write(at + plain_data(header) + 4, 0);
        }
        self.change(MSI, MSI_ENABLE, MSI_VECTORS | MSI_WIDE_DATA);
        Ok(())
    }

    /// Fills and unmasks one more entry of the MSI-X table. `ENXIO` unless that is in use.
    pub fn use_entry(&self, entry: &dyn Config, Message { address, data }: Message) -> Result<()> {
        let is_on = |at| self.function.read(at) & MSIX_ENABLE != 0;
        let answers = !self.is_asleep() && self.commands() & DECODE_MEMORY != 0;
        if !answers || !self.capabilities.find(MSIX).is_some_and(is_on) {
            return Err(Errno::ENXIO);
        }
        // An entry may be changed only while it is masked.
        let words = [(12, 1), (0, address as u32), (4, (address >> 32) as u32), (8, data), (12, 0)];
        words.into_iter().for_each(|(offset, word)| entry.write(offset, word));
        Ok(())
    }

    /// MSI-X, with the first `count` of the `bound` entries that `table` has messages for. `EIO` if the
    /// function's registers do not answer.
    pub fn use_table(
        &mut self,
        table: &dyn Config,
        first: Message,
        count: u32,
        bound: u32,
    ) -> Result<()> {
        if self.is_asleep() {
            return Err(Errno::EIO);
        }
        let was_off = !self.commands() & DECODE_MEMORY;
        self.command(DECODE_MEMORY, 0)?;
        self.silence();
        // Some functions let the table be written only while MSI-X is on.
        self.change(MSIX, MSIX_ENABLE | MSIX_MASK, 0);
        let Message { address, data } = first;
        for vector in 0..bound {
            let words =
                [address as u32, (address >> 32) as u32, data + vector, (vector >= count).into()];
            for (offset, word) in (u64::from(vector) * MSIX_ENTRY..).step_by(4).zip(words) {
                table.write(offset, word);
            }
        }
        self.change(MSIX, 0, MSIX_MASK);
        self.command(0, was_off)
    }
}
