//! Deadlines, served by one thread that sleeps until the earliest.
//!
//! Putting a deadline off is one store: the timer stays where it is in the queue, and moves when
//! that time comes. Only bringing one forward takes the lock, which is the last in net's order.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use tessera_runtime::sync::{Condvar, Mutex};
use tessera_runtime::{Instant, Wait, time};

use crate::Net;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;
const NEVER: u64 = Instant::NEVER.0;

/// The whole seconds that are left, as netlink gives them: all ones for ever.
pub fn seconds_until(end: Instant, now: Instant) -> u32 {
    u32::try_from(end.0.saturating_sub(now.0).div_ceil(SECOND)).unwrap_or(u32::MAX)
}

/// Something that has a deadline. The queue does not keep it alive.
pub trait Timed: Send + Sync + 'static {
    fn timer(&self) -> &Timer;
    /// Runs on the timer thread with no lock held, once for each deadline that passes. It may race
    /// with a change of deadline, so it checks what is due. What it sends is flushed afterwards.
    fn expire(self: Arc<Self>, net: &Net);
}

pub struct Timer {
    wanted: AtomicU64,
    /// Its place in the queue, which is never later than `wanted`.
    queued: AtomicU64,
}

impl Default for Timer {
    fn default() -> Self {
        Self { wanted: NEVER.into(), queued: NEVER.into() }
    }
}

impl Timer {
    fn key(&self, deadline: u64) -> (u64, usize) {
        (deadline, core::ptr::from_ref(self).addr())
    }
}

/// A function to run at a deadline, for what lives as long as net does.
pub struct Chore(Timer, fn(&Net, u32), u32);

impl Chore {
    pub fn new(run: fn(&Net, u32), argument: u32) -> Arc<Self> {
        Arc::new(Self(Timer::default(), run, argument))
    }
}

impl Timed for Chore {
    fn timer(&self) -> &Timer {
        &self.0
    }

    fn expire(self: Arc<Self>, net: &Net) {
        self.1(net, self.2);
    }
}

type Queue = BTreeMap<(u64, usize), Weak<dyn Timed>>;

#[derive(Default)]
pub struct Timers {
    queue: Mutex<Queue>,
    earlier: Condvar,
    /// Where tests have stopped the clock, unless it is 0.
    #[cfg(test)]
    pub stopped_at: AtomicU64,
}

impl Timers {
    /// The clock that deadlines are on.
    #[inline]
    pub fn now(&self) -> Instant {
        #[cfg(test)]
        return match self.stopped_at.load(SeqCst) {
            0 => time::now(),
            at => Instant(at),
        };
        #[cfg(not(test))]
        time::now()
    }

    /// No deadline is earlier than this.
    #[cfg(test)]
    pub fn next(&self) -> Instant {
        first(&self.queue.lock())
    }

    /// Replaces the deadline. [`Instant::NEVER`] disarms it.
    #[inline]
    pub fn set<T: Timed>(&self, owner: &Arc<T>, deadline: Instant) {
        owner.timer().wanted.store(deadline.0, SeqCst);
        self.cover(owner, deadline);
    }

    /// Sets the deadline unless there is an earlier one.
    pub fn hasten<T: Timed>(&self, owner: &Arc<T>, deadline: Instant) {
        owner.timer().wanted.fetch_min(deadline.0, SeqCst);
        self.cover(owner, deadline);
    }

    /// Disarms it and gives up its place, which would otherwise hold its owner's memory until then.
    pub fn cancel(&self, timer: &Timer) {
        timer.wanted.store(NEVER, SeqCst);
        if timer.queued.load(SeqCst) != NEVER {
            let mut queue = self.queue.lock();
            queue.remove(&timer.key(timer.queued.swap(NEVER, SeqCst)));
        }
    }

    #[inline]
    fn cover<T: Timed>(&self, owner: &Arc<T>, deadline: Instant) {
        if deadline.0 < owner.timer().queued.load(SeqCst) {
            self.enqueue(owner.timer(), Arc::<T>::downgrade(owner), deadline.0);
        }
    }

    fn enqueue(&self, timer: &Timer, owner: Weak<dyn Timed>, deadline: u64) {
        let mut queue = self.queue.lock();
        let queued = timer.queued.fetch_min(deadline, SeqCst);
        if deadline < queued {
            let is_first = deadline < first(&queue).0;
            queue.remove(&timer.key(queued));
            queue.insert(timer.key(deadline), owner);
            drop(queue);
            if is_first {
                self.earlier.notify_all();
            }
        }
    }

    /// Takes the first timer out if its place has come, and says whether its deadline has too.
    fn pop(&self, now: Instant) -> Option<Option<(Arc<dyn Timed>, bool)>> {
        let mut queue = self.queue.lock();
        let weak = queue.first_entry().filter(|first| first.key().0 <= now.0)?.remove();
        let Some(owner) = weak.upgrade() else { return Some(None) };
        let timer = owner.timer();
        timer.queued.store(NEVER, SeqCst);
        let taken = timer.wanted.fetch_update(SeqCst, SeqCst, |at| (at <= now.0).then_some(NEVER));
        if let Err(later) = taken
            && later != NEVER
        {
            timer.queued.store(later, SeqCst);
            queue.insert(timer.key(later), weak);
        }
        Some(Some((owner, taken.is_ok())))
    }
}

fn first(queue: &Queue) -> Instant {
    Instant(queue.first_key_value().map_or(NEVER, |(key, _)| key.0))
}

impl Net {
    /// Runs what is due, and sends what that has queued.
    pub fn expire_timers(&self) {
        let now = self.ip.timers.now();
        while let Some(popped) = self.ip.timers.pop(now) {
            if let Some((owner, true)) = popped {
                owner.expire(self);
            }
        }
        self.ip.flush();
    }

    /// The timer thread.
    pub fn serve_timers(&self) -> ! {
        let timers = &self.ip.timers;
        loop {
            self.expire_timers();
            tessera_runtime::thread::progress();
            let mut queue = timers.queue.lock();
            let deadline = first(&queue);
            let _ = timers.earlier.wait(&mut queue, Wait::Uninterruptible, deadline);
        }
    }
}
