// SPDX-License-Identifier: GPL-2.0
//! The part of Linux's RAM that disks' data passes through, shared out in runs of 64ths.

use tessera_drivers::io::Dma;
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait};

const PARTS: usize = u64::BITS as usize;

pub struct Bounce {
    pub memory: Dma,
    /// Where Linux sees it.
    pub address: u64,
    /// A bit for each part.
    free: Mutex<u64>,
    freed: Condvar,
}

/// Parts in a row, which go back when it is dropped.
pub struct Run<'a> {
    bounce: &'a Bounce,
    parts: u64,
    pub offset: usize,
}

impl Bounce {
    pub fn new(memory: Dma, address: u64) -> Self {
        Self { memory, address, free: Mutex::new(u64::MAX), freed: Condvar::new() }
    }

    /// The most bytes in a run. It leaves room for other disks beside a slow one.
    pub fn longest(&self) -> usize {
        self.memory.size() / 8
    }

    /// Waits for `len` bytes, which is more than none. The caller must hold no other run.
    pub fn take(&self, len: usize) -> Run<'_> {
        let part = self.memory.size() / PARTS;
        let (count, mut free) = (len.div_ceil(part), self.free.lock());
        loop {
            let starts = (1..count).fold(*free, |starts, shift| starts & *free >> shift);
            if starts != 0 {
                let first = starts.trailing_zeros() as usize;
                let parts = u64::MAX >> (PARTS - count) << first;
                *free &= !parts;
                return Run { bounce: self, parts, offset: first * part };
            }
            let _ = self.freed.wait(&mut free, Wait::Uninterruptible, Instant::NEVER);
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        *self.bounce.free.lock() |= self.parts;
        self.bounce.freed.notify_all();
    }
}
