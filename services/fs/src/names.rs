//! Making, removing and moving names. Errors come in the order in which Linux checks for them.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    FS_IMMUTABLE_FL, FS_NOATIME_FL, FS_NODUMP_FL, IN_CREATE, IN_DELETE, RENAME_EXCHANGE,
    RENAME_NOREPLACE, S_IFMT,
};
use tessera_interfaces::Result;
use tessera_interfaces::files::{At, DeviceNumber};
use tessera_runtime::Errno;

use crate::Fs;
use crate::context::{Context, EXECUTE, User, WRITE};
use crate::filesystem::{Content, Rename, Slot};
use crate::inode::{Attributes, Inode, Kind, PROTECTED};
use crate::mount::Place;
use crate::walk::Last;

fn check_addition(user: &User, directory: &Place) -> Result<()> {
    directory.mount.check_writable()?;
    if directory.inode.is_removed() || !directory.mount.volume.system.stores_names() {
        return Err(Errno::ENOENT);
    }
    directory.inode.refuse_if(FS_IMMUTABLE_FL)?;
    user.check(&directory.inode, WRITE | EXECUTE)
}

/// Whether `child` may lose its name in `parent`.
fn check_departure(user: &User, parent: &Inode, child: &Inode) -> Result<()> {
    user.check_removal(parent, child)?;
    parent.refuse_if(PROTECTED).and(child.refuse_if(PROTECTED))
}

/// Whether `child` may go, for a caller who takes it for a directory or not.
fn check_removal(user: &User, parent: &Inode, child: &Inode, directory: bool) -> Result<()> {
    check_departure(user, parent, child)?;
    match (directory, child.is_directory()) {
        (true, false) => Err(Errno::ENOTDIR),
        (false, true) => Err(Errno::EISDIR),
        _ => check_uncovered(child),
    }
}

fn check_uncovered(inode: &Inode) -> Result<()> {
    if inode.mounts.load(Relaxed) == 0 { Ok(()) } else { Err(Errno::EBUSY) }
}

fn contains(ancestor: &Inode, directory: &Arc<Inode>) -> bool {
    ancestor.is_directory() && ancestor.contains(directory)
}

/// Makes an inode in `directory`. With an empty `name`, it has none.
pub fn new_inode(
    context: &Context,
    directory: &Place,
    name: &[u8],
    kind: Kind,
    mode: u32,
    content: Content<'_>,
) -> Result<Arc<Inode>> {
    check_addition(&context.user, directory)?;
    if matches!(kind, Kind::Character | Kind::Block) {
        context.user.require(linux_raw_sys::general::CAP_MKNOD)?;
    }
    let flags = directory.inode.flags.load(Relaxed) & (FS_NODUMP_FL | FS_NOATIME_FL);
    let attributes = Attributes { flags, ..context.attributes(&directory.inode, kind, mode) };
    let at = Slot { directory: &directory.inode, name, user: Some(&context.user) };
    directory.mount.volume.system.create(at, attributes, content)
}

impl Fs {
    /// Has `make` give the name `last` to an inode, if that is free.
    pub(crate) fn add_name(
        &self,
        last: &Last<'_>,
        directory: bool,
        make: impl FnOnce() -> Result<Arc<Inode>>,
    ) -> Result<Arc<Inode>> {
        let _names = last.directory.mount.lock_names();
        if !last.is_plain() || last.child(self)?.is_some() {
            return Err(Errno::EEXIST);
        }
        if last.trailing_slash && !directory {
            return Err(Errno::ENOENT);
        }
        let inode = make()?;
        self.report_links(&inode);
        self.report_name(last, &inode, IN_CREATE);
        Ok(inode)
    }

    pub(crate) fn make(
        &self,
        at: At,
        path: &[u8],
        kind: Kind,
        mode: u32,
        content: Content<'_>,
    ) -> Result<()> {
        let (context, last) = self.find_last(at, path)?;
        let make = || new_inode(&context, &last.directory, last.name, kind, mode, content);
        self.add_name(&last, kind == Kind::Directory, make).map(drop)
    }

    pub(crate) fn make_special(
        &self,
        at: At,
        path: &[u8],
        mode: u32,
        device: DeviceNumber,
    ) -> Result<()> {
        let kind = if mode & S_IFMT == 0 { Some(Kind::Regular) } else { Kind::of(mode) };
        match kind {
            None | Some(Kind::Symlink) => Err(Errno::EINVAL),
            Some(Kind::Directory) => Err(Errno::EPERM),
            Some(kind @ (Kind::Character | Kind::Block)) => {
                self.make(at, path, kind, mode, Content::Device(device))
            }
            Some(kind) => self.make(at, path, kind, mode, Content::Empty),
        }
    }

