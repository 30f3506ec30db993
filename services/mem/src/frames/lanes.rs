//! What mem keeps for each core: the right to use its PCache and OPLog, and a *stash* of frames that were
//! freed there. To the pool those still have one reference each.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tessera_runtime::Frame;
use tessera_runtime::sync::{Mutex, MutexGuard};

use super::FramePool;
use crate::kernel;

const MAX_STASH: usize = 512;
/// Stashes hold at most this fraction of RAM.
const SHARE: u64 = 64;

pub struct Stash {
    frames: Box<[Frame]>,
    len: usize,
}

#[repr(align(64))]
struct Lane(Mutex<Stash>);

pub struct Lanes {
    lanes: Box<[Lane]>,
    /// Some chunk is to be emptied, so its frames must not be kept.
    pub has_loans: AtomicBool,
}

impl Lanes {
    pub fn new() -> Self {
        let most =
            MAX_STASH.min((kernel::ram_pages() / SHARE / u64::from(kernel::cpus())) as usize);
        let lane =
            |_| Lane(Mutex::new(Stash { frames: alloc::vec![Frame::NONE; most].into(), len: 0 }));
        Self { lanes: (0..kernel::cpus()).map(lane).collect(), has_loans: AtomicBool::new(false) }
    }

    #[inline]
    pub fn lock(&self, cpu: u32) -> Option<MutexGuard<'_, Stash>> {
        self.lanes.get(cpu as usize).map(|lane| lane.0.lock())
    }
}

impl Stash {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Has `find` put frames in its free places, and say how many.
    #[inline]
    pub fn add(&mut self, find: impl FnOnce(&mut [Frame]) -> usize) -> usize {
        let found = find(&mut self.frames[self.len..]);
        self.len += found;
        found
    }

    /// Moves out as many as fit, zeroed. Returns how many.
    pub fn take_zeroed(&mut self, into: &mut [Frame]) -> usize {
        let taken = &self.frames[self.len.saturating_sub(into.len())..self.len];
        if kernel::zero(taken).is_err() {
            return 0;
        }
        into[..taken.len()].copy_from_slice(taken);
        self.len -= taken.len();
        taken.len()
    }
}

impl FramePool {
    pub fn stashed(&self) -> u64 {
        self.lanes.lanes.iter().map(|lane| lane.0.lock().len as u64).sum()
    }

    /// Frees what the stashes hold. Returns whether there was any.
    #[cold]
    pub(super) fn empty_stashes(&mut self) -> bool {
        let lanes = self.lanes;
        let empty = |lane: &Lane| {
            let stash = &mut *lane.0.lock();
            self.release(&stash.frames[..core::mem::take(&mut stash.len)])
        };
        lanes.lanes.iter().map(empty).sum::<u64>() != 0
    }

    pub(super) fn count_loans(&mut self, outstanding: u32) {
        self.outstanding = outstanding;
        self.lanes.has_loans.store(outstanding != 0, Relaxed);
    }
}
