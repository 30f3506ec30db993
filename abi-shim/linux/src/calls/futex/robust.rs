//! What an ending thread does to the futexes that it holds, and to its own word.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};
use tessera_core::app;
use tessera_interfaces::processes::Persona;
use tessera_runtime::{Errno, token};
use zerocopy::{FromBytes, IntoBytes};

use super::{ANY, Word, key, update, wake};
use crate::task::Task;
use crate::user::{UserPtr, require};
use crate::{PROCESSES, Pid, Result};

/// `struct robust_list_head`. The lowest bit of a link marks a priority-inheritance futex.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct RobustList {
    first: u64,
    word_offset: u64,
    pending: u64,
}

pub fn set_tid_address(task: &mut Task, word: Word) -> Result<Pid> {
    task.tid_word = word;
    Ok(task.tid())
}

pub fn set_robust_list(task: &mut Task, list: UserPtr<RobustList>, len: usize) -> Result<()> {
    require(len == size_of::<RobustList>())?;
    task.persona.robust_list.store(list.address(), Relaxed);
    Ok(())
}

pub fn get_robust_list(
    task: &mut Task,
    thread: u32,
    list: UserPtr<u64>,
    len: UserPtr<usize>,
) -> Result<()> {
    let thread =
        if thread == 0 { task.thread } else { PROCESSES.find_thread(Pid(thread), true)? };
    let persona = token::record::<Persona>(thread.0).ok_or(Errno::ESRCH)?;
    len.write(&size_of::<RobustList>())?;
    list.write(&persona.robust_list.load(Relaxed))
}

/// Tells those who wait on the thread `tid`, or on its locks, that it is leaving its address space.
pub fn abandon(task: &mut Task, tid: Pid) {
    let list = UserPtr::new(task.persona.robust_list.swap(0, Relaxed));
    if !list.is_null() {
        let _ = abandon_locks(task, tid, list);
    }
    let word = core::mem::replace(&mut task.tid_word, UserPtr::NULL);
    if !word.is_null() && task.shares_space() && word.write(&0).is_ok() {
        let _ = wake_one(task, word);
    }
}

fn wake_one(task: &Task, word: Word) -> Result<()> {
    wake(key(task, word, false)?, 1, ANY);
    Ok(())
}

fn abandon_locks(task: &Task, tid: Pid, list: UserPtr<RobustList>) -> Result<()> {
    let RobustList { first, word_offset, pending } = list.read()?;
    let abandon_lock = |link: u64| {
        let word = Word::new((link & !1).wrapping_add(word_offset));
        require(word.address().is_multiple_of(4))?;
        let held = |value| value & FUTEX_TID_MASK == tid.0;
        let old = update(word, |old| held(old).then_some(old & FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
        // A pending lock with no owner was released, but its waiter perhaps not yet woken.
        let released = link == pending && old & FUTEX_TID_MASK == 0;
        if released || held(old) && old & FUTEX_WAITERS != 0 {
            wake_one(task, word)
        } else {
            Ok(())
        }
    };
    let mut link = first;
    for _ in 0..ROBUST_LIST_LIMIT {
        if link & !1 == list.address() {
            break;
        }
        let next = UserPtr::<u64>::new(link & !1).read();
        if link != pending {
            abandon_lock(link)?;
        }
        link = next?;
        app::preemption_point();
    }
    if pending == 0 { Ok(()) } else { abandon_lock(pending) }
}
