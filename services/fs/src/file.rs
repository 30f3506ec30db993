//! Open file descriptions, and I/O on them.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use linux_raw_sys::general::{
    FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE, FS_APPEND_FL, FS_IMMUTABLE_FL,
    FS_NOATIME_FL, MS_NOATIME, MS_NODIRATIME, MS_RDONLY, MS_STRICTATIME, SEEK_CUR, SEEK_DATA,
    SEEK_END, SEEK_HOLE, SEEK_SET,
};
use linux_raw_sys::ioctl::{FIONREAD, FIOQSIZE, FS_IOC_GETFLAGS};
use tessera_interfaces::Result;
use tessera_interfaces::device::{Device, DeviceHandle};
use tessera_interfaces::files::{CURRENT_OFFSET, IoFlags, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_interfaces::recovery::Until;
use tessera_runtime::account::Charge;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut, Peer, info};

use crate::attributes::MAX_SIZE;
use crate::block::Opened;
use crate::cache::{EVERYTHING, Handle};
use crate::context::{READ, WRITE};
use crate::devices::Builtin;
use crate::eventfd::Counter;
use crate::filesystem::{Data, SyncScope};
use crate::generated::{self, Snapshot};
use crate::inode::{Inode, Kind, PROTECTED, Use};
use crate::mount::Place;
use crate::notify::Instance;
use crate::owner::Owner;
use crate::pipe::{End, Pipe};
use crate::procfs::reach_memory;
use crate::terminal::Terminal;
use crate::{Fs, locks};

/// Flags that only matter while opening.
const TRANSIENT: OpenFlags = OpenFlags::CREATE
    .union(OpenFlags::EXCLUSIVE)
    .union(OpenFlags::NO_CTTY)
    .union(OpenFlags::TRUNCATE)
    .union(OpenFlags::EXECUTE);
const SETTABLE: OpenFlags = OpenFlags::APPEND
    .union(OpenFlags::NONBLOCK)
    .union(OpenFlags::NO_ATIME)
    .union(OpenFlags::DIRECT);

