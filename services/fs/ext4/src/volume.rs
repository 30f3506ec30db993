//! A mounted volume's state, and the frame of its operations and transactions.

use alloc::sync::Arc;

use tessera_journal::{Checksum, Journal, Store};

use crate::format::superblock::Superblock;
use crate::format::{view, view_mut};
use crate::geometry::Geometry;
use crate::mapping::Recent;
use crate::orphans::Orphans;
use crate::space::Space;
use crate::{Disk, Errno, Error, Limits, Result, Sealed, Tid, Writer, require};

pub struct Volume {
    pub(crate) store: Store,
    pub(crate) geometry: Geometry,
    pub(crate) limits: Limits,
    pub(crate) space: Space,
    pub(crate) orphans: Orphans,
    pub(crate) recent: Recent,
    /// Until writing starts.
    pub(crate) journal: Option<Journal>,
    /// Why it can only be read.
    pub(crate) obstacle: Option<&'static str>,
    pub(crate) was_clean: bool,
    /// This mount or an earlier one has met damage.
    pub(crate) damaged: bool,
    pub(crate) next_generation: u32,
    /// The current operation has changed something.
    pub(crate) touched: bool,
    pub(crate) stopped_by: Option<Error>,
}

impl Volume {
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    #[inline]
    pub fn block_size(&self) -> usize {
        self.geometry.block_size
    }

    /// Where to read file data. It shows a journal that was replayed into memory.
    pub fn disk(&self) -> &Arc<dyn Disk> {
        self.store.disk()
    }

    /// Whether changes fail with `EROFS`.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.store.is_read_only()
    }

    /// The failure part-way through an operation that made the volume read-only for good.
    pub fn stopped_by(&self) -> Option<Error> {
        self.stopped_by
    }

    /// Gives up writing for good, because of damage that the caller has met. Unmounting records it.
    pub fn stop_for_damage(&mut self) {
        self.damaged = true;
        self.store.progress().abort();
    }

    /// Which transactions are on the disk, and whether commits have been given up.
    pub fn progress(&self) -> &Arc<tessera_journal::Progress> {
        self.store.progress()
    }

    /// The transaction that holds what has been changed since the last sealing.
    #[inline]
    pub fn running(&self) -> Tid {
        self.store.running()
    }

    /// Whether the running transaction holds anything.
    #[inline]
    pub fn is_dirty(&self) -> bool {
        self.store.is_dirty()
    }

    /// Whether the running transaction is large enough to be committed before more is done.
    #[inline]
    pub fn must_commit(&self) -> bool {
        self.store.must_commit() || self.space.holds_too_much(self.running())
    }

    /// Ends the running transaction, unless it is empty. The result goes to [`Writer::commit`].
    pub fn seal(&mut self) -> Result<Option<Sealed>> {
        if self.is_dirty() && !self.is_read_only() {
            self.operate(|volume| {
                volume.touched = true;
                volume.list_new_orphans()?;
                volume.store_descriptors()
            })?;
        }
        self.store.seal()
    }

    /// Both halves of a commit at once. If there is nothing to commit, it does not flush.
    pub fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        self.seal()?.map_or(Ok(()), |sealed| writer.commit(sealed))
    }

    /// The bytes of metadata that are cached.
    pub fn cached_bytes(&self) -> usize {
        self.store.cached_bytes()
    }

    /// Drops all the cached metadata that can be read again.
    pub fn shrink(&mut self) {
        self.store.shrink();
    }

    /// Runs an operation that changes the volume. It must make its checks before its first change.
    #[inline]
    pub(crate) fn operate<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        require(!self.is_read_only(), Errno::EROFS)?;
        self.touched = false;
        work(self).inspect_err(|&error| self.note_failure(error))
    }

    #[cold]
    fn note_failure(&mut self, error: Error) {
        self.damaged |= matches!(error.errno, Errno::EUCLEAN | Errno::EBADMSG);
        if self.touched {
            self.stopped_by = Some(error);
            self.store.progress().abort();
        }
    }

    /// `checksum` is applied at sealing, if the volume has checksums.
    #[inline]
    pub(crate) fn modify(&mut self, block: u64, checksum: Option<Checksum>) -> Result<&mut [u8]> {
        self.touched = true;
        self.store.modify_with(block, checksum.filter(|_| self.geometry.checksums))
    }

    /// As `modify`, for a block whose contents are to be zeros.
    pub(crate) fn overwrite(
        &mut self,
        block: u64,
        checksum: Option<Checksum>,
    ) -> Result<&mut [u8]> {
        self.touched = true;
        self.store.create(block, checksum.filter(|_| self.geometry.checksums))
    }

    pub(crate) fn superblock(&mut self) -> Result<&Superblock> {
        let (block, offset) = self.geometry.superblock();
        view(self.store.read(block)?, offset)
    }

    pub(crate) fn superblock_mut(&mut self) -> Result<&mut Superblock> {
        fn update(bytes: &mut [u8], how: &Checksum) {
            if let Ok(superblock) = view_mut::<Superblock>(bytes, how.context as usize) {
                superblock.checksum = superblock.expected_checksum();
            }
        }
        let (block, offset) = self.geometry.superblock();
        let checksum = Checksum { update, seed: 0, context: offset as u64, parts: 0 };
        view_mut(self.modify(block, Some(checksum))?, offset)
    }
}
