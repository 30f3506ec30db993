//! Moving data from one open file to another, whichever services keep them. No byte is consumed
//! that the target has not taken.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{S_IFIFO, S_IFREG, SEEK_CUR, SEEK_SET};
use tessera_core::app;
use tessera_interfaces::files::{CURRENT_OFFSET, IoFlags, OpenFlags, Stat};
use tessera_runtime::transfer::partial;
use tessera_runtime::{Errno, Lease, LeaseMut};

use crate::calls::io::{position, within_size_limit, write_file};
use crate::calls::status;
use crate::descriptors::Fd;
use crate::file::OpenFile;
use crate::task::Task;
use crate::user::{MAX_TRANSFER, UserPtr};
use crate::{FILES, Result, room, signal};

/// A pipe's usual capacity.
const BOUNCE_SIZE: usize = 64 << 10;

/// The source or the target.
pub struct Side {
    pub file: Arc<OpenFile>,
    pub stat: Stat,
    pub flags: OpenFlags,
    /// `CURRENT_OFFSET` for a stream.
    pub offset: u64,
    /// Where the offset came from, if that is not the file itself.
    place: UserPtr<i64>,
}

impl Side {
    pub fn new(task: &Task, fd: Fd) -> Result<Self> {
        let file = task.descriptors.file(fd)?;
        let (stat, flags) = (status::of_file(task, file.id)?, FILES.flags(file.id)?);
        Ok(Self { file, stat, flags, offset: CURRENT_OFFSET, place: UserPtr::NULL })
    }

    pub fn kind(&self) -> u32 {
        status::kind(&self.stat)
    }

    pub fn is_pipe(&self) -> bool {
        self.kind() == S_IFIFO
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.stat.device, self.stat.inode) == (other.stat.device, other.stat.inode)
    }

    pub fn writes(&self) -> bool {
        self.flags.intersects(OpenFlags::WRITE_ONLY | OpenFlags::READ_WRITE)
    }

    pub fn reads(&self) -> bool {
        !self.flags.contains(OpenFlags::WRITE_ONLY)
    }

    /// Starts at the offset in `place`, or at the file's own if that is null. Only a stream may
    /// have neither.
    pub fn start_at(&mut self, place: UserPtr<i64>) -> Result<()> {
        let own = FILES.seek(self.file.id, 0, SEEK_CUR);
        self.offset = match place.read_optional()? {
            Some(offset) => own.and(position(offset))?,
            None => own.unwrap_or(CURRENT_OFFSET),
        };
        self.place = place;
        Ok(())
    }

    fn advance(&mut self, len: usize) {
        // `CURRENT_OFFSET` is the largest offset, so it stays what it is.
        self.offset = self.offset.saturating_add(len as u64);
    }

    fn finish(&self) -> Result<()> {
        match self.offset {
            CURRENT_OFFSET => Ok(()),
            end if self.place.is_null() => FILES.seek(self.file.id, end as i64, SEEK_SET).map(drop),
            end => self.place.write(&(end as i64)),
        }
    }
}

/// Waits for room in a pipe, and raises `SIGPIPE` if nobody is left to read it.
pub fn pipe_room(pipe: &OpenFile, len: usize, nonblocking: bool) -> Result<usize> {
    FILES.pipe_room(pipe.id, len, nonblocking).inspect_err(|&errno| {
        if errno == Errno::EPIPE {
            signal::raise_broken_pipe();
        }
    })
}

/// A source that is a stream but no pipe cannot take bytes back, so its target must be a pipe.
pub struct Pump {
    pub from: Side,
    pub to: Side,
    /// Do not wait for pipes.
    pub nonblocking: bool,
    /// Leave the data in the source, which is a pipe.
    pub keep: bool,
}

impl Pump {
    pub fn new(from: Side, to: Side, nonblocking: bool) -> Self {
        let impatient = |side: &Side| side.is_pipe() && side.flags.contains(OpenFlags::NONBLOCK);
        Self {
            nonblocking: nonblocking || impatient(&from) || impatient(&to),
            from,
            to,
            keep: false,
        }
    }

    /// Moves up to `len` bytes. Once it has moved some, it waits for no pipe and for no more input.
    pub fn run(mut self, task: &Task, len: usize) -> Result<usize> {
        let (len, mut done, mut buffer) = (len.min(MAX_TRANSFER), 0, Vec::new());
        while done < len {
            let moved = match self.step(task, &mut buffer, len - done, done != 0) {
                Ok(moved) => moved,
                Err(errno) => partial(done, errno).map(|_| 0)?,
            };
            done += moved;
            self.from.advance(moved);
            self.to.advance(moved);
            if moved == 0 || self.keep || app::interrupted() {
                break;
            }
            app::preemption_point();
        }
        self.from.finish().and(self.to.finish()).map(|()| done)
    }

    fn step(
        &self,
        task: &Task,
        buffer: &mut Vec<u8>,
        mut len: usize,
        later: bool,
    ) -> Result<usize> {
        let (from, to, nonblocking) = (&self.from, &self.to, self.nonblocking || later);
        if [from.kind(), to.kind()] == [S_IFREG; 2] {
            let copy =
                |limit| FILES.copy(from.file.id, from.offset, to.file.id, to.offset, len, limit);
            match within_size_limit(task, copy) {
                Err(Errno::EXDEV) => {}
                copied => return copied,
            }
        }
        // `tee` gets one step, since a second would see the same bytes.
        len = if self.keep { len } else { len.min(BOUNCE_SIZE) };
        if to.is_pipe() {
            len = pipe_room(&to.file, len, nonblocking)?;
        }
        if buffer.len() < len {
            *buffer = room::buffer(len)?;
            buffer.resize(len, 0);
        }
        let room = LeaseMut::new(&mut buffer[..len]);
        let got = match from.is_pipe() {
            true => FILES.pipe_peek(from.file.id, room, !self.keep, nonblocking)?,
            false => from.file.read(
                room,
                from.offset,
                if later { IoFlags::NO_WAIT } else { IoFlags::empty() },
            )?,
        };
        if got == 0 {
            return Ok(0);
        }
        let data = Lease::new(buffer).slice(0, got);
        let written = match to.is_pipe() {
            true => FILES.pipe_push(to.file.id, data),
            false => write_file(task, &to.file, data, to.offset, IoFlags::empty()),
        };
        if from.is_pipe() && !self.keep {
            FILES.pipe_release(from.file.id, written.unwrap_or(0))?;
        }
        written
    }
}
