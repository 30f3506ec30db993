//! How many of a client's vTasks work for its server. Each end measures the time that its vTasks idle, and
//! gives one up only when it has more than a whole core to spare. So the move never makes the other end
//! want to undo it.
//!
//! A server that needs less than a core has no *resident*. An idle vTask then just drops in.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_abi::Instant;
use tessera_abi::call::Header;

use super::{Client, VISIT};
use crate::time;

/// The nanoseconds over which time is measured. At most one vTask moves each way in one.
pub const WINDOW: u64 = 5_000_000;
/// No vTask moves in while fewer requests than this wait.
const BACKLOG: u32 = 4;
// In hundredths of a core.
const SPARE: u64 = 110;
/// The first resident comes when dropping in takes this much, and goes when it idles for that much.
const WORTH_A_RESIDENT: u64 = 40;
const LAST_IS_SPARE: u64 = 80;

/// Adds up several vTasks' time over a window.
#[derive(Default)]
struct Gauge {
    since: AtomicU64,
    nanos: AtomicU64,
}

impl Gauge {
    fn restart(&self, now: Instant) {
        self.since.store(now.0, Relaxed);
        self.nanos.store(0, Relaxed);
    }

    /// At the end of each window, one caller gets its reading in hundredths of a core.
    fn add(&self, from: Instant, now: Instant) -> Option<u64> {
        let since = self.since.load(Relaxed);
        self.nanos.fetch_add(now.0.saturating_sub(from.0.max(since)), Relaxed);
        let elapsed = now.0.checked_sub(since).filter(|&elapsed| elapsed >= WINDOW)?;
        self.since.compare_exchange(since, now.0, Relaxed, Relaxed).ok()?;
        Some(self.nanos.swap(0, Relaxed) * 100 / elapsed)
    }
}

/// The server's part.
#[derive(Default)]
pub struct Host {
    residents: AtomicU32,
    idle: Gauge,
}

impl Host {
    pub fn arrive(&self, now: Instant) {
        self.residents.fetch_add(1, Relaxed);
        self.idle.restart(now);
    }

    pub fn depart(&self) {
        self.residents.fetch_sub(1, Relaxed);
    }

    /// A resident has been idle `from` then. If it is to go, this returns how many stay.
    pub fn lets_one_go(&self, from: Instant, now: Instant) -> Option<u32> {
        let enough = if self.residents.load(Relaxed) == 1 { LAST_IS_SPARE } else { SPARE };
        (self.idle.add(from, now)? >= enough).then(|| self.residents.fetch_sub(1, Relaxed) - 1)
    }
}

/// The client's part.
#[derive(Default)]
pub struct Lender {
    residents: AtomicU32,
    /// How often one has moved in or out.
    moves: AtomicU64,
    /// Time that vTasks idle while there is a backlog, and time that they spend dropping in.
    idle: Gauge,
    dropping_in: Gauge,
    is_dropping_in: AtomicBool,
}

impl Lender {
    pub fn residents(&self) -> u32 {
        self.residents.load(Relaxed)
    }

    pub fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }

    /// A vTask has been idle `from` then, and `backlog` requests wait. `depart` says whether its pool
    /// can spare it, to stay or not. Returns whether it has been away.
    pub fn offer(
        client: &Client,
        from: Instant,
        backlog: u32,
        depart: impl Fn(bool) -> bool,
    ) -> bool {
        let (this, now) = (&client.lender, time::now());
        let moves_in = if this.residents() != 0 {
            backlog >= BACKLOG && this.idle.add(from, now) >= Some(SPARE)
        } else if this.is_dropping_in.swap(true, Relaxed) {
            false
        } else {
            depart(false);
            Self::visit(client, false);
            this.is_dropping_in.store(false, Relaxed);
            if this.dropping_in.add(now, time::now()) < Some(WORTH_A_RESIDENT) || backlog < BACKLOG
            {
                return true;
            }
            true
        };
        if !moves_in || !depart(true) {
            return false;
        }
        this.note_move(1);
        Self::visit(client, true);
        this.note_move(u32::MAX);
        true
    }

    fn note_move(&self, change: u32) {
        self.residents.fetch_add(change, Relaxed);
        self.moves.fetch_add(1, Relaxed);
        [&self.idle, &self.dropping_in].iter().for_each(|gauge| gauge.restart(time::now()));
    }

    /// The callers find out by themselves if it fails.
    fn visit(client: &Client, stays: bool) {
        // SAFETY: it lends nothing.
        unsafe { client.by_rpc(Header::new(client.slot, VISIT, 0), &[client.id(), stays.into()]) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `residents` idles for so many hundredths of one window. Returns how many stay.
    fn after_a_window(residents: u32, idle: u64) -> u32 {
        let host = Host::default();
        (0..residents).for_each(|_| host.arrive(Instant(0)));
        let from = Instant(WINDOW - WINDOW * idle / 100);
        (1..residents).for_each(|_| assert_eq!(host.lets_one_go(from, Instant(WINDOW - 1)), None));
        host.lets_one_go(from, Instant(WINDOW)).unwrap_or(residents)
    }

    #[test]
    fn a_resident_goes_only_when_more_than_a_core_is_spare() {
        assert_eq!(
            [(3, 35), (3, 40), (3, 100)].map(|(n, idle)| after_a_window(n, idle)),
            [3, 2, 2]
        );
    }

    #[test]
    fn the_last_resident_stays_for_less_work_than_it_came_for() {
        assert_eq!([100 - WORTH_A_RESIDENT + 10, 90].map(|idle| after_a_window(1, idle)), [1, 0]);
    }
}
