//! A network device (virtio 1.2, section 5.1), which is one of a driver's links, address and all.

use alloc::vec;
use alloc::vec::Vec;

use tessera_interfaces::links::{FrameHeader, LinkState, Links};
use tessera_interfaces::recovery::{Until, outlast};
use tessera_runtime::{Lease, LeaseMut, Peer};
use zerocopy::{FromBytes, IntoBytes};

use super::queue::Queue;
use super::{Device, Kind, Transport};
use crate::memory::Memory;
use crate::{Machine, Result};

/// The header of a frame with no offloads, in one buffer.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// With its Ethernet header and a VLAN's tag. A longer one is dropped.
const MAX_FRAME: usize = 1518;
const BATCH: usize = 32 << 10;

static LINKS: Peer<dyn Links> = Peer::new();

pub struct Net {
    link: u32,
    address: [u8; 6],
    batch: Vec<u8>,
}

/// The `nth` that its driver has.
fn find(nth: u32) -> Option<(u32, LinkState)> {
    let mut state = LinkState::default();
    let is_there =
        |link| outlast::<dyn Links, _>(Until::Done, || LINKS.state(link, &mut state)).is_ok();
    super::find(nth, is_there).map(|link| (link, state))
}

fn feed(machine: &Machine, transport: &Transport) {
    let Some((link, _)) = find(machine.plan.link) else { return };
    let (mut batch, mut packet) = (vec![0; BATCH], Vec::from(HEADER));
    let receive = |batch: &mut [u8]| {
        outlast::<dyn Links, _>(Until::Done, || LINKS.receive(link, LeaseMut::new(batch)))
    };
    while let Ok(len) = receive(&mut batch) {
        let mut rest = &batch[..len];
        while let Ok((header, after)) = FrameHeader::read_from_prefix(rest) {
            packet.truncate(HEADER.len());
            packet.extend(after.get(..header.len.into()).unwrap_or_default());
            if (1..=MAX_FRAME).contains(&(packet.len() - HEADER.len())) {
                transport.deliver(machine, &packet);
            }
            rest = rest.get(header.stride()..).unwrap_or_default();
        }
    }
}

impl Net {
    pub fn open(nth: u32) -> Option<Self> {
        let (link, state) = find(nth)?;
        Some(Self {
            link,
            address: state.address,
            batch: Vec::with_capacity(BATCH + 2 * MAX_FRAME),
        })
    }

    /// A link may lose frames.
    fn flush(&mut self) {
        if !self.batch.is_empty() {
            let _ = LINKS.transmit(self.link, Lease::new(&self.batch));
            self.batch.clear();
        }
    }
}

impl Device for Net {
    fn kind(&self) -> Kind {
        const HAS_ADDRESS: u64 = 1 << 5;
        Kind {
            id: 1,
            queues: 2,
            features: HAS_ADDRESS,
            configuration: self.address.into(),
            feeder: Some(feed),
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<()> {
        queues[1].drain(memory, |chain| {
            let (at, len) = (self.batch.len(), chain.readable.len());
            let len = len - chain.readable.header::<[u8; HEADER.len()]>()?.len();
            if len <= MAX_FRAME {
                let header = FrameHeader { len: len as u16, ..FrameHeader::default() };
                self.batch.extend(header.as_bytes());
                self.batch.resize(at + header.stride(), 0);
                chain
                    .readable
                    .read(HEADER.len(), &mut self.batch[at + size_of::<FrameHeader>()..][..len]);
            }
            if self.batch.len() >= BATCH {
                self.flush();
            }
            Ok(0)
        })?;
        self.flush();
        Ok(())
    }
}
