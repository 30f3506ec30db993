//! Wait queues, found by key. They serve services' locks and applications' futexes alike.

pub mod lock;

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use tessera_abi::call::DEFAULT_PRIORITY;
use tessera_abi::{Error, Instant, ThreadId, Wait};
use tessera_guards::Guard;
use tessera_hal::{SpinLock, StaticRef};
use tessera_structures::list::{Links, List};

use crate::domain::Domain;
use crate::thread::{self, Thread, current};
use crate::{Result, sched};

/// What is waited for. IC0 chooses objects below `1 << 63` for applications; the rest are the core's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub object: u64,
    pub offset: u64,
}

impl Key {
    pub(crate) const CONSOLE: Self = Self { object: u64::MAX, offset: 0 };
    pub(crate) const FAULTS: Self = Self { object: u64::MAX, offset: 1 };
    pub(crate) const WORK: Self = Self { object: u64::MAX, offset: 2 };
    pub(crate) const MEMORY: Self = Self { object: u64::MAX - 1, offset: 0 };

    pub(crate) fn in_domain(domain: &Domain, address: u64) -> Self {
        let id = if Guard::WaitKeys.is_on() { domain.id as u64 } else { 0 };
        Self { object: 1 << 63 | id, offset: address }
    }

    pub(crate) fn in_channel(index: usize, offset: u64) -> Self {
        Self { object: 3 << 62 | index as u64, offset }
    }

    fn is_in_domain(self) -> bool {
        self.object >> 63 != 0
    }

    /// Never 0, which means no bucket.
    #[inline]
    fn bucket(self) -> u32 {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        ((self.offset ^ self.object.rotate_left(40))
            .wrapping_mul(GOLDEN)
            .unbounded_shr(64 - BUCKET_BITS)) as u32
            + 1
    }
}

/// As a mask: every waiter.
pub const ANY: u32 = u32::MAX;

/// What a thread is waiting for. Its bucket's lock guards it.
#[derive(Default)]
pub struct Waiter {
    bucket: AtomicU32,
    mask: AtomicU32,
    object: AtomicU64,
    offset: AtomicU64,
    /// While it waits for a lock, the thread that it has lent its priority to.
    holder: StaticRef<Thread>,
}

impl Waiter {
    #[inline]
    fn key(&self) -> Key {
        Key { object: self.object.load(Relaxed), offset: self.offset.load(Relaxed) }
    }
}

/// On the host all keys share one bucket, so that a model runs alike whatever its addresses are.
const BUCKET_BITS: u32 = if cfg!(target_os = "none") { 10 } else { 0 };
static BUCKETS: [SpinLock<List>; 1 << BUCKET_BITS] = [const { SpinLock::new(List::EMPTY) }; _];
pub static LINKS: Links = Links::new();

#[inline]
fn bucket(number: u32) -> &'static SpinLock<List> {
    &BUCKETS[number as usize % BUCKETS.len()]
}

#[inline]
fn join(list: &mut List, thread: &Thread, key: Key) {
    thread.waiter.object.store(key.object, Relaxed);
    thread.waiter.offset.store(key.offset, Relaxed);
    thread.waiter.bucket.store(key.bucket(), Relaxed);
    // The more urgent go first.
    let priority = sched::priority(thread);
    let yields = |&other: &ThreadId| sched::priority(thread::listed(other)) < priority;
    let before = if priority > DEFAULT_PRIORITY { list.iter(&LINKS).find(yields) } else { None };
    list.insert(&LINKS, thread.id, before);
}

/// Sleeps until woken, unless `check` fails. It runs under the lock that wakers take.
#[inline]
pub fn wait(
    key: Key,
    mask: u32,
    mode: Wait,
    deadline: Instant,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let me = current();
    let mut list = bucket(key.bucket()).lock();
    check()?;
    me.waiter.mask.store(mask, Relaxed);
    join(&mut list, me, key);
    drop(list);
    // A thread that a waker has counted reports the wake-up, whatever else has happened.
    sched::sleep(mode, deadline, || me.waiter.bucket.load(SeqCst) == 0)
        .or_else(|error| if leave(me) { Err(error) } else { Ok(()) })
}

