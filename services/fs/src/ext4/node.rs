//! An inode's contents, when they are on an ext4 volume.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{XATTR_CREATE, XATTR_REPLACE};
use tessera_ext4::{Caller, Volume, XattrMode};
use tessera_interfaces::Result;
use tessera_interfaces::files::DeviceNumber;
use tessera_runtime::Errno;
use tessera_runtime::sync::Once;

use super::inodes::{Record, kind_of};
use super::mounted::{Outcome, stamp_of};
use super::names::Names;
use crate::Fs;
use crate::cache::CachedFile;
use crate::context::User;
use crate::filesystem::{Data, Emit, Entry, Link, Node, Size, SyncScope};
use crate::inode::{Inode, Kind};
use crate::pipe::Pipe;
use crate::xattr::Xattrs;

/// A longer target of a link is read each time.
const KEPT_TARGET: usize = 256;

pub enum Body {
    Regular(Arc<CachedFile>),
    Directory(Names),
    Symlink(Once<Vec<u8>>),
    Fifo(Box<Pipe>),
    /// A device or a socket.
    Special(DeviceNumber),
}

pub struct DiskNode {
    pub record: Arc<Record>,
    pub body: Body,
}

impl DiskNode {
    #[inline]
    pub fn of(inode: &Inode) -> &Self {
        (&inode.node as &dyn Any).downcast_ref().expect("a volume is given only its own inodes")
    }

    /// Commits a change of `this` inode at once, if it or its volume asks for that.
    fn settle(&self, this: &Inode) -> Result<()> {
        if self.is_synchronous(this) { self.record.secure(SyncScope::Everything) } else { Ok(()) }
    }

    /// Runs a change of extended attributes.
    fn edit(&self, this: &Inode, work: impl Fn(&mut Volume, Caller) -> Outcome<()>) -> Result<()> {
        let (record, mounted) = (&self.record, &self.record.mounted);
        mounted.change(|volume| {
            let caller = Caller { now: mounted.now(), privileged: record.privileged.load(Relaxed) };
            work(volume, caller)?;
            this.state.lock().changed = stamp_of(caller.now);
            record.note_reshaping(volume);
            Ok(())
        })?;
        self.settle(this)
    }
}

impl Node for DiskNode {
    fn size(&self) -> Size {
        let stored = self.record.size();
        let Body::Regular(file) = &self.body else { return stored };
        let reserved = file.reserved() * (self.record.mounted.limits.block_size as u64 / 512);
        Size { bytes: file.size(), sectors: stored.sectors + reserved }
    }

    fn lookup(&self, _: &Fs, this: &Arc<Inode>, name: &[u8]) -> Result<Arc<Inode>> {
        let Body::Directory(names) = &self.body else { return Err(Errno::ENOTDIR) };
        names.get(name).unwrap_or_else(|| self.fetch(this, name))
    }

    fn list(&self, _: &Fs, _: &Arc<Inode>, from: u64, emit: Emit<'_>) -> Result<()> {
        self.record.mounted.read(|volume| {
            volume.list(self.record.number, from, &mut |entry| {
                let (number, kind) =
                    (entry.inode.0.into(), entry.kind.map_or(Kind::Unknown, kind_of));
                emit(Entry { name: entry.name, number, kind, next: entry.next })
            })
        })
    }

    fn for_each_child(&self, visit: &dyn Fn(&Inode)) {
        if let Body::Directory(names) = &self.body {
            names.for_each(visit);
        }
    }

    fn evict(&self) -> Option<Arc<Inode>> {
        if let Body::Directory(names) = &self.body { names.take_any() } else { None }
    }

    fn link(&self, _: &Fs) -> Result<Link<'_>> {
        let Body::Symlink(kept) = &self.body else { return Err(Errno::EINVAL) };
        if let Some(target) = kept.get() {
            return Ok(Link::Path(target.into()));
        }
        let target = self.record.mounted.read(|volume| volume.read_link(self.record.number))?;
        Ok(Link::Path(match target.len() {
            ..=KEPT_TARGET => kept.get_or_init(|| target).into(),
            _ => Cow::Owned(target),
        }))
    }

    fn data(&self) -> Option<&dyn Data> {
        if let Body::Regular(file) = &self.body { Some(&**file) } else { None }
    }

    fn device(&self) -> DeviceNumber {
        if let Body::Special(number) = self.body { number } else { DeviceNumber::default() }
    }

    fn pipe(&self) -> Option<&Pipe> {
        if let Body::Fifo(pipe) = &self.body { Some(pipe) } else { None }
    }

    fn xattrs(&self) -> Option<&dyn Xattrs> {
        Some(self)
    }

    fn save(&self, this: &Inode) -> Result<()> {
        let mounted = &self.record.mounted;
        mounted.change(|volume| mounted.store(volume, this))?;
        self.settle(this)
    }

    fn save_later(&self) {
        self.record.mounted.save_later(&self.record);
    }

    /// `fsync` of a regular file comes through its cache instead.
    fn sync(&self, _: &Inode, scope: SyncScope) -> Result<()> {
        if let Body::Regular(file) = &self.body {
            file.write_back()?;
        }
        self.record.secure(scope)
    }

    fn note_writer(&self, user: &User) {
        self.record.privileged.store(self.record.mounted.is_privileged(user), Relaxed);
    }

    fn is_synchronous(&self, this: &Inode) -> bool {
        this.has(linux_raw_sys::general::FS_SYNC_FL) || self.record.mounted.options.lock().sync
    }
}

impl Xattrs for DiskNode {
    fn get(&self, _: &Inode, name: &[u8]) -> Result<Vec<u8>> {
        self.record.mounted.read(|volume| volume.xattr(self.record.number, name))
    }

    fn list(&self, _: &Inode, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let all = self.record.mounted.read(|volume| volume.xattrs(self.record.number))?;
        all.iter().try_for_each(|(name, _)| visit(name))
    }

    fn set(&self, inode: &Inode, name: &[u8], value: Vec<u8>, flags: u32) -> Result<()> {
        let mode = match flags & (XATTR_CREATE | XATTR_REPLACE) {
            0 => XattrMode::Either,
            XATTR_CREATE => XattrMode::Create,
            XATTR_REPLACE => XattrMode::Replace,
            _ => return self.get(inode, name).and(Err(Errno::EEXIST)),
        };
        let number = self.record.number;
        self.edit(inode, |volume, caller| volume.set_xattr(number, name, &value, mode, caller))
    }

    fn remove(&self, inode: &Inode, name: &[u8]) -> Result<()> {
        self.edit(inode, |volume, caller| volume.remove_xattr(self.record.number, name, caller.now))
    }
}

impl Drop for DiskNode {
    /// Frees an inode that has no name. If that fails, the next mount does it.
    fn drop(&mut self) {
        let Record { mounted, number, orphan, .. } = &*self.record;
        if orphan.load(Relaxed) {
            if let Body::Regular(file) = &self.body {
                file.discard();
            }
            let _ = mounted.finish(|volume| volume.release(*number, mounted.now()));
            self.record.set_orphan(false);
        }
    }
}
