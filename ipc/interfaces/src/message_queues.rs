//! POSIX message queues: served by sysv, for the shim.

use tessera_runtime::{Instant, Lease, LeaseMut, interface, word};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::readiness::ListId;
use crate::sysv::{Caller, Ids};
use crate::{Pid, Result};

/// Linux's defaults, which are also the most that may be had without privilege.
pub const CAPACITY: u64 = 10;
pub const MESSAGE_SIZE: u64 = 8192;
pub const MAX_QUEUES: usize = 256;
/// Every priority is below this.
pub const PRIORITIES: u32 = 32768;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId(pub u64);

word!(newtype QueueId);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Opening {
    /// `O_*`.
    pub flags: u32,
    /// The rest is for a queue that this creates. The umask has been applied.
    pub mode: u32,
    /// Not 0 if `capacity` and `message_size` count.
    pub sized: u32,
    /// Whose `RLIMIT_MSGQUEUE` it is charged to, and that limit.
    pub real_user: u32,
    pub limit: u64,
    pub capacity: i64,
    pub message_size: i64,
}

/// What a process wants when a message comes to an empty queue.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Notice {
    pub value: u64,
    /// 0 for none.
    pub signal: u32,
    /// `SIGEV_SIGNAL` or `SIGEV_NONE`.
    pub method: u32,
    /// 0 if nobody has asked.
    pub process: Pid,
    pub padding: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct QueueStatus {
    pub capacity: u64,
    pub message_size: u64,
    pub messages: u64,
    pub bytes: u64,
    pub notice: Notice,
}

/// Each method is the Linux call that it names. The shim keeps what belongs to an open file: whether
/// it may send or receive, and whether it waits. Waits end with a restartable `EINTR`.
#[interface("message-queues")]
pub trait MessageQueues {
    /// `mq_open`. The caller must close it.
    fn open(&self, ids: Ids, caller: Caller, name: &[u8], opening: &Opening) -> Result<QueueId>;
    /// `list` is the one that the open file was watched with, if any.
    fn close(&self, queue: QueueId, list: ListId) -> Result<()>;
    /// `mq_unlink`.
    fn unlink(&self, ids: Ids, caller: Caller, name: &[u8]) -> Result<()>;
    /// `mq_timedsend`.
    fn send(
        &self,
        queue: QueueId,
        message: Lease<'_>,
        priority: u32,
        nonblocking: bool,
        deadline: Instant,
    ) -> Result<()>;
    /// `mq_timedreceive`. Returns the length and the priority.
    fn receive(
        &self,
        queue: QueueId,
        into: LeaseMut<'_>,
        nonblocking: bool,
        deadline: Instant,
    ) -> Result<(usize, u32)>;
    fn status(&self, queue: QueueId, status: &mut QueueStatus) -> Result<()>;
    /// `mq_notify`.
    fn request_notice(&self, queue: QueueId, notice: &Notice) -> Result<()>;
    /// Does nothing unless the request is `process`'s.
    fn cancel_notice(&self, queue: QueueId, process: Pid) -> Result<()>;
    fn watch(&self, queue: QueueId, list: ListId) -> Result<()>;
}
