//! Regular files in RAM. Whatever follows the end of a file in its frames is zeros.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{F_SEAL_GROW, F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_WRITE};
use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Faults, Frame, Lease, LeaseMut};

use super::pages::{BATCH, PAGE, Pages, Run};
use super::space::Space;
use crate::copy::{Retries, ZEROS, clear, partial};
use crate::filesystem::{Data, Node, Size};
use crate::memfd::WRITE_SEALS;

pub struct Regular(Mutex<Pages>);

impl Regular {
    pub fn new(space: Arc<Space>, run: Run, size: u64, seals: u32) -> Self {
        Self(Mutex::new(Pages::new(space, run, size, seals)))
    }
}

fn out_of_space(errno: Errno) -> Errno {
    if errno == Errno::ENOMEM { Errno::ENOSPC } else { errno }
}

/// A range of a file that lies in consecutive frames, or in a hole.
struct Extent {
    frame: Frame,
    /// From the start of the frame.
    offset: usize,
    len: usize,
}

/// Calls `copy` with each extent of `len` bytes from `offset`, and the count of bytes before it,
/// until one comes short. Returns how many were copied; it is an error only if that is none.
#[inline]
fn transfer(
    pages: &mut Pages,
    offset: u64,
    len: usize,
    fill: bool,
    mut copy: impl FnMut(Extent, usize) -> usize,
) -> Result<usize> {
    let (mut room, mut batch, mut done) = ([Frame::NONE; BATCH], BATCH, 0);
    while done < len {
        let at = offset + done as u64;
        let mut skip = (at % PAGE) as usize;
        let frames = &mut room[..(skip + len - done).div_ceil(PAGE_SIZE).min(batch).min(BATCH)];
        if let Err(errno) = pages.get(at / PAGE, fill, frames) {
            if frames.len() == 1 {
                return partial(done, out_of_space(errno));
            }
            // Some of the pages may still fit.
            batch = 1;
            continue;
        }
        let follows = |a: &Frame, b: &Frame| b.0 == if *a == Frame::NONE { 0 } else { a.0 + 1 };
        for run in frames.chunk_by(follows) {
            let wanted = (run.len() * PAGE_SIZE - skip).min(len - done);
            let copied = copy(Extent { frame: run[0], offset: skip, len: wanted }, done);
            (done, skip) = (done + copied, 0);
            if copied < wanted {
                return Ok(done);
            }
        }
    }
    Ok(done)
}

/// Clears a range that is at most two pages long.
fn zero(pages: &mut Pages, start: u64, end: u64) -> Result<()> {
    let len = (end - start) as usize;
    let cleared = transfer(pages, start, len, false, |extent, _| match extent.frame {
        Frame::NONE => extent.len,
        frame => clear(&mut LeaseMut::frames(frame, extent.offset, extent.len), Faults::Refuse),
    })?;
    if cleared == len { Ok(()) } else { Err(Errno::EIO) }
}

fn refuse_if_sealed(pages: &Pages, seals: u32) -> Result<()> {
    if pages.seals & seals == 0 { Ok(()) } else { Err(Errno::EPERM) }
}

/// How much of a write a sealed file takes. Like Linux, it judges each page's part as a whole.
#[cold]
fn unsealed_part(pages: &Pages, offset: u64, len: usize) -> Result<usize> {
    refuse_if_sealed(pages, WRITE_SEALS)?;
    if offset + len as u64 <= pages.size() {
        return Ok(len);
    }
    partial((pages.size() / PAGE * PAGE).saturating_sub(offset) as usize, Errno::EPERM)
}

impl Regular {
    /// Reads until a page of `into` is missing. Returns how much, and whether that is all there is.
    #[inline]
    fn read_some(&self, mut into: LeaseMut<'_>, position: &AtomicU64) -> Result<(usize, bool)> {
        let mut pages = self.0.lock();
        let offset = position.load(Relaxed);
        let len = pages.size().saturating_sub(offset).min(into.len() as u64) as usize;
        let copied = transfer(&mut pages, offset, len, false, |extent, done| {
            let mut part = into.slice(done, extent.len);
            match extent.frame {
                Frame::NONE => clear(&mut part, Faults::Refuse),
                frame => {
                    part.copy_from(Lease::frames(frame, extent.offset, extent.len), Faults::Refuse)
                }
            }
        })?;
        position.store(offset + copied as u64, Relaxed);
        Ok((copied, copied == len))
    }

    /// Writes until a page of `from` is missing or frames run out.
    #[inline]
    fn write_some(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        let mut pages = self.0.lock();
        let offset = if append { pages.size() } else { position.load(Relaxed) };
        let mut len = limit.saturating_sub(offset).min(from.len() as u64) as usize;
        if len == 0 {
            return Err(Errno::EFBIG);
        }
        if pages.seals & (WRITE_SEALS | F_SEAL_GROW) != 0 {
            len = unsealed_part(&pages, offset, len)?;
        }
        let copied = transfer(&mut pages, offset, len, true, |extent, done| {
            LeaseMut::frames(extent.frame, extent.offset, extent.len)
                .copy_from(from.slice(done, extent.len), Faults::Refuse)
        })?;
        let end = offset + copied as u64;
        if copied != 0 {
            if end > pages.size() {
                pages.resize(end)?;
            }
            position.store(end, Relaxed);
        }
        Ok(copied)
    }
}

