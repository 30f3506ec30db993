//! A regular file's blocks, for the page cache.
//!
//! A run is marked as written when it is allocated. No transaction is sealed until its data has
//! followed, so the journal never shows a file what the blocks held before.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use tessera_ext4::{Progress, Request, Run, State, Volume};
use tessera_interfaces::Result;
use tessera_runtime::Errno;

use super::inodes::Record;
use super::mounted::{Mounted, Outcome};
use crate::cache::{Backing, Funds, Placement};
use crate::filesystem::SyncScope;

pub struct Blocks(pub Arc<Record>);

/// The first block and a count. No file has a block whose number takes more than 32 bits.
fn span(blocks: &Range<u64>) -> Result<(u32, u32)> {
    let first = u32::try_from(blocks.start).ok().filter(|&it| it < u32::MAX).ok_or(Errno::EFBIG)?;
    Ok((first, (blocks.end.min(u32::MAX.into()) - blocks.start) as u32))
}

impl Blocks {
    fn is_beyond_all(&self, block: u64) -> bool {
        block >= self.0.holes_from.load(Relaxed).min(u32::MAX.into())
    }

    fn find(&self, volume: &mut Volume, block: u32, count: u32) -> Outcome<Run> {
        match self.is_beyond_all(block.into()) {
            true => Ok(Run { state: State::Hole, start: 0, count }),
            false => volume.map(self.0.number, block, count),
        }
    }

    /// Brings the first run from `block` to `state`. The result has its state from before.
    fn fill(
        &self,
        volume: &mut Volume,
        (block, count): (u32, u32),
        state: State,
        funds: Funds,
    ) -> Outcome<Run> {
        let record = &self.0;
        // The least size that has the last block. `written` brings the true one.
        let reach = u64::from(block + count - 1) * volume.block_size() as u64 + 1;
        let request =
            Request { block, count, state, size: if state == State::Written { reach } else { 0 } };
        let reservation = &mut *record.reservation.lock();
        let paid = match funds {
            Funds::Reserved => tessera_ext4::Funds::Reserved(reservation),
            Funds::Free => {
                tessera_ext4::Funds::Free { privileged: record.privileged.load(Relaxed) }
            }
        };
        let run = volume.allocate(record.number, &request, paid)?;
        if funds == Funds::Reserved && run.state != State::Hole {
            volume.unreserve(reservation, run.count.into());
        }
        record.holes_from.fetch_max((block + run.count).into(), Relaxed);
        record.note_reshaping(volume);
        Ok(run)
    }

    /// Runs an operation on its blocks to its end.
    fn reshape(&self, mut step: impl FnMut(&mut Volume) -> Outcome<Progress>) -> Result<()> {
        self.0.mounted.finish(|volume| step(volume).inspect(|_| self.0.note_reshaping(volume)))
    }

    /// Makes the size on the disk at least `size`.
    fn extend(&self, volume: &mut Volume, size: u64) -> Outcome<()> {
        if size > self.0.stored_size.load(Relaxed) {
            volume.extend(self.0.number, size)?;
            self.0.stored_size.store(size, Relaxed);
            self.0.note_reshaping(volume);
            self.0.mounted.commit_soon();
        }
        Ok(())
    }
}

impl Backing for Blocks {
    fn map(&self, blocks: Range<u64>) -> Result<(Placement, u64)> {
        if self.is_beyond_all(blocks.start) {
            return Ok((Placement::Hole, blocks.end - blocks.start));
        }
        let (block, count) = span(&blocks)?;
        let run = self.0.mounted.read(|volume| volume.map(self.0.number, block, count))?;
        let placement = match run.state {
            State::Hole => Placement::Hole,
            State::Unwritten => Placement::Unwritten,
            State::Written => Placement::Written(run.start),
        };
        Ok((placement, run.count.into()))
    }

    fn reserve(&self, blocks: Range<u64>) -> Result<(Funds, u64)> {
        let (record, (block, count)) = (&self.0, span(&blocks)?);
        record.mounted.change(|volume| {
            if volume.is_read_only() {
                return Err(Errno::EROFS.into());
            }
            let run = self.find(volume, block, count)?;
            if run.state != State::Hole {
                return Ok((Funds::Free, run.count.into()));
            }
            let privileged = record.privileged.load(Relaxed);
            volume.reserve(&mut record.reservation.lock(), block, run.count, privileged)?;
            Ok((Funds::Reserved, run.count.into()))
        })
    }

