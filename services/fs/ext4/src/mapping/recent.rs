//! Where the blocks of recently used directories are.
//!
//! A directory's blocks never move, and it only loses them when it is deleted.

use alloc::boxed::Box;

use crate::format::inode::flag;
use crate::inode::Inode;
use crate::{Ino, Result, Run, State, Volume, sound};

const DIRECTORIES: usize = 32;

#[derive(Clone, Copy, Default)]
struct Known {
    inode: u32,
    block: u32,
    count: u32,
    start: u64,
}

/// For each directory, the run with its first block, which every search needs, and one other.
#[derive(Default)]
pub struct Recent(Box<[[Known; 2]; DIRECTORIES]>);

impl Recent {
    #[inline]
    fn slots(&mut self, inode: Ino) -> &mut [Known; 2] {
        &mut self.0[inode.0 as usize % DIRECTORIES]
    }

    pub fn forget(&mut self, inode: Ino) {
        *self.slots(inode) = Default::default();
    }
}

impl Volume {
    /// The run from `block` on, of an inode whose blocks are metadata.
    #[inline]
    pub(crate) fn metadata_run(&mut self, inode: &Inode, block: u32) -> Result<Run> {
        for known in self.recent.slots(inode.number) {
            let skipped = block.wrapping_sub(known.block);
            if known.inode == inode.number.0 && skipped < known.count {
                let (start, count) = (known.start + u64::from(skipped), known.count - skipped);
                return Ok(Run { state: State::Written, start, count });
            }
        }
        self.learn_run(inode, block)
    }

    #[inline(never)]
    fn learn_run(&mut self, inode: &Inode, block: u32) -> Result<Run> {
        // Each indirect pointer of a run costs time to check.
        let most = if inode.has(flag::EXTENTS) { u32::MAX } else { 64 };
        let run @ Run { state, start, count } = self.map_blocks(inode, block, most)?;
        if state == State::Written {
            let known = Known { inode: inode.number.0, block, count, start };
            self.recent.slots(inode.number)[usize::from(block != 0)] = known;
        }
        Ok(run)
    }

    /// A block of a directory or a link, which must be there.
    #[inline]
    pub(crate) fn metadata_block(&mut self, inode: &Inode, block: u32) -> Result<u64> {
        let run = self.metadata_run(inode, block)?;
        sound(run.state == State::Written, "a directory or link has a hole").map(|()| run.start)
    }
}
