//! Opening a volume, replaying its journal, and marking it as in use and as clean.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use tessera_journal::{Format, Journal, Store};
use zerocopy::IntoBytes;

use crate::format::features::{self, compat, incompat};
use crate::format::superblock::{self, STATE_CLEAN, STATE_ERRORS, Superblock};
use crate::format::{inode, view, view_mut};
use crate::geometry::Geometry;
use crate::orphans::Orphans;
use crate::space::Space;
use crate::{
    Disk, Errno, Error, Ino, Kind, Limits, Replay, Result, State, Time, Volume, Writer, grow, sound,
};

/// The first `len` bytes at `offset`, aligned for any structure.
fn read_direct(disk: &dyn Disk, offset: u64, len: usize) -> Result<Vec<u64>> {
    let mut words = vec![0u64; len / 8];
    let read = disk.read(offset, words.as_mut_bytes());
    read.map(|()| words).map_err(|_| Error::new(Errno::EIO, "the superblock cannot be read"))
}

fn read_geometry(disk: &dyn Disk) -> Result<Geometry> {
    if disk.size() < 4096 {
        return Err(Error::new(Errno::EINVAL, "not an ext2, ext3 or ext4 volume"));
    }
    Geometry::of(view(read_direct(disk, 0, 4096)?.as_bytes(), superblock::OFFSET)?)
}

/// Whether a volume may be mounted as ext2, ext3 or ext4, going by its features as Linux does.
pub fn suits_version(disk: &dyn Disk, version: u32) -> Result<bool> {
    let geometry = read_geometry(disk)?;
    let old = incompat::FILETYPE | incompat::META_BG;
    Ok(match version {
        2 => !geometry.has_incompat(!old),
        3 => {
            geometry.has_compat(compat::HAS_JOURNAL)
                && !geometry.has_incompat(!(old | incompat::NEEDS_RECOVERY))
        }
        _ => true,
    })
}

impl Volume {
    /// Opens a volume for reading, with about `cache_bytes` of its metadata in memory at a time.
    ///
    /// With [`Replay::ToMemory`] nothing is written, whatever state the volume is in, and the same
    /// goes for a volume with a feature that stops it from being written.
    pub fn open(disk: Arc<dyn Disk>, cache_bytes: usize, replay: Replay) -> Result<Self> {
        let mut volume = Self::load(disk, cache_bytes)?;
        let Some(mut journal) = volume.open_journal()? else { return volume.with_root() };
        if journal.needs_replay() && volume.geometry.has_incompat(incompat::NEEDS_RECOVERY) {
            let replay = if volume.obstacle.is_some() { Replay::ToMemory } else { replay };
            journal.replay(&mut volume.store, replay)?;
            let disk = volume.disk().clone();
            drop(volume);
            volume = Self::load(disk, cache_bytes)?;
            volume.journal_runs()?;
            if replay == Replay::ToMemory {
                volume.obstacle.get_or_insert("the journal has only been replayed in memory");
            }
        } else if journal.needs_replay() {
            volume.obstacle.get_or_insert("the volume is marked clean but its journal is in use");
        }
        volume.damaged |= journal.recorded_error();
        volume.journal = Some(journal);
        volume.with_root()
    }

    fn load(disk: Arc<dyn Disk>, cache_bytes: usize) -> Result<Self> {
        let geometry = read_geometry(&*disk)?;
        let mut store = Store::new(disk, geometry.block_size, geometry.blocks, cache_bytes)?;
        let (block, offset) = geometry.superblock();
        let bytes = store.read(block)?.clone();
        let raw: &Superblock = view(&bytes, offset)?;
        let nanoseconds = geometry.extra_size != 0;
        let ancient = (raw.revision == 0).then_some("revision 0 of the format");
        Ok(Self {
            space: Space::load(&mut store, &geometry, raw.root_blocks())?,
            orphans: Orphans::new(Ino(raw.last_orphan)),
            limits: Limits {
                block_size: geometry.block_size,
                earliest_second: inode::EARLIEST,
                latest_second: inode::latest(nanoseconds),
                nanoseconds,
                reserve_uid: raw.reserve_uid.into(),
                reserve_gid: raw.reserve_gid.into(),
                uuid: raw.uuid,
                label: raw.label,
            },
            recent: Default::default(),
            journal: None,
            obstacle: features::obstacle_to_writing(raw.ro_compat).or(ancient),
            was_clean: raw.state & STATE_CLEAN != 0,
            damaged: raw.state & STATE_ERRORS != 0,
            next_generation: 0,
            touched: false,
            stopped_by: None,
            store,
            geometry,
        })
    }

    fn with_root(mut self) -> Result<Self> {
        sound(self.inode(Ino::ROOT)?.kind == Kind::Directory, "the root is not a directory")?;
        Ok(self)
    }

    fn open_journal(&mut self) -> Result<Option<Journal>> {
        if !self.has_journal() {
            let pending = self.geometry.has_incompat(incompat::NEEDS_RECOVERY);
            return sound(!pending, "recovery is needed, but there is no journal").map(|()| None);
        }
        let runs = self.journal_runs()?;
        Journal::open(&self.store, runs).map(Some)
    }

