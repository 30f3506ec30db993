//! Writing partition tables.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;

const SECTOR: u64 = 512;
const GPT_ENTRIES: u32 = 128;
const GPT_ENTRY_SIZE: u32 = 128;
/// 0FC63DAF-8483-4772-8E79-3D69D8477DE4, as it is stored.
const LINUX_DATA: [u8; 16] = *b"\xaf\x3d\xc6\x0f\x83\x84\x72\x47\x8e\x79\x3d\x69\xd8\x47\x7d\xe4";

#[derive(Clone, Copy)]
pub enum Table {
    /// With at most four partitions.
    Mbr,
    Gpt,
}

impl Table {
    /// For a disk of `total` bytes, with a partition of `size` at each of `starts`.
    pub fn write(self, disk: &File, total: u64, starts: &[u64], size: u64) -> Result<()> {
        let parts: Vec<_> = starts.iter().map(|start| (start / SECTOR, size / SECTOR)).collect();
        match self {
            Self::Mbr => write_mbr(disk, 0x83, &parts),
            Self::Gpt => write_gpt(disk, total / SECTOR - 1, &parts),
        }
    }
}

/// Each part is a first sector and a count.
fn write_mbr(disk: &File, kind: u8, parts: &[(u64, u64)]) -> Result<()> {
    for (&(first, count), at) in parts.iter().zip((446..510).step_by(16)) {
        let [first, count] = [first, count].map(|number| (number as u32).to_le_bytes());
        disk.write_all_at([[0; 4], [kind, 0, 0, 0], first, count].as_flattened(), at)?;
    }
    Ok(disk.write_all_at(&[0x55, 0xaa], 510)?)
}

fn crc(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// UEFI 2.10, section 5.3.
fn write_gpt(disk: &File, last: u64, parts: &[(u64, u64)]) -> Result<()> {
    let mut entries = vec![0; (GPT_ENTRIES * GPT_ENTRY_SIZE) as usize];
    for (entry, &(first, count)) in entries.chunks_mut(GPT_ENTRY_SIZE as usize).zip(parts) {
        let fields = [first, first, first, first + count - 1].map(u64::to_le_bytes);
        entry[..16].copy_from_slice(&LINUX_DATA);
        // The first two fields make the partition's own GUID.
        entry[16..48].copy_from_slice(fields.as_flattened());
    }
    let span = entries.len() as u64 / SECTOR;
    for (own, other, array) in [(1, last, 2), (last, 1, last - span)] {
        let mut header = b"EFI PART".to_vec();
        header.extend([0x1_0000u32, 92, 0, 0].map(u32::to_le_bytes).as_flattened());
        let places = [own, other, 2 + span, last - span - 1, 1, 1, array];
        header.extend(places.map(u64::to_le_bytes).as_flattened());
        header.extend([GPT_ENTRIES, GPT_ENTRY_SIZE, crc(&entries)].map(u32::to_le_bytes).concat());
        let sum = crc(&header);
        header[16..20].copy_from_slice(&sum.to_le_bytes());
        disk.write_all_at(&header, own * SECTOR)?;
        disk.write_all_at(&entries, array * SECTOR)?;
    }
    write_mbr(disk, 0xee, &[(1, last)])
}
