//! Calls on a process's life: its ids, groups and sessions, its end, and its children's.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, P_ALL, P_PGID, P_PID, P_PIDFD, WCONTINUED, WEXITED, WNOHANG,
    WUNTRACED,
};
use tessera_interfaces::processes::Waited;
use tessera_runtime::Errno;
use zerocopy::IntoBytes;

use super::pidfd;
use super::resource::ResourceUsage;
use crate::signal::restart;
use crate::task::Task;
use crate::user::{UserPtr, only};
use crate::{PROCESSES, Pid, Result};

pub fn getpid(task: &mut Task) -> Result<Pid> {
    Ok(task.pid())
}

pub fn gettid(task: &mut Task) -> Result<Pid> {
    Ok(task.tid())
}

pub fn getppid(task: &mut Task) -> Result<u32> {
    Ok(task.persona.parent.load(Relaxed))
}

pub fn getpgid(_: &mut Task, process: i32) -> Result<Pid> {
    PROCESSES.group(process)
}

pub fn setpgid(_: &mut Task, process: i32, group: i32) -> Result<()> {
    PROCESSES.set_group(process, group)
}

pub fn getsid(_: &mut Task, process: i32) -> Result<Pid> {
    PROCESSES.session(process)
}

pub fn setsid(_: &mut Task) -> Result<Pid> {
    PROCESSES.new_session()
}

pub fn exit(task: &mut Task, code: u32) -> Result<()> {
    leave(task, code as u8, false)
}

pub fn exit_group(task: &mut Task, code: u32) -> Result<()> {
    leave(task, code as u8, true)
}

fn leave(task: &mut Task, code: u8, group: bool) -> Result<()> {
    let _ = PROCESSES.begin_exit(code, group);
    task.exit_code = code;
    Err(restart::EXIT)
}

pub fn wait4(
    _: &mut Task,
    target: i32,
    status: UserPtr<u32>,
    options: u32,
    usage: UserPtr<ResourceUsage>,
) -> Result<Pid> {
    only(options, WNOHANG | WUNTRACED | WCONTINUED | __WNOTHREAD | __WCLONE | __WALL)?;
    let (kind, id) = match target {
        i32::MIN => return Err(Errno::ESRCH),
        -1 => (P_ALL, 0),
        1.. => (P_PID, target),
        _ => (P_PGID, -target),
    };
    let mut waited = Waited::default();
    PROCESSES.wait(kind, id.into(), options | WEXITED, &mut waited)?;
    if waited.pid != Pid(0) {
        status.write_optional(&waited.status)?;
        usage.write_optional(&waited.usage.into())?;
    }
    Ok(waited.pid)
}

pub fn waitid(
    task: &mut Task,
    kind: u32,
    id: i32,
    info: UserPtr<u8>,
    options: u32,
    usage: UserPtr<ResourceUsage>,
) -> Result<()> {
    /// Linux fills in a `siginfo_t` only up to `si_status`.
    const FILLED: usize = 28;
    let mut waited = Waited::default();
    let (id, nonblocking) =
        if kind == P_PIDFD { pidfd::awaited(task, id)? } else { (id.into(), false) };
    PROCESSES.wait(kind, id, options | if nonblocking { WNOHANG } else { 0 }, &mut waited)?;
    if waited.pid == Pid(0) && options & WNOHANG == 0 {
        return Err(Errno::EAGAIN);
    }
    if waited.pid != Pid(0) {
        usage.write_optional(&waited.usage.into())?;
    }
    if info.is_null() { Ok(()) } else { info.write_slice(&waited.info.as_bytes()[..FILLED]) }
}
