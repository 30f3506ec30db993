//! Renaming, linking and listing.

use linux_raw_sys::general::{RENAME_EXCHANGE, RENAME_NOREPLACE};

use super::*;

fn rename(c: Client, from: &str, to: &str, flags: u32) -> Result<()> {
    c.fs.rename(c.at, from.as_bytes(), c.at, to.as_bytes(), flags)
}

#[test]
fn rename_refuses_what_linux_refuses() {
    let c = Client::new(&["a/", "a/b/", "e/", "f", "g", "m/"]);
    c.mount("m", "tmpfs", "").unwrap();
    for (from, to, flags, errno) in [
        ("a", "a/b/c", 0, Errno::EINVAL),
        ("a/b", "a", 0, Errno::ENOTEMPTY),
        ("e", "a", 0, Errno::ENOTEMPTY),
        ("f", "e", 0, Errno::EISDIR),
        ("e", "f", 0, Errno::ENOTDIR),
        ("f", "h/", 0, Errno::ENOTDIR),
        ("f", "g", RENAME_NOREPLACE, Errno::EEXIST),
        ("f", "h", RENAME_EXCHANGE, Errno::ENOENT),
        ("f", "m/f", 0, Errno::EXDEV),
        ("m", "n", 0, Errno::EBUSY),
        ("a/.", "n", 0, Errno::EBUSY),
    ] {
        assert_eq!(rename(c, from, to, flags), Err(errno), "{from} to {to}");
    }
}

#[test]
fn rename_keeps_link_counts_and_parents() {
    let c = Client::new(&["a/", "a/d/", "b/", "b/old/", "f"]);
    let links = || ["/a", "/b"].map(|path| c.stat(path).unwrap().links);
    c.fs.chdir(c.at, b"a/d").unwrap();
    rename(c, "/a/d", "/b/old", 0).unwrap();
    assert_eq!((links(), c.cwd().unwrap().as_str()), ([2, 3], "/b/old"));
    let file = c.inode("/f");
    rename(c, "/b/old", "/f", RENAME_EXCHANGE).unwrap();
    assert_eq!((links(), c.cwd().unwrap().as_str(), c.inode("/b/old")), ([2, 2], "/f", file));
    c.fs.unlink(c.at, b"/f", true).unwrap();
    assert_eq!((c.cwd(), c.open("x", OpenFlags::CREATE)), (Err(Errno::ENOENT), Err(Errno::ENOENT)));
}

#[test]
fn a_linked_file_is_named_as_it_was_opened() {
    let c = Client::new(&["d/", "a"]);
    c.fs.link(c.at, b"a", c.at, b"d/b", false).unwrap();
    for path in ["/a", "/d/b", "/a"] {
        let directory = c.open(path, OpenFlags::empty()).unwrap();
        assert_eq!(text(9, |into| c.fs.path_of(At { directory, ..c.at }, into)).unwrap(), path);
    }
}

#[test]
fn only_a_temporary_file_can_gain_a_first_name() {
    let c = Client::new(&[]);
    let flags = OpenFlags::TMPFILE | OpenFlags::DIRECTORY | OpenFlags::READ_WRITE;
    let link = |directory| c.fs.link(At { directory, ..c.at }, b"", c.at, b"named", false);
    assert_eq!(link(c.open("/", flags | OpenFlags::EXCLUSIVE).unwrap()), Err(Errno::ENOENT));
    assert_eq!(link(c.open("/", flags).unwrap()), Ok(()));
    assert_eq!(c.stat("named").unwrap().links, 1);
}

#[test]
fn a_listing_sees_each_name_once_while_they_are_removed() {
    let c = Client::new(&["d/"]);
    let mut names: Vec<_> = (0..500).map(|n| n.to_string()).collect();
    c.fs.chdir(c.at, b"d").unwrap();
    names.iter().for_each(|name| assert!(c.open(name, OpenFlags::CREATE).is_ok()));
    let directory = c.open(".", OpenFlags::DIRECTORY).unwrap();
    assert_eq!(c.fs.read_directory(directory, LeaseMut::new(&mut [0; 8])), Err(Errno::EINVAL));
    assert_eq!(c.entries(directory, 48), [".", ".."]);
    while let batch = c.entries(directory, 200)
        && !batch.is_empty()
    {
        for name in batch {
            c.fs.unlink(c.at, name.as_bytes(), false).unwrap();
            assert_eq!(Some(name), names.pop());
        }
    }
    assert_eq!((names.len(), c.fs.unlink(c.at, b"/d", true)), (0, Ok(())));
}
