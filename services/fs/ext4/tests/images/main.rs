//! Images that e2fsprogs makes, worked on with the library, and checked by e2fsprogs again.

mod damage;
mod data;
mod directories;
mod foreign;
mod image;
mod inodes;
mod model;
mod mounting;
mod power_cuts;
mod random;
mod space;
mod xattrs;

use tessera_ext4::{Caller, Content, Errno, Ino, NewInode, Result, Standalone, Time, Volume};

const ROOT: Ino = Ino::ROOT;
const NOW: Time = Time { seconds: 1_700_000_000, nanos: 123_456_789 };
const SUPERUSER: Caller = Caller { now: NOW, privileged: true };
const USER: Caller = Caller { now: NOW, privileged: false };

fn new(content: Content<'_>) -> NewInode<'_> {
    NewInode { content, permissions: 0o755, uid: 0, gid: 0 }
}

fn make(volume: &mut Standalone, directory: Ino, name: impl AsRef<[u8]>, content: Content) -> Ino {
    volume.run(|it| it.create(directory, name.as_ref(), &new(content), SUPERUSER)).unwrap().0
}

fn link(volume: &mut Standalone, directory: Ino, name: impl AsRef<[u8]>, inode: Ino) {
    volume.run(|it| it.link(directory, name.as_ref(), inode, SUPERUSER)).unwrap();
}

/// Unlinks a name, and releases its inode if that was the last.
fn delete(volume: &mut Standalone, directory: Ino, name: impl AsRef<[u8]>) {
    let unlinked = volume.run(|it| it.unlink(directory, name.as_ref(), NOW)).unwrap();
    if unlinked.links == 0 {
        volume.finish(|it| it.release(unlinked.inode, NOW)).unwrap();
    }
}

/// Sorted.
fn names(volume: &mut Volume, directory: Ino) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    let mut take = |entry: tessera_ext4::Entry<'_>| {
        names.push(entry.name.to_vec());
        true
    };
    volume.list(directory, 0, &mut take).unwrap();
    names.sort();
    names
}

fn contents(volume: &mut Volume, inode: Ino) -> Vec<u8> {
    let mut bytes = vec![0xee; volume.attributes(inode).unwrap().size as usize];
    assert_eq!(volume.read(inode, 0, &mut bytes), Ok(bytes.len()));
    bytes
}

fn errno<T>(result: Result<T>) -> Option<Errno> {
    result.err().map(|error| error.errno)
}

/// Bytes that differ from block to block, and from seed to seed.
fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let cycle: Vec<u8> = (0..251).map(|index| (index * 7 + seed) as u8).collect();
    let mut bytes = cycle.repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}
