//! Choosing inodes to allocate, and freeing them.

use super::bitmap;
use crate::format::descriptor::Bitmap;
use crate::{Ino, Result, Volume, corrupt, sound};

impl Volume {
    /// The first free inode from the group of `near` on. Keeping new inodes together makes
    /// transactions small, and flash gains nothing from spreading them.
    pub(crate) fn take_inode(&mut self, near: Ino, directory: bool) -> Result<Ino> {
        let (home, per_group) =
            (self.geometry.locate_inode(near).0, self.geometry.inodes_per_group);
        let group = (home..self.geometry.groups)
            .chain(0..home)
            .find(|&group| self.space.descriptor(group).free_inodes != 0)
            .ok_or(corrupt("inodes are counted as free, but none is"))?;
        let (bitmap, space) = self.bitmap(group, Bitmap::Inodes)?;
        let from = space.groups[group as usize].first_free_inode;
        let index = bitmap::find(bitmap, from..per_group, false);
        sound(index < per_group, "inodes are counted as free, but none is")?;

        let lazy = self.geometry.lazy;
        let state = self.mark(group, Bitmap::Inodes, index..index + 1, true)?;
        let descriptor = &mut state.descriptor;
        let never_used = lazy && index >= per_group - descriptor.unused_inodes;
        if never_used {
            descriptor.unused_inodes = per_group - index - 1;
        }
        descriptor.free_inodes -= 1;
        descriptor.directories += u32::from(directory);
        state.first_free_inode = index + 1;
        self.space.free_inodes -= 1;

        let number = Ino(group * per_group + index + 1);
        let slot = self.slot(number);
        if never_used && slot.index == 0 {
            // The whole block is beyond what was in use, so there is nothing in it to read.
            let rest = index..(index + self.geometry.inodes_per_block()).min(per_group);
            let (bitmap, _) = self.bitmap(group, Bitmap::Inodes)?;
            let unused = bitmap::all(bitmap, rest.start + 1..rest.end, false);
            sound(unused, "an inode that is in use is counted as never used")?;
            self.overwrite(slot.block, None)?;
        }
        Ok(number)
    }

    pub(crate) fn is_allocated(&mut self, inode: Ino) -> Result<bool> {
        let (group, index) = self.geometry.locate_inode(inode);
        let empty = self.space.descriptor(group).free_inodes == self.geometry.inodes_per_group;
        Ok(!empty && bitmap::all(self.bitmap(group, Bitmap::Inodes)?.0, index..index + 1, true))
    }

    pub(crate) fn free_inode(&mut self, inode: Ino, directory: bool) -> Result<()> {
        sound(inode != Ino::ROOT && self.is_allocated(inode)?, "an inode in use is marked free")?;
        let (group, index) = self.geometry.locate_inode(inode);
        let state = self.mark(group, Bitmap::Inodes, index..index + 1, false)?;
        state.first_free_inode = state.first_free_inode.min(index);
        state.descriptor.free_inodes += 1;
        state.descriptor.directories =
            state.descriptor.directories.saturating_sub(directory.into());
        self.space.free_inodes += 1;
        self.recent.forget(inode);
        Ok(())
    }
}
