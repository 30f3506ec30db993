//! A file whose pages are cached, and how those who use it take turns.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::ops::Range;
use core::sync::atomic::AtomicU64;

use linux_raw_sys::general::F_SEAL_SEAL;
use tessera_interfaces::Result;
use tessera_interfaces::page_cache::ObjectId;
use tessera_runtime::sync::{Condvar, Mutex, MutexGuard};
use tessera_runtime::{Errno, Frame, Instant, Lease, LeaseMut, Wait};

use super::batch::Batch;
use super::group::KIB;
use super::handle::Pattern;
use super::state::{Locked, State};
use super::{Backing, EVERYTHING, Placement, Store};
use crate::filesystem::Data;
use crate::pager;

/// Its clean pages go when it is dropped. While it is dirty the cache keeps it alive.
pub struct CachedFile {
    pub(super) store: Arc<Store>,
    pub(super) backing: Box<dyn Backing>,
    pub(super) this: Weak<Self>,
    pub(super) key: u64,
    pub(super) max_size: u64,
    /// Its holder alone changes the size, makes reservations, pins or freezes.
    pub(super) turn: Mutex<()>,
    pub(super) state: Mutex<State>,
    /// A transfer, a freeze or a pin has ended.
    pub(super) settled: Condvar,
}

/// Proof that the turn to change a file is held.
pub(super) type Turn<'a> = MutexGuard<'a, ()>;

impl CachedFile {
    pub(super) fn new(
        store: Arc<Store>,
        size: u64,
        max_size: u64,
        backing: Box<dyn Backing>,
    ) -> Arc<Self> {
        let (key, state) = (pager::new_key(), Mutex::new(State { size, ..State::default() }));
        let (turn, settled) = Default::default();
        Arc::new_cyclic(|this| Self {
            store,
            backing,
            this: this.clone(),
            key,
            max_size,
            turn,
            state,
            settled,
        })
    }

