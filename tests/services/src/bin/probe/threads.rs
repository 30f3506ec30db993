//! Threads of the probe's own, which sleep or contend for a lock.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use tessera_interfaces::Result;
use tessera_runtime::abi::call::{Header, Op, Slot};
use tessera_runtime::abi::token::{ThreadRecord, ThreadUpdate};
use tessera_runtime::sync::Mutex;
use tessera_runtime::{Errno, Instant, ThreadId, Wait, native, thread, time, token};

const MILLISECOND: u64 = 1_000_000;
/// Only a failure waits this long.
const PATIENCE: u64 = 10_000 * MILLISECOND;

// The holder is below the caller, so that the caller gets to set the scene even on one core.
const HOLDER: u8 = 2;
const BYSTANDER: u8 = 4;
const HOG: u8 = 12;
const URGENT: u8 = 16;

fn nap(nanos: u64) {
    let _ = thread::sleep_until(Wait::Uninterruptible, time::now().after(nanos));
}

pub fn sleep_until(condition: impl Fn() -> bool) -> Result<()> {
    let deadline = time::now().after(2 * PATIENCE);
    while !condition() {
        if time::now() > deadline {
            return Err(Errno::ETIMEDOUT);
        }
        nap(MILLISECOND);
    }
    Ok(())
}

fn is_blocked(thread: ThreadId) -> bool {
    token::record::<ThreadRecord>(thread.0).is_some_and(|record| record.blocked.load(SeqCst) != 0)
}

/// Starts a thread on core 0, and waits until it has got there.
fn spawn(priority: u8, body: impl FnOnce() + Send + 'static) -> Result<ThreadId> {
    let pinned: &AtomicBool = Box::leak(Box::default());
    let thread = thread::spawn(priority, || {
        let update =
            ThreadUpdate { thread: thread::current(), field: ThreadUpdate::AFFINITY, value: 1 };
        native::threads::update(&[update]).expect("the probe has the threads grant");
        pinned.store(true, SeqCst);
        body();
    })?;
    sleep_until(|| pinned.load(SeqCst)).map(|()| thread)
}

/// Leaves a thread in each kind of wait that nothing will end.
pub fn leave_sleepers() -> Result<u64> {
    let sleepers = [
        spawn(BYSTANDER, || _ = thread::sleep_until(Wait::Uninterruptible, Instant::NEVER))?,
        spawn(BYSTANDER, || {
            while thread::await_notification(Wait::Uninterruptible, Instant::NEVER).is_ok() {}
        })?,
    ];
    sleep_until(|| sleepers.into_iter().all(is_blocked)).map(|()| sleepers.len() as u64)
}

/// Leaves a thread that waits to be woken once, and returns the address that it waits on.
pub fn leave_waiter() -> Result<u64> {
    static WORD: AtomicU32 = AtomicU32::new(0);
    let address = WORD.as_ptr() as u64;
    let waiter = spawn(BYSTANDER, move || {
        let words = [address, 0, Instant::NEVER.0, Wait::Killable as u64, 0, 0, 0, 0];
        // SAFETY: a wait writes nothing.
        unsafe { native::raw(Header::new(Slot::SELF, Op::Wait as u8, 0), words) };
    })?;
    sleep_until(|| is_blocked(waiter)).map(|()| address)
}

/// Starts up to `most` threads that never end, and returns how many.
pub fn breed(most: usize) -> u64 {
    (0..most).map_while(|_| thread::spawn(BYSTANDER, || nap(u64::MAX)).ok()).count() as u64
}

/// Counts the caller among `arrivals`, and keeps it for ever.
pub fn stay(arrivals: &AtomicU64, asleep: bool) -> ! {
    arrivals.fetch_add(1, SeqCst);
    loop {
        if asleep {
            nap(u64::MAX);
        }
        core::hint::spin_loop();
    }
}

#[derive(Default)]
struct Scene {
    lock: Mutex<()>,
    inner: Mutex<()>,
    held: AtomicBool,
    hogging: AtomicBool,
    /// The holder did not get to run under the hog until the urgent thread wanted the lock.
    starved: AtomicBool,
    served: AtomicBool,
    /// The hog stopped because the urgent thread had been served, and not from weariness.
    in_time: AtomicBool,
    finished: AtomicU32,
}

/// On one core, a hog keeps a lock's holder from running while an urgent thread needs the lock.
/// Returns 1 if the urgent thread got it even so, and `EAGAIN` if there was no inversion to overcome.
///
/// | `plot` | A bystander, who is less urgent than the hog, |
/// |---|---|
/// | `direct` | is not there |
/// | `queue` | is waiting for the lock already |
/// | `nested` | waits for an inner lock, which the holder lets go of first |
/// | `chain` | has the lock, and waits for the inner one, which is the holder's |
pub fn invert_priorities(plot: &str) -> Result<u64> {
    let (bystander, holds_lock): (Option<fn(&Scene)>, _) = match plot {
        "direct" => (None, true),
        "queue" => (Some(|scene| drop(scene.lock.lock())), true),
        "nested" => (Some(|scene| drop(scene.inner.lock())), true),
        "chain" => (Some(|scene| drop((scene.lock.lock(), scene.inner.lock()))), false),
        _ => return Err(Errno::EINVAL),
    };
    let scene: &Scene = Box::leak(Box::default());
    let cast = |priority, part: fn(&Scene)| {
        spawn(priority, move || {
            part(scene);
            scene.finished.fetch_add(1, SeqCst);
        })
    };
    spawn(HOLDER, move || {
        let _guard = holds_lock.then(|| scene.lock.lock());
        let _inner = scene.inner.lock();
        scene.held.store(true, SeqCst);
        let _ = sleep_until(|| scene.hogging.load(SeqCst));
    })?;
    sleep_until(|| scene.held.load(SeqCst))?;
    if let Some(part) = bystander {
        let bystander = cast(BYSTANDER, part)?;
        sleep_until(|| is_blocked(bystander))?;
    }
    cast(URGENT, |scene| {
        let _ = sleep_until(|| scene.hogging.load(SeqCst));
        nap(20 * MILLISECOND);
        scene.starved.store(scene.lock.try_lock().is_none(), SeqCst);
        drop(scene.lock.lock());
        scene.served.store(true, SeqCst);
    })?;
    cast(HOG, |scene| {
        scene.hogging.store(true, SeqCst);
        let deadline = time::now().after(PATIENCE);
        while !scene.served.load(SeqCst) && time::now() < deadline {
            thread::yield_now();
        }
        scene.in_time.store(scene.served.load(SeqCst), SeqCst);
    })?;
    sleep_until(|| scene.finished.load(SeqCst) == 2 + u32::from(bystander.is_some()))?;
    if scene.starved.load(SeqCst) {
        Ok(scene.in_time.load(SeqCst).into())
    } else {
        Err(Errno::EAGAIN)
    }
}
