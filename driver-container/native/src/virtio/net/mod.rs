//! The network device (5.1).

mod receive;
mod transmit;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::links::LinkState;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, random};

use self::receive::Receiver;
use self::transmit::Transmitter;
use super::queue::Queue;
use super::{EVENT_INDEX, Source, Transport};
use crate::io::Dma;

const GUEST_CHECKSUM: u64 = 1 << 1;
const MTU: u64 = 1 << 3;
const MAC: u64 = 1 << 5;
const STATUS: u64 = 1 << 16;

const RECEIVE_QUEUE: u16 = 0;
const TRANSMIT_QUEUE: u16 = 1;
const SOURCES: [Source; 3] =
    [Source::Queue(RECEIVE_QUEUE), Source::Queue(TRANSMIT_QUEUE), Source::Configuration];
/// The bits of those.
const RECEIVED: u64 = 1;
const TRANSMITTED: u64 = 2;
const RECONFIGURED: u64 = 4;

/// What the device puts before each frame, and expects there.
const DEVICE_HEADER: usize = 12;
const ETHERNET_MTU: u16 = 1500;
/// From a bare header to a full frame with a VLAN tag.
const FRAME_SIZES: core::ops::RangeInclusive<usize> = 14..=1518;
/// Room for a frame and any of its headers.
const BUFFER: usize = 1536;
const QUEUE_SIZE: u16 = 256;

pub struct Net<T> {
    transport: T,
    address: [u8; 6],
    mtu: u16,
    has_status: bool,
    failed: AtomicBool,
    receiver: Mutex<Receiver>,
    transmitter: Mutex<Transmitter>,
}

impl<T: Transport> Net<T> {
    /// The most DMA memory that it has a use for.
    pub const MEMORY: usize = 608 << 10;

    pub fn new(mut transport: T, mut memory: Dma) -> Result<Self> {
        // A larger MTU is left unagreed, since there would be no buffers for it.
        let mtu = transport.configuration(8).map_or(0, |word| (word >> 16) as u16);
        let lower_mtu = if (68..ETHERNET_MTU).contains(&mtu) { MTU } else { 0 };
        let features =
            transport.negotiate(GUEST_CHECKSUM | lower_mtu | MAC | STATUS | EVENT_INDEX)?;
        let mut address = [0; 6];
        if features & MAC != 0 {
            address[..4].copy_from_slice(&transport.configuration(0)?.to_le_bytes());
            address[4..].copy_from_slice(&transport.configuration(4)?.to_le_bytes()[..2]);
        } else {
            random::fill(&mut address);
            // Locally administered, and not a group's.
            address[0] = address[0] & !1 | 2;
        }

        // Two thirds of the memory receive.
        let fit = (memory.size() * 2 / 3 / BUFFER).clamp(1, QUEUE_SIZE.into());
        let mut queue = |index| {
            let size = transport.queue_limit(index).min(1 << fit.ilog2());
            let queue = Queue::new(&mut memory, size, features & EVENT_INDEX != 0);
            queue.filter(|_| size >= 2).ok_or(Errno::ENOMEM)
        };
        let (incoming, outgoing) = (queue(RECEIVE_QUEUE)?, queue(TRANSMIT_QUEUE)?);
        let mut receiver = Receiver::new(incoming, &mut memory).ok_or(Errno::ENOMEM)?;
        let transmitter = Transmitter::new(outgoing, memory).ok_or(Errno::ENOMEM)?;
        transport.start(&[&receiver.queue, &transmitter.queue], &SOURCES)?;
        if receiver.queue.publish() {
            transport.notify(RECEIVE_QUEUE);
        }
        let mut net = Self {
            transport,
            address,
            mtu: if features & MTU != 0 { mtu } else { ETHERNET_MTU },
            has_status: features & STATUS != 0,
            failed: AtomicBool::new(false),
            receiver: Mutex::new(receiver),
            transmitter: Mutex::new(transmitter),
        };
        net.receiver.get_mut().carrier = net.has_carrier();
        Ok(net)
    }

    pub fn state(&self) -> LinkState {
        LinkState { address: self.address, mtu: self.mtu, carrier: self.has_carrier().into() }
    }

    /// A device that has failed looks unplugged.
    fn has_carrier(&self) -> bool {
        let is_up = || self.transport.configuration(4).is_ok_and(|word| word >> 16 & 1 != 0);
        !self.failed.load(Relaxed) && (!self.has_status || is_up())
    }

    #[cold]
    fn fail(&self) {
        if !self.failed.swap(true, Relaxed) {
            self.transport.abandon("it returned a buffer that it did not have");
        }
    }
}
