//! Keeping applications from exhausting the core's heap, which is also the shim's. Small allocations
//! cannot fail softly, so whatever an application can have many of, or a large one, asks here first.

use alloc::vec::Vec;

use tessera_core::app;
use tessera_runtime::{Errno, budget};

use crate::Result;

/// A larger buffer is bulk.
const MODEST: usize = 16 << 10;

#[inline]
fn within(bytes: usize, limit: usize) -> Result<()> {
    if app::make_room(bytes, limit) { Ok(()) } else { Err(Errno::ENOMEM) }
}

/// Admits what any program needs.
#[inline]
pub fn admit(bytes: usize) -> Result<()> {
    within(bytes, budget::ceiling())
}

/// Admits what only a greedy one needs, which must leave room for the others.
#[inline]
pub fn admit_bulk(bytes: usize) -> Result<()> {
    within(bytes, budget::ceiling() / 4 * 3)
}

/// Admits a buffer of `len` items, by its size.
#[inline]
pub fn admit_buffer<T>(len: usize) -> Result<()> {
    let bytes = len.saturating_mul(size_of::<T>());
    if bytes > MODEST { admit_bulk(bytes) } else { admit(bytes) }
}

/// An empty buffer with room for `len` items.
#[inline]
pub fn buffer<T>(len: usize) -> Result<Vec<T>> {
    admit_buffer::<T>(len).and_then(|()| tessera_runtime::transfer::room_for(len))
}

/// Makes room for `more` items.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    if items.capacity() - items.len() >= more {
        return Ok(());
    }
    admit_buffer::<T>((items.len() + more).max(2 * items.capacity()))?;
    items.try_reserve(more).map_err(|_| Errno::ENOMEM)
}
