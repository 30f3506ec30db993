//! A GICv3's Interrupt Translation Service, which turns messages into LPIs (IHI 0069, chapter 5).
//! It is set up when the first device needs it, with one collection, for the first core.

use alloc::alloc::{Layout, alloc_zeroed};
use alloc::vec::Vec;

use tessera_abi::layout::PAGE_SIZE;

use super::{device, processor};
use crate::device::{Messages, Source};
use crate::physical::{Registers, pool_frame};

pub const FIRST_LPI: u32 = 8192;
/// The fewest that leave room for any LPI.
const ID_BITS: u64 = 14;
const LPIS: u32 = (1 << ID_BITS) - FIRST_LPI;
/// A device is mapped once, with room for as many events as an interrupt word has bits.
const EVENTS: u32 = 64;

const CONTROL: u64 = 0;
const TYPE: u64 = 8;
const QUEUE_BASE: u64 = 0x80;
const QUEUE_WRITE: u64 = 0x88;
const QUEUE_READ: u64 = 0x90;
const TABLE_BASES: u64 = 0x100;
const DOORBELL: u64 = 0x1_0040;
// In a redistributor.
const PROPERTIES_BASE: u64 = 0x70;
const PENDING_BASE: u64 = 0x78;

const SYNC: u64 = 0x05;
const MAP_DEVICE: u64 = 0x08;
const MAP_COLLECTION: u64 = 0x09;
const MAP_EVENT: u64 = 0x0a;

const VALID: u64 = 1 << 63;
/// Tables are read past the caches, which every implementation can do.
const UNCACHED: u64 = 1;
const LARGE_PAGE: usize = 64 << 10;

pub struct Its {
    registers: Registers,
    physical: u64,
    /// The first core's redistributor, and its physical address.
    redistributor: (Registers, u64),
    /// The command queue, which is one page, once it is set up.
    queue: Option<u64>,
    /// How many ids the device table covers.
    devices: u32,
    used: u32,
    /// The devices that are mapped, and how many events each has.
    mapped: Vec<(u32, u32)>,
}

/// Memory for the GIC, for good, and its physical address. Being aligned, it lies in one chunk.
fn table(len: usize, align: usize, fill: u8) -> Option<(u64, u64)> {
    let layout = Layout::from_size_align(len, align.max(len.next_power_of_two())).ok()?;
    // SAFETY: no table is empty.
    let start = core::ptr::NonNull::new(unsafe { alloc_zeroed(layout) })?;
    if fill != 0 {
        // SAFETY: it has just been allocated.
        unsafe { start.write_bytes(fill, len) };
    }
    let start = start.as_ptr() as u64;
    device::evict(start..start + len as u64);
    Some((start, pool_frame(start).address() + start % PAGE_SIZE as u64))
}

impl Its {
    pub fn new(registers: Registers, physical: u64, redistributor: (Registers, u64)) -> Self {
        Self {
            registers,
            physical,
            redistributor,
            queue: None,
            devices: 0,
            used: 0,
            mapped: Vec::new(),
        }
    }

    pub fn doorbell(&self) -> u64 {
        self.physical + DOORBELL
    }

