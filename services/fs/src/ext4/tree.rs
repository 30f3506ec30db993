//! Changes of names: each is one operation on the volume, which the inodes and names in memory
//! follow under the same lock.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::FS_DIRSYNC_FL;
use tessera_ext4::{Caller, Content as Stored, Device, Ino, NewInode, Rename as How, Time, Volume};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::mounted::{Mounted, Outcome, stamp_of};
use super::node::{Body, DiskNode};
use crate::filesystem::{Content, Node, Rename, Slot, SyncScope};
use crate::inode::{Attributes, Inode, Kind, Name};

fn number(inode: &Inode) -> Ino {
    Ino(inode.shown_number() as u32)
}

fn stored(kind: Kind, content: Content<'_>) -> Result<Stored<'_>> {
    Ok(match (kind, content) {
        (_, Content::Target(target)) => Stored::Symlink(target),
        (kind, Content::Device(number)) => {
            let device = Device { major: number.major, minor: number.minor };
            if kind == Kind::Block { Stored::Block(device) } else { Stored::Character(device) }
        }
        (Kind::Regular, Content::Empty) => Stored::Regular,
        (Kind::Directory, _) => Stored::Directory,
        (Kind::Fifo, _) => Stored::Fifo,
        (Kind::Socket, _) => Stored::Socket,
        _ => return Err(Errno::EINVAL),
    })
}

/// Follows a change of what the name `at` stands for.
fn renamed(volume: &Volume, at: Slot<'_>, child: Option<&Arc<Inode>>, now: Time) -> Name {
    let (node, mut state) = (DiskNode::of(at.directory), at.directory.state.lock());
    (state.modified, state.changed) = (stamp_of(now), stamp_of(now));
    drop(state);
    at.directory.set_unread(true);
    node.record.note_reshaping(volume);
    node.remember(at.name, child)
}

/// Follows a change of `inode`'s names, after which it has so many `links`.
fn relinked(volume: &Volume, inode: &Inode, links: u32, now: Time) {
    let record = &DiskNode::of(inode).record;
    inode.links.store(links, Relaxed);
    inode.state.lock().changed = stamp_of(now);
    inode.set_unread(true);
    record.note_change(volume);
    record.set_orphan(links == 0);
    if links == 0 {
        record.mounted.inodes.abandon(record.number);
    }
}

/// Follows a change of a directory's subdirectories, which the volume may have ceased to count.
fn recount(volume: &mut Volume, directory: &Inode) -> Outcome<()> {
    directory.links.store(volume.attributes(number(directory))?.links, Relaxed);
    Ok(())
}

impl Mounted {
    fn caller(&self, at: Slot<'_>) -> Caller {
        Caller { now: self.now(), privileged: at.user.is_none_or(|user| self.is_privileged(user)) }
    }

    /// Ends a change in `directory`, with the metadata unlocked.
    fn conclude(&self, directory: &Inode) -> Result<()> {
        self.trim_names();
        let (node, dirsync) = (DiskNode::of(directory), self.options.lock().dirsync);
        match dirsync || directory.has(FS_DIRSYNC_FL) || node.is_synchronous(directory) {
            true => node.record.secure(SyncScope::Data),
            false => Ok(()),
        }
    }

    pub fn create(
        self: &Arc<Self>,
        at: Slot<'_>,
        new: Attributes,
        content: Content<'_>,
    ) -> Result<Arc<Inode>> {
        let Attributes { kind, permissions, uid, gid, .. } = new;
        let (content, permissions) = (stored(kind, content)?, permissions as u16);
        let (new, parent) = (NewInode { content, permissions, uid, gid }, number(at.directory));
        let inode = self.change(|volume| {
            let caller = self.caller(at);
            if at.name.is_empty() {
                let (made, attributes) = volume.create_unnamed(parent, &new, caller.now)?;
                let inode = self.adopt(volume, made, &attributes, true);
                DiskNode::of(&inode).record.set_orphan(true);
                return Ok(inode);
            }
            let (made, attributes) = volume.create(parent, at.name, &new, caller)?;
            let inode = self.adopt(volume, made, &attributes, true);
            inode.set_home(at.directory, renamed(volume, at, Some(&inode), caller.now));
            if kind == Kind::Directory {
                recount(volume, at.directory)?;
            }
            Ok(inode)
        })?;
        self.conclude(at.directory).map(|()| inode)
    }

    pub fn link(&self, at: Slot<'_>, child: &Arc<Inode>) -> Result<()> {
        let (links, _home) = (child.links.load(Relaxed), child.home());
        self.change(|volume| {
            let caller = self.caller(at);
            if links == 0 {
                // Nobody saves the times of a file that has no name.
                self.store(volume, child)?;
            }
            volume.link(number(at.directory), at.name, number(child), caller)?;
            relinked(volume, child, links + 1, caller.now);
            let name = renamed(volume, at, Some(child), caller.now);
            if links == 0 {
                child.set_home(at.directory, name)
            } else {
                child.set_aliased()
            }
            Ok(())
        })?;
        if links == 0 {
            child.node.save_later();
        }
        self.conclude(at.directory)
    }

    pub fn unlink(&self, at: Slot<'_>, child: &Inode) -> Result<()> {
        self.change(|volume| {
            let (parent, now) = (number(at.directory), self.now());
            let unlinked = match child.is_directory() {
                true => volume.remove_directory(parent, at.name, now)?,
                false => volume.unlink(parent, at.name, now)?,
            };
            check_identity(unlinked.inode, child)?;
            relinked(volume, child, unlinked.links, now);
            renamed(volume, at, None, now);
            if child.is_directory() { recount(volume, at.directory) } else { Ok(()) }
        })?;
        self.conclude(at.directory)
    }

    pub fn rename(&self, Rename { from, to, source, target, exchange }: Rename<'_>) -> Result<()> {
        // Programs that replace a file without `fsync` count on finding one version or the other.
        let careful = target.is_some() && !exchange && self.options.lock().write_before_rename;
        if let (true, Body::Regular(file)) = (careful, &DiskNode::of(source).body) {
            // A failure is kept for `fsync`.
            let _ = file.write_back();
        }
        // The last use of a removed directory may be as a home, and must end with no lock held.
        let _homes = (source.home(), target.and_then(|target| target.home()));
        let (old, new) = ((number(from.directory), from.name), (number(to.directory), to.name));
        let how = if exchange { How::Exchange } else { How::Replace };
        self.change(|volume| {
            let caller = self.caller(to);
            let arrive = |volume: &Volume, inode: &Arc<Inode>, at: Slot<'_>| {
                relinked(volume, inode, inode.links.load(Relaxed), caller.now);
                inode.set_home(at.directory, renamed(volume, at, Some(inode), caller.now));
            };
            let replaced = volume.rename(old, new, how, caller)?;
            if let Some((unlinked, target)) = replaced.zip(target) {
                check_identity(unlinked.inode, target)?;
                relinked(volume, target, unlinked.links, caller.now);
            }
            arrive(volume, source, to);
            match target.filter(|_| exchange) {
                Some(target) => arrive(volume, target, from),
                None => _ = renamed(volume, from, None, caller.now),
            }
            if source.is_directory() || target.is_some_and(|target| target.is_directory()) {
                recount(volume, from.directory)?;
                recount(volume, to.directory)?;
            }
            Ok(())
        })?;
        self.conclude(from.directory).and_then(|()| self.conclude(to.directory))
    }
}

/// A damaged directory may have a name twice.
fn check_identity(found: Ino, expected: &Inode) -> Outcome<()> {
    let error = tessera_ext4::Error::corrupt("a name stands for two inodes");
    if found == number(expected) { Ok(()) } else { Err(error) }
}
