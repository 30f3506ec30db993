//! One set of semaphores. Whoever changes it also carries out the operations that were waiting for
//! that, so a waiter cannot miss a value that lasts only a moment.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use tessera_interfaces::sysv::{IPC_NOWAIT, Operation, SEM_UNDO, UndoId};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::Errno;
use tessera_runtime::sync::{Condvar, Once};

use crate::room;
use crate::timestamp;

pub const MAX_VALUE: i32 = i16::MAX as i32;

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: i32,
    /// Who last operated on it.
    pub process: Pid,
}

/// How a wait ends.
#[derive(Default)]
pub struct Ticket {
    pub outcome: Once<Result<()>>,
    pub settled: Condvar,
}

/// Waits that have ended. Dropping it wakes them, which is best done with no lock held.
#[derive(Default)]
pub struct Woken(Vec<Arc<Ticket>>);

impl Woken {
    fn add(&mut self, waiter: Waiter, outcome: Result<()>) {
        waiter.ticket.outcome.get_or_init(|| outcome);
        self.0.push(waiter.ticket);
    }
}

impl Drop for Woken {
    #[inline]
    fn drop(&mut self) {
        self.0.iter().for_each(|ticket| ticket.settled.notify_all());
    }
}

pub struct Waiter {
    pub operations: room::Array<Operation>,
    /// The one that cannot be done yet.
    pub obstacle: Operation,
    pub process: Pid,
    pub undo: UndoId,
    pub ticket: Arc<Ticket>,
}

pub fn alters(operations: &[Operation]) -> bool {
    operations.iter().any(|operation| operation.change != 0)
}

pub struct Values {
    pub semaphores: room::Array<Semaphore>,
    /// What is added to each when those threads end.
    pub adjustments: BTreeMap<UndoId, room::Array<i16>>,
    pub operated: u64,
}

impl Values {
    /// Does all of the operations, or none and returns the one that must wait.
    pub fn perform(
        &mut self,
        operations: &[Operation],
        process: Pid,
        undo: UndoId,
    ) -> Result<Option<Operation>> {
        for (done, operation) in operations.iter().enumerate() {
            let outcome = self.change(operation, operation.change.into(), undo);
            if outcome == Ok(true) {
                continue;
            }
            for earlier in operations[..done].iter().rev().filter(|earlier| earlier.change != 0) {
                self.change(earlier, -i32::from(earlier.change), undo)?;
            }
            let waits = u32::from(operation.flags) & IPC_NOWAIT == 0;
            return outcome.and(if waits { Ok(Some(*operation)) } else { Err(Errno::EAGAIN) });
        }
        for operation in operations {
            self.semaphores[usize::from(operation.semaphore)].process = process;
        }
        self.operated = timestamp();
        Ok(None)
    }

    /// Returns whether it could.
    fn change(&mut self, operation: &Operation, by: i32, undo: UndoId) -> Result<bool> {
        let number = usize::from(operation.semaphore);
        let value = self.semaphores[number].value + by;
        if value < 0 || by == 0 && value != 0 {
            return Ok(false);
        }
        if value > MAX_VALUE {
            return Err(Errno::ERANGE);
        }
        if operation.flags & SEM_UNDO != 0
            && let Some(adjustments) = self.adjustments.get_mut(&undo)
        {
            let adjustment = i32::from(adjustments[number]) - by;
            adjustments[number] = adjustment.try_into().map_err(|_| Errno::ERANGE)?;
        }
        self.semaphores[number].value = value;
        Ok(true)
    }

    /// A value that is set outright is not undone.
    pub fn assign(&mut self, number: usize, value: i32, process: Pid) {
        self.semaphores[number] = Semaphore { value, process };
        self.adjustments.values_mut().for_each(|adjustments| adjustments[number] = 0);
    }

    pub fn undo(&mut self, undo: UndoId, process: Pid) {
        let Some(adjustments) = self.adjustments.remove(&undo) else { return };
        for (semaphore, &adjustment) in self.semaphores.iter_mut().zip(adjustments.iter()) {
            if adjustment != 0 {
                let value = (semaphore.value + i32::from(adjustment)).clamp(0, MAX_VALUE);
                *semaphore = Semaphore { value, process };
            }
        }
        self.operated = timestamp();
    }
}

pub struct Set {
    pub values: Values,
    /// Oldest first.
    pub waiters: Vec<Waiter>,
}

impl Set {
    pub fn new(count: usize) -> Result<Self> {
        let (semaphores, adjustments) = (room::zeroed(count)?, BTreeMap::new());
        Ok(Self { values: Values { semaphores, adjustments, operated: 0 }, waiters: Vec::new() })
    }

    /// Follows a change. Those who only wait for zero see each state before anyone alters it.
    #[inline]
    pub fn serve_waiters(&mut self, woken: &mut Woken) {
        while !self.waiters.is_empty() {
            while self.serve_one(false, woken) {}
            if !self.serve_one(true, woken) {
                break;
            }
        }
    }

    fn serve_one(&mut self, altering: bool, woken: &mut Woken) -> bool {
        for (at, waiter) in self.waiters.iter_mut().enumerate() {
            if alters(&waiter.operations) == altering {
                match self.values.perform(&waiter.operations, waiter.process, waiter.undo) {
                    Ok(Some(obstacle)) => waiter.obstacle = obstacle,
                    outcome => {
                        woken.add(self.waiters.remove(at), outcome.map(drop));
                        return true;
                    }
                }
            }
        }
        false
    }

    pub fn abandon(self) -> Woken {
        let mut woken = Woken::default();
        self.waiters.into_iter().for_each(|waiter| woken.add(waiter, Err(Errno::EIDRM)));
        woken
    }
}
