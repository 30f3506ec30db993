//! The cpu controller: a quota of time in each period.
//!
//! The timer thread looks at a group when its quota could first be spent. If it is, the group's threads are recalled,
//! and wait in proc until the period ends. So they hold no service's lock meanwhile, and the scheduler knows nothing of
//! groups. What they use beyond the quota is taken from the next periods.

use tessera_interfaces::Result;
use tessera_interfaces::control_groups::{Controllers, GroupId, UNLIMITED};
use tessera_runtime::{Errno, Instant, ThreadId, account, info};

use super::{Hierarchy, ROOT};
use crate::table::Table;
use crate::usage::SECOND;

const MILLISECOND: u64 = SECOND / 1000;
/// Linux's bounds.
const QUOTAS: core::ops::Range<u64> = MILLISECOND..1000 << 44;
const PERIODS: core::ops::RangeInclusive<u64> = MILLISECOND..=SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// It has no limit, or has not run for a period. Its threads have been recalled, and the first to come ends this.
    Idle,
    Running,
    Throttled,
}

/// Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Quota {
    pub quota: u64,
    pub period: u64,
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_time: u64,
    phase: Phase,
    period_end: Instant,
    /// When it was last looked at, and is to be next.
    looked: Instant,
    due: Instant,
    /// The group's use when the period began, and that up to which it may run.
    begun_at: u64,
    allowed: u64,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            quota: UNLIMITED,
            period: 100 * MILLISECOND,
            periods: 0,
            throttled_periods: 0,
            throttled_time: 0,
            phase: Phase::Idle,
            period_end: Instant(0),
            looked: Instant(0),
            due: Instant::NEVER,
            begun_at: 0,
            allowed: 0,
        }
    }
}

impl Quota {
    /// Takes in that the group has `used` so much by `now`, and can keep so many `cores` busy.
    fn look(&mut self, now: Instant, used: u64, cores: u64) {
        let was_throttled = self.phase == Phase::Throttled;
        self.throttled_time += if was_throttled { now.0 - self.looked.0 } else { 0 };
        self.looked = now;
        if now >= self.period_end {
            let periods = (now.0 - self.period_end.0) / self.period + 1;
            // What is left of a quota is lost, and a debt is not.
            let earned = self.allowed.saturating_add(self.quota.saturating_mul(periods));
            self.allowed = earned.min(used + self.quota);
            self.period_end = self.period_end.after(periods * self.period);
            let has_run = core::mem::replace(&mut self.begun_at, used) != used;
            if self.phase == Phase::Running && !has_run {
                (self.phase, self.due) = (Phase::Idle, Instant::NEVER);
                return;
            }
            self.periods += u64::from(self.phase != Phase::Idle);
            self.throttled_periods += u64::from(was_throttled);
        }
        (self.phase, self.due) = match self.allowed.saturating_sub(used) {
            0 => (Phase::Throttled, self.period_end),
            left => {
                (Phase::Running, now.after((left / cores).max(MILLISECOND)).min(self.period_end))
            }
        };
    }

    fn holds_back(&self) -> bool {
        self.quota != UNLIMITED && self.phase != Phase::Running
    }
}

impl Hierarchy {
    /// For a thread that is new to a group.
    #[inline]
    pub fn submit(&self, id: GroupId, thread: ThreadId) {
        if id != ROOT
            && self.chain(id).any(|(id, _)| self.quotas.get(&id).is_some_and(Quota::holds_back))
        {
            account::call_in(thread);
        }
    }

    #[inline]
    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
    }

    /// When a quota is next to be looked at.
    pub fn next_look(&self) -> Instant {
        self.quotas.values().map(|quota| quota.due).min().unwrap_or(Instant::NEVER)
    }
}

