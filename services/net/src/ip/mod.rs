//! IPv4 and IPv6, from links up to whole packets.
//!
//! A protocol asks for a [`Path`], builds packets in place with [`Stack::send`], and ends its call
//! with [`Stack::flush`]. What arrives is handed to it as a [`Packet`], on the link's own thread.
//!
//! IP's locks come after every socket's, and it holds none while it calls a protocol. Their order
//! is `transitions`, a link's DHCP client, and then any one of the rest.

mod addresses;
mod arp;
mod autoconf;
pub mod checksum;
mod config;
mod dhcp;
mod flows;
mod forward;
mod fragments;
mod groups;
mod icmp;
mod input;
mod interface;
mod ipv6;
mod links;
mod ndp;
mod neighbours;
mod output;
mod packet;
mod path;
pub mod routes;
#[cfg(test)]
pub mod tests;
mod translate;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32};

use tessera_runtime::random;
use tessera_runtime::sync::{Mutex, Once};

pub use self::addresses::{Assigned, Origin};
pub use self::config::Rival;
pub use self::icmp::{Complaint, echo_types, protocol as icmp_protocol};
pub use self::interface::{Interface, LOOPBACK, Name};
pub use self::neighbours::{Neighbour, Reach};
pub use self::output::zeroed;
pub use self::packet::{Failure, Header, Packet, needs_scope, scoped};
pub use self::path::{Cast, Path, Way};
use crate::timers::{Chore, Timers};

/// With loopback. Each has a bit in `unflushed`.
const MAX_INTERFACES: usize = 32;

pub struct Stack {
    pub timers: Timers,
    /// By index, from 1. None is ever removed.
    interfaces: [Once<Box<Interface>>; MAX_INTERFACES],
    /// Held while an interface appears, goes up or down, or changes its name or carrier.
    transitions: Mutex<()>,
    config: Mutex<config::Config>,
    /// Counts the changes to `config`, so that a [`Path`] can be kept.
    generation: AtomicU32,
    /// For IPv4 and IPv6: loopback is up with its usual address, which then needs no lookup.
    plain_loopback: [AtomicBool; 2],
    forwarding: [AtomicBool; 2],
    translator: translate::Translator,
    /// The links that have frames queued.
    unflushed: AtomicU32,
    next_ident: AtomicU32,
    reassembly: Mutex<fragments::Reassembly>,
    limiter: Mutex<icmp::Limiter>,
    config_timer: Arc<Chore>,
    reassembly_timer: Arc<Chore>,
}

impl Default for Stack {
    /// Loopback starts up, because nobody would raise it again after a restart.
    fn default() -> Self {
        let stack = Self {
            timers: Timers::default(),
            interfaces: Default::default(),
            transitions: Mutex::default(),
            config: Mutex::default(),
            generation: 0.into(),
            plain_loopback: Default::default(),
            forwarding: Default::default(),
            translator: Default::default(),
            unflushed: 0.into(),
            next_ident: 0.into(),
            reassembly: Mutex::default(),
            limiter: Mutex::default(),
            config_timer: Chore::new(|net, _| net.ip.expire_config(), 0),
            reassembly_timer: Chore::new(|net, _| net.expire_fragments(), 0),
        };
        stack.raise(stack.interfaces[0].get_or_init(|| Box::new(Interface::loopback())));
        stack
    }
}

fn random_word() -> u32 {
    let mut bytes = [0; 4];
    random::fill(&mut bytes);
    u32::from_ne_bytes(bytes)
}

impl Stack {
    /// Changes whenever a lookup might give another answer.
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    pub fn is_forwarding(&self, v6: bool) -> bool {
        self.forwarding[usize::from(v6)].load(Relaxed)
    }

    pub fn set_forwarding(&self, v6: bool, on: bool) {
        self.forwarding[usize::from(v6)].store(on, Relaxed);
    }
}
