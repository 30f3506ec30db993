//! What procfs and sysfs show of the network: served by net, for fs.

use core::fmt;

use tessera_runtime::{LeaseMut, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// A file in `/proc/net`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Devices,
    Routes,
    Routes6,
    Arp,
    Addresses6,
    /// `pnp`: what DHCP has said.
    Lease,
    Tcp,
    Tcp6,
    Udp,
    Udp6,
    Raw,
    Raw6,
    Unix,
}

/// A value in `/proc/sys/net`. A restart of net resets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Forwarding,
    Forwarding6,
    /// The ends of `ping_group_range`.
    FirstEchoGroup,
    LastEchoGroup,
    /// The index of the interface whose address forwarded IPv4 packets leave with, or 0.
    Masquerade,
    /// How many flows that is translating. It cannot be set.
    Flows,
}

word!(
    enum Table {
        Devices,
        Routes,
        Routes6,
        Arp,
        Addresses6,
        Lease,
        Tcp,
        Tcp6,
        Udp,
        Udp6,
        Raw,
        Raw6,
        Unix,
    }
);
word!(
    enum Setting {
        Forwarding,
        Forwarding6,
        FirstEchoGroup,
        LastEchoGroup,
        Masquerade,
        Flows,
    }
);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct InterfaceFacts {
    /// Padded with NUL bytes, as is the next.
    pub name: [u8; 16],
    /// Such as `up`.
    pub state: [u8; 16],
    /// Packets, bytes, errors and drops.
    pub received: [u64; 4],
    pub sent: [u64; 4],
    pub index: u32,
    /// `IFF_*`.
    pub flags: u32,
    pub mtu: u32,
    pub queue_length: u32,
    /// An `ARPHRD_*`.
    pub hardware_type: u16,
    pub address: [u8; 6],
    pub broadcast: [u8; 6],
    pub padding: [u8; 2],
}

impl InterfaceFacts {
    /// A hardware address, as Linux writes it.
    pub fn show([first, rest @ ..]: [u8; 6]) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "{first:02x}")?;
            rest.iter().try_for_each(|byte| write!(f, ":{byte:02x}"))
        })
    }
}

#[interface("network-info")]
pub trait NetworkInfo {
    /// Writes as much of the text as fits, and returns the length of it all.
    fn table(&self, table: Table, into: LeaseMut<'_>) -> Result<usize>;
    /// Interfaces are numbered from 1 without gaps. Past the last, it gives `ENODEV`.
    fn interface(&self, index: u32, into: &mut InterfaceFacts) -> Result<()>;
    fn setting(&self, which: Setting) -> Result<u32>;
    fn tune(&self, which: Setting, value: u32) -> Result<()>;
}
