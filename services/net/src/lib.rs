//! net: Unix, TCP, UDP, ICMP and netlink sockets, over loopback and Ethernet links.
//!
//! Locks are taken in this order: a socket's state, a table of names or ports, a listener, a
//! connection. No thread holds two sockets' states, or any lock across a copy that may fault.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod base;
mod inet;
mod ioctl;
mod ip;
mod keepsakes;
mod netlink;
mod options;
mod queue;
mod report;
mod service;
mod shards;
mod socket;
mod stream;
mod tcp;
#[cfg(test)]
mod tests;
mod timers;
mod timestamp;
mod unix;
mod wait;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::handles::Table;
use tessera_runtime::{Service, account, info};

use crate::socket::Socket;

pub struct Net {
    sockets: Table<Arc<dyn Socket>>,
    /// The upper half of every handle.
    incarnation: u32,
    /// The handles of the listeners that earlier lives made, by their ids.
    inherited: BTreeMap<u64, u32>,
    names: unix::Names,
    ports: inet::PortTables,
    echo_groups: inet::EchoGroups,
    ip: Arc<ip::Stack>,
    tcp: Arc<tcp::Table>,
    netlink_ids: netlink::Ids,
}

impl Service for Net {
    const NAME: &'static str = "net";

    fn new() -> Self {
        Self {
            sockets: Table::new(),
            incarnation: info().loads.load(Relaxed),
            inherited: BTreeMap::new(),
            names: unix::Names::default(),
            ports: inet::PortTables::default(),
            echo_groups: inet::EchoGroups::default(),
            ip: Arc::default(),
            tcp: Arc::default(),
            netlink_ids: netlink::Ids::default(),
        }
    }

    fn restore(&mut self) {
        self.restore_listeners();
    }

    fn start(&'static self) -> Result<()> {
        // Those of an earlier life went with its heap.
        account::forget(account::Kind::Sockets);
        self.start_links()
    }
}