    /// Finds the journal's blocks, and keeps files out of them from now on.
    fn journal_runs(&mut self) -> Result<Vec<tessera_journal::Run>> {
        let number = Ino(self.superblock()?.journal_inode);
        if number.0 == 0 {
            return Err(Error::new(Errno::EINVAL, "unsupported feature: journal_dev"));
        }
        let inode = self.any_inode(number)?;
        let len = inode.record.size() >> self.geometry.block_shift;
        let plausible = len <= self.geometry.blocks.min(i32::MAX as u64);
        sound(inode.kind == Kind::Regular && plausible, "the journal's inode is not one")?;
        let (mut runs, mut block) = (Vec::new(), 0);
        while block < len as u32 {
            let run = self.map_blocks(&inode, block, len as u32 - block)?;
            sound(run.state != State::Hole, "the journal has a hole")?;
            grow(&mut runs, 1)?;
            runs.push(tessera_journal::Run { start: run.start, len: run.count });
            block += run.count;
        }
        self.space.zones.add(runs.iter().map(|run| run.start..run.start + u64::from(run.len)))?;
        Ok(runs)
    }

    pub fn has_journal(&self) -> bool {
        self.geometry.has_compat(compat::HAS_JOURNAL)
    }

    /// Why [`start_writing`](Self::start_writing) would fail with `EROFS`, such as
    /// `unsupported feature: quota`.
    pub fn obstacle_to_writing(&self) -> Option<&'static str> {
        self.obstacle
    }

    /// Whether it has known damage, or was not unmounted and has no journal.
    pub fn needs_check(&self) -> bool {
        self.damaged || !self.was_clean
    }

    /// Marks the volume as in use, and finishes the deletions and truncations that a power cut
    /// interrupted. It can be called once.
    pub fn start_writing(&mut self, now: Time) -> Result<Writer> {
        if let Some(reason) = self.obstacle {
            return Err(Error::new(Errno::EROFS, reason));
        }
        let wide = self.geometry.has_incompat(incompat::WIDE);
        let format = Format { wide, checksums: self.geometry.checksums };
        let mut writer = self.store.start(self.journal.take().map(|journal| (journal, format)))?;
        self.next_generation = (now.seconds as u32 ^ now.nanos).wrapping_mul(0x9e37_79b9);
        self.mark_in_use(now)
            .and_then(|()| self.recover_orphans(&mut writer, now))
            .inspect_err(|_| self.store.progress().abort())?;
        Ok(writer)
    }

    /// Commits, empties the journal and marks the volume as clean: for unmounting, or remounting
    /// read-only. All file data must have been written.
    pub fn stop_writing(&mut self, writer: &mut Writer, now: Time) -> Result<()> {
        let emptied = self.commit(writer).and_then(|()| writer.empty());
        self.store.set_read_only(true);
        if emptied.is_err() && !self.damaged {
            return emptied;
        }
        let (clean, damaged) = (self.was_clean, self.damaged);
        let (free_blocks, free_inodes) = (self.space.free_blocks, self.space.free_inodes);
        let patched = self.patch_superblock(|raw| {
            raw.state |= if damaged { STATE_ERRORS } else { 0 };
            if emptied.is_ok() {
                raw.state |= if clean { STATE_CLEAN } else { 0 };
                raw.incompat &= !incompat::NEEDS_RECOVERY;
                raw.free_inodes = free_inodes;
                raw.set_free_blocks(free_blocks);
                raw.set_written(now.seconds);
            }
        });
        emptied.and(patched)
    }

    /// Undoes [`stop_writing`](Self::stop_writing). The same writer goes on.
    pub fn resume_writing(&mut self, now: Time) -> Result<()> {
        self.store.set_read_only(false);
        crate::require(!self.is_read_only(), Errno::EROFS)?;
        self.mark_in_use(now).inspect_err(|_| self.store.set_read_only(true))
    }

    fn mark_in_use(&mut self, now: Time) -> Result<()> {
        let journalled = self.has_journal();
        self.patch_superblock(|raw| {
            match journalled {
                true => raw.incompat |= incompat::NEEDS_RECOVERY,
                false => raw.state &= !STATE_CLEAN,
            }
            raw.mount_count = raw.mount_count.wrapping_add(1);
            raw.set_mounted(now.seconds);
        })
    }

    /// Changes the superblock in its own place, outside any transaction.
    fn patch_superblock(&mut self, change: impl FnOnce(&mut Superblock)) -> Result<()> {
        let ((block, offset), size) = (self.geometry.superblock(), self.block_size());
        let mut words = read_direct(&**self.disk(), block * size as u64, size)?;
        let raw: &mut Superblock = view_mut(words.as_mut_bytes(), offset)?;
        change(raw);
        if self.geometry.checksums {
            raw.checksum = raw.expected_checksum();
        }
        self.store.patch(block, offset, raw.as_bytes())
    }
}
