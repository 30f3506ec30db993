//! The rules that need no guest, through the interface.

use alloc::collections::BTreeSet;

use tessera_interfaces::sysv::semaphore::GETVAL;
use tessera_interfaces::sysv::{Caller, IPC_NOWAIT, Ids, Operation, SEM_UNDO, SystemV, UndoId};
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, Instant, Lease, LeaseMut};

use crate::Sysv;
use crate::control::IPC_RMID;
use crate::registry::{IPC_PRIVATE, index_of};

const IDS: Ids = Ids { user: 5, group: 6 };
const CALLER: Caller = Caller { process: Pid(2), capabilities: 0 };

fn remove_set(sysv: &Sysv, id: i32) -> Result<i32> {
    sysv.control_set(IDS, CALLER, id, IPC_RMID, Lease::new(&[]), LeaseMut::new(&mut []))
}

fn operate(sysv: &Sysv, id: i32, changes: &[(u16, i16)]) -> Result<()> {
    let flags = SEM_UNDO | IPC_NOWAIT as u16;
    let operations =
        changes.iter().map(|&(semaphore, change)| Operation { semaphore, change, flags });
    let operations: alloc::vec::Vec<_> = operations.collect();
    sysv.operate(IDS, CALLER, id, &operations, UndoId(1), Instant::NEVER)
}

#[test]
fn indexes_are_reused_and_ids_are_not() {
    let (sysv, mut seen) = (Sysv::default(), BTreeSet::new());
    for _ in 0..1000 {
        let id = sysv.get_set(IDS, CALLER, IPC_PRIVATE, 1, 0o600).unwrap();
        assert!(seen.insert(id) && index_of(id) < 64);
        assert_eq!((remove_set(&sysv, id), remove_set(&sysv, id)), (Ok(0), Err(Errno::EINVAL)));
    }
}

#[test]
fn operations_that_fail_leave_values_and_adjustments_as_they_were() {
    let sysv = Sysv::default();
    let id = sysv.get_set(IDS, CALLER, IPC_PRIVATE, 2, 0o600).unwrap();
    let values = || [0, 1].map(|n| sysv.control_semaphore(IDS, CALLER, id, n, GETVAL, 0).unwrap());
    assert_eq!(operate(&sysv, id, &[(1, 0), (0, 3), (0, -1)]), Ok(()));
    assert_eq!(operate(&sysv, id, &[(1, 0), (1, 9), (0, -2), (0, -1)]), Err(Errno::EAGAIN));
    assert_eq!(operate(&sysv, id, &[(1, 1), (0, i16::MAX)]), Err(Errno::ERANGE));
    assert_eq!(values(), [2, 0]);
    sysv.undo(UndoId(1), CALLER.process).unwrap();
    assert_eq!(values(), [0, 0]);
}

#[test]
fn a_removed_set_leaves_nothing_to_undo() {
    let sysv = Sysv::default();
    let id = sysv.get_set(IDS, CALLER, IPC_PRIVATE, 1, 0o600).unwrap();
    operate(&sysv, id, &[(0, 1)]).unwrap();
    remove_set(&sysv, id).unwrap();
    assert!(sysv.undoers.lock().is_empty());
}
