//! The host, for unit tests: there is no core, and a wait is a yield.

extern crate std;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tessera_abi::call::{Header, Op, Reply, Slot};
use tessera_abi::info::Info;
use tessera_abi::{Error, ThreadId};
use zerocopy::FromZeros;

/// Lets waits end as if woken, and refuses every other call.
///
/// # Safety
/// None here; it has the signature of the real one.
pub unsafe fn invoke(header: Header, _: super::Words) -> Reply {
    match (header.slot(), Op::from_method(header.method())) {
        (Slot::SELF, Some(Op::Wait | Op::Wake | Op::LockWait | Op::LockWake | Op::Yield)) => {
            std::thread::yield_now();
            Reply::ok(0, 0)
        }
        _ => Error::Denied.into(),
    }
}

pub fn attach() {}

pub fn area() -> u64 {
    0
}

/// The page in which the core describes this domain.
pub fn info() -> &'static Info {
    static INFO: LazyLock<Info> =
        LazyLock::new(|| Info { cpus: 1, tick_scale: 1 << 32, ..Info::new_zeroed() });
    &INFO
}

pub fn current_thread() -> ThreadId {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    std::thread_local!(static ID: u32 = NEXT.fetch_add(1, Relaxed));
    ThreadId(ID.with(|id| *id))
}

pub fn relax() {
    std::thread::yield_now();
}

pub fn has_channels() -> bool {
    false
}

pub fn is_user_thread() -> bool {
    false
}

pub fn stack_number() -> usize {
    current_thread().0 as usize
}

/// The rest is for channels and user threads, neither of which can be made without a core.
const NO_CORE: &str = "the host has no stacks of the core's";

pub fn stack_pointer() -> u64 {
    unreachable!("{NO_CORE}")
}

pub fn stack_pulse() -> &'static AtomicU32 {
    unreachable!("{NO_CORE}")
}

pub fn stack_word() -> &'static AtomicU64 {
    unreachable!("{NO_CORE}")
}

/// # Safety
/// None here; it has the signature of the real one.
pub unsafe fn switch(_: *mut u64, _: u64) {
    unreachable!("{NO_CORE}")
}

/// # Safety
/// As for [`switch`].
pub unsafe fn begin(_: *mut u64, _: u64, _: extern "C" fn() -> !) {
    unreachable!("{NO_CORE}")
}

pub fn ticks() -> u64 {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn has_crc32c() -> bool {
    true
}

pub fn crc32c_word(sum: u32, word: u64) -> u32 {
    word.to_le_bytes().into_iter().fold(sum, crc32c_byte)
}

pub fn crc32c_byte(sum: u32, byte: u8) -> u32 {
    (0..8).fold(sum ^ u32::from(byte), |sum, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78))
}
