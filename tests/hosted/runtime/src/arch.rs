//! Entering the hosted core, and finding what it has mapped for IC0.

use core::mem::MaybeUninit;

use tessera_abi::Access;
use tessera_abi::call::{Header, Message, Reply, WORDS};
use tessera_abi::info::Info;
use tessera_abi::layout::{INFO_OFFSET, slot_base};
pub use tessera_hal::{relax, running_thread as current_thread, ticks};

pub type Words = [MaybeUninit<u64>; WORDS];

/// # Safety
/// As for the real one.
pub unsafe fn invoke(header: Header, mut words: Words) -> Reply {
    // SAFETY: as far as the compiler knows, the assembly sets every word, as registers would be.
    let words = unsafe {
        core::arch::asm!("/* {} */", in(reg) &raw mut words, options(nostack));
        words.map(|word| word.assume_init())
    };
    tessera_hal::call(Message { words, header })
}

pub fn attach() {}

pub fn has_channels() -> bool {
    false
}

pub fn stack_pulse() -> &'static core::sync::atomic::AtomicU32 {
    unreachable!("IC0 has no watchdog")
}

pub use tessera_hal::pool::heap_usage;

fn mapped<T>(offset: u64) -> Option<&'static T> {
    let place = tessera_hal::translate(slot_base(0) + offset, Access::READ)?;
    // SAFETY: the core keeps a `T` there for good.
    Some(unsafe { &*(place as *const T) })
}

pub fn info() -> &'static Info {
    mapped(INFO_OFFSET).expect("the core has booted")
}

pub mod token {
    use tessera_abi::token::Record;

    pub fn record<R: Record>(index: u32) -> Option<&'static R> {
        super::info().has_record(R::TABLE, index).then_some(())?;
        super::mapped(R::TABLE.offset() + u64::from(index) * R::TABLE.record_size() as u64)
    }
}
