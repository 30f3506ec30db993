//! The `Files` interface: it turns handles into objects and passes each call on.

use alloc::sync::Arc;

use linux_raw_sys::general::{
    CAP_SYS_CHROOT, IN_ACCESS, IN_ATTRIB, IN_MODIFY, RENAME_EXCHANGE, RENAME_NOREPLACE, UTIME_OMIT,
};
use tessera_interfaces::files::{
    Anonymous, At, BROKEN_PIPE, ContextId, DeviceNumber, ExtraStat, FileId, FileOwner, Files,
    Identity, IoFlags, MountRequest, OpenFlags, Reason, RecordLock, Resolve, Stat, StatFs,
    Timestamp, XattrFlags,
};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::attributes::MAX_SIZE;
use crate::context::{READ, User, WRITE};
use crate::filesystem::{Content, SyncScope};
use crate::inode::{Kind, PATH_MAX};
use crate::mount::Place;
use crate::walk::Walk;
use crate::{Fs, leases, locks};

impl Fs {
    /// Changes the file at a path, and reports that as `event`.
    fn alter(
        &self,
        at: At,
        path: &[u8],
        follow: bool,
        event: u32,
        change: impl FnOnce(&Place, &User) -> Result<()>,
    ) -> Result<()> {
        let (context, place) = self.find(at, path, follow)?;
        change(&place, &context.user).map(|()| self.report(&place.inode, event))
    }

    fn list_file(&self, file: FileId, into: LeaseMut<'_>, legacy: bool) -> Result<usize> {
        let file = self.files.get(file.0)?;
        file.list(self, into, legacy).inspect(|_| self.report_use(&file, IN_ACCESS))
    }
}

impl Files for Fs {
    fn context_clone(&self, from: ContextId) -> Result<ContextId> {
        self.copy_context(from)
    }

    fn context_release(&self, context: ContextId) -> Result<()> {
        self.release_context(context)
    }

    fn context_share(&self, with: ContextId) -> Result<ContextId> {
        self.share_context(with)
    }

    fn context_family(&self, context: ContextId) -> Result<u32> {
        self.family_number(context)
    }

    fn set_credentials(
        &self,
        context: ContextId,
        identities: &[Identity; 2],
        groups: &[u32],
    ) -> Result<()> {
        self.set_users(context, identities, Arc::from(groups))
    }

    fn umask(&self, context: ContextId, mask: u32) -> Result<u32> {
        self.change_context(context, |context| core::mem::replace(&mut context.umask, mask & 0o777))
    }

    fn chdir(&self, at: At, path: &[u8]) -> Result<()> {
        let (_, place) = self.find_directory(at, path)?;
        self.change_context(at.context, |context| context.cwd = place.clone())
    }

    fn chroot(&self, at: At, path: &[u8]) -> Result<()> {
        let (context, place) = self.find_directory(at, path)?;
        context.user.require(CAP_SYS_CHROOT)?;
        self.change_context(at.context, |context| context.root = place.clone())
    }

    fn path_of(&self, at: At, mut into: LeaseMut<'_>) -> Result<usize> {
        let path = self.absolute_path(at)?;
        if path.len() > into.len() {
            return Err(Errno::ERANGE);
        }
        into.write_all(&path).map(|()| path.len())
    }

    fn path_of_mapping(&self, context: ContextId, key: u64, into: &mut [u8]) -> Result<usize> {
        let place = self.attachments.place(key).ok_or(Errno::ENOENT)?;
        let path = self.display(&self.context(context)?.root, &place)?;
        into.get_mut(..path.len()).ok_or(Errno::ERANGE)?.copy_from_slice(&path);
        Ok(path.len())
    }

    fn open(&self, at: At, path: &[u8], flags: OpenFlags, mode: u32) -> Result<FileId> {
        self.open_at(at, path, flags, mode, Resolve::empty())
    }

    fn pipe(&self, context: ContextId, flags: OpenFlags) -> Result<(FileId, u32)> {
        self.open_pipe(context, flags)
    }

