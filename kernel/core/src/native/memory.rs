//! Native calls on frames and application spaces.

use core::mem::MaybeUninit;
use core::ops::Range;

use tessera_abi::call::{MAP_BATCH, Reply, Slot};
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Access, Error, Frame};

use super::{DONE, Request, capabilities, narrow, value};
use crate::frames::{self, Pinned};
use crate::space::{self, Batch};
use crate::{Result, copy, domain, stacks};

const PAGE: u64 = PAGE_SIZE as u64;

#[inline]
fn pages(start: u64, len: u64) -> Result<Range<u64>> {
    if (start | len).is_multiple_of(PAGE) && copy::is_user(start, len) {
        Ok(start..start + len)
    } else {
        Err(Error::Invalid)
    }
}

#[inline]
fn range(start: u64, end: u64) -> Result<Range<u64>> {
    pages(start, end.wrapping_sub(start))
}

#[inline]
fn access(word: u64) -> Result<Access> {
    Access::from_bits(narrow(word)?).ok_or(Error::Invalid)
}

pub fn take_chunk(_: Request) -> Result<Reply> {
    frames::take_chunk().map(|first| value(first.0))
}

pub fn borrow_chunk(_: Request) -> Result<Reply> {
    frames::borrow_chunk().map(|first| value(first.0))
}

pub fn chunks_to_borrow(_: Request) -> Result<Reply> {
    Ok(value(crate::dma::count_free()))
}

pub fn return_chunk(request: Request) -> Result<Reply> {
    frames::return_chunk(Frame(narrow(request.words()[0])?)).map(|()| DONE)
}

pub fn free_chunks(_: Request) -> Result<Reply> {
    Ok(value(frames::available() as u64))
}

pub fn trim(_: Request) -> Result<Reply> {
    Ok(value(stacks::trim()))
}

pub fn pool_usage(_: Request) -> Result<Reply> {
    let ((all, free), stacks) = (tessera_hal::pool::usage(), stacks::pages_in_use());
    Ok(Reply::ok(stacks as u64, all.saturating_sub(free + stacks) as u32))
}

pub fn heap_usage(_: Request) -> Result<Reply> {
    let (used, size) = tessera_hal::pool::heap_usage();
    Ok(Reply::ok(used as u64, size.saturating_sub(used) as u32))
}

/// Applies `change` to the frames that a call's first two words list, if all of them are mem's.
#[inline]
fn for_frames(request: Request, change: impl Fn(&Pinned)) -> Result<Reply> {
    let (&[address, count, ..], mut room) = (request.words(), [MaybeUninit::uninit(); MAP_BATCH]);
    let mut pinned = heapless::Vec::<Pinned, MAP_BATCH>::new();
    for &frame in copy::from_domain(request.caller, address, count, &mut room)? {
        pinned.push(Pinned::new(frame)?).map_err(|_| Error::Invalid)?;
    }
    pinned.iter().for_each(change);
    Ok(DONE)
}

pub fn lend(request: Request) -> Result<Reply> {
    let borrower = match capabilities::held(request, request.words()[2])? {
        (Slot::SELF, _) => None,
        (_, route) => Some(
            domain::server(route)
                .filter(|server| {
                    server.capabilities.get(Slot::PAGE_CACHE).is_object(Slot::PAGE_CACHE)
                })
                .ok_or(Error::Denied)?,
        ),
    };
    for_frames(request, |frame| frame.lend(borrower))
}

pub fn zero(request: Request) -> Result<Reply> {
    for_frames(request, Pinned::zero)
}

pub fn create_space(_: Request) -> Result<Reply> {
    space::create().map(|space| value(space.id().0))
}

pub fn destroy_space(request: Request) -> Result<Reply> {
    space::get(request.words()[0])?.destroy().map(|()| DONE)
}

pub fn map(request: Request) -> Result<Reply> {
    let (&[space, start, address, count, allowed, replace, ..], mut room) =
        (request.words(), [MaybeUninit::uninit(); MAP_BATCH]);
    let frames = copy::from_domain(request.caller, address, count, &mut room)?;
    space::get(space)?
        .map(pages(start, count * PAGE)?.start, frames, access(allowed)?, replace != 0)
        .map(value)
}

/// Runs an operation that reports frames. A caller that passes a bad array loses the report.
#[inline]
fn reporting(
    request: Request,
    operation: impl FnOnce(&space::Space, Range<u64>, usize, &mut Batch) -> Result<u64>,
) -> Result<Reply> {
    let (&[space, start, end, address, capacity, ..], mut batch) = (request.words(), Batch::new());
    let stopped = operation(space::get(space)?, range(start, end)?, capacity as usize, &mut batch)?;
    copy::to_domain(request.caller, address, &batch)?;
    Ok(Reply::ok(stopped, batch.len() as u32))
}

pub fn unmap(request: Request) -> Result<Reply> {
    reporting(request, space::Space::unmap::<false>)
}

pub fn unmap_writable(request: Request) -> Result<Reply> {
    reporting(request, space::Space::unmap::<true>)
}

pub fn survey(request: Request) -> Result<Reply> {
    reporting(request, space::Space::survey)
}

pub fn count_tables(request: Request) -> Result<Reply> {
    space::get(request.words()[0])?.tables().map(value)
}

pub fn share(request: Request) -> Result<Reply> {
    let (target, write_protect) = (space::get(request.words()[5])?, request.words()[6] != 0);
    reporting(request, |source, range, most, batch| {
        source.share(target, range, write_protect, most, batch)
    })
}

pub fn protect(request: Request) -> Result<Reply> {
    let &[space, start, end, allowed, ..] = request.words();
    space::get(space)?.protect(range(start, end)?, access(allowed)?).map(value)
}

pub fn move_pages(request: Request) -> Result<Reply> {
    let &[space, start, end, to, ..] = request.words();
    space::get(space)?
        .move_pages(range(start, end)?, pages(to, end.wrapping_sub(start))?.start)
        .map(value)
}

pub fn query(request: Request) -> Result<Reply> {
    let &[space, address, ..] = request.words();
    let entry = space::get(space)?.query(pages(address & !(PAGE - 1), PAGE)?.start)?;
    Ok(Reply::ok(entry.frame().0.into(), entry.access().bits()))
}
