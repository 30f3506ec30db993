//! Advisory locks: `flock`, and record locks of processes or of open files. The two kinds never
//! conflict.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{
    F_GETLK, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_SETLKW, F_UNLCK, F_WRLCK,
    LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, SEEK_CUR, SEEK_END, SEEK_SET,
};
use tessera_interfaces::files::RecordLock;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Errno, Instant, Wait};

use crate::context::{READ, WRITE};
use crate::copy::room_for;
use crate::file::OpenFile;

/// One past the largest offset.
const END: u64 = 1 << 63;

/// One table for all files, because a deadlock may span them.
static TABLE: Mutex<Table> = Mutex::new(Table { held: BTreeMap::new(), waiting: Vec::new() });
static RELEASED: Condvar = Condvar::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Process(Pid),
    /// The address of an open file, for its `flock` lock and for its record locks.
    File(usize),
    Description(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Lock {
    owner: Owner,
    start: u64,
    end: u64,
    exclusive: bool,
}

impl Lock {
    fn whole(owner: Owner, exclusive: bool) -> Self {
        Self { owner, start: 0, end: END, exclusive }
    }

    fn is_record(&self) -> bool {
        !matches!(self.owner, Owner::File(_))
    }

    fn conflicts(&self, other: &Self) -> bool {
        self.owner != other.owner
            && self.is_record() == other.is_record()
            && (self.exclusive || other.exclusive)
            && self.overlaps(other)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }
}

struct Table {
    /// By inode number, each list in the order of its starts.
    held: BTreeMap<u64, Vec<Lock>>,
    waiting: Vec<(u64, Lock)>,
}

impl Table {
    fn find(&self, inode: u64, test: impl Fn(&Lock) -> bool) -> Option<Lock> {
        self.held.get(&inode)?.iter().copied().find(test)
    }

    fn blocker(&self, inode: u64, wanted: &Lock) -> Option<Lock> {
        self.find(inode, |held| held.conflicts(wanted))
    }

    /// Whether `holder` is waiting, directly or through others, for `owner`.
    fn waits_for(&self, mut holder: Owner, owner: Owner) -> bool {
        for _ in 0..self.waiting.len() {
            let mut waits = self.waiting.iter().filter(|(_, wanted)| wanted.owner == holder);
            match waits.find_map(|(inode, wanted)| self.blocker(*inode, wanted)) {
                Some(next) if next.owner == owner => return true,
                Some(next) => holder = next.owner,
                None => break,
            }
        }
        false
    }

    /// Takes `lock`'s range out of its owner's locks, and with `hold` puts `lock` there.
    fn set(&mut self, inode: u64, mut lock: Lock, hold: bool) -> Result<()> {
        let old = self.held.get(&inode).map_or(&[][..], Vec::as_slice);
        let mut new = room_for(old.len() + 2).map_err(|_| Errno::ENOLCK)?;
        let Lock { start, end, .. } = lock;
        for &held in old {
            if held.owner != lock.owner || held.end < start || end < held.start {
                new.push(held);
            } else if hold && held.exclusive == lock.exclusive {
                (lock.start, lock.end) = (lock.start.min(held.start), lock.end.max(held.end));
            } else {
                let parts = [Lock { end: start, ..held }, Lock { start: end, ..held }];
                new.extend(parts.into_iter().filter(|part| part.start < part.end));
            }
        }
        new.extend(hold.then_some(lock));
        new.sort_unstable_by_key(|lock| lock.start);
        if new.is_empty() {
            self.held.remove(&inode);
        } else {
            self.held.insert(inode, new);
        }
        RELEASED.notify_all();
        Ok(())
    }
}

fn acquire(file: &OpenFile, lock: Lock, wait: bool) -> Result<()> {
    let inode = file.place.inode.number;
    let mut table = TABLE.lock();
    while let Some(blocker) = table.blocker(inode, &lock) {
        if !wait {
            return Err(Errno::EAGAIN);
        }
        // An open file may have many users, so its waiting proves no deadlock.
        if matches!(lock.owner, Owner::Process(_)) && table.waits_for(blocker.owner, lock.owner) {
            return Err(Errno::EDEADLK);
        }
        table.waiting.try_reserve(1).map_err(|_| Errno::ENOLCK)?;
        table.waiting.push((inode, lock));
        let woken = RELEASED.wait(&mut table, Wait::Interruptible, Instant::NEVER);
        if let Some(index) = table.waiting.iter().position(|&entry| entry == (inode, lock)) {
            table.waiting.swap_remove(index);
        }
        woken?;
    }
    crate::budget::admit(0).map_err(|_| Errno::ENOLCK)?;
    table.set(inode, lock, true)
}

/// Drops the locks on `file`'s inode that are `unwanted`.
fn release(file: &OpenFile, unwanted: impl Fn(&Lock) -> bool) {
    let (mut table, inode) = (TABLE.lock(), file.place.inode.number);
    let Some(held) = table.held.get_mut(&inode) else { return };
    held.retain(|lock| !unwanted(lock));
    if held.is_empty() {
        table.held.remove(&inode);
    }
    RELEASED.notify_all();
}

fn owner_of(file: &OpenFile) -> Owner {
    Owner::File(core::ptr::from_ref(file).addr())
}

fn record_owner_of(file: &OpenFile) -> Owner {
    Owner::Description(core::ptr::from_ref(file).addr())
}

pub fn unlock_all(file: &OpenFile) {
    release(file, |lock| [owner_of(file), record_owner_of(file)].contains(&lock.owner));
}

pub fn unlock_records(file: &OpenFile, owner: Pid) {
    release(file, |lock| lock.owner == Owner::Process(owner));
}

pub fn lock_file(file: &OpenFile, operation: u32) -> Result<()> {
    file.require(0)?;
    let exclusive = match operation & !LOCK_NB {
        LOCK_SH => false,
        LOCK_EX => true,
        LOCK_UN => {
            release(file, |lock| lock.owner == owner_of(file));
            return Ok(());
        }
        _ => return Err(Errno::EINVAL),
    };
    // As in Linux, a conversion gives up the old lock first.
    release(file, |lock| lock.owner == owner_of(file) && lock.exclusive != exclusive);
    file.locked.store(true, Relaxed);
    acquire(file, Lock::whole(owner_of(file), exclusive), operation & LOCK_NB == 0)
}

fn range(file: &OpenFile, request: &RecordLock) -> Result<(u64, u64)> {
    let base = match request.whence as u32 {
        SEEK_SET => 0,
        SEEK_CUR => file.offset.load(Relaxed),
        SEEK_END => file.place.inode.node.size().bytes,
        _ => return Err(Errno::EINVAL),
    };
    let origin = (base as i64).checked_add(request.start).ok_or(Errno::EOVERFLOW)?;
    let origin = u64::try_from(origin).map_err(|_| Errno::EINVAL)?;
    match origin.checked_add_signed(request.len).ok_or(Errno::EINVAL)? {
        other if other == origin => Ok((origin, END)),
        other if other > END => Err(Errno::EOVERFLOW),
        other => Ok((origin.min(other), origin.max(other))),
    }
}

/// Returns what `F_GETLK` finds, and for the other commands the request itself.
pub fn lock_record(
    file: &OpenFile,
    owner: Pid,
    command: u32,
    request: &RecordLock,
) -> Result<RecordLock> {
    file.require(0)?;
    let ((start, end), kind) = (range(file, request)?, request.kind as u32);
    let owner = match command {
        F_GETLK | F_SETLK | F_SETLKW => Owner::Process(owner),
        F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW if request.pid == 0 => record_owner_of(file),
        _ => return Err(Errno::EINVAL),
    };
    let (lock, inode) =
        (Lock { owner, start, end, exclusive: kind == F_WRLCK }, file.place.inode.number);
    let found = match (command, kind) {
        (F_GETLK | F_OFD_GETLK, F_RDLCK | F_WRLCK) => TABLE.lock().blocker(inode, &lock),
        (F_OFD_GETLK, F_UNLCK) => {
            TABLE.lock().find(inode, |it| it.owner == owner && it.overlaps(&lock))
        }
        (F_GETLK | F_OFD_GETLK, _) => return Err(Errno::EINVAL),
        (_, F_UNLCK) => return TABLE.lock().set(inode, lock, false).map(|()| *request),
        (_, F_RDLCK | F_WRLCK) => {
            file.require(if lock.exclusive { WRITE } else { READ })?;
            file.locked.fetch_or(owner == record_owner_of(file), Relaxed);
            return acquire(file, lock, matches!(command, F_SETLKW | F_OFD_SETLKW))
                .map(|()| *request);
        }
        _ => return Err(Errno::EINVAL),
    };
    Ok(found.map_or(RecordLock { kind: F_UNLCK as i16, ..*request }, RecordLock::from))
}

impl From<Lock> for RecordLock {
    fn from(Lock { owner, start, end, exclusive }: Lock) -> Self {
        Self {
            kind: if exclusive { F_WRLCK } else { F_RDLCK } as i16,
            start: start as i64,
            len: if end == END { 0 } else { (end - start) as i64 },
            pid: if let Owner::Process(holder) = owner { holder.0 as i32 } else { -1 },
            ..Self::default()
        }
    }
}
