//! A block device's `ioctl` commands.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::CAP_SYS_ADMIN;
use linux_raw_sys::ioctl::*;
use tessera_interfaces::disks::HDIO_GETGEO;
use tessera_interfaces::process_info::Status;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::{Immutable, IntoBytes};

use super::{Opened, SECTOR};
use crate::Fs;

/// `struct hd_geometry`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
struct Geometry {
    heads: u8,
    sectors: u8,
    cylinders: u16,
    _padding: u32,
    start: u64,
}

impl Fs {
    fn require_administrator(&self) -> Result<()> {
        let (thread, mut status) = (Pid(self.processes.current()?.1), Status::default());
        self.processes.status(thread, true, &mut status)?;
        status.capabilities.effective.require(CAP_SYS_ADMIN).map_err(|_| Errno::EACCES)
    }

    #[inline(never)]
    pub(crate) fn control_block(
        &self,
        opened: &Opened,
        command: u32,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<u64> {
        let device = &opened.device;
        let mut answer = |bytes: &[u8]| output.write_all(bytes);
        match command {
            BLKGETSIZE64 => answer(device.bytes().as_bytes()),
            BLKGETSIZE => answer((device.bytes() / SECTOR).as_bytes()),
            BLKSSZGET | BLKPBSZGET | BLKIOMIN => answer(device.sector().as_bytes()),
            BLKBSZGET => answer((PAGE_SIZE as u32).as_bytes()),
            BLKIOOPT | BLKALIGNOFF | BLKDISCARDZEROES => answer(0u32.as_bytes()),
            BLKROGET => answer(u32::from(device.is_read_only()).as_bytes()),
            BLKRAGET | BLKFRAGET => answer((self.cache.max_read_ahead() / SECTOR).as_bytes()),
            BLKSECTGET => answer(((self.cache.max_read_ahead() / SECTOR) as u16).as_bytes()),
            BLKROTATIONAL => answer(0u16.as_bytes()),
            HDIO_GETGEO => {
                // Linux makes up the same for a virtio disk.
                let (heads, sectors, start) = (64, 32, device.range.start / SECTOR);
                let cylinders = (device.disk.geometry.bytes / SECTOR / (64 * 32)) as u16;
                answer(Geometry { heads, sectors, cylinders, _padding: 0, start }.as_bytes())
            }
            BLKROSET => self.require_administrator().and_then(|()| {
                let mut on = 0u32;
                input
                    .read_exact(on.as_mut_bytes())
                    .map(|()| device.protected.store(on != 0, Relaxed))
            }),
            BLKFLSBUF => self.require_administrator().map(|()| device.empty_cache()),
            BLKRRPART => self.require_administrator().and_then(|()| self.rescan(device)),
            BLKDISCARD | BLKSECDISCARD | BLKZEROOUT if !opened.writable => Err(Errno::EBADF),
            BLKDISCARD | BLKSECDISCARD => Err(Errno::EOPNOTSUPP),
            BLKZEROOUT => {
                let mut range = [0u64; 2];
                input.read_exact(range.as_mut_bytes())?;
                let bytes = range[0]..range[0].wrapping_add(range[1]);
                opened.check_range(&bytes).and_then(|()| opened.write_zeros(bytes))
            }
            _ => Err(Errno::ENOTTY),
        }
        .map(|()| 0)
    }
}
