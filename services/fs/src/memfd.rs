//! `memfd_create`, and the seals that make such a file safe to share.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    F_SEAL_EXEC, F_SEAL_FUTURE_WRITE, F_SEAL_GROW, F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_WRITE,
    MFD_ALLOW_SEALING, MFD_EXEC, MFD_NOEXEC_SEAL,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{ContextId, FileId, OpenFlags};
use tessera_runtime::Errno;

use crate::Fs;
use crate::context::WRITE;
use crate::copy::joined;
use crate::file::{Backing, OpenFile};
use crate::filesystem::{Content, Data, Slot};
use crate::inode::{Attributes, Kind, NAME_MAX};

const PREFIX: &[u8] = b"memfd:";
pub const WRITE_SEALS: u32 = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
const CONTENT_SEALS: u32 = WRITE_SEALS | F_SEAL_GROW | F_SEAL_SHRINK;

impl Fs {
    pub(crate) fn open_memfd(&self, context: ContextId, name: &[u8], flags: u32) -> Result<FileId> {
        let (permissions, seals) = match flags & !MFD_ALLOW_SEALING {
            MFD_NOEXEC_SEAL => (0o666, F_SEAL_EXEC),
            0 | MFD_EXEC => (0o777, if flags & MFD_ALLOW_SEALING == 0 { F_SEAL_SEAL } else { 0 }),
            _ => return Err(Errno::EINVAL),
        };
        if PREFIX.len() + name.len() > NAME_MAX {
            return Err(Errno::EINVAL);
        }
        let (user, top) = (&self.context(context)?.user, self.mounts.nameless.memory.top());
        let attributes = Attributes::new(Kind::Regular, permissions);
        let attributes = Attributes { uid: user.uid, gid: user.gid, ..attributes };
        let at = Slot { directory: &top.inode, name: b"", user: None };
        let inode = top.mount.volume.system.create(at, attributes, Content::Sealed(seals));
        let inode = inode.map_err(|_| Errno::ENOMEM)?;
        inode.set_home(&top.inode, joined(PREFIX, name)?.into());
        let flags = OpenFlags::READ_WRITE | OpenFlags::LARGE_FILE;
        self.install(OpenFile::new(top.beside(inode), Backing::Stored, flags, user.keeps_set_id()))
    }
}

impl OpenFile {
    /// Only a file in a tmpfs has seals.
    fn sealable(&self) -> Result<&dyn Data> {
        self.place.mount.volume.system.space().ok_or(Errno::EINVAL).and(self.data())
    }

    pub fn seals(&self) -> Result<u32> {
        Ok(self.sealable()?.seals())
    }

    pub fn add_seals(&self, mut seals: u32) -> Result<()> {
        self.require(WRITE).map_err(|_| Errno::EPERM)?;
        if seals & !(CONTENT_SEALS | F_SEAL_SEAL | F_SEAL_EXEC) != 0 {
            return Err(Errno::EINVAL);
        }
        // A file that stays executable must stay what it is.
        if seals & F_SEAL_EXEC != 0 && self.place.inode.permissions.load(Relaxed) & 0o111 != 0 {
            seals |= CONTENT_SEALS;
        }
        self.sealable()?.add_seals(seals)
    }
}
