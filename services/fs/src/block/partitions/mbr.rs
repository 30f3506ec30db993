//! The master boot record, and the chains of logical partitions in its extended ones.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

use super::{MAX_NUMBER, Medium, Partition};

const TABLE_OFFSET: usize = 446;
const FIRST_LOGICAL: u32 = 5;

#[repr(C)]
#[derive(FromBytes)]
pub struct Entry {
    status: u8,
    _first_head: [u8; 3],
    kind: u8,
    _last_head: [u8; 3],
    first: U32,
    count: U32,
}

type Table = [Entry; 4];

impl Entry {
    /// It stands for a GPT.
    pub fn is_protective(&self) -> bool {
        self.kind == 0xee
    }

    fn is_extended(&self) -> bool {
        matches!(self.kind, 0x05 | 0x0f | 0x85)
    }

    /// Its first sector, counted from `base`, and how many it has.
    fn sectors(&self, base: u64) -> (u64, u64) {
        (base + u64::from(self.first.get()), self.count.get().into())
    }
}

pub fn table(medium: &Medium<'_>, sector: u64) -> Result<Option<Table>> {
    let bytes = medium.fetch(sector, 512)?.filter(|bytes| bytes[510..512] == [0x55, 0xaa]);
    Ok(bytes.and_then(|bytes| Some(Table::read_from_prefix(&bytes[TABLE_OFFSET..]).ok()?.0)))
}

pub fn partitions(medium: &Medium<'_>, table: &Table) -> Result<Vec<Partition>> {
    let (mut found, mut next_logical) = (Vec::new(), FIRST_LOGICAL);
    // A FAT volume's first sector has the same signature, and code where the table would be.
    if table.iter().any(|entry| !matches!(entry.status, 0 | 0x80)) {
        return Ok(found);
    }
    for (entry, number) in table.iter().zip(1..) {
        let (first, mut count) = entry.sectors(0);
        if entry.is_extended() && count != 0 {
            follow(medium, first, &mut next_logical, &mut found)?;
            // Linux shows only its first KiB, so that nobody formats it by mistake.
            count = count.min(1024u64.div_ceil(medium.sector));
        }
        found.extend(medium.partition(number, first, count));
    }
    found.sort_unstable_by_key(|partition| partition.number);
    Ok(found)
}

/// Follows the chain of tables that begins at `start`. In each, a partition counts from that table,
/// and the link to the next from `start`.
fn follow(
    medium: &Medium<'_>,
    start: u64,
    number: &mut u32,
    found: &mut Vec<Partition>,
) -> Result<()> {
    let (mut seen, mut next) = (Vec::new(), Some(start));
    while let Some(at) = next.filter(|at| !seen.contains(at) && seen.len() < MAX_NUMBER as usize)
        && let Some(table) = table(medium, at)?
    {
        seen.push(at);
        let used = || table.iter().filter(|entry| entry.count != 0);
        // The last two entries often hold rubbish.
        for entry in table[..2].iter().filter(|entry| entry.count != 0 && !entry.is_extended()) {
            let (first, count) = entry.sectors(at);
            found.extend(medium.partition(*number, first, count).filter(|_| *number <= MAX_NUMBER));
            *number += 1;
        }
        next = used().find(|entry| entry.is_extended()).map(|link| link.sectors(start).0);
    }
    Ok(())
}
