//! Barriers, and loads and stores to registers, for each CPU.

/// Orders this core's accesses as a device sees them. Rust's fences do not on Arm: they cover only
/// the inner shareable domain, and devices lie outside it.
pub mod barrier {
    macro_rules! barrier {
        ($(#[$doc:meta])* $name:ident, $arm:literal, $ordering:ident) => {
            $(#[$doc])*
            #[inline(always)]
            pub fn $name() {
                #[cfg(target_arch = "aarch64")]
                // SAFETY: it changes no state.
                unsafe {
                    core::arch::asm!($arm, options(nostack, preserves_flags))
                };
                #[cfg(not(target_arch = "aarch64"))]
                core::sync::atomic::fence(core::sync::atomic::Ordering::$ordering);
            }
        };
    }

    barrier! {
        /// Earlier stores come before later ones.
        write, "dmb oshst", Release
    }
    barrier! {
        /// Earlier loads come before later loads and stores.
        read, "dmb oshld", Acquire
    }
    barrier! {
        /// Earlier stores also come before later loads.
        full, "dmb osh", SeqCst
    }
}

/// Writes back and drops the cache lines of a range, and waits for that.
///
/// # Safety
/// The range must be mapped.
pub unsafe fn evict(range: core::ops::Range<usize>) {
    use core::arch::asm;
    let lines = |line: usize| (range.start / line * line..range.end).step_by(line);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise, and no value changes.
    unsafe {
        let cache_type: usize;
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nostack, preserves_flags));
        for address in lines(4 << (cache_type >> 16 & 0xf)) {
            asm!("dc civac, {}", in(reg) address, options(nostack, preserves_flags));
        }
        asm!("dsb sy", options(nostack, preserves_flags));
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        for address in lines(64) {
            asm!("clflush [{}]", in(reg) address, options(nostack, preserves_flags));
        }
        asm!("mfence", options(nostack, preserves_flags));
    }
}

/// One load or store. On Arm it never updates its base register, which a hypervisor could not emulate.
pub trait Access: Copy {
    /// # Safety
    /// `address` must be that of an aligned register.
    unsafe fn load(address: usize) -> Self;
    /// # Safety
    /// As for `load`.
    unsafe fn store(self, address: usize);
}

macro_rules! access {
    ($($type:ty: $load:literal, $store:literal;)*) => {$(
        impl Access for $type {
            #[inline(always)]
            unsafe fn load(address: usize) -> Self {
                let value;
                // SAFETY: the caller's promise.
                unsafe {
                    #[cfg(target_arch = "aarch64")]
                    core::arch::asm!($load, out(reg) value, in(reg) address, options(nostack));
                    #[cfg(not(target_arch = "aarch64"))]
                    { value = (address as *const Self).read_volatile() };
                }
                value
            }

            #[inline(always)]
            unsafe fn store(self, address: usize) {
                // SAFETY: the caller's promise.
                unsafe {
                    #[cfg(target_arch = "aarch64")]
                    core::arch::asm!($store, in(reg) self, in(reg) address, options(nostack));
                    #[cfg(not(target_arch = "aarch64"))]
                    (address as *mut Self).write_volatile(self);
                }
            }
        }
    )*};
}

access! {
    u8: "ldrb {:w}, [{}]", "strb {:w}, [{}]";
    u16: "ldrh {:w}, [{}]", "strh {:w}, [{}]";
    u32: "ldr {:w}, [{}]", "str {:w}, [{}]";
}
