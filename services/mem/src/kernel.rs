//! Everything that mem asks of the core. Host tests put a model in this file's place.

pub use tessera_runtime::native::memory::*;
pub use tessera_runtime::token::record;
use tessera_runtime::{Faults, Frame, Lease, LeaseMut, info};

use crate::PAGE;

pub fn cpus() -> u32 {
    info().cpus
}

pub fn cpu() -> u32 {
    if cpus() == 1 { 0 } else { tessera_runtime::thread::cpu() as u32 }
}

pub fn ram_pages() -> u64 {
    info().ram / PAGE
}

/// Copies the first `len` bytes of a frame, and returns how many it could.
pub fn copy_frame(to: Frame, from: Frame, len: usize) -> usize {
    write_frame(to, 0, Lease::frames(from, 0, len))
}

/// Takes no faults, and returns how much it copied.
pub fn write_frame(frame: Frame, offset: usize, from: Lease<'_>) -> usize {
    LeaseMut::frames(frame, offset, from.len()).copy_from(from, Faults::Refuse)
}

/// Takes no faults, and returns how much it copied.
pub fn read_frame(frame: Frame, offset: usize, mut into: LeaseMut<'_>) -> usize {
    into.copy_from(Lease::frames(frame, offset, into.len()), Faults::Refuse)
}