    fn set_up(&mut self) -> Option<()> {
        const DEVICES: u64 = 1;
        const COLLECTIONS: u64 = 4;
        /// The priority of all other interrupts, a reserved one, and the enable bit.
        const ENABLED: u8 = 0xa3;
        let (own, its) = (self.redistributor.0, self.registers);
        let properties = table(LPIS as usize, PAGE_SIZE, ENABLED)?.1;
        let pending = table((1 << ID_BITS) / 8, LARGE_PAGE, 0)?.1;
        let queue = table(PAGE_SIZE, LARGE_PAGE, 0)?;
        for base in (0..8).map(|index| TABLE_BASES + index * 8) {
            let kind = its.read::<u64>(base) >> 56 & 7;
            if kind == DEVICES || kind == COLLECTIONS {
                // Ask for small pages, and see which size it keeps.
                its.write(base, 0u64);
                let fixed = its.read::<u64>(base) & (7 << 56 | 0x1f << 48 | 3 << 8);
                let page = PAGE_SIZE << (2 * (fixed >> 8 & 3).min(2));
                let pages = if kind == DEVICES { LARGE_PAGE / page } else { 1 };
                let memory = table(pages * page, page, 0)?.1;
                its.write(base, VALID | UNCACHED << 59 | fixed | memory | (pages as u64 - 1));
                if kind == DEVICES {
                    self.devices = LARGE_PAGE as u32 / ((fixed >> 48 & 0x1f) as u32 + 1);
                }
            }
        }
        own.write(PROPERTIES_BASE, properties | UNCACHED << 7 | (ID_BITS - 1));
        own.write(PENDING_BASE, pending | UNCACHED << 7);
        own.write(CONTROL, own.read::<u32>(CONTROL) | 1);
        its.write(QUEUE_BASE, VALID | UNCACHED << 59 | queue.1);
        its.write(QUEUE_WRITE, 0u64);
        its.write(CONTROL, 1u32);
        self.queue = Some(queue.0);
        self.command([MAP_COLLECTION, 0, VALID | self.target(), 0])
    }

    /// The first core, as commands name it.
    fn target(&self) -> u64 {
        const BY_ADDRESS: u64 = 1 << 19;
        if self.registers.read::<u64>(TYPE) & BY_ADDRESS != 0 {
            self.redistributor.1
        } else {
            (self.redistributor.0.read::<u64>(TYPE) >> 8 & 0xffff) << 16
        }
    }

    /// Queues a command, and waits until it has been taken.
    fn command(&self, words: [u64; 4]) -> Option<()> {
        const PATIENCE: u32 = 1_000_000;
        let offset = self.registers.read::<u64>(QUEUE_WRITE) % PAGE_SIZE as u64;
        let place = self.queue? + offset;
        // SAFETY: the queue is this structure's, and the ITS has taken all that was in it.
        unsafe { (place as *mut [u64; 4]).write_volatile(words) };
        device::evict(place..place + size_of_val(&words) as u64);
        let next = (offset + size_of_val(&words) as u64) % PAGE_SIZE as u64;
        self.registers.write(QUEUE_WRITE, next);
        let taken = |_| {
            processor::relax();
            self.registers.read::<u64>(QUEUE_READ) == next
        };
        (0..PATIENCE).any(taken).then_some(())
    }

    /// Where the device is in `mapped`.
    fn map_device(&mut self, requester: u32) -> Option<usize> {
        if let Some(index) = self.mapped.iter().position(|it| it.0 == requester) {
            return Some(index);
        }
        self.mapped.try_reserve(1).ok()?;
        let entry = (self.registers.read::<u64>(TYPE) >> 4 & 0xf) as usize + 1;
        let translations = table(EVENTS as usize * entry, 256, 0)?.1;
        let device = u64::from(requester) << 32;
        self.command([MAP_DEVICE | device, (EVENTS.ilog2() - 1).into(), VALID | translations, 0])?;
        self.mapped.push((requester, 0));
        Some(self.mapped.len() - 1)
    }

    /// The events that the device has already stay as they are.
    pub fn connect(&mut self, requester: u32, count: u32) -> Option<Messages> {
        if self.queue.is_none() {
            self.set_up()?;
        }
        if requester >= self.devices || count > LPIS - self.used {
            return None;
        }
        let index = self.map_device(requester)?;
        let (data, first) = (self.mapped[index].1, FIRST_LPI + self.used);
        self.mapped[index].1 = Some(data + count).filter(|&end| end <= EVENTS)?;
        self.used += count;
        for (event, lpi) in (data..data + count).zip(first..) {
            let pair = u64::from(event) | u64::from(lpi) << 32;
            self.command([MAP_EVENT | u64::from(requester) << 32, pair, 0, 0])?;
        }
        self.command([SYNC, 0, self.target(), 0])?;
        Some(Messages { first: Source(first as u16), address: self.doorbell(), data })
    }
}
