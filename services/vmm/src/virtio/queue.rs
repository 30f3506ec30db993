//! A split virtqueue (virtio 1.2, section 2.7). All that is in it is the guest's, and is checked as it is read.

use alloc::vec::Vec;
use core::sync::atomic::{Ordering::SeqCst, fence};

use tessera_runtime::machine::Shared;
use zerocopy::{FromBytes, IntoBytes};

use crate::memory::Memory;
use crate::{Fault, Result};

pub const MAX_SIZE: u32 = 256;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const NO_INTERRUPT: u16 = 1;

#[repr(C)]
#[derive(FromBytes, IntoBytes)]
struct Descriptor {
    address: u64,
    len: u32,
    flags: u16,
    next: u16,
}

/// Buffers, as one run of bytes.
#[derive(Default)]
pub struct Buffers(Vec<Shared>);

impl Buffers {
    pub fn len(&self) -> usize {
        self.0.iter().map(|it| it.0.len()).sum()
    }

    /// Gives `copy` each piece of up to `len` bytes from `offset`, with its offset among them. Returns how many.
    fn visit(&self, mut offset: usize, len: usize, mut copy: impl FnMut(Shared, usize)) -> usize {
        let mut done = 0;
        for buffer in &self.0 {
            let rest = buffer.0.get(offset..).unwrap_or_default();
            offset = offset.saturating_sub(buffer.0.len());
            let piece = &rest[..rest.len().min(len - done)];
            copy(Shared(piece), done);
            done += piece.len();
        }
        done
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> usize {
        self.visit(offset, into.len(), |piece, at| piece.read(&mut into[at..]))
    }

    pub fn write(&self, offset: usize, from: &[u8]) -> usize {
        self.visit(offset, from.len(), |piece, at| piece.write(&from[at..]))
    }

    pub fn header<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        let mut header = T::new_zeroed();
        let is_whole = self.read(0, header.as_mut_bytes()) == size_of::<T>();
        is_whole.then_some(header).ok_or(Fault::Queue("it is shorter than its header"))
    }
}

pub struct Chain {
    head: u16,
    pub readable: Buffers,
    pub writable: Buffers,
}

#[derive(Default)]
pub struct Queue {
    pub size: u32,
    /// Of the descriptors, the available ring and the used ring.
    pub addresses: [u64; 3],
    pub is_ready: bool,
    /// Chains are returned in order, so this many have been taken too.
    used: u16,
    has_news: bool,
}

fn inside(memory: &Memory, address: u64, len: usize) -> Result<Shared> {
    memory.part(address, len).or(Err(Fault::Queue("it lies outside the guest's memory")))
}

fn load(memory: &Memory, address: u64) -> Result<u16> {
    inside(memory, address, 2)?.load().ok_or(Fault::Queue("a ring is misaligned"))
}

impl Queue {
    pub fn start(&mut self) -> Result<()> {
        // So that no sum of them overflows.
        self.is_ready = self.size.is_power_of_two()
            && self.size <= MAX_SIZE
            && self.addresses.iter().all(|it| it >> 48 == 0);
        self.is_ready.then_some(()).ok_or(Fault::Queue("a queue has a wrong size or address"))
    }

    fn slot(&self, count: u16) -> u64 {
        u64::from(count) % u64::from(self.size)
    }

    /// The next chain, which stays the next until [`push`](Self::push) returns it.
    pub fn peek(&self, memory: &Memory) -> Result<Option<Chain>> {
        let [table, available, _] = self.addresses;
        match if self.is_ready {
            load(memory, available + 2)?.wrapping_sub(self.used).into()
        } else {
            0
        } {
            0 => return Ok(None),
            count if count > self.size => {
                return Err(Fault::Queue("more is available than the ring holds"));
            }
            _ => {}
        }
        let head = load(memory, available + 4 + 2 * self.slot(self.used))?;
        let (mut chain, mut index) =
            (Chain { head, readable: Buffers::default(), writable: Buffers::default() }, head);
        for _ in 0..self.size {
            let mut found: Descriptor = zerocopy::FromZeros::new_zeroed();
            if u32::from(index) >= self.size {
                return Err(Fault::Queue("a descriptor is beyond the table"));
            }
            inside(memory, table + 16 * u64::from(index), 16)?.read(found.as_mut_bytes());
            let buffers = match found.flags & !NEXT {
                0 if chain.writable.0.is_empty() => &mut chain.readable,
                WRITE => &mut chain.writable,
                _ => return Err(Fault::Queue("a descriptor has wrong flags")),
            };
            buffers.0.push(inside(memory, found.address, found.len as usize)?);
            if found.flags & NEXT == 0 {
                return Ok(Some(chain));
            }
            index = found.next;
        }
        Err(Fault::Queue("its descriptors form a loop"))
    }

    pub fn push(&mut self, memory: &Memory, chain: &Chain, written: usize) -> Result<()> {
        let ring = self.addresses[2];
        inside(memory, ring + 4 + 8 * self.slot(self.used), 8)?
            .write([chain.head.into(), written as u32].as_bytes());
        (self.used, self.has_news) = (self.used.wrapping_add(1), true);
        inside(memory, ring + 2, 2)?.store(self.used).ok_or(Fault::Queue("a ring is misaligned"))
    }

    /// Serves what is available, up to a ring's worth: the guest announces any more that it adds meanwhile.
    pub fn drain(
        &mut self,
        memory: &Memory,
        mut serve: impl FnMut(&Chain) -> Result<usize>,
    ) -> Result<()> {
        for _ in 0..self.size {
            let Some(chain) = self.peek(memory)? else { break };
            self.push(memory, &chain, serve(&chain)?)?;
        }
        Ok(())
    }

    pub fn wants_interrupt(&mut self, memory: &Memory) -> Result<bool> {
        if !core::mem::take(&mut self.has_news) {
            return Ok(false);
        }
        fence(SeqCst);
        Ok(load(memory, self.addresses[1])? & NO_INTERRUPT == 0)
    }
}
