//! Page tables that take each address to itself. Arm's and VT-d's have the same shape: pages of 512
//! entries, which differ only in their flags.

use core::ops::Range;

use tessera_interfaces::Result;
use tessera_interfaces::iommu::Target;
use tessera_runtime::Errno;

use crate::memory::Memory;

const ADDRESS: u64 = 0xffff_ffff_f000;
/// The flags of an entry that leads to a table, in both formats. No block's are the same.
const TABLE: u64 = 3;

#[derive(Clone, Copy)]
pub struct Format {
    pub levels: u32,
    /// The width of the addresses that the hardware takes.
    pub bits: u32,
    /// Whether an entry of the last level but one can map 2 MiB.
    pub has_blocks: bool,
    /// The flags of such a block, or else of a page. `None` for what needs no entry.
    pub flags: fn(Target, block: bool) -> Option<u64>,
}

/// The bytes that an entry covers. The last level is 0.
const fn span(level: u32) -> u64 {
    1 << (12 + 9 * level)
}

/// An entry that leads to no table.
struct Leaf {
    place: u64,
    level: u32,
    is_empty: bool,
    covers: Range<u64>,
}

#[derive(Clone, Copy)]
pub struct Pages {
    pub root: u64,
    format: Format,
}

impl Pages {
    pub fn new(format: Format, memory: &mut Memory) -> Result<Self> {
        Ok(Self { root: memory.take_page()?, format })
    }

    fn find(&self, memory: &Memory, address: u64) -> Leaf {
        let (mut table, mut level) = (self.root, self.format.levels - 1);
        loop {
            let place = table + address / span(level) % 512 * 8;
            let entry = memory.get(place);
            if level == 0 || entry & !ADDRESS != TABLE {
                let start = address - address % span(level);
                let covers = start..start + span(level);
                return Leaf { place, level, is_empty: entry == 0, covers };
            }
            (table, level) = (entry & ADDRESS, level - 1);
        }
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        let fits = !range.is_empty() && range.end <= 1 << self.format.bits;
        (fits && (range.start | range.end).is_multiple_of(span(0)))
            .then_some(())
            .ok_or(Errno::EINVAL)
    }

    /// What is mapped already stays as it is, so no entry is ever replaced under a device.
    pub fn map(&self, memory: &mut Memory, range: Range<u64>, target: Target) -> Result<()> {
        self.check(&range)?;
        let mut at = range.start;
        while at < range.end {
            let Leaf { place, level, is_empty, covers } = self.find(memory, at);
            if is_empty {
                let Some(flags) = (self.format.flags)(target, level != 0) else { break };
                let is_whole = covers.start == at && covers.end <= range.end;
                if level > self.format.has_blocks.into() || !is_whole {
                    memory.table_below(place, TABLE)?;
                    continue;
                }
                memory.set(place, &[at | flags]);
            }
            at = covers.end;
        }
        Ok(())
    }

    pub fn unmap(&self, memory: &Memory, range: Range<u64>) -> Result<()> {
        self.check(&range)?;
        let sticks_out = |Leaf { is_empty, covers, .. }| {
            !is_empty && (covers.start < range.start || covers.end > range.end)
        };
        if [range.start, range.end - 1].into_iter().any(|at| sticks_out(self.find(memory, at))) {
            return Err(Errno::EINVAL);
        }
        let mut at = range.start;
        while at < range.end {
            let leaf = self.find(memory, at);
            memory.set(leaf.place, &[0]);
            at = leaf.covers.end;
        }
        Ok(())
    }
}
