//! Waiting for a service's lock, with priority inheritance.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::fence;

use tessera_abi::{Instant, Wait};

use super::{ANY, Key, LINKS, bucket, join, leave, release};
use crate::thread::{self, Thread, current};
use crate::{Result, sched};

/// Lends `holder` the caller's priority and sleeps, unless `check` fails. The caller then tries the
/// lock again. It is also sent back to do that if it becomes more urgent, and so passes that on to
/// whoever has the lock by then.
pub fn wait(
    key: Key,
    holder: Option<&'static Thread>,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let me = current();
    let mut list = bucket(key.bucket()).lock();
    check()?;
    me.waiter.holder.set(holder);
    // Pairs with the fence in `wake`.
    fence(SeqCst);
    let lent = sched::priority(me);
    if let Some(holder) = holder.filter(|&holder| sched::lend_priority(holder, lent)) {
        // It may be here too, waiting for another lock.
        fence(SeqCst);
        sched::wake(holder);
    }
    me.waiter.mask.store(ANY, Relaxed);
    join(&mut list, me, key);
    drop(list);
    let outcome = sched::sleep(Wait::Uninterruptible, Instant::NEVER, || {
        fence(SeqCst);
        me.waiter.bucket.load(SeqCst) == 0 || sched::priority(me) > lent
    });
    leave(me);
    me.waiter.holder.set(None);
    outcome
}

/// The caller has let go of a lock. Wakes the most urgent waiter, or of several the oldest, and
/// gives up the priority that came through that lock.
pub fn wake(key: Key) {
    let me = current();
    let lends_to_me =
        |thread: &Thread| thread.waiter.holder.get().is_some_and(|it| ptr::eq(it, me));
    let (mut list, mut chosen) = (bucket(key.bucket()).lock(), None);
    for thread in list.iter(&LINKS).map(thread::listed).filter(|it| it.waiter.key() == key) {
        if lends_to_me(thread) {
            thread.waiter.holder.set(None);
        }
        if Some(sched::priority(thread)) > chosen.map(sched::priority) {
            chosen = Some(thread);
        }
    }
    if let Some(thread) = chosen {
        list.remove(&LINKS, thread.id);
        release(thread);
    }
    drop(list);
    if sched::return_priority() {
        // Either a new waiter for another of its locks is seen here, or that one sees the loss.
        fence(SeqCst);
        if let Some(most) = thread::all().filter(|it| lends_to_me(it)).map(sched::priority).max() {
            sched::lend_priority(me, most);
        }
    }
}
