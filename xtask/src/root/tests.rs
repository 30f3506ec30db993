mod fuzz;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::rc::Rc;

use tar::EntryType;
use tessera_abi::archive::{Entry, Header};
use zerocopy::FromBytes;

use super::*;

/// A tar of `(type, path, contents or target)`, all with mode 4750 and owner 5:6.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, path, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o4750);
        header.set_uid(5);
        header.set_gid(6);
        header.set_mtime(7);
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_size(0);
            builder.append_link(&mut header, path, text).unwrap();
        } else {
            header.set_size(text.len() as u64);
            builder.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
    }
    builder.into_inner().unwrap()
}

fn import(tree: &mut Tree, bytes: &[u8]) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    import::tar(tree, file.path())
}

fn sample() -> Vec<u8> {
    tar(&[
        (EntryType::Directory, "./bin/", ""),
        (EntryType::Regular, "./bin/z", "program"),
        (EntryType::Link, "./bin/a", "./bin/z"),
        (EntryType::Symlink, "./bin/s", "z"),
        (EntryType::Regular, "./bin/empty", ""),
    ])
}

#[test]
fn a_package_lands_in_the_merged_usr_with_its_owners_and_links() {
    let mut tree = Tree::default();
    configure::skeleton(&mut tree).unwrap();
    import(&mut tree, &sample()).unwrap();
    assert!(matches!(tree.entry("/bin").unwrap().kind, Kind::Link(_)));
    let node = tree.entry("/usr/bin/z").unwrap();
    assert_eq!((node.mode(), node.uid, node.gid, node.mtime), (0o104750, 5, 6, 7));
    assert!(Rc::ptr_eq(node, tree.entry("/usr/bin/a").unwrap()));
    assert_eq!(tree.read("/bin/s").unwrap(), b"program");
}

#[test]
fn a_gzipped_root_reads_the_same_and_a_damaged_one_is_refused() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&sample()).unwrap();
    let (packed, mut tree) = (packer.finish().unwrap(), Tree::default());
    import(&mut tree, &packed).unwrap();
    assert_eq!(tree.read("/bin/a").unwrap(), b"program");

    let error = |bytes: &[u8]| import(&mut Tree::default(), bytes).unwrap_err().to_string();
    assert!(error(&packed[..packed.len() / 2]).contains("gzip"));
    assert!(error(&sample()[..1027]).contains("ends inside"));
    assert!(error(&[b'x'; 2000]).contains("not a tar"));
    assert!(error(&tar(&[(EntryType::Link, "a", "lost")])).contains("has no file"));
}

#[test]
fn links_resolve_inside_the_tree_and_circles_end() {
    let mut tree = Tree::default();
    tree.insert("/up", Node::link("../../../etc")).unwrap();
    tree.insert("/up/x", Node::file("x", 0o644)).unwrap();
    assert_eq!(tree.read("/etc/x").unwrap(), b"x");
    tree.insert("/loop", Node::link("/loop")).unwrap();
    assert!(tree.insert("/loop/x", Node::file("", 0)).is_err());
    assert!(tree.insert("/etc/x/y", Node::file("", 0)).is_err());
    assert!(tree.insert("/etc", Node::file("", 0)).is_err());
}

#[test]
fn added_files_keep_their_modes_and_belong_to_root() {
    let host = tempfile::tempdir().unwrap();
    let file = host.path().join("f");
    fs::write(&file, "text").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o751)).unwrap();
    symlink("f", host.path().join("l")).unwrap();

    let mut root = Root::default();
    configure::skeleton(&mut root.tree).unwrap();
    root.add(host.path(), "/tmp".as_ref()).unwrap();
    root.add(&file, "/bin".as_ref()).unwrap();
    assert_eq!(root.tree.get("/tmp").unwrap().mode(), 0o41777);
    assert_eq!(root.tree.read("/tmp/l").unwrap(), b"text");
    let node = root.tree.entry("/usr/bin/f").unwrap();
    assert_eq!((node.mode(), node.uid, node.gid), (0o100751, 0, 0));
    assert!(root.add(&file, "/dev/f".as_ref()).is_err());
}

#[test]
fn applets_do_not_shadow_real_programs() {
    let mut tree = Tree::default();
    tree.insert("/usr/bin/busybox", Node::file("x\0[\0[[\0cat\0ip\0ls\0after\0zz\0", 0o755))
        .unwrap();
    tree.insert("/usr/bin/ls", Node::file("real", 0o755)).unwrap();
    tree.insert("/usr/sbin/ip", Node::file("real", 0o755)).unwrap();
    busybox::link_applets(&mut tree).unwrap();
    let names = ["[", "[[", "busybox", "cat", "ls"].map(|name| Path::new("/usr/bin").join(name));
    assert_eq!(tree.below("/usr/bin"), names);
    assert_eq!(tree.read("/usr/bin/ls").unwrap(), b"real");
}

#[test]
fn the_root_archive_has_each_file_once_on_pages_of_its_own() {
    let (mut tree, mut bytes) = (Tree::default(), Vec::new());
    import(&mut tree, &sample()).unwrap();
    tree.insert("/null", Node::new(Kind::Character(1, 3), 0o666)).unwrap();
    let archive = archive::Archive::new(&tree).unwrap();
    archive.write(&mut bytes).unwrap();
    assert_eq!((bytes.len(), archive.size()), (8192, 8192));

    let (header, mut rest) = Header::read_from_prefix(&bytes).unwrap();
    let mut entries = Vec::new();
    for _ in 0..header.entries {
        let (entry, next) = Entry::read_from_prefix(rest).unwrap();
        entries.push(entry);
        rest = next;
    }
    let name =
        |e: &Entry| str::from_utf8(&rest[e.name_offset as usize..][..e.name_len as usize]).unwrap();
    let shape: Vec<_> = entries.iter().map(|e| (name(e), e.parent, e.link, e.size)).collect();
    let files =
        [("a", 1, 0, 7), ("empty", 1, 0, 0), ("s", 1, 0, 1), ("z", 1, 2, 7), ("null", 0, 0, 0)];
    assert_eq!(shape, [&[("", 0, 0, 0), ("bin", 0, 0, 0)][..], &files].concat());
    assert_eq!((entries[2].data, entries[5].data), (4096, 4096));
    assert_eq!(&bytes[4096..4104], b"program\0");
    assert_eq!(rest[entries[4].data as usize], b'z');
    assert_eq!((entries[6].mode, entries[6].data), (0o20666, 1 << 32 | 3));
}

#[test]
fn the_initramfs_gives_hard_links_one_inode_and_one_copy() {
    let (mut tree, mut bytes) = (Tree::default(), Vec::new());
    import(&mut tree, &sample()).unwrap();
    cpio::write(&tree, &mut bytes).unwrap();

    let (mut rest, mut seen) = (str::from_utf8(&bytes).unwrap(), Vec::new());
    while !rest.is_empty() {
        let field = |index: usize| usize::from_str_radix(&rest[6 + 8 * index..][..8], 16).unwrap();
        let data = (110 + field(11)).next_multiple_of(4);
        seen.push((&rest[110..109 + field(11)], field(0), field(4), &rest[data..][..field(6)]));
        rest = &rest[(data + field(6)).next_multiple_of(4)..];
    }
    assert_eq!(seen[2], ("bin/a", 3, 2, "program"));
    assert_eq!(seen[4..], [("bin/s", 5, 1, "z"), ("bin/z", 3, 2, ""), ("TRAILER!!!", 0, 0, "")]);
}
