//! Large directories, their indexes, and listings.

use std::collections::BTreeSet;

use tessera_ext4::{Content, Errno, Ino, Standalone, Volume};

use crate::image::{EXT2_1K, EXT4, EXT4_1K, Image};
use crate::{NOW, ROOT, SUPERUSER, delete, errno, link, make, names};

/// A directory, and a file for its names to stand for.
fn start(image: &Image) -> (Standalone, Ino, Ino) {
    let mut volume = image.mount();
    let directory = make(&mut volume, ROOT, "d", Content::Directory);
    let file = make(&mut volume, ROOT, "f", Content::Regular);
    (volume, directory, file)
}

fn long_name(number: usize) -> String {
    format!("{number:\u{fc}>125}")
}

/// Lists up to `count` names from `position`, and advances that.
fn list_some(
    volume: &mut Volume,
    directory: Ino,
    position: &mut u64,
    count: usize,
) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    let listed = volume.list(directory, *position, &mut |entry| {
        found.push(entry.name.to_vec());
        *position = entry.next;
        found.len() < count
    });
    listed.map(|()| found).unwrap()
}

#[test]
fn a_directory_holds_50_000_files_and_can_be_emptied() {
    let image = Image::new(&format!("{EXT4} -N 51000"), 128);
    let (mut volume, directory, _) = start(&image);
    let name = |number| format!("file-{number}");
    let inodes: Vec<_> =
        (0..50_000).map(|it| make(&mut volume, directory, name(it), Content::Regular)).collect();
    image.finish(volume);
    assert_eq!(image.debugfs("ls -p d").matches("/file-").count(), 50_000);

    let mut volume = image.mount();
    assert_eq!(names(&mut volume, directory).len(), 50_000);
    assert_eq!(errno(volume.remove_directory(ROOT, b"d", NOW)), Some(Errno::ENOTEMPTY));
    for (number, &inode) in inodes.iter().enumerate() {
        assert_eq!(volume.lookup(directory, name(number).as_bytes()), Ok(inode));
        delete(&mut volume, directory, name(number));
    }
    assert_eq!(volume.remove_directory(ROOT, b"d", NOW).unwrap().links, 0);
    volume.finish(|it| it.release(directory, NOW)).unwrap();
    image.finish(volume);
}

#[test]
fn every_hash_orders_names_as_e2fsprogs_does() {
    for (code, hash) in ["legacy", "half_md4", "tea"].into_iter().enumerate() {
        for signedness in [1, 2] {
            let image = Image::new(EXT4_1K, 8);
            image.edit(&format!("ssv def_hash_version {hash}\nssv flags {signedness}"));
            let (mut volume, directory, file) = start(&image);
            for number in 0..500 {
                let name = format!("{}{number}", "\u{3a9}x".repeat(number % 80));
                link(&mut volume, directory, name, file);
            }
            image.finish(volume);
            assert!(image.debugfs("htree d").contains(&format!("Hash Version: {code}")));
        }
    }
}

#[test]
fn names_with_one_hash_span_leaves() {
    let image = Image::new(EXT4_1K, 8);
    image.edit("ssv def_hash_version tea\nssv flags 2");
    let (mut volume, directory, file) = start(&image);
    // TEA gives the same result if the top bits of two neighbouring key words are both flipped.
    let twin = |number: usize| {
        let mut name = vec![b'a'; 240];
        for bit in (0..9).filter(|bit| number >> bit & 1 != 0) {
            (name[8 * bit], name[8 * bit + 4]) = (b'a' | 0x80, b'a' | 0x80);
        }
        name
    };
    for number in 0..400 {
        link(&mut volume, directory, twin(number), file);
        link(&mut volume, directory, long_name(number), file);
    }
    let (mut position, mut listed, mut hashes) = (0, Vec::new(), BTreeSet::new());
    while let Some(name) = list_some(&mut volume, directory, &mut position, 1).pop() {
        hashes.extend((name.len() == 240).then_some(position >> 31));
        listed.push(name);
    }
    listed.sort();
    assert_eq!((hashes.len(), listed.len()), (1, 800));
    assert_eq!(listed, names(&mut volume, directory));
    image.finish(volume);

    let mut volume = image.mount();
    for number in 0..400 {
        let again = volume.link(directory, &twin(number), file, SUPERUSER);
        assert_eq!(errno(again), Some(Errno::EEXIST));
        delete(&mut volume, directory, twin(number));
        assert_eq!(errno(volume.lookup(directory, &twin(number))), Some(Errno::ENOENT));
    }
    image.finish(volume);
}

