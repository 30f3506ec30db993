//! The frame allocator: chunks from the core, and a reference count for each frame.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::layout::FRAMES_PER_CHUNK;
use tessera_runtime::account::Kind;
use tessera_runtime::{Errno, Frame};

mod borrowed;
mod lanes;
mod payers;
mod reclaimable;

pub use self::lanes::{Lanes, Stash};
pub use self::payers::Payer;
use crate::{kernel, reserve_heap};

/// fs's reference is a bit of its own, so that fs can neither drop nor map what it does not hold.
const HELD_BY_FS: u32 = 1 << 31;
/// Wholly free chunks that are kept, so that a program that frees and allocates costs the core nothing.
const SPARE_CHUNKS: u32 = 4;

/// Chunks that only files get, so that they can be written while a process is killed for its memory.
/// In 32 MiB they would be nearly all that there is.
fn chunks_for_files() -> u32 {
    if (1..=32 << 20).contains(&tessera_runtime::info().ram) { 0 } else { 2 }
}

const WORD_BITS: usize = u64::BITS as usize;

/// How much frames are needed, which decides the chunks that they may come from.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// They would only save time.
    Ahead,
    Program,
    File,
}

struct Chunk {
    references: [u32; FRAMES_PER_CHUNK],
    payers: [Payer; FRAMES_PER_CHUNK],
    free: [u64; FRAMES_PER_CHUNK / WORD_BITS],
    free_count: usize,
    /// How many of its frames hold files on disks.
    reclaimable: usize,
    is_borrowed: bool,
}

pub struct FramePool {
    pub lanes: &'static Lanes,
    /// By physical chunk number.
    chunks: Vec<Option<Box<Chunk>>>,
    /// The chunks that have a free frame. It has room for every chunk.
    open: Vec<usize>,
    /// Likewise the chunks that are borrowed, which are not among those.
    borrowed: Vec<usize>,
    /// How many it has ever borrowed, and how many it has now.
    loans: u64,
    outstanding: u32,
    has_drawn_on_loans: bool,
    spare: u32,
    /// The route to fs, unless it is coalesced and needs no loans.
    borrower: Option<Slot>,
    zero: Frame,
    held_by_fs: u64,
    /// Those of them that hold files on disks.
    reclaimable: u64,
    /// While a page moves: who pays for the old frame, and so for the new.
    pub moving: Option<Payer>,
}

#[inline]
fn locate(frame: Frame) -> (usize, usize) {
    (frame.0 as usize / FRAMES_PER_CHUNK, frame.0 as usize % FRAMES_PER_CHUNK)
}

impl FramePool {
    pub fn new(borrower: Option<Slot>, lanes: &'static Lanes) -> Self {
        let (chunks, open, borrowed, loans, outstanding, has_drawn_on_loans) = Default::default();
        let (spare, zero, held_by_fs, reclaimable, moving) = Default::default();
        Self {
            lanes,
            chunks,
            open,
            borrowed,
            loans,
            outstanding,
            has_drawn_on_loans,
            spare,
            borrower,
            zero,
            held_by_fs,
            reclaimable,
            moving,
        }
    }

    /// Takes over the root archive's chunks, and sets the zero frame aside.
    pub fn start(&mut self, root: Frame, count: u32) -> Result<()> {
        let (mut next, end) = (root.0 as usize, root.0 as usize + count as usize);
        while next < end {
            let (number, first) = locate(Frame(next as u32));
            let used = (first + end - next).min(FRAMES_PER_CHUNK);
            self.make_room(number)?;
            self.add_chunk(number, used).references[first..used].fill(HELD_BY_FS);
            next += used - first;
        }
        self.held_by_fs = count.into();
        self.zero = self.allocate_one_zeroed()?;
        Ok(())
    }

    /// The shared frame of zeros. References to it are not counted.
    pub fn zero(&self) -> Frame {
        self.zero
    }

    pub fn free(&self) -> u64 {
        self.chunks.iter().flatten().map(|chunk| chunk.free_count as u64).sum()
    }

    pub fn used(&self) -> u64 {
        self.chunks.iter().flatten().map(|chunk| (FRAMES_PER_CHUNK - chunk.free_count) as u64).sum()
    }

    pub fn held_by_fs(&self) -> u64 {
        self.held_by_fs
    }

    fn make_room(&mut self, number: usize) -> Result<()> {
        let len = self.chunks.len().max(number + 1);
        self.chunks.try_reserve(len - self.chunks.len()).map_err(|_| Errno::ENOMEM)?;
        self.open.try_reserve(len - self.open.len()).map_err(|_| Errno::ENOMEM)?;
        self.chunks.resize_with(len, || None);
        reserve_heap(size_of::<Chunk>())
    }

