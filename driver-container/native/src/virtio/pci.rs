//! The PCI transport (4.1), for devices of version 1 or later.

use alloc::vec::Vec;

use tessera_interfaces::Result;
use tessera_interfaces::hardware::Unit;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::native::interrupts;
use tessera_runtime::{Errno, Instant, log};

use super::queue::Queue;
use super::{Source, Transport, relay};
use crate::io::{Claimed, Registers, devmgr};
use crate::{delay, watchdog};

/// The common configuration (4.1.4.3).
const DEVICE_FEATURE_SELECT: usize = 0x00;
const DEVICE_FEATURE: usize = 0x04;
const DRIVER_FEATURE_SELECT: usize = 0x08;
const DRIVER_FEATURE: usize = 0x0c;
const CONFIGURATION_VECTOR: usize = 0x10;
const STATUS: usize = 0x14;
const QUEUE_SELECT: usize = 0x16;
const QUEUE_SIZE: usize = 0x18;
const QUEUE_VECTOR: usize = 0x1a;
const QUEUE_ENABLE: usize = 0x1c;
const QUEUE_NOTIFY_OFFSET: usize = 0x1e;
const QUEUE_ADDRESSES: usize = 0x20;
const COMMON_SIZE: usize = 0x38;

/// Each step of starting a device adds to its status (3.1.1).
const FOUND: u8 = 1 | 2;
const FEATURES_OK: u8 = FOUND | 8;
const DRIVER_OK: u8 = FEATURES_OK | 4;

const VERSION_1: u64 = 1 << 32;
/// Addresses are the bus's, and barriers are those for a real device. Both hold anyway.
const ACCESS_PLATFORM: u64 = 1 << 33;
const ORDER_PLATFORM: u64 = 1 << 36;

pub struct Pci {
    unit: Unit,
    location: u32,
    common: Registers,
    notifications: Registers,
    notification_stride: usize,
    interrupt_status: Registers,
    configuration: Option<Registers>,
    doorbells: Vec<Registers>,
    /// The sources' place in the interrupt word.
    first_bit: u32,
    all_sources: u64,
}

/// A range in a BAR.
#[derive(Clone, Copy)]
struct Place {
    bar: usize,
    offset: usize,
    len: usize,
}

impl Place {
    fn shares_a_page(self, other: Self) -> bool {
        let pages =
            |place: Self| place.offset / PAGE_SIZE..(place.offset + place.len).div_ceil(PAGE_SIZE);
        let (ours, theirs) = (pages(self), pages(other));
        self.bar == other.bar && ours.start < theirs.end && theirs.start < ours.end
    }
}

/// What a function's list of capabilities says.
#[derive(Default)]
struct Capabilities {
    /// The common, notification, interrupt status and device structures.
    structures: [Option<Place>; 4],
    notification_stride: usize,
    vector_table: Option<Place>,
}

impl Capabilities {
    fn read(device: &Claimed) -> Result<Self> {
        const VENDOR: u8 = 0x09;
        const MSI_X: u8 = 0x11;
        /// As many as fit. The list may be a loop.
        const MOST: usize = 48;
        let word = |offset| devmgr().read_config(device.unit(), offset).map(|word| word as usize);
        let (mut found, mut at) = (Self::default(), word(0x34)? as u32 & 0xfc);
        for _ in 0..MOST {
            if at == 0 {
                break;
            }
            let header = word(at)?;
            let [id, next, _, kind] = (header as u32).to_le_bytes();
            let structure = found.structures.get_mut(usize::from(kind).wrapping_sub(1));
            if let (VENDOR, Some(structure @ None)) = (id, structure) {
                let place =
                    Place { bar: word(at + 4)? & 0xff, offset: word(at + 8)?, len: word(at + 12)? };
                *structure = device.registers(place.bar).map(|_| place);
                if kind == 2 {
                    found.notification_stride = word(at + 16)?;
                }
            } else if id == MSI_X {
                let (table, len) = (word(at + 4)?, (header >> 16 & 0x7ff) * 16 + 16);
                found.vector_table = Some(Place { bar: table & 7, offset: table & !7, len });
            }
            at = u32::from(next & 0xfc);
        }
        Ok(found)
    }
}

impl Pci {
    /// Finds the registers, and resets the device.
    pub fn new(device: &Claimed) -> Result<Self> {
        let found = Capabilities::read(device)?;
        let window = |index: usize, least, align| {
            // devmgr leaves the vector table's pages out.
            let is_mapped =
                |place: &Place| !found.vector_table.is_some_and(|table| place.shares_a_page(table));
            let place =
                found.structures[index].filter(is_mapped).filter(|place| place.len >= least)?;
            device.registers(place.bar)?.window(place.offset, place.len, align)
        };
        let pci = Self {
            unit: device.unit(),
            location: device.description().location,
            common: window(0, COMMON_SIZE, 4).ok_or(Errno::EPROTO)?,
            notifications: window(1, 2, 2).ok_or(Errno::EPROTO)?,
            notification_stride: found.notification_stride,
            interrupt_status: window(2, 1, 1).ok_or(Errno::EPROTO)?,
            configuration: window(3, 0, 4),
            doorbells: Vec::new(),
            first_bit: 0,
            all_sources: 0,
        };
        pci.reset().map(|()| pci)
    }

