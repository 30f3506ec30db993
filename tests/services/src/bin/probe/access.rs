//! Reaching for memory, with the CPU's own loads and stores or through the core.

use alloc::vec;
use core::hint::black_box;
use core::sync::atomic::AtomicU64;

use tessera_interfaces::Result;
use tessera_runtime::Errno;
use tessera_runtime::abi::call::{Header, Op, Slot};
use tessera_runtime::abi::lease::{COPY_FAULTS, Descriptor, Origin};
use tessera_test_services::control::{Words, number};

use crate::calls::raw;

/// Longer than the lease that a command comes in.
type Buffer = [u64; 32];

#[inline(never)]
pub fn load(address: u64) -> u64 {
    // SAFETY: none. The test is whether the hardware stops it.
    unsafe { (address as *const u64).read_volatile() }
}

#[inline(never)]
pub fn store(address: u64, value: u64) -> u64 {
    // SAFETY: as in `load`.
    unsafe { (address as *mut u64).write_volatile(value) };
    value
}

#[inline(never)]
pub fn call(address: u64) -> u64 {
    // SAFETY: as in `load`.
    unsafe { core::mem::transmute::<usize, extern "C" fn()>(address as usize)() };
    black_box(address)
}

/// The address of some memory for a test to put arguments in.
pub fn scratch() -> u64 {
    static WORDS: [AtomicU64; 16] = [const { AtomicU64::new(0) }; _];
    WORDS.as_ptr() as u64
}

/// Keeps `value` further up the heap than a service that has hidden nothing has memory, since IC2
/// services share their addresses. Returns where.
pub fn hide(value: u64) -> u64 {
    let words = vec![value; 32 << 10].leak();
    &raw const words[words.len() - 1] as u64
}

#[inline(never)]
pub fn stack_address() -> u64 {
    let local = 0u64;
    black_box(&raw const local) as u64
}

#[inline(never)]
pub fn overflow(depth: u64) -> u64 {
    let frame = black_box([depth; 8]);
    if depth == 0 { 0 } else { overflow(depth - 1) ^ black_box(&frame)[0] }
}

/// Copies between `buffer` and `ORIGIN START LEN`, without the runtime's own care about ranges.
fn copy(words: &mut Words, buffer: &mut Buffer, outward: bool) -> Result<()> {
    let origin = match words.clone().next() {
        Some("own") => Origin::Own,
        Some("application") => Origin::Application,
        Some("frames") => Origin::Frames,
        _ => Origin::Received(number(&mut words.clone())?),
    };
    words.next();
    let (start, len) = (number(words)?, number(words)?);
    if len > size_of::<Buffer>() as u64 {
        return Err(Errno::E2BIG);
    }
    let near = Descriptor::new(Origin::Own, buffer.as_mut_ptr() as u64, len, !outward);
    let far = Descriptor::new(origin, start, len, outward);
    let (to, from) = if outward { (far, near) } else { (near, far) };
    let arguments = [to.start, to.meta, from.start, from.meta, COPY_FAULTS, 0, 0, 0];
    // SAFETY: `buffer` holds `len` bytes. The test is whether the core refuses the other side.
    let copied = unsafe { raw(Header::new(Slot::SELF, Op::Copy as u8, 0), arguments) }?;
    if copied == len { Ok(()) } else { Err(Errno::EFAULT) }
}

/// `ORIGIN START LEN`. It gives the first word that arrived, even from a copy that claimed to fail.
pub fn fetch(words: &mut Words) -> Result<u64> {
    let mut buffer = Buffer::default();
    let outcome = copy(words, &mut buffer, false);
    buffer.into_iter().find(|&word| word != 0).map_or(outcome.map(|()| 0), Ok)
}

/// `VALUE ORIGIN START LEN`.
pub fn deposit(words: &mut Words) -> Result<u64> {
    let value = number(words)?;
    copy(words, &mut [value; _], true).map(|()| value)
}
