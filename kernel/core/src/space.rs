//! Applications' address spaces. Only the core writes their page tables, in bounded batches.

use alloc::boxed::Box;
use core::ops::{ControlFlow, Range};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tessera_abi::call::UNMAP_BATCH;
use tessera_abi::layout::{MAX_DOMAINS, MAX_SPACES, PAGE_SIZE};
use tessera_abi::token::VSpace;
use tessera_abi::{Access, Error, Frame, SpaceId};
use tessera_guards::Guard;
use tessera_hal::paging::{PageTable, Root};
use tessera_hal::{self as hal, Pte, SpinGuard, SpinLock, StaticRef, pool};

use crate::frames::{self, Pinned};
use crate::{Result, token};

const PAGE: u64 = PAGE_SIZE as u64;

/// A space with no more page tables than this keeps its empty ones, which it will soon need again.
const KEPT_TABLES: u32 = 64;

/// The frames that one operation reports.
pub type Batch = heapless::Vec<Frame, UNMAP_BATCH>;

pub struct Space {
    /// It changes when the space is destroyed.
    id: AtomicU32,
    pub root: Root,
    pub vspace: &'static VSpace,
    inner: SpinLock<Inner>,
    /// The next free one, under the lock of [`POOL`].
    next_free: StaticRef<Space>,
}

pub struct Inner {
    pub table: PageTable,
    /// Entries that are not empty.
    mapped: usize,
    threads: usize,
    live: bool,
}

struct Pool {
    free: Option<&'static Space>,
    next_id: u32,
}

static SPACES: [StaticRef<Space>; if hal::IS_SECURE { 1 } else { MAX_SPACES }] =
    [const { StaticRef::none() }; _];
static POOL: SpinLock<Pool> = SpinLock::new(Pool { free: None, next_id: 1 });

#[inline]
pub fn get(id: u64) -> Result<&'static Space> {
    let space = SPACES[SpaceId(id as u32).index() % SPACES.len()].get();
    space
        .filter(|space| Guard::SpaceIds.allows(u64::from(space.id().0) == id))
        .ok_or(Error::Invalid)
}

impl Pool {
    fn take(&mut self) -> Option<&'static Space> {
        if let Some(space) = self.free {
            self.free = space.next_free.get();
            return Some(space);
        }
        let id = self.next_id;
        let asid = Some(id as u16 + MAX_DOMAINS as u16).filter(|&asid| asid <= hal::max_asid())?;
        let (slot, vspace, room) = (SPACES.get(id as usize)?, token::record(id)?, pool::try_box()?);
        let table = PageTable::new_user(asid)?;
        let root = table.root();
        let inner = SpinLock::new(Inner { table, mapped: 0, threads: 0, live: false });
        slot.set(Some(Box::leak(Box::write(
            room,
            Space { id: AtomicU32::new(id), root, vspace, inner, next_free: StaticRef::none() },
        ))));
        self.next_id += 1;
        slot.get()
    }
}

pub fn create() -> Result<&'static Space> {
    let space = POOL.lock().take().ok_or(Error::NoMemory)?;
    let VSpace { lock, allowance, len, zero_frame, ranges } = space.vspace;
    [lock, allowance, len, zero_frame].into_iter().for_each(|field| field.store(0, Relaxed));
    ranges
        .iter()
        .flat_map(|range| [&range.start, &range.end])
        .for_each(|field| field.store(0, Relaxed));
    space.lock().live = true;
    Ok(space)
}

impl Inner {
    /// Follows the emptying of a range.
    #[inline]
    fn prune(&mut self, range: Range<u64>) {
        if self.table.tables() > KEPT_TABLES {
            self.table.prune(range);
        }
    }

