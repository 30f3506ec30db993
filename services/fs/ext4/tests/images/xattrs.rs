//! Extended attributes.

use tessera_ext4::{Content, Errno, XattrMode};

use crate::image::{EXT4, Image};
use crate::{NOW, ROOT, SUPERUSER, delete, errno, make};

#[test]
fn attributes_pass_to_and_from_debugfs() {
    let image = Image::new(EXT4, 16);
    let long = "v".repeat(300);
    image.edit(&format!("mkdir d\nea_set d user.theirs short\nea_set d trusted.long {long}"));
    let mut volume = image.mount();
    let inode = volume.lookup(ROOT, b"d").unwrap();
    assert_eq!(volume.xattr(inode, b"user.theirs").unwrap(), b"short");
    assert_eq!(volume.xattr(inode, b"trusted.long").unwrap(), long.as_bytes());
    let mut set = |name: &str, value: &[u8], mode| {
        errno(volume.set_xattr(inode, name.as_bytes(), value, mode, SUPERUSER))
    };
    assert_eq!(set("user.\u{f6}urs", b"small", XattrMode::Create), None);
    assert_eq!(set("security.big", &[b'b'; 2000], XattrMode::Either), None);
    assert_eq!(set("user.theirs", b"", XattrMode::Create), Some(Errno::EEXIST));
    assert_eq!(set("user.absent", b"", XattrMode::Replace), Some(Errno::ENODATA));
    assert_eq!(set("user.theirs", &[0; 2000], XattrMode::Replace), Some(Errno::ENOSPC));
    assert_eq!(set("system.posix_acl_access", b"", XattrMode::Either), Some(Errno::EOPNOTSUPP));
    image.finish(volume);
    assert!(image.debugfs("ea_get d user.\u{f6}urs").contains("small"));
    assert!(image.debugfs("ea_get d user.theirs").contains("short"));
    assert!(image.debugfs("ea_get d security.big").contains(&"b".repeat(2000)));
}

#[test]
fn a_shared_block_is_copied_before_it_is_changed_and_freed_by_its_last_user() {
    let image = Image::new(EXT4, 16);
    let mut volume = image.mount();
    let files = ["a", "b", "c"].map(|name| make(&mut volume, ROOT, name, Content::Regular));
    let free = volume.statistics().free_blocks;
    volume.set_xattr(files[0], b"user.x", &[1; 500], XattrMode::Either, SUPERUSER).unwrap();
    image.finish(volume);
    let stat = image.debugfs("stat a");
    let block = stat.split_once("File ACL: ").unwrap().1.split_whitespace().next().unwrap();
    image.edit(&format!("sif b file_acl {block}\nsif c file_acl {block}"));
    image.repair("-fy");

    let mut volume = image.mount();
    assert_eq!(volume.statistics().free_blocks, free - 1);
    volume.set_xattr(files[1], b"user.x", &[2; 500], XattrMode::Replace, SUPERUSER).unwrap();
    delete(&mut volume, ROOT, "a");
    assert_eq!(volume.xattr(files[2], b"user.x").unwrap(), [1; 500]);
    image.finish(volume);

    let mut volume = image.mount();
    volume.remove_xattr(files[1], b"user.x", NOW).unwrap();
    delete(&mut volume, ROOT, "c");
    assert_eq!(volume.statistics().free_blocks, free);
    image.finish(volume);
}