/// Sleeps until woken, if `condition` holds.
pub fn wait_while(
    key: Key,
    mode: Wait,
    deadline: Instant,
    condition: impl FnOnce() -> bool,
) -> Result<()> {
    unless_changed(wait(key, ANY, mode, deadline, || {
        if condition() { Ok(()) } else { Err(Error::Busy) }
    }))
}

/// Counts a wait that was not needed as one that has ended.
#[inline]
pub fn unless_changed(outcome: Result<()>) -> Result<()> {
    if outcome == Err(Error::Busy) { Ok(()) } else { outcome }
}

/// Takes a thread out of its bucket. Returns whether it was still in one.
fn leave(thread: &Thread) -> bool {
    loop {
        let number = thread.waiter.bucket.load(SeqCst);
        if number == 0 {
            return false;
        }
        let mut list = bucket(number).lock();
        if thread.waiter.bucket.load(Relaxed) == number {
            list.remove(&LINKS, thread.id);
            thread.waiter.bucket.store(0, Relaxed);
            return true;
        }
    }
}

/// Removes up to `count` of the `chosen` waiters from `list`, in order. Returns how many.
#[inline]
fn take(
    list: &mut List,
    count: usize,
    chosen: impl Fn(&Waiter) -> bool,
    mut then: impl FnMut(&'static Thread),
) -> usize {
    let (mut next, mut taken) = (list.first(), 0);
    while let Some(id) = next.filter(|_| taken < count) {
        next = LINKS.next(id);
        let thread = thread::listed(id);
        if chosen(&thread.waiter) {
            list.remove(&LINKS, id);
            then(thread);
            taken += 1;
        }
    }
    taken
}

fn release(thread: &Thread) {
    thread.waiter.bucket.store(0, SeqCst);
    sched::wake(thread);
}

/// Wakes up to `count` waiters whose mask meets `mask`, and returns how many.
pub fn wake(key: Key, count: usize, mask: u32) -> usize {
    take(
        &mut bucket(key.bucket()).lock(),
        count,
        |waiter| waiter.key() == key && waiter.mask.load(Relaxed) & mask != 0,
        release,
    )
}

/// Wakes one thread, if it waits on `key`.
pub fn cancel(key: Key, thread: &Thread) {
    let chosen = |waiter: &Waiter| core::ptr::eq(waiter, &thread.waiter) && waiter.key() == key;
    take(&mut bucket(key.bucket()).lock(), 1, chosen, release);
}

/// Wakes everything that waits on any offset of `object`.
pub fn wake_object(object: u64) {
    for bucket in &BUCKETS {
        take(&mut bucket.lock(), usize::MAX, |waiter| waiter.key().object == object, release);
    }
}

/// Unless `check` fails, wakes up to `woken` waiters on `from`, and makes up to `moved` more wait on
/// `to` instead. Returns how many of both.
pub fn requeue(
    [from, to]: [Key; 2],
    [woken, moved]: [usize; 2],
    check: impl FnOnce() -> Result<()>,
) -> Result<usize> {
    let chosen = |waiter: &Waiter| waiter.key() == from;
    // The lower bucket's lock comes first.
    let mut low = bucket(from.bucket().min(to.bucket())).lock();
    let mut high =
        (from.bucket() != to.bucket()).then(|| bucket(from.bucket().max(to.bucket())).lock());
    check()?;
    let (source, target) = match high.as_deref_mut() {
        Some(high) if from.bucket() > to.bucket() => (high, Some(&mut *low)),
        high => (&mut *low, high),
    };
    let woken = take(source, woken, chosen, release);
    if let Some(target) = target {
        return Ok(woken + take(source, moved, chosen, |thread| join(target, thread, to)));
    }
    let waiters = source.iter(&LINKS).map(|id| &thread::listed(id).waiter).filter(|it| chosen(it));
    Ok(waiters.take(moved).fold(woken, |count, waiter| {
        waiter.object.store(to.object, Relaxed);
        waiter.offset.store(to.offset, Relaxed);
        count + 1
    }))
}
