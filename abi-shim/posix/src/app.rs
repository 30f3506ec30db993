//! The program's memory, which here is the library's own. A bad address that is not null is a fault.

use core::ffi::CStr;
use core::mem::MaybeUninit;

use tessera_runtime::abi::Error;
use tessera_runtime::abi::layout::PAGE_SIZE;

pub use crate::entry::is_interrupted as interrupted;

fn is_null(address: u64) -> bool {
    address < PAGE_SIZE as u64
}

#[inline]
pub fn read(address: u64, into: &mut [u8]) -> usize {
    let len = if is_null(address) { return 0 } else { into.len() };
    // SAFETY: the caller of `call` vouches for the addresses among its arguments.
    unsafe { into.as_mut_ptr().copy_from_nonoverlapping(address as *const u8, len) };
    len
}

#[inline]
pub fn write(address: u64, from: &[u8]) -> usize {
    let len = if is_null(address) { return 0 } else { from.len() };
    // SAFETY: as in `read`.
    unsafe { from.as_ptr().copy_to_nonoverlapping(address as *mut u8, len) };
    len
}

pub fn read_string(address: u64, into: &mut [MaybeUninit<u8>]) -> Result<&[u8], Error> {
    if is_null(address) {
        return Err(Error::BadAddress);
    }
    // SAFETY: as in `read`.
    let string = unsafe { CStr::from_ptr(address as *const _) }.to_bytes();
    let (_, room) = into.split_last_mut().ok_or(Error::Invalid)?;
    Ok(room.get_mut(..string.len()).ok_or(Error::Invalid)?.write_copy_of_slice(string))
}

/// A program can be preempted anywhere.
pub fn preemption_point() {}

/// The heap is the program's own, and so are its limits.
pub fn make_room(_: usize, _: usize) -> bool {
    true
}
