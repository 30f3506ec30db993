//! The calls on System V's semaphores.

mod set;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

pub use set::Set;
use set::{MAX_VALUE, Ticket, Waiter, Woken, alters};
use tessera_interfaces::sysv::semaphore::{GETNCNT, GETPID, GETVAL, GETZCNT, SETVAL};
use tessera_interfaces::sysv::{
    MAX_OPERATIONS, MAX_SET_SIZE, MAX_SETS, Operation, SEM_UNDO, UndoId,
};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, Wait};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::arch::TIME_PADDING;
use crate::control::{Buffer, Kind};
use crate::permissions::{READ, User, WRITE};
use crate::registry::{Entry, Registry};
use crate::room;
use crate::{Sysv, timestamp};

const GETALL: u32 = 13;
const SETALL: u32 = 17;

/// Who has adjustments in which sets.
pub type Undoers = BTreeSet<(UndoId, i32)>;

/// The rest of `struct semid64_ds`.
#[repr(C)]
#[derive(Default, FromBytes, IntoBytes, Immutable)]
pub struct Details {
    operated: u64,
    after_operated: [u64; TIME_PADDING],
    changed: u64,
    after_changed: [u64; TIME_PADDING],
    count: u64,
    unused: [u64; 2],
}

/// `struct seminfo`.
#[repr(C)]
#[derive(IntoBytes, Immutable)]
pub struct Info {
    map: i32,
    sets: i32,
    semaphores: i32,
    undo_records: i32,
    set_size: i32,
    operations: i32,
    undo_entries: i32,
    undo_size: i32,
    value: i32,
    adjustment: i32,
}

impl Kind for Set {
    const STAT_AT_INDEX: u32 = 18;
    type Details = Details;
    type Limits = Info;
    type Totals = Info;
    const LIMITS: Info = Info {
        map: MAX_SETS * MAX_SET_SIZE,
        sets: MAX_SETS,
        semaphores: MAX_SETS * MAX_SET_SIZE,
        undo_records: MAX_SETS * MAX_SET_SIZE,
        set_size: MAX_SET_SIZE,
        operations: MAX_OPERATIONS as i32,
        undo_entries: MAX_OPERATIONS as i32,
        undo_size: 20,
        value: MAX_VALUE,
        adjustment: MAX_VALUE,
    };

    /// Two of the limits make way for the numbers of sets and of semaphores.
    fn totals(_: &Sysv, all: &Registry<Self>) -> Info {
        let semaphores = all.iter().map(|entry| entry.object.values.semaphores.len() as i32).sum();
        Info { undo_size: all.len() as i32, adjustment: semaphores, ..Self::LIMITS }
    }

    fn describe(_: &Sysv, Entry { changed, object, .. }: &Entry<Self>) -> Result<Details> {
        let (operated, count) = (object.values.operated, object.values.semaphores.len() as u64);
        Ok(Details { operated, changed: *changed, count, ..Details::default() })
    }

    fn remove(sysv: &Sysv, all: &mut Registry<Self>, id: i32) -> Result<()> {
        let set = all.remove(id)?;
        set.values.adjustments.keys().for_each(|&undo| _ = sysv.undoers.lock().remove(&(undo, id)));
        set.abandon();
        Ok(())
    }
}

fn check_value(value: i32) -> Result<()> {
    if (0..=MAX_VALUE).contains(&value) { Ok(()) } else { Err(Errno::ERANGE) }
}

impl Sysv {
    pub(crate) fn semget(&self, user: &User, key: i32, count: i32, flags: u32) -> Result<i32> {
        if !(0..=MAX_SET_SIZE).contains(&count) {
            return Err(Errno::EINVAL);
        }
        let (count, mut all) = (count as usize, self.sets.lock());
        match all.look_up(user, key, flags, |set| count <= set.values.semaphores.len())? {
            Some(id) => Ok(id),
            None if count == 0 => Err(Errno::EINVAL),
            None => all.create(user, key, flags, MAX_SETS as usize, |_| Set::new(count)),
        }
    }

