//! Priority-inheritance futexes. The word holds its owner's id, and an unlock hands it straight to the
//! most urgent waiter, whose id travels as the mask of its wait.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use tessera_core::app::{self, Key};
use tessera_runtime::abi::Error;
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant};

use super::{ANY, Word, key, update};
use crate::signal::restart;
use crate::task::Task;
use crate::{PROCESSES, Pid, Result, room};

/// What each thread that is in [`lock`] waits for, and how many those are.
static CONTENDED: Mutex<Vec<Key>> = Mutex::new(Vec::new());
static CONTENDERS: AtomicUsize = AtomicUsize::new(0);
/// Counts the threads that have ended while there were any.
static DEPARTURES: AtomicU32 = AtomicU32::new(0);

struct Contender(Key);

impl Contender {
    fn new(key: Key) -> Result<Self> {
        let mut keys = CONTENDED.lock();
        room::reserve(&mut keys, 1)?;
        keys.push(key);
        CONTENDERS.fetch_add(1, SeqCst);
        Ok(Self(key))
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        let mut keys = CONTENDED.lock();
        keys.iter().position(|&key| key == self.0).map(|index| keys.swap_remove(index));
        CONTENDERS.fetch_sub(1, SeqCst);
    }
}

/// proc has forgotten a thread. Sends every contender to see whether its lock's owner still lives.
#[inline]
pub fn thread_has_ended() {
    if CONTENDERS.load(SeqCst) != 0 {
        DEPARTURES.fetch_add(1, SeqCst);
        CONTENDED.lock().iter().for_each(|&key| _ = app::wake(key, usize::MAX, ANY));
    }
}

/// `FUTEX_LOCK_PI` or, with no deadline, `FUTEX_TRYLOCK_PI`.
pub fn lock(task: &Task, word: Word, private: bool, deadline: Option<Instant>) -> Result<usize> {
    let (key, me) = (key(task, word, private)?, task.tid().0);
    let _contender = Contender::new(key)?;
    // Whether it has slept behind a live owner, and why that sleep ended.
    let (mut awaited, mut outcome) = (false, Ok(()));
    loop {
        let departures = DEPARTURES.load(SeqCst);
        let old = update(word, |old| match old & FUTEX_TID_MASK {
            0 if awaited => Some(old | me | FUTEX_WAITERS),
            0 => Some(old | me),
            owner => (owner != me).then_some(old | FUTEX_WAITERS),
        })?;
        let (owner, marked) = (old & FUTEX_TID_MASK, old | FUTEX_WAITERS);
        if owner == 0 || owner == me {
            return if owner == me && !awaited { Err(Errno::EDEADLK) } else { Ok(0) };
        }
        match outcome {
            Err(Error::TimedOut) => return Err(Errno::ETIMEDOUT),
            Err(Error::Interrupted) => return Err(restart::ALWAYS),
            _ => {}
        }
        let Ok(holder) = PROCESSES.find_thread(Pid(owner), false) else {
            let inherited = me | FUTEX_OWNER_DIED | FUTEX_WAITERS;
            match awaited {
                true if app::compare_exchange(word.address(), marked, inherited)? == marked => {
                    return Ok(0);
                }
                false if word.read()? == marked => return Err(Errno::ESRCH),
                _ => continue,
            }
        };
        let deadline = deadline.ok_or(Errno::EAGAIN)?;
        let still_valid = || DEPARTURES.load(SeqCst) == departures;
        outcome =
            app::wait_for_lock(key, (word.address(), marked), me, holder, deadline, still_valid);
        if outcome == Err(Error::Deadlock) {
            return Err(Errno::EDEADLK);
        }
        awaited = true;
    }
}

pub fn unlock(task: &Task, word: Word, private: bool) -> Result<usize> {
    loop {
        let old = word.read()?;
        if old & FUTEX_TID_MASK != task.tid().0 {
            return Err(Errno::EPERM);
        }
        let successor =
            |next: Option<u32>| next.map_or(0, |tid| tid & FUTEX_TID_MASK | FUTEX_WAITERS);
        match app::hand_over_lock(key(task, word, private)?, (word.address(), old), successor) {
            Err(Error::Busy) => app::preemption_point(),
            outcome => return Ok(outcome.map(|()| 0)?),
        }
    }
}
