//! The futex operations that the C library's locks use.

use linux_raw_sys::general::{FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_WAIT, FUTEX_WAKE};
use tessera_interfaces::programs::Request;
use tessera_runtime::{Errno, Instant};

use crate::arch::ask;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::UserPtr;
use crate::{MEMORY, Result};

/// `fourth` is a timeout, or how many to requeue. Those are woken instead.
pub fn futex(task: &mut Task, word: u64, operation: u32, value: u32, fourth: u64) -> Result<u64> {
    let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
    let (offset, object) =
        if is_private { (word, 0) } else { MEMORY.identify(task.space.id, word)? };
    let wake = |count| ask(Request::Wake, [object.into(), offset, count]);
    match operation & !FUTEX_PRIVATE_FLAG {
        FUTEX_WAIT if UserPtr::<u32>::new(word).read()? != value => Err(Errno::EAGAIN),
        FUTEX_WAIT => {
            let deadline = task.deadline(|| UserPtr::<Timespec>::new(fourth).deadline())?;
            match ask(Request::Wait, [object.into(), offset, word, value.into(), deadline.0]) {
                Err(Errno::EINTR) if deadline != Instant::NEVER => Err(task.resume_until(deadline)),
                outcome => outcome,
            }
        }
        FUTEX_WAKE => wake(value.max(1).into()),
        FUTEX_REQUEUE => wake(u64::from(value) + u64::from(fourth as u32)),
        _ => Err(Errno::ENOSYS),
    }
}