    fn reset(&self) -> Result<()> {
        self.common.write(STATUS, 0u8);
        delay::until(delay::SECOND, || self.common.read::<u8>(STATUS) == 0)
    }

    /// Gives each source an interrupt bit.
    fn connect(&mut self, sources: &[Source]) -> Result<()> {
        let (first, vectors) = devmgr().connect(self.unit, sources.len() as u32)?;
        relay::check(first + vectors.max(1))?;
        let is_direct = vectors as usize >= sources.len();
        for (source, vector) in sources.iter().zip(0u16..).filter(|_| vectors != 0) {
            let (vector, register) = match *source {
                Source::Configuration => (vector, CONFIGURATION_VECTOR),
                Source::Queue(index) => {
                    self.common.write(QUEUE_SELECT, index);
                    (vector, QUEUE_VECTOR)
                }
            };
            let vector = if is_direct { vector } else { 0 };
            self.common.write(register, vector);
            if self.common.read::<u16>(register) != vector {
                return Err(Errno::EPROTO);
            }
        }
        self.first_bit = match is_direct {
            true => first,
            false => {
                relay::listen(first, (vectors == 0).then_some(self.interrupt_status), sources)?
            }
        };
        self.all_sources = (1 << sources.len()) - 1;
        Ok(())
    }
}

impl Transport for Pci {
    fn negotiate(&mut self, wanted: u64) -> Result<u64> {
        let wanted = wanted | VERSION_1 | ACCESS_PLATFORM | ORDER_PLATFORM;
        self.common.write(STATUS, FOUND);
        let mut agreed = 0;
        for half in [0u32, 1] {
            self.common.write(DEVICE_FEATURE_SELECT, half);
            let bits = self.common.read::<u32>(DEVICE_FEATURE) & (wanted >> (half * 32)) as u32;
            self.common.write(DRIVER_FEATURE_SELECT, half);
            self.common.write(DRIVER_FEATURE, bits);
            agreed |= u64::from(bits) << (half * 32);
        }
        self.common.write(STATUS, FEATURES_OK);
        let accepted = self.common.read::<u8>(STATUS) == FEATURES_OK && agreed & VERSION_1 != 0;
        if accepted { Ok(agreed) } else { Err(Errno::EPROTO) }
    }

    fn configuration(&self, offset: usize) -> Result<u32> {
        let word = self.configuration.and_then(|all| all.window(offset, 4, 4));
        word.map(|word| word.read(0)).ok_or(Errno::EPROTO)
    }

    fn queue_limit(&self, index: u16) -> u16 {
        self.common.write(QUEUE_SELECT, index);
        self.common.read::<u16>(QUEUE_SIZE).checked_ilog2().map_or(0, |bits| 1 << bits)
    }

    fn start(&mut self, queues: &[&Queue], sources: &[Source]) -> Result<()> {
        self.connect(sources)?;
        for (queue, index) in queues.iter().zip(0u16..) {
            self.common.write(QUEUE_SELECT, index);
            self.common.write(QUEUE_SIZE, queue.size() as u16);
            for (part, nth) in [queue.descriptors, queue.available, queue.used].iter().zip(0..) {
                let address = part.bus_address(0);
                self.common.write(QUEUE_ADDRESSES + nth * 8, address as u32);
                self.common.write(QUEUE_ADDRESSES + nth * 8 + 4, (address >> 32) as u32);
            }
            let nth = usize::from(self.common.read::<u16>(QUEUE_NOTIFY_OFFSET));
            let doorbell = self.notifications.window(nth * self.notification_stride, 2, 2);
            self.doorbells.push(doorbell.ok_or(Errno::EPROTO)?);
            self.common.write(QUEUE_ENABLE, 1u16);
        }
        devmgr().allow_dma(self.unit)?;
        self.common.write(STATUS, DRIVER_OK);
        Ok(())
    }

    #[inline]
    fn notify(&self, queue: u16) {
        self.doorbells[usize::from(queue)].write(0, queue);
    }

    #[inline]
    fn wait(&self, mask: u64, deadline: Instant) -> Result<u64> {
        Ok(interrupts::wait(mask << self.first_bit, deadline)? >> self.first_bit)
    }

    #[inline]
    fn wait_watched(&self) {
        watchdog::wait(1 << self.first_bit);
    }

    fn abandon(&self, why: &str) {
        log!("giving up on the virtio device at {}: {why}", crate::io::Location(self.location));
        let _ = self.reset();
        interrupts::raise(self.all_sources << self.first_bit);
    }
}