    /// Maps a frame at `address`, in place of what is there. `None` is a lack of memory.
    #[inline]
    pub fn install(&mut self, address: u64, frame: Pinned, access: Access) -> Option<()> {
        let entry = self.table.entry(address)?;
        if entry.is_empty() {
            *entry = frame.into_entry(access);
            self.mapped += 1;
            return Some(());
        }
        // Arm wants the old entry gone from every TLB before another frame takes its place.
        let old = core::mem::replace(entry, Pte::EMPTY).frame();
        self.table.flush(address..address + PAGE);
        *self.table.existing_entry(address)? = frame.into_entry(access);
        frames::unpin(&[old]);
        Some(())
    }
}

impl Space {
    #[inline]
    pub fn id(&self) -> SpaceId {
        SpaceId(self.id.load(Relaxed))
    }

    #[inline]
    pub fn lock(&self) -> SpinGuard<'_, Inner> {
        self.inner.lock()
    }

    #[inline]
    fn lock_live(&self) -> Result<SpinGuard<'_, Inner>> {
        Some(self.lock()).filter(|inner| inner.live).ok_or(Error::Invalid)
    }

    pub fn add_user(&self) -> Result<()> {
        self.lock_live().map(|mut inner| inner.threads += 1)
    }

    pub fn remove_user(&self) {
        self.lock().threads -= 1;
    }

    pub fn destroy(&'static self) -> Result<()> {
        let mut inner = self.lock_live()?;
        if inner.threads != 0 || inner.mapped != 0 {
            return Err(Error::Busy);
        }
        inner.live = false;
        self.id.store(self.id().successor().0, Relaxed);
        inner.table.clear();
        drop(inner);
        let mut pool = POOL.lock();
        self.next_free.set(pool.free.replace(self));
        Ok(())
    }

    /// Returns a mask of the frames that it mapped.
    pub fn map(&self, start: u64, frames: &[Frame], access: Access, replace: bool) -> Result<u64> {
        let mut inner = self.lock_live()?;
        let mut mask = 0;
        let outcome = frames
            .iter()
            .enumerate()
            .filter(|(_, frame)| **frame != Frame::NONE)
            .try_for_each(|(index, &frame)| {
                let address = start + index as u64 * PAGE;
                if replace {
                    inner.install(address, Pinned::new(frame)?, access).ok_or(Error::NoMemory)?;
                } else {
                    let entry = inner.table.entry(address).ok_or(Error::NoMemory)?;
                    if !entry.is_empty() {
                        return Ok(());
                    }
                    *entry = Pinned::new(frame)?.into_entry(access);
                    inner.mapped += 1;
                }
                mask |= 1 << index;
                Ok(())
            });
        hal::publish_entries();
        if mask == 0 { outcome.map(|()| 0) } else { Ok(mask) }
    }

    /// Unmaps until `batch` holds `most`, and returns where it stopped.
    pub fn unmap<const ONLY_WRITABLE: bool>(
        &self,
        range: Range<u64>,
        most: usize,
        batch: &mut Batch,
    ) -> Result<u64> {
        let mut inner = self.lock_live()?;
        let end = inner.table.walk(range.clone(), |_, entry| {
            if ONLY_WRITABLE && !entry.access().contains(Access::WRITE) {
                return ControlFlow::Break(());
            }
            collect(batch, most, *entry)?;
            *entry = Pte::EMPTY;
            ControlFlow::Continue(())
        });
        if !batch.is_empty() {
            inner.table.flush(range.start..end);
            inner.mapped -= batch.len();
            frames::unpin(batch);
        }
        inner.prune(range.start..end);
        Ok(end)
    }

    /// Maps in `to` what is mapped here, until `batch` holds `most`, and returns where it stopped.
    pub fn share(
        &self,
        to: &Self,
        range: Range<u64>,
        write_protect: bool,
        most: usize,
        batch: &mut Batch,
    ) -> Result<u64> {
        // The lower space's lock comes first.
        let (mut source, mut target) = match self.id().index().cmp(&to.id().index()) {
            core::cmp::Ordering::Less => (self.lock_live()?, to.lock_live()?),
            core::cmp::Ordering::Equal => return Err(Error::Invalid),
            core::cmp::Ordering::Greater => {
                to.lock_live().and_then(|target| Ok((self.lock_live()?, target)))?
            }
        };
        let (mut failure, mut changed) = (None, false);
        let end = source.table.walk(range.clone(), |address, entry| {
            let copy = match target.table.entry(address) {
                Some(copy) if copy.is_empty() => copy,
                found => {
                    failure = Some(if found.is_some() { Error::Invalid } else { Error::NoMemory });
                    return ControlFlow::Break(());
                }
            };
            collect(batch, most, *entry)?;
            if write_protect && *entry != entry.read_only() {
                (*entry, changed) = (entry.read_only(), true);
            }
            *copy = *entry;
            ControlFlow::Continue(())
        });
        if changed {
            source.table.flush(range.start..end);
        }
        hal::publish_entries();
        target.mapped += batch.len();
        frames::pin_again(batch);
        // After some progress, the caller meets the failure on its next call.
        failure.filter(|_| batch.is_empty()).map_or(Ok(end), Err)
    }

    /// Returns where it stopped.
    pub fn protect(&self, range: Range<u64>, access: Access) -> Result<u64> {
        let mut inner = self.lock_live()?;
        let (mut visited, mut changed) = (0, false);
        let end = inner.table.walk(range.clone(), |_, entry| {
            if visited == UNMAP_BATCH {
                return ControlFlow::Break(());
            }
            visited += 1;
            if access.contains(Access::EXECUTE) {
                Pinned::new(entry.frame()).expect("a mapped frame is mem's").prepare(access);
            }
            let new = Pte::user(entry.frame(), access);
            let new = if entry.access().contains(Access::WRITE) { new } else { new.read_only() };
            changed |= core::mem::replace(entry, new) != new;
            ControlFlow::Continue(())
        });
        if changed {
            inner.table.flush(range.start..end);
        }
        Ok(end)
    }

    /// Moves pages to the empty range at `to`, and returns where it stopped.
    pub fn move_pages(&self, range: Range<u64>, to: u64) -> Result<u64> {
        let mut inner = self.lock_live()?;
        let table = &mut inner.table;
        let mut pages = heapless::Vec::<u64, 64>::new();
        let end = table.walk(range.clone(), |address, _| {
            pages.push(address).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        let target = |page: u64| to + (page - range.start);
        for &page in &pages {
            if !table.entry(target(page)).ok_or(Error::NoMemory)?.is_empty() {
                return Err(Error::Invalid);
            }
        }
        for &page in &pages {
            let moved = table.existing_entry(page).map_or(Pte::EMPTY, core::mem::take);
            table.existing_entry(target(page)).into_iter().for_each(|entry| *entry = moved);
        }
        table.flush(range.start..end);
        inner.prune(range.start..end);
        Ok(end)
    }

    /// Lists consecutive pages from the first that is mapped, with `Frame::NONE` for those that are
    /// not, and returns the address that follows them.
    pub fn survey(&self, range: Range<u64>, most: usize, batch: &mut Batch) -> Result<u64> {
        let mut first = None;
        self.lock_live()?.table.walk(range.clone(), |address, entry| {
            let index = ((address - *first.get_or_insert(address)) / PAGE) as usize;
            if index >= most || batch.resize(index + 1, Frame::NONE).is_err() {
                return ControlFlow::Break(());
            }
            batch[index] = entry.frame();
            ControlFlow::Continue(())
        });
        Ok(first.map_or(range.end, |first| first + batch.len() as u64 * PAGE))
    }

    pub fn tables(&self) -> Result<u32> {
        Ok(self.lock_live()?.table.tables())
    }

    pub fn query(&self, address: u64) -> Result<Pte> {
        Ok(self.lock_live()?.table.get(address))
    }
}

#[inline(always)]
fn collect(batch: &mut Batch, most: usize, entry: Pte) -> ControlFlow<()> {
    if batch.len() < most && batch.push(entry.frame()).is_ok() {
        ControlFlow::Continue(())
    } else {
        ControlFlow::Break(())
    }
}
