//! Path walks, permissions and mounts.

use super::*;

#[test]
fn a_trailing_slash_needs_a_directory() {
    let c = Client::new(&["d/", "d/f"]);
    c.symlink("l", "d/f");
    for path in ["d/f/", "d/f/.", "d/f/..", "l/"] {
        assert_eq!(c.inode(path), Err(Errno::ENOTDIR), "{path}");
    }
    assert_eq!(c.inode("//d/.././d//").unwrap(), c.inode("d").unwrap());
    assert_eq!(c.open("new/", OpenFlags::CREATE), Err(Errno::EISDIR));
    assert_eq!(c.inode(&"x".repeat(256)), Err(Errno::ENAMETOOLONG));
}

#[test]
fn a_walk_follows_forty_links_and_no_more() {
    let c = Client::new(&["l0"]);
    (1..=41).for_each(|n| c.symlink(&format!("l{n}"), &format!("/l{}", n - 1)));
    assert_eq!(c.inode("l40").unwrap(), c.inode("l0").unwrap());
    assert_eq!(c.inode("l41"), Err(Errno::ELOOP));
    assert_eq!(c.open("l1", OpenFlags::NO_FOLLOW), Err(Errno::ELOOP));
}

#[test]
fn creating_through_a_dangling_link_makes_its_target() {
    let c = Client::new(&["d/"]);
    c.symlink("d/l", "../target");
    assert_eq!(c.open("d/l", OpenFlags::CREATE | OpenFlags::EXCLUSIVE), Err(Errno::EEXIST));
    c.open("d/l", OpenFlags::CREATE).unwrap();
    assert_eq!(c.stat("/target").unwrap().mode, 0o100644);
}

#[test]
fn dot_dot_crosses_mounts_and_stops_at_the_root() {
    let c = Client::new(&["jail/", "jail/m/"]);
    let jail = c.inode("jail");
    c.mount("jail/m", "tmpfs", "mode=700").unwrap();
    assert_eq!(c.stat("jail/m").unwrap().mode, 0o40700);
    c.fs.chdir(c.at, b"jail/m").unwrap();
    assert_eq!((c.cwd().unwrap().as_str(), c.inode("..")), ("/jail/m", jail));
    c.fs.chroot(c.at, b"..").unwrap();
    assert_eq!((c.cwd().unwrap().as_str(), c.inode("../../..")), ("/m", jail));
}

#[test]
fn a_mount_in_use_stays() {
    let c = Client::new(&["m/"]);
    assert_eq!(c.mount("m", "nfs", ""), Err(Errno::ENODEV));
    assert_eq!(c.mount("m", "tmpfs", "colour=1"), Err(Errno::EINVAL));
    c.mount("m", "tmpfs", "").unwrap();
    let file = c.open("m/f", OpenFlags::CREATE).unwrap();
    assert_eq!(c.fs.unmount(c.at, b"m", 0), Err(Errno::EBUSY));
    assert_eq!(c.fs.unlink(c.at, b"m", true), Err(Errno::EBUSY));
    c.fs.close(file).unwrap();
    c.fs.unmount(c.at, b"m", 0).unwrap();
    assert_eq!(c.inode("m/f"), Err(Errno::ENOENT));
}

#[test]
fn permissions_sticky_and_set_gid_directories_hold() {
    let root = Client::new(&["secret/", "secret/f", "tmp/"]);
    root.fs.set_mode(root.at, b"secret", true, 0o700).unwrap();
    root.fs.set_owner(root.at, b"tmp", true, u32::MAX, 50).unwrap();
    root.fs.set_mode(root.at, b"tmp", true, 0o3777).unwrap();
    let (one, two) = (root.user(1), root.user(2));
    assert_eq!(one.inode("secret/f"), Err(Errno::EACCES));
    assert_eq!(one.open("f", OpenFlags::CREATE), Err(Errno::EACCES));
    one.fs.make_directory(one.at, b"tmp/d", 0o777).unwrap();
    assert_eq!(one.stat("tmp/d").map(|s| (s.mode, s.uid, s.gid)), Ok((0o42755, 1, 50)));
    assert_eq!(two.fs.unlink(two.at, b"tmp/d", true), Err(Errno::EPERM));
    assert_eq!(one.fs.unlink(one.at, b"tmp/d", true), Ok(()));
    assert_eq!(root.open("secret/f", OpenFlags::EXECUTE), Err(Errno::EACCES));
}

#[test]
fn a_closed_handle_does_not_name_its_successor() {
    let c = Client::new(&[]);
    let old = c.open("/dev/null", OpenFlags::empty()).unwrap();
    c.fs.close(old).unwrap();
    let new = c.open("/dev/null", OpenFlags::empty()).unwrap();
    assert_eq!((c.fs.close(old), c.fs.close(new)), (Err(Errno::EBADF), Ok(())));
}

#[test]
fn a_deep_tree_is_freed_without_recursion() {
    let work = || {
        let c = Client::new(&["m/"]);
        c.mount("m", "tmpfs", "").unwrap();
        c.fs.chdir(c.at, b"m").unwrap();
        for _ in 0..5000 {
            c.fs.make_directory(c.at, b"d", 0o755).unwrap();
            c.fs.chdir(c.at, b"d").unwrap();
        }
        let deepest = alloc::sync::Arc::downgrade(&c.fs.find(c.at, b"", true).unwrap().1.inode);
        c.fs.chdir(c.at, b"/").unwrap();
        c.fs.unmount(c.at, b"m", 0).unwrap();
        assert_eq!(deepest.strong_count(), 0);
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}
