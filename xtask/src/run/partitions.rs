//! Just enough of MBR and GPT to put a root and a user's disk on one SD card.

use std::fs::File;
use std::os::unix::fs::FileExt;

pub const SECTOR: u64 = 512;
const TABLE: usize = 446;
const SIGNATURE: [u8; 2] = [0x55, 0xaa];
const LINUX: u8 = 0x83;
const PROTECTIVE: u8 = 0xee;
const EXTENDED: [u8; 3] = [0x05, 0x0f, 0x85];
/// As many as the launcher looks at.
const MOST: usize = 128;

/// An MBR whose partitions have these first sectors and lengths.
pub fn table(partitions: &[(u32, u32)]) -> [u8; SECTOR as usize] {
    let mut sector = [0; SECTOR as usize];
    for (entry, (start, len)) in sector[TABLE..].chunks_exact_mut(16).zip(partitions) {
        entry[4] = LINUX;
        entry[8..12].copy_from_slice(&start.to_le_bytes());
        entry[12..].copy_from_slice(&len.to_le_bytes());
    }
    sector[510..].copy_from_slice(&SIGNATURE);
    sector
}

/// Says that the first partition of such a table holds FAT32, and is to be booted.
pub fn mark_fat(table: &mut [u8; SECTOR as usize]) {
    (table[TABLE], table[TABLE + 4]) = (0x80, 0x0c);
}

/// The sector at which the first ext partition of `disk` starts, if it has one.
pub fn first_ext(disk: &File) -> Option<u64> {
    let is_ext =
        |&start: &u64| start > 0 && read(disk, start.saturating_add(2), 0x38) == Some([0x53, 0xef]);
    let primary = entries(disk, 0)?;
    if primary.iter().any(|&(kind, _)| kind == PROTECTIVE) {
        let table = u64::from_le_bytes(read(disk, 1, 72)?);
        let [count, size] = [80, 84].map(|at| read(disk, 1, at).map(u32::from_le_bytes));
        let (count, size) = (u64::from(count?), u64::from(size?));
        let start = |index| read(disk, table, index * size + 32).map(u64::from_le_bytes);
        return (0..count).take(MOST).filter_map(start).find(is_ext);
    }
    let (mut starts, mut logical) = (Vec::new(), Vec::new());
    for (kind, start) in primary {
        if !EXTENDED.contains(&kind) {
            starts.extend((kind != 0).then_some(start));
            continue;
        }
        let mut link = Some(start);
        while let Some(at) = link.filter(|_| logical.len() < MOST)
            && let Some([own, next, ..]) = entries(disk, at)
        {
            logical.push(at + own.1);
            link = EXTENDED.contains(&next.0).then_some(start + next.1);
        }
    }
    starts.into_iter().chain(logical).find(is_ext)
}

/// The kinds and the starts in the MBR-style table of `sector`.
fn entries(disk: &File, sector: u64) -> Option<[(u8, u64); 4]> {
    let bytes: [u8; 66] = read(disk, sector, TABLE as u64)?;
    let entry = |index: usize| {
        let word = std::array::from_fn(|byte| bytes[index * 16 + 8 + byte]);
        (bytes[index * 16 + 4], u32::from_le_bytes(word).into())
    };
    bytes.ends_with(&SIGNATURE).then(|| std::array::from_fn(entry))
}

fn read<const N: usize>(disk: &File, sector: u64, at: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    disk.read_exact_at(&mut bytes, sector.checked_mul(SECTOR)?.checked_add(at)?).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Finds the partition in a disk with an ext file system at sector 50, and these bytes.
    fn found(parts: &[(u64, &[u8])]) -> Option<u64> {
        let disk = tempfile::tempfile().unwrap();
        for (at, bytes) in parts.iter().chain([&(50 * SECTOR + 0x438, &[0x53, 0xef][..])]) {
            disk.write_all_at(bytes, *at).unwrap();
        }
        first_ext(&disk)
    }

    #[test]
    fn the_first_ext_partition_may_be_primary_logical_or_in_a_gpt() {
        let kind = |sector: u64, index: u64| sector * SECTOR + TABLE as u64 + index * 16 + 4;
        assert_eq!(found(&[]), None);
        assert_eq!(found(&[(0, &table(&[(8, 8), (50, 8)]))]), Some(50));

        let tables = [table(&[(10, 90)]), table(&[(1, 8), (20, 30)]), table(&[(20, 8)])];
        let chain = [(0, &tables[0][..]), (10 * SECTOR, &tables[1]), (30 * SECTOR, &tables[2])];
        let links = [(kind(0, 0), &[0x05][..]), (kind(10, 1), &[0x05])];
        assert_eq!(found(&[&chain[..], &links].concat()), Some(50));

        let header = [(SECTOR + 72, &[2][..]), (SECTOR + 80, &[4]), (SECTOR + 84, &[128])];
        let rest = [(0, &tables[0][..]), (kind(0, 0), &[PROTECTIVE]), (2 * SECTOR + 160, &[50])];
        assert_eq!(found(&[header, rest].concat()), Some(50));
    }
}