    fn release(&self, count: u64) {
        self.0.mounted.metadata.lock().volume.unreserve(&mut self.0.reservation.lock(), count);
    }

    fn allocate(&self, blocks: Range<u64>, funds: Funds, may_wait: bool) -> Result<(u64, u64)> {
        let (mounted, (block, count), mut retries) = (&*self.0.mounted, span(&blocks)?, 0);
        let mut metadata = mounted.metadata.lock();
        loop {
            let (draining, volume) = (metadata.draining, &mut metadata.volume);
            if volume.is_read_only() {
                return Err(Errno::EROFS);
            }
            if funds == Funds::Free {
                let run =
                    self.find(volume, block, count).map_err(|it| mounted.judge(volume, it))?;
                if run.state == State::Written {
                    return Ok((run.start, run.count.into()));
                }
            }
            if !draining && !volume.must_commit() {
                match self.fill(volume, (block, count), State::Written, funds) {
                    Ok(run) => {
                        if run.state != State::Written {
                            metadata.unwritten.push((self.0.number, block));
                        }
                        mounted.commit_soon();
                        return Ok((run.start, run.count.into()));
                    }
                    Err(error) if Mounted::is_worth_retrying(volume, error, &mut retries) => {}
                    Err(error) => return Err(mounted.judge(volume, error)),
                }
            }
            match (may_wait, draining) {
                (false, _) => return Err(Errno::EAGAIN),
                (true, true) => mounted.await_drain(&mut metadata),
                (true, false) => mounted.commit_running(&mut metadata)?,
            }
        }
    }

    fn written(&self, blocks: Range<u64>, size: u64, succeeded: bool) -> Result<()> {
        let (Record { mounted, number, .. }, (block, count)) = (&*self.0, span(&blocks)?);
        let metadata = &mut *mounted.metadata.lock();
        let fresh = metadata.unwritten.iter().position(|&run| run == (*number, block));
        let volume = &mut metadata.volume;
        let noted = match fresh {
            _ if succeeded => self.extend(volume, size),
            None => Ok(()),
            Some(_) => {
                self.0.note_reshaping(volume);
                let mut steps = core::iter::repeat_with(|| volume.punch(*number, block, count));
                let last = steps.find(|step| *step != Ok(Progress::More));
                // Otherwise the file would show what the blocks held before.
                last.transpose().map(drop).inspect_err(|_| volume.progress().abort())
            }
        };
        if let Some(index) = fresh {
            metadata.unwritten.swap_remove(index);
            if metadata.draining && metadata.unwritten.is_empty() {
                mounted.commits.drained.notify_all();
            }
        }
        noted.map_err(|error| mounted.judge(volume, error))
    }

    fn resize(&self, size: u64, grows: bool) -> Result<()> {
        let record = &self.0;
        if grows {
            return record.mounted.change(|volume| self.extend(volume, size));
        }
        self.reshape(|volume| {
            volume
                .truncate(record.number, size)
                .inspect(|_| record.stored_size.store(size, Relaxed))
        })?;
        let end = size.div_ceil(record.mounted.limits.block_size as u64);
        record.holes_from.fetch_min(end, Relaxed);
        Ok(())
    }

    fn punch(&self, blocks: Range<u64>) -> Result<()> {
        let (block, count) = span(&blocks)?;
        self.reshape(|volume| volume.punch(self.0.number, block, count))
    }

    fn preallocate(&self, blocks: Range<u64>) -> Result<()> {
        let (mut block, mut count) = span(&blocks)?;
        self.0.mounted.finish(|volume| {
            let run = self.fill(volume, (block, count), State::Unwritten, Funds::Free)?;
            (block, count) = (block + run.count, count - run.count);
            Ok(if count == 0 { Progress::Done } else { Progress::More })
        })
    }

    fn commit(&self, data_only: bool) -> Result<()> {
        self.0.secure(if data_only { SyncScope::Data } else { SyncScope::Everything })
    }
}
