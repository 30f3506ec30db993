//! Branching into the kernel's code, as a hijacked service would.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_test_services::control::{Words, number};

pub use self::arch::{constants, unscanned_privileged};
use self::arch::{landing, leap};

/// Where [`landing`] faults if it has got past its witness.
const ESCAPED: u64 = 0xbad;
const WORDS: usize = 512;

static TARGET: AtomicU64 = AtomicU64::new(0);
static WITNESS: AtomicU64 = AtomicU64::new(0);

#[repr(align(16))]
struct Memory([AtomicU64; WORDS]);

/// Every word of it is the address of [`landing`].
static STACK: Memory = Memory([const { AtomicU64::new(0) }; _]);
static ZEROS: Memory = Memory([const { AtomicU64::new(0) }; _]);

pub fn landing_address() -> u64 {
    landing as *const () as u64
}

/// Overwrites its own return address with that of [`landing`], as an overrun buffer might.
#[inline(never)]
pub fn smash(witness: u64) -> u64 {
    WITNESS.store(witness, Relaxed);
    // The call makes it keep that address on its stack.
    let landing = core::hint::black_box(landing_address as fn() -> u64)();
    // SAFETY: none. The test is whether the return is stopped.
    unsafe { arch::frame_record().add(1).write_volatile(landing) };
    core::hint::black_box(landing)
}

/// `TARGET WITNESS [REGISTER VALUE]...`, where a value may be `landing` or `zeros`. Registers go by their
/// numbers in instructions, and are otherwise 0. Whatever returns or pops comes to the landing, unless
/// the register 31 gives the stack's words another value.
pub fn jump(words: &mut Words) -> Result<u64> {
    let (landing, middle) = (landing_address(), |of: &Memory| &raw const of.0[WORDS / 2] as u64);
    TARGET.store(number(words)?, Relaxed);
    WITNESS.store(number(words)?, Relaxed);
    let mut registers = [0; 32];
    registers[30..].fill(landing);
    while let Ok(register) = number::<usize>(words) {
        *registers.get_mut(register).ok_or(Errno::EINVAL)? = match words.next() {
            Some("landing") => landing,
            Some("zeros") => middle(&ZEROS),
            value => value.and_then(|value| value.parse().ok()).ok_or(Errno::EINVAL)?,
        };
    }
    let [registers @ .., filling] = registers;
    STACK.0.iter().for_each(|word| word.store(filling, Relaxed));
    // SAFETY: none. The test is whether the kernel survives it.
    unsafe { leap(&registers, middle(&STACK)) }
}
