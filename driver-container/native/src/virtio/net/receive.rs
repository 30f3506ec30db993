//! Receiving. Each descriptor has one buffer for good, and goes back to the device as soon as its
//! frame has been copied.

use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_interfaces::links::{CHECKED, FrameHeader};
use tessera_runtime::transfer::partial;
use tessera_runtime::{Errno, Faults, Instant, LeaseMut};

use super::{BUFFER, DEVICE_HEADER, FRAME_SIZES, Net, RECEIVE_QUEUE, RECEIVED, RECONFIGURED};
use crate::io::Dma;
use crate::virtio::Transport;
use crate::virtio::queue::{Broken, DEVICE_WRITES, Queue, Used};

/// Offsets in a buffer. The batch's header overwrites the end of the device's, where it is aligned,
/// so that one copy moves it and the frame.
const START: usize = 2;
const FRAME: usize = START + DEVICE_HEADER;
const BATCH_HEADER: usize = FRAME - size_of::<FrameHeader>();

/// In the first byte of the device's header.
const NEEDS_CHECKSUM: u8 = 1;
const DATA_VALID: u8 = 2;

pub struct Receiver {
    pub queue: Queue,
    buffers: Dma,
    /// As net last had reason to ask.
    pub carrier: bool,
}

impl Receiver {
    pub fn new(mut queue: Queue, memory: &mut Dma) -> Option<Self> {
        let buffers = memory.take(queue.size() * BUFFER, 64)?;
        for index in 0..queue.size() {
            let address = buffers.bus_address(index * BUFFER + START);
            queue.describe(index, address, (BUFFER - START) as u32, DEVICE_WRITES);
            queue.offer(index);
        }
        Some(Self { queue, buffers, carrier: false })
    }

    /// The flags for the frame in the buffer at `at`, unless that is to be dropped.
    #[inline]
    fn examine(&self, at: usize, len: usize) -> Option<u16> {
        let flags: u8 = self.buffers.read(at + START);
        if flags & NEEDS_CHECKSUM != 0 {
            self.complete_checksum(at, len)?;
        }
        Some(if flags & (NEEDS_CHECKSUM | DATA_VALID) != 0 { CHECKED } else { 0 })
    }

    /// A frame from the host itself holds only its pseudo-header's sum, and net may forward it (5.1.6.4).
    fn complete_checksum(&self, at: usize, len: usize) -> Option<()> {
        let field = |offset| usize::from(self.buffers.read::<u16>(at + START + offset));
        let (start, frame) = (field(6), at + FRAME);
        let place = start + field(8);
        if place + 2 > len || (start | place) % 2 != 0 {
            return None;
        }
        let word = |offset| u32::from(self.buffers.read::<u16>(frame + offset));
        let last = if len % 2 == 1 { word(len - 1) & 0xff } else { 0 };
        let sum = (start..len - 1).step_by(2).map(word).sum::<u32>() + last;
        let sum = (sum & 0xffff) + (sum >> 16);
        let checksum = !((sum + (sum >> 16)) as u16);
        // To UDP, 0 means that there is none.
        self.buffers.write(frame + place, if checksum == 0 { u16::MAX } else { checksum });
        Some(())
    }
}

impl<T: Transport> Net<T> {
    pub fn receive(&self, mut batch: LeaseMut<'_>) -> Result<usize> {
        let mut receiver = self.receiver.lock();
        loop {
            let failed = self.failed.load(Relaxed);
            if !failed {
                let collected = self.collect(&mut receiver, &mut batch);
                if receiver.queue.publish() {
                    self.transport.notify(RECEIVE_QUEUE);
                }
                if collected != Ok(0) {
                    return collected;
                }
                if !receiver.queue.arm(0) {
                    continue;
                }
            }
            let fired = self.transport.wait(RECEIVED | RECONFIGURED, Instant::NEVER)?;
            receiver.queue.silence();
            if fired & RECONFIGURED != 0 && self.has_carrier() != receiver.carrier {
                receiver.carrier = !receiver.carrier;
                return Ok(0);
            }
        }
    }

    /// Moves frames to `batch` for as long as they fit.
    #[inline]
    fn collect(&self, receiver: &mut Receiver, batch: &mut LeaseMut<'_>) -> Result<usize> {
        let (mut done, mut faulted) = (0, false);
        while !faulted {
            let (head, written) = match receiver.queue.peek() {
                Ok(None) => return Ok(done),
                Ok(Some(Used { head, written })) if head < receiver.queue.size() => (head, written),
                Ok(Some(_)) | Err(Broken) => {
                    self.fail();
                    return Ok(done);
                }
            };
            let (buffers, at) = (receiver.buffers, head * BUFFER);
            let len = written.wrapping_sub(DEVICE_HEADER);
            if FRAME_SIZES.contains(&len) {
                let stride = FrameHeader { len: len as u16, ..FrameHeader::default() }.stride();
                if stride > batch.len() - done {
                    return partial(done, Errno::EINVAL);
                }
                if let Some(flags) = receiver.examine(at, len) {
                    buffers.write(at + BATCH_HEADER, len as u32 | u32::from(flags) << 16);
                    buffers.write(at + BATCH_HEADER + 4, 0u16);
                    let into = batch.slice(done, stride);
                    if buffers.copy_out(at + BATCH_HEADER, into, Faults::Refuse) == stride {
                        done += stride;
                    } else {
                        faulted = true;
                    }
                }
            }
            receiver.queue.advance();
            receiver.queue.offer(head);
        }
        partial(done, Errno::EFAULT)
    }
}
