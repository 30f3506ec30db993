//! Frames and application page tables, for the holder of the memory grant.
//!
//! The core checks that each frame is the caller's, and has flushed the TLBs when a call returns.
//! It keeps no reference counts. Addresses are page-aligned. To copy to or from a frame, use
//! [`Lease::frames`](crate::Lease::frames).

use core::mem::MaybeUninit;
use core::ops::Range;

use tessera_abi::call::{MAP_BATCH, Op, Slot, UNMAP_BATCH};
use tessera_abi::layout::PAGE_SIZE;
use tessera_abi::{Access, Errno, Frame, SpaceId};

use super::{call, simple};

/// Takes a chunk of RAM, with any contents, and returns its first frame.
pub fn take_chunk() -> Result<Frame, Errno> {
    simple(Op::ChunkTake, []).map(|reply| Frame(reply.value as u32))
}

/// Gives a chunk back. It fails with `EBUSY` if a space maps any of it.
pub fn return_chunk(first: Frame) -> Result<(), Errno> {
    simple(Op::ChunkReturn, [first.0.into()]).map(drop)
}

/// How many chunks nobody has taken.
pub fn free_chunks() -> Result<u32, Errno> {
    simple(Op::ChunksFree, []).map(|reply| reply.value as u32)
}

/// Has the core free the stacks that are not in use. Returns whether that freed a chunk.
pub fn trim() -> Result<bool, Errno> {
    simple(Op::Trim, []).map(|reply| reply.value != 0)
}

/// How many pages the core has in stacks, and in its other uses.
pub fn pool_usage() -> Result<(u64, u64), Errno> {
    simple(Op::PoolUsage, []).map(|reply| (reply.value, reply.extra().into()))
}

/// As [`heap_usage`](crate::heap_usage), of the heap that the core and the shim share.
pub fn heap_usage() -> Result<(u64, u32), Errno> {
    simple(Op::HeapUsage, []).map(|reply| (reply.value, reply.extra()))
}

/// As [`take_chunk`], for one that a driver container has released, and would like back.
pub fn borrow_chunk() -> Result<Frame, Errno> {
    simple(Op::ChunkBorrow, []).map(|reply| Frame(reply.value as u32))
}

/// How many of those nobody has taken.
pub fn chunks_to_borrow() -> Result<u32, Errno> {
    simple(Op::ChunksToBorrow, []).map(|reply| reply.value as u32)
}

/// Lets the server behind the route `to` copy to and from the frames. [`Slot::SELF`] ends a loan.
pub fn lend(frames: &[Frame], to: Slot) -> Result<(), Errno> {
    (frames.chunks(MAP_BATCH)).try_for_each(|batch| {
        simple(Op::FramesLend, [batch.as_ptr() as u64, batch.len() as u64, to.0.into()]).map(drop)
    })
}

pub fn zero(frames: &[Frame]) -> Result<(), Errno> {
    frames.chunks(MAP_BATCH).try_for_each(|batch| {
        simple(Op::FramesZero, [batch.as_ptr() as u64, batch.len() as u64]).map(drop)
    })
}

pub fn create_space() -> Result<SpaceId, Errno> {
    simple(Op::SpaceCreate, []).map(|reply| SpaceId(reply.value as u32))
}

/// Frees a space's page tables. It fails with `EBUSY` if a thread is in it or it maps anything.
pub fn destroy_space(space: SpaceId) -> Result<(), Errno> {
    simple(Op::SpaceDestroy, [space.0.into()]).map(drop)
}

/// Maps up to [`MAP_BATCH`] frames from `address` on, skipping [`Frame::NONE`] and, unless `replace`,
/// pages that are mapped already. Returns a mask of those that it mapped; the rest are left out too
/// if memory for page tables runs out, and if that leaves none the call fails with `ENOMEM`.
pub fn map(
    space: SpaceId,
    address: u64,
    frames: &[Frame],
    access: Access,
    replace: bool,
) -> Result<u64, Errno> {
    let words = [
        space.0.into(),
        address,
        frames.as_ptr() as u64,
        frames.len() as u64,
        access.bits().into(),
        replace.into(),
    ];
    simple(Op::Map, words).map(|reply| reply.value)
}