impl Table {
    pub fn limit_cpu(&mut self, id: GroupId, quota: u64, period: u64, now: Instant) -> Result<()> {
        self.hierarchy.controlled(id, Controllers::CPU)?;
        if !PERIODS.contains(&period) || quota != UNLIMITED && !QUOTAS.contains(&quota) {
            return Err(Errno::EINVAL);
        }
        let used = self.times_of(id).total;
        let old = self.hierarchy.quotas.entry(id).or_default();
        let (phase, due, period_end) = (Phase::Idle, Instant::NEVER, now);
        *old = Quota { quota, period, phase, due, period_end, allowed: used, ..*old };
        if quota != UNLIMITED {
            self.look_at(id, now);
        }
        Ok(())
    }

    fn look_at(&mut self, id: GroupId, now: Instant) {
        let (used, members) = (self.times_of(id).total, &self.hierarchy.groups[&id].members);
        let threads = || members.iter().flat_map(|&pid| &self.processes[pid].threads);
        let Some(quota) = self.hierarchy.quotas.get_mut(&id) else { return };
        quota.look(now, used, info().cpus.into());
        if quota.holds_back() {
            threads().for_each(|&thread| account::call_in(thread));
        }
    }

    /// Looks at every quota that is due.
    pub fn review_quotas(&mut self, now: Instant) {
        let next = |table: &Self, after: GroupId| {
            let mut rest = table.hierarchy.quotas.range(GroupId(after.0 + 1)..);
            rest.find(|(_, quota)| quota.due <= now).map(|(&id, _)| id)
        };
        let mut last = ROOT;
        while let Some(id) = next(self, last) {
            self.look_at(id, now);
            last = id;
        }
    }

    /// Until when a thread must wait before it runs its application, if it must.
    pub fn throttled_until(&mut self, thread: ThreadId, now: Instant) -> Option<Instant> {
        let thread = self.threads.get(thread).ok()?;
        // As on Linux, real-time threads are not held back.
        let is_exempt = thread.killed || thread.traits.policy.priority != 0;
        let (mut id, mut until) = (self.processes[thread.process].membership.group, None);
        while let Ok(parent) = self.hierarchy.get(id).map(|group| group.parent) {
            let is_due = |it: &Quota| it.holds_back() && it.phase == Phase::Idle || it.due <= now;
            if self.hierarchy.quotas.get(&id).is_some_and(is_due) {
                self.look_at(id, now);
            }
            let quota = self.hierarchy.quotas.get(&id).filter(|it| it.phase == Phase::Throttled);
            (id, until) = (parent, until.max(quota.map(|quota| quota.period_end)));
        }
        until.filter(|_| !is_exempt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUOTA: u64 = 10 * MILLISECOND;

    fn limited() -> Quota {
        let mut quota = Quota { quota: QUOTA, ..Quota::default() };
        quota.look(Instant(0), 0, 4);
        quota
    }

    #[test]
    fn busy_cores_get_the_quota_in_each_period_and_repay_what_they_overrun() {
        let (mut quota, mut used) = (limited(), 0);
        while quota.due < Instant(10 * SECOND) {
            let ran = if quota.phase == Phase::Running { quota.due.0 - quota.looked.0 } else { 0 };
            used += 4 * ran;
            quota.look(quota.due, used, 4);
        }
        assert!((100 * QUOTA..100 * QUOTA + 4 * MILLISECOND).contains(&used), "{used}");
        assert_eq!((quota.periods, quota.throttled_periods), (99, 99));
    }

    #[test]
    fn a_long_call_is_paid_for_over_several_periods() {
        let mut quota = limited();
        quota.look(quota.due, 35 * MILLISECOND, 4);
        while quota.phase == Phase::Throttled {
            quota.look(quota.due, 35 * MILLISECOND, 4);
        }
        assert_eq!(quota.looked, Instant(300 * MILLISECOND));
    }

    #[test]
    fn an_idle_group_needs_no_looks_and_saves_nothing_up() {
        let mut quota = limited();
        while quota.due != Instant::NEVER {
            quota.look(quota.due, 0, 4);
        }
        assert_eq!(quota.looked, Instant(100 * MILLISECOND));
        quota.look(Instant(60 * SECOND), 0, 4);
        assert_eq!((quota.phase, quota.allowed), (Phase::Running, QUOTA));
    }
}
