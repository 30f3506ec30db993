//! Switching threads, with their applications' FP/SIMD and TLS registers.

use core::arch::naked_asm;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU64;

use super::fp::FpState;
use super::port::Msr;
use super::{local, processor};

// SAFETY: every x86_64 has it, the kernel does not use FS, and only canonical addresses are written.
const FS_BASE: Msr = unsafe { Msr::new(0xc000_0100) };

#[inline]
pub fn tls() -> u64 {
    FS_BASE.read()
}

/// Only the low 48 bits count.
#[inline]
pub fn set_tls(value: u64) {
    FS_BASE.write(((value as i64) << 16 >> 16) as u64);
}

/// A thread's registers while it is off its core.
pub struct Context {
    /// 0 while it runs. A core that wants it waits for the one that is leaving it to store this.
    pub(crate) stack: AtomicU64,
    fp: UnsafeCell<FpState>,
}

// SAFETY: only the thread itself touches `fp`.
unsafe impl Sync for Context {}

impl Context {
    /// For the code that is running on a core now.
    pub fn running() -> Self {
        Self { stack: AtomicU64::new(0), fp: UnsafeCell::default() }
    }

    /// For a new thread that starts at `entry`.
    ///
    /// # Safety
    /// The memory below `top` must be a zeroed stack that nothing else uses.
    pub unsafe fn new(top: u64, entry: extern "C" fn() -> !) -> Self {
        // Six registers, where `swap_stacks` returns to, and a null return address for that.
        let return_address = top - 16;
        // SAFETY: the caller's promise.
        unsafe { *(return_address as *mut u64) = entry as usize as u64 };
        Self { stack: AtomicU64::new(return_address - 6 * 8), fp: UnsafeCell::default() }
    }

    /// Leaves this context for `next`, and returns when a core switches back to it. With
    /// `keep_user`, it has its FP/SIMD and TLS registers again by then.
    ///
    /// # Safety
    /// `self` must be the running context, and no other core may be about to switch to `next`.
    #[inline]
    pub unsafe fn switch(&self, next: &Self, keep_user: bool) {
        // SAFETY: the running thread owns `fp`, which only the CPU fills; and the caller's promise.
        unsafe {
            if !keep_user {
                return swap_stacks(&self.stack, &next.stack);
            }
            let (fp, tls) = (&mut *self.fp.get(), FS_BASE.read());
            fp.store();
            swap_stacks(&self.stack, &next.stack);
            fp.load();
            FS_BASE.write(tls);
        }
    }
}

#[unsafe(naked)]
unsafe extern "C" fn swap_stacks(from: &AtomicU64, to: &AtomicU64) {
    extern "C" fn relax() {
        processor::relax();
    }
    naked_asm!(
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
        "mov [rdi], rsp",
        "2: xor esp, esp",
        "xchg rsp, [rsi]",
        "test rsp, rsp",
        "jz 3f",
        "pop r15", "pop r14", "pop r13", "pop r12", "pop rbx", "pop rbp",
        "ret",
        // Another core may be on the old stack by now.
        "3: mov rsp, gs:[{spare}]",
        "mov rbx, rsi",
        "call {relax}",
        "mov rsi, rbx",
        "jmp 2b",
        spare = const local::SPARE_STACK,
        relax = sym relax,
    )
}
