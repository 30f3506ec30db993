//! A model of the core's frames, page tables and kernel paging, one for each test's thread.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Result;
use tessera_runtime::abi::call::Slot;
use tessera_runtime::abi::token::{OpLog, PCache, Record, VSpace};
use tessera_runtime::{Access, Errno, Faults, Frame, Lease, LeaseMut, SpaceId};

use crate::PAGE;

const CHUNKS: Range<u32> = 16..32;
type Table = BTreeMap<u64, (Frame, Access)>;

#[derive(Default)]
struct Core {
    taken: BTreeSet<u32>,
    /// The chunks that containers have released, and whether mem has each.
    released: BTreeMap<u32, bool>,
    lent: BTreeSet<Frame>,
    contents: HashMap<Frame, Vec<u8>>,
    spaces: BTreeMap<SpaceId, Table>,
    spaces_made: u32,
    records: HashMap<(TypeId, u32), &'static dyn Any>,
}

thread_local!(static CORE: RefCell<Core> = RefCell::default());

fn table<R>(space: SpaceId, f: impl FnOnce(&mut Table) -> R) -> Result<R> {
    CORE.with_borrow_mut(|core| core.spaces.get_mut(&space).map(f).ok_or(Errno::EINVAL))
}

/// A frame that was never cleared holds rubbish.
fn bytes<R>(frame: Frame, f: impl FnOnce(&mut [u8]) -> R) -> R {
    CORE.with_borrow_mut(|core| f(core.contents.entry(frame).or_insert(vec![0xaa; PAGE as usize])))
}

pub fn record<R: Record>(index: u32) -> Option<&'static R> {
    let make = || &*Box::leak(Box::new(R::new_zeroed())) as &dyn Any;
    let key = (TypeId::of::<R>(), index);
    CORE.with_borrow_mut(|core| *core.records.entry(key).or_insert_with(make)).downcast_ref()
}

pub fn cpus() -> u32 {
    1
}

pub fn cpu() -> u32 {
    0
}

pub fn unmap_writable(
    space: SpaceId,
    range: Range<u64>,
    into: &mut [Frame],
) -> Result<(u64, usize)> {
    table(space, |table| {
        let mut count = 0;
        while let Some((&address, &(frame, access))) = table.range(range.clone()).next() {
            let Some(place) = into.get_mut(count).filter(|_| access.contains(Access::WRITE)) else {
                return (address, count);
            };
            (*place, count) = (frame, count + 1);
            table.remove(&address);
        }
        (range.end, count)
    })
}

pub fn ram_pages() -> u64 {
    CHUNKS.len() as u64 * 512
}

pub fn take_chunk() -> Result<Frame> {
    let chunk = CORE.with_borrow_mut(|core| { CHUNKS }.find(|&chunk| core.taken.insert(chunk)));
    chunk.map(|chunk| Frame(chunk * 512)).ok_or(Errno::ENOMEM)
}

pub fn return_chunk(first: Frame) -> Result<()> {
    let was_taken = CORE.with_borrow_mut(|core| match core.released.get_mut(&(first.0 / 512)) {
        Some(is_borrowed) => std::mem::take(is_borrowed),
        None => core.taken.remove(&(first.0 / 512)),
    });
    was_taken.then_some(()).ok_or(Errno::EINVAL)
}

/// What a container does.
pub fn release_chunk() {
    CORE.with_borrow_mut(|core| {
        core.released.insert(CHUNKS.end + core.released.len() as u32, false)
    });
}

pub fn borrow_chunk() -> Result<Frame> {
    CORE.with_borrow_mut(|core| {
        let (chunk, is_borrowed) =
            core.released.iter_mut().find(|it| !*it.1).ok_or(Errno::ENOMEM)?;
        *is_borrowed = true;
        Ok(Frame(chunk * 512))
    })
}

pub fn chunks_to_borrow() -> Result<u32> {
    Ok(CORE.with_borrow(|core| core.released.values().filter(|&&it| !it).count() as u32))
}

pub fn trim() -> Result<bool> {
    Ok(false)
}

pub fn pool_usage() -> Result<(u64, u64)> {
    Ok((0, 0))
}

pub fn free_chunks() -> Result<u32> {
    Ok(CORE.with_borrow(|core| CHUNKS.len() - core.taken.len()) as u32)
}

pub fn lend(frames: &[Frame], to: Slot) -> Result<()> {
    for frame in frames {
        CORE.with_borrow_mut(|core| match to {
            Slot::SELF => core.lent.remove(frame),
            _ => core.lent.insert(*frame),
        });
    }
    Ok(())
}

pub fn loans() -> usize {
    CORE.with_borrow(|core| core.lent.len())
}

pub fn zero(frames: &[Frame]) -> Result<()> {
    frames.iter().for_each(|&frame| bytes(frame, |bytes| bytes.fill(0)));
    Ok(())
}

pub fn copy_frame(to: Frame, from: Frame, len: usize) -> usize {
    write_frame(to, 0, Lease::new(&bytes(from, |bytes| bytes[..len].to_vec())))
}

