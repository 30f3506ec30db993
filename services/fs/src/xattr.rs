//! Extended attributes, in the namespaces `user`, `trusted` and `security`.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    CAP_SYS_ADMIN, S_ISVTX, XATTR_CREATE, XATTR_LIST_MAX, XATTR_REPLACE, XATTR_SIZE_MAX,
};
use tessera_interfaces::Result;
use tessera_runtime::account::{self, Charge};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::budget;
use crate::context::{READ, User, WRITE};
use crate::copy::{joined, room_for};
use crate::inode::{Inode, Kind, PROTECTED};
use crate::mount::Place;

const USER: &[u8] = b"user.";
const TRUSTED: &[u8] = b"trusted.";
const SECURITY: &[u8] = b"security.";
/// `exec` would not honour it, so it cannot be set.
const CAPABILITIES: &[u8] = b"security.capability";

/// Where an inode's attributes are kept. A change also sets its time of change.
pub trait Xattrs {
    fn get(&self, inode: &Inode, name: &[u8]) -> Result<Vec<u8>>;
    /// `visit` runs under a lock.
    fn list(&self, inode: &Inode, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
    /// `flags` may have `XATTR_CREATE` and `XATTR_REPLACE`.
    fn set(&self, inode: &Inode, name: &[u8], value: Vec<u8>, flags: u32) -> Result<()>;
    fn remove(&self, inode: &Inode, name: &[u8]) -> Result<()>;
}

fn prefix_of(name: &[u8]) -> Option<&'static [u8]> {
    [USER, TRUSTED, SECURITY].into_iter().find(|prefix| name.starts_with(prefix))
}

pub struct Xattr {
    name: Vec<u8>,
    value: Vec<u8>,
    _charge: Charge,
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
        let prefix = prefix_of(name);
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

    fn xattrs(&self) -> &dyn Xattrs {
        self.inode.node.xattrs().unwrap_or(&InMemory)
    }

    pub fn get_xattr(&self, user: &User, name: &[u8], into: LeaseMut<'_>) -> Result<usize> {
        self.check_xattr(user, name, READ)?;
        answer(&self.xattrs().get(&self.inode, name)?, into)
    }

    pub fn list_xattrs(&self, user: &User, into: LeaseMut<'_>) -> Result<usize> {
        let mut list = Vec::new();
        self.xattrs().list(&self.inode, &mut |name| {
            if prefix_of(name).is_some_and(|prefix| prefix != TRUSTED || user.has(CAP_SYS_ADMIN)) {
                list.try_reserve(name.len() + 1).map_err(|_| Errno::ENOMEM)?;
                list.extend(name.iter().chain(b"\0"));
            }
            Ok(())
        })?;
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
        self.inode.node.note_writer(user);
        self.xattrs().set(&self.inode, name, value, flags)
    }

    pub fn remove_xattr(&self, user: &User, name: &[u8]) -> Result<()> {
        self.check_xattr(user, name, WRITE)?;
        self.xattrs().remove(&self.inode, name)
    }
}

/// Those in an inode's state.
struct InMemory;

impl Xattrs for InMemory {
    fn get(&self, inode: &Inode, name: &[u8]) -> Result<Vec<u8>> {
        let state = inode.state.lock();
        let index = position(&state.xattrs, name).map_err(|_| Errno::ENODATA)?;
        joined(&state.xattrs[index].value, b"")
    }

    fn list(&self, inode: &Inode, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        inode.state.lock().xattrs.iter().try_for_each(|xattr| visit(&xattr.name))
    }

    fn set(&self, inode: &Inode, name: &[u8], value: Vec<u8>, flags: u32) -> Result<()> {
        budget::admit_stored(0)?;
        let _charge =
            Charge::new(account::Kind::Files, size_of::<Xattr>() + name.len() + value.len())?;
        let xattr = Xattr { name: joined(name, b"")?, value, _charge };
        inode.change(|state, _| {
            match position(&state.xattrs, name) {
                Ok(_) if flags & XATTR_CREATE != 0 => return Err(Errno::EEXIST),
                Err(_) if flags & XATTR_REPLACE != 0 => return Err(Errno::ENODATA),
                Ok(index) => state.xattrs[index] = xattr,
                Err(index) => {
                    state.xattrs.try_reserve(1).map_err(|_| Errno::ENOSPC)?;
                    state.xattrs.insert(index, xattr);
                }
            }
            Ok(())
        })
    }

    fn remove(&self, inode: &Inode, name: &[u8]) -> Result<()> {
        inode.change(|state, _| {
            state.xattrs.remove(position(&state.xattrs, name).map_err(|_| Errno::ENODATA)?);
            Ok(())
        })
    }
}
