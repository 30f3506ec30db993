//! The native drivers' DMA memory and barriers, in atomics. Only 16 bits are read or written at once.

use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy)]
pub struct Dma(&'static [AtomicU16]);

impl Dma {
    pub fn zeroed(len: usize) -> Self {
        Self(Vec::from_iter((0..len / 2).map(|_| AtomicU16::new(0))).leak())
    }

    pub fn size(self) -> usize {
        2 * self.0.len()
    }

    pub fn bus_address(self, offset: usize) -> u64 {
        (self.0.as_ptr().addr() + offset) as u64
    }

    pub fn take(&mut self, len: usize, _: usize) -> Option<Self> {
        self.0.split_off(..len / 2).map(Self)
    }

    pub fn read<T: FromBytes + IntoBytes>(self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        for (bytes, cell) in
            value.as_mut_bytes().as_chunks_mut().0.iter_mut().zip(&self.0[offset / 2..])
        {
            *bytes = cell.load(Relaxed).to_le_bytes();
        }
        value
    }

    pub fn write<T: IntoBytes + Immutable>(self, offset: usize, value: T) {
        for (&bytes, cell) in value.as_bytes().as_chunks().0.iter().zip(&self.0[offset / 2..]) {
            cell.store(u16::from_le_bytes(bytes), Relaxed);
        }
    }
}

/// Each counts as being where it is called, so a model can weaken one use of it.
pub mod barrier {
    use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
    use core::sync::atomic::fence;

    #[track_caller]
    pub fn write() {
        fence(Release);
    }

    #[track_caller]
    pub fn read() {
        fence(Acquire);
    }

    #[track_caller]
    pub fn full() {
        fence(SeqCst);
    }
}
