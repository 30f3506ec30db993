//! Switching threads, with their applications' FP/SIMD and TLS registers.

use core::arch::{asm, naked_asm};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[repr(C)]
#[derive(Clone, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct FpState {
    pub v: [u128; 32],
    pub fpsr: u32,
    pub fpcr: u32,
    pub padding: u64,
}

/// # Safety
/// `state` must be writable.
#[inline]
pub(super) unsafe fn store_fp(state: *mut FpState) {
    // SAFETY: the caller's promise. Nothing in the kernel keeps values in these registers.
    unsafe {
        asm!(
            ".arch_extension fp", ".arch_extension simd",
            "st1 {{v0.2d-v3.2d}}, [{0}], #64", "st1 {{v4.2d-v7.2d}}, [{0}], #64",
            "st1 {{v8.2d-v11.2d}}, [{0}], #64", "st1 {{v12.2d-v15.2d}}, [{0}], #64",
            "st1 {{v16.2d-v19.2d}}, [{0}], #64", "st1 {{v20.2d-v23.2d}}, [{0}], #64",
            "st1 {{v24.2d-v27.2d}}, [{0}], #64", "st1 {{v28.2d-v31.2d}}, [{0}], #64",
            "mrs {1}, fpsr", "mrs {2}, fpcr", "stp {1:w}, {2:w}, [{0}]", "str xzr, [{0}, #8]",
            inout(reg) state => _, out(reg) _, out(reg) _, options(nostack, preserves_flags),
        );
    }
}

/// The calling thread's registers.
#[inline]
pub fn save_fp() -> FpState {
    let mut state = core::mem::MaybeUninit::uninit();
    // SAFETY: `store_fp` writes every field.
    unsafe {
        store_fp(state.as_mut_ptr());
        state.assume_init()
    }
}

#[inline]
pub fn load_fp(state: &FpState) {
    // SAFETY: it reads only `state`, and reserved bits of the control registers ignore writes.
    unsafe {
        asm!(
            ".arch_extension fp", ".arch_extension simd",
            "ld1 {{v0.2d-v3.2d}}, [{0}], #64", "ld1 {{v4.2d-v7.2d}}, [{0}], #64",
            "ld1 {{v8.2d-v11.2d}}, [{0}], #64", "ld1 {{v12.2d-v15.2d}}, [{0}], #64",
            "ld1 {{v16.2d-v19.2d}}, [{0}], #64", "ld1 {{v20.2d-v23.2d}}, [{0}], #64",
            "ld1 {{v24.2d-v27.2d}}, [{0}], #64", "ld1 {{v28.2d-v31.2d}}, [{0}], #64",
            "ldp {1:w}, {2:w}, [{0}]", "msr fpsr, {1}", "msr fpcr, {2}",
            inout(reg) core::ptr::from_ref(state) => _, out(reg) _, out(reg) _, options(nostack, readonly, preserves_flags),
        );
    }
}

#[inline]
pub fn tls() -> u64 {
    read_register!("tpidr_el0")
}

#[inline]
pub fn set_tls(value: u64) {
    write_register!("tpidr_el0", value);
}

/// A thread's registers while it is off its core.
pub struct Context {
    /// 0 while it runs. A core that wants it waits for the one that is leaving it to store this.
    pub(crate) stack: AtomicU64,
    user: UnsafeCell<(FpState, u64)>,
}

// SAFETY: only the thread itself touches `user`.
unsafe impl Sync for Context {}

const SAVED: u64 = 96;

impl Context {
    /// For the code that is running on a core now.
    pub fn running() -> Self {
        Self { stack: AtomicU64::new(0), user: UnsafeCell::default() }
    }

    /// For a new thread that starts at `entry`.
    ///
    /// # Safety
    /// The memory below `top` must be a zeroed stack that nothing else uses.
    pub unsafe fn new(top: u64, entry: extern "C" fn() -> !) -> Self {
        // SAFETY: the caller's promise. `swap_stacks` returns to the second word.
        unsafe { *((top - SAVED + 8) as *mut u64) = entry as usize as u64 };
        Self { stack: AtomicU64::new(top - SAVED), user: UnsafeCell::default() }
    }

    /// Leaves this context for `next`, and returns when a core switches back to it. With
    /// `keep_user`, it has its FP/SIMD and TLS registers again by then.
    ///
    /// # Safety
    /// `self` must be the running context, and no other core may be about to switch to `next`.
    #[inline]
    pub unsafe fn switch(&self, next: &Self, keep_user: bool) {
        // SAFETY: the running thread owns `user`, and the caller's promise.
        unsafe {
            let user = &mut *self.user.get();
            if keep_user {
                store_fp(&mut user.0);
                user.1 = tls();
            }
            swap_stacks(&self.stack, &next.stack);
            if keep_user {
                load_fp(&user.0);
                set_tls(user.1);
            }
        }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn swap_stacks(from: &AtomicU64, to: &AtomicU64) {
    naked_asm!(
        "stp x29, x30, [sp, #-{saved}]!",
        "stp x19, x20, [sp, #16]", "stp x21, x22, [sp, #32]", "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]", "stp x27, x28, [sp, #80]",
        // Maintenance that the thread began must finish before it runs on another core.
        "dsb ish",
        "mov x9, sp",
        "stlr x9, [x0]",
        "2: ldaxr x9, [x1]",
        "cbz x9, 3f",
        "stxr w10, xzr, [x1]",
        "cbnz w10, 2b",
        "mov sp, x9",
        "ldp x19, x20, [sp, #16]", "ldp x21, x22, [sp, #32]", "ldp x23, x24, [sp, #48]",
        "ldp x25, x26, [sp, #64]", "ldp x27, x28, [sp, #80]",
        "ldp x29, x30, [sp], #{saved}",
        "ret",
        "3: yield",
        "b 2b",
        saved = const SAVED,
    )
}
