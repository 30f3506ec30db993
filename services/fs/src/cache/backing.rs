//! What the page cache needs from the file system behind a file.

use core::ops::Range;

use tessera_interfaces::Result;

/// What holds some of a file's blocks. Numbers are the device's blocks, of the store's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Hole,
    /// Allocated, but it reads as zeros.
    Unwritten,
    Written(u64),
}

/// What pays for the blocks that [`Backing::allocate`] has to find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Funds {
    /// Each block has a reservation, which allocating it ends, whether or not it was still needed.
    Reserved,
    /// None has. They are nearly always allocated already, except for direct writes.
    Free,
}

/// One file's blocks. Ranges are in the file's own blocks and are never empty, and a count that
/// comes back is from 1 to the range's length.
///
/// The cache calls these without the lock that readers of cached pages need, so they may wait for
/// the disk. They are called from faults and from the write-back thread too, so they must not
/// fault, allocate frames or call the cache. `resize`, `punch` and `preallocate` never run beside
/// `map`, `reserve`, or the time from `allocate` to `written`, for the same file.
///
/// The cache keeps it until the file's pages are clean, which may be after its inode has gone. So
/// it must not own the inode, and the inode must not be read afresh while the file is dirty.
pub trait Backing: Send + Sync {
    /// What holds the first block, and how many go on in the same way.
    fn map(&self, blocks: Range<u64>) -> Result<(Placement, u64)>;

    /// Makes sure that blocks which are about to be dirtied can be written, or gives `ENOSPC`.
    /// Returns how many it dealt with: either a hole, for which it has made reservations, or
    /// allocated blocks. The cache never asks about a block that has a reservation.
    fn reserve(&self, blocks: Range<u64>) -> Result<(Funds, u64)>;

    /// Ends the reservations of this many blocks, which will not be written.
    fn release(&self, count: u64);

    /// Finds the first blocks a place, if they have none. Returns the device's block, and how many
    /// follow one another from there. Each success is followed by one [`written`](Self::written),
    /// and until then its transaction must not commit. An error ends no reservation.
    ///
    /// Without `may_wait`, the caller has such allocations outstanding, for any file of the store.
    /// So if this would have to wait for a commit, it gives `EAGAIN`, and is called again later.
    fn allocate(&self, blocks: Range<u64>, funds: Funds, may_wait: bool) -> Result<(u64, u64)>;

    /// The device has finished with what one `allocate` returned. After success the blocks count as
    /// written, and the size on the disk becomes at least `size`. After a failure, blocks that
    /// read as zeros before must still do so. It must not wait for a commit, since the caller may
    /// have more outstanding.
    fn written(&self, blocks: Range<u64>, size: u64, succeeded: bool) -> Result<()>;

    /// Sets the size on the disk, and frees the blocks past it unless the file `grows`.
    fn resize(&self, size: u64, grows: bool) -> Result<()>;

    /// Frees blocks. The size stays.
    fn punch(&self, blocks: Range<u64>) -> Result<()>;

    /// `fallocate`: allocates the holes as unwritten. The size stays.
    fn preallocate(&self, blocks: Range<u64>) -> Result<()>;

    /// The end of `fsync`, once the data is written: commits what the inode needs, or with
    /// `data_only` what reading it back needs, and flushes the device.
    fn commit(&self, data_only: bool) -> Result<()>;
}
