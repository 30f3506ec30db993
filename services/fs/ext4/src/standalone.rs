//! A volume for a program that has it to itself, such as one that fills or checks an image.

use alloc::sync::Arc;
use alloc::vec;
use core::ops::{Deref, DerefMut};

use tessera_journal::Write;

use crate::{
    Disk, Errno, Funds, Ino, Progress, Replay, Request, Result, State, Time, Volume, Writer,
    require,
};

const CACHE_BYTES: usize = 16 << 20;

/// A writable volume that commits when it must, and reads and writes file data with no cache.
pub struct Standalone {
    volume: Volume,
    writer: Writer,
}

impl Deref for Standalone {
    type Target = Volume;

    fn deref(&self) -> &Volume {
        &self.volume
    }
}

impl DerefMut for Standalone {
    fn deref_mut(&mut self) -> &mut Volume {
        &mut self.volume
    }
}

impl Standalone {
    pub fn mount(disk: Arc<dyn Disk>, now: Time) -> Result<Self> {
        Self::start(Volume::open(disk, CACHE_BYTES, Replay::ToDisk)?, now)
    }

    pub fn start(mut volume: Volume, now: Time) -> Result<Self> {
        Ok(Self { writer: volume.start_writing(now)?, volume })
    }

    pub fn unmount(mut self, now: Time) -> Result<()> {
        self.volume.stop_writing(&mut self.writer, now)
    }

    /// Makes everything so far survive a power cut.
    pub fn sync(&mut self) -> Result<()> {
        self.volume.commit(&mut self.writer)?;
        self.writer.flush()
    }

    /// Runs one of the volume's operations, with the commits that it needs.
    pub fn run<T>(&mut self, mut operation: impl FnMut(&mut Volume) -> Result<T>) -> Result<T> {
        if self.volume.must_commit() {
            self.volume.commit(&mut self.writer)?;
        }
        match operation(&mut self.volume) {
            Err(error) if error.errno == Errno::ENOSPC && self.volume.commit_frees_space() => {
                self.volume.commit(&mut self.writer)?;
                operation(&mut self.volume)
            }
            result => result,
        }
    }

    /// Runs an operation that goes in steps to its end.
    pub fn finish(&mut self, mut step: impl FnMut(&mut Volume) -> Result<Progress>) -> Result<()> {
        while self.run(&mut step)? == Progress::More {}
        Ok(())
    }

    /// Writes to a file, with root's privilege, and extends it if need be. Its times stay.
    pub fn write(&mut self, inode: Ino, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        let (unit, size) = (self.block_size(), offset.saturating_add(bytes.len() as u64));
        require(size <= self.attributes(inode)?.max_size, Errno::EFBIG)?;
        while !bytes.is_empty() {
            let skip = offset as usize % unit;
            let whole = if skip == 0 { (bytes.len() / unit).min(1 << 15) } else { 0 };
            let block = (offset / unit as u64) as u32;
            let request =
                Request { block, count: whole.max(1) as u32, state: State::Written, size };
            let run =
                self.run(|it| it.allocate(inode, &request, Funds::Free { privileged: true }))?;
            let place = run.start * unit as u64;
            let len = (run.count as usize * unit - skip).min(bytes.len());
            if whole != 0 {
                self.disk().write(&[Write { offset: place, bytes: &bytes[..len] }])?;
            } else {
                let mut block = vec![0; unit];
                if run.state == State::Written {
                    self.disk().read(place, &mut block)?;
                }
                block[skip..][..len].copy_from_slice(&bytes[..len]);
                self.disk().write(&[Write { offset: place, bytes: &block }])?;
            }
            (offset, bytes) = (offset + len as u64, &bytes[len..]);
        }
        Ok(())
    }

    /// Sets a file's size, as `truncate` does.
    pub fn resize(&mut self, inode: Ino, size: u64) -> Result<()> {
        let (unit, old) = (self.block_size() as u64, self.attributes(inode)?.size);
        if size > old {
            return self.run(|volume| volume.extend(inode, size));
        }
        if self.map(inode, (size / unit) as u32, 1)?.state == State::Written {
            let rest = size.next_multiple_of(unit).min(old) - size;
            self.write(inode, size, &vec![0; rest as usize])?;
        }
        self.finish(|volume| volume.truncate(inode, size))
    }
}

impl Volume {
    /// Reads from a file straight from the disk, and returns how much there was.
    pub fn read(&mut self, inode: Ino, offset: u64, into: &mut [u8]) -> Result<usize> {
        let (unit, attributes) = (self.block_size(), self.attributes(inode)?);
        let size = attributes.size.min(attributes.max_size);
        let total = size.saturating_sub(offset).min(into.len() as u64) as usize;
        let mut done = 0;
        while done < total {
            let (at, left) = (offset + done as u64, total - done);
            let skip = at as usize % unit;
            let whole = if skip == 0 { (left / unit).min(1 << 15) } else { 0 };
            let run = self.map(inode, (at / unit as u64) as u32, whole as u32)?;
            let part = &mut into[done..][..(run.count as usize * unit - skip).min(left)];
            if run.state != State::Written {
                part.fill(0);
            } else if whole != 0 {
                self.disk().read(run.start * unit as u64, part)?;
            } else {
                let mut block = vec![0; unit];
                self.disk().read(run.start * unit as u64, &mut block)?;
                part.copy_from_slice(&block[skip..][..part.len()]);
            }
            done += part.len();
        }
        Ok(total)
    }
}
