//! Touching memory that may not be there. A fault in this code returns an error. It is also the
//! only code for which SMAP lets the kernel reach the user half.

use core::arch::{asm, global_asm};

use tessera_abi::layout::PAGE_SIZE;
use x86_64::registers::control::Cr2;

use crate::CopyFault;

// `trap.S` sends a fault between the first two labels to `tessera_checked_retry`, which goes on
// bytewise to find the exact place, and one between the last two to `tessera_checked_failed`. Each
// routine returns 0 in rcx unless it failed.
global_asm!(
    ".global tessera_copy, tessera_checked_retry, tessera_checked_failed",
    ".global tessera_load, tessera_compare_exchange",
    // To rdi from rsi, for rdx bytes. rax is the end of the target, and rcx becomes what is left.
    "tessera_copy:",
    "   lea rax, [rdi + rdx]",
    "   mov rcx, rdx",
    "   shr rcx, 3",
    "   stac",
    "   rep movsq",
    "   and edx, 7",
    "   jz 2f",
    "   mov ecx, edx",
    "   rep movsb",
    "2: clac",
    "   ret",
    "tessera_checked_retry:",
    "   mov rcx, rax",
    "   sub rcx, rdi",
    "3: movsb",
    "   loop 3b",
    "   jmp 2b",
    // These two take the address in rdi and 1 in rcx, and return the word in eax.
    "tessera_load:",
    "   stac",
    "   mov eax, [rdi]",
    "   xor ecx, ecx",
    "   clac",
    "   ret",
    "tessera_compare_exchange:",
    "   stac",
    "   lock cmpxchg [rdi], esi",
    "   xor ecx, ecx",
    "tessera_checked_failed:",
    "   clac",
    "   ret",
);

/// Copies between any two places that the core can reach, the user half included.
///
/// # Safety
/// `to` must be memory that the core does not rely on, or a buffer borrowed for this.
#[inline]
pub unsafe fn copy_checked(to: u64, from: u64, len: usize) -> Result<(), CopyFault> {
    let left: usize;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("call tessera_copy", inout("rdi") to => _, inout("rsi") from => _, inout("rdx") len => _,
            out("rax") _, out("rcx") left);
    }
    if left == 0 { Ok(()) } else { Err(CopyFault { copied: len - left, address: Cr2::read_raw() }) }
}

/// One atomic load from an aligned address.
#[inline]
pub fn load_checked(address: u64) -> Option<u32> {
    let (word, failed): (u32, u64);
    // SAFETY: it only reads, and survives a fault.
    unsafe {
        asm!("call tessera_load", in("rdi") address, inout("rcx") 1u64 => failed, out("eax") word)
    };
    (failed == 0).then_some(word)
}

/// Returns what was at the aligned `address`.
///
/// # Safety
/// It must be memory that the core does not rely on.
pub unsafe fn compare_exchange_checked(address: u64, expected: u32, new: u32) -> Option<u32> {
    let (word, failed): (u32, u64);
    // SAFETY: the caller's promise.
    unsafe {
        asm!("call tessera_compare_exchange", in("rdi") address, in("esi") new,
            inout("rcx") 1u64 => failed, inout("eax") expected => word);
    }
    (failed == 0).then_some(word)
}

/// # Safety
/// The page must be writable, and the caller's.
#[inline]
pub(crate) unsafe fn zero_page(address: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!("rep stosq", inout("rdi") address => _, inout("rcx") PAGE_SIZE / 8 => _, in("rax") 0u64,
            options(nostack, preserves_flags));
    }
}
