//! The way to the carrier, and what the shim's files need to know of a machine.

use core::arch::{asm, naked_asm};

use tessera_interfaces::programs::{CARRIER_SLOT, Request};
use tessera_runtime::rpc::{self, Endpoint};

use crate::Result;
use crate::dispatch::{Call, Name};

#[cfg_attr(target_arch = "aarch64", path = "../../linux/src/arch/aarch64/status.rs")]
#[cfg_attr(target_arch = "x86_64", path = "../../linux/src/arch/x86_64/status.rs")]
mod status;
pub use status::Stat;

pub const MACHINE: &str = if cfg!(target_arch = "aarch64") { "aarch64" } else { "x86_64" };
/// The C library is built without x86_64's older calls.
pub const CALLS: &[Call] = &[];
pub const NAMES: &[Name] = &[];

/// The call that a thread is making.
#[derive(Default)]
pub struct Registers {
    pub number: u32,
    pub arguments: [u64; 6],
    pub result: u64,
}

pub fn call_number(regs: &Registers) -> u32 {
    regs.number
}

pub fn arguments(regs: &Registers) -> [u64; 6] {
    regs.arguments
}

pub fn result(regs: &mut Registers) -> &mut u64 {
    &mut regs.result
}

/// The carrier may write to addresses among the words, as the request says.
#[inline]
pub fn ask<const N: usize>(request: Request, words: [u64; N]) -> Result<u64> {
    let mut call = rpc::Request::default();
    words.into_iter().enumerate().for_each(|(at, word)| call.word(at, word));
    call.send(Endpoint::at(CARRIER_SLOT), request as u8, 0)
}

/// Linux answers it with `ENOSYS`.
#[unsafe(naked)]
pub unsafe extern "C" fn gate() {
    #[cfg(target_arch = "aarch64")]
    naked_asm!("svc #0", "ret");
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov eax, 0xffff", "syscall", "ret");
}

/// For a program that finds itself on Linux, or on the shim.
pub fn refuse_to_run() -> ! {
    use linux_raw_sys::general::{__NR_exit_group, __NR_write};
    const MESSAGE: &str =
        "this program is built for Tessera's POSIX library: run it on a system such as router\n";
    let mut call = (__NR_write, [2, MESSAGE.as_ptr() as usize, MESSAGE.len()]);
    loop {
        let (number, [a, b, c]) = core::mem::replace(&mut call, (__NR_exit_group, [126, 0, 0]));
        // SAFETY: neither call writes to memory.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            asm!("svc #0", in("x8") number as usize, inout("x0") a => _, in("x1") b, in("x2") c);
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", inout("rax") number as usize => _, in("rdi") a, in("rsi") b, in("rdx") c,
                out("rcx") _, out("r11") _);
        }
    }
}
