extern crate std;

use core::cell::Cell;
use std::prelude::rust_2024::*;
use std::vec;

use super::gpt::CHECKSUM;
use super::*;

const SECTORS: u64 = 200;

/// Each partition's number and sectors.
fn parse(disk: &[u8], sector: u64) -> Vec<(u32, Range<u64>)> {
    let reads = Cell::new(0);
    let read = |offset: u64, into: &mut [u8]| {
        assert!(reads.replace(reads.get() + 1) < 1100);
        into.copy_from_slice(&disk[offset as usize..][..into.len()]);
        Ok(())
    };
    let found = Medium { sector, sectors: disk.len() as u64 / sector, read: &read }.partitions();
    let sectors = |it: Partition| (it.number, it.bytes.start / sector..it.bytes.end / sector);
    found.unwrap().into_iter().map(sectors).collect()
}

fn put(disk: &mut [u8], at: usize, bytes: &[u8]) {
    disk[at..][..bytes.len()].copy_from_slice(bytes);
}

/// Each entry is a type, a first sector and a count.
fn put_table(disk: &mut [u8], sector: usize, entries: &[(u8, u32, u32)]) {
    for (&(kind, first, count), at) in entries.iter().zip((sector * 512 + 446..).step_by(16)) {
        disk[at + 4] = kind;
        put(disk, at + 8, [first.to_le_bytes(), count.to_le_bytes()].as_flattened());
    }
    put(disk, sector * 512 + 510, &[0x55, 0xaa]);
}

fn with_logical_partitions() -> Vec<u8> {
    let mut disk = vec![0; SECTORS as usize * 512];
    put_table(&mut disk, 0, &[(0x83, 1, 9), (5, 10, 90), (0, 0, 0), (0x83, 150, 900)]);
    put_table(&mut disk, 10, &[(0x83, 2, 8), (5, 20, 30)]);
    put_table(&mut disk, 30, &[(0x83, 1, 19)]);
    disk
}

/// Sets the checksums of the header at `at`, whose entries are in the next or the previous sector.
fn seal(disk: &mut [u8], at: usize, array: usize) {
    let sum = CHECKSUM.checksum(&disk[array..][..512]);
    put(disk, at + 88, &sum.to_le_bytes());
    put(disk, at + 16, &[0; 4]);
    let sum = CHECKSUM.checksum(&disk[at..][..92]);
    put(disk, at + 16, &sum.to_le_bytes());
}

fn with_gpt(sector: u64) -> Vec<u8> {
    let mut disk = vec![0; (SECTORS * sector) as usize];
    put_table(&mut disk, 0, &[(0xee, 1, u32::MAX)]);
    for (own, array) in [(1, 2), (SECTORS - 1, SECTORS - 2)] {
        let (at, entries) = ((own * sector) as usize, (array * sector) as usize);
        put(&mut disk, at, b"EFI PART\0\0\x01\0\x5c");
        put(
            &mut disk,
            at + 24,
            [own, SECTORS - own, 3, SECTORS - 3].map(u64::to_le_bytes).as_flattened(),
        );
        put(&mut disk, at + 72, [array, 128 << 32 | 4].map(u64::to_le_bytes).as_flattened());
        for (index, first, last) in [(0, 10, 19), (2, 20, 99)] {
            put(
                &mut disk,
                entries + index * 128,
                [1, 0, 0, 0, first, last].map(u64::to_le_bytes).as_flattened(),
            );
        }
        seal(&mut disk, at, entries);
    }
    disk
}

#[test]
fn logical_partitions_are_numbered_from_five_and_a_loop_of_them_ends() {
    let (mut disk, expected) = (
        with_logical_partitions(),
        [(1, 1..10), (2, 10..12), (4, 150..200), (5, 12..20), (6, 31..50)],
    );
    assert_eq!(parse(&disk, 512), expected);
    put_table(&mut disk, 30, &[(0x83, 1, 19), (5, 0, 10)]);
    assert_eq!(parse(&disk, 512), expected);
}

#[test]
fn a_boot_sector_with_code_in_place_of_a_table_has_no_partitions() {
    let mut disk = with_logical_partitions();
    disk[446] = 0x31;
    assert_eq!(parse(&disk, 512), []);
}

#[test]
fn the_backup_of_a_gpt_stands_in_for_a_damaged_header_or_array() {
    for (sector, damaged) in [(512, 512 + 40), (512, 1024 + 32), (4096, 4096 + 40)] {
        let mut disk = with_gpt(sector);
        assert_eq!(parse(&disk, sector), [(1, 10..20), (3, 20..100)]);
        disk[damaged] ^= 1;
        assert_eq!(parse(&disk, sector), [(1, 10..20), (3, 20..100)]);
        disk[((SECTORS - 2) * sector) as usize] ^= 2;
        assert_eq!(parse(&disk, sector), []);
    }
}

mod fuzz {
    use super::*;

    #[test]
    fn damaged_tables_give_only_partitions_inside_the_disk() {
        let mut disks = [with_logical_partitions(), with_gpt(512)];
        let sound = disks.each_ref().map(|disk| parse(disk, 512));
        tessera_mutator::fuzz(1000, |mutator| {
            let kind = mutator.usize(..2);
            let sector = *mutator.pick(&[[0, 10, 30], [0, 1, 2]][kind]);
            let (disk, tables) = (&mut disks[kind], ..31 * 512);
            let before = disk[tables].to_vec();
            mutator.overwrite(&mut disk[sector * 512..][..512]);
            if kind == 1 {
                seal(disk, 512, 1024);
            }
            let found = parse(disk, 512);
            disk[tables].copy_from_slice(&before);
            assert!(found.iter().all(|(_, it)| it.start < it.end && it.end <= SECTORS));
            assert!(found.is_sorted_by(|a, b| a.0 < b.0));
            found == sound[kind]
        });
    }
}
