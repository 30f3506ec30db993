//! The kernel half's page tables, which with the feature `monitor` lie behind a protection key of their
//! own. No service has it, and the core can write with it only for the length of one change.

use core::arch::asm;
use core::ops::Range;

use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Access, Frame};
use tessera_guards::Guard;
use x86_64::registers::control::{Cr4, Cr4Flags};

use super::shield::{CORE_RIGHTS, Key};
use super::{copy, tlb};
use crate::physical::{pool_address, pool_frame};
use crate::pool::{self, Need, Page};
use crate::{Pte, SpinLock, paging};

const KEYED: bool = cfg!(feature = "monitor");

pub fn key() -> Key {
    if KEYED && Guard::Seal.is_on() { Key::TABLES } else { Key::CORE }
}

/// Gives the core these rights, if this CPU has keys.
#[inline]
pub fn set_rights(rights: u32) {
    if KEYED && Cr4::read_raw() & Cr4Flags::PROTECTION_KEY_SUPERVISOR.bits() != 0 {
        // SAFETY: the core is running, and no rights that it is given keep it from its own memory.
        unsafe {
            asm!("call tessera_set_keys", inout("eax") rights => _, out("ecx") _, out("edx") _)
        };
    }
}

#[inline]
fn while_writable(write: impl FnOnce()) {
    set_rights(0);
    write();
    set_rights(CORE_RIGHTS);
}

impl Pte {
    /// The only way to change an entry of the kernel half.
    #[inline]
    pub fn set(&mut self, new: Self) {
        // SAFETY: it comes from a reference. The store must stay between the changes of rights.
        while_writable(|| unsafe { core::ptr::from_mut(self).write_volatile(new) });
    }
}

/// The pool maps whole chunks, so these tables have chunks of their own.
struct Spare {
    /// A list through each table's first entry. An address is not a valid entry.
    freed: u64,
    fresh: Range<u64>,
}

static SPARE: SpinLock<Spare> = SpinLock::new(Spare { freed: 0, fresh: 0..0 });

/// An empty table for the kernel half.
pub(crate) fn new_kernel_table() -> Option<Frame> {
    if !KEYED {
        return Page::vital().map(Page::into_frame);
    }
    let mut spare = SPARE.lock();
    let mut table = spare.freed;
    if table != 0 {
        // SAFETY: `free_kernel_table` put the link there.
        spare.freed = unsafe { *(table as *const u64) };
    } else {
        if spare.fresh.is_empty() {
            spare.fresh = keyed_chunk()?;
        }
        table = spare.fresh.start;
        spare.fresh.start += PAGE_SIZE as u64;
    }
    // SAFETY: nobody else has the page.
    while_writable(|| unsafe { copy::zero_page(table) });
    Some(pool_frame(table))
}

fn keyed_chunk() -> Option<Range<u64>> {
    let may_grow = pool::has_addresses(Need::Urgent) && pool::has_ram(Need::Urgent);
    let chunk = may_grow.then(|| pool::grow(1)).filter(|chunk| !chunk.is_empty())?;
    let first = Pte::keyed(pool_frame(chunk.start), Access::WRITE, key());
    paging::set_core_block(chunk.start, first.into_block());
    tlb::flush_kernel();
    Some(chunk)
}

/// # Safety
/// It must have come from [`new_kernel_table`], and be unlinked and in no TLB.
pub(crate) unsafe fn free_kernel_table(table: Frame) {
    if !KEYED {
        // SAFETY: the caller's promise.
        return drop(unsafe { Page::from_frame(table) });
    }
    let (mut spare, address) = (SPARE.lock(), pool_address(table));
    // SAFETY: the caller's promise.
    unsafe { &mut *(address as *mut Pte) }.set(Pte(core::mem::replace(&mut spare.freed, address)));
}
