//! Arrays whose length a caller chose. Linux's limits alone allow far more than the heap can hold.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use tessera_interfaces::Result;
use tessera_runtime::account::{Charge, Kind};
use tessera_runtime::{Errno, Lease, budget, transfer};

/// Checks that sysv may keep this much more, and something small.
pub fn admit(bytes: usize) -> Result<()> {
    budget::admit_stored(bytes).or(Err(Errno::ENOMEM))
}

/// An array that its maker pays for.
pub struct Array<T> {
    values: Vec<T>,
    _charge: Charge,
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

fn empty<T>(len: usize) -> Result<Array<T>> {
    let bytes = len * size_of::<T>();
    admit(bytes)?;
    let _charge = Charge::new(Kind::Ipc, bytes + size_of::<Array<T>>())?;
    Ok(Array { values: transfer::room_for(len)?, _charge })
}

pub fn zeroed<T: Clone + Default>(len: usize) -> Result<Array<T>> {
    let mut array = empty(len)?;
    array.values.resize(len, T::default());
    Ok(array)
}

pub fn copy_of<T: Clone>(original: &[T]) -> Result<Array<T>> {
    let mut array = empty(original.len())?;
    array.values.extend_from_slice(original);
    Ok(array)
}

pub fn read(from: Lease<'_>) -> Result<Array<u8>> {
    let mut bytes = zeroed(from.len())?;
    from.read_exact(&mut bytes).map(|()| bytes)
}
