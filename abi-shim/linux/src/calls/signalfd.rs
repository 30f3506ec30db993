//! `signalfd`: descriptors through which a thread takes its own signals, whoever opened them.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use linux_raw_sys::general::{
    O_CLOEXEC, O_NONBLOCK, SI_KERNEL, SI_SIGIO, SI_TIMER, SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGSEGV,
    SIGSYS, SIGTRAP,
};
use tessera_interfaces::files::Anonymous;
use tessera_interfaces::processes::Persona;
use tessera_interfaces::readiness::{ListId, PollEvents};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::timers::Timers;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, LeaseMut, thread, token};
use zerocopy::{Immutable, IntoBytes};

use crate::descriptors::Fd;
use crate::file::{Object, OpenFile};
use crate::signal::{SignalSet, UNBLOCKABLE, check_set_size};
use crate::task::Task;
use crate::user::{UserPtr, only, require};
use crate::{Result, SIGNALS, TIMERS};

/// `struct signalfd_siginfo`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
struct Record {
    signal: u32,
    errno: i32,
    code: i32,
    pid: u32,
    uid: u32,
    fd: u32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap: u32,
    status: u32,
    int: u32,
    pointer: u64,
    user_time: u64,
    system_time: u64,
    address: u64,
    address_bits: u32,
    call: u32,
    call_address: u64,
    architecture: u32,
    padding: [u32; 7],
}

impl From<SignalInfo> for Record {
    /// The signal and its code say which member of the union counts: see sigaction(2).
    fn from(SignalInfo { signal, errno, code, fields, .. }: SignalInfo) -> Self {
        let [first, second, user_time, system_time] = fields;
        let (low, high, int) = (first as u32, (first >> 32) as u32, second as u32);
        let head = Self { signal, errno, code, ..Self::default() };
        let polled = Self { band: low, fd: int, ..head };
        let sent = Self { pid: low, uid: high, ..head };
        match (code, signal) {
            (SI_TIMER, _) => Self { timer: low, overruns: high, int, pointer: second, ..head },
            (SI_SIGIO, _) => polled,
            (..0, _) => Self { int, pointer: second, ..sent },
            _ if code == 0 || code >= SI_KERNEL as i32 => sent,
            (_, SIGCHLD) => Self { status: int, user_time, system_time, ..sent },
            (_, SIGILL | SIGFPE | SIGSEGV | SIGBUS | SIGTRAP) => Self { address: first, ..head },
            (_, SIGSYS) => {
                Self { call_address: first, call: int, architecture: (second >> 32) as u32, ..head }
            }
            _ => polled,
        }
    }
}

struct SignalFile {
    set: AtomicU64,
    /// Once it has been polled. The lock keeps what proc is told in order.
    list: Mutex<Option<ListId>>,
    /// The last process that proc was told to watch.
    watched: AtomicU32,
}

fn caller() -> Result<&'static Persona> {
    token::record(thread::current().0).ok_or(Errno::ESRCH)
}

impl SignalFile {
    fn is_readable(&self, caller: &Persona) -> bool {
        caller.pending.load(SeqCst) & self.set.load(Relaxed) != 0
    }

    fn watch_caller(&self) -> Result<()> {
        if let Some(list) = *self.list.lock() {
            TIMERS.watch_signals(list, self.set.load(Relaxed))?;
            self.watched.store(caller()?.pid.load(Relaxed), Relaxed);
        }
        Ok(())
    }

    fn take(&self, wait: bool) -> Result<Record> {
        if !wait && !self.is_readable(caller()?) {
            return Err(Errno::EAGAIN);
        }
        let mut info = SignalInfo::default();
        let deadline = if wait { Instant::NEVER } else { Instant(0) };
        SIGNALS.take(self.set.load(Relaxed), deadline, &mut info).map(|()| info.into())
    }
}

impl Object for SignalFile {
    fn read(&self, mut into: LeaseMut<'_>, nonblocking: bool) -> Result<usize> {
        const SIZE: usize = size_of::<Record>();
        require(into.len() >= SIZE)?;
        let mut done = 0;
        while into.len() - done >= SIZE {
            let taken = self.take(done == 0 && !nonblocking);
            match taken.and_then(|record| into.slice(done, SIZE).write_all(record.as_bytes())) {
                Ok(()) => done += SIZE,
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => break,
            }
            tessera_core::app::preemption_point();
        }
        Ok(done)
    }

    fn publisher(&self) -> u32 {
        crate::poll_list::server_of::<dyn Timers>()
    }

    fn watch(&self, list: ListId) -> Result<()> {
        *self.list.lock() = Some(list);
        self.watch_caller().inspect_err(|_| {
            *self.list.lock() = None;
            let _ = TIMERS.unwatch_signals(list);
        })
    }

    fn ready_for_caller(&self) -> Option<PollEvents> {
        let caller = caller().ok()?;
        if self.watched.load(Relaxed) != caller.pid.load(Relaxed) {
            let _ = self.watch_caller();
        }
        Some(if self.is_readable(caller) { PollEvents::IN } else { PollEvents::empty() })
    }
}

impl Drop for SignalFile {
    fn drop(&mut self) {
        if let Some(list) = *self.list.get_mut() {
            let _ = TIMERS.unwatch_signals(list);
        }
    }
}

pub fn signalfd4(
    task: &mut Task,
    fd: Fd,
    set: UserPtr<SignalSet>,
    size: usize,
    flags: u32,
) -> Result<Fd> {
    check_set_size(size)?;
    let set = set.read()? & !UNBLOCKABLE;
    only(flags, O_CLOEXEC | O_NONBLOCK)?;
    if fd.0 as i32 == -1 {
        let object = SignalFile { set: set.into(), list: Mutex::new(None), watched: 0.into() };
        let file = OpenFile::for_object(task, Anonymous::Signals, object, flags & O_NONBLOCK != 0)?;
        return task.install(file, flags & O_CLOEXEC != 0);
    }
    let file = task.descriptors.file(fd)?;
    let object = file.object::<SignalFile>().ok_or(Errno::EINVAL)?;
    object.set.store(set, Relaxed);
    object.watch_caller().map(|()| fd)
}
