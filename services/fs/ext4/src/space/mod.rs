//! Block groups, and the count of what is free in them.

mod bitmap;
mod blocks;
mod groups;
mod held;
mod inodes;
mod reservation;
mod zones;

use alloc::vec::Vec;

pub use blocks::Goal;
use groups::Group;
use held::Held;
pub use reservation::Reservation;
use zones::Zones;

use crate::format::descriptor::Descriptor;
use crate::{Ino, Statistics, Tid, Volume};

pub struct Space {
    groups: Vec<Group>,
    /// Those whose descriptors the running transaction has changed.
    changed: Vec<u32>,
    pub zones: Zones,
    held: Held,
    /// As the descriptors have it: held and reserved blocks are free.
    pub free_blocks: u64,
    pub free_inodes: u32,
    reserved: u64,
    root_blocks: u64,
    /// Kept for extent trees that must grow although no data is added, as Linux keeps them.
    emergency: u64,
    /// Who was last given a block.
    last_taker: Ino,
}

impl Space {
    #[inline]
    pub fn descriptor(&self, group: u32) -> &Descriptor {
        &self.groups[group as usize].descriptor
    }

    #[inline]
    pub fn holds_too_much(&self, running: Tid) -> bool {
        self.held.is_crowded(running)
    }
}

impl Volume {
    /// How many blocks could be allocated now, whoever has been promised them.
    #[inline]
    pub(crate) fn usable_blocks(&mut self) -> u64 {
        self.release_held();
        self.space.free_blocks.saturating_sub(self.space.held.blocks())
    }

    /// How many blocks could be allocated now, of those that nobody has been promised.
    #[inline]
    pub(crate) fn spare_blocks(&mut self, privileged: bool) -> u64 {
        let Space { reserved, emergency, root_blocks, .. } = self.space;
        let kept = reserved + emergency + if privileged { 0 } else { root_blocks };
        self.usable_blocks().saturating_sub(kept)
    }

    /// Whether blocks have been freed that cannot be used until their transaction commits.
    pub fn commit_frees_space(&mut self) -> bool {
        self.release_held();
        self.space.held.blocks() != 0
    }

    /// How many blocks are promised to [`Reservation`]s. Write-back frees those that metadata
    /// turns out not to need.
    pub fn reserved_blocks(&self) -> u64 {
        self.space.reserved
    }

    pub fn statistics(&self) -> Statistics {
        let (space, geometry) = (&self.space, &self.geometry);
        let free_blocks = space.free_blocks.saturating_sub(space.reserved);
        Statistics {
            blocks: geometry.blocks - geometry.first_block - space.zones.blocks(),
            free_blocks,
            available_blocks: free_blocks.saturating_sub(space.root_blocks + space.emergency),
            inodes: geometry.inodes.into(),
            free_inodes: space.free_inodes.into(),
        }
    }
}
