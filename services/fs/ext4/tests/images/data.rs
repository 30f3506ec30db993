//! The blocks of files: large, sparse, scattered, preallocated and truncated.

use tessera_ext4::{Content, Errno, Funds, Ino, Progress, Request, Run, Standalone, State, Volume};

use crate::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image};
use crate::{ROOT, contents, delete, errno, make, pattern};

fn allocate(volume: &mut Standalone, inode: Ino, block: u32, count: u32, state: State) -> Run {
    let request = Request { block, count, state, size: u64::MAX };
    volume.run(|it| it.allocate(inode, &request, Funds::Free { privileged: true })).unwrap()
}

/// The state and length of each run below `end`.
pub fn runs(volume: &mut Volume, inode: Ino, end: u32) -> Vec<(State, u32)> {
    let (mut runs, mut block) = (Vec::new(), 0);
    while block < end {
        let run = volume.map(inode, block, end - block).unwrap();
        runs.push((run.state, run.count));
        block += run.count;
    }
    runs
}

#[test]
fn a_sparse_file_passes_5_gib_with_either_mapping() {
    for options in [EXT4, EXT4_1K, EXT3, &format!("{EXT2_1K} -O ^resize_inode,^large_file")] {
        let image = Image::new(options, 16);
        let mut volume = image.mount();
        let file = make(&mut volume, ROOT, "f", Content::Regular);
        let (unit, limit) = (volume.block_size() as u64, volume.attributes(file).unwrap().max_size);
        let offsets = [0, 11 * unit, 1 << 20, (4 << 30) - 100, 5 << 30, limit - 6000];
        for (seed, offset) in offsets.into_iter().enumerate() {
            volume.write(file, offset, &pattern(seed, 6000)).unwrap();
        }
        assert_eq!(errno(volume.write(file, limit, b"x")), Some(Errno::EFBIG));
        assert_eq!(errno(volume.extend(file, limit + 1)), Some(Errno::EFBIG));
        image.finish(volume);
        let place = image.place("f", ((5 << 30) / unit) as u32) as usize;
        assert_eq!(image.bytes()[place..][..1024], pattern(4, 1024));

        let mut volume = image.mount();
        for (seed, offset) in offsets.into_iter().enumerate() {
            let mut bytes = vec![0; 6000];
            assert_eq!(volume.read(file, offset, &mut bytes), Ok(6000));
            assert_eq!(bytes, pattern(seed, 6000));
        }
        volume.resize(file, 4 << 30).unwrap();
        assert_eq!(volume.map(file, ((4 << 30) / unit) as u32, 1).unwrap().state, State::Hole);
        volume.resize(file, 0).unwrap();
        assert_eq!(volume.attributes(file).unwrap().sectors, 0);
        image.finish(volume);
    }
}

#[test]
fn an_extent_tree_grows_three_levels_and_shrinks_again() {
    const EXTENTS: u32 = 24_000;
    let image = Image::new(EXT4_1K, 48);
    let mut volume = image.mount();
    let file = make(&mut volume, ROOT, "f", Content::Regular);
    let free = volume.statistics().free_blocks;
    let scattered = |stride: u32| (0..EXTENTS).map(move |it| (EXTENTS - 1 - it) * stride % EXTENTS);
    for index in scattered(7919) {
        allocate(&mut volume, file, 2 * index, 1, State::Written);
    }
    image.finish(volume);
    assert!(image.debugfs("extents -n f").contains(" 0/ 3 "));

    let mut volume = image.mount();
    let full = free - volume.statistics().free_blocks - u64::from(EXTENTS);
    for index in scattered(1009).filter(|index| index % 50 != 7) {
        volume.finish(|it| it.punch(file, 2 * index, 1)).unwrap();
    }
    let left = runs(&mut volume, file, 2 * EXTENTS);
    assert_eq!(left[..3], [(State::Hole, 14), (State::Written, 1), (State::Hole, 99)]);
    let thinned = free - volume.statistics().free_blocks - u64::from(EXTENTS / 50);
    assert!(thinned < full / 8, "{thinned} of {full} nodes are left");
    image.finish(volume);

    let mut volume = image.mount();
    volume.resize(file, 200 << 10).unwrap();
    assert_eq!(volume.statistics().free_blocks, free - 2);
    image.finish(volume);
}

