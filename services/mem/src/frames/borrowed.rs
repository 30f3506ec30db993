//! Chunks that driver containers have released from their DMA memory. A container can have one back only when
//! all of it is free, so they are used last, never for frames that are taken ahead of need, and never kept spare.

use tessera_runtime::Frame;
use tessera_runtime::abi::layout::FRAMES_PER_CHUNK;

use super::{FramePool, chunks_for_files, locate};
use crate::kernel;

impl FramePool {
    /// How many times it has borrowed a chunk.
    pub fn loans(&self) -> u64 {
        self.loans
    }

    /// Borrows one chunk, if any has been released.
    pub fn borrow(&mut self) -> bool {
        let Ok(first) = kernel::borrow_chunk() else { return false };
        let (number, _) = locate(first);
        if self.make_room(number).is_err() || self.borrowed.try_reserve(self.chunks.len()).is_err()
        {
            let _ = kernel::return_chunk(first);
            return false;
        }
        let chunk = self.add_chunk(number, FRAMES_PER_CHUNK);
        (chunk.free, chunk.free_count, chunk.is_borrowed) = ([u64::MAX; _], FRAMES_PER_CHUNK, true);
        // Those that are partly used are filled first.
        self.borrowed.insert(0, number);
        self.spare += 1;
        self.loans += 1;
        self.count_loans(self.outstanding + 1);
        true
    }

    #[inline]
    pub fn has_loans(&self) -> bool {
        self.outstanding != 0
    }

    pub fn is_borrowed(&self, frame: Frame) -> bool {
        self.chunks.get(locate(frame).0).and_then(Option::as_ref).is_some_and(|it| it.is_borrowed)
    }

    /// How many more chunks of its own it could take for programs.
    fn own_chunks(&self) -> u32 {
        kernel::free_chunks().unwrap_or(0).saturating_sub(chunks_for_files() + self.headroom())
    }

    pub fn has_own_to_spare(&self) -> bool {
        !self.open.is_empty() || self.own_chunks() != 0
    }

    /// Whether to move pages out of them now: they have been drawn on since the last time, and all would fit.
    pub fn begin_vacating(&mut self) -> bool {
        self.has_loans()
            && self.has_drawn_on_loans
            && self.own_chunks() >= self.outstanding
            && core::mem::take(&mut self.has_drawn_on_loans)
    }

    /// Gives the core the chunks that are wholly free. Returns whether there were any.
    pub fn return_spare(&mut self) -> bool {
        self.empty_stashes();
        let before = self.spare;
        for number in 0..self.chunks.len() {
            if self.chunks[number].as_ref().is_some_and(|it| it.free_count == FRAMES_PER_CHUNK) {
                self.spare -= u32::from(self.give_back(number));
            }
        }
        self.spare != before
    }

    /// Treats the emptiest chunk that has nothing of fs's as if it were borrowed, so that pages move out of it,
    /// if they fit in the others. Returns its first frame.
    pub fn condemn(&mut self) -> Option<Frame> {
        let chunk = |number: usize| self.chunks[number].as_ref().expect("an open chunk is owned");
        let free: usize = self.open.iter().map(|&number| chunk(number).free_count).sum();
        let is_movable = |&(_, &number): &(usize, &usize)| {
            number != locate(self.zero).0
                && chunk(number).references.iter().all(|&count| count <= 1)
        };
        let candidates = self.open.iter().enumerate().filter(is_movable);
        let (index, &number) = candidates.max_by_key(|&(_, &number)| chunk(number).free_count)?;
        (free >= FRAMES_PER_CHUNK).then(|| self.borrowed.try_reserve(self.chunks.len()).ok())??;
        self.open.remove(index);
        self.borrowed.insert(0, number);
        self.chunks[number].as_mut()?.is_borrowed = true;
        self.count_loans(self.outstanding + 1);
        Some(Frame((number * FRAMES_PER_CHUNK) as u32))
    }

    /// Returns those that turned out not to be needed.
    pub fn end_idle_loans(&mut self) {
        for index in (0..self.borrowed.len()).rev() {
            let number = self.borrowed[index];
            if self.chunks[number].as_ref().is_some_and(|it| it.free_count == FRAMES_PER_CHUNK) {
                self.spare -= 1;
                self.emptied(number);
            }
        }
    }
}
