//! A thread's lesser settings: `prctl`, its personality and its I/O priority.

use core::mem::MaybeUninit;

use linux_raw_sys::prctl::{
    PR_GET_CHILD_SUBREAPER, PR_GET_NAME, PR_GET_PDEATHSIG, PR_GET_TID_ADDRESS, PR_SET_NAME,
    PR_SET_SECUREBITS,
};
use tessera_interfaces::processes::Name;
use tessera_runtime::{Errno, Lease, LeaseMut};

use super::identity;
use crate::task::Task;
use crate::user::UserPtr;
use crate::{PROCESSES, Result};

/// A thread's name, with its NUL.
const NAME_SIZE: usize = 16;

pub fn prctl(
    task: &mut Task,
    option: u32,
    place: UserPtr<u8>,
    b: u64,
    c: u64,
    d: u64,
) -> Result<u64> {
    let control = || PROCESSES.control(option, place.address(), b, c, d);
    match option {
        PR_SET_NAME => set_name(place),
        PR_GET_NAME => {
            let mut name = [0; NAME_SIZE];
            PROCESSES.name(Name::Thread, LeaseMut::new(&mut name[..NAME_SIZE - 1]))?;
            place.write_slice(&name)
        }
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => place.cast().write(&(control()? as u32)),
        PR_GET_TID_ADDRESS => place.cast().write(&task.tid_word.address()),
        PR_SET_SECUREBITS => return identity::changing(task, control),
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

pub fn personality(_: &mut Task, new: u32) -> Result<u32> {
    PROCESSES.personality(new)
}

pub fn ioprio_get(_: &mut Task, which: u32, who: u32) -> Result<u32> {
    PROCESSES.io_priority(which, who)
}

pub fn ioprio_set(_: &mut Task, which: u32, who: u32, priority: u32) -> Result<()> {
    PROCESSES.set_io_priority(which, who, priority)
}
