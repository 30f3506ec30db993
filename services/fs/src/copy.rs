//! Helpers for copies to and from callers, and for buffers whose size a caller chooses.

use alloc::vec::Vec;

use tessera_interfaces::Result;
pub use tessera_runtime::transfer::{Retries, partial, room_for};
use tessera_runtime::{Faults, LeaseMut};

pub static ZEROS: [u8; 16 << 10] = [0; _];

pub fn joined(first: &[u8], second: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = room_for(first.len() + second.len())?;
    bytes.extend_from_slice(first);
    bytes.extend_from_slice(second);
    Ok(bytes)
}

/// The bytes before the first NUL.
pub fn unpadded(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Returns how many bytes were cleared before a bad page.
#[inline]
pub fn clear(into: &mut LeaseMut<'_>, faults: Faults) -> usize {
    let mut done = 0;
    while done < into.len() {
        let copied = into.slice(done, usize::MAX).write(&ZEROS, faults);
        done += copied;
        if copied < ZEROS.len() {
            break;
        }
    }
    done
}
