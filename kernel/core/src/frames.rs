//! Who owns which frame. mem takes RAM by the chunk, and may lend single frames to another domain.
//! The core maps and copies only frames that this table allows.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use spin::Once;
use tessera_abi::bundle::Grants;
use tessera_abi::layout::FRAMES_PER_CHUNK;
use tessera_abi::token::Counters;
use tessera_abi::{Access, Error, Frame};
use tessera_guards::Guard;
use tessera_hal::physical::{self, Mapped};
use tessera_hal::ram::{self, Chunk};
use tessera_hal::{self as hal, StaticRef, pool};

use crate::domain::Domain;
use crate::{Result, dma, token};

/// In [`ChunkState::uses`]: the chunk is not mem's.
const RETURNED: u32 = 1 << 31;
/// In [`ChunkState::frames`]: nothing has been written since it was last made safe to execute.
const SYNCED: u8 = 0x80;

struct ChunkState {
    /// Page-table entries and copies that use its frames. It cannot be returned while there are any.
    uses: AtomicU32,
    /// It is part of some domain's DMA memory.
    is_borrowed: AtomicBool,
    /// For each frame, the domain that it is lent to or 0, and [`SYNCED`].
    frames: [AtomicU8; FRAMES_PER_CHUNK],
}

impl ChunkState {
    const fn new(uses: u32) -> Self {
        Self {
            uses: AtomicU32::new(uses),
            is_borrowed: AtomicBool::new(false),
            frames: [const { AtomicU8::new(0) }; _],
        }
    }
}

static CHUNKS: Once<Vec<StaticRef<ChunkState>>> = Once::new();

/// Gives mem the root archive, and lends that to `borrower`.
pub fn set_up(root: Range<Frame>, borrower: Option<&Domain>) -> Option<()> {
    CHUNKS.call_once(|| (0..ram::usage().end).map(|_| StaticRef::none()).collect());
    for first in (root.start.0..root.end.0).step_by(FRAMES_PER_CHUNK) {
        let lent = &give_to_mem(Chunk::of(Frame(first)), false)?.frames
            [..FRAMES_PER_CHUNK.min((root.end.0 - first) as usize)];
        lent.iter()
            .for_each(|frame| frame.store(borrower.map_or(0, |domain| domain.id as u8), Relaxed));
    }
    publish_free();
    Some(())
}

fn give_to_mem(chunk: Chunk, is_borrowed: bool) -> Option<&'static ChunkState> {
    let slot = CHUNKS.get()?.get(chunk.0)?;
    if slot.get().is_none() {
        slot.set(Some(Box::leak(Box::write(pool::try_box()?, ChunkState::new(RETURNED)))));
    }
    let state = slot.get()?;
    state.frames.iter().for_each(|frame| frame.store(0, Relaxed));
    state.is_borrowed.store(is_borrowed, Relaxed);
    physical::enter_window(chunk);
    state.uses.fetch_and(!RETURNED, Release);
    Some(state)
}

/// Chunks that mem cannot take, so that threads and page tables can still be made when it has the rest.
pub fn reserve() -> usize {
    (ram::usage().total / 256).max(pool::kept_ram() + 1)
}

/// How many more chunks mem could take.
pub fn available() -> usize {
    ram::usage().free.saturating_sub(reserve())
}

pub fn publish_free() {
    token::record::<Counters>(0)
        .inspect(|counters| counters.free_chunks.store(ram::usage().free as u64, Relaxed));
}

pub fn take_chunk() -> Result<Frame> {
    hand_to_mem(ram::take(reserve()), false)
}

/// One that a domain has released from its DMA memory.
pub fn borrow_chunk() -> Result<Frame> {
    hand_to_mem(dma::borrow(), true)
}

fn hand_to_mem(chunk: Option<Chunk>, is_borrowed: bool) -> Result<Frame> {
    let chunk = chunk.ok_or(Error::NoMemory)?;
    if give_to_mem(chunk, is_borrowed).is_none() {
        give_back(chunk, is_borrowed);
        return Err(Error::NoMemory);
    }
    publish_free();
    Ok(chunk.first_frame())
}

fn give_back(chunk: Chunk, is_borrowed: bool) {
    if is_borrowed {
        dma::give_back(chunk)
    } else {
        ram::give_back(chunk)
    }
    publish_free();
}

