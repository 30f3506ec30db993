//! Attributes, kinds of inode, link counts and orphans.

use tessera_ext4::{Caller, Change, Content, Device, Errno, Rename, Time};

use crate::image::{EXT2_1K, EXT3, EXT4, Image};
use crate::{NOW, ROOT, SUPERUSER, errno, make, new};

#[test]
fn attributes_are_what_debugfs_reads() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let file = make(&mut volume, ROOT, "f", Content::Regular);
    let change = Change {
        permissions: Some(0o4711),
        uid: Some(4_000_000_000),
        gid: Some(70_000),
        flags: Some(0x40 | 0x1000),
        accessed: Some(Time { seconds: -1, nanos: 999_999_999 }),
        modified: Some(Time { seconds: 1 << 33, nanos: 1 }),
        changed: Some(Time { seconds: 1 << 31, nanos: 0 }),
    };
    volume.update(file, &change).unwrap();
    image.finish(volume);
    let stat = image.debugfs("stat f").split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "Mode: 04711 Flags: 0x80040",
        "Group: 70000",
        "atime: 0xffffffff:ee6b27fc",
        "mtime: 0x00000000:00000006",
        "ctime: 0x80000000:00000001",
        "crtime: 0x6553f100:1d6f3454",
    ] {
        assert!(stat.contains(expected), "{expected} is not in {stat}");
    }
    let read = image.mount().attributes(file).unwrap();
    assert_eq!((Some(read.uid), Some(read.gid), read.born), (change.uid, change.gid, Some(NOW)));
    let times = [read.accessed, read.modified, read.changed].map(Some);
    assert_eq!(times, [change.accessed, change.modified, change.changed]);
}

#[test]
fn times_are_clamped_to_what_an_inode_holds() {
    for (size, latest, nanos) in [(128, 0x7fff_ffff, 0), (256, 0x3_7fff_ffff, 5)] {
        let image = Image::new(&format!("{EXT2_1K} -I {size}"), 4);
        let mut volume = image.mount();
        let [accessed, modified] =
            [i64::MIN, i64::MAX].map(|seconds| Some(Time { seconds, nanos: 5 }));
        volume.update(ROOT, &Change { accessed, modified, ..Change::default() }).unwrap();
        let read = volume.attributes(ROOT).unwrap();
        assert_eq!((read.accessed.seconds, volume.limits().latest_second), (-1 << 31, latest));
        assert_eq!(
            (read.modified, read.born.is_some()),
            (Time { seconds: latest, nanos }, size > 128)
        );
        image.finish(volume);
    }
}

#[test]
fn special_files_are_what_debugfs_reads() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let (small, large) = (Device { major: 1, minor: 3 }, Device { major: 259, minor: 300 });
    let (fast, slow) = ("f".repeat(59), "s".repeat(60));
    let cases = [
        (Content::Character(small), "number: 01:03", small),
        (Content::Block(large), "number: 259:300", large),
        (Content::Fifo, "Type: FIFO", Device::default()),
        (Content::Socket, "Type: socket", Device::default()),
        (Content::Symlink(fast.as_bytes()), "Fast link dest", Device::default()),
        (Content::Symlink(slow.as_bytes()), "Blockcount: 8", Device::default()),
    ];
    for (index, (content, _, device)) in cases.iter().enumerate() {
        let inode = make(&mut volume, ROOT, format!("n{index}"), *content);
        assert_eq!(volume.attributes(inode).unwrap().device, *device);
    }
    let endless = new(Content::Symlink(&[b'x'; 4096]));
    assert_eq!(errno(volume.create(ROOT, b"x", &endless, SUPERUSER)), Some(Errno::ENAMETOOLONG));
    image.finish(volume);
    for (index, (_, expected, _)) in cases.iter().enumerate() {
        let stat = image.debugfs(&format!("stat n{index}"));
        assert!(stat.contains(expected), "{expected} is not in {stat}");
    }
}

#[test]
fn renaming_stamps_both_directories_and_the_inode() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let [from, to] = ["from", "to"].map(|name| make(&mut volume, ROOT, name, Content::Directory));
    let file = make(&mut volume, from, "f", Content::Regular);
    let later = Time { seconds: NOW.seconds + 1, nanos: 0 };
    let caller = Caller { now: later, privileged: false };
    assert_eq!(volume.rename((from, b"f"), (to, b"g"), Rename::Replace, caller), Ok(None));
    let times = [from, to, file].map(|it| volume.attributes(it).unwrap());
    assert_eq!(
        times.map(|it| (it.modified, it.changed)),
        [(later, later), (later, later), (NOW, later)]
    );
}

#[test]
fn link_counts_stop_at_65_000_unless_dir_nlink_stops_counting() {
    for (options, counted) in [(EXT3, true), (EXT4, false)] {
        let image = Image::new(options, 16);
        let mut volume = image.mount();
        let directory = make(&mut volume, ROOT, "d", Content::Directory);
        let file = make(&mut volume, ROOT, "f", Content::Regular);
        make(&mut volume, ROOT, "other", Content::Directory);
        (0..20)
            .for_each(|it| _ = make(&mut volume, directory, format!("{it:0255}"), Content::Fifo));
        image.finish(volume);
        image.edit("sif d links_count 65000\nsif f links_count 65000");

        let mut volume = image.mount();
        assert_eq!(errno(volume.link(ROOT, b"g", file, SUPERUSER)), Some(Errno::EMLINK));
        let made = volume.create(directory, b"x", &new(Content::Directory), SUPERUSER);
        let moved = volume.rename((ROOT, b"other"), (directory, b"y"), Rename::Replace, SUPERUSER);
        assert_eq!([errno(made), errno(moved)], [counted.then_some(Errno::EMLINK); 2]);
        assert_eq!(volume.attributes(directory).unwrap().links, if counted { 65_000 } else { 1 });
        assert_eq!(volume.is_dirty(), !counted);
    }
}

#[test]
fn orphans_outlive_their_names_but_not_a_power_cut() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let before = volume.statistics();
    let mut orphans = Vec::new();
    for name in ["a", "b", "c", "d"] {
        let file = make(&mut volume, ROOT, name, Content::Regular);
        assert_eq!(errno(volume.release(file, NOW)), Some(Errno::EBUSY));
        assert_eq!(volume.unlink(ROOT, name.as_bytes(), NOW).unwrap().links, 0);
        volume.write(file, 0, &[7; 20_000]).unwrap();
        volume.sync().unwrap();
        orphans.push(file);
    }
    let (unnamed, _) = volume.create_unnamed(ROOT, &new(Content::Regular), NOW).unwrap();
    volume.sync().unwrap();
    volume.finish(|it| it.release(orphans[1], NOW)).unwrap();
    volume.link(ROOT, b"kept", unnamed, SUPERUSER).unwrap();
    volume.sync().unwrap();

    let copy = image.copy();
    copy.repair("-p");
    for image in [image, copy] {
        let mut volume = image.mount();
        let after = volume.statistics();
        assert_eq!(
            (after.free_blocks, after.free_inodes),
            (before.free_blocks, before.free_inodes - 1)
        );
        assert_eq!(volume.lookup(ROOT, b"kept"), Ok(unnamed));
        image.finish(volume);
    }
}
