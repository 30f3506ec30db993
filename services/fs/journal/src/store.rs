//! Reading and changing metadata blocks, and sealing the changes as a transaction.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Deref;

use tessera_abi::Errno;

use crate::cache::{Cache, Slot};
use crate::disk::Device;
use crate::{Disk, Error, Format, Journal, Progress, Result, Sealed, Tid, Writer};

/// A block's bytes as they were when it was read. A clone shares them, and borrows nothing from
/// the store. Drop it before changing the block, or the change costs a copy.
#[derive(Clone, Default)]
pub struct Block(Arc<[u8]>);

impl Block {
    pub(crate) fn zeroed(size: usize) -> Self {
        Self(core::iter::repeat_n(0, size).collect())
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.0)
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// How to bring the checksums inside a block up to date, once, when its transaction is sealed.
/// All but `update` is for `update` to interpret.
#[derive(Clone, Copy)]
pub struct Checksum {
    pub update: fn(block: &mut [u8], how: &Checksum),
    pub seed: u32,
    /// For instance the number of the block's first inode.
    pub context: u64,
    /// For instance a bit for each changed inode. `update` gets the union of all that were given
    /// in the transaction, and the last value of the other fields.
    pub parts: u64,
}

/// A volume's cached metadata, and its running transaction.
pub struct Store {
    pub(crate) device: Device,
    cache: Cache,
    progress: Arc<Progress>,
    running: Tid,
    /// The blocks that the running transaction has changed.
    changed: usize,
    forgotten: Vec<u64>,
    /// The size at which a transaction should be committed, and the size that it cannot pass.
    /// Both are 0 until there is a writer.
    enough: usize,
    limit: usize,
    read_only: bool,
}

impl Store {
    /// Unpinned blocks that stay however many are pinned, so that a walk does not thrash.
    const SPARE: usize = 16;

    /// A read-only store over the first `blocks` blocks of `disk`. It holds about `cache_bytes`,
    /// provided that it is committed when it [must](Self::must_commit) be.
    pub fn new(
        disk: Arc<dyn Disk>,
        block_size: usize,
        blocks: u64,
        cache_bytes: usize,
    ) -> Result<Self> {
        if ![1024, 2048, 4096].contains(&block_size) {
            return Err(Error::new(Errno::EINVAL, "blocks must be of 1, 2 or 4 KiB"));
        }
        if blocks > disk.size() / block_size as u64 {
            return Err(Error::new(Errno::EINVAL, "the volume is larger than its disk"));
        }
        Ok(Self {
            device: Device { disk, block_size, blocks },
            cache: Cache::new((cache_bytes / block_size).max(4 * Self::SPARE)),
            progress: Arc::default(),
            running: Tid(1),
            changed: 0,
            forgotten: Vec::new(),
            enough: 0,
            limit: 0,
            read_only: true,
        })
    }

    /// Makes the store writable, once. With no journal, commits write in place. A journal must
    /// have been replayed to the disk, and is changed to `Format` when it is first written.
    pub fn start(&mut self, journal: Option<(Journal, Format)>) -> Result<Writer> {
        if self.limit != 0 {
            return Err(Error::new(Errno::EBUSY, "the store has a writer already"));
        }
        // A quarter is running, a quarter being written, and a half waiting for a checkpoint.
        let share = self.cache.capacity() / 4;
        let writer = Writer::new(self.device.clone(), self.progress.clone(), journal, 2 * share)?;
        self.limit = writer.largest_transaction();
        self.enough = share.min(self.limit / 3);
        self.read_only = false;
        Ok(writer)
    }

    /// Whether changes fail with `EROFS`. They always do before `start` and after an abort.
    pub fn set_read_only(&mut self, read_only: bool) {
        self.read_only = read_only || self.limit == 0;
    }

    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.read_only || self.progress.is_aborted()
    }

    #[inline]
    pub fn block_size(&self) -> usize {
        self.device.block_size
    }

