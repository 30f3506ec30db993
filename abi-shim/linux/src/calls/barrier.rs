//! `membarrier`.

use core::sync::atomic::Ordering::Relaxed;

use tessera_core::app;
use tessera_runtime::Errno;

use crate::Result;
use crate::task::Task;
use crate::user::require;

const QUERY: u32 = 0;
const GLOBAL: u32 = 1;
const GLOBAL_EXPEDITED: u32 = 1 << 1;
const REGISTER_GLOBAL_EXPEDITED: u32 = 1 << 2;
const PRIVATE_EXPEDITED: u32 = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: u32 = 1 << 4;
const GET_REGISTRATIONS: u32 = 1 << 9;

/// Every kind of barrier interrupts all cores.
pub fn membarrier(task: &mut Task, command: u32, flags: u32) -> Result<u32> {
    require(flags == 0)?;
    let registered = &task.space.barriers;
    match command {
        QUERY => return Ok((2 * REGISTER_PRIVATE_EXPEDITED - 1) | GET_REGISTRATIONS),
        GET_REGISTRATIONS => return Ok(registered.load(Relaxed)),
        REGISTER_GLOBAL_EXPEDITED | REGISTER_PRIVATE_EXPEDITED => {
            _ = registered.fetch_or(command, Relaxed)
        }
        PRIVATE_EXPEDITED if registered.load(Relaxed) & REGISTER_PRIVATE_EXPEDITED == 0 => {
            return Err(Errno::EPERM);
        }
        GLOBAL | GLOBAL_EXPEDITED | PRIVATE_EXPEDITED => app::synchronize_cores(),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}
