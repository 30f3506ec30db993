//! Frames that hold files on disks, which fs gives back when it is asked.
//!
//! Such frames would fill all RAM. But the core needs whole chunks for heaps, stacks and page tables,
//! and cannot wait for reclaim, so some are left with it for as long as the cache is large.

use tessera_interfaces::Result;
use tessera_runtime::Frame;
use tessera_runtime::abi::layout::FRAMES_PER_CHUNK;
use tessera_runtime::account::Kind;

use super::{FramePool, Need, locate};
use crate::kernel;

const CHUNK: u64 = FRAMES_PER_CHUNK as u64;
const MAX_HEADROOM: u64 = 32;

impl FramePool {
    pub fn reclaimable(&self) -> u64 {
        self.reclaimable
    }

    /// How many chunks are left with the core for the cache's sake.
    pub(super) fn headroom(&self) -> u32 {
        (self.reclaimable / CHUNK / 8).min(MAX_HEADROOM) as u32
    }

    /// How many of those it has used up.
    pub(super) fn shortfall(&self) -> u32 {
        match self.headroom() {
            0 => 0,
            headroom => headroom.saturating_sub(kernel::free_chunks().unwrap_or(headroom)),
        }
    }

    pub fn allocate_reclaimable(&mut self, into: &mut [Frame], urgent: bool) -> Result<()> {
        self.buy(into, if urgent { Need::File } else { Need::Ahead }, Kind::Cache)?;
        self.lend(into)?;
        into.iter().for_each(|&frame| self.give_to_fs(frame));
        self.count(into, usize::saturating_add);
        self.reclaimable += into.len() as u64;
        Ok(())
    }

    pub fn release_reclaimable(&mut self, frames: &[Frame]) -> Result<()> {
        self.take_from_fs(frames.iter().copied())?;
        self.count(frames, usize::saturating_sub);
        self.reclaimable = self.reclaimable.saturating_sub(frames.len() as u64);
        self.release_lent(frames);
        Ok(())
    }

    fn count(&mut self, frames: &[Frame], change: impl Fn(usize, usize) -> usize) {
        for run in frames.chunk_by(|&a, &b| locate(a).0 == locate(b).0) {
            let chunk = self.chunks[locate(run[0]).0].as_mut().expect("a frame in use is owned");
            chunk.reclaimable = change(chunk.reclaimable, run.len());
        }
    }

    /// As `Frames::chunks_to_vacate`. It names none until half of the headroom has gone.
    pub fn chunks_to_vacate(&self, into: &mut [Frame]) -> Result<usize> {
        let shortfall = Some(self.shortfall()).filter(|&it| it > self.headroom() / 2).unwrap_or(0);
        let candidates = self.chunks.iter().enumerate().filter_map(|(number, chunk)| {
            let chunk = chunk.as_ref().filter(|chunk| chunk.reclaimable != 0)?;
            let is_pure = chunk.reclaimable + chunk.free_count == FRAMES_PER_CHUNK;
            is_pure.then_some((chunk.reclaimable, number))
        });
        let mut last = None;
        let emptiest = core::iter::from_fn(|| {
            last = Some(candidates.clone().filter(|&it| Some(it) > last).min()?);
            last.map(|(_, number)| Frame((number * FRAMES_PER_CHUNK) as u32))
        });
        let named = into.iter_mut().take(shortfall as usize).zip(emptiest);
        Ok(named.map(|(slot, first)| *slot = first).count())
    }
}
