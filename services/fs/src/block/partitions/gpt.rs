//! The GUID partition table (UEFI specification, section 5.3).

use alloc::vec::Vec;

use crc::{CRC_32_ISO_HDLC, Crc};
use tessera_interfaces::Result;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U32, U64};

use super::{MAX_NUMBER, Medium, Partition};

pub static CHECKSUM: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
/// The most bytes of entries. The usual 128 take 16 KiB.
const MAX_ARRAY: u64 = 1 << 20;

#[repr(C)]
#[derive(FromBytes)]
struct Header {
    signature: [u8; 8],
    _revision: U32,
    size: U32,
    checksum: U32,
    _reserved: U32,
    own_sector: U64,
    _other_sector: U64,
    first_usable: U64,
    last_usable: U64,
    _disk: [u8; 16],
    array_sector: U64,
    entries: U32,
    entry_size: U32,
    array_checksum: U32,
}

#[repr(C)]
#[derive(FromBytes)]
struct Entry {
    kind: [u8; 16],
    _id: [u8; 16],
    first: U64,
    last: U64,
}

/// From the first copy, or from the one in the last sector if the first is damaged or unreadable.
pub fn partitions(medium: &Medium<'_>) -> Result<Vec<Partition>> {
    match copy_at(medium, 1) {
        Ok(Some(found)) => Ok(found),
        first => Ok(copy_at(medium, medium.sectors - 1)?.or(first?).unwrap_or_default()),
    }
}

fn header(mut bytes: Vec<u8>, sector: u64) -> Option<Header> {
    let (header, _) = Header::read_from_prefix(&bytes).ok()?;
    bytes[core::mem::offset_of!(Header, checksum)..][..size_of::<u32>()].fill(0);
    let covered = bytes.get(..header.size.get() as usize)?;
    let is_valid = header.signature == *b"EFI PART"
        && covered.len() >= size_of::<Header>()
        && header.checksum == CHECKSUM.checksum(covered)
        && header.own_sector == sector
        && header.entry_size >= 128
        && header.entry_size.get().is_power_of_two();
    is_valid.then_some(header)
}

fn copy_at(medium: &Medium<'_>, sector: u64) -> Result<Option<Vec<Partition>>> {
    let Some(header) = medium.fetch(sector, 1)?.and_then(|bytes| header(bytes, sector)) else {
        return Ok(None);
    };
    let len = u64::from(header.entries.get()) * u64::from(header.entry_size.get());
    let (first_usable, last_usable) = (header.first_usable.get(), header.last_usable.get());
    if !(1..=MAX_ARRAY).contains(&len)
        || first_usable > last_usable
        || last_usable >= medium.sectors
    {
        return Ok(None);
    }
    let array = medium.fetch(header.array_sector.get(), len as usize)?;
    let array = array.as_ref().map(|array| &array[..len as usize]);
    let Some(array) = array.filter(|array| header.array_checksum == CHECKSUM.checksum(array))
    else {
        return Ok(None);
    };
    let entries = array.chunks(header.entry_size.get() as usize).zip(1..=MAX_NUMBER);
    let partition = |(bytes, number)| {
        let (Entry { kind, first, last, .. }, _) = Entry::read_from_prefix(bytes).ok()?;
        let is_used = kind != [0; 16] && first <= last && last < medium.sectors;
        is_used.then(|| medium.partition(number, first.get(), last.get() - first.get() + 1))?
    };
    Ok(Some(entries.filter_map(partition).collect()))
}
