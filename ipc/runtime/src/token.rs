//! Reaching the address tokens that this domain holds.

use tessera_abi::token::Record;

use crate::{arch, info};

/// Record `index` of `R`'s table, if it exists and the domain holds the token. IC0 holds them all.
/// Writing to a read-only record is a fault.
#[inline]
pub fn record<R: Record>(index: u32) -> Option<&'static R> {
    const { assert!(size_of::<R>() <= R::TABLE.record_size()) };
    let address =
        arch::area() + R::TABLE.offset() + u64::from(index) * R::TABLE.record_size() as u64;
    // SAFETY: the core maps a record before it counts it, any bytes are a valid `R`, and the
    // address is a multiple of a power of two that is no smaller than `R`.
    info().has_record(R::TABLE, index).then(|| unsafe { &*(address as *const R) })
}
