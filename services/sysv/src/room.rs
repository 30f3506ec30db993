//! Arrays whose length a caller chose. Linux's limits alone allow far more than the heap can hold.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_runtime::{Errno, Lease, budget, transfer};

/// Checks that sysv may keep this much more, and something small.
pub fn admit(bytes: usize) -> Result<()> {
    budget::admit_stored(bytes).or(Err(Errno::ENOMEM))
}

fn empty<T>(len: usize) -> Result<Vec<T>> {
    admit(len * size_of::<T>()).and_then(|()| transfer::room_for(len))
}

pub fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = empty(len)?;
    values.resize(len, T::default());
    Ok(values)
}

pub fn copy_of<T: Clone>(original: &[T]) -> Result<Vec<T>> {
    let mut values = empty(original.len())?;
    values.extend_from_slice(original);
    Ok(values)
}

pub fn read(from: Lease<'_>) -> Result<Vec<u8>> {
    let mut bytes = zeroed(from.len())?;
    from.read_exact(&mut bytes).map(|()| bytes)
}
