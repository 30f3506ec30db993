//! The entry point, the system call instruction and the return from a signal handler.

pub use imp::*;

#[cfg(feature = "posix")]
pub use crate::posix::syscall;

#[cfg(target_arch = "aarch64")]
mod imp {
    use core::arch::{asm, naked_asm};

    /// This program's `e_machine`.
    pub const MACHINE: u16 = 183;

    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn _start() -> ! {
        naked_asm!("mov x29, xzr", "bl {}", sym crate::main)
    }

    #[unsafe(naked)]
    pub extern "C" fn restorer() {
        naked_asm!("mov x8, {}", "svc 0", const linux_raw_sys::general::__NR_rt_sigreturn)
    }

    /// # Safety
    /// The arguments must be what the call requires.
    #[cfg_attr(feature = "posix", expect(dead_code))]
    pub unsafe fn syscall(number: u32, [a, b, c, d, e]: [usize; 5]) -> isize {
        let result;
        // SAFETY: the caller vouches for the arguments, and the kernel changes only x0.
        unsafe {
            asm!("svc 0", in("x8") number as usize, inlateout("x0") a => result, in("x1") b,
                in("x2") c, in("x3") d, in("x4") e, options(nostack));
        }
        result
    }
}

#[cfg(target_arch = "x86_64")]
mod imp {
    use core::arch::{asm, naked_asm};

    /// This program's `e_machine`.
    pub const MACHINE: u16 = 62;

    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn _start() -> ! {
        naked_asm!("xor ebp, ebp", "call {}", sym crate::main)
    }

    #[unsafe(naked)]
    pub extern "C" fn restorer() {
        naked_asm!("mov eax, {}", "syscall", const linux_raw_sys::general::__NR_rt_sigreturn)
    }

    /// # Safety
    /// The arguments must be what the call requires.
    #[cfg_attr(feature = "posix", expect(dead_code))]
    pub unsafe fn syscall(number: u32, [a, b, c, d, e]: [usize; 5]) -> isize {
        let result;
        // SAFETY: the caller vouches for the arguments, and the kernel changes only rax, rcx and r11.
        unsafe {
            asm!("syscall", inlateout("rax") number as usize => result, in("rdi") a, in("rsi") b,
                in("rdx") c, in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _,
                options(nostack));
        }
        result
    }
}
