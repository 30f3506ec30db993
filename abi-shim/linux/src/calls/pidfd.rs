//! Descriptors that name a process or a thread.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{O_EXCL, O_NONBLOCK};
use tessera_interfaces::files::{Anonymous, IoFlags};
use tessera_interfaces::process_handles::ProcessHandles;
use tessera_interfaces::process_handles::{Handle, Scope};
use tessera_interfaces::readiness::ListId;
use tessera_runtime::Errno;

use super::inspect;
use crate::descriptors::Fd;
use crate::file::{Object, OpenFile};
use crate::signal::FullInfo;
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{HANDLES, Result};

const PIDFD_THREAD: u32 = O_EXCL;

pub struct Pidfd {
    /// `clone` makes the file before there is anything for it to name.
    handle: AtomicU64,
    thread: bool,
    list: AtomicU32,
}

impl Pidfd {
    pub fn open(
        task: &Task,
        handle: Handle,
        thread: bool,
        nonblocking: bool,
    ) -> Result<Arc<OpenFile>> {
        let object = Self { handle: handle.0.into(), thread, list: 0.into() };
        OpenFile::for_object(task, Anonymous::Process, object, nonblocking)
    }

    pub fn behind(file: &OpenFile) -> Result<&Self> {
        file.object().ok_or(Errno::EBADF)
    }

    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    pub fn bind(&self, handle: Handle) {
        self.handle.store(handle.0, Relaxed);
    }
}

impl Object for Pidfd {
    fn publisher(&self) -> u32 {
        crate::poll_list::server_of::<dyn ProcessHandles>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        // Only a thread that guesses the descriptor of another's `clone` can come this early.
        if self.handle() == Handle::default() {
            return Err(Errno::EBADF);
        }
        HANDLES.watch(self.handle(), self.thread, list, true)?;
        self.list.store(list.0, Relaxed);
        Ok(())
    }
}

impl Drop for Pidfd {
    fn drop(&mut self) {
        if let list @ 1.. = *self.list.get_mut() {
            let _ = HANDLES.watch(self.handle(), self.thread, ListId(list), false);
        }
    }
}

pub fn open(task: &mut Task, id: i32, flags: u32) -> Result<Fd> {
    only(flags, O_NONBLOCK | PIDFD_THREAD)?;
    require(id > 0)?;
    let thread = flags & PIDFD_THREAD != 0;
    task.install(
        Pidfd::open(task, HANDLES.open(id, thread)?, thread, flags & O_NONBLOCK != 0)?,
        true,
    )
}

pub fn send_signal(
    task: &mut Task,
    fd: Fd,
    signal: u32,
    info: UserPtr<FullInfo>,
    flags: u32,
) -> Result<()> {
    let scope = match flags {
        0 => None,
        1 => Some(Scope::Thread),
        2 => Some(Scope::Process),
        4 => Some(Scope::Group),
        _ => return Err(Errno::EINVAL),
    };
    let file = task.descriptors.file(fd)?;
    let target = Pidfd::behind(&file)?;
    let scope = scope.unwrap_or(if target.thread { Scope::Thread } else { Scope::Process });
    let info = info.read_optional()?.map(|info| info.head);
    HANDLES.signal(target.handle(), scope, signal, info.as_slice())
}

pub fn getfd(task: &mut Task, fd: Fd, theirs: Fd, flags: u32) -> Result<Fd> {
    only(flags, 0)?;
    let handle = Pidfd::behind(&*task.descriptors.file(fd)?)?.handle();
    task.install(inspect::visit(handle, |table, _| table.any_file(theirs))?, true)
}

/// For `waitid`: the handle behind a pidfd, and whether the call must not wait.
pub fn awaited(task: &Task, descriptor: i32) -> Result<(i64, bool)> {
    require(descriptor >= 0)?;
    let file = task.descriptors.file(Fd(descriptor as u32))?;
    Ok((Pidfd::behind(&file)?.handle().0 as i64, file.nonblocking(IoFlags::empty())))
}