#[test]
fn a_listing_meets_each_lasting_name_once_while_others_come_and_go() {
    let unindexed = format!("{EXT2_1K} -O ^dir_index");
    for (options, lasting) in [(EXT4_1K, 20), (EXT4_1K, 600), (&unindexed, 200)] {
        let image = Image::new(options, 8);
        let (mut volume, directory, file) = start(&image);
        (0..lasting).for_each(|it| link(&mut volume, directory, format!("lasting-{it}"), file));
        let expected = names(&mut volume, directory);
        let (mut position, mut seen) = (0, Vec::new());
        for round in 0.. {
            let batch = list_some(&mut volume, directory, &mut position, 7);
            if batch.is_empty() {
                break;
            }
            seen.extend(batch.into_iter().filter(|name| name.starts_with(b"lasting")));
            if round < 150 {
                (0..4).for_each(|it| link(&mut volume, directory, long_name(4 * round + it), file));
                delete(&mut volume, directory, long_name(2 * round));
            }
        }
        seen.sort();
        assert_eq!(seen, expected);
        image.finish(volume);
    }
}

#[test]
fn a_full_index_gives_enospc_unless_large_dir_allows_a_third_level() {
    for large in [false, true] {
        let image = Image::new(&format!("{EXT4_1K}{}", if large { ",large_dir" } else { "" }), 32);
        let (mut volume, directory, file) = start(&image);
        let refused = (0..40_000).find_map(|number| {
            let name = format!("{number:0255}");
            volume.run(|it| it.link(directory, name.as_bytes(), file, SUPERUSER)).err()
        });
        assert_eq!(refused.map(|it| it.reason), (!large).then_some("a directory's index is full"));
        let links = volume.attributes(file).unwrap().links;
        assert_eq!(names(&mut volume, directory).len() as u32, links - 1);
        image.finish(volume);
        // The byte of the root that counts the levels below it.
        assert_eq!(image.bytes()[image.place("d", 0) as usize + 30], 1 + u8::from(large));
    }
}

#[test]
fn improper_names_are_refused() {
    let image = Image::new(EXT4, 16);
    let (mut volume, directory, file) = start(&image);
    for name in [&b""[..], b".", b"..", b"a/b", b"a\0"] {
        assert_eq!(errno(volume.link(directory, name, file, SUPERUSER)), Some(Errno::EINVAL));
    }
    let long = [b'x'; 256];
    assert_eq!(errno(volume.link(directory, &long, file, SUPERUSER)), Some(Errno::ENAMETOOLONG));
    assert_eq!(errno(volume.lookup(directory, &long)), Some(Errno::ENAMETOOLONG));
    assert_eq!(errno(volume.lookup(file, b"x")), Some(Errno::ENOTDIR));
    assert_eq!(errno(volume.link(ROOT, b"x", directory, SUPERUSER)), Some(Errno::EPERM));
    assert_eq!(volume.remove_directory(ROOT, b"d", NOW).unwrap().links, 0);
    assert_eq!(errno(volume.link(directory, b"x", file, SUPERUSER)), Some(Errno::ENOENT));
    volume.finish(|it| it.release(directory, NOW)).unwrap();
    image.finish(volume);
}