pub fn return_chunk(first: Frame) -> Result<()> {
    let chunk = Chunk::of(first);
    let state = state(first).filter(|_| chunk.first_frame() == first).ok_or(Error::Invalid)?;
    let refusal = |uses| if uses & RETURNED != 0 { Error::Invalid } else { Error::Busy };
    if !Guard::ChunkPins.is_on() {
        state.uses.fetch_and(RETURNED, Relaxed);
    }
    state.uses.compare_exchange(0, RETURNED, Acquire, Relaxed).map_err(refusal)?;
    physical::leave_window(chunk);
    give_back(chunk, state.is_borrowed.load(Relaxed));
    Ok(())
}

#[inline]
fn state(frame: Frame) -> Option<&'static ChunkState> {
    /// Without the guard, it stands for every chunk that has never been mem's.
    static FOREIGN: ChunkState = ChunkState::new(0);
    let state = CHUNKS.get()?.get(Chunk::of(frame).0)?.get();
    state.or((!Guard::FrameOwner.is_on()).then_some(&FOREIGN))
}

/// A frame of mem's, which stays mem's while this lives.
pub struct Pinned {
    frame: Frame,
    chunk: &'static ChunkState,
}

impl Pinned {
    #[inline]
    pub fn new(frame: Frame) -> Result<Self> {
        let pinned = Self { frame, chunk: state(frame).ok_or(Error::Denied)? };
        if Guard::FrameOwner.allows(pinned.chunk.uses.fetch_add(1, Acquire) & RETURNED == 0) {
            Ok(pinned)
        } else {
            Err(Error::Denied)
        }
    }

    /// If `domain` may copy to or from the frame.
    #[inline]
    pub fn for_copy(frame: Frame, domain: &Domain, access: Access) -> Option<Self> {
        let pinned = Self::new(frame).ok()?;
        let flags = pinned.flags().load(Relaxed);
        if !Guard::FrameLoans.allows(domain.grants.contains(Grants::MEMORY))
            && (domain.is_core() || usize::from(flags & !SYNCED) != domain.id)
        {
            return None;
        }
        if access == Access::WRITE && flags & SYNCED != 0 {
            pinned.flags().fetch_and(!SYNCED, Relaxed);
        }
        Some(pinned)
    }

    #[inline]
    fn flags(&self) -> &AtomicU8 {
        &self.chunk.frames[self.frame.0 as usize % FRAMES_PER_CHUNK]
    }

    /// `None` ends a loan.
    pub fn lend(&self, to: Option<&Domain>) {
        self.flags().store(to.map_or(0, |domain| domain.id as u8), Relaxed);
    }

    #[inline]
    pub fn zero(&self) {
        Mapped::new(self.frame, false).zero();
        if self.flags().load(Relaxed) & SYNCED != 0 {
            self.flags().fetch_and(!SYNCED, Relaxed);
        }
    }

    /// Readies the frame to be mapped with `access`.
    #[inline]
    pub fn prepare(&self, access: Access) {
        if access.contains(Access::EXECUTE) && self.flags().load(Acquire) & SYNCED == 0 {
            hal::sync_instructions(Mapped::new(self.frame, false).address());
            self.flags().fetch_or(SYNCED, Release);
        }
    }

    /// An entry that keeps the frame pinned, until it is removed and [`unpin`] is called.
    #[inline]
    pub fn into_entry(self, access: Access) -> hal::Pte {
        self.prepare(access);
        hal::Pte::user(core::mem::ManuallyDrop::new(self).frame, access)
    }
}

impl Drop for Pinned {
    #[inline]
    fn drop(&mut self) {
        self.chunk.uses.fetch_sub(1, Release);
    }
}

/// Counts `frames`, each chunk's run at once.
#[inline]
fn count(frames: &[Frame], change: impl Fn(&AtomicU32, u32) -> u32) {
    for run in frames.chunk_by(|&a, &b| Chunk::of(a) == Chunk::of(b)) {
        change(&state(run[0]).expect("a mapped frame is mem's").uses, run.len() as u32);
    }
}

/// Frames that are mapped already have gained another entry each.
pub fn pin_again(frames: &[Frame]) {
    count(frames, |uses, count| uses.fetch_add(count, Relaxed));
}

/// The frames' entries are gone from their table, and from every TLB.
pub fn unpin(frames: &[Frame]) {
    count(frames, |uses, count| uses.fetch_sub(count, Release));
}
