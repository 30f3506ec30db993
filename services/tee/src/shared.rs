//! The memory that the normal world shares, by its physical addresses. Nothing is ever used where it lies: it is
//! copied out once, and then checked.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub struct Shared {
    pub start: u64,
    pub bytes: &'static [AtomicU8],
}

impl Shared {
    /// `EFAULT` unless all of the range is shared.
    pub fn range(&self, address: u64, len: usize) -> Result<&[AtomicU8]> {
        let rest = address.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..));
        rest.and_then(|rest| rest.get(..len)).ok_or(Errno::EFAULT)
    }

    pub fn read<T: FromBytes + IntoBytes + ?Sized>(
        &self,
        address: u64,
        into: &mut T,
    ) -> Result<()> {
        let into = into.as_mut_bytes();
        let from = self.range(address, into.len())?;
        into.iter_mut().zip(from).for_each(|(byte, shared)| *byte = shared.load(Relaxed));
        Ok(())
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) -> Result<()> {
        let into = self.range(address, size_of_val(value))?;
        into.iter().zip(value.as_bytes()).for_each(|(shared, &byte)| shared.store(byte, Relaxed));
        Ok(())
    }
}
