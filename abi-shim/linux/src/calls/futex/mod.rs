//! Futexes, on the core's wait queues.

pub mod inherit;
pub mod robust;
pub mod vector;

use linux_raw_sys::general::{
    FUTEX_BITSET_MATCH_ANY as ANY, FUTEX_CLOCK_REALTIME, FUTEX_CMP_REQUEUE, FUTEX_CMP_REQUEUE_PI,
    FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_OP_ADD, FUTEX_OP_ANDN, FUTEX_OP_CMP_EQ, FUTEX_OP_CMP_GE,
    FUTEX_OP_CMP_GT, FUTEX_OP_CMP_LE, FUTEX_OP_CMP_LT, FUTEX_OP_CMP_NE, FUTEX_OP_OPARG_SHIFT,
    FUTEX_OP_OR, FUTEX_OP_SET, FUTEX_OP_XOR, FUTEX_PRIVATE_FLAG, FUTEX_REQUEUE, FUTEX_TRYLOCK_PI,
    FUTEX_UNLOCK_PI, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI, FUTEX_WAKE,
    FUTEX_WAKE_BITSET, FUTEX_WAKE_OP,
};
use tessera_core::app::{self, Key};
use tessera_runtime::abi::Error;
use tessera_runtime::{Errno, Instant, Wait};

use crate::signal::restart;
use crate::task::Task;
use crate::timespec::Timespec;
use crate::user::{UserPtr, require};
use crate::{MEMORY, Result};

type Word = UserPtr<u32>;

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
    let count = (count as i32).max(1) as usize;
    let woken = app::wake(key, count, mask);
    woken + vector::wake(key, count - woken)
}

fn requeue(
    from: Key,
    to: Key,
    expected: Option<(Word, u32)>,
    wake: u32,
    moved: u32,
) -> Result<usize> {
    require(wake as i32 >= 0 && moved as i32 >= 0)?;
    let (wake, moved) = (wake as usize, moved as usize);
    let expected = expected.map(|(word, value)| (word.address(), value));
    match app::requeue([from, to], [wake, moved], expected) {
        // Those in `futex_waitv` cannot move, and may wake early.
        Ok(count) => Ok(count + vector::wake(from, wake + moved - count)),
        Err(Error::Busy) => Err(Errno::EAGAIN),
        Err(error) => Err(error.into()),
    }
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
            let (deadline, _watch) = timeout.moment(task, wall)?;
            require(third != 0)?;
            wait(task, word, private, value, third, deadline)
        }
        FUTEX_LOCK_PI if wall => Err(Errno::ENOSYS),
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => {
            let (deadline, _watch) = timeout.moment(task, wall || command == FUTEX_LOCK_PI)?;
            inherit::lock(task, word, private, Some(deadline))
        }
        FUTEX_WAIT_REQUEUE_PI => {
            let (deadline, _watch) = timeout.moment(task, wall)?;
            require(key(task, word, private)? != key(task, other, private)?)?;
            wait(task, word, private, value, ANY, deadline)?;
            let locked = inherit::lock(task, other, private, Some(deadline));
            // Once it has been requeued, it cannot start again.
            locked.map_err(|errno| if errno == restart::ALWAYS { Errno::EAGAIN } else { errno })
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
            let (from, to) = (key(task, word, private)?, key(task, other, private)?);
            let expected = (command == FUTEX_CMP_REQUEUE).then_some((word, third));
            requeue(from, to, expected, value, fourth as u32)
        }
        // Each waiter is woken, and then queues for the lock itself.
        FUTEX_CMP_REQUEUE_PI => {
            let (from, to) = (key(task, word, private)?, key(task, other, private)?);
            require(value == 1 && fourth as i32 >= 0 && from != to)?;
            requeue(from, to, Some((word, third)), (fourth as i32).saturating_add(1) as u32, 0)
        }
        FUTEX_TRYLOCK_PI => inherit::lock(task, word, private, None),
        FUTEX_UNLOCK_PI => inherit::unlock(task, word, private),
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
