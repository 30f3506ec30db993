//! Virtual machines: what xtask gives each one's monitor, and the channels between them and native programs.

use tessera_runtime::{Lease, LeaseMut, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// Where a guest's RAM starts, unless it drives a device. It then lies where the device sees it.
pub const GUEST_RAM: u64 = 0x4000_0000;
pub const MAX_DISKS: usize = 4;
pub const NONE: u32 = u32::MAX;

/// The start of a machine's payload. The kernel or cell follows, then the initial RAM disk, then the command line.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Plan {
    pub lens: [u64; 3],
    /// For a cell: where it starts, counted from the start of its RAM.
    pub entry: u64,
    pub flags: u32,
    pub priority: u32,
    /// Their places among their driver's disks and links, or [`NONE`]. One that is absent is left out.
    pub disks: [u32; MAX_DISKS],
    pub link: u32,
    pub padding: u32,
}

impl Plan {
    pub const CELL: u32 = 1;
    /// It has the serial console, and the board powers off when it does.
    pub const CONSOLE: u32 = 2;
    /// The board also powers off when it fails or reboots.
    pub const ONCE: u32 = 4;
    /// It drives the first of its domain's devices.
    pub const DEVICE: u32 = 8;
}

/// The system file's word for a channel. The server of [`Fifos`] has an array of these.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Channel {
    pub domains: [u32; 2],
    pub port: u32,
    /// The bytes that it holds in each direction.
    pub size: u32,
}

/// Streams of bytes that outlast both of their ends. A caller names its own by their ports, and gets `ENOENT` for
/// any other. With `wait`, a call waits until it can move a byte, and gives `EINTR` if its domain ends.
#[interface("fifos")]
pub trait Fifos {
    /// The port and the size of one of the caller's.
    fn channel(&self, nth: u32) -> Result<(u64, u32)>;
    /// Returns how much it had room for.
    fn send(&self, port: u32, bytes: Lease<'_>, wait: bool) -> Result<usize>;
    fn receive(&self, port: u32, into: LeaseMut<'_>, wait: bool) -> Result<usize>;
    /// Waits until bytes have come to a channel that the caller had emptied, or room in one that it had filled.
    fn await_change(&self) -> Result<()>;
}
