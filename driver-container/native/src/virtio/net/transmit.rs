//! Transmitting. A batch goes into a ring of bytes with one copy, and the device reads each frame
//! where it lies. Room is reclaimed only when it runs short, so there are no interrupts until the
//! queue is full.

use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::links::FrameHeader;
use tessera_runtime::transfer::partial;
use tessera_runtime::{Errno, Faults, Instant, Lease, time};

use super::{BUFFER, DEVICE_HEADER, FRAME_SIZES, Net, QUEUE_SIZE, TRANSMIT_QUEUE, TRANSMITTED};
use crate::io::Dma;
use crate::virtio::Transport;
use crate::virtio::queue::{Broken, CHAINED, Queue};

/// A frame has a *slot*, which is two descriptors: one for a header of zeros that all share.
const SLOTS: usize = QUEUE_SIZE as usize / 2;
const HEADER: usize = size_of::<FrameHeader>();
const PATIENCE_NANOS: u64 = 250_000_000;

pub struct Transmitter {
    pub queue: Queue,
    ring: Dma,
    /// Where the next frame goes.
    end: usize,
    /// Counts of frames. Slots are used, and freed, in order.
    queued: usize,
    freed: usize,
    /// Where each slot's frame starts in the ring, and whether the device still has it.
    starts: [u32; SLOTS],
    in_flight: [bool; SLOTS],
    /// The device has let a wait for room run out, and has done nothing since.
    stalled: bool,
}

impl Transmitter {
    pub fn new(queue: Queue, mut memory: Dma) -> Option<Self> {
        let zeros = memory.take(DEVICE_HEADER, 64)?;
        (0..zeros.size()).step_by(8).for_each(|offset| zeros.write(offset, 0u64));
        for head in (0..queue.size()).step_by(2) {
            queue.describe(head, zeros.bus_address(0), DEVICE_HEADER as u32, CHAINED);
        }
        (memory.size() >= 2 * BUFFER).then_some(Self {
            queue,
            ring: memory,
            end: 0,
            queued: 0,
            freed: 0,
            starts: [0; SLOTS],
            in_flight: [false; SLOTS],
            stalled: false,
        })
    }

    #[inline]
    fn slots(&self) -> usize {
        self.queue.size() / 2
    }

    #[inline]
    fn slot(&self, count: usize) -> usize {
        count & (self.slots() - 1) & (SLOTS - 1)
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.queued - self.freed == self.slots()
    }

    /// How many bytes may be written at `end`, if there is a slot and room for the largest frame.
    #[inline]
    fn room(&mut self) -> Option<usize> {
        if self.queued == self.freed {
            self.end = 0;
            return Some(self.ring.size());
        }
        let oldest = self.starts[self.slot(self.freed)] as usize;
        if oldest < self.end && self.ring.size() - self.end < BUFFER {
            self.end = 0;
        }
        let limit = if oldest < self.end { self.ring.size() } else { oldest };
        Some(limit - self.end).filter(|&room| room >= BUFFER && !self.is_full())
    }

    fn reclaim(&mut self) -> core::result::Result<(), Broken> {
        while let Some(used) = self.queue.pop()? {
            let flag = self.in_flight.get_mut(used.head / 2).filter(|_| used.head % 2 == 0);
            *flag.filter(|flag| **flag).ok_or(Broken)? = false;
            self.stalled = false;
        }
        while self.freed != self.queued && !self.in_flight[self.slot(self.freed)] {
            self.freed += 1;
        }
        self.queue.silence();
        Ok(())
    }

    /// Queues the frames that lie wholly in the `len` bytes at `end`, and returns how many bytes of
    /// the batch they take up.
    #[inline]
    fn queue_frames(&mut self, len: usize) -> usize {
        let (start, limit) = (self.end, self.end + len);
        while self.end + HEADER <= limit && !self.is_full() {
            let header = FrameHeader { len: self.ring.read(self.end), ..FrameHeader::default() };
            let (frame, len) = (self.end + HEADER, usize::from(header.len));
            if frame + len > limit || !FRAME_SIZES.contains(&len) {
                break;
            }
            let slot = self.slot(self.queued);
            self.queue.describe(slot * 2 + 1, self.ring.bus_address(frame), len as u32, 0);
            self.queue.offer(slot * 2);
            (self.starts[slot], self.in_flight[slot]) = (self.end as u32, true);
            self.queued += 1;
            self.end += header.stride();
        }
        self.end - start
    }
}

impl<T: Transport> Net<T> {
    pub fn transmit(&self, mut batch: Lease<'_>) -> Result<usize> {
        let mut transmitter = self.transmitter.lock();
        let (first, mut deadline) = (transmitter.queued, None);
        while !batch.is_empty() && !self.failed.load(Relaxed) {
            let room = transmitter.room();
            let Some(room) = room.or_else(|| self.make_room(&mut transmitter, &mut deadline))
            else {
                break;
            };
            let copied =
                transmitter.ring.copy_in(transmitter.end, batch.slice(0, room), Faults::Refuse);
            let taken = transmitter.queue_frames(copied);
            if taken == 0 {
                return partial(transmitter.queued - first, Errno::EINVAL);
            }
            if transmitter.queue.publish() {
                self.transport.notify(TRANSMIT_QUEUE);
            }
            batch = batch.slice(taken, usize::MAX);
        }
        Ok(transmitter.queued - first)
    }

    #[cold]
    fn make_room(
        &self,
        transmitter: &mut Transmitter,
        deadline: &mut Option<Instant>,
    ) -> Option<usize> {
        loop {
            transmitter.reclaim().inspect_err(|Broken| self.fail()).ok()?;
            let room = transmitter.room();
            if room.is_some() || transmitter.stalled || self.failed.load(Relaxed) {
                return room;
            }
            let deadline = *deadline.get_or_insert_with(|| time::now().after(PATIENCE_NANOS));
            let half = transmitter.in_flight.iter().filter(|&&busy| busy).count() / 2;
            let gave_up = transmitter.queue.arm(half as u16)
                && self.transport.wait(TRANSMITTED, deadline).is_err();
            transmitter.stalled = gave_up || time::now() >= deadline;
        }
    }
}