    fn open_anonymous(
        &self,
        context: ContextId,
        kind: Anonymous,
        nonblocking: bool,
    ) -> Result<FileId> {
        self.open_stand_in(context, kind, nonblocking)
    }

    fn eventfd(&self, count: u32, semaphore: bool, nonblocking: bool) -> Result<FileId> {
        let mut flags = OpenFlags::READ_WRITE;
        flags.set(OpenFlags::NONBLOCK, nonblocking);
        self.open_counter(count, semaphore, flags)
    }

    fn memfd(&self, context: ContextId, name: &[u8], flags: u32) -> Result<FileId> {
        self.open_memfd(context, name, flags)
    }

    fn seals(&self, file: FileId) -> Result<u32> {
        self.files.get(file.0)?.seals()
    }

    fn add_seals(&self, file: FileId, seals: u32) -> Result<()> {
        self.files.get(file.0)?.add_seals(seals)
    }

    fn close(&self, file: FileId) -> Result<()> {
        let closed = self.files.remove(file.0)?;
        closed.unwatch();
        if closed.place.inode.is_marked() {
            leases::release(file, &closed);
            self.report_close(file, &closed);
        }
        Ok(())
    }

    #[inline]
    fn read(&self, file: FileId, into: LeaseMut<'_>, offset: u64, flags: IoFlags) -> Result<usize> {
        let file = self.files.get(file.0)?;
        let read = file.read(self, into, offset, flags)?;
        if read != 0 {
            self.report_use(&file, IN_ACCESS);
        }
        Ok(read)
    }

    #[inline]
    fn write(
        &self,
        file: FileId,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
    ) -> Result<(usize, u32)> {
        self.write_within(file, from, offset, flags, MAX_SIZE)
    }

    #[inline(always)]
    fn write_within(
        &self,
        file: FileId,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
        limit: u64,
    ) -> Result<(usize, u32)> {
        let file = self.files.get(file.0)?;
        let written = file.write(self, from, offset, flags, limit.min(MAX_SIZE))?;
        if written != 0 {
            self.report_use(&file, IN_MODIFY);
        }
        let broken = written < from.len() && file.pipe().is_ok_and(|pipe| pipe.is_broken());
        Ok((written, if broken { BROKEN_PIPE } else { 0 }))
    }

    fn seek(&self, file: FileId, offset: i64, whence: u32) -> Result<u64> {
        self.files.get(file.0)?.seek(offset, whence)
    }

    fn read_directory(&self, file: FileId, into: LeaseMut<'_>) -> Result<usize> {
        self.list_file(file, into, false)
    }

    fn publisher(&self, file: FileId) -> Result<u32> {
        Ok(self.files.get(file.0)?.publisher())
    }

    fn watch(&self, file: FileId, list: ListId) -> Result<PollEvents> {
        self.files.get(file.0)?.watch(list, true)
    }

