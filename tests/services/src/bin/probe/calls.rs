//! Calls from one probe to another.

use core::hint::black_box;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::rpc::Endpoint;
use tessera_runtime::{Errno, Peer, interface};
use tessera_test_services::control::{self, Commands, MAX_COMMAND, Words};

use crate::Prober;

#[interface("probe")]
pub trait Probe {
    fn perform(&self, command: &[u8; MAX_COMMAND]) -> Result<u64>;
    /// Calls the server in slot `there`, which calls the one in its slot `back`, and so on for
    /// `calls` calls. Returns how many were made.
    fn bounce(&self, there: u8, back: u8, calls: u32) -> Result<u64>;
}

impl Probe for Prober {
    fn perform(&self, command: &[u8; MAX_COMMAND]) -> Result<u64> {
        self.run(&mut control::words(command)?)
    }

    fn bounce(&self, there: u8, back: u8, calls: u32) -> Result<u64> {
        let Some(left) = calls.checked_sub(1) else { return Ok(0) };
        Ok(Endpoint::at(Slot(there)).bounce(back, there, left)? + 1)
    }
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
