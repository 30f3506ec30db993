//! Signed return addresses, on a CPU with pointer authentication (Arm ARM, "Pointer authentication").
//!
//! Everything is compiled to sign with key B, by instructions that other CPUs skip. The key is a secret
//! of EL1's: the scanner lets no IC1 service name its registers, and `signing.S` puts zeros in them for
//! EL0, where an application could otherwise sign any address for a service to return to.

use core::arch::{asm, naked_asm};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_guards::Guard;

pub(super) static KEY: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];

unsafe extern "C" {
    fn tessera_signing_vectors();
}

fn is_supported() -> bool {
    // APA and API in the one, and APA3 in ID_AA64ISAR2_EL1, which older CPUs read as 0.
    read_register!("id_aa64isar1_el1") & 0xff0 != 0 || read_register!("s3_0_c0_c6_2") & 0xf000 != 0
}

/// Starts signing on the first core, if the CPU can. Its callers' return addresses have no signature,
/// so none of them may return.
#[inline(always)]
pub fn sign_returns(key: [u64; 2]) {
    KEY.iter().zip(key).for_each(|(word, value)| word.store(value, Relaxed));
    start_on_this_core();
}

/// As [`sign_returns`], with the key that it was given.
#[inline(always)]
pub(super) fn start_on_this_core() {
    // Firmware keeps one set of keys for both worlds.
    if !crate::IS_SECURE && is_supported() && Guard::SignedReturns.is_on() {
        enable(KEY[0].load(Relaxed), KEY[1].load(Relaxed), tessera_signing_vectors);
    }
}

/// It is in assembly so that its own return address is never checked.
#[unsafe(naked)]
#[unsafe(link_section = ".text.once")]
extern "C" fn enable(low: u64, high: u64, vectors: unsafe extern "C" fn()) {
    naked_asm!(
        "msr s3_0_c2_c1_2, x0",
        "msr s3_0_c2_c1_3, x1",
        "msr vbar_el1, x2",
        "mrs x0, sctlr_el1",
        "orr x0, x0, #1 << 30", // EnIB
        "msr sctlr_el1, x0",
        "isb",
        "ret",
    )
}

/// The address that a saved return address stands for.
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: XPACLRI changes only x30, and other CPUs skip it.
    unsafe {
        asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags))
    };
    address
}
