//! Who holds which frames. The host cannot copy to frames, so their contents are not checked here.

use tessera_interfaces::page_cache::Pager;
use tessera_runtime::abi::archive::{Entry, Header, MAGIC};
use tessera_runtime::{Access, Frame};
use zerocopy::IntoBytes;

use super::*;

/// Maps `path`, and returns its key.
fn attach(c: Client, path: &str) -> u64 {
    let file = c.open(path, OpenFlags::empty()).unwrap();
    assert_eq!(c.fs.attach(file, Access::WRITE, true), Err(Errno::EACCES));
    c.fs.attach(file, Access::READ, false).unwrap();
    let key = c.fs.files.get(file.0).unwrap().place.inode.node.data().unwrap().key();
    c.fs.close(file).unwrap();
    key
}

/// The frames that [`adopt`] puts an archive in.
pub const ARCHIVE: core::ops::Range<u32> = 100..104;

/// The first page of an archive with each kind of entry, after a `change`.
pub fn archive_index(change: impl FnOnce(&mut [Entry])) -> Vec<u8> {
    let named = |name_offset, parent, mode| Entry {
        name_offset,
        name_len: 1,
        parent,
        mode,
        ..Entry::default()
    };
    let mut entries = [
        named(0, 0, 0o40755),
        named(0, 0, 0o40755),
        Entry { size: 5000, data: 4096, ..named(1, 1, 0o100644) },
        Entry { link: 2, ..named(2, 0, 0o100644) },
        Entry { size: 1, data: 2, ..named(3, 0, 0o120777) },
        Entry { size: 1, data: 3 * 4096, ..named(4, 1, 0o100644) },
        Entry { data: 1 << 32 | 3, ..named(5, 1, 0o20666) },
    ];
    change(&mut entries);
    let header = Header { magic: MAGIC, entries: entries.len() as u32, names_len: 10 };
    [header.as_bytes(), entries.as_bytes(), b"dfhlgc/..\0"].concat()
}

pub fn adopt(c: Client, mut index: Vec<u8>) -> Result<()> {
    index.resize(ARCHIVE.len() * 4096, 0);
    let root = c.fs.mounts.root().mount;
    crate::tmpfs::archive::adopt(&*root.volume.system, Lease::new(&index), Frame(ARCHIVE.start))
}

#[test]
fn an_archive_whose_files_share_a_page_or_have_no_proper_name_is_refused() {
    let with = |change: &dyn Fn(&mut Entry)| {
        adopt(Client::new(&[]), archive_index(|entries| change(&mut entries[5])))
    };
    for page in [0, 2, 4] {
        assert_eq!(with(&|file| file.data = page * 4096), Err(Errno::EINVAL), "page {page}");
    }
    for name in [(5, 0), (5, 2), (7, 1), (7, 2), (9, 1)] {
        let outcome = with(&|file| (file.name_offset, file.name_len) = name);
        assert_eq!(outcome, Err(Errno::EINVAL), "{name:?}");
    }
}

#[test]
fn an_archived_file_keeps_its_frames_until_its_last_use() {
    let c = Client::new(&[]);
    adopt(c, archive_index(|_| ())).unwrap();
    assert_eq!(c.stat("l").map(|s| (s.size, s.links, s.blocks)), Ok((5000, 2, 16)));

    let key = attach(c, "d/f");
    c.fs.unlink(c.at, b"d/f", false).unwrap();
    c.fs.unlink(c.at, b"h", false).unwrap();
    assert_eq!(c.peers.state().released, [100]);
    c.fs.detach(key, 1).unwrap();
    let state = c.peers.state();
    assert_eq!(state.objects, 0);
    if cfg!(feature = "shared-page-cache") {
        assert_eq!(state.released, [100]);
        assert_eq!(state.adopted, [(0, Frame(101), 2)]);
    } else {
        assert_eq!(state.released, [100, 101, 102]);
    }
}

#[test]
#[cfg(feature = "shared-page-cache")]
fn a_file_hands_its_frames_to_mem_when_it_is_first_mapped() {
    let c = Client::new(&["f"]);
    let file = c.open("f", OpenFlags::READ_WRITE).unwrap();
    for (page, count) in [(14, 3), (1 << 20, 1), (17, 1)] {
        c.fs.allocate(file, 0, page * 4096, count * 4096, u64::MAX).unwrap();
    }
    assert_eq!(c.stat("f").unwrap().blocks, 5 * 8);
    assert_eq!(c.peers.state().objects, 0);
    attach(c, "f");
    let state = c.peers.state();
    assert_eq!(state.adopted, [(14, Frame(1), 3), (17, Frame(5), 1), (1 << 20, Frame(4), 1)]);
    assert_eq!(state.released, []);
}

#[test]
#[cfg(not(feature = "shared-page-cache"))]
fn a_sparse_file_holds_only_the_pages_that_were_touched() {
    let c = Client::new(&["f"]);
    c.fs.truncate(c.at, b"f", 1 << 40, u64::MAX).unwrap();
    let file = c.open("f", OpenFlags::READ_WRITE).unwrap();
    assert_eq!(c.read(file, 300_000), Ok("\0".repeat(300_000)));
    let (key, mut frames) = (attach(c, "f"), [Frame::NONE; 3]);
    for page in [16, 1 << 20, 15] {
        assert_eq!(c.fs.pages(key, page, &mut frames), Ok(3));
    }
    assert_eq!(frames, [Frame(3), Frame(1), Frame::NONE]);
    assert_eq!(c.stat("f").unwrap().blocks, 3 * 8);
    c.fs.allocate(file, 3, 16 * 4096, 4096, u64::MAX).unwrap();
    assert_eq!(c.peers.state().released, [1]);
    c.fs.truncate_file(file, 16 * 4096, u64::MAX).unwrap();
    assert_eq!(c.peers.state().released, [1, 2]);
    assert_eq!(c.fs.pages(key, 16, &mut frames), Ok(0));
}
