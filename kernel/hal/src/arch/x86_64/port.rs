//! I/O ports and model-specific registers. Whoever names one vouches for it once.

use x86_64::instructions::port::{PortRead, PortWrite};
use x86_64::registers::model_specific;

#[derive(Clone, Copy)]
pub struct Port(u16);

impl Port {
    /// # Safety
    /// The port must be a device's that cannot touch memory.
    pub const unsafe fn new(number: u16) -> Self {
        Self(number)
    }

    #[inline]
    pub fn read<T: PortRead>(self) -> T {
        // SAFETY: the promise made to `new`.
        unsafe { T::read_from_port(self.0) }
    }

    #[inline]
    pub fn write<T: PortWrite>(self, value: T) {
        // SAFETY: the promise made to `new`.
        unsafe { T::write_to_port(self.0, value) }
    }
}

#[derive(Clone, Copy)]
pub struct Msr(u32);

impl Msr {
    /// # Safety
    /// The CPU must have the register, and no value written later may break the core.
    pub const unsafe fn new(number: u32) -> Self {
        Self(number)
    }

    #[inline]
    pub fn read(self) -> u64 {
        // SAFETY: the promise made to `new`.
        unsafe { model_specific::Msr::new(self.0).read() }
    }

    #[inline]
    pub fn write(self, value: u64) {
        // SAFETY: the promise made to `new`.
        unsafe { model_specific::Msr::new(self.0).write(value) }
    }
}