    /// Adds a chunk whose frames are free from `used` on.
    #[inline(never)]
    fn add_chunk(&mut self, number: usize, used: usize) -> &mut Chunk {
        let free = core::array::from_fn(|word| {
            u64::MAX.unbounded_shl(used.saturating_sub(word * WORD_BITS) as u32)
        });
        if used < FRAMES_PER_CHUNK {
            self.open.push(number);
        }
        self.spare += u32::from(used == 0);
        let free_count = FRAMES_PER_CHUNK - used;
        self.chunks[number].insert(Box::new(Chunk {
            references: [0; _],
            payers: [Payer::NOBODY; _],
            free,
            free_count,
            reclaimable: 0,
            is_borrowed: false,
        }))
    }

    /// A chunk with a free frame, when none is open.
    #[cold]
    fn find_chunk(&mut self, need: Need) -> Result<usize> {
        let own = self.grow(if need == Need::File { 0 } else { chunks_for_files() });
        own.or_else(|errno| {
            // Whoever allocates ahead may have a lane.
            if need != Need::Ahead
                && self.empty_stashes()
                && let Some(&number) = self.open.last()
            {
                return Ok(number);
            }
            let number = self.borrowed.last().filter(|_| need != Need::Ahead).ok_or(errno)?;
            self.has_drawn_on_loans = true;
            Ok(*number)
        })
    }

    /// `leaving` is how many chunks the core must keep.
    fn grow(&mut self, leaving: u32) -> Result<usize> {
        if kernel::free_chunks()? <= leaving + self.headroom() {
            return Err(Errno::ENOMEM);
        }
        let first = kernel::take_chunk().map_err(|_| Errno::ENOMEM)?;
        let (number, _) = locate(first);
        self.make_room(number).inspect_err(|_| _ = kernel::return_chunk(first))?;
        self.add_chunk(number, 0);
        Ok(number)
    }

    /// Fills `into` with frames of any contents and one reference each, or allocates none. They are
    /// consecutive where they can be, which lets fs copy many pages at once.
    pub fn allocate(&mut self, into: &mut [Frame]) -> Result<()> {
        self.buy(into, Need::Program, Kind::Anonymous)
    }

    fn take(&mut self, into: &mut [Frame], need: Need) -> Result<()> {
        let mut done = 0;
        while done < into.len() {
            let number = match self.open.last() {
                Some(&number) => number,
                None => self.find_chunk(need).inspect_err(|_| _ = self.release(&into[..done]))?,
            };
            let chunk = self.chunks[number].as_mut().expect("an open chunk is owned");
            self.spare -= u32::from(chunk.free_count == FRAMES_PER_CHUNK);
            let before = done;
            for (word, bits) in chunk.free.iter_mut().enumerate() {
                while *bits != 0 && done < into.len() {
                    let index = word * WORD_BITS + bits.trailing_zeros() as usize;
                    *bits &= *bits - 1;
                    chunk.references[index] = 1;
                    into[done] = Frame((number * FRAMES_PER_CHUNK + index) as u32);
                    done += 1;
                }
            }
            chunk.free_count -= done - before;
            if chunk.free_count == 0 {
                if chunk.is_borrowed {
                    self.borrowed.pop()
                } else {
                    self.open.pop()
                };
            }
        }
        Ok(())
    }

    pub fn allocate_zeroed(&mut self, into: &mut [Frame]) -> Result<()> {
        self.buy(into, Need::Program, Kind::Anonymous).and_then(|()| self.clear(into))
    }

    /// The same, for an object.
    pub fn allocate_shared(&mut self, into: &mut [Frame]) -> Result<()> {
        self.buy(into, Need::Program, Kind::Shared).and_then(|()| self.clear(into))
    }

    /// The same, for frames that may wait long to be used. Nobody pays for them yet.
    pub fn allocate_ahead(&mut self, into: &mut [Frame]) -> Result<()> {
        self.take(into, Need::Ahead).and_then(|()| self.clear(into))
    }

    fn clear(&mut self, into: &[Frame]) -> Result<()> {
        kernel::zero(into).inspect_err(|_| _ = self.release(into))
    }

    pub fn allocate_one_zeroed(&mut self) -> Result<Frame> {
        let mut frame = Frame::NONE;
        self.allocate_zeroed(slice::from_mut(&mut frame))?;
        Ok(frame)
    }

    #[inline]
    fn references(&mut self, frame: Frame) -> Option<&mut u32> {
        let (number, index) = locate(frame);
        Some(&mut self.chunks.get_mut(number)?.as_mut()?.references[index])
    }

    /// Whether the frame has one reference, so that its holder may write to it.
    pub fn is_exclusive(&mut self, frame: Frame) -> bool {
        frame != self.zero && self.references(frame).is_some_and(|count| *count == 1)
    }

    /// How many page-table entries and indexes of mem's have the frame.
    pub fn holders(&mut self, frame: Frame) -> u32 {
        self.references(frame).map_or(0, |count| *count & !HELD_BY_FS)
    }

    /// Adds a reference to each. Returns how many were not the zero frame.
    #[inline]
    pub fn retain(&mut self, frames: &[Frame]) -> u64 {
        let (zero, mut counted) = (self.zero, 0);
        for &frame in frames.iter().filter(|&&frame| frame != zero) {
            *self.references(frame).expect("a frame in use is owned") += 1;
            counted += 1;
        }
        counted
    }

