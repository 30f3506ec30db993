//! The System V interface, for the shim.

use tessera_interfaces::blocks::BlockId;
use tessera_interfaces::sysv::{Caller, Ids, Operation, SystemV, UndoId};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Instant, Lease, LeaseMut};

use crate::Sysv;
use crate::control::Buffer;

impl SystemV for Sysv {
    fn get_queue(&self, ids: Ids, caller: Caller, key: i32, flags: u32) -> Result<i32> {
        self.msgget(&self.user(ids, caller), key, flags)
    }

    fn send(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        message: Lease<'_>,
        flags: u32,
    ) -> Result<()> {
        self.msgsnd(&self.user(ids, caller), id, message, flags)
    }

    fn receive(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        message: LeaseMut<'_>,
        kind: i64,
        flags: u32,
    ) -> Result<usize> {
        self.msgrcv(&self.user(ids, caller), id, message, kind, flags)
    }

    fn control_queue(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32> {
        self.control(&self.queues, &self.user(ids, caller), id, command, Buffer { input, output })
    }

    fn get_set(&self, ids: Ids, caller: Caller, key: i32, count: i32, flags: u32) -> Result<i32> {
        self.semget(&self.user(ids, caller), key, count, flags)
    }

    fn operate(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        operations: &[Operation],
        undo: UndoId,
        deadline: Instant,
    ) -> Result<()> {
        self.semop(&self.user(ids, caller), id, operations, undo, deadline)
    }

    fn operate_once(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        operation: Operation,
        undo: UndoId,
        deadline: Instant,
    ) -> Result<()> {
        self.semop(&self.user(ids, caller), id, &[operation], undo, deadline)
    }

    fn undo(&self, undo: UndoId, process: Pid) -> Result<()> {
        self.undo_operations(undo, process);
        Ok(())
    }

    fn control_semaphore(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        number: i32,
        command: u32,
        value: i32,
    ) -> Result<i32> {
        self.semctl_one(&self.user(ids, caller), id, number as usize, command, value)
    }

    fn control_set(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32> {
        self.semctl(&self.user(ids, caller), id, command, Buffer { input, output })
    }

    fn get_segment(
        &self,
        ids: Ids,
        caller: Caller,
        key: i32,
        size: u64,
        flags: u32,
    ) -> Result<i32> {
        self.shmget(&self.user(ids, caller), key, size, flags)
    }

    fn attach(&self, ids: Ids, caller: Caller, id: i32, flags: u32) -> Result<BlockId> {
        self.shmat(&self.user(ids, caller), id, flags)
    }

    fn note_detach(&self, id: i32, process: Pid) -> Result<()> {
        self.shmdt(id, process)
    }

    fn control_segment(
        &self,
        ids: Ids,
        caller: Caller,
        id: i32,
        command: u32,
        input: Lease<'_>,
        output: LeaseMut<'_>,
    ) -> Result<i32> {
        self.shmctl(&self.user(ids, caller), id, command, Buffer { input, output })
    }
}
