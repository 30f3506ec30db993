//! Which cores take each lock, the core's or a service's. Only a kernel with `lock-counters` has this.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use heapless::Vec;
use spin::mutex::SpinMutex;
use tessera_abi::call::LockUse;
use tessera_hal::{Cpu, counted};

use crate::domain::{self, Domain};

const MAX_LOCKS: usize = 1024;

struct Table {
    /// Each lock's domain and address. They are in that order.
    locks: Vec<((usize, u64), LockUse), MAX_LOCKS>,
    /// How often one was taken that had no room.
    missed: u64,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
/// Its own lock is not counted.
static TABLE: SpinMutex<Table> = SpinMutex::new(Table { locks: Vec::new(), missed: 0 });

/// Returns how many uses were missed.
pub fn switch(on: bool) -> u64 {
    counted::OBSERVER.call_once(|| {
        |address, site| note(domain::core(), address, site.file().as_bytes(), site.line())
    });
    let mut table = TABLE.lock();
    if on {
        table.locks.clear();
        table.missed = 0;
    }
    IS_ON.store(on, Relaxed);
    table.missed
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn note(domain: &Domain, address: u64, file: &[u8], line: u32) {
    if !is_on() {
        return;
    }
    let (key, table) = ((domain.id, address), &mut *TABLE.lock());
    let place = table.locks.binary_search_by_key(&key, |lock| lock.0).or_else(|place| {
        let mut new = LockUse { file: [0; _], line, counts: [0; _] };
        let end = &file[file.len().saturating_sub(new.file.len())..];
        new.file[..end.len()].copy_from_slice(end);
        table.locks.insert(place, (key, new)).map(|()| place).map_err(drop)
    });
    match place {
        Ok(place) => {
            let count = &mut table.locks[place].1.counts[Cpu::current().index()];
            *count = count.saturating_add(1);
        }
        Err(()) => table.missed += 1,
    }
}

pub fn nth(number: u64) -> Option<LockUse> {
    TABLE.lock().locks.get(number as usize).map(|lock| lock.1)
}
