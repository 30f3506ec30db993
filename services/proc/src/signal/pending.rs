//! The signals that wait for one thread, or for any thread of a process.

use alloc::collections::VecDeque;

use linux_raw_sys::general::{SI_TIMER, SI_USER};
use tessera_interfaces::signals::SignalInfo;
use tessera_interfaces::{Pid, Result};
use tessera_runtime::{Errno, budget};

use super::{SYNCHRONOUS, Signal};

#[derive(Default)]
pub struct Pending {
    set: u64,
    /// In order of arrival. A signal in `set` has no entry if there was no room for one.
    queue: VecDeque<SignalInfo>,
}

impl Pending {
    pub fn set(&self) -> u64 {
        self.set
    }

    pub fn count(&self) -> u64 {
        self.queue.len() as u64
    }

    /// Returns whether it was added: an ordinary signal merges with one that is pending already.
    /// `limit` bounds the queue for real-time signals.
    pub fn add(&mut self, signal: Signal, info: &SignalInfo, limit: u64) -> Result<bool> {
        // Each timer has a place of its own, whatever its signal.
        let real_time = signal.is_real_time() || info.code == SI_TIMER;
        if !real_time && signal.is_in(self.set) {
            return Ok(false);
        }
        let allowed = !real_time || (self.queue.len() as u64) < limit;
        let growth =
            if self.queue.len() == self.queue.capacity() { 2 * self.queue.len() } else { 0 };
        let affordable = || growth == 0 || budget::admit(growth * size_of::<SignalInfo>()).is_ok();
        if allowed && affordable() && self.queue.try_reserve(1).is_ok() {
            self.queue.push_back(*info);
        } else if real_time && info.code != SI_USER as i32 {
            return Err(Errno::EAGAIN);
        }
        self.set |= signal.bit();
        Ok(true)
    }

    /// Takes the most urgent signal of those in `wanted`.
    pub fn take(&mut self, wanted: u64) -> Option<(Signal, SignalInfo)> {
        let ready = self.set & wanted;
        let signal = Signal::lowest(ready & SYNCHRONOUS).or(Signal::lowest(ready))?;
        let matches = |info: &SignalInfo| info.signal == signal.number();
        let info = self.queue.iter().position(matches).and_then(|at| self.queue.remove(at));
        if !self.queue.iter().any(matches) {
            self.set &= !signal.bit();
        }
        Some((signal, info.unwrap_or_else(|| signal.sent_by(SI_USER as i32, Pid(0), 0))))
    }

    pub fn iter(&self) -> impl Iterator<Item = &SignalInfo> {
        self.queue.iter()
    }

    pub fn retain(&mut self, keep: impl Fn(&SignalInfo) -> bool) {
        let set_of = |queue: &VecDeque<SignalInfo>| {
            queue.iter().fold(0, |set, info| set | Signal(info.signal).bit())
        };
        self.set &= !set_of(&self.queue);
        self.queue.retain(keep);
        self.set |= set_of(&self.queue);
    }

    pub fn discard(&mut self, set: u64) {
        if self.set & set != 0 {
            self.set &= !set;
            self.queue.retain(|info| !Signal(info.signal).is_in(set));
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use linux_raw_sys::general::SI_QUEUE;

    use super::*;

    fn add(pending: &mut Pending, signal: u32, sender: u32, limit: u64) -> Result<bool> {
        pending.add(Signal(signal), &Signal(signal).sent_by(SI_QUEUE, Pid(sender), 0), limit)
    }

    #[test]
    fn faults_come_first_ordinary_signals_merge_and_real_time_ones_queue() {
        let mut pending = Pending::default();
        for (signal, sender) in [(40, 1), (2, 2), (40, 3), (2, 4), (11, 5), (35, 6)] {
            add(&mut pending, signal, sender, 10).unwrap();
        }
        let taken = core::iter::from_fn(|| pending.take(u64::MAX));
        let order: Vec<_> = taken.map(|(_, info)| (info.signal, info.fields[0])).collect();
        assert_eq!(order, [(11, 5), (2, 2), (35, 6), (40, 1), (40, 3)]);
    }

    #[test]
    fn a_full_queue_refuses_only_real_time_signals() {
        let mut pending = Pending::default();
        assert_eq!(add(&mut pending, 40, 1, 1), Ok(true));
        assert_eq!(add(&mut pending, 40, 1, 1), Err(Errno::EAGAIN));
        assert_eq!(add(&mut pending, 2, 1, 1), Ok(true));
    }
}
