//! Time on a core and context switches, read from the core's thread token.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use tessera_interfaces::processes::{Persona, Usage};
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
    total.system_time += more.system_time;
    total.energy += more.energy;
    total.waits += more.waits;
    total.preemptions += more.preemptions;
    total.faults += more.faults;
    total.peak_resident = total.peak_resident.max(more.peak_resident);
}

pub fn of_thread(id: ThreadId) -> Usage {
    let Some(record) = token::record::<ThreadRecord>(id.0) else { return Usage::default() };
    let (cpu_time, system_time, energy) = loop {
        let version = record.version.load(Acquire);
        let since = record.running_since.load(Relaxed);
        let slice = if since == 0 { 0 } else { time::now().0.saturating_sub(since) };
        let system_slice = slice * u64::from(record.in_system.load(Relaxed));
        let times = (
            record.run_time.load(Relaxed) + slice,
            record.system_time.load(Relaxed) + system_slice,
            record.energy.load(Relaxed) + slice * u64::from(record.power.load(Relaxed)) / 1_000_000,
        );
        fence(Acquire);
        if version % 2 == 0 && record.version.load(Relaxed) == version {
            break times;
        }
        core::hint::spin_loop();
    };
    let (waits, preemptions) = (record.waits.load(Relaxed), record.preemptions.load(Relaxed));
    let faults = record.faults.load(Relaxed);
    let peak = token::record::<Persona>(id.0).map_or(0, |own| own.peak_resident.load(Relaxed));
    Usage { cpu_time, system_time, waits, preemptions, faults, peak_resident: peak.into(), energy }
}

/// Its letter in `/proc/PID/stat`, unless it is stopped. `D` is for a wait that a signal would not end.
pub fn activity(id: ThreadId) -> u8 {
    match token::record::<ThreadRecord>(id.0).map_or(0, |record| record.blocked.load(Relaxed)) {
        0 => b'R',
        1 => b'S',
        _ => b'D',
    }
}

pub fn is_waiting(id: ThreadId) -> bool {
    activity(id) != b'R'
}

impl Table {
    /// Of all the threads that the process has had.
    pub fn usage_of(&self, process: &Process) -> Usage {
        let mut total = process.past_usage;
        self.threads_of(process).for_each(|thread| add(&mut total, of_thread(thread.id)));
        total
    }
}