pub fn write_frame(frame: Frame, offset: usize, from: Lease<'_>) -> usize {
    bytes(frame, |bytes| from.read(&mut bytes[offset..], Faults::Refuse))
}

pub fn read_frame(frame: Frame, offset: usize, mut into: LeaseMut<'_>) -> usize {
    bytes(frame, |bytes| into.write(&bytes[offset..], Faults::Refuse))
}

pub fn create_space() -> Result<SpaceId> {
    CORE.with_borrow_mut(|core| {
        core.spaces_made += 1;
        core.spaces.insert(SpaceId(core.spaces_made), Table::new());
        Ok(SpaceId(core.spaces_made))
    })
}

pub fn destroy_space(space: SpaceId) -> Result<()> {
    let left = CORE.with_borrow_mut(|core| core.spaces.remove(&space)).ok_or(Errno::EINVAL)?;
    if left.is_empty() { Ok(()) } else { Err(Errno::EBUSY) }
}

pub fn map(space: SpaceId, at: u64, frames: &[Frame], access: Access, over: bool) -> Result<u64> {
    table(space, |table| {
        let mut mapped = 0;
        for (index, &frame) in (0..).zip(frames) {
            if frame != Frame::NONE && (over || !table.contains_key(&(at + index * PAGE))) {
                table.insert(at + index * PAGE, (frame, access));
                mapped |= 1 << index;
            }
        }
        mapped
    })
}

fn take(space: SpaceId, range: Range<u64>) -> Result<Table> {
    table(space, |table| table.extract_if(range, |_, _| true).collect())
}

pub fn unmap(space: SpaceId, range: Range<u64>, mut each: impl FnMut(&[Frame])) -> Result<()> {
    take(space, range)?.values().for_each(|entry| each(&[entry.0]));
    Ok(())
}

pub fn survey(
    space: SpaceId,
    range: Range<u64>,
    mut each: impl FnMut(u64, &[Frame]),
) -> Result<()> {
    let found: Vec<_> =
        table(space, |table| table.range(range).map(|(&at, e)| (at, e.0)).collect())?;
    found.into_iter().for_each(|(address, frame)| each(address, &[frame]));
    Ok(())
}

pub fn count_tables(space: SpaceId) -> Result<u64> {
    table(space, |_| 0)
}

pub fn share(
    from: SpaceId,
    to: SpaceId,
    range: Range<u64>,
    write_protect: bool,
    mut each: impl FnMut(&[Frame]),
) -> Result<()> {
    for (address, (frame, access)) in take(from, range)? {
        let access = if write_protect { access - Access::WRITE } else { access };
        map(from, address, &[frame], access, false)?;
        map(to, address, &[frame], access, false)?;
        each(&[frame]);
    }
    Ok(())
}

pub fn protect(space: SpaceId, range: Range<u64>, access: Access) -> Result<()> {
    table(space, |table| {
        for (_, (_, old)) in table.range_mut(range) {
            *old = access - (Access::WRITE - *old);
        }
    })
}

pub fn move_pages(space: SpaceId, range: Range<u64>, to: u64) -> Result<()> {
    let moved = take(space, range.clone())?.into_iter();
    table(space, |table| table.extend(moved.map(|(at, entry)| (at - range.start + to, entry))))
}

pub fn query(space: SpaceId, address: u64) -> Result<(Frame, Access)> {
    table(space, |table| table.get(&address).copied().unwrap_or_default())
}

/// What the core does with a write fault before it calls mem. Returns whether it served it.
pub fn serve_write_fault(space: SpaceId, address: u64) -> bool {
    let token = record::<VSpace>(space.0).unwrap();
    let (cache, log) = (record::<PCache>(0).unwrap(), record::<OpLog>(0).unwrap());
    assert_eq!(token.lock.load(Relaxed), 0);
    let range = (token.ranges[..token.len.load(Relaxed) as usize].iter())
        .map(|range| (range.start.load(Relaxed), range.end.load(Relaxed)))
        .find(|&(start, end)| (start & !(PAGE - 1)..end).contains(&address));
    let (head, tail) = (cache.head.load(Relaxed), log.tail.load(Relaxed));
    let is_empty =
        [0, token.zero_frame.load(Relaxed)].contains(&query(space, address).unwrap().0.0);
    let allowance = token.allowance.load(Relaxed);
    let has_means =
        allowance != 0 && head != cache.tail.load(Relaxed) && tail - log.head.load(Relaxed) < 128;
    let Some((start, _)) = range.filter(|_| is_empty && has_means) else { return false };
    let frame = Frame(cache.frames[head as usize % 512].load(Relaxed));
    map(space, address, &[frame], Access::from_bits_truncate(start as u32), true).unwrap();
    log.entries[tail as usize % 128].space.store(space.0, Relaxed);
    log.entries[tail as usize % 128].frame.store(frame.0, Relaxed);
    token.allowance.store(allowance - 1, Relaxed);
    cache.head.store(head + 1, Relaxed);
    log.tail.store(tail + 1, Relaxed);
    true
}
