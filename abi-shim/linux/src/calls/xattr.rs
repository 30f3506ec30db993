//! Calls on extended attributes. Each has three forms, which differ in how they name the file.

use core::mem::MaybeUninit;

use linux_raw_sys::general::{XATTR_CREATE, XATTR_NAME_MAX, XATTR_REPLACE, XATTR_SIZE_MAX};
use tessera_interfaces::files::{At, XattrFlags};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::descriptors::Fd;
use crate::location::Path;
use crate::task::Task;
use crate::user::{UserPtr, only};
use crate::{FILES, Result};

/// The first argument is a path, a path that may end in a link, or a descriptor.
pub const PATH: u8 = 0;
pub const LINK: u8 = 1;
pub const FILE: u8 = 2;

type Bytes = UserPtr<u8>;

fn locate<const BY: u8, R>(
    task: &Task,
    subject: u64,
    body: impl FnOnce(At, &[u8]) -> Result<R>,
) -> Result<R> {
    match BY {
        FILE => body(task.at(task.descriptors.file(Fd(subject as u32))?.id), b""),
        _ => task.locate_path(Path::new(subject), body),
    }
}

fn locate_named<const BY: u8, R>(
    task: &Task,
    subject: u64,
    name: Bytes,
    body: impl FnOnce(At, &[u8], &[u8]) -> Result<R>,
) -> Result<R> {
    let mut buffer = [const { MaybeUninit::uninit() }; XATTR_NAME_MAX as usize + 1];
    locate::<BY, R>(task, subject, |at, path| match name.read_string(&mut buffer) {
        Ok([]) | Err(Errno::ENAMETOOLONG) => Err(Errno::ERANGE),
        name => body(at, path, name?),
    })
}

/// It is checked only as far as it is used.
fn room(into: Bytes, len: usize) -> LeaseMut<'static> {
    LeaseMut::application(into.address(), len.min(XATTR_SIZE_MAX as usize))
}

pub fn get<const BY: u8>(
    task: &mut Task,
    subject: u64,
    name: Bytes,
    into: Bytes,
    len: usize,
) -> Result<usize> {
    locate_named::<BY, _>(task, subject, name, |at, path, name| {
        FILES.get_xattr(at, path, BY == PATH, name, room(into, len))
    })
}

pub fn list<const BY: u8>(task: &mut Task, subject: u64, into: Bytes, len: usize) -> Result<usize> {
    locate::<BY, _>(task, subject, |at, path| {
        FILES.list_xattrs(at, path, BY == PATH, room(into, len))
    })
}

pub fn set<const BY: u8>(
    task: &mut Task,
    subject: u64,
    name: Bytes,
    value: Bytes,
    len: usize,
    flags: u32,
) -> Result<()> {
    only(flags, XATTR_CREATE | XATTR_REPLACE)?;
    let mut flags = XattrFlags::from_bits_truncate(flags as u8);
    flags.set(XattrFlags::FOLLOW, BY == PATH);
    let value = Lease::application(value.address(), len);
    locate_named::<BY, _>(task, subject, name, |at, path, name| {
        FILES.set_xattr(at, path, name, value, flags)
    })
}

pub fn remove<const BY: u8>(task: &mut Task, subject: u64, name: Bytes) -> Result<()> {
    locate_named::<BY, _>(task, subject, name, |at, path, name| {
        FILES.remove_xattr(at, path, BY == PATH, name)
    })
}