/// Runs an operation that reports frames until it has covered `range`. `each` also gets the address
/// at which the batch stopped.
fn collect(
    op: Op,
    space: SpaceId,
    mut range: Range<u64>,
    rest: [u64; 2],
    mut each: impl FnMut(u64, &[Frame]),
) -> Result<(), Errno> {
    let mut frames = MaybeUninit::<[Frame; UNMAP_BATCH]>::uninit();
    while !range.is_empty() {
        let words = [
            space.0.into(),
            range.start,
            range.end,
            frames.as_mut_ptr() as u64,
            UNMAP_BATCH as u64,
            rest[0],
            rest[1],
        ];
        // SAFETY: the core writes at most `UNMAP_BATCH` frames there.
        let reply = unsafe { call(op, words) }?;
        // SAFETY: it has written that many.
        each(reply.value, unsafe {
            core::slice::from_raw_parts(frames.as_ptr().cast(), reply.extra() as usize)
        });
        range.start = reply.value;
    }
    Ok(())
}

/// Unmaps a range, and hands `each` the frames that were there, in batches. The cost is by mapped
/// pages, so the range may be the whole space.
pub fn unmap(
    space: SpaceId,
    range: Range<u64>,
    mut each: impl FnMut(&[Frame]),
) -> Result<(), Errno> {
    collect(Op::Unmap, space, range, [0, 0], |_, frames| each(frames))
}

/// Unmaps pages until one cannot be written, or `into` is full. Returns where it stopped, and how many
/// frames it has put there.
pub fn unmap_writable(
    space: SpaceId,
    range: Range<u64>,
    into: &mut [Frame],
) -> Result<(u64, usize), Errno> {
    let words =
        [space.0.into(), range.start, range.end, into.as_mut_ptr() as u64, into.len() as u64];
    // SAFETY: the core writes only to `into`.
    unsafe { call(Op::UnmapWritable, words) }.map(|reply| (reply.value, reply.extra() as usize))
}

/// Hands `each` stretches of a range that hold all of its mapped pages: an address, and the frames
/// from there on, with [`Frame::NONE`] for gaps.
pub fn survey(
    space: SpaceId,
    range: Range<u64>,
    mut each: impl FnMut(u64, &[Frame]),
) -> Result<(), Errno> {
    collect(Op::Survey, space, range, [0, 0], |end, frames| {
        each(end - (frames.len() * PAGE_SIZE) as u64, frames);
    })
}

/// How many pages a space's page tables take.
pub fn count_tables(space: SpaceId) -> Result<u64, Errno> {
    simple(Op::SpaceTables, [space.0.into()]).map(|reply| reply.value)
}

/// Maps in `to`, where the range must be empty, what `from` maps there, and hands `each` those
/// frames. With `write_protect` both lose write access. After an error, what `each` saw is mapped.
pub fn share(
    from: SpaceId,
    to: SpaceId,
    range: Range<u64>,
    write_protect: bool,
    mut each: impl FnMut(&[Frame]),
) -> Result<(), Errno> {
    collect(Op::Share, from, range, [to.0.into(), write_protect.into()], |_, frames| each(frames))
}

/// Sets the access of the mapped pages in a range, except that it never adds write access. A page
/// with no access keeps its frame.
pub fn protect(space: SpaceId, mut range: Range<u64>, access: Access) -> Result<(), Errno> {
    while !range.is_empty() {
        range.start =
            simple(Op::Protect, [space.0.into(), range.start, range.end, access.bits().into()])?
                .value;
    }
    Ok(())
}

/// Moves the mapped pages of a range to the empty range at `to`. After an error some have moved.
pub fn move_pages(space: SpaceId, range: Range<u64>, to: u64) -> Result<(), Errno> {
    let mut next = range.start;
    while next < range.end {
        next =
            simple(Op::Move, [space.0.into(), next, range.end, to + (next - range.start)])?.value;
    }
    Ok(())
}

/// What is mapped at `address`; [`Frame::NONE`] if nothing.
pub fn query(space: SpaceId, address: u64) -> Result<(Frame, Access), Errno> {
    let reply = simple(Op::Query, [space.0.into(), address])?;
    Ok((Frame(reply.value as u32), Access::from_bits_truncate(reply.extra())))
}
