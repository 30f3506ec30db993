//! A guest's RAM, by its own addresses.

use tessera_runtime::machine::Shared;
use zerocopy::{Immutable, IntoBytes};

use crate::{Fault, Result};

#[derive(Clone, Copy)]
pub struct Memory {
    pub start: u64,
    pub bytes: Shared,
}

impl Memory {
    pub fn len(&self) -> u64 {
        self.bytes.0.len() as u64
    }

    pub fn part(&self, address: u64, len: usize) -> Result<Shared> {
        address
            .checked_sub(self.start)
            .and_then(|at| self.bytes.part(at, len))
            .ok_or(Fault::Outside(address))
    }

    #[cfg(test)]
    pub fn read<T: zerocopy::FromBytes + IntoBytes>(&self, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.part(address, size_of::<T>())?.read(value.as_mut_bytes());
        Ok(value)
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) -> Result<()> {
        self.part(address, size_of_val(value)).map(|part| part.write(value.as_bytes()))
    }
}
