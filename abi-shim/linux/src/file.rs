//! Open file descriptions, and which service each one's I/O goes to.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use tessera_guards::Guard;
use tessera_interfaces::files::{Anonymous, CURRENT_OFFSET, FileId, IoFlags, OpenFlags};
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::poll_list::{Listener, PollList};
use crate::task::Task;
use crate::{FILES, Pid, Result, holding};

/// In [`OpenFile::list`]: the file never makes anyone wait.
const ALWAYS_READY: u32 = u32::MAX;

/// A server's word for how many of the `lent` bytes it has moved. The shim and applications cut
/// their buffers by that, so a server that claims more has failed.
#[inline(always)]
pub fn checked_count(moved: usize, lent: usize) -> Result<usize> {
    if Guard::ReplyCounts.allows(moved <= lent) { Ok(moved) } else { Err(Errno::EIO) }
}

/// A handle to something that fs does not keep, such as a socket. Dropping it closes it, after which
/// its server must not write to its poll list. The methods are those of `Files`.
pub trait Object: Any + Send + Sync {
    fn read(&self, _into: LeaseMut<'_>, _nonblocking: bool) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    fn write(&self, _from: Lease<'_>, _nonblocking: bool) -> Result<(usize, u32)> {
        Err(Errno::EINVAL)
    }

    /// The domain that will write to its poll list.
    fn publisher(&self) -> u32;

    /// It is called at most once.
    fn watch(&self, list: ListId) -> Result<()>;

    /// Brings its poll list up to date, if that can lag.
    fn refresh(&self) {}

    /// A process that has [noted](crate::descriptors::Descriptors::note_record_locks) something that
    /// it holds has closed a descriptor for it.
    fn closed_by(&self, _process: Pid) {}

    /// What it is ready for, if that depends on who asks. Its poll list then shows what it is ready
    /// for in any process that has asked.
    fn ready_for_caller(&self) -> Option<PollEvents> {
        None
    }

    fn ioctl(&self, _command: u32, _argument: u64, _: Lease<'_>, _: LeaseMut<'_>) -> Result<u64> {
        Err(Errno::ENOTTY)
    }
}

/// An open file description, which lives while a descriptor or a running call refers to it.
pub struct OpenFile {
    /// For an [`Object`], a stand-in that holds its flags, status and locks.
    pub id: FileId,
    /// Opened with `O_PATH`.
    pub path_only: bool,
    object: Option<Box<dyn Object>>,
    /// For an object, a copy of `O_NONBLOCK`.
    nonblocking: AtomicBool,
    /// A [`ListId`] or [`ALWAYS_READY`], once it has been polled.
    list: AtomicU32,
    /// Held while the list is made, and while flags change.
    changing: Mutex<()>,
}

impl OpenFile {
    pub fn new(id: FileId, path_only: bool) -> Arc<Self> {
        Self::with(id, path_only, None, false)
    }

    pub fn for_object(
        task: &Task,
        kind: Anonymous,
        object: impl Object,
        nonblocking: bool,
    ) -> Result<Arc<Self>> {
        let id = FILES.open_anonymous(task.context.0, kind, nonblocking)?;
        Ok(Self::with(id, false, Some(Box::new(object)), nonblocking))
    }

    pub fn with(
        id: FileId,
        path_only: bool,
        object: Option<Box<dyn Object>>,
        nonblocking: bool,
    ) -> Arc<Self> {
        let (nonblocking, list, changing) = (nonblocking.into(), 0.into(), Mutex::new(()));
        let file = Arc::new(Self { id, path_only, object, nonblocking, list, changing });
        holding::take(&file);
        file
    }

    /// Its object, if that is a `T`.
    #[inline]
    pub fn object<T: Object>(&self) -> Option<&T> {
        (self.object.as_deref()? as &dyn Any).downcast_ref()
    }

    /// For an object: whether a call with these flags must not wait.
    #[inline]
    pub fn nonblocking(&self, flags: IoFlags) -> bool {
        flags.contains(IoFlags::NO_WAIT) || self.nonblocking.load(Relaxed)
    }

    #[inline]
    pub fn read(&self, into: LeaseMut<'_>, offset: u64, flags: IoFlags) -> Result<usize> {
        let lent = into.len();
        let moved = match &self.object {
            None => FILES.read(self.id, into, offset, flags),
            Some(_) if offset != CURRENT_OFFSET => Err(Errno::ESPIPE),
            Some(object) => object.read(into, self.nonblocking(flags)),
        };
        checked_count(moved?, lent)
    }

