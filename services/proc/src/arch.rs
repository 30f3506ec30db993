//! What a program's file and its first stack say about the architecture.

#[cfg(target_arch = "aarch64")]
pub const MACHINE: u16 = object::elf::EM_AARCH64;
#[cfg(target_arch = "aarch64")]
pub const PLATFORM: &[u8] = b"aarch64\0";

#[cfg(target_arch = "x86_64")]
pub const MACHINE: u16 = object::elf::EM_X86_64;
#[cfg(target_arch = "x86_64")]
pub const PLATFORM: &[u8] = b"x86_64\0";