    pub(crate) fn add_link(&self, source: &Place, at: At, path: &[u8]) -> Result<()> {
        let (context, last) = self.find_last(at, path)?;
        let link = || {
            last.directory.mount.check_writable()?;
            if !Arc::ptr_eq(&source.mount, &last.directory.mount) {
                return Err(Errno::EXDEV);
            }
            check_addition(&context.user, &last.directory)?;
            if source.inode.is_directory() || source.inode.has(PROTECTED) {
                return Err(Errno::EPERM);
            }
            if source.inode.is_removed() && !source.inode.state.lock().linkable {
                return Err(Errno::ENOENT);
            }
            source.mount.volume.system.link(last.slot(&context.user), &source.inode)?;
            source.inode.state.lock().linkable = false;
            Ok(source.inode.clone())
        };
        self.add_name(&last, false, link).map(drop)
    }

    pub(crate) fn remove_name(&self, at: At, path: &[u8], directory: bool) -> Result<()> {
        let (context, last) = self.find_last(at, path)?;
        match (last.name, directory) {
            (b"" | b"." | b"..", false) => return Err(Errno::EISDIR),
            (b"", true) => return Err(Errno::EBUSY),
            (b".", true) => return Err(Errno::EINVAL),
            (b"..", true) => return Err(Errno::ENOTEMPTY),
            _ => {}
        }
        let Place { inode: parent, mount } = &last.directory;
        mount.check_writable()?;
        let names = mount.lock_names();
        let child = last.child(self)?.ok_or(Errno::ENOENT)?;
        if last.trailing_slash && !child.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        check_removal(&context.user, parent, &child, directory)?;
        mount.volume.system.unlink(last.slot(&context.user), &child)?;
        if !directory {
            self.report_links(&child);
        }
        self.report_if_gone(&child);
        self.report_name(&last, &child, IN_DELETE);
        // Freeing a large file's frames need not hold up the volume.
        drop(names);
        Ok(())
    }

    pub(crate) fn move_name(
        &self,
        user: &User,
        from: &Last<'_>,
        to: &Last<'_>,
        flags: u32,
    ) -> Result<()> {
        let (exchange, no_replace) = (flags == RENAME_EXCHANGE, flags == RENAME_NOREPLACE);
        let mount = &from.directory.mount;
        if !Arc::ptr_eq(mount, &to.directory.mount) {
            return Err(Errno::EXDEV);
        }
        if !from.is_plain() || !to.is_plain() {
            return Err(if from.is_plain() && no_replace { Errno::EEXIST } else { Errno::EBUSY });
        }
        mount.check_writable()?;
        let _names = mount.lock_names();
        let (old_parent, new_parent) = (&from.directory.inode, &to.directory.inode);
        let source = from.child(self)?.ok_or(Errno::ENOENT)?;
        let target = to.child(self)?;
        match &target {
            Some(_) if no_replace => return Err(Errno::EEXIST),
            Some(target) if exchange && to.trailing_slash && !target.is_directory() => {
                return Err(Errno::ENOTDIR);
            }
            None if exchange => return Err(Errno::ENOENT),
            _ => {}
        }
        if !source.is_directory() && (from.trailing_slash || to.trailing_slash && !exchange) {
            return Err(Errno::ENOTDIR);
        }
        if contains(&source, new_parent) {
            return Err(Errno::EINVAL);
        }
        if let Some(target) = &target {
            if contains(target, old_parent) {
                return Err(if exchange { Errno::EINVAL } else { Errno::ENOTEMPTY });
            }
            if target.number == source.number {
                return Ok(());
            }
        }
        check_departure(user, old_parent, &source)?;
        match &target {
            None => check_addition(user, &to.directory)?,
            Some(target) => {
                let directory = if exchange { target } else { &source }.is_directory();
                check_removal(user, new_parent, target, directory)?;
            }
        }
        // A directory that changes parent has its `..` written.
        for inode in [Some(&source), target.as_ref().filter(|_| exchange)].into_iter().flatten() {
            if inode.is_directory() && old_parent.number != new_parent.number {
                user.check(inode, WRITE)?;
            }
        }
        check_uncovered(&source)?;
        mount.volume.system.rename(Rename {
            from: from.slot(user),
            to: to.slot(user),
            source: &source,
            target: target.as_ref(),
            exchange,
        })?;
        self.report_move(from, to, &source, target.as_deref().filter(|_| !exchange));
        if let Some(target) = target.filter(|_| exchange) {
            self.report_move(to, from, &target, None);
        }
        Ok(())
    }
}
