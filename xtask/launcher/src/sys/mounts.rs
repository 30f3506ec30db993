//! The calls on whole file systems.

use core::ffi::CStr;

use linux_raw_sys::general::*;

use super::{Errno, Fd, Result};
use crate::arch;

pub fn mount(
    source: &CStr,
    path: &CStr,
    kind: &CStr,
    flags: u32,
    options: Option<&CStr>,
) -> Result<()> {
    let options = options.map_or(core::ptr::null(), CStr::as_ptr);
    call!(__NR_mount, source.as_ptr(), path.as_ptr(), kind.as_ptr(), flags, options).map(drop)
}

pub fn unmount(path: &CStr, flags: u32) -> Result<()> {
    call!(__NR_umount2, path.as_ptr(), flags).map(drop)
}

pub fn pivot_root(new: &CStr, old: &CStr) -> Result<()> {
    call!(__NR_pivot_root, new.as_ptr(), old.as_ptr()).map(drop)
}

pub fn chroot(path: &CStr) -> Result<()> {
    call!(__NR_chroot, path.as_ptr()).map(drop)
}

pub fn is_read_only(path: &CStr) -> Result<bool> {
    let mut words = [0_u64; size_of::<statfs>() / 8];
    call!(__NR_statfs, path.as_ptr(), words.as_mut_ptr())?;
    Ok(words[core::mem::offset_of!(statfs, f_flags) / 8] & u64::from(MS_RDONLY) != 0)
}

pub fn sync() -> Result<()> {
    call!(__NR_sync).map(drop)
}

impl Fd {
    pub fn sync_file_system(&self) -> Result<()> {
        call!(__NR_syncfs, self.0).map(drop)
    }
}
