//! The store, before anything is written.

use tessera_abi::Errno;

use super::*;
use crate::{Checksum, Error, crc32c};

#[test]
fn crc32c_continues_from_its_seed() {
    assert_eq!(!crc32c(crc32c(!0, b"1234"), b"56789"), 0xe306_9283);
}

#[test]
fn the_least_recently_used_block_is_evicted() {
    let (mut it, _) = Mounted::writable(MODERN, 64);
    for block in (0..64).chain([0, 64]) {
        it.byte(block);
    }
    it.disk.disk.bytes()[..2 * SIZE].fill(9);
    assert_eq!((it.byte(0), it.byte(1)), (0, 9));
    assert_eq!(it.store.cached_bytes(), 64 * SIZE);
}

#[test]
fn the_cache_stays_bounded_and_loses_no_change() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 128);
    for block in 0..1400 {
        if it.store.must_commit() {
            it.store.commit(&mut writer).unwrap();
        }
        it.fill(block, block as u8);
        it.store.read_ahead(block + 1, 8);
        assert!(it.store.cached_bytes() <= (128 + 17) * SIZE);
    }
    it.store.shrink();
    assert!((0..1400).all(|block| it.byte(block) == block as u8));
}

#[test]
fn a_block_is_verified_until_it_passes() {
    let (mut it, _) = Mounted::writable(MODERN, 64);
    let refuse = |_: &[u8]| Err(Error::checksum("wrong"));
    assert!(it.store.read_verified(3, refuse).is_err());
    assert!(it.store.read_verified(3, refuse).is_err());
    assert!(it.store.read_verified(3, |_| Ok(())).is_ok());
    assert!(it.store.read_verified(3, refuse).is_ok());
    it.store.shrink();
    assert!(it.store.read_verified(3, refuse).is_err());
}

#[test]
fn a_checksum_is_applied_once_with_all_its_parts() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 64);
    let update = |block: &mut [u8], how: &Checksum| block[100] += how.parts as u8;
    for parts in [1, 4, 4] {
        it.store.modify_with(7, Some(Checksum { update, seed: 0, context: 0, parts })).unwrap();
    }
    it.store.modify(7).unwrap();
    assert_eq!(it.byte(7), 0);
    it.store.commit(&mut writer).unwrap();
    assert_eq!((it.byte(7), it.remounted().byte(7)), (5, 5));
}

#[test]
fn what_cannot_be_done_is_refused() {
    let mut it = Mounted::new(blank(), 64, Replay::ToDisk).unwrap();
    it.store.set_read_only(false);
    assert_eq!(it.store.modify(1).unwrap_err().errno, Errno::EROFS);
    let _writer = it.start(MODERN);
    for block in [BLOCKS as u64, u64::MAX] {
        assert_eq!(it.store.read(block).err().unwrap().errno, Errno::EUCLEAN);
        assert_eq!(it.store.create(block, None).unwrap_err().errno, Errno::EUCLEAN);
    }
    it.store.set_read_only(true);
    assert_eq!(it.store.create(1, None).unwrap_err().errno, Errno::EROFS);
    assert!(!it.store.is_dirty() && it.disk.events().is_empty());
}
