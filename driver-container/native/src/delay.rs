//! Waiting for a device that raises no interrupt for the event. These sleep, and never spin.

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Wait, thread, time};

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;
pub const SECOND: u64 = 1000 * MILLISECOND;

pub fn sleep(nanos: u64) {
    // A mock needs no time.
    if cfg!(target_os = "none") {
        let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(nanos));
    }
}

/// Tries `step` at once and then less and less often, until it gives something or fails. After
/// `nanos` the failure is `ETIMEDOUT`.
pub fn poll<T>(nanos: u64, mut step: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let (mut slept, mut pause) = (0, 10 * MICROSECOND);
    loop {
        match step()? {
            Some(value) => return Ok(value),
            None if slept >= nanos => return Err(Errno::ETIMEDOUT),
            None => sleep(pause),
        }
        (slept, pause) = (slept + pause, (pause * 2).min(5 * MILLISECOND));
    }
}

pub fn until(nanos: u64, mut is_ready: impl FnMut() -> bool) -> Result<()> {
    poll(nanos, || Ok(is_ready().then_some(())))
}
