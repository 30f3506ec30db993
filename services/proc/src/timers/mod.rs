//! Timers of every kind, in one queue that a thread of proc's own watches.
//!
//! A periodic timer that a program reads, by a signal or through a file, starts again only once it
//! has been read, as on Linux. So a tiny interval cannot keep that thread busy.
//!
//! The core has no timers on CPU time, so those are looked at when they could first be due, and no
//! more often than it ticks.

mod clock;
mod countdown;
mod file;
mod interval;
mod posix;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

pub use clock::Clock;
use countdown::Countdown;
pub use interval::Kind;
use tessera_interfaces::Pid;
use tessera_interfaces::timers::TimerFileId;
use tessera_runtime::abi::call::TICK_NANOS;
use tessera_runtime::sync::MutexGuard;
use tessera_runtime::{Instant, ThreadId, Wait, time};

use crate::Proc;
use crate::table::Table;

/// Whose a [`Countdown`] is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Interval(Pid, Kind),
    Posix(Pid, i32),
    File(TimerFileId),
}

/// A process's.
#[derive(Default)]
pub struct Timers {
    /// By [`Kind`].
    intervals: [Countdown; Kind::ALL.len()],
    posix: BTreeMap<i32, posix::Timer>,
    next_id: i32,
}

#[derive(Default)]
pub struct Deadlines {
    queue: BTreeSet<(Instant, Owner)>,
    /// When the timer thread will look next; `None` until it first has.
    wake: Option<Instant>,
    files: BTreeMap<TimerFileId, file::Timer>,
    last_file: u64,
    posix_count: usize,
    /// How far atomic time is ahead of the wall clock.
    tai_offset: u64,
}

impl Deadlines {
    fn requeue(&mut self, owner: Owner, old: Option<Instant>, new: Option<Instant>) {
        if let Some(old) = old {
            self.queue.remove(&(old, owner));
        }
        self.queue.extend(new.map(|check| (check, owner)));
    }

    fn earliest(&self) -> Instant {
        self.queue.first().map_or(Instant::NEVER, |first| first.0)
    }
}

impl Table {
    fn countdown(&mut self, owner: Owner) -> &mut Countdown {
        let found = match owner {
            Owner::Interval(pid, kind) => {
                self.processes[pid].timers.intervals.get_mut(kind as usize)
            }
            Owner::Posix(pid, id) => self.posix_timer(pid, id).ok().map(|t| &mut t.countdown),
            Owner::File(id) => self.timer_file(id).ok().map(|timer| &mut timer.countdown),
        };
        found.expect("a timer leaves the queue before it is deleted")
    }

    /// Says when, if ever, the timer thread is to look at a timer.
    fn schedule(&mut self, owner: Owner, check: Option<Instant>) {
        let old = core::mem::replace(&mut self.countdown(owner).check, check);
        self.deadlines.requeue(owner, old, check);
    }

    /// Runs a timer until `expiry` on its clock, or turns it off.
    fn arm(&mut self, owner: Owner, expiry: Option<u64>) {
        let Countdown { clock, interval, .. } = *self.countdown(owner);
        self.arm_anew(owner, clock, interval, expiry);
    }

    #[inline]
    fn arm_anew(&mut self, owner: Owner, clock: Clock, interval: u64, expiry: Option<u64>) {
        let check = expiry.and_then(|expiry| self.soonest(clock, expiry));
        let new = Countdown { clock, expiry: check.and(expiry), interval, check };
        let old = core::mem::replace(self.countdown(owner), new);
        self.deadlines.requeue(owner, old.check, check);
    }

    /// Starts the next period of a timer that has fired. Returns how many it has missed.
    fn repeat(&mut self, owner: Owner) -> u64 {
        let countdown = *self.countdown(owner);
        let next = self.read_clock(countdown.clock).and_then(|now| countdown.next_period(now));
        self.arm(owner, next.map(|(expiry, _)| expiry));
        next.map_or(0, |(_, missed)| missed)
    }

    /// As [`repeat`](Self::repeat), for a timer that waits for no reader, and so must not come round
    /// again within a tick.
    fn repeat_unread(&mut self, owner: Owner) {
        self.repeat(owner);
        let check = self.countdown(owner).check;
        self.schedule(owner, check.map(|check| check.max(time::now().after(TICK_NANOS))));
    }

    /// Looks at every timer whose check is due by `now`.
    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, owner)) = self.deadlines.queue.first().filter(|due| due.0 <= now) {
            let Countdown { clock, expiry, .. } = *self.countdown(owner);
            if clock != Clock::Monotonic && self.read_clock(clock) < expiry {
                self.arm(owner, expiry);
                continue;
            }
            self.schedule(owner, None);
            match owner {
                Owner::Interval(pid, kind) => self.fire_interval_timer(pid, kind),
                Owner::Posix(pid, id) => self.fire_posix_timer(pid, id),
                Owner::File(id) => self.fire_timer_file(id),
            }
        }
    }

    /// For a process that has ended.
    pub fn cancel_timers(&mut self, pid: Pid) {
        let running = self.processes[pid].timers.intervals.map(|timer| timer.check.is_some());
        for (kind, _) in Kind::ALL.into_iter().zip(running).filter(|&(_, running)| running) {
            self.arm(Owner::Interval(pid, kind), None);
        }
        if self.deadlines.posix_count != 0 {
            self.delete_posix_timers(pid);
        }
        self.stop_watching_signals(pid);
    }

    /// Follows a step of the wall clock, or of its distance from atomic time.
    pub fn wall_clock_changed(&mut self, tai_offset: u64) {
        self.deadlines.tai_offset = tai_offset;
        let running: Vec<_> = self.deadlines.queue.iter().map(|&(_, owner)| owner).collect();
        for owner in running {
            if let Countdown { clock: Clock::Wall | Clock::Atomic, expiry, .. } =
                *self.countdown(owner)
            {
                self.arm(owner, expiry);
            }
        }
    }
}

impl Proc {
    pub(crate) fn run_timers(&self) {
        let mut table = self.table.lock();
        loop {
            table.fire_timers(time::now());
            table.review_quotas(time::now());
            let wake = table.deadlines.earliest().min(table.hierarchy.next_look());
            table.deadlines.wake = Some(wake);
            let _ = self.timers_changed.wait(&mut table, Wait::Uninterruptible, wake);
        }
    }

    /// Follows anything that may have armed a timer.
    pub(crate) fn review_timers(&self, table: &Table) {
        if table.deadlines.wake.is_some_and(|wake| table.deadlines.earliest() < wake) {
            self.timers_changed.notify_all();
        }
    }

    /// Waits for as long as a quota keeps the thread from its application.
    #[cold]
    pub(crate) fn await_quota(&self, table: &mut MutexGuard<'_, Table>, thread: ThreadId) {
        loop {
            let until = table.throttled_until(thread, time::now());
            if table.deadlines.wake > Some(table.hierarchy.next_look()) {
                self.timers_changed.notify_all();
            }
            let Some(until) = until else { return };
            // A kill that ends this wait shows in the next round.
            let _ = self.quotas_changed.wait(table, Wait::Killable, until);
        }
    }

    /// Runs `change`, with every timer that is due fired both before and after it.
    pub(crate) fn with_timers<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let mut table = self.table.lock();
        table.fire_timers(time::now());
        let result = change(&mut table);
        table.fire_timers(time::now());
        self.review_timers(&table);
        result
    }
}
