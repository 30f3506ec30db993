//! An I/O submission queue and its completion queue (NVM Express 1.4, 4.1 to 4.6).

use crate::disk::pages::{MOST_PAGES, PAGE};
use crate::disk::pipeline::{Action, Request};
use crate::io::{Dma, barrier};

/// The most entries in a queue: the power of two above the number of slots.
pub const MOST_ENTRIES: u32 = 128;
const SUBMISSION: usize = 64;
const COMPLETION: usize = 16;
const ADDRESS: usize = 8;

/// The words of a submission that are not always zero.
#[derive(Clone, Copy, Default)]
pub struct Command {
    /// The opcode and the namespace. The command's id goes between them.
    head: u64,
    pointers: [u64; 2],
    sector: u64,
    /// The sectors, less one.
    count: u64,
}

impl Command {
    #[inline]
    pub fn namespace(&self) -> u32 {
        (self.head >> 32) as u32
    }
}

pub struct Completion {
    pub queue: u16,
    pub id: u16,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub u16);

impl Status {
    pub const SUCCESS: Self = Self(0);
    const DO_NOT_RETRY: u16 = 1 << 14;

    pub fn is_worth_a_retry(self) -> bool {
        self.0 & Self::DO_NOT_RETRY == 0
    }
}

pub struct Queues {
    pub submissions: Dma,
    pub completions: Dma,
    /// The address of each buffer page. A request's pages follow one another, so its list of them is a
    /// part of this, and is never written. It fits in a page, and so needs no chaining.
    addresses: Dma,
    buffers: Dma,
    pub depth: u32,
    pub tail: u32,
    pub head: u32,
    /// The value of the phase tag in a new completion.
    phase: u32,
}

impl Queues {
    /// Leaves the buffers in `memory`, at least a page of them.
    pub fn new(memory: &mut Dma, depth: u32) -> Option<Self> {
        const { assert!(MOST_PAGES * ADDRESS <= PAGE) };
        let submissions = memory.take(MOST_ENTRIES as usize * SUBMISSION, PAGE)?;
        let (completions, addresses) = (memory.take(PAGE, PAGE)?, memory.take(PAGE, PAGE)?);
        let pages = Some(memory.size() / PAGE).filter(|&pages| pages != 0)?;
        let buffers = memory.take(pages.min(MOST_PAGES) * PAGE, PAGE)?;
        *memory = buffers;
        Some(Self {
            submissions,
            completions,
            addresses,
            buffers,
            depth,
            tail: 0,
            head: 0,
            phase: 1,
        })
    }

    /// Makes them as a controller expects new queues to be.
    pub fn clear(&mut self) {
        for queue in [self.submissions, self.completions] {
            (0..queue.size()).step_by(8).for_each(|at| queue.write(at, 0u64));
        }
        for page in 0..self.buffers.size() / PAGE {
            self.addresses.write(page * ADDRESS, self.buffers.bus_address(page * PAGE));
        }
        (self.tail, self.head, self.phase) = (0, 0, 1);
        barrier::write();
    }

    /// A namespace's sectors have `1 << shift` bytes.
    #[inline]
    pub fn command(
        &self,
        action: Action,
        (namespace, shift): (u32, u32),
        request: Request,
        offset: u64,
    ) -> Command {
        let head = u64::from(namespace) << 32;
        let opcode = match action {
            Action::Flush => return Command { head, ..Command::default() },
            Action::Write => 1,
            Action::Read => 2,
        };
        let first = self.buffers.bus_address(request.page * PAGE);
        let rest = match (request.len as usize).div_ceil(PAGE) {
            1 => 0,
            2 => first + PAGE as u64,
            _ => self.addresses.bus_address((request.page + 1) * ADDRESS),
        };
        let (sector, count) = (offset >> shift, u64::from((request.len >> shift) - 1));
        Command { head: head | opcode, pointers: [first, rest], sector, count }
    }

    #[inline]
    fn after(&self, index: u32) -> u32 {
        if index + 1 == self.depth { 0 } else { index + 1 }
    }

    /// Fewer commands than there are entries may be unanswered.
    #[inline]
    pub fn push(&mut self, command: &Command, id: u16) {
        let Command { head, pointers, sector, count } = *command;
        let words = [head | u64::from(id) << 16, pointers[0], pointers[1], sector, count];
        for (offset, word) in [0, 24, 32, 40, 48].into_iter().zip(words) {
            self.submissions.write(self.tail as usize * SUBMISSION + offset, word);
        }
        self.tail = self.after(self.tail);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Completion> {
        let at = self.head as usize * COMPLETION;
        if self.completions.read::<u32>(at + 12) >> 16 & 1 != self.phase {
            return None;
        }
        // A controller may write an entry in parts, with the tag in the last.
        barrier::read();
        let word: u64 = self.completions.read(at + 8);
        self.head = self.after(self.head);
        self.phase ^= u32::from(self.head == 0);
        let status = Status((word >> 49) as u16);
        Some(Completion { queue: (word >> 16) as u16, id: (word >> 32) as u16, status })
    }
}
