//! Mounts the disks, and leaves them clean.

use core::ffi::CStr;

use linux_raw_sys::errno::{EINVAL, EMEDIUMTYPE, ENOENT, ENXIO};
use linux_raw_sys::general::{MNT_DETACH, MS_MOVE, MS_RDONLY, MS_REMOUNT, O_RDONLY};
use tessera_launch_protocol::UUID_PREFIX;

use crate::console::Console;
use crate::path::Path;
use crate::sys::{self, Errno, Fd};
use crate::{Failure, Step, setup};

const DATA: &CStr = c"/data";
/// An SD card is found in the background, and on a busy host that takes long.
const PATIENCE_MILLIS: u32 = 30_000;
/// As many as a usual GPT has room for.
const PARTITIONS: u32 = 128;
const MAGIC_OFFSET: u64 = 0x438;
const UUID_OFFSET: u64 = 0x468;
const MAGIC: [u8; 2] = [0x53, 0xef];

/// Makes the file system of the device `name` the root, and takes `/dev` along.
pub fn enter_root(name: &str) -> Result<(), Failure> {
    const NEW: &CStr = c"/root";
    let device = name.strip_prefix(UUID_PREFIX).map_or_else(|| find(name), find_by_uuid);
    let device = device.step("find the root on any disk that the system has a driver for")?;
    setup::make_folder(NEW)
        .and_then(|()| sys::mount(&device, NEW, c"ext4", 0, None))
        .step("mount the root's disk")?;
    let enter = || {
        sys::chdir(NEW)?;
        setup::make_folder(c"dev")?;
        sys::mount(c"/dev", c"dev", c"", MS_MOVE, None)?;
        match sys::pivot_root(c".", c".") {
            // Linux's first root cannot be left, only covered.
            Err(Errno(EINVAL)) => {
                sys::mount(c".", c"/", c"", MS_MOVE, None)?;
                sys::chroot(c".")
            }
            // The old root is now on top of the new one.
            pivoted => pivoted.and_then(|()| sys::unmount(c".", MNT_DETACH)),
        }
    };
    enter().step("enter the root")
}

/// Mounts the file system of the device `name` on `/data`.
pub fn mount_data(console: &Console, name: &str) -> Result<(), Failure> {
    let device = find(name).step("find an ext file system on the disk")?;
    setup::make_folder(DATA).step("make /data")?;
    let mount = |flags| sys::mount(&device, DATA, c"ext4", flags, None);
    // Linux gives several errors for an image that it can only read.
    mount(0)
        .or_else(|errno| mount(MS_RDONLY).map_err(|_| errno))
        .step("mount the disk on /data")?;
    if sys::is_read_only(DATA).step("look at /data")? {
        console.complain("the disk cannot be written, so /data is read-only");
    }
    Ok(())
}

/// Call this once the other processes are gone.
pub fn unmount_data() -> Result<(), Failure> {
    let written = Fd::open(DATA, O_RDONLY).and_then(|folder| folder.sync_file_system());
    // Unmounting alone fails under another mount, and does nothing while there is a bind mount.
    let sealed = sys::mount(c"", DATA, c"", MS_REMOUNT | MS_RDONLY, None);
    match (sys::unmount(DATA, 0), sealed) {
        // The command has unmounted it.
        (Err(Errno(EINVAL | ENOENT)), _) => return Ok(()),
        (unmounted, sealed) => unmounted.or_else(|errno| sealed.map_err(|_| errno)),
    }
    .step("unmount /data")?;
    written.step("write everything to /data")
}

/// The first ext partition of the device `name`, or else the device itself.
fn find(name: &str) -> sys::Result<Path> {
    let whole = Path::new(format_args!("/dev/{name}"));
    // Opening it also waits until Linux has read its partition table.
    let opened = || Fd::open(&whole, O_RDONLY);
    setup::retry(PATIENCE_MILLIS, || !matches!(opened(), Err(Errno(ENOENT | ENXIO))));
    let joint = if name.ends_with(|c: char| c.is_ascii_digit()) { "p" } else { "" };
    for number in 1..=PARTITIONS {
        let partition = Path::new(format_args!("/dev/{name}{joint}{number}"));
        if is_ext(&partition) == Ok(true) {
            return Ok(partition);
        }
    }
    if is_ext(&whole)? { Ok(whole) } else { Err(Errno(EMEDIUMTYPE)) }
}

fn find_by_uuid(digits: &str) -> sys::Result<Path> {
    let (uuid, mut found) = (u128::from_str_radix(digits, 16).map_err(|_| Errno(EINVAL))?, None);
    let has_it = |name: &str| {
        let (path, mut own) = (Path::checked(format_args!("/dev/{name}"))?, [0; 16]);
        Fd::open(&path, O_RDONLY).ok()?.read_at(&mut own, UUID_OFFSET).ok()?;
        (u128::from_be_bytes(own) == uuid).then_some(path)
    };
    setup::retry(PATIENCE_MILLIS, || {
        found = Fd::open(c"/dev", O_RDONLY)
            .and_then(|all| all.find_block_device(has_it))
            .ok()
            .flatten();
        found.is_some()
    });
    found.ok_or(Errno(ENOENT))
}

/// Leaves a root that is on a disk clean. Call this once the other processes are gone.
pub fn seal_root() -> Result<(), Failure> {
    sys::mount(c"", c"/", c"", MS_REMOUNT | MS_RDONLY, None).step("make the root read-only")
}

fn is_ext(device: &CStr) -> sys::Result<bool> {
    Ok(Fd::open(device, O_RDONLY)?.read_at(&mut [0; 2], MAGIC_OFFSET)? == MAGIC)
}