pub enum Backing {
    /// `O_PATH`.
    Path,
    Stored,
    Generated(Snapshot),
    /// A process's, as it was when the file was opened: `exec` leaves it behind.
    Memory(tessera_runtime::SpaceId),
    Directory,
    Pipe(End),
    Counter(Box<Counter>),
    Inotify(Arc<Instance>),
    Builtin(Builtin),
    Device(&'static dyn Device, DeviceHandle),
    /// A device that has offsets.
    Addressed(&'static dyn Device, DeviceHandle),
    Terminal(Terminal),
    Block(Arc<Opened>),
    /// Another service does its I/O.
    StandIn,
}

pub struct OpenFile {
    pub place: Place,
    pub backing: Backing,
    /// For a file on a disk, or a block device.
    pub cached: Option<Handle>,
    pub offset: AtomicU64,
    /// `READ` and `WRITE`.
    pub access: u32,
    /// The use of its inode that it has begun.
    pub usage: Option<Use>,
    /// It has held a lock of its own.
    pub locked: AtomicBool,
    pub owner: Mutex<Option<Box<Owner>>>,
    pub charge: Charge,
    flags: AtomicU32,
    keeps_set_id: bool,
    /// The poll list that watches it.
    list: AtomicU32,
}

pub fn access_of(flags: OpenFlags) -> u32 {
    if flags.contains(OpenFlags::PATH) {
        return 0;
    }
    [READ, WRITE, READ | WRITE, 0][flags.bits() as usize & 3]
}

impl OpenFile {
    pub fn new(place: Place, backing: Backing, flags: OpenFlags, keeps_set_id: bool) -> Self {
        let (access, flags) = (access_of(flags), flags.difference(TRANSIENT).bits().into());
        let (offset, locked, owner, list) = Default::default();
        Self {
            place,
            backing,
            cached: None,
            offset,
            access,
            usage: None,
            locked,
            owner,
            charge: Charge::default(),
            flags,
            keeps_set_id,
            list,
        }
    }

    #[inline]
    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    pub fn set_flags(&self, flags: OpenFlags) -> Result<()> {
        self.require(0)?;
        if (flags ^ self.flags()).contains(OpenFlags::APPEND) {
            self.place.inode.refuse_if(FS_APPEND_FL)?;
        }
        if flags.contains(OpenFlags::DIRECT)
            && !matches!(self.backing, Backing::Stored | Backing::Block(_) | Backing::Pipe(_))
        {
            return Err(Errno::EINVAL);
        }
        let signals = matches!(
            self.backing,
            Backing::Pipe(_) | Backing::Device(..) | Backing::Terminal(_) | Backing::Inotify(_)
        ) || self.place.inode.kind == Kind::Socket;
        let settable = if signals { SETTABLE | OpenFlags::ASYNC } else { SETTABLE };
        self.flags.store((self.flags().difference(settable) | flags & settable).bits(), Relaxed);
        Ok(())
    }

    /// Fails unless it is really open, and with this access.
    #[inline]
    pub fn require(&self, access: u32) -> Result<()> {
        let allowed = match access {
            0 => !matches!(self.backing, Backing::Path),
            _ => self.access & access == access,
        };
        if allowed { Ok(()) } else { Err(Errno::EBADF) }
    }

    /// Whether it is `inode`, opened without `O_PATH`.
    pub fn opens(&self, inode: &Inode) -> bool {
        self.place.inode.number == inode.number && self.require(0).is_ok()
    }

    #[inline]
    pub fn mark_written(&self) {
        self.place.mark_written(self.keeps_set_id);
    }

    #[inline]
    pub fn data(&self) -> Result<&dyn Data> {
        self.place.inode.node.data().ok_or(Errno::EINVAL)
    }

    pub fn block_device(&self) -> Option<&Arc<Opened>> {
        match &self.backing {
            Backing::Block(device) => Some(device),
            _ => None,
        }
    }

    #[inline]
    pub fn pipe(&self) -> Result<&Pipe> {
        self.place.inode.node.pipe().ok_or(Errno::EBADF)
    }

    pub fn pipe_end(&self, access: u32) -> Result<&Pipe> {
        self.require(access).and(self.pipe())
    }

    #[inline]
    fn is_direct(&self) -> bool {
        self.flags().contains(OpenFlags::DIRECT)
    }

    #[inline]
    fn nonblocking(&self, flags: IoFlags) -> bool {
        flags.contains(IoFlags::NO_WAIT) || self.flags().contains(OpenFlags::NONBLOCK)
    }

    /// Runs a transfer at `offset`, or at the file's own.
    #[inline]
    fn at(&self, offset: u64, io: impl FnOnce(&AtomicU64) -> Result<usize>) -> Result<usize> {
        let given = AtomicU64::new(offset);
        io(match offset {
            CURRENT_OFFSET => &self.offset,
            0..=MAX_SIZE => &given,
            _ => return Err(Errno::EINVAL),
        })
    }

    /// The same, for a transfer that leaves moving the offset to fs.
    #[inline(never)]
    fn stepping(&self, offset: u64, io: impl FnOnce(u64) -> Result<usize>) -> Result<usize> {
        self.at(offset, |position| {
            let start = position.load(Relaxed);
            io(start).inspect(|&len| position.store(start.saturating_add(len as u64), Relaxed))
        })
    }

    #[inline]
    fn check_transfer(&self, access: u32, offset: u64) -> Result<()> {
        if offset != CURRENT_OFFSET
            && matches!(
                self.backing,
                Backing::Pipe(_)
                    | Backing::Device(..)
                    | Backing::Terminal(_)
                    | Backing::Counter(_)
                    | Backing::Inotify(_)
            )
        {
            return Err(Errno::ESPIPE);
        }
        self.require(access)
    }

    #[inline]
    pub fn mark_read(&self) {
        if self.place.inode.is_unread() {
            self.record_read();
        }
    }

    fn record_read(&self) {
        let Place { inode, mount } = &self.place;
        let directories = if inode.is_directory() { MS_NODIRATIME } else { 0 };
        if !self.flags().contains(OpenFlags::NO_ATIME)
            && !mount.has(MS_NOATIME | MS_RDONLY | directories)
            && !inode.has(FS_NOATIME_FL)
        {
            inode.mark_accessed(mount.has(MS_STRICTATIME));
        }
    }

    #[inline]
    pub fn read(&self, fs: &Fs, into: LeaseMut<'_>, offset: u64, flags: IoFlags) -> Result<usize> {
        self.check_transfer(READ, offset)?;
        match &self.backing {
            Backing::Stored | Backing::Block(_) => {
                self.mark_read();
                self.at(offset, |position| match &self.cached {
                    Some(handle) => handle.read(into, position, self.is_direct()),
                    None => self.data()?.read(into, position),
                })
            }
            Backing::Pipe(_) => self.pipe()?.read(into, self.nonblocking(flags)),
            Backing::Counter(counter) => counter.read(into, self.nonblocking(flags)),
            Backing::Inotify(instance) => instance.queue.read(into, self.nonblocking(flags)),
            Backing::Builtin(device) => device.read(into),
            Backing::Device(server, handle) => server.read(*handle, into, self.nonblocking(flags)),
            Backing::Terminal(terminal) => terminal.read(into, self.nonblocking(flags)),
            Backing::Addressed(server, handle) => {
                self.stepping(offset, |at| server.read_at(*handle, at, into))
            }
            Backing::Generated(text) => {
                self.at(offset, |position| text.read(fs, &self.place.inode.node, into, position))
            }
            Backing::Memory(space) => self.at(offset, |position| {
                reach_memory(position, into.len(), |address| fs.memory.peek(*space, address, into))
            }),
            Backing::Directory => Err(Errno::EISDIR),
            Backing::Path => Err(Errno::EBADF),
            Backing::StandIn => Err(Errno::EINVAL),
        }
    }

    #[inline(always)]
    pub fn write(
        &self,
        fs: &Fs,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
        limit: u64,
    ) -> Result<usize> {
        self.check_transfer(WRITE, offset)?;
        match &self.backing {
            Backing::Stored if from.is_empty() => Ok(0),
            Backing::Stored => {
                self.place.mount.check_writable()?;
                self.mark_written();
                let append = flags.contains(IoFlags::APPEND)
                    || self.flags().contains(OpenFlags::APPEND)
                        && !flags.contains(IoFlags::NO_APPEND);
                let write = |position: &_| match &self.cached {
                    Some(handle) => handle.write(from, position, (append, self.is_direct()), limit),
                    None => self.data()?.write(from, position, append, limit),
                };
                self.finish_write(self.at(offset, write)?)
            }
            Backing::Block(device) => {
                let write = |position: &_| device.write(from, position, self.is_direct());
                self.finish_write(self.at(offset, write)?)
            }
            Backing::Pipe(_) if self.flags().contains(OpenFlags::DIRECT) => {
                self.pipe()?.write_packets(from, self.nonblocking(flags))
            }
            Backing::Pipe(_) => self.pipe()?.write(from, self.nonblocking(flags)),
            Backing::Counter(counter) => counter.write(from, self.nonblocking(flags)),
            Backing::Builtin(device) => device.write(from),
            Backing::Device(server, handle) => server.write(*handle, from, self.nonblocking(flags)),
            Backing::Terminal(terminal) => terminal.write(from, self.nonblocking(flags)),
            Backing::Addressed(server, handle) => {
                self.stepping(offset, |at| server.write_at(*handle, at, from))
            }
            Backing::Generated(text) => generated::write(
                fs,
                text.acceptor.as_deref().unwrap_or(&self.place.inode.node),
                from,
            ),
            Backing::Memory(space) => self.at(offset, |position| {
                reach_memory(position, from.len(), |address| fs.memory.poke(*space, address, from))
            }),
            Backing::Inotify(_) | Backing::Directory | Backing::Path => Err(Errno::EBADF),
            Backing::StandIn => Err(Errno::EINVAL),
        }
    }

    pub fn seek(&self, offset: i64, whence: u32) -> Result<u64> {
        let size = || self.place.inode.node.size().bytes;
        let base = match (&self.backing, whence) {
            (Backing::Path, _) => return Err(Errno::EBADF),
            (_, 5..) => return Err(Errno::EINVAL),
            (Backing::Pipe(_) | Backing::Device(..) | Backing::Terminal(_), _) => {
                return Err(Errno::ESPIPE);
            }
            (Backing::StandIn, _) if self.place.inode.kind == Kind::Socket => {
                return Err(Errno::ESPIPE);
            }
            (
                Backing::Builtin(_) | Backing::Counter(_) | Backing::Inotify(_) | Backing::StandIn,
                _,
            ) => return Ok(0),
            (Backing::Block(device), _) => return device.seek(&self.offset, offset, whence),
            (_, SEEK_SET) => 0,
            (_, SEEK_CUR) if offset == 0 => return Ok(self.offset.load(Relaxed)),
            (_, SEEK_CUR) => self.offset.load(Relaxed),
            (Backing::Stored | Backing::Addressed(..), SEEK_END) => size(),
            (Backing::Stored, SEEK_DATA | SEEK_HOLE) => {
                self.data()?.find(offset as u64, whence == SEEK_DATA)? - offset as u64
            }
            _ => return Err(Errno::EINVAL),
        };
        let target = base.checked_add_signed(offset).filter(|&target| target <= MAX_SIZE);
        target.inspect(|&target| self.offset.store(target, Relaxed)).ok_or(Errno::EINVAL)
    }

    /// The domain that [`watch`](Self::watch) has publish its readiness.
    pub fn publisher(&self) -> u32 {
        match self.backing {
            Backing::Device(server, _) => Peer::domain_of(server),
            Backing::Terminal(_) => crate::terminal::domain(),
            _ => None,
        }
        .unwrap_or(info().id)
    }

    /// Starts publishing its readiness or, without `on`, stops.
    pub fn watch(&self, list: ListId, on: bool) -> Result<PollEvents> {
        let ready = match &self.backing {
            Backing::Pipe(end) => self.pipe()?.watch(end, list, on),
            Backing::Counter(counter) => counter.watch(list, on),
            Backing::Inotify(instance) => instance.queue.watch(list, on),
            Backing::Device(server, handle) => server.watch(*handle, list, on),
            Backing::Terminal(terminal) => {
                terminal.call(Until::Done, |tty, handle| tty.watch(handle, list, on))
            }
            _ => Err(Errno::EPERM),
        }?;
        self.list.store(list.0, Relaxed);
        Ok(ready)
    }

    /// Its owner has closed it. Others may still hold it for a moment, but its list may be reused.
    #[inline]
    pub fn unwatch(&self) {
        if let list @ 1.. = self.list.load(Relaxed) {
            let _ = self.watch(ListId(list), false);
        }
    }

    pub fn ioctl(
        &self,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        mut output: LeaseMut<'_>,
    ) -> Result<u64> {
        let answer = match (&self.backing, command) {
            (Backing::Path, _) => return Err(Errno::EBADF),
            (Backing::Stored | Backing::Directory, FS_IOC_GETFLAGS) => self.place.inode_flags()?,
            (Backing::Stored | Backing::Directory, FIOQSIZE) => {
                return output
                    .write_all(&(self.place.stat().blocks * 512).to_ne_bytes())
                    .map(|()| 0);
            }
            (Backing::Device(server, handle) | Backing::Addressed(server, handle), _) => {
                return server.ioctl(*handle, command, argument, input, output);
            }
            (Backing::Terminal(terminal), _) => {
                return terminal.call(Until::Interrupted, |tty, handle| {
                    tty.ioctl(handle, command, argument, input, output.slice(0, usize::MAX))
                });
            }
            (Backing::Pipe(_), FIONREAD) => self.pipe()?.waiting() as u32,
            (Backing::Inotify(instance), FIONREAD) => instance.queue.waiting() as u32,
            (Backing::Stored, FIONREAD) => {
                self.place.inode.node.size().bytes.wrapping_sub(self.offset.load(Relaxed)) as u32
            }
            _ => return Err(Errno::ENOTTY),
        };
        output.write_all(&answer.to_ne_bytes()).map(|()| 0)
    }

    pub fn truncate(&self, size: u64, limit: u64) -> Result<()> {
        self.require(0)?;
        self.require(WRITE).map_err(|_| Errno::EINVAL)?;
        self.data()?;
        self.place.mount.check_writable()?;
        self.place.resize(size, limit, self.keeps_set_id)
    }

    pub fn allocate(&self, mode: u32, offset: u64, len: u64, limit: u64) -> Result<()> {
        if offset > MAX_SIZE || len > MAX_SIZE || len == 0 {
            return Err(Errno::EINVAL);
        }
        self.require(WRITE)?;
        let data = match self.backing {
            Backing::Stored => self.data()?,
            Backing::Block(ref device) => return device.allocate(mode, offset..offset + len),
            Backing::Pipe(_) => return Err(Errno::ESPIPE),
            _ => return Err(Errno::ENODEV),
        };
        self.place.mount.check_writable()?;
        self.place.inode.refuse_if(if mode & !FALLOC_FL_KEEP_SIZE == 0 {
            FS_IMMUTABLE_FL
        } else {
            PROTECTED
        })?;
        let end = Some(offset + len).filter(|&end| end <= MAX_SIZE).ok_or(Errno::EFBIG)?;
        let keep_size = mode & FALLOC_FL_KEEP_SIZE != 0;
        match mode & !FALLOC_FL_KEEP_SIZE {
            0 | FALLOC_FL_ZERO_RANGE if end > limit && end > self.place.inode.node.size().bytes => {
                return Err(Errno::EFBIG);
            }
            0 => data.allocate(offset, end, keep_size)?,
            FALLOC_FL_PUNCH_HOLE if keep_size => data.punch(offset, end)?,
            FALLOC_FL_ZERO_RANGE if self.place.mount.is_on_disk() => {
                // Allocating first leaves the data alone if the volume cannot do that.
                data.allocate(offset, end, true)?;
                data.punch(offset, end)?;
                data.allocate(offset, end, keep_size)?;
            }
            _ => return Err(Errno::EOPNOTSUPP),
        }
        self.mark_written();
        self.place.settle()
    }

    pub fn sync(&self, scope: SyncScope) -> Result<()> {
        let inode = &self.place.inode;
        if let Some(handle) = &self.cached {
            return handle.sync(EVERYTHING, scope == SyncScope::Data);
        }
        match self.backing {
            Backing::Stored | Backing::Directory => inode.node.sync(inode, scope),
            Backing::Path => Err(Errno::EBADF),
            _ => Err(Errno::EINVAL),
        }
    }

    /// Ends a write of `len` bytes to stored data, as `O_SYNC` and `O_DSYNC` ask.
    #[inline]
    pub fn finish_write(&self, len: usize) -> Result<usize> {
        match self.flags() & (OpenFlags::SYNC | OpenFlags::DSYNC) {
            flags if flags.is_empty() => self.place.settle().map(|()| len),
            OpenFlags::DSYNC => self.sync(SyncScope::Data).map(|()| len),
            _ => self.sync(SyncScope::Everything).map(|()| len),
        }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        if let Some(usage) = self.usage {
            self.place.inode.end_use(usage);
        }
        if *self.locked.get_mut() {
            locks::unlock_all(self);
        }
        match (&self.backing, self.place.inode.node.pipe()) {
            (Backing::Pipe(end), Some(pipe)) => pipe.close(end),
            (Backing::Inotify(instance), _) => instance.close(),
            // It fails only if the server has restarted, and so has forgotten the handle.
            (Backing::Device(server, handle) | Backing::Addressed(server, handle), _) => {
                _ = server.close(*handle);
            }
            _ => {}
        }
    }
}
