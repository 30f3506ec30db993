//! Futexes, on the core's wait queues, and what an ending thread does to those it holds.

use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY as ANY, FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_OP_ADD,
    FUTEX_OP_ANDN, FUTEX_OP_CMP_EQ, FUTEX_OP_CMP_GE, FUTEX_OP_CMP_GT, FUTEX_OP_CMP_LE,
    FUTEX_OP_CMP_LT, FUTEX_OP_CMP_NE, FUTEX_OP_OPARG_SHIFT, FUTEX_OP_OR, FUTEX_OP_SET,
    FUTEX_OP_XOR, FUTEX_OWNER_DIED, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_TID_MASK, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAITERS, FUTEX_WAKE, FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
    ROBUST_LIST_LIMIT,
};
use tessera_core::app::{self, Key};
use tessera_runtime::abi::Error;
use tessera_runtime::{Errno, Instant, Wait};
use zerocopy::{FromBytes, IntoBytes};

use crate::task::Task;
use crate::timespec::{Timespec, at_wall_clock};
use crate::user::{UserPtr, require};
use crate::{MEMORY, Pid, Result};

type Word = UserPtr<u32>;

/// `struct robust_list_head`. The lowest bit of a link marks a priority-inheritance futex.
#[repr(C)]
#[derive(FromBytes, IntoBytes)]
pub struct RobustList {
    first: u64,
    word_offset: u64,
    pending: u64,
}

fn key(task: &Task, word: Word, private: bool) -> Result<Key> {
    require(word.address().is_multiple_of(4))?;
    word.cast::<u8>().checked_len(4)?;
    let (offset, object) = if private {
        (word.address(), 0)
    } else {
        MEMORY.identify(task.space.id, word.address())?
    };
    // Objects' numbers fit in 32 bits, and spaces go above them.
    let object = if object == 0 { u64::from(task.space.id.0) << 32 } else { object.into() };
    Ok(Key { object, offset })
}

/// Linux wakes one waiter even when asked for none.
fn wake(key: Key, count: u32, mask: u32) -> usize {
    app::wake(key, (count as i32).max(1) as usize, mask)
}

/// Changes a word atomically, unless `change` declines, and returns what it held.
fn update(word: Word, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
    let mut old = word.read()?;
    while let Some(new) = change(old) {
        match app::compare_exchange(word.address(), old, new)? {
            found if found == old => break,
            found => old = found,
        }
        app::preemption_point();
    }
    Ok(old)
}

/// `fourth` is a timeout or a second count, and `third` a mask, a value or an operation.
pub fn futex(
    task: &mut Task,
    word: Word,
    operation: u32,
    value: u32,
    fourth: u64,
    other: Word,
    third: u32,
) -> Result<usize> {
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let (private, wall) =
        (operation & FUTEX_PRIVATE_FLAG != 0, operation & FUTEX_CLOCK_REALTIME != 0);
    let timeout = UserPtr::<Timespec>::new(fourth);
    match command {
        FUTEX_WAIT_BITSET => {
            let deadline = match timeout.read_optional()? {
                Some(time) if wall => at_wall_clock(time.nanos()?),
                Some(time) => Instant(time.nanos()?),
                None => Instant::NEVER,
            };
            require(third != 0)?;
            wait(task, word, private, value, third, deadline)
        }
        _ if wall => Err(Errno::ENOSYS),
        FUTEX_WAIT => {
            let deadline = task.deadline(|| timeout.deadline())?;
            wait(task, word, private, value, ANY, deadline)
        }
        FUTEX_WAKE => Ok(wake(key(task, word, private)?, value, ANY)),
        FUTEX_WAKE_BITSET => {
            require(third != 0)?;
            Ok(wake(key(task, word, private)?, value, third))
        }
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            require(value as i32 >= 0 && fourth as i32 >= 0)?;
            let (from, to) = (key(task, word, private)?, key(task, other, private)?);
            if command == FUTEX_CMP_REQUEUE && word.read()? != third {
                return Err(Errno::EAGAIN);
            }
            let woken = app::wake(from, value as usize, ANY);
            Ok(woken + app::requeue(from, to, fourth as u32 as usize))
        }
        FUTEX_WAKE_OP => {
            let (first, second) = (key(task, word, private)?, key(task, other, private)?);
            let both = operate(other, third)?;
            let woken = wake(first, value, ANY);
            Ok(woken + if both { wake(second, fourth as u32, ANY) } else { 0 })
        }
        _ => Err(Errno::ENOSYS),
    }
}

fn wait(
    task: &mut Task,
    word: Word,
    private: bool,
    expected: u32,
    mask: u32,
    deadline: Instant,
) -> Result<usize> {
    let key = key(task, word, private)?;
    match app::wait(key, word.address(), expected, mask, Wait::Interruptible, deadline) {
        Ok(()) => Ok(0),
        Err(Error::Busy) => Err(Errno::EAGAIN),
        Err(Error::Interrupted) if deadline != Instant::NEVER => Err(task.resume_until(deadline)),
        Err(error) => Err(error.into()),
    }
}

/// Carries out `FUTEX_WAKE_OP`'s change, and makes its comparison with the old value.
fn operate(word: Word, encoded: u32) -> Result<bool> {
    // Both operands are signed fields of 12 bits.
    let (operand, bound) = (((encoded << 8) as i32 >> 20) as u32, (encoded << 20) as i32 >> 20);
    let shifted = encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0;
    let operand = if shifted { 1 << (operand & 31) } else { operand };
    let change: fn(u32, u32) -> u32 = match encoded >> 28 & 7 {
        FUTEX_OP_SET => |_, operand| operand,
        FUTEX_OP_ADD => u32::wrapping_add,
        FUTEX_OP_OR => |old, operand| old | operand,
        FUTEX_OP_ANDN => |old, operand| old & !operand,
        FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(Errno::ENOSYS),
    };
    let old = update(word, |old| Some(change(old, operand)))? as i32;
    match encoded >> 24 & 15 {
        FUTEX_OP_CMP_EQ => Ok(old == bound),
        FUTEX_OP_CMP_NE => Ok(old != bound),
        FUTEX_OP_CMP_LT => Ok(old < bound),
        FUTEX_OP_CMP_LE => Ok(old <= bound),
        FUTEX_OP_CMP_GT => Ok(old > bound),
        FUTEX_OP_CMP_GE => Ok(old >= bound),
        _ => Err(Errno::ENOSYS),
    }
}

pub fn set_tid_address(task: &mut Task, word: Word) -> Result<Pid> {
    task.tid_word = word;
    Ok(task.tid())
}

pub fn set_robust_list(task: &mut Task, list: UserPtr<RobustList>, len: usize) -> Result<()> {
    require(len == size_of::<RobustList>())?;
    task.robust_list = list;
    Ok(())
}

pub fn get_robust_list(
    task: &mut Task,
    thread: u32,
    list: UserPtr<u64>,
    len: UserPtr<usize>,
) -> Result<()> {
    if thread != 0 && thread != task.tid().0 {
        return Err(Errno::EPERM);
    }
    len.write(&size_of::<RobustList>())?;
    list.write(&task.robust_list.address())
}

/// Tells those who wait on the thread `tid`, or on its locks, that it is leaving its address space.
pub fn abandon(task: &mut Task, tid: Pid) {
    let list = core::mem::replace(&mut task.robust_list, UserPtr::NULL);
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
