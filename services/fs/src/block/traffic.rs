//! Counts of a device's requests.

use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::SECTOR;

#[derive(Default)]
pub struct Tally {
    requests: AtomicU64,
    pub bytes: AtomicU64,
    nanos: AtomicU64,
}

impl Tally {
    pub fn add(&self, requests: usize, bytes: u64, nanos: u64) {
        self.requests.fetch_add(requests as u64, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        self.nanos.fetch_add(nanos, Relaxed);
    }

    /// Requests, sectors and milliseconds.
    fn figures(&self) -> [u64; 3] {
        let [requests, bytes, nanos] =
            [&self.requests, &self.bytes, &self.nanos].map(|it| it.load(Relaxed));
        [requests, bytes / SECTOR, nanos / 1_000_000]
    }
}

#[derive(Default)]
pub struct Traffic {
    pub reads: Tally,
    pub writes: Tally,
    pub flushes: Tally,
}

/// The fields of Linux's `stat` file. Requests count once they are over, and none is merged.
impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reads, writes, flushes] =
            [&self.reads, &self.writes, &self.flushes].map(Tally::figures);
        for [requests, sectors, millis] in [reads, writes] {
            write!(f, "{requests:8} {:8} {sectors:8} {millis:8} ", 0)?;
        }
        let busy = reads[2] + writes[2] + flushes[2];
        write!(f, "{0:8} {busy:8} {busy:8} {0:8} {0:8} {0:8} {0:8} ", 0)?;
        write!(f, "{:8} {:8}", flushes[0], flushes[2])
    }
}
