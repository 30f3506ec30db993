//! Extended attributes, in the namespaces `user`, `trusted` and `security`.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, S_ISVTX, XATTR_CREATE, XATTR_LIST_MAX, XATTR_REPLACE, XATTR_SIZE_MAX,
};
use tessera_interfaces::Result;
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::budget;
use crate::context::{READ, User, WRITE};
use crate::copy::{joined, room_for};
use crate::inode::{Kind, PROTECTED};
use crate::mount::Place;

const USER: &[u8] = b"user.";
const TRUSTED: &[u8] = b"trusted.";
const SECURITY: &[u8] = b"security.";
/// `exec` would not honour it, so it cannot be set.
const CAPABILITIES: &[u8] = b"security.capability";

pub struct Xattr {
    name: Vec<u8>,
    value: Vec<u8>,
}

fn position(xattrs: &[Xattr], name: &[u8]) -> core::result::Result<usize, usize> {
    xattrs.binary_search_by(|xattr| xattr.name[..].cmp(name))
}

/// An empty buffer asks only for the length.
fn answer(bytes: &[u8], mut into: LeaseMut<'_>) -> Result<usize> {
    match into.len() {
        0 => Ok(bytes.len()),
        _ if bytes.len() > XATTR_LIST_MAX as usize => Err(Errno::E2BIG),
        room if room < bytes.len() => Err(Errno::ERANGE),
        _ => into.write_all(bytes).map(|()| bytes.len()),
    }
}

impl Place {
    fn check_xattr(&self, user: &User, name: &[u8], wanted: u32) -> Result<()> {
        let (inode, writing) = (&*self.inode, wanted == WRITE);
        if writing {
            self.mount.check_writable()?;
            inode.refuse_if(PROTECTED)?;
        }
        let prefix = [USER, TRUSTED, SECURITY].into_iter().find(|it| name.starts_with(it));
        let sticky = inode.permissions.load(Relaxed) & S_ISVTX != 0;
        let allowed = match (prefix.ok_or(Errno::EOPNOTSUPP)?, inode.kind) {
            (TRUSTED, _) => user.has(CAP_SYS_ADMIN),
            (SECURITY, _) => !writing || user.has(CAP_SYS_ADMIN),
            (_, Kind::Directory) if writing && sticky && !user.owns(inode) => false,
            (_, Kind::Regular | Kind::Directory) => user.check(inode, wanted).map(|()| true)?,
            _ => false,
        };
        if !allowed {
            Err(if writing { Errno::EPERM } else { Errno::ENODATA })
        } else if !self.mount.volume.system.stores_names() {
            Err(Errno::EOPNOTSUPP)
        } else if prefix == Some(name) {
            Err(Errno::EINVAL)
        } else {
            Ok(())
        }
    }

    pub fn get_xattr(&self, user: &User, name: &[u8], into: LeaseMut<'_>) -> Result<usize> {
        self.check_xattr(user, name, READ)?;
        let state = self.inode.state.lock();
        let index = position(&state.xattrs, name).map_err(|_| Errno::ENODATA)?;
        let value = joined(&state.xattrs[index].value, b"")?;
        drop(state);
        answer(&value, into)
    }

    pub fn list_xattrs(&self, user: &User, into: LeaseMut<'_>) -> Result<usize> {
        let state = self.inode.state.lock();
        let names = state.xattrs.iter().map(|xattr| &xattr.name);
        let names = names.filter(|name| !name.starts_with(TRUSTED) || user.has(CAP_SYS_ADMIN));
        let mut list = room_for(names.clone().map(|name| name.len() + 1).sum())?;
        list.extend(names.flat_map(|name| name.iter().chain(b"\0")));
        drop(state);
        answer(&list, into)
    }

    pub fn set_xattr(&self, user: &User, name: &[u8], from: Lease<'_>, flags: u32) -> Result<()> {
        if from.len() > XATTR_SIZE_MAX as usize {
            return Err(Errno::E2BIG);
        }
        let mut value = room_for(from.len())?;
        value.resize(from.len(), 0);
        from.read_exact(&mut value)?;
        self.check_xattr(user, name, WRITE)?;
        if name == CAPABILITIES {
            return Err(Errno::EOPNOTSUPP);
        }
        budget::admit_stored(0)?;
        self.inode.change(|state, _| {
            match position(&state.xattrs, name) {
                Ok(_) if flags & XATTR_CREATE != 0 => return Err(Errno::EEXIST),
                Err(_) if flags & XATTR_REPLACE != 0 => return Err(Errno::ENODATA),
                Ok(index) => state.xattrs[index].value = value,
                Err(index) => {
                    state.xattrs.try_reserve(1).map_err(|_| Errno::ENOSPC)?;
                    state.xattrs.insert(index, Xattr { name: joined(name, b"")?, value });
                }
            }
            Ok(())
        })
    }

    pub fn remove_xattr(&self, user: &User, name: &[u8]) -> Result<()> {
        self.check_xattr(user, name, WRITE)?;
        self.inode.change(|state, _| {
            state.xattrs.remove(position(&state.xattrs, name).map_err(|_| Errno::ENODATA)?);
            Ok(())
        })
    }
}
