//! Touching memory that may not be there. A fault in this code returns an error.

use core::arch::{asm, global_asm};

use tessera_abi::layout::PAGE_SIZE;

use crate::CopyFault;

// The EL1 vector sends a fault between the first two labels to `tessera_checked_retry`, which goes
// on bytewise to find the exact place, and one between the last two to `tessera_checked_failed`.
// Each routine returns 0 in x0 or, after a fault, x2 there and the address in x1.
global_asm!(
    ".global tessera_copy, tessera_checked_retry, tessera_checked_end, tessera_checked_failed",
    ".global tessera_load, tessera_compare_exchange",
    ".balign 4",
    "tessera_copy:",
    "   cmp x2, #64",
    "   b.lo 3f",
    "2: ldp x4, x5, [x1]",
    "ldp x6, x7, [x1, #16]",
    "ldp x8, x9, [x1, #32]",
    "ldp x10, x11, [x1, #48]",
    "   stp x4, x5, [x0]",
    "stp x6, x7, [x0, #16]",
    "stp x8, x9, [x0, #32]",
    "stp x10, x11, [x0, #48]",
    "   add x0, x0, #64",
    "add x1, x1, #64",
    "sub x2, x2, #64",
    "   cmp x2, #64",
    "   b.hs 2b",
    "3: cmp x2, #8",
    "   b.lo tessera_checked_retry",
    "4: ldr x4, [x1]",
    "str x4, [x0], #8",
    "add x1, x1, #8",
    "sub x2, x2, #8",
    "   cmp x2, #8",
    "   b.hs 4b",
    "tessera_checked_retry:",
    "   cbz x2, 6f",
    "5: ldrb w4, [x1], #1",
    "strb w4, [x0], #1",
    "   subs x2, x2, #1",
    "   b.ne 5b",
    "6: mov x0, #0",
    "   ret",
    "tessera_load:",
    "   mov x2, #1",
    "   ldar w1, [x0]",
    "   b 6b",
    "tessera_compare_exchange:",
    "   mov w3, w1",
    "mov w4, w2",
    "mov x2, #1",
    "7: ldxr w1, [x0]",
    "   cmp w1, w3",
    "   b.ne 6b",
    "   stlxr w5, w4, [x0]",
    "   cbnz w5, 7b",
    "   dmb ish",
    "   b 6b",
    "tessera_checked_end:",
    "tessera_checked_failed:",
    "   mov x0, x2",
    "   mrs x1, far_el1",
    "   ret",
);

#[repr(C)]
struct Outcome {
    failed: usize,
    value: u64,
}

unsafe extern "C" {
    fn tessera_copy(to: u64, from: u64, len: usize) -> Outcome;
    fn tessera_load(address: u64) -> Outcome;
    fn tessera_compare_exchange(address: u64, expected: u32, new: u32) -> Outcome;
}

/// Copies between any two places that the core can reach, the user half included.
///
/// # Safety
/// `to` must be memory that the core does not rely on, or a buffer borrowed for this.
#[inline]
pub unsafe fn copy_checked(to: u64, from: u64, len: usize) -> Result<(), CopyFault> {
    // SAFETY: the caller's promise.
    match unsafe { tessera_copy(to, from, len) } {
        Outcome { failed: 0, .. } => Ok(()),
        Outcome { failed, value } => Err(CopyFault { copied: len - failed, address: value }),
    }
}

/// One atomic load from an aligned address.
#[inline]
pub fn load_checked(address: u64) -> Option<u32> {
    // SAFETY: it only reads, and survives a fault.
    let outcome = unsafe { tessera_load(address) };
    (outcome.failed == 0).then_some(outcome.value as u32)
}

/// Returns what was at the aligned `address`.
///
/// # Safety
/// It must be memory that the core does not rely on.
pub unsafe fn compare_exchange_checked(address: u64, expected: u32, new: u32) -> Option<u32> {
    // SAFETY: the caller's promise.
    let outcome = unsafe { tessera_compare_exchange(address, expected, new) };
    (outcome.failed == 0).then_some(outcome.value as u32)
}

/// # Safety
/// The page must be writable, and the caller's.
#[inline]
pub(crate) unsafe fn zero_page(address: u64) {
    let block = 4u64 << (read_register!("dczid_el0") & 0xf);
    // SAFETY: the caller's promise. A block is at most 2 KiB, so the page is a whole number of pairs.
    unsafe {
        asm!(
            "2: dc zva, {at}", "add {at}, {at}, {block}", "dc zva, {at}", "add {at}, {at}, {block}",
            "cmp {at}, {end}", "b.lo 2b",
            at = inout(reg) address => _, block = in(reg) block, end = in(reg) address + PAGE_SIZE as u64,
            options(nostack),
        );
    }
}
