//! Calls that send, mask and await signals.

use linux_raw_sys::general::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};
use tessera_interfaces::signals::{Action, SignalInfo};
use tessera_runtime::{Errno, Instant, Wait, thread};

use crate::signal::{FullInfo, SignalSet, check_set_size, restart};
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{UserPtr, require};
use crate::{Pid, Result, SIGNALS};

type Set = UserPtr<SignalSet>;
type Info = UserPtr<FullInfo>;

pub fn sigaction(
    _: &mut Task,
    signal: u32,
    new: UserPtr<Action>,
    old: UserPtr<Action>,
    set_size: usize,
) -> Result<()> {
    check_set_size(set_size)?;
    let mut previous = Action::default();
    match new.read_optional()? {
        Some(Action { handler, flags, restorer, mask }) => {
            SIGNALS.set_action(signal, handler, flags, restorer, mask, &mut previous)?;
        }
        None => SIGNALS.action(signal, &mut previous)?,
    }
    old.write_optional(&previous)
}

pub fn sigprocmask(task: &mut Task, how: u32, new: Set, old: Set, size: usize) -> Result<usize> {
    check_set_size(size)?;
    let previous = task.mask();
    if let Some(set) = new.read_optional()? {
        task.set_mask(match how {
            SIG_BLOCK => previous | set,
            SIG_UNBLOCK => previous & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    old.write_optional(&previous)?;
    task.finish_unmasking(0)
}

pub fn sigpending(task: &mut Task, into: UserPtr<u8>, size: usize) -> Result<()> {
    let set = (task.pending() & task.mask()).to_ne_bytes();
    into.write_slice(set.get(..size).ok_or(Errno::EINVAL)?)
}

pub fn pause(task: &mut Task) -> Result<usize> {
    if !task.interrupted() {
        let _ = thread::sleep_until(Wait::Interruptible, Instant::NEVER);
    }
    Err(restart::UNLESS_HANDLED)
}

pub fn sigsuspend(task: &mut Task, mask: Set, size: usize) -> Result<usize> {
    check_set_size(size)?;
    if mask.is_null() { Err(Errno::EFAULT) } else { task.with_mask(mask, size, pause) }
}

pub fn sigtimedwait(
    _: &mut Task,
    set: Set,
    into: Info,
    timeout: UserPtr<Timespec>,
    size: usize,
) -> Result<u32> {
    check_set_size(size)?;
    let mut info = SignalInfo::default();
    SIGNALS
        .take(set.read()?, timeout.deadline()?, &mut info)
        .map_err(|errno| if errno == Errno::EINTR { restart::NEVER } else { errno })?;
    into.write_optional(&info.into())?;
    Ok(info.signal)
}

fn positive(id: i32) -> Result<Pid> {
    require(id > 0).map(|()| Pid(id as u32))
}

pub fn kill(_: &mut Task, target: i32, signal: u32) -> Result<()> {
    SIGNALS.kill(target, signal)
}

pub fn tkill(_: &mut Task, thread: i32, signal: u32) -> Result<()> {
    SIGNALS.kill_thread(Pid(0), positive(thread)?, signal)
}

pub fn tgkill(_: &mut Task, process: i32, thread: i32, signal: u32) -> Result<()> {
    SIGNALS.kill_thread(positive(process)?, positive(thread)?, signal)
}

pub fn sigqueueinfo(_: &mut Task, process: i32, signal: u32, info: Info) -> Result<()> {
    let info = SignalInfo { signal, ..info.read()?.head };
    SIGNALS.queue(positive(process).or(Err(Errno::ESRCH))?, Pid(0), &info)
}

pub fn tgsigqueueinfo(
    _: &mut Task,
    process: i32,
    thread: i32,
    signal: u32,
    info: Info,
) -> Result<()> {
    let info = SignalInfo { signal, ..info.read()?.head };
    SIGNALS.queue(positive(process)?, positive(thread)?, &info)
}
