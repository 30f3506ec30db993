//! Full volumes, reservations, and blocks whose freeing is not committed.

use tessera_ext4::{
    Content, Errno, Funds, Ino, Rename, Request, Reservation, Standalone, State, XattrMode,
};

use crate::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image};
use crate::{ROOT, SUPERUSER, USER, delete, errno, link, make, new};

fn request(block: u32, count: u32) -> Request {
    Request { block, count, state: State::Written, size: u64::MAX }
}

/// Makes a file of all the blocks that can be had.
fn fill(volume: &mut Standalone, name: &str, privileged: bool) -> Ino {
    let (file, mut block) = (make(volume, ROOT, name, Content::Regular), 0);
    loop {
        match volume.run(|it| it.allocate(file, &request(block, 5000), Funds::Free { privileged }))
        {
            Ok(run) => block += run.count,
            Err(error) => {
                assert_eq!(error.errno, Errno::ENOSPC);
                return file;
            }
        }
    }
}

#[test]
fn statistics_agree_with_dumpe2fs_and_only_root_gets_the_reserve() {
    for options in [EXT4, EXT2_1K] {
        let image = Image::new(options, 16);
        let field = |name| image.field(name).parse::<u64>().unwrap();
        let mut volume = image.mount();
        let before = volume.statistics();
        assert_eq!(before.free_blocks, field("Free blocks"));
        assert_eq!(
            (before.inodes, before.free_inodes),
            (field("Inode count"), field("Free inodes"))
        );
        let first = field("First block");
        assert!(before.blocks.abs_diff(field("Block count") - field("Overhead clusters")) <= first);

        fill(&mut volume, "user", false);
        let full = volume.statistics();
        assert!(full.available_blocks <= 1 && full.free_blocks >= field("Reserved block count"));
        fill(&mut volume, "root", true);
        let taken = full.free_blocks - volume.statistics().free_blocks;
        assert!(taken.abs_diff(field("Reserved block count")) <= 2, "{taken}");
        image.finish(volume);
    }
}

#[test]
fn what_is_refused_for_lack_of_space_changes_nothing() {
    for options in [EXT4_1K, EXT2_1K] {
        let image = Image::new(options, 8);
        let mut volume = image.mount();
        let directory = make(&mut volume, ROOT, "d", Content::Directory);
        let file = fill(&mut volume, "f", false);
        let name = |number: u8| [b'a' + number; 255];
        (0..3).for_each(|number| link(&mut volume, directory, name(number), file));
        let last = make(&mut volume, ROOT, "last", Content::Regular);
        volume.write(last, 0, &[1; 3000]).unwrap();
        volume.sync().unwrap();

        let refusals = [
            errno(volume.create(ROOT, b"x", &new(Content::Directory), USER)),
            errno(volume.create(ROOT, b"x", &new(Content::Symlink(&[b'x'; 60])), USER)),
            errno(volume.create(directory, &name(3), &new(Content::Regular), USER)),
            errno(volume.link(directory, &name(3), file, USER)),
            errno(volume.rename((ROOT, b"f"), (directory, &name(3)), Rename::Replace, USER)),
            errno(volume.set_xattr(file, b"user.x", &[1; 500], XattrMode::Either, USER)),
            errno(volume.reserve(&mut Reservation::default(), 0, 1, false)),
        ];
        assert_eq!(refusals, [Some(Errno::ENOSPC); 7]);
        assert!(!volume.is_dirty() && !volume.is_read_only());
        image.finish(volume);
    }
}

#[test]
fn every_inode_can_be_used_and_then_there_is_enospc() {
    let image = Image::new(&format!("{EXT4_1K} -N 100 -g 1024"), 8);
    let mut volume = image.mount();
    for number in 0..volume.statistics().free_inodes {
        make(&mut volume, ROOT, number.to_string(), Content::Regular);
    }
    volume.sync().unwrap();
    let refused = volume.create(ROOT, b"x", &new(Content::Directory), SUPERUSER);
    assert_eq!((errno(refused), volume.is_dirty()), (Some(Errno::ENOSPC), false));
    delete(&mut volume, ROOT, "50");
    make(&mut volume, ROOT, "x", Content::Directory);
    image.finish(volume);
}

#[test]
fn what_is_reserved_can_be_allocated_however_scattered() {
    for (options, stride) in [(EXT4_1K, 1), (EXT4_1K, 3), (EXT3, 1), (EXT2_1K, 1), (EXT2_1K, 300)] {
        let image = Image::new(options, 16);
        let mut volume = image.mount();
        let comb = fill(&mut volume, "comb", true);
        let end = (volume.attributes(comb).unwrap().size / volume.block_size() as u64) as u32;
        for block in (0..end).step_by(2) {
            volume.finish(|it| it.punch(comb, block, 1)).unwrap();
        }
        volume.sync().unwrap();

        let (file, mut promise) =
            (make(&mut volume, ROOT, "f", Content::Regular), Reservation::default());
        let reserved = |block: &u32| volume.reserve(&mut promise, *block, 1, true).is_ok();
        let blocks: Vec<u32> = (0..).step_by(stride).take_while(reserved).collect();
        assert!(blocks.len() as u32 > end / 16, "{} of {end}", blocks.len());
        fill(&mut volume, "rival", true);
        for &block in blocks.iter().rev() {
            let request = request(block, 1);
            volume.run(|it| it.allocate(file, &request, Funds::Reserved(&mut promise))).unwrap();
        }
        assert_eq!((promise.blocks(), volume.reserved_blocks()), (0, 0));
        image.finish(volume);
    }
}

#[test]
fn a_reservation_that_is_given_back_is_free_again() {
    let image = Image::new(EXT4, 16);
    let (mut volume, mut promise) = (image.mount(), Reservation::default());
    let before = volume.statistics();
    volume.reserve(&mut promise, 10, 1000, false).unwrap();
    assert!(volume.statistics().available_blocks <= before.available_blocks - 1000);
    volume.unreserve(&mut promise, 1000);
    assert_eq!((volume.statistics(), volume.is_dirty()), (before, false));
}

#[test]
fn freed_blocks_are_not_reused_until_their_transaction_is_committed() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let first = make(&mut volume, ROOT, "first", Content::Regular);
    volume.write(first, 0, &[1; 40_960]).unwrap();
    let freed = volume.map(first, 0, 10).unwrap();
    let second = make(&mut volume, ROOT, "second", Content::Regular);
    fill(&mut volume, "rest", true);
    volume.sync().unwrap();
    assert!(!volume.commit_frees_space());

    delete(&mut volume, ROOT, "first");
    let take = |volume: &mut Standalone| {
        volume.allocate(second, &request(0, 10), Funds::Free { privileged: true })
    };
    assert_eq!(
        (errno(take(&mut volume)), volume.commit_frees_space()),
        (Some(Errno::ENOSPC), true)
    );
    volume.sync().unwrap();
    assert_eq!(take(&mut volume).unwrap().start, freed.start);

    volume.resize(second, 0).unwrap();
    volume.sync().unwrap();
    take(&mut volume).unwrap();
    volume.finish(|it| it.punch(second, 6, 4)).unwrap();
    volume.sync().unwrap();
    volume.finish(|it| it.punch(second, 2, 4)).unwrap();
    let run = volume.allocate(second, &request(2, 8), Funds::Free { privileged: true }).unwrap();
    assert_eq!((run.start, run.count), (freed.start + 6, 4));
    image.finish(volume);
}
