//! IPv4 and IPv6, from links up to whole packets.
//!
//! A protocol asks for a [`Path`], builds packets in place with [`Stack::send`], and ends its call
//! with [`Stack::flush`]. What arrives is handed to it as a [`Packet`], on the link's own thread.
//!
//! IP's locks come after every socket's, and it holds none while it calls a protocol.
#![allow(dead_code, unused_imports)]

pub mod checksum;
mod packet;
mod routes;

use core::net::IpAddr;

use tessera_interfaces::Result;
use tessera_runtime::Errno;

pub use self::packet::{Failure, Header, Packet, scoped};
use crate::timers::Timers;

#[derive(Default)]
pub struct Stack {
    pub timers: Timers,
}

/// The way out through a link.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    /// The interface's index.
    pub interface: u32,
    /// The longest IP packet that gets to the target whole, as far as is known.
    pub mtu: u16,
}

impl Stack {
    /// The way to answer a packet.
    pub fn path_back(&self, _packet: &Packet<'_>) -> Result<Path> {
        Err(Errno::ENETUNREACH)
    }

    /// Looks a path up again if routes, addresses or MTUs have changed since: otherwise it is one
    /// load. On an error the path stays as it was.
    pub fn refresh(&self, _path: &mut Path, _source: IpAddr, _target: IpAddr) -> Result<()> {
        Ok(())
    }

    /// Remembers for ten minutes that no more than `mtu` gets to `target`.
    pub fn learn_mtu(&self, _target: IpAddr, _mtu: u32) {}

    /// Queues a whole IP packet of `len` bytes, which `build` writes over old contents, with its
    /// [checksums](checksum::fill). `build` always runs, under the link's lock, so it takes no lock
    /// and no fault. The packet may then wait for its neighbour's address, be fragmented, or be lost.
    pub fn send<R>(&self, _path: &Path, len: usize, build: impl FnOnce(&mut [u8]) -> R) -> R {
        build(&mut alloc::vec![0; len])
    }

    /// Gives the drivers what has been queued. A call that sends ends with this; hooks and timers
    /// need not, because their threads do. With nothing queued it is one load.
    pub fn flush(&self) {}
}
