//! Calls from one probe to another.

use core::hint::black_box;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::{Header, Slot, WORDS};
use tessera_runtime::rpc::Endpoint;
use tessera_runtime::{Errno, LeaseMut, Peer, interface, native};
use tessera_test_services::control::{self, Commands, MAX_COMMAND, Words, number};

use crate::{Prober, leases};

#[interface("probe")]
pub trait Probe {
    fn perform(&self, command: &[u8; MAX_COMMAND]) -> Result<u64>;
    /// Calls the server in slot `there`, which calls the one in its slot `back`, and so on for
    /// `calls` calls. Returns how many were made.
    fn bounce(&self, there: u8, back: u8, calls: u32) -> Result<u64>;
    /// Writes to the lease, and keeps it.
    fn keep(&self, into: LeaseMut<'_>) -> Result<()>;
    /// Writes to the lease that it kept, from the caller's thread or `apart` from it. The first two
    /// words stand for what the earlier call left in its registers.
    fn reuse(&self, start: u64, meta: u64, apart: bool) -> Result<()>;
}

impl Probe for Prober {
    fn perform(&self, command: &[u8; MAX_COMMAND]) -> Result<u64> {
        self.run(&mut control::words(command)?)
    }

    fn bounce(&self, there: u8, back: u8, calls: u32) -> Result<u64> {
        let Some(left) = calls.checked_sub(1) else { return Ok(0) };
        Ok(Endpoint::at(Slot(there)).bounce(back, there, left)? + 1)
    }

    fn keep(&self, into: LeaseMut<'_>) -> Result<()> {
        leases::keep(into)
    }

    fn reuse(&self, _: u64, _: u64, apart: bool) -> Result<()> {
        leases::reuse(apart)
    }
}

/// # Safety
/// As for [`native::raw`].
pub unsafe fn raw(header: Header, words: [u64; WORDS]) -> Result<u64> {
    // SAFETY: the caller's promise.
    let reply = unsafe { native::raw(header, words) };
    if reply.status() == 0 { Ok(reply.value) } else { Err(Errno::from_status(reply.status())) }
}

/// `HEADER WORD...`: any call at all.
pub fn invoke(words: &mut Words) -> Result<u64> {
    let header = Header(number(words)?);
    // SAFETY: none. The test is whether the core refuses it.
    unsafe { raw(header, core::array::from_fn(|_| number(words).unwrap_or(0))) }
}

/// The next word, which is a slot's number, or a service's name for the route to it.
pub fn slot(words: &mut Words) -> Result<Slot> {
    let word = words.next().ok_or(Errno::EINVAL)?;
    let route = Peer::<dyn Probe>::routes().find(|&(name, _)| name == word).map(|(_, slot)| slot);
    route.or(word.parse().ok().map(Slot)).ok_or(Errno::ENOENT)
}

/// Has the server in `slot` run the rest of the command. `ESTALE` if that changes this stack frame.
pub fn forward(slot: Slot, words: &mut Words) -> Result<u64> {
    let mut command = [0; MAX_COMMAND];
    let text = words.flat_map(|word| word.bytes().chain([b' ']));
    command.iter_mut().zip(text).for_each(|(place, byte)| *place = byte);
    let kept = command.to_vec();
    let answer = Endpoint::at(slot).perform(&command);
    if *black_box(&command) == *kept { answer } else { Err(Errno::ESTALE) }
}
