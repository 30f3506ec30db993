//! Commits, their failures, and journals that must be refused.

use tessera_abi::Errno;

use super::*;

#[test]
fn a_commit_flushes_twice_and_writes_only_the_journal() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 64);
    for round in 1..=5 {
        it.fill(1, round);
        let tid = it.store.running();
        assert!(!it.store.progress().is_committed(tid));
        it.store.commit(&mut writer).unwrap();
        assert!(it.store.progress().is_committed(tid));
        assert_eq!((it.flushes(), it.image()[SIZE]), (2 * usize::from(round), 0));
    }
    assert_eq!(it.remounted().replayed, 5);
    writer.empty().unwrap();
    assert_eq!((it.remounted().replayed, it.image()[SIZE]), (0, 5));
}

#[test]
fn without_a_journal_a_commit_writes_in_place() {
    let mut it = Mounted::new(blank(), 64, Replay::ToDisk).unwrap();
    let mut writer = it.store.start(None).unwrap();
    it.fill(1, 7);
    it.store.commit(&mut writer).unwrap();
    assert_eq!((it.image()[SIZE], it.flushes()), (7, 1));
    assert_eq!(it.disk.events().len(), 2);
}

#[test]
fn a_change_after_sealing_belongs_to_the_next_transaction() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 64);
    it.fill(1, 1);
    let sealed = it.store.seal().unwrap().unwrap();
    it.fill(1, 2);
    writer.commit(sealed).unwrap();
    writer.empty().unwrap();
    it.store.shrink();
    assert_eq!((it.byte(1), it.remounted().byte(1)), (2, 1));
}

#[test]
fn a_transaction_that_is_dropped_or_overtaken_aborts() {
    for overtake in [false, true] {
        let (mut it, mut writer) = Mounted::writable(MODERN, 64);
        let [first, second] = [1, 2].map(|byte| {
            it.fill(1, byte);
            it.store.seal().unwrap().unwrap()
        });
        let _kept = overtake.then_some(first);
        assert_eq!(writer.commit(second).unwrap_err().errno, Errno::EIO);
        assert!(it.store.is_read_only() && it.disk.events().is_empty());
    }
}

#[test]
fn the_largest_transaction_fits_and_a_larger_one_aborts() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 64);
    let largest = writer.largest_transaction() as u64;
    for byte in [1, 2] {
        (0..largest).for_each(|block| it.fill(block, byte));
        it.store.commit(&mut writer).unwrap();
    }
    (0..largest).for_each(|block| it.fill(block, 3));
    assert!(it.store.modify(largest).is_err() && it.store.commit(&mut writer).is_err());
    let mut after = it.remounted();
    assert!((0..largest).all(|block| after.byte(block) == 2));
}

#[test]
fn any_failed_write_or_flush_aborts_and_keeps_what_was_committed() {
    // Enough for the first commit, and for a checkpoint.
    for failure in 0..130 {
        let (mut it, mut writer) = Mounted::writable(MODERN, 64);
        it.disk.fail_at(failure);
        let mut round = 0;
        let error = loop {
            (0..12).for_each(|block| it.fill(12 * round + block, 1));
            match it.store.commit(&mut writer) {
                Ok(()) => round += 1,
                Err(error) => break error,
            }
        };
        let events = it.disk.events().len();
        assert_eq!((error.errno, it.store.progress().committed().0), (Errno::EIO, round));
        assert_eq!(it.store.modify(0).unwrap_err().errno, Errno::EROFS);
        assert!(it.store.commit(&mut writer).is_err() && writer.flush().is_err());
        assert!(writer.empty().is_err() && it.disk.events().len() == events);
        let mut after = it.remounted();
        assert!((0..12 * round).all(|block| after.byte(block) == 1));
    }
}

#[test]
fn damage_inside_the_log_is_an_error_and_a_bad_commit_block_ends_it() {
    let (mut it, mut writer) = Mounted::writable(MODERN, 64);
    for byte in [1, 2] {
        it.fill(byte.into(), byte);
        it.store.commit(&mut writer).unwrap();
    }
    let damaged = |position: usize, offset: usize| {
        let mut image = it.image();
        image[SUPERBLOCK + position * SIZE + offset] ^= 1;
        Mounted::new(image, 64, Replay::ToDisk).map(|it| it.replayed).map_err(|error| error.errno)
    };
    // The superblock, and the second transaction's descriptor and copy.
    assert_eq!([0, 4, 5].map(|position| damaged(position, 600)), [Err(Errno::EBADMSG); 3]);
    assert_eq!((damaged(6, 50), damaged(6, 600)), (Ok(1), Ok(2)));
}

#[test]
fn an_unknown_feature_is_refused_by_name() {
    let refusal = |fields: &[(usize, u32)]| {
        let mut image = blank();
        fields.iter().for_each(|&(offset, value)| set_field(&mut image, offset, value));
        Mounted::new(image, 64, Replay::ToDisk).err().map_or("", |error| error.reason)
    };
    assert!(refusal(&[(0x28, 1 << 9)]).ends_with("FEATURE_I9"));
    assert!(refusal(&[(0x2c, 1)]).ends_with("FEATURE_R0"));
    assert!(refusal(&[(0x28, 0x20), (0x1c, 1)]).ends_with("fast_commit"));
    assert_eq!(refusal(&[(0x28, 0x20)]), "");
    assert_eq!(refusal(&[(0x04, 3), (0x28, !0)]), "", "version 1 has no features");
}
