//! Moving and exchanging names.

use crate::directory::{Found, Target};
use crate::format::inode::Stamp;
use crate::inode::Inode;
use crate::{Caller, Errno, Ino, Result, Time, Unlinked, Volume, require, sound};

/// What to do about a name that is already there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    Replace,
    /// `EEXIST`.
    NoReplace,
    /// Swap the two. `ENOENT` if it is not there.
    Exchange,
}

impl Volume {
    /// Moves a name, given with its directory. Returns the inode that it replaced, if any.
    pub fn rename(
        &mut self,
        from: (Ino, &[u8]),
        to: (Ino, &[u8]),
        how: Rename,
        caller: Caller,
    ) -> Result<Option<Unlinked>> {
        self.operate(|volume| {
            let (source, mut destination) =
                (volume.directory(from.0)?, volume.live_directory(to.0)?);
            let old = volume.find(&source, from.1)?;
            let moved = volume.inode(old.inode)?;
            let existing = match volume.find(&destination, to.1) {
                Err(error) if error.errno == Errno::ENOENT && how != Rename::Exchange => None,
                found => Some(found?),
            };
            require(existing.is_none() || how != Rename::NoReplace, Errno::EEXIST)?;
            if existing.is_some_and(|new| new.inode == old.inode) {
                return Ok(None);
            }
            volume.admit_move(&moved, from.0, to.0)?;
            let Some(new) = existing else {
                if moved.is_directory() && from.0 != to.0 {
                    volume.admit_subdirectory(&destination)?;
                }
                let vacancy = volume.plan_entry(&destination, to.1, 0, caller)?;
                volume.name_inode(&mut destination, vacancy, to.1, &moved, caller.now)?;
                // The new name may have split the old one's leaf, or now comes just before it.
                let (source, old) = match from.0 == to.0 {
                    true => (&destination, volume.find(&destination, from.1)?),
                    false => (&source, old),
                };
                volume.remove_entry(source, old)?;
                return volume.finish_move(moved, from.0, to.0, caller.now).map(|()| None);
            };
            let (old, new) = ((&source, old), (&destination, new));
            match how {
                Rename::Exchange => volume.exchange(old, new, moved, caller.now).map(|()| None),
                _ => volume.replace(old, new, moved, caller.now).map(Some),
            }
        })
    }

    fn replace(
        &mut self,
        (source, old): (&Inode, Found),
        (destination, new): (&Inode, Found),
        moved: Inode,
        now: Time,
    ) -> Result<Unlinked> {
        let mut victim = self.inode(new.inode)?;
        self.admit_removal(&victim, moved.is_directory())?;
        self.set_entry(destination, new, Target::new(&self.geometry, moved.number, moved.kind))?;
        self.remove_entry(source, old)?;
        self.edit(destination.number, |directory| {
            directory.mark_modified(now);
            if victim.is_directory() {
                directory.lose_subdirectory();
            }
        })?;
        self.finish_move(moved, source.number, destination.number, now)?;
        self.drop_link(&mut victim, now)
    }

    fn exchange(
        &mut self,
        (source, old): (&Inode, Found),
        (destination, new): (&Inode, Found),
        moved: Inode,
        now: Time,
    ) -> Result<()> {
        let (other, from, to) = (self.inode(new.inode)?, source.number, destination.number);
        self.admit_move(&other, to, from)?;
        let both = moved.is_directory() && other.is_directory();
        if from != to && !both && (moved.is_directory() || other.is_directory()) {
            self.admit_subdirectory(if moved.is_directory() { destination } else { source })?;
        }
        self.set_entry(destination, new, Target::new(&self.geometry, moved.number, moved.kind))?;
        self.set_entry(source, old, Target::new(&self.geometry, other.number, other.kind))?;
        self.finish_move(moved, from, to, now)?;
        self.finish_move(other, to, from, now)?;
        if both {
            // Neither count changes, though one may have passed the limit on the way.
            self.edit(from, |directory| directory.record.links = source.record.links)?;
            self.edit(to, |directory| directory.record.links = destination.record.links)?;
        }
        Ok(())
    }

    /// Refuses to move a directory into itself.
    fn admit_move(&mut self, moved: &Inode, from: Ino, to: Ino) -> Result<()> {
        if !moved.is_directory() || from == to {
            return Ok(());
        }
        sound(self.parent(moved.number)? == from, "a directory's .. is not its parent")?;
        // Brent's method finds a loop of parents with no memory.
        let (mut ancestor, mut mark, mut steps) = (to, to, 0u64);
        while ancestor != Ino::ROOT {
            require(ancestor != moved.number, Errno::EINVAL)?;
            ancestor = self.parent(ancestor)?;
            sound(ancestor != mark, "directories form a loop")?;
            steps += 1;
            if steps.is_power_of_two() {
                mark = ancestor;
            }
        }
        Ok(())
    }

    /// Updates an inode whose name has moved, and the directory that it left.
    fn finish_move(&mut self, mut moved: Inode, from: Ino, to: Ino, now: Time) -> Result<()> {
        let reparented = moved.is_directory() && from != to;
        moved.record.set_time(Stamp::Changed, now);
        self.save(&moved)?;
        if reparented {
            self.set_parent(&moved, to)?;
            self.edit(to, Inode::gain_subdirectory)?;
        }
        self.edit(from, |directory| {
            directory.mark_modified(now);
            if reparented {
                directory.lose_subdirectory();
            }
        })
    }
}