    pub fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a file that is borrowed has an owner")
    }

    pub fn size(&self) -> u64 {
        self.state.lock().size
    }

    /// How many blocks have reservations, which `stat` counts as allocated.
    pub fn reserved(&self) -> u64 {
        self.state.lock().reserved * KIB / self.store.block
    }

    /// How many pages it has in memory.
    pub fn resident(&self) -> u64 {
        self.state.lock().resident
    }

    /// Writes its dirty pages and waits. It neither commits nor flushes.
    pub fn write_back(&self) -> Result<()> {
        self.write_range(EVERYTHING)
    }

    /// Fails if what it wrote itself did. Open files hear of that too.
    pub(super) fn write_range(&self, bytes: Range<u64>) -> Result<()> {
        let mut batch = Batch::default();
        batch.add(self, bytes);
        batch.finish()
    }

    /// Waits for the write-back that has begun in a range.
    pub(super) fn await_writes(&self, bytes: Range<u64>) {
        let (mut state, mut from) = (self.state.lock(), 0);
        while let Some(number) = state.next_unclean(&bytes, from) {
            match state.group(number).writing {
                0 => from = number + 1,
                _ => self.wait(&mut state),
            }
        }
    }

    pub(super) fn wait(&self, state: &mut Locked<'_>) {
        // Nothing but a wake-up ends such a wait.
        let _ = self.settled.wait(state, Wait::Uninterruptible, Instant::NEVER);
    }

    pub(super) fn await_thaw(&self, state: &mut Locked<'_>) {
        while state.frozen {
            self.wait(state);
        }
    }

    /// Unlocks a file that is not frozen, and keeps its blocks where they are while `f` runs.
    pub(super) fn transfer<R>(&self, state: &mut Locked<'_>, f: impl FnOnce() -> R) -> R {
        state.transfers += 1;
        let result = MutexGuard::unlocked(state, f);
        state.transfers -= 1;
        self.settled.notify_all();
        result
    }

    /// Runs `f` with no transfer in progress. Pages that are present can be read meanwhile.
    pub(super) fn frozen<R>(&self, _: &Turn<'_>, f: impl FnOnce(&mut Locked<'_>) -> R) -> R {
        let mut state = self.state.lock();
        state.frozen = true;
        while state.transfers != 0 {
            self.wait(&mut state);
        }
        let result = f(&mut state);
        state.frozen = false;
        self.settled.notify_all();
        result
    }

    /// The blocks that a range touches.
    #[inline]
    pub(super) fn blocks(&self, bytes: Range<u64>) -> Range<u64> {
        let shift = self.store.block.trailing_zeros();
        bytes.start >> shift..(bytes.end + self.store.block - 1) >> shift
    }

    /// What holds the first bytes of a range, and where that ends. [`Placement::Written`] has the
    /// first one's offset on the device.
    pub(super) fn locate(&self, bytes: Range<u64>) -> Result<(Placement, u64)> {
        let (blocks, block) = (self.blocks(bytes.clone()), self.store.block);
        let (placement, count) = self.backing.map(blocks.clone())?;
        let end = bytes.end.min(Self::leading(&blocks, count).end * block);
        Ok(match placement {
            Placement::Written(first) => {
                (Placement::Written(self.address(first)? + bytes.start % block), end)
            }
            other => (other, end),
        })
    }

    /// Where a block lies on the device.
    pub(super) fn address(&self, block: u64) -> Result<u64> {
        let offset = block.checked_mul(self.store.block);
        offset.filter(|&offset| offset < self.store.device.bytes()).ok_or(Errno::EIO)
    }

    /// The first `count` of some blocks. Whatever the backing says, that is one to all of them.
    pub(super) fn leading(blocks: &Range<u64>, count: u64) -> Range<u64> {
        blocks.start..blocks.start + count.clamp(1, blocks.end - blocks.start)
    }

    /// Where transfers stop, which is inside the last block of some devices.
    pub(super) fn last_sector_end(&self) -> u64 {
        self.max_size.next_multiple_of(self.store.device.sector().into())
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        let mut state = core::mem::take(self.state.get_mut());
        if let Some(Err(errno)) = state.object.map(|it| self.store.cache.frames.object_destroy(it))
        {
            tessera_runtime::log!("cannot free a file's object: {errno:?}");
        }
        while let Some((&number, group)) = state.groups.first_key_value() {
            let pages = group.present | group.reading;
            self.remove(&mut state, number, pages);
        }
    }
}

impl Data for CachedFile {
    fn read(&self, into: LeaseMut<'_>, position: &AtomicU64) -> Result<usize> {
        self.read_cached(into, position, Pattern::Normal)
    }

    fn write(
        &self,
        from: Lease<'_>,
        position: &AtomicU64,
        append: bool,
        limit: u64,
    ) -> Result<usize> {
        self.write_cached(from, position, append, limit)
    }

    fn resize(&self, size: u64, limit: u64) -> Result<()> {
        self.set_length(&self.turn.lock(), size, limit)
    }

    fn lend(
        &self,
        offset: u64,
        len: usize,
        take: &dyn Fn(Lease<'_>) -> Result<usize>,
    ) -> Result<usize> {
        self.lend_pages(offset, len, take)
    }

    fn find(&self, offset: u64, data: bool) -> Result<u64> {
        self.seek_extent(offset, data)
    }

    fn seals(&self) -> u32 {
        F_SEAL_SEAL
    }

    fn add_seals(&self, _: u32) -> Result<()> {
        Err(Errno::EINVAL)
    }

    fn allocate(&self, offset: u64, end: u64, keep_size: bool) -> Result<()> {
        self.preallocate(offset..end, keep_size)
    }

    fn punch(&self, offset: u64, end: u64) -> Result<()> {
        self.make_hole(offset..end)
    }

    fn object(&self) -> Result<ObjectId> {
        self.tracked_object()
    }

    fn pages(&self, page: u64, into: &mut [Frame]) -> Result<usize> {
        self.frames_to_map(page, into)
    }

    fn key(&self) -> u64 {
        self.key
    }

    fn cached(&self) -> Option<&CachedFile> {
        Some(self)
    }
}
