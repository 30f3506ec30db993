//! Sending: packets are built in a link's batch, which goes to the driver when full or flushed.

use alloc::vec::Vec;
use core::convert::Infallible;
use core::net::IpAddr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol};
use tessera_interfaces::Result;
use tessera_interfaces::links::{FRAME_ALIGN, FrameHeader};
use tessera_runtime::transfer::{room_for, zeroes};
use tessera_runtime::{Errno, Lease};
use zerocopy::IntoBytes;

use super::links::Link;
use super::neighbours::Neighbours;
use super::{Header, Interface, Path, Stack, Way};
use crate::Net;

/// What comes before a packet in a batch.
const HEADERS: usize = size_of::<FrameHeader>() + ETHERNET_HEADER_LEN;

/// What a link needs in order to send.
pub struct Outbox {
    batch: Vec<u8>,
    used: usize,
    frames: usize,
    bytes: usize,
    pub neighbours: Neighbours,
}

pub fn ether_type(address: IpAddr) -> EthernetProtocol {
    if address.is_ipv4() { EthernetProtocol::Ipv4 } else { EthernetProtocol::Ipv6 }
}

pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    zeroes(len).map_err(|_| Errno::ENOBUFS)
}

pub fn copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = room_for(bytes.len()).map_err(|_| Errno::ENOBUFS)?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

impl Outbox {
    pub fn new(batch: Vec<u8>) -> Self {
        Self { batch, used: 0, frames: 0, bytes: 0, neighbours: Neighbours::default() }
    }

    /// The place of the next frame's payload.
    #[inline]
    fn room(&mut self, (interface, link): (&Interface, &Link), len: usize) -> &mut [u8] {
        if self.used + HEADERS + len + FRAME_ALIGN > self.batch.len() {
            self.transmit(interface, link);
        }
        &mut self.batch[self.used + HEADERS..][..len]
    }

    fn transmit(&mut self, interface: &Interface, link: &Link) {
        let batch = Lease::new(&self.batch[..core::mem::take(&mut self.used)]);
        let (frames, bytes) = (core::mem::take(&mut self.frames), core::mem::take(&mut self.bytes));
        if frames == 0 {
            return;
        }
        let counters = &interface.sent;
        match interface.is_running().then(|| link.driver.transmit(link.unit, batch)) {
            Some(Ok(queued)) if queued >= frames => counters.count(frames, bytes),
            Some(Ok(queued)) => {
                counters.count(queued, bytes * queued / frames);
                counters.dropped.fetch_add((frames - queued) as u64, Relaxed);
            }
            Some(Err(_)) => _ = counters.errors.fetch_add(frames as u64, Relaxed),
            None => _ = counters.dropped.fetch_add(frames as u64, Relaxed),
        }
    }
}

impl Stack {
    /// Makes a frame of the `len` bytes that have been written to the outbox's room.
    #[inline]
    fn commit(
        &self,
        (interface, link): (&Interface, &Link),
        outbox: &mut Outbox,
        (to, kind): (EthernetAddress, EthernetProtocol),
        len: usize,
    ) {
        let header = FrameHeader { len: (ETHERNET_HEADER_LEN + len) as u16, ..Default::default() };
        let headers = &mut outbox.batch[outbox.used..][..HEADERS];
        let (first, second) = headers.split_at_mut(size_of::<FrameHeader>());
        first.copy_from_slice(header.as_bytes());
        let mut frame = EthernetFrame::new_unchecked(second);
        frame.set_dst_addr(to);
        frame.set_src_addr(link.address());
        frame.set_ethertype(kind);
        if outbox.frames == 0 {
            self.unflushed.fetch_or(1 << (interface.index - 1), SeqCst);
        }
        outbox.used += header.stride();
        outbox.frames += 1;
        outbox.bytes += usize::from(header.len);
    }

    /// Queues a frame for a hardware address.
    pub(super) fn send_frame(
        &self,
        link: (&Interface, &Link),
        outbox: &mut Outbox,
        to: (EthernetAddress, EthernetProtocol),
        payload: &[u8],
    ) {
        outbox.room(link, payload.len()).copy_from_slice(payload);
        self.commit(link, outbox, to, payload.len());
    }

    /// Queues a whole IP packet of `len` bytes, which `build` writes over old contents, with its
    /// [checksums](super::checksum). `build` always runs, under the link's lock, so it takes no
    /// lock and no fault. The packet may then wait for its neighbour's address, be fragmented, or be lost.
    #[inline]
    pub fn send<R>(&self, path: &Path, len: usize, build: impl FnOnce(&mut [u8]) -> R) -> R {
        let Ok(result) = self.try_send(path, len, |packet| Ok::<R, Infallible>(build(packet)));
        result
    }

    /// As [`send`](Self::send), but nothing is sent if `build` fails.
    #[inline]
    pub fn try_send<R, E>(
        &self,
        path: &Path,
        len: usize,
        build: impl FnOnce(&mut [u8]) -> core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        let link = self.link(path.interface).expect("a path leads through a link");
        let mut outbox = link.1.outbox.lock();
        let result = build(outbox.room(link, len))?;
        match outbox.neighbours.known(path.next_hop).filter(|_| len <= path.mtu.into()) {
            Some(to) => self.commit(link, &mut outbox, (to, ether_type(path.next_hop)), len),
            None => {
                let packet = copy(outbox.room(link, len));
                drop(outbox);
                self.send_slowly(link, path, packet);
            }
        }
        Ok(result)
    }

    #[cold]
    fn send_slowly(&self, link: (&Interface, &Link), path: &Path, packet: Result<Vec<u8>>) {
        match packet {
            Ok(packet) if packet.len() > path.mtu.into() => self.send_fragments(path, &packet),
            Ok(packet) => self.send_to_stranger(link, path.next_hop, packet),
            Err(_) => _ = link.0.sent.dropped.fetch_add(1, Relaxed),
        }
    }

    /// Gives the drivers what has been queued. A call that sends ends with this; hooks and timers
    /// need not, because their threads do. With nothing queued it is one load.
    #[inline]
    pub fn flush(&self) {
        if self.unflushed.load(SeqCst) != 0 {
            self.flush_links();
        }
    }

    fn flush_links(&self) {
        let mut links = self.unflushed.swap(0, SeqCst);
        while let Some((interface, link)) = self.link(links.trailing_zeros() + 1) {
            link.outbox.lock().transmit(interface, link);
            links &= links - 1;
        }
    }

    #[inline]
    pub fn ident(&self) -> u32 {
        self.next_ident.fetch_add(1, Relaxed)
    }

    /// Queues a message of IP's own: `fill` writes over zeros, and its checksum is then filled in.
    pub(super) fn send_message(
        &self,
        path: &Path,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        self.send(path, header.size() + len, |packet| self.build(header, packet, fill));
    }

    fn build(&self, header: &Header, packet: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let payload = header.write(self.ident() as u16, packet);
        payload.fill(0);
        fill(payload);
        super::checksum::fill_payload(header.source, header.target, header.protocol, payload);
    }
}

impl Net {
    /// As [`Stack::send_message`], by a way that may stay in this machine. No lock may be held.
    pub(super) fn send_message(
        &self,
        way: &Way,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        if let Some(path) = &way.path {
            self.ip.send_message(path, header, len, fill);
        } else if let Ok(mut packet) = zeroed(header.size() + len) {
            self.ip.build(header, &mut packet, fill);
            self.loop_back(way.interface, &packet);
        }
    }
}
