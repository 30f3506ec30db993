//! The blocks and size of a regular file. None of this changes its times.

use crate::format::features::ro_compat;
use crate::format::inode::flag;
use crate::inode::Inode;
use crate::{Errno, Ino, Kind, Progress, Reservation, Result, Run, State, Volume, require};

/// Blocks of a file that are to be allocated, or marked as written.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub block: u32,
    pub count: u32,
    /// `Written` for write-back, and `Unwritten` for `fallocate`, which needs extents.
    pub state: State,
    /// The file's size, as the caller has it. The size on the disk grows towards it, as far as the
    /// end of the run. It must reach into the last block that is to be `Written`.
    pub size: u64,
}

/// What pays for new blocks.
pub enum Funds<'a> {
    /// Blocks beyond what it covers come from free space, root's included.
    Reserved(&'a mut Reservation),
    Free {
        privileged: bool,
    },
}

impl Volume {
    #[inline(always)]
    fn regular(&mut self, inode: Ino) -> Result<Inode> {
        let inode = self.inode(inode)?;
        require(!inode.is_directory(), Errno::EISDIR)?;
        require(inode.kind == Kind::Regular, Errno::EINVAL).map(|()| inode)
    }

    /// The run of a file that starts at `block`, cut to `most` blocks. The next may be alike.
    pub fn map(&mut self, inode: Ino, block: u32, most: u32) -> Result<Run> {
        let inode = self.regular(inode)?;
        self.map_blocks(&inode, block, most.max(1))
    }

    /// Brings the first run of a request to its state, unless it is written already: fills a hole,
    /// or converts an unwritten extent. Call it again for the rest.
    ///
    /// The result says where the run is, and what state it had **before**.
    pub fn allocate(&mut self, inode: Ino, request: &Request, funds: Funds<'_>) -> Result<Run> {
        let &Request { block, count, state, size } = request;
        self.operate(|volume| {
            let mut inode = volume.regular(inode)?;
            let (shift, extents) = (volume.geometry.block_shift, inode.has(flag::EXTENTS));
            let end = u64::from(block) + u64::from(count);
            require(count != 0 && state != State::Hole, Errno::EINVAL)?;
            require(end << shift <= volume.geometry.max_size(extents), Errno::EFBIG)?;
            match state {
                State::Written => {
                    require(size.max(inode.record.size()) > (end - 1) << shift, Errno::EINVAL)?
                }
                _ => require(extents, Errno::EOPNOTSUPP)?,
            }
            let mut run = volume.map_blocks(&inode, block, count)?;
            if run.state == State::Hole {
                run = volume.pay_and_fill(&mut inode, request, run.count, funds)?;
            } else if (run.state, state) == (State::Unwritten, State::Written) {
                volume.convert_extent(&mut inode, block, run.count)?;
            }
            let size = size.min((u64::from(block) + u64::from(run.count)) << shift);
            if size > inode.record.size() {
                volume.set_size(&mut inode, size)?;
                volume.touched = true;
            }
            if volume.touched {
                volume.save(&inode)?;
            }
            Ok(run)
        })
    }

    fn pay_and_fill(
        &mut self,
        inode: &mut Inode,
        request: &Request,
        hole: u32,
        funds: Funds<'_>,
    ) -> Result<Run> {
        let cost = self.mapping_cost(inode, request.block, 1)?;
        let affordable = match &funds {
            Funds::Free { privileged } => self.spare_blocks(*privileged).saturating_sub(cost),
            Funds::Reserved(reservation) => (reservation.blocks() + self.spare_blocks(true))
                .min(self.usable_blocks().saturating_sub(cost)),
        };
        require(affordable != 0, Errno::ENOSPC)?;
        let (most, free) = (affordable.min(hole.into()) as u32, self.space.free_blocks);
        let run = self.fill_hole(inode, request.block, most, request.state)?;
        if let Funds::Reserved(reservation) = funds {
            let metadata = free.saturating_sub(self.space.free_blocks + u64::from(run.count));
            self.redeem(reservation, run.count.into(), metadata);
        }
        Ok(Run { state: State::Hole, ..run })
    }

    #[inline]
    pub(crate) fn set_size(&mut self, inode: &mut Inode, size: u64) -> Result<()> {
        inode.record.set_size(size);
        if size > i32::MAX as u64
            && !self.geometry.has_ro_compat(ro_compat::LARGE_FILE)
            && self.superblock()?.ro_compat & ro_compat::LARGE_FILE == 0
        {
            self.superblock_mut()?.ro_compat |= ro_compat::LARGE_FILE;
        }
        Ok(())
    }

    /// Makes the size on the disk at least `size`, and keeps any blocks beyond it.
    pub fn extend(&mut self, inode: Ino, size: u64) -> Result<()> {
        self.operate(|volume| {
            let mut inode = volume.regular(inode)?;
            if size <= inode.record.size() {
                return Ok(());
            }
            require(size <= volume.geometry.max_size(inode.has(flag::EXTENTS)), Errno::EFBIG)?;
            volume.set_size(&mut inode, size)?;
            volume.save(&inode)
        })
    }

    /// Sets the size on the disk, and frees every block beyond it. If the power is cut between two
    /// steps, the next mount finishes the job. The caller zeroes the rest of the last block.
    pub fn truncate(&mut self, inode: Ino, size: u64) -> Result<Progress> {
        self.operate(|volume| {
            let mut inode = volume.regular(inode)?;
            require(size <= volume.geometry.max_size(inode.has(flag::EXTENTS)), Errno::EFBIG)?;
            volume.set_size(&mut inode, size)?;
            volume.trim(&mut inode)
        })
    }

    /// One step of freeing the blocks beyond an inode's size.
    pub(crate) fn trim(&mut self, inode: &mut Inode) -> Result<Progress> {
        let kept = inode.record.size().div_ceil(self.block_size() as u64);
        let progress = self.unmap(inode, kept.min(u32::MAX.into()) as u32..u32::MAX)?;
        self.note_truncation(inode, progress)?;
        self.save(inode).map(|()| progress)
    }

    /// Makes a hole of `count` blocks from `block`. It can give `ENOSPC`, if an extent must be split.
    pub fn punch(&mut self, inode: Ino, block: u32, count: u32) -> Result<Progress> {
        self.operate(|volume| {
            let mut inode = volume.regular(inode)?;
            let progress = volume.unmap(&mut inode, block..block.saturating_add(count))?;
            if volume.touched {
                volume.save(&inode)?;
            }
            Ok(progress)
        })
    }
}
