//! System V's messages, semaphores and shared memory, which sysv keeps.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::{CAP_IPC_LOCK, MAP_FIXED, MAP_FIXED_NOREPLACE, RLIMIT_MEMLOCK};
use tessera_interfaces::blocks::BlockAccess;
use tessera_interfaces::sysv::segment::{SHM_EXEC, SHM_LOCK, SHM_RDONLY, SHM_REMAP, SHM_RND};
use tessera_interfaces::sysv::semaphore::{GETNCNT, GETPID, GETVAL, GETZCNT, SETVAL};
use tessera_interfaces::sysv::{
    Caller, Ids, MAX_MESSAGE, MAX_OPERATIONS, Operation, SEM_UNDO, SystemV, UndoId,
};
use tessera_runtime::abi::layout::PAGE_SIZE;
use tessera_runtime::sync::Once;
use tessera_runtime::{Access, Errno, Lease, LeaseMut, Peer};

use crate::signal::restart;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{UserPtr, reach, require};
use crate::{Pid, Result};

static SYSV: Peer<dyn SystemV> = Peer::new();
static BLOCKS: Peer<dyn BlockAccess> = Peer::new();

/// Places among a persona's ids.
const EFFECTIVE: usize = 1;
pub const FILE_SYSTEM: usize = 3;
/// A message's type, which comes before its text.
const TYPE_SIZE: usize = size_of::<i64>();
/// As much as any `ctl` command reads or writes.
const CONTROL_SIZE: usize = 1 << 16;

impl Task {
    pub fn ipc_ids(&self, which: usize) -> Ids {
        let [user, group] =
            [&self.persona.uids, &self.persona.gids].map(|ids| ids[which].load(Relaxed));
        Ids { user, group }
    }

    fn ids(&self) -> Ids {
        self.ipc_ids(EFFECTIVE)
    }

    pub fn ipc_caller(&self) -> Caller {
        Caller { process: self.pid(), capabilities: self.persona.capabilities.load(Relaxed) as u32 }
    }

    /// It is made when it is first needed, for a semaphore or to share with a new thread.
    pub fn undo_list(&mut self) -> &Arc<UndoList> {
        self.undo_list.get_or_insert_default()
    }
}

/// The `SEM_UNDO` adjustments of the tasks of a `CLONE_SYSVSEM`. sysv hears of it only once it is used.
#[derive(Default)]
pub struct UndoList(Once<(UndoId, Pid)>);

impl UndoList {
    fn id(&self, process: Pid) -> UndoId {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.0.get_or_init(|| (UndoId(NEXT.fetch_add(1, Relaxed)), process)).0
    }
}

impl Drop for UndoList {
    fn drop(&mut self) {
        if let Some(&(id, process)) = self.0.get() {
            let _ = SYSV.undo(id, process);
        }
    }
}

/// `SA_RESTART` restarts none of these calls.
fn interrupted_as(code: Errno) -> impl Fn(Errno) -> Errno {
    move |errno| if errno == Errno::EINTR { code } else { errno }
}

/// The range is checked when it is used: for some commands the argument is no address.
fn control_buffer(address: u64) -> (Lease<'static>, LeaseMut<'static>) {
    let len = reach(address, CONTROL_SIZE);
    (Lease::application(address, len), LeaseMut::application(address, len))
}

pub fn msgget(task: &mut Task, key: i32, flags: u32) -> Result<i32> {
    SYSV.get_queue(task.ids(), task.ipc_caller(), key, flags)
}

pub fn msgsnd(task: &mut Task, id: i32, from: UserPtr<u8>, len: usize, flags: u32) -> Result<()> {
    require(len <= MAX_MESSAGE)?;
    SYSV.send(task.ids(), task.ipc_caller(), id, from.lend(TYPE_SIZE + len)?, flags)
        .map_err(interrupted_as(restart::UNLESS_HANDLED))
}

pub fn msgrcv(
    task: &mut Task,
    id: i32,
    into: u64,
    len: i64,
    kind: i64,
    flags: u32,
) -> Result<usize> {
    require(len >= 0)?;
    let into = LeaseMut::application(into, TYPE_SIZE + MAX_MESSAGE.min(len as usize));
    SYSV.receive(task.ids(), task.ipc_caller(), id, into, kind, flags)
        .map_err(interrupted_as(restart::UNLESS_HANDLED))
}

