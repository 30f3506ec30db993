//! `capget` and `capset`, which carry each set in halves of 32 bits.

use linux_raw_sys::general::{
    _LINUX_CAPABILITY_VERSION_1, _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3,
};
use tessera_interfaces::capabilities::Capabilities;
use tessera_runtime::Errno;

use super::identity;
use crate::task::Task;
use crate::user::{UserPtr, require};
use crate::{PROCESSES, Result};

/// A version and a thread.
type Header = UserPtr<u32>;
/// Half each of the effective, permitted and inheritable sets.
type Halves = UserPtr<[u32; 3]>;

/// How many halves the caller's version has. An unknown one is replaced by the newest.
fn halves_in(header: Header) -> Result<usize> {
    match header.read()? {
        _LINUX_CAPABILITY_VERSION_1 => Ok(1),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => header.write(&_LINUX_CAPABILITY_VERSION_3).and(Err(Errno::EINVAL)),
    }
}

pub fn capget(_: &mut Task, header: Header, into: Halves) -> Result<()> {
    let count = match halves_in(header) {
        Ok(_) | Err(Errno::EINVAL) if into.is_null() => return Ok(()),
        count => count?,
    };
    let thread = header.at(1).read()? as i32;
    require(thread >= 0)?;
    let mut all = Capabilities::default();
    PROCESSES.capabilities(thread, &mut all)?;
    let sets = [all.effective, all.permitted, all.inheritable];
    into.write_slice(&[0, 32].map(|shift| sets.map(|set| (set.0 >> shift) as u32))[..count])
}

pub fn capset(task: &mut Task, header: Header, from: Halves) -> Result<()> {
    let count = halves_in(header)?;
    if ![0, task.tid().0].contains(&header.at(1).read()?) {
        return Err(Errno::EPERM);
    }
    let mut halves = [[0; 3]; 2];
    from.read_slice(&mut halves[..count])?;
    let set = |index: usize| u64::from(halves[1][index]) << 32 | u64::from(halves[0][index]);
    identity::changing(task, || PROCESSES.set_capabilities(set(0), set(1), set(2)))
}
