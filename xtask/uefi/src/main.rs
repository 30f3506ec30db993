//! A UEFI application that carries the kernel, and enters it as a PVH loader would. Only x86_64 has a use for it.

#![no_std]
#![no_main]

#[cfg(target_arch = "x86_64")]
mod loader;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