    pub(crate) fn semop(
        &self,
        user: &User,
        id: i32,
        operations: &[Operation],
        undo: UndoId,
        deadline: Instant,
    ) -> Result<()> {
        // It is dropped after the lock.
        let mut woken = Woken::default();
        let mut all = self.sets.lock();
        let Entry { permissions, object: set, .. } = all.find(id)?;
        let (count, altering) = (set.values.semaphores.len(), alters(operations));
        if operations.iter().any(|operation| usize::from(operation.semaphore) >= count) {
            return Err(Errno::EFBIG);
        }
        permissions.check(user, if altering { WRITE } else { READ })?;
        if operations.iter().any(|operation| operation.flags & SEM_UNDO != 0)
            && !set.values.adjustments.contains_key(&undo)
        {
            set.values.adjustments.insert(undo, room::zeroed(count)?);
            self.undoers.lock().insert((undo, id));
        }
        let Some(obstacle) = set.values.perform(operations, user.process, undo)? else {
            if altering {
                set.serve_waiters(&mut woken);
            }
            return Ok(());
        };

        let (operations, ticket) = (room::copy_of(operations)?, Arc::new(Ticket::default()));
        set.waiters.try_reserve(1).map_err(|_| Errno::ENOMEM)?;
        let process = user.process;
        set.waiters.push(Waiter { operations, obstacle, process, undo, ticket: ticket.clone() });
        loop {
            let waited = ticket.settled.wait(&mut all, Wait::Interruptible, deadline);
            if let Some(&outcome) = ticket.outcome.get() {
                return outcome;
            }
            if let Err(errno) = waited {
                all.find(id)?.object.waiters.retain(|waiter| !Arc::ptr_eq(&waiter.ticket, &ticket));
                return Err(if errno == Errno::ETIMEDOUT { Errno::EAGAIN } else { errno });
            }
        }
    }

    pub(crate) fn undo_operations(&self, undo: UndoId, process: Pid) {
        let mut woken = Woken::default();
        let mut all = self.sets.lock();
        let mut undoers = self.undoers.lock();
        for (_, id) in undoers.extract_if((undo, 0)..=(undo, i32::MAX), |_| true) {
            if let Ok(Entry { object: set, .. }) = all.find(id) {
                set.values.undo(undo, process);
                set.serve_waiters(&mut woken);
            }
        }
    }

    pub(crate) fn semctl_one(
        &self,
        user: &User,
        id: i32,
        number: usize,
        command: u32,
        value: i32,
    ) -> Result<i32> {
        if command == SETVAL {
            check_value(value)?;
        }
        let mut woken = Woken::default();
        let mut all = self.sets.lock();
        let entry = all.open(user, id, if command == SETVAL { WRITE } else { READ })?;
        let set = &mut entry.object;
        let semaphore = *set.values.semaphores.get(number).ok_or(Errno::EINVAL)?;
        match command {
            GETVAL => Ok(semaphore.value),
            GETPID => Ok(semaphore.process.0 as i32),
            GETNCNT | GETZCNT => {
                let counts = |obstacle: &Operation| {
                    usize::from(obstacle.semaphore) == number
                        && (obstacle.change == 0) == (command == GETZCNT)
                };
                Ok(set.waiters.iter().filter(|waiter| counts(&waiter.obstacle)).count() as i32)
            }
            SETVAL => {
                set.values.assign(number, value, user.process);
                set.serve_waiters(&mut woken);
                entry.changed = timestamp();
                Ok(0)
            }
            _ => Err(Errno::EINVAL),
        }
    }

    pub(crate) fn semctl(
        &self,
        user: &User,
        id: i32,
        command: u32,
        mut buffer: Buffer<'_>,
    ) -> Result<i32> {
        let wanted = match command {
            GETALL => READ,
            SETALL => WRITE,
            _ => return self.control(&self.sets, user, id, command, buffer),
        };
        let mut all = self.sets.lock();
        let semaphores = &all.open(user, id, wanted)?.object.values.semaphores;
        let mut values = room::zeroed::<u16>(semaphores.len())?;
        values.iter_mut().zip(semaphores.iter()).for_each(|(to, from)| *to = from.value as u16);
        drop(all);
        if command == GETALL {
            return buffer.output.write_all(values.as_bytes()).map(|()| 0);
        }

        buffer.input.read_exact(values.as_mut_bytes())?;
        values.iter().try_for_each(|&value| check_value(value.into()))?;
        let mut woken = Woken::default();
        let mut all = self.sets.lock();
        let same = |entry: &&mut Entry<Set>| entry.object.values.semaphores.len() == values.len();
        let entry = all.find(id).ok().filter(same).ok_or(Errno::EIDRM)?;
        for (number, &value) in values.iter().enumerate() {
            entry.object.values.assign(number, value.into(), user.process);
        }
        entry.object.serve_waiters(&mut woken);
        entry.changed = timestamp();
        Ok(0)
    }
}