    fn ioctl(
        &self,
        file: FileId,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64> {
        let file = self.files.get(file.0)?;
        match file.block_device() {
            Some(device) => self.control_block(device, command, input, output),
            None => file.ioctl(command, argument, input, output),
        }
    }

    fn flags(&self, file: FileId) -> Result<OpenFlags> {
        self.files.with(file.0, |file| file.flags())
    }

    fn set_flags(&self, file: FileId, flags: OpenFlags) -> Result<()> {
        self.files.with(file.0, |file| file.set_flags(flags))?
    }

    fn pipe_size(&self, file: FileId, size: u32) -> Result<u32> {
        let file = self.files.get(file.0)?;
        file.require(0)?;
        file.pipe()?.resize(size)
    }

    fn truncate_file(&self, file: FileId, size: u64, limit: u64) -> Result<()> {
        let file = self.files.get(file.0)?;
        file.truncate(size, limit).map(|()| self.report(&file.place.inode, IN_MODIFY))
    }

    fn allocate(&self, file: FileId, mode: u32, offset: u64, len: u64, limit: u64) -> Result<()> {
        let file = self.files.get(file.0)?;
        file.allocate(mode, offset, len, limit).map(|()| self.report_use(&file, IN_MODIFY))
    }

    fn sync(&self, file: FileId) -> Result<()> {
        self.files.get(file.0)?.sync(SyncScope::Everything)
    }

    fn lock_file(&self, file: FileId, operation: u32) -> Result<()> {
        locks::lock_file(&*self.files.get(file.0)?, operation)
    }

    fn lock_record(
        &self,
        file: FileId,
        owner: Pid,
        command: u32,
        lock: &RecordLock,
        found: &mut RecordLock,
    ) -> Result<()> {
        *found = locks::lock_record(&*self.files.get(file.0)?, owner, command, lock)?;
        Ok(())
    }

    fn unlock_records(&self, file: FileId, owner: Pid) -> Result<()> {
        let file = self.files.get(file.0)?;
        // Closing an `O_PATH` descriptor leaves locks alone.
        if file.require(0).is_ok() {
            locks::unlock_records(&file, owner);
        }
        Ok(())
    }

    fn stat(&self, at: At, path: &[u8], follow: bool, stat: &mut Stat) -> Result<()> {
        *stat = if path.is_empty() && at.directory != FileId::NONE {
            self.files.get(at.directory.0)?.place.stat()
        } else {
            self.find(at, path, follow)?.1.stat()
        };
        Ok(())
    }

    fn stat_fs(&self, at: At, path: &[u8], stat: &mut StatFs) -> Result<()> {
        self.find(at, path, true)?.1.stat_fs(self, stat)
    }

    fn access(&self, at: At, path: &[u8], mode: u32, follow: bool, effective: bool) -> Result<()> {
        if mode > 7 {
            return Err(Errno::EINVAL);
        }
        let context = self.context(at.context)?;
        let mut walk = Walk::new(self, &context);
        if !effective {
            walk.user = &context.real_user;
        }
        walk.resolve(walk.start(at.directory, path)?, path, follow)?.check(walk.user, mode)
    }

    fn read_link(&self, at: At, path: &[u8], mut into: LeaseMut<'_>) -> Result<usize> {
        let mut text = self.link_text(at, path)?;
        text.truncate(into.len());
        into.write_all(&text).map(|()| text.len())
    }

    fn make_directory(&self, at: At, path: &[u8], mode: u32) -> Result<()> {
        self.make(at, path, Kind::Directory, mode, Content::Empty)
    }

    fn make_node(&self, at: At, path: &[u8], mode: u32, device: DeviceNumber) -> Result<()> {
        self.make_special(at, path, mode, device)
    }

    fn make_symlink(&self, at: At, path: &[u8], target: &[u8]) -> Result<()> {
        match target.len() {
            0 => Err(Errno::ENOENT),
            PATH_MAX.. => Err(Errno::ENAMETOOLONG),
            _ => self.make(at, path, Kind::Symlink, 0o777, Content::Target(target)),
        }
    }

    fn link(&self, from: At, from_path: &[u8], to: At, to_path: &[u8], follow: bool) -> Result<()> {
        self.add_link(&self.find(from, from_path, follow)?.1, to, to_path)
    }

    fn unlink(&self, at: At, path: &[u8], directory: bool) -> Result<()> {
        self.remove_name(at, path, directory)
    }

    fn rename(&self, from: At, from_path: &[u8], to: At, to_path: &[u8], flags: u32) -> Result<()> {
        if !matches!(flags, 0 | RENAME_NOREPLACE | RENAME_EXCHANGE) {
            return Err(Errno::EINVAL);
        }
        let (context, from) = self.find_last(from, from_path)?;
        self.move_name(&context.user, &from, &self.find_last(to, to_path)?.1, flags)
    }

    fn truncate(&self, at: At, path: &[u8], size: u64, limit: u64) -> Result<()> {
        let (context, place) = self.find(at, path, true)?;
        match place.inode.kind {
            Kind::Regular => place.check(&context.user, WRITE)?,
            Kind::Directory => return Err(Errno::EISDIR),
            _ => return Err(Errno::EINVAL),
        }
        self.break_leases(&place.inode, true, false)?;
        place.resize_unopened(size, limit, context.user.keeps_set_id())?;
        self.report(&place.inode, IN_MODIFY);
        Ok(())
    }

    fn set_mode(&self, at: At, path: &[u8], follow: bool, mode: u32) -> Result<()> {
        self.alter(at, path, follow, IN_ATTRIB, |place, user| place.set_mode(user, mode))
    }

    fn set_owner(&self, at: At, path: &[u8], follow: bool, uid: u32, gid: u32) -> Result<()> {
        let [uid, gid] = [uid, gid].map(|id| (id != u32::MAX).then_some(id));
        let event = if uid.or(gid).is_some() { IN_ATTRIB } else { 0 };
        self.alter(at, path, follow, event, |place, user| place.set_owner(user, uid, gid))
    }

    fn set_times(&self, at: At, path: &[u8], follow: bool, times: &[Timestamp; 2]) -> Result<()> {
        let event = match times.map(|time| time.nanos != UTIME_OMIT.into()) {
            [true, true] => IN_ATTRIB,
            [true, false] => IN_ACCESS,
            [false, true] => IN_MODIFY,
            [false, false] => 0,
        };
        self.alter(at, path, follow, event, |place, user| place.set_times(user, times))
    }

    fn mount(&self, at: At, path: &[u8], request: &MountRequest, source: &[u8]) -> Result<()> {
        self.mount_at(at, path, request, source)
    }

    fn unmount(&self, at: At, path: &[u8], flags: u32) -> Result<()> {
        self.unmount_at(at, path, flags)
    }

    fn open_restricted(
        &self,
        at: At,
        path: &[u8],
        flags: OpenFlags,
        mode: u32,
        resolve: Resolve,
    ) -> Result<FileId> {
        self.open_at(at, path, flags, mode, resolve)
    }

    fn read_legacy_directory(&self, file: FileId, into: LeaseMut<'_>) -> Result<usize> {
        self.list_file(file, into, true)
    }

    fn stat_extra(
        &self,
        at: At,
        path: &[u8],
        follow: bool,
        stat: &mut Stat,
        extra: &mut ExtraStat,
    ) -> Result<()> {
        let (_, place) = self.find(at, path, follow)?;
        (*stat, *extra) = (place.stat(), place.extra_stat());
        Ok(())
    }

    fn set_inode_flags(&self, at: At, flags: u32) -> Result<()> {
        let (context, place) = self.find(at, b"", false)?;
        place.set_inode_flags(&context.user, flags)
    }

    fn get_xattr(
        &self,
        at: At,
        path: &[u8],
        follow: bool,
        name: &[u8],
        into: LeaseMut<'_>,
    ) -> Result<usize> {
        let (context, place) = self.find(at, path, follow)?;
        place.get_xattr(&context.user, name, into)
    }

    fn list_xattrs(&self, at: At, path: &[u8], follow: bool, into: LeaseMut<'_>) -> Result<usize> {
        let (context, place) = self.find(at, path, follow)?;
        place.list_xattrs(&context.user, into)
    }

    fn set_xattr(
        &self,
        at: At,
        path: &[u8],
        name: &[u8],
        value: Lease<'_>,
        flags: XattrFlags,
    ) -> Result<()> {
        self.alter(at, path, flags.contains(XattrFlags::FOLLOW), IN_ATTRIB, |place, user| {
            place.set_xattr(user, name, value, flags.bits().into())
        })
    }

    fn remove_xattr(&self, at: At, path: &[u8], follow: bool, name: &[u8]) -> Result<()> {
        self.alter(at, path, follow, IN_ATTRIB, |place, user| place.remove_xattr(user, name))
    }

    fn pivot_root(&self, at: At, new_root: &[u8], put_old: &[u8]) -> Result<()> {
        self.pivot_at(at, new_root, put_old)
    }

    fn inotify(&self, context: ContextId, nonblocking: bool) -> Result<FileId> {
        self.open_instance(
            context,
            if nonblocking { OpenFlags::NONBLOCK } else { OpenFlags::empty() },
        )
    }

    fn add_watch(&self, inotify: FileId, at: At, path: &[u8], mask: u32) -> Result<u32> {
        self.watch_path(&*self.files.get(inotify.0)?, at, path, mask)
    }

    fn remove_watch(&self, inotify: FileId, watch: u32) -> Result<()> {
        self.files.get(inotify.0)?.instance()?.remove_watch(watch)
    }

    fn owner(&self, file: FileId, owner: &mut FileOwner) -> Result<()> {
        *owner = self.owner_of(&*self.files.get(file.0)?);
        Ok(())
    }

    fn set_file_owner(&self, context: ContextId, file: FileId, owner: &FileOwner) -> Result<()> {
        self.give_owner(context, &*self.files.get(file.0)?, *owner, true)
    }

    fn owner_signal(&self, file: FileId, set: bool, signal: u32) -> Result<u32> {
        self.files.get(file.0)?.owner_signal(set.then_some(signal))
    }

    fn signal_owner(&self, file: FileId, descriptor: u32, reason: Reason) -> Result<()> {
        self.tell_owner(file, descriptor, reason);
        Ok(())
    }

    fn lease(&self, file: FileId) -> Result<u32> {
        Ok(leases::kind_of(file, &*self.files.get(file.0)?))
    }

    fn set_lease(
        &self,
        context: ContextId,
        file: FileId,
        kind: u32,
        descriptor: u32,
        caller: &FileOwner,
    ) -> Result<()> {
        self.take_lease(context, file, kind, descriptor, *caller)
    }

    fn set_notify(
        &self,
        context: ContextId,
        file: FileId,
        events: u32,
        descriptor: u32,
        caller: &FileOwner,
    ) -> Result<()> {
        self.watch_directory(context, file, events, descriptor, *caller)
    }

    fn pipe_room(&self, file: FileId, len: usize, nonblocking: bool) -> Result<usize> {
        self.files.get(file.0)?.pipe_end(WRITE)?.make_room(len, nonblocking)
    }

    fn pipe_push(&self, file: FileId, from: Lease<'_>) -> Result<usize> {
        self.files.get(file.0)?.pipe_end(WRITE)?.push(from)
    }

    fn pipe_peek(
        &self,
        file: FileId,
        into: LeaseMut<'_>,
        claim: bool,
        nonblocking: bool,
    ) -> Result<usize> {
        self.files.get(file.0)?.pipe_end(READ)?.peek(into, claim, nonblocking)
    }

    fn pipe_release(&self, file: FileId, consumed: usize) -> Result<()> {
        self.files.get(file.0)?.pipe_end(READ)?.release(consumed)
    }

    fn copy(
        &self,
        from: FileId,
        start: u64,
        to: FileId,
        offset: u64,
        len: usize,
        limit: u64,
    ) -> Result<usize> {
        let (from, to) = (self.files.get(from.0)?, self.files.get(to.0)?);
        self.copy_between((&from, start), (&to, offset), len, limit)
    }

    fn open_peer(&self, at: At, flags: OpenFlags) -> Result<FileId> {
        self.open_slave(&*self.files.get(at.directory.0)?, flags)
    }

    fn sync_data(&self, file: FileId) -> Result<()> {
        self.files.get(file.0)?.sync(SyncScope::Data)
    }

    fn sync_volume(&self, file: FileId) -> Result<()> {
        let file = self.files.get(file.0)?;
        file.require(0)?;
        file.place.mount.volume.system.sync()
    }

    fn sync_all(&self) -> Result<()> {
        self.mounts.all().iter().for_each(|mount| _ = mount.volume.system.sync());
        self.sync_devices();
        Ok(())
    }

    fn advise(&self, file: FileId, start: u64, end: u64, advice: u32) -> Result<()> {
        let (file, bytes) = (self.files.get(file.0)?, start.min(MAX_SIZE)..end.min(MAX_SIZE));
        file.require(0)?;
        file.cached.as_ref().map_or(Ok(()), |handle| handle.advise(bytes, advice))
    }

    fn sync_range(&self, file: FileId, start: u64, end: u64, flags: u32) -> Result<()> {
        let file = self.files.get(file.0)?;
        file.require(0)?;
        file.cached.as_ref().map_or(Ok(()), |handle| handle.sync_range(start..end, flags))
    }
}
