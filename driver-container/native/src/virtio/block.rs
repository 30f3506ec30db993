//! The block device (5.2).

use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;
use tessera_runtime::Errno;

use super::queue::{Broken, CHAINED, DEVICE_WRITES, Queue};
use super::{EVENT_INDEX, Source, Transport};
use crate::disk::pages::{GROUP, PAGE};
use crate::disk::pipeline::{Action, Guard, Pipeline, Queued, Request, SLOTS, State};
use crate::disk::{Disk, Transfer};
use crate::io::Dma;
use crate::watchdog::Ticks;

const SIZE_MAX: u64 = 1 << 1;
const READ_ONLY: u64 = 1 << 5;
const BLOCK_SIZE: u64 = 1 << 6;
const FLUSH: u64 = 1 << 9;

/// A request's type.
const IN: u64 = 0;
const OUT: u64 = 1;
const FLUSH_CACHE: u64 = 4;
/// Requests count in these, whatever the size of a sector.
const UNIT: u64 = 512;

/// A slot has this many descriptors, of which it uses three, and a record.
const DESCRIPTORS: usize = 4;
/// A record is a header and then a status byte.
const RECORD: usize = 32;
const HEADER: usize = 16;

pub struct Block<T> {
    transport: T,
    geometry: Geometry,
    has_cache: bool,
    /// The most bytes in a request.
    largest: u32,
    records: Dma,
    pipeline: Pipeline<Ring>,
}

pub struct Ring {
    queue: Queue,
    /// What the device said that it wrote, for each slot.
    written: [u32; SLOTS],
}

/// Takes the device's answers, and returns their slots.
#[inline]
fn reap(state: &mut State<Ring>) -> core::result::Result<u64, Broken> {
    let before = state.unfinished;
    while let Some(used) = state.ring.queue.pop()? {
        let slot = used.head / DESCRIPTORS;
        if used.head % DESCRIPTORS != 0 || slot >= SLOTS || state.unfinished & 1 << slot == 0 {
            return Err(Broken);
        }
        state.unfinished &= !(1 << slot);
        state.ring.written[slot] = used.written as u32;
    }
    Ok(before & !state.unfinished)
}

impl<T: Transport> Block<T> {
    /// The most DMA memory that it has a use for.
    pub const MEMORY: usize = (2 << 20) + 4 * PAGE;

    pub fn new(mut transport: T, mut memory: Dma) -> Result<Self> {
        let features =
            transport.negotiate(SIZE_MAX | READ_ONLY | BLOCK_SIZE | FLUSH | EVENT_INDEX)?;
        let optional = |feature, offset| match features & feature {
            0 => Ok(None),
            _ => transport.configuration(offset).map(|value| (value != 0).then_some(value)),
        };
        let units =
            u64::from(transport.configuration(0)?) | u64::from(transport.configuration(4)?) << 32;
        let sector = optional(BLOCK_SIZE, 20)?.unwrap_or(UNIT as u32);
        let segment = optional(SIZE_MAX, 8)?.unwrap_or(u32::MAX);
        let size = transport.queue_limit(0).min((SLOTS * DESCRIPTORS) as u16);
        let slots = usize::from(size) / DESCRIPTORS;
        let is_usable = sector.is_power_of_two() && (512..=segment.min(4096)).contains(&sector);
        let bytes = units.checked_mul(UNIT).filter(|_| is_usable && slots != 0);
        let bytes = bytes.ok_or(Errno::EPROTO)? & !u64::from(sector - 1);

        let queue =
            Queue::new(&mut memory, size, features & EVENT_INDEX != 0).ok_or(Errno::ENOMEM)?;
        let records = memory.take(slots * RECORD, 64).ok_or(Errno::ENOMEM)?;
        memory.take(0, PAGE).filter(|_| memory.size() >= PAGE).ok_or(Errno::ENOMEM)?;
        let pages = memory.size() / PAGE;
        transport.start(&[&queue], &[Source::Queue(0)])?;
        Ok(Self {
            transport,
            geometry: Geometry { bytes, sector, read_only: (features & READ_ONLY != 0).into() },
            has_cache: features & FLUSH != 0,
            largest: ((pages.min(GROUP) * PAGE) as u32).min(segment) & !(sector - 1),
            records,
            pipeline: Pipeline::new(Ring { queue, written: [0; SLOTS] }, slots, memory),
        })
    }

    #[cold]
    fn fail(&self, state: &mut State<Ring>, why: &str) {
        self.transport.abandon(why);
        self.pipeline.fail(state);
    }
}

impl<T: Transport> Queued for Block<T> {
    type Ring = Ring;

    #[inline]
    fn pipeline(&self) -> &Pipeline<Ring> {
        &self.pipeline
    }

    #[inline]
    fn ticks(&self) -> Ticks {
        self.transport.ticks()
    }

    #[inline]
    fn submit(&self, state: &mut State<Ring>, request: Request, action: Action, offset: u64) {
        let (record, head) = (request.slot * RECORD, request.slot * DESCRIPTORS);
        let (kind, flags) = match action {
            Action::Read => (IN, CHAINED | DEVICE_WRITES),
            Action::Write => (OUT, CHAINED),
            Action::Flush => (FLUSH_CACHE, CHAINED),
        };
        self.records.write(record + HEADER, u8::MAX);
        self.records.write(record + 8, offset / UNIT);
        self.records.write(record, kind);
        let (queue, mut last) = (&mut state.ring.queue, head + 1);
        queue.describe(head, self.records.bus_address(record), HEADER as u32, CHAINED);
        if request.len != 0 {
            queue.describe(last, self.pipeline.bus_address(request.page), request.len, flags);
            last += 1;
        }
        queue.describe(last, self.records.bus_address(record + HEADER), 1, DEVICE_WRITES);
        queue.offer(head);
    }

    #[inline]
    fn publish(&self, state: &mut State<Ring>) {
        if !state.failed && state.ring.queue.publish() {
            self.transport.notify(0);
        }
    }

    #[inline]
    fn listen(&self, state: &mut Guard<Ring>, slot: usize, start: Ticks) {
        if state.ring.queue.arm(0) {
            Pipeline::listening(state, || self.transport.wait_watched());
        }
        match reap(state) {
            Ok(done) if done & 1 << slot == 0 && self.ticks().is_too_long_after(start) => {
                self.fail(state, "a request has timed out");
            }
            Ok(done) => self.pipeline.wake(state, done),
            Err(Broken) => self.fail(state, "it answered a request that was not made"),
        }
    }

    #[inline]
    fn succeeded(&self, state: &State<Ring>, slot: usize, read: u32) -> bool {
        let status: u8 = self.records.read(slot * RECORD + HEADER);
        !state.failed && status == 0 && state.ring.written[slot] >= read
    }
}

impl<T: Transport> Disk for Block<T> {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn transfer(&self, transfer: &mut Transfer<'_>) -> Result<()> {
        self.carry(transfer, self.largest)
    }

    fn flush(&self) -> Result<()> {
        self.empty_cache(self.has_cache)
    }
}
