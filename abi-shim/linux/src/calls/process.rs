//! Calls on a process's life: its ids, groups and sessions, its end, and its children's.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    __WALL, __WCLONE, __WNOTHREAD, P_ALL, P_PGID, P_PID, WCONTINUED, WEXITED, WNOHANG, WUNTRACED,
};
use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_NAME, PR_GET_PDEATHSIG, PR_SET_NAME, PR_SET_SECUREBITS,
};
use tessera_interfaces::processes::{Name, Waited};
use tessera_runtime::{Errno, Lease, LeaseMut};
use zerocopy::IntoBytes;

use super::resource::ResourceUsage;
use crate::signal::restart;
use crate::task::Task;
use crate::user::{UserPtr, only};
use crate::{PROCESSES, Pid, Result};

/// A thread's name, with its NUL.
const NAME_SIZE: usize = 16;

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
    PROCESSES.wait(kind, id, options | WEXITED, &mut waited)?;
    if waited.pid != Pid(0) {
        status.write_optional(&waited.status)?;
        usage.write_optional(&waited.usage.into())?;
    }
    Ok(waited.pid)
}

pub fn waitid(
    _: &mut Task,
    kind: u32,
    id: i32,
    info: UserPtr<u8>,
    options: u32,
    usage: UserPtr<ResourceUsage>,
) -> Result<()> {
    /// Linux fills in a `siginfo_t` only up to `si_status`.
    const FILLED: usize = 28;
    let mut waited = Waited::default();
    PROCESSES.wait(kind, id, options, &mut waited)?;
    if waited.pid != Pid(0) {
        usage.write_optional(&waited.usage.into())?;
    }
    if info.is_null() { Ok(()) } else { info.write_slice(&waited.info.as_bytes()[..FILLED]) }
}

pub fn prctl(
    task: &mut Task,
    option: u32,
    argument: UserPtr<u8>,
    b: u64,
    c: u64,
    d: u64,
) -> Result<u64> {
    let control = || PROCESSES.control(option, argument.address(), b, c, d);
    match option {
        PR_SET_NAME => set_name(argument),
        PR_GET_NAME => {
            let mut name = [0; NAME_SIZE];
            PROCESSES.name(Name::Thread, LeaseMut::new(&mut name[..NAME_SIZE - 1]))?;
            argument.write_slice(&name)
        }
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => argument.cast().write(&(control()? as u32)),
        PR_SET_SECUREBITS => return super::identity::changing(task, control),
        _ => return control(),
    }
    .map(|()| 0)
}

fn set_name(name: UserPtr<u8>) -> Result<()> {
    let mut buffer = [const { MaybeUninit::uninit() }; NAME_SIZE - 1];
    let name = match name.read_string(&mut buffer) {
        Err(Errno::ENAMETOOLONG) => name.lend(NAME_SIZE - 1)?,
        short => Lease::new(short?),
    };
    PROCESSES.set_name(Name::Thread, name)
}
