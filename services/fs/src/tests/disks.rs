//! Block devices as files.

use linux_raw_sys::general::{SEEK_END, SEEK_SET};
use linux_raw_sys::ioctl::{BLKGETSIZE64, BLKRRPART};

use super::drive::{Drive, VDA};
use super::*;

/// It ends in the middle of a page.
const SECTORS: usize = 101;

/// With partitions that have these first sectors and lengths.
fn disk(partitions: &[[u32; 2]]) -> Vec<u8> {
    let mut bytes = vec![0; SECTORS * 512];
    for (entry, [first, count]) in bytes[446..510].chunks_mut(16).zip(partitions) {
        entry[4] = 0x83;
        entry[8..].copy_from_slice([first.to_le_bytes(), count.to_le_bytes()].as_flattened());
    }
    bytes[510..512].copy_from_slice(&[0x55, 0xaa]);
    bytes
}

fn system(partitions: &[[u32; 2]]) -> (Client, &'static Drive) {
    let c = Client::new(&["/proc/", "/sys/"]);
    c.mount("/proc", "proc", "").and(c.mount("/sys", "sysfs", "")).unwrap();
    (c, Drive::attach(c, disk(partitions)))
}

fn ioctl(c: Client, file: FileId, command: u32) -> Result<u64> {
    let mut answer = [0; 8];
    c.fs.ioctl(file, command, 0, Lease::new(&[]), LeaseMut::new(&mut answer))?;
    Ok(u64::from_ne_bytes(answer))
}

#[test]
fn a_partition_is_a_window_on_its_disk_that_ends_with_enospc() {
    let (c, drive) = system(&[[10, 9]]);
    let file = c.open("/dev/vda1", OpenFlags::READ_WRITE).unwrap();
    assert_eq!(ioctl(c, file, BLKGETSIZE64), Ok(9 * 512));
    assert_eq!(c.fs.seek(file, 9 * 512 + 1, SEEK_SET), Err(Errno::EINVAL));
    c.fs.seek(file, -2, SEEK_END).unwrap();
    assert_eq!([c.write(file, "abc"), c.write(file, "c")], [Ok(2), Err(Errno::ENOSPC)]);
    assert_eq!(drive.platter().writes, []);
    c.fs.close(file).unwrap();
    assert_eq!(drive.platter().bytes[19 * 512 - 3..][..4], *b"\0ab\0");
    assert_eq!(c.peers.state().cached.len(), 0);
}

#[test]
fn fsync_flushes_and_outlasts_a_restart_of_the_container() {
    let (c, drive) = system(&[]);
    let file = c.open("/dev/vda", OpenFlags::READ_WRITE).unwrap();
    c.write(file, "kept").unwrap();
    drive.platter().down = 1;
    assert_eq!(c.fs.sync(file), Ok(()));
    let platter = drive.platter();
    assert_eq!((&platter.bytes[..4], platter.flushes, platter.down), (&b"kept"[..], 1, 0));
}

#[test]
fn a_disk_whose_container_ends_during_its_registration_is_registered_afresh() {
    let (c, drive) = (Client::new(&[]), &*Box::leak(Box::new(Drive::default())));
    drive.platter().bytes = disk(&[[10, 10]]);
    drive.platter().down = 1;
    assert_eq!((drive.register(c), c.fs.disks.all().len()), (Err(Errno::EIO), 0));
    drive.platter().has_died = false;
    assert_eq!((drive.register(c), c.fs.disks.all().len()), (Ok(()), 2));
}

#[test]
fn a_claim_excludes_what_overlaps_it() {
    let (c, _) = system(&[[10, 10], [20, 10]]);
    let first = c.open("/dev/vda1", OpenFlags::EXCLUSIVE).unwrap();
    let refusals = ["/dev/vda", "/dev/vda1"].map(|path| c.open(path, OpenFlags::EXCLUSIVE));
    assert_eq!(refusals, [Err(Errno::EBUSY); 2]);
    c.fs.close(c.open("/dev/vda2", OpenFlags::EXCLUSIVE).unwrap()).unwrap();
    c.open("/dev/vda", OpenFlags::empty()).unwrap();
    c.fs.close(first).unwrap();
    assert!(c.fs.disks.find(VDA).unwrap().claim().is_ok());
}

#[test]
fn the_table_is_read_again_only_while_no_partition_is_in_use() {
    let (c, drive) = system(&[[10, 10], [20, 10]]);
    let [whole, part] = ["/dev/vda", "/dev/vda2"].map(|it| c.open(it, OpenFlags::empty()).unwrap());
    drive.platter().bytes = disk(&[[40, 20]]);
    assert_eq!(
        [ioctl(c, whole, BLKRRPART), ioctl(c, part, BLKRRPART)],
        [Err(Errno::EBUSY), Err(Errno::EINVAL)]
    );
    c.fs.close(part).unwrap();
    assert_eq!(ioctl(c, whole, BLKRRPART), Ok(0));
    assert_eq!(c.inode("/dev/vda2"), Err(Errno::ENOENT));
    let show = |path| c.read(c.open(path, OpenFlags::empty()).unwrap(), 4096).unwrap();
    assert!(show("/proc/partitions").ends_with(" 50 vda\n 254        1         10 vda1\n"));
    assert_eq!(show("/sys/block/vda/vda1/start"), "40\n");
    assert_eq!(
        c.read_link("/sys/dev/block/254:1").unwrap(),
        "../../devices/virtual/block/vda/vda1"
    );
    assert_eq!(c.list("/sys/class/block"), ["vda", "vda1"]);
}
