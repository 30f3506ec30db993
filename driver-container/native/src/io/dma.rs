//! Memory that a device may read or write at any moment. Values are only ever copied in and out.

use core::slice;

use tessera_runtime::{Faults, Lease, LeaseMut};
use zerocopy::{FromBytes, IntoBytes};

/// The start and the length of every range are multiples of this.
const GRAIN: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Dma {
    base: usize,
    bus: u64,
    len: usize,
}

impl Dma {
    /// # Safety
    /// The range must stay mapped, hold no Rust object, and start at a multiple of `GRAIN`.
    pub(super) unsafe fn new(base: usize, bus: u64, len: usize) -> Self {
        Self { base, bus, len: len - len % GRAIN }
    }

    /// Memory of the heap's, full of rubbish, for a mock device that sees it at `bus`.
    #[cfg(not(target_os = "none"))]
    pub fn leaked(bus: u64, len: usize) -> Self {
        let words = alloc::vec![0xa5a5_a5a5_a5a5_a5a5_u64; len / GRAIN].leak();
        // SAFETY: nothing else refers to it, and it is never freed.
        unsafe { Self::new(words.as_mut_ptr() as usize, bus, len) }
    }

    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// Where the device sees the byte at `offset`.
    #[inline]
    pub fn bus_address(self, offset: usize) -> u64 {
        self.bus + offset as u64
    }

    /// Splits off the next `len` bytes that the device sees at a multiple of `align`, if there are that many.
    pub fn take(&mut self, len: usize, align: usize) -> Option<Self> {
        let skip = (self.bus.next_multiple_of(align as u64) - self.bus) as usize;
        let (skip, len) = (skip.next_multiple_of(GRAIN), len.checked_next_multiple_of(GRAIN)?);
        let rest = self.len.checked_sub(skip)?.checked_sub(len)?;
        let at =
            |offset, len| Self { base: self.base + offset, bus: self.bus_address(offset), len };
        let taken = at(skip, len);
        *self = at(skip + len, rest);
        Some(taken)
    }

    #[inline(always)]
    fn place<T>(self, offset: usize) -> *mut T {
        const { assert!(GRAIN.is_multiple_of(size_of::<T>())) };
        assert!(offset < self.len && offset.is_multiple_of(size_of::<T>()), "outside DMA memory");
        (self.base + offset) as *mut T
    }

    /// Loads an aligned integer, once.
    #[inline(always)]
    pub fn read<T: FromBytes>(self, offset: usize) -> T {
        // SAFETY: it is aligned and in the range, and any bytes are a `T`.
        unsafe { self.place::<T>(offset).read_volatile() }
    }

    #[inline(always)]
    pub fn write<T: IntoBytes>(self, offset: usize, value: T) {
        // SAFETY: it is aligned, and in the range.
        unsafe { self.place::<T>(offset).write_volatile(value) }
    }

    #[inline(always)]
    fn span(self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "outside DMA memory");
        (self.base + offset) as *mut u8
    }

    /// Writes a range back from the CPU's caches and drops it from them, before any later access. It
    /// is for a device that may not see the caches although its bus does.
    pub fn evict(self, offset: usize, len: usize) {
        let start = self.span(offset, len) as usize;
        // SAFETY: it is in the range.
        unsafe { super::arch::evict(start..start + len) }
    }

    /// Fills `into` from `offset`, and returns how much came before a bad page.
    #[inline]
    pub fn copy_out(self, offset: usize, mut into: LeaseMut<'_>, faults: Faults) -> usize {
        // SAFETY: it is in the range. The slice only names the bytes for one copy, which does not
        // act on their values.
        let bytes = unsafe { slice::from_raw_parts(self.span(offset, into.len()), into.len()) };
        into.write(bytes, faults)
    }

    /// Copies `from` to `offset`, and returns how much came before a bad page.
    #[inline]
    pub fn copy_in(self, offset: usize, from: Lease<'_>, faults: Faults) -> usize {
        // SAFETY: as for `copy_out`.
        let bytes = unsafe { slice::from_raw_parts_mut(self.span(offset, from.len()), from.len()) };
        from.read(bytes, faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_aligned_for_the_device_and_do_not_overlap() {
        let mut arena = Dma::leaked(0x1000, 256);
        let (first, second) = (arena.take(3, 1).unwrap(), arena.take(64, 64).unwrap());
        assert_eq!((first.bus_address(0), second.bus_address(0)), (0x1000, 0x1040));
        assert!(arena.take(129, 1).is_none() && arena.take(usize::MAX, 1).is_none());
        assert_eq!(arena.take(128, 1).unwrap().bus_address(0), 0x1080);
    }

    #[test]
    #[should_panic = "outside DMA memory"]
    fn a_copy_past_the_end_is_stopped() {
        Dma::leaked(0, 64).copy_in(60, Lease::new(&[0; 5]), Faults::Refuse);
    }
}
