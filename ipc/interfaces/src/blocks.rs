//! *Blocks* are anonymous memory that outlives its mappings, because a service holds it: the vDSO,
//! System V's segments and devices' shadows. mem serves these interfaces.

use alloc::format;
use alloc::string::String;

use tessera_runtime::{Access, Lease, LeaseMut, SpaceId, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Result;

/// One that has gone gives `EIDRM`.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct BlockId(pub u64);

impl BlockId {
    pub const NONE: Self = Self(0);
}

/// What a block is, for `/proc/PID/maps`. The default is for memory that is no block.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Label(pub u64);

impl Label {
    pub const VDSO: Self = Self(1);
    pub const VDSO_DATA: Self = Self(2);
    pub const SHADOW: Self = Self(3);
    const SEGMENT: u64 = 1 << 63;

    /// `id` is not negative.
    pub fn of_segment(id: i32, key: i32) -> Self {
        Self(Self::SEGMENT | (id as u64) << 32 | u64::from(key as u32))
    }

    /// The inode number and the name that Linux shows for it.
    pub fn describe(self) -> Option<(i32, String)> {
        match self {
            Self::VDSO => Some((0, "[vdso]".into())),
            Self::VDSO_DATA => Some((0, "[vvar]".into())),
            Self::SHADOW => Some((0, "[device]".into())),
            _ => self.segment().map(|(id, key)| (id, format!("/SYSV{key:08x} (deleted)"))),
        }
    }

    /// The id and the key of a System V segment.
    pub fn segment(self) -> Option<(i32, i32)> {
        (self.0 & Self::SEGMENT != 0).then_some(((self.0 >> 32) as i32 & i32::MAX, self.0 as i32))
    }
}

word!(newtype BlockId, Label);

/// It gives no way into any application's memory.
#[interface("blocks")]
pub trait Blocks {
    /// A block of zeros. With `reserve`, it is refused as a mapping of that size would be.
    fn create(&self, size: u64, label: Label, reserve: bool) -> Result<BlockId>;
    /// Lets a block go with its last mapping.
    fn release(&self, block: BlockId) -> Result<()>;
    /// How many of its pages are in memory, and how many mappings it has.
    fn usage(&self, block: BlockId) -> Result<(u64, u32)>;
}

#[interface("block-access")]
pub trait BlockAccess {
    /// A page of zeros that lasts for ever, for programs' [segments](crate::memory::Segment).
    fn create_page(&self, label: Label) -> Result<BlockId>;
    /// Writes into such a page.
    fn write_page(&self, page: BlockId, offset: usize, bytes: &[u8]) -> Result<()>;
    /// Maps the whole of any other block, shared. `flags` may have `MAP_FIXED` or
    /// `MAP_FIXED_NOREPLACE`. A mapping without write access can never gain it.
    fn attach(
        &self,
        space: SpaceId,
        block: BlockId,
        address: u64,
        access: Access,
        flags: u32,
    ) -> Result<u64>;
    /// Unmaps what is left of the block that was attached at `address`.
    fn detach(&self, space: SpaceId, address: u64) -> Result<Label>;
}

/// A *shadow* is a block that programs map in place of a device's memory, and that its driver copies
/// to the device. This reaches no other kind of block.
#[interface("shadows")]
pub trait Shadows {
    /// A shadow of zeros.
    fn create(&self, size: u64) -> Result<BlockId>;
    /// Lets it go with its last mapping.
    fn release(&self, shadow: BlockId) -> Result<()>;
    fn is_mapped(&self, shadow: BlockId) -> Result<bool>;
    /// These two take no faults.
    fn read(&self, shadow: BlockId, offset: u64, into: LeaseMut<'_>) -> Result<()>;
    fn write(&self, shadow: BlockId, offset: u64, from: Lease<'_>) -> Result<()>;
}
