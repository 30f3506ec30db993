//! The library as an object file for C, with one symbol.
#![no_std]
#![no_main]

#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(".global __tessera_call", "__tessera_call: b {}", sym tessera_posix::call);
#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(".global __tessera_call", "__tessera_call: jmp {}", sym tessera_posix::call);

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    tessera_runtime::image::panicked(info)
}