impl Node for Regular {
    fn size(&self) -> Size {
        let mut pages = self.0.lock();
        Size { bytes: pages.size(), sectors: pages.resident() * (PAGE / 512) }
    }

    fn data(&self) -> Option<&dyn Data> {
        Some(self)
    }
}

impl Data for Regular {
    fn read(&self, mut into: LeaseMut<'_>, position: &AtomicU64) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        loop {
            match self.read_some(into.slice(done, usize::MAX), position) {
                Ok((copied, true)) => return Ok(done + copied),
                Ok((copied, false)) => done += copied,
                Err(errno) => return partial(done, errno),
            }
            if let Err(errno) = retries.fault(done, || into.slice(done, 1).fault_in()) {
                return partial(done, errno);
            }
        }
    }

    fn write(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        let (mut done, mut retries) = (0, Retries::default());
        loop {
            match self.write_some(from.slice(done, usize::MAX), position, append, limit) {
                Ok(copied) if done + copied == from.len() => return Ok(from.len()),
                Ok(copied) => done += copied,
                Err(errno) => return partial(done, errno),
            }
            if let Err(errno) = retries.fault(done, || from.slice(done, 1).fault_in()) {
                return partial(done, errno);
            }
        }
    }

    fn resize(&self, size: u64, limit: u64) -> Result<()> {
        let mut pages = self.0.lock();
        if size > pages.size().max(limit) {
            return Err(Errno::EFBIG);
        }
        if size != pages.size() {
            let seal = if size > pages.size() { F_SEAL_GROW } else { F_SEAL_SHRINK };
            refuse_if_sealed(&pages, seal)?;
        }
        // When it grows, a mapping may have written past the old end.
        let end = size.min(pages.size());
        pages.resize(size)?;
        zero(&mut pages, end, end.next_multiple_of(PAGE))
    }

    fn lend(
        &self,
        offset: u64,
        len: usize,
        take: &dyn Fn(Lease<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let (mut pages, mut failure) = (self.0.lock(), None);
        let len = pages.size().saturating_sub(offset).min(len as u64) as usize;
        let done = transfer(&mut pages, offset, len, false, |extent, _| {
            let bytes = match extent.frame {
                Frame::NONE => Lease::new(&ZEROS).slice(0, extent.len),
                frame => Lease::frames(frame, extent.offset, extent.len),
            };
            take(bytes).inspect_err(|&errno| failure = Some(errno)).unwrap_or(0)
        })?;
        failure.map_or(Ok(done), |errno| partial(done, errno))
    }

    fn find(&self, offset: u64, data: bool) -> Result<u64> {
        let mut pages = self.0.lock();
        let (size, mut page) = (pages.size(), offset / PAGE);
        if offset >= size {
            return Err(Errno::ENXIO);
        }
        if data {
            let found = pages.next_present(page)?.map(|page| offset.max(page * PAGE));
            return found.filter(|&found| found < size).ok_or(Errno::ENXIO);
        }
        let mut frames = [Frame::NONE; BATCH];
        loop {
            pages.get(page, false, &mut frames)?;
            match frames.iter().position(|&frame| frame == Frame::NONE) {
                Some(skip) => return Ok(((page + skip as u64) * PAGE).clamp(offset, size)),
                None => page += BATCH as u64,
            }
        }
    }

    fn seals(&self) -> u32 {
        self.0.lock().seals
    }

    fn add_seals(&self, seals: u32) -> Result<()> {
        let mut pages = self.0.lock();
        refuse_if_sealed(&pages, F_SEAL_SEAL)?;
        if seals & !pages.seals & WRITE_SEALS != 0 {
            pages.seal(seals & F_SEAL_WRITE != 0)?;
        }
        pages.seals |= seals;
        Ok(())
    }

    fn allocate(&self, offset: u64, end: u64, keep_size: bool) -> Result<()> {
        let mut pages = self.0.lock();
        let (size, len) = (pages.size(), (end - offset) as usize);
        if end > size {
            refuse_if_sealed(&pages, F_SEAL_GROW)?;
        }
        if len as u64 / PAGE > pages.capacity() {
            return Err(Errno::ENOSPC);
        }
        if transfer(&mut pages, offset, len, true, |extent, _| extent.len)? < len {
            pages.resize(size)?;
            return Err(Errno::ENOSPC);
        }
        if !keep_size && end > size { pages.resize(end) } else { Ok(()) }
    }

    fn punch(&self, offset: u64, end: u64) -> Result<()> {
        let mut pages = self.0.lock();
        refuse_if_sealed(&pages, WRITE_SEALS)?;
        let whole = offset.div_ceil(PAGE)..end / PAGE;
        if whole.is_empty() {
            return zero(&mut pages, offset, end);
        }
        zero(&mut pages, offset, whole.start * PAGE)?;
        zero(&mut pages, whole.end * PAGE, end)?;
        pages.punch(whole)
    }

    fn object(&self) -> Result<ObjectId> {
        self.0.lock().object()
    }

    fn pages(&self, page: u64, into: &mut [Frame]) -> Result<usize> {
        let mut pages = self.0.lock();
        let count =
            pages.size().div_ceil(PAGE).saturating_sub(page).min(into.len() as u64) as usize;
        if count != 0 {
            pages.get(page, false, &mut into[..count])?;
            if into[0] == Frame::NONE {
                pages.get(page, true, &mut into[..1])?;
            }
        }
        Ok(count)
    }

    fn key(&self) -> u64 {
        self.0.lock().key()
    }
}
