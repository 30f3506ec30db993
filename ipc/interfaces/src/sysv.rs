//! System V's messages, semaphores and shared memory: served by sysv, for the shim.

use tessera_runtime::{Instant, Lease, LeaseMut, Word, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::blocks::BlockId;
use crate::{Pid, Result};

// The limits are Linux's defaults.
pub const MAX_QUEUES: usize = 32000;
pub const MAX_MESSAGE: usize = 8192;
/// The bytes that a new queue holds, and the most that may be set without privilege.
pub const QUEUE_CAPACITY: u64 = 16384;
pub const MAX_SETS: i32 = 32000;
pub const MAX_SET_SIZE: i32 = 32000;
/// In one `semop`.
pub const MAX_OPERATIONS: usize = 500;
pub const MAX_SEGMENTS: usize = 4096;
/// Both the bytes of one segment and the pages of all, so in effect there is no limit.
pub const MAX_SHARED: u64 = u64::MAX - (1 << 24);

pub const IPC_NOWAIT: u32 = 0o4000;
pub const SEM_UNDO: u16 = 0x1000;

/// The ids that the caller acts with. With [`Caller`], it spares a call to proc.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ids {
    pub user: u32,
    pub group: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub process: Pid,
    /// The first 32 of its effective capabilities.
    pub capabilities: u32,
}

impl Word for Ids {
    fn into_word(self) -> u64 {
        u64::from(self.group) << 32 | u64::from(self.user)
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(Self { user: word as u32, group: (word >> 32) as u32 })
    }
}

impl Word for Caller {
    fn into_word(self) -> u64 {
        u64::from(self.capabilities) << 32 | u64::from(self.process.0)
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(Self { process: Pid(word as u32), capabilities: (word >> 32) as u32 })
    }
}

/// Linux's `struct sembuf`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Operation {
    pub semaphore: u16,
    pub change: i16,
    pub flags: u16,
}

impl Word for Operation {
    fn into_word(self) -> u64 {
        u64::from(self.flags) << 32
            | u64::from(self.change as u16) << 16
            | u64::from(self.semaphore)
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(Self {
            semaphore: word as u16,
            change: (word >> 16) as i16,
            flags: (word >> 32) as u16,
        })
    }
}

/// Names the threads that share their `SEM_UNDO` adjustments. The shim chooses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UndoId(pub u64);

word!(newtype UndoId);

/// Unless a method says otherwise, it is the Linux call that it names, with that call's checks. For
/// a `ctl` call, `input` and `output` both start at its buffer, and may run on past it.
#[interface("sysv")]
pub trait SystemV {
    /// `msgget`.
    fn get_queue(&self, ids: Ids, caller: Caller, key: i32, flags: u32) -> Result<i32>;
    /// `msgsnd`. A message is its type and then its text.
    fn send(&self, ids: Ids, caller: Caller, id: i32, message: Lease<'_>, flags: u32)
    -> Result<()>;
    /// `msgrcv`.
    fn receive(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        message: LeaseMut<'_>,
        kind: i64,
        flags: u32,
    ) -> Result<usize>;
    /// `msgctl`.
    fn control_queue(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32>;

    /// `semget`.
    fn get_set(&self, ids: Ids, caller: Caller, key: i32, count: i32, flags: u32) -> Result<i32>;
    /// `semtimedop`. `undo` counts only for operations with `SEM_UNDO`.
    fn operate(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        operations: &[Operation],
        undo: UndoId,
        deadline: Instant,
    ) -> Result<()>;
    /// The same for one operation, which needs no copy.
    fn operate_once(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        operation: Operation,
        undo: UndoId,
        deadline: Instant,
    ) -> Result<()>;
    /// Makes the adjustments of threads that have all ended.
    fn undo(&self, undo: UndoId, process: Pid) -> Result<()>;
    /// `semctl`, for the commands on one semaphore.
    fn control_semaphore(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        number: i32,
        command: u32,
        value: i32,
    ) -> Result<i32>;
    /// `semctl`, for the others.
    fn control_set(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32>;

    /// `shmget`.
    fn get_segment(&self, ids: Ids, caller: Caller, key: i32, size: u64, flags: u32)
    -> Result<i32>;
    /// The checks of `shmat`. The shim has mem map the block.
    fn attach(&self, ids: Ids, caller: Caller, id: i32, flags: u32) -> Result<BlockId>;
    /// Follows a `shmdt`.
    fn note_detach(&self, id: i32, process: Pid) -> Result<()>;
    /// `shmctl`. The shim checks `RLIMIT_MEMLOCK`.
    fn control_segment(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32>;
}

/// `semctl`'s commands on one semaphore.
pub mod semaphore {
    pub const GETPID: u32 = 11;
    pub const GETVAL: u32 = 12;
    pub const GETNCNT: u32 = 14;
    pub const GETZCNT: u32 = 15;
    pub const SETVAL: u32 = 16;
}

/// `shmat`'s flags, and a command of `shmctl`.
pub mod segment {
    pub const SHM_RDONLY: u32 = 0o10000;
    pub const SHM_RND: u32 = 0o20000;
    pub const SHM_REMAP: u32 = 0o40000;
    pub const SHM_EXEC: u32 = 0o100000;
    pub const SHM_LOCK: u32 = 11;
}

/// What sysv needs of proc. "The caller" is the application's thread.
#[interface("callers")]
pub trait Callers {
    /// Whether the caller has this supplementary group.
    fn has_group(&self, group: u32) -> Result<bool>;
    /// Sends a process the signal that it asked for, to say that the caller has queued a message.
    fn announce_message(&self, process: Pid, signal: u32, value: u64) -> Result<()>;
}
