//! The block device (5.2).
//!
//! Callers do all the work. Each submits its own requests, and one of those who wait, the *listener*,
//! takes the interrupt and wakes any other whose request has finished. So a lone request wakes its
//! caller straight from the interrupt.

use heapless::Deque;
use tessera_interfaces::Result;
use tessera_interfaces::disks::Geometry;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Instant, Wait};

use super::pages::{GROUP, PAGE, Pages};
use super::queue::{Broken, CHAINED, DEVICE_WRITES, Queue};
use super::{EVENT_INDEX, Source, Transport};
use crate::disk::{Disk, Piece, Transfer};
use crate::io::Dma;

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

/// A request in flight has a *slot*: this many descriptors, of which it uses three, and a record.
const SLOTS: usize = 64;
const DESCRIPTORS: usize = 4;
/// A record is a header and then a status byte.
const RECORD: usize = 32;
const HEADER: usize = 16;
/// The most requests that one call has in flight.
const DEPTH: usize = 32;

pub struct Block<T> {
    transport: T,
    geometry: Geometry,
    has_cache: bool,
    /// The most bytes in a request.
    largest: u32,
    records: Dma,
    buffers: Dma,
    state: Mutex<State>,
    finished: [Condvar; SLOTS],
    room: Condvar,
}

/// Each mask has a bit for each slot.
struct State {
    queue: Queue,
    pages: Pages,
    free: u64,
    in_flight: u64,
    /// Those whose callers wait for the listener.
    sleeping: u64,
    /// What the device said that it wrote, for each slot.
    written: [u32; SLOTS],
    has_listener: bool,
    wanting_room: u32,
    failed: bool,
}

type Guard<'a> = MutexGuard<'a, State>;

#[derive(Clone, Copy)]
struct Request {
    slot: usize,
    /// Its buffer. A flush has none.
    page: usize,
    len: u32,
}

impl Request {
    fn pages(len: u32) -> usize {
        (len as usize).div_ceil(PAGE)
    }
}

impl State {
    #[inline]
    fn reserve(&mut self, len: u32) -> Option<Request> {
        let slot = (self.free != 0).then_some(self.free.trailing_zeros() as usize)?;
        let page = if len == 0 { 0 } else { self.pages.take(Request::pages(len))? };
        self.free &= self.free - 1;
        Some(Request { slot, page, len })
    }

    /// Takes the device's answers, and returns their slots.
    #[inline]
    fn reap(&mut self) -> core::result::Result<u64, Broken> {
        let before = self.in_flight;
        while let Some(used) = self.queue.pop()? {
            let slot = used.head / DESCRIPTORS;
            if used.head % DESCRIPTORS != 0 || slot >= SLOTS || self.in_flight & 1 << slot == 0 {
                return Err(Broken);
            }
            self.in_flight &= !(1 << slot);
            self.written[slot] = used.written as u32;
        }
        Ok(before & !self.in_flight)
    }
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
            buffers: memory,
            state: Mutex::new(State {
                queue,
                pages: Pages::new(pages),
                free: u64::MAX >> (SLOTS - slots),
                in_flight: 0,
                sleeping: 0,
                written: [0; SLOTS],
                has_listener: false,
                wanting_room: 0,
                failed: false,
            }),
            finished: [const { Condvar::new() }; SLOTS],
            room: Condvar::new(),
        })
    }

    /// For a caller that holds nothing. Whoever holds the room waits for the device, so this ends.
    #[inline]
    fn await_room(&self, state: &mut Guard, len: u32) -> Request {
        loop {
            if let Some(request) = state.reserve(len) {
                return request;
            }
            state.wanting_room += 1;
            let _ = self.room.wait(state, Wait::Uninterruptible, Instant::NEVER);
            state.wanting_room -= 1;
        }
    }

    #[inline]
    fn release(&self, state: &mut State, request: Request) {
        state.free |= 1 << request.slot;
        if request.len != 0 {
            state.pages.give_back(request.page, Request::pages(request.len));
        }
        self.room.notify_all();
    }

    #[inline]
    fn submit(&self, state: &mut State, request: Request, kind: u64, offset: u64) {
        let (record, head) = (request.slot * RECORD, request.slot * DESCRIPTORS);
        self.records.write(record + HEADER, u8::MAX);
        self.records.write(record + 8, offset / UNIT);
        self.records.write(record, kind);
        let (queue, mut last) = (&mut state.queue, head + 1);
        queue.describe(head, self.records.bus_address(record), HEADER as u32, CHAINED);
        if request.len != 0 {
            let flags = if kind == IN { CHAINED | DEVICE_WRITES } else { CHAINED };
            queue.describe(last, self.buffers.bus_address(request.page * PAGE), request.len, flags);
            last += 1;
        }
        queue.describe(last, self.records.bus_address(record + HEADER), 1, DEVICE_WRITES);
        queue.offer(head);
        state.in_flight |= 1 << request.slot;
    }

    /// Shows the device what has been submitted, and waits until it has finished `request` and
    /// written at least `expected` bytes.
    #[inline]
    fn finish(&self, state: &mut Guard, request: Request, expected: u32) -> Result<()> {
        let (slot, start) = (request.slot % SLOTS, self.transport.ticks());
        if !state.failed && state.queue.publish() {
            self.transport.notify(0);
        }
        while state.in_flight & 1 << slot != 0 && !state.failed {
            if state.has_listener {
                state.sleeping |= 1 << slot;
                let _ = self.finished[slot].wait(state, Wait::Uninterruptible, Instant::NEVER);
                state.sleeping &= !(1 << slot);
                continue;
            }
            if state.queue.arm(0) {
                state.has_listener = true;
                MutexGuard::unlocked(state, || self.transport.wait_watched());
                state.has_listener = false;
            }
            match state.reap() {
                Ok(done)
                    if done & 1 << slot == 0 && self.transport.ticks().is_too_long_after(start) =>
                {
                    self.fail(state, "a request has timed out");
                }
                Ok(done) => self.wake(state, done),
                Err(Broken) => self.fail(state, "it answered a request that was not made"),
            }
        }
        if state.sleeping != 0 && !state.has_listener {
            let successor = 1 << state.sleeping.trailing_zeros();
            self.wake(state, successor);
        }
        let status: u8 = self.records.read(slot * RECORD + HEADER);
        let is_good = !state.failed && status == 0 && state.written[slot] >= expected;
        if is_good { Ok(()) } else { Err(Errno::EREMOTEIO) }
    }

    #[inline]
    fn wake(&self, state: &mut State, mut slots: u64) {
        slots &= state.sleeping;
        state.sleeping &= !slots;
        while slots != 0 {
            self.finished[slots.trailing_zeros() as usize].notify_all();
            slots &= slots - 1;
        }
    }

    #[cold]
    fn fail(&self, state: &mut State, why: &str) {
        self.transport.abandon(why);
        state.failed = true;
        self.wake(state, u64::MAX);
    }
}

