//! Reaching memory by the addresses that the running code has for it.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed, Ordering::SeqCst};

use tessera_abi::Access;
use tessera_abi::layout::{PAGE_SIZE, USER_END};

use crate::CopyFault;
use crate::paging::look_up;
use crate::physical::pool_address;

const PAGE: u64 = PAGE_SIZE as u64;

/// The host's stacks and heap stand for the core's, so tests keep applications out of this range.
fn is_hosts(address: u64) -> bool {
    (1 << 44..1 << 48).contains(&address) && address.abs_diff(USER_END) > 16 * PAGE
}

/// The host's address for a byte, if the running code could reach that.
pub fn translate(address: u64, access: Access) -> Option<u64> {
    if is_hosts(address) {
        return Some(address);
    }
    let entry = look_up(address);
    entry.access().contains(access).then(|| pool_address(entry.frame()) + address % PAGE)
}

pub unsafe fn copy_checked(to: u64, from: u64, len: usize) -> Result<(), CopyFault> {
    let mut copied = 0;
    while copied < len {
        let [to, from] = [to, from].map(|start| start.wrapping_add(copied as u64));
        let reach =
            |address, access| translate(address, access).ok_or(CopyFault { copied, address });
        let (source, target) = (reach(from, Access::READ)?, reach(to, Access::WRITE)?);
        let step = (len - copied).min((PAGE - (to % PAGE).max(from % PAGE)) as usize);
        // SAFETY: the caller's promise, and neither side leaves its page.
        unsafe { std::ptr::copy(source as *const u8, target as *mut u8, step) };
        copied += step;
    }
    Ok(())
}

fn word(address: u64, access: Access) -> Option<&'static AtomicU32> {
    // SAFETY: it is mapped, and the core passes only aligned addresses.
    translate(address, access).map(|place| unsafe { AtomicU32::from_ptr(place as *mut u32) })
}

pub fn load_checked(address: u64) -> Option<u32> {
    word(address, Access::READ).map(|word| word.load(Relaxed))
}

pub unsafe fn compare_exchange_checked(address: u64, expected: u32, new: u32) -> Option<u32> {
    let (Ok(old) | Err(old)) =
        word(address, Access::WRITE)?.compare_exchange(expected, new, SeqCst, SeqCst);
    Some(old)
}