    /// The disk, as it reads after any replay into memory.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.device.disk
    }

    #[inline]
    pub fn progress(&self) -> &Arc<Progress> {
        &self.progress
    }

    #[inline]
    pub fn read(&mut self, block: u64) -> Result<&Block> {
        let slot = self.load(block)?;
        Ok(&self.cache.entry(slot).data)
    }

    /// As `read`, but the block must pass `verify`, which is called only until it has, and again
    /// after an eviction. A block that was created, or has a [`Checksum`] due, counts as verified.
    #[inline]
    pub fn read_verified(
        &mut self,
        block: u64,
        verify: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<&Block> {
        let slot = self.load(block)?;
        let entry = self.cache.entry(slot);
        if !entry.verified {
            verify(&entry.data)?;
            entry.verified = true;
        }
        Ok(&entry.data)
    }

    /// As `read`, for a block whose [parts](Checksum::parts) are verified one by one. It also gives
    /// those that have been, for the caller to add to. One that has been changed counts.
    #[inline]
    pub fn read_parts(&mut self, block: u64) -> Result<(&Block, &mut u64)> {
        let slot = self.load(block)?;
        let entry = self.cache.entry(slot);
        Ok((&entry.data, &mut entry.verified_parts))
    }

    /// Reads up to `count` blocks from `first` in one request, unless `first` is cached. It is a
    /// hint: a failure shows when a block is read.
    pub fn read_ahead(&mut self, first: u64, count: usize) {
        let most = count.min(self.cache.capacity() / 8).min(Device::BATCH);
        let wanted = (first..self.device.blocks).take(most);
        let count = wanted.take_while(|&block| self.cache.find(block).is_none()).count();
        let (size, mut bytes) = (self.block_size(), Vec::new());
        if count < 2 || bytes.try_reserve_exact(count * size).is_err() {
            return;
        }
        bytes.resize(count * size, 0);
        if self.device.read(first, &mut bytes).is_ok() {
            for (block, bytes) in (first..).zip(bytes.chunks(size)) {
                self.make_room();
                self.cache.insert(block, Block(bytes.into()));
            }
        }
    }

    /// Adds the block to the running transaction, and gives it to be changed.
    #[inline]
    pub fn modify(&mut self, block: u64) -> Result<&mut [u8]> {
        self.modify_with(block, None)
    }

    /// As `modify`, and has `checksum` applied at sealing. `None` keeps one that is already due.
    #[inline]
    pub fn modify_with(&mut self, block: u64, checksum: Option<Checksum>) -> Result<&mut [u8]> {
        self.check_writable()?;
        let slot = self.load(block)?;
        self.join(slot)?;
        let entry = self.cache.entry(slot);
        if let Some(checksum) = checksum {
            let parts = checksum.parts | entry.checksum.map_or(0, |due| due.parts);
            entry.checksum = Some(Checksum { parts, ..checksum });
            entry.verified_parts |= parts;
            entry.verified = true;
        }
        Ok(entry.data.bytes_mut())
    }

    /// As `modify_with` for a block that has just been allocated: it is zeroed, and not read.
    pub fn create(&mut self, block: u64, checksum: Option<Checksum>) -> Result<&mut [u8]> {
        self.check_writable()?;
        self.device.check(block)?;
        let zeroed = Block::zeroed(self.block_size());
        let slot = self.cache.find(block).unwrap_or_else(|| {
            self.make_room();
            self.cache.insert(block, zeroed.clone())
        });
        self.join(slot)?;
        let entry = self.cache.entry(slot);
        (entry.data, entry.checksum, entry.verified) = (zeroed, checksum, true);
        entry.verified_parts = 0;
        Ok(entry.data.bytes_mut())
    }

    /// Must be called when a block that has been through the store is freed. Drops it, and revokes
    /// any copy in the journal. It may hold file data once the running transaction has committed.
    pub fn forget(&mut self, block: u64) {
        let Some(slot) = self.cache.find(block) else { return };
        // Every block that the journal holds is pinned, so one that is not needs no record.
        if let Some(tid) = self.cache.remove(slot).changed_in {
            self.changed -= usize::from(tid == self.running);
            self.forgotten.push(block);
        }
    }

    /// Writes `bytes` at `offset` in the block's own place, outside any transaction, and flushes.
    /// It is for the superblock's state, and works on a store that is read-only or aborted. The
    /// cached copy is changed too, but not one that is sealed or in the journal.
    pub fn patch(&mut self, block: u64, offset: usize, bytes: &[u8]) -> Result<()> {
        let range = offset..offset.saturating_add(bytes.len());
        let mut on_disk = Block::zeroed(self.block_size());
        self.device.read(block, on_disk.bytes_mut())?;
        on_disk.bytes_mut().get_mut(range.clone()).ok_or(Errno::EINVAL)?.copy_from_slice(bytes);
        self.device.write([(block, &*on_disk)])?;
        if let Some(slot) = self.cache.find(block) {
            self.cache.entry(slot).data.bytes_mut()[range].copy_from_slice(bytes);
        }
        self.device.flush()
    }

    /// The transaction that a change made now is part of.
    #[inline]
    pub fn running(&self) -> Tid {
        self.running
    }

    /// Whether the running transaction holds anything.
    #[inline]
    pub fn is_dirty(&self) -> bool {
        self.changed != 0 || !self.forgotten.is_empty()
    }

    /// Whether the running transaction must be committed before the next operation. If not, it has
    /// room for 512 more blocks even in the smallest journal. One that outgrows the journal aborts.
    #[inline]
    pub fn must_commit(&self) -> bool {
        self.changed + self.forgotten.len() / 64 >= self.enough.max(1)
    }

    /// Ends the running transaction, unless it is empty, and starts the next. Call it between
    /// operations. It does no I/O, and copies nothing.
    pub fn seal(&mut self) -> Result<Option<Sealed>> {
        if self.progress.is_aborted() {
            return Err(Writer::ABORTED);
        }
        if !self.is_dirty() {
            return Ok(None);
        }
        let mut blocks = Vec::with_capacity(core::mem::take(&mut self.changed));
        self.cache.each_changed_in(self.running, |entry| {
            if let Some(checksum) = entry.checksum.take() {
                (checksum.update)(entry.data.bytes_mut(), &checksum);
            }
            blocks.push((entry.number, entry.data.clone()));
        });
        blocks.sort_unstable_by_key(|&(number, _)| number);
        // A revocation would also cancel the copy in its own transaction.
        let mut forgotten = core::mem::take(&mut self.forgotten);
        forgotten
            .retain(|block| blocks.binary_search_by_key(block, |&(number, _)| number).is_err());
        let tid = self.running;
        self.running.0 += 1;
        Ok(Some(Sealed { tid, blocks, forgotten, progress: self.progress.clone() }))
    }

    /// Both halves of a commit at once. If there is nothing to commit, it does not flush.
    pub fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        self.seal()?.map_or(Ok(()), |sealed| writer.commit(sealed))
    }

    /// The bytes of blocks that are cached.
    pub fn cached_bytes(&self) -> usize {
        self.cache.len() * self.block_size()
    }

    /// Drops every block that can be read again.
    pub fn shrink(&mut self) {
        self.cache.unpin_through(self.progress.checkpointed());
        self.cache.evict(0, 0);
    }

    #[inline]
    fn check_writable(&self) -> Result<()> {
        if self.is_read_only() { Err(Errno::EROFS.into()) } else { Ok(()) }
    }

    #[inline]
    fn load(&mut self, block: u64) -> Result<Slot> {
        let Some(slot) = self.cache.find(block) else { return self.fetch(block) };
        self.cache.touch(slot);
        Ok(slot)
    }

    #[cold]
    fn fetch(&mut self, block: u64) -> Result<Slot> {
        let mut data = self.make_room().unwrap_or_else(|| Block::zeroed(self.block_size()));
        self.device.read(block, data.bytes_mut())?;
        Ok(self.cache.insert(block, data))
    }

    fn make_room(&mut self) -> Option<Block> {
        self.cache.unpin_through(self.progress.checkpointed());
        self.cache.evict(self.cache.capacity() - 1, Self::SPARE)
    }

    #[inline]
    fn join(&mut self, slot: Slot) -> Result<()> {
        if self.cache.entry(slot).changed_in == Some(self.running) {
            return Ok(());
        }
        if self.changed >= self.limit {
            // The operation is half done, so none of the transaction may reach the disk.
            self.progress.abort();
            return Err(Error::new(Errno::EIO, "a transaction has outgrown the journal"));
        }
        self.changed += 1;
        self.cache.pin(slot, self.running);
        Ok(())
    }
}