    /// Drops a reference to each. Returns how many were not the zero frame.
    pub fn release(&mut self, frames: &[Frame]) -> u64 {
        let (zero, mut counted) = (self.zero, 0);
        for &frame in frames.iter().filter(|&&frame| frame != zero) {
            let (number, index) = locate(frame);
            let chunk = self.chunks[number].as_mut().expect("a frame in use is owned");
            counted += 1;
            chunk.references[index] -= 1;
            if chunk.references[index] == 0 {
                if chunk.payers[index] != Payer::NOBODY {
                    chunk.payers[index].refund();
                }
                chunk.free[index / WORD_BITS] |= 1 << (index % WORD_BITS);
                chunk.free_count += 1;
                match chunk.free_count {
                    1 if chunk.is_borrowed => self.borrowed.push(number),
                    1 => self.open.push(number),
                    FRAMES_PER_CHUNK => self.emptied(number),
                    _ => {}
                }
            }
        }
        counted
    }

    #[cold]
    fn emptied(&mut self, number: usize) {
        let is_borrowed = self.chunks[number].as_ref().is_some_and(|chunk| chunk.is_borrowed);
        let is_wanted = is_borrowed || self.spare >= SPARE_CHUNKS || self.shortfall() != 0;
        self.spare += u32::from(!(is_wanted && self.give_back(number)));
    }

    /// Returns whether the core took a chunk that is wholly free.
    fn give_back(&mut self, number: usize) -> bool {
        let taken = kernel::return_chunk(Frame((number * FRAMES_PER_CHUNK) as u32)).is_ok();
        if let Some(chunk) = self.chunks[number].take_if(|_| taken) {
            let list = if chunk.is_borrowed { &mut self.borrowed } else { &mut self.open };
            list.retain(|&open| open != number);
            self.count_loans(self.outstanding - u32::from(chunk.is_borrowed));
        }
        taken
    }

    /// Frames of zeros that fs may copy to and from. Their loans must be ended before they are freed.
    pub fn allocate_lent(&mut self, into: &mut [Frame]) -> Result<()> {
        self.buy(into, Need::File, Kind::Shared)?;
        self.clear(into)?;
        self.lend(into)
    }

    fn lend(&mut self, into: &[Frame]) -> Result<()> {
        let lent = self.borrower.map_or(Ok(()), |slot| kernel::lend(into, slot));
        lent.inspect_err(|_| self.release_lent(into))
    }

    pub fn release_lent(&mut self, frames: &[Frame]) {
        // Frames that fs might still reach are better lost than given to someone else.
        if self.borrower.is_none() || kernel::lend(frames, Slot::SELF).is_ok() {
            self.release(frames);
        }
    }

    pub fn is_held_by_fs(&mut self, frame: Frame) -> bool {
        self.references(frame).is_some_and(|count| *count & HELD_BY_FS != 0)
    }

    /// Turns an ordinary reference into fs's.
    pub fn give_to_fs(&mut self, frame: Frame) {
        *self.references(frame).expect("a frame in use is owned") += HELD_BY_FS - 1;
        self.held_by_fs += 1;
    }

    /// Turns fs's references into ordinary ones: all of them, or none if it lacks one.
    pub fn take_from_fs(&mut self, frames: impl Iterator<Item = Frame> + Clone) -> Result<()> {
        for (done, frame) in frames.clone().enumerate() {
            let Some(count) = self.references(frame).filter(|count| **count & HELD_BY_FS != 0)
            else {
                frames.take(done).for_each(|frame| self.give_to_fs(frame));
                return Err(Errno::EINVAL);
            };
            *count -= HELD_BY_FS - 1;
            self.held_by_fs -= 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_the_root_archives_last_chunk_is_free() {
        let mut pool = FramePool::new(None, Box::leak(Box::new(Lanes::new())));
        pool.start(Frame(512), 600).unwrap();
        assert_eq!((pool.zero(), pool.free(), pool.held_by_fs()), (Frame(1112), 423, 600));
        assert!(pool.is_held_by_fs(Frame(1111)) && !pool.is_held_by_fs(Frame(1112)));
        assert_eq!(pool.take_from_fs([Frame(512), Frame(512)].into_iter()), Err(Errno::EINVAL));
        assert!(pool.is_held_by_fs(Frame(512)));
    }

    #[test]
    fn a_refused_allocation_keeps_only_the_spare_chunks() {
        let mut pool = FramePool::new(None, Box::leak(Box::new(Lanes::new())));
        let before = kernel::free_chunks().unwrap();
        let mut frames =
            vec![Frame::NONE; (before - chunks_for_files()) as usize * FRAMES_PER_CHUNK + 1];
        assert_eq!(pool.allocate(&mut frames), Err(Errno::ENOMEM));
        assert_eq!(kernel::free_chunks(), Ok(before - SPARE_CHUNKS));
        assert_eq!(pool.allocate(&mut frames[1..]), Ok(()));
        assert_eq!(pool.free(), 0);
        assert_eq!(pool.allocate_lent(&mut frames[..1]), Ok(()));
    }
}
