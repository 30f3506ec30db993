//! What a program's file, its first stack and its core dump say about the architecture.

use tessera_interfaces::debugging::Registers;
use zerocopy::IntoBytes;

#[cfg(target_arch = "aarch64")]
pub const MACHINE: u16 = object::elf::EM_AARCH64;
#[cfg(target_arch = "aarch64")]
pub const PLATFORM: &[u8] = b"aarch64\0";

#[cfg(target_arch = "x86_64")]
pub const MACHINE: u16 = object::elf::EM_X86_64;
#[cfg(target_arch = "x86_64")]
pub const PLATFORM: &[u8] = b"x86_64\0";

/// `NT_PRSTATUS`'s registers, `NT_PRFPREG`, and the kind and contents of a note of Linux's own.
pub type RegisterNotes<'a> = (&'a [u8], &'a [u8], (u32, &'a [u8]));

#[cfg(target_arch = "aarch64")]
pub fn register_notes(registers: &Registers) -> RegisterNotes<'_> {
    let Registers { general, floating, tls, .. } = registers;
    (general.as_bytes(), &floating[..528], (object::elf::NT_ARM_TLS, tls.as_bytes()))
}

#[cfg(target_arch = "x86_64")]
pub fn register_notes(Registers { general, floating, .. }: &Registers) -> RegisterNotes<'_> {
    // The bytes that the CPU leaves to software begin with `XCR0`.
    let with_avx = floating[464] & 4 != 0;
    let extended = if with_avx { &floating[..] } else { &floating[..576] };
    (general[..27].as_bytes(), &floating[..512], (object::elf::NT_X86_XSTATE, extended))
}