    #[inline]
    pub fn write(&self, from: Lease<'_>, offset: u64, flags: IoFlags) -> Result<(usize, u32)> {
        let (moved, remark) = match &self.object {
            None => FILES.write(self.id, from, offset, flags),
            Some(_) if offset != CURRENT_OFFSET => Err(Errno::ESPIPE),
            Some(object) => object.write(from, self.nonblocking(flags)),
        }?;
        Ok((checked_count(moved, from.len())?, remark))
    }

    /// As [`write`](Self::write), under a limit on the size of files.
    #[cold]
    pub fn write_within(
        &self,
        from: Lease<'_>,
        offset: u64,
        flags: IoFlags,
        limit: u64,
    ) -> Result<(usize, u32)> {
        if self.object.is_some() {
            return self.write(from, offset, flags);
        }
        let (moved, remark) = FILES.write_within(self.id, from, offset, flags, limit)?;
        Ok((checked_count(moved, from.len())?, remark))
    }

    pub fn ioctl(
        &self,
        command: u32,
        argument: u64,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<u64> {
        match &self.object {
            None => FILES.ioctl(self.id, command, argument, input, output),
            Some(object) => object.ioctl(command, argument, input, output),
        }
    }

    /// Changes those flags that `F_SETFL` can. Signals for `O_ASYNC` will name `descriptor`.
    pub fn set_flags(&self, flags: OpenFlags, descriptor: u32) -> Result<()> {
        let signals = flags.contains(OpenFlags::ASYNC);
        let list = if signals { self.poll_list()? } else { None };
        let _changing = self.changing.lock();
        FILES.set_flags(self.id, flags)?;
        self.nonblocking.store(flags.contains(OpenFlags::NONBLOCK), Relaxed);
        let owner = Listener::Owner(self.id, descriptor);
        if let id @ 1.. = self.list.load(Acquire) {
            PollList::get(ListId(id)).into_iter().for_each(|list| list.amend(&owner, None));
        }
        // Only the kinds of file that can send signals keep the flag.
        if let Some(list) = list
            && FILES.flags(self.id)?.contains(OpenFlags::ASYNC)
        {
            list.listen(
                PollEvents::IN | PollEvents::OUT | PollEvents::HUP | PollEvents::ERR,
                owner,
            )?;
        }
        Ok(())
    }

    /// `None` if it is always ready, as a regular file is.
    #[inline]
    pub fn poll_list(&self) -> Result<Option<PollList>> {
        match self.list.load(Acquire) {
            0 => self.make_list(),
            id => Ok(PollList::get(ListId(id))),
        }
    }

    #[cold]
    fn make_list(&self) -> Result<Option<PollList>> {
        let _changing = self.changing.lock();
        if self.list.load(Relaxed) == 0 {
            let list = PollList::allocate(match &self.object {
                None => FILES.publisher(self.id)?,
                Some(object) => object.publisher(),
            })?;
            let watched = match &self.object {
                None => FILES.watch(self.id, list.id).map(drop),
                Some(object) => object.watch(list.id),
            };
            let watched = watched.or_else(|errno| match errno {
                Errno::EIO => {
                    list.make_stale();
                    Ok(())
                }
                _ => Err(errno),
            });
            let id = match watched.inspect_err(|_| list.free()) {
                Err(Errno::EPERM) => ALWAYS_READY,
                outcome => outcome.map(|()| list.id.0)?,
            };
            self.list.store(id, Release);
        }
        self.poll_list()
    }

    /// Ends what a process loses by closing any descriptor for it.
    pub fn closed_by(&self, process: Pid) {
        let _ = FILES.unlock_records(self.id, process);
        self.object.iter().for_each(|object| object.closed_by(process));
    }

    /// Makes its poll list cover the calling process.
    pub fn introduce_caller(&self) {
        self.object.iter().for_each(|object| _ = object.ready_for_caller());
    }

    #[inline]
    pub fn ready(&self) -> Result<PollEvents> {
        let list = self.poll_list()?;
        if let Some(object) = &self.object {
            object.refresh();
            if let Some(events) = object.ready_for_caller() {
                return Ok(events);
            }
        }
        Ok(list.map_or(PollEvents::READABLE | PollEvents::WRITABLE, PollList::ready))
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.object = None;
        holding::close(self.id);
        if let id @ 1.. = *self.list.get_mut() {
            PollList::get(ListId(id)).into_iter().for_each(PollList::free);
        }
    }
}
