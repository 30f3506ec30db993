//! Seeded work, cut short on a disk that loses and reorders what was not flushed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fastrand::Rng;
use tessera_ext4::{Content, Ino, Kind, Rename, Result, Standalone, Volume, XattrMode};
use tessera_journal::host::{Recorder, after_power_cut};

use crate::image::{EXT3, EXT4, EXT4_1K, Image};
use crate::{NOW, ROOT, SUPERUSER, contents, make, names, new, pattern};

/// Hashes all that can be reached from `inode`.
fn digest(volume: &mut Volume, inode: Ino, hasher: &mut DefaultHasher) {
    let attributes = volume.attributes(inode).unwrap();
    (inode, attributes.links, attributes.sectors, volume.xattrs(inode).unwrap()).hash(hasher);
    if attributes.kind == Kind::Regular {
        return tessera_journal::crc32c(0, &contents(volume, inode)).hash(hasher);
    }
    for name in names(volume, inode) {
        let child = volume.lookup(inode, &name).unwrap();
        name.hash(hasher);
        digest(volume, child, hasher);
    }
}

fn state(volume: &mut Volume) -> u64 {
    let mut hasher = DefaultHasher::new();
    digest(volume, ROOT, &mut hasher);
    hasher.finish()
}

/// It may be refused. None overwrites data in place, which no transaction covers.
fn step(it: &mut Standalone, folders: [Ino; 2], random: &mut Rng) -> Result<()> {
    let mut place = || (folders[random.usize(..2)], format!("{:0200}", random.u8(..24)));
    let ((folder, name), to) = (place(), place());
    let (name, to) = (name.as_bytes(), (to.0, to.1.as_bytes()));
    let Ok(inode) = it.lookup(folder, name) else {
        let content = if random.u8(..4) == 0 { Content::Directory } else { Content::Regular };
        return it.run(|it| it.create(folder, name, &new(content), SUPERUSER)).map(drop);
    };
    let (attributes, unit) = (it.attributes(inode)?, it.block_size() as u64);
    let gone = match random.u8(..12) {
        0 | 1 if attributes.kind == Kind::Directory => {
            Some(it.remove_directory(folder, name, NOW)?)
        }
        0 | 1 => Some(it.unlink(folder, name, NOW)?),
        2 | 3 => it.rename((folder, name), to, Rename::Replace, SUPERUSER)?,
        4 => return it.link(to.0, to.1, inode, SUPERUSER),
        5 => return it.resize(inode, random.u64(..=attributes.size / unit) * unit),
        6 => return it.finish(|it| it.punch(inode, random.u32(..20), 3)),
        7 => {
            let value = pattern(random.usize(..99), random.usize(..600));
            return it.set_xattr(inode, b"user.a", &value, XattrMode::Either, SUPERUSER);
        }
        _ => {
            let offset = attributes.size + random.u64(..2) * 2 * unit;
            return it.write(inode, offset, &pattern(random.usize(..99), random.usize(..6000)));
        }
    };
    // Some stay orphans, as if they were still open.
    match gone.filter(|gone| gone.links == 0 && random.u8(..4) != 0) {
        Some(gone) => it.finish(|it| it.release(gone.inode, NOW)),
        None => Ok(()),
    }
}

fn cut(options: &str, seed: u64, cuts: usize) {
    let (image, mut random) = (Image::new(&format!("-N 512 {options}"), 10), Rng::with_seed(seed));
    let mut it = image.mount();
    let folders = ["a", "b"].map(|name| make(&mut it, ROOT, name, Content::Directory));
    image.finish(it);

    let before = image.bytes();
    let disk = Arc::new(Recorder::new(before.clone()));
    let mut it = Standalone::mount(disk.clone(), NOW).unwrap();
    let mut history = vec![(0, state(&mut it))];
    for _ in 0..100 {
        for _ in 0..random.usize(1..16) {
            let _ = step(&mut it, folders, &mut random);
        }
        it.sync().unwrap();
        history.push((disk.events().len(), state(&mut it)));
    }
    it.unmount(NOW).unwrap();

    let events = disk.events();
    for turn in 0..cuts {
        let cut = random.usize(turn * events.len() / cuts..=(turn + 1) * events.len() / cuts);
        println!("{options}: seed {seed}, cut {cut}");
        image.overwrite(0, &after_power_cut(&before, &events[..cut], random.u64(..)));
        if turn % 2 == 1 {
            image.tool("e2fsck", "-p -E journal_only");
        }
        let mut it = image.mount();
        let (found, synced) = (state(&mut it), history.partition_point(|&(end, _)| end <= cut) - 1);
        assert!(history[synced..].iter().take(2).any(|&(_, state)| state == found));
        image.finish(it);
    }
}

#[test]
fn a_cut_leaves_the_last_sync_or_the_next() {
    cut(EXT4_1K, 0, 8);
}

#[test]
#[ignore = "run by the crash suite"]
fn cuts_from_many_seeds() {
    for (seed, options) in (1..=6).zip([EXT4, EXT4_1K, EXT3].into_iter().cycle()) {
        cut(options, seed, 50);
    }
}
