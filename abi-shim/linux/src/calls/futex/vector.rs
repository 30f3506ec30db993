//! The newer futex calls. The core lets a thread wait on one key, so those in `futex_waitv` are kept
//! in a list here, which wakers look at only while it is not empty.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};

use linux_raw_sys::general::{
    CLOCK_MONOTONIC, CLOCK_REALTIME, FUTEX_WAITV_MAX, FUTEX2_PRIVATE, FUTEX2_SIZE_U32,
};
use tessera_core::app::Key;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, ThreadId, Wait, thread};
use zerocopy::{FromBytes, IntoBytes};

use super::{Word, key};
use crate::task::Task;
use crate::timespec::{Moment, Timespec};
use crate::user::{UserPtr, require};
use crate::{Result, room};

/// `struct futex_waitv`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes)]
pub struct Item {
    expected: u64,
    address: u64,
    flags: u32,
    reserved: u32,
}

struct Sleeper {
    thread: ThreadId,
    keys: Vec<Key>,
    woken_by: Option<usize>,
}

static SLEEPERS: Mutex<Vec<Sleeper>> = Mutex::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Wakes up to `count` of those who wait on `key` among others, and returns how many.
#[inline]
pub fn wake(key: Key, count: usize) -> usize {
    // Either a new sleeper sees the application's store to the word, or this sees the sleeper.
    fence(SeqCst);
    if count == 0 || COUNT.load(Relaxed) == 0 { 0 } else { wake_listed(key, count) }
}

#[cold]
fn wake_listed(key: Key, count: usize) -> usize {
    let mut sleepers = SLEEPERS.lock();
    let woken =
        sleepers.iter_mut().filter(|sleeper| sleeper.woken_by.is_none()).filter_map(|sleeper| {
            sleeper.woken_by = sleeper.keys.iter().position(|&other| other == key);
            sleeper.woken_by.map(|_| thread::notify(sleeper.thread))
        });
    woken.take(count).count()
}

/// Whether the flags say private.
fn decode_flags(flags: u32) -> Result<bool> {
    require(flags & !FUTEX2_PRIVATE == FUTEX2_SIZE_U32).map(|()| flags & FUTEX2_PRIVATE != 0)
}

fn narrow(value: u64) -> Result<u32> {
    u32::try_from(value).map_err(|_| Errno::EINVAL)
}

impl Item {
    fn key(&self, task: &Task) -> Result<Key> {
        require(self.reserved == 0).and(narrow(self.expected))?;
        key(task, Word::new(self.address), decode_flags(self.flags)?)
    }
}

fn deadline(task: &Task, timeout: UserPtr<Timespec>, clock: u32) -> Result<Moment> {
    require(timeout.is_null() || [CLOCK_MONOTONIC, CLOCK_REALTIME].contains(&clock))?;
    timeout.moment(task, clock == CLOCK_REALTIME)
}

pub fn waitv(
    task: &mut Task,
    items: UserPtr<Item>,
    count: u32,
    flags: u32,
    timeout: UserPtr<Timespec>,
    clock: u32,
) -> Result<usize> {
    require(flags == 0 && (1..=FUTEX_WAITV_MAX).contains(&count) && !items.is_null())?;
    let (deadline, _watch) = deadline(task, timeout, clock)?;
    let items = items.read_vec(count as usize)?;
    let keys = items.iter().map(|item| item.key(task)).collect::<Result<_>>()?;
    let mut sleepers = SLEEPERS.lock();
    room::reserve(&mut sleepers, 1)?;
    sleepers.push(Sleeper { thread: task.thread, keys, woken_by: None });
    COUNT.fetch_add(1, SeqCst);
    drop(sleepers);
    fence(SeqCst);

    let mut outcome = items.iter().try_for_each(|item| {
        let unchanged = u64::from(Word::new(item.address).read()?) == item.expected;
        if unchanged { Ok(()) } else { Err(Errno::EAGAIN) }
    });
    loop {
        let mut sleepers = SLEEPERS.lock();
        let index = sleepers
            .iter()
            .position(|sleeper| sleeper.thread == task.thread)
            .ok_or(Errno::EINVAL)?;
        if let Some(result) = sleepers[index].woken_by.map(Ok).or(outcome.err().map(Err)) {
            sleepers.remove(index);
            COUNT.fetch_sub(1, SeqCst);
            return result;
        }
        drop(sleepers);
        outcome = thread::await_notification(Wait::Interruptible, deadline);
    }
}

pub fn futex_wait(
    task: &mut Task,
    word: Word,
    expected: u64,
    mask: u64,
    flags: u32,
    timeout: UserPtr<Timespec>,
    clock: u32,
) -> Result<usize> {
    let (private, expected, mask) = (decode_flags(flags)?, narrow(expected)?, narrow(mask)?);
    require(mask != 0)?;
    let (deadline, _watch) = deadline(task, timeout, clock)?;
    super::wait(task, word, private, expected, mask, deadline)
}

pub fn futex_wake(task: &mut Task, word: Word, mask: u64, count: i32, flags: u32) -> Result<usize> {
    let (private, mask) = (decode_flags(flags)?, narrow(mask)?);
    require(mask != 0)?;
    let key = key(task, word, private)?;
    Ok(if count == 0 { 0 } else { super::wake(key, count as u32, mask) })
}

pub fn futex_requeue(
    task: &mut Task,
    items: UserPtr<[Item; 2]>,
    flags: u32,
    wake: u32,
    moved: u32,
) -> Result<usize> {
    require(flags == 0 && !items.is_null())?;
    let [from, to] = items.read()?;
    let expected = Some((Word::new(from.address), from.expected as u32));
    super::requeue(from.key(task)?, to.key(task)?, expected, wake, moved)
}
