//! Reading and changing what e2fsprogs has written.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use tessera_ext4::{Content, Kind, Rename, Replay, Volume};

use crate::image::{EXT2_1K, EXT3, EXT4, EXT4_1K, Image};
use crate::{ROOT, SUPERUSER, contents, delete, make, names, pattern};

const FILES: usize = 500;

fn name(number: usize) -> String {
    format!("{number}-{}", "\u{65e5}".repeat(number % 83))
}

fn fill(tree: &Path) {
    fs::create_dir(tree.join("many")).unwrap();
    for number in 0..FILES {
        fs::write(tree.join("many").join(name(number)), pattern(number, number % 9)).unwrap();
    }
    fs::write(tree.join("large"), pattern(1, 5 << 20)).unwrap();
    let sparse = fs::File::create(tree.join("sparse")).unwrap();
    (0..400).for_each(|index| sparse.write_all_at(b"here", index << 14).unwrap());
    symlink("large", tree.join("fast")).unwrap();
    symlink("x".repeat(900), tree.join("slow")).unwrap();
}

fn compare(volume: &mut Volume, image: &Image) {
    for file in ["large", "sparse"] {
        let inode = volume.lookup(ROOT, file.as_bytes()).unwrap();
        let original = fs::read(image.folder.path().join("tree").join(file)).unwrap();
        assert!(contents(volume, inode) == original, "{file} differs");
    }
    for (link, target) in [("fast", "large"), ("slow", &"x".repeat(900))] {
        let inode = volume.lookup(ROOT, link.as_bytes()).unwrap();
        assert_eq!(volume.read_link(inode).unwrap(), target.as_bytes());
    }
    let many = volume.lookup(ROOT, b"many").unwrap();
    assert_eq!(names(volume, many).len(), FILES);
    volume
        .list(many, 0, &mut |entry| entry.kind.map(|it| assert_eq!(it, Kind::Regular)).is_some())
        .unwrap();
    for number in 0..FILES {
        let inode = volume.lookup(many, name(number).as_bytes()).unwrap();
        assert_eq!(contents(volume, inode), pattern(number, number % 9));
    }
}

#[test]
fn a_tree_from_mke2fs_reads_back_and_can_be_changed() {
    for (options, indexed) in [(EXT4, false), (EXT4_1K, true), (EXT3, true), (EXT2_1K, false)] {
        let image = Image::populated(options, 32, fill);
        if indexed {
            image.repair("-fyD");
            assert!(image.debugfs("htree many").contains("Root node dump"));
        }
        let mut volume = image.mount();
        compare(&mut volume, &image);
        let many = volume.lookup(ROOT, b"many").unwrap();
        for number in 0..FILES / 2 {
            delete(&mut volume, many, name(2 * number));
            make(&mut volume, many, name(FILES + number), Content::Regular);
        }
        ["large", "sparse", "fast", "slow"]
            .into_iter()
            .for_each(|it| delete(&mut volume, ROOT, it));
        let above = make(&mut volume, ROOT, "above", Content::Directory);
        volume.rename((ROOT, b"many"), (above, b"moved"), Rename::Replace, SUPERUSER).unwrap();
        image.finish(volume);
    }
}

#[test]
fn a_bigalloc_volume_can_be_read() {
    for options in [EXT4, EXT4_1K] {
        let image = Image::populated(&format!("{options},bigalloc -C 16384"), 64, fill);
        let mut volume = image.open(Replay::ToDisk).unwrap();
        compare(&mut volume, &image);
        assert_eq!(volume.statistics().free_blocks.to_string(), image.field("Free blocks"));
    }
}