impl<T: Transport> Disk for Block<T> {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn transfer(&self, transfer: &mut Transfer<'_>) -> Result<()> {
        let is_write = transfer.is_write();
        let mut pending = Deque::<(Request, Piece), DEPTH>::new();
        let (mut next, mut outcome) = (transfer.next_piece(self.largest), Ok(()));
        let mut state = self.state.lock();
        // A short copy is made under the lock, which costs less than letting go of it.
        let copy = |state: &mut Guard, transfer: &mut Transfer, request: Request, piece| {
            let mut copy = || transfer.copy(piece, self.buffers, request.page * PAGE);
            if request.len as usize <= PAGE { copy() } else { MutexGuard::unlocked(state, copy) }
        };
        loop {
            while let Some(piece) = next.filter(|_| outcome.is_ok() && !pending.is_full()) {
                let request = match pending.is_empty() {
                    true => Some(self.await_room(&mut state, piece.len)),
                    // A long transfer leaves room to those who have none.
                    false if state.wanting_room != 0 => None,
                    false => state.reserve(piece.len),
                };
                let Some(request) = request else { break };
                if is_write {
                    outcome = copy(&mut state, transfer, request, piece);
                }
                if outcome.is_err() || state.failed {
                    outcome = outcome.and(Err(Errno::EREMOTEIO));
                    self.release(&mut state, request);
                    break;
                }
                self.submit(&mut state, request, if is_write { OUT } else { IN }, piece.offset);
                let _ = pending.push_back((request, piece));
                next = transfer.next_piece(self.largest);
                // The device can start on a large write while the next is copied.
                if is_write && piece.len == self.largest && state.queue.publish() {
                    self.transport.notify(0);
                }
            }
            let Some((request, piece)) = pending.pop_front() else { return outcome };
            let expected = if is_write { 0 } else { request.len };
            outcome = outcome.and(self.finish(&mut state, request, expected));
            if !is_write && outcome.is_ok() {
                outcome = copy(&mut state, transfer, request, piece);
            }
            self.release(&mut state, request);
        }
    }

    fn flush(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.failed {
            return Err(Errno::EREMOTEIO);
        }
        if !self.has_cache {
            return Ok(());
        }
        let request = self.await_room(&mut state, 0);
        self.submit(&mut state, request, FLUSH_CACHE, 0);
        let outcome = self.finish(&mut state, request, 0);
        self.release(&mut state, request);
        outcome
    }
}
