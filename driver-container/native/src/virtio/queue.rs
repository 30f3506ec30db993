//! A split virtqueue (2.7). Its user decides what each descriptor is for, so there is no free list,
//! and the only things that are read back from shared memory are the device's own answers.

use crate::io::{Dma, barrier};

const DESCRIPTOR: usize = 16;
/// A descriptor's flags.
pub const CHAINED: u16 = 1;
pub const DEVICE_WRITES: u16 = 2;

/// Offsets in both rings.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;
/// In either ring's flags: its writer does not want to be told of the other's progress.
const QUIET: u16 = 1;

/// The device has answered something that it was not asked.
#[derive(Debug)]
pub struct Broken;

/// A chain that the device has finished with. Neither field has been checked.
pub struct Used {
    pub head: usize,
    pub written: usize,
}

pub struct Queue {
    pub(super) descriptors: Dma,
    pub(super) available: Dma,
    pub(super) used: Dma,
    mask: u16,
    event_index: bool,
    /// Counts of chains, which wrap.
    offered: u16,
    published: u16,
    returned: u16,
    taken: u16,
}

impl Queue {
    /// `size` is a power of two. It starts with interrupts off.
    pub fn new(memory: &mut Dma, size: u16, event_index: bool) -> Option<Self> {
        let entries = usize::from(size);
        let mut queue = Self {
            descriptors: memory.take(entries * DESCRIPTOR, 64)?,
            available: memory.take(ENTRIES + entries * 2 + 2, 64)?,
            used: memory.take(ENTRIES + entries * 8 + 2, 64)?,
            mask: size.checked_sub(1)?,
            event_index,
            offered: 0,
            published: 0,
            returned: 0,
            taken: 0,
        };
        queue.available.write(FLAGS, 0u32);
        queue.used.write(FLAGS, 0u32);
        queue.used.write(ENTRIES + entries * 8, 0u16);
        queue.silence();
        Some(queue)
    }

    #[inline]
    pub fn size(&self) -> usize {
        usize::from(self.mask) + 1
    }

    /// With [`CHAINED`], the next descriptor is the one after it.
    #[inline(always)]
    pub fn describe(&self, index: usize, address: u64, len: u32, flags: u16) {
        let rest = u64::from(len) | u64::from(flags) << 32 | (index as u64 + 1) << 48;
        self.descriptors.write(index * DESCRIPTOR + 8, rest);
        self.descriptors.write(index * DESCRIPTOR, address);
    }

    /// Queues a chain, which the device sees at the next [`publish`](Self::publish).
    #[inline(always)]
    pub fn offer(&mut self, head: usize) {
        self.available.write(ENTRIES + usize::from(self.offered & self.mask) * 2, head as u16);
        self.offered = self.offered.wrapping_add(1);
    }

    /// Returns whether the device must be notified.
    #[inline(always)]
    pub fn publish(&mut self) -> bool {
        let added = self.offered.wrapping_sub(self.published);
        if added == 0 {
            return false;
        }
        self.published = self.offered;
        barrier::write();
        self.available.write(INDEX, self.published);
        // Otherwise the device could go to sleep unseen, without having seen the new index.
        barrier::full();
        if self.event_index {
            let awaited: u16 = self.used.read(ENTRIES + self.size() * 8);
            self.published.wrapping_sub(awaited).wrapping_sub(1) < added
        } else {
            self.used.read::<u16>(FLAGS) & QUIET == 0
        }
    }

    /// The oldest answer, which stays until [`advance`](Self::advance).
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Used>, Broken> {
        if self.taken == self.returned {
            let returned: u16 = self.used.read(INDEX);
            if returned == self.taken {
                return Ok(None);
            }
            if returned.wrapping_sub(self.taken) > self.published.wrapping_sub(self.taken) {
                return Err(Broken);
            }
            self.returned = returned;
            barrier::read();
        }
        let entry = ENTRIES + usize::from(self.taken & self.mask) * 8;
        let word = |offset| self.used.read::<u32>(offset) as usize;
        Ok(Some(Used { head: word(entry), written: word(entry + 4) }))
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.taken = self.taken.wrapping_add(1);
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Result<Option<Used>, Broken> {
        Ok(self.peek()?.inspect(|_| self.advance()))
    }

    /// Asks for an interrupt once `more` answers beyond the next have come. Returns whether it is
    /// safe to sleep: if not, they are there already.
    #[inline(always)]
    pub fn arm(&mut self, more: u16) -> bool {
        self.want(self.taken.wrapping_add(more), 0);
        barrier::full();
        self.used.read::<u16>(INDEX).wrapping_sub(self.taken) <= more
    }

    /// Asks for no interrupts. With event indices, that lasts for 65,535 answers.
    #[inline(always)]
    pub fn silence(&mut self) {
        self.want(self.taken.wrapping_sub(1), QUIET);
    }

    #[inline(always)]
    fn want(&self, event: u16, flags: u16) {
        match self.event_index {
            true => self.available.write(ENTRIES + self.size() * 2, event),
            false => self.available.write(FLAGS, flags),
        }
    }
}
