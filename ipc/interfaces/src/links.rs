//! Ethernet devices: served by driver containers, for net.
//!
//! Frames travel in *batches*. In a batch, each frame follows a [`FrameHeader`], and each header
//! starts at a multiple of [`FRAME_ALIGN`]. A frame runs from its Ethernet header to the end of its
//! payload. `EIO` means that the container has faulted; the link serves again once it has restarted.

use tessera_runtime::{Lease, LeaseMut, interface};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

pub const FRAME_ALIGN: usize = 8;
/// In [`FrameHeader::flags`] of a received frame: the device has checked its TCP or UDP checksum.
pub const CHECKED: u16 = 1;

/// Its six bytes put the IP header at a multiple of four.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct FrameHeader {
    pub len: u16,
    pub flags: u16,
    pub reserved: u16,
}

impl FrameHeader {
    /// The bytes from this header to the next.
    pub const fn stride(self) -> usize {
        (size_of::<Self>() + self.len as usize).next_multiple_of(FRAME_ALIGN)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct LinkState {
    pub address: [u8; 6],
    /// The most bytes after the Ethernet header.
    pub mtu: u16,
    /// 1 if the cable is in.
    pub carrier: u32,
}

/// `link` is the `index` that the container [exported](crate::hardware::Export). A device passes on
/// every broadcast and multicast frame.
#[interface("links")]
pub trait Links {
    fn state(&self, link: u32, into: &mut LinkState) -> Result<()>;
    /// Queues a batch's frames in order. If the device's queue is full it waits a bounded time for
    /// room, and then drops the rest. Returns how many it queued.
    fn transmit(&self, link: u32, batch: Lease<'_>) -> Result<usize>;
    /// Waits for frames, writes as many as fit as a batch, and returns its length. That is 0 if the
    /// link's state has changed. One thread at a time calls this, and the interrupt wakes it directly.
    fn receive(&self, link: u32, batch: LeaseMut<'_>) -> Result<usize>;
}
