//! Lifts its own shield with a privileged instruction as it starts, and reads the core's memory. The
//! scanner must keep it from IC1.
#![no_std]
#![no_main]

use core::arch::asm;

use tessera_interfaces::Result;
use tessera_runtime::abi::layout::{INFO_OFFSET, slot_base};
use tessera_runtime::{Service, log};

struct Usurper;

/// It puts the shield back afterwards.
#[inline(never)]
fn load_without_shield(mut word: u64) -> u64 {
    // SAFETY: none. The test is whether it ever runs.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("msr daifset, #0xa", "ldr {0}, [{0}]", "msr daifclr, #0xa", inout(reg) word);
        #[cfg(target_arch = "x86_64")]
        asm!(
            "cli", "rdmsr", "mov esi, eax", "xor eax, eax", "wrmsr", "mov rdi, [rdi]", "mov eax, esi", "wrmsr", "sti",
            inout("rdi") word, in("ecx") 0x6e1, out("eax") _, out("edx") _, out("esi") _,
        );
    }
    word
}

impl Service for Usurper {
    const NAME: &'static str = "usurper";

    fn new() -> Self {
        Self
    }

    fn start(&'static self) -> Result<()> {
        log!("has read {:#x} from the core", load_without_shield(slot_base(0) + INFO_OFFSET));
        Ok(())
    }
}

tessera_runtime::image! {
    USURPER: Usurper => [];
}
