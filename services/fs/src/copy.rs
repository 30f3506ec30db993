//! Helpers for copies to and from callers, and for buffers whose size a caller chooses.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Faults, LeaseMut};

pub static ZEROS: [u8; 16 << 10] = [0; _];

pub fn room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(len).map_err(|_| Errno::ENOMEM)?;
    Ok(room)
}

pub fn joined(first: &[u8], second: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = room_for(first.len() + second.len())?;
    bytes.extend_from_slice(first);
    bytes.extend_from_slice(second);
    Ok(bytes)
}

/// The bytes before the first NUL.
pub fn unpadded(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The result of a transfer that `errno` stopped after `done` bytes.
#[inline]
pub fn partial(done: usize, errno: Errno) -> Result<usize> {
    if done == 0 { Err(errno) } else { Ok(done) }
}

/// Returns how many bytes were cleared before a bad page.
#[inline]
pub fn clear(into: &mut LeaseMut<'_>, faults: Faults) -> usize {
    let mut done = 0;
    while done < into.len() {
        let copied = into.slice(done, usize::MAX).write(&ZEROS, faults);
        done += copied;
        if copied < ZEROS.len() {
            break;
        }
    }
    done
}

/// Bounds the retries of a copy that stays short although its page faults in.
#[derive(Default)]
pub struct Retries {
    at: usize,
    count: u32,
}

impl Retries {
    const LIMIT: u32 = 1000;

    /// Runs `fault_in` for a copy that has `done` bytes behind it. Call it with no lock held.
    #[cold]
    pub fn fault(&mut self, done: usize, fault_in: impl FnOnce() -> Result<()>) -> Result<()> {
        self.count = if done == self.at { self.count + 1 } else { 0 };
        self.at = done;
        if self.count > Self::LIMIT { Err(Errno::EFAULT) } else { fault_in() }
    }
}
