//! Time on a core and context switches, read from the core's thread token.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use tessera_interfaces::processes::Usage;
use tessera_runtime::abi::token::ThreadRecord;
use tessera_runtime::{ThreadId, time, token};

use crate::table::Table;
use crate::task::Process;

pub const SECOND: u64 = 1_000_000_000;
/// `USER_HZ`, the unit of `clock_t`.
pub const TICKS_PER_SECOND: u64 = 100;
pub const TICK_NANOS: u64 = SECOND / TICKS_PER_SECOND;

pub fn add(total: &mut Usage, more: Usage) {
    total.cpu_time += more.cpu_time;
    total.waits += more.waits;
    total.preemptions += more.preemptions;
}

pub fn of_thread(id: ThreadId) -> Usage {
    let Some(record) = token::record::<ThreadRecord>(id.0) else { return Usage::default() };
    let read = || (record.run_time.load(Acquire), record.running_since.load(Acquire));
    // A context switch between the reads would count a slice twice, or time spent off the core.
    let cpu_time = loop {
        let (past, since) = read();
        let slice = if since == 0 { 0 } else { time::now().0.saturating_sub(since) };
        if read() == (past, since) {
            break past + slice;
        }
    };
    let (waits, preemptions) = (record.waits.load(Relaxed), record.preemptions.load(Relaxed));
    Usage { cpu_time, waits, preemptions }
}

pub fn is_waiting(id: ThreadId) -> bool {
    token::record::<ThreadRecord>(id.0).is_some_and(|record| record.blocked.load(Relaxed) != 0)
}

impl Table {
    /// Of all the threads that the process has had.
    pub fn usage_of(&self, process: &Process) -> Usage {
        let mut total = process.past_usage;
        self.threads_of(process).for_each(|thread| add(&mut total, of_thread(thread.id)));
        total
    }
}
