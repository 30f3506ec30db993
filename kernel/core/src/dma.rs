//! A domain's one piece of memory for DMA. It outlasts a restart, so a device that still runs can write only
//! to memory that is still its driver's.
//!
//! A chunk that the domain releases is free for mem to borrow, and is the domain's again to regain once mem
//! returns it. The core's pool never takes one, since that gives nothing back.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use tessera_abi::layout::{CHUNK_SIZE, FRAMES_PER_CHUNK, HEAP_OFFSET, REGISTERS_OFFSET};
use tessera_abi::{Error, Frame};
use tessera_hal::SpinLock;
use tessera_hal::device::{self, Caching};
use tessera_hal::ram::{self, Chunk};

use crate::domain::{self, Domain};
use crate::{Result, frames, sched};

const CHUNK: u64 = CHUNK_SIZE as u64;
/// How many frames are zeroed between two chances to be preempted.
const BURST: usize = 32;
const _: () = assert!((REGISTERS_OFFSET - HEAP_OFFSET) / CHUNK <= u128::BITS as u64);

#[derive(Default)]
pub struct Memory {
    /// In bytes. It ends where registers start, and changes under the page table's lock.
    len: AtomicU64,
    piece: SpinLock<Option<Piece>>,
}

#[derive(Clone, Copy)]
struct Piece {
    first: Chunk,
    chunks: usize,
    caching: Caching,
    /// A bit for each chunk that is the domain's, and for each that is nobody's.
    held: u128,
    free: u128,
}

impl Memory {
    /// The offset in the area past which nothing is the pool's.
    #[inline]
    pub fn floor(&self) -> u64 {
        REGISTERS_OFFSET - self.len.load(Relaxed)
    }

    fn with<R>(&self, act: impl FnOnce(&mut Piece) -> Option<R>) -> Option<R> {
        self.piece.lock().as_mut().and_then(act)
    }

    fn change(&self, act: impl FnMut(&mut Piece)) {
        self.piece.lock().iter_mut().for_each(act);
    }
}

/// Gives a domain its memory, which ends by the physical address `limit`. Returns its address and first frame.
pub fn create(domain: &Domain, len: u64, limit: u64, caching: Caching) -> Result<(u64, Frame)> {
    if len == 0 || !len.is_multiple_of(CHUNK) {
        return Err(Error::Invalid);
    }
    let chunks = len as usize / CHUNK_SIZE;
    let table = domain.table();
    if domain.info.beyond_heap.load(Relaxed) != 0 {
        return Err(Error::Busy);
    }
    let first = (len <= domain.heap_room())
        .then(|| ram::take_run(chunks, limit, frames::reserve()))
        .flatten()
        .ok_or(Error::NoMemory)?;
    domain.dma.len.store(len, Relaxed);
    domain.info.beyond_heap.store(len, Relaxed);
    drop(table);
    frames::publish_free();
    let piece = Piece { first, chunks, caching, held: 0, free: 0 };
    *domain.dma.piece.lock() = Some(piece);
    (0..chunks).for_each(|index| hand_over(domain, piece, index));
    Ok((domain.base + domain.dma.floor(), first.first_frame()))
}

/// Zeroes a chunk that is mapped nowhere.
pub fn clear(first: Frame, caching: Caching) {
    for start in (first.0..).step_by(BURST).take(FRAMES_PER_CHUNK / BURST) {
        device::clear(Frame(start), BURST, caching);
        sched::preemption_point();
    }
}

/// The first frame of the chunk that the domain has at this offset in its area.
pub fn chunk_at(domain: &Domain, offset: u64) -> Option<Frame> {
    let index = (offset.checked_sub(domain.dma.floor())? / CHUNK) as usize;
    let is_held = |piece: &Piece| index < piece.chunks && piece.held & 1 << index != 0;
    domain.dma.with(|piece| is_held(piece).then(|| Chunk(piece.first.0 + index).first_frame()))
}

/// Zeroes and maps a chunk that is neither held nor free.
fn hand_over(domain: &Domain, piece: Piece, index: usize) {
    let first = Chunk(piece.first.0 + index).first_frame();
    clear(first, piece.caching);
    domain.map_chunk(domain.dma.floor() + index as u64 * CHUNK, Some((first, piece.caching)));
    domain.dma.change(|piece| piece.held |= 1 << index);
}

/// Clears a chunk's bit in one of the two sets, and returns what was there before.
fn take(domain: &Domain, index: usize, set: fn(&mut Piece) -> &mut u128) -> Result<Piece> {
    let before = domain.dma.with(|piece| {
        let before = Some(*piece).filter(|piece| index < piece.chunks)?;
        *set(piece) &= !(1 << index);
        Some(before)
    });
    before.ok_or(Error::Invalid)
}

/// The core reaches this memory only through the domain's own mapping, so the flush ends every use. A guest's would last.
pub fn release(domain: &Domain, index: usize) -> Result<()> {
    if domain.spec.machine.vcpus != 0 {
        return Err(Error::Denied);
    }
    if take(domain, index, |piece| &mut piece.held)?.held & 1 << index != 0 {
        domain.map_chunk(domain.dma.floor() + index as u64 * CHUNK, None);
        domain.dma.change(|piece| piece.free |= 1 << index);
    }
    Ok(())
}

pub fn regain(domain: &Domain, index: usize) -> Result<()> {
    let before = take(domain, index, |piece| &mut piece.free)?;
    if before.free & 1 << index != 0 {
        hand_over(domain, before, index);
    } else if before.held & 1 << index == 0 {
        return Err(Error::NoMemory);
    }
    Ok(())
}

/// How many chunks could be borrowed.
pub fn count_free() -> u32 {
    domain::all().filter_map(|it| it.dma.with(|piece| Some(piece.free.count_ones()))).sum()
}

pub fn borrow() -> Option<Chunk> {
    domain::all().find_map(|domain| {
        domain.dma.with(|piece| {
            let index = piece.free.checked_ilog2()?;
            piece.free &= !(1 << index);
            Some(Chunk(piece.first.0 + index as usize))
        })
    })
}

/// Ends the loan of a chunk that is mapped nowhere.
pub fn give_back(chunk: Chunk) {
    for domain in domain::all() {
        domain.dma.change(|piece| {
            let index = chunk.0.wrapping_sub(piece.first.0);
            if index < piece.chunks {
                piece.free |= 1 << index;
            }
        });
    }
}
