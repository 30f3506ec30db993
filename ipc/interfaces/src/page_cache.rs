//! How fs and mem share the frames that hold files.
//!
//! mem owns every frame and counts references to it: one for fs, one for mem's index of an object,
//! and one for each page-table entry. An *object* is what mem maps: the pages of one file.
//!
//! Separated, or just coalesced, fs keeps each file's index of frames, and makes an object when the
//! file is first mapped; mem fills its own index from [`Pager::pages`]. With `shared-page-cache`,
//! a file's object is its only index: fs uses [`Frames::object_pages`], and a fault never calls fs.
//!
//! A file on a disk has a *tracked* object, and in every arrangement its index is fs's, which also
//! says which pages are dirty or on their way. mem asks before it lets a mapping store to one of its
//! pages, and fs can take that access, or the page, away again.
//!
//! Lock order: mem holds no lock while it calls a [`Pager`] method. fs may hold its own while it
//! calls [`Frames`], whose methods never call back.

use tessera_runtime::account::BudgetId;
use tessera_runtime::{Access, Frame, interface, word};

use crate::Result;
use crate::files::FileId;

/// Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId(pub u32);

word!(newtype ObjectId);

/// Served by mem. Frames that it hands out are lent to fs.
#[interface("frames")]
pub trait Frames {
    /// Fills `into` with frames of zeros, or fails with `ENOMEM` and allocates none.
    fn allocate(&self, into: &mut [Frame]) -> Result<()>;
    /// Drops fs's reference to each. It starts with one to every frame of the root archive.
    fn release(&self, frames: &[Frame]) -> Result<()>;

    /// An object of `size` bytes that mem names to fs by `key`, which is not 0.
    fn object_create(&self, key: u64, size: u64) -> Result<ObjectId>;
    /// Sets the size. Unless it grows, whole pages past it leave the index and every mapping,
    /// private copies too.
    fn object_resize(&self, object: ObjectId, size: u64) -> Result<()>;
    /// Takes `count` pages from `page` on out of the index and every mapping: a hole.
    fn object_punch(&self, object: ObjectId, page: u64, count: u64) -> Result<()>;
    /// Frees an object that has no [attachment](Pager::attach).
    fn object_destroy(&self, object: ObjectId) -> Result<()>;

    /// Shared cache only: the frames from `page` on, whatever the size. A hole is `Frame::NONE`, or
    /// with `fill` gets a new frame of zeros. They stay valid until fs resizes, punches or destroys.
    fn object_pages(
        &self,
        object: ObjectId,
        page: u64,
        fill: bool,
        into: &mut [Frame],
    ) -> Result<()>;
    /// Shared cache only: `count` consecutive frames fill the holes from `page` on, and take fs's
    /// references along.
    fn object_adopt(&self, object: ObjectId, page: u64, first: Frame, count: u32) -> Result<()>;
    /// How many pages the object's index holds.
    fn object_resident(&self, object: ObjectId) -> Result<u64>;
    /// The first page from `page` on that the index holds, or `u64::MAX`.
    fn object_next(&self, object: ObjectId, page: u64) -> Result<u64>;
    /// Denies write access to every later shared mapping. With `strictly`, it gives `EBUSY` if one
    /// that has or could gain it exists.
    fn object_seal(&self, object: ObjectId, strictly: bool) -> Result<()>;

    /// As `allocate`, for pages that can be reclaimed, and with any contents. Unless it is `urgent`,
    /// it fails while the core and other files still have some memory to draw on.
    fn cache_allocate(&self, into: &mut [Frame], urgent: bool) -> Result<()>;
    fn cache_release(&self, frames: &[Frame]) -> Result<()>;
    /// If the core is short of chunks, the first frames of those that hold only the fewest such
    /// pages. Returns how many.
    fn chunks_to_vacate(&self, into: &mut [Frame]) -> Result<usize>;
    /// As `object_create`, for a tracked one.
    fn object_create_tracked(&self, key: u64, size: u64) -> Result<ObjectId>;
    /// Makes the next store to each of these pages call [`Pager::dirty`] again.
    fn object_protect(&self, object: ObjectId, page: u64, count: u64) -> Result<()>;
    /// As `object_punch`, but if a locked mapping shows any of the pages it gives `EBUSY`.
    fn object_withdraw(&self, object: ObjectId, page: u64, count: u64) -> Result<()>;
    /// For when reclaim has failed: asks driver containers for memory, which may take a tenth of a second.
    /// Returns whether it is worth trying to allocate again. `tries` counts the earlier calls for it.
    fn find_more(&self, tries: u32) -> Result<bool>;
    /// Of up to 64 frames, a bit for each that a budget or one within it pays for.
    fn paid_by(&self, budget: BudgetId, frames: &[Frame]) -> Result<u64>;
}

/// From [`Pager::attach`]: the file was opened for writing, so a shared mapping may gain write access.
pub const MAY_WRITE: u32 = 1;
/// From the same: its mount forbids executing it.
pub const NO_EXECUTE: u32 = 2;
/// From the same: it is a device's. The object is a [shadow](crate::blocks::Shadows)'s, by the low half
/// of its id, and fs keeps nothing.
pub const SHADOW: u32 = 4;

/// Served by fs.
#[interface("pager")]
pub trait Pager {
    /// Checks that `file` may be mapped so, and keeps it alive until a matching `detach`. Returns
    /// its object and the flags above. For `/dev/zero` it returns `ObjectId(0)` and keeps nothing.
    fn attach(&self, file: FileId, access: Access, shared: bool) -> Result<(ObjectId, u32)>;
    /// Ends `count` attachments. mem gathers them until the object's last mapping goes.
    fn detach(&self, key: u64, count: u32) -> Result<()>;
    /// The frames from `page` on, as far as the file goes; returns how many. If the first is a hole
    /// it is filled, and later holes are `Frame::NONE`. fs may free a frame as soon as it has resized
    /// or punched the object, so mem discards the answer if that happened during the call.
    fn pages(&self, key: u64, page: u64, into: &mut [Frame]) -> Result<usize>;
    /// The first run of pages from `page` on that the file has frames for, and its length, which is
    /// 0 if there is none.
    fn cached(&self, key: u64, page: u64) -> Result<(u64, u32)>;
    /// Makes a hole in the file, from one offset to another.
    fn punch(&self, key: u64, start: u64, end: u64) -> Result<()>;

    /// Frees frames that hold files on disks, and writes them first if it must. Returns whether it
    /// is worth trying to allocate again.
    fn reclaim(&self) -> Result<bool>;
    /// A mapping is about to store to a page of a tracked object. As with `pages`, mem discards the
    /// answer if fs protected or withdrew any of its pages during the call.
    fn dirty(&self, key: u64, page: u64) -> Result<()>;
    /// `msync`, for a tracked object, from one offset to another.
    fn sync(&self, key: u64, start: u64, end: u64) -> Result<()>;
    /// Likewise `posix_fadvise`.
    fn advise(&self, key: u64, start: u64, end: u64, advice: u32) -> Result<()>;
    /// As `reclaim`, for at least `pages` of those that a budget pays for, and no others.
    fn reclaim_from(&self, budget: BudgetId, pages: u64) -> Result<bool>;
}
