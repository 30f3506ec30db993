//! Helpers for a server's copies to and from its callers.

use alloc::vec::Vec;

use crate::Errno;

type Result<T> = core::result::Result<T, Errno>;

/// An empty buffer whose size a caller chose.
pub fn room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut room = Vec::new();
    room.try_reserve_exact(len).map_err(|_| Errno::ENOMEM)?;
    Ok(room)
}

/// As [`room_for`], but full of zeros.
pub fn zeroes(len: usize) -> Result<Vec<u8>> {
    let mut bytes = room_for(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// The result of a transfer that `errno` stopped after `done` bytes.
#[inline]
pub fn partial(done: usize, errno: Errno) -> Result<usize> {
    if done == 0 { Err(errno) } else { Ok(done) }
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

pub fn zeros(len: usize) -> Result<Vec<u8>> {
    let mut bytes = room_for(len)?;
    bytes.resize(len, 0);
    Ok(bytes)
}
