//! Memory-mapped registers.

use super::arch::{Access, barrier};

/// `u8`, `u16` or `u32`.
pub trait Width: Access {}
impl<T: Access> Width for T {}

/// A range of registers. A write comes after earlier stores to DMA memory, and a read before later loads.
#[derive(Clone, Copy)]
pub struct Registers {
    base: usize,
    len: usize,
}

impl Registers {
    /// # Safety
    /// The range must stay mapped, and hold no Rust object.
    pub(super) unsafe fn new(base: usize, len: usize) -> Self {
        Self { base, len }
    }

    pub fn size(self) -> usize {
        self.len
    }

    /// The `len` bytes from `offset`, if they lie in this range and start at a multiple of `align`.
    pub fn window(self, offset: usize, len: usize, align: usize) -> Option<Self> {
        let base = self.base.wrapping_add(offset);
        (offset.checked_add(len)? <= self.len && base.is_multiple_of(align))
            .then_some(Self { base, len })
    }

    #[inline(always)]
    fn address<T>(self, offset: usize) -> usize {
        self.window(offset, size_of::<T>(), size_of::<T>()).expect("no such register").base
    }

    #[inline(always)]
    pub fn read<T: Width>(self, offset: usize) -> T {
        // SAFETY: it is aligned, and in the range.
        let value = unsafe { T::load(self.address::<T>(offset)) };
        barrier::read();
        value
    }

    #[inline(always)]
    pub fn write<T: Width>(self, offset: usize, value: T) {
        barrier::write();
        // SAFETY: it is aligned, and in the range.
        unsafe { value.store(self.address::<T>(offset)) }
    }
}

/// Registers of 32 bits, or a test's model of them.
pub trait Mmio {
    fn get(&self, offset: usize) -> u32;
    fn set(&self, offset: usize, value: u32);

    /// Fills `words` from the one register of a FIFO.
    fn drain(&self, offset: usize, words: &mut [u32]) {
        words.fill_with(|| self.get(offset));
    }

    fn feed(&self, offset: usize, words: &[u32]) {
        words.iter().for_each(|&word| self.set(offset, word));
    }
}

impl Mmio for Registers {
    #[inline(always)]
    fn get(&self, offset: usize) -> u32 {
        self.read(offset)
    }

    #[inline(always)]
    fn set(&self, offset: usize, value: u32) {
        self.write(offset, value);
    }

    /// One device's registers keep their order without barriers.
    #[inline]
    fn drain(&self, offset: usize, words: &mut [u32]) {
        let address = self.address::<u32>(offset);
        // SAFETY: it is aligned, and in the range.
        words.fill_with(|| unsafe { u32::load(address) });
    }

    #[inline]
    fn feed(&self, offset: usize, words: &[u32]) {
        let address = self.address::<u32>(offset);
        // SAFETY: it is aligned, and in the range.
        words.iter().for_each(|word| unsafe { word.store(address) });
    }
}
