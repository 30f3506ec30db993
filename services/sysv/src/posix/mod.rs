//! POSIX message queues: their names, and how long each lives.

mod queue;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use linux_raw_sys::general::{
    CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_SYS_RESOURCE, NAME_MAX, O_ACCMODE, O_CREAT, O_EXCL, O_RDONLY,
    O_RDWR, O_WRONLY,
};
use queue::Queue;
use tessera_interfaces::Result;
use tessera_interfaces::message_queues::{
    CAPACITY, MAX_QUEUES, MESSAGE_SIZE, Opening, PRIORITIES, QueueId,
};
use tessera_runtime::Errno;

use crate::permissions::{Permissions, READ, User, WRITE};
use crate::room;

/// The most that may be had with `CAP_SYS_RESOURCE`.
const HARD_CAPACITY: u64 = 65536;
const HARD_MESSAGE_SIZE: u64 = 16 << 20;
const HARD_MAX_QUEUES: usize = 32768;
/// What `RLIMIT_MSGQUEUE` counts for each message and each priority, beside the text: see getrlimit(2).
const RECORD_SIZE: u64 = 48;

struct Entry {
    queue: Queue,
    permissions: Permissions,
    /// Its open files, and its name while it has one.
    holders: usize,
    payer: u32,
    charge: u64,
}

#[derive(Default)]
pub struct Queues {
    entries: BTreeMap<QueueId, Entry>,
    names: BTreeMap<Vec<u8>, QueueId>,
    last_id: u64,
}

fn check_name(name: &[u8]) -> Result<()> {
    match name {
        b"" => Err(Errno::ENOENT),
        b"." | b".." => Err(Errno::EACCES),
        _ if name.contains(&b'/') => Err(Errno::EACCES),
        _ if name.len() > NAME_MAX as usize => Err(Errno::ENAMETOOLONG),
        _ => Ok(()),
    }
}

impl Queues {
    fn entry(&mut self, id: QueueId) -> Result<&mut Entry> {
        self.entries.get_mut(&id).ok_or(Errno::EBADF)
    }

    pub fn get(&mut self, id: QueueId) -> Result<&mut Queue> {
        Ok(&mut self.entry(id)?.queue)
    }

    pub fn open(&mut self, user: &User, name: &[u8], opening: &Opening) -> Result<QueueId> {
        check_name(name)?;
        let creates = opening.flags & O_CREAT != 0;
        let Some(&id) = self.names.get(name) else {
            return if creates { self.create(user, name, opening) } else { Err(Errno::ENOENT) };
        };
        let wanted = match opening.flags & O_ACCMODE {
            _ if creates && opening.flags & O_EXCL != 0 => return Err(Errno::EEXIST),
            O_RDONLY => READ,
            O_WRONLY => WRITE,
            O_RDWR => READ | WRITE,
            _ => return Err(Errno::EINVAL),
        };
        let entry = self.entry(id)?;
        if !user.has(CAP_DAC_OVERRIDE) && !entry.permissions.allow(user, wanted) {
            return Err(Errno::EACCES);
        }
        entry.holders += 1;
        Ok(id)
    }

    fn create(&mut self, user: &User, name: &[u8], opening: &Opening) -> Result<QueueId> {
        let (most_queues, most_messages, longest) = match user.has(CAP_SYS_RESOURCE) {
            true => (HARD_MAX_QUEUES, HARD_CAPACITY, HARD_MESSAGE_SIZE),
            false => (MAX_QUEUES, CAPACITY, MESSAGE_SIZE),
        };
        if self.entries.len() >= most_queues {
            return Err(Errno::ENOSPC);
        }
        let (capacity, message_size) = match opening.sized {
            0 => (CAPACITY, MESSAGE_SIZE),
            _ => (opening.capacity as u64, opening.message_size as u64),
        };
        if !(1..=most_messages).contains(&capacity) || !(1..=longest).contains(&message_size) {
            return Err(Errno::EINVAL);
        }
        let records = capacity + capacity.min(PRIORITIES.into());
        let (payer, charge) = (opening.real_user, capacity * message_size + records * RECORD_SIZE);
        let paid_for = self.entries.values().filter(|entry| entry.payer == payer);
        if paid_for.map(|entry| entry.charge).sum::<u64>() + charge > opening.limit {
            return Err(Errno::EMFILE);
        }

        room::admit(0)?;
        self.last_id += 1;
        let (id, queue) = (QueueId(self.last_id), Queue::new(capacity, message_size));
        let permissions = Permissions::new(user.ids, opening.mode);
        self.entries.insert(id, Entry { queue, permissions, holders: 2, payer, charge });
        self.names.insert(name.to_vec(), id);
        Ok(id)
    }

    pub fn release(&mut self, id: QueueId) -> Result<()> {
        let entry = self.entry(id)?;
        entry.holders -= 1;
        if entry.holders == 0 {
            self.entries.remove(&id);
        }
        Ok(())
    }

    /// The names are as if in a sticky directory of root's.
    pub fn unlink(&mut self, user: &User, name: &[u8]) -> Result<()> {
        check_name(name)?;
        let id = *self.names.get(name).ok_or(Errno::ENOENT)?;
        if !self.entry(id)?.permissions.belong_to(user)
            && user.ids.user != 0
            && !user.has(CAP_FOWNER)
        {
            return Err(Errno::EPERM);
        }
        self.names.remove(name);
        self.release(id)
    }
}
