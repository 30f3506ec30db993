//! Passing capabilities on, and taking them back.

use tessera_abi::Errno;
use tessera_abi::call::{Op, Rights, Slot};

use super::simple;

/// The rights of the capability in `slot`.
#[inline]
pub fn inspect(slot: Slot) -> Result<Rights, Errno> {
    simple(Op::Inspect, [slot.0.into()]).map(|reply| Rights::from_bits_truncate(reply.value as u8))
}

/// Gives the server behind the route `to` a child of `slot` with no more than its rights. Returns
/// the child's slot in that domain.
pub fn grant(slot: Slot, rights: Rights, to: Slot) -> Result<Slot, Errno> {
    simple(Op::Grant, [slot.0.into(), rights.bits().into(), to.0.into()])
        .map(|reply| Slot(reply.value as u8))
}

/// Revokes every descendant of `slot`.
pub fn revoke(slot: Slot) -> Result<(), Errno> {
    simple(Op::Revoke, [slot.0.into()]).map(drop)
}