#[test]
fn unwritten_extents_read_as_zeros_until_they_are_written() {
    use State::{Unwritten, Written};
    let image = Image::new(EXT4, 32);
    let mut volume = image.mount();
    let file = make(&mut volume, ROOT, "old", Content::Regular);
    volume.write(file, 0, &pattern(1, 100 << 12)).unwrap();
    let place = volume.map(file, 0, 1).unwrap().start;
    delete(&mut volume, ROOT, "old");
    volume.sync().unwrap();

    let file = make(&mut volume, ROOT, "f", Content::Regular);
    let run = allocate(&mut volume, file, 0, 100, Unwritten);
    assert_eq!(run, Run { state: State::Hole, start: place, count: 100 });
    assert_eq!(contents(&mut volume, file), vec![0; 100 << 12]);
    assert_eq!(allocate(&mut volume, file, 40, 5, Written).state, Unwritten);
    assert_eq!(runs(&mut volume, file, 100), [(Unwritten, 40), (Written, 5), (Unwritten, 55)]);
    for block in 0..100 {
        allocate(&mut volume, file, block, 1, Written);
    }
    assert_eq!(runs(&mut volume, file, 100), [(Written, 100)]);
    image.finish(volume);
}

#[test]
fn extents_stop_at_their_greatest_length_and_are_freed_across_groups() {
    let image = Image::new(EXT4_1K, 128);
    let mut volume = image.mount();
    let free = volume.statistics().free_blocks;
    for state in [State::Written, State::Unwritten] {
        let (file, mut block) = (make(&mut volume, ROOT, "f", Content::Regular), 0);
        while block < 100_000 {
            block += allocate(&mut volume, file, block, 100_000 - block, state).count;
        }
        assert!(runs(&mut volume, file, 100_000).len() < 16);
        volume.finish(|it| it.punch(file, 30_000, 50_000)).unwrap();
        volume.resize(file, 1000 << 10).unwrap();
        assert_eq!(volume.statistics().free_blocks, free - 1000);
        delete(&mut volume, ROOT, "f");
        volume.sync().unwrap();
    }
    image.finish(volume);
}

#[test]
fn files_that_grow_by_turns_stay_in_few_pieces() {
    let image = Image::new(EXT4, 64);
    let mut volume = image.mount();
    let files = ["a", "b"].map(|name| make(&mut volume, ROOT, name, Content::Regular));
    for (block, file) in (0..2000).flat_map(|block| files.map(|file| (block, file))) {
        allocate(&mut volume, file, block, 1, State::Written);
    }
    for file in files {
        let pieces = runs(&mut volume, file, 2000).len();
        assert!(pieces < 32, "{pieces} pieces");
    }
    image.finish(volume);
}

#[test]
fn a_truncation_that_is_cut_short_is_finished_by_mounting_or_by_e2fsck() {
    for options in [EXT4_1K, EXT3] {
        let image = Image::new(options, 32);
        let mut volume = image.mount();
        let file = make(&mut volume, ROOT, "f", Content::Regular);
        for index in 0..1000 {
            allocate(&mut volume, file, 2 * index, 1, State::Written);
        }
        assert_eq!(volume.run(|it| it.truncate(file, 1)), Ok(Progress::More));
        volume.sync().unwrap();

        let copy = image.copy();
        copy.repair("-p");
        for image in [image, copy] {
            let mut volume = image.mount();
            assert_eq!(volume.attributes(file).unwrap().size, 1);
            let mut left = runs(&mut volume, file, 2000);
            left.retain(|&(state, _)| state != State::Hole);
            assert_eq!(left, [(State::Written, 1)]);
            image.finish(volume);
        }
    }
}