pub fn msgctl(task: &mut Task, id: i32, command: u32, buffer: u64) -> Result<i32> {
    let (input, output) = control_buffer(buffer);
    SYSV.control_queue(task.ids(), task.ipc_caller(), id, command, input, output)
}

pub fn semget(task: &mut Task, key: i32, count: i32, flags: u32) -> Result<i32> {
    SYSV.get_set(task.ids(), task.ipc_caller(), key, count, flags)
}

pub fn semop(task: &mut Task, id: i32, operations: UserPtr<Operation>, count: u32) -> Result<()> {
    semtimedop(task, id, operations, count, UserPtr::NULL)
}

pub fn semtimedop(
    task: &mut Task,
    id: i32,
    place: UserPtr<Operation>,
    count: u32,
    timeout: UserPtr<Timespec>,
) -> Result<()> {
    let (ids, caller, deadline) = (task.ids(), task.ipc_caller(), timeout.deadline()?);
    let mut undo_for = |operations: &[Operation]| {
        let undoes = operations.iter().any(|operation| operation.flags & SEM_UNDO != 0);
        if undoes { task.undo_list().id(caller.process) } else { UndoId::default() }
    };
    let outcome = match count as usize {
        0 => Err(Errno::EINVAL),
        1 => {
            let operation = place.read()?;
            SYSV.operate_once(ids, caller, id, operation, undo_for(&[operation]), deadline)
        }
        count @ ..=MAX_OPERATIONS => {
            let operations = place.read_vec(count)?;
            SYSV.operate(ids, caller, id, &operations, undo_for(&operations), deadline)
        }
        _ => Err(Errno::E2BIG),
    };
    outcome.map_err(interrupted_as(restart::NEVER))
}

pub fn semctl(task: &mut Task, id: i32, number: i32, command: u32, argument: u64) -> Result<i32> {
    let (ids, caller, (input, output)) = (task.ids(), task.ipc_caller(), control_buffer(argument));
    match command {
        GETPID | GETVAL | GETNCNT | GETZCNT | SETVAL => {
            SYSV.control_semaphore(ids, caller, id, number, command, argument as i32)
        }
        _ => SYSV.control_set(ids, caller, id, command, input, output),
    }
}

pub fn shmget(task: &mut Task, key: i32, size: u64, flags: u32) -> Result<i32> {
    SYSV.get_segment(task.ids(), task.ipc_caller(), key, size, flags)
}

pub fn shmat(task: &mut Task, id: i32, address: u64, flags: u32) -> Result<u64> {
    let (start, replaces) = (address & !(PAGE_SIZE as u64 - 1), flags & SHM_REMAP != 0);
    require((start == address || flags & SHM_RND != 0) && (start != 0 || !replaces))?;
    let block = SYSV.attach(task.ids(), task.ipc_caller(), id, flags)?;
    let placement = match (address, start) {
        (0, _) => 0,
        (_, 0) => return Err(Errno::EPERM),
        _ if replaces => MAP_FIXED,
        _ => MAP_FIXED_NOREPLACE,
    };
    let mut access = Access::READ;
    access.set(Access::WRITE, flags & SHM_RDONLY == 0);
    access.set(Access::EXECUTE, flags & SHM_EXEC != 0);
    let attached = BLOCKS.attach(task.space.id, block, start, access, placement);
    attached.map_err(|errno| if errno == Errno::EEXIST { Errno::EINVAL } else { errno })
}

pub fn shmdt(task: &mut Task, address: u64) -> Result<()> {
    require(address.is_multiple_of(PAGE_SIZE as u64))?;
    if let Some((id, _)) = BLOCKS.detach(task.space.id, address)?.segment() {
        // The segment may have gone with this mapping.
        let _ = SYSV.note_detach(id, task.pid());
    }
    Ok(())
}

pub fn shmctl(task: &mut Task, id: i32, command: u32, buffer: u64) -> Result<i32> {
    if command == SHM_LOCK && task.limit(RLIMIT_MEMLOCK) == 0 && !task.is_capable(CAP_IPC_LOCK) {
        return Err(Errno::EPERM);
    }
    let (input, output) = control_buffer(buffer);
    SYSV.control_segment(task.ids(), task.ipc_caller(), id, command, input, output)
}
