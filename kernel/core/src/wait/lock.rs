//! Waiting for a lock, a service's or an application's, with priority inheritance.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU16, fence};

use tessera_abi::call::DEFAULT_PRIORITY;
use tessera_abi::{Instant, Wait};

use super::{BUCKET_BITS, Key, LINKS, bucket, join, leave, release};
use crate::thread::{self, Thread, current};
use crate::{Result, reclaim, sched};

/// How many in a key's bucket wait for a lock at another priority than the default. While none does, letting go
/// of a lock costs the same however many wait for it.
fn unusual_waiters(key: Key) -> &'static AtomicU16 {
    static COUNTS: [AtomicU16; 1 << BUCKET_BITS] = [const { AtomicU16::new(0) }; _];
    &COUNTS[key.bucket() as usize % COUNTS.len()]
}

/// Lends `holder` the caller's priority and sleeps, unless `check` fails. The caller then tries the
/// lock again. It is also sent back to do that if it becomes more urgent, and so passes that on to
/// whoever has the lock by then.
pub fn wait(
    key: Key,
    holder: Option<&'static Thread>,
    tag: u32,
    mode: Wait,
    deadline: Instant,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let me = current();
    let mut list = bucket(key.bucket()).lock();
    check()?;
    me.waiter.object.store(key.object, Relaxed);
    me.waiter.holder.set(holder);
    // Pairs with the fence in `reassess`.
    fence(SeqCst);
    let lent = sched::priority(me);
    if let Some(holder) = holder.filter(|&holder| sched::lend_priority(holder, lent)) {
        // It may be here too, waiting for another lock.
        fence(SeqCst);
        sched::wake(holder);
    }
    me.waiter.mask.store(tag, Relaxed);
    let unusual = (lent != DEFAULT_PRIORITY).then(|| unusual_waiters(key));
    unusual.inspect(|count| _ = count.fetch_add(1, Relaxed));
    join(&mut list, me, key);
    drop(list);
    holder.into_iter().for_each(reclaim::hurry);
    let outcome = sched::sleep(mode, deadline, || {
        fence(SeqCst);
        me.waiter.bucket.load(SeqCst) == 0 || sched::priority(me) > lent
    });
    leave(me);
    unusual.inspect(|count| _ = count.fetch_sub(1, Relaxed));
    let holder = me.waiter.holder.get();
    me.waiter.holder.set(None);
    if mode != Wait::Uninterruptible {
        holder.into_iter().for_each(reassess);
    }
    outcome
}

fn lends_to(thread: &Thread, holder: &Thread) -> bool {
    thread.waiter.holder.get().is_some_and(|it| ptr::eq(it, holder))
}

/// Whether a thread waits for a service's lock that `holder` has.
pub fn is_awaited(holder: &Thread) -> bool {
    // Pairs with the fence in `wait`.
    fence(SeqCst);
    thread::all().any(|it| lends_to(it, holder) && it.waiter.key().is_in_domain())
}

/// Whether `holder` waits for the caller, through any chain of locks.
pub fn leads_to_caller(holder: &'static Thread) -> bool {
    /// Linux's default `max_lock_depth`. It also ends a walk round a cycle of others.
    const LONGEST: usize = 1024;
    let chain = core::iter::successors(Some(holder), |thread| thread.waiter.holder.get());
    chain.take(LONGEST).any(|thread| ptr::eq(thread, current()))
}

/// Leaves `holder` only the priority that those who still wait for it lend.
pub fn reassess(holder: &Thread) {
    if sched::return_priority(holder) {
        // Either a new waiter for another of its locks is seen here, or that one sees the loss.
        fence(SeqCst);
        if let Some(most) =
            thread::all().filter(|it| lends_to(it, holder)).map(sched::priority).max()
        {
            sched::lend_priority(holder, most);
        }
    }
}

/// The caller lets go of a lock. Wakes the most urgent waiter, or of several the oldest, and gives up
/// the priority that came through that lock.
///
/// `commit` first gets that waiter's tag, and says whether it has made it the owner. If it fails,
/// nothing changes.
pub fn wake(key: Key, commit: impl FnOnce(Option<u32>) -> Result<bool>) -> Result<()> {
    let (me, mut list) = (current(), bucket(key.bucket()).lock());
    let waiters = || list.iter(&LINKS).map(thread::listed).filter(|it| it.waiter.key() == key);
    let chosen = match unusual_waiters(key).load(Relaxed) {
        0 => waiters().next(),
        _ => waiters().min_by_key(|thread| core::cmp::Reverse(sched::priority(thread))),
    };
    let handed_over = commit(chosen.map(|thread| thread.waiter.mask.load(Relaxed)))?;
    if handed_over {
        for thread in waiters().filter(|thread| lends_to(thread, me)) {
            thread.waiter.holder.set(chosen.filter(|&owner| !ptr::eq(owner, thread)));
        }
    } else {
        // Only those that have come since the last release have a holder. The newest may have the next one.
        (list.backwards(&LINKS).map(thread::listed))
            .filter(|it| it.waiter.key() == key)
            .take_while(|it| it.waiter.holder.get().is_some())
            .skip_while(|it| !lends_to(it, me))
            .for_each(|it| it.waiter.holder.set(None));
    }
    if let Some(thread) = chosen {
        list.remove(&LINKS, thread.id);
        release(thread);
    }
    drop(list);
    reassess(me);
    Ok(())
}
