//! Features, state flags, recovery, and what damage does to a mount.

use tessera_ext4::{Change, Content, Errno, Replay, Standalone};
use tessera_journal::crc32c;

use crate::image::{EXT2_1K, EXT3, EXT4, Image};
use crate::{NOW, ROOT, SUPERUSER, errno, make, names, new};

#[test]
fn each_unsupported_feature_is_named_as_e2fsprogs_names_it() {
    let original = Image::new(EXT2_1K, 1);
    let known = original.field("Filesystem features");
    let (incompatible, read_only) = ((0x60, 0x62d6u32), (0x64, 0x1047b | 0x200));
    for (offset, supported) in [incompatible, read_only] {
        for bit in (0..20).filter(|bit| supported >> bit & 1 == 0) {
            let image = original.copy();
            let flags = u32::from_le_bytes(*image.bytes()[1024 + offset..].first_chunk().unwrap());
            image.overwrite(1024 + offset as u64, &(flags | 1 << bit).to_le_bytes());
            let before = image.bytes();
            let error = match image.open(Replay::ToDisk) {
                Ok(mut volume) => {
                    assert_eq!(names(&mut volume, ROOT), [b"lost+found"]);
                    volume.start_writing(NOW).err().unwrap()
                }
                Err(error) => error,
            };
            assert_eq!(error.errno, if offset == 0x60 { Errno::EINVAL } else { Errno::EROFS });
            assert!(image.bytes() == before);
            let listed = image.forced_features();
            let added = listed.split(' ').find(|name| !known.split(' ').any(|it| it == *name));
            assert_eq!(error.reason.strip_prefix("unsupported feature: "), added);
        }
    }
}

#[test]
fn a_volume_is_marked_while_it_is_writable() {
    let cases =
        [(EXT4, "Filesystem features", "needs_recovery"), (EXT2_1K, "Filesystem state", "not")];
    for (options, field, mark) in cases {
        let image = Image::new(options, 16);
        let marked = || image.field(field).contains(mark);
        let mut volume = image.open(Replay::ToDisk).unwrap();
        assert!(!marked());
        let mut writer = volume.start_writing(NOW).unwrap();
        for name in [b"a", b"b"] {
            assert!(marked());
            volume.create(ROOT, name, &new(Content::Directory), SUPERUSER).unwrap();
            volume.stop_writing(&mut writer, NOW).unwrap();
            assert_eq!(errno(volume.update(ROOT, &Change::default())), Some(Errno::EROFS));
            assert!(!marked());
            image.check();
            volume.resume_writing(NOW).unwrap();
        }
        assert_eq!(image.open(Replay::ToMemory).unwrap().needs_check(), !volume.has_journal());
    }
}

#[test]
fn a_read_only_mount_sees_what_was_committed_and_writes_nothing() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let kept = make(&mut volume, ROOT, "kept", Content::Directory);
    volume.sync().unwrap();
    make(&mut volume, ROOT, "lost", Content::Directory);

    let before = image.bytes();
    let mut volume = image.open(Replay::ToMemory).unwrap();
    assert_eq!(volume.lookup(ROOT, b"kept"), Ok(kept));
    assert_eq!(errno(volume.lookup(ROOT, b"lost")), Some(Errno::ENOENT));
    assert_eq!(errno(volume.remove_directory(ROOT, b"kept", NOW)), Some(Errno::EROFS));
    assert!(image.bytes() == before);
    image.finish(image.mount());
    assert!(image.debugfs("ls").contains("kept"));
}

#[test]
fn orphans_in_the_orphan_file_are_freed() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let before = volume.statistics();
    let file = make(&mut volume, ROOT, "f", Content::Regular);
    volume.write(file, 0, &[1; 10_000]).unwrap();
    image.finish(volume);

    // What Linux leaves if the power is cut while an unlinked file is open.
    image.edit("sif f links_count 0\nunlink f\nfeature orphan_present");
    let number: u32 = image.field("Orphan file inode").parse().unwrap();
    let place = image.place(&format!("<{number}>"), 1);
    let seed = u32::from_str_radix(&image.field("Checksum seed")[2..], 16).unwrap();
    let mut entries = vec![0; 4088];
    entries[40..44].copy_from_slice(&file.0.to_le_bytes());
    let covered = [&u64::from(number).to_le_bytes()[..], &(place / 4096).to_le_bytes(), &entries];
    image.overwrite(place, &entries);
    image.overwrite(place + 4092, &crc32c(seed, &covered.concat()).to_le_bytes());

    let volume = image.mount();
    assert_eq!(volume.statistics(), before);
    image.finish(volume);
    assert!(!image.field("Filesystem features").contains("orphan_present"));
}

#[test]
fn a_wrong_checksum_is_reported_and_the_rest_still_works() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let directory = make(&mut volume, ROOT, "d", Content::Directory);
    image.finish(volume);
    image.overwrite(image.place("d", 0) + 2000, b"x");

    let mut volume = image.mount();
    let refused = volume.create(directory, b"x", &new(Content::Regular), SUPERUSER);
    assert_eq!(errno(refused), Some(Errno::EBADMSG));
    make(&mut volume, ROOT, "elsewhere", Content::Regular);
    volume.unmount(NOW).unwrap();
    assert_eq!(image.field("Filesystem state"), "clean with errors");
}

#[test]
fn damage_that_is_met_part_way_stops_all_commits() {
    let image = Image::new(EXT3, 16);
    let mut volume = image.mount();
    let file = make(&mut volume, ROOT, "f", Content::Regular);
    volume.write(file, 0, &[1; 20_000]).unwrap();
    image.finish(volume);
    // Its last block now lies in the group descriptors.
    image.edit("sif f block[4] 1");

    let mut volume: Standalone = image.mount();
    let before = image.bytes();
    let error = volume.truncate(file, 0).unwrap_err();
    assert_eq!((error.errno, volume.stopped_by()), (Errno::EUCLEAN, Some(error)));
    assert_eq!(errno(volume.update(ROOT, &Change::default())), Some(Errno::EROFS));
    assert_eq!(errno(volume.sync()), Some(Errno::EIO));
    assert_eq!(errno(volume.unmount(NOW)), Some(Errno::EIO));
    assert!(image.bytes()[2048..] == before[2048..]);
    assert_eq!(image.field("Filesystem state"), "clean with errors");
}
