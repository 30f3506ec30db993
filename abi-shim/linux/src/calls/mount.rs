//! Calls that change the tree of mounts.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{MS_MGC_MSK, MS_MGC_VAL};
use tessera_interfaces::files::MountRequest;
use tessera_runtime::Errno;

use crate::location::Path;
use crate::task::Task;
use crate::user::{PATH_MAX, UserPtr};
use crate::{FILES, Result};

fn optional_string(string: UserPtr<u8>, into: &mut [MaybeUninit<u8>]) -> Result<&[u8]> {
    if string.is_null() { Ok(&[]) } else { string.read_bounded(into) }
}

#[inline(never)]
fn request(kind: UserPtr<u8>, flags: u32, options: UserPtr<u8>) -> Result<MountRequest> {
    let mut buffers =
        ([const { MaybeUninit::uninit() }; 64], [const { MaybeUninit::uninit() }; 1024]);
    let kind = optional_string(kind, &mut buffers.0)?;
    let flags = if flags & MS_MGC_MSK == MS_MGC_VAL { flags & !MS_MGC_MSK } else { flags };
    MountRequest::new(kind, flags, optional_string(options, &mut buffers.1)?).ok_or(Errno::EINVAL)
}

pub fn mount(
    task: &mut Task,
    source: Path,
    target: Path,
    kind: UserPtr<u8>,
    flags: u32,
    options: UserPtr<u8>,
) -> Result<()> {
    let (request, mut buffer) =
        (request(kind, flags, options)?, [const { MaybeUninit::uninit() }; PATH_MAX]);
    let source = optional_string(source, &mut buffer)?;
    task.locate_path(target, |at, path| FILES.mount(at, path, &request, source))
}

pub fn umount2(task: &mut Task, path: Path, flags: u32) -> Result<()> {
    task.locate_path(path, |at, path| FILES.unmount(at, path, flags))
}

pub fn pivot_root(task: &mut Task, new_root: Path, put_old: Path) -> Result<()> {
    task.locate_path(new_root, |_, new_root| {
        task.locate_path(put_old, |at, put_old| FILES.pivot_root(at, new_root, put_old))
    })
}
