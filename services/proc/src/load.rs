//! Load averages. They are sampled only while threads are busy, so an idle machine takes no ticks.

use core::sync::atomic::Ordering::Relaxed;

use tessera_interfaces::Pid;
use tessera_interfaces::processes::Census;
use tessera_runtime::abi::token::Counters;
use tessera_runtime::{Instant, Wait, info, thread, time, token};

use crate::Proc;
use crate::table::Table;
use crate::usage::{self, SECOND};

const PERIOD: u64 = 5 * SECOND;
const ONE: u64 = Census::LOAD_ONE;
/// What is left of each average after a period: e to the power of -5/60, -5/300 and -5/900.
const DECAY: [u64; 3] = [60296, 64453, 65173];

#[derive(Default)]
pub struct Load {
    averages: [u64; 3],
    /// The end of the last period that they cover, and the cores' busy time by then.
    covered: Instant,
    busy: u64,
    sampling: bool,
}

fn cores() -> impl Iterator<Item = &'static Counters> {
    (0..info().cpus).filter_map(token::record)
}

pub fn busy_time() -> u64 {
    cores().map(|core| core.busy_time.load(Relaxed)).sum()
}

pub fn system_time() -> u64 {
    cores().map(|core| core.system_time.load(Relaxed)).sum()
}

fn power(mut base: u64, mut exponent: u64) -> u64 {
    let mut result = ONE;
    while exponent != 0 {
        if exponent % 2 == 1 {
            result = result * base / ONE;
        }
        (base, exponent) = (base * base / ONE, exponent / 2);
    }
    result
}

impl Load {
    /// Takes in the periods that have ended by `now`, during which the load was `level`.
    fn advance(&mut self, now: Instant, busy: u64, level: u64) {
        let periods = (now.0 - self.covered.0) / PERIOD;
        if periods != 0 {
            for (average, decay) in self.averages.iter_mut().zip(DECAY) {
                let kept = power(decay, periods);
                *average = (*average * kept + level * (ONE - kept)) / ONE;
            }
            (self.covered, self.busy) = (self.covered.after(periods * PERIOD), busy);
        }
    }

    /// Covers the time since sampling stopped, by how busy the cores have been. Returns whether it
    /// had stopped.
    fn resume(&mut self) -> bool {
        if !self.sampling {
            let (now, busy) = (time::now(), busy_time());
            let level = (busy - self.busy) / ((now.0 - self.covered.0) / ONE).max(1);
            self.advance(now, busy, level);
        }
        !core::mem::replace(&mut self.sampling, true)
    }
}

impl Table {
    fn running(&self) -> u32 {
        self.threads.iter().filter(|thread| !usage::is_waiting(thread.id)).count() as u32
    }
}

impl Proc {
    /// Follows anything that suggests work to come.
    #[inline]
    pub(crate) fn watch_load(&self, table: &mut Table) {
        if table.load.resume() {
            self.load_resumed.notify_all();
        }
    }

    pub(crate) fn sample_load(&self) {
        loop {
            let mut table = self.table.lock();
            while !table.load.sampling {
                let _ = self.load_resumed.wait(&mut table, Wait::Uninterruptible, Instant::NEVER);
            }
            let due = table.load.covered.after(PERIOD);
            drop(table);
            let _ = thread::sleep_until(Wait::Uninterruptible, due);
            let mut table = self.table.lock();
            let running = table.running();
            table.load.advance(time::now(), busy_time(), u64::from(running) * ONE);
            table.load.sampling = running != 0;
        }
    }

    pub(crate) fn take_census(&self) -> Census {
        let mut table = self.table.lock();
        self.watch_load(&mut table);
        Census {
            loads: table.load.averages,
            started: table.threads_started,
            threads: table.threads.iter().len() as u32,
            running: table.running(),
            last_id: Pid(table.last_pid),
            reserved: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minute_of_load_gives_the_same_averages_in_steps_or_at_once() {
        let (mut stepped, mut whole) = (Load::default(), Load::default());
        (1..=60).for_each(|second| stepped.advance(Instant(second * SECOND), 0, 2 * ONE));
        whole.advance(Instant(60 * SECOND), 0, 2 * ONE);
        for load in [stepped, whole] {
            assert_eq!(load.averages.map(|average| average * 100 / ONE), [126, 36, 12]);
        }
    }
}
