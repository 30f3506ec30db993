//! System V's shared memory. Each segment's pages are a block of mem's, which counts its mappings.
//!
//! mem frees a removed segment with its last mapping, and tells nobody. What is left of it here is
//! dropped when it is next looked at.

use alloc::vec::Vec;

use linux_raw_sys::general::CAP_IPC_LOCK;
use tessera_interfaces::blocks::{BlockId, Label};
use tessera_interfaces::sysv::segment::{SHM_EXEC, SHM_LOCK, SHM_RDONLY};
use tessera_interfaces::sysv::{MAX_SEGMENTS, MAX_SHARED};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;
use tessera_runtime::abi::layout::PAGE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::control::{Buffer, IPC_INFO, Kind};
use crate::permissions::{EXECUTE, READ, User, WRITE};
use crate::registry::{Entry, Registry};
use crate::{Sysv, timestamp};

const SHM_HUGETLB: u32 = 0o4000;
const SHM_NORESERVE: u32 = 0o10000;
const SHM_UNLOCK: u32 = 12;
const SHM_INFO: u32 = Segment::STAT_AT_INDEX + 1;
/// In a segment's mode.
const REMOVED: u32 = 0o1000;
const LOCKED: u32 = 0o2000;

/// The rest of `struct shmid64_ds`.
#[repr(C)]
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
pub struct Details {
    size: u64,
    attached: u64,
    detached: u64,
    changed: u64,
    creator: Pid,
    last_user: Pid,
    attachments: u64,
    unused: [u64; 2],
}

/// `struct shminfo64`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Limits {
    largest: u64,
    smallest: u64,
    segments: u64,
    segments_each: u64,
    pages: u64,
    unused: [u64; 4],
}

/// `struct shm_info`.
#[repr(C)]
#[derive(Default, IntoBytes, Immutable)]
pub struct Totals {
    segments: u64,
    pages: u64,
    resident: u64,
    swapping: [u64; 3],
}

pub struct Segment {
    block: BlockId,
    details: Details,
}

impl Kind for Segment {
    const STAT_AT_INDEX: u32 = 13;
    type Details = Details;
    type Limits = Limits;
    type Totals = Totals;
    const LIMITS: Limits = Limits {
        largest: MAX_SHARED,
        smallest: 1,
        segments: MAX_SEGMENTS as u64,
        segments_each: MAX_SEGMENTS as u64,
        pages: MAX_SHARED,
        unused: [0; _],
    };

    fn totals(sysv: &Sysv, all: &Registry<Self>) -> Totals {
        let mut totals = Totals { segments: all.len() as u64, ..Totals::default() };
        for Entry { object, .. } in all.iter() {
            totals.pages += object.details.size.div_ceil(PAGE_SIZE as u64);
            totals.resident += sysv.blocks.usage(object.block).map_or(0, |(pages, _)| pages);
        }
        totals
    }

    fn describe(sysv: &Sysv, Entry { changed, object, .. }: &Entry<Self>) -> Result<Details> {
        let (_, mappings) = sysv.blocks.usage(object.block)?;
        Ok(Details { changed: *changed, attachments: mappings.into(), ..object.details })
    }

    fn remove(sysv: &Sysv, all: &mut Registry<Self>, id: i32) -> Result<()> {
        let entry = all.find(id)?;
        sysv.blocks.release(entry.object.block)?;
        entry.permissions.mode |= REMOVED;
        all.make_private(id)?;
        sysv.forget_if_gone(all, id);
        Ok(())
    }
}

impl Sysv {
    /// `id` may be only an index.
    fn forget_if_gone(&self, all: &mut Registry<Segment>, id: i32) {
        if let Ok(&mut Entry { id, permissions, ref object, .. }) = all.at_index(id)
            && permissions.mode & REMOVED != 0
            && self.blocks.usage(object.block) == Err(Errno::EIDRM)
        {
            let _ = all.remove(id);
        }
    }

    fn forget_all_gone(&self, all: &mut Registry<Segment>) {
        let ids: Vec<_> = all.iter().map(|entry| entry.id).collect();
        ids.into_iter().for_each(|id| self.forget_if_gone(all, id));
    }

    pub(crate) fn shmget(&self, user: &User, key: i32, size: u64, flags: u32) -> Result<i32> {
        let mut all = self.segments.lock();
        if let Some(id) = all.look_up(user, key, flags, |segment| size <= segment.details.size)? {
            return Ok(id);
        }
        if !(1..=i64::MAX as u64).contains(&size) {
            return Err(Errno::EINVAL);
        }
        if flags & SHM_HUGETLB != 0 {
            // There are no huge pages to take.
            return Err(Errno::ENOMEM);
        }
        if all.len() >= MAX_SEGMENTS {
            self.forget_all_gone(&mut all);
        }
        all.create(user, key, flags, MAX_SEGMENTS, |id| {
            let (label, reserve) = (Label::of_segment(id, key), flags & SHM_NORESERVE == 0);
            let details = Details { size, creator: user.process, ..Details::default() };
            Ok(Segment { block: self.blocks.create(size, label, reserve)?, details })
        })
    }

    pub(crate) fn shmat(&self, user: &User, id: i32, flags: u32) -> Result<BlockId> {
        let write = if flags & SHM_RDONLY == 0 { WRITE } else { 0 };
        let execute = if flags & SHM_EXEC == 0 { 0 } else { EXECUTE };
        let mut all = self.segments.lock();
        self.forget_if_gone(&mut all, id);
        let Segment { block, details } = &mut all.open(user, id, READ | write | execute)?.object;
        (details.attached, details.last_user) = (timestamp(), user.process);
        Ok(*block)
    }

    pub(crate) fn shmdt(&self, id: i32, process: Pid) -> Result<()> {
        let mut all = self.segments.lock();
        let details = &mut all.find(id)?.object.details;
        (details.detached, details.last_user) = (timestamp(), process);
        self.forget_if_gone(&mut all, id);
        Ok(())
    }

    pub(crate) fn shmctl(
        &self,
        user: &User,
        id: i32,
        command: u32,
        buffer: Buffer<'_>,
    ) -> Result<i32> {
        let mut all = self.segments.lock();
        match command {
            IPC_INFO | SHM_INFO => self.forget_all_gone(&mut all),
            _ => self.forget_if_gone(&mut all, id),
        }
        if command != SHM_LOCK && command != SHM_UNLOCK {
            drop(all);
            return self.control(&self.segments, user, id, command, buffer);
        }
        // No page is ever swapped out, so a lock has only to be shown.
        let permissions = &mut all.find(id)?.permissions;
        if !permissions.belong_to(user) && !user.has(CAP_IPC_LOCK) {
            return Err(Errno::EPERM);
        }
        permissions.mode =
            permissions.mode & !LOCKED | if command == SHM_LOCK { LOCKED } else { 0 };
        Ok(0)
    }
}
