//! Bounds long waits for a device without setting a timer for each.
//!
//! While anyone waits, one thread counts slow ticks and wakes the waiters at each, so that they can
//! see how long their requests have taken. It sleeps when nobody does.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_runtime::abi::bundle::FLAG_COUNTED_TIME;
use tessera_runtime::abi::call::SERVICE_PRIORITY;
use tessera_runtime::native::interrupts;
use tessera_runtime::sync::Once;
use tessera_runtime::{Instant, ThreadId, Wait, info, thread, time};

use crate::delay::SECOND;

const TICK_NANOS: u64 = 5 * SECOND;
/// A minute: a disk may have a large cache to flush.
const TICKS_ALLOWED: u32 = 12;

static TICKS: AtomicU32 = AtomicU32::new(0);
/// The interrupt bits that are awaited.
static AWAITED: AtomicU64 = AtomicU64::new(0);
static ASLEEP: AtomicBool = AtomicBool::new(true);

/// The watchdog's time.
#[derive(Clone, Copy)]
pub struct Ticks(pub u32);

impl Ticks {
    #[inline]
    pub fn now() -> Self {
        Self(TICKS.load(Relaxed))
    }

    /// The ticks that cover so many seconds: at least one, and at most a minute's.
    pub fn covering(seconds: u32) -> u32 {
        seconds.div_ceil((TICK_NANOS / SECOND) as u32).clamp(1, TICKS_ALLOWED)
    }

    #[inline]
    pub fn since(self, start: Self) -> u32 {
        self.0.wrapping_sub(start.0)
    }

    #[inline]
    pub fn is_too_long_after(self, start: Self) -> bool {
        self.since(start) > TICKS_ALLOWED
    }
}

/// Waits for an interrupt in `mask`, or for the next tick.
#[inline]
pub fn wait(mask: u64) {
    AWAITED.fetch_or(mask, SeqCst);
    if ASLEEP.load(SeqCst) {
        rouse();
    }
    if interrupts::wait(mask, Instant::NEVER).is_err() {
        // The calling service has faulted, but its request must still be seen through.
        thread::yield_now();
    }
    AWAITED.fetch_and(!mask, Relaxed);
}

#[cold]
fn rouse() {
    static THREAD: Once<Option<ThreadId>> = Once::new();
    ASLEEP.store(false, SeqCst);
    // A clock that counts instructions leaps to the next timer while a device works.
    if info().flags & FLAG_COUNTED_TIME == 0
        && let Some(id) = THREAD.get_or_init(|| thread::spawn(SERVICE_PRIORITY, watch).ok())
    {
        thread::notify(*id);
    }
}

fn watch() {
    loop {
        let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(TICK_NANOS));
        TICKS.fetch_add(1, Relaxed);
        ASLEEP.store(true, SeqCst);
        match AWAITED.load(SeqCst) {
            0 => {
                while ASLEEP.load(SeqCst) {
                    let _ = thread::await_notification(Wait::Uninterruptible, Instant::NEVER);
                }
            }
            awaited => {
                ASLEEP.store(false, SeqCst);
                interrupts::raise(awaited);
            }
        }
    }
}
